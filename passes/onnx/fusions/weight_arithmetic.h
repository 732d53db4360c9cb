#pragma once

// New weights from old ones, computed in double and rounded once. Each function gives nothing if
// the shapes do not fit or a result leaves the range of its type.

#include <algorithm>

#include "passes/onnx/rules/rule_support.h"
#include "tenon/onnx/scale.h"

namespace tenon::onnx::rules {

// value * scale + shift. Each list is empty, or has one entry, or one for each index of `axis`.
struct Affine {
  // Counted from the back, as broadcasting aligns shapes: -1 is the last.
  int64_t axis = -1;
  std::vector<double> scale;
  std::vector<double> shift;

  size_t channels() const { return std::max(scale.size(), shift.size()); }
  bool is_uniform() const { return channels() == 1; }
  double ScaleAt(size_t i) const { return scale.empty() ? 1 : scale[i % scale.size()]; }
  double ShiftAt(size_t i) const { return shift.empty() ? 0 : shift[i % shift.size()]; }
};

bool AllFinite(std::span<const double> values);
// Whether an element reaches HugeFactor.
bool HasHugeElement(const Tensor& tensor);
// What `affine` makes of a constant that is broadcast like its operand.
std::optional<Tensor> MappedBias(const Tensor& bias, const Affine& affine);
// What each output channel of a layer gives for an input that is `shift` in each input channel. The
// output channels lie along the other of the weight's first two axes.
std::optional<std::vector<double>> Response(const Tensor& weight, Channels inputs,
                                            std::span<const double> shift);

}  // namespace tenon::onnx::rules

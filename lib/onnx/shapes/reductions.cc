// Operators that shrink some axes: reductions, ArgMax, TopK and losses.

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <numeric>

#include "lib/onnx/shapes/helpers.h"
#include "lib/onnx/shapes/wrapping.h"
#include "tenon/onnx/ops.h"

namespace tenon::onnx::shapes {
namespace {

using enum ElementType;

// No axes means all.
void SetReduced(const Node& node, Inference& inference, const Ints& axes, ElementType element) {
  const Type data = inference.input(0);
  const std::optional<bool> keep = Flag(node, "keepdims", true);
  if (!keep) return SetUnranked(inference, 0, element);
  Dims dims = DimsOf(data);
  absl::InlinedVector<bool, 16> reduced(data.rank(), axes.empty());
  for (const int64_t given : axes) {
    // ONNX Runtime checks no axis of a scalar or of an empty tensor.
    if ((data.rank() == 0 || IsAlwaysEmpty(data)) && !NormalizeAxis(given, data.rank())) {
      return SetUnranked(inference, 0, element);
    }
    const std::optional<int64_t> axis = CheckAxis(node, inference, given, data.rank());
    if (!axis) return;
    // Of an empty tensor, ONNX Runtime leaves a negative axis as it is.
    if (given >= 0 || IsNeverEmpty(inference, data)) {
      reduced[*axis] = true;
    } else if (!*keep) {
      return SetUnranked(inference, 0, element);
    } else if (dims[*axis] != 1) {
      dims[*axis] = Dim();
    }
  }
  Dims result;
  for (int64_t axis = 0; axis < data.rank(); ++axis) {
    if (*keep || !reduced[axis]) result.push_back(reduced[axis] ? Dim(1) : dims[axis]);
  }
  SetTensor(inference, 0, element, result);
}

void Reduce(const Node& node, Inference& inference) {
  const Type data = inference.input(0);
  const std::optional<bool> keep = Flag(node, "keepdims", true);
  const std::optional<bool> may_skip = Flag(node, "noop_with_empty_axes", false);
  if (!keep || !may_skip) return SetUnranked(inference, 0, data.element_type());
  std::optional<Ints> axes = AttributeOrOperand(node, inference, "axes", 1).numbers();
  if (inference.input(1).has_rank() && inference.input(1).rank() > 1) axes.reset();
  if (axes && axes->empty()) {
    if (*may_skip && IsNeverEmpty(inference, data)) return inference.SetOutput(0, data);
    // ONNX Runtime reduces all of an empty tensor even so.
    if (*may_skip) axes.reset();
    if (axes && !*keep) return SetTensor(inference, 0, data.element_type(), {});
  }
  if (PassUnranked(inference)) return;
  if (axes) return SetReduced(node, inference, *axes, data.element_type());
  if (!*keep) return SetUnranked(inference, 0, data.element_type());
  Dims dims = DimsOf(data);
  for (Dim& dim : dims) dim = dim == 1 ? dim : Dim();
  SetTensor(inference, 0, data.element_type(), dims);
}

Dim Plus(Dim a, Dim b) { return a + b; }
Dim Times(Dim a, Dim b) { return a * b; }

// With contents, where all of a list of sizes becomes one.
template <Dim (*kCombine)(Dim, Dim)>
void ReduceSizes(const Node& node, Inference& inference) {
  Reduce(node, inference);
  const ElementType element = inference.input(0).element_type();
  if (!inference.wants_contents() || inference.failed()) return;
  if ((element != kInt64 && element != kInt32) || inference.result(0).num_elements() != 1) return;
  const std::optional<Contents> contents = inference.contents(0);
  if (!contents || contents->empty()) return;
  // Numbers are left to the folder, which knows how they wrap.
  if (std::ranges::all_of(*contents, &Dim::is_number)) return;
  const auto combine = [&](Dim a, Dim b) { return Fit(kCombine(a, b), element, {a, b}); };
  inference.SetContents(
      0, {std::accumulate(contents->begin() + 1, contents->end(), contents->front(), combine)});
}

void ArgReduce(const Node& node, Inference& inference) {
  if (!inference.input(0).has_rank()) return SetUnranked(inference, 0, kInt64);
  SetReduced(node, inference, {node.IntOr("axis", 0)}, kInt64);
}

void TopK(const Node& node, Inference& inference) {
  const Type data = inference.input(0);
  if (PassUnranked(inference)) return SetUnranked(inference, 1, kInt64);
  const auto axis = CheckAxis(node, inference, node.IntOr("axis", -1), data.rank());
  if (!axis) return;
  const Dim k = Since(node, 10) ? ScalarOperand(inference, 1) : Dim(node.IntOr("k", 0));
  Dims dims = DimsOf(data);
  if (k.is_number() &&
      (k.number() < 0 || (dims[*axis].is_number() && k.number() > dims[*axis].number()))) {
    inference
        .Fail(absl::StrCat("TopK cannot take ", k.number(), " elements from axis ", *axis, " of ",
                           ToString(data)))
        .About(node.input());
    return;
  }
  dims[*axis] = k;
  SetTensor(inference, 0, data.element_type(), dims);
  SetTensor(inference, 1, kInt64, dims);
}

void Loss(const Node& node, Inference& inference) {
  const Type scores = inference.input(0);
  const Type labels = inference.input(1);
  const Type weights = inference.input(2);
  if (scores.is_tensor()) inference.SetOutput(1, scores);
  if (node.StringOr("reduction", "mean") != "none") {
    return SetTensor(inference, 0, scores.element_type(), {});
  }
  // ONNX Runtime runs the operator's definition, which broadcasts weights of another rank.
  const bool has_plain_weights =
      node.optional_input(2) == nullptr || (weights.has_rank() && weights.rank() == 1);
  if (!labels.has_rank() || !has_plain_weights) {
    return SetUnranked(inference, 0, scores.element_type());
  }
  SetTensor(inference, 0, scores.element_type(), labels.dims());
}

constexpr ShapeRule kReductionRules[] = {
    {"ReduceL1", Reduce},
    {"ReduceL2", Reduce},
    {"ReduceLogSum", Reduce},
    {"ReduceLogSumExp", Reduce},
    {"ReduceMean", Reduce},
    {"ReduceSumSquare", Reduce},
    {"ReduceSum", ReduceSizes<Plus>},
    {"ReduceProd", ReduceSizes<Times>},
    {"ReduceMin", ReduceSizes<Min>},
    {"ReduceMax", ReduceSizes<Max>},
    {"ArgMax", ArgReduce},
    {"ArgMin", ArgReduce},
    {"TopK", TopK},
    {"NegativeLogLikelihoodLoss", Loss},
    {"SoftmaxCrossEntropyLoss", Loss},
};

}  // namespace

std::span<const ShapeRule> ReductionRules() { return kReductionRules; }

}  // namespace tenon::onnx::shapes

#pragma once

#include <cstddef>
#include <cstdint>
#include <exception>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "lib/core/support/parallel.h"
#include "tenon/eval/folding.h"

namespace tenon::onnx::kernels {

// Ends a kernel early. It never leaves the kernels: Run turns it into the Folding's outcome.
struct Stop : std::exception {
  Stop(Folding::Outcome outcome, std::string reason)
      : outcome(outcome), reason(std::move(reason)) {}
  Folding::Outcome outcome;
  std::string reason;
};

// Leaves the node in place, quietly or with a warning.
[[noreturn]] void Decline(std::string_view reason);
[[noreturn]] void Undefined(std::string_view reason);
[[noreturn]] void DeclineInvalid();
[[noreturn]] void DeclineType();
// For valid nodes on which ONNX's text, its reference and ONNX Runtime do not all agree.
[[noreturn]] void DeclineDisputed(std::string_view what);

// Kernels run on unverified nodes, so they state all that they rely on.
inline void Require(bool operands_fit) {
  if (!operands_fit) [[unlikely]] {
    DeclineInvalid();
  }
}

// One evaluation of an operator. Each accessor declines if what it reads is missing or malformed.
class Call {
 public:
  Call(int64_t opset, Attributes attributes, Folding& folding)
      : opset_(opset), attributes_(attributes), folding_(&folding) {}

  int64_t opset() const { return opset_; }
  size_t num_inputs() const { return folding_->inputs().size(); }
  size_t num_outputs() const { return folding_->outputs().size(); }
  Processor processor() const { return {.threads = folding_->allowance().threads}; }

  const Tensor& input(size_t index = 0) const;
  const Tensor* optional_input(size_t index) const;
  // An input that must have the element type of input 0.
  const Tensor& matching_input(size_t index) const;
  // An input of one element.
  int64_t IntInput(size_t index) const;
  double FloatInput(size_t index) const;

  const Attribute* Find(std::string_view name) const;
  int64_t Int(std::string_view name) const;
  int64_t Int(std::string_view name, int64_t fallback) const;
  bool Flag(std::string_view name, bool fallback = false) const;
  // Float attributes are float32 in ONNX, their defaults too.
  float Float(std::string_view name, float fallback) const;
  std::string_view String(std::string_view name, std::string_view fallback) const;
  ElementType TypeAttribute(std::string_view name, ElementType fallback) const;
  std::optional<Shape> Ints(std::string_view name) const;
  // An argument that is an attribute in old opsets and an operand in new ones.
  std::optional<Shape> Ints(std::string_view name, size_t operand) const;
  Shape RequiredInts(std::string_view name, size_t operand) const;

  // Each stops the kernel if the allowance does not cover it.
  void Spend(int64_t bytes, int64_t work);
  void SpendWork(int64_t work) { Spend(0, work); }
  int64_t work_left() const { return folding_->allowance().work; }
  // Pays for a result before it is allocated, and returns how many elements it has.
  int64_t SpendOn(ElementType type, const Shape& shape, int64_t work_per_element = 1);
  // The bytes that temporaries may take. They are no results, so they are limited but not spent.
  int64_t scratch_limit() const;
  // Checks a temporary whose size does not follow from that of an input or a result.
  void RequireScratch(int64_t bytes);

  void SetOutput(Tensor value) { SetOutput(0, std::move(value)); }
  void SetOutput(size_t index, Tensor value) { folding_->SetOutput(index, std::move(value)); }

 private:
  int64_t opset_;
  Attributes attributes_;
  Folding* folding_;
};

struct Kernel {
  std::string_view op;
  void (*run)(Call&);
};

// One for each file of kernels.
using Kernels = std::span<const Kernel>;
Kernels ActivationKernels();
Kernels ArithmeticKernels();
Kernels CastKernels();
Kernels ConvolutionKernels();
Kernels GatherKernels();
Kernels GeneratorKernels();
Kernels LinearAlgebraKernels();
Kernels MovementKernels();
Kernels NormalizationKernels();
Kernels PoolingKernels();
Kernels QuantizationKernels();
Kernels RecurrentKernels();
Kernels ReductionKernels();
Kernels ReshapeKernels();
Kernels ResizeKernels();
Kernels SamplingKernels();
Kernels SignalKernels();
Kernels SortKernels();
Kernels StringKernels();

}  // namespace tenon::onnx::kernels

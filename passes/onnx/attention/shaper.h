#pragma once

// The fused kernels neither broadcast nor take empty tensors, so their operands must be given sizes
// that may be known only at run time. This builds the nodes for that, and none where the sizes are
// proved right already.

#include <functional>
#include <span>
#include <utility>
#include <vector>

#include "passes/onnx/rules/rule_support.h"

namespace tenon::onnx::rules {

// A tensor with its sizes: the type of a new node may not show them until the rule has returned.
struct Sized {
  Sized() = default;
  // The value must have a rank.
  explicit Sized(Value& tensor) : value(&tensor), dims(DimsOf(tensor)) {}
  Sized(Value* tensor, Dims sizes) : value(tensor), dims(std::move(sizes)) {}

  int64_t rank() const { return std::ssize(dims); }

  Value* value = nullptr;
  Dims dims;
};

class Shaper {
 public:
  Shaper(Builder& builder, const ShapeFacts& facts) : builder_(&builder), facts_(&facts) {}
  Shaper(const Shaper&) = delete;
  Shaper& operator=(const Shaper&) = delete;
  ~Shaper() = default;

  Builder& builder() const { return *builder_; }
  // Whether a size was needed that cannot be computed. The rule must then decline.
  bool failed() const { return failed_; }

  // Sizes may be read from this tensor's shape, or from this vector's elements.
  void Learn(const Sized& tensor);
  void LearnElements(Value& vector);
  bool Knows(Dim size) const { return size.is_number() || Find(size) != nullptr; }
  // These can be computed if their operands can.
  Dim Common(Dim a, Dim b);
  Dim Product(std::span<const Dim> sizes);
  Operand Vector(const Dims& sizes);

  void AssumePositive(Dim size) { positive_.push_back(size); }
  bool IsPositive(Dim size) const;

  Sized Transpose(const Sized& tensor, const Shape& permutation);
  Sized Unsqueeze(const Sized& tensor, int64_t axis);
  Sized Squeeze(const Sized& tensor, int64_t axis);
  // With leading axes of size 1.
  Sized WithRank(Sized tensor, int64_t rank);
  Sized Cast(const Sized& tensor, ElementType from, ElementType to);
  Sized Reshape(const Sized& tensor, const Dims& dims);
  // Each size of the tensor must be 1 or that in `dims`.
  Sized Expand(const Sized& tensor, const Dims& dims);
  // Pads each empty axis with one zero.
  Sized Fill(const Sized& tensor);
  // Takes that off again.
  Sized Trim(const Sized& tensor, const Dims& dims);

 private:
  struct Source {
    Dim size;
    // Gives a vector of one element.
    std::function<Operand()> compute;
    Value* computed = nullptr;
  };

  const Source* Find(Dim size) const;
  void Add(Dim size, std::function<Operand()> compute);
  Operand Compute(Dim size);
  Operand Ints(const Shape& numbers) { return builder_->Constant(Tensor::Vector(numbers)); }

  Builder* builder_;
  const ShapeFacts* facts_;
  std::vector<Source> sources_;
  Dims positive_;
  bool failed_ = false;
};

// Whether a tensor of sizes `from` that has no more elements than one of sizes `to` has just those
// sizes, because each of them was broadcast with its counterpart.
bool CoversSizes(const Dims& from, const Dims& to);

}  // namespace tenon::onnx::rules

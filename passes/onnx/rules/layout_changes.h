#pragma once

// The layouts into which a region of elementwise operators can be moved.

#include <algorithm>
#include <utility>

#include "passes/onnx/rules/pieces.h"
#include "tenon/onnx/evaluate.h"

namespace tenon::onnx::rules {

// A change from a region's present layout to a new one.
class LayoutChange {
 public:
  virtual ~LayoutChange() = default;

  // Whether the node is of the kind that this change can merge with.
  virtual bool Merges(const Node& node) const = 0;
  // Whether such a node comes from the new layout, or leads to it.
  virtual bool ComesFromNew(const Node& node) const = 0;
  virtual bool LeadsToNew(const Node& node) const = 0;
  // Whether an operand broadcasts rightly in both layouts.
  virtual bool FitsBoth(const Value& operand) const = 0;
  virtual bool CanConvert(const Value& operand) const = 0;

  // These return null where they cannot.
  virtual Operand ToNew(Builder& builder, Value& operand) const = 0;
  virtual Operand ToOld(Builder& builder, Value& moved) const = 0;
  // What `user`, which Merges, gave for the old value.
  virtual Operand Redo(Builder& builder, Value& moved, const Node& user) const = 0;
};

class NewAxisOrder : public LayoutChange {
 public:
  explicit NewAxisOrder(Shape permutation)
      : forward_(std::move(permutation)), back_(Inverse(forward_)) {}

  bool Merges(const Node& node) const override {
    if (!node.Is(kTranspose)) return false;
    if (LeadsToNew(node) || ComesFromNew(node)) return true;
    const auto permutation = PermutationOf(node);
    return permutation && permutation->size() == forward_.size();
  }
  bool ComesFromNew(const Node& node) const override { return Applies(node, back_); }
  bool LeadsToNew(const Node& node) const override { return Applies(node, forward_); }
  bool FitsBoth(const Value& operand) const override {
    const Type type = operand.type();
    return type.has_rank() && std::ranges::all_of(type.dims(), [](Dim size) { return size == 1; });
  }
  bool CanConvert(const Value& operand) const override {
    return operand.constant_tensor() != nullptr || RankOf(operand) == std::ssize(forward_);
  }

  Operand ToNew(Builder& builder, Value& operand) const override {
    if (const Tensor* tensor = operand.constant_tensor()) {
      Shape shape = tensor->shape();
      shape.insert(shape.begin(), forward_.size() - shape.size(), 1);
      const auto moved = Evaluate(kTranspose, {tensor->Reshaped(shape)}, {{"perm", forward_}});
      if (!moved) return nullptr;
      // Without its leading axes of size 1, a vector reads as a bias again.
      shape = moved->shape();
      shape.erase(shape.begin(),
                  std::ranges::find_if(shape, [](int64_t size) { return size != 1; }));
      return builder.Constant(tensor->rank() < forward_.size() ? moved->Reshaped(shape) : *moved);
    }
    const Node* before = operand.producer();
    if (before == nullptr || !Merges(*before)) return Transposed(builder, operand, forward_);
    return Transposed(builder, before->input(), Compose(*PermutationOf(*before), forward_));
  }
  Operand ToOld(Builder& builder, Value& moved) const override {
    return Transposed(builder, moved, back_);
  }
  Operand Redo(Builder& builder, Value& moved, const Node& user) const override {
    return Transposed(builder, moved, Compose(back_, *PermutationOf(user)));
  }

 private:
  // PermutationOf(transpose) == permutation, mostly without a copy.
  static bool Applies(const Node& transpose, const Shape& permutation) {
    const Attribute* given = transpose.FindAttribute("perm");
    if (given == nullptr || transpose.has_attribute_reference()) {
      return PermutationOf(transpose) == permutation;
    }
    const Type type = transpose.input().type();
    return given->AsInts() == permutation &&
           (!type.has_rank() || type.rank() == std::ssize(permutation));
  }

  Shape forward_;
  Shape back_;
};

class NewShape : public LayoutChange {
 public:
  NewShape(const ShapeFacts& facts, Type from, Type to) : facts_(&facts), from_(from), to_(to) {}

  bool Merges(const Node& node) const override { return IsReshaping(node); }
  bool ComesFromNew(const Node& node) const override { return SameShape(node.input().type(), to_); }
  bool LeadsToNew(const Node& node) const override { return SameShape(node.output().type(), to_); }
  // It may vary only along last axes that both shapes have.
  bool FitsBoth(const Value& operand) const override {
    const int64_t rank = operand.type().rank();
    if (rank > std::min(from_.rank(), to_.rank())) return false;
    bool is_shared = true;
    for (int64_t i = 1; i <= rank; ++i) {
      is_shared = is_shared && from_.dim(from_.rank() - i) == to_.dim(to_.rank() - i);
      if (!is_shared && operand.type().dim(rank - i) != 1) return false;
    }
    return true;
  }
  bool CanConvert(const Value& operand) const override { return SameShape(operand.type(), from_); }

  Operand ToNew(Builder& builder, Value& operand) const override {
    if (const Tensor* tensor = operand.constant_tensor()) {
      const auto shape = to_.static_shape();
      if (!shape || CountElements(*shape) != tensor->size()) return nullptr;
      return builder.Constant(tensor->Reshaped(*shape));
    }
    const Node* before = operand.producer();
    return To(builder, before != nullptr && Merges(*before) ? before->input() : operand, to_);
  }
  Operand ToOld(Builder& builder, Value& moved) const override { return To(builder, moved, from_); }
  Operand Redo(Builder& builder, Value& moved, const Node& user) const override {
    return ReshapedLike(builder, *facts_, moved, user);
  }

 private:
  Operand To(Builder& builder, Value& value, Type type) const {
    return Reshaped(builder, *facts_, value, {type.dims().begin(), type.dims().end()});
  }

  const ShapeFacts* facts_;
  Type from_;
  Type to_;
};

}  // namespace tenon::onnx::rules

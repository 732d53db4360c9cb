#pragma once

#include <concepts>
#include <cstddef>
#include <initializer_list>
#include <span>
#include <vector>

#include "tenon/ir/module.h"

namespace tenon {

/// The outputs of a new node: a count, whose types are then inferred, or the types themselves.
class Outputs {
 public:
  /// The types are borrowed.
  template <std::integral Integer>
  Outputs(Integer count) : size_(static_cast<size_t>(count)) {}
  Outputs(const Type& type) : types_(&type), size_(1) {}
  Outputs(std::span<const Type> types) : types_(types.data()), size_(types.size()), infer_(false) {}
  Outputs(const std::vector<Type>& types) : Outputs(std::span<const Type>(types)) {}

 private:
  friend class Builder;
  const Type* types_ = nullptr;
  size_t size_;
  bool infer_ = types_ == nullptr;
};

/// Makes nodes at one place, in the order asked.
///
///     Builder builder = Builder::Before(node);
///     Value& sum = builder.Emit("Add", {node.input(), builder.Constant(Tensor::Scalar(1.0F))});
class Builder {
 public:
  /// New nodes inherit the location of `node`.
  static Builder Before(Node& node, Caller at = Caller::current());
  static Builder After(Node& node, Caller at = Caller::current());
  /// New nodes have no location.
  static Builder AtStart(Block& block);
  static Builder AtEnd(Block& block);

  /// Null attributes are left out. Outputs given as a count stay untyped where the operator cannot
  /// infer them or rejects the node, and for a node that will have blocks.
  Node& Create(const OpName& op, Operands inputs, Attributes attributes = {}, Outputs outputs = 1,
               Caller at = Caller::current());
  /// Makes a node with one output of inferred type, and returns that.
  Operand Emit(const OpName& op, Operands inputs, Attributes attributes = {},
               Caller at = Caller::current()) {
    return Create(op, inputs, attributes, 1, at).output();
  }
  /// A constant, held by the registry's constant operator.
  Operand Constant(const Attribute& value, Caller at = Caller::current());

  /// The location of nodes made from now on.
  void set_location(const Location& location);
  void set_location_from(const Node& node);
  /// New nodes go before this one, which may be a boundary.
  Node& anchor() const { return *anchor_; }
  Graph& graph() const { return anchor_->graph(); }
  Context& context() const { return anchor_->module().context(); }

 private:
  explicit Builder(Node& anchor) : anchor_(&anchor) {}

  Node* anchor_;
  const Location* location_ = nullptr;
};

}  // namespace tenon

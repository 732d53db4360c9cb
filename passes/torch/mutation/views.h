#pragma once

#include <optional>

#include "tenon/ir/builder.h"

namespace tenon::torch {

// A tensor that certainly shows part of another, and can be taken again from a changed one.
class View {
 public:
  static std::optional<View> Of(const Value& value);

  // The tensor that it is taken from now.
  Value& base() const { return node_->input(); }
  Value& TakeFrom(Builder& builder, Value& base) const;

  bool can_write_back() const;
  // What `base` becomes when this view of it becomes `part`.
  Value& WriteBack(Builder& builder, Value& base, Value& part) const;

 private:
  View(const Value& value, const Node& node) : value_(&value), node_(&node) {}
  bool is_piece() const { return value_->producer() != node_; }
  std::vector<Value*> TakeAll(Builder& builder, Value& base) const;

  const Value* value_;
  // Its producer; or, for an unpacked piece of a split, the split.
  const Node* node_;
};

}  // namespace tenon::torch

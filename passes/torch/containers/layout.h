#pragma once

#include <vector>

#include "tenon/ir/builder.h"

namespace tenon::torch {

// (lists...) -> the list of containers whose leaves they hold. It lives only inside one pass.
inline constexpr OpName kZip("torch::Zip");

// What is known of a container before run time, and so which plain values stand for it.
struct Layout {
  enum class Kind : uint8_t {
    kNothing,   // Never read: no values.
    kNone,      // No values.
    kLeaf,      // One value of `type`.
    kOptional,  // A bool, then the values of the one part.
    kTuple,     // The values of each part.
    kList,      // The same: its length is known.
    kDict,      // The same: its keys are known.
    kSequence,  // A list of unknown length: one list for each value of the one part.
  };
  Kind kind = Kind::kNothing;
  Type type;
  std::vector<Layout> parts;
  std::vector<Attribute> keys;

  bool operator==(const Layout&) const = default;
  // Of the plain values.
  std::vector<Type> LeafTypes(Context& context) const;
};

// Takes containers apart and puts them together.
class Layouts {
 public:
  // If `key_order_matters`, dicts join only when their keys are in the same order.
  Layouts(Context& context, bool key_order_matters)
      : context_(context), key_order_matters_(key_order_matters) {}

  Layout Of(const Value& value) const;
  // The narrowest layout that fits both; a leaf if they have none in common.
  Layout Join(const Layout& a, const Layout& b) const;
  // The same list, with its length forgotten.
  Layout AsSequence(const Layout& list) const;

  // `layout` is that of `value`, or a join with it.
  std::vector<Value*> Flatten(Builder& builder, Value& value, const Layout& layout);
  Value& Rebuild(Builder& builder, std::span<Value* const> leaves, const Layout& layout);

 private:
  Layout OfType(Type type) const;
  void AppendLeaves(Builder& builder, Value& value, const Layout& layout,
                    std::vector<Value*>& leaves);
  std::vector<Value*> Columns(Builder& builder, Value& list, const Layout& layout);
  Value& Consume(Builder& builder, std::span<Value* const>& leaves, const Layout& layout);

  Context& context_;
  bool key_order_matters_;
  // Indexed by the attribute of a Zip.
  std::vector<Layout> zipped_;
};

}  // namespace tenon::torch

#include "lib/core/rewrite/mismatch_text.h"

#include <absl/strings/str_cat.h>

#include "tenon/support/wording.h"

namespace tenon::mismatch {
namespace {

std::string Expects(const Part& part) { return "the pattern expects " + SpellPattern(part); }

std::string Source(const Value& value) {
  const Node* node = value.producer();
  if (node == nullptr) return value.block().owner() != nullptr ? "a block's argument" : "an input";
  if (value.constant() != nullptr) return "a constant";
  if (node->num_outputs() == 1) return "the output of " + ToString(node->name());
  return absl::StrCat("output ", value.index(), " of ", ToString(node->name()));
}

std::string Shown(const Attribute& attribute) {
  constexpr size_t kLongest = 80;
  if (attribute.is_null()) return "absent";
  if (attribute.kind() == AttributeKind::kTensor) return "a tensor";
  const std::string text = ToString(attribute);
  return text.size() > kLongest ? text.substr(0, kLongest) + "..." : text;
}

}  // namespace

Mismatch OtherValue(const Part& part, const Value* value) {
  return {.expected = Expects(part),
          .found = value != nullptr ? absl::StrCat(ToString(*value), " is ", Source(*value))
                                    : "that operand is absent"};
}

Mismatch NoSuchOutput(const Part& part, const Node& node) {
  return {.expected = Expects(part),
          .found = absl::StrCat("this ", ToString(node.name()), " has no such output")};
}

Mismatch Opaque(const Part& part, const Node& node) {
  return {.expected = Expects(part),
          .found = node.has_attribute_reference()
                       ? "an attribute of the node refers to its function's"
                       : "the operator has no definition at this opset"};
}

Mismatch MoreOperands(const Part& part, const Node& node) {
  return {.expected = Expects(part),
          .found = "the node has " + Plural(node.num_inputs(), "operand")};
}

Mismatch NotOneUse(const Part& part, const Value& value) {
  return {.expected = Expects(part) + " to have one use",
          .found = ToString(value) + (value.has_uses() ? " has several" : " has none")};
}

Mismatch BoundOtherwise(const detail::Binding& binding, const Value& value) {
  return {.expected = absl::StrCat("the pattern expects the same value for each ", binding.name),
          .found = absl::StrCat(ToString(value), " is not ", ToString(*binding.value))};
}

Mismatch Guarded(const Part& part, const Part::Guard& guard, const Value& value) {
  return {.expected = "the pattern has a guard on " + SpellPattern(part),
          .found = "it refuses " + ToString(value),
          .where = guard.where};
}

Mismatch OtherAttribute(const Part& part, const Part::AttributeTest& test, const Attribute& wanted,
                        const Attribute& actual) {
  const std::string subject =
      absl::StrCat("the pattern expects '", test.name, "' of ", SpellPattern(part), " to be ");
  return {.expected = subject +
                      (test.variable ? "the same as each other " + *test.variable : Shown(wanted)),
          .found = absl::StrCat("it is ", Shown(actual),
                                test.variable ? " here, and was " + Shown(wanted) : ""),
          .where = test.where};
}

Mismatch NoUser(const Part::UserTest& test, const Value& value) {
  return {.expected = "the pattern expects a user " + SpellPattern(PartOf(test.user)),
          .found = absl::StrCat(ToString(value), " has no further ", SpellRoot(PartOf(test.user)),
                                " among its users"),
          .where = test.where};
}

Mismatch OtherUser(const Part::UserTest& test, const Value& value, const Node& user) {
  return {.expected = "the pattern expects each user to be " + SpellPattern(PartOf(test.user)),
          .found = ToString(value) +
                   (user.is_boundary() ? " is returned" : " is read by " + ToString(user.name())),
          .where = test.where};
}

Mismatch NoRoot(const Part& all_of, size_t index) {
  const Part& root = PartOf(all_of.children[index]);
  return {.expected =
              absl::StrCat(Expects(root), " as root ", index + 1, " of ", all_of.children.size()),
          .found = absl::StrCat("no further ", SpellRoot(root),
                                " shares its values with the roots before")};
}

}  // namespace tenon::mismatch

#include "tenon/ir/value.h"

#include "lib/core/ir/editor_links.h"

namespace tenon {

using detail::Editor;

void Operand::ThrowNone() const { throw IrError("an absent operand was used as a value", at_); }

// The use that was to come next has left the list.
void UseRange::Iterator::Recover() {
  const Node& user = use_->user();
  const auto reads_value = [this](const Value* input) { return input == value_; };
  const bool user_is_done = user.is_erased() || std::ranges::none_of(user.inputs(), reads_value) ||
                            (Reads(*use_) && use_->next_.get() == next_user_);
  if (!user_is_done || (next_user_ != nullptr && !Reads(*next_user_))) {
    throw IrError("a loop over the uses of " + ToString(*value_) +
                      " edited a use that it had yet to visit; collect the users first",
                  at_);
  }
  MoveTo(next_user_);
}

const Attribute* Value::FindConstant() const {
  const Node& node = owner();
  return node.has_attribute_reference() || is_erased() ? nullptr : node.FindAttribute("value");
}

void Value::SetType(Type type, Caller at) {
  Editor::SetType(*this, type, at);
  if (extra_ && !Agree(declared_type(), type)) SetDeclaredType({}, at);
}

void Value::SetDeclaredType(Type type, Caller at) {
  Editor::SetDetails(*this, type, Editor::AnnotationsOf(*this), at);
}

void Value::SetName(std::string_view name, Caller at) { Editor::SetName(*this, name, at); }

void Value::Annotate(std::string_view key, Attribute value, Caller at) {
  Editor::SetDetails(*this, declared_type(),
                     Editor::With(module(), Editor::AnnotationsOf(*this), key, std::move(value)),
                     at);
}

void Value::ReplaceAllUsesWith(Value& replacement, Caller at) {
  Editor::ReplaceAllUses(*this, replacement, at);
}

void Value::ReplaceAllUsesExcept(Value& replacement, const Node& keeper, Caller at) {
  Editor::RedirectUses(*this, replacement, &keeper, at);
}

}  // namespace tenon

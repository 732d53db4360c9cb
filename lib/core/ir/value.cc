#include "tenon/ir/value.h"

#include "lib/core/ir/editor_links.h"

namespace tenon {

using detail::Editor;

void Operand::ThrowNone() { throw IrError("an absent operand was used as a value"); }

const Tensor* Value::constant_tensor() const {
  const Attribute* value = constant();
  return value != nullptr && value->kind() == AttributeKind::kTensor ? &value->AsTensor() : nullptr;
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

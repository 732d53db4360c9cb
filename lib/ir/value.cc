#include "tenon/ir/value.h"

#include "lib/ir/editor.h"

namespace tenon {

using detail::Editor;

Type Value::declared_type() const { return Editor::Extra(*this).declared_type; }
std::string_view Value::name() const { return Editor::Name(*this); }
Attributes Value::annotations() const { return Editor::View(Editor::Extra(*this).annotations); }

const Attribute* Value::constant() const {
  const Node& node = *owner_;
  if (node.def().role != Role::kConstant || node.has_attribute_reference() || is_erased()) {
    return nullptr;
  }
  return node.FindAttribute("value");
}

const Tensor* Value::constant_tensor() const {
  const Attribute* value = constant();
  return value != nullptr && value->kind() == AttributeKind::kTensor ? &value->AsTensor() : nullptr;
}

void Value::SetType(Type type, Caller at) {
  Editor::SetType(*this, type, at);
  if (extra_ && !Agree(declared_type(), type)) SetDeclaredType({}, at);
}

void Value::SetDeclaredType(Type type, Caller at) {
  Editor::SetExtra(*this, {type, Editor::Extra(*this).annotations}, at);
}

void Value::SetName(std::string_view name, Caller at) { Editor::SetName(*this, name, at); }

void Value::Annotate(std::string_view key, Attribute value, Caller at) {
  detail::ValueExtra extra = Editor::Extra(*this);
  extra.annotations = Editor::With(module(), extra.annotations, key, std::move(value));
  Editor::SetExtra(*this, extra, at);
}

void Value::ReplaceAllUsesWith(Value& replacement, Caller at) {
  Editor::RedirectUses(*this, replacement, nullptr, at);
  Editor::PassOnAnnotations(*this, replacement, &AnnotationPolicy::follows_replacement, at);
}

void Value::ReplaceAllUsesExcept(Value& replacement, const Node& keeper, Caller at) {
  Editor::RedirectUses(*this, replacement, &keeper, at);
}

}  // namespace tenon

#include "lib/onnx/io/scope.h"

#include <algorithm>

#include "lib/onnx/io/refusal.h"

namespace tenon::onnx {

Scope::Scope(Scope* outer)
    : all_(outer != nullptr ? outer->all_ : &own_),
      depth_(outer != nullptr ? outer->depth_ + 1 : 0),
      outer_names_(all_->bindings.size()) {}

Scope::~Scope() {
  if (depth_ == 0) return;
  for (const auto& [number, binding] : hidden_) all_->bindings[number] = binding;
  all_->names.Truncate(outer_names_);
  all_->bindings.resize(outer_names_);
}

void Scope::Reserve(size_t more) {
  all_->names.Reserve(more);
  std::vector<Binding>& bindings = all_->bindings;
  const size_t needed = bindings.size() + more;
  if (needed > bindings.capacity()) bindings.reserve(std::max(needed, 2 * bindings.capacity()));
}

bool Scope::Define(std::string_view name, Value* value) {
  if (name.empty()) Refuse("an input or initializer has no name");
  const auto [number, is_new] = all_->names.Insert(name);
  if (is_new) {
    all_->bindings.push_back({value, depth_});
    return false;
  }
  Binding& binding = all_->bindings[number];
  if (binding.depth == depth_) {
    Refuse(Named(name), " is defined twice among the inputs and initializers");
  }
  hidden_.emplace_back(number, binding);
  binding = {value, depth_};
  return true;
}

const Scope::Binding* Scope::OwnBinding(std::string_view name) const {
  const std::optional<uint32_t> number = all_->names.Find(name);
  return number && all_->bindings[*number].depth == depth_ ? &all_->bindings[*number] : nullptr;
}

Value* Scope::FindOwn(std::string_view name) const {
  const Binding* binding = OwnBinding(name);
  return binding != nullptr ? binding->value : nullptr;
}

}  // namespace tenon::onnx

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

// A lookup goes from a slot to an entry, and from there to the text and the value. Each step is
// fetched once the one before has had time to arrive.
void Scope::Expect(NameTable::Key name) {
  const NameTable& names = all_->names;
  const auto entry_at = [&](size_t age) {
    return names.Guess(all_->expected[(all_->num_expected - age) % kExpected]);
  };
  names.Prefetch(name);
  all_->expected[all_->num_expected++ % kExpected] = name.hash;
  if (const NameTable::Key* entry = entry_at(kExpected / 2)) {
    __builtin_prefetch(entry);
    __builtin_prefetch(&all_->bindings[names.NumberOf(*entry)]);
  }
  if (const NameTable::Key* entry = entry_at(3 * kExpected / 4)) {
    __builtin_prefetch(entry->data);
    __builtin_prefetch(all_->bindings[names.NumberOf(*entry)].value);
  }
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

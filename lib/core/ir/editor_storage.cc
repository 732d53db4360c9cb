// What nodes and values refer to: operators, text, locations and attributes, in the arena.

#include <absl/container/inlined_vector.h>

#include <cstring>

#include "lib/core/ir/editor.h"
#include "lib/core/ir/source_files.h"

namespace tenon::detail {
namespace {

// Names are short, and a call of memcmp takes longer than this.
bool SameName(std::string_view a, std::string_view b) {
  if (a.size() != b.size()) return false;
  for (size_t i = 0; i < a.size(); ++i) {
    if (a[i] != b[i]) return false;
  }
  return true;
}

std::string_view InternAttributeName(Module& module, std::string_view name) {
  if (name.empty()) return "";
  auto& recent = Editor::State(module).recent_attribute_names;
  std::string_view& entry =
      recent[(3 * name.size() + static_cast<uint8_t>(name[0])) % recent.size()];
  if (!SameName(entry, name)) entry = module.context().Intern(name);
  return entry;
}

bool OwnsMemory(AttributeKind kind) { return kind > AttributeKind::kFloat; }

}  // namespace

const OperatorSlot& Editor::SlotOf(ModuleState& state, const Operator& op) {
  if (const auto found = state.operator_slots.find(&op); found != state.operator_slots.end()) {
    return *found->second;
  }
  const auto index = static_cast<uint32_t>(state.operator_slots.size());
  const auto* slot = new (state.arena.Allocate(sizeof(OperatorSlot))) OperatorSlot{&op, index};
  state.operator_slots.emplace(&op, slot);
  state.operator_names.set(state.NameBit(op.name));
  state.has_had_block_readers |= op.def.hooks_read_blocks;
  state.has_had_declaration_readers |= MayReadDeclaredTypes(op.def);
  return *slot;
}

const OperatorSlot& Editor::Resolve(const Block& block, const OpName& name) {
  Module& module = block.module();
  ModuleState& state = State(module);
  const Graph& graph = state.all_graphs.size() == 1 ? module.main() : block.graph();
  auto& recent = state.recent_operators[(name.hash() >> 32) % state.recent_operators.size()];
  if (recent.graph == &graph) {
    const OpName& known = recent.slot->op->name;
    if (SameName(known.name(), name.name()) && SameName(known.domain(), name.domain()) &&
        SameName(known.overload(), name.overload())) {
      return *recent.slot;
    }
  }
  recent = {&SlotOf(state, module.context().GetOperator(name, graph.opset(name.domain()))), &graph};
  return *recent.slot;
}

const Text* Editor::StoreText(ModuleState& state, std::string_view text) {
  if (text.empty()) return nullptr;
  auto* stored = new (state.labels.Allocate(state.arena, sizeof(Text) + text.size()))
      Text{static_cast<uint32_t>(text.size())};
  std::memcpy(&Beside<char>(stored, sizeof(Text)), text.data(), text.size());
  return stored;
}

const Location* Editor::StoreLocation(Module& module, const Location& location) {
  if (location.name.empty() && location.file.empty() && location.line == 0 &&
      location.column == 0) {
    return nullptr;
  }
  ModuleState& state = State(module);
  const Text* name = StoreText(state, location.name);
  state.has_had_own_names |= location.name.starts_with(kOwnNamePrefix);
  if (location.file != state.recent_file)
    state.recent_file = module.context().Intern(location.file);
  return new (state.labels.Allocate(state.arena, sizeof(Location))) Location{
      name != nullptr ? name->view() : "", state.recent_file, location.line, location.column};
}

AttributeArray* Editor::StoreAttributes(Module& module, Attributes attributes) {
  if (attributes.empty()) return nullptr;
  ModuleState& state = State(module);
  auto* array =
      new (state.details.Allocate(state.arena, sizeof(AttributeArray) + attributes.size_bytes()))
          AttributeArray;
  for (const NamedAttribute& attribute : attributes) {
    const AttributeKind kind = attribute.value.kind();
    if (kind == AttributeKind::kNull) continue;
    if (OwnsMemory(kind) && state.newest_owning_array != array) {
      array->older = std::exchange(state.newest_owning_array, array);
    }
    if (OwnsMemory(kind)) AddSourcesOf(module, attribute.value);
    new (array->items().data() + array->size)
        NamedAttribute{InternAttributeName(module, attribute.name), attribute.value};
    ++array->size;
    array->has_reference |= kind == AttributeKind::kReference;
    array->has_tensor |= kind == AttributeKind::kTensor;
  }
  return array;
}

AttributeArray* Editor::With(Module& module, AttributeArray* old, std::string_view name,
                             Attribute value) {
  const Attributes before = AttributeArray::View(old);
  absl::InlinedVector<NamedAttribute, 6> items(before.begin(), before.end());
  auto* const found = std::ranges::find(items, name, &NamedAttribute::name);
  if (found == items.end() ? value.is_null() : found->value == value) return old;
  if (found == items.end()) {
    items.push_back({name, std::move(value)});
  } else {
    found->value = std::move(value);
  }
  return StoreAttributes(module, {items.data(), items.size()});
}

}  // namespace tenon::detail

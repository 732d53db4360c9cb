#include "tenon/ir/mutable_values.h"

#include <numeric>

#include "lib/core/ir/editor.h"

namespace tenon {
namespace {

bool HasBit(uint32_t mask, size_t input) { return (mask >> std::min<size_t>(input, 31) & 1) != 0; }

// Numbers, strings and None have no memory to share.
bool HasMemory(const Value* value) {
  return value != nullptr &&
         (value->type().kind() < TypeKind::kBool || value->type().kind() > TypeKind::kNone);
}

// Classes of values that may share memory.
class AliasSets {
 public:
  explicit AliasSets(uint32_t size) : parent_(size) {
    std::iota(parent_.begin(), parent_.end(), 0);
  }

  uint32_t Find(uint32_t id) {
    while (parent_[id] != id) id = parent_[id] = parent_[parent_[id]];
    return id;
  }
  void Unite(const std::vector<const Value*>& values) {
    for (const Value* value : values) parent_[Find(value->id())] = Find(values[0]->id());
  }

 private:
  std::vector<uint32_t> parent_;
};

// Control flow and containers pass their operands on, whatever their masks say.
std::vector<const Value*> SharingValues(const Node& node) {
  const OpDef& def = node.def();
  const bool shares_all = node.num_blocks() != 0 || def.role > Role::kConstant;
  std::vector<const Value*> values;
  if (!shares_all && def.aliased_inputs == 0) return values;
  for (size_t i = 0; i < node.num_inputs(); ++i) {
    if (shares_all || HasBit(def.aliased_inputs | def.written_inputs, i)) {
      values.push_back(node.input_slot(i));
    }
  }
  for (const Value& output : node.outputs()) values.push_back(&output);
  for (const Block& block : node.children()) {
    for (const Value& argument : block.arguments()) values.push_back(&argument);
    for (const Value* result : block.results()) values.push_back(result);
  }
  std::erase_if(values, [](const Value* value) { return !HasMemory(value); });
  return values;
}

}  // namespace

MutableValues::MutableValues(const Graph& graph) {
  if (!detail::Editor::State(graph.module()).has_had_writes) return;
  const uint32_t limit = graph.module().value_id_limit();
  AliasSets sets(limit);
  // The caller may pass one object twice.
  std::vector<const Value*> inputs;
  for (const Value& input : graph.arguments()) {
    if (HasMemory(&input)) inputs.push_back(&input);
  }
  sets.Unite(inputs);
  std::vector<uint32_t> written;
  for (const Node& node : graph.Walk()) {
    sets.Unite(SharingValues(node));
    const uint32_t mask = node.callee() != nullptr ? ~0U : node.def().written_inputs;
    for (size_t i = 0; i < node.num_inputs(); ++i) {
      if (HasBit(mask, i) && HasMemory(node.input_slot(i))) written.push_back(node.input(i).id());
    }
  }
  if (written.empty()) return;
  is_mutable_.resize(limit);
  for (const uint32_t id : written) is_mutable_[sets.Find(id)] = true;
  for (uint32_t id = 0; id < limit; ++id) is_mutable_[id] = is_mutable_[sets.Find(id)];
}

bool MutableValues::Touches(const Node& node) const {
  if (is_mutable_.empty()) return false;
  const auto is_mutable = [this](const Value* value) {
    return value != nullptr && Contains(*value);
  };
  for (const Value& output : node.outputs()) {
    if (Contains(output)) return true;
  }
  for (const Block& block : node.children()) {
    for (const Node* inner = block.first(); inner != nullptr; inner = inner->next()) {
      if (Touches(*inner)) return true;
    }
  }
  return std::ranges::any_of(node.inputs(), is_mutable);
}

}  // namespace tenon

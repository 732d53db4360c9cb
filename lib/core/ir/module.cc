#include "tenon/ir/module.h"

#include <atomic>

#include "lib/core/ir/change_feed.h"
#include "lib/core/ir/editor.h"

namespace tenon {

using detail::Editor;

Module::Module(Context& context)
    : context_(&context), state_(std::make_unique<detail::ModuleState>()) {
  // Far apart, so that a revision of one module is not taken for one of a module that replaces it.
  static std::atomic<uint64_t> modules_made = 0;
  state_->revision = modules_made++ << 32;
  state_->boundary_op = &Editor::SlotOf(*state_, context.GetOperator(detail::kBoundary, 0));
  main_ = &Editor::NewGraph(*this, {});
}

Module::~Module() {
  state_->analyses.clear();
  state_->solvers.clear();
  for (detail::ChangeFeed* feed : state_->feeds) feed->Detach();
  for (auto* array = state_->newest_owning_array; array != nullptr; array = array->older.get()) {
    std::destroy(array->items().begin(), array->items().end());
  }
  for (Graph* graph : state_->all_graphs) std::destroy_at(graph);
}

std::vector<Graph*> Module::graphs() const {
  std::vector<Graph*> live = state_->all_graphs;
  std::erase_if(live, [](const Graph* graph) { return graph->is_erased(); });
  return live;
}

std::vector<Graph*> Module::functions() const {
  std::vector<Graph*> live = graphs();
  live.erase(live.begin());
  return live;
}

bool Module::MayHave(const OpName& op) const { return state_->operator_names[state_->NameBit(op)]; }

Graph* Module::FindFunction(const OpName& name) const {
  const auto found = state_->function_index.find(name);
  return found == state_->function_index.end() || found->second->is_erased() ? nullptr
                                                                             : found->second;
}

Graph& Module::AddFunction(const OpName& name, Caller at) {
  if (name.empty()) throw IrError("a function needs a name", at);
  if (FindFunction(name) != nullptr) {
    throw IrError("there is a function named " + ToString(name) + " already", at);
  }
  Graph& function = Editor::NewGraph(*this, name);
  Graph* const erased_namesake = std::exchange(state_->function_index[function.name()], &function);
  const auto undo = [this, &function, erased_namesake] {
    Editor::Abandon(function);
    if (erased_namesake != nullptr) {
      state_->function_index[function.name()] = erased_namesake;
    } else {
      state_->function_index.erase(function.name());
    }
  };
  Editor::RecordWithUndo(EditKind::kSetFunctions, function, undo, at);
  return function;
}

void Module::EraseFunction(Graph& function, Caller at) {
  if (FindFunction(function.name()) != &function) {
    throw IrError("only a function of this module can be erased", at);
  }
  Editor::EraseContents(function, at);
  Editor::RecordWithUndo(EditKind::kSetFunctions, function, [] {}, at);
}

Attributes Module::annotations() const { return detail::AttributeArray::View(state_->annotations); }

void Module::Annotate(std::string_view key, Attribute value, Caller at) {
  detail::AttributeArray* const old = state_->annotations;
  state_->annotations = Editor::With(*this, old, key, std::move(value));
  if (state_->annotations == old) return;
  Editor::RecordWithUndo(
      EditKind::kSetMetadata, *main_, [this, old] { state_->annotations = old; }, at);
}

uint32_t Module::node_id_limit() const { return state_->num_nodes; }
uint32_t Module::value_id_limit() const { return state_->num_values; }
uint64_t Module::revision() const { return state_->revision; }

}  // namespace tenon

#include "tenon/ir/graph.h"

#include "lib/core/ir/editor.h"
#include "lib/core/ir/source_files.h"

namespace tenon {

using detail::Editor;

namespace {

void SetPort(Graph& graph, std::vector<Port>& ports, Index index, Port port) {
  const size_t slot = index.Below(ports.size(), "port");
  if (ports[slot] == port) return;
  Editor::RecordWithUndo(
      EditKind::kSetInterface, graph,
      [&ports, slot, old = std::exchange(ports[slot], std::move(port))] { ports[slot] = old; },
      index.where());
}

template <class Field>
void SetField(Graph& graph, Field& field, Field value, Caller at, size_t index = 0) {
  if (field == value) return;
  Editor::RecordWithUndo(
      EditKind::kSetInterface, graph,
      [&field, old = std::exchange(field, std::move(value))] { field = old; }, at, index);
}

}  // namespace

bool Graph::is_main() const { return this == &module().main(); }
Context& Graph::context() const { return module().context(); }

Value& Graph::AddInput(std::string_view name, Type type, Caller at) {
  Value& value = AppendArgument(type, at);
  value.SetName(name, at);
  SetInputPort({value.index(), at}, {std::string(name), type});
  return value;
}

void Graph::AddOutput(std::string_view name, Value& value, Caller at) {
  AppendResult(value, at);
  SetOutputPort({num_results() - 1, at}, {std::string(name)});
}

void Graph::SetInputPort(Index index, Port port) {
  detail::AddSourcesOf(module(), port.default_value);
  SetPort(*this, input_ports_, index, std::move(port));
}

void Graph::SetOutputPort(Index index, Port port) {
  SetPort(*this, output_ports_, index, std::move(port));
}

int64_t Graph::opset(std::string_view domain) const {
  const auto found = std::ranges::find(opsets_, domain, &Opset::domain);
  return found != opsets_.end() ? found->version : 0;
}

void Graph::SetOpset(std::string_view domain, int64_t version, Caller at) {
  const size_t index = Editor::OpsetEditIndex(domain);
  std::vector<Opset> opsets = opsets_;
  auto found = std::ranges::find(opsets, domain, &Opset::domain);
  if (found == opsets.end()) found = opsets.insert(found, {std::string(domain)});
  found->version = version;
  if (version == 0) opsets.erase(found);
  SetField(*this, opsets_, std::move(opsets), at, index);
  Editor::State(module()).recent_operators = {};
}

Attributes Graph::parameters() const {
  return parameters_.is_null() ? Attributes() : Attributes(parameters_.AsRecord());
}

void Graph::SetParameters(Attributes parameters, Caller at) {
  SetField(*this, parameters_, parameters.empty() ? Attribute() : Attribute::Record(parameters),
           at);
}

std::shared_ptr<const void> Graph::CachedAnalysis(
    const std::type_info& key, std::shared_ptr<const void> (*compute)(const Graph&)) const {
  detail::ModuleState& state = Editor::State(module());
  if (std::exchange(state.analyses_revision, state.revision) != state.revision) {
    state.analyses.clear();
  }
  const std::pair<const Graph*, std::type_index> slot(this, key);
  if (const auto found = state.analyses.find(slot); found != state.analyses.end()) {
    return found->second;
  }
  // It may ask for other analyses, so no iterator is held meanwhile.
  std::shared_ptr<const void> result = compute(*this);
  state.analyses[slot] = result;
  return result;
}

}  // namespace tenon

#include "tenon/ir/clone.h"

#include "lib/core/ir/editor.h"
#include "lib/core/ir/source_files.h"

namespace tenon {

using detail::Editor;

namespace {

void CopyLabels(const Value& from, Value& to, ValueMap& map, Caller at) {
  map.Set(from, &to);
  to.SetName(from.name(), at);
  Editor::SetDetails(to, from.declared_type(),
                     Editor::StoreAttributes(to.module(), from.annotations()), at);
}

void CopyAnnotations(const Node& from, Node& to, Caller at) {
  for (const auto& [key, value] : from.annotations()) to.Annotate(key, value, at);
}

void CopyInterface(const Graph& from, Graph& to, Caller at) {
  const size_t first_input = to.num_arguments() - from.num_arguments();
  for (size_t i = 0; i < from.num_arguments(); ++i) {
    to.SetInputPort({first_input + i, at}, from.input_ports()[i]);
  }
  const size_t first_output = to.num_results() - from.num_results();
  for (size_t i = 0; i < from.num_results(); ++i) {
    to.SetOutputPort({first_output + i, at}, from.output_ports()[i]);
  }
  to.SetParameters(from.parameters(), at);
}

void CopyOpsets(const Graph& from, Graph& to, Caller at) {
  if (std::ranges::equal(from.opsets(), to.opsets())) return;
  if (to.first() == nullptr) {
    while (!to.opsets().empty()) to.SetOpset(std::string(to.opsets().back().domain), 0, at);
  }
  for (const Opset& opset : from.opsets()) to.SetOpset(opset.domain, opset.version, at);
}

}  // namespace

void ValueMap::Set(const Value& original, Value* copy) { map_[&original] = copy; }

bool ValueMap::Contains(const Value& original) const { return map_.contains(&original); }

Value* ValueMap::operator()(Value* original) const {
  const auto found = map_.find(original);
  return found == map_.end() ? original : found->second;
}

Node& Clone(const Node& node, Builder& builder, ValueMap& map, Caller at) {
  if (&node.module().context() != &builder.context()) {
    throw IrError("a node cannot be cloned into another context", at);
  }
  absl::InlinedVector<Value*, 4> inputs;
  for (Value* input : node.inputs()) inputs.push_back(map(input));
  absl::InlinedVector<Type, 2> types;
  for (const Value& output : node.outputs()) types.push_back(output.type());
  Builder located = builder;
  if (Editor::LocationOf(node) != nullptr) located.set_location_from(node);
  Node& copy =
      located.Create(node.name(), inputs, node.attributes(at), std::span<const Type>(types), at);
  CopyAnnotations(node, copy, at);
  for (const Block& block : node.children()) {
    CloneInto(block, copy.AppendBlock(block.label(), at), map, at);
  }
  for (size_t i = 0; i < types.size(); ++i) CopyLabels(node.output(i), copy.output(i), map, at);
  return copy;
}

void CloneInto(const Block& from, Block& to, ValueMap& map, Caller at) {
  if (from.Contains(to)) throw IrError("a block cannot be cloned into itself", at);
  const bool are_graphs = from.owner() == nullptr && to.owner() == nullptr;
  if (are_graphs) CopyOpsets(from.graph(), to.graph(), at);
  for (const Value& argument : from.arguments()) {
    CopyLabels(argument, to.AppendArgument(argument.type(), at), map, at);
  }
  Builder builder = Builder::AtEnd(to);
  for (const Node* node = from.first(); node != nullptr; node = node->next()) {
    Clone(*node, builder, map, at);
  }
  for (Value* result : from.results()) to.boundary().AppendInput(map(result), at);
  CopyAnnotations(from.boundary(), to.boundary(), at);
  if (are_graphs) CopyInterface(from.graph(), to.graph(), at);
}

std::unique_ptr<Module> Clone(const Module& module) {
  auto copy = std::make_unique<Module>(module.context());
  for (const auto& file : detail::SourcesOf(module)) detail::AddSource(*copy, file.get());
  for (const auto& [key, value] : module.annotations()) copy->Annotate(key, value);
  for (const Graph* graph : module.graphs()) {
    ValueMap map;
    CloneInto(*graph, graph->is_main() ? copy->main() : copy->AddFunction(graph->name()), map);
  }
  return copy;
}

}  // namespace tenon

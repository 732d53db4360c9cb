#include "passes/generic/flatten.h"

#include <absl/container/flat_hash_set.h>
#include <absl/strings/str_cat.h>

#include "tenon/core.h"

namespace tenon {
namespace {

std::vector<Type> PartTypes(Type whole, const Splitter& splitter) {
  std::vector<Type> types(splitter.labels.size(), whole);
  if (whole.kind() == TypeKind::kAbsent) return types;
  for (size_t i = 0; i < types.size(); ++i) types[i] = splitter.part_type(whole, i);
  return types;
}

// An input of a node, or a result of a block.
void SplitSender(Node& node, size_t index, const Splitter& splitter, Caller at) {
  std::vector<Value*> parts(splitter.labels.size());
  if (Value* whole = node.input_slot({index, at})) {
    Builder builder = Builder::Before(node, at);
    if (node.is_boundary() && node.block().owner() != nullptr) {
      builder.set_location_from(*node.block().owner());
    }
    parts = splitter.take_apart(builder, *whole, PartTypes(whole->type(), splitter));
    if (parts.size() != splitter.labels.size()) {
      throw IrError("a splitter's take_apart must give one value for each label", at);
    }
  }
  node.EraseInput({index, at});
  for (size_t i = 0; i < parts.size(); ++i) node.InsertInput({index + i, at}, parts[i]);
}

// An output of a node, or an argument of a block.
void SplitReceiver(Node& node, size_t index, const Splitter& splitter, Caller at) {
  Value& whole = node.output({index, at});
  const std::string_view name = whole.name();
  std::vector<Value*> parts;
  for (const Type type : PartTypes(whole.type(), splitter)) {
    Value& part = node.InsertOutput({index + 1 + parts.size(), at}, type);
    if (!name.empty()) part.SetName(absl::StrCat(name, ".", splitter.labels[parts.size()]), at);
    parts.push_back(&part);
  }
  if (whole.has_uses()) {
    Builder builder =
        node.is_boundary() ? Builder::AtStart(node.block()) : Builder::After(node, at);
    if (node.is_boundary() && node.block().owner() != nullptr) {
      builder.set_location_from(*node.block().owner());
    }
    Value& rebuilt = *Operand(splitter.put_together(builder, parts, whole));
    if (!name.empty() && rebuilt.name().empty()) rebuilt.SetName(name, at);
    whole.ReplaceAllUsesWith(rebuilt, at);
  }
  node.EraseOutput({index, at});
}

std::vector<Port> PartPorts(const Graph& graph, const Port& whole, const Splitter& splitter) {
  absl::flat_hash_set<std::string> taken;
  for (const auto ports : {graph.input_ports(), graph.output_ports()}) {
    for (const Port& port : ports) {
      if (port.name.starts_with(whole.name)) taken.insert(port.name);
    }
  }
  std::vector<Port> ports(splitter.labels.size());
  const bool has_defaults = whole.default_value.kind() == AttributeKind::kList &&
                            whole.default_value.AsList().size() == ports.size();
  for (size_t i = 0; i < ports.size(); ++i) {
    if (!whole.name.empty()) {
      ports[i].name = absl::StrCat(whole.name, ".", splitter.labels[i]);
      while (!taken.insert(ports[i].name).second) ports[i].name += '_';
    }
    if (!whole.type.is_unknown()) ports[i].type = splitter.part_type(whole.type, i);
    if (has_defaults) ports[i].default_value = whole.default_value.AsList()[i];
  }
  return ports;
}

}  // namespace

void SplitLane(Node& node, const Lane& lane, const Splitter& splitter, Caller at) {
  if (lane.input) SplitSender(node, *lane.input, splitter, at);
  for (Block& block : node.children()) {
    if (lane.argument) SplitReceiver(block.boundary(), *lane.argument, splitter, at);
    if (lane.result) SplitSender(block.boundary(), *lane.result, splitter, at);
  }
  if (lane.output) SplitReceiver(node, *lane.output, splitter, at);
}

void SplitInputPort(Graph& graph, Index index, const Splitter& splitter,
                    std::span<Node* const> calls) {
  const Caller at = index.where();
  const size_t first = index.Below(graph.num_arguments(), "input");
  const std::vector<Port> ports = PartPorts(graph, graph.input_ports()[first], splitter);
  SplitReceiver(graph.boundary(), first, splitter, at);
  for (size_t i = 0; i < ports.size(); ++i) graph.SetInputPort({first + i, at}, ports[i]);
  for (Node* call : calls) {
    if (first < call->num_inputs()) SplitSender(*call, first, splitter, at);
  }
}

void SplitOutputPort(Graph& graph, Index index, const Splitter& splitter,
                     std::span<Node* const> calls) {
  const Caller at = index.where();
  const size_t first = index.Below(graph.num_results(), "output");
  const std::vector<Port> ports = PartPorts(graph, graph.output_ports()[first], splitter);
  SplitSender(graph.boundary(), first, splitter, at);
  for (size_t i = 0; i < ports.size(); ++i) graph.SetOutputPort({first + i, at}, ports[i]);
  for (Node* call : calls) {
    if (first < call->num_outputs()) SplitReceiver(*call, first, splitter, at);
  }
}

}  // namespace tenon

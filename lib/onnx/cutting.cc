// Cutting a model down to a part of it.

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include <algorithm>

#include "lib/core/analysis/map_sizes.h"
#include "lib/core/support/status_macros.h"
#include "lib/onnx/port_errors.h"
#include "tenon/ir/control_flow.h"
#include "tenon/ir/journal.h"
#include "tenon/onnx/interface.h"
#include "tenon/shape/inference.h"

namespace tenon::onnx {
namespace {

struct NamedValue {
  Value* value;
  // Null unless it is an output.
  const Port* port;
  // All that is proved or declared of it.
  Type type;
};

// Sizes that only the contents of shapes give are known too.
void FillInTypes(Graph& graph, std::span<NamedValue> values) {
  // Axes that share a name have names of their own inside the graph.
  absl::flat_hash_map<std::string_view, Dim> declared;
  for (const Value& input : graph.arguments()) {
    const Type port = graph.input_ports()[input.index()].type;
    for (size_t axis = 0; port.has_rank() && input.type().has_rank() && axis < port.dims().size();
         ++axis) {
      if (port.dim(axis).is_symbolic())
        declared.emplace(input.type().dim(axis).symbol(), port.dim(axis));
    }
  }
  Savepoint trial(graph.module());
  ShapeFacts facts;
  InferShapes(graph, facts);
  for (NamedValue& named : values) {
    const Type proved = MapSizes(named.value->type(), [&](Dim size) {
      if (size.has_generated_symbol()) return Dim();
      return Substitute(size, [&](std::string_view symbol) {
        const auto found = declared.find(symbol);
        return found != declared.end() ? found->second : graph.context().Symbol(symbol);
      });
    });
    named.type = Meet(named.value->declared_type(), proved).value_or(proved);
  }
  trial.Rollback();
}

// `role` is what they are to become: "output" or "input".
absl::StatusOr<std::vector<NamedValue>> FindValues(Graph& graph, std::span<const std::string> names,
                                                   std::string_view role) {
  absl::flat_hash_map<std::string_view, NamedValue> known;
  std::vector<std::string_view> known_names;
  const auto offer = [&](std::string_view name, Value& value, const Port* port = nullptr) {
    if (name.empty() || value.is_absent()) return;
    if (known.try_emplace(name, NamedValue{&value, port}).second) known_names.push_back(name);
  };
  for (size_t i = 0; i < graph.num_results(); ++i) {
    offer(graph.output_ports()[i].name, graph.result(i), &graph.output_ports()[i]);
  }
  for (size_t i = 0; i < graph.num_arguments(); ++i) {
    offer(graph.input_ports()[i].name, graph.argument(i));
  }
  for (Node& node : graph.nodes()) {
    for (Value& output : node.outputs()) offer(output.name(), output);
  }

  std::vector<NamedValue> values;
  absl::flat_hash_set<std::string_view> seen;
  for (const std::string& name : names) {
    if (!seen.insert(name).second) return Invalid("the ", role, " '", name, "' is named twice");
    if (const auto found = known.find(name); found != known.end()) {
      values.push_back(found->second);
      continue;
    }
    for (const Node& node : graph.Walk()) {
      for (const Value& output : node.outputs()) {
        if (name.empty() || output.name() != name) continue;
        return Invalid("the value '", name, "' is inside a ", node.block().owner()->name().name(),
                       ", so it cannot be an ", role);
      }
    }
    const std::vector<std::string> candidates(known_names.begin(), known_names.end());
    return Invalid("the model has no value '", name, "'",
                   Alternatives(name, candidates, graph.output_ports(), "outputs"));
  }
  return values;
}

void PruneBlock(Block& block) {
  for (Node* node = block.last(); node != nullptr;) {
    Node& current = *std::exchange(node, node->previous());
    const bool has_own_effect = current.op().is_known && current.num_blocks() == 0 &&
                                current.effects() == Effects::kObservable;
    if (!current.has_uses() && !has_own_effect) {
      current.Erase();
      continue;
    }
    const std::optional<ControlFlow> flow = ControlFlow::Of(current);
    for (size_t i = flow && !flow->signature().fixed_yields ? flow->num_yielded() : 0; i-- > 0;) {
      const Lane lane = flow->yielded(i);
      if (current.has_uses() && !current.output(*lane.output).has_uses()) EraseLane(current, lane);
    }
    for (Block& child : current.children()) PruneBlock(child);
  }
}

}  // namespace

absl::Status KeepOutputs(Graph& graph, std::span<const std::string> names) {
  if (names.empty()) return Invalid("a model needs at least one output");
  TENON_ASSIGN_OR_RETURN(std::vector<NamedValue> values, FindValues(graph, names, "output"));
  std::vector<Port> ports;
  ports.reserve(values.size());
  for (const NamedValue& kept : values) ports.push_back(kept.port != nullptr ? *kept.port : Port());
  if (std::ranges::count(values, nullptr, &NamedValue::port) > 0) FillInTypes(graph, values);
  while (graph.num_results() > 0) graph.EraseResult(graph.num_results() - 1);
  for (size_t i = 0; i < values.size(); ++i) {
    graph.AddOutput(names[i], *values[i].value);
    graph.SetOutputPort(i, values[i].port != nullptr ? ports[i] : Port{names[i], values[i].type});
  }
  return absl::OkStatus();
}

absl::Status CutInputs(Graph& graph, std::span<const std::string> names) {
  TENON_ASSIGN_OR_RETURN(std::vector<NamedValue> values, FindValues(graph, names, "input"));
  FillInTypes(graph, values);
  for (size_t i = 0; i < values.size(); ++i) {
    const Type type = values[i].type;
    if (type.is_unknown() || (type.is_tensor() && type.element_type() == ElementType::kUnknown)) {
      return Invalid("the element type of '", names[i], "' is not known, so it cannot be an input");
    }
  }
  for (size_t i = 0; i < values.size(); ++i) {
    Value& old = *values[i].value;
    if (old.producer() == nullptr) {
      Port port = graph.input_ports()[old.index()];
      port.default_value = {};
      graph.SetInputPort(old.index(), std::move(port));
      continue;
    }
    // The caller may feed it any sizes, whatever the other inputs' are.
    Value& input = graph.AddInput(names[i], MapSizes(values[i].type, [](Dim size) {
                                    return size.is_number() ? size : Dim();
                                  }));
    graph.SetInputPort(input.index(), {names[i], values[i].type});
    old.SetName("");
    old.ReplaceAllUsesWith(input);
  }
  SetInputSizes(graph, {});
  return absl::OkStatus();
}

void Prune(Graph& graph) { PruneBlock(graph); }

std::vector<std::string> DropUnusedInputs(Graph& graph) {
  std::vector<std::string> names;
  for (size_t i = graph.num_arguments(); i-- > 0;) {
    if (graph.argument(i).has_uses()) continue;
    names.push_back(graph.input_ports()[i].name);
    graph.EraseArgument(i);
  }
  std::ranges::reverse(names);
  return names;
}

}  // namespace tenon::onnx

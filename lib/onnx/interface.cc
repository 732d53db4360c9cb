#include "tenon/onnx/interface.h"

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>
#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

#include <algorithm>

#include "lib/core/analysis/equal_sizes.h"
#include "lib/core/support/limits.h"
#include "lib/core/support/status_macros.h"
#include "lib/core/support/strings.h"
#include "tenon/ir/builder.h"
#include "tenon/onnx/op_names.h"
#include "tenon/onnx/runtime_operators.h"
#include "tenon/shape/inference.h"

namespace tenon::onnx {
namespace {

template <class... Parts>
absl::Status Invalid(const Parts&... parts) {
  return absl::InvalidArgumentError(Printable(absl::StrCat(parts...)));
}

// A near miss among `names`, or else the ports that the caller has to fill or can read.
std::string Alternatives(std::string_view wanted, std::span<const std::string> names,
                         std::span<const Port> ports, std::string_view noun) {
  constexpr size_t kMaxListed = 8;
  if (std::string near = Suggest(wanted, names); !near.empty()) return near;
  std::vector<std::string> listed;
  for (const Port& port : ports) {
    if (!port.default_value.is_null() || listed.size() > kMaxListed) continue;
    listed.push_back(listed.size() < kMaxListed ? absl::StrCat("'", port.name, "'") : "...");
  }
  return listed.empty() ? "" : absl::StrCat("; its ", noun, " are ", absl::StrJoin(listed, ", "));
}

absl::StatusOr<Dim> ParseSize(Context& context, std::string_view text) {
  if (text == "?") return Dim();
  if (int64_t number = 0; absl::SimpleAtoi(text, &number)) {
    if (number >= 0) return number;
    return Invalid("the size ", text, " is negative; write a name or ? for one that may vary");
  }
  std::string_view rest = text;
  if (const std::optional<std::string> name = ConsumeQuoted(rest);
      name && rest.empty() && !name->empty() && !name->starts_with('$')) {
    return context.Symbol(*name);
  }
  const auto is_word = [](char c) { return absl::ascii_isalnum(c) || c == '_'; };
  if (text.empty() || absl::ascii_isdigit(text.front()) || !std::ranges::all_of(text, is_word)) {
    return Invalid("'", text, "' is no size; write numbers, names or ?, with commas between them");
  }
  return context.Symbol(text);
}

// The position of the input, if it can take the shape.
absl::StatusOr<size_t> FindInput(const Graph& graph, const InputShape& shape) {
  const std::span<const Port> ports = graph.input_ports();
  const auto port = std::ranges::find(ports, shape.name, &Port::name);
  if (port == ports.end()) {
    std::vector<std::string> names;
    for (const Port& other : ports) names.push_back(other.name);
    return Invalid("the model has no input '", shape.name, "'",
                   Alternatives(shape.name, names, ports, "inputs"));
  }
  const auto index = static_cast<size_t>(port - ports.begin());
  const Type old = Meet(port->type, graph.argument(index).type()).value_or(port->type);
  if (!old.is_tensor() && !old.is_unknown()) {
    return Invalid("the input '", shape.name, "' is ", ToString(old), ", not a tensor");
  }
  if (old.has_rank() && old.dims().size() != shape.dims.size()) {
    return Invalid("the input '", shape.name, "' is ", ToString(old), ", of rank ", old.rank(),
                   ", but the new shape has rank ", shape.dims.size());
  }
  if (shape.dims.size() > kMaxRank || std::ranges::any_of(shape.dims, [](Dim size) {
        return size.is_number() && size.number() < 0;
      })) {
    return Invalid("the new shape of '", shape.name, "' has a negative size or too many axes");
  }
  const Type fallback = graph.context().TypeOf(port->default_value);
  if (!Agree(fallback, graph.context().TensorType(old.element_type(), shape.dims))) {
    return Invalid("the input '", shape.name, "' has an initializer of type ", ToString(fallback),
                   ", which does not fit the new shape");
  }
  return index;
}

// What of the declared shapes outlives a change of the inputs' sizes.
class Staleness {
 public:
  void Replace(Dim old, Dim now) {
    if (old.IsSameAs(now)) return;
    numbers_changed_ |= old.is_number();
    for (const Dim symbol : old.Symbols()) symbols_.insert(std::string(symbol.symbol()));
  }

  Type Forget(Type type) const {
    if (!type.is_tensor() || !type.has_rank()) return type.WithoutShape();
    std::vector<Dim> dims(type.dims().begin(), type.dims().end());
    const auto is_replaced = [&](Dim symbol) { return symbols_.contains(symbol.symbol()); };
    for (Dim& dim : dims) {
      if (dim.is_number() ? numbers_changed_ : std::ranges::any_of(dim.Symbols(), is_replaced)) {
        dim = Dim();
      }
    }
    return type.WithDims(dims);
  }

 private:
  bool numbers_changed_ = false;
  absl::flat_hash_set<std::string> symbols_;
};

void ForgetShapes(Graph& graph, const Staleness& staleness) {
  // Only its declaration says anything of an unknown operator's result.
  const auto forget = [&](Value& value, bool is_inferred) {
    const Type declared = value.declared_type();
    value.SetDeclaredType(is_inferred ? declared.WithoutShape() : staleness.Forget(declared));
    value.SetType(is_inferred ? value.type().WithoutShape() : staleness.Forget(value.type()));
  };
  for (Node& node : graph.Walk()) {
    if (node.def().role == Role::kConstant) continue;
    for (Value& output : node.outputs()) forget(output, !IsOpaque(node));
    for (Block& block : node.children()) {
      for (Value& argument : block.arguments()) forget(argument, node.op().is_known);
    }
  }
}

Type OnlyOuterRank(Type type) {
  return type.is_tensor() && type.has_rank() ? type.WithDims(std::vector<Dim>(type.rank()))
                                             : type.WithoutShape();
}

}  // namespace

absl::StatusOr<InputShape> ParseInputShape(Context& context, std::string_view text) {
  const size_t equals = text.rfind('=');
  if (equals == std::string_view::npos || equals == 0) {
    return Invalid("expected NAME=SIZES, such as x=1,3,224,224, but found '", text, "'");
  }
  InputShape shape{std::string(text.substr(0, equals))};
  const std::string_view sizes = text.substr(equals + 1);
  if (sizes.empty()) return shape;
  for (const std::string_view size : absl::StrSplit(sizes, ',')) {
    TENON_ASSIGN_OR_RETURN(const Dim dim, ParseSize(context, absl::StripAsciiWhitespace(size)));
    shape.dims.push_back(dim);
  }
  return shape;
}

absl::Status SetInputShapes(Graph& graph, std::span<const InputShape> shapes) {
  if (shapes.empty()) return absl::OkStatus();
  std::vector<size_t> inputs;
  for (const InputShape& shape : shapes) {
    TENON_ASSIGN_OR_RETURN(const size_t index, FindInput(graph, shape));
    if (std::ranges::count(inputs, index) > 0) {
      return Invalid("the input '", shape.name, "' is given two shapes");
    }
    inputs.push_back(index);
  }

  Staleness staleness;
  for (size_t i = 0; i < shapes.size(); ++i) {
    Value& input = graph.argument(inputs[i]);
    const Type old = input.type();
    const std::vector<Dim>& dims = shapes[i].dims;
    for (size_t axis = 0; old.has_rank() && axis < dims.size(); ++axis) {
      staleness.Replace(old.dim(axis), dims[axis]);
    }
    Port port = graph.input_ports()[inputs[i]];
    // Declarations use the port's names, which are not the input's where others have them too.
    for (size_t axis = 0; port.type.has_rank() && axis < dims.size(); ++axis) {
      staleness.Replace(port.type.dim(axis), dims[axis]);
    }
    port.type =
        old.is_tensor() ? old.WithDims(dims) : graph.context().TensorType(old.element_type(), dims);
    input.SetType(port.type);
    if (!input.declared_type().is_unknown()) input.SetDeclaredType(port.type);
    graph.SetInputPort(inputs[i], std::move(port));
  }
  ForgetShapes(graph, staleness);
  EqualSizes::Forget(graph);

  // Inference may fall back on an output's declaration, so that goes first and is refilled after.
  std::vector<Port> outputs(graph.output_ports().begin(), graph.output_ports().end());
  for (size_t i = 0; i < outputs.size(); ++i) {
    Port blank = outputs[i];
    blank.type = blank.type.WithoutShape();
    graph.SetOutputPort(i, std::move(blank));
  }
  InferTypes(graph);
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Type inferred = graph.result(i).type();
    const Type kept = staleness.Forget(outputs[i].type);
    outputs[i].type = Meet(kept, inferred).value_or(inferred);
    if (outputs[i].type.kind() != kept.kind()) outputs[i].type = OnlyOuterRank(kept);
    graph.SetOutputPort(i, std::move(outputs[i]));
  }
  return absl::OkStatus();
}

size_t FreezeInitializers(Graph& graph) {
  std::vector<size_t> frozen;
  Builder builder = Builder::AtStart(graph);
  for (size_t i = 0; i < graph.num_arguments(); ++i) {
    const Port& port = graph.input_ports()[i];
    if (port.default_value.is_null()) continue;
    Value& constant = builder.Constant(port.default_value);
    constant.SetName(port.name);
    graph.argument(i).ReplaceAllUsesWith(constant);
    frozen.push_back(i);
  }
  for (auto index = frozen.rbegin(); index != frozen.rend(); ++index) graph.EraseArgument(*index);
  if (!frozen.empty()) InferTypes(graph);
  return frozen.size();
}

absl::Status KeepOutputs(Graph& graph, std::span<const std::string> names) {
  if (names.empty()) return Invalid("a model needs at least one output");
  struct Output {
    Value* value;
    // Null unless it is an output already.
    const Port* port;
    bool is_kept = false;
  };
  absl::flat_hash_map<std::string_view, Output> known;
  std::vector<std::string_view> known_names;
  const auto offer = [&](std::string_view name, Value& value, const Port* port = nullptr) {
    if (name.empty() || value.is_absent()) return;
    if (known.try_emplace(name, Output{&value, port}).second) known_names.push_back(name);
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

  std::vector<std::pair<Port, Value*>> kept;
  kept.reserve(names.size());
  for (const std::string& name : names) {
    const auto found = known.find(name);
    if (found == known.end()) {
      for (const Node& node : graph.Walk()) {
        for (const Value& output : node.outputs()) {
          if (name.empty() || output.name() != name) continue;
          return Invalid("the value '", name, "' is inside a ", node.block().owner()->name().name(),
                         ", so it cannot be an output");
        }
      }
      const std::vector<std::string> candidates(known_names.begin(), known_names.end());
      return Invalid("the model has no value '", name, "'",
                     Alternatives(name, candidates, graph.output_ports(), "outputs"));
    }
    if (std::exchange(found->second.is_kept, true)) {
      return Invalid("the output '", name, "' is named twice");
    }
    Value& value = *found->second.value;
    const Type type = Meet(value.declared_type(), value.type()).value_or(value.type());
    kept.emplace_back(found->second.port != nullptr ? *found->second.port : Port{name, type},
                      &value);
  }
  while (graph.num_results() > 0) graph.EraseResult(graph.num_results() - 1);
  for (auto& [port, value] : kept) {
    graph.AddOutput(port.name, *value);
    graph.SetOutputPort(graph.num_results() - 1, std::move(port));
  }
  return absl::OkStatus();
}

std::optional<Diagnostic> NoteOnOverridableInitializers(const Graph& graph) {
  const auto is_overridable = [&](const Value* value) {
    return value != nullptr && value->producer() == nullptr && &value->block() == &graph &&
           !graph.input_ports()[value->index()].default_value.is_null();
  };
  const auto is_fixed = [&](const Value* value) {
    return value == nullptr || value->constant() != nullptr || is_overridable(value);
  };
  const auto is_size = [&](const Value* value) {
    return is_overridable(value) && value->type().element_type() == ElementType::kInt64;
  };
  size_t blocked = 0;
  const Value* example = nullptr;
  for (const Node& node : graph.Walk()) {
    const std::vector<Value*> inputs = node.inputs().ToVector();
    const auto first = std::ranges::find_if(inputs, is_overridable);
    if (first == inputs.end()) continue;
    if (std::ranges::all_of(inputs, is_fixed) || std::ranges::any_of(inputs, is_size) ||
        node.Is(kBatchNormalization)) {
      if (blocked++ == 0) example = *first;
    }
  }
  if (blocked == 0) return std::nullopt;
  return Diagnostic{
      .severity = Severity::kNote,
      .title = absl::StrCat("initializers that are also inputs, such as '",
                            graph.input_ports()[example->index()].name, "', keep ",
                            Plural(blocked, "node"), " from being folded or simplified"),
      .code = "overridable-initializers",
      .hints = {{.before = "a caller may override them; if none does, use ",
                 .option = "freeze-initializers"}}};
}

}  // namespace tenon::onnx

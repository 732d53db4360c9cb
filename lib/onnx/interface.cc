#include "tenon/onnx/interface.h"

#include <absl/container/flat_hash_set.h>
#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>

#include <algorithm>

#include "lib/core/analysis/equal_sizes.h"
#include "lib/core/support/limits.h"
#include "lib/core/support/status_macros.h"
#include "lib/core/support/strings.h"
#include "lib/onnx/port_errors.h"
#include "tenon/ir/builder.h"
#include "tenon/ir/control_flow.h"
#include "tenon/onnx/op_names.h"
#include "tenon/onnx/runtime_operators.h"
#include "tenon/shape/inference.h"

namespace tenon::onnx {
namespace {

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
  const auto forget = [&](Value& value, bool is_inferred) {
    // Only its declaration says anything of an unknown operator's result. A runtime reads those in
    // a loop's body too, to shape the counter and an empty stack.
    const bool is_read = !is_inferred || value.block().owner() != nullptr;
    const Type declared = value.declared_type();
    value.SetDeclaredType(is_read ? staleness.Forget(declared) : declared.WithoutShape());
    value.SetType(is_inferred ? value.type().WithoutShape() : staleness.Forget(value.type()));
  };
  for (Node& node : graph.Walk()) {
    if (node.def().role == Role::kConstant) continue;
    for (Value& output : node.outputs()) forget(output, node.op().is_known);
    const std::optional<ControlFlow> flow = ControlFlow::Of(node);
    const size_t leading = flow ? flow->signature().leading_arguments : 0;
    for (Block& block : node.children()) {
      for (Value& argument : block.arguments()) {
        if (argument.index() >= leading) forget(argument, node.op().is_known);
      }
    }
  }
}

Type OnlyOuterRank(Type type) {
  return type.is_tensor() && type.has_rank() ? type.WithDims(std::vector<Dim>(type.rank()))
                                             : type.WithoutShape();
}

void InferAnew(Graph& graph, const Staleness& staleness) {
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
}

Type WithSize(Type type, size_t axis, Dim size) {
  if (!type.has_rank()) return type;
  std::vector<Dim> dims(type.dims().begin(), type.dims().end());
  dims.at(axis) = size;
  return type.WithDims(dims);
}

}  // namespace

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
  InferAnew(graph, staleness);
  return absl::OkStatus();
}

void SetInputSizes(Graph& graph, std::span<const InputSize> sizes) {
  Staleness staleness;
  for (const auto& [index, axis, size] : sizes) {
    Value& input = graph.argument(index);
    Port port = graph.input_ports()[index];
    staleness.Replace(input.type().dim(axis), size);
    if (port.type.has_rank()) staleness.Replace(port.type.dim(axis), size);
    port.type = WithSize(port.type.has_rank() ? port.type : input.type(), axis, size);
    const bool is_declared = !input.declared_type().is_unknown();
    input.SetType(WithSize(input.type(), axis, size));
    if (is_declared) input.SetDeclaredType(port.type);
    graph.SetInputPort(index, std::move(port));
  }
  InferAnew(graph, staleness);
}

absl::StatusOr<std::vector<InputSize>> FindNamedSize(const Graph& graph, std::string_view name,
                                                     Dim size) {
  std::vector<InputSize> found;
  std::vector<std::string> others;
  for (const Value& input : graph.arguments()) {
    const Type declared = graph.input_ports()[input.index()].type;
    const Type type = declared.has_rank() ? declared : input.type();
    for (size_t axis = 0; input.type().has_rank() && axis < type.dims().size(); ++axis) {
      bool is_named = false;
      const Dim replaced = Substitute(type.dim(axis), [&](std::string_view symbol) {
        is_named |= symbol == name;
        if (std::ranges::count(others, symbol) == 0) others.emplace_back(symbol);
        return symbol == name ? size : graph.context().Symbol(symbol);
      });
      if (is_named) found.push_back({input.index(), axis, replaced});
    }
  }
  if (!found.empty()) return found;
  std::vector<Port> listed;
  listed.reserve(others.size());
  for (const std::string& other : others) listed.push_back({other});
  return Invalid("no input has a size named '", name, "'",
                 Alternatives(name, others, listed, "named sizes"));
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

std::optional<Diagnostic> NoteOnOverridableInitializers(const Graph& graph) {
  const auto has_default = [](const Port& port) { return !port.default_value.is_null(); };
  if (std::ranges::none_of(graph.input_ports(), has_default)) return std::nullopt;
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

#include <absl/container/flat_hash_map.h>
#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>

#include "passes/generic/node_queries.h"
#include "passes/torch/containers/python.h"
#include "passes/torch/findings.h"
#include "passes/torch/passes.h"
#include "tenon/onnx/interface.h"
#include "tenon/text/text.h"
#include "tenon/torch/export.h"
#include "tenon/verify/verifier.h"

namespace tenon::torch {
namespace {

// A traced dict or list input says what it holds only where that is taken out.
bool ReadsInput(const Node& node) {
  const Node* reader = &node;
  for (int depth = 0; depth < 64; ++depth) {
    if (!reader->Is(kGetItem) && !reader->Is(kListUnpack) && !reader->Is(kTupleUnpack) &&
        !reader->Is("aten::values")) {
      return false;
    }
    const Value& container = reader->input();
    reader = container.producer();
    if (reader == nullptr) return container.block().owner() == nullptr;
  }
  return false;
}

// Whether the types of the node's outputs are what one traced run happened to see.
bool HasSampledOutputs(const Node& node) {
  if (node.is_boundary()) return node.block().owner() != nullptr;
  return !node.Is(kConstant) && !node.Is(kOmittedConstant) && !ReadsInput(node);
}

void DropSizes(Graph& graph) {
  const auto drop = [&](const Node& node) {
    for (Value& output : node.outputs()) {
      if (!output.declared_type().is_unknown()) output.SetDeclaredType({});
      const Type type = WithoutSizes(output.type());
      if (type != output.type()) output.SetType(type);
    }
  };
  for (const Node& node : graph.Walk()) {
    if (HasSampledOutputs(node)) drop(node);
    for (const Block& block : node.children()) drop(block.boundary());
  }
}

void CheckNoSizes(const Node& node, Checker& checker) {
  if (!HasSampledOutputs(node)) return;
  for (const Value& output : node.outputs()) {
    if (WithoutSizes(output.type()) == output.type()) continue;
    checker.Fail(absl::StrCat(ToString(output), " has the sizes ", ToString(output.type())));
  }
}

// "int64", "torch.long" and "i64" are all understood.
std::optional<ElementType> ElementTypeNamed(std::string_view name) {
  constexpr std::pair<std::string_view, std::string_view> kNames[] = {
      {"float", "f32"}, {"float32", "f32"}, {"double", "f64"}, {"float64", "f64"},
      {"half", "f16"},  {"float16", "f16"}, {"long", "i64"},   {"bfloat16", "bf16"},
      {"int64", "i64"}, {"int", "i32"},     {"int32", "i32"},  {"short", "i16"},
      {"int16", "i16"}, {"int8", "i8"},     {"uint8", "u8"}};
  const std::string lower = absl::AsciiStrToLower(absl::StripPrefix(name, "torch."));
  for (const auto& [spelling, ours] : kNames) {
    if (spelling == lower) return ParseElementType(ours);
  }
  return lower == "any" ? std::nullopt : ParseElementType(lower);
}

bool IsIdentifier(std::string_view text) {
  return !text.empty() && !absl::ascii_isdigit(text[0]) &&
         std::ranges::all_of(text, [](char c) { return absl::ascii_isalnum(c) || c == '_'; });
}

// An identifier, or any name in quotes.
std::optional<Dim> SizeNamed(Context& context, std::string_view text) {
  if (IsIdentifier(text)) return context.Symbol(text);
  if (!text.starts_with('"')) return std::nullopt;
  const auto shape = onnx::ParseInputShape(context, absl::StrCat("size=", text));
  return shape.ok() ? std::optional(shape->dims[0]) : std::nullopt;
}

absl::Status Mistake(const auto&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

// Each setting edits the type of the tensor that an input is, or is a list of.
using Setter = absl::Status (*)(Context&, std::string_view input, std::string_view text, Type&);

absl::Status SetElementType(Context& /*context*/, std::string_view /*input*/, std::string_view text,
                            Type& type) {
  const std::optional<ElementType> element = ElementTypeNamed(text);
  if (!element) return Mistake("'", text, "' is no element type, such as float32 or int64");
  if (type.element_type() != ElementType::kUnknown && type.element_type() != *element) {
    return Mistake("it was traced as ", ToString(type));
  }
  type = type.WithElementType(*element);
  return absl::OkStatus();
}

absl::Status SetShape(Context& context, std::string_view /*input*/, std::string_view text,
                      Type& type) {
  std::vector<Dim> dims;
  if (absl::ConsumePrefix(&text, "[")) absl::ConsumeSuffix(&text, "]");
  for (std::string_view size : absl::StrSplit(text, ',', absl::SkipWhitespace())) {
    size = absl::StripAsciiWhitespace(size);
    if (int64_t number = 0; absl::SimpleAtoi(size, &number) && number >= 0) {
      dims.emplace_back(number);
    } else if (size == "?" || size == "-1") {
      dims.emplace_back();
    } else if (const std::optional<Dim> named = SizeNamed(context, size)) {
      dims.push_back(*named);
    } else {
      return Mistake("'", size, "' is neither a size nor a name");
    }
  }
  if (type.has_rank() && type.rank() != std::ssize(dims)) {
    return Mistake("it was traced with rank ", type.rank());
  }
  type = type.WithDims(dims);
  return absl::OkStatus();
}

absl::Status SetDynamicAxes(Context& context, std::string_view input, std::string_view text,
                            Type& type) {
  if (!type.has_rank()) return Mistake("its rank is unknown; give it a shape instead");
  std::vector<Dim> dims(type.dims().begin(), type.dims().end());
  for (const std::string_view item : absl::StrSplit(text, ',')) {
    const std::pair<std::string_view, std::string_view> parts =
        absl::StrSplit(item, absl::MaxSplits(':', 1));
    int64_t axis = 0;
    if (!absl::SimpleAtoi(parts.first, &axis) || axis < -type.rank() || axis >= type.rank()) {
      return Mistake("'", parts.first, "' is no axis of ", ToString(type));
    }
    if (axis < 0) axis += type.rank();
    const std::optional<Dim> named = parts.second.empty()
                                         ? context.Symbol(absl::StrCat(input, "_", axis))
                                         : SizeNamed(context, parts.second);
    if (!named) return Mistake("'", parts.second, "' is no name for a size");
    dims[axis] = *named;
  }
  type = type.WithDims(dims);
  return absl::OkStatus();
}

Type TensorIn(Type type) { return IsList(type) ? type.part(0) : type; }

void Retype(Graph& graph, size_t index, Type tensor) {
  Value& input = graph.argument(index);
  Port port = graph.input_ports()[index];
  port.type = IsList(input.type()) ? graph.context().ListType(tensor) : tensor;
  input.SetDeclaredType({});
  input.SetType(port.type);
  graph.SetInputPort(index, port);
}

// "x=..." is for the input x, or for all that the container x was lowered to.
absl::Status Apply(Graph& graph, std::string_view setting, Setter set) {
  const size_t equals = setting.rfind('=');
  if (equals == std::string_view::npos) return Mistake("expected NAME=VALUE");
  const std::string_view name = absl::StripPrefix(setting.substr(0, equals), "%");
  std::vector<std::string> names;
  for (const Port& port : graph.input_ports()) names.push_back(port.name);
  std::vector<size_t> named;
  for (size_t i = 0; i < names.size(); ++i) {
    const bool is_it = names[i] == name || names[i].starts_with(absl::StrCat(name, "."));
    if (is_it && TensorIn(graph.argument(i).type()).is_tensor()) named.push_back(i);
  }
  // The text calls the input `x` "x.1".
  const auto plain = std::ranges::find(names, name.substr(0, name.rfind('.')));
  if (named.empty() && plain != names.end()) named.push_back(plain - names.begin());
  if (named.empty() || !TensorIn(graph.argument(named[0]).type()).is_tensor()) {
    return Mistake("no tensor input has that name; the inputs are ", absl::StrJoin(names, ", "));
  }
  for (const size_t i : named) {
    Type type = TensorIn(graph.argument(i).type());
    absl::Status status = set(graph.context(), names[i], setting.substr(equals + 1), type);
    if (!status.ok()) return status;
    Retype(graph, i, type);
  }
  return absl::OkStatus();
}

// An exported program has its numbers and the relations between its sizes built in. So a setting
// can only give a symbol a name or a value, which then holds wherever the symbol stands.
absl::Status KeepExportedSizes(Graph& graph, const std::vector<Type>& exported) {
  absl::flat_hash_map<std::string_view, Dim> values;
  for (const Value& input : graph.arguments()) {
    const Type old = exported[input.index()];
    for (int64_t axis = 0; old.has_rank() && axis < old.rank(); ++axis) {
      const Dim set = input.type().dim(axis);
      if (old.dim(axis).symbol().empty() || set.is_unknown() || set == old.dim(axis)) continue;
      Dim& value = values[old.dim(axis).symbol()];
      if (value.is_unknown() || (set.is_number() && !value.is_number())) value = set;
    }
  }
  const auto value_of = [&](std::string_view symbol) {
    return values.contains(symbol) ? values[symbol] : graph.context().Symbol(symbol);
  };
  for (const Value& input : graph.arguments()) {
    const Type old = exported[input.index()];
    if (!old.has_rank()) continue;
    std::vector<Dim> dims;
    for (const Dim size : old.dims()) {
      const Dim set = input.type().dim(dims.size());
      dims.push_back(Substitute(size, value_of));
      if (set.is_unknown() || set == dims.back() || (set.is_symbolic() && size.is_symbolic()))
        continue;
      return Mistake("axis ", dims.size() - 1, " of '", graph.input_ports()[input.index()].name,
                     "' was exported with the size ", ToString(dims.back()), ", so it cannot be ",
                     ToString(set));
    }
    Retype(graph, input.index(), old.WithDims(dims));
  }
  graph.Annotate(kExported, {});
  return absl::OkStatus();
}

absl::Status SetInputs(Module& module, PassContext& context) {
  if (absl::Status status = RequireOneGraph(module, context); !status.ok()) return status;
  Graph& graph = module.main();
  // Sizes that were copied from the inputs may be about to change.
  DropSizes(graph);
  const Savepoint start(module);
  std::vector<Type> given;
  for (const Value& input : graph.arguments()) given.push_back(input.type());
  constexpr std::pair<std::string_view, Setter> kSetters[] = {
      {"types", SetElementType}, {"shapes", SetShape}, {"dynamic", SetDynamicAxes}};
  for (const auto& [option, set] : kSetters) {
    for (const std::string& setting : context.option(option).AsStrings()) {
      const absl::Status status = Apply(graph, setting, set);
      if (status.ok()) continue;
      return context.Refuse(absl::StrCat("cannot set '", setting, "': ", status.message()));
    }
  }
  if (graph.annotations().Find(kExported) != nullptr) {
    const absl::Status status = KeepExportedSizes(graph, given);
    if (!status.ok()) return context.Refuse(std::string(status.message()));
  }
  for (const Value& input : graph.arguments()) {
    const Type type = TensorIn(input.type());
    if (!type.is_tensor()) continue;
    const std::string name = graph.input_ports()[input.index()].name;
    const bool is_untyped = type.element_type() == ElementType::kUnknown;
    if (is_untyped) Retype(graph, input.index(), type.WithElementType(ElementType::kFloat32));
    if (type.has_rank()) continue;
    context.Report({.severity = Severity::kWarning,
                    .title = absl::StrCat("the input '", name, "' has no known rank",
                                          is_untyped ? ", and is taken to be float32" : ""),
                    .code = "torch-unknown-rank",
                    .hints = {{"some operators and most tools need one: pass ", "input-shape",
                               name + "=batch,3", " or the like"}}});
  }
  for (Node& node : graph.Walk(kListConstruct)) FitContainerType(node);
  const std::vector<Violation> misfits = VerifyChanges(start);
  for (const Violation& misfit : misfits) context.Report(Describe(misfit, "an input does not fit"));
  return misfits.empty() ? absl::OkStatus() : context.Refuse("the model cannot take these inputs");
}

void CheckInputsTyped(const Graph& graph, Checker& checker) {
  for (const Value& input : graph.arguments()) {
    const Type type = TensorIn(input.type());
    if (!type.is_tensor() || type.element_type() != ElementType::kUnknown) continue;
    checker.FailAt(graph.boundary(), absl::StrCat(ToString(input), " has no element type"));
  }
}

}  // namespace

void RegisterInputPasses(Registry& registry) {
  registry.AddInvariant({kNoSampleSizes, "Only inputs and constants have sizes", CheckNoSizes});
  registry
      .AddPass("torch-drop-sizes", "Forgets the sizes that tracing saw, and keeps ranks and types",
               DropSizes)
      .Promises(kNoSampleSizes);

  registry.AddInvariant({.name = kTypedInputs,
                         .summary = "Each tensor input has an element type",
                         .check_graph = CheckInputsTyped});
  const std::vector<std::string> none;
  registry.AddPass("torch-set-inputs", "Gives the inputs their types and shapes", SetInputs)
      .Option("types", none, "Element types, such as \"ids=int64\"; float32 by default")
      .Option("shapes", none, "Shapes, such as \"x=batch,3,224,224\"")
      .Option("dynamic", none, "Axes whose size may change, such as \"x=0:batch,1\"")
      .Needs(kNoContainers)
      .Promises(kNoSampleSizes)
      .Promises(kTypedInputs)
      .ChangesInterface();
}

}  // namespace tenon::torch

#include <absl/strings/str_join.h>

#include <set>

#include "passes/generic/dce.h"
#include "passes/torch/lowering/checks.h"
#include "passes/torch/lowering/complex.h"
#include "passes/torch/lowering/converter.h"
#include "passes/torch/lowering/lowering.h"
#include "passes/torch/lowering/quantization_grid.h"
#include "passes/torch/passes.h"
#include "tenon/ir/journal.h"
#include "tenon/onnx/onnx.h"
#include "tenon/passes/legalize.h"

namespace tenon::torch {
namespace {

constexpr int64_t kOldestOpset = 11;
constexpr int64_t kDefaultOpset = 20;
constexpr int64_t kNewestOpset = 23;
constexpr char kOnlyOnnx[] = "torch-only-onnx";

// Tracing saw the element type and the rank, so a result that has others is wrong.
Expr CheckAgainstTrace(const Expr& result, Type traced) {
  const Type expected =
      traced.has_rank() ? traced.WithDims(std::vector<Dim>(traced.rank())) : traced;
  if (!Agree(result.type(), expected)) {
    Refuse(absl::StrCat("it gives ", ToString(result.type()), ", but gave ", ToString(expected),
                        " in PyTorch"));
  }
  return result.Known(expected);
}

// "; it reads the weight 'fc.weight' of type f32[3,4]"
std::string WeightsRead(const Node& node) {
  std::vector<std::string> weights;
  for (const Value* input : node.inputs()) {
    const Tensor* tensor = input->constant_tensor();
    if (tensor == nullptr || tensor->owner() == nullptr || input->name().empty()) continue;
    weights.push_back(absl::StrCat("'", input->name(), "' of type ", ToString(input->type())));
  }
  return weights.empty() ? ""
                         : absl::StrCat("; it reads the weight ", absl::StrJoin(weights, " and "));
}

// Replaces the node.
void ApplyLowering(const Lowering& lowering, Call& call) {
  Node& node = call.node();
  Exprs results = lowering(call);
  results.resize(node.num_outputs());
  std::vector<Value*> values(node.num_outputs());
  for (const Value& output : node.outputs()) {
    const Expr& result = results[output.index()];
    if (!output.has_uses()) continue;
    if (!result) Refuse(absl::StrCat("its output ", output.index(), " is not supported"));
    Value*& value = values[output.index()];
    if (output.type().is_tensor()) {
      Require(result.type().is_tensor(), "the overload that gives a tensor is not supported");
      value = CheckAgainstTrace(result, output.type()).value();
    } else {
      const bool is_built = result.value()->ProducedBy(kListConstruct) != nullptr;
      value = is_built ? result.value() : &FromOnnx(result, output.type());
    }
    if (value->name().empty()) value->SetName(output.name());
  }
  node.ReplaceWith(values);
}

// Those before this position in the table are Tenon's own.
struct StockLowerings {
  size_t count = 0;
};

// A lowering refuses what it cannot do, so any other exception is a bug in it.
std::string FaultOf(const Lowering& lowering, const Node& node, const std::exception& error) {
  Registry& registry = node.module().context().registry();
  const auto& all = Lowerings::Of(registry).all();
  const auto is_it = [&](const Lowering& stock) { return &stock == &lowering; };
  const bool is_stock =
      std::ranges::any_of(registry.shared<ComplexLowerings>().table.all(), is_it) ||
      std::any_of(all.begin(),
                  all.begin() + static_cast<ptrdiff_t>(registry.shared<StockLowerings>().count),
                  is_it);
  const std::string place = ToString(node.location());
  return absl::StrCat(is_stock ? "this is a fault of Tenon, and not of the model: " : "",
                      "the lowering of ", ToString(node.name()), place.empty() ? "" : ", for ",
                      place, place.empty() ? "" : ",", " failed: ", error.what());
}

// An int input is an int64 tensor, and so on.
void ConvertInputs(Graph& graph, Findings& refusals) {
  for (size_t i = graph.num_arguments(); i-- > 0;) {
    Value& input = graph.argument(i);
    const Type type = input.type();
    const Type item = IsList(type) ? type.part(0) : type;
    Port port = graph.input_ports()[i];
    if (type.is_tensor() && !HoldsComplex(input)) continue;
    if (!item.is_tensor() && (!IsNumber(item) || item.kind() == TypeKind::kNumber)) {
      if (input.has_uses()) {
        refusals.Add(graph.boundary(), "torch-unsupported",
                     absl::StrCat("ONNX has no input of type ", ToString(type), ", such as '",
                                  port.name, "'"),
                     Hint{"fix it with ", "input-value", port.name + "=VALUE"});
      } else {
        graph.EraseArgument(i);
      }
      continue;
    }
    Builder builder = Builder::AtStart(graph);
    Value& wrapped = Make(builder, kWrap, {input}, type);
    input.ReplaceAllUsesExcept(wrapped, *wrapped.producer());
    input.SetDeclaredType({});
    input.SetType(port.type = OnnxType(type));
    graph.SetInputPort(i, port);
    if (type.is_tensor()) wrapped.producer()->ReplaceWith({FromOnnx({builder, input}, type)});
  }
}

void ConvertOutputs(Graph& graph, Findings& refusals) {
  Builder builder = Builder::AtEnd(graph);
  for (size_t i = graph.num_results(); i-- > 0;) {
    try {
      if (IsNone(graph.result(i))) {
        graph.EraseResult(i);
        continue;
      }
      const Type python_type = graph.result(i).type();
      const Expr result = ToOnnxPort(builder, graph.result(i));
      graph.SetResult(i, *result.Known(OnnxType(python_type)).value());
    } catch (const Refusal& refusal) {
      if (*refusal.what() == '\0') continue;
      refusals.Add(graph.boundary(), "torch-unsupported",
                   absl::StrCat("the output '", graph.output_ports()[i].name,
                                "' cannot be converted: ", refusal.what()));
    }
  }
  if (graph.num_results() == 0)
    refusals.Add(graph.boundary(), "torch-unsupported", "the model returns no tensor");
}

// The sizes that inference made names up for are unknown to a reader of the model.
Type Declarable(Context& context, Type type) {
  if (IsList(type)) return context.ListType(Declarable(context, type.part(0)));
  if (!type.has_rank()) return type;
  std::vector<Dim> dims(type.dims().begin(), type.dims().end());
  std::ranges::replace_if(
      dims,
      [](Dim dim) {
        return !dim.is_number() && (dim.symbol().empty() || dim.has_generated_symbol());
      },
      Dim());
  return type.WithDims(dims);
}

std::string RaisedMessage(const Node& raise) {
  const Attribute* message = raise.num_inputs() > 0 ? raise.input().constant() : nullptr;
  return message != nullptr && message->kind() == AttributeKind::kString
             ? ": " + message->AsString()
             : "";
}

// Reports the nodes that are at fault, and not those that only wait for them.
size_t ReportLeftovers(const Block& block, const Converter& converter, Findings& refusals) {
  size_t count = 0;
  for (const Node& node : block.nodes()) {
    size_t inside = 0;
    for (const Block& child : node.children())
      inside += ReportLeftovers(child, converter, refusals);
    count += inside;
    const std::string name = node.Is(kUndecided) ? "prim::If" : ToString(node.name());
    const std::string reason = converter.ReasonFor(node);
    if (IsOnnx(node) || inside > 0) continue;
    if (AddIfUnsupported(node, refusals)) {
      ++count;
    } else if (node.Is(kRaise) && block.owner() == nullptr) {
      refusals.Add(node, "torch-raises",
                   "with these inputs the model always raises" + RaisedMessage(node));
      ++count;
    } else if (!node.op().is_known) {
      refusals.Add(node, "torch-unsupported",
                   absl::StrCat("the operator ", name, " is not supported"));
      ++count;
    } else if (!reason.empty()) {
      refusals.Add(node, "torch-unsupported", absl::StrCat(name, " cannot be converted: ", reason));
      ++count;
    }
  }
  return count;
}

RuleSet MakeRules(const Graph& graph, Converter& converter) {
  std::set<std::string> names;
  const Lowerings& lowerings = Lowerings::Of(graph.context().registry());
  for (const Lowering& lowering : lowerings.all()) {
    for (const std::string& name : lowering.names()) names.insert(name.substr(0, name.find('.')));
  }
  for (const Node& node : graph.Walk()) {
    if (!IsOnnx(node)) names.insert(ToString(node.name()));
  }
  RuleSet rules;
  for (const std::string& name : names) {
    const OpName op(graph.context().Intern(name));
    const Lowering* lowering = lowerings.Find(op);
    const auto lower = [&converter](Match& match) {
      return converter.Lower(match.root(), match.facts()) ? Replacement::InPlace() : Replacement();
    };
    rules.Add(name, AnyOp(op), lower, lowering != nullptr ? lowering->where() : Caller::current())
        .ChangesTypes();
  }
  return rules;
}

absl::Status ConvertToOnnx(Module& module, PassContext& context) {
  if (absl::Status status = RequireOneGraph(module, context); !status.ok()) return status;
  Graph& graph = module.main();
  const int64_t opset = context.option("opset").AsInt();
  const int64_t newest = std::min(kNewestOpset, onnx::NewestOpset());
  if (opset < kOldestOpset || opset > newest) {
    return context.Refuse(absl::StrCat("TorchScript converts to opsets ", kOldestOpset, " to ",
                                       newest, ", not to ", opset));
  }
  if (graph.opset("") == 0) graph.SetOpset("", opset);
  Findings refusals;
  ConvertInputs(graph, refusals);
  if (context.option("assume-conditions").AsBool()) AssumeConditions(graph);
  NameChecks(graph);
  Converter converter(graph);
  const RuleSet rules = MakeRules(graph, converter);
  const Target target{.name = "ONNX", .is_legal = IsOnnx, .rules = {&rules}, .expand = false};
  if (absl::Status status = LegalizePartly(graph, context, target); !status.ok()) return status;
  if (!converter.answers().empty()) {
    return converter.answers().Refuse(context, "the graph only asks for sizes");
  }
  ConvertOutputs(graph, refusals);
  EraseDeadCode(graph);

  ReportLeftovers(graph, converter, refusals);
  if (const std::vector<Node*> left = FindIllegal(graph, target);
      refusals.empty() && !left.empty()) {
    for (const Node* node : left) {
      if (node->def().role != Role::kNone || node->Is(kWrap)) continue;
      refusals.Add(*node, "torch-unsupported", ToString(node->name()) + " cannot be converted");
    }
    if (refusals.empty())
      refusals.Add(*left.back(), "torch-unsupported", "a Python value cannot be converted");
  }
  if (!refusals.empty()) return refusals.Refuse(context, "the model cannot be converted to ONNX");
  Findings warnings = converter.warnings();
  WarnOfConditions(graph, warnings);
  warnings.Report(context);
  for (size_t i = 0; i < graph.num_results(); ++i) {
    graph.SetOutputPort(
        i, {graph.output_ports()[i].name, Declarable(module.context(), graph.result(i).type())});
  }
  return absl::OkStatus();
}

bool TakesGenerator(const Signature* overload) {
  return std::ranges::count(overload->arguments, Argument::Kind::kGenerator, &Argument::kind) != 0;
}

std::optional<OpDef> DefineLowered(Registry& registry, const OpName& op) {
  if (op.domain().empty()) return std::nullopt;
  const Lowerings& lowerings = Lowerings::Of(registry);
  if (lowerings.Find(op) == nullptr) return std::nullopt;
  const Signatures& signatures = Signatures::Of(registry);
  const bool is_random =
      std::ranges::any_of(signatures.Overloads(op), [&](const Signature* overload) {
        const Lowering* lowering = lowerings.Find(*overload);
        return TakesGenerator(overload) || (lowering != nullptr && lowering->is_random());
      });
  return FunctionalOperator(signatures, op, is_random ? Effects::kRandom : Effects::kNone);
}

}  // namespace

bool IsOnnx(const Node& node) {
  // Only a custom operator has the version of an imported domain.
  return node.name().domain().empty() || node.Is(onnx::kInitializer) || node.op().version != 0;
}

std::string Converter::ReasonFor(const Node& node) const {
  const auto found = reasons_.find(node.id());
  return found != reasons_.end() ? found->second : "";
}

bool Converter::Lower(Node& node, const ShapeFacts& facts) {
  facts_ = &facts;
  Savepoint attempt(node.module());
  try {
    if (Dispatch(node)) return true;
  } catch (const Refusal& refusal) {
    attempt.Rollback();
    const std::string_view reason = refusal.what();
    reasons_[node.id()] = absl::StrCat(
        reason,
        reason.starts_with("in ONNX") || reason.starts_with("it gives") ? WeightsRead(node) : "");
  }
  return false;
}

void Converter::LowerOperator(Node& node) {
  Builder builder = Builder::Before(node);
  if (node.Is(kConstant)) {
    // Scalars are converted where they are read, since promotion must know where they came from.
    if (!node.output().type().has_rank() || node.output().type().rank() == 0) return;
    if (node.annotations().Find(kRounded) != nullptr) {
      warnings_.Add(node, "torch-rounded-constant",
                    "the text holds only four decimals of a constant tensor",
                    "make it a buffer with register_buffer to keep it exact");
    }
    const Complex constant = PartsOf(builder, node.output());
    return node.ReplaceWith({(constant.im ? FromParts(constant) : constant.re).value()});
  }
  const Lowerings& lowerings = Lowerings::Of(builder.context().registry());
  if (lowerings.Find(node.name()) == nullptr) {
    const bool is_data = node.def().role != Role::kNone || node.name().domain() == "torch" ||
                         node.Is(kUninitialized) || node.Is(kRaise);
    Require(is_data, "it is supported only where its result is known before run time");
    return;
  }
  const Signatures& signatures = Signatures::Of(node);
  const Signature* overload = signatures.Resolve(node);
  if (overload == nullptr) {
    Refuse(signatures.Overloads(node.name()).empty() ? "its lowering was added without a signature"
                                                     : "its operands fit none of its overloads");
  }
  const Lowering* lowering = lowerings.Find(*overload);
  if (lowering == nullptr || overload->writes()) {
    Refuse("the overload ", Named(overload->overload.empty() ? "default" : overload->overload),
           overload->writes() ? ", which writes to an argument as out= does," : "",
           " is not supported");
  }
  if (TouchesComplex(node, *overload)) {
    lowering = builder.context().registry().shared<ComplexLowerings>().table.Find(*overload);
    Require(lowering != nullptr, "it is not supported for complex numbers");
  }
  try {
    Call call(node, *overload, builder, *facts_);
    ApplyLowering(*lowering, call);
  } catch (const IrError& error) {
    throw IrError(FaultOf(*lowering, node, error), error.where());
  } catch (const std::logic_error& error) {
    throw IrError(FaultOf(*lowering, node, error), lowering->where());
  }
}

void RegisterToOnnx(Registry& registry) {
  registry.AddOperator(kWrap, {.inputs = {1, 1}, .outputs = {1, 1}});
  registry.AddOperator(kAskSizes, {.inputs = {1, 1}, .outputs = {1, 1}});
  registry.AddOperator(kUndecided, {.inputs = {0, 0}, .outputs = {1, 1}});
  registry.AddOperator(kFromParts, {.inputs = {2, 2}, .outputs = {1, 1}});
  registry.AddOperator(kQuantizedTensor, {.inputs = {3, 3}, .outputs = {1, 1}});
  Lowerings& lowerings = Lowerings::Of(registry);
  AddStockLowerings(lowerings);
  AddComplexLowerings(lowerings, registry.shared<ComplexLowerings>().table);
  registry.shared<StockLowerings>().count = lowerings.all().size();
  registry.AddOperatorResolver(
      [&registry](const OpName& op, int64_t) { return DefineLowered(registry, op); });
  registry.AddInvariant(
      {kOnlyOnnx, "All operators are ONNX's", [](const Node& node, Checker& checker) {
         if (node.is_boundary() || IsOnnx(node)) return;
         checker.Fail(ToString(node.name()) + " is no ONNX operator");
       }});
  registry.AddPass("torch-to-onnx", "Lowers TorchScript's operators to ONNX", ConvertToOnnx)
      .Option("opset", std::min(kDefaultOpset, onnx::NewestOpset()),
              "The version of ONNX's operators")
      .Option("assume-conditions", false,
              "Leaves out the checks of an exported program's conditions")
      .Needs(kNoAttributes)
      .Needs(kNoSampleSizes)
      .Needs(kNoMutation)
      .Needs(kNoContainers)
      .Needs(kTypedInputs)
      .Promises(kOnlyOnnx)
      .ChangesInterface();
}

}  // namespace tenon::torch

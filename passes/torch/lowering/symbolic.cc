// What the `symbolic` method of an autograd.Function built. python/tenon/_torch/symbolic.py writes
// these nodes, and each has the attribute `method`, which names that method.

#include <algorithm>
#include <span>
#include <string>
#include <vector>

#include "passes/torch/lowering/converter.h"
#include "passes/torch/lowering/lowering.h"
#include "tenon/onnx/runtime_operators.h"

namespace tenon::torch {
namespace {

[[noreturn]] void RefuseMethod(const Call& c, const auto&... what) {
  Refuse(absl::StrCat(c.node().StringOr("method", ""), " ", what...));
}

// Unlike other operands, the output of a custom operator may have no known element type.
Expr BuiltValue(const Call& c, Value& value) {
  if (IsNone(value)) return {};
  const bool is_built = value.producer() != nullptr && IsOnnx(*value.producer());
  return is_built ? Expr(c.builder(), value) : ToOnnx(c.builder(), value);
}

// ONNX holds a float attribute in 32 bits, and folding must see what the runtime will.
double AsStored(const Attribute& number) { return static_cast<float>(number.AsFloat()); }

// The attribute names[i] is value<i>, of the kind that its suffix in `g.op` gave. Tensors, which
// the text cannot hold, come in order from the second operand.
std::vector<NamedAttribute> BuiltAttributes(const Call& c) {
  const Node& node = c.node();
  std::vector<NamedAttribute> attributes;
  if (node.FindAttribute("names") == nullptr) return attributes;
  const Exprs tensors = c.Items("tensors");
  size_t next_tensor = 0;
  for (const std::string& name : node.attribute("names").AsStrings()) {
    const std::string& kind = node.attribute("kinds").AsStrings().at(attributes.size());
    Attribute value;
    if (kind == "t") {
      const Tensor* tensor = tensors.at(next_tensor++).value()->constant_tensor();
      Require(tensor != nullptr, "a tensor attribute must be a constant");
      value = *tensor;
    } else {
      value = node.attribute(absl::StrCat("value", attributes.size()));
    }
    // The text does not tell of what an empty list is.
    const bool is_empty = value == Attribute(Shape());
    if (kind == "ss" && is_empty) value = std::vector<std::string>();
    if (kind == "f") value = AsStored(value);
    if (kind == "fs") {
      std::vector<double> numbers = is_empty ? std::vector<double>() : value.AsFloats();
      for (double& number : numbers) number = AsStored(number);
      value = std::move(numbers);
    }
    attributes.push_back({name, std::move(value)});
  }
  return attributes;
}

// What `setType` said of an output: dtype<i> is ONNX's number, and -1 in sizes<i> is unknown.
Type StatedType(const Call& c, size_t output) {
  const Node& node = c.node();
  const Type type = c.builder().context().TensorType(
      static_cast<ElementType>(node.IntOr(absl::StrCat("dtype", output), 0)));
  const Attribute* sizes = node.FindAttribute(absl::StrCat("sizes", output));
  if (sizes == nullptr) return type;
  std::vector<Dim> dims;
  for (const int64_t size : sizes->AsInts()) dims.push_back(size < 0 ? Dim() : Dim(size));
  return type.WithDims(dims);
}

void ImportDomain(const Call& c, const OpName& op) {
  Graph& graph = c.builder().graph();
  const int64_t version = c.node().attribute("version").AsInt();
  if (Lowerings::Of(graph.context().registry()).Find(op) != nullptr) {
    RefuseMethod(c, "builds ", ToString(op), ", which is PyTorch's operator and not ONNX's");
  }
  if (graph.opset(op.domain()) == 0) graph.SetOpset(op.domain(), version);
  if (graph.opset(op.domain()) != version) {
    RefuseMethod(c, "ran for opset ", version, ", but the model has ", graph.opset(op.domain()));
  }
  if (op.domain().empty() && !onnx::HasOperator(graph, op)) {
    RefuseMethod(c, "builds ", ToString(op), ", which opset ", version,
                 " lacks; a custom operator needs a domain, as in 'mine::", ToString(op), "'");
  }
}

// Gives the outputs of the ONNX operator `op`
Exprs BuiltOperator(Call& c) {
  const OpName op(c.node().attribute("op").AsString());
  ImportDomain(c, op);
  Require(c.HasKnownLength("inputs"), "its inputs must be listed");
  std::vector<Value*> inputs;
  for (Value* item : c.Raw("inputs").producer()->inputs()) {
    inputs.push_back(BuiltValue(c, *item).value());
  }
  while (!inputs.empty() && inputs.back() == nullptr) inputs.pop_back();
  Node& node = onnx::Create(c.builder(), op, inputs, BuiltAttributes(c), c.node().num_outputs());
  if (node.op().is_known) {
    const auto fits = [](Arity arity, size_t n) { return n >= arity.min && n <= arity.max; };
    if (!fits(node.def().inputs, node.num_inputs()) ||
        !fits(node.def().outputs, node.num_outputs())) {
      RefuseMethod(c, "gives ", ToString(op), " a wrong number of inputs or outputs");
    }
    if (const std::vector<Violation> faults = CheckHooks(node); !faults.empty()) {
      RefuseMethod(c, "builds an invalid ", ToString(op), ": ", faults.front().message);
    }
  }
  Exprs results;
  for (Value& output : node.outputs()) {
    if (onnx::IsOpaque(node)) output.SetType(StatedType(c, output.index()));
    results.emplace_back(c.builder(), output);
  }
  return results;
}

// Gives the Function's result, which has the type that `forward` gave
Expr BuiltResult(Call& c) {
  const Expr built = BuiltValue(c, c.Raw("built"));
  Require(static_cast<bool>(built), "an operand that it needs is None");
  const Type traced = c.output_type();
  if (Agree(built.type(), traced)) return built.Known(traced);
  // What reads the result was traced for that element type and rank.
  bool is_read = !built.type().has_rank() || built.element() == ElementType::kUnknown;
  for (const Use& use : c.node().output().uses()) {
    is_read |= !use.user().is_boundary() || use.user().block().owner() != nullptr;
  }
  if (is_read) {
    RefuseMethod(c, "gives ", ToString(built.type()), " where forward gives ", ToString(traced));
  }
  c.node().output().SetType(built.type());
  return built;
}

}  // namespace

void AddSymbolic(Lowerings& table) {
  table.Add("torch::Symbolic(Any[] inputs, Tensor[] tensors) -> ...", BuiltOperator);
  table.Add("torch::SymbolicResult(Any built) -> Tensor", BuiltResult);
  // Stands for a value that cannot be had, and so is an error only if that is needed.
  table.Add("torch::SymbolicFailure() -> Any",
            [](Call& c) -> Expr { RefuseMethod(c, c.node().StringOr("reason", "")); });
  // Whether an integer is known before run time to be `value`.
  table.Add("torch::IsKnown(Any number) -> bool", [](Call& c) {
    return c.Constant(Tensor::Scalar(c["number"].integer() == c.node().attribute("value").AsInt()));
  });
}

}  // namespace tenon::torch

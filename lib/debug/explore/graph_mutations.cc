// Mutations of what reads what, of operators and opsets, and of where nodes are.

#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <ranges>

#include "lib/debug/explore/elements.h"
#include "lib/debug/explore/mutations.h"
#include "lib/debug/explore/variant.h"
#include "tenon/ir/clone.h"
#include "tenon/onnx/ops.h"
#include "tenon/onnx/versions.h"
#include "tenon/pass/registry.h"

namespace tenon::debug::explore {
namespace {

// Operators that a rule may take for one another.
constexpr std::string_view kSiblings[] = {
    "Add Sub Mul Div Pow Max Min Sum Mean PRelu",
    "Less LessOrEqual Greater GreaterOrEqual Equal",
    "And Or Xor",
    "BitwiseAnd BitwiseOr BitwiseXor",
    "Neg Abs Relu Sign Floor Ceil Round Sqrt Reciprocal Exp Log Tanh Sigmoid Erf Identity Softmax",
    "Softmax LogSoftmax Hardmax",
    "ReduceSum ReduceMean ReduceMax ReduceMin ReduceProd ReduceL1 ReduceL2 ReduceSumSquare",
    "ArgMax ArgMin",
    "MaxPool AveragePool LpPool",
    "Conv ConvTranspose",
    "Squeeze Unsqueeze",
    "Reshape Expand Tile",
    "Gather GatherElements",
};

// ONNX Runtime runs it, and Tenon infers nothing for it.
constexpr OpName kOpaqueOperator("com.microsoft::SampleOp");

std::string NewPortName(const Graph& graph, std::string_view stem) {
  for (int number = 1;; ++number) {
    std::string name = absl::StrCat(stem, number);
    const auto is_taken = [&](const Port& port) { return port.name == name; };
    if (std::ranges::none_of(graph.input_ports(), is_taken) &&
        std::ranges::none_of(graph.output_ports(), is_taken)) {
      return name;
    }
  }
}

Value& AddNewInput(Graph& graph, Type type) {
  const std::string name = NewPortName(graph, "in");
  Value& input = graph.AddInput(name, type);
  input.SetName(name);
  return input;
}

void Expose(Graph& graph, Value& value) {
  if (!value.is_absent() && &value.block() == &graph) {
    graph.AddOutput(NewPortName(graph, "out"), value);
  }
}

bool CanMakeConstants(const Graph& graph) {
  return !graph.context().registry().constant_operator().empty();
}

// Replaces the node by an `op` of the graph's present opset, with its arguments where that has
// them.
void Remake(Node& node, const OpName& op) {
  std::vector<Value*> inputs = node.inputs().ToVector();
  std::vector<NamedAttribute> attributes(node.attributes().begin(), node.attributes().end());
  for (const std::string_view name :
       {"axes", "split", "pads", "starts", "ends", "steps", "value", "min", "max", "ratio"}) {
    const auto index = onnx::OperandIndex(node.name(), name, node.op().version);
    if (!index || onnx::OperandIndex(op, name, node.graph().opset(""))) continue;
    const Value* operand = node.optional_input(*index);
    const Tensor* constant = operand != nullptr ? operand->constant_tensor() : nullptr;
    if (constant == nullptr || !HoldsNumbers(constant->element_type())) continue;
    if (!IsFloat(constant->element_type())) {
      attributes.push_back({name, constant->ToInts()});
    } else if (constant->size() == 1) {
      attributes.push_back({name, ConvertElements(*constant, ElementType::kFloat32).DoubleAt(0)});
    }
    inputs[*index] = nullptr;
  }
  while (!inputs.empty() && inputs.back() == nullptr) inputs.pop_back();
  std::vector<Type> types;
  for (const Value& output : node.outputs()) types.push_back(output.type());
  Builder builder = Builder::Before(node);
  Node& made = onnx::Create(builder, op, inputs, Attributes(attributes), types);
  for (const Block& block : node.children()) {
    ValueMap map;
    CloneInto(block, made.AppendBlock(block.label()), map);
  }
  for (const Value& output : node.outputs()) made.output(output.index()).SetName(output.name());
  node.ReplaceWith(made.outputs().ToVector());
}

}  // namespace

void ConstantToInput(const Mutation& m) {
  std::vector<Value*> constants = Leaves(m.graph);
  std::erase_if(constants, [](const Value* leaf) { return leaf->producer() == nullptr; });
  if (constants.empty()) return;
  Value& constant = *m.dice.Pick(constants);
  Value& input = AddNewInput(m.graph, constant.type());
  if (m.dice.OneIn(2)) {
    Port port = m.graph.input_ports().back();
    port.default_value = *constant.constant();
    m.graph.SetInputPort(input.index(), port);
  }
  constant.producer()->ReplaceWith({input});
}

void InputToConstant(const Mutation& m) {
  std::vector<Value*> inputs = Leaves(m.graph);
  std::erase_if(inputs, [](const Value* leaf) {
    return leaf->producer() != nullptr || !leaf->type().static_shape() ||
           !(leaf->type().num_elements().is_number() &&
             leaf->type().num_elements().number() <= kMostElements);
  });
  if (inputs.empty() || !CanMakeConstants(m.graph)) return;
  Value& input = *m.dice.Pick(inputs);
  const Oddness oddness = m.dice.Pick({Oddness::kSigned, Oddness::kSpecial});
  const Tensor value =
      DrawTensor(input.type().element_type(), *input.type().static_shape(), oddness, m.dice);
  input.ReplaceAllUsesWith(Builder::AtStart(m.graph).Constant(value));
  m.graph.EraseArgument(input.index());
}

void AddUser(const Mutation& m) {
  const std::vector<Node*> nodes = m.graph.nodes().ToVector();
  if (nodes.empty()) return;
  const Node* node = m.dice.Pick(nodes);
  if (m.dice.OneIn(3)) {
    Builder builder = Builder::AtEnd(m.graph);
    ValueMap map;
    node = &Clone(*node, builder, map);
    for (Value& output : node->outputs()) output.SetName("");
  }
  if (node->num_outputs() > 0) Expose(m.graph, node->output(m.dice.Below(node->num_outputs())));
}

void ChangeOperand(const Mutation& m) {
  const std::vector<Node*> nodes = Operations(m.graph);
  if (nodes.empty()) return;
  Node& node = *m.dice.Pick(nodes);
  if (node.num_inputs() == 0) return;
  const size_t index = m.dice.Below(node.num_inputs());
  Value* old = node.input_slot(index);
  if (old == nullptr) return;
  if (node.num_inputs() > 1 && m.dice.OneIn(2)) {
    const size_t other = (index + 1) % node.num_inputs();
    node.SetInput(index, node.input_slot(other));
    node.SetInput(other, old);
  } else if (m.dice.OneIn(2)) {
    node.SetInput(index, AddNewInput(m.graph, old->type()));
  } else {
    std::vector<Value*> values = m.graph.arguments().ToVector();
    for (const Node& other : m.graph.Walk()) {
      for (Value& output : other.outputs()) values.push_back(&output);
    }
    std::erase_if(values, [&](const Value* value) {
      return !node.CanSee(*value) || value->type().element_type() != old->type().element_type();
    });
    if (!values.empty()) node.SetInput(index, m.dice.Pick(values));
  }
}

// Before an operand: one that patterns must not look through, or that hides its type and shape.
void InsertOperation(const Mutation& m) {
  const std::vector<Node*> nodes = Operations(m.graph);
  if (nodes.empty() || m.graph.opset("") == 0) return;
  Node& node = *m.dice.Pick(nodes);
  if (node.num_inputs() == 0) return;
  const size_t index = m.dice.Below(node.num_inputs());
  Value* operand = node.input_slot(index);
  if (operand == nullptr) return;
  OpName op = m.dice.Pick({onnx::kNeg, onnx::kAbs, onnx::kIdentity, onnx::kTranspose});
  if (operand->type().element_type() == ElementType::kFloat32 && m.dice.OneIn(2)) {
    op = kOpaqueOperator;
    m.graph.SetOpset(op.domain(), 1);
  }
  node.SetInput(index, Builder::Before(node).Emit(op, {operand}));
}

void BypassOperation(const Mutation& m) {
  const std::vector<Node*> nodes = Operations(m.graph);
  if (nodes.empty()) return;
  Node& node = *m.dice.Pick(nodes);
  if (node.num_outputs() != 1 || node.optional_input(0) == nullptr) return;
  node.ReplaceWith({m.dice.OneIn(2) ? node.input() : AddNewInput(m.graph, node.output().type())});
}

void ChangeOptionalSlots(const Mutation& m) {
  std::vector<Node*> nodes = Operations(m.graph);
  std::erase_if(nodes, [](const Node* node) {
    const OpDef& def = node->def();
    return node->num_blocks() > 0 ||
           (def.inputs.min == def.inputs.max && def.outputs.min == def.outputs.max);
  });
  if (nodes.empty()) return;
  Node& node = *m.dice.Pick(nodes);
  if (node.num_outputs() < node.def().outputs.max && m.dice.OneIn(2)) {
    return Expose(m.graph, node.AppendOutput({}));
  }
  const size_t count = node.num_inputs();
  if (count > node.def().inputs.min && (count == node.def().inputs.max || m.dice.OneIn(3))) {
    return node.EraseInput(count - 1);
  }
  // An operand most often resembles the one before it.
  const Value* like =
      count > 0 ? node.input_slot(m.dice.OneIn(2) ? count - 1 : m.dice.Below(count)) : nullptr;
  if (like == nullptr || !CanMakeConstants(m.graph)) return;
  const ElementType type = m.dice.OneIn(4) ? m.dice.Pick({ElementType::kInt64, ElementType::kBool})
                                           : like->type().element_type();
  if (!HoldsNumbers(type)) return;
  // A scalar, as a bound or a filling is, or a list, as steps or a bias are.
  Shape shape;
  if (const std::optional<Shape> sizes = like->type().static_shape(); sizes && !m.dice.OneIn(3)) {
    shape = sizes->size() > 1 ? Shape{m.dice.Pick(*sizes)} : *sizes;
  }
  if (CountElements(shape) > kMostElements) return;
  // The one to add may come after one that stays absent.
  if (count + 1 < node.def().inputs.max && m.dice.OneIn(3)) node.AppendInput(nullptr);
  const Oddness oddness = m.dice.Pick({Oddness::kPositive, Oddness::kSpecial, Oddness::kSpecial});
  node.AppendInput(Builder::Before(node).Constant(DrawTensor(type, shape, oddness, m.dice)));
}

void ChangeOperator(const Mutation& m) {
  const std::vector<Node*> nodes = Operations(m.graph);
  if (nodes.empty()) return;
  const OpName from = m.dice.Pick(nodes)->name();
  std::vector<std::string_view> siblings;
  for (const std::string_view group : kSiblings) {
    const std::vector<std::string_view> names = absl::StrSplit(group, ' ');
    if (from.domain().empty() && std::ranges::count(names, from.name()) > 0) siblings = names;
  }
  if (siblings.empty()) return;
  const OpName to(m.dice.Pick(siblings));
  if (!onnx::HasOperator(m.graph, to)) return;
  std::vector<Node*> alike = m.graph.Walk(from).ToVector();
  if (m.dice.OneIn(2)) alike = {m.dice.Pick(alike)};
  for (Node* node : alike) Remake(*node, to);
}

void ChangeOpset(const Mutation& m) {
  if (m.graph.opset("") == 0 || !m.graph.module().functions().empty()) return;
  m.graph.SetOpset("", m.dice.Between(onnx::kOldestOpset, onnx::DefaultVersion("")));
  // From the inside out, since a node's blocks are copied.
  const std::vector<Node*> nodes = m.graph.Walk().ToVector();
  for (Node* node : std::views::reverse(nodes)) {
    if (node->name().domain().empty()) Remake(*node, node->name());
  }
}

// The last nodes go into both branches of an If, or into a Loop that stacks their results.
void NestInBlock(const Mutation& m) {
  Graph& graph = m.graph;
  std::vector<Node*> nodes = graph.nodes().ToVector();
  if (nodes.empty() || graph.opset("") == 0 || !CanMakeConstants(graph)) return;
  if (m.dice.OneIn(2)) {
    nodes.erase(nodes.begin(), nodes.begin() + m.dice.Between(0, std::ssize(nodes) - 1));
  }
  std::vector<size_t> results;
  for (size_t i = 0; i < graph.num_results(); ++i) {
    if (std::ranges::count(nodes, graph.result(i).producer()) > 0) results.push_back(i);
  }
  if (results.empty()) return;
  const auto fill = [&](Block& block) {
    Builder inside = Builder::AtEnd(block);
    ValueMap map;
    for (const Node* node : nodes) Clone(*node, inside, map);
    for (const size_t i : results) block.AppendResult(*map(&graph.result(i)));
  };
  Builder builder = Builder::AtEnd(graph);
  const Type flag = graph.context().TypeOf(Tensor::Scalar(true));
  const std::vector<Type> types(results.size());
  Node* owner = nullptr;
  if (m.dice.OneIn(3)) {
    Value& trips = builder.Constant(Tensor::Scalar<int64_t>(2));
    Value& always = builder.Constant(Tensor::Scalar(true));
    owner = &builder.Create(onnx::kLoop, {trips, always}, {}, types);
    Block& body = owner->AppendBlock("body");
    body.AppendArgument(trips.type());
    body.AppendResult(body.AppendArgument(flag));
    fill(body);
  } else {
    owner = &builder.Create(onnx::kIf, {AddNewInput(graph, flag)}, {}, types);
    fill(owner->AppendBlock("then_branch"));
    fill(owner->AppendBlock("else_branch"));
  }
  for (size_t i = 0; i < results.size(); ++i) graph.SetResult(results[i], owner->output(i));
  for (Node* node : std::views::reverse(nodes)) node->Erase();
}

}  // namespace tenon::debug::explore

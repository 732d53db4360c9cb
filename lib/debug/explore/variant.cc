#include "lib/debug/explore/variant.h"

#include <algorithm>

#include "lib/core/support/status_macros.h"
#include "lib/debug/explore/elements.h"
#include "tenon/ir/control_flow.h"
#include "tenon/shape/inference.h"
#include "tenon/text/text.h"

namespace tenon::debug::explore {
namespace {

void ForgetType(Value& value) {
  if (value.is_absent()) return;
  value.SetDeclaredType({});
  value.SetType({});
}

Tensor FitTensor(const Tensor& tensor, Type type) {
  Shape shape = tensor.shape();
  if (type.has_rank()) {
    shape.resize(type.rank(), 1);
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (type.dim(axis).is_number()) shape[axis] = type.dim(axis).number();
    }
  }
  if (CountElements(shape).value_or(INT64_MAX) > std::max(kMostElements, tensor.size())) {
    throw IrError("the constant would be too large");
  }
  return ConvertElements(Refill(tensor, shape), type.element_type());
}

}  // namespace

absl::StatusOr<std::unique_ptr<Module>> ReadVariant(Context& context, std::string_view text,
                                                    std::string_view file, int first_line) {
  TENON_ASSIGN_OR_RETURN(auto module, Parse(context, text, file, {.first_line = first_line}));
  for (Graph* graph : module->graphs()) InferTypes(*graph);
  return module;
}

std::string WriteVariant(Module& module) {
  Graph& graph = module.main();
  for (Node& node : graph.Walk()) {
    if (node.def().role == Role::kConstant && !node.has_uses()) {
      node.Erase();
      continue;
    }
    for (Value& output : node.outputs()) ForgetType(output);
    for (const Block& block : node.children()) {
      for (Value& argument : block.arguments()) ForgetType(argument);
    }
  }
  for (size_t i = 0; i < graph.num_results(); ++i) {
    graph.SetOutputPort(i, {.name = graph.output_ports()[i].name});
  }
  const std::string text = Print(module, {.locations = false, .types = false});
  return text.substr(text.find('\n') + 1);
}

std::vector<Node*> Operations(const Graph& graph) {
  std::vector<Node*> nodes = graph.Walk().ToVector();
  std::erase_if(nodes, [](const Node* node) { return node->def().role == Role::kConstant; });
  return nodes;
}

bool HasLoop(const Graph& graph) {
  return std::ranges::any_of(Operations(graph), [](const Node* node) {
    return node->def().block_signature && node->def().block_signature(*node).is_loop;
  });
}

std::vector<Value*> Leaves(const Graph& graph) {
  std::vector<Value*> leaves = graph.arguments().ToVector();
  for (const Node& node : graph.Walk()) {
    if (node.num_outputs() == 1 && node.output().constant_tensor() != nullptr) {
      leaves.push_back(&node.output());
    }
  }
  std::erase_if(leaves, [](const Value* leaf) {
    return !leaf->type().is_tensor() || !HoldsNumbers(leaf->type().element_type());
  });
  return leaves;
}

void RetypeLeaf(Value& leaf, Type type) {
  if (const Tensor* tensor = leaf.constant_tensor()) {
    const Tensor fitted = FitTensor(*tensor, type);
    leaf.producer()->SetAttribute("value", fitted);
    leaf.SetType(type.context().TypeOf(fitted));
    return;
  }
  Graph& graph = leaf.block().graph();
  Port port = graph.input_ports()[leaf.index()];
  port.type = type;
  if (port.default_value.kind() == AttributeKind::kTensor) {
    port.default_value = FitTensor(port.default_value.AsTensor(), type);
  }
  graph.SetInputPort(leaf.index(), port);
  if (!leaf.declared_type().is_unknown()) leaf.SetDeclaredType(type);
  leaf.SetType(type);
}

}  // namespace tenon::debug::explore

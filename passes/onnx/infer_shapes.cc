// Makes the inferred types the declared ones, which are what export writes.

#include <absl/strings/str_cat.h>

#include "passes/node_queries.h"
#include "passes/onnx/register_passes.h"
#include "tenon/ir/journal.h"
#include "tenon/shape/inference.h"

namespace tenon::onnx {
namespace {

// A generated symbol means something only inside one run of inference.
Type Declarable(Type type) { return WithoutSymbols(type, /*only_generated=*/true); }

// ONNX has no way to state a tensor without its element type.
bool CanBeDeclared(Type type) {
  if (type.is_tensor()) return type.element_type() != ElementType::kUnknown;
  return !type.parts().empty() && CanBeDeclared(type.parts().back());
}

void Declare(Value& value) {
  const Type inferred = Declarable(value.type());
  if (!CanBeDeclared(inferred)) return;
  const Type declared = value.declared_type();
  // T fits optional(T), but a runtime tells them apart.
  if (!declared.is_unknown() && declared.kind() != inferred.kind()) return;
  const Type best = Meet(inferred, declared).value_or(inferred);
  if (best != declared) value.SetDeclaredType(best);
}

// The names that the user gave to an output's sizes stay, unless the size is a number.
void DeclareOutput(Graph& graph, size_t index) {
  Port port = graph.output_ports()[index];
  const Type inferred = Declarable(graph.result(index).type());
  if (!CanBeDeclared(inferred)) return;
  if (!port.type.is_unknown() && port.type.kind() != inferred.kind()) return;
  if (const Type best = Meet(port.type, inferred).value_or(port.type); best != port.type) {
    port.type = best;
    graph.SetOutputPort(index, std::move(port));
  }
}

// A rewrite that made an input the result of a wrongly declared output has weakened its type.
void RestoreInputTypes(Graph& graph) {
  for (Value& input : graph.arguments()) {
    const Type type =
        Meet(input.type(), graph.input_ports()[input.index()].type).value_or(input.type());
    if (type != input.type()) input.SetType(type);
  }
}

// What inference gives the outputs when it does not have to agree with what they declare.
std::vector<Type> TrueOutputTypes(Graph& graph) {
  Savepoint trial(graph.module());
  for (size_t i = 0; i < graph.num_results(); ++i) {
    graph.SetOutputPort(i, {graph.output_ports()[i].name});
  }
  RestoreInputTypes(graph);
  ShapeFacts facts;
  InferShapes(graph, facts);
  std::vector<Type> types;
  for (const Value* result : graph.results()) types.push_back(Declarable(result->type()));
  trial.Rollback();
  return types;
}

// Folding can bring a wrong declaration to light, and the written model would then be invalid.
// Runtimes ignore it, so the sizes in dispute are left open. Returns which outputs that concerns.
std::vector<bool> OpenWrongSizes(Graph& graph, PassContext& context) {
  const std::vector<Type> types = TrueOutputTypes(graph);
  std::vector<bool> is_opened(types.size());
  for (size_t i = 0; i < types.size(); ++i) {
    Port port = graph.output_ports()[i];
    if (Agree(port.type, types[i]) || !Agree(port.type.WithoutShape(), types[i])) continue;
    const Type open = Join(port.type, types[i]);
    context.Warn(graph.boundary(), "declared-type",
                 absl::StrCat("the output '", port.name, "' is declared as ", ToString(port.type),
                              ", but is ", ToString(types[i]), "; it becomes ", ToString(open)));
    port.type = open;
    graph.SetOutputPort(i, std::move(port));
    is_opened[i] = true;
  }
  return is_opened;
}

// A function's types differ from call to call, so only the main graph's are written.
void DeclareShapes(Module& module, PassContext& context) {
  Graph& graph = module.main();
  ShapeFacts facts;
  std::vector<bool> is_opened(graph.num_results());
  RestoreInputTypes(graph);
  for (const Violation& violation : InferShapes(graph, facts)) {
    if (violation.node == &graph.boundary()) {
      is_opened = OpenWrongSizes(graph, context);
      if (std::ranges::count(is_opened, true) != 0) continue;
    }
    context.Warn(*violation.node, "contradiction",
                 absl::StrCat("this fails if it runs: ", violation.message));
  }
  for (Node& node : graph.Walk()) {
    if (node.def().role == Role::kConstant) continue;
    for (Value& output : node.outputs()) Declare(output);
  }
  for (size_t i = 0; i < graph.num_results(); ++i) {
    // The true sizes would disagree with the interface that the model came with.
    if (!is_opened[i]) DeclareOutput(graph, i);
  }
}

}  // namespace

void RegisterInferShapes(Registry& registry) {
  registry.AddPass("infer-shapes", "Writes the inferred types and shapes into the model",
                   DeclareShapes);
}

}  // namespace tenon::onnx

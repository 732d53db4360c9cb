#include "tenon/verify/misfits.h"

#include <absl/strings/str_cat.h>

#include <algorithm>

#include "lib/core/analysis/map_sizes.h"
#include "lib/core/analysis/node_checks.h"
#include "tenon/ir/control_flow.h"
#include "tenon/text/text.h"
#include "tenon/verify/verifier.h"

namespace tenon {
namespace {

constexpr std::string_view kToleratedKey = "tenon.misfit";

bool MaySkip(const Block& block) {
  const Node& owner = *block.owner();
  if (!owner.op().is_known || owner.has_attribute_reference()) return true;
  // What is wrong with the owner itself is never tolerated.
  if (Checker checker; !CheckStructure(owner, checker) || !CheckOperator(owner, checker)) {
    return false;
  }
  const std::optional<size_t> taken =
      owner.def().taken_block ? owner.def().taken_block(owner) : std::nullopt;
  if (taken) return &owner.child(*taken) != &block;
  return owner.num_blocks() > 1 || ControlFlow::Of(owner)->is_loop();
}

bool MayNeverRun(const Node& node) {
  for (const Block* block = &node.block(); block->owner() != nullptr;
       block = &block->owner()->block()) {
    if (MaySkip(*block)) return true;
  }
  return false;
}

bool DiffersInShapeAlone(Type declared, Type actual) {
  return !Agree(declared, actual) && Agree(declared.WithoutShape(), actual);
}

// No number of a declaration that is known to be wrong is worth keeping.
Type TrueShape(Type declared, Type actual) {
  // T fits optional(T), but a runtime tells them apart.
  if (declared.kind() == TypeKind::kOptional) {
    const Type present = actual.kind() == TypeKind::kOptional ? actual.part(0) : actual;
    return declared.context().OptionalType(TrueShape(declared.part(0), present));
  }
  if (!declared.is_tensor() || !actual.is_tensor()) {
    return Meet(declared.WithoutShape(), actual).value_or(actual);
  }
  std::vector<Dim> dims(actual.dims().begin(), actual.dims().end());
  for (size_t axis = 0; declared.rank() == actual.rank() && axis < dims.size(); ++axis) {
    if (declared.dim(axis).is_symbolic()) dims[axis] = declared.dim(axis);
  }
  return declared.WithDims(dims);
}

void TolerateNode(Node& node, std::vector<Diagnostic>& warnings) {
  for (Value& output : node.outputs()) {
    const Type declared = output.declared_type();
    if (!DiffersInShapeAlone(declared, output.type())) continue;
    warnings.push_back(
        Describe({.invariant = "declared-type",
                  .message = absl::StrCat(ToString(output), " is declared as ", ToString(declared),
                                          ", but is ", ToString(output.type())),
                  .node = &node},
                 "a declared shape is wrong, and is dropped"));
    output.SetDeclaredType(declared.WithoutShape());
  }
  if (node.block().owner() == nullptr) return;
  Checker checker;
  if (CheckNode(node, checker) || checker.violations().empty()) return;
  const auto is_of_sizes = [](const Violation& fault) {
    return fault.invariant == "shape" || fault.invariant == "negative-dimension";
  };
  if (!std::ranges::all_of(checker.violations(), is_of_sizes) || !MayNeverRun(node)) return;
  warnings.push_back(
      Describe(checker.violations().front(), Subject(node) + " will fail if it runs"));
  warnings.back().code = "contradiction";
  node.Annotate(kToleratedKey, true);
}

}  // namespace

bool IsToleratedMisfit(const Node& node) {
  return node.block().owner() != nullptr && node.annotations().Find(kToleratedKey) != nullptr;
}

std::vector<Violation> CorrectOutputShapes(Graph& graph, Caller at) {
  std::vector<Violation> wrong;
  for (size_t i = 0; i < graph.num_results(); ++i) {
    const Value* result = graph.boundary().input_slot(i);
    if (result == nullptr || result->is_erased() ||
        !DiffersInShapeAlone(graph.output_ports()[i].type, result->type())) {
      continue;
    }
    Port port = graph.output_ports()[i];
    // That is a fault of its own, and would hide behind the correction.
    if (detail::Access::storage(port.type).has_negative_dim) continue;
    const Type actual = WithoutGeneratedSymbols(result->type());
    const Type declared = std::exchange(port.type, TrueShape(port.type, actual));
    wrong.push_back({.invariant = "declared-type",
                     .message = absl::StrCat("output '", port.name, "' is declared as ",
                                             ToString(declared), ", but is ", ToString(actual)),
                     .node = &graph.boundary(),
                     .values = {result},
                     .notes = {"it is now declared as " + ToString(port.type)}});
    graph.SetOutputPort({i, at}, std::move(port));
  }
  return wrong;
}

Diagnostic DescribeCorrection(const Violation& wrong_output) {
  Diagnostic warning =
      Describe(wrong_output, "the model declares an output that it does not compute");
  warning.severity = Severity::kWarning;
  return warning;
}

std::vector<Diagnostic> TolerateMisfits(Module& module) {
  Savepoint start(module);
  std::vector<Diagnostic> warnings;
  for (Graph* graph : module.graphs()) {
    for (Node& node : graph->Walk()) TolerateNode(node, warnings);
    for (const Violation& wrong : CorrectOutputShapes(*graph)) {
      warnings.push_back(DescribeCorrection(wrong));
    }
  }
  if (!warnings.empty() && !Verify(module).empty()) {
    start.Rollback();
    return {};
  }
  for (Diagnostic& warning : warnings) warning.severity = Severity::kWarning;
  return warnings;
}

void ForgetToleratedMisfits(Module& module, Caller at) {
  for (Graph* graph : module.graphs()) {
    for (Node& node : graph->Walk()) {
      if (IsToleratedMisfit(node)) node.Annotate(kToleratedKey, {}, at);
    }
  }
}

}  // namespace tenon

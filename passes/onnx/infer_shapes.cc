// Makes the inferred types the declared ones, which are what export writes.

#include <absl/container/flat_hash_map.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <vector>

#include "lib/onnx/empty_stacks.h"
#include "lib/onnx/stale_sizes.h"
#include "passes/node_queries.h"
#include "passes/onnx/register_passes.h"
#include "tenon/ir/journal.h"
#include "tenon/onnx/op_names.h"
#include "tenon/shape/inference.h"
#include "tenon/verify/misfits.h"

namespace tenon::onnx {
namespace {

// A generated symbol means something only inside one run of inference.
Type Declarable(Type type) { return WithoutSymbols(type, /*only_generated=*/true); }

// ONNX has no way to state a tensor without its element type.
bool CanBeDeclared(Type type) {
  if (type.is_tensor()) return type.element_type() != ElementType::kUnknown;
  return !type.parts().empty() && CanBeDeclared(type.parts().back());
}

// To declare more there would change what ONNX Runtime gives when the loop makes no trip.
bool ShapesAnEmptyStack(const Node& node) {
  const Node* owner = node.block().owner();
  while (owner != nullptr && !MayStackNothing(*owner)) owner = owner->block().owner();
  return owner != nullptr;
}

// Sizes that equal a size of an input in every run that does not fail, since a Reshape exchanges
// the two and keeps the rest. A runtime takes sizes for equal only if they have one name, and
// fuses less where it sees `batch` beside `broadcast(batch,batch_of_mask)`.
class ForcedSizes {
 public:
  ForcedSizes(const Graph& graph, const ShapeFacts& facts) {
    for (const Node& node : graph.nodes()) {
      if (node.Is(kReshape) && node.op().is_known) {
        Add(node.input().type(), node.output().type(), facts);
      }
    }
  }

  Type In(Type type) const {
    if (symbols_.empty() || !type.is_tensor() || !type.has_rank()) return type;
    std::vector<Dim> dims(type.dims().begin(), type.dims().end());
    for (Dim& size : dims) {
      const auto found = size.is_symbolic() ? symbols_.find(size) : symbols_.end();
      if (found != symbols_.end()) size = found->second;
    }
    return type.WithDims(dims);
  }

 private:
  struct HashOfSize {
    size_t operator()(Dim size) const { return absl::HashOf(size.Hash()); }
  };

  void Add(Type from, Type to, const ShapeFacts& facts) {
    if (!from.has_rank() || !to.has_rank()) return;
    for (int64_t axis = 0; axis < std::min(from.rank(), to.rank()); ++axis) {
      const Dim before = from.dim(axis);
      const Dim after = to.dim(axis);
      if (!before.is_symbolic() || !before.symbol().empty() || after.symbol().empty() ||
          after.has_generated_symbol()) {
        continue;
      }
      const std::optional<Dim> rest = ExactDiv(from.num_elements(), before);
      if (rest && *rest * after == to.num_elements() && facts.IsPositive(*rest)) {
        symbols_.try_emplace(before, after);
      }
    }
  }

  absl::flat_hash_map<Dim, Dim, HashOfSize> symbols_;
};

void Declare(Value& value, const ForcedSizes& forced) {
  value.SetType(forced.In(value.type()));
  const Type inferred = Declarable(value.type());
  if (!CanBeDeclared(inferred)) return;
  const Type declared = value.declared_type();
  if (declared == inferred) return;
  // T fits optional(T), but a runtime tells them apart.
  if (!declared.is_unknown() && declared.kind() != inferred.kind()) return;
  const Type best = Meet(inferred, WithoutStaleNumbers(declared, inferred)).value_or(inferred);
  if (best != declared) value.SetDeclaredType(best);
}

// The names that the user gave to an output's sizes stay, unless the size is a number.
void DeclareOutput(Graph& graph, size_t index, PassContext& context) {
  Port port = graph.output_ports()[index];
  const Type inferred = Declarable(graph.result(index).type());
  if (!CanBeDeclared(inferred)) return;
  if (!port.type.is_unknown() && port.type.kind() != inferred.kind()) return;
  const Type fresh = WithoutStaleNumbers(port.type, inferred);
  const Type best = Meet(fresh, inferred).value_or(port.type);
  if (best == port.type) return;
  if (fresh != port.type) {
    context.Report(DescribeCorrection(
        {.invariant = "declared-type",
         .message = absl::StrCat("output '", port.name, "' is declared as ", ToString(port.type),
                                 ", but its size follows the inputs'"),
         .node = &graph.boundary(),
         .notes = {"it is now declared as " + ToString(best)}}));
  }
  port.type = best;
  graph.SetOutputPort(index, std::move(port));
}

// A function's types differ from call to call, so only the main graph's are written.
void DeclareShapes(Module& module, PassContext& context) {
  Graph& graph = module.main();
  Savepoint start(module);
  std::vector<Type> types_before(module.value_id_limit());
  for (const Node& node : graph.Walk()) {
    for (const Value& output : node.outputs()) types_before[output.id()] = output.type();
  }
  ShapeFacts facts;
  for (const Violation& violation : InferShapes(graph, facts)) {
    if (violation.node == &graph.boundary()) {
      context.Report(DescribeCorrection(violation));
    } else {
      context.Warn(*violation.node, "contradiction",
                   absl::StrCat("this fails if it runs: ", violation.message));
    }
  }
  const ForcedSizes forced(graph, facts);
  for (Node& node : graph.Walk()) {
    if (node.def().role == Role::kConstant || ShapesAnEmptyStack(node)) continue;
    for (Value& output : node.outputs()) Declare(output, forced);
  }
  for (size_t i = 0; i < graph.num_results(); ++i) DeclareOutput(graph, i, context);

  // A size that was inferred and then forced again is no change, or a repeat would never end.
  const auto is_no_change = [&](const Edit& edit) {
    return edit.kind() == EditKind::kSetType &&
           edit.value()->type() == types_before[edit.value()->id()];
  };
  if (std::ranges::all_of(start.edits(), is_no_change)) start.Rollback();
}

}  // namespace

void RegisterInferShapes(Registry& registry) {
  registry.AddPass("infer-shapes", "Writes the inferred types and shapes into the model",
                   DeclareShapes);
}

}  // namespace tenon::onnx

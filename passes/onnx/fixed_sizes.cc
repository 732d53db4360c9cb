#include "passes/onnx/fixed_sizes.h"

#include <absl/strings/str_cat.h>

#include <algorithm>

#include "tenon/ir/journal.h"
#include "tenon/shape/inference.h"
#include "tenon/support/refusal.h"
#include "tenon/verify/verifier.h"

namespace tenon::onnx {
namespace {

Dim SizeNow(const Graph& graph, const InputSize& axis) {
  return graph.argument(axis.input).type().dim(axis.axis);
}

// What would fail in every run, if that axis and those that are promised to equal it had `size`.
// The others that were fixed have their old sizes.
std::optional<Diagnostic> TrySize(Graph& graph, std::span<const InputSize> fixed,
                                  const InputSize& axis, int64_t size) {
  std::vector<InputSize> trial;
  for (const InputSize& other : fixed) {
    if (!SizeNow(graph, other).is_number()) trial.push_back(other);
  }
  trial.push_back({axis.input, axis.axis, size});
  for (const Value& input : graph.arguments()) {
    for (size_t i = 0; input.type().has_rank() && i < input.type().dims().size(); ++i) {
      if (input.type().dim(i) == SizeNow(graph, axis)) trial.push_back({input.index(), i, size});
    }
  }
  Savepoint start(graph.module());
  SetInputSizes(graph, trial);
  ShapeFacts facts;
  std::optional<Diagnostic> error;
  for (const Violation& misfit : InferShapes(graph, facts)) {
    if (error || misfit.node->is_boundary() || misfit.node->block().owner() != nullptr) continue;
    error = Describe(misfit, "the model does not fit the new shapes");
  }
  start.Rollback();
  return error;
}

}  // namespace

std::vector<InputSize> FixedSizes(const Graph& graph) {
  std::vector<InputSize> fixed;
  for (const Value& input : graph.arguments()) {
    const Type type = input.type();
    for (size_t axis = 0; type.has_rank() && axis < type.dims().size(); ++axis) {
      if (type.dim(axis).is_number()) fixed.push_back({input.index(), axis, type.dim(axis)});
    }
  }
  return fixed;
}

std::vector<Hint> HintAtBatch(const Graph& graph, std::span<const InputSize> fixed) {
  for (const InputSize& old : fixed) {
    const Dim size = SizeNow(graph, old);
    if (old.axis != 0 || size == old.size) continue;
    return {{.before = "to mend the nodes that hold the old batch, use ",
             .option = "batch",
             .value = size.is_unknown() ? "N" : ToString(size)}};
  }
  return {};
}

std::optional<Diagnostic> FindSizeThatNodesHold(Graph& graph, std::span<const InputSize> fixed) {
  for (const InputSize& old : fixed) {
    if (SizeNow(graph, old).is_number()) continue;
    // Multiples of the old size meet whatever it had to be divisible by.
    const int64_t size = std::max<int64_t>(old.size.number(), 1);
    if (size > INT32_MAX) continue;
    std::optional<Diagnostic> error = TrySize(graph, fixed, old, 2 * size);
    const bool fits_less = size > 1 && error && !TrySize(graph, fixed, old, size / 2);
    if (!error || fits_less || !TrySize(graph, fixed, old, 3 * size) ||
        TrySize(graph, fixed, old, old.size.number())) {
      continue;
    }
    error->notes.push_back(absl::StrCat("that is with ", 2 * size, " on axis ", old.axis, " of ",
                                        Named(graph.input_ports()[old.input].name),
                                        "; the nodes hold its old size, ", old.size.number()));
    error->hints = HintAtBatch(graph, {&old, 1});
    return error;
  }
  return std::nullopt;
}

}  // namespace tenon::onnx

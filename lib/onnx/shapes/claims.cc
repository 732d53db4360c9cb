#include "tenon/onnx/claims.h"

#include <absl/container/flat_hash_set.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>

#include "lib/core/analysis/map_sizes.h"
#include "lib/core/pass/pass_run.h"
#include "tenon/ir/journal.h"
#include "tenon/onnx/runtime_operators.h"
#include "tenon/shape/inference.h"

namespace tenon::onnx {
namespace {

using SizeNameSet = absl::flat_hash_set<std::string_view>;

// The tensor in an input that is one, or is an optional one.
Type OneTensorIn(Type type) {
  if (type.kind() == TypeKind::kOptional) return OneTensorIn(type.part(0));
  return type.has_rank() ? type : Type();
}

// Returns whether that tells something new.
bool Narrow(Value& value, Type claimed) {
  const Type both = Meet(claimed, value.type()).value_or(value.type());
  if (both == value.type()) return false;
  value.SetType(both);
  return true;
}

bool AssumeAxisNames(Graph& graph) {
  bool is_new = false;
  for (Value& input : graph.arguments()) {
    const Type claimed = graph.input_ports()[input.index()].type;
    if (OneTensorIn(claimed).has_rank()) is_new |= Narrow(input, claimed);
  }
  return is_new;
}

// The names that the inputs give to what may be several sizes.
SizeNameSet FindAmbiguousNames(const Graph& graph) {
  SizeNameSet names;
  for (const Value& input : graph.arguments()) {
    const Type claimed = graph.input_ports()[input.index()].type;
    const Type tensor = OneTensorIn(input.type());
    size_t axis = 0;
    ForEachSize(claimed, [&](Dim size) {
      const bool is_own =
          tensor.has_rank() && axis < tensor.dims().size() && tensor.dim(axis) == size;
      if (!is_own && !size.symbol().empty()) names.insert(size.symbol());
      ++axis;
    });
  }
  return names;
}

bool AssumeDeclaredShapes(Graph& graph, const SizeNameSet& ambiguous) {
  bool is_new = false;
  const auto assume = [&](Value& value, Type claimed) {
    is_new |= Narrow(value, MapSizes(claimed, [&](Dim size) {
                       return ambiguous.contains(size.symbol()) ? Dim() : size;
                     }));
  };
  for (Value& input : graph.arguments()) {
    const Type claimed = graph.input_ports()[input.index()].type;
    if (!graph.is_main() || !OneTensorIn(claimed).has_rank()) assume(input, claimed);
  }
  for (size_t i = 0; i < graph.num_results(); ++i) {
    const Node* producer = graph.result(i).producer();
    if (producer == nullptr || !IsOpaque(*producer)) continue;
    assume(graph.result(i), graph.output_ports()[i].type);
  }
  for (Node& node : graph.Walk()) {
    if (!IsOpaque(node)) continue;
    for (Value& output : node.outputs()) assume(output, output.declared_type());
    for (Block& block : node.children()) {
      for (Value& argument : block.arguments()) assume(argument, argument.declared_type());
    }
  }
  return is_new;
}

// Returns those of the claims that told something new.
Claims AddToTypes(Module& module, const Claims& claims) {
  Claims added;
  added.axis_names = claims.axis_names && AssumeAxisNames(module.main());
  if (!claims.declared_shapes) return added;
  for (Graph* graph : module.graphs()) {
    const bool names_hold = claims.axis_names || !graph->is_main();
    added.declared_shapes |=
        AssumeDeclaredShapes(*graph, names_hold ? SizeNameSet() : FindAmbiguousNames(*graph));
  }
  return added;
}

// Those of the claims that are new, if together they allow a rewrite.
Claims TryOut(Module& module, const Claims& claims, const RunOptions& options) {
  Savepoint trial(module);
  const Claims added = AddToTypes(module, claims);
  bool rewrites = false;
  if (added.axis_names || added.declared_shapes) {
    RunOptions once{.skip = options.skip, .exact = options.exact, .rewrite_limit = 1};
    // No shape keeps constants from folding, but the budget that the real run spent may have.
    once.skip.emplace_back(detail::kFoldRule);
    const RunResult run = RunPasses(module, "simplify,share-sizes", once);
    for (const PassStatistics& pass : run.statistics) {
      for (const auto& [name, rule] : pass.rules) rewrites |= run.ok() && rule.rewrites > 0;
    }
  }
  trial.Rollback();
  return rewrites ? added : Claims();
}

}  // namespace

void Assume(Module& module, const Claims& claims) {
  const Claims added = AddToTypes(module, claims);
  if (!added.axis_names && !added.declared_shapes) return;
  for (Graph* graph : module.graphs()) InferTypes(*graph);
}

std::optional<Diagnostic> NoteOnClaims(Module& module, const RunOptions& options) {
  Claims useful = TryOut(module, {.axis_names = true, .declared_shapes = true}, options);
  if (useful.axis_names && useful.declared_shapes) {
    const Claims alone = {
        .axis_names = TryOut(module, {.axis_names = true}, options).axis_names,
        .declared_shapes = TryOut(module, {.declared_shapes = true}, options).declared_shapes};
    if (alone.axis_names || alone.declared_shapes) useful = alone;
  }
  std::vector<std::string_view> flags;
  std::vector<std::string_view> conditions;
  if (useful.axis_names) {
    flags.emplace_back("axis-names");
    conditions.emplace_back("axes of the inputs that have one name always have one size");
  }
  if (useful.declared_shapes) {
    flags.emplace_back("declared-shapes");
    conditions.emplace_back("the shapes that it declares where none can be inferred are right");
  }
  if (flags.empty()) return std::nullopt;
  return Diagnostic{
      .severity = Severity::kNote,
      .title = "more could be simplified by relying on what the model claims of its shapes",
      .code = "unproved-claims",
      .hints = {{.before = absl::StrCat("if ", absl::StrJoin(conditions, ", and "), ", use "),
                 .option = "assume",
                 .value = absl::StrJoin(flags, ",")}}};
}

}  // namespace tenon::onnx

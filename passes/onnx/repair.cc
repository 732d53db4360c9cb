// Mends the mistakes of exporters that have one clear mend, and reports each. Where two mends would
// both do, it leaves the fault for the verifier to report.

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "passes/onnx/register_passes.h"
#include "tenon/core.h"
#include "tenon/onnx/ops.h"
#include "tenon/text/text.h"
#include "tenon/verify/verifier.h"

namespace tenon::onnx {
namespace {

// A fault can hide another behind it, and each round looks at the whole model.
constexpr int kMaxRounds = 1000;

void ReportMend(PassContext& context, const Node& node, std::string message) {
  context.Remark(node, "repaired", std::move(message));
  context.Count("mends");
}

// Tries each candidate, and applies it if it is the only one that the operator accepts.
// `apply(candidate, notes)` makes its edits, describes each, and says whether it could.
template <class Candidate, class Apply>
bool ApplyOnlyMend(Node& node, PassContext& context, const std::set<Candidate>& candidates,
                   const Apply& apply) {
  std::vector<Candidate> working;
  std::vector<std::string> notes;
  for (const Candidate& candidate : candidates) {
    Savepoint trial(node.module());
    if (apply(candidate, notes) && CheckHooks(node).empty()) working.push_back(candidate);
    trial.Rollback();
  }
  if (working.size() != 1) return false;
  notes.clear();
  const std::vector<Value*> old_inputs = node.inputs().ToVector();
  apply(working.front(), notes);
  for (std::string& note : notes) ReportMend(context, node, std::move(note));
  for (const Value* input : old_inputs) {
    if (input == nullptr || input->is_erased() || input->has_uses()) continue;
    if (input->constant() != nullptr || input->ProducedBy(kUnsqueeze) != nullptr) {
      input->producer()->Erase();
    }
  }
  return true;
}

bool HasRank(const Value& value, int64_t rank) {
  return value.type().has_rank() && value.type().rank() == rank;
}

// Concat(Unsqueeze(vector), vector) -> Concat(vector, vector)
// Concat(scalar, vector)            -> Concat(Unsqueeze(scalar), vector)
bool MendConcatRanks(Node& concat, PassContext& context) {
  std::set<int64_t> ranks;
  for (const Value* input : concat.inputs()) {
    if (input->type().has_rank()) ranks.insert(input->type().rank());
  }
  if (ranks.size() < 2) return false;
  return ApplyOnlyMend(concat, context, ranks, [&](int64_t rank, std::vector<std::string>& notes) {
    for (size_t i = 0; i < concat.num_inputs(); ++i) {
      Value& input = concat.input(i);
      if (!input.type().has_rank() || HasRank(input, rank)) continue;
      const Node* unsqueeze = input.ProducedBy(kUnsqueeze);
      if (unsqueeze != nullptr && HasRank(unsqueeze->input(), rank)) {
        concat.SetInput(i, unsqueeze->input());
        notes.push_back(absl::StrCat("took the Unsqueeze ", ToString(input), " off input ", i, ": ",
                                     ToString(unsqueeze->input()), " has rank ", rank, " already"));
      } else if (HasRank(input, 0) && rank == 1) {
        Builder builder = Builder::Before(concat);
        concat.SetInput(i, Emit(builder, kUnsqueeze, {input}, {{"axes", Shape{0}}}));
        notes.push_back(absl::StrCat("made a vector of the scalar ", ToString(input)));
      } else {
        return false;
      }
    }
    return true;
  });
}

// A number in the source, such as the 2 of `x * 2`, takes the type of what it meets.
std::optional<Tensor> ConvertNumber(const Value& value, ElementType to) {
  const Tensor* number = value.constant_tensor();
  if (number == nullptr || number->rank() != 0) return std::nullopt;
  const ElementType from = number->element_type();
  if (!(IsInteger(from) && IsInteger(to)) && !((IsInteger(from) || IsFloat(from)) && IsFloat(to))) {
    return std::nullopt;
  }
  const double before = number->DoubleAt(0);
  const Tensor converted = IsInteger(from) ? Tensor::FromInts(to, {}, number->ToInts())
                                           : Tensor::FromDoubles(to, {}, number->ToDoubles());
  const double after = converted.DoubleAt(0);
  // A float may be rounded, but not to zero or infinity.
  const bool is_kept = IsInteger(from) ? after == before
                                       : std::isfinite(after) == std::isfinite(before) &&
                                             (after == 0) == (before == 0);
  return is_kept ? std::optional(converted) : std::nullopt;
}

// Mul(f32, f64 number) -> Mul(f32, f32 number)
// Reshape(x, i32)      -> Reshape(x, Cast(i32) : i64)
bool MendElementTypes(Node& node, PassContext& context) {
  using Change = std::pair<ElementType, ElementType>;
  std::set<ElementType> types;
  for (const Value* input : node.inputs()) {
    if (input != nullptr && input->type().is_tensor()) types.insert(input->type().element_type());
  }
  std::set<Change> changes;
  for (const ElementType from : types) {
    for (const ElementType to : types) {
      if (from != to) changes.emplace(from, to);
    }
  }
  bool may_cast = false;
  // The data of a Reshape or a Slice may be i32 too, and be no part of the fault.
  bool keeps_data = true;
  const auto apply = [&](Change change, std::vector<std::string>& notes) {
    const auto [from, to] = change;
    Builder builder = Builder::Before(node);
    for (size_t i = 0; i < node.num_inputs(); ++i) {
      Value* input = node.input_slot(i);
      if (input == nullptr || input->type().element_type() != from) continue;
      if (may_cast && i == 0 && keeps_data) continue;
      const std::optional<Tensor> number = ConvertNumber(*input, to);
      if (!number && !may_cast) return false;
      node.SetInput(i, number ? builder.Constant(*number)
                              : builder.Emit(kCast, {input}, {{"to", static_cast<int>(to)}}));
      notes.push_back(absl::StrCat("converted input ", i, ", ", ToString(*input), ", from ",
                                   ToString(from), " to ", ToString(to)));
    }
    return true;
  };
  if (ApplyOnlyMend(node, context, changes, apply)) return true;
  may_cast = true;
  const std::set widening = {Change(ElementType::kInt32, ElementType::kInt64)};
  if (ApplyOnlyMend(node, context, widening, apply)) return true;
  keeps_data = false;
  return ApplyOnlyMend(node, context, widening, apply);
}

Type WithoutNegativeSizes(Type type) {
  if (!type.is_tensor() || !type.has_rank()) return type;
  std::vector<Dim> dims(type.dims().begin(), type.dims().end());
  std::ranges::replace_if(dims, [](Dim dim) { return dim.is_number() && dim.number() < 0; }, Dim());
  return type.WithDims(dims);
}

// What is right of a declaration stays, such as the name of a batch size.
Type Corrected(Type declared, Type actual) {
  declared = WithoutNegativeSizes(declared);
  if (Agree(declared, actual)) return declared;
  if (!declared.is_tensor() || !actual.is_tensor() || !declared.has_rank() || !actual.has_rank() ||
      declared.rank() != actual.rank()) {
    return actual;
  }
  std::vector<Dim> dims(declared.dims().begin(), declared.dims().end());
  for (size_t i = 0; i < dims.size(); ++i) {
    if (dims[i].is_number() && actual.dim(i).is_number()) dims[i] = actual.dim(i);
  }
  const Type corrected = actual.WithDims(dims);
  return Agree(corrected, actual) ? corrected : actual;
}

std::string Redeclared(std::string_view what, Type before, Type after) {
  return absl::StrCat(what, " was declared as ", ToString(before), ", and now is ",
                      ToString(after));
}

void MendPorts(Graph& graph, PassContext& context) {
  for (size_t i = 0; i < graph.num_arguments(); ++i) {
    Port port = graph.input_ports()[i];
    const Type before = std::exchange(port.type, WithoutNegativeSizes(port.type));
    if (port.type == before) continue;
    graph.SetInputPort(i, port);
    ReportMend(context, graph.boundary(),
               Redeclared("input '" + port.name + "'", before, port.type));
  }
  for (size_t i = 0; i < graph.num_results(); ++i) {
    Port port = graph.output_ports()[i];
    const Type actual = graph.result(i).type();
    // With another element type, a Cast would be as good a mend.
    if (!Agree(port.type.WithoutShape(), actual)) continue;
    const Type before = std::exchange(port.type, Corrected(port.type, actual));
    if (port.type == before) continue;
    graph.SetOutputPort(i, port);
    ReportMend(context, graph.boundary(),
               Redeclared("output '" + port.name + "'", before, port.type));
  }
}

void MendDeclarations(Node& node, PassContext& context) {
  for (Value& value : node.outputs()) {
    const Type before = value.declared_type();
    const Type actual = WithoutNegativeSizes(value.type());
    if (actual != value.type()) value.SetType(actual);
    const Type after = Corrected(before, actual);
    if (after == before) continue;
    value.SetDeclaredType(after);
    ReportMend(context, node, Redeclared(ToString(value), before, after));
  }
  if (node.is_boundary() && node.block().owner() == nullptr) MendPorts(node.graph(), context);
}

bool IsAboutDeclaration(const Violation& violation) {
  return violation.invariant == "declared-type" || violation.invariant == "negative-dimension";
}

void Repair(Module& module, PassContext& context) {
  for (int round = 0; round < kMaxRounds; ++round) {
    const std::vector<Violation> violations = Verify(module);
    // A violation only reads its node; this pass owns the module.
    const auto node_of = [](const Violation& v) -> Node& { return const_cast<Node&>(*v.node); };
    const Savepoint start(module);
    for (const Violation& violation : violations) {
      Node& node = node_of(violation);
      if (node.is_erased() || IsAboutDeclaration(violation) || CheckHooks(node).empty()) continue;
      if (violation.invariant == "operand-type") MendElementTypes(node, context);
      if (violation.invariant == "shape" && node.Is(kConcat)) MendConcatRanks(node, context);
    }
    // A declaration may be right, and only look stale because of a fault before it.
    if (!start.changed()) {
      for (const Violation& violation : violations) {
        if (IsAboutDeclaration(violation)) MendDeclarations(node_of(violation), context);
      }
    }
    if (!start.changed()) return;
    for (Graph* graph : module.graphs()) InferTypes(*graph);
  }
}

}  // namespace

void RegisterRepair(Registry& registry) {
  registry.AddPass("repair", "Takes an invalid model, and mends what has one clear mend", Repair)
      .Repairs("shape")
      .Repairs("operand-type")
      .Repairs("declared-type")
      .Repairs("negative-dimension")
      .ChangesInterface();
}

}  // namespace tenon::onnx

#include "passes/torch/lowering/checks.h"

#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>

#include "passes/generic/dce.h"
#include "passes/torch/lowering/lowering.h"
#include "tenon/shape/checks.h"
#include "tenon/torch/export.h"

namespace tenon::torch {

using namespace onnx;
using enum ElementType;

namespace {

constexpr OpName kCheckConditions("tenon::check");
// The annotation of the node that fails where a condition of an exported program does not hold.
constexpr std::string_view kCondition = "torch.condition";

// 0 if all of `holds` is true, and otherwise no index of a pair.
Expr Objection(const Expr& holds) {
  const Expr misses = Not(holds).Cast(kInt64);
  return (misses.has_rank() && misses.rank() == 0 ? misses : misses.Reduce(kReduceSum, {}, false)) *
         2;
}

// Gives 0 or fails. The pair's items differ, so that no optimizer can tell the result beforehand.
Expr ZeroOrFailure(const Expr& objection, std::string_view message) {
  const Expr zero = objection.Ints({0, 1}).Gather(0, objection);
  Node& gather = *zero.value()->producer();
  const std::string name = absl::StrCat(kCheckPrefix, message);
  Location location = gather.location();
  location.name = name;
  gather.SetLocation(location);
  return zero;
}

// The only item of `stacked`. Expr::Gather would make a constant of an empty one, and lose `zero`.
Expr Unstacked(const Expr& stacked, const Expr& zero) {
  const std::vector<Value*> operands = {stacked.value(), zero.value()};
  return {stacked.builder(), Create(stacked.builder(), kGather, operands, {}, 1).output()};
}

Expr IsAsExpected(const Expr& value, const Expr& expected, double tolerance) {
  if (expected.is_bool()) return Equal(value.Cast(kBool), expected);
  if (!expected.is_float()) return Equal(value.Cast(kInt64), expected.Cast(kInt64));
  const Expr a = value.Cast(kFloat64);
  const Expr b = expected.Cast(kFloat64);
  const Expr same = Equal(a, b) | (IsNaN(a) & IsNaN(b));
  return tolerance > 0 ? same | Less(Abs(a - b), a.Like(tolerance)) : same;
}

// Of a node's operands, ONNX Runtime first computes the one whose node comes last. With the order
// here the checks run one after another, and before an operator that would fail less clearly.
Expr CheckConditions(Call& c) {
  Exprs results = c.Items("results");
  const Exprs values = c.Items("values");
  const Exprs expected = c.Items("expected");
  const Exprs tolerances = c.Items("tolerances");
  const Node* messages = c.Raw("messages").ProducedBy(kListConstruct);
  Require(messages != nullptr && !values.empty() && messages->num_inputs() == values.size() &&
              expected.size() == values.size() && tolerances.size() == values.size(),
          "its lists differ in length");
  Exprs objections;
  for (size_t i = 0; i < values.size(); ++i) {
    const double tolerance = tolerances[i].number().value_or(0);
    objections.push_back(Objection(IsAsExpected(values[i], expected[i], tolerance)));
  }
  for (Expr& result : results) result = result.Unsqueeze({0});
  Expr zero;
  for (size_t i = 0; i < values.size(); ++i) {
    const Attribute* message = messages->input(i).constant();
    Require(message != nullptr, "a message is not constant");
    zero = ZeroOrFailure(zero ? objections[i] + zero : objections[i], message->AsString());
  }
  for (Expr& result : results) result = Unstacked(result, zero);
  return c.List(results);
}

Expr RequireCondition(Call& c) {
  const std::string condition = Named(c.String("message"));
  if (!c.Has("holds")) {
    Refuse("the program's condition ", condition, " cannot be computed; to leave out all checks, ",
           "assume the declared shapes");
  }
  const Expr holds = c.As("holds", kBool);
  if (holds.integer() == 0) Refuse("the program's condition ", condition, " never holds");
  if (holds.integer() == 1 || c.IsAtLeast(holds, 1)) return c["earlier"];
  const Expr objection = Objection(holds);
  const Expr zero = ZeroOrFailure(c["earlier"].integer() ? objection : objection + c["earlier"],
                                  absl::StrCat("the program needs ", c.String("message")));
  zero.value()->producer()->Annotate(kCondition, condition);
  return zero;
}

}  // namespace

void AssumeConditions(Graph& graph) {
  for (Node& node : graph.Walk(kAfter)) {
    if (node.num_inputs() > 0 && node.num_outputs() == 1) node.ReplaceWith({node.input()});
  }
  EraseDeadCode(graph);
}

void WarnOfConditions(Graph& graph, Findings& warnings) {
  for (Node& node : graph.Walk(kGather)) {
    const Attribute* condition = node.annotations().Find(kCondition);
    if (condition == nullptr || condition->kind() != AttributeKind::kString) continue;
    warnings.Add(
        node, "torch-export-condition",
        "the program holds only under a condition, so a run fails unless " + condition->AsString(),
        Hint{"if it always holds, leave the checks out with ", "assume", "declared-shapes"});
    node.Annotate(kCondition, {});
  }
}

void AnswerSizes(Node& question, Findings& answers) {
  if (const Type type = question.input().type(); type.has_rank()) {
    const std::string sizes =
        absl::StrJoin(type.dims(), ";", [](std::string* out, Dim size) { *out += ToString(size); });
    // Findings would hide which of the sizes that are unknown are one and the same.
    answers.Add(
        question, "torch-sizes",
        absl::StrCat(question.IntOr("id", 0), " [", absl::StrReplaceAll(sizes, {{"$", "#"}}), "]"));
  }
  question.ReplaceWith({&question.input()});
}

void NameChecks(Graph& graph) {
  for (Node& node : graph.Walk(kRequire)) {
    Location location = node.location();
    location.name = kCheckPrefix;
    node.SetLocation(location);
  }
  for (Node& node : graph.Walk(kCheckConditions)) node.SetLocation({.name = kCheckPrefix});
}

Expr Checked(const Call& call, const Expr& x, const Expr& holds, std::string_view trouble) {
  const Location location = call.node().location();
  const std::string_view file = location.file.substr(location.file.find_last_of('/') + 1);
  const Expr stacked = x.Unsqueeze({0});
  return Unstacked(stacked, ZeroOrFailure(Objection(holds),
                                          absl::StrCat(file, ":", location.line, ": ", trouble)));
}

void AddChecks(Lowerings& table) {
  table.Add("tenon::require(bool? holds, str message, int earlier) -> int", RequireCondition);
  table.Add("tenon::after(t value, int checked) -> t", [](Call& c) {
    return c["checked"].integer() ? c["value"] : Unstacked(c["value"].Unsqueeze({0}), c["checked"]);
  });
  table.Add(
      "tenon::check(Tensor[] results, Tensor[] values, Tensor[] expected, "
      "float[] tolerances, str[] messages) -> Tensor[]",
      CheckConditions);
}

}  // namespace tenon::torch

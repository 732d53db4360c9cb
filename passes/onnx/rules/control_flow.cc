// Loops that do not repeat, and branches that do not differ.

#include "tenon/ir/control_flow.h"

#include <algorithm>

#include "passes/onnx/rules/rule_support.h"
#include "tenon/ir/clone.h"

namespace tenon::onnx::rules {
namespace {

// Control flow may wrap a value in an optional, and its users then need that.
bool CanStandFor(const Value& value, const Value& old) {
  return value.type().kind() == old.type().kind() || old.type().is_unknown();
}

// A Loop's two limits. An absent one does not stop it.
struct Limits {
  explicit Limits(const Node& loop) : has_condition(loop.optional_input(1) != nullptr) {
    constexpr double kEndless = std::numeric_limits<double>::infinity();
    const Value* count = loop.optional_input(0);
    const auto given = count != nullptr ? IntsOf(*count) : std::nullopt;
    if (count == nullptr) trips = kEndless;
    if (given && given->size() == 1) trips = static_cast<double>(given->front());
    starts = has_condition ? ScalarOf(loop.input(1)) : 1.0;
  }

  bool has_condition;
  // Each is nothing if it is known only at run time.
  std::optional<double> trips;
  std::optional<double> starts;
};

Replacement LoopWithNoTrip(Match& m) {
  const Node& loop = m.root();
  const Limits limits(loop);
  if (limits.starts != 0.0 && limits.trips.value_or(1) > 0) return nullptr;
  std::vector<Value*> results(loop.num_outputs());
  for (const Lane& lane : ControlFlow::Of(loop)->lanes()) {
    const Value& output = loop.output(*lane.output);
    if (!output.has_uses()) continue;
    // Runtimes disagree on the shape of an empty stack.
    if (!lane.input || !CanStandFor(loop.input(*lane.input), output)) return nullptr;
    results[*lane.output] = &loop.input(*lane.input);
  }
  return results;
}

Replacement LoopWithOneTrip(Match& m) {
  Node& loop = m.root();
  const Block& body = loop.child();
  const Limits limits(loop);
  const bool stops = limits.has_condition && ScalarOf(body.result(0)) == 0.0;
  if (limits.starts != 1.0 || !(limits.trips == 1.0 || (limits.trips > 1.0 && stops)))
    return nullptr;
  const auto like = [&](const Value& argument, const Tensor& scalar) {
    return m.Constant(scalar.Reshaped(Shape(RankOf(argument).value_or(0), 1))).get();
  };
  std::vector<Value*> arguments = {like(body.argument(0), Tensor::Scalar<int64_t>(0)),
                                   like(body.argument(1), Tensor::Scalar(true))};
  const std::vector<Lane> lanes = ControlFlow::Of(loop)->lanes();
  for (const Lane& lane : lanes) {
    if (!lane.input) continue;
    arguments.push_back(&loop.input(*lane.input));
    if (!CanStandFor(*arguments.back(), body.argument(*lane.argument))) return nullptr;
  }
  const std::vector<Value*> yielded = SpliceBlock(loop, 0, arguments);
  std::vector<Value*> results(loop.num_outputs());
  for (const Lane& lane : lanes) {
    const Value& output = loop.output(*lane.output);
    Value* result = yielded[*lane.result];
    if (!output.has_uses()) continue;
    if (!CanStandFor(*result, output) || (!lane.input && result->type().has_tuple()))
      return nullptr;
    results[*lane.output] =
        lane.input ? result : Emit(m, kUnsqueeze, {result}, {{"axes", Shape{0}}}).get();
  }
  return results;
}

// Leaves the lane unused, for `dce` to remove.
Replacement LoopInvariant(Match& m) {
  const Node& loop = m.root();
  const Block& body = loop.child();
  for (const Lane& lane : ControlFlow::Of(loop)->lanes()) {
    if (!lane.input) continue;
    Value& initial = loop.input(*lane.input);
    Value& argument = body.argument(*lane.argument);
    const Value* next = &body.result(*lane.result);
    if (next != &argument && next != &initial) continue;
    for (Value* copy : {&argument, &loop.output(*lane.output)}) {
      if (copy->has_uses() && CanStandFor(initial, *copy)) copy->ReplaceAllUsesWith(initial);
    }
  }
  return Replacement::InPlace();
}

// Compares two blocks node by node.
class Twins {
 public:
  bool Match(const Block& a, const Block& b) {
    if (a.num_arguments() != b.num_arguments()) return false;
    for (Value& argument : a.arguments()) twin_.Set(argument, &b.argument(argument.index()));
    const Node* p = SkipConstants(a.first());
    const Node* q = SkipConstants(b.first());
    for (; p != nullptr && q != nullptr;
         p = SkipConstants(p->next()), q = SkipConstants(q->next())) {
      if (!Match(*p, *q)) return false;
    }
    return p == q && HaveSameInputs(a.boundary(), b.boundary());
  }

 private:
  static const Node* SkipConstants(const Node* node) {
    while (node != nullptr && node->num_outputs() == 1 && node->output().constant() != nullptr)
      node = node->next();
    return node;
  }

  bool Match(const Node& a, const Node& b) {
    if (&a.op() != &b.op() || a.num_outputs() != b.num_outputs() ||
        a.num_blocks() != b.num_blocks() || a.attributes().size() != b.attributes().size() ||
        !HaveSameInputs(a, b)) {
      return false;
    }
    for (const NamedAttribute& attribute : a.attributes()) {
      const Attribute* other = b.FindAttribute(attribute.name);
      if (other == nullptr || *other != attribute.value) return false;
    }
    for (size_t i = 0; i < a.num_blocks(); ++i) {
      if (a.child(i).label() != b.child(i).label() || !Match(a.child(i), b.child(i))) return false;
    }
    for (Value& output : a.outputs()) twin_.Set(output, &b.output(output.index()));
    return true;
  }

  bool HaveSameInputs(const Node& a, const Node& b) const {
    return std::ranges::equal(a.inputs(), b.inputs(), [&](Value* p, const Value* q) {
      return twin_(p) == q || (p != nullptr && q != nullptr && p->constant() != nullptr &&
                               q->constant() != nullptr && *p->constant() == *q->constant());
    });
  }

  ValueMap twin_;
};

Replacement IfWithEqualBranches(Match& m) {
  Node& branch = m.root();
  if (!Twins().Match(branch.child(0), branch.child(1))) return nullptr;
  std::vector<Value*> results = SpliceBlock(branch, 0, {});
  for (const Value& output : branch.outputs()) {
    if (!CanStandFor(*results[output.index()], output)) return nullptr;
  }
  return results;
}

// What an If's output is whichever branch runs, as a value outside it.
Value* CommonResult(Match& m, size_t index) {
  const Node& branch = m.root();
  Value& when_true = branch.child(0).result(index);
  const Value& when_false = branch.child(1).result(index);
  if (&when_true == &when_false) return &when_true;
  if (when_true.constant_tensor() == nullptr || when_false.constant_tensor() == nullptr)
    return nullptr;
  if (*when_true.constant() == *when_false.constant()) return m.Constant(*when_true.constant());
  const bool is_condition = ElementOf(when_true) == ElementType::kBool &&
                            ScalarOf(when_true) == 1.0 && ScalarOf(when_false) == 0.0 &&
                            SameShape(when_true.type(), branch.input().type()) &&
                            SameShape(when_false.type(), branch.input().type());
  return is_condition ? &branch.input() : nullptr;
}

// Leaves the output unused, for `dce` to remove.
Replacement IfPassthrough(Match& m) {
  for (Value& output : m.root().outputs()) {
    if (!output.has_uses() || !CanStandFor(m.root().child(0).result(output.index()), output))
      continue;
    if (Value* common = CommonResult(m, output.index())) output.ReplaceAllUsesWith(*common);
  }
  return Replacement::InPlace();
}

Replacement IfNot(Match& m) {
  Node& branch = m.root();
  Block& first = branch.child(0);
  Block& second = branch.child(1);
  const std::vector<Node*> first_nodes = first.nodes().ToVector();
  for (Node& node : second.nodes()) node.MoveBefore(first.boundary());
  for (Node* node : first_nodes) node->MoveBefore(second.boundary());
  const std::vector<Value*> first_results = first.results().ToVector();
  first.boundary().SetInputs(second.results().ToVector());
  second.boundary().SetInputs(first_results);
  branch.SetInput(0, m[x]);
  return Replacement::InPlace();
}

}  // namespace

void AddControlFlow(RuleSet& rules) {
  // Loop(0, _, x), Loop(_, false, x) -> x
  rules.Add("loop-no-trip", AnyOp(kLoop), LoopWithNoTrip);
  // Loop(1, true, x) -> its body on x
  rules.Add("loop-one-trip", AnyOp(kLoop), LoopWithOneTrip);
  // A carried value that no trip changes -> the initial one
  rules.Add("loop-invariant", AnyOp(kLoop), LoopInvariant);
  // If(_, body, the same body) -> body
  rules.Add("if-equal-branches", AnyOp(kIf), IfWithEqualBranches);
  // An output that is x in both branches -> x; true in one and false in the other -> the condition
  rules.Add("if-passthrough", AnyOp(kIf), IfPassthrough);
  // If(Not(x), a, b) -> If(x, b, a)
  rules.Add("if-not", Op(kIf, Op(kNot, x).OneUse()), IfNot);
}

}  // namespace tenon::onnx::rules

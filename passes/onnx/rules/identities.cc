// Algebra that is exact for every input: NaN, infinities, both zeros, and integers that wrap.

#include <utility>

#include "passes/onnx/rules/rule_support.h"

namespace tenon::onnx::rules {
namespace {

// ONNX Runtime compares only these integers with every operator.
bool IsWideInteger(const Value& value) {
  return ElementOf(value) == ElementType::kInt32 || ElementOf(value) == ElementType::kInt64;
}

void AddRepeats(RuleSet& rules) {
  // Neg(Neg(x)), Not(Not(x)), BitwiseNot(BitwiseNot(x)) -> x
  for (const OpName& op : {kNeg, kNot, kBitwiseNot}) {
    rules.Add("double-negation", Op(op, Op(op, x)), [](Match& m) { return m[x]; });
  }
  // Relu(Relu(x)) -> Relu(x); Floor(Round(x)) -> Round(x)
  const auto first = [](Match& m) { return m[inner]; };
  for (const OpName& op : {kRelu, kAbs, kSign}) {
    rules.Add("idempotent", Op(op, Op(op, x).As(inner)), first);
  }
  for (const OpName& op : {kFloor, kCeil, kRound}) {
    rules.Add("idempotent", Op(op, AnyOpOf({kFloor, kCeil, kRound}).As(inner)), first);
  }
  // And(x, x), Or(x, x), Max(x, x), Min(x, x) -> x
  for (const OpName& op : {kAnd, kOr, kMax, kMin, kBitwiseAnd, kBitwiseOr}) {
    rules.Add("same-operands", Op(op, x, x), [](Match& m) { return m[x]; });
  }
}

void AddNegations(RuleSet& rules) {
  // Abs(Neg(x)) -> Abs(x)
  rules.Add("abs-of-neg", Op(kAbs, Op(kNeg, x)), [](Match& m) { return m.Emit(kAbs, {m[x]}); });
  // x + Neg(y) -> x - y; x - Neg(y) -> x + y
  rules.Add("add-neg", Op(kAdd, x, Op(kNeg, y).OneUse()),
            [](Match& m) { return m.Emit(kSub, {m[x], m[y]}); });
  rules.Add("add-neg", Op(kSub, x, Op(kNeg, y).OneUse()),
            [](Match& m) { return m.Emit(kAdd, {m[x], m[y]}); });
}

void AddComparisons(RuleSet& rules) {
  // Not(x < y) -> x >= y, for integers: a NaN fails both
  for (const auto& pair : {std::pair(kLess, kGreaterOrEqual), std::pair(kGreater, kLessOrEqual),
                           std::pair(kGreaterOrEqual, kLess), std::pair(kLessOrEqual, kGreater)}) {
    rules.Add("not-comparison", Op(kNot, Op(pair.first, x, y).OneUse()),
              [opposite = pair.second](Match& m) -> Replacement {
                if (!IsWideInteger(*m[x]) || !HasOperator(m.graph(), opposite)) return nullptr;
                return m.Emit(opposite, {m[x], m[y]});
              });
  }
  // x < y or x == y -> x <= y
  for (const auto& pair : {std::pair(kLess, kLessOrEqual), std::pair(kGreater, kGreaterOrEqual)}) {
    rules.Add("or-equal", Op(kOr, Op(pair.first, x, y), Op(kEqual, x, y)),
              [both = pair.second](Match& m) -> Replacement {
                const bool runs = IsWideInteger(*m[x]) || IsIeeeFloat(ElementOf(*m[x]));
                if (!runs || !HasOperator(m.graph(), both)) return nullptr;
                return m.Emit(both, {m[x], m[y]});
              });
  }
}

void AddWhere(RuleSet& rules) {
  // Where(true, x, y) -> x; Where(false, x, y) -> y
  rules.Add("where-decided", Op(kWhere, Const(c), x, y), [](Match& m) -> Replacement {
    const auto condition = SplatOf(*m[c]);
    if (!condition) return nullptr;
    Value& taken = *m[*condition != 0 ? x : y];
    const Value& other = *m[*condition != 0 ? y : x];
    return BroadcastsInto(*m[c], taken) && BroadcastsInto(other, taken) ? &taken : nullptr;
  });
  // Where(z, x, x) -> x
  rules.Add("where-same", Op(kWhere, z, x, x),
            [](Match& m) { return BroadcastsInto(*m[z], *m[x]) ? m[x] : nullptr; });
  // Where(Not(z), x, y) -> Where(z, y, x)
  rules.Add("where-not", Op(kWhere, Op(kNot, z), x, y),
            [](Match& m) { return m.Emit(kWhere, {m[z], m[y], m[x]}); });
}

}  // namespace

void AddIdentities(RuleSet& rules) {
  AddRepeats(rules);
  AddNegations(rules);
  AddComparisons(rules);
  AddWhere(rules);
}

}  // namespace tenon::onnx::rules

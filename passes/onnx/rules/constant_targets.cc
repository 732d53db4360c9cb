// Sizes that are computed at run time, where a constant does the same for every input.

#include <algorithm>
#include <limits>

#include "passes/onnx/rules/rule_support.h"

namespace tenon::onnx::rules {
namespace {

bool IsComputed(const Value& value) { return value.constant() == nullptr; }

// In the new target a 0 copies a size, and a -1 takes what is left, which is defined only if no
// other size is 0. A -1 of the old target stays: the node then still proves the others positive.
std::optional<Shape> ReshapeTarget(const ShapeFacts& facts, const Node& reshape) {
  const Dims to = DimsOf(reshape.output());
  const Dims from = RankOf(reshape.input()) ? DimsOf(reshape.input()) : Dims();
  const Contents old = facts.contents(reshape.input(1)).value_or(Contents(to.size()));
  if (old.size() != to.size()) return std::nullopt;
  const bool copied_zeros = reshape.IntOr("allowzero", 0) == 0;

  Shape target;
  for (size_t i = 0; i < to.size(); ++i) {
    if (to[i].is_number() && to[i].number() > 0) {
      target.push_back(to[i].number());
    } else {
      const bool is_copy = (i < from.size() && from[i] == to[i]) || (copied_zeros && old[i] == 0);
      target.push_back(is_copy ? 0 : -1);
    }
  }
  const auto open = std::ranges::count(target, -1);
  const auto wildcard = static_cast<size_t>(std::ranges::find(old, Dim(-1)) - old.begin());
  const bool had_wildcard = wildcard < old.size();
  if (open == 0 && had_wildcard && std::ranges::count(target, 0) > 0) target[wildcard] = -1;
  if (open != 1) return open == 0 ? std::optional(target) : std::nullopt;
  for (size_t i = 0; i < to.size(); ++i) {
    const bool was_required = had_wildcard && i != wildcard;
    if (target[i] == 0 && !was_required && !facts.IsPositive(to[i])) return std::nullopt;
  }
  return target;
}

Replacement ConstantReshape(Match& m) {
  const Node& reshape = m.root();
  if (!RankOf(reshape.output())) return nullptr;
  if (const auto target = ReshapeTarget(m.facts(), reshape)) {
    return Emit(m, kReshape, {m[x]}, {{"shape", *target}});
  }
  return Reshaped(m, m.facts(), *m[x], DimsOf(reshape.output()));
}

Replacement ConstantExpand(Match& m) {
  if (!RankOf(*m[x]) || !RankOf(m.root().output())) return nullptr;
  const Dims to = DimsOf(m.root().output());
  Dims from = DimsOf(*m[x]);
  if (from.size() > to.size()) return nullptr;
  from.insert(from.begin(), to.size() - from.size(), Dim(1));
  if (from == to) return Reshaped(m, m.facts(), *m[x], to);
  if (!IsComputed(*m[y])) return nullptr;
  Shape target;
  for (size_t i = 0; i < to.size(); ++i) {
    if (!to[i].is_number() && from[i] != to[i]) return nullptr;
    target.push_back(to[i].is_number() ? to[i].number() : 1);
  }
  return m.Emit(kExpand, {m[x], m.Constant(Tensor::Vector(target))});
}

// The steps of a Slice, if all are known and go forward.
bool StepsForward(const Node& slice) {
  const auto steps = GetInts(slice, "steps").Or({});
  return steps && std::ranges::all_of(*steps, [](int64_t step) { return step > 0; });
}

// A bound that is the size itself, or a fixed distance before it.
std::optional<int64_t> ConstantBound(const ShapeFacts& facts, Dim bound, Dim size) {
  if (bound.is_number()) return bound.number();
  if (ProvablyLessEqual(size, bound)) return std::numeric_limits<int64_t>::max();
  const Dim distance = bound - size;
  // A negative bound would already count from the back.
  if (!distance.is_number() || !facts.IsPositive(bound + 1)) return std::nullopt;
  return distance.number();
}

Replacement ConstantSlice(Match& m) {
  Node& slice = m.root();
  if (!RankOf(slice.input()) || !StepsForward(slice)) return nullptr;
  const Argument<Shape> axes = GetInts(slice, "axes");
  if (axes.is_dynamic()) return nullptr;
  for (const size_t operand : {1, 2}) {
    const Value* old = slice.optional_input(operand);
    if (old == nullptr || !IsComputed(*old) || ElementOf(*old) != ElementType::kInt64) continue;
    const std::optional<Contents> bounds = m.facts().contents(*old);
    if (!bounds || (axes.value && axes.value->size() != bounds->size())) continue;
    Shape constants;
    for (int64_t i = 0; i < std::ssize(*bounds); ++i) {
      const auto axis = FrontAxis(axes.value ? (*axes.value)[i] : i, RankOf(slice.input()));
      if (!axis) break;
      const auto bound = ConstantBound(m.facts(), (*bounds)[i], slice.input().type().dim(*axis));
      if (bound) constants.push_back(*bound);
    }
    if (constants.size() != bounds->size()) continue;
    slice.SetInput(operand, m.Constant(Tensor::Vector(constants)));
  }
  return Replacement::InPlace();
}

// Gather(x, Range(0, n, 1)), where n is the size of the axis.
Replacement GatherAll(Match& m) {
  const auto axis = AxisOf(m.root());
  const bool counts_up = ScalarOf(*m[y]) == 0 && ScalarOf(*m[z]) == 1;
  return axis && counts_up && SameShape(m[x]->type(), m.root().output().type()) ? m[x] : nullptr;
}

}  // namespace

void AddConstantTargets(RuleSet& rules) {
  // Reshape(x: [b,s,128], Concat(b, s, 4, 32)) -> Reshape(x, [0,0,4,32])
  rules.Add("constant-reshape", Op(kReshape, x, Pattern(y).Where(IsComputed)), ConstantReshape);
  // Expand(x: [b,1,s], Concat(b, 2, s)) -> Expand(x, [1,2,1]); x if it has that shape
  rules.Add("constant-expand", Op(kExpand, x, y), ConstantExpand);
  // Slice(x) that has the shape of x and does not reverse it -> x
  rules.Add("whole-slice", Op(kSlice, x, Rest()), [](Match& m) {
    return SameShape(m[x]->type(), m.root().output().type()) && StepsForward(m.root()) ? m[x]
                                                                                       : nullptr;
  });
  // Slice(x: [n], 1, n) -> Slice(x, 1, INT64_MAX)
  rules.Add("constant-slice", AnyOp(kSlice), ConstantSlice);
  // Gather(x: [n], Range(0, n, 1)) -> x
  rules.Add("whole-gather", Op(kGather, x, Op(kRange, y, inner, z)), GatherAll);
}

}  // namespace tenon::onnx::rules

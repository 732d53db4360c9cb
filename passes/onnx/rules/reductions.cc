// Reductions, and the nodes around them that they can replace.

#include <algorithm>

#include "passes/onnx/rules/rule_support.h"

namespace tenon::onnx::rules {
namespace {

// Runtimes are quick only on axes that lie side by side.
bool AreNeighbours(const Shape& axes) { return axes.back() - axes.front() + 1 == std::ssize(axes); }

// Whether ONNX Runtime's largest or least float heeds a NaN depends on the order of the elements.
bool MayReorder(const Node& reduce) {
  return !IsAnyOf(reduce, {kReduceMax, kReduceMin}) || IsInteger(ElementOf(reduce.input()));
}

// Of an empty tensor, ONNX Runtime ignores a negative axis, and `noop_with_empty_axes`.
bool RuntimesAgreeOnAxes(const Match& m, const Node& reduce) {
  const Shape given = GetInts(reduce, "axes").value.value_or(Shape());
  const bool is_plain =
      given.empty() ? reduce.IntOr("noop_with_empty_axes", 0) == 0 : std::ranges::min(given) >= 0;
  return is_plain || std::ranges::all_of(DimsOf(reduce.input()),
                                         [&](Dim size) { return m.facts().IsPositive(size); });
}

Operand Reduce(Match& m, const OpName& op, Value& input, const Shape& axes, bool keeps_dims) {
  return Emit(m, op, {input}, {{"axes", axes}, {"keepdims", keeps_dims ? 1 : 0}});
}

Replacement ReduceChain(Match& m) {
  const Node& first = m.node(inner);
  const auto early = ReducedAxes(first);
  const auto late = ReducedAxes(m.root());
  if (!early || !late || early->empty() || KeepsDims(first) != KeepsDims(m.root())) return nullptr;
  if (!RuntimesAgreeOnAxes(m, first) || !RuntimesAgreeOnAxes(m, m.root())) return nullptr;
  // The mean of integers is rounded at each step.
  if (first.Is(kReduceMean) && !IsFloat(ElementOf(first.input()))) return nullptr;
  Shape axes;
  if (KeepsDims(first)) {
    std::ranges::set_union(*early, *late, std::back_inserter(axes));
  } else {
    axes = MergeAxes(*early, *late);
  }
  if (!AreNeighbours(axes) || !MayReorder(first)) return nullptr;
  return Reduce(m, first.name(), first.input(), axes, KeepsDims(first));
}

Replacement ReduceThenReshape(Match& m) {
  const Node* reduce = m.root().input().producer();
  if (reduce == nullptr || !CountsAs(*reduce, Trait::kReducesNamedAxes) ||
      !reduce->output().has_one_use())
    return nullptr;
  const auto axes = ReducedAxes(*reduce);
  if (!axes || axes->empty() || !RankOf(m.root().output()) || !IsReshaping(m.root()))
    return nullptr;
  const bool keeps_dims = !KeepsDims(*reduce);
  Dims dims;
  for (int64_t axis = 0; axis < reduce->input().type().rank(); ++axis) {
    if (!std::ranges::binary_search(*axes, axis)) {
      dims.push_back(reduce->input().type().dim(axis));
    } else if (keeps_dims) {
      dims.emplace_back(1);
    }
  }
  if (dims != DimsOf(m.root().output())) return nullptr;
  if (reduce->name().domain().empty()) {
    return Reduce(m, reduce->name(), reduce->input(), *axes, keeps_dims);
  }
  // Another dialect's operator may have more that steers it.
  std::vector<NamedAttribute> attributes = {{"keepdims", keeps_dims ? 1 : 0}};
  std::ranges::copy_if(reduce->attributes(), std::back_inserter(attributes),
                       [](const NamedAttribute& other) { return other.name != "keepdims"; });
  return m.Emit(reduce->name(), reduce->inputs(), attributes);
}

Replacement ReduceAfterTranspose(Match& m) {
  const Node& reduce = m.root();
  const auto permutation = PermutationOf(m.node(inner));
  auto axes = ReducedAxes(reduce);
  if (!permutation || !axes || axes->empty() || KeepsDims(reduce) ||
      !RuntimesAgreeOnAxes(m, reduce))
    return nullptr;
  for (int64_t& axis : *axes) axis = permutation->at(axis);
  std::ranges::sort(*axes);
  Shape kept = *permutation;
  std::erase_if(kept, [&](int64_t axis) { return std::ranges::binary_search(*axes, axis); });
  if (!std::ranges::is_sorted(kept) || !AreNeighbours(*axes) || !MayReorder(reduce)) return nullptr;
  return Reduce(m, reduce.name(), *m[x], *axes, false);
}

// The number of elements that go into each result, if it is known.
std::optional<int64_t> CountReduced(const Node& reduce) {
  const auto axes = ReducedAxes(reduce);
  if (!axes) return std::nullopt;
  Shape sizes;
  for (const int64_t axis : *axes) sizes.push_back(StaticSize(reduce.input(), axis).value_or(-1));
  return CountElements(sizes);
}

Replacement OneElement(Match& m) {
  const Node& reduce = m.root();
  if (CountReduced(reduce) != 1 || !RuntimesAgreeOnAxes(m, reduce)) return nullptr;
  const Shape axes = *ReducedAxes(reduce);
  if (KeepsDims(reduce) || axes.empty()) return reduce.input();
  return Emit(m, kSqueeze, {reduce.input()}, {{"axes", axes}});
}

}  // namespace

void AddReductions(RuleSet& rules) {
  // ReduceMax(x) over axes of size 1 -> x, or Squeeze(x). A sum may start from +0, and so lose a
  // -0.
  rules.Add("reduce-one-element", AnyOpOf({kReduceMax, kReduceMin, kReduceProd}), OneElement);
  rules.Add("reduce-one-element", AnyOpOf({kReduceSum, kReduceMean}), OneElement)
      .Inexact(Deviation::kNearZero);
  // ReduceSum(ReduceSum(x)) -> ReduceSum(x), likewise the mean, the largest and the least
  for (const OpName& op : {kReduceSum, kReduceMean, kReduceMax, kReduceMin}) {
    rules.Add("reduce-chain", Op(op, AnyOp(op).As(inner).OneUse(), Rest()), ReduceChain).Inexact();
  }
  // Squeeze(ReduceSum(x, keepdims=1)) -> ReduceSum(x, keepdims=0), and the reverse
  rules.Add("reduce-keepdims", Reshaping(), ReduceThenReshape);
  // ReduceSum(Transpose(x)) -> ReduceSum(x), if the axes that remain are in order
  for (const OpName& op : {kReduceSum, kReduceMean, kReduceMax, kReduceMin}) {
    rules
        .Add("reduce-transposed", Op(op, Op(kTranspose, x).As(inner).OneUse(), Rest()),
             ReduceAfterTranspose)
        .Inexact();
  }
  // ReduceSum(x) / count -> ReduceMean(x)
  rules
      .Add("sum-to-mean", Op(kDiv, AnyOp(kReduceSum).As(inner).OneUse(), Const(c)),
           [](Match& m) -> Replacement {
             const Node& sum = m.node(inner);
             const int64_t count = CountReduced(sum).value_or(0);
             // A sum of float16 overflows where a mean does not.
             const ElementType type = ElementOf(*m[c]);
             if (type != ElementType::kFloat32 && type != ElementType::kFloat64) return nullptr;
             if (count < 2 || ScalarOf(*m[c]) != static_cast<double>(count) ||
                 !BroadcastsInto(*m[c], *m[inner]))
               return nullptr;
             const Shape axes = GetInts(sum, "axes").value.value_or(Shape());
             return Reduce(m, kReduceMean, sum.input(),
                           RuntimesAgreeOnAxes(m, sum) ? *ReducedAxes(sum) : axes, KeepsDims(sum));
           })
      .Inexact(Deviation::kLastBits);
}

}  // namespace tenon::onnx::rules

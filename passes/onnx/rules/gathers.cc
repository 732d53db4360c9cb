// Gather with constant indices.

#include "passes/onnx/rules/pieces.h"

namespace tenon::onnx::rules {
namespace {

// Gather, with the indices in the shape that gives the result `dims`. Null if the axes before and
// after them would change, or the shape of the indices is not known.
Operand GatherAs(Match& m, Value& source, int64_t axis, const Shape& indices, const Dims& dims) {
  const Dims from = DimsOf(source);
  const int64_t after = std::ssize(from) - axis - 1;
  if (std::ssize(dims) < axis + after ||
      !std::equal(from.begin(), from.begin() + axis, dims.begin()) ||
      !std::equal(from.end() - after, from.end(), dims.end() - after)) {
    return nullptr;
  }
  Shape shape;
  for (auto size = dims.begin() + axis; size != dims.end() - after; ++size) {
    shape.push_back(size->is_number() ? size->number() : -1);
  }
  if (CountElements(shape) != std::ssize(indices)) return nullptr;
  return m.Emit(kGather, {source, m.Constant(Tensor::Of(shape, indices))}, {{"axis", axis}});
}

Replacement GatherThenReshape(Match& m) {
  const Node& taker = m.node(inner);
  if (!IsReshaping(m.root()) || !RankOf(m.root().output()) || !RankOf(taker.input()))
    return nullptr;
  // Sizes are taken from a Shape by rules of their own.
  if (m.facts().contents(taker.input())) return nullptr;
  const Dims dims = DimsOf(m.root().output());
  if (taker.Is(kGather)) {
    const auto axis = AxisOf(taker);
    const auto indices = IntsOf(taker.input(1));
    return axis && indices ? GatherAs(m, taker.input(), *axis, *indices, dims) : nullptr;
  }
  const auto piece = PieceOf(*m[inner]);
  if (!piece || piece->end != piece->begin + 1) return nullptr;
  return GatherAs(m, taker.input(), piece->axis, {piece->begin}, dims);
}

Replacement GatherChain(Match& m) {
  const auto early = IntsOf(m.node(inner).input(1));
  auto indices = IndicesOf(m.root());
  if (!early || !indices || RankOf(m.node(inner).input(1)) != 1 ||
      AxisOf(m.node(inner)) != AxisOf(m.root()))
    return nullptr;
  for (int64_t& index : *indices) index = early->at(index);
  return EmitLike(m, m.root(), {m[x], m.Constant(Tensor::Of(m.tensor(c).shape(), *indices))});
}

}  // namespace

void AddGathers(RuleSet& rules) {
  // Gather(x, [0, 1, 2]) of all of x -> x; Gather(x, 0) on an axis of size 1 -> Squeeze(x)
  rules.Add("gather-all", Op(kGather, x, Const(c)), [](Match& m) -> Replacement {
    const auto piece = PieceOf(m.root().output());
    if (!piece || piece->begin != 0 || piece->end != StaticSize(*m[x], piece->axis)) return nullptr;
    return piece->drops_axis ? Emit(m, kSqueeze, {m[x]}, {{"axes", Shape{piece->axis}}}) : m[x];
  });
  // Gather(Gather(x, a), b) on one axis -> Gather(x, a[b])
  rules.Add("gather-chain", Op(kGather, Op(kGather, x, Const(y)).As(inner).OneUse(), Const(c)),
            GatherChain);
  // Squeeze(Gather(x, [i])), Squeeze(x[i:i+1]) -> Gather(x, i); Unsqueeze(Gather(x, i)) ->
  // Gather(x, [i])
  rules.Add("gather-reshape",
            Op(Trait::kReshapes, AnyOpOf({kGather, kSlice}).As(inner).OneUse(), Rest()),
            GatherThenReshape);
}

}  // namespace tenon::onnx::rules

#include "passes/onnx/attention/heads.h"

#include <algorithm>
#include <cmath>

#include "passes/onnx/rules/pieces.h"

namespace tenon::onnx::rules {
namespace {

// Longer than any chain of views that an exporter writes.
constexpr int kMostViews = 24;

// The operand of a Mul or Div by a positive constant, and the factor.
std::optional<std::pair<Value*, double>> Unscaled(const Node& node) {
  for (const size_t side : {0, 1}) {
    if (!node.Is(kMul) && !(node.Is(kDiv) && side == 0)) continue;
    const auto constant = ScalarOf(node.input(1 - side));
    if (constant > 0 && std::isfinite(*constant) &&
        BroadcastsInto(node.input(1 - side), node.input(side))) {
      return std::pair(&node.input(side), node.Is(kMul) ? *constant : 1 / *constant);
    }
  }
  return std::nullopt;
}

// Gather(x, [0, 0, 1, 1]) or Expand(x) along the heads.
bool RepeatsInPlace(const Node& node, int64_t axis) {
  const auto groups = RankOf(node.input()) == 4 ? StaticSize(node.input(), axis) : std::nullopt;
  if (groups < 1) return false;
  if (node.Is(kExpand)) {
    Dims dims = DimsOf(node.output());
    dims[axis] = 1;
    return dims == DimsOf(node.input());
  }
  const Shape indices = IndicesOf(node).value_or(Shape());
  if (indices.empty() || AxisOf(node) != axis || std::ssize(indices) % *groups != 0) return false;
  for (int64_t i = 0; i < std::ssize(indices); ++i) {
    if (indices[i] != i / (std::ssize(indices) / *groups)) return false;
  }
  return true;
}

// PyTorch transposes K as Reshape(Transpose(Reshape(k, [-1, keys, width])), [.., width, keys]).
// Given the outer Reshape, this finds the inner one.
Node* ReshapeBeforeSwap(const Node& outer) {
  const Node* swap = outer.input().ProducedBy(kTranspose);
  if (swap == nullptr || PermutationOf(*swap) != Shape{0, 2, 1} || !RankOf(outer.input())) {
    return nullptr;
  }
  const Dims flat = DimsOf(outer.input());
  const Dims dims = DimsOf(outer.output());
  return flat[1] == dims[2] && flat[2] == dims[3] ? swap->input().ProducedBy(kReshape) : nullptr;
}

// Sizes that a Reshape from `from` to `to` has on both sides, given that it keeps their product.
std::optional<Dims> KeptSizes(const Dims& from, const Dims& to) {
  if (CoversSizes(from, to)) return to;
  int differing = 0;
  for (size_t axis = 0; axis < from.size(); ++axis) differing += from[axis] != to[axis] ? 1 : 0;
  return differing == 1 ? std::optional(from) : std::nullopt;
}

}  // namespace

Heads HeadsOf(Oriented operand, Shaper& shaper, double* scale) {
  const int64_t rank = std::ssize(operand.order);
  for (int i = 0; i < kMostViews && RankOf(*operand.value) == rank; ++i) {
    const Node* node = operand.value->producer();
    if (node == nullptr) break;
    if (const auto permutation = PermutationOf(*node); permutation && RankOf(node->input())) {
      operand = {&node->input(), Compose(*permutation, operand.order)};
    } else if (const auto unscaled = scale != nullptr ? Unscaled(*node) : std::nullopt) {
      operand.value = unscaled->first;
      *scale *= unscaled->second;
    } else {
      break;
    }
  }
  const Sized source = shaper.WithRank(Sized(*operand.value), rank);
  return {source, operand.order, Permuted(source.dims, operand.order)};
}

std::optional<Heads> BeforeRepeating(const Heads& heads, Shaper& shaper, const ShapeFacts& facts) {
  const Node* merge = heads.source.value->producer();
  if (merge == nullptr || heads.source.rank() != 4) return std::nullopt;
  Shape order = heads.order;
  if (IsAnyOf(*merge, {kGather, kExpand}) && RepeatsInPlace(*merge, order[1])) {
    return HeadsOf({&merge->input(), order}, shaper);
  }
  if (!merge->Is(kReshape)) return std::nullopt;
  shaper.LearnElements(merge->input(1));
  Dims merged = heads.source.dims;
  if (const Node* inner = ReshapeBeforeSwap(*merge)) {
    merge = inner;
    std::swap(merged[2], merged[3]);
    order = Compose({0, 1, 3, 2}, order);
  }

  // [.., groups, 1, ..] -> [.., groups, copies, ..] -> [.., groups * copies, ..]
  const Node* repeat = merge->input().producer();
  if (repeat == nullptr || !IsAnyOf(*repeat, {kExpand, kTile}) || RankOf(repeat->input()) != 5 ||
      RankOf(repeat->output()) != 5) {
    return std::nullopt;
  }
  const int64_t axis = order[1];
  Dims narrow = DimsOf(repeat->input());
  Dims wide = DimsOf(repeat->output());
  if (narrow[axis + 1] != 1 || !wide[axis].is_number() || !merged[axis].is_number() ||
      wide[axis] * wide[axis + 1] != merged[axis]) {
    return std::nullopt;
  }
  narrow.erase(narrow.begin() + axis + 1);
  wide.erase(wide.begin() + axis + 1);
  merged[axis] = wide[axis];
  const auto dims = KeptSizes(wide, merged);
  if (!dims || (repeat->Is(kTile) && narrow != wide)) return std::nullopt;

  const Node* unsqueeze = repeat->input().producer();
  const bool is_view = unsqueeze != nullptr && IsReshaping(*unsqueeze) &&
                       RankOf(unsqueeze->input()) && DimsOf(unsqueeze->input()) == narrow;
  Heads groups = is_view ? HeadsOf({&unsqueeze->input(), order}, shaper)
                         : Heads{shaper.Squeeze(Sized(repeat->input()), axis + 1), order, {}};
  groups.dims = Permuted(*dims, order);
  shaper.Learn(groups.source);
  if (Contents target = facts.contents(repeat->input(1)).value_or(Contents());
      repeat->Is(kExpand) && target.size() == 5) {
    shaper.LearnElements(repeat->input(1));
    target.erase(target.begin() + axis + 1);
    for (size_t i = 0; i < target.size(); ++i) shaper.Common(narrow[i], target[i]);
  }
  const bool is_known = std::ranges::all_of(*dims, [&](Dim size) { return shaper.Knows(size); });
  return is_known ? std::optional(groups) : std::nullopt;
}

const Value* TokensOf(const Value& operand) {
  const Value* value = &operand;
  for (int i = 0; i < kMostViews && value->producer() != nullptr; ++i) {
    const Node& node = *value->producer();
    if (IsAnyOf(node, {kMatMul, kGemm, kConv})) {
      if (node.input(1).constant() == nullptr) return nullptr;
      // Each of Q, K and V may have its own flat view of the tokens.
      const Node* view = node.input(0).producer();
      return view != nullptr && IsReshaping(*view) ? &view->input() : &node.input(0);
    }
    if (IsAnyOf(node, {kAdd, kMul}) && node.input(0).constant() != nullptr) {
      value = &node.input(1);
    } else if (IsAnyOf(node, {kAdd, kMul, kDiv, kGather})
                   ? node.input(1).constant() != nullptr
                   : IsReshaping(node) || IsAnyOf(node, {kTranspose, kExpand, kTile, kSplit, kSlice,
                                                         kCast, kRotaryEmbedding, kRMSNormalization,
                                                         kLayerNormalization})) {
      value = &node.input(0);
    } else {
      break;
    }
  }
  return nullptr;
}

}  // namespace tenon::onnx::rules

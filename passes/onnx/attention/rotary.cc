// A rotary embedding has many spellings, so this reads what each position of the last axis holds:
//
//   y[i] = x[i] * cos[k] - x[j] * sin[k]     for the k-th pair (i, j), which is (k, k + half)
//   y[j] = x[j] * cos[k] + x[i] * sin[k]     or, interleaved, (2k, 2k + 1)
//   y[n] = x[n]                              after the pairs

#include <algorithm>
#include <array>
#include <numeric>

#include "passes/onnx/attention/fuse_attention.h"
#include "passes/onnx/attention/lanes.h"
#include "passes/onnx/attention/shaper.h"
#include "passes/onnx/rules/pieces.h"

namespace tenon::onnx::rules {
namespace {

// Bounds the work on one node. Below the first, an axis is more likely one pair than a head.
constexpr int64_t kNarrowestHead = 4;
constexpr int64_t kWidestHead = 1024;

// One factor of a product as far back as it goes, and the other, which carries the sign.
struct LaneTerm {
  Lane data;
  Lane factor;
};

// If the lane is a sum of two products: each of them, read in both ways.
std::vector<LaneTerm> TermsOfLane(const Lane& lane, const Node& root, PassContext& pass) {
  const Node* sum = lane.value->producer();
  if (sum == nullptr || !IsAnyOf(*sum, {kAdd, kSub}) ||
      (sum != &root && !lane.value->has_one_use())) {
    return {};
  }
  std::vector<LaneTerm> terms;
  for (const size_t side : {0, 1}) {
    const auto operand = OperandLane(sum->input(side), lane);
    if (!operand) return {};
    const Lane product = SourceOf(*operand, pass);
    const Node* mul = product.value->ProducedBy(kMul);
    if (mul == nullptr || &mul->block() != &root.block()) return {};
    const bool is_negated = (lane.is_negated != product.is_negated) != (side == 1 && sum->Is(kSub));
    for (const size_t which : {0, 1}) {
      const auto data = OperandLane(mul->input(which), product);
      const auto factor = OperandLane(mul->input(1 - which), product);
      if (!data || !factor) return {};
      LaneTerm& term = terms.emplace_back(LaneTerm{SourceOf(*data, pass), *factor});
      term.factor.is_negated = is_negated != term.data.is_negated;
    }
  }
  return terms;
}

struct Rotation {
  // The first lane of x.
  Lane start;
  bool is_interleaved = false;
  // For each pair.
  std::vector<Lane> cos;
  std::vector<Lane> sin;
};

// The rotation of the lanes from `start` on, in which the first one's partner is `distance` away.
std::optional<Rotation> RotationFrom(const Lane& start, int64_t distance, Node& root,
                                     PassContext& pass) {
  const auto is_at = [&](const Lane& lane, int64_t i) {
    return lane.value == start.value && lane.index.size() == start.index.size() &&
           lane.position() == start.position() + i;
  };
  Rotation rotation{start, distance == 1, {}, {}};
  const int64_t width = *StaticSize(root.output(), -1);
  int64_t rotated = 0;
  for (int64_t i = 0; i < width; ++i) {
    const Lane lane = SourceOf({&root.output(), {i}}, pass);
    if (is_at(lane, i) && !lane.is_negated) continue;
    const std::vector<LaneTerm> terms = TermsOfLane(lane, root, pass);
    const bool is_first = rotation.is_interleaved ? i % 2 == 0 : i < distance;
    const int64_t partner = is_first ? i + distance : i - distance;
    const auto own = std::ranges::find_if(terms, [&](auto& t) { return is_at(t.data, i); });
    const auto other = std::ranges::find_if(terms, [&](auto& t) { return is_at(t.data, partner); });
    if (i != rotated++ || own == terms.end() || other == terms.end() ||
        (own - terms.begin()) / 2 == (other - terms.begin()) / 2) {
      return std::nullopt;
    }
    if (is_first) {
      rotation.cos.push_back(own->factor);
      rotation.sin.push_back(other->factor);
      rotation.sin.back().is_negated = !other->factor.is_negated;
      continue;
    }
    const size_t pair = rotation.is_interleaved ? i / 2 : partner;
    if (pair >= rotation.cos.size() || !SameElements(own->factor, rotation.cos[pair], pass) ||
        !SameElements(other->factor, rotation.sin[pair], pass)) {
      return std::nullopt;
    }
  }
  if (rotated != 2 * std::ssize(rotation.cos)) return std::nullopt;
  return rotation;
}

std::optional<Rotation> FindRotation(Node& root, PassContext& pass) {
  const Value& y = root.output();
  const int64_t width = StaticSize(y, -1).value_or(0);
  if (width < kNarrowestHead || width > kWidestHead || (RankOf(y) != 3 && RankOf(y) != 4) ||
      !RunsAsFloat32(ElementOf(y))) {
    return std::nullopt;
  }
  const std::vector<LaneTerm> terms =
      TermsOfLane(SourceOf({&root.output(), {0}}, pass), root, pass);
  for (const LaneTerm& own : terms) {
    for (const LaneTerm& other : terms) {
      if (own.data.value != other.data.value || own.data.outer_rank() != *RankOf(y) - 1) continue;
      const int64_t distance = other.data.position() - own.data.position();
      if (distance < 1) continue;
      if (auto rotation = RotationFrom(own.data, distance, root, pass)) return rotation;
    }
  }
  return std::nullopt;
}

// The lanes of the first one's value at these positions, along one last axis.
Sized TakeLanes(const Lane& first, const Shape& positions, Shaper& shaper) {
  const int64_t axis = first.outer_rank();
  Dims dims = DimsOf(*first.value);
  dims.resize(axis);
  dims.emplace_back(first.count());
  Sized taken = shaper.Reshape(Sized(*first.value), dims);
  const auto skips = [](int64_t a, int64_t b) { return b != a + 1; };
  Builder& builder = shaper.builder();
  if (std::ranges::adjacent_find(positions, skips) != positions.end()) {
    Value& indices = builder.Constant(Tensor::Vector(positions));
    taken.value = builder.Emit(kGather, {taken.value, indices}, {{"axis", axis}}).get();
  } else if (std::ssize(positions) != first.count()) {
    const SliceRange range{axis, positions.front(), positions.back() + 1};
    taken.value = EmitSlice(builder, *taken.value, {&range, 1}).get();
  }
  taken.dims.back() = positions.size();
  return taken;
}

std::optional<Sized> TableOf(const std::vector<Lane>& lanes, Shaper& shaper) {
  const Lane& first = lanes.front();
  Shape positions;
  for (const Lane& lane : lanes) {
    if (lane.value != first.value || lane.index.size() != first.index.size() ||
        lane.is_negated != first.is_negated) {
      return std::nullopt;
    }
    positions.push_back(lane.position());
  }
  Sized table = TakeLanes(first, positions, shaper);
  if (first.is_negated) table.value = shaper.builder().Emit(kNeg, {table.value}).get();
  return table;
}

// From before its elements were repeated, if they then lie in one tensor.
std::optional<Sized> EarliestTable(const std::vector<Lane>& lanes, Shaper& shaper,
                                   PassContext& pass) {
  std::vector<Lane> sources;
  sources.reserve(lanes.size());
  for (const Lane& lane : lanes) sources.push_back(SourceOf(lane, pass));
  const auto table = TableOf(sources, shaper);
  return table ? table : TableOf(lanes, shaper);
}

// All have four axes. The tables have size 1 along the heads, which are axis 1 or 2.
std::optional<Sized> EmitRotation(Sized data, std::array<Sized, 2> tables, bool is_interleaved,
                                  Shaper& shaper) {
  const auto is_shared = [&](size_t axis) {
    return tables[0].dims[axis] == 1 && tables[1].dims[axis] == 1;
  };
  if (!is_shared(1) && !is_shared(2)) return std::nullopt;
  const int64_t head_axis = is_shared(1) ? 1 : 2;
  Dims dims = data.dims;
  shaper.Learn(data);
  for (const Sized& table : tables) {
    shaper.Learn(table);
    for (size_t axis = 0; axis < 3; ++axis)
      dims[axis] = shaper.Common(dims[axis], table.dims[axis]);
  }
  // ONNX Runtime's optimizer fails on what it knows to be empty here.
  if (std::ranges::count(dims, Dim(0)) > 0) return std::nullopt;
  const Dim heads = dims[head_axis];
  const Dim length = dims[3 - head_axis];
  const int64_t pairs = tables[0].dims.back().number();
  for (Sized& table : tables) {
    table = shaper.Expand(shaper.Squeeze(table, head_axis), {dims[0], length, pairs});
  }

  // With the heads in the last axis, a Transpose before it can meet one after it.
  const Shape swap{0, 2, 1, 3};
  const Node* producer = data.value->producer();
  const bool is_packed =
      heads.is_number() && (head_axis == 2 || (producer && PermutationOf(*producer) == swap));
  const Shape order = is_packed == (head_axis == 2) ? Shape{0, 1, 2, 3} : swap;
  data = shaper.Expand(shaper.Transpose(data, order), Permuted(dims, order));
  Sized result = is_packed ? shaper.Reshape(data, {dims[0], length, heads * dims[3]}) : data;
  result.value =
      shaper.builder()
          .Emit(
              kRotaryEmbedding, {result.value, tables[0].value, tables[1].value},
              {{"interleaved", is_interleaved ? Attribute(1) : Attribute()},
               {"num_heads", is_packed ? Attribute(heads.number()) : Attribute()},
               {"rotary_embedding_dim", dims[3] != 2 * pairs ? Attribute(2 * pairs) : Attribute()}})
          .get();
  return shaper.Transpose(shaper.Reshape(result, data.dims), order);
}

// Whether the root is the rotated part of a wider head, which is fused as a whole.
bool IsPartOfRotation(const Node& root, PassContext& pass) {
  if (!root.output().has_one_use()) return false;
  Node& user = root.output().uses().begin()->user();
  return user.Is(kConcat) && FindRotation(user, pass);
}

Replacement FuseRotation(Match& m) {
  const auto rotation = FindRotation(m.root(), m.pass());
  if (!rotation || IsPartOfRotation(m.root(), m.pass())) return nullptr;
  Shaper shaper(m, m.facts());
  const auto cos = EarliestTable(rotation->cos, shaper, m.pass());
  const auto sin = EarliestTable(rotation->sin, shaper, m.pass());
  if (!cos || !sin) return nullptr;
  Shape positions(*StaticSize(m.root().output(), -1));
  std::iota(positions.begin(), positions.end(), rotation->start.position());
  Sized data = TakeLanes(rotation->start, positions, shaper);
  const int64_t rank = data.rank();
  std::array<Sized, 2> tables{shaper.WithRank(*cos, rank), shaper.WithRank(*sin, rank)};
  // Of three axes, the first is the heads if they share the tables. Otherwise there is one head.
  const int64_t added = tables[0].dims[0] == 1 || tables[0].dims[1] == 1 ? 0 : 1;
  if (rank == 3) {
    data = shaper.Unsqueeze(data, added);
    for (Sized& table : tables) table = shaper.Unsqueeze(table, added);
  }
  const auto result = EmitRotation(data, tables, rotation->is_interleaved, shaper);
  if (!result || shaper.failed()) return nullptr;
  return rank == 3 ? shaper.Squeeze(*result, added).value : result->value;
}

}  // namespace

void AddRotaryFusions(RuleSet& rules) {
  // x * cos + Concat(-x2, x1) * sin -> RotaryEmbedding(x, cos, sin)
  rules.Add("rotary-embedding", AnyOpOf({kAdd, kSub, kConcat, kReshape}), FuseRotation).Inexact();
}

}  // namespace tenon::onnx::rules

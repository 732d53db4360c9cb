#include "passes/onnx/rules/pieces.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <numeric>
#include <tuple>

#include "tenon/pass/pass.h"

namespace tenon::onnx::rules {

std::optional<std::vector<SliceRange>> RangesOf(const Node& slice) {
  if (!slice.Is(kSlice) || slice.has_attribute_reference()) return std::nullopt;
  const auto starts = GetInts(slice, "starts").value;
  const auto ends = GetInts(slice, "ends").value;
  if (!starts || !ends) return std::nullopt;
  const size_t count = starts->size();
  Shape leading(count);
  std::iota(leading.begin(), leading.end(), 0);
  const auto axes = GetInts(slice, "axes").Or(leading);
  const auto steps = GetInts(slice, "steps").Or(Shape(count, 1));
  const auto rank = RankOf(slice.input());
  if (!steps || !FrontAxes(axes, rank) || ends->size() != count || axes->size() != count ||
      steps->size() != count) {
    return std::nullopt;
  }
  std::vector<SliceRange> ranges;
  for (size_t i = 0; i < count; ++i) {
    SliceRange range{*FrontAxis((*axes)[i], rank), (*starts)[i], (*ends)[i], (*steps)[i]};
    if (const auto size = StaticSize(slice.input(), range.axis); size && range.step > 0) {
      for (int64_t* bound : {&range.start, &range.end}) {
        *bound = std::clamp<int64_t>(*bound < 0 ? *bound + *size : *bound, 0, *size);
      }
    }
    ranges.push_back(range);
  }
  return ranges;
}

Operand EmitSlice(Builder& builder, Value& input, std::span<const SliceRange> ranges) {
  const auto column = [&](int64_t SliceRange::* field) {
    Shape values;
    for (const SliceRange& range : ranges) values.push_back(range.*field);
    return values;
  };
  const Shape steps = column(&SliceRange::step);
  return Emit(builder, kSlice, {input},
              {{"starts", column(&SliceRange::start)},
               {"ends", column(&SliceRange::end)},
               {"axes", column(&SliceRange::axis)},
               {"steps", steps == Shape(steps.size(), 1) ? Attribute() : Attribute(steps)}});
}

std::optional<Shape> IndicesOf(const Node& gather) {
  const auto axis = gather.Is(kGather) ? AxisOf(gather) : std::nullopt;
  const auto size = axis ? StaticSize(gather.input(), *axis) : std::nullopt;
  auto indices = size ? IntsOf(gather.input(1)) : std::nullopt;
  if (!indices) return std::nullopt;
  for (int64_t& index : *indices) {
    const auto front = NormalizeAxis(index, *size);
    if (!front) return std::nullopt;
    index = *front;
  }
  return indices;
}

std::optional<Shape> SizesAlong(std::span<Value* const> values, int64_t axis) {
  Shape sizes;
  int64_t total = 0;
  for (const Value* value : values) {
    const auto size = value != nullptr ? StaticSize(*value, axis) : std::nullopt;
    if (!size || __builtin_add_overflow(total, *size, &total)) return std::nullopt;
    sizes.push_back(*size);
  }
  return sizes;
}

namespace {

// Where each piece of a Split ends.
std::optional<Shape> PieceEnds(const Node& split, int64_t axis) {
  auto ends = SizesAlong(split.outputs().ToVector(), axis);
  if (ends) std::partial_sum(ends->begin(), ends->end(), ends->begin());
  return ends;
}

struct WideSplits {
  // All that the ends follow from, should a pass edit the node. An id is never used again.
  using Key = std::tuple<size_t, const NamedAttribute*, Type, const Value*, const Attribute*>;
  absl::flat_hash_map<uint32_t, std::pair<Key, std::optional<Shape>>> by_id;

  const std::optional<Shape>& EndsOf(const Node& split, int64_t axis) {
    const Value* sizes = split.optional_input(1);
    const Key key(split.num_outputs(), split.attributes().data(), split.input().type(), sizes,
                  sizes != nullptr ? sizes->constant() : nullptr);
    auto& entry = by_id[split.id()];
    if (entry.first != key) entry = {key, PieceEnds(split, axis)};
    return entry.second;
  }
};

std::optional<Piece> IfProper(const std::optional<Piece>& piece) {
  const bool is_proper =
      piece && piece->begin < piece->end && StaticSize(*piece->source, piece->axis);
  return is_proper ? piece : std::nullopt;
}

std::optional<Piece> AnyPieceOf(const Node& node) {
  if (auto ranges = RangesOf(node)) {
    if (ranges->size() != 1 || ranges->front().step != 1) return std::nullopt;
    return Piece{&node.input(), ranges->front().axis, ranges->front().start, ranges->front().end};
  }
  // Spares reading a long list of indices that go anywhere.
  const Tensor* list = node.Is(kGather) ? node.input(1).constant_tensor() : nullptr;
  if (list != nullptr && list->size() > 1 && IsInteger(list->element_type())) {
    const int64_t first = list->IntAt(0);
    const int64_t last = list->IntAt(list->size() - 1);
    if (first >= 0 && last >= 0 && last - first != list->size() - 1) return std::nullopt;
  }
  const auto indices = IndicesOf(node);
  if (!indices || indices->empty() || RankOf(node.input(1)) > 1) return std::nullopt;
  const auto skips = [](int64_t a, int64_t b) { return b != a + 1; };
  if (std::ranges::adjacent_find(*indices, skips) != indices->end()) return std::nullopt;
  return Piece{&node.input(), *AxisOf(node), indices->front(), indices->back() + 1,
               RankOf(node.input(1)) == 0};
}

}  // namespace

std::optional<Piece> PieceOf(const Value& value) {
  return value.producer() != nullptr ? IfProper(AnyPieceOf(*value.producer())) : std::nullopt;
}

std::optional<Piece> PieceOf(const Value& value, PassContext& pass) {
  const Node* split = value.ProducedBy(kSplit);
  if (split == nullptr) return PieceOf(value);
  const auto axis = AxisOf(*split);
  if (!axis) return std::nullopt;
  const auto between = [&](const std::optional<Shape>& ends) -> std::optional<Piece> {
    if (!ends) return std::nullopt;
    const size_t i = value.index();
    return IfProper(Piece{&split->input(), *axis, i > 0 ? (*ends)[i - 1] : 0, (*ends)[i]});
  };
  return split->num_outputs() <= kMostNarrowPieces
             ? between(PieceEnds(*split, *axis))
             : between(pass.shared<WideSplits>().EndsOf(*split, *axis));
}

Node& EmitSplit(Builder& builder, Value& input, int64_t axis, const Shape& sizes) {
  return Create(builder, kSplit, {input}, {{"axis", axis}, {"split", sizes}}, sizes.size());
}

}  // namespace tenon::onnx::rules

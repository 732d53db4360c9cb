#include "passes/onnx/attention/lanes.h"

#include <algorithm>

#include "passes/onnx/rules/pieces.h"

namespace tenon::onnx::rules {
namespace {

// How many nodes one search visits.
constexpr int kMostLaneSteps = 32;

// The sizes from the axis `first` on, if all are positive numbers.
std::optional<Shape> SizesFrom(const Value& value, int64_t first) {
  if (first < 0 || RankOf(value) < first) return std::nullopt;
  Shape sizes;
  for (const Dim size : value.type().dims().subspan(first)) {
    if (!size.is_number() || size.number() < 1) return std::nullopt;
    sizes.push_back(size.number());
  }
  return CountElements(sizes) ? std::optional(sizes) : std::nullopt;
}

std::optional<Lane> ThroughConcat(const Node& concat, Lane lane) {
  const int64_t axis = AxisOf(concat).value_or(-1);
  if (axis < lane.outer_rank() || concat.num_inputs() > kMostNarrowPieces) return std::nullopt;
  int64_t& at = lane.index[axis - lane.outer_rank()];
  for (Value* part : concat.inputs()) {
    const auto size = StaticSize(*part, axis);
    if (!size) break;
    lane.value = part;
    if (at < *size) return lane;
    at -= *size;
  }
  return std::nullopt;
}

std::optional<Lane> StepBack(Lane lane, PassContext& pass) {
  const Node* node = lane.value->producer();
  if (node == nullptr || node->has_attribute_reference()) return std::nullopt;
  if (node->Is(kConcat)) return ThroughConcat(*node, lane);
  if (!IsAnyOf(*node, {kNeg, kSlice, kSplit, kGather, kExpand, kTile}) && !IsReshaping(*node)) {
    return std::nullopt;
  }
  const int64_t first = lane.outer_rank();
  Value& input = node->input(0);
  const auto sizes = SizesFrom(input, first);
  if (!sizes) return std::nullopt;
  const bool keeps_outer =
      std::ranges::equal(input.type().dims().first(first), lane.value->type().dims().first(first));
  if (node->Is(kNeg)) {
    lane.is_negated = !lane.is_negated;
  } else if (node->Is(kSlice)) {
    const auto ranges = RangesOf(*node);
    if (!ranges) return std::nullopt;
    for (const SliceRange& range : *ranges) {
      if (range.axis < first || range.step < 1) return std::nullopt;
      lane.index[range.axis - first] = range.start + lane.index[range.axis - first] * range.step;
    }
  } else if (node->Is(kSplit)) {
    const auto piece = PieceOf(*lane.value, pass);
    if (!piece || piece->axis < first) return std::nullopt;
    lane.index[piece->axis - first] += piece->begin;
  } else if (node->Is(kGather)) {
    const int64_t axis = AxisOf(*node).value_or(-1) - first;
    const auto indices = axis >= 0 ? IndicesOf(*node) : std::nullopt;
    if (!indices || RankOf(node->input(1)) > 1) return std::nullopt;
    if (RankOf(node->input(1)) == 0) lane.index.insert(lane.index.begin() + axis, 0);
    lane.index[axis] = (*indices)[lane.index[axis]];
  } else if (IsAnyOf(*node, {kExpand, kTile})) {
    if (!keeps_outer || sizes->size() != lane.index.size()) return std::nullopt;
    for (size_t i = 0; i < sizes->size(); ++i) lane.index[i] %= (*sizes)[i];
  } else {
    if (!keeps_outer || CountElements(*sizes) != lane.count()) return std::nullopt;
    int64_t position = lane.position();
    lane.index.resize(sizes->size());
    for (size_t i = sizes->size(); i-- > 0; position /= (*sizes)[i]) {
      lane.index[i] = position % (*sizes)[i];
    }
  }
  lane.value = &input;
  return lane;
}

// Whether the node moves whole rows of the last `inner` axes of its first operand.
bool MovesOnlyOuterAxes(const Node& node, int64_t inner) {
  if (node.num_inputs() == 0 || !RankOf(node.input(0))) return false;
  const int64_t first = *RankOf(node.input(0)) - inner;
  const auto sizes = SizesFrom(node.input(0), first);
  if (!sizes || sizes != SizesFrom(node.output(), *RankOf(node.output()) - inner)) return false;
  if (const auto permutation = PermutationOf(node)) {
    for (int64_t axis = first; axis < first + inner; ++axis) {
      if ((*permutation)[axis] != axis) return false;
    }
    return true;
  }
  if (node.Is(kSlice)) {
    const auto axes = FrontAxes(GetInts(node, "axes").value, first + inner);
    return axes && !axes->empty() && axes->back() < first;
  }
  if (node.Is(kGather)) return AxisOf(node).value_or(first) < first;
  if (node.Is(kGatherND)) {
    return StaticSize(node.input(1), -1).value_or(first + 1) + node.IntOr("batch_dims", 0) <= first;
  }
  return IsReshaping(node) || IsAnyOf(node, {kExpand, kTile});
}

bool SameConstants(const Tensor& tensor, const Lane& a, const Lane& b) {
  if (!IsFloat(tensor.element_type())) return false;
  const double sign = a.is_negated == b.is_negated ? 1 : -1;
  const int64_t stride = a.count();
  for (int64_t i = a.position(), j = b.position(); i < tensor.size(); i += stride, j += stride) {
    if (tensor.DoubleAt(i) != sign * tensor.DoubleAt(j)) return false;
  }
  return true;
}

bool SameWithin(int& steps, const Lane& first, const Lane& second, PassContext& pass) {
  const Lane a = SourceOf(first, pass);
  const Lane b = SourceOf(second, pass);
  if (a.value != b.value || a.index.size() != b.index.size()) return false;
  if (a.index == b.index) return a.is_negated == b.is_negated;
  if (const Tensor* tensor = a.value->constant_tensor()) return SameConstants(*tensor, a, b);
  const Node* node = a.value->producer();
  if (node == nullptr || node->has_attribute_reference() || node->num_outputs() != 1 ||
      a.is_negated != b.is_negated || --steps < 0) {
    return false;
  }
  const auto same_in = [&](Value* operand) {
    const auto of_a = OperandLane(*operand, a);
    return of_a && SameWithin(steps, *of_a, *OperandLane(*operand, b), pass);
  };
  if (IsAnyOf(*node, {kCos, kSin, kCast, kMul, kDiv, kAdd, kSub, kWhere}) ||
      (node->Is(kConcat) && AxisOf(*node).value_or(a.outer_rank()) < a.outer_rank())) {
    return std::ranges::all_of(node->inputs(), same_in);
  }
  return node->op().is_known && MovesOnlyOuterAxes(*node, std::ssize(a.index)) &&
         same_in(&node->input(0));
}

}  // namespace

int64_t Lane::position() const {
  int64_t position = 0;
  for (int64_t i = 0; i < std::ssize(index); ++i) {
    position = position * value->type().dim(outer_rank() + i).number() + index[i];
  }
  return position;
}

int64_t Lane::count() const { return *CountElements(*SizesFrom(*value, outer_rank())); }

Lane SourceOf(Lane lane, PassContext& pass) {
  for (int i = 0; i < kMostLaneSteps; ++i) {
    auto before = StepBack(lane, pass);
    if (!before || RankOf(*before->value) < std::ssize(before->index) ||
        !SizesFrom(*before->value, before->outer_rank())) {
      break;
    }
    lane = *std::move(before);
  }
  return lane;
}

std::optional<Lane> OperandLane(Value& operand, const Lane& result) {
  const auto rank = RankOf(operand);
  if (!rank) return std::nullopt;
  const int64_t inner = std::min<int64_t>(*rank, std::ssize(result.index));
  const auto sizes = SizesFrom(operand, *rank - inner);
  if (!sizes) return std::nullopt;
  Lane lane{&operand, Shape(result.index.end() - inner, result.index.end())};
  for (int64_t i = 0; i < inner; ++i) lane.index[i] %= (*sizes)[i];
  return lane;
}

bool SameElements(const Lane& a, const Lane& b, PassContext& pass) {
  int steps = kMostLaneSteps;
  return SameWithin(steps, a, b, pass);
}

}  // namespace tenon::onnx::rules

#include "passes/onnx/rules/rule_support.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace tenon::onnx::rules {

Pattern AnyOpOf(std::span<const OpName> ops) {
  std::vector<Pattern> alternatives;
  for (const OpName& op : ops) alternatives.push_back(AnyOp(op));
  return AnyOf(std::move(alternatives));
}

bool IsAnyOf(const Node& node, std::span<const OpName> ops) {
  return std::ranges::any_of(ops, [&](const OpName& op) { return node.Is(op); });
}

Node* SoleProducer(const Value& value, const OpName& op) {
  Node* node = value.has_one_use() ? value.ProducedBy(op) : nullptr;
  return node != nullptr && !node->has_attribute_reference() ? node : nullptr;
}

Value& OtherOperand(const Node& node, const Value& value) {
  return node.input(&node.input(0) == &value ? 1 : 0);
}

bool HasFewUsers(const Value& value, size_t limit) {
  return !value.AnyUse(
      [&](const Use& use) { return limit-- == 0 || use.user().has_attribute_reference(); });
}

std::optional<std::vector<Node*>> Users(const Value& value, size_t limit) {
  if (!HasFewUsers(value, limit)) return std::nullopt;
  std::vector<Node*> users;
  for (const Use& use : value.uses()) users.push_back(&use.user());
  std::ranges::sort(users, {}, &Node::id);
  return users;
}

Operand EmitLike(Builder& builder, const Node& node, Operands inputs) {
  return builder.Emit(node.name(), inputs, node.attributes());
}

bool IsIeeeFloat(ElementType type) { return RunsAsFloat32(type) || type == ElementType::kFloat64; }

std::optional<int64_t> RankOf(const Value& value) {
  return value.type().has_rank() ? std::optional(value.type().rank()) : std::nullopt;
}

Dims DimsOf(const Value& value) {
  const std::span<const Dim> dims = value.type().dims();
  return {dims.begin(), dims.end()};
}

std::optional<int64_t> StaticSize(const Value& value, int64_t axis) {
  const auto front = NormalizeAxis(axis, RankOf(value).value_or(0));
  if (!front || !value.type().dim(*front).is_number()) return std::nullopt;
  return value.type().dim(*front).number();
}

std::optional<int64_t> FrontAxis(int64_t axis, std::optional<int64_t> rank) {
  if (rank) return NormalizeAxis(axis, *rank);
  constexpr int64_t kBeyondAnyRank = 256;
  return axis >= 0 && axis < kBeyondAnyRank ? std::optional(axis) : std::nullopt;
}

std::optional<Shape> FrontAxes(const std::optional<Shape>& axes, std::optional<int64_t> rank) {
  if (!axes) return std::nullopt;
  Shape sorted;
  for (const int64_t axis : *axes) {
    const auto front = FrontAxis(axis, rank);
    if (!front) return std::nullopt;
    sorted.push_back(*front);
  }
  std::ranges::sort(sorted);
  if (std::ranges::adjacent_find(sorted) != sorted.end()) return std::nullopt;
  return sorted;
}

std::optional<int64_t> AxisOf(const Node& node, int64_t fallback) {
  if (node.has_attribute_reference()) return std::nullopt;
  return FrontAxis(node.IntOr("axis", fallback), RankOf(node.input()));
}

bool BroadcastsInto(const Value& operand, const Value& target) {
  const auto rank = RankOf(operand);
  if (!rank || *rank > RankOf(target).value_or(0)) return false;
  for (int64_t i = 0; i < *rank; ++i) {
    const Dim size = operand.type().dim(i);
    if (size != 1 && size != target.type().dim(target.type().rank() - *rank + i)) return false;
  }
  return true;
}

std::optional<double> SplatOf(const Value& value) {
  const Tensor* tensor = value.constant_tensor();
  if (tensor == nullptr || tensor->size() == 0) return std::nullopt;
  const ElementType type = tensor->element_type();
  if (!IsFloat(type) && !IsInteger(type) && type != ElementType::kBool) return std::nullopt;
  const double first = tensor->DoubleAt(0);
  // A double cannot tell larger integers apart.
  if (std::isnan(first) || (IsInteger(type) && std::abs(first) >= 0x1p53)) return std::nullopt;
  for (int64_t i = 1; i < tensor->size(); ++i) {
    const double next = tensor->DoubleAt(i);
    if (next != first || std::signbit(next) != std::signbit(first)) return std::nullopt;
  }
  return first;
}

std::optional<double> ScalarOf(const Value& value) {
  const Tensor* tensor = value.constant_tensor();
  return tensor != nullptr && tensor->size() == 1 ? SplatOf(value) : std::nullopt;
}

bool IsFiniteConstant(const Value& value) {
  const Tensor* tensor = value.constant_tensor();
  if (tensor == nullptr) return false;
  for (int64_t i = 0; i < tensor->size(); ++i) {
    if (!std::isfinite(tensor->DoubleAt(i))) return false;
  }
  return true;
}

std::optional<Shape> IntsOf(const Value& value) {
  const Tensor* tensor = value.constant_tensor();
  if (tensor == nullptr || !IsInteger(tensor->element_type())) return std::nullopt;
  return tensor->ToInts();
}

bool IsNear(double value, double wanted, ElementType type) {
  const double tolerance = type == ElementType::kFloat16   ? 1e-3
                           : type == ElementType::kFloat32 ? 1e-6
                                                           : 1e-15;
  return std::abs(value - wanted) <= tolerance * std::abs(wanted);
}

Pattern Splat(double value) {
  return Const(c).Where([value](const Value& constant) { return SplatOf(constant) == value; });
}

Pattern Number(Var variable, double value) {
  return Const(variable).Where(
      [value](const Value& constant) { return ScalarOf(constant) == value; });
}

bool AddsWithoutCancelling(std::span<const double> first, std::span<const double> sums) {
  constexpr double kMostLoss = 16;
  // Among many biases some cancel by chance, which costs no more than the others' rounding.
  double typical = 0;
  for (const double sum : sums) typical = std::min(1.0, std::max(typical, std::abs(sum)));
  for (size_t i = 0; i < sums.size(); ++i) {
    const double term = std::abs(first[i % first.size()]);
    if (!(term <= kMostLoss * std::max(std::abs(sums[i]), typical))) return false;
  }
  return true;
}

Operand Filled(Builder& builder, ElementType type, Shape shape, double value) {
  const std::vector<double> values(CountElements(shape).value_or(0), value);
  return builder.Constant(Tensor::FromDoubles(type, std::move(shape), values));
}

std::optional<Clamp> ClampOf(const Node& node) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  if (node.has_attribute_reference()) return std::nullopt;
  if (node.Is(kRelu)) return Clamp{&node.input(), 0, kInfinity};
  if (node.Is(kClip)) {
    const auto low = GetFloat(node, "min").Or(-Clamp::kLargest);
    const auto high = GetFloat(node, "max").Or(Clamp::kLargest);
    if (!low || !high || !(*low <= *high)) return std::nullopt;
    return Clamp{&node.input(), *low, *high};
  }
  if (!IsAnyOf(node, {kMax, kMin}) || node.num_inputs() != 2) return std::nullopt;
  for (Value* constant : node.inputs()) {
    Value& operand = OtherOperand(node, *constant);
    const auto bound = ScalarOf(*constant);
    if (!bound || !BroadcastsInto(*constant, operand)) continue;
    return node.Is(kMax) ? Clamp{&operand, *bound, kInfinity} : Clamp{&operand, -kInfinity, *bound};
  }
  return std::nullopt;
}

std::optional<Shape> PadsOf(const Node& pad) {
  auto pads = GetInts(pad, "pads").value;
  const Argument<Shape> axes = GetInts(pad, "axes");
  if (!axes.is_given) return pads;
  const auto rank = RankOf(pad.input());
  if (!pads || !rank || !FrontAxes(axes.value, rank) || pads->size() != 2 * axes.value->size()) {
    return std::nullopt;
  }
  Shape all(2 * *rank);
  for (size_t i = 0; i < axes.value->size(); ++i) {
    const int64_t axis = *NormalizeAxis((*axes.value)[i], *rank);
    all[axis] = (*pads)[i];
    all[axis + *rank] = (*pads)[i + axes.value->size()];
  }
  return all;
}

std::optional<Shape> ReducedAxes(const Node& reduce) {
  const auto rank = RankOf(reduce.input());
  if (!rank || reduce.has_attribute_reference()) return std::nullopt;
  // Runtimes differ on what other numbers mean.
  if (KeepsDims(reduce) && reduce.IntOr("keepdims", 1) != 1) return std::nullopt;
  auto axes = FrontAxes(GetInts(reduce, "axes").Or({}), rank);
  if (axes && axes->empty() && reduce.IntOr("noop_with_empty_axes", 0) == 0) {
    axes->resize(*rank);
    std::iota(axes->begin(), axes->end(), 0);
  }
  return axes;
}

bool CountsAs(const Node& node, Trait trait) {
  return HasTrait(node, trait) && node.def().infer && node.def().aliased_inputs == 0 &&
         !node.has_attribute_reference() && (node.name().domain().empty() || OpsetOf(node) > 0);
}

Value* MovedOperand(const Node& node) {
  return CountsAs(node, Trait::kMovesData) ? SoleDataInput(node) : nullptr;
}

bool ReadsOnlyFirst(const Node& node, const Value& value) {
  return node.optional_input(0) == &value && std::ranges::count(node.inputs(), &value) == 1;
}

bool IsUnscaledGelu(const Value& value) {
  const auto any_operand = [](const Value& result, const OpName& op, const auto& test) {
    const Node* node = result.ProducedBy(op);
    return node != nullptr && (test(node->input(0)) || test(node->input(1)));
  };
  return any_operand(value, kMul, [&](const Value& factor) {
    return any_operand(factor, kAdd, [](const Value& term) {
      return term.ProducedBy(kErf) != nullptr || term.ProducedBy(kTanh) != nullptr;
    });
  });
}

}  // namespace tenon::onnx::rules

#include <absl/container/inlined_vector.h>

#include <algorithm>
#include <numeric>

#include "passes/onnx/rules/rule_support.h"

namespace tenon::onnx::rules {

std::optional<Shape> PermutationOf(const Node& transpose) {
  if (!transpose.Is(kTranspose) || transpose.has_attribute_reference()) return std::nullopt;
  const auto rank = RankOf(transpose.input());
  if (const Attribute* given = transpose.FindAttribute("perm")) {
    const Shape& permutation = given->AsInts();
    absl::InlinedVector<bool, 16> is_named(permutation.size());
    for (const int64_t axis : permutation) {
      if (axis < 0 || axis >= std::ssize(is_named) || std::exchange(is_named[axis], true)) {
        return std::nullopt;
      }
    }
    if (rank && *rank != std::ssize(permutation)) return std::nullopt;
    return permutation;
  }
  if (!rank) return std::nullopt;
  Shape reversed(*rank);
  std::iota(reversed.rbegin(), reversed.rend(), 0);
  return reversed;
}

Shape MergeAxes(const Shape& outer, const Shape& within) {
  Shape merged = outer;
  for (int64_t axis : within) {
    for (const int64_t taken : outer) axis += taken <= axis ? 1 : 0;
    merged.push_back(axis);
  }
  std::ranges::sort(merged);
  return merged;
}

bool KeepsOrder(const Dims& dims, const Shape& permutation) {
  Shape moved = permutation;
  std::erase_if(moved, [&](int64_t axis) { return dims.at(axis) == 1; });
  return std::ranges::is_sorted(moved);
}

Operand Transposed(Builder& builder, Value& value, const Shape& permutation) {
  if (IsIdentity(permutation)) return value;
  return builder.Emit(kTranspose, {value}, {{"perm", permutation}});
}

bool IsReshaping(const Node& node) {
  if (node.has_attribute_reference()) return false;
  if (CountsAs(node, Trait::kReshapes)) return true;
  if (!node.Is(kTranspose) || !RankOf(node.input())) return false;
  const auto permutation = PermutationOf(node);
  return permutation && KeepsOrder(DimsOf(node.input()), *permutation);
}

Pattern Reshaping() { return AnyOf({AnyOp(Trait::kReshapes), AnyOp(kTranspose)}); }

namespace {

bool IsPositive(const ShapeFacts& facts, Dim size) {
  return size.is_number() ? size.number() > 0 : size.is_symbolic() && facts.IsPositive(size);
}

// The axes of size 1 that `longer` has beyond `shorter`, if that is all that differs.
std::optional<Shape> ExtraOnes(const Dims& longer, const Dims& shorter) {
  Shape axes;
  size_t matched = 0;
  for (int64_t axis = 0; axis < std::ssize(longer); ++axis) {
    if (matched < shorter.size() && longer[axis] == shorter[matched]) {
      ++matched;
    } else if (longer[axis] == 1) {
      axes.push_back(axis);
    } else {
      return std::nullopt;
    }
  }
  return matched == shorter.size() ? std::optional(axes) : std::nullopt;
}

// A Reshape's constant target, in which 0 copies a size. A -1 needs all other sizes to be positive.
std::optional<Shape> ConstantTarget(const ShapeFacts& facts, const Dims& from, const Dims& to) {
  Shape target;
  bool rest_is_positive = true;
  for (size_t i = 0; i < to.size(); ++i) {
    if (to[i].is_number() && to[i].number() > 0) {
      target.push_back(to[i].number());
    } else if (i < from.size() && from[i] == to[i]) {
      target.push_back(0);
      rest_is_positive = rest_is_positive && IsPositive(facts, to[i]);
    } else {
      target.push_back(-1);
    }
  }
  const auto inferred = std::ranges::count(target, -1);
  if (inferred > 1 || (inferred == 1 && !rest_is_positive)) return std::nullopt;
  return target;
}

// Whether a Reshape's target means the same for `source` as for its own operand.
bool TargetFits(const ShapeFacts& facts, const Node& reshape, const Value& source) {
  if (reshape.IntOr("allowzero", 0) == 1) return true;
  const auto target = facts.contents(reshape.input(1));
  if (!target) return false;
  const Type own = reshape.input().type();
  const int64_t shared = std::min(RankOf(reshape.input()).value_or(0), RankOf(source).value_or(0));
  for (int64_t i = 0; i < std::ssize(*target); ++i) {
    const Dim size = (*target)[i];
    if (size == -1 || IsPositive(facts, size)) continue;
    if (i >= shared || own.dim(i) != source.type().dim(i)) return false;
  }
  return true;
}

}  // namespace

Operand Reshaped(Builder& builder, const ShapeFacts& facts, Value& value, const Dims& dims) {
  const bool has_rank = value.type().has_rank();
  const Dims from = has_rank ? DimsOf(value) : Dims();
  if (has_rank) {
    if (from == dims) return value;
    if (const auto axes = ExtraOnes(from, dims)) {
      return Emit(builder, kSqueeze, {value}, {{"axes", *axes}});
    }
    if (const auto axes = ExtraOnes(dims, from)) {
      return Emit(builder, kUnsqueeze, {value}, {{"axes", *axes}});
    }
  }
  if (const auto target = ConstantTarget(facts, from, dims)) {
    return Emit(builder, kReshape, {value}, {{"shape", *target}});
  }
  if (dims.size() != 2 || builder.graph().opset("") < 9) return nullptr;
  for (auto middle = from.begin(); middle != from.end(); ++middle) {
    if (std::accumulate(from.begin(), middle, Dim(1), std::multiplies()) == dims[0] &&
        std::accumulate(middle, from.end(), Dim(1), std::multiplies()) == dims[1]) {
      return builder.Emit(kFlatten, {value}, {{"axis", middle - from.begin()}});
    }
  }
  return nullptr;
}

Operand ReshapedLike(Builder& builder, const ShapeFacts& facts, Value& source, const Node& node) {
  if (SameShape(source.type(), node.output().type())) return source;
  if (node.Is(kReshape) && node.num_inputs() == 2 && TargetFits(facts, node, source)) {
    return EmitLike(builder, node, {source, node.input(1)});
  }
  if (!RankOf(node.output())) return nullptr;
  return Reshaped(builder, facts, source, DimsOf(node.output()));
}

bool RedirectReshapings(const ShapeFacts& facts, Value& value, Value& source) {
  const auto users = Users(value);
  if (!users) return false;
  return std::ranges::all_of(*users, [&](Node* user) {
    if (user->is_erased() || !IsReshaping(*user) || !ReadsOnlyFirst(*user, value)) return false;
    Builder builder = Builder::Before(*user);
    Value* result = ReshapedLike(builder, facts, source, *user);
    if (result != nullptr) user->ReplaceWith({result});
    return result != nullptr;
  });
}

}  // namespace tenon::onnx::rules

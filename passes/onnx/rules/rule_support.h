#pragma once

// What the families of rules share: pattern variables, guards, and builders.

#include <cstdint>
#include <limits>
#include <optional>
#include <span>
#include <vector>

#include "passes/generic/permutation.h"
#include "tenon/onnx/ops.h"
#include "tenon/rewrite/rule.h"
#include "tenon/rewrite/trait_patterns.h"

namespace tenon::onnx::rules {

// The families. The first three make up the group "peephole".
void AddNoOps(RuleSet& rules);
void AddIdentities(RuleSet& rules);
void AddLayoutChains(RuleSet& rules);
void AddActivations(RuleSet& rules);
void AddNormalizations(RuleSet& rules);
void AddWeightFolding(RuleSet& rules);
void AddLinearLayers(RuleSet& rules);
void AddArithmeticChains(RuleSet& rules);
void AddExtremes(RuleSet& rules);
void AddReductions(RuleSet& rules);
void AddSlices(RuleSet& rules);
void AddGathers(RuleSet& rules);
void AddLayoutMotion(RuleSet& rules);
void AddSequences(RuleSet& rules);
void AddControlFlow(RuleSet& rules);
void AddConstantTargets(RuleSet& rules);
void AddBroadcasts(RuleSet& rules);
void AddMatrixViews(RuleSet& rules);
// These make operators that ONNX Runtime runs more slowly or less accurately than their parts.
void AddCompositeActivations(RuleSet& rules);
void AddCompositeNormalizations(RuleSet& rules);

inline constexpr Var x{"x"}, y{"y"}, z{"z"}, c{"c"}, inner{"inner"};

using Dims = std::vector<Dim>;

// A node of any of these operators, with any operands.
Pattern AnyOpOf(std::span<const OpName> ops);
inline Pattern AnyOpOf(std::initializer_list<OpName> ops) {
  return AnyOpOf({ops.begin(), ops.end()});
}
bool IsAnyOf(const Node& node, std::span<const OpName> ops);
inline bool IsAnyOf(const Node& node, std::initializer_list<OpName> ops) {
  return IsAnyOf(node, {ops.begin(), ops.end()});
}
// The node that makes `value`, if it is an `op` and nothing else uses the value.
Node* SoleProducer(const Value& value, const OpName& op);
// The operand of a binary node that is not `value`.
Value& OtherOperand(const Node& node, const Value& value);
inline constexpr size_t kFewUsers = 64;
// The users of `value`, one for each use; nothing if there are more than `limit`.
std::optional<std::vector<Node*>> Users(const Value& value, size_t limit = kFewUsers);
// Whether that gives any.
bool HasFewUsers(const Value& value, size_t limit = kFewUsers);
// A copy of `node` on other operands.
Operand EmitLike(Builder& builder, const Node& node, Operands inputs);
inline int64_t OpsetOf(const Node& node) { return node.graph().opset(""); }

// Types and shapes.

inline ElementType ElementOf(const Value& value) { return value.type().element_type(); }
// float16, float32 or float64.
bool IsIeeeFloat(ElementType type);
// Whether ONNX Runtime's CPU provider runs an operator that it implements only for float32: it
// casts float16 around such a node.
inline bool RunsAsFloat32(ElementType type) {
  return type == ElementType::kFloat32 || type == ElementType::kFloat16;
}
std::optional<int64_t> RankOf(const Value& value);
Dims DimsOf(const Value& value);
// The size of an axis, if it is a number.
std::optional<int64_t> StaticSize(const Value& value, int64_t axis);
// `axis` counted from the front. Without a rank, only one that already is.
std::optional<int64_t> FrontAxis(int64_t axis, std::optional<int64_t> rank);
// The same for a list, sorted. Nothing if an axis repeats.
std::optional<Shape> FrontAxes(const std::optional<Shape>& axes, std::optional<int64_t> rank);
// The attribute `axis` of a node, counted from the front of its first operand.
std::optional<int64_t> AxisOf(const Node& node, int64_t fallback = 0);
// Whether broadcasting `operand` with `target` provably gives the shape of `target`.
bool BroadcastsInto(const Value& operand, const Value& target);

// Constants.

// The number that fills a constant tensor; nothing if it is empty or its elements differ.
std::optional<double> SplatOf(const Value& value);
// The same for a tensor of one element.
std::optional<double> ScalarOf(const Value& value);
// Whether it is a constant without NaN or infinity, which a zero therefore cancels.
bool IsFiniteConstant(const Value& value);
// The elements of a constant integer tensor.
std::optional<Shape> IntsOf(const Value& value);
// Whether `value` is `wanted` but for the rounding of a constant of this type.
bool IsNear(double value, double wanted, ElementType type);
// A constant filled with `value`, bound to `c`.
Pattern Splat(double value);
// The same for a constant of one element, bound to `variable`.
Pattern Number(Var variable, double value);
// Whether adding the constants first keeps what adding them in turn to a float does: rounding
// by (x + big) - big cancels.
bool AddsWithoutCancelling(std::span<const double> first, std::span<const double> sums);
Operand Filled(Builder& builder, ElementType type, Shape shape, double value);

// The limits that a Relu, a Clip, or a Max or Min with a constant puts on its operand.
struct Clamp {
  // What a Clip without a bound uses: the type's largest finite value.
  static constexpr double kLargest = std::numeric_limits<double>::max();
  Value* operand;
  double low;
  double high;
};
std::optional<Clamp> ClampOf(const Node& node);

// What a Pad adds before each axis of its operand and then after each, if that is known.
std::optional<Shape> PadsOf(const Node& pad);

// The sorted axes that a Reduce node works on, if they and the rank are known.
std::optional<Shape> ReducedAxes(const Node& reduce);
inline bool KeepsDims(const Node& reduce) { return reduce.IntOr("keepdims", 1) != 0; }

// Kinds of operators.

// HasTrait, for a node that these rules can build anew or replace with ONNX's operators: its
// shapes are inferred, and it shares no memory.
bool CountsAs(const Node& node, Trait trait);
// The operand whose elements the node only moves, if it has just one such.
Value* MovedOperand(const Node& node);
// Whether the node reads `value` as its first operand, and as no other.
bool ReadsOnlyFirst(const Node& node, const Value& value);

// Whether `value` is x * (1 + Erf(...)), or the same with Tanh: runtimes fuse that with its 0.5.
bool IsUnscaledGelu(const Value& value);

// Layout; in layout_support.cc.

// A Transpose's permutation, if it is known and valid.
std::optional<Shape> PermutationOf(const Node& transpose);
// `outer` are axes of a tensor, and `within` axes of what remains without those: all of them,
// sorted.
Shape MergeAxes(const Shape& outer, const Shape& within);
// Whether the permutation moves only axes of size 1.
bool KeepsOrder(const Dims& dims, const Shape& permutation);
// A Transpose, or `value` itself for the identity.
Operand Transposed(Builder& builder, Value& value, const Shape& permutation);

// Whether the node only gives its first operand's elements another shape.
bool IsReshaping(const Node& node);
// Any such node.
Pattern Reshaping();
// `value` in the shape `dims`, by at most one operator with constant arguments; null if there is no
// such operator that is right for all sizes.
Operand Reshaped(Builder& builder, const ShapeFacts& facts, Value& value, const Dims& dims);
// What the reshaping `node` gives, computed by at most one operator from `source`, which holds the
// same elements as the node's operand. Null if that cannot be proved.
Operand ReshapedLike(Builder& builder, const ShapeFacts& facts, Value& source, const Node& node);
// Makes all users of `value`, which must be reshapings, read `source` instead. If it returns false,
// the rule must decline.
bool RedirectReshapings(const ShapeFacts& facts, Value& value, Value& source);

}  // namespace tenon::onnx::rules

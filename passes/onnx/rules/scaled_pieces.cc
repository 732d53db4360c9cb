// A layer's result that is split into many pieces, each with a factor of its own. Taken into the
// weights one at a time, each factor would scale all of them. So they first become one:
//
//   a, b = Split(y); a * 2; b * 3  ->  Split(y * [2, 2, 3, 3])

#include <algorithm>

#include "passes/onnx/rules/pieces.h"

namespace tenon::onnx::rules {
namespace {

bool IsLayerResult(const Value& value) {
  const auto is_of_layer = [](const Value* result) {
    return result->has_one_use() && result->producer() != nullptr &&
           IsAnyOf(*result->producer(), {kConv, kConvTranspose, kGemm, kMatMul});
  };
  const Node* bias = SoleProducer(value, kAdd);
  return bias != nullptr ? std::ranges::any_of(bias->inputs(), is_of_layer) : is_of_layer(&value);
}

// The scalar, if the only user of `piece` is `op` with that as the other, or second, operand.
std::optional<double> FactorOf(const Value& piece, const OpName& op) {
  if (!piece.has_one_use()) return std::nullopt;
  const Node& user = piece.uses().begin()->user();
  if (!user.Is(op) || user.op().version < 7 || (op == kDiv && &user.input() != &piece)) {
    return std::nullopt;
  }
  const Value& factor = OtherOperand(user, piece);
  return BroadcastsInto(factor, piece) ? ScalarOf(factor) : std::nullopt;
}

Replacement ScaleBeforeSplit(Match& m, const OpName& op) {
  Node& split = m.root();
  Value& whole = split.input();
  if (split.num_outputs() <= kMostNarrowPieces || !IsIeeeFloat(ElementOf(whole)) ||
      !IsLayerResult(whole)) {
    return nullptr;
  }
  const auto axis = AxisOf(split);
  const auto channels = axis ? StaticSize(whole, *axis) : std::nullopt;
  if (!channels || *channels > kMostScaledChannels) return nullptr;
  std::vector<double> factors;
  std::vector<Value*> scaled;
  for (Value& piece : split.outputs()) {
    const auto size = StaticSize(piece, *axis);
    if (!size || *size > *channels - std::ssize(factors)) return nullptr;
    const auto factor = FactorOf(piece, op);
    factors.insert(factors.end(), *size, factor.value_or(1));
    if (factor) scaled.push_back(&piece);
  }
  if (scaled.empty() || std::ssize(factors) != *channels) return nullptr;
  Shape shape(whole.type().rank() - *axis, 1);
  shape[0] = *channels;
  split.SetInput(
      0, m.Emit(op, {whole, m.Constant(Tensor::FromDoubles(ElementOf(whole), shape, factors))}));
  for (Value* piece : scaled) piece->uses().begin()->user().ReplaceWith({piece});
  return Replacement::InPlace();
}

}  // namespace

void AddScaledPieces(RuleSet& rules) {
  for (const OpName& op : {kMul, kDiv}) {
    rules
        .Add("scale-into-weights", AnyOp(kSplit),
             [op](Match& m) { return ScaleBeforeSplit(m, op); })
        .Inexact();
  }
}

}  // namespace tenon::onnx::rules

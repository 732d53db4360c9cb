// Attention, with the fused operators that PyTorch picks when it traces without gradients.

#include "passes/torch/lowering/lowering.h"

namespace tenon::torch {

using namespace onnx;
using enum ElementType;

namespace {

Expr Scores(const Expr& query, const Expr& key, const Expr& scale) {
  const Expr size = query.Size(-1).Scalar().Cast(Opmath(query.element()));
  const Expr factor = scale ? scale : size.Op(kSqrt).Op(kReciprocal).Cast(query.element());
  return query.Op(kMatMul, {key.SwapAxes(-2, -1)}) * factor;
}

// (query, key, value, mask, dropout, is_causal, scale, enable_gqa)
Expr ScaledDotProduct(Call& c) {
  Require(c.Float(4, 0) == 0, "the model is in training mode; call eval() first");
  const Expr query = c[0];
  const auto for_each_head = [&](const Expr& x) {
    if (!c.Bool(7)) return x;
    return x.Gather(-3, query.Size(-3).Iota() / (query.Size(-3) / x.Size(-3)));
  };
  const Expr key = for_each_head(c[1]);
  Expr scores = Scores(query, key, c.Has(6) ? c.As(6, query.element()) : Expr());
  const Expr never = scores.Like(-kInfinity);
  if (c.Bool(5)) {
    // PyTorch defines the mask as a term, and so does the Attention that `fuse-attention` makes.
    const Expr is_seen = LessOrEqual(key.Size(-2).Iota(), query.Size(-2).Iota().Unsqueeze({1}));
    scores = scores + Where(is_seen, scores.Like(0), never);
  }
  if (!c.Has(3)) return Softmax(scores, -1).Op(kMatMul, {for_each_head(c[2])});
  const Expr bias = c[3].is_bool() ? Where(c[3], scores.Like(0), never) : c.As(3, query.element());
  // A query that may attend to nothing gives zeros, where Softmax would give NaN.
  // Of an empty tensor, ONNX Runtime reduces only an axis that is counted from the front.
  const int64_t keys = bias.has_rank() ? bias.rank() - 1 : -1;
  const Expr is_blind = Equal(bias.Reduce(kReduceMax, {keys}, true), never);
  return Where(is_blind, scores.Like(0), Softmax(scores + bias, -1))
      .Op(kMatMul, {for_each_head(c[2])});
}

// The operands from `first` on are: size, heads, qkv_weight, qkv_bias, out_weight, out_bias. In the
// mask, true hides. Returns the output and the weights.
Exprs MultiHead(Call& c, const Exprs& inputs, size_t first, size_t mask, size_t mask_type) {
  const int64_t size = c.Int(first);
  const int64_t heads = c.Int(first + 1);
  Require(heads > 0, "it has no heads");
  const Exprs weights = SplitEvenly(c[first + 2], 0, 3);
  const Exprs biases = SplitEvenly(c[first + 3], 0, 3);
  Exprs split;
  for (size_t i = 0; i < 3; ++i) {
    const Expr projected = Linear(inputs[i], weights[i], biases[i]);
    split.push_back(projected.Op(kReshape, {projected.Ints({0, 0, heads, size / heads})})
                        .Transpose({0, 2, 1, 3}));
  }
  Expr scores = Scores(split[0], split[1], {});
  if (c.Has(mask)) {
    constexpr int64_t kKeyPadding = 1;
    const bool is_by_key = c.Int(mask_type, 0) == kKeyPadding && c[mask].rank() == 2;
    scores = Where(c.As(mask, kBool).Unsqueeze(is_by_key ? Shape{1, 2} : Shape{}),
                   scores.Like(-kInfinity), scores);
  }
  const Expr attention = Softmax(scores, -1);
  const Expr mixed = attention.Op(kMatMul, {split[2]}).Transpose({0, 2, 1, 3});
  return {Linear(mixed.Op(kReshape, {mixed.Ints({0, 0, size})}), c[first + 4], c[first + 5]),
          attention};
}

// (src, 6 of MultiHead, use_gelu, norm_first, eps, 2 for each norm, 2 for each linear, mask, type)
Expr EncoderLayer(Call& c) {
  const auto norm = [&](const Expr& x, size_t at) {
    return LayerNorm(x, 1, c[at], c[at + 1], c.Float(9));
  };
  const auto attend = [&](const Expr& x) { return MultiHead(c, {x, x, x}, 1, 18, 19)[0]; };
  const auto feed = [&](const Expr& x) {
    const Expr hidden = Linear(x, c[14], c[15]);
    return Linear(c.Bool(7) ? Gelu(hidden, false) : hidden.Op(kRelu), c[16], c[17]);
  };
  if (c.Bool(8)) {
    const Expr x = c[0] + attend(norm(c[0], 10));
    return x + feed(norm(x, 12));
  }
  const Expr x = norm(c[0] + attend(c[0]), 10);
  return norm(x + feed(x), 12);
}

}  // namespace

void AddAttention(Lowerings& table) {
  table.AddInFloat32("scaled_dot_product_attention", "TTTT....", ScaledDotProduct);
  table.Add("_native_multi_head_attention", "TTT..TTTTT...", [](Call& c) {
    Exprs results = MultiHead(c, {c[0], c[1], c[2]}, 3, 9, 12);
    if (c.Bool(11, true)) results[1] = results[1].Reduce(kReduceMean, {1}, false);
    if (!c.Bool(10, true)) results.pop_back();
    return results;
  });
  table.Add("_transformer_encoder_layer_fwd", "T..TTTT...TTTTTTTTT.", EncoderLayer);
}

}  // namespace tenon::torch

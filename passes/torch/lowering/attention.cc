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

Expr ScaledDotProduct(Call& c) {
  Require(c.Float("dropout_p") == 0, "the model is in training mode; call eval() first");
  const Expr query = c["query"];
  const auto for_each_head = [&](const Expr& x) {
    if (!c.Bool("enable_gqa")) return x;
    return x.Gather(-3, query.Size(-3).Iota() / (query.Size(-3) / x.Size(-3)));
  };
  const Expr key = for_each_head(c["key"]);
  Expr scores = Scores(query, key, c.Has("scale") ? c.As("scale", query.element()) : Expr());
  const Expr never = scores.Like(-kInfinity);
  if (c.Bool("is_causal")) {
    // PyTorch defines the mask as a term, and so does the Attention that `fuse-attention` makes.
    const Expr is_seen = LessOrEqual(key.Size(-2).Iota(), query.Size(-2).Iota().Unsqueeze({1}));
    scores = scores + Where(is_seen, scores.Like(0), never);
  }
  if (!c.Has("attn_mask")) return Softmax(scores, -1).Op(kMatMul, {for_each_head(c["value"])});
  const Expr bias = c["attn_mask"].is_bool() ? Where(c["attn_mask"], scores.Like(0), never)
                                             : c.As("attn_mask", query.element());
  // A query that may attend to nothing gives zeros, where Softmax would give NaN.
  // Of an empty tensor, ONNX Runtime reduces only an axis that is counted from the front.
  const int64_t keys = bias.has_rank() ? bias.rank() - 1 : -1;
  const Expr is_blind = Equal(bias.Reduce(kReduceMax, {keys}, true), never);
  return Where(is_blind, scores.Like(0), Softmax(scores + bias, -1))
      .Op(kMatMul, {for_each_head(c["value"])});
}

// In the mask, true hides. Returns the output and the weights.
Exprs MultiHead(Call& c, const Exprs& inputs) {
  const int64_t size = c.Int("embed_dim");
  const int64_t heads = c.Int("num_head|num_heads");
  Require(heads > 0, "it has no heads");
  const Exprs weights = SplitEvenly(c["qkv_weight"], 0, 3);
  const Exprs biases = SplitEvenly(c["qkv_bias"], 0, 3);
  Exprs split;
  for (size_t i = 0; i < 3; ++i) {
    const Expr projected = Linear(inputs[i], weights[i], biases[i]);
    split.push_back(projected.Op(kReshape, {projected.Ints({0, 0, heads, size / heads})})
                        .Transpose({0, 2, 1, 3}));
  }
  Expr scores = Scores(split[0], split[1], {});
  if (c.Has("mask")) {
    constexpr int64_t kKeyPadding = 1;
    const bool is_by_key = c.Int("mask_type", 0) == kKeyPadding && c["mask"].rank() == 2;
    scores = Where(c.As("mask", kBool).Unsqueeze(is_by_key ? Shape{1, 2} : Shape{}),
                   scores.Like(-kInfinity), scores);
  }
  const Expr attention = Softmax(scores, -1);
  const Expr mixed = attention.Op(kMatMul, {split[2]}).Transpose({0, 2, 1, 3});
  return {Linear(mixed.Op(kReshape, {mixed.Ints({0, 0, size})}), c["proj_weight"], c["proj_bias"]),
          attention};
}

Expr EncoderLayer(Call& c) {
  const auto norm = [&](const Expr& x, Arg weight, Arg bias) {
    return LayerNorm(x, 1, c[weight], c[bias], c.Float("eps"));
  };
  const auto attend = [&](const Expr& x) { return MultiHead(c, {x, x, x})[0]; };
  const auto feed = [&](const Expr& x) {
    const Expr hidden = Linear(x, c["ffn_weight_1"], c["ffn_bias_1"]);
    return Linear(c.Bool("use_gelu") ? Gelu(hidden, false) : hidden.Op(kRelu), c["ffn_weight_2"],
                  c["ffn_bias_2"]);
  };
  if (c.Bool("norm_first")) {
    const Expr x = c["src"] + attend(norm(c["src"], "norm_weight_1", "norm_bias_1"));
    return x + feed(norm(x, "norm_weight_2", "norm_bias_2"));
  }
  const Expr x = norm(c["src"] + attend(c["src"]), "norm_weight_1", "norm_bias_1");
  return norm(x + feed(x), "norm_weight_2", "norm_bias_2");
}

}  // namespace

void AddAttention(Lowerings& table) {
  table.AddInFloat32("scaled_dot_product_attention", ScaledDotProduct);
  table.Add("_native_multi_head_attention", [](Call& c) {
    Exprs results = MultiHead(c, {c["query"], c["key"], c["value"]});
    if (c.Bool("average_attn_weights")) results[1] = results[1].Reduce(kReduceMean, {1}, false);
    if (!c.Bool("need_weights")) results.pop_back();
    return results;
  });
  table.Add("_transformer_encoder_layer_fwd", EncoderLayer);
}

}  // namespace tenon::torch

// Attention and RotaryEmbedding.

#include <cmath>

#include "passes/onnx/opsets/change.h"

namespace tenon::onnx::opsets {
namespace {

// [batch, length, heads * size] -> [batch, length, heads, size]
Expr SplitHeads(const Expr& x, int64_t heads) {
  if (heads < 1) Refuse("it does not say how many heads it has");
  const Dim size = FloorDiv(x.dim(2), heads);
  return x.View({0, 0, heads, size.is_number() ? size.number() : -1});
}

Expr JoinHeads(const Expr& x) {
  const Dim size = x.dim(2) * x.dim(3);
  return x.View({0, 0, size.is_number() ? size.number() : -1});
}

// Whether the heads are packed into the last axis.
bool IsPacked(Change& c, std::string_view heads, size_t operands) {
  for (size_t i = 0; i < operands; ++i) {
    if (c[i].has_rank()) return c[i].rank() == 3;
  }
  return c.IntOr(heads, 0) != 0 && c[0].rank() == 3;
}

// Since opset 24, a mask that is too short hides the rest.
Expr Lengthened(const Expr& mask, const Expr& length, const Expr& query) {
  const Expr missing = length - mask.Size(-1);
  const std::optional<Contents> known = missing.contents();
  if (known && known->at(0) == 0) return mask;
  // No integer hides a key.
  const Expr given = IsInteger(mask.element()) ? mask.CastLike(query) : mask;
  const Expr hidden = given.Like(mask.Is(kBool) ? 0 : -kInfinite);
  return Concat({given, hidden.Expand({mask.Sizes(0, -1), missing})}, -1);
}

// What is added to the scores, if anything. As in ONNX Runtime, what is hidden gets the lowest
// finite number, so that a query which sees nothing gets the mean of the values.
Expr AttentionBias(Change& c, const Expr& query, const Expr& key, double hidden) {
  Expr bias = c[3];
  if (bias && VersionOf(c.node()) >= 24) bias = Lengthened(bias, key.Size(2), query);
  if (bias)
    bias = bias.element() == kBool ? Where(bias, query.Like(0), query.Like(hidden))
                                   : bias.CastLike(query);
  Expr is_hidden;
  if (c.Flag("is_causal")) {
    const Expr own = query.Size(2).Iota().Unsqueeze({1});
    is_hidden = key.Size(2).Iota() > (c[4] ? own + c[4].Size(2) : own);
  }
  if (c[6]) {
    const Expr is_padding = ~(key.Size(2).Iota() < c[6].Trailing(3));
    is_hidden = is_hidden ? is_hidden | is_padding : is_padding;
  }
  return is_hidden ? Where(is_hidden, query.Like(hidden), bias ? bias : query.Like(0)) : bias;
}

Exprs AttentionParts(Change& c) {
  const double cap = c.FloatOr("softcap", 0);
  const int64_t stage = c.IsUsed(3) ? c.IntOr("qk_matmul_output_mode", 0) : -1;
  const bool hides = c.Flag("is_causal") || c[6] || (c[3] && !IsFloat(c[3].element()));
  const bool has_bias = hides || c[3];
  // The standard caps and then masks; ONNX Runtime 1.24 and 1.26 mask first. Their mode 1 is after
  // the mask instead of before it, and their hidden keys have the lowest float instead of -inf.
  if (cap > 0 && has_bias) c.Disputed("whether softcap comes before the mask");
  if (stage == 1 && (cap > 0 || has_bias)) c.Disputed("what qk_matmul_output_mode=1 gives");
  if (stage == 2 && hides) c.Disputed("the scores of hidden keys in qk_matmul_output");

  if (!c[4] != !c[5]) Refuse("it has only one of past_key and past_value");
  const bool is_packed = IsPacked(c, "q_num_heads", 3);
  const auto heads_first = [&](const Expr& x, std::string_view heads) {
    return is_packed ? SplitHeads(x, c.IntOr(heads, 0)).Transpose({0, 2, 1, 3}) : x.WithRank(4);
  };
  const auto after_past = [](const Expr& past, const Expr& x) {
    return past ? Concat({past, x}, 2) : x;
  };
  const Expr query = heads_first(c[0], "q_num_heads");
  const Expr key = after_past(c[4], heads_first(c[1], "kv_num_heads"));
  const Expr value = after_past(c[5], heads_first(c[2], "kv_num_heads"));
  const auto for_each_query_head = [&](const Expr& x) {
    if (x.dim(1) == query.dim(1) || x.dim(1) == 1) return x;
    return x.Gather(1, query.Size(1).Iota() / (query.Size(1) / x.Size(1)));
  };

  Expr scale;
  if (c.Has("scale")) {
    scale = query.Like(c.FloatOr("scale", 1));
  } else if (query.dim(3).is_number()) {
    scale = query.Like(1 / std::sqrt(static_cast<double>(query.dim(3).number())));
  } else {
    scale = query.Size(3).Cast(kFloat32).Op(kSqrt).Op(kReciprocal).CastLike(query);
  }
  // Scaling first keeps the products of 16-bit floats in range.
  const Expr products =
      (query * scale).Op(kMatMul, {for_each_query_head(key).Transpose({0, 1, 3, 2})});
  const Expr capped = cap > 0 ? (products / cap).Op(kTanh) * cap : products;
  const double hidden = stage == 2 ? -kInfinite : -LargestFloat(query.element());
  const Expr bias = AttentionBias(c, query, key, hidden);
  Expr scores = bias ? capped + bias : capped;
  // The lowest float16 swamps a score only if the sum is rounded, and runtimes keep more digits.
  if (bias && query.Is(kFloat16)) scores = Where(bias > -LargestFloat(kFloat16), scores, bias);
  const Expr weights = scores.Cast(c.TypeOr("softmax_precision", query.element()))
                           .Op(kSoftmax, {}, {{"axis", 3}})
                           .CastLike(query);
  const Expr y = weights.CastLike(value).Op(kMatMul, {for_each_query_head(value)}).CastLike(query);
  const Exprs stages = {products, capped, scores, weights};
  if (stage >= std::ssize(stages)) Refuse("there is no qk_matmul_output_mode ", stage);
  return {is_packed ? JoinHeads(y.Transpose({0, 2, 1, 3})) : y, key, value,
          stage >= 0 ? stages[stage] : Expr()};
}

// Opset 24 brought `nonpad_kv_seqlen`, and pads a short mask where opset 23 broadcasts it.
Exprs AttentionMaskLength(Change& c) {
  if (c[6]) return AttentionParts(c);
  Exprs inputs = c.operands();
  if (c[3]) {
    Expr length = c[1].Size(-2);
    if (c[4]) length = length + c[4].Size(2);
    if (!c.is_up()) {
      inputs[3] = Lengthened(c[3], length, c[0]);
    } else if (c[3].dim(-1) == 1) {
      inputs[3] = c[3].Expand({length});
    }
  }
  const bool is_same = (!c[3] || inputs[3].value() == c[3].value()) && inputs.size() < 7;
  return is_same ? Exprs() : c.Rebuild(inputs);
}

Exprs RotaryParts(Change& c) {
  const bool is_packed = IsPacked(c, "num_heads", 1);
  const Expr x = is_packed ? SplitHeads(c[0], c.IntOr("num_heads", 0)) : c[0].WithRank(4);
  const int64_t stated = c.IntOr("rotary_embedding_dim", 0);
  const Expr width = stated > 0 ? c.Ints({stated}) : x.Size(3);
  const Expr half = width / 2;
  const Expr zero = c.Ints({0});
  const auto angles = [&](const Expr& cache) {
    const Expr rows = (c[3] ? cache.Gather(0, c[3]) : cache).Unsqueeze({is_packed ? 2 : 1});
    return rows.dim(3) == half.contents().value_or(Contents(1))[0] ? rows
                                                                   : rows.Slice(3, zero, half);
  };
  const Expr cos = angles(c[1]);
  const Expr sin = angles(c[2]);
  const bool is_interleaved = c.Flag("interleaved");
  const int64_t end = stated > 0 ? stated : kLastIndex;
  const Expr a = is_interleaved ? x.Slice(3, 0, end, 2) : x.Slice(3, zero, half);
  const Expr b = is_interleaved ? x.Slice(3, 1, end, 2) : x.Slice(3, half, width);
  Exprs parts = {cos * a - sin * b, sin * a + cos * b};
  if (is_interleaved) {
    const Expr pairs = Concat({parts[0].Trailing(1), parts[1].Trailing(1)}, 4);
    parts = {pairs.Op(kReshape, {Concat({c.Ints({0, 0, 0}), width})})};
  }
  if (stated > 0 && x.dim(3) != stated) parts.push_back(x.Slice(3, stated, kLastIndex));
  const Expr y = Concat(parts, 3);
  return {is_packed ? JoinHeads(y) : y};
}

}  // namespace

void AddAttentionRules(RuleSet& rules) {
  AddRule(rules, "attention-parts", AttentionParts);
  AddRule(rules, "attention-mask-length", AttentionMaskLength);
  AddRule(rules, "rotary-parts", RotaryParts);
}

}  // namespace tenon::onnx::opsets

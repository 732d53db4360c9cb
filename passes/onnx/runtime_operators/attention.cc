// The attentions, and what prepares their operands. Where a cache may be one buffer for the past
// and the present, its length is the caller's choice, and so is unknown.

#include "passes/onnx/runtime_operators/forms.h"

namespace tenon::onnx::runtime_operators {
namespace {

bool SaysItSharesCache(const Node& node) {
  const Attribute* shares = node.FindAttribute("past_present_share_buffer");
  return shares != nullptr && *shares != Attribute(0);
}

// Attentions that project their input themselves, with weights of [input, query + key + value].

struct HiddenSizes {
  Dim query;
  Dim value;
};

HiddenSizes ProjectedSizes(const Node& node, const Inference& inference) {
  const std::span<const int64_t> sizes = IntsAttribute(node, "qkv_hidden_sizes");
  if (sizes.size() == 3) return {sizes[0], sizes[2]};
  if (!sizes.empty()) Refuse("there are not three hidden sizes");
  const Dim third = FloorDiv(DimOrUnknown(inference.input(1), 1), 3);
  return {third, third};
}

void SetSelfAttention(const Node& node, Inference& inference, size_t past_at, ElementType element) {
  if (!CheckRank(node, inference, 0, 3) || !CheckRank(node, inference, 1, 2)) return;
  const Dim batch = DimOrUnknown(inference.input(0), 0);
  const Dim tokens = DimOrUnknown(inference.input(0), 1);
  const HiddenSizes hidden = ProjectedSizes(node, inference);
  SetTensor(inference, 0, element, Dims{batch, tokens, hidden.value});

  const int64_t heads = Count(node, "num_heads");
  const Dim past = HasInput(node, past_at) ? DimOrUnknown(inference.input(past_at), 3) : 0;
  const bool may_share =
      SaysItSharesCache(node) || node.Is(Microsoft("DecoderMaskedSelfAttention"));
  SetTensor(inference, 1, element,
            Dims{2, batch, heads, may_share ? Dim() : past + tokens,
                 hidden.query.IsSameAs(hidden.value) ? FloorDiv(hidden.query, heads) : Dim()});
}
void SelfAttention(const Node& node, Inference& inference) {
  SetSelfAttention(node, inference, 4, ElementOfInput(inference, 0));
}
void QAttention(const Node& node, Inference& inference) {
  SetSelfAttention(node, inference, 8, ElementOfInput(inference, 2));
}

// MultiHeadAttention. An operand is [batch, length, hidden]. Or the query holds all three as
// [batch, length, heads, 3, width], or the key holds two likewise, or the key and the value are
// [batch, heads, length, width].

constexpr size_t kPastKey = 6;
constexpr size_t kPastLength = 8;

bool HasPastLength(const Node& node) { return HasInput(node, kPastLength); }

HiddenSizes MultiHeadSizes(const Node& node, const Inference& inference) {
  const Type query = inference.input(0);
  const Type value = inference.input(2);
  Dim hidden;
  if (HasRank(query, 5)) hidden = query.dim(4) * Count(node, "num_heads");
  if (HasRank(query, 3) && HasInput(node, 1)) hidden = query.dim(2);
  if (!HasInput(node, 2)) return {hidden, hidden};
  if (HasRank(value, 4)) return {hidden, value.dim(1) * value.dim(3)};
  return {hidden, HasRank(value, 3) ? value.dim(2) : Dim()};
}

// `keys` is how many each query attends to.
void SetMultiHead(const Node& node, Inference& inference, HiddenSizes hidden, Dim keys) {
  const Type query = inference.input(0);
  const ElementType element = query.element_type();
  const Dim batch = DimOrUnknown(query, 0);
  const Dim tokens = DimOrUnknown(query, 1);
  const int64_t heads = Count(node, "num_heads");
  SetTensor(inference, 0, element, Dims{batch, tokens, hidden.value});
  SetTensor(inference, 1, element, Dims{batch, heads, keys, FloorDiv(hidden.query, heads)});
  SetTensor(inference, 2, element, Dims{batch, heads, keys, FloorDiv(hidden.value, heads)});
  // The scores have an element type of their own.
  SetTensor(inference, 3, kUnknown, Dims{batch, heads, tokens, keys});
}

void MultiHeadAttention(const Node& node, Inference& inference) {
  const Type key = inference.input(1);
  const Dim past = HasInput(node, kPastKey) ? DimOrUnknown(inference.input(kPastKey), 2) : 0;
  const bool appends = HasRank(key, 3) && !HasPastLength(node);
  SetMultiHead(node, inference, MultiHeadSizes(node, inference),
               appends ? past + key.dim(1) : Dim());
}

void DecoderMaskedMultiHeadAttention(const Node& node, Inference& inference) {
  HiddenSizes hidden = MultiHeadSizes(node, inference);
  if (!HasInput(node, 1) && HasRank(inference.input(0), 3)) {
    hidden.query = hidden.value = FloorDiv(inference.input(0).dim(2), 3);
  }
  SetMultiHead(node, inference, hidden, Dim());
}

// GroupQueryAttention. Without a key, the query holds the heads of all three.
void GroupQueryAttention(const Node& node, Inference& inference) {
  constexpr size_t kPast = 3;
  if (!CheckRank(node, inference, 0, 3)) return;
  const Type query = inference.input(0);
  const Dim batch = DimOrUnknown(query, 0);
  const Dim tokens = DimOrUnknown(query, 1);
  const Dim given = DimOrUnknown(query, 2);
  const Dim heads = Count(node, "num_heads");
  const Dim key_heads = Count(node, "kv_num_heads");
  const bool is_packed = !HasInput(node, 1);
  const Dim width = FloorDiv(given, is_packed ? heads + 2 * key_heads : heads);
  SetTensor(inference, 0, query.element_type(),
            Dims{batch, tokens, is_packed ? heads * width : given});

  // A quantized cache may pack two values into an element.
  const bool is_plain = node.StringOr("k_quant_type", "NONE") == "NONE" &&
                        node.StringOr("v_quant_type", "NONE") == "NONE" &&
                        node.IntOr("kv_cache_bit_width", 0) == 0;
  for (size_t i = 0; i < 2; ++i) {
    const ElementType element = HasInput(node, kPast + i) ? ElementOfInput(inference, kPast + i)
                                : is_plain                ? query.element_type()
                                                          : kUnknown;
    SetTensor(inference, 1 + i, element, Dims{batch, key_heads, Dim(), is_plain ? width : Dim()});
  }
  SetTensor(inference, 3, query.element_type(), Dims{batch, heads, tokens, Dim()});
}

// Batches without their padding, as [tokens, hidden].

void RemovePadding(const Node& node, Inference& inference) {
  if (!CheckRank(node, inference, 0, 3)) return;
  const Type x = inference.input(0);
  SetTensor(inference, 0, x.element_type(), Dims{Dim(), DimOrUnknown(x, 2)});
  SetTensor(inference, 1, kInt32, Dims{DimOrUnknown(x, 0), DimOrUnknown(x, 1)});
  SetTensor(inference, 2, kInt32, Dims{DimOrUnknown(x, 0) + 1});
  SetTensor(inference, 3, kInt32, Dims{Dim(1)});
}

void RestorePadding(const Node& node, Inference& inference) {
  if (!CheckRank(node, inference, 0, 2) || !CheckRank(node, inference, 1, 2)) return;
  const Type x = inference.input(0);
  const Type offsets = inference.input(1);
  SetTensor(inference, 0, x.element_type(),
            Dims{DimOrUnknown(offsets, 0), DimOrUnknown(offsets, 1), DimOrUnknown(x, 1)});
}

void PackedAttention(const Node& node, Inference& inference) {
  if (!CheckRank(node, inference, 0, 2) || !CheckRank(node, inference, 1, 2)) return;
  const Type x = inference.input(0);
  SetTensor(inference, 0, x.element_type(),
            Dims{DimOrUnknown(x, 0), ProjectedSizes(node, inference).value});
}

void PackedMultiHeadAttention(const Node& /*node*/, Inference& inference) {
  const Type query = inference.input(0);
  const Type value = inference.input(2);
  const Dim hidden = HasRank(query, 4)   ? query.dim(1) * query.dim(3)
                     : HasRank(value, 2) ? value.dim(1)
                                         : Dim();
  SetTensor(inference, 0, query.element_type(), Dims{DimOrUnknown(query, 0), hidden});
}

// Positions.

void GemmaRotaryEmbedding(const Node& /*node*/, Inference& inference) {
  SetShapedLike(inference, 0, ElementOfInput(inference, 1), inference.input(1));
  SetShapedLike(inference, 1, ElementOfInput(inference, 3), inference.input(3));
}

void RelativePositionBias(const Node& node, Inference& inference) {
  if (!CheckRank(node, inference, 0, 2)) return;
  const auto length = [&](size_t operand) {
    const Dim value = ScalarOperand(inference, operand);
    return value.lower_bound() >= 0 ? value : Dim();
  };
  const Type table = inference.input(0);
  SetTensor(inference, 0, table.element_type(),
            Dims{1, DimOrUnknown(table, 1), length(1), length(2)});
}

void GatedRelativePositionBias(const Node& node, Inference& inference) {
  constexpr size_t kTokenOffsets = 6;
  const Type padded = inference.input(HasInput(node, kTokenOffsets) ? kTokenOffsets : 0);
  const Dim tokens = DimOrUnknown(padded, 1);
  SetTensor(inference, 0, ElementOfInput(inference, 0),
            Dims{DimOrUnknown(padded, 0), Count(node, "num_heads"), tokens, tokens});
}

// clang-format off
constexpr Form kAttentionForms[] = {
    {Microsoft("Attention"), {2, 7}, 2,
     "do_rotary mask_filter_value num_heads past_present_share_buffer qkv_hidden_sizes "
     "rotary_embedding_dim scale unidirectional", SelfAttention, SaysItSharesCache},
    {Microsoft("QAttention"), {5, 9}, 2,
     "do_rotary mask_filter_value num_heads past_present_share_buffer scale unidirectional",
     QAttention, SaysItSharesCache},
    {Microsoft("DecoderMaskedSelfAttention"), {3, 9}, 2,
     "do_rotary mask_filter_value num_heads past_present_share_buffer scale",
     SelfAttention, Always},
    {Microsoft("MultiHeadAttention"), {1, 10}, 4,
     "mask_filter_value num_heads scale unidirectional", MultiHeadAttention, HasPastLength},
    {Microsoft("DecoderMaskedMultiHeadAttention"), {1, 11}, 4,
     "mask_filter_value num_heads output_qk past_present_share_buffer scale",
     DecoderMaskedMultiHeadAttention, Always},
    {Microsoft("GroupQueryAttention"), {1, 14}, 4,
     "do_rotary k_quant_type kv_cache_bit_width kv_num_heads local_window_size num_heads qk_output "
     "rotary_interleaved scale smooth_softmax softcap v_quant_type", GroupQueryAttention},
    {Microsoft("LongformerAttention"), {7, 7}, 1, "num_heads window", LikeInput},

    {Microsoft("RemovePadding"), {2, 2}, 4, "", RemovePadding},
    {Microsoft("RestorePadding"), {2, 2}, 1, "", RestorePadding},
    {Microsoft("PackedAttention"), {5, 6}, 1, "num_heads qkv_hidden_sizes scale", PackedAttention},
    {Microsoft("PackedMultiHeadAttention"), {1, 7}, 1,
     "mask_filter_value num_heads scale", PackedMultiHeadAttention},

    {Microsoft("RotaryEmbedding"), {4, 4}, 1,
     "interleaved is_packed_batching num_heads rotary_embedding_dim scale", LikeInput},
    {Microsoft("GemmaRotaryEmbedding"), {5, 5}, 2, "", GemmaRotaryEmbedding},
    {Microsoft("RelativePositionBias"), {3, 3}, 1,
     "is_bidirectional max_distance", RelativePositionBias},
    {Microsoft("GatedRelativePositionBias"), {6, 7}, 1, "num_heads", GatedRelativePositionBias},
};
// clang-format on

}  // namespace

std::span<const Form> AttentionForms() { return kAttentionForms; }

}  // namespace tenon::onnx::runtime_operators

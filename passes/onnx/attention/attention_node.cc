// ONNX Runtime's kernel is stricter than the formula, so the node may get these around it:
// - Expand, where sizes may differ and the formula would broadcast;
// - Pad and Slice, where a batch or a sequence may be empty;
// - one Where after it, where the formula gives zeros to a query that sees no key;
// - casts to float32, where the model is in float16.

#include "passes/onnx/attention/attention_node.h"

#include <algorithm>
#include <functional>
#include <numeric>
#include <utility>

#include "passes/onnx/attention/score_terms.h"

namespace tenon::onnx::rules {
namespace {

// Of the kernel's axes: [batch, heads, rows, columns].
constexpr size_t kHeadAxis = 1;
constexpr size_t kColumnAxis = 3;

// A list with an entry for each head stays small.
constexpr int64_t kMostGroupedHeads = 1024;

// Between [batch, heads, rows, columns] and [batch, rows, heads, columns].
Shape HeadsBehindRows() { return {0, 2, 1, 3}; }

// The sizes in which a layer reads `value`, if they are positive. Exporters often leave one to a
// -1, and the model fails unless that fits the layer's weights.
std::optional<Dims> SizesAtNextLayer(const Value& value, const ShapeFacts& facts) {
  constexpr int kMostViewsOfResult = 8;
  const Value* view = &value;
  for (int i = 0; i < kMostViewsOfResult && view->has_one_use() && RankOf(*view); ++i) {
    const Node& user = view->uses().begin()->user();
    if (&user.block() != &value.block() || &user.input(0) != view) break;
    if (user.Is(kMatMul) && RankOf(user.input(1)) == 2 && RankOf(*view) > 0) {
      Dims dims = DimsOf(*view);
      dims.back() = user.input(1).type().dim(0);
      if (std::ranges::all_of(dims, [&](Dim size) { return facts.IsPositive(size); })) return dims;
    }
    if (!user.Is(kTranspose) && !IsReshaping(user)) break;
    view = &user.output();
  }
  return std::nullopt;
}

class AttentionEmitter {
 public:
  AttentionEmitter(const AttentionFormula& formula, Builder& builder, const ShapeFacts& facts)
      : formula_(&formula),
        builder_(&builder),
        facts_(&facts),
        shaper_(builder, facts),
        rank_(std::ssize(formula.result.order)) {}

  std::optional<FusedAttention> Run() {
    auto terms = CollectTerms(*formula_, shaper_);
    if (!terms) return std::nullopt;
    query_ = terms->query;
    key_ = terms->key;
    value_ = HeadsOf(formula_->value, shaper_);
    mask_ = terms->mask;
    // Of matrices without columns, ONNX Runtime's MatMul keeps only the left one's batch axes.
    if (!shaper_.IsPositive(query_.dims.back()) &&
        !CoversSizes({query_.dims.begin(), query_.dims.end() - 2},
                     {key_.dims.begin(), key_.dims.end() - 2})) {
      return std::nullopt;
    }
    FindSizes();
    if (!ToFourAxes()) return std::nullopt;
    const auto fused = EmitNode(terms->scale);
    return shaper_.failed() ? std::nullopt : fused;
  }

 private:
  // ONNX Runtime 1.24 refuses grouped heads with a mask for each head.
  bool MayGroup() const {
    return mask_.value == nullptr || rank_ < 4 ||
           std::all_of(mask_.dims.begin() + 1, mask_.dims.end() - 2, [](Dim n) { return n == 1; });
  }

  void TakeGroups() {
    if (rank_ != 4 || !MayGroup()) return;
    for (const Heads* heads : {&query_, &key_, &value_}) {
      const Dim count = heads->dims[kHeadAxis];
      if (count.is_number() && count.number() > kMostGroupedHeads) return;
    }
    const Heads key = BeforeRepeating(key_, shaper_, *facts_).value_or(key_);
    const Heads value = BeforeRepeating(value_, shaper_, *facts_).value_or(value_);
    const Dim groups = key.dims[kHeadAxis];
    if (!groups.is_number() || groups != value.dims[kHeadAxis]) return;
    key_ = key;
    value_ = value;
  }

  // The result has as many elements as `read`. If it has each of those sizes or more, it has just
  // those, and so has an operand that has them or more. That spares broadcasting it.
  void Narrow(const Dims& read) {
    const auto count = [](const Dims& dims) {
      return std::accumulate(dims.begin(), dims.end(), Dim(1), std::multiplies());
    };
    Dims least = scores_;
    least.back() = value_.dims.back();
    for (Dim& size : least) {
      shaper_.AssumePositive(size);
      const auto part = std::ranges::find_if(
          read, [&](Dim other) { return other.is_symbolic() && CoversSizes({size}, {other}); });
      if (part != read.end()) size = *part;
    }
    if (count(least) != count(read)) return;
    const auto narrow = [&](Dim& size, int64_t axis) {
      if (CoversSizes({size}, {least[axis]})) size = least[axis];
    };
    for (int64_t axis = 0; axis + 1 < rank_; ++axis) {
      if (!least[axis].is_symbolic()) continue;
      scores_[axis] = least[axis];
      if (mask_.value != nullptr) narrow(mask_.dims[axis], axis);
      for (Heads* heads : {&query_, &key_, &value_}) {
        if (heads != &query_ && axis == rank_ - 2) continue;
        narrow(heads->source.dims[heads->order[axis]], axis);
        shaper_.Learn(heads->source);
      }
    }
    shaper_.Learn(mask_);
  }

  // Sets `scores_`, and gives each operand the sizes that it must be broadcast to.
  void FindSizes() {
    const Dims all_heads{key_.dims[kHeadAxis], value_.dims[kHeadAxis]};
    shaper_.Learn(query_.source);
    TakeGroups();
    shaper_.Learn(key_.source);
    shaper_.Learn(value_.source);
    shaper_.Learn(mask_);
    const int64_t rows = rank_ - 2;
    scores_ = query_.dims;
    scores_.back() = value_.dims[rows];
    for (int64_t axis = 0; axis <= rows; ++axis) {
      Dims others = axis == rows ? Dims() : Dims{key_.dims[axis], value_.dims[axis]};
      if (rank_ == 4 && axis == kHeadAxis) others = all_heads;
      if (mask_.value != nullptr) others.push_back(mask_.dims[axis]);
      for (const Dim other : others) scores_[axis] = shaper_.Common(scores_[axis], other);
    }
    if (const auto sizes = SizesAtNextLayer(*formula_->result.value, *facts_)) Narrow(*sizes);

    // The last axes of heads may stay as they are, where K and V have fewer than Q.
    Dims shared(scores_.begin(), scores_.end() - 2);
    const bool groups =
        rows > 1 && MayGroup() && std::all_of(shared.begin() + 1, shared.end(), [](Dim size) {
          return size.is_number() && size.number() <= kMostGroupedHeads;
        });
    for (int64_t axis = rows - 1; groups && axis > 0; --axis) {
      if (!key_.dims[axis].is_number() || key_.dims[axis] != value_.dims[axis]) break;
      shared[axis] = key_.dims[axis];
      if (shared[axis] != 1) break;
    }
    std::copy(scores_.begin(), scores_.end() - 1, query_.dims.begin());
    std::ranges::copy(shared, key_.dims.begin());
    std::ranges::copy(shared, value_.dims.begin());
    // Only a mask can have broadcast a single key.
    if (mask_.value != nullptr) {
      key_.dims[rows] = scores_.back();
    } else if (key_.dims[rows] != scores_.back() && shaper_.IsPositive(scores_.back())) {
      shaper_.AssumePositive(key_.dims[rows]);
    }
  }

  Sized Broadcasted(const Heads& heads) {
    return shaper_.Expand(heads.source, Permuted(heads.dims, Inverse(heads.order)));
  }

  // [batch, heads..., rows, columns] -> [batch, heads, rows, columns]
  Sized WithOneHeadAxis(const Sized& tensor) {
    if (rank_ <= 3) return shaper_.Unsqueeze(shaper_.WithRank(tensor, 3), kHeadAxis);
    const Dims& dims = tensor.dims;
    const Dim heads = shaper_.Product(std::span(dims).subspan(1, rank_ - 3));
    return shaper_.Reshape(tensor, {dims.front(), heads, dims[rank_ - 2], dims.back()});
  }

  // The reverse, and on to the order and the type of `like`.
  Value* AsOriginal(Sized tensor, const Oriented& like) {
    while (tensor.rank() > rank_) tensor = shaper_.Squeeze(tensor, tensor.rank() - 3);
    if (rank_ > 4) {
      Dims dims = scores_;
      dims.back() = tensor.dims.back();
      tensor = shaper_.Reshape(tensor, dims);
    }
    tensor = shaper_.Transpose(tensor, Inverse(like.order));
    return shaper_.Cast(tensor, kKernelType, ElementOf(*like.value)).value;
  }

  bool ToFourAxes() {
    for (Heads* heads : {&query_, &key_, &value_}) {
      if (std::ranges::count(heads->dims, Dim(0)) > 0) return false;
      heads->source = shaper_.Cast(heads->source, ElementOf(*heads->source.value), kKernelType);
      if (rank_ == 4) continue;
      const Sized tensor = shaper_.Transpose(Broadcasted(*heads), heads->order);
      *heads =
          rank_ > 4
              ? Heads{WithOneHeadAxis(tensor), {0, 1, 2, 3}, {}}
              : Heads{shaper_.Unsqueeze(shaper_.WithRank(tensor, 3), 2), HeadsBehindRows(), {}};
      heads->dims = Permuted(heads->source.dims, heads->order);
    }
    if (mask_.value == nullptr) return true;
    // The kernel broadcasts a mask only over the batch and the heads.
    Dims dims = mask_.dims;
    const int64_t first = rank_ > 4 && !MayGroup() ? 1 : rank_ - 2;
    std::copy(scores_.begin() + first, scores_.end(), dims.begin() + first);
    for (int64_t axis = 0; axis < first; ++axis) {
      if (shaper_.IsPositive(scores_[axis])) shaper_.AssumePositive(dims[axis]);
    }
    mask_ = WithOneHeadAxis(shaper_.Expand(mask_, dims));
    return true;
  }

  // Whether it can be given as [batch, rows, heads * columns] without a Transpose.
  static bool IsPacked(const Heads& heads) {
    return heads.order == HeadsBehindRows() && heads.dims[kHeadAxis].is_number() &&
           heads.dims[kColumnAxis].is_number();
  }

  Sized KernelOperand(const Sized& tensor, const Heads& heads) {
    if (!is_packed_) return shaper_.Transpose(tensor, heads.order);
    const Dims& dims = tensor.dims;
    return shaper_.Reshape(tensor, {dims[0], dims[1], dims[2] * dims[3]});
  }

  // Without keys the result is 0. With the one of a guard, it is so only for finite queries.
  Sized ZeroWithoutKeys(const Sized& query) {
    const Dim keys = scores_.back();
    if (shaper_.IsPositive(keys) || keys == scores_[rank_ - 2]) return query;
    Value& has_keys = builder_->Emit(kGreater, {shaper_.Vector({keys}), shaper_.Vector({0})});
    return {builder_->Emit(kWhere, {has_keys, query.value, Zero()}).get(), query.dims};
  }

  std::optional<FusedAttention> EmitNode(double scale) {
    // ONNX infers a width of 0 for the packed form unless it sees that of V. So V is padded before
    // its Reshape. Around float16 nodes, ONNX Runtime adds casts that hide even a declared width.
    is_packed_ = IsPacked(query_) && IsPacked(key_) && IsPacked(value_) &&
                 ElementOf(*formula_->value.value) == ElementType::kFloat32;
    const Sized whole_value = Broadcasted(value_);
    const Sized value = KernelOperand(whole_value, value_);
    const Sized query = ZeroWithoutKeys(KernelOperand(Broadcasted(query_), query_));
    const Sized full_query = shaper_.Fill(query);
    const Sized full_key = shaper_.Fill(KernelOperand(Broadcasted(key_), key_));
    const Sized filled = shaper_.Fill(whole_value);
    const Sized full_value =
        filled.value == whole_value.value ? value : KernelOperand(filled, value_);
    std::vector<Value*> operands{full_query.value, full_key.value, full_value.value};
    if (mask_.value != nullptr) operands.push_back(shaper_.Fill(mask_).value);

    if (formula_->shares_weights) {
      // ONNX's inference takes the width of the weights from V, and for 0 where that has no number.
      Value& given = *full_value.value;
      if (!given.type().static_shape()) return std::nullopt;
      if (given.producer() != nullptr) given.SetDeclaredType(given.type());
    }

    const ScoreStep& softmax = *formula_->Find(ScoreStep::Kind::kSoftmax);
    const auto count = [&](const Heads& heads) {
      return is_packed_ ? Attribute(heads.dims[kHeadAxis].number()) : Attribute();
    };
    constexpr int64_t kAfterSoftmax = 3;
    const Type absent = builder_->context().SimpleType(TypeKind::kAbsent);
    std::vector<Type> outputs{Type(), absent, absent, Type()};
    if (!formula_->shares_weights) outputs.resize(1);
    Node& node =
        builder_->Create(kAttention, operands,
                         {{"scale", static_cast<float>(scale)},
                          {"q_num_heads", count(query_)},
                          {"kv_num_heads", count(key_)},
                          {"qk_matmul_output_mode",
                           formula_->shares_weights ? Attribute(kAfterSoftmax) : Attribute()}},
                         outputs);
    InferTypes(node);

    Dims dims = query.dims;
    Sized result(&node.output(0), full_query.dims);
    dims.back() = value_.dims[kColumnAxis] * (is_packed_ ? query_.dims[kHeadAxis] : 1);
    result.dims.back() = is_packed_ ? dims.back() : full_value.dims.back();
    result = Restored(shaper_.Trim(result, dims), value);
    if (result.value == nullptr) return std::nullopt;
    const bool pads = full_query.value != query.value || full_value.value != value.value;
    FusedAttention fused{AsOriginal(result, formula_->result), nullptr,
                         (pads && !is_packed_ && mask_.value == nullptr) ||
                             ElementOf(*formula_->result.value) != kKernelType};
    if (!formula_->shares_weights) return fused;

    const Oriented original{&softmax.node->output(), softmax.order};
    // V may have more batches than the weights.
    if (!CoversSizes(Permuted(DimsOf(*original.value), original.order), scores_))
      return std::nullopt;
    dims = query_.dims;
    dims.back() = scores_.back();
    Sized weights(&node.output(3), dims);
    for (Dim& size : weights.dims) size = shaper_.IsPositive(size) ? size : Max(size, 1);
    fused.weights = AsOriginal(shaper_.Trim(weights, dims), original);
    return fused;
  }

  // The kernel's result as [batch, heads, rows, columns]. For a query that sees no key the kernel
  // gives NaN, where the formula may have put weights of 0.
  Sized Restored(Sized result, const Sized& value) {
    for (const ScoreStep& step : formula_->steps) {
      const bool is_by_row = step.kind == ScoreStep::Kind::kZeroRows;
      if (!is_by_row && step.kind != ScoreStep::Kind::kZeroNaNs) continue;
      if (is_by_row && rank_ > 4) return {};
      Sized nothing = MixOfNothing(value);
      if (is_by_row || query_.dims[kHeadAxis] != value_.dims[kHeadAxis] || result.rank() == 4) {
        result = Unpacked(result, query_);
        nothing.value = ForEachHead(Unpacked(nothing, value_));
      }
      Value& is_blind = is_by_row ? *BlindRows(step) : *builder_->Emit(kIsNaN, {result.value});
      result.value = builder_->Emit(kWhere, {is_blind, nothing.value, result.value}).get();
    }
    result = Unpacked(result, query_);
    return is_packed_ ? shaper_.Transpose(result, HeadsBehindRows()) : result;
  }

  Sized Unpacked(const Sized& mixed, const Heads& heads) {
    if (mixed.rank() == 4) return mixed;
    return shaper_.Reshape(
        mixed, {mixed.dims[0], mixed.dims[1], heads.dims[kHeadAxis], value_.dims[kColumnAxis]});
  }

  Value* BlindRows(const ScoreStep& step) {
    const Sized given = shaper_.WithRank(Sized(step.node->input(0)), rank_);
    const Sized rows = WithOneHeadAxis(shaper_.Transpose(given, step.order));
    return is_packed_ ? shaper_.Transpose(rows, HeadsBehindRows()).value : rows.value;
  }

  // What weights of 0 make of the values: 0, but a NaN among them is not hidden.
  Sized MixOfNothing(Sized value) {
    const size_t keys = value.dims.size() - 2;
    // ONNX Runtime does not broadcast a MatMul's operand to an empty batch.
    Dims row = value.dims;
    row.back() = std::exchange(row[keys], 1);
    value.dims[keys] = 1;
    Value& zeros = builder_->Emit(kExpand, {Zero(), shaper_.Vector(row)});
    return {builder_->Emit(kMatMul, {zeros, value.value}).get(), value.dims};
  }

  Value* ForEachHead(const Sized& grouped) {
    const Dim heads = query_.dims[kHeadAxis];
    const Dim groups = value_.dims[kHeadAxis];
    if (groups == heads || groups == 1) return grouped.value;
    Dims group_of_head;
    for (int64_t head = 0; head < heads.number(); ++head) {
      group_of_head.emplace_back(head / (heads.number() / groups.number()));
    }
    Value& indices = shaper_.Vector(group_of_head);
    return builder_->Emit(kGather, {grouped.value, indices}, {{"axis", is_packed_ ? 2 : 1}}).get();
  }

  Operand Zero() { return Filled(*builder_, kKernelType, {}, 0); }

  const AttentionFormula* formula_;
  Builder* builder_;
  const ShapeFacts* facts_;
  Shaper shaper_;
  int64_t rank_;
  Heads query_;
  Heads key_;
  Heads value_;
  Sized mask_;
  // The sizes of the scores in standard order, once everything is broadcast.
  Dims scores_;
  bool is_packed_ = false;
};

}  // namespace

std::optional<FusedAttention> EmitAttention(const AttentionFormula& formula, Builder& builder,
                                            const ShapeFacts& facts) {
  return AttentionEmitter(formula, builder, facts).Run();
}

}  // namespace tenon::onnx::rules

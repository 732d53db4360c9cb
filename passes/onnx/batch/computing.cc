// Operators that compute: elementwise ones, reductions, products and layers.

#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

#include <algorithm>

#include "passes/onnx/batch/step.h"
#include "passes/onnx/rules/rule_support.h"
#include "tenon/ir/traits.h"
#include "tenon/support/refusal.h"

namespace tenon::onnx::batch {
namespace {

using rules::IsAnyOf;

// For an operator whose first axis is a batch by definition.
Layout OnFirstAxis(Step& step, const std::vector<size_t>& operands = {0}) {
  constexpr int64_t kAboveAnyRank = 64;
  return step.Avoid(AxesFrom(1, kAboveAnyRank), Along::kMoves, operands);
}

// Those that work on each entry of their first operand's first axis alone.
bool IsLayerOfImages(const Node& node) {
  if (node.Is(kBatchNormalization)) {
    return node.IntOr("training_mode", 0) == 0 && node.num_outputs() == 1;
  }
  // A MaxPool's indices count through the whole batch.
  if (node.Is(kMaxPool)) return node.num_outputs() == 1 || !node.output(1).has_uses();
  return IsAnyOf(node, {kConv, kConvTranspose, kConvInteger, kQLinearConv, kAveragePool, kLpPool,
                        kGlobalAveragePool, kGlobalMaxPool, kGlobalLpPool, kInstanceNormalization,
                        kGroupNormalization, kLRN, kDepthToSpace, kSpaceToDepth, kCol2Im, kSTFT});
}

void BatchReduction(Step& step) {
  const Node& node = step.node();
  const bool has_one_axis = node.Is(kArgMax) || node.Is(kArgMin);
  Shape axes =
      has_one_axis ? Shape{step.Axis(0)} : step.FrontAxes(step.Ints("axes").value_or(Shape()));
  if (axes.empty() && node.IntOr("noop_with_empty_axes", 0) == 0) axes = AxesFrom(0, step.rank());
  const Layout layout = step.Avoid(axes, Along::kCombines);
  step.SetOutputs(node.IntOr("keepdims", 1) != 0 ? layout : WithoutAxes(layout, axes));
}

// The axes along which a node that keeps its operand's rank combines elements.
std::optional<Shape> CombinedAxes(const Step& step) {
  const Node& node = step.node();
  if (IsAnyOf(node, {kSoftmax, kLogSoftmax, kHardmax})) {
    return node.op().version >= 13 ? Shape{step.Axis(-1)} : AxesFrom(step.Axis(1), step.rank());
  }
  if (IsAnyOf(node, {kTopK, kLpNormalization})) return Shape{step.Axis(-1)};
  if (IsAnyOf(node, {kLayerNormalization, kRMSNormalization})) {
    // The scale and the bias broadcast, and may vary along other axes too.
    Shape axes = AxesFrom(step.Axis(-1), step.rank());
    for (size_t i = 1; i < node.num_inputs(); ++i) {
      const Dims sizes = node.input_slot(i) != nullptr ? OldDims(node.input(i)) : Dims();
      for (int64_t j = 0; j < std::ssize(sizes); ++j) {
        if (sizes[j] != 1) axes.push_back(step.rank() - std::ssize(sizes) + j);
      }
    }
    return axes;
  }
  if (node.Is(kCumSum) || node.Is(kCumProd)) {
    const std::optional<Contents> axis = step.ContentsOf(1);
    if (!axis || axis->size() != 1 || !axis->front().is_number()) {
      Refuse("its axis is not known before run time");
    }
    return step.FrontAxes({axis->front().number()});
  }
  if (node.Is(kDynamicQuantizeLinear)) return AxesFrom(0, step.rank());
  return std::nullopt;
}

void BatchQuantizer(Step& step) {
  const Node& node = step.node();
  const Dims scale = OldDims(node.input(1));
  if (node.IntOr("block_size", 0) != 0) Refuse("its scales are for blocks of one sample");
  if (scale.empty() || scale[0] == 1) {
    const Batched x = step.Take(0);
    if (!scale.empty() && !x.layout.is_on_axis())
      return step.SetOutputs(step.Avoid({}, Along::kMoves));
    return step.SetOutputs(x.layout);
  }
  step.SetOutputs(step.Avoid({step.Axis(1)}, Along::kMoves));
}

void BatchMatMul(Step& step, size_t right) {
  const int64_t left_rank = step.rank();
  const int64_t right_rank = std::ssize(OldDims(step.node().input(right)));
  if (!step.IsBatched(right) && right_rank <= 2) {
    if (left_rank > 1) return step.SetOutputs(step.Avoid({left_rank - 1}, Along::kMoves));
    const Batched row = step.Take(0);
    if (row.has_own_axis()) Refuse("it sums over the samples, so it mixes them");
    step.node().SetInput(0, step.samples().InFront(step.builder(), row));
    return step.SetOutputs(step.FrontLayout(row));
  }
  if (left_rank < 2 || right_rank < 2) Refuse("the samples cannot be followed through a vector");
  if (!step.IsBatched(0) && left_rank == 2) {
    return step.SetOutputs(step.Avoid({right_rank - 2}, Along::kMoves, {right}));
  }
  step.SetOutputs(step.Broadcast({0, right}, 2));
}

void BatchGemm(Step& step) {
  Node& node = step.node();
  if (step.IsBatched(1) && step.IsBatched(0)) Refuse("it multiplies samples with each other");
  const size_t factor = step.IsBatched(1) ? 1 : 0;
  const bool is_transposed = node.IntOr(factor == 0 ? "transA" : "transB", 0) != 0;
  const int64_t summed = (factor == 0) == is_transposed ? 0 : 1;
  const auto axis = static_cast<int64_t>(factor);
  const Layout layout = step.Avoid({summed}, Along::kMoves, {factor}).WithAxis(axis);
  step.SetOutputs(layout);
  if (node.optional_input(2) == nullptr) return;
  const Batched bias = step.Take(2);
  const int64_t own = axis - (2 - bias.rank());
  if (bias.layout.is_shared() && (own < 0 || bias.sample[own] == 1)) return;
  const Dim old_size = own < 0 ? Dim(1) : OldDims(*bias.value)[own];
  if (old_size != OldDims(node.output())[axis] || layout.outer != 1 || bias.layout.outer != 1 ||
      (bias.has_own_axis() && bias.layout.axis != own)) {
    Refuse("its bias does not hold the samples as its product does");
  }
  node.SetInput(
      2, step.samples().OnAxis(step.builder(), Samples::Padded(step.builder(), bias, 2), axis));
}

// A label for each axis of an Einsum's term. Those of "..." count from its end, and are no letters.
Shape LabelsOf(std::string_view term, int64_t rank) {
  const size_t dots = term.find("...");
  if (dots == term.npos) return {term.begin(), term.end()};
  Shape labels(term.begin(), term.begin() + dots);
  for (int64_t label = std::ssize(term) - 3 - rank; label < 0; ++label) labels.push_back(label);
  labels.insert(labels.end(), term.begin() + dots + 3, term.end());
  return labels;
}

// Where the operands hold the samples under one label, which the result keeps, nothing changes.
// Otherwise the batch gets a letter of its own.
void BatchEinsum(Step& step) {
  Node& node = step.node();
  std::string equation(node.StringOr("equation", ""));
  std::erase(equation, ' ');
  const std::vector<std::string> sides = absl::StrSplit(equation, "->");
  if (sides.size() != 2) Refuse("its equation does not name the axes of its result");
  std::vector<std::string> terms = absl::StrSplit(sides[0], ',');
  const Dims result = OldDims(node.output());
  const Shape kept = LabelsOf(sides[1], std::ssize(result));
  std::vector<Batched> all;
  std::optional<Layout> own;
  for (size_t i = 0; i < terms.size(); ++i) {
    const Batched& x = all.emplace_back(step.Take(i));
    if (!x.has_own_axis()) continue;
    const int64_t axis =
        std::ranges::find(kept, LabelsOf(terms[i], x.rank()).at(x.layout.axis)) - kept.begin();
    if (axis == std::ssize(kept) || (own && (own->axis != axis || own->outer != x.layout.outer))) {
      Refuse("it sums over the samples or pairs them, so it mixes them");
    }
    own = x.layout.WithAxis(axis);
  }
  bool is_aligned = own.has_value();
  for (size_t i = 0; is_aligned && i < terms.size(); ++i) {
    const auto places = std::ranges::count(LabelsOf(terms[i], all[i].rank()), kept[own->axis]);
    is_aligned = all[i].layout.is_shared() ? places == 0 : all[i].has_own_axis() && places == 1;
  }
  if (is_aligned) return step.SetOutputs(*own);

  constexpr std::string_view kLetters = "zyxwvutsrqponmlkjihgfedcba";
  const size_t unused = kLetters.find_first_not_of(equation);
  if (unused == kLetters.npos || !step.samples().may_move()) {
    Refuse("the samples cannot be followed through its equation");
  }
  Layout layout{.kind = Layout::Kind::kInFront, .lost_at = own ? &node : nullptr};
  for (size_t i = 0; i < terms.size(); ++i) {
    if (all[i].layout.is_shared()) continue;
    if (all[i].layout.lost_at != nullptr) layout.lost_at = all[i].layout.lost_at;
    node.SetInput(i, step.samples().InFront(step.builder(), all[i]));
    terms[i].insert(0, 1, kLetters[unused]);
  }
  node.SetAttribute("equation", absl::StrJoin(terms, ",") + "->" + kLetters[unused] + sides[1]);
  step.SetOutputs(layout);
}

void BatchResize(Step& step) {
  Node& node = step.node();
  const Shape axes = step.FrontAxes(step.Ints("axes").value_or(AxesFrom(0, step.rank())));
  const auto first = std::ranges::find(axes, 0);
  if (first != axes.end()) {
    const int64_t entry = first - axes.begin();
    const Value* scales = node.optional_input(node.op().version >= 11 ? 2 : 1);
    const Tensor* known = scales != nullptr ? scales->constant_tensor() : nullptr;
    Value* sizes = node.optional_input(3);
    bool is_kept = OldDims(node.output())[0] == OldDims(node.input())[0];
    if (sizes == nullptr) {
      const Attribute* listed = node.FindAttribute("scales");
      is_kept = listed != nullptr ? listed->AsFloats().at(entry) == 1
                                  : known != nullptr && known->DoubleAt(entry) == 1;
    }
    if (!is_kept || node.StringOr("keep_aspect_ratio_policy", "stretch") != "stretch" ||
        node.StringOr("coordinate_transformation_mode", "") == "tf_crop_and_resize" ||
        node.StringOr("coordinate_transformation_mode", "") == "tf_half_pixel_for_nn") {
      Refuse("it is not known to leave the axis of the samples alone");
    }
    if (sizes != nullptr && !step.IsBatched(3)) {
      Builder& builder = step.builder();
      Shape old(axes.size(), 1);
      old[entry] = step.samples().old_batch();
      Value& one = builder.Emit(kDiv, {sizes, IntVector(builder, old)});
      node.SetInput(
          3, builder.Emit(kMul, {one, step.samples().Factors(builder, std::ssize(axes), entry)}));
    }
  }
  step.SetOutputs(OnFirstAxis(step));
}

void BatchRecurrence(Step& step) {
  constexpr size_t kLengths = 4;
  constexpr size_t kHidden = 5;
  constexpr size_t kCell = 6;
  const Node& node = step.node();
  const bool is_batch_first = node.IntOr("layout", 0) != 0;
  const Layout layout = step.Avoid({is_batch_first ? 1 : 0, 2}, Along::kMoves, {0, kHidden, kCell});
  if (node.optional_input(kLengths) != nullptr) OnFirstAxis(step, {kLengths});
  step.SetOutputs(layout);
  if (!is_batch_first && node.num_outputs() > 0)
    step.samples().Set(node.output(), layout.WithAxis(2));
}

void BatchAttention(Step& step) {
  constexpr size_t kMask = 3;
  const Layout layout = OnFirstAxis(step, {0, 1, 2, 4, 5, 6});
  step.SetOutputs(layout);
  if (step.node().optional_input(kMask) == nullptr) return;
  Builder& builder = step.builder();
  const Batched given = step.Take(kMask);
  if (given.layout.is_shared() && (given.rank() < 4 || given.sample[0] == 1)) return;
  const Dim old_size = given.rank() < 4 ? Dim(1) : OldDims(*given.value)[0];
  const Batched mask = Samples::Padded(builder, given, 4);
  if (old_size != OldDims(step.node().output())[0] || layout.outer != 1 || mask.layout.outer != 1 ||
      (mask.has_own_axis() && mask.layout.axis != 0)) {
    Refuse("its mask does not hold the samples as its queries do");
  }
  step.node().SetInput(kMask, step.samples().OnAxis(builder, mask, 0));
}

std::vector<size_t> DataOperands(const Node& node) {
  std::vector<size_t> operands;
  for (size_t i = 0; i < node.num_inputs(); ++i) {
    if (IsDataInput(node, i)) operands.push_back(i);
  }
  return operands;
}

}  // namespace

bool BatchComputing(Step& step) {
  const Node& node = step.node();
  if (node.Is(kCastLike)) {
    step.Take(1);
    step.SetOutputs(step.Take(0).layout);
  } else if (node.Is(kQuantizeLinear) || node.Is(kDequantizeLinear)) {
    BatchQuantizer(step);
  } else if (IsAnyOf(node,
                     {kIdentity, kDropout, kRandomNormalLike, kRandomUniformLike, kBernoulli})) {
    step.SetOutputs(step.Take(0).layout);
  } else if (HasTrait(node, Trait::kKeepsPositions)) {
    step.SetOutputs(step.Broadcast(DataOperands(node)));
  } else if (IsLayerOfImages(node)) {
    step.SetOutputs(OnFirstAxis(step));
  } else if (HasTrait(node, Trait::kReducesNamedAxes) || IsAnyOf(node, {kArgMax, kArgMin})) {
    BatchReduction(step);
  } else if (const std::optional<Shape> axes = CombinedAxes(step)) {
    step.SetOutputs(step.Avoid(*axes, Along::kCombines));
  } else if (IsAnyOf(node, {kMatMul, kMatMulInteger, kQLinearMatMul})) {
    BatchMatMul(step, node.Is(kQLinearMatMul) ? 3 : 1);
  } else if (node.Is(kGemm)) {
    BatchGemm(step);
  } else if (node.Is(kEinsum)) {
    BatchEinsum(step);
  } else if (node.Is(kResize) || node.Is(kUpsample)) {
    BatchResize(step);
  } else if (IsAnyOf(node, {kLSTM, kGRU, kRNN})) {
    BatchRecurrence(step);
  } else if (node.Is(kAttention)) {
    BatchAttention(step);
  } else if (node.Is(kRotaryEmbedding)) {
    // With positions, the other operands are tables.
    step.SetOutputs(node.optional_input(3) != nullptr ? OnFirstAxis(step, {0, 3})
                                                      : OnFirstAxis(step, {0, 1, 2}));
  } else if (node.Is(kGridSample)) {
    step.SetOutputs(OnFirstAxis(step, {0, 1}));
  } else {
    return false;
  }
  step.RequireRestShared();
  return true;
}

}  // namespace tenon::onnx::batch

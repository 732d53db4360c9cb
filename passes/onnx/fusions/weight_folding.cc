// Scales and shifts by constants, taken into the weights of the layer before or after them.

#include <algorithm>
#include <cmath>

#include "passes/onnx/fusions/weight_arithmetic.h"
#include "passes/onnx/rules/pieces.h"
#include "passes/onnx/rules/spelt_out_normalization.h"
#include "tenon/ir/weights.h"
#include "tenon/onnx/descriptions.h"
#include "tenon/onnx/runtime_operators.h"
#include "tenon/pass/pass.h"

namespace tenon::onnx::rules {
namespace {

// The bytes that one run of a pipeline may still spend on changed copies of shared weights.
struct CopyAllowance {
  std::optional<int64_t> bytes;
};

int64_t InitialAllowance(const Module& module) {
  int64_t bytes = 0;
  for (const Node& node : module.main().Walk()) {
    const Tensor* tensor = node.num_outputs() == 1 ? node.output().constant_tensor() : nullptr;
    if (tensor != nullptr) bytes += NumBytes(*tensor);
  }
  // Nobody minds the growth of a small model.
  constexpr int64_t kSmallModel = 256 << 10;
  return bytes <= kSmallModel ? kSmallModel : bytes / 128;
}

bool HaveSameConstants(const Node& a, const Node& b) {
  if (a.name() != b.name() || a.num_inputs() != b.num_inputs() || a.is_boundary() ||
      b.is_boundary())
    return false;
  const auto same_attribute = [](const NamedAttribute& p, const NamedAttribute& q) {
    return p.name == q.name && p.value == q.value;
  };
  const auto same_constant = [](const Value* p, const Value* q) {
    if (p == q || p == nullptr || q == nullptr) return p == q;
    if (p->constant() == nullptr || q->constant() == nullptr) return p->constant() == q->constant();
    return *p->constant() == *q->constant();
  };
  return std::ranges::equal(a.attributes(), b.attributes(), same_attribute) &&
         std::ranges::equal(a.inputs().ToVector(), b.inputs().ToVector(), same_constant);
}

// Whether it is a layer with a bias whose every output sees the same number of inputs.
bool HasNoPadding(const Node& layer) {
  const Attribute* pads = layer.FindAttribute("pads");
  return IsAnyOf(layer, {kConv, kGemm}) && !layer.StringOr("auto_pad", "").starts_with("SAME") &&
         (pads == nullptr || pads->AsInts() == Shape(pads->AsInts().size(), 0));
}

// Collects the constants to change, and changes all of them or none.
class Folder {
 public:
  explicit Folder(Match& m) : m_(&m) {}

  // Makes `value`, which only the root uses, become `affine` of what it is.
  Replacement FoldBackward(Value& value, const Affine& affine) {
    constexpr int kMostSteps = 8;
    if (!AllFinite(affine.scale) || !AllFinite(affine.shift)) return nullptr;
    // Times 0, a value gives a zero of its own sign, and weights of 0 do not.
    if (affine.shift.empty() && std::ranges::count(affine.scale, 0.0) > 0) return nullptr;
    if (!Absorb(value, affine, kMostSteps) || !Commit()) return nullptr;
    // The values on the way now hold something else than their names say.
    for (Value* changed : changed_) changed->SetName("");
    return value;
  }

  // Makes the root, which reads `affine` of `input`, read `input` itself.
  Replacement FoldForward(Value& input, Channels channels, const Affine& affine) {
    Node& layer = m_->root();
    const double huge = HugeFactor(ElementOf(layer.input(1)));
    const auto is_ordinary = [&](double factor) { return std::abs(factor) < huge; };
    if (!std::ranges::all_of(affine.scale, is_ordinary) ||
        !ShiftInput(layer, channels, affine.shift) || !ScaleWeight(layer, channels, affine.scale) ||
        !Commit()) {
      return nullptr;
    }
    layer.SetInput(0, input);
    return Replacement::InPlace();
  }

 private:
  struct Edit {
    Node* node;
    size_t index;
    Tensor tensor;
  };

  bool Absorb(Value& value, const Affine& affine, int steps) {
    Node* node = value.producer();
    if (steps == 0 || node == nullptr || IsOpaque(*node) || !value.has_one_use() ||
        node->has_attribute_reference() || key::IsDescribed(value)) {
      return false;
    }
    const size_t before = edits_.size();
    if (IntoLayer(*node, value, affine) || Through(*node, value, affine, steps - 1)) {
      changed_.push_back(&value);
      return true;
    }
    edits_.erase(edits_.begin() + before, edits_.end());
    return false;
  }

  bool IntoLayer(Node& node, const Value& value, Affine affine) {
    if (value.index() != 0) return false;
    const auto is_along = [&](int64_t axis) { return affine.is_uniform() || affine.axis == axis; };
    if (node.Is(kMatMul)) {
      return is_along(-1) && affine.shift.empty() && RankOf(node.input(1)) == 2 &&
             ScaleWeight(node, {1}, affine.scale);
    }
    if (node.Is(kGemm)) {
      const double beta = node.FloatOr("beta", 1);
      if (!is_along(-1) || beta == 0) return false;
      for (double& shift : affine.shift) shift /= beta;
      return MapBias(node, affine, {}) &&
             ScaleWeight(node, {node.IntOr("transB", 0) != 0 ? 0U : 1U}, affine.scale);
    }
    if (IsAnyOf(node, {kLayerNormalization, kRMSNormalization})) {
      const auto shape = node.input(1).type().static_shape();
      if (!shape || shape->empty() || !is_along(-1)) return false;
      if (!affine.is_uniform() && shape->back() != static_cast<int64_t>(affine.channels()))
        return false;
      if (node.Is(kRMSNormalization) && !affine.shift.empty()) return false;
      return MapBias(node, affine, *shape) && ScaleWeight(node, {shape->size() - 1}, affine.scale);
    }
    // Not InstanceNormalization: runtimes add its bias to the scaled mean, which can swallow it.
    const bool has_channel_weights =
        IsAnyOf(node, {kConv, kConvTranspose}) ||
        (node.Is(kBatchNormalization) && node.num_outputs() == 1 && RankOf(node.input(1)) == 1) ||
        (node.Is(kGroupNormalization) && node.op().version >= 21);
    const auto channels = StaticSize(value, 1);
    if (!has_channel_weights || !channels || !is_along(1 - value.type().rank())) return false;
    affine.axis = -1;
    const Channels layout =
        node.Is(kConvTranspose) ? Channels{1, node.IntOr("group", 1)} : Channels{0};
    return MapBias(node, affine, {*channels}) && ScaleWeight(node, layout, affine.scale);
  }

  bool Through(Node& node, const Value& value, Affine affine, int steps) {
    if (const auto permutation = PermutationOf(node)) {
      const int64_t rank = std::ssize(*permutation);
      if (!affine.is_uniform()) affine.axis = permutation->at(rank + affine.axis) - rank;
      return Absorb(node.input(), affine, steps);
    }
    if (IsReshaping(node)) {
      const bool keeps_channels =
          affine.axis == -1 && StaticSize(node.input(), -1) == StaticSize(value, -1);
      return (affine.is_uniform() || keeps_channels) && Absorb(node.input(), affine, steps);
    }
    if (node.Is(kAdd)) return ThroughBias(node, affine, steps);
    if (!affine.is_uniform() || !affine.shift.empty()) return false;
    if (node.Is(kSplit)) return ThroughSplit(node, value, affine.scale[0], steps);
    if (node.num_outputs() == 1 && MovedOperand(node) != nullptr)
      return Absorb(node.input(), affine, steps);
    // A factor of a product of two activations: it must not overflow sooner, or vanish.
    const double size = std::abs(affine.scale[0]);
    return node.Is(kMatMul) && ElementOf(value) != ElementType::kFloat16 && size <= 1 &&
           size >= 0x1p-10 &&
           (Absorb(node.input(0), affine, steps) || Absorb(node.input(1), affine, steps));
  }

  // (v + bias) * scale + shift = v * scale + (bias * scale + shift)
  bool ThroughBias(Node& add, Affine affine, int steps) {
    const size_t side = add.input(1).constant_tensor() != nullptr ? 1 : 0;
    Value& term = add.input(1 - side);
    const Tensor* bias = add.input(side).constant_tensor();
    if (bias == nullptr || affine.scale.empty() || !BroadcastsInto(add.input(side), term))
      return false;
    const auto grows = [](double factor) { return std::abs(factor) > 1; };
    if (ElementOf(term) == ElementType::kFloat16 && std::ranges::any_of(affine.scale, grows))
      return false;
    return Absorb(term, {affine.axis, affine.scale, {}}, steps) &&
           Plan(add, side, MappedBias(*bias, affine));
  }

  // Scales the channels that make up one piece.
  bool ThroughSplit(Node& split, const Value& piece, double factor, int steps) {
    if (split.num_outputs() > kMostNarrowPieces) return false;
    const auto axis = AxisOf(split);
    const auto channels = axis ? StaticSize(split.input(), *axis) : std::nullopt;
    if (!(channels > 1) || channels > kMostScaledChannels) return false;
    Affine affine{*axis - split.input().type().rank()};
    for (const Value& output : split.outputs()) {
      const auto size = StaticSize(output, *axis);
      if (!size) return false;
      affine.scale.insert(affine.scale.end(), *size, &output == &piece ? factor : 1);
    }
    return Absorb(split.input(), affine, steps);
  }

  bool ShiftInput(Node& layer, Channels channels, std::span<const double> shift) {
    if (shift.empty()) return true;
    // A large shift may cancel most of the input, which would then be rounded before that.
    const double largest = ElementOf(layer.output()) == ElementType::kFloat16 ? 2 : 16;
    const auto is_small = [&](double term) { return std::abs(term) <= largest; };
    if (!HasNoPadding(layer) || !std::ranges::all_of(shift, is_small)) return false;
    auto response = Response(*layer.input(1).constant_tensor(), channels, shift);
    const double beta = layer.FloatOr("beta", 1);
    if (!response || beta == 0) return false;
    for (double& term : *response) term *= layer.FloatOr("alpha", 1) / beta;
    return MapBias(layer, {-1, {}, *response}, {std::ssize(*response)});
  }

  bool ScaleWeight(Node& layer, Channels channels, std::span<const double> scale) {
    if (scale.empty()) return true;
    const Tensor* weight = layer.input(1).constant_tensor();
    // Asking first saves scaling a weight that may not be copied.
    return weight != nullptr && CopyCost(layer, 1) <= Allowance(layer, 1) &&
           Plan(layer, 1, ScaledWeight(*weight, channels, scale, m_->pass().threads()));
  }

  // A missing bias counts as zeros of `shape`.
  bool MapBias(Node& layer, const Affine& affine, const Shape& shape) {
    if (const Value* bias = layer.optional_input(2)) {
      return bias->constant_tensor() != nullptr &&
             Plan(layer, 2, MappedBias(*bias->constant_tensor(), affine));
    }
    if (affine.shift.empty()) return true;
    constexpr int64_t kLargestBias = 1 << 20;
    const int64_t size = CountElements(shape).value_or(0);
    if (size > kLargestBias) return false;
    const Tensor zeros =
        Tensor::FromDoubles(ElementOf(layer.input(1)), shape, std::vector<double>(size));
    return Plan(layer, 2, MappedBias(zeros, affine));
  }

  bool Plan(Node& node, size_t index, std::optional<Tensor> tensor) {
    if (!tensor) return false;
    edits_.push_back({&node, index, *std::move(tensor)});
    return true;
  }

  // What the model grows by if this operand changes. Where all users of a weight get the same
  // change, their copies merge again and the original goes.
  int64_t CopyCost(const Node& layer, size_t index) const {
    const Value* constant = layer.optional_input(index);
    if (constant == nullptr || constant->has_one_use() || RankOf(*constant) <= 1) return 0;
    const auto is_twin = [&](const Node* user) {
      return HaveSameConstants(*user, layer) && user->output().has_one_use() &&
             HaveSameConstants(user->output().uses().begin()->user(), m_->root());
    };
    const auto users = Users(*constant);
    if (users && std::ranges::all_of(*users, is_twin)) return 0;
    return NumBytes(*constant->constant_tensor());
  }

  int64_t Allowance(const Node& layer, size_t index) const {
    auto& left = m_->pass().shared<CopyAllowance>().bytes;
    if (!left && CopyCost(layer, index) > 0) left = InitialAllowance(layer.module());
    return left.value_or(0);
  }

  bool Commit() {
    int64_t cost = 0;
    for (const Edit& edit : edits_) {
      cost += CopyCost(*edit.node, edit.index);
      if (cost > Allowance(*edit.node, edit.index)) return false;
    }
    if (cost > 0) *m_->pass().shared<CopyAllowance>().bytes -= cost;
    for (const Edit& edit : edits_) {
      const Operand constant = Builder::Before(*edit.node).Constant(edit.tensor);
      const Value* old = edit.node->optional_input(edit.index);
      if (old != nullptr && old->has_one_use()) constant->SetName(old->name());
      if (edit.index < edit.node->num_inputs()) {
        edit.node->SetInput(edit.index, constant);
      } else {
        edit.node->AppendInput(constant);
      }
    }
    return true;
  }

  Match* m_;
  std::vector<Edit> edits_;
  std::vector<Value*> changed_;
};

// What `node` does to x with the constant c, if that varies along at most one axis.
std::optional<Affine> AffineOf(const Match& m, const Node& node) {
  const Tensor& constant = m.tensor(c);
  if (!IsIeeeFloat(constant.element_type()) || constant.size() == 0 ||
      !BroadcastsInto(*m[c], *m[x])) {
    return std::nullopt;
  }
  const Shape& shape = constant.shape();
  const auto channels = std::ranges::find(shape, constant.size());
  if (constant.size() > 1 && channels == shape.end()) return std::nullopt;
  Affine affine{constant.size() > 1 ? channels - shape.end() : -1};
  std::vector<double> values = constant.ToDoubles();
  for (double& value : values) value = node.Is(kDiv) ? 1 / value : node.Is(kSub) ? -value : value;
  (IsAnyOf(node, {kMul, kDiv}) ? affine.scale : affine.shift) = std::move(values);
  return affine;
}

// A quick first test: of the elementwise operators, only a copy lets a shift through.
bool MayTakeShift(const Value& value) {
  const Node* node = value.producer();
  return node != nullptr && (!HasTrait(node->def(), Trait::kKeepsPositions) ||
                             HasTrait(node->def(), Trait::kMovesData));
}

Replacement IntoEarlierLayer(Match& m) {
  const auto affine = AffineOf(m, m.root());
  if (!affine) return nullptr;
  return Folder(m).FoldBackward(*m[x], *affine);
}

std::optional<Affine> AffineOfBatchNormalization(const Node& norm) {
  const auto channels = StaticSize(norm.input(), 1);
  if (norm.num_outputs() != 1 || norm.op().version < 7 || norm.IntOr("training_mode", 0) != 0 ||
      !(channels > 0)) {
    return std::nullopt;
  }
  std::vector<std::vector<double>> lists;  // scale, bias, mean, variance
  for (size_t i = 1; i < norm.num_inputs(); ++i) {
    const Tensor* tensor = norm.input(i).constant_tensor();
    if (tensor == nullptr || tensor->shape() != Shape{*channels}) return std::nullopt;
    lists.push_back(tensor->ToDoubles());
  }
  const double epsilon = norm.FloatOr("epsilon", 1e-5F);
  Affine affine{1 - norm.input().type().rank()};
  for (int64_t i = 0; i < *channels; ++i) {
    affine.scale.push_back(lists.at(0)[i] / std::sqrt(lists.at(3)[i] + epsilon));
    affine.shift.push_back(lists[1][i] - lists[2][i] * affine.scale.back());
  }
  return affine;
}

Replacement BatchNormalizationIntoLayer(Match& m) {
  const Node& norm = m.root();
  const auto affine = AffineOfBatchNormalization(norm);
  if (!affine) return nullptr;
  Node* product = SoleProducer(norm.input(), kMatMul);
  if (product == nullptr || OpsetOf(norm) < 11 || RankOf(product->input(0)) != 2 ||
      RankOf(product->input(1)) != 2) {
    return Folder(m).FoldBackward(norm.input(), *affine);
  }
  // A Gemm has room for the shift.
  Value& gemm = Builder::Before(*product).Emit(kGemm, product->inputs());
  product->ReplaceWith({gemm});
  return Folder(m).FoldBackward(gemm, *affine);
}

Replacement IntoLaterLayer(Match& m) {
  const Node& layer = m.root();
  const Node& step = m.node(inner);
  const auto affine =
      step.Is(kBatchNormalization) ? AffineOfBatchNormalization(step) : AffineOf(m, step);
  const auto rank = RankOf(layer.input(1));
  if (!affine || !(rank >= 2) || IsUnscaledGelu(*m[x]) || IsSpeltOutNormalization(*m[x]))
    return nullptr;
  int64_t axis = -1;
  Channels channels{static_cast<size_t>(*rank - 2)};
  if (layer.Is(kGemm)) {
    axis = layer.IntOr("transA", 0) != 0 ? -2 : -1;
    channels = {layer.IntOr("transB", 0) != 0 ? 1U : 0U};
  } else if (!layer.Is(kMatMul)) {
    axis = 1 - *rank;
    channels = layer.Is(kConv) ? Channels{1, layer.IntOr("group", 1)} : Channels{0};
  }
  if (!affine->is_uniform() && affine->axis != axis) return nullptr;
  return Folder(m).FoldForward(*m[x], channels, *affine);
}

}  // namespace

void AddWeightFolding(RuleSet& rules) {
  const auto step = [](const OpName& op, const OpName& inverse, const Pattern& operand) {
    return AnyOf({Op(op, operand, Const(c)), Op(inverse, operand, Const(c))});
  };
  const Pattern scaled = step(kMul, kDiv, x);
  const Pattern shifted = step(kAdd, kSub, x);
  const Pattern unshared = Pattern(x).OneUse();
  // BatchNormalization(Conv(x, w, b)) -> Conv(x, w', b')
  rules
      .Add("batch-normalization-into-weights", AnyOp(kBatchNormalization),
           BatchNormalizationIntoLayer)
      .Inexact();
  // Conv(x, w, b) * c -> Conv(x, w * c, b * c), also across nodes that commute with the scale
  rules.Add("scale-into-weights", step(kMul, kDiv, unshared), IntoEarlierLayer).Inexact();
  AddScaledPieces(rules);
  // Conv(x, w, b) + c -> Conv(x, w, b + c)
  rules.Add("shift-into-bias", step(kAdd, kSub, unshared.Where(MayTakeShift)), IntoEarlierLayer)
      .Inexact();
  // Conv(x * c, w) -> Conv(x, w * c)
  for (const OpName& op : {kConv, kConvTranspose, kGemm, kMatMul}) {
    rules
        .Add("input-scale-into-weights", Op(op, scaled.As(inner).OneUse(), Const(y), Rest()),
             IntoLaterLayer)
        .Inexact();
  }
  // Conv(x + c, w, b) -> Conv(x, w, b + w * c), if it does not pad; likewise BatchNormalization(x)
  const Pattern offset = AnyOf({shifted, Op(kBatchNormalization, x, Rest())}).As(inner).OneUse();
  for (const OpName& op : {kConv, kGemm}) {
    rules.Add("input-shift-into-bias", Op(op, offset, Const(y), Rest()), IntoLaterLayer).Inexact();
  }
}

}  // namespace tenon::onnx::rules

#include "passes/onnx/bounds/magnitudes.h"

#include <algorithm>
#include <cmath>

#include "passes/onnx/bounds/elements.h"
#include "passes/onnx/rules/rule_support.h"
#include "tenon/analysis/dataflow.h"
#include "tenon/ir/float_ranges.h"
#include "tenon/ir/traits.h"

namespace tenon::onnx::rules {
namespace {

constexpr double kUnbounded = std::numeric_limits<double>::infinity();
// A bound is tight up to the second layer of a feed-forward block, or a product of Q and K.
constexpr int kLooseLayers = 3;

// The steps of x / Sqrt(ReduceMean(x * x) + epsilon), over the last axis.
enum class NormStage : uint8_t { kNone, kSquare, kMean, kPadded, kRoot, kInverseRoot, kDone };

struct Extent {
  double bound = 0;
  bool may_swamp = false;
  // Bounds on each row along the last axis: its Euclidean norm, and the sum of its magnitudes.
  double row_norm = 0;
  double row_sum = 0;
  // Since the bound began, up to kLooseLayers.
  int layers = 0;
  // Which step it is of normalizing which value.
  NormStage stage = NormStage::kNone;
  const Value* normalized = nullptr;

  double overall() const { return may_swamp ? kUnbounded : bound; }
  bool operator==(const Extent&) const = default;
};
using Extents = std::span<const Extent>;

Extent Within(double bound, int layers = 0, bool may_swamp = false) {
  return {bound, may_swamp, kUnbounded, kUnbounded, std::min(layers, kLooseLayers)};
}
Extent NoExtent() { return Within(kUnbounded, kLooseLayers); }

// No bound times 0 is no bound.
double BoundProduct(double a, double b) {
  return std::isinf(a) || std::isinf(b) ? kUnbounded : a * b;
}

double SizeBound(const Value& value, int64_t axis) {
  const auto size = StaticSize(value, axis);
  return size ? static_cast<double>(*size) : kUnbounded;
}

Extent ExtentOfType(const Value& value) {
  const ElementType type = ElementOf(value);
  if (type == ElementType::kBool) return Within(1);
  return IsInteger(type) && BitWidth(type) <= 8 ? Within(UINT8_MAX) : NoExtent();
}

Extent ExtentOfConstant(const Tensor& tensor) {
  Extent found = Within(0);
  ForEachElement(tensor, [&](double element) {
    if (SwampsScores(element)) {
      found.may_swamp = true;
    } else if (!(std::abs(element) <= found.bound)) {
      found.bound = std::isnan(element) ? kUnbounded : std::abs(element);
    }
  });
  return found;
}

double BoundOfConstant(const Value* operand) {
  if (operand == nullptr) return 0;
  const Tensor* tensor = operand->constant_tensor();
  return tensor != nullptr ? ExtentOfConstant(*tensor).overall() : kUnbounded;
}

// The greatest norm and sum of the weights that lead to one output of a layer.
struct LayerGains {
  double norm = kUnbounded;
  double sum = kUnbounded;
};

LayerGains GainsOfLayer(const Node& layer) {
  const Tensor* weight = layer.input(1).constant_tensor();
  if (weight == nullptr || weight->rank() < 2 || weight->size() == 0) return {};
  const bool has_outputs_first = layer.Is(kConv) || layer.IntOr("transB", 0) != 0;
  const int64_t outputs = has_outputs_first ? weight->shape().front() : weight->shape().back();
  const int64_t run = has_outputs_first ? weight->size() / outputs : 1;
  std::vector<double> squares(outputs);
  std::vector<double> sums(outputs);
  int64_t output = 0;
  int64_t taken = 0;
  ForEachElement(*weight, [&](double element) {
    squares[output] += element * element;
    sums[output] += std::abs(element);
    if (++taken < run) return;
    taken = 0;
    if (++output == outputs) output = 0;
  });
  return {std::sqrt(std::ranges::max(squares)), std::ranges::max(sums)};
}

Extent ExtentOfLayer(const Node& node, Extents in) {
  const double left = in[0].overall();
  const double right = in[1].overall();
  if (std::isinf(left) || std::isinf(right)) return NoExtent();
  const LayerGains gains = GainsOfLayer(node);
  double bound = BoundProduct(left, gains.sum);
  bool averages = false;
  if (node.IntOr("transA", 0) != 0) {
    bound = std::min(bound, BoundProduct(SizeBound(node.input(0), 0), left * right));
  } else if (!node.Is(kConv)) {
    bound = std::min(
        {bound, BoundProduct(in[0].row_sum, right), BoundProduct(in[0].row_norm, gains.norm)});
    averages = in[0].row_sum <= 1;
  }
  const double bias = in.size() > 2 ? in[2].overall() : 0;
  return Within(BoundProduct(std::abs(node.FloatOr("alpha", 1)), bound) +
                    BoundProduct(std::abs(node.FloatOr("beta", 1)), bias),
                std::max(in[0].layers, in[1].layers) + (averages ? 0 : 1));
}

// The squares of n normalized elements add up to n at most.
Extent ExtentOfNormalization(const Node& node) {
  const std::optional<int64_t> first = node.Is(kInstanceNormalization) ? 2
                                       : node.Is(kGroupNormalization)  ? 1
                                                                       : AxisOf(node, -1);
  const auto rank = RankOf(node.input(0));
  if (!first || !rank || *first >= *rank || !(node.FloatOr("epsilon", 1) > 0)) return NoExtent();
  double count = 1;
  for (int64_t i = *first; i < *rank; ++i) count = BoundProduct(count, SizeBound(node.input(0), i));
  const double scaled = BoundProduct(std::sqrt(count), BoundOfConstant(node.optional_input(1)));
  const double bias = BoundOfConstant(node.optional_input(2));
  Extent found = Within(scaled + bias);
  found.row_norm = scaled + BoundProduct(std::sqrt(count), bias);
  return found;
}

// Nothing unless the bound is the same whatever the operands' are.
std::optional<Extent> OwnExtent(const Node& node, size_t output) {
  const Value& value = node.output(output);
  if (!IsIeeeFloat(ElementOf(value))) return ExtentOfType(value);
  if (const Tensor* tensor = value.constant_tensor()) return ExtentOfConstant(*tensor);
  if (node.has_attribute_reference() || !node.op().is_known) return NoExtent();
  if (output > 0) return node.Is(kSplit) ? std::nullopt : std::optional(NoExtent());
  if (node.Is(kConstantOfShape)) {
    const Attribute* fill = node.FindAttribute("value");
    return fill != nullptr ? ExtentOfConstant(fill->AsTensor()) : Within(0);
  }
  if (IsAnyOf(node, {kCos, kErf, kHardSigmoid, kSigmoid, kSign, kSin, kSoftsign, kTanh})) {
    return Within(1);
  }
  if (node.Is(kSoftmax)) {
    Extent weights = Within(1);
    const auto axis = AxisOf(node, OpsetOf(node) < 13 ? 1 : -1);
    if (axis && *axis + 1 == RankOf(value)) weights.row_norm = weights.row_sum = 1;
    return weights;
  }
  if (IsAnyOf(node, {kGroupNormalization, kInstanceNormalization, kLayerNormalization,
                     kRMSNormalization})) {
    return ExtentOfNormalization(node);
  }
  return std::nullopt;
}

// Each element is one of the operands that `is_source` accepts, or lies between such.
template <class IsSource>
Extent ExtentOfChoice(Extents in, const IsSource& is_source) {
  Extent all = Within(0);
  for (size_t i = 0; i < in.size(); ++i) {
    if (!is_source(i)) continue;
    all = Within(std::max(all.bound, in[i].bound), std::max(all.layers, in[i].layers),
                 all.may_swamp || in[i].may_swamp);
  }
  return all;
}

// With the bounds on rows of an operand that has the same rows, or smaller ones.
Extent WithRowsOf(const Extent& operand, Extent extent) {
  extent.row_norm = operand.row_norm;
  extent.row_sum = operand.row_sum;
  return extent;
}

Extent ExtentOfClamp(const Clamp& clamp, const Extent& operand) {
  const double limit = std::max(std::abs(clamp.low), std::abs(clamp.high));
  const double reach = std::max({operand.overall(), clamp.low, -clamp.high});
  // A limit beyond that is only a guard, and says nothing of what the values are.
  const bool restarts = limit <= LargestFloat(ElementType::kFloat16);
  return Within(std::min(limit, reach), restarts ? 0 : operand.layers);
}

Extent ExtentOfPair(const Node& node, Extents in) {
  const auto row_norm = [&](size_t i) {
    const double length = SizeBound(node.output(), -1);
    return std::isfinite(length) && SizeBound(node.input(i), -1) == length
               ? in[i].row_norm
               : BoundProduct(std::sqrt(length), in[i].overall());
  };
  const double a = in[0].overall();
  const double b = in[1].overall();
  const int layers = std::max(in[0].layers, in[1].layers);
  if (node.Is(kMul)) {
    Extent product = Within(BoundProduct(a, b), layers);
    product.row_norm = std::min(BoundProduct(row_norm(0), b), BoundProduct(a, row_norm(1)));
    return product;
  }
  Extent sum = node.Is(kSub)
                   ? Within(a + b, layers)
                   : Within(in[0].bound + in[1].bound, layers, in[0].may_swamp || in[1].may_swamp);
  sum.row_norm = row_norm(0) + row_norm(1);
  return sum;
}

Extent ExtentOfEinsum(const Node& node, Extents in) {
  Extent found = Within(CountEinsumTerms(node));
  for (const Extent& factor : in) {
    found = Within(BoundProduct(found.bound, factor.overall()),
                   std::max(found.layers, factor.layers + 1));
  }
  return found;
}

Extent ExtentOfConvTranspose(const Node& node, Extents in) {
  const Tensor* weight = node.input(1).constant_tensor();
  if (weight == nullptr || weight->rank() < 2 || weight->size() == 0) return NoExtent();
  const double terms =
      static_cast<double>(weight->size()) / static_cast<double>(weight->shape()[1]);
  return Within(BoundProduct(in[0].overall(), BoundProduct(terms, in[1].overall())) +
                    (in.size() > 2 ? in[2].overall() : 0),
                in[0].layers + 1);
}

// Of (x - mean) * scale / sqrt(variance + epsilon) + bias.
Extent ExtentOfBatchNormalization(const Node& node, Extents in) {
  const Tensor* scale = node.input(1).constant_tensor();
  const Tensor* variance = node.input(4).constant_tensor();
  if (node.num_outputs() > 1 || node.IntOr("training_mode", 0) != 0 || scale == nullptr ||
      variance == nullptr || scale->size() != variance->size()) {
    return NoExtent();
  }
  double gain = 0;
  for (int64_t i = 0; i < scale->size(); ++i) {
    const double root = std::sqrt(variance->DoubleAt(i) + node.FloatOr("epsilon", 1e-5));
    if (!(root > 0) || std::isnan(scale->DoubleAt(i))) return NoExtent();
    gain = std::max(gain, std::abs(scale->DoubleAt(i)) / root);
  }
  return Within(BoundProduct(in[0].overall() + in[3].overall(), gain) + in[2].overall(),
                in[0].layers);
}

// A bound on the result of an activation or a pool, given one on its operand.
double BoundAfterActivation(const Node& node, Extents in) {
  const double size = in[0].overall();
  const auto steepened = [&](double slope) {
    return BoundProduct(size, std::max(1.0, std::abs(slope)));
  };
  if (IsAnyOf(node, {kAveragePool, kGlobalAveragePool, kGlobalMaxPool, kMaxPool, kReduceMax,
                     kReduceMean, kReduceMin, kThresholdedRelu})) {
    return size;
  }
  if (IsAnyOf(node, {kElu, kLeakyRelu})) return steepened(node.FloatOr("alpha", 1));
  if (node.Is(kPRelu)) return steepened(in[1].overall());
  if (node.Is(kSelu)) {
    return BoundProduct(steepened(node.FloatOr("alpha", 1.68)),
                        std::abs(node.FloatOr("gamma", 1.06)));
  }
  if (IsAnyOf(node, {kCeil, kFloor, kRound, kSoftplus})) return size + 1;
  if (node.Is(kPad)) {
    return std::max(size, node.optional_input(2) != nullptr ? in[2].overall()
                                                            : std::abs(node.FloatOr("value", 0)));
  }
  return kUnbounded;
}

Extent ExtentOfResult(const Node& node, Extents in) {
  if (in.empty()) return NoExtent();
  const Extent first = Within(in[0].bound, in[0].layers, in[0].may_swamp);
  const double size = first.overall();
  const bool keeps_rows = HasTrait(node, Trait::kReshapes) && StaticSize(node.input(0), -1) &&
                          StaticSize(node.input(0), -1) == StaticSize(node.output(), -1);
  if (keeps_rows || IsAnyOf(node, {kCast, kIdentity, kTrilu})) return WithRowsOf(in[0], first);
  if (HasTrait(node, Trait::kMovesData)) {
    return ExtentOfChoice(in, [&](size_t i) { return IsDataInput(node, i); });
  }
  if (IsAnyOf(node, {kMax, kMin})) return ExtentOfChoice(in, [](size_t) { return true; });
  if (node.Is(kWhere)) {
    const Extent either = ExtentOfChoice(in, [](size_t i) { return i > 0; });
    const bool zeroes =
        in[1].overall() == 0 && SameShape(node.input(2).type(), node.output().type());
    return zeroes ? WithRowsOf(in[2], either) : either;
  }
  if (node.Is(kAttention)) {
    const Extent values = ExtentOfChoice(in, [](size_t i) { return i == 2 || i == 5; });
    return Within(values.overall(), values.layers);
  }
  if (IsAnyOf(node, {kAbs, kGelu, kHardSwish, kMish, kNeg, kRelu, kSwish})) {
    return WithRowsOf(in[0], Within(size, first.layers));
  }
  if (const double bound = BoundAfterActivation(node, in); std::isfinite(bound)) {
    return Within(bound, first.layers);
  }
  if (IsAnyOf(node, {kMean, kSum})) {
    Extent sum = Within(0);
    for (const Extent& term : in) {
      sum = Within(sum.bound + term.overall(), std::max(sum.layers, term.layers));
    }
    return sum;
  }
  if (node.Is(kBatchNormalization)) return ExtentOfBatchNormalization(node, in);
  if (node.Is(kConvTranspose)) return ExtentOfConvTranspose(node, in);
  if (node.Is(kEinsum)) return ExtentOfEinsum(node, in);
  if (const auto clamp = node.Is(kClip) ? ClampOf(node) : std::nullopt) {
    return ExtentOfClamp(*clamp, first);
  }
  if (IsAnyOf(node, {kConv, kGemm, kMatMul})) return ExtentOfLayer(node, in);
  if (IsAnyOf(node, {kAdd, kMul, kSub})) return ExtentOfPair(node, in);
  if (const Tensor* divisor = node.Is(kDiv) ? node.input(1).constant_tensor() : nullptr) {
    double gain = 0;
    ForEachElement(*divisor, [&](double element) {
      gain = std::abs(element) > 0 ? std::max(gain, 1 / std::abs(element)) : kUnbounded;
    });
    return Within(BoundProduct(size, gain), first.layers);
  }
  if (node.Is(kRotaryEmbedding)) {
    return Within(BoundProduct(size, std::max(in[1].overall() + in[2].overall(), 1.0)),
                  first.layers);
  }
  return NoExtent();
}

// Follows a normalization that is spelt out, and bounds its result.
void FollowNormalization(const Node& node, Extents in, Extent& extent) {
  using enum NormStage;
  if (in.empty() || in.size() > 2) return;
  const auto number = [&](size_t i) { return ScalarOf(node.input(i)); };
  const auto advance = [&](size_t i, NormStage from, NormStage to) {
    if (in[i].stage != from) return;
    extent.stage = to;
    extent.normalized = in[i].normalized;
  };
  const auto finish = [&](size_t i, NormStage from) {
    if (in[i].stage != from || in[i].normalized != &node.input(1 - i)) return;
    extent = Within(std::sqrt(SizeBound(node.input(1 - i), -1)));
    extent.row_norm = extent.bound;
    extent.stage = kDone;
  };
  if ((node.Is(kPow) && number(1) == 2) || (node.Is(kMul) && &node.input(0) == &node.input(1))) {
    extent.stage = kSquare;
    extent.normalized = &node.input(0);
  } else if (node.Is(kReduceMean) && KeepsDims(node) &&
             ReducedAxes(node) == Shape{RankOf(node.input()).value_or(0) - 1}) {
    advance(0, kSquare, kMean);
  } else if (node.Is(kAdd)) {
    for (const size_t i : {0, 1}) {
      if (number(1 - i) > 0) advance(i, kMean, kPadded);
    }
  } else if (node.Is(kSqrt)) {
    advance(0, kPadded, kRoot);
  } else if (node.Is(kPow) && number(1) == -0.5) {
    advance(0, kPadded, kInverseRoot);
  } else if (node.Is(kReciprocal) || (node.Is(kDiv) && number(0) == 1)) {
    advance(in.size() - 1, kRoot, kInverseRoot);
  } else if (node.Is(kDiv)) {
    finish(1, kRoot);
  } else if (node.Is(kMul)) {
    for (const size_t i : {0, 1}) finish(i, kInverseRoot);
  }
}

struct ExtentAnalysis {
  using Fact = Extent;
  // A fact rises whenever one of the loops' values before it does.
  static constexpr size_t kHeight = 1 << 16;

  // To a power of 4, so that a loop settles in a few rounds.
  static Extent Join(const Extent& a, const Extent& b) {
    constexpr double kLargestJoined = 0x1p32;
    const double bound = std::max({a.bound, b.bound, 1.0});
    return Within(
        bound > kLargestJoined ? kUnbounded : std::exp2(2 * std::ceil(std::log2(bound) / 2)),
        std::max(a.layers, b.layers), a.may_swamp || b.may_swamp);
  }
  static Extent Unknown(const Value& value) { return ExtentOfType(value); }
  static Extent Regroup(const Extent& fact) {
    return Within(fact.bound, fact.layers, fact.may_swamp);
  }

  // A search ends at a normalization, which spares reading the weights before it.
  static bool Reads(const Node& node, size_t output) {
    return node.output(output).constant() == nullptr && !OwnExtent(node, output);
  }

  static Extent Forward(const Node& node, size_t output, Extents in) {
    const std::optional<Extent> own = OwnExtent(node, output);
    Extent extent = own ? *own : ExtentOfResult(node, in);
    if (!own) FollowNormalization(node, in, extent);
    const Value& value = node.output(output);
    if (IsIeeeFloat(ElementOf(value)) && extent.bound > LargestFloat(ElementOf(value))) {
      extent.bound = extent.row_norm = extent.row_sum = kUnbounded;
    }
    const double root = std::sqrt(SizeBound(value, -1));
    extent.row_norm = std::min(extent.row_norm, BoundProduct(root, extent.overall()));
    extent.row_sum = std::min(extent.row_sum, BoundProduct(root, extent.row_norm));
    return extent;
  }
};

}  // namespace

double CountEinsumTerms(const Node& node) {
  const std::string_view equation = node.StringOr("equation", "");
  const size_t arrow = equation.find("->");
  if (arrow == std::string_view::npos || equation.find_first_of(". ") != std::string_view::npos) {
    return kUnbounded;
  }
  std::string counted(equation.substr(arrow));
  double terms = 1;
  size_t operand = 0;
  int64_t axis = 0;
  for (const char label : equation.substr(0, arrow)) {
    if (label == ',') {
      if (++operand == node.num_inputs()) return kUnbounded;
      axis = 0;
      continue;
    }
    // An axis of 1 may be broadcast against a later one.
    const double size = SizeBound(node.input(operand), axis++);
    if (size == 1 || counted.find(label) != std::string::npos) continue;
    counted += label;
    terms = BoundProduct(terms, size);
  }
  return terms;
}

Magnitude MagnitudeOf(const Value& value) {
  const Extent extent = FactOf<ExtentAnalysis>(value);
  return {.bound = extent.bound,
          .may_swamp = extent.may_swamp,
          .is_tight = std::isfinite(extent.bound) && extent.layers < kLooseLayers,
          .is_normalized = extent.stage == NormStage::kDone,
          .row_sum = extent.row_sum};
}

}  // namespace tenon::onnx::rules

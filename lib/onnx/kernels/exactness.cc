#include "lib/onnx/kernels/exactness.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "lib/onnx/kernels/numbers.h"

namespace tenon::onnx::kernels {
namespace {

using Names = std::initializer_list<std::string_view>;

bool IsListed(std::string_view op, Names names) {
  return std::ranges::find(names, op) != names.end();
}

bool HoldsFloats(const Attribute& value) {
  return value.kind() == AttributeKind::kTensor && IsFloat(value.AsTensor().element_type());
}

bool HoldsHalves(const Attribute& value) {
  return HoldsFloats(value) && BitWidth(value.AsTensor().element_type()) == 16;
}

template <class Visit>
void ForEachFloat(std::span<const Attribute> values, const Visit& visit) {
  std::array<double, 512> chunk;
  for (const Attribute& value : values) {
    const int64_t size = HoldsFloats(value) ? value.AsTensor().size() : 0;
    for (int64_t first = 0; first < size; first += std::ssize(chunk)) {
      const std::span<double> part(chunk.data(), std::min(std::ssize(chunk), size - first));
      Load(value.AsTensor(), first, part);
      std::ranges::for_each(part, visit);
    }
  }
}

template <class Test>
int64_t CountFloats(std::span<const Attribute> values, const Test& test) {
  int64_t count = 0;
  ForEachFloat(values, [&](double x) { count += test(x) ? 1 : 0; });
  return count;
}

// Whether each result is an element of an operand or an attribute, or follows from one without
// rounding.
bool OnlyCopies(std::string_view op, Attributes attributes) {
  const auto setting = [&](std::string_view name, std::string_view fallback) {
    const Attribute* given = attributes.Find(name);
    return given != nullptr && !given->is_null() ? given->AsString() : fallback;
  };
  if (IsListed(op, {"Resize", "Upsample"})) return setting("mode", "nearest") == "nearest";
  if (IsListed(op, {"ScatterElements", "ScatterND"})) return setting("reduction", "none") == "none";
  return IsListed(op, {"Abs",
                       "BitCast",
                       "Ceil",
                       "Compress",
                       "Concat",
                       "Constant",
                       "ConstantOfShape",
                       "DepthToSpace",
                       "Dropout",
                       "Expand",
                       "EyeLike",
                       "Flatten",
                       "Floor",
                       "Gather",
                       "GatherElements",
                       "GatherND",
                       "Hardmax",
                       "Identity",
                       "MaxUnpool",
                       "Neg",
                       "OneHot",
                       "Pad",
                       "Reshape",
                       "ReverseSequence",
                       "Round",
                       "Scatter",
                       "Sign",
                       "Slice",
                       "SpaceToDepth",
                       "Split",
                       "Squeeze",
                       "TensorScatter",
                       "ThresholdedRelu",
                       "Tile",
                       "Transpose",
                       "Trilu",
                       "Unsqueeze",
                       "Where"});
}

// Sums and products of small whole numbers are exact in any order, and in any wider type.
bool Counts(std::string_view op, Attributes attributes, const Folding& folding) {
  if (!IsListed(op, {"Add",
                     "Sub",
                     "Mul",
                     "Div",
                     "Sum",
                     "Range",
                     "Pow",
                     "ReduceSum",
                     "ReduceL1",
                     "ReduceSumSquare",
                     "ReduceProd",
                     "CumSum",
                     "CumProd",
                     "MatMul",
                     "Gemm",
                     "Einsum",
                     "Conv",
                     "ConvTranspose",
                     "ScatterElements",
                     "ScatterND"}) ||
      attributes.Find("alpha") != nullptr || attributes.Find("beta") != nullptr) {
    return false;
  }
  const double end = HoldsHalves(folding.outputs()[0]) ? 0x1p8 : 0x1p24;
  const auto is_no_count = [=](double x) {
    return std::signbit(x) || !(x <= end) || x != std::trunc(x);
  };
  // Sizes are computed with a power of 0.5.
  const auto is_odd_power = [&](double x) { return x != 0.5 && is_no_count(x); };
  const std::span<const Attribute> inputs = folding.inputs();
  const size_t terms = op == "Pow" ? 1 : inputs.size();
  return CountFloats(folding.outputs(), [&](double x) { return is_no_count(x) || x == end; }) ==
             0 &&
         CountFloats(inputs.first(terms), is_no_count) == 0 &&
         CountFloats(inputs.subspan(terms), is_odd_power) == 0;
}

// The error of a sum is a rounding of its terms, and that of a function such as Sigmoid one of 1. A
// result that is far smaller than those has lost most of float32's 24 bits.
bool ComesNearZero(const Folding& folding) {
  double scale = 1;
  ForEachFloat(folding.inputs(), [&](double x) {
    if (std::isfinite(x)) scale = std::max(scale, std::abs(x));
  });
  return CountFloats(folding.outputs(), [&](double x) { return std::abs(x) < 0x1p-12 * scale; }) >
         0;
}

// ONNX Runtime skips a cast to float16 whose reader it computes in float32, so there an epsilon of
// 1e-12 is not 0.
Deviation DeviationOfCast(const Tensor& from, const Tensor& to) {
  if (to.element_type() != ElementType::kFloat16) return Deviation::kNone;
  constexpr double kSmallestNormal = 0x1p-14;
  Deviation deviation = Deviation::kNone;
  std::array<double, 512> before;
  std::array<double, 512> after;
  for (int64_t first = 0; first < to.size() && deviation != Deviation::kAny;
       first += std::ssize(after)) {
    const size_t count = std::min(std::ssize(after), to.size() - first);
    Load(from, first, std::span(before.data(), count));
    Load(to, first, std::span(after.data(), count));
    for (size_t i = 0; i < count; ++i) {
      if (before[i] == after[i] || std::isnan(after[i])) continue;
      deviation = deviation |
                  (std::abs(after[i]) < kSmallestNormal ? Deviation::kAny : Deviation::kLastBits);
    }
  }
  return deviation;
}

Deviation DeviationOf(std::string_view op, Attributes attributes, const Folding& folding) {
  if (IsListed(op, {"Cast", "CastLike"}))
    return DeviationOfCast(folding.input(0).AsTensor(), folding.outputs()[0].AsTensor());
  if (op == "Mod") return Deviation::kNone;
  if (IsListed(op, {"Max", "Min", "Relu", "Clip", "ReduceMax", "ReduceMin", "MaxPool",
                    "GlobalMaxPool", "TopK", "Unique"})) {
    // Which of two equal zeros is picked is the runtime's choice.
    const auto is_minus_zero = [](double x) { return x == 0 && std::signbit(x); };
    return CountFloats(folding.inputs(), is_minus_zero) > 0 ? Deviation::kNearZero
                                                            : Deviation::kNone;
  }
  // IEEE 754 fixes these results. But ONNX Runtime computes on 16-bit floats in float32, and does
  // not round between two nodes.
  const bool is_basic =
      IsListed(op, {"Add", "Sub", "Mul", "Div", "Sqrt", "Reciprocal", "Range", "LeakyRelu"});
  if (is_basic && !HoldsHalves(folding.outputs()[0])) return Deviation::kNone;
  if (Counts(op, attributes, folding)) return Deviation::kNone;
  const bool adds_no_negative =
      IsListed(op, {"Sum", "Mean", "ReduceSum", "ReduceMean", "CumSum"}) &&
      CountFloats(folding.inputs(), [](double x) { return std::signbit(x); }) == 0;
  const bool never_cancels =
      is_basic || adds_no_negative ||
      IsListed(op, {"Pow", "Exp", "Cosh", "ReduceL1", "ReduceL2", "ReduceSumSquare", "ReduceProd",
                    "CumProd", "LpNormalization"});
  if (!never_cancels) return ComesNearZero(folding) ? Deviation::kAny : Deviation::kLastBits;
  // A 16-bit result may have been rounded to 0.
  const bool has_zero = HoldsHalves(folding.outputs()[0]) &&
                        CountFloats(folding.outputs(), [](double x) { return x == 0; }) > 0;
  return has_zero ? Deviation::kAny : Deviation::kLastBits;
}

// In float32, as ONNX Runtime computes, the value may be finite, and a later node bring it back.
bool MakesHalfInfinite(std::string_view op, const Folding& folding) {
  const Attribute& result = folding.outputs()[0];
  if (!HoldsFloats(result) || result.AsTensor().element_type() != ElementType::kFloat16)
    return false;
  const auto is_infinite = [](double x) { return std::isinf(x); };
  const int64_t count = CountFloats(folding.outputs(), is_infinite);
  if (count == 0) return false;
  return !IsListed(op, {"Cast", "CastLike"}) ||
         count > CountFloats(folding.inputs().first(1), is_infinite);
}

}  // namespace

void DeclareExactness(std::string_view op, Attributes attributes, Folding& folding) {
  if (std::ranges::none_of(folding.outputs(), HoldsFloats) || OnlyCopies(op, attributes)) return;
  if (MakesHalfInfinite(op, folding)) Decline("the result overflows float16");
  folding.Inexact(DeviationOf(op, attributes, folding));
}

}  // namespace tenon::onnx::kernels

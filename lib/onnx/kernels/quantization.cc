// QuantizeLinear and DequantizeLinear, for Evaluate. Folding leaves both in place.

#include <algorithm>
#include <cmath>

#include "lib/core/ir/float_formats.h"
#include "lib/onnx/kernels/numbers.h"

namespace tenon::onnx::kernels {
namespace {

// Finds each element's scale and zero point: one for the tensor, one for each position along an
// axis, or one for each block of positions.
class QuantizationGroups {
 public:
  explicit QuantizationGroups(const Call& call) {
    const Shape& shape = call.input().shape();
    const Tensor& scale = call.input(1);
    const Tensor* zero_point = call.optional_input(2);
    const int64_t block = call.Int("block_size", 0);
    Require(block >= 0 && (block == 0 || call.opset() >= 21));
    if (block == 0 && scale.rank() <= 1 && scale.size() == 1) {
      Require(zero_point == nullptr || (zero_point->rank() <= 1 && zero_point->size() == 1));
      return;
    }
    Require(call.opset() >= 13 && (zero_point == nullptr || zero_point->shape() == scale.shape()));
    const size_t axis = Axis(call.Int("axis", 1), shape.size());
    length_ = shape[axis];
    inner_ = Product(From(shape, axis + 1));
    block_ = block;
    Shape expected = {length_};
    if (block != 0) {
      expected = shape;
      expected[axis] = CeilDivide(length_, block);
    }
    Require(scale.shape() == expected);
  }

  int64_t Of(int64_t element) const {
    const int64_t position = element / inner_ % length_;
    if (block_ == 0) return position;
    const int64_t outer = element / inner_ / length_;
    return (outer * CeilDivide(length_, block_) + position / block_) * inner_ + element % inner_;
  }

 private:
  int64_t length_ = 1;
  int64_t inner_ = 1;
  int64_t block_ = 0;
};

bool IsQuantizedType(ElementType type) {
  return IsInteger(type) ? BitWidth(type) <= 16
                         : IsFloat(type) && BitWidth(type) <= 8 && type != ElementType::kFloat8E8M0;
}

// The attribute's 0 stands for none.
ElementType OutputTypeOr(const Call& call, ElementType fallback) {
  return call.Int("output_dtype", 0) != 0 ? call.TypeAttribute("output_dtype", fallback) : fallback;
}

std::vector<float> ReadScales(const Call& call) {
  const ElementType type = call.input(1).element_type();
  if (!IsFloat(type) || type == ElementType::kFloat64) DeclineType();
  return Read<float>(call.input(1));
}

std::vector<double> ReadZeroPoints(const Call& call, ElementType type) {
  const Tensor* zero_point = call.optional_input(2);
  if (zero_point == nullptr) return std::vector<double>(call.input(1).size());
  Require(zero_point->element_type() == type);
  std::vector<double> points = zero_point->ToDoubles();
  if (IsFloat(type) && std::ranges::any_of(points, [](double point) { return point != 0; })) {
    DeclineDisputed("a float's zero point that is not 0");
  }
  return points;
}

// It divides in float32 whatever the operands are, as ONNX Runtime does, and rounds ties to even.
void QuantizeLinear(Call& call) {
  const Tensor& input = RequireFloat(call.input());
  const Tensor* zero_point = call.optional_input(2);
  const ElementType type =
      OutputTypeOr(call, zero_point != nullptr ? zero_point->element_type() : ElementType::kUInt8);
  if (!IsQuantizedType(type) || input.element_type() == ElementType::kFloat64) DeclineType();
  if (call.Int("precision", 0) > static_cast<int64_t>(ElementType::kFloat32)) {
    DeclineDisputed("the precision of the division");
  }
  const QuantizationGroups groups(call);
  const std::vector<float> scales = ReadScales(call);
  const std::vector<double> points = ReadZeroPoints(call, type);
  const bool saturate = type == ElementType::kFloat4E2M1 || call.Flag("saturate", true);
  const IntegerRange range(IsInteger(type) ? type : ElementType::kInt8);
  Result<float> result(call, type, input.shape());
  Load<float>(input, 0, {result.data(), static_cast<size_t>(result.size())});
  for (int64_t i = 0; i < result.size(); ++i) {
    const int64_t group = groups.Of(i);
    const float steps = result[i] / scales[group];
    if (std::isnan(steps) && (IsInteger(type) || type == ElementType::kFloat4E2M1)) {
      Undefined("NaN is converted to a type that has none");
    }
    result[i] = static_cast<float>(
        IsInteger(type) ? std::clamp(std::nearbyint(steps) + points[group],
                                     static_cast<double>(range.min), static_cast<double>(range.max))
                        : DecodeFloat(type, EncodeFloat(type, steps, saturate)));
  }
  call.SetOutput(result.Finish());
}

void DequantizeLinear(Call& call) {
  const Tensor& input = call.input();
  const ElementType type = OutputTypeOr(call, call.input(1).element_type());
  const bool is_bias = input.element_type() == ElementType::kInt32;
  if ((!IsQuantizedType(input.element_type()) && !is_bias) || !IsFloat(type) ||
      BitWidth(type) < 16 || type == ElementType::kFloat64) {
    DeclineType();
  }
  const QuantizationGroups groups(call);
  const std::vector<float> scales = ReadScales(call);
  const std::vector<double> points = ReadZeroPoints(call, input.element_type());
  Result<float> result(call, type, input.shape());
  for (int64_t i = 0; i < result.size(); ++i) {
    const int64_t group = groups.Of(i);
    result[i] = static_cast<float>(input.DoubleAt(i) - points[group]) * scales[group];
  }
  call.SetOutput(result.Finish());
}

constexpr Kernel kQuantizationKernels[] = {{"DequantizeLinear", DequantizeLinear},
                                           {"QuantizeLinear", QuantizeLinear}};

}  // namespace

Kernels QuantizationKernels() { return kQuantizationKernels; }

}  // namespace tenon::onnx::kernels

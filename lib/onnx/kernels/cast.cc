// Conversions between element types.

#include <algorithm>
#include <charconv>
#include <limits>
#include <string>

#include "lib/core/ir/float_formats.h"
#include "lib/onnx/kernels/elementwise.h"

namespace tenon::onnx::kernels {
namespace {

using enum ElementType;

constexpr float kNaN = std::numeric_limits<float>::quiet_NaN();

// Only plain decimal integers: runtimes print and parse floats each in their own way.
void IntegersToStrings(Call& call) {
  const Tensor& input = call.input();
  if (!IsInteger(input.element_type())) DeclineDisputed("how numbers are spelt");
  std::vector<std::string> strings(call.SpendOn(kString, input.shape()));
  const std::vector<int64_t> values = Read<int64_t>(input);
  for (size_t i = 0; i < strings.size(); ++i) {
    strings[i] = input.element_type() == kUInt64 ? std::to_string(static_cast<uint64_t>(values[i]))
                                                 : std::to_string(values[i]);
    call.Spend(std::ssize(strings[i]), 1);
  }
  call.SetOutput(Tensor::Strings(input.shape(), std::move(strings)));
}

void StringsToIntegers(Call& call, ElementType to) {
  if (!IsInteger(to)) DeclineDisputed("how numbers are spelt");
  const IntegerRange range(to);
  Result<int64_t> result(call, to, call.input().shape());
  for (int64_t i = 0; i < result.size(); ++i) {
    const std::string& text = call.input().strings()[i];
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), result[i]);
    if (error != std::errc() || end != text.data() + text.size() || result[i] < range.min ||
        result[i] > range.max) {
      DeclineDisputed("how numbers are spelt");
    }
  }
  call.SetOutput(result.Finish());
}

// E8M0 holds only powers of two, and has rounding modes of its own.
void CastToPowerOfTwo(Call& call) {
  const std::string_view mode = call.String("round_mode", "up");
  Require(mode == "up" || mode == "down" || mode == "nearest");
  const bool saturate = call.Flag("saturate", true);
  Map<float>(call, kFloat8E8M0, [=](float x) {
    constexpr float kSmallest = 0x1p-127F;
    constexpr float kLargest = 0x1p127F;
    if (std::isnan(x)) return kNaN;
    if (std::signbit(x)) Undefined("a negative number is converted to float8e8m0");
    if (x < 2 * kSmallest || x > kLargest) {
      if (saturate && mode == "up" && (x == 0 || x == kSmallest)) return kSmallest;
      DeclineDisputed("the ends of float8e8m0's range");
    }
    const float below = std::ldexp(1.0F, std::ilogb(x));
    const bool rounds_up = mode == "up" ? x > below : mode == "nearest" && x >= 1.5F * below;
    return rounds_up ? 2 * below : below;
  });
}

// By way of float32, as the runtime does it.
void CastToSmallFloat(Call& call, ElementType to) {
  if (to == kFloat8E8M0) return CastToPowerOfTwo(call);
  const bool saturate = to == kFloat4E2M1 || call.Flag("saturate", true);
  // Before opset 24 the text wants NaN here, and the runtime saturates.
  const bool is_infinity_disputed =
      saturate && call.opset() < 24 && (to == kFloat8E4M3FNUZ || to == kFloat8E5M2FNUZ);
  Map<float>(call, to, [=](float x) {
    if (std::isinf(x) && is_infinity_disputed) DeclineDisputed("saturating infinity");
    if (std::isnan(x) && to == kFloat4E2M1) Undefined("NaN is converted to a type that has none");
    return DecodeFloat(to, EncodeFloat(to, x, saturate));
  });
}

void CastTo(Call& call, ElementType to) {
  const Tensor& input = call.input();
  const ElementType from = input.element_type();
  if (from == to) return call.SetOutput(input);
  if (to == kString) return IntegersToStrings(call);
  if (from == kString) return StringsToIntegers(call, to);
  if (IsFloat(to) && BitWidth(to) <= 8) return CastToSmallFloat(call, to);
  if (IsFloat(from) && IsInteger(to) && BitWidth(to) < 8) {
    return Map<double>(call, to, [](double x) {
      if (std::isfinite(x) && x != std::trunc(x)) DeclineDisputed("rounding to a packed integer");
      return x;
    });
  }
  WithComputeType(from, [&]<class T>(T) {
    call.SetOutput(MapChunks<T>(call, input, to, [](std::span<T>) {}));
  });
}

void Cast(Call& call) { CastTo(call, call.TypeAttribute("to", kUnknown)); }
void CastLike(Call& call) { CastTo(call, call.input(1).element_type()); }

void BitCast(Call& call) {
  const Tensor& input = call.input();
  const ElementType to = call.TypeAttribute("to", kUnknown);
  Require(BitWidth(to) != 0 && BitWidth(to) == BitWidth(input.element_type()));
  call.SpendOn(to, input.shape());
  const auto is_bool = [](std::byte bits) { return bits <= std::byte{1}; };
  if (to == kBool && !std::ranges::all_of(input.bytes(), is_bool)) {
    Undefined("a bool is neither 0 nor 1");
  }
  auto [tensor, bytes] = Tensor::Allocate(to, input.shape());
  std::ranges::copy(input.bytes(), bytes.begin());
  call.SetOutput(tensor);
}

constexpr Kernel kCastKernels[] = {{"BitCast", BitCast}, {"Cast", Cast}, {"CastLike", CastLike}};

}  // namespace

Kernels CastKernels() { return kCastKernels; }

}  // namespace tenon::onnx::kernels

#include "lib/onnx/kernels/numbers.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <limits>

#include "lib/core/ir/float_formats.h"

namespace tenon::onnx::kernels {
namespace {

using enum ElementType;

// Elements from `first` on, and the instructions that convert them.
template <class Byte>
struct Elements {
  Byte* bytes;
  int64_t first;
  InstructionSet instructions;
};
using Origin = Elements<const std::byte>;
using Target = Elements<std::byte>;

// Mapped weights are not aligned, and reading them this way makes no aligned copy.
template <class Stored, class T, class Convert>
void LoadAs(Origin origin, std::span<T> values, Convert convert) {
  RunOn(origin.instructions, [&](auto) {
    const std::byte* from = origin.bytes + origin.first * sizeof(Stored);
    T* to = values.data();
    ForEachVectorized(std::ssize(values), [=](int64_t i) {
      Stored element;
      std::memcpy(&element, from + i * sizeof(Stored), sizeof(Stored));
      to[i] = static_cast<T>(convert(element));
    });
  });
}

template <class Stored, class T, class Convert>
void StoreAs(std::span<const T> values, Target target, Convert convert) {
  RunOn(target.instructions, [&](auto) {
    std::byte* to = target.bytes + target.first * sizeof(Stored);
    const T* from = values.data();
    ForEachVectorized(std::ssize(values), [=](int64_t i) {
      const auto element = static_cast<Stored>(convert(from[i]));
      std::memcpy(to + i * sizeof(Stored), &element, sizeof(Stored));
    });
  });
}

constexpr auto kSame = [](auto value) { return value; };

// Whole weights are cast to and from the 16-bit formats, so those have conversions without
// branches beside the general ones of float_formats.h.

uint32_t Select(bool condition, uint32_t yes, uint32_t no) {
  const uint32_t mask = 0U - static_cast<uint32_t>(condition);
  return (yes & mask) | (no & ~mask);
}

constexpr uint32_t kFloatInfinity = 0x7f800000;
constexpr uint32_t kRebias = (127 - 15) << 23;

constexpr auto kFromHalf = [](uint16_t half) {
  const uint32_t magnitude = half & 0x7fffU;
  const float subnormal = static_cast<float>(static_cast<int32_t>(magnitude)) * 0x1p-24F;
  uint32_t bits = (magnitude << 13) + kRebias;
  bits = Select(magnitude >= 0x7c00, bits | kFloatInfinity, bits);
  bits = Select(magnitude < 0x400, std::bit_cast<uint32_t>(subnormal), bits);
  return std::bit_cast<float>(bits | (half & 0x8000U) << 16);
};

constexpr auto kToHalf = [](float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  const uint32_t magnitude = bits & 0x7fffffffU;
  // Floats next to 0.5 are as far apart as subnormal halves, so adding it rounds to those.
  const uint32_t subnormal = std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) + 0.5F) -
                             std::bit_cast<uint32_t>(0.5F);
  uint32_t half = (magnitude - kRebias + 0xfff + (magnitude >> 13 & 1)) >> 13;
  half = Select(magnitude < std::bit_cast<uint32_t>(0x1p-14F), subnormal, half);
  half = Select(magnitude >= std::bit_cast<uint32_t>(0x1p16F), 0x7c00, half);
  half = Select(magnitude > kFloatInfinity, 0x7e00, half);
  return half | (bits >> 16 & 0x8000);
};

constexpr auto kFromBFloat = [](uint16_t bits) {
  return std::bit_cast<float>(uint32_t{bits} << 16);
};

constexpr auto kToBFloat = [](float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  const uint32_t rounded = bits + 0x7fff + (bits >> 16 & 1);
  return Select((bits & 0x7fffffffU) > kFloatInfinity, bits | 0x400000, rounded) >> 16;
};

uint32_t LoadBits(const std::byte* bytes, int width, int64_t index) {
  return std::to_integer<uint32_t>(bytes[index * width / 8]) >> (index * width % 8) &
         ((1U << width) - 1);
}

void StoreBits(std::byte* bytes, int width, int64_t index, uint64_t bits) {
  const int64_t shift = index * width % 8;
  std::byte& target = bytes[index * width / 8];
  if (shift == 0) target = std::byte{0};
  target |= static_cast<std::byte>((bits & ((1U << width) - 1)) << shift);
}

template <class T>
void LoadFloats(ElementType type, Origin origin, std::span<T> values) {
  switch (type) {
    case kFloat32:
      return LoadAs<float>(origin, values, kSame);
    case kFloat64:
      return LoadAs<double>(origin, values, kSame);
    case kFloat16:
      return LoadAs<uint16_t>(origin, values, kFromHalf);
    case kBFloat16:
      return LoadAs<uint16_t>(origin, values, kFromBFloat);
    default:
      for (T& value : values) {
        value = static_cast<T>(
            DecodeFloat(type, LoadBits(origin.bytes, BitWidth(type), origin.first++)));
      }
  }
}

void LoadIntegers(ElementType type, Origin origin, std::span<int64_t> values) {
  switch (type) {
    case kBool:
      return LoadAs<uint8_t>(origin, values, [](uint8_t x) { return x != 0; });
    case kInt8:
      return LoadAs<int8_t>(origin, values, [](int8_t x) { return int64_t{x}; });
    case kUInt8:
      return LoadAs<uint8_t>(origin, values, kSame);
    case kInt16:
      return LoadAs<int16_t>(origin, values, kSame);
    case kUInt16:
      return LoadAs<uint16_t>(origin, values, kSame);
    case kInt32:
      return LoadAs<int32_t>(origin, values, kSame);
    case kUInt32:
      return LoadAs<uint32_t>(origin, values, kSame);
    case kInt64:
    case kUInt64:
      return LoadAs<int64_t>(origin, values, kSame);
    default:
      if (!IsInteger(type)) DeclineType();
      const int width = BitWidth(type);
      const int64_t sign = IsSignedInteger(type) ? 1 << (width - 1) : 0;
      for (int64_t& value : values)
        value = (LoadBits(origin.bytes, width, origin.first++) ^ sign) - sign;
  }
}

void StoreIntegers(std::span<const int64_t> values, ElementType type, Target target) {
  switch (BitWidth(type)) {
    case 8:
      return StoreAs<uint8_t>(values, target, kSame);
    case 16:
      return StoreAs<uint16_t>(values, target, kSame);
    case 32:
      return StoreAs<uint32_t>(values, target, kSame);
    case 64:
      return StoreAs<uint64_t>(values, target, kSame);
    default:
      for (const int64_t value : values)
        StoreBits(target.bytes, BitWidth(type), target.first++, value);
  }
}

// The integer's bits, which for a uint64 may look negative.
int64_t Truncate(double value, double low, double end) {
  // Most values fit without the call to trunc.
  if (value >= low && value < std::min(end, 0x1p63)) return static_cast<int64_t>(value);
  if (std::isnan(value)) Undefined("NaN is converted to an integer");
  value = std::trunc(value);
  if (value < low || value >= end) Undefined("a float is out of the range of an integer type");
  return value < 0 ? static_cast<int64_t>(value)
                   : static_cast<int64_t>(static_cast<uint64_t>(value));
}

}  // namespace

const Tensor& RequireFloat(const Tensor& tensor) {
  if (!IsFloat(tensor.element_type()) || BitWidth(tensor.element_type()) < 16) DeclineType();
  return tensor;
}

IntegerRange::IntegerRange(ElementType type) {
  if (!IsInteger(type)) DeclineType();
  const int value_bits = std::min(BitWidth(type) - (IsSignedInteger(type) ? 1 : 0), 63);
  max = std::numeric_limits<int64_t>::max() >> (63 - value_bits);
  min = IsSignedInteger(type) ? -max - 1 : 0;
}

template <class T>
void Load(const Tensor& tensor, int64_t first, std::span<T> values, InstructionSet instructions) {
  const ElementType type = tensor.element_type();
  Origin origin{tensor.bytes().data(), first, instructions};
  if constexpr (std::is_integral_v<T>) {
    LoadIntegers(type, origin, {reinterpret_cast<int64_t*>(values.data()), values.size()});
  } else if (IsFloat(type)) {
    LoadFloats(type, origin, values);
  } else if (type == kUInt64) {
    LoadAs<uint64_t>(origin, values, kSame);
  } else {
    std::array<int64_t, 256> integers;
    const Origin widened{reinterpret_cast<const std::byte*>(integers.data()), 0, instructions};
    for (size_t done = 0; done < values.size(); done += integers.size()) {
      const size_t count = std::min(integers.size(), values.size() - done);
      origin.first = first + done;
      LoadIntegers(type, origin, {integers.data(), count});
      LoadAs<int64_t>(widened, values.subspan(done, count), kSame);
    }
  }
}

template <class T>
void Store(std::span<const T> values, ElementType type, std::span<std::byte> bytes, int64_t first,
           InstructionSet instructions) {
  Target target{bytes.data(), first, instructions};
  if (type == kFloat32) {
    StoreAs<float>(values, target, kSame);
  } else if (type == kFloat64) {
    StoreAs<double>(values, target, kSame);
  } else if (type == kFloat16) {
    StoreAs<uint16_t>(values, target, [](T x) { return kToHalf(static_cast<float>(x)); });
  } else if (type == kBFloat16) {
    StoreAs<uint16_t>(values, target, [](T x) { return kToBFloat(static_cast<float>(x)); });
  } else if (type == kBool) {
    StoreAs<uint8_t>(values, target, [](T x) { return x != 0; });
  } else if (IsFloat(type)) {
    for (const T value : values) {
      StoreBits(target.bytes, BitWidth(type), first++,
                EncodeFloat(type, static_cast<double>(value), /*saturate=*/false));
    }
  } else if (!IsInteger(type)) {
    DeclineType();
  } else if constexpr (std::is_integral_v<T>) {
    StoreIntegers({reinterpret_cast<const int64_t*>(values.data()), values.size()}, type, target);
  } else {
    const double end = std::ldexp(1.0, BitWidth(type) - (IsSignedInteger(type) ? 1 : 0));
    const double low = IsSignedInteger(type) ? -end : 0;
    std::array<int64_t, 64> integers;
    for (size_t done = 0; done < values.size(); done += integers.size()) {
      const size_t count = std::min(integers.size(), values.size() - done);
      for (size_t i = 0; i < count; ++i) integers[i] = Truncate(values[done + i], low, end);
      target.first = first + done;
      StoreIntegers({integers.data(), count}, type, target);
    }
  }
}

template <class T>
std::vector<T> Read(const Tensor& tensor) {
  std::vector<T> values(tensor.size());
  Load<T>(tensor, 0, values);
  return values;
}

template <class T>
Tensor Write(ElementType type, const Shape& shape, const std::vector<T>& values) {
  Require(std::ssize(values) == Product(shape));
  if (BitWidth(type) == 0) DeclineType();
  auto [tensor, bytes] = Tensor::Allocate(type, shape);
  Store<T>(values, type, bytes, 0);
  return tensor;
}

std::vector<double> ReadFinite(const Tensor& tensor) {
  std::vector<double> values = Read<double>(RequireFloat(tensor));
  if (!std::ranges::all_of(values, [](double value) { return std::isfinite(value); })) {
    DeclineDisputed("how infinities and NaN spread");
  }
  return values;
}

// NOLINTBEGIN(bugprone-macro-parentheses): `T` is a type
#define TENON_COMPUTE_TYPE(T)                                                         \
  template void Load(const Tensor&, int64_t, std::span<T>, InstructionSet);           \
  template void Store(std::span<const T>, ElementType, std::span<std::byte>, int64_t, \
                      InstructionSet);                                                \
  template std::vector<T> Read(const Tensor&);                                        \
  template Tensor Write(ElementType, const Shape&, const std::vector<T>&)
// NOLINTEND(bugprone-macro-parentheses)
TENON_COMPUTE_TYPE(float);
TENON_COMPUTE_TYPE(double);
TENON_COMPUTE_TYPE(int64_t);
TENON_COMPUTE_TYPE(uint64_t);
#undef TENON_COMPUTE_TYPE

}  // namespace tenon::onnx::kernels

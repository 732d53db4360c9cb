#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <type_traits>

namespace tenon {

/// What a tensor holds. The numbers are those of ONNX's TensorProto.DataType.
enum class ElementType : uint8_t {
  kUnknown = 0,
  kFloat32 = 1,
  kUInt8 = 2,
  kInt8 = 3,
  kUInt16 = 4,
  kInt16 = 5,
  kInt32 = 6,
  kInt64 = 7,
  kString = 8,
  kBool = 9,
  kFloat16 = 10,
  kFloat64 = 11,
  kUInt32 = 12,
  kUInt64 = 13,
  kComplex64 = 14,
  kComplex128 = 15,
  kBFloat16 = 16,
  kFloat8E4M3FN = 17,
  kFloat8E4M3FNUZ = 18,
  kFloat8E5M2 = 19,
  kFloat8E5M2FNUZ = 20,
  kUInt4 = 21,
  kInt4 = 22,
  kFloat4E2M1 = 23,
  kFloat8E8M0 = 24,
  kUInt2 = 25,
  kInt2 = 26,
};

/// The spelling in `.tir` and in messages: "f32", "i64", "bool", and "any" for kUnknown.
std::string_view ToString(ElementType type);
/// Reads what ToString wrote.
std::optional<ElementType> ParseElementType(std::string_view text);
/// The element type with this number, if there is one.
std::optional<ElementType> ElementTypeFromNumber(int64_t number);

namespace detail {
template <ElementType... kTypes>
constexpr bool IsAmong(ElementType type) {
  constexpr uint32_t kSet = ((uint32_t{1} << static_cast<int>(kTypes)) | ...);
  return static_cast<int>(type) < 32 && (kSet >> static_cast<int>(type) & 1) != 0;
}
}  // namespace detail

/// Bits in one stored element; 0 for strings and kUnknown.
int BitWidth(ElementType type);
/// Of any width; not complex.
constexpr bool IsFloat(ElementType type) {
  using enum ElementType;
  return detail::IsAmong<kFloat16, kFloat32, kFloat64, kBFloat16, kFloat8E4M3FN, kFloat8E4M3FNUZ,
                         kFloat8E5M2, kFloat8E5M2FNUZ, kFloat4E2M1, kFloat8E8M0>(type);
}
/// From i2 to i64.
constexpr bool IsSignedInteger(ElementType type) {
  using enum ElementType;
  return detail::IsAmong<kInt2, kInt4, kInt8, kInt16, kInt32, kInt64>(type);
}
/// Signed or unsigned; not bool.
constexpr bool IsInteger(ElementType type) {
  using enum ElementType;
  return IsSignedInteger(type) ||
         detail::IsAmong<kUInt2, kUInt4, kUInt8, kUInt16, kUInt32, kUInt64>(type);
}

/// The element type that the C++ type `T` stores.
template <class T>
constexpr ElementType ElementTypeOf() {
  using enum ElementType;
  if constexpr (std::is_same_v<T, bool>) {
    return kBool;
  } else if constexpr (std::is_floating_point_v<T>) {
    return sizeof(T) == 4 ? kFloat32 : kFloat64;
  } else {
    static_assert(std::is_integral_v<T>, "no element type stores this C++ type");
    constexpr ElementType kSigned[] = {kInt8, kInt16, kInt32, kInt64};
    constexpr ElementType kUnsigned[] = {kUInt8, kUInt16, kUInt32, kUInt64};
    constexpr int kSize = sizeof(T) == 8 ? 3 : sizeof(T) / 2;
    return std::is_signed_v<T> ? kSigned[kSize] : kUnsigned[kSize];
  }
}

}  // namespace tenon

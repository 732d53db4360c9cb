#include "tenon/ir/element_type.h"

#include <iterator>

namespace tenon {
namespace {

enum class Family : uint8_t { kOther, kFloat, kSigned, kUnsigned };

struct Traits {
  std::string_view name;
  int bits;
  Family family;
};

using enum Family;
// Indexed by the element type's number.
constexpr Traits kTraits[] = {
    {"any", 0, kOther},        {"f32", 32, kFloat},    {"u8", 8, kUnsigned},
    {"i8", 8, kSigned},        {"u16", 16, kUnsigned}, {"i16", 16, kSigned},
    {"i32", 32, kSigned},      {"i64", 64, kSigned},   {"string", 0, kOther},
    {"bool", 8, kOther},       {"f16", 16, kFloat},    {"f64", 64, kFloat},
    {"u32", 32, kUnsigned},    {"u64", 64, kUnsigned}, {"c64", 64, kOther},
    {"c128", 128, kOther},     {"bf16", 16, kFloat},   {"f8e4m3fn", 8, kFloat},
    {"f8e4m3fnuz", 8, kFloat}, {"f8e5m2", 8, kFloat},  {"f8e5m2fnuz", 8, kFloat},
    {"u4", 4, kUnsigned},      {"i4", 4, kSigned},     {"f4e2m1", 4, kFloat},
    {"f8e8m0", 8, kFloat},     {"u2", 2, kUnsigned},   {"i2", 2, kSigned},
};

const Traits& TraitsOf(ElementType type) {
  const auto number = static_cast<size_t>(type);
  return kTraits[number < std::size(kTraits) ? number : 0];
}

}  // namespace

std::string_view ToString(ElementType type) { return TraitsOf(type).name; }

std::optional<ElementType> ParseElementType(std::string_view text) {
  for (size_t number = 0; number < std::size(kTraits); ++number) {
    if (kTraits[number].name == text) return static_cast<ElementType>(number);
  }
  return std::nullopt;
}

std::optional<ElementType> ElementTypeFromNumber(int64_t number) {
  if (number < 0 || number >= std::ssize(kTraits)) return std::nullopt;
  return static_cast<ElementType>(number);
}

int BitWidth(ElementType type) { return TraitsOf(type).bits; }
bool IsFloat(ElementType type) { return TraitsOf(type).family == kFloat; }
bool IsSignedInteger(ElementType type) { return TraitsOf(type).family == kSigned; }
bool IsInteger(ElementType type) {
  return IsSignedInteger(type) || TraitsOf(type).family == kUnsigned;
}

}  // namespace tenon

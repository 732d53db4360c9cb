#include "tenon/ir/element_type.h"

#include <iterator>

namespace tenon {
namespace {

struct Traits {
  std::string_view name;
  int bits;
};

// Indexed by the element type's number.
constexpr Traits kTraits[] = {
    {"any", 0},        {"f32", 32},  {"u8", 8},       {"i8", 8},         {"u16", 16},
    {"i16", 16},       {"i32", 32},  {"i64", 64},     {"string", 0},     {"bool", 8},
    {"f16", 16},       {"f64", 64},  {"u32", 32},     {"u64", 64},       {"c64", 64},
    {"c128", 128},     {"bf16", 16}, {"f8e4m3fn", 8}, {"f8e4m3fnuz", 8}, {"f8e5m2", 8},
    {"f8e5m2fnuz", 8}, {"u4", 4},    {"i4", 4},       {"f4e2m1", 4},     {"f8e8m0", 8},
    {"u2", 2},         {"i2", 2},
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

}  // namespace tenon

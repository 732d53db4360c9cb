#include "lib/core/ir/float_formats.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <string>

#include "tenon/support/error.h"

namespace tenon {
namespace {

// How a format spends its last bit patterns.
enum class Specials : uint8_t {
  kIeee,               // infinities, then NaNs
  kOneNan,             // all ones is NaN; no infinity
  kNanIsNegativeZero,  // no infinity, no negative zero
  kNone,
};

struct Layout {
  int exponent_bits;
  int mantissa_bits;
  int bias;
  Specials specials;

  uint32_t sign() const { return 1U << (exponent_bits + mantissa_bits); }
  uint32_t infinity() const { return sign() - (1U << mantissa_bits); }
  uint32_t largest() const {
    if (specials == Specials::kIeee) return infinity() - 1;
    return sign() - (specials == Specials::kOneNan ? 2 : 1);
  }
};

Layout LayoutOf(ElementType type) {
  switch (type) {
    case ElementType::kFloat16:
      return {5, 10, 15, Specials::kIeee};
    case ElementType::kBFloat16:
      return {8, 7, 127, Specials::kIeee};
    case ElementType::kFloat8E4M3FN:
      return {4, 3, 7, Specials::kOneNan};
    case ElementType::kFloat8E4M3FNUZ:
      return {4, 3, 8, Specials::kNanIsNegativeZero};
    case ElementType::kFloat8E5M2:
      return {5, 2, 15, Specials::kIeee};
    case ElementType::kFloat8E5M2FNUZ:
      return {5, 2, 16, Specials::kNanIsNegativeZero};
    case ElementType::kFloat4E2M1:
      return {2, 1, 1, Specials::kNone};
    default:
      throw IrError(std::string(ToString(type)) + " is not a small float type");
  }
}

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

// E8M0 is a bare exponent: no sign, no zero, and 255 for NaN.
uint32_t EncodeExponent(double value, bool saturate) {
  if (std::isnan(value) || value < 0) return 255;
  if (value == 0 || std::isinf(value)) return !saturate ? 255 : value == 0 ? 0 : 254;
  int exponent = 0;
  const double fraction = std::frexp(value, &exponent);
  const int biased = exponent + 126 + (fraction >= 0.75 ? 1 : 0);
  return saturate || (biased >= 0 && biased <= 254) ? std::clamp(biased, 0, 254) : 255;
}

uint32_t EncodeNan(const Layout& layout, uint32_t sign) {
  switch (layout.specials) {
    case Specials::kIeee:
      return sign | layout.infinity() | 1U << (layout.mantissa_bits - 1);
    case Specials::kOneNan:
      return sign | (layout.sign() - 1);
    default:
      return layout.sign();
  }
}

}  // namespace

double DecodeFloat(ElementType type, uint32_t bits) {
  if (type == ElementType::kFloat8E8M0) {
    return bits == 255 ? kNan : std::ldexp(1.0, static_cast<int>(bits) - 127);
  }
  const Layout layout = LayoutOf(type);
  if (layout.specials == Specials::kNanIsNegativeZero && bits == layout.sign()) return kNan;
  const double sign = (bits & layout.sign()) != 0 ? -1 : 1;
  const uint32_t magnitude = bits & (layout.sign() - 1);
  if (magnitude > layout.largest()) {
    const bool is_infinite = layout.specials == Specials::kIeee && magnitude == layout.infinity();
    return std::copysign(is_infinite ? std::numeric_limits<double>::infinity() : kNan, sign);
  }
  const uint32_t one = 1U << layout.mantissa_bits;
  const int exponent = static_cast<int>(magnitude / one);
  const uint32_t mantissa = magnitude % one + (exponent == 0 ? 0 : one);
  return sign * std::ldexp(mantissa, std::max(exponent, 1) - layout.bias - layout.mantissa_bits);
}

uint32_t EncodeFloat(ElementType type, double value, bool saturate) {
  if (type == ElementType::kFloat8E8M0) return EncodeExponent(value, saturate);
  const Layout layout = LayoutOf(type);
  const uint32_t sign = std::signbit(value) ? layout.sign() : 0;
  if (std::isnan(value)) return EncodeNan(layout, sign);

  int64_t magnitude = 0;
  if (std::isinf(value)) {
    magnitude = std::numeric_limits<int64_t>::max();
  } else if (value != 0) {
    // A mantissa that rounds up to the next power of two carries into the exponent by itself.
    const int exponent = std::max(std::ilogb(value), 1 - layout.bias);
    const double steps =
        std::nearbyint(std::ldexp(std::abs(value), layout.mantissa_bits - exponent));
    magnitude =
        (int64_t{exponent + layout.bias - 1} << layout.mantissa_bits) + static_cast<int64_t>(steps);
  }
  if (magnitude > layout.largest()) {
    if (saturate || layout.specials == Specials::kNone) return sign | layout.largest();
    return layout.specials == Specials::kIeee ? sign | layout.infinity() : EncodeNan(layout, sign);
  }
  if (magnitude == 0 && layout.specials == Specials::kNanIsNegativeZero) return 0;
  return sign | static_cast<uint32_t>(magnitude);
}

}  // namespace tenon

#pragma once

#include <cstdint>

namespace tenon {

/// How an inexact rewrite may change a float. It is a set: combine with `|`, and intersect with
/// `&`.
enum class Deviation : uint8_t {
  kNone = 0,
  /// Its last bits. A step, such as Floor or a comparison, makes another answer of that.
  kLastBits = 1,
  /// Also, or only, which side of zero it is on and how near, as when a sum cancels or a zero
  /// changes its sign. A divisor, a root or a logarithm makes another answer of that. Alone, it
  /// stands for the sign of a zero.
  kNearZero = 2,
  kAny = kLastBits | kNearZero,
};

/// The union and the intersection.
constexpr Deviation operator|(Deviation a, Deviation b) {
  return static_cast<Deviation>(static_cast<uint8_t>(a) | static_cast<uint8_t>(b));
}
constexpr Deviation operator&(Deviation a, Deviation b) {
  return static_cast<Deviation>(static_cast<uint8_t>(a) & static_cast<uint8_t>(b));
}

/// When the last bits of a node's float results are the runtime's choice, so that no model can
/// depend on them.
enum class Noise : uint8_t {
  kNever,
  kAlways,   ///< It sums several rounded terms in any order, as a trained layer does.
  kIfAny,    ///< If one float operand is noisy: it computes on them.
  kIfAll,    ///< If all float operands are: it picks elements from them.
  kIfFirst,  ///< If the first operand is.
};

}  // namespace tenon

#pragma once

// The numbers in made-up inputs and constants.

#include "lib/debug/explore/dice.h"
#include "tenon/ir/tensor.h"

namespace tenon::debug::explore {

// Each includes those before it.
enum class Oddness : uint8_t {
  kPositive,  // Small, and above 0.
  kSigned,
  kSpecial,  // Both zeros, ties, NaN and infinities.
  kExtreme,  // The limits of this type and of narrower ones.
};

// Larger tensors make a variant slow, and show no more.
inline constexpr int64_t kMostElements = 1 << 16;

// Whether the functions below take it.
bool HoldsNumbers(ElementType type);

ElementType DrawElementType(Dice& dice);
Tensor DrawTensor(ElementType type, const Shape& shape, Oddness oddness, Dice& dice);
// Repeats or cuts the elements to fill `shape`.
Tensor Refill(const Tensor& tensor, const Shape& shape);
// As near as the type allows.
Tensor ConvertElements(const Tensor& tensor, ElementType type);
// `tensor`, with the element at `index` taken from `other`, which has the same type and shape.
Tensor WithElementOf(const Tensor& tensor, const Tensor& other, int64_t index);

}  // namespace tenon::debug::explore

#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "tenon/ir/attribute.h"
#include "tenon/pass/pass.h"

namespace tenon::debug {

/// An element agrees if `|actual - expected| <= absolute + relative * |expected|`. Only floats have
/// tolerances. Each default follows the element type, and the absolute one also follows the largest
/// finite magnitude in the expected tensor.
struct Tolerance {
  /// Each is the default where it is empty.
  std::optional<double> relative;
  std::optional<double> absolute;
  /// If it is a narrower float than the tensor holds, the defaults follow this type.
  ElementType computed_in = ElementType::kUnknown;
  /// In the place of all that: a bound on each tensor as a whole, whose element type may change.
  std::optional<AccuracyLoss> loss;
};

/// How far two results are apart.
struct Comparison {
  /// The worst error as a multiple of its tolerance. Infinite where types or shapes differ.
  double excess = 0;
  /// Over all elements; the two may belong to different ones.
  double max_absolute_error = 0;
  double max_relative_error = 0;
  /// How many were compared.
  int64_t elements = 0;
  /// These prove nothing, and count as neither equal nor different.
  int64_t nan_on_both_sides = 0;
  /// The first element that differs and the largest errors, in two lines. Empty if none differs.
  std::string description;

  /// Whether an element is outside its tolerance.
  bool differs() const { return excess > 1; }
};

/// Compares tensors, or lists of them.
Comparison Compare(const Attribute& expected, const Attribute& actual,
                   const Tolerance& tolerance = {});

}  // namespace tenon::debug

#pragma once

// By how much real inputs may take a value beyond its peak on made-up ones.

#include <span>

#include "tenon/onnx/peaks.h"

namespace tenon::onnx::half {

// Made-up floats are 0.5 on average, where a model may take pixels of 255.
inline constexpr double kHeadroomOverMadeUp = 512;

// The value stays within `factor * peak + unseen`.
struct Growth {
  // It follows from the scale of the inputs, so a product has that of both operands. 0 for a value
  // that no input changes.
  double factor = 0;
  // A bound on what no run vouches for: the other rows of a table, an integer of any size, or a sum
  // of any length. It may be infinite.
  double unseen = 0;

  bool operator==(const Growth&) const = default;
};

// For Dataflow. A normalization or a saturating function ends all growth.
struct GrowthAnalysis {
  using Fact = Growth;
  // A fact rises whenever one of the loops' values before it does.
  static constexpr size_t kHeight = 1 << 16;

  static Growth Join(Growth a, Growth b);
  static Growth Regroup(Growth fact) { return fact; }
  static Growth Unknown(const Value& /*value*/) { return {.factor = kHeadroomOverMadeUp}; }
  static Growth AtPort(const Value& input);
  Growth Forward(const Node& node, size_t output, std::span<const Growth> inputs) const;

  const Peaks* peaks;
};

}  // namespace tenon::onnx::half

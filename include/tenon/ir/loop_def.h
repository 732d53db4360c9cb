#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "tenon/ir/builder.h"
#include "tenon/ir/control_flow.h"

namespace tenon {

/// One run of a loop's body.
struct Trip {
  /// Counts from 0.
  int64_t index = 0;
  /// What the body returned on the trip before. Empty on the first.
  std::span<Value* const> previous;
};

/// What a loop of one block does besides carrying values, for OpDef::loop. With it the loop can be
/// unrolled, relieved of its invariants, and observed trip by trip.
///
/// `max_trips`, `argument` and `stack` read only the node, its operands and its block's arguments.
/// Any hook may be left out; what needs it then leaves the loop as it is.
struct LoopDef {
  /// For a loop that only its condition ends.
  static constexpr int64_t kNoLimit = std::numeric_limits<int64_t>::max();
  /// How many trips it makes unless its condition ends it sooner. Nothing if constant operands and
  /// types do not decide that.
  std::function<std::optional<int64_t>(const Node& loop)> max_trips;

  /// Where a loop's condition is.
  struct Condition {
    /// The input that must be true for the first trip. An absent one is.
    size_t input = 0;
    /// The body's result that must be true for each further one.
    size_t result = 0;
  };
  /// Empty if nothing ends the loop early.
  std::optional<Condition> condition;

  /// Builds a leading or passed argument of the body, such as the trip's number or a slice of an
  /// input. Null if it cannot.
  std::function<Value*(const Node& loop, Builder&, size_t argument, const Trip&)> argument;
  /// Builds a yielded output from what each trip gave for it, which may be nothing. Null if it
  /// cannot.
  std::function<Value*(const Node& loop, Builder&, size_t output, std::span<Value* const> items)>
      stack;
  /// Why copies of the body would not do what the loop does. Empty if they would.
  std::function<std::string(const Node& loop)> obstacle;

  /// Whether a node of the body succeeds on all operands of their types. Only such a node is taken
  /// out of a loop that may make no trip.
  std::function<bool(const Node& inner)> cannot_fail;
  /// Renews the attributes that count or describe lanes, just before `lane` becomes `width` lanes.
  /// With it, tuples are lowered in spite of `fixed_yields`.
  std::function<void(Node& loop, const Lane& lane, size_t width)> split_lane;
};

/// What a bool, or a tensor of one bool, says. Nothing for null and for any other attribute.
std::optional<bool> TruthOf(const Attribute* condition);

/// Builds all of the body's arguments for a trip. Nothing if the loop's LoopDef cannot.
std::optional<std::vector<Value*>> BuildArguments(const Node& loop, Builder& builder,
                                                  const Trip& trip);

}  // namespace tenon

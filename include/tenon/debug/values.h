#pragma once

#include <absl/status/status.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>

#include "tenon/debug/executor.h"

namespace tenon::debug {

/// What a value held, one of the times that it was computed. Copy `contents` to keep it.
struct Observation {
  /// A value of the module that was run.
  const Value& value;
  /// As in Values.
  const Attribute& contents;
  /// Which of the given runs this is.
  size_t run = 0;
  /// The trip of each loop that is under way, and each call that is, outermost first.
  std::span<const int64_t> trips;
  std::span<const Node* const> calls;
};

/// Limits on ObserveValues.
struct ObserveOptions {
  /// A loop with a wanted value inside counts as endless if it makes more trips.
  int64_t max_trips = 100'000;
};

/// Runs the module on each of `runs`, and calls `show` each time that a value which `wanted`
/// accepts is computed: on every trip of a loop, in every call of a function, and only in the
/// branch that is taken. Inputs and constants count too. Nothing is kept from one run or trip to
/// the next but what the model itself needs.
///
/// The module must verify. It stays as it is, and the callbacks must not edit it. To look inside a
/// node, its OpDef needs `taken_block` or `loop`; the executor gets the stretches in between.
absl::Status ObserveValues(const Module& module, Executor& executor, std::span<const Values> runs,
                           const std::function<bool(const Value&)>& wanted,
                           const std::function<void(const Observation&)>& show,
                           const ObserveOptions& options = {});

}  // namespace tenon::debug

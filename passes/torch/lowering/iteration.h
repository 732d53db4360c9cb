#pragma once

// Loops in a lowering, for formulas whose number of steps depends on a size or on the data.

#include <absl/functional/function_ref.h>

#include "tenon/torch/expr.h"

namespace tenon::torch {

// Gives the next state, each part of which keeps its shape. `index` is a scalar that counts from 0.
using TripFunction = absl::FunctionRef<Exprs(const Expr& index, const Exprs& state)>;

// The state after that many trips. A few that are known are written out, and need no Loop.
Exprs Iterate(const Expr& trips, Exprs state, TripFunction trip);
// The same, but it ends early once the first part of the state, a scalar, is false.
Exprs IterateWhile(const Expr& most_trips, const Exprs& state, TripFunction trip);
// The largest of these counts, which are finite floats, rounded up. It is 0 for none.
Expr TripsFor(const Expr& counts);

// Each state that `step` goes through along an axis of `x`. It is given a position and the slice
// there. The parts of `initial` are scalars, which are broadcast to the shape of a slice.
using StepFunction = absl::FunctionRef<Exprs(const Expr& index, const Expr& item, const Exprs&)>;
Exprs RunningStates(const Expr& x, int64_t axis, Exprs initial, StepFunction step);

}  // namespace tenon::torch

#include "passes/torch/lowering/iteration.h"

#include <absl/cleanup/cleanup.h>

namespace tenon::torch {

using namespace onnx;
using enum ElementType;

namespace {

// Enough for the matrices of geometry, which back ends without Loop should run.
constexpr int64_t kMaxWrittenTrips = 4;

struct LoopKind {
  // The first part of the state is the condition.
  bool ends_early = false;
  // The results are the states after each trip, along a new first axis.
  bool stacks = false;
};

Exprs BuildLoop(const Expr& trips, const Exprs& state, TripFunction trip, LoopKind kind) {
  Builder& builder = trips.builder();
  const Expr starts = kind.ends_early ? state[0] : trips.Constant(Tensor::Scalar(true));
  const Expr count = trips.Scalar();
  std::vector<Value*> operands = {count.value(), starts.value()};
  for (const Expr& part : state) operands.push_back(part.value());
  Node& loop = builder.Create(onnx::kLoop, operands, {}, std::vector<Type>());
  Block& body = loop.AppendBlock("body");

  // All expressions share the builder, so those on outer values are built in the body too.
  const absl::Cleanup leave = [&builder, outer = builder] { builder = outer; };
  builder = Builder::AtEnd(body);
  builder.set_location_from(loop);
  const Expr index(builder, body.AppendArgument(count.type()));
  const Expr goes_on(builder, body.AppendArgument(starts.type()));
  Exprs current;
  for (const Expr& part : state) current.emplace_back(builder, body.AppendArgument(part.type()));
  const Exprs next = trip(index, current);
  body.AppendResult(*(kind.ends_early ? next[0] : goes_on).value());

  Exprs results;
  for (size_t i = 0; i < state.size(); ++i) {
    body.AppendResult(*next[i].Known(state[i].type()).value());
    results.emplace_back(builder, loop.AppendOutput(state[i].type()));
  }
  for (size_t i = 0; kind.stacks && i < state.size(); ++i) {
    body.AppendResult(*next[i].value());
    const Type stack = state[i].type().WithDims(std::vector<Dim>(state[i].rank() + 1));
    results[i] = {builder, loop.AppendOutput(stack)};
  }
  return results;
}

bool IsWrittenOut(const Expr& trips) {
  return trips.integer().value_or(kToTheEnd) <= kMaxWrittenTrips;
}

}  // namespace

Exprs Iterate(const Expr& trips, Exprs state, TripFunction trip) {
  if (!IsWrittenOut(trips)) return BuildLoop(trips, state, trip, {});
  for (int64_t i = 0; i < trips.integer(); ++i)
    state = trip(trips.Constant(Tensor::Scalar(i)), state);
  return state;
}

Exprs IterateWhile(const Expr& most_trips, const Exprs& state, TripFunction trip) {
  return BuildLoop(most_trips, state, trip, {.ends_early = true});
}

Expr TripsFor(const Expr& counts) {
  const Expr all = Concat({counts.Flat(), counts.Like(0).Single()});
  return all.Reduce(kReduceMax, {}, false).Op(kCeil).Cast(kInt64);
}

// In order, as PyTorch goes. A tree of partial results would overflow where the order does not.
Exprs RunningStates(const Expr& x, int64_t axis, Exprs initial, StepFunction step) {
  if (x.is_scalar()) return step(x.Constant(Tensor::Scalar<int64_t>(0)), x, initial);
  axis = x.Axis(axis);
  Exprs sizes = x.Sizes();
  if (!x.is_empty()) sizes.erase(sizes.begin() + axis);
  for (Expr& part : initial) part = sizes.empty() ? part : part.Fill(Concat(sizes));
  if (x.is_empty()) return initial;

  const Expr trips = x.Size(axis);
  const auto trip = [&](const Expr& index, const Exprs& state) {
    return step(index, x.Gather(axis, index), state);
  };
  Exprs stacks;
  if (IsWrittenOut(trips)) {
    std::vector<Exprs> slices(initial.size());
    Iterate(trips, initial, [&](const Expr& index, const Exprs& state) {
      Exprs next = trip(index, state);
      for (size_t i = 0; i < next.size(); ++i) slices[i].push_back(next[i].Unsqueeze({axis}));
      return next;
    });
    for (const Exprs& each : slices) stacks.push_back(Concat(each, axis));
    return stacks;
  }
  sizes.insert(sizes.begin(), trips);
  Shape order = Sequential(x.rank() - 1, 1);
  order.insert(order.begin() + axis, 0);
  for (Expr stack : BuildLoop(trips, initial, trip, {.stacks = true})) {
    // After no trips, a runtime does not know the other sizes.
    if (x.may_be_empty(axis)) stack = stack.Reshape(sizes);
    stacks.push_back(stack.Transpose(order).Known(x.type().WithElementType(stack.element())));
  }
  return stacks;
}

}  // namespace tenon::torch

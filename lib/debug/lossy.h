#pragma once

// Running and comparing models on the two sides of a pass that loses accuracy.

#include <memory>
#include <string>
#include <vector>

#include "tenon/debug/compare.h"
#include "tenon/debug/executor.h"

namespace tenon::debug {

// Of two tensors of one shape that hold real numbers, whatever their element types.
Comparison CompareWithinLoss(const Tensor& expected, const Tensor& actual,
                             const AccuracyLoss& loss);

// A bound on two losses in a row.
AccuracyLoss Compound(const AccuracyLoss& first, const AccuracyLoss& second);

// The same numbers in the element types of the graph's inputs, as far as they are of one kind.
Values ConvertInputs(const Graph& graph, Values inputs);

// Executor::Load, for a program that converts its inputs so.
absl::StatusOr<std::unique_ptr<Program>> LoadConverting(Executor& executor, const Module& module);

}  // namespace tenon::debug

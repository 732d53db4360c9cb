#pragma once

#include "tenon/debug/inputs.h"
#include "tenon/onnx/peaks.h"

namespace tenon::debug {

/// Runs an ONNX model on the given inputs, or else on a few made-up ones. If the executor cannot
/// run it whole, it runs what does not depend on a custom operator.
onnx::Peaks MeasurePeaks(const Module& module, Executor& executor, const InputOptions& inputs = {});

}  // namespace tenon::debug

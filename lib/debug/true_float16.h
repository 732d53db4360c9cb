#pragma once

// On a CPU, ONNX Runtime computes most float16 operators in float32, and drops the roundings
// between them. A value that overflows on a float16 device then goes unnoticed.

#include <memory>

#include "tenon/ir/module.h"

namespace tenon::debug {

// Whether any node gives a float16 tensor.
bool HasFloat16Values(const Module& module);

// A copy in which an executor that does not optimize must store each such tensor. Null if there is
// none.
std::unique_ptr<Module> WithTrueFloat16(const Module& module);

}  // namespace tenon::debug

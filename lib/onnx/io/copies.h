#pragma once

// Where ONNX needs an Identity that the IR does not: between a value and a result that cannot be
// it.

#include <cstddef>
#include <cstdint>

#include "tenon/ir/module.h"

namespace tenon::onnx {

// Whether a block may name `value` as its result `index` with no node between.
bool CanBeResult(const Block& block, const Value& value, size_t index);

// How many such copies export adds.
int64_t CountCopies(const Module& module);

}  // namespace tenon::onnx

#pragma once

// Most operators mean the same from one opset to the next. So a build against an older ONNX can
// still optimize a model of a later opset, if it knows which operators to leave alone.

#include <cstdint>
#include <string_view>

namespace tenon::onnx {

// Tenon knows what changed up to this opset, whichever ONNX it is built against.
inline constexpr int64_t kLastSurveyedOpset = 27;

// Whether an operator of the default domain gained at most element types, and attributes that only
// those types heed, between two opsets. `from` is 17 or later.
bool KeepsItsMeaning(std::string_view op, int64_t from, int64_t to);

}  // namespace tenon::onnx

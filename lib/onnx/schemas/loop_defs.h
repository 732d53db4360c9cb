#pragma once

// What Loop, Scan and SequenceMap do on each trip.

#include <memory>
#include <optional>
#include <string_view>

#include "tenon/ir/loop_def.h"

namespace tenon::onnx {

// Entry `index` of one of Scan's optional lists; nothing if it is a reference or too short.
std::optional<int64_t> AxisAt(const Node& node, std::string_view name, size_t index);
// Unknown if the axis is, or is out of range.
Dim SizeAlong(Type type, std::optional<int64_t> axis);
// Nothing in a function that takes the count from its caller.
std::optional<size_t> CountScanInputs(const Node& node, size_t available);
// Runtimes pass Loop's counter and condition as scalars, unless the body declares rank 1.
Shape ShapeOfLeadingArgument(const Node& loop, size_t argument);

std::shared_ptr<const LoopDef> LoopDefOfLoop();
std::shared_ptr<const LoopDef> LoopDefOfScan();
// Scan at opset 8, which has a batch axis.
std::shared_ptr<const LoopDef> LoopDefOfBatchedScan();
std::shared_ptr<const LoopDef> LoopDefOfSequenceMap();

}  // namespace tenon::onnx

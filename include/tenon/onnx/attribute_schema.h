#pragma once

// What the standard says of an operator's attribute.

#include <cstdint>
#include <string_view>

#include "tenon/ir/context.h"

namespace tenon::onnx {

/// `value` with the kind of number that the attribute takes: 1.0 for 1, or 1 for true. Anything
/// else stays as it is. Opset 0 means the newest that has the attribute.
Attribute AsDeclared(const OpName& op, int64_t opset, std::string_view name, Attribute value);

/// What a node that lacks the attribute computes with; null if the standard gives no value.
Attribute DefaultOf(Context& context, const OpName& op, int64_t opset, std::string_view name);

/// Whether any version of the standard has the operator.
bool IsInStandard(const OpName& op);

}  // namespace tenon::onnx

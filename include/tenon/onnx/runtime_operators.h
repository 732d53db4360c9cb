#pragma once

// The operators that ONNX Runtime adds to the standard's, and that its tools write.

#include "tenon/ir/node.h"

namespace tenon {
class Registry;
}

namespace tenon::onnx {

/// Gives them shapes, element types and effects. RegisterDialect calls it. A definition of your own
/// takes precedence, whenever you add it.
void RegisterRuntimeOperators(Registry& registry);

/// Whether the operator has its definition from there.
bool IsRuntimeOperator(const Operator& op);

/// Whether only the file can tell the node's results. So it is with an unknown operator, one that
/// infers nothing, and one of ONNX Runtime's with operands or attributes that Tenon does not know.
bool IsOpaque(const Node& node);

}  // namespace tenon::onnx

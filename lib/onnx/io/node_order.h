#pragma once

// ONNX joins nodes by name, and a file may have them in any order.

#include <string>
#include <vector>

#include "lib/onnx/io/proto.h"
#include "lib/onnx/io/scope.h"

namespace tenon::onnx {

// "node 'Concat_1' (Concat)", or "the Concat that makes 'y'".
std::string Describe(const pb::NodeProto& node);

// Adds the names that `graph` reads, at any depth, and does not define.
void AddFreeNames(const pb::GraphProto& graph, std::vector<std::string_view>& names,
                  size_t depth = 0);

// The positions of `nodes`, each after all that it and its subgraphs read. Nodes that are in such
// an order stay in it. It refuses a cycle, and an output that another node or `scope` defines too.
std::vector<int> OrderOf(const Repeated<pb::NodeProto>& nodes, const Scope& scope);

}  // namespace tenon::onnx

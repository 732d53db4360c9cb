#include "tenon/onnx/hidden_shapes.h"

#include "tenon/shape/hidden_shapes.h"

namespace tenon::onnx {

std::vector<bool> MarkNodesThatHideShapes(const Graph& graph) {
  std::vector<bool> marks(graph.module().node_id_limit());
  for (const Node* node : FindNodesThatHideShapes(graph)) marks[node->id()] = true;
  return marks;
}

}  // namespace tenon::onnx

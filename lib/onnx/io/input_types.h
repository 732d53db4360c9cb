#pragma once

#include "tenon/ir/graph.h"

namespace tenon::onnx {

// Leaves in the types of a graph's inputs only what a runtime checks of their ports.
//
//   ids: [batch,seq], mask: [batch,seq]  ->  ids: [batch,seq], mask: [batch_of_mask,seq_of_mask]
//
// The inputs of a function and the elements of a container keep no shape at all.
void KeepWhatIsChecked(Graph& graph);

}  // namespace tenon::onnx

#pragma once

#include "tenon/ir/graph.h"

namespace tenon {

// Declares the type of each value that has a size which the input ports call by the name of
// another. A runtime would infer the ports' name, and let two such values share one buffer. The
// original may have escaped that by luck, which an edited graph cannot count on.
void DeclareSeparateSizes(Graph& graph);

}  // namespace tenon

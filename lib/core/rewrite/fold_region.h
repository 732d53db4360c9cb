#pragma once

#include <absl/functional/function_ref.h>

#include <cstdint>
#include <vector>

#include "tenon/ir/node.h"

namespace tenon {

// The bytes of a constant tensor; 0 for null and for any other constant.
int64_t BytesOf(const Attribute* constant);

// Nodes that fit the byte budget when they are folded together, though the first alone does not:
// slices that between them free a weight, or a large value and the readers that shrink it again.
struct FoldRegion {
  // Each reads only constants and earlier ones. Empty if there is no such group.
  std::vector<Node*> nodes;
  // Readers that also need a value which is not constant so far.
  std::vector<const Node*> blocked;
};

// Looks at a bounded number of nodes, and takes sizes from their types. `room` is how many bytes
// they may add in the end, and `scratch` how many more they may compute on the way.
FoldRegion FindFoldRegion(Node& first, int64_t room, int64_t scratch,
                          absl::FunctionRef<bool(const Node&)> has_kernel);

}  // namespace tenon

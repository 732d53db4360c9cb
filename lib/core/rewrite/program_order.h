#pragma once

// Positions across the blocks of one graph.

#include "tenon/ir/block.h"

namespace tenon {

// The innermost block that contains both.
const Block& BlockAroundBoth(const Block& a, const Block& b);
// `node`, or the owner around it that is in `block`, which must contain it.
Node& AnchorIn(const Block& block, Node& node);
// Whether the graph's text has `a` before `b`.
bool ComesFirst(Node* a, Node* b);

}  // namespace tenon

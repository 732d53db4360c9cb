#pragma once

#include <vector>

#include "tenon/ir/graph.h"

namespace tenon::torch {

// Whether the node's result shares memory with its first operand, as far as the text tells.
enum class Sharing : uint8_t { kNever, kAlways, kPerhaps };
Sharing SharingOf(const Node& node);

// A trace's strides hold for its sizes. This forgets each view or copy that other sizes could turn,
// as when the axis that a `transpose` moved had size 1.
void DoubtTracedViews(Graph& graph);

struct AliasReport {
  // A value that may share memory with the written one, and a node that reads it afterwards. Null
  // if there is none.
  const Value* stale = nullptr;
  const Node* reader = nullptr;
  // The operator that links the two.
  const Node* link = nullptr;
  // An input or a weight that the write may reach, or null.
  const Value* outside = nullptr;
};

// Looks for what would have seen `write` turn `written` into `changed`. All that is known to see it
// must read `changed` already, and all other writes must be values by now.
AliasReport FindAliases(const Value& written, const Value& changed, const Node& write);

}  // namespace tenon::torch

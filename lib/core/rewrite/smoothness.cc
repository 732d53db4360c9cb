#include "lib/core/rewrite/smoothness.h"

#include <algorithm>

#include "lib/core/analysis/lanes.h"
#include "lib/core/ir/editor.h"
#include "lib/core/ir/operands_ahead.h"

namespace tenon::detail {
namespace {

constexpr size_t kOperandsOfNarrowNode = 16;
constexpr int64_t kLooksPerOperand = 8;

// Whether an operand of a node with blocks, or a result of one of those, only goes on as it is.
bool IsInLane(const Node& node, size_t input) {
  const Node& owner = node.is_boundary() ? *node.block().owner() : node;
  const std::optional<ControlFlow> flow = UnderstoodFlow(owner);
  if (!flow) return false;
  return node.is_boundary() ? LaneOut(*flow, input, flow->signature().leading_results).has_value()
                            : LaneIn(*flow, input, flow->signature().leading_inputs).has_value();
}

[[gnu::always_inline]] inline bool IsSmoothUse(const Node& node, size_t input) {
  if (node.is_boundary()) return node.block().owner() == nullptr || IsInLane(node, input);
  if (node.num_blocks() != 0) return IsInLane(node, input);
  return node.def().sensitivity && !node.has_attribute_reference() &&
         node.def().sensitivity(node, input, Deviation::kNone) == Deviation::kNone;
}

}  // namespace

Smoothness::Smoothness(const Module& module) {
  const std::vector<Graph*> graphs = module.graphs();
  if (!std::ranges::all_of(graphs, [this](const Graph* graph) { return IsSmooth(*graph); })) return;
  allowance_ *= kLooksPerOperand;
  feed_.emplace(module);
}

bool Smoothness::Holds() {
  if (!feed_ || feed_->empty()) return feed_.has_value();
  feed_->Take(changes_);
  if (!std::ranges::all_of(changes_, [this](const auto& change) { return StaysSmooth(change); })) {
    feed_.reset();
  }
  return feed_.has_value();
}

bool Smoothness::IsSmooth(const Block& block) {
  OperandsAhead ahead(block, 16);
  for (const Node* node = block.first(); node != nullptr; node = node->next()) {
    ahead.Step();
    allowance_ += static_cast<int64_t>(node->num_inputs());
    if (!IsSmooth(*node)) return false;
    for (const Block* child : Editor::Blocks(*node)) {
      if (!IsSmooth(*child)) return false;
    }
  }
  return IsSmooth(block.boundary());
}

bool Smoothness::IsSmooth(const Node& node) {
  return Editor::AllInputs(node, [&](size_t input, const Value* operand) {
    return !MayHoldFloats(operand) || IsSmoothUse(node, input);
  });
}

bool Smoothness::StaysSmooth(const ChangeFeed::Change& change) {
  const Node& node = *change.node;
  if (node.is_erased() || change.looks_alike) return true;
  if (node.num_inputs() > kOperandsOfNarrowNode) {
    allowance_ -= static_cast<int64_t>(node.num_inputs());
  }
  // The lanes of its blocks' results may be others now.
  const auto has_smooth_results = [](const Block* block) { return IsSmooth(block->boundary()); };
  return allowance_ >= 0 && IsSmooth(node) &&
         std::ranges::all_of(Editor::Blocks(node), has_smooth_results);
}

}  // namespace tenon::detail

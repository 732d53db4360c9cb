#include "passes/erase_lanes.h"

#include <ranges>

namespace tenon {
namespace {

using Slot = std::optional<size_t> Lane::*;

void EraseInputs(Node& node, std::span<const Lane> lanes, Slot slot, Caller at) {
  std::vector<bool> is_gone(node.num_inputs());
  for (const Lane& lane : lanes) {
    if (lane.*slot) is_gone.at(*(lane.*slot)) = true;
  }
  size_t kept = 0;
  for (size_t i = 0; i < is_gone.size(); ++i) {
    if (is_gone[i]) continue;
    if (kept != i) node.SetInput({kept, at}, node.input_slot(i));
    ++kept;
  }
  while (node.num_inputs() > kept) node.EraseInput({node.num_inputs() - 1, at});
}

void EraseOutputs(Node& node, std::span<const Lane> lanes, Slot slot, Caller at) {
  for (const Lane& lane : std::views::reverse(lanes)) {
    if (lane.*slot) node.EraseOutput({*(lane.*slot), at});
  }
}

}  // namespace

void EraseLanes(Node& node, std::span<const Lane> lanes, Caller at) {
  if (lanes.empty()) return;
  for (Block& block : node.children()) {
    EraseInputs(block.boundary(), lanes, &Lane::result, at);
    EraseOutputs(block.boundary(), lanes, &Lane::argument, at);
  }
  EraseInputs(node, lanes, &Lane::input, at);
  EraseOutputs(node, lanes, &Lane::output, at);
}

}  // namespace tenon

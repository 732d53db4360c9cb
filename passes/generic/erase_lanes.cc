#include "passes/generic/erase_lanes.h"

#include <ranges>

namespace tenon {
namespace {

using Slot = std::optional<size_t> Lane::*;

// Erasing an output shifts all later ones.
constexpr size_t kMostLanesToShift = 64;

std::vector<bool> SlotsOf(std::span<const Lane> lanes, Slot slot, size_t count) {
  std::vector<bool> is_among(count);
  for (const Lane& lane : lanes) {
    if (lane.*slot) is_among.at(*(lane.*slot)) = true;
  }
  return is_among;
}

void EraseInputs(Node& node, std::span<const Lane> lanes, Slot slot, Caller at) {
  const std::vector<bool> is_gone = SlotsOf(lanes, slot, node.num_inputs());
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

void HandOver(Value& from, Value& to, Caller at) {
  to.SetType(from.type(), at);
  to.SetDeclaredType(from.declared_type(), at);
  to.SetName(from.name(), at);
  for (const NamedAttribute& old : to.annotations()) to.Annotate(old.name, {}, at);
  for (const auto& [key, value] : from.annotations()) to.Annotate(key, value, at);
  from.ReplaceAllUsesWith(to, at);
}

void CompactOutputs(Node& node, std::span<const Lane> lanes, Slot slot, Caller at) {
  const std::vector<bool> is_gone = SlotsOf(lanes, slot, node.num_outputs());
  size_t kept = 0;
  for (size_t i = 0; i < is_gone.size(); ++i) {
    if (is_gone[i]) continue;
    if (kept != i) HandOver(node.output(i), node.output(kept), at);
    ++kept;
  }
  while (node.num_outputs() > kept) node.EraseOutput({node.num_outputs() - 1, at});
}

void EraseLanesWith(decltype(&EraseOutputs) erase_outputs, Node& node, std::span<const Lane> lanes,
                    Caller at) {
  if (lanes.empty()) return;
  for (Block& block : node.children()) {
    EraseInputs(block.boundary(), lanes, &Lane::result, at);
    erase_outputs(block.boundary(), lanes, &Lane::argument, at);
  }
  EraseInputs(node, lanes, &Lane::input, at);
  erase_outputs(node, lanes, &Lane::output, at);
}

}  // namespace

void EraseLanes(Node& node, std::span<const Lane> lanes, Caller at) {
  EraseLanesWith(EraseOutputs, node, lanes, at);
}

void CompactLanes(Node& node, std::span<const Lane> lanes, Caller at) {
  EraseLanesWith(lanes.size() > kMostLanesToShift ? CompactOutputs : EraseOutputs, node, lanes, at);
}

}  // namespace tenon

#include "lib/onnx/io/name_table.h"

#include <algorithm>
#include <bit>

namespace tenon::onnx {

// The newest name lies on no other's path, so its slot is simply free again.
void NameTable::Truncate(size_t count) {
  const size_t mask = slots_.size() - 1;
  for (; size() > count; keys_.pop_back()) {
    size_t place = keys_.back().hash & mask;
    while (slots_[place].number != size() - 1) place = (place + 1) & mask;
    slots_[place] = {};
  }
}

// The names go in again in their order, for Truncate.
void NameTable::Grow(size_t more) {
  constexpr size_t kFewestSlots = 16;
  slots_.assign(std::max(std::bit_ceil(3 * (size() + more) / 2 + 1), kFewestSlots), Slot());
  keys_.reserve(2 * slots_.size() / 3);
  for (uint32_t number = 0; number < size(); ++number) {
    if (number + kLookahead < size()) Prefetch(keys_[number + kLookahead]);
    slots_[PlaceOf(keys_[number])] = {keys_[number].hash, number};
  }
}

}  // namespace tenon::onnx

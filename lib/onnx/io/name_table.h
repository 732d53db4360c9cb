#pragma once

#include <absl/hash/hash.h>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

namespace tenon::onnx {

// Numbers names in the order in which they come, and borrows them. With a million names, nearly all
// the time of a general table goes on waiting for memory. This one touches one line for a new name,
// which can be fetched ahead, and it forgets the names of a nested graph without searching.
class NameTable {
 public:
  struct Key {
    Key() = default;
    Key(std::string_view name)
        : data(name.data()),
          size(static_cast<uint32_t>(name.size())),
          hash(static_cast<uint32_t>(absl::Hash<std::string_view>()(name))) {}
    std::string_view name() const { return {data, size}; }

    const char* data = nullptr;
    uint32_t size = 0;
    uint32_t hash = 0;
  };

  // How many names ahead of its use one is best prefetched.
  static constexpr size_t kLookahead = 8;

  size_t size() const { return keys_.size(); }
  // Whether it has outgrown the processor's nearer caches.
  bool is_large() const { return slots_.size() > kCachedSlots; }
  void Reserve(size_t more) {
    if (!HasRoomFor(more)) Grow(more);
  }
  void Prefetch(Key key) const {
    if (!slots_.empty()) __builtin_prefetch(&slots_[key.hash & (slots_.size() - 1)]);
  }

  // Its entry, if the name most likely to have this hash is in the slot that Prefetch fetched.
  const Key* Guess(uint32_t hash) const {
    const Slot slot = slots_[hash & (slots_.size() - 1)];
    return slot.number != kFree && slot.hash == hash ? &keys_[slot.number] : nullptr;
  }
  uint32_t NumberOf(const Key& entry) const { return &entry - keys_.data(); }

  std::optional<uint32_t> Find(Key key) const {
    const uint32_t number = slots_.empty() ? kFree : slots_[PlaceOf(key)].number;
    return number != kFree ? std::optional(number) : std::nullopt;
  }
  // The name's number, and whether it is new.
  std::pair<uint32_t, bool> Insert(Key key) {
    Reserve(1);
    Slot& slot = slots_[PlaceOf(key)];
    if (slot.number != kFree) return {slot.number, false};
    slot = {key.hash, static_cast<uint32_t>(size())};
    keys_.push_back(key);
    return {slot.number, true};
  }
  // Forgets all but the first `count` names.
  void Truncate(size_t count);

 private:
  static constexpr uint32_t kFree = UINT32_MAX;
  static constexpr size_t kCachedSlots = size_t{1} << 15;
  struct Slot {
    uint32_t hash = 0;
    uint32_t number = kFree;
  };

  bool HasRoomFor(size_t more) const { return 3 * (size() + more) <= 2 * slots_.size(); }
  void Grow(size_t more);
  // The name's slot, or the free one that it would get.
  size_t PlaceOf(Key key) const {
    const size_t mask = slots_.size() - 1;
    for (size_t place = key.hash & mask;; place = (place + 1) & mask) {
      const Slot slot = slots_[place];
      if (slot.number == kFree ||
          (slot.hash == key.hash && keys_[slot.number].name() == key.name())) {
        return place;
      }
    }
  }

  std::vector<Slot> slots_;
  std::vector<Key> keys_;
};

}  // namespace tenon::onnx

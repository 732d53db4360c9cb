#pragma once

// Hashes for tables in memory. None may reach a file, or decide the order of anything in one.

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

namespace tenon {

uint64_t HashBytes(std::span<const std::byte> bytes);

inline uint64_t MixHash(uint64_t seed, uint64_t value) {
  const uint64_t mixed = (seed ^ value) * 0x9e3779b97f4a7c15;
  return (mixed ^ mixed >> 32) + 0x632be59bd9b4e019;
}
inline uint64_t MixHash(uint64_t seed, std::string_view text) {
  return MixHash(seed, HashBytes(std::as_bytes(std::span(text))));
}
inline uint64_t MixHash(uint64_t seed, const void* pointer) {
  return MixHash(seed, reinterpret_cast<uintptr_t>(pointer));
}

}  // namespace tenon

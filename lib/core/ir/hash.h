#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

namespace tenon {

inline uint64_t MixHash(uint64_t seed, uint64_t value) {
  const uint64_t mixed = (seed ^ value) * 0x9e3779b97f4a7c15;
  return (mixed ^ mixed >> 32) + 0x632be59bd9b4e019;
}
inline uint64_t MixHash(uint64_t seed, std::string_view text) {
  return MixHash(seed, std::hash<std::string_view>()(text));
}
inline uint64_t MixHash(uint64_t seed, const void* pointer) {
  return MixHash(seed, reinterpret_cast<uintptr_t>(pointer));
}

}  // namespace tenon

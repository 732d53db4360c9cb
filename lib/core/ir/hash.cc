#include "lib/core/ir/hash.h"

// Compiled in, so that no program has another library to load.
#define XXH_INLINE_ALL
#include <xxhash.h>

namespace tenon {

uint64_t HashBytes(std::span<const std::byte> bytes) {
  return XXH3_64bits(bytes.data(), bytes.size());
}

}  // namespace tenon

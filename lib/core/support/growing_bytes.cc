#include "lib/core/support/growing_bytes.h"

#include <sys/mman.h>

#include <bit>
#include <cstdlib>
#include <cstring>
#include <new>

namespace tenon {
namespace {

constexpr size_t kLeastMappedBytes = size_t{2} << 20;

// Null on failure, which leaves the old memory as it was.
void* Enlarge(void* data, size_t bytes, size_t larger) {
  if (larger < kLeastMappedBytes) return std::realloc(data, larger);
  const bool was_mapped = bytes >= kLeastMappedBytes;
  void* moved = was_mapped ? mremap(data, bytes, larger, MREMAP_MAYMOVE)
                           : mmap(nullptr, larger, PROT_READ | PROT_WRITE,
                                  MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (moved == MAP_FAILED) return nullptr;
  madvise(moved, larger, MADV_HUGEPAGE);
  if (!was_mapped && data != nullptr) {
    std::memcpy(moved, data, bytes);
    std::free(data);
  }
  return moved;
}

}  // namespace

GrowingBytes::~GrowingBytes() {
  if (capacity_ >= kLeastMappedBytes) {
    munmap(data_, capacity_);
  } else {
    std::free(data_);
  }
}

void GrowingBytes::Grow(size_t needed) {
  const size_t larger = std::bit_ceil(needed);
  void* moved = Enlarge(data_, capacity_, larger);
  if (moved == nullptr) throw std::bad_alloc();
  data_ = static_cast<char*>(moved);
  capacity_ = larger;
}

}  // namespace tenon

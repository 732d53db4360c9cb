#include "lib/core/ir/edit_log.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <new>

#include "lib/core/ir/arena.h"

namespace tenon::detail {
namespace {

constexpr size_t kSmallestLog = size_t{16} << 10;

// A smaller log lives on the heap, whose pages have mostly been faulted in already.
bool IsMapped(size_t bytes) { return bytes >= kHugePage; }

void* Enlarge(void* log, size_t bytes, size_t larger) {
  if (!IsMapped(larger)) return std::realloc(log, larger);
  void* moved = IsMapped(bytes) ? mremap(log, bytes, larger, MREMAP_MAYMOVE)
                                : mmap(nullptr, larger, PROT_READ | PROT_WRITE,
                                       MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (moved == MAP_FAILED) return nullptr;
  madvise(moved, larger, MADV_HUGEPAGE);
  if (!IsMapped(bytes)) {
    std::memcpy(moved, log, bytes);
    std::free(log);
  }
  return moved;
}

}  // namespace

EditLog::~EditLog() {
  const size_t bytes = (limit_ - range_.begin) * sizeof(Edit);
  if (IsMapped(bytes)) {
    munmap(range_.begin, bytes);
  } else {
    std::free(range_.begin);
  }
}

void EditLog::Grow() {
  const size_t count = size();
  const size_t bytes = count * sizeof(Edit);
  const size_t larger = std::max(2 * bytes, kSmallestLog);
  void* moved = Enlarge(range_.begin, bytes, larger);
  if (moved == nullptr) throw std::bad_alloc();
  range_.begin = static_cast<Edit*>(moved);
  range_.end = range_.begin + count;
  const size_t capacity = larger / sizeof(Edit);
  limit_ = range_.begin + capacity;
}

}  // namespace tenon::detail

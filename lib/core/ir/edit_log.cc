#include "lib/core/ir/edit_log.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <new>

#include "lib/core/ir/arena.h"

namespace tenon::detail {
namespace {

constexpr size_t kSmallestLog = size_t{64} << 10;
// Clearing a huge page takes as long as faulting in a tenth of its small ones.
constexpr size_t kLargestSmallLog = size_t{128} << 10;

}  // namespace

EditLog::~EditLog() {
  if (range_.begin != nullptr) munmap(range_.begin, (limit_ - range_.begin) * sizeof(Edit));
}

void EditLog::Grow() {
  const size_t count = size();
  const size_t bytes = count * sizeof(Edit);
  const size_t larger = std::max(2 * bytes, bytes < kLargestSmallLog ? kSmallestLog : kHugePage);
  const bool is_huge = bytes >= kHugePage;
  void* moved =
      is_huge ? mremap(range_.begin, bytes, larger, MREMAP_MAYMOVE)
              : mmap(nullptr, larger, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (moved == MAP_FAILED) throw std::bad_alloc();
  if (larger >= kHugePage) madvise(moved, larger, MADV_HUGEPAGE);
  if (!is_huge && count != 0) {
    std::memcpy(moved, range_.begin, bytes);
    munmap(range_.begin, bytes);
  }
  range_.begin = static_cast<Edit*>(moved);
  range_.end = range_.begin + count;
  const size_t capacity = larger / sizeof(Edit);
  limit_ = range_.begin + capacity;
}

}  // namespace tenon::detail

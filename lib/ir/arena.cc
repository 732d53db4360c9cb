#include "lib/ir/arena.h"

#include <sys/mman.h>
#include <sys/resource.h>

#include <algorithm>
#include <bit>
#include <new>

namespace tenon::detail {
namespace {

constexpr size_t kLargestRange = size_t{4} << 30;  // some 25 million nodes
constexpr size_t kSmallestCommit = size_t{64} << 10;
constexpr size_t kHugePage = size_t{2} << 20;

// Under a cap on the address space, one module must leave room for everything else.
size_t PreferredRange() {
  rlimit limit = {};
  if (getrlimit(RLIMIT_AS, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) return kLargestRange;
  return std::min(kLargestRange, std::bit_floor(static_cast<size_t>(limit.rlim_cur / 4)));
}

}  // namespace

Arena::Arena() {
  for (reserved_ = PreferredRange(); reserved_ >= kSmallestCommit; reserved_ /= 2) {
    void* range = mmap(nullptr, reserved_, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (range != MAP_FAILED) {
      base_ = static_cast<std::byte*>(range);
      return;
    }
  }
  throw std::bad_alloc();
}

Arena::~Arena() { munmap(base_, reserved_); }

void Arena::Commit(size_t more) {
  if (more > reserved_ - used_) throw std::bad_alloc();
  const size_t size = std::max(kSmallestCommit, std::bit_ceil(used_ + more));
  if (mprotect(base_ + committed_, size - committed_, PROT_READ | PROT_WRITE) != 0) {
    throw std::bad_alloc();
  }
#ifdef MADV_HUGEPAGE
  // Page faults are most of the cost of building a large graph.
  if (size > kHugePage) madvise(base_ + committed_, size - committed_, MADV_HUGEPAGE);
#endif
  committed_ = size;
}

}  // namespace tenon::detail

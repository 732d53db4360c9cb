#include "lib/ir/arena.h"

#include <sys/mman.h>
#include <sys/resource.h>

#include <algorithm>
#include <bit>
#include <cstdint>
#include <new>

namespace tenon::detail {
namespace {

constexpr size_t kLargestRange = size_t{4} << 30;  // some 50 million nodes
constexpr size_t kSmallestCommit = size_t{64} << 10;
constexpr size_t kLargestSmallArena = size_t{128} << 10;

// Under a cap on the address space, one module must leave room for everything else.
size_t PreferredRange() {
  rlimit limit = {};
  if (getrlimit(RLIMIT_AS, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) return kLargestRange;
  return std::min(kLargestRange, std::bit_floor(static_cast<size_t>(limit.rlim_cur / 4)));
}

// A range of `size` bytes, a power of two, that is aligned to its size; or null.
std::byte* Reserve(size_t size) {
  void* mapped = mmap(nullptr, 2 * size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) return nullptr;
  auto* const start = static_cast<std::byte*>(mapped);
  const size_t lead = -reinterpret_cast<uintptr_t>(start) & (size - 1);
  if (lead != 0) munmap(start, lead);
  munmap(start + lead + size, size - lead);
  return start + lead;
}

}  // namespace

Arena::Arena() {
  for (reserved_ = PreferredRange(); reserved_ >= kSmallestCommit; reserved_ /= 2) {
    base_ = Reserve(reserved_);
    if (base_ == nullptr) continue;
    Allocate(1);  // a link to the first byte might read as null
    return;
  }
  throw std::bad_alloc();
}

Arena::~Arena() { munmap(base_, reserved_); }

void Arena::Commit(size_t more) {
  // Page faults are most of the cost of building a graph, so all but a small one go on in huge
  // pages.
  if (used_ + more > kLargestSmallArena && used_ < kHugePage && reserved_ > kHugePage) {
    used_ = committed_ = kHugePage;
  }
  if (more > reserved_ - used_) throw std::bad_alloc();
  const size_t size = std::max(kSmallestCommit, std::bit_ceil(used_ + more));
  if (mprotect(base_ + committed_, size - committed_, PROT_READ | PROT_WRITE) != 0) {
    throw std::bad_alloc();
  }
#ifdef MADV_HUGEPAGE
  if (size > kHugePage) madvise(base_ + committed_, size - committed_, MADV_HUGEPAGE);
#endif
  committed_ = size;
}

}  // namespace tenon::detail

#include "tools/heap.h"

#include <sys/mman.h>
#include <sys/resource.h>

#include <cstdint>
#include <cstdlib>
#include <initializer_list>
#include <limits>

#ifdef __GLIBC__
#include <malloc.h>
#endif

namespace tenon::cli {

#if defined(__GLIBC__) && defined(MADV_HUGEPAGE)

// Without this the corpus takes 16% longer, and mallopt alone wins back only a part of that.
// glibc does it itself if GLIBC_TUNABLES has `glibc.malloc.hugetlb=1`, but reads that before
// `main`. So grow the heap once, by address space only, and mark the new part.
void UseHugePagesForHeap() {
  constexpr size_t kHeapBytes = size_t{256} << 20;
  constexpr size_t kHugePage = size_t{2} << 20;
  constexpr int kDefaultMaxMappings = 65536;
  // As high as glibc raises it by itself, which it stops doing after any call to mallopt.
  constexpr int kMinMappedBytes = 32 << 20;

  for (const auto resource : {RLIMIT_AS, RLIMIT_DATA}) {
    rlimit limit = {};
    if (getrlimit(resource, &limit) != 0 || limit.rlim_cur != RLIM_INFINITY) return;
  }
  // A sanitizer's malloc has no options.
  if (mallopt(M_MMAP_THRESHOLD, kMinMappedBytes) != 1) return;
  mallopt(M_TRIM_THRESHOLD, std::numeric_limits<int>::max());
  mallopt(M_MMAP_MAX, 0);
  // A thread's own heap would be in small pages.
  mallopt(M_ARENA_MAX, 1);
  if (char* block = static_cast<char*>(std::malloc(kHeapBytes))) {
    // What comes before the first huge page stays taken, and untouched.
    const size_t lead = kHugePage - reinterpret_cast<uintptr_t>(block) % kHugePage;
    madvise(block + lead, kHeapBytes - lead, MADV_HUGEPAGE);
    [[maybe_unused]] static void* const volatile kLead = std::realloc(block, lead);
  }
  mallopt(M_MMAP_MAX, kDefaultMaxMappings);
}

#else

void UseHugePagesForHeap() {}

#endif

}  // namespace tenon::cli

#include "lib/core/support/zero_pages.h"

#include <sys/mman.h>

#include "tenon/support/refusal.h"

namespace tenon {

// A mapping cannot be empty.
ZeroPages::ZeroPages(size_t size)
    : size_(size),
      start_(
          mmap(nullptr, size + 1, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0)) {
  if (start_ == MAP_FAILED) Refuse("its ", size, " bytes are more than can be addressed");
}

ZeroPages::~ZeroPages() { munmap(start_, size_ + 1); }

}  // namespace tenon

#include "lib/core/ir/arena.h"

#include <absl/hash/hash.h>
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

bool IsAddressSpaceCapped() {
  rlimit limit = {};
  return getrlimit(RLIMIT_AS, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY;
}

// The address is only a hint, so nothing that lies there is harmed.
bool ReserveAt(std::byte* start, size_t size) {
  void* mapped = mmap(start, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped != MAP_FAILED && mapped != start) munmap(mapped, size);
  return mapped == start;
}

// The first kSmallestCommit bytes of a largest range whose rest will stay free; or null. A cap
// counts what is mapped and not where, and the system maps next to what it has mapped before. So
// the range is taken far below that, and far above the program's own heap if that lies low.
std::byte* ReserveWithRoomToGrow(const void* seed) {
  constexpr int kAttempts = 64;
  void* usual = mmap(nullptr, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (usual == MAP_FAILED) return nullptr;
  munmap(usual, 1);
  const size_t eighth = reinterpret_cast<uintptr_t>(usual) / kLargestRange / 8;
  for (int attempt = 0; attempt < kAttempts && eighth > 0; ++attempt) {
    const size_t range = eighth + absl::HashOf(seed, attempt) % (3 * eighth);
    // NOLINTNEXTLINE(performance-no-int-to-ptr): an address to ask for
    auto* const start = reinterpret_cast<std::byte*>(range * kLargestRange);
    if (ReserveAt(start, kSmallestCommit)) return start;
  }
  return nullptr;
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
  const bool is_capped = IsAddressSpaceCapped();
  reserved_ = is_capped ? kSmallestCommit : kLargestRange;
  base_ = is_capped ? ReserveWithRoomToGrow(this) : nullptr;
  while (base_ == nullptr) {
    base_ = Reserve(reserved_);
    if (base_ == nullptr) reserved_ /= 2;
    if (reserved_ < kSmallestCommit) throw std::bad_alloc();
  }
  Allocate(1);  // a link to the first byte might read as null
}

Arena::~Arena() { munmap(base_, reserved_); }

void Arena::Commit(size_t more) {
  // Page faults are most of the cost of building a graph, so all but a small one go on in huge
  // pages.
  if (used_ + more > kLargestSmallArena && used_ < kHugePage && reserved_ > kHugePage) {
    used_ = committed_ = kHugePage;
  }
  const size_t largest = kLargestRange - reinterpret_cast<uintptr_t>(base_) % kLargestRange;
  if (more > largest - used_) throw std::bad_alloc();
  const size_t needed = (used_ + more + kSmallestCommit - 1) / kSmallestCommit * kSmallestCommit;
  size_t size = std::min(std::bit_ceil(needed), largest);
  // Near a cap there may be room for what is needed, and not for twice as much.
  while (size > reserved_ && !ReserveAt(base_ + reserved_, size - reserved_)) {
    if (size == needed) throw std::bad_alloc();
    size = needed + (size - needed) / kSmallestCommit / 2 * kSmallestCommit;
  }
  reserved_ = std::max(reserved_, size);
  if (mprotect(base_ + committed_, size - committed_, PROT_READ | PROT_WRITE) != 0) {
    throw std::bad_alloc();
  }
#ifdef MADV_HUGEPAGE
  if (size > kHugePage) madvise(base_ + committed_, size - committed_, MADV_HUGEPAGE);
#endif
  committed_ = size;
}

void* SideArena::AllocateFromNewPiece(Arena& arena, size_t bytes) {
  constexpr size_t kLargestPiece = size_t{128} << 10;
  piece_bytes_ = std::min(2 * piece_bytes_, kLargestPiece);
  // Less than this is lost at the end of a piece.
  if (bytes > piece_bytes_ / 8) return arena.Allocate(bytes);
  auto* piece = static_cast<std::byte*>(arena.Allocate(piece_bytes_));
  next_ = piece + bytes;
  left_ = piece_bytes_ - bytes;
  return piece;
}

}  // namespace tenon::detail

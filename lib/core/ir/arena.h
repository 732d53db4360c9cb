#pragma once

#include <cstddef>
#include <utility>

namespace tenon::detail {

inline constexpr size_t kHugePage = size_t{2} << 20;

// A bump allocator over one range, all of whose addresses share their upper half, so that a Link
// reaches any object in four bytes. Memory is committed as it is used, and is freed only with the
// arena. Under a cap on the address space, the range too is taken only as it is used.
class Arena {
 public:
  Arena();
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;
  ~Arena();

  // Aligned to 8 bytes. Throws std::bad_alloc when the range is used up.
  void* Allocate(size_t bytes) {
    bytes = (bytes + 7) & ~size_t{7};
    if (bytes > committed_ - used_) [[unlikely]] {
      Commit(bytes);
    }
    used_ += bytes;
    return base_ + used_ - bytes;
  }
  bool Holds(const void* object) const { return object >= base_ && object < base_ + used_; }

 private:
  void Commit(size_t more);

  std::byte* base_ = nullptr;
  size_t used_ = 0;
  size_t committed_ = 0;
  size_t reserved_ = 0;
};

// Takes pieces of an arena for one kind of object. What is rarely read then lies apart from the
// nodes, and a walk does not drag it through the cache.
class SideArena {
 public:
  // As Arena::Allocate.
  void* Allocate(Arena& arena, size_t bytes) {
    bytes = (bytes + 7) & ~size_t{7};
    if (bytes > left_) [[unlikely]] {
      return AllocateFromNewPiece(arena, bytes);
    }
    left_ -= bytes;
    return std::exchange(next_, next_ + bytes);
  }

 private:
  void* AllocateFromNewPiece(Arena& arena, size_t bytes);

  std::byte* next_ = nullptr;
  size_t left_ = 0;
  size_t piece_bytes_ = 512;
};

}  // namespace tenon::detail

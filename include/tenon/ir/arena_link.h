#pragma once

// Storage details of the IR classes. Nothing here is API.

#include <cstddef>
#include <cstdint>

namespace tenon::detail {

struct Editor;

// The object that lies `bytes` from `base`, in the same allocation.
template <class T>
T& Beside(const void* base, ptrdiff_t bytes) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the compiler must not see bounds that it crosses
  return *reinterpret_cast<T*>(reinterpret_cast<intptr_t>(base) + bytes);
}

// A pointer within one module's arena, in four bytes: all its addresses share their upper half, so
// a link, which lives there too, keeps only the lower. `kTagMask` covers low bits that the target's
// alignment leaves free.
template <class T, uint32_t kTagMask = 0>
class Link {
 public:
  Link() = default;
  Link(const Link&) = delete;
  ~Link() = default;
  Link& operator=(const Link&) = default;
  // Keeps the tag.
  Link& operator=(T* target) {
    bits_ = static_cast<uint32_t>(reinterpret_cast<uintptr_t>(target)) | tag();
    return *this;
  }

  T* get() const { return *this ? &**this : nullptr; }
  T& operator*() const {
    const uintptr_t upper = reinterpret_cast<uintptr_t>(this) & ~uintptr_t{UINT32_MAX};
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the target is another object of the same mapping
    return *reinterpret_cast<T*>(upper | (bits_ & ~kTagMask));
  }
  T* operator->() const { return &**this; }
  explicit operator bool() const { return bits_ > kTagMask; }

  uint32_t tag() const { return bits_ & kTagMask; }
  void set_tag(uint32_t tag) { bits_ = (bits_ & ~kTagMask) | tag; }

 private:
  uint32_t bits_ = 0;
};

// An array in the arena. It starts at its exact size; once grown, its capacity is a power of two.
template <class T>
struct ArenaList {
  Link<T> data;
  uint32_t size : 31 = 0;
  uint32_t has_grown : 1 = 0;

  T& operator[](size_t index) const { return (&*data)[index]; }
};

}  // namespace tenon::detail

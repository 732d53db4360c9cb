#pragma once

// Storage details of the IR classes. Nothing here is API.

#include <cstddef>
#include <cstdint>

namespace tenon::detail {

struct Editor;

/// A pointer within one module's arena, in four bytes: the distance from the link itself.
template <class T>
class Link {
 public:
  Link() = default;
  Link(const Link&) = delete;
  ~Link() = default;
  Link& operator=(const Link& other) {
    *this = other.get();
    return *this;
  }
  Link& operator=(T* target) {
    const auto distance = reinterpret_cast<intptr_t>(target) - reinterpret_cast<intptr_t>(this);
    words_ = target == nullptr ? 0 : static_cast<int32_t>(distance >> 2);
    return *this;
  }

  T* get() const { return words_ == 0 ? nullptr : &**this; }
  T& operator*() const {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the target is another object of the same mapping
    return *reinterpret_cast<T*>(reinterpret_cast<intptr_t>(this) + intptr_t{words_} * 4);
  }
  T* operator->() const { return &**this; }
  explicit operator bool() const { return words_ != 0; }

 private:
  int32_t words_ = 0;
};

/// An array in the arena. It starts at its exact size; once grown, its capacity is a power of two.
template <class T>
struct ArenaList {
  Link<T> data;
  uint32_t size : 31 = 0;
  uint32_t has_grown : 1 = 0;

  T& operator[](size_t index) const { return (&*data)[index]; }
};

}  // namespace tenon::detail

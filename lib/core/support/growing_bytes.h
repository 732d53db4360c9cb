#pragma once

#include <cstddef>
#include <utility>

namespace tenon {

// Memory that doubles on demand. Once it is large it grows without copying, and in huge pages.
// Until then it lives on the heap, whose pages have mostly been faulted in already.
class GrowingBytes {
 public:
  GrowingBytes() = default;
  GrowingBytes(GrowingBytes&& other) noexcept { *this = std::move(other); }
  GrowingBytes& operator=(GrowingBytes&& other) noexcept {
    std::swap(data_, other.data_);
    std::swap(capacity_, other.capacity_);
    return *this;
  }
  ~GrowingBytes();

  char* data() const { return data_; }
  size_t capacity() const { return capacity_; }
  // To a power of two that is at least `needed`, which is more than it has. Keeps the contents.
  void Grow(size_t needed);

 private:
  char* data_ = nullptr;
  size_t capacity_ = 0;
};

}  // namespace tenon

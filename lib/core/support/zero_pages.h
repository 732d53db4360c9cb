#pragma once

#include <cstddef>
#include <string_view>

#include "tenon/support/tensor_owner.h"

namespace tenon {

// Zeros that take no memory. Throws a Refusal if there is no room for their addresses.
class ZeroPages final : public TensorOwner {
 public:
  explicit ZeroPages(size_t size);
  ZeroPages(const ZeroPages&) = delete;
  ZeroPages& operator=(const ZeroPages&) = delete;
  ~ZeroPages() override;

  std::string_view bytes() const { return {static_cast<const char*>(start_), size_}; }

 private:
  size_t size_;
  void* start_;
};

}  // namespace tenon

#pragma once

#include <cstddef>
#include <span>

namespace tenon {

/// Keeps the bytes of a Tensor::View alive: a mapped file, or a host's buffer.
class TensorOwner {
 public:
  virtual ~TensorOwner() = default;
  /// A hint that `bytes` will not be read again soon. They must stay readable.
  virtual void Release(std::span<const std::byte> /*bytes*/) const {}
};

}  // namespace tenon

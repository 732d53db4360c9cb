#include "lib/core/ir/tensor_bytes.h"

#include <catch2/catch_test_macros.hpp>

#include <atomic>
#include <set>
#include <vector>

namespace tenon {
namespace {

struct Buffer : TensorOwner {
  explicit Buffer(size_t size) : bytes(size) {}
  void Release(std::span<const std::byte> part) const override { released += part.size(); }

  std::vector<std::byte> bytes;
  mutable std::atomic<size_t> released = 0;
};

// Zeros, but for the byte at `marked`, if there is one. It is not aligned.
Tensor Marked(int64_t size, int64_t marked) {
  const auto buffer = std::make_shared<Buffer>(size + 1);
  buffer->bytes[marked + 1] = std::byte{0x80};
  return Tensor::View(ElementType::kUInt8, {size}, std::span(buffer->bytes).subspan(1), buffer);
}

TEST_CASE("Comparing and hashing see every part of a tensor", "[tensor]") {
  for (const int64_t size : {9, 255, 256, 1001, (4 << 20) + 300}) {
    const Tensor zeros = Marked(size, -1);
    std::set<uint64_t> hashes;
    for (const int64_t marked : {int64_t{-1}, int64_t{0}, size / 3, size / 2, size - 1}) {
      CAPTURE(size, marked);
      const Tensor tensor = Marked(size, marked);
      const uint64_t hash = HashAllBytes(Marked(size, marked));
      CHECK(hashes.insert(hash).second);
      for (const int threads : {1, 3}) {
        CHECK(SameTensor(zeros, tensor, threads) == (marked < 0));
        CHECK(HashAllBytes(tensor, threads) == hash);
      }
    }
  }
}

TEST_CASE("A view's owner gets back what comparing and hashing read", "[tensor]") {
  constexpr int64_t kSize = 5 << 20;
  const Tensor tensor = Marked(kSize, 7);
  const auto& released = dynamic_cast<const Buffer&>(*tensor.owner()).released;
  CHECK(tensor == Marked(kSize, 7));
  CHECK(released == kSize);
  HashAllBytes(tensor);
  CHECK(released == 2 * kSize);
}

}  // namespace
}  // namespace tenon

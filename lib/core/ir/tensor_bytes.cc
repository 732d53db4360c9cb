#include "lib/core/ir/tensor_bytes.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <vector>

#include "lib/core/ir/deferred_tensor.h"
#include "lib/core/ir/hash.h"
#include "lib/core/support/parallel.h"

namespace tenon {
namespace {

using Bytes = std::span<const std::byte>;

constexpr int64_t kBlockBytes = int64_t{2} << 20;

int64_t CountBlocks(const Tensor& tensor) {
  return (NumBytes(tensor) + kBlockBytes - 1) / kBlockBytes;
}

Bytes BlockOf(const Tensor& tensor, int64_t index) {
  const Bytes rest = tensor.bytes().subspan(index * kBlockBytes);
  return rest.first(std::min(std::ssize(rest), kBlockBytes));
}

bool SameBytes(const Tensor& a, const Tensor& b, int threads) {
  if (a.bytes().data() == b.bytes().data()) return true;
  std::atomic<bool> differ = false;
  ParallelFor(threads, CountBlocks(a), kBlockBytes, [&](int64_t begin, int64_t end) {
    for (int64_t block = begin; block < end && !differ; ++block) {
      const Bytes left = BlockOf(a, block);
      const Bytes right = BlockOf(b, block);
      // The C library picks its vector instructions at run time.
      if (std::memcmp(left.data(), right.data(), left.size()) != 0) differ = true;
      ReleaseBytes(a, left);
      ReleaseBytes(b, right);
    }
  });
  return !differ;
}

}  // namespace

void ReleaseBytes(const Tensor& tensor, Bytes part) {
  if (tensor.owner() != nullptr) tensor.owner()->Release(part);
}

void ReleaseBytes(const Tensor& tensor) {
  if (Recipe::Of(tensor) == nullptr) ReleaseBytes(tensor, tensor.bytes());
}

bool SameTensor(const Tensor& a, const Tensor& b, int threads) {
  if (!a || !b) return !a && !b;
  if (a.element_type() != b.element_type() || a.shape() != b.shape()) return false;
  if (a.element_type() == ElementType::kString) {
    return a.strings().data() == b.strings().data() || std::ranges::equal(a.strings(), b.strings());
  }
  if (Recipe::Of(a) == nullptr && Recipe::Of(b) == nullptr) return SameBytes(a, b, threads);
  return a.owner() == b.owner() ||
         (a.Hash() == b.Hash() && SameBytes(Recipe::Transient(a), Recipe::Transient(b), threads));
}

uint64_t HashAllBytes(const Tensor& given, int threads) {
  const Tensor tensor = Recipe::Transient(given);
  std::vector<uint64_t> hashes(CountBlocks(tensor));
  ParallelFor(threads, std::ssize(hashes), kBlockBytes, [&](int64_t begin, int64_t end) {
    for (int64_t block = begin; block < end; ++block) {
      hashes[block] = HashBytes(BlockOf(tensor, block));
      ReleaseBytes(tensor, BlockOf(tensor, block));
    }
  });
  uint64_t hash = 0;
  for (const uint64_t part : hashes) hash = MixHash(hash, part);
  return hash;
}

}  // namespace tenon

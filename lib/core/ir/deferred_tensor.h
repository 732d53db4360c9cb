#pragma once

// A weight that is made from a mapped one, say by transposing it, is kept as a recipe. The writer
// computes it part by part in the same memory, so the new weights of a model are never resident,
// and no time goes on faulting in pages for them. Whoever asks for `bytes()` gets them as from any
// tensor, and then they stay.

#include <absl/status/status.h>

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <mutex>
#include <optional>
#include <span>

#include "tenon/ir/tensor.h"

namespace tenon {

// Tensor::Hash reads this much of either end of a large tensor.
inline constexpr int64_t kHashedEndBytes = 64;

// The owner of a deferred tensor.
class Recipe final : public TensorOwner {
 public:
  // Makes the tensor from its source. It cannot fail but for lack of memory, always gives the same
  // bytes, and may be called from any thread for as long as the tensor lives.
  using Compute = std::function<Tensor(const Tensor& source)>;
  // How to make it without holding all of it.
  struct Parts {
    // Writes the elements from `first` on into all of `bytes`, which may be unaligned. It leaves
    // nothing of the source resident, and fails only if that cannot be read.
    std::function<absl::Status(const Tensor& source, int64_t first, std::span<std::byte> bytes)>
        compute;
    // Smaller parts take longer in sum.
    int64_t best_bytes = 0;
    // Each element is one of the source's, which has no more of them.
    bool only_rearranges = false;
  };

  // Whether a result of the type and size of `source` is better deferred than computed.
  static bool IsWorthIt(const Tensor& source);
  static Tensor Defer(const Tensor& source, Shape shape, Compute compute, Parts parts);
  // The same for a tensor that can only be made whole, even to hash its ends.
  static Tensor Defer(const Tensor& source, Shape shape, Compute compute);
  // Null if the tensor is not deferred.
  static const Recipe* Of(const Tensor& tensor);

  // The same elements with their bytes at hand, for one reading: a deferred tensor keeps none.
  static Tensor Transient(const Tensor& tensor);

  const Tensor& source() const { return source_; }
  const Compute& compute() const { return compute_; }
  const Parts& parts() const { return parts_; }
  bool is_kept() const { return is_kept_; }
  // Computes them on first use, and keeps them.
  std::span<const std::byte> bytes() const;
  // The first and the last kHashedEndBytes.
  std::span<const std::byte> ends() const;

 private:
  Recipe(Tensor source, int64_t size, Compute compute, Parts parts);
  Tensor Run() const;

  Tensor source_;
  int64_t size_;
  Compute compute_;
  Parts parts_;
  // How many recipes it takes to get here from a file.
  int depth_;
  mutable std::once_flag ends_once_;
  alignas(16) mutable std::array<std::byte, 2 * kHashedEndBytes> ends_{};

  mutable std::mutex mutex_;
  mutable std::atomic<bool> is_kept_ = false;
  mutable Tensor kept_;
};

// The least that ReadPart should be asked for at a time, which is 0 for most tensors. Nothing if it
// computes all of the tensor for each part.
std::optional<int64_t> BestPartBytes(const Tensor& tensor);

// Copies the bytes of any tensor from `offset` on into all of `into`, and leaves none of a deferred
// or mapped one resident.
absl::Status ReadPart(const Tensor& tensor, int64_t offset, std::span<std::byte> into);

}  // namespace tenon

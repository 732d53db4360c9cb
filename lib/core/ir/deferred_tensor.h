#pragma once

// A weight that is made from a mapped one, say by transposing it, is kept as a recipe. The writer
// computes each in turn in the same memory, so the new weights of a model are never all resident,
// and no time goes on faulting in pages for them. Whoever asks for `bytes()` gets them as from any
// tensor, and then they stay.

#include <absl/functional/function_ref.h>

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <mutex>
#include <span>

#include "tenon/ir/tensor.h"

namespace tenon {

class OutputFile;

// Tensor::Hash reads this much of either end of a large tensor.
inline constexpr int64_t kHashedEndBytes = 256;

// The owner of a deferred tensor.
class Recipe final : public TensorOwner {
 public:
  // Makes the tensor from its source. It cannot fail but for lack of memory, always gives the same
  // bytes, and may be called from any thread for as long as the tensor lives.
  using Compute = std::function<Tensor(const Tensor& source)>;
  // Writes the elements from `first` on into all of `bytes`.
  using ComputePart = absl::FunctionRef<void(int64_t first, std::span<std::byte> bytes)>;

  // Whether a result of the type and size of `source` is better deferred than computed.
  static bool IsWorthIt(const Tensor& source);
  // `part` is called now, for the ends that hashing needs.
  static Tensor Defer(const Tensor& source, Shape shape, Compute compute, ComputePart part);
  // The same for a tensor that is seldom hashed: that then computes all of it.
  static Tensor Defer(const Tensor& source, Shape shape, Compute compute);
  // Null if the tensor is not deferred.
  static const Recipe* Of(const Tensor& tensor);

  // The same elements with their bytes at hand, for one reading: a deferred tensor keeps none.
  static Tensor Transient(const Tensor& tensor);

  const Tensor& source() const { return source_; }
  const Compute& compute() const { return compute_; }
  bool is_kept() const { return is_kept_; }
  // Computes them on first use, and keeps them.
  std::span<const std::byte> bytes() const;
  // The first and the last kHashedEndBytes.
  std::span<const std::byte> ends() const;

 private:
  Recipe(Tensor source, Compute compute);
  Tensor Run() const;

  Tensor source_;
  Compute compute_;
  // How many recipes it takes to get here from a file.
  int depth_;
  mutable std::once_flag ends_once_;
  alignas(16) mutable std::array<std::byte, 2 * kHashedEndBytes> ends_{};

  mutable std::mutex mutex_;
  mutable std::atomic<bool> is_kept_ = false;
  mutable Tensor kept_;
};

// Writes the bytes of any tensor, and leaves none of a deferred or mapped one resident.
void AppendTensor(OutputFile& file, const Tensor& tensor);

}  // namespace tenon

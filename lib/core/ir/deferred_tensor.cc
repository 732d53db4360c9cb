#include "lib/core/ir/deferred_tensor.h"

#include <algorithm>
#include <cerrno>
#include <memory>
#include <new>
#include <utility>

#include "lib/core/ir/tensor_bytes.h"
#include "lib/core/support/output_file.h"

namespace tenon {
namespace {

constexpr int64_t kMinDeferredBytes = int64_t{64} << 10;
// Each step of a chain computes all those before it again.
constexpr int kMaxDepth = 3;

}  // namespace

Recipe::Recipe(Tensor source, Compute compute)
    : source_(std::move(source)),
      compute_(std::move(compute)),
      depth_(Of(source_) != nullptr ? Of(source_)->depth_ + 1 : 1) {}

// A recipe keeps its source alive, which gains nothing if that owns its bytes.
bool Recipe::IsWorthIt(const Tensor& source) {
  const Recipe* recipe = Of(source);
  return source.owner() != nullptr && NumBytes(source) >= kMinDeferredBytes &&
         BitWidth(source.element_type()) >= 8 && (recipe == nullptr || recipe->depth_ < kMaxDepth);
}

Tensor Recipe::Defer(const Tensor& source, Shape shape, Compute compute) {
  return Tensor::View(source.element_type(), std::move(shape), {},
                      std::shared_ptr<Recipe>(new Recipe(source, std::move(compute))));
}

Tensor Recipe::Defer(const Tensor& source, Shape shape, Compute compute, ComputePart part) {
  Tensor tensor = Defer(source, std::move(shape), std::move(compute));
  const Recipe& recipe = *Of(tensor);
  std::call_once(recipe.ends_once_, [&] {
    const std::span<std::byte> ends = recipe.ends_;
    part(0, ends.first(kHashedEndBytes));
    part(tensor.size() - kHashedEndBytes * 8 / BitWidth(tensor.element_type()),
         ends.last(kHashedEndBytes));
  });
  return tensor;
}

std::span<const std::byte> Recipe::ends() const {
  std::call_once(ends_once_, [this] {
    const Tensor whole = is_kept_ ? kept_ : Run();
    std::ranges::copy(whole.bytes().first(kHashedEndBytes), ends_.begin());
    std::ranges::copy(whole.bytes().last(kHashedEndBytes), ends_.begin() + kHashedEndBytes);
  });
  return ends_;
}

const Recipe* Recipe::Of(const Tensor& tensor) {
  return dynamic_cast<const Recipe*>(tensor.owner());
}

Tensor Recipe::Transient(const Tensor& tensor) {
  const Recipe* recipe = Of(tensor);
  if (recipe == nullptr || recipe->is_kept_) return tensor;
  return recipe->Run().Reshaped(tensor.shape());
}

std::span<const std::byte> Recipe::bytes() const {
  if (!is_kept_) {
    const std::scoped_lock lock(mutex_);
    if (!is_kept_) kept_ = Run();
    is_kept_ = true;
  }
  return kept_.bytes();
}

Tensor Recipe::Run() const {
  Tensor result = compute_(Transient(source_));
  ReleaseBytes(source_);
  return result;
}

void AppendTensor(OutputFile& file, const Tensor& tensor) {
  if (!file.status().ok()) return;
  try {
    const Tensor computed = Recipe::Transient(tensor);
    file.Append(computed.bytes(), computed.owner());
  } catch (const std::bad_alloc&) {
    file.Fail(ENOMEM);
  }
}

}  // namespace tenon

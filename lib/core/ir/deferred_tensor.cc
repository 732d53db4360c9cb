#include "lib/core/ir/deferred_tensor.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "lib/core/ir/tensor_bytes.h"
#include "lib/core/support/file_watch.h"
#include "lib/core/support/status_macros.h"

namespace tenon {
namespace {

constexpr int64_t kMinDeferredBytes = int64_t{64} << 10;
// Each step of a chain computes all those before it again.
constexpr int kMaxDepth = 3;
constexpr size_t kWidestElementBytes = 16;

}  // namespace

Recipe::Recipe(Tensor source, int64_t size, Compute compute, Parts parts)
    : source_(std::move(source)),
      size_(size),
      compute_(std::move(compute)),
      parts_(std::move(parts)),
      depth_(Of(source_) != nullptr ? Of(source_)->depth_ + 1 : 1) {}

// A recipe keeps its source alive, which gains nothing if that owns its bytes.
bool Recipe::IsWorthIt(const Tensor& source) {
  const Recipe* recipe = Of(source);
  return source.owner() != nullptr && NumBytes(source) >= kMinDeferredBytes &&
         BitWidth(source.element_type()) >= 8 && (recipe == nullptr || recipe->depth_ < kMaxDepth);
}

Tensor Recipe::Defer(const Tensor& source, Shape shape, Compute compute) {
  return Defer(source, std::move(shape), std::move(compute), Parts());
}

Tensor Recipe::Defer(const Tensor& source, Shape shape, Compute compute, Parts parts) {
  const int64_t size = CountElements(shape).value_or(0);
  return Tensor::View(
      source.element_type(), std::move(shape), {},
      std::shared_ptr<Recipe>(new Recipe(source, size, std::move(compute), std::move(parts))));
}

std::span<const std::byte> Recipe::ends() const {
  std::call_once(ends_once_, [this] {
    const std::span<std::byte> ends = ends_;
    const int64_t last = size_ - kHashedEndBytes * 8 / BitWidth(source_.element_type());
    if (!is_kept_ && parts_.compute &&
        parts_.compute(source_, 0, ends.first(kHashedEndBytes)).ok() &&
        parts_.compute(source_, last, ends.last(kHashedEndBytes)).ok()) {
      return;
    }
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

std::optional<int64_t> BestPartBytes(const Tensor& tensor) {
  const Recipe* recipe = Recipe::Of(tensor);
  if (recipe == nullptr || recipe->is_kept()) return 0;
  return recipe->parts().compute ? std::optional(recipe->parts().best_bytes) : std::nullopt;
}

absl::Status ReadPart(const Tensor& tensor, int64_t offset, std::span<std::byte> into) {
  const Recipe* recipe = Recipe::Of(tensor);
  if (recipe == nullptr || recipe->is_kept() || !recipe->parts().compute) {
    const Tensor whole = Recipe::Transient(tensor);
    return detail::CopyBytes(whole.owner(), whole.bytes().subspan(offset, into.size()),
                             reinterpret_cast<char*>(into.data()));
  }
  const int64_t width = BitWidth(tensor.element_type()) / 8;
  const auto compute = [&](std::span<std::byte> elements) {
    return recipe->parts().compute(recipe->source(), offset / width, elements);
  };
  while (!into.empty()) {
    int64_t count = std::ssize(into) / width * width;
    if (offset % width == 0 && count > 0) {
      TENON_RETURN_IF_ERROR(compute(into.first(count)));
    } else {
      // The part starts or ends inside an element.
      std::array<std::byte, kWidestElementBytes> element{};
      TENON_RETURN_IF_ERROR(compute(std::span(element).first(width)));
      count = std::min(width - offset % width, std::ssize(into));
      std::copy_n(element.begin() + offset % width, count, into.begin());
    }
    offset += count;
    into = into.subspan(count);
  }
  return absl::OkStatus();
}

}  // namespace tenon

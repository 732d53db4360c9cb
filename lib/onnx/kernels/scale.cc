#include "lib/onnx/kernels/scale.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <type_traits>
#include <utility>
#include <vector>

#include "lib/core/ir/deferred_tensor.h"
#include "lib/core/ir/tensor_bytes.h"
#include "lib/onnx/kernels/numbers.h"

namespace tenon::onnx {
namespace kernels {
namespace {

// Its buffers fit the first-level cache.
constexpr int64_t kBufferSize = 512;
// Of a weight whose range is checked: what fits the second-level cache, and the most in memory.
constexpr int64_t kLeastCheckedBytes = int64_t{256} << 10;
constexpr int64_t kMostCheckedBytes = int64_t{32} << 20;
constexpr double kLeastNormalHalf = 0x1p-14;

// A weight seen as [groups, rows, width, run]. Each pair of a group and a column is a channel.
struct Layout {
  Layout(const Shape& shape, Channels channels)
      : groups(channels.groups),
        rows(*CountElements(std::span(shape).first(channels.axis)) / channels.groups),
        width(shape[channels.axis]),
        run(*CountElements(std::span(shape).subspan(channels.axis + 1))) {}

  int64_t ChannelOf(int64_t element) const {
    return element / (rows * width * run) * width + element / run % width;
  }

  int64_t groups;
  int64_t rows;
  int64_t width;
  int64_t run;
};

// The factors of the elements from `first` on, in order.
class Factors {
 public:
  Factors(Layout layout, std::span<const double> scale, int64_t first)
      : layout_(layout),
        group_(scale.data() + layout.ChannelOf(first) / layout.width * layout.width),
        row_(first / (layout.width * layout.run) % layout.rows),
        column_(first / layout.run % layout.width),
        done_(first % layout.run) {}

  [[gnu::always_inline]] void Next(double* factors, int64_t count) {
    for (int64_t step = 0; count > 0; factors += step, count -= step) {
      if (layout_.run == 1) {
        step = std::min(count, layout_.width - column_);
        std::copy_n(group_ + column_, step, factors);
        column_ += step;
      } else {
        step = std::min(count, layout_.run - done_);
        ForEachVectorized(step, [=, factor = group_[column_]](int64_t i) { factors[i] = factor; });
        done_ += step;
        if (done_ < layout_.run) continue;
        done_ = 0;
        ++column_;
      }
      if (column_ < layout_.width) continue;
      column_ = 0;
      if (++row_ < layout_.rows) continue;
      row_ = 0;
      group_ += layout_.width;
    }
  }

 private:
  Layout layout_;
  const double* group_;
  int64_t row_;
  int64_t column_;
  int64_t done_;
};

template <ElementType kType, class Number>
int IsHugeOrNan(Number value) {
  return int{!(std::abs(value) < static_cast<Number>(HugeFactor(kType)))};
}

// Each multiplies in place, and returns whether the value or the product is out of range. They have
// no branches, so that they vectorize.

struct ScaleDouble {
  using Number = double;
  bool operator()(double& value, double factor) const {
    const int was_huge = IsHugeOrNan<ElementType::kFloat64>(value);
    value *= factor;
    return (was_huge | IsHugeOrNan<ElementType::kFloat64>(value)) != 0;
  }
};

struct ScaleFloat {
  using Number = float;
  // Training leaves smaller weights than this in dead channels, and they may vanish.
  static constexpr float kLeastOrdinary = 0x1p-80F;

  bool operator()(float& value, double factor) const {
    using Limits = std::numeric_limits<float>;
    const int matters = int{std::abs(value) >= kLeastOrdinary} & int{factor != 0};
    const int was_huge = IsHugeOrNan<ElementType::kFloat32>(value);
    value = static_cast<float>(value * factor);
    const int is_flushed = matters & int{std::abs(value) < Limits::min()};
    return (is_flushed | was_huge | IsHugeOrNan<ElementType::kFloat32>(value)) != 0;
  }
};

// The float is rounded to odd, after which rounding it to a half is as if that were done at once.
struct ScaleHalf {
  using Number = float;
  bool operator()(float& value, double factor) const {
    const int was_huge = IsHugeOrNan<ElementType::kFloat16>(value);
    const double exact = value * factor;
    const auto nearest = static_cast<float>(exact);
    const uint32_t truncated =
        std::bit_cast<uint32_t>(nearest) - uint32_t{std::abs(nearest) > std::abs(exact)};
    value = std::bit_cast<float>(truncated | uint32_t{nearest != exact});
    return (was_huge | IsHugeOrNan<ElementType::kFloat16>(value)) != 0;
  }
};

// With these, a float32 below kModest in magnitude is in range, and so is its product.
constexpr double kModest = 0x1p30;
bool AreModest(std::span<const double> factors) {
  static_assert(2 * kModest * kModest < HugeFactor(ElementType::kFloat32));
  static_assert(ScaleFloat::kLeastOrdinary / kModest > std::numeric_limits<float>::min());
  return std::ranges::all_of(factors, [](double factor) {
    return factor == 0 || (std::abs(factor) < kModest && std::abs(factor) > 1 / kModest);
  });
}

// For float32. The order does not matter, so a transposed weight is read where it comes from.
bool HasModestElements(const Tensor& weight, Processor processor) {
  const Recipe* recipe = Recipe::Of(weight);
  if (recipe != nullptr && recipe->parts().only_rearranges) {
    return HasModestElements(recipe->source(), processor);
  }
  if (BestPartBytes(weight) != 0) return false;
  constexpr int64_t kStep = kLeastCheckedBytes / sizeof(float);
  std::atomic<bool> are_modest = true;
  ParallelFor(processor.threads, weight.size(), sizeof(float), [&](int64_t begin, int64_t end) {
    const auto [owner, buffer] = Tensor::Allocate(ElementType::kFloat32, {kStep});
    const auto* const values = reinterpret_cast<const float*>(buffer.data());
    for (int64_t first = begin; first < end && are_modest; first += kStep) {
      const int64_t count = std::min(kStep, end - first);
      const int64_t padded = (count + kBufferSize - 1) / kBufferSize * kBufferSize;
      std::ranges::fill(buffer.subspan(count * sizeof(float), (padded - count) * sizeof(float)),
                        std::byte{0});
      const auto count_immodest = [&](auto) {
        int any = 0;
        for (int64_t done = 0; done < padded; done += kBufferSize) {
          for (int64_t i = 0; i < kBufferSize; ++i) {
            any |= int{!(std::abs(values[done + i]) < static_cast<float>(kModest))};
          }
        }
        return any;
      };
      if (!ReadPart(weight, first * sizeof(float), buffer.first(count * sizeof(float))).ok() ||
          RunOn(processor.instructions, count_immodest) != 0) {
        are_modest = false;
      }
    }
  });
  return are_modest;
}

// What to multiply each element of a weight by.
template <class Scale>
class Scaling {
 public:
  Scaling(Layout layout, std::span<const double> scale, Processor processor)
      : layout_(layout), scale_(scale.begin(), scale.end()), processor_(processor) {}

  // Scales `part`, which has the weight's elements from `first` on, and returns whether all are in
  // range. They are stored in `bytes`, which may be those of `part`, unless that is empty.
  bool RunOnPart(ElementType type, std::span<const std::byte> part, int64_t first,
                 std::span<std::byte> bytes) const {
    const int64_t count = std::ssize(part) / (BitWidth(type) / 8);
    const Tensor elements = Tensor::View(type, {count}, part, nullptr);
    const InstructionSet instructions = processor_.instructions;
    Factors all_factors(layout_, scale_, first);
    for (int64_t done = 0; done < count; done += kBufferSize) {
      alignas(64) std::array<Number, kBufferSize> buffer;
      const std::span<Number> values(buffer.data(), std::min(kBufferSize, count - done));
      Load(elements, done, values, instructions);
      // Zeros are in range, and a loop of a known length vectorizes even at -O2.
      std::fill(buffer.begin() + values.size(), buffer.end(), 0);
      const int flaws = RunOn(instructions, [&](auto) {
        alignas(64) std::array<double, kBufferSize> factors;
        all_factors.Next(factors.data(), std::ssize(values));
        std::fill(factors.begin() + values.size(), factors.end(), 0);
        int any = 0;
        for (int64_t i = 0; i < kBufferSize; ++i) any |= int{Scale()(buffer[i], factors[i])};
        return any;
      });
      if (flaws != 0) return false;
      if (bytes.empty()) continue;
      Store<Number>(values, type, bytes, done, instructions);
    }
    return true;
  }

  // The same in place, for a part that is known to be in range.
  void ScalePart(ElementType type, int64_t first, std::span<std::byte> bytes) const {
    if constexpr (!std::is_same_v<Scale, ScaleFloat>) {
      RunOnPart(type, bytes, first, bytes);
    } else {
      const int64_t count = std::ssize(bytes) / static_cast<int64_t>(sizeof(float));
      Factors all_factors(layout_, scale_, first);
      RunOn(processor_.instructions, [&](auto) {
        alignas(64) std::array<double, kBufferSize> factors;
        for (int64_t done = 0; done < count; done += kBufferSize) {
          const int64_t step = std::min(kBufferSize, count - done);
          all_factors.Next(factors.data(), step);
          ForEachVectorized(step, [&factors, start = &bytes[done * sizeof(float)]](int64_t i) {
            float value = 0;
            std::memcpy(&value, start + i * sizeof value, sizeof value);
            value = static_cast<float>(value * factors[i]);
            std::memcpy(start + i * sizeof value, &value, sizeof value);
          });
        }
      });
    }
  }

  // RunOnPart for all elements.
  bool Run(const Tensor& weight, std::span<std::byte> bytes) const {
    const int64_t width = BitWidth(weight.element_type()) / 8;
    std::atomic<bool> is_in_range = true;
    ParallelFor(processor_.threads, weight.size(), width, [&](int64_t begin, int64_t end) {
      if (!RunOnPart(weight.element_type(),
                     weight.bytes().subspan(begin * width, (end - begin) * width), begin,
                     bytes.empty() ? bytes : bytes.subspan(begin * width))) {
        is_in_range = false;
      }
    });
    return is_in_range;
  }

  // Whether all elements are in range, for a weight that is read `part_bytes` at a time.
  bool CheckInParts(const Tensor& weight, int64_t part_bytes) const {
    if (std::is_same_v<Scale, ScaleFloat> && AreModest(scale_) &&
        HasModestElements(weight, processor_)) {
      return true;
    }
    const int64_t width = BitWidth(weight.element_type()) / 8;
    const int64_t step = std::min(part_bytes / width, weight.size());
    // Each thread holds a part.
    const int threads = std::min<int64_t>(processor_.threads, kMostCheckedBytes / (step * width));
    std::atomic<bool> is_in_range = true;
    ParallelFor(threads, weight.size(), width, [&](int64_t begin, int64_t end) {
      const auto [owner, buffer] = Tensor::Allocate(weight.element_type(), {step});
      for (int64_t first = begin; first < end && is_in_range; first += step) {
        const std::span<std::byte> part = buffer.first(std::min(step, end - first) * width);
        if (!ReadPart(weight, first * width, part).ok() ||
            !RunOnPart(weight.element_type(), part, first, {})) {
          is_in_range = false;
        }
      }
    });
    return is_in_range;
  }

  // Null if an element is out of range.
  Tensor operator()(const Tensor& weight) const {
    const auto [scaled, bytes] = Tensor::Allocate(weight.element_type(), weight.shape());
    return Run(weight, bytes) ? scaled : Tensor();
  }

 private:
  using Number = typename Scale::Number;

  Layout layout_;
  std::vector<double> scale_;
  Processor processor_;
};

template <class Scale>
Tensor Scaled(const Tensor& weight, const Scaling<Scale>& scaling) {
  if (!Recipe::IsWorthIt(weight)) return scaling(Recipe::Transient(weight));
  const std::optional<int64_t> part_bytes = BestPartBytes(weight);
  if (!part_bytes) {
    if (!scaling.Run(Recipe::Transient(weight), {})) return {};
    return Recipe::Defer(weight, weight.shape(), scaling);
  }
  if (!scaling.CheckInParts(weight, std::max(*part_bytes, kLeastCheckedBytes))) return {};
  const auto scale_part = [scaling](const Tensor& source, int64_t first,
                                    std::span<std::byte> bytes) {
    const ElementType type = source.element_type();
    absl::Status status = ReadPart(source, first * (BitWidth(type) / 8), bytes);
    if (status.ok()) scaling.ScalePart(type, first, bytes);
    return status;
  };
  return Recipe::Defer(weight, weight.shape(), scaling, {scale_part, *part_bytes});
}

// Whether a whole channel is left, or a whole row or column shrinks to, where float16 has few
// digits. Its input may be as large as its weights are small.
bool FlushesHalfLine(const Tensor& weight, Layout layout, std::span<const double> scale) {
  const auto flushes = [&](Layout lines, int64_t line, bool only_if_it_shrinks) {
    double before = 0;
    double after = 0;
    for (int64_t i = 0; i < lines.rows * lines.run && after < kLeastNormalHalf; ++i) {
      const int64_t row = line / lines.width * lines.rows + i / lines.run;
      const int64_t element = (row * lines.width + line % lines.width) * lines.run + i % lines.run;
      const double value = weight.DoubleAt(element);
      before = std::max(before, std::abs(value));
      after = std::max(after, std::abs(value * scale[layout.ChannelOf(element)]));
    }
    return after > 0 && after < kLeastNormalHalf && (!only_if_it_shrinks || after < before);
  };
  for (int64_t channel = 0; channel < layout.groups * layout.width; ++channel) {
    if (flushes(layout, channel, false)) return true;
  }
  for (size_t axis = 0; axis < weight.rank(); ++axis) {
    const Layout lines(weight.shape(), {axis});
    for (int64_t line = 0; line < lines.width; ++line) {
      if (flushes(lines, line, true)) return true;
    }
  }
  return false;
}

}  // namespace

std::optional<Tensor> ScaledWeightOn(const Tensor& weight, Channels channels,
                                     std::span<const double> scale, Processor processor) {
  if (weight.size() == 0 ||
      (scale.size() != 1 && channels.CountIn(weight.shape()) != std::ssize(scale))) {
    return std::nullopt;
  }
  const Layout layout =
      scale.size() == 1 ? Layout({1, weight.size()}, {}) : Layout(weight.shape(), channels);
  const ElementType type = weight.element_type();
  Tensor scaled;
  if (type == ElementType::kFloat16 && !FlushesHalfLine(Recipe::Transient(weight), layout, scale)) {
    scaled = Scaled(weight, Scaling<ScaleHalf>(layout, scale, processor));
  } else if (type == ElementType::kFloat32) {
    scaled = Scaled(weight, Scaling<ScaleFloat>(layout, scale, processor));
  } else if (type == ElementType::kFloat64) {
    scaled = Scaled(weight, Scaling<ScaleDouble>(layout, scale, processor));
  }
  ReleaseBytes(weight);
  return scaled ? std::optional(std::move(scaled)) : std::nullopt;
}

}  // namespace kernels

std::optional<int64_t> Channels::CountIn(const Shape& shape) const {
  if (axis >= shape.size() || groups < 1 || (axis == 0 && groups > 1) || shape[0] % groups != 0) {
    return std::nullopt;
  }
  return CountElements(std::array{shape[axis], groups});
}

std::optional<Tensor> ScaledWeight(const Tensor& weight, Channels channels,
                                   std::span<const double> scale, int threads) {
  return kernels::ScaledWeightOn(weight, channels, scale, {.threads = threads});
}

}  // namespace tenon::onnx

// The kernels that touch whole weights, against plain loops: on each instruction set, on several
// threads, at sizes that fill no vector, and from unaligned memory.

#include <catch2/catch_test_macros.hpp>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <functional>
#include <limits>
#include <random>
#include <vector>

#include "lib/core/ir/deferred_tensor.h"
#include "lib/onnx/kernels/elementwise.h"
#include "lib/onnx/kernels/planes.h"
#include "lib/onnx/kernels/scale.h"
#include "tenon/onnx/evaluate.h"
#include "tests/core/support/instruction_sets.h"

namespace tenon::onnx {
namespace {

using enum ElementType;

struct Buffer : TensorOwner {
  std::vector<std::byte> bytes;
};

Tensor Unaligned(const Tensor& tensor) {
  const auto buffer = std::make_shared<Buffer>();
  buffer->bytes.resize(tensor.bytes().size() + 1);
  std::ranges::copy(tensor.bytes(), buffer->bytes.begin() + 1);
  return Tensor::View(tensor.element_type(), tensor.shape(), std::span(buffer->bytes).subspan(1),
                      buffer);
}

// What is made from a large view is deferred, and what is made from this is not.
Tensor Owned(const Tensor& tensor) {
  const auto [copy, bytes] = Tensor::Allocate(tensor.element_type(), tensor.shape());
  std::ranges::copy(tensor.bytes(), bytes.begin());
  return copy;
}

Tensor RandomBits(ElementType type, const Shape& shape) {
  const auto [tensor, bytes] = Tensor::Allocate(type, shape);
  std::mt19937_64 random(bytes.size());
  for (size_t i = 0; i < bytes.size(); i += 8) {
    const uint64_t bits = random();
    std::memcpy(&bytes[i], &bits, std::min<size_t>(8, bytes.size() - i));
  }
  return Unaligned(tensor);
}

// Between `low` and `high`.
std::vector<double> RandomNumbers(int64_t count, double low, double high) {
  std::mt19937_64 random(count);
  std::uniform_real_distribution<double> numbers(low, high);
  std::vector<double> values(count);
  for (double& value : values) value = numbers(random);
  return values;
}

TEST_CASE("weights: a plane is transposed, and nothing around it is written") {
  constexpr int64_t kGap = 3;
  const Shape sizes[] = {{1, 40}, {15, 33}, {16, 16}, {17, 31}, {65, 130}, {259, 67}};
  for (const int64_t width : {1, 2, 4, 8, 16}) {
    for (const Shape& size : sizes) {
      const kernels::Plane plane{.rows = size[0],
                                 .columns = size[1],
                                 .target_row = size[1] + kGap,
                                 .source_row = 1,
                                 .source_column = size[0]};
      const Tensor source = RandomBits(kUInt8, {plane.rows * plane.columns * width});
      std::vector<std::byte> expected(plane.rows * plane.target_row * width);
      for (int64_t row = 0; row < plane.rows; ++row) {
        for (int64_t column = 0; column < plane.columns; ++column) {
          std::memcpy(&expected[(row * plane.target_row + column) * width],
                      &source.bytes()[(column * plane.rows + row) * width], width);
        }
      }
      for (const InstructionSet set : InstructionSets()) {
        CAPTURE(width, size, set);
        std::vector<std::byte> target(expected.size());
        kernels::CopyPlane(target.data(), source.bytes().data(), plane, width, set);
        CHECK((target == expected));
      }
    }
  }
}

template <class T>
Tensor Converted(const Tensor& tensor, ElementType to, InstructionSet set) {
  std::vector<T> values(tensor.size());
  const auto [result, bytes] = Tensor::Allocate(to, tensor.shape());
  for (const auto [first, count] : {std::pair<int64_t, int64_t>{0, 5}, {5, tensor.size() - 5}}) {
    const std::span<T> part = std::span(values).subspan(first, count);
    kernels::Load(tensor, first, part, set);
    kernels::Store<T>(part, to, bytes, first, set);
  }
  return result;
}

bool SameNumber(double a, double b) {
  return std::isnan(a) ? std::isnan(b) : a == b && std::signbit(a) == std::signbit(b);
}

TEST_CASE("weights: a cast to a float gives the same bits on each instruction set") {
  for (const ElementType from : {kFloat16, kBFloat16, kFloat32, kFloat64, kInt4, kInt8, kUInt8,
                                 kInt16, kInt32, kUInt32, kInt64, kUInt64}) {
    const Tensor tensor = RandomBits(from, {2003});
    // Runtimes go by way of float32.
    const std::vector<double> floats =
        Tensor::FromDoubles(kFloat32, tensor.shape(), tensor.ToDoubles()).ToDoubles();
    for (const ElementType to : {kFloat16, kBFloat16, kFloat32}) {
      CAPTURE(ToString(from), ToString(to));
      const Tensor baseline = Converted<float>(tensor, to, InstructionSet::kBaseline);
      CHECK(std::ranges::equal(baseline.ToDoubles(),
                               Tensor::FromDoubles(to, tensor.shape(), floats).ToDoubles(),
                               SameNumber));
      for (const InstructionSet set : InstructionSets()) {
        CHECK(Converted<float>(tensor, to, set) == baseline);
      }
    }
    const Tensor baseline = Converted<double>(tensor, kFloat64, InstructionSet::kBaseline);
    CHECK(std::ranges::equal(baseline.ToDoubles(), tensor.ToDoubles(), SameNumber));
    for (const InstructionSet set : InstructionSets()) {
      CHECK(Converted<double>(tensor, kFloat64, set) == baseline);
    }
  }
}

TEST_CASE("weights: a cast between integers wraps on each instruction set") {
  for (const ElementType from : {kInt8, kUInt16, kInt32, kInt64}) {
    const Tensor tensor = RandomBits(from, {531});
    for (const ElementType to : {kBool, kUInt8, kInt16, kInt32, kInt64}) {
      for (const InstructionSet set : InstructionSets()) {
        CHECK(Converted<int64_t>(tensor, to, set) ==
              Tensor::FromInts(to, tensor.shape(), tensor.ToInts()));
      }
    }
  }
}

template <class Comparison>
void CheckComparison() {
  using Limits = std::numeric_limits<float>;
  const float edges[] = {0.0F, -0.0F, 1, -1, Limits::quiet_NaN(), Limits::infinity(), 1e-45F};
  std::vector<float> left;
  std::vector<float> right;
  std::vector<float> expected;
  for (const float a : edges) {
    for (const float b : edges) {
      left.push_back(a);
      right.push_back(b);
      expected.push_back(Comparison()(a, b) ? 1 : 0);
    }
  }
  for (const InstructionSet set : InstructionSets()) {
    std::vector<float> result = left;
    kernels::CompareChunk<Comparison, float>(result, right.data(), set);
    CHECK(result == expected);
  }
}

TEST_CASE("weights: comparisons agree on each instruction set") {
  CheckComparison<std::equal_to<>>();
  CheckComparison<std::less<>>();
  CheckComparison<std::greater_equal<>>();
}

void CheckScaling(ElementType type, const Shape& shape, Channels channels) {
  const int64_t size = *CountElements(shape);
  const int64_t width = shape[channels.axis];
  const int64_t run = *CountElements(std::span(shape).subspan(channels.axis + 1));
  const Tensor weight = Unaligned(Tensor::FromDoubles(type, shape, RandomNumbers(size, 0.1, 4)));
  const std::vector<double> scale = RandomNumbers(width * channels.groups, -3, -0.5);
  std::vector<double> values = weight.ToDoubles();
  for (int64_t i = 0; i < size; ++i) {
    values[i] *= scale[i / (size / channels.groups) * width + i / run % width];
  }
  const Tensor expected = Tensor::FromDoubles(type, shape, values);
  for (const InstructionSet set : InstructionSets()) {
    for (const int threads : {1, 3}) {
      CAPTURE(ToString(type), shape, channels.axis, channels.groups, set, threads);
      CHECK(kernels::ScaledWeightOn(weight, channels, scale, {threads, set}) == expected);
      CHECK(kernels::ScaledWeightOn(Owned(weight), channels, scale, {threads, set}) == expected);
    }
  }
}

TEST_CASE("weights: each element is scaled by its channel, and rounded once") {
  for (const ElementType type : {kFloat16, kFloat32, kFloat64}) {
    CheckScaling(type, {1, 1031}, {0});
    CheckScaling(type, {7, 523}, {0});
    CheckScaling(type, {131, 523}, {1});
    CheckScaling(type, {6, 37, 3, 3}, {1, 3});
    CheckScaling(type, {10, 61}, {1, 5});
    CheckScaling(type, {3, 5, 17, 19}, {2});
  }
  CheckScaling(kFloat64, {202, 229, 3, 3}, {1, 2});
}

TEST_CASE("weights: a scale that does not fit the channels is declined") {
  const Tensor weight = Tensor::Of<float>({2, 3}, {1, 2, 3, 4, 5, 6});
  const std::vector<double> three = {1, 2, 3};
  CHECK(ScaledWeight(weight, {1}, three) == Tensor::Of<float>({2, 3}, {1, 4, 9, 4, 10, 18}));
  for (const Channels channels : {Channels{0}, {2}, {1, 0}, {1, 2}, {1, 3}}) {
    CHECK_FALSE(ScaledWeight(weight, channels, three));
  }
  CHECK_FALSE(ScaledWeight(weight, {0, 2}, std::vector<double>(4, 1)));
  CHECK_FALSE(ScaledWeight(weight, {1}, {}));
  CHECK_FALSE(ScaledWeight(Tensor::Vector<int32_t>({1, 2, 3}), {0}, three));
}

TEST_CASE("weights: one element that leaves the range stops the scaling") {
  struct Case {
    ElementType type;
    double value;
    double factor;
    bool fits;
  };
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  const Case cases[] = {{kFloat16, 128, 1.99, true},    {kFloat16, 128, 2, false},
                        {kFloat16, 256, 0.5, false},    {kFloat32, 1e19, 1.5, true},
                        {kFloat32, 1e19, 2, false},     {kFloat32, 2e19, 0.5, false},
                        {kFloat32, 1e-30, 1e-20, true}, {kFloat32, 1e-20, 1e-20, false},
                        {kFloat32, 1e-20, 0, true},     {kFloat32, kInfinity, 0, false},
                        {kFloat64, 1e154, 1.25, true},  {kFloat64, 1e154, 2, false},
                        {kFloat64, 2e154, 0.5, false}};
  for (const auto& [type, value, factor, fits] : cases) {
    for (const int64_t position : {0, 511, 1030, 40000}) {
      std::vector<double> values(std::max<int64_t>(position + 1, 1031));
      values[position] = value;
      const Tensor weight = Unaligned(Tensor::FromDoubles(type, {std::ssize(values)}, values));
      for (const InstructionSet set : InstructionSets()) {
        CAPTURE(value, factor, position, set);
        CHECK(kernels::ScaledWeightOn(weight, {}, {&factor, 1}, {1, set}).has_value() == fits);
      }
    }
  }
}

TEST_CASE("weights: a deferred weight is declined just where one in memory is") {
  constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
  const auto transposed = [](const Tensor& weight) {
    return Evaluate("Transpose", {weight}).value();
  };
  std::vector<double> values(211 * 201, 1);
  for (const double value : {0x1p-79, 0x1.fp29, 0x1p30, 0x1p40, 0x1p64, kNan}) {
    values.back() = value;
    const Tensor owned = Tensor::FromDoubles(kFloat32, {211, 201}, values);
    const Tensor deferred = transposed(Unaligned(owned));
    REQUIRE(Recipe::Of(deferred) != nullptr);
    for (const double factor : {0.0, 0x1p-50, 0x1.1p-30, 0x1.fp29, 0x1p35, kNan}) {
      CAPTURE(value, factor);
      CHECK(ScaledWeight(deferred, {}, {&factor, 1}) ==
            ScaledWeight(transposed(owned), {}, {&factor, 1}));
    }
  }
}

TEST_CASE("weights: no line of float16 is scaled to where it has few digits") {
  const auto scales = [](const std::vector<double>& values, const std::vector<double>& scale) {
    return kernels::ScaledWeightOn(Tensor::FromDoubles(kFloat16, {2, 2}, values), {0}, scale, {})
        .has_value();
  };
  CHECK(scales({1, 1e-4, 1e-4, 1}, {0.1, 0.1}));
  CHECK(scales({1, 1, 0, 0}, {0.1, 0.1}));
  CHECK(scales({1, 1e-6, 1, 1e-6}, {2, 2}));
  CHECK_FALSE(scales({1, 1, 1e-4, 1e-4}, {1, 0.1}));
  CHECK_FALSE(scales({1, 1e-4, 1, 1e-4}, {0.1, 0.1}));
  CHECK_FALSE(scales({1, 1, 1e-6, 1e-6}, {2, 2}));
}

Folding Fold(const OpName& op, const std::vector<Attribute>& inputs, Attributes attributes,
             int threads) {
  Folding folding(inputs, 1, {.bytes = 1 << 30, .work = 1 << 30, .threads = threads});
  Evaluate(op, kNewestOpset, attributes, folding);
  return folding;
}

void CheckThreads(const OpName& op, const std::vector<Attribute>& inputs,
                  Attributes attributes = {}) {
  INFO(op.name());
  const Folding alone = Fold(op, inputs, attributes, 1);
  REQUIRE(alone.outcome() == Folding::Outcome::kFolded);
  CHECK(Fold(op, inputs, attributes, 3).outputs()[0].AsTensor() == alone.outputs()[0].AsTensor());
}

TEST_CASE("weights: threads change no result") {
  const Tensor cube = RandomBits(kFloat32, {5, 263, 601});
  for (const Shape& permutation : {Shape{0, 2, 1}, {1, 0, 2}, {2, 0, 1}, {2, 1, 0}}) {
    CheckThreads("Transpose", {cube}, {{"perm", permutation}});
  }
  CheckThreads("Transpose", {RandomBits(kFloat64, {29, 31, 23, 19})});
  const auto list = [](int64_t value) { return Tensor::Vector<int64_t>({value}); };
  CheckThreads("Slice", {cube, list(-2), list(0), list(1), list(-1)});
  CheckThreads("Cast", {cube}, {{"to", static_cast<int64_t>(kFloat16)}});
  CheckThreads("Cast", {RandomBits(kInt8, {400001})}, {{"to", static_cast<int64_t>(kInt4)}});
  CheckThreads("Mul", {cube, RandomBits(kFloat32, {263, 1})});
  CheckThreads("Less", {cube, RandomBits(kFloat32, {5, 1, 601})});
  CheckThreads("Mean", {cube, RandomBits(kFloat32, {601}), Tensor::Scalar(1.0F)});
}

TEST_CASE("weights: a deferred tensor is like the one that is computed at once") {
  const Shape shape = {67, 9, 71};
  const std::vector<double> scale = RandomNumbers(9, 0.5, 2);
  for (const ElementType type : {kFloat16, kFloat32, kFloat64}) {
    Tensor eager = Tensor::FromDoubles(type, shape, RandomNumbers(*CountElements(shape), 1, 2));
    Tensor deferred = Unaligned(eager);
    for (int step = 0; step < 5; ++step) {
      CAPTURE(ToString(type), step);
      const Tensor before = deferred;
      for (Tensor* tensor : {&eager, &deferred}) {
        *tensor = step % 2 == 0 ? Evaluate("Transpose", {*tensor}).value()
                                : kernels::ScaledWeightOn(*tensor, {1}, scale, {}).value();
      }
      CHECK(Recipe::Of(eager) == nullptr);
      // A long chain is cut.
      CHECK((Recipe::Of(deferred) != nullptr) == (step < 3));
      CHECK(deferred.Hash() == eager.Hash());
      CHECK(deferred == eager);
      CHECK(deferred != before.Reshaped(deferred.shape()));
      CHECK(deferred.Reshaped({deferred.size()}) == eager.Reshaped({eager.size()}));
      if (step < 2) continue;
      CHECK((deferred.ToDoubles() == eager.ToDoubles()));
      CHECK(std::ranges::equal(deferred.aligned_bytes(), eager.bytes()));
    }
  }
}

TEST_CASE("weights: any part of a deferred tensor is that part of the whole") {
  const Shape shape = {5, 67, 3, 301};
  const std::vector<double> scale = RandomNumbers(5, 0.5, 2);
  const Tensor owned = Tensor::FromDoubles(kFloat32, shape, RandomNumbers(5 * 67 * 3 * 301, 1, 2));
  const Tensor view = Unaligned(owned);
  std::mt19937_64 random(shape.size());
  for (const Shape& order : {Shape{3, 2, 1, 0}, {0, 3, 1, 2}, {1, 0, 2, 3}, {2, 3, 0, 1}}) {
    const auto once = [&](const Tensor& tensor) {
      return Evaluate("Transpose", {tensor}, {{"perm", order}}).value();
    };
    const auto twice = [&](const Tensor& tensor) {
      return Evaluate("Transpose", {once(tensor)}, {{"perm", Shape{1, 3, 0, 2}}}).value();
    };
    const auto scaled = [&](const Tensor& tensor) {
      const size_t axis = std::ranges::find(order, 0) - order.begin();
      return kernels::ScaledWeightOn(once(tensor), {axis}, scale, {}).value();
    };
    for (const auto& make : {std::function<Tensor(const Tensor&)>(once), {twice}, {scaled}}) {
      const Tensor whole = make(owned);
      const Tensor deferred = make(view);
      REQUIRE(BestPartBytes(deferred) > 0);
      for (const size_t size : {1, 7, 5000, 100001, 900000}) {
        const size_t offset = random() % (whole.bytes().size() - size);
        CAPTURE(order, offset, size);
        std::vector<std::byte> part(size);
        REQUIRE(ReadPart(deferred, static_cast<int64_t>(offset), part).ok());
        CHECK(std::memcmp(part.data(), &whole.bytes()[offset], size) == 0);
      }
    }
  }
}

TEST_CASE("weights: deferred tensors that differ only in the middle are not equal") {
  std::vector<float> values(200 * 200);
  const auto transposed = [&] {
    return Evaluate("Transpose", {Unaligned(Tensor::Of({200, 200}, values))}).value();
  };
  const Tensor zeros = transposed();
  CHECK(transposed() == zeros);
  values[100 * 200 + 100] = 1;
  REQUIRE(transposed().Hash() == zeros.Hash());
  CHECK(transposed() != zeros);
}

TEST_CASE("weights: an undefined result is found on any thread") {
  std::vector<int64_t> divisors(400001, 1);
  divisors.back() = 0;
  const std::vector<Attribute> inputs = {Tensor::Scalar<int64_t>(1), Tensor::Vector(divisors)};
  const Folding folding = Fold("Div", inputs, {}, 3);
  CHECK(folding.outcome() == Folding::Outcome::kUndefined);
  CHECK(folding.reason() == "an integer is divided by zero");
}

}  // namespace
}  // namespace tenon::onnx

#include "tenon/ir/tensor.h"

#include <catch2/catch_test_macros.hpp>

#include <cmath>
#include <cstring>

#include "lib/core/ir/float_formats.h"
#include "tenon/ir/attribute.h"

namespace tenon {
namespace {

using enum ElementType;

TEST_CASE("Every number of each small float format encodes to itself, and ties go to even") {
  for (const ElementType type : {kFloat16, kBFloat16, kFloat8E4M3FN, kFloat8E4M3FNUZ, kFloat8E5M2,
                                 kFloat8E5M2FNUZ, kFloat4E2M1}) {
    int wrong = 0;
    for (uint32_t bits = 0; bits + 1 < 1U << BitWidth(type); ++bits) {
      const double value = DecodeFloat(type, bits);
      const double next = DecodeFloat(type, bits + 1);
      if (!std::isnan(value)) wrong += EncodeFloat(type, value) != bits;
      if (std::isfinite(next) && next > value && value > 0) {
        wrong += EncodeFloat(type, (value + next) / 2) != bits + bits % 2;
      }
    }
    INFO(ToString(type));
    CHECK(wrong == 0);
  }
}

TEST_CASE("Small floats overflow as their format says") {
  CHECK(EncodeFloat(kFloat16, 1.0) == 0x3c00);
  CHECK(std::isinf(DecodeFloat(kFloat16, EncodeFloat(kFloat16, 65520))));
  CHECK(std::isnan(DecodeFloat(kFloat8E4M3FN, EncodeFloat(kFloat8E4M3FN, 1000))));
  CHECK(DecodeFloat(kFloat8E4M3FN, EncodeFloat(kFloat8E4M3FN, 1000, /*saturate=*/true)) == 448);
  CHECK(DecodeFloat(kFloat8E8M0, EncodeFloat(kFloat8E8M0, 0.25)) == 0.25);
}

TEST_CASE("Narrow integers are packed") {
  const Tensor tensor = Tensor::FromInts(kInt4, {3}, Shape{-8, 7, -1});
  CHECK(tensor.bytes().size() == 2);
  CHECK(tensor.ToInts() == Shape{-8, 7, -1});
}

TEST_CASE("A view needs no alignment and copies nothing until it is read") {
  alignas(8) std::byte bytes[9] = {};
  const double value = 2.5;
  std::memcpy(bytes + 1, &value, 8);
  const Tensor view = Tensor::View(kFloat64, {1}, std::span(bytes).subspan(1), nullptr);
  CHECK(view.Reshaped({}).bytes().data() == bytes + 1);
  CHECK(view.data<double>()[0] == 2.5);
  CHECK(view == Tensor::Vector<double>({2.5}));
}

TEST_CASE("Tensors and attributes compare bit for bit") {
  CHECK_FALSE(Tensor::Scalar(0.0F) == Tensor::Scalar(-0.0F));
  CHECK(Attribute(std::nan("")) == Attribute(std::nan("")));
  CHECK_FALSE(Attribute(1) == Attribute(true));
  CHECK(Attribute(Shape{1, 2}).Hash() == Attribute(Shape{1, 2}).Hash());
}

TEST_CASE("Sizes that overflow and reads of the wrong kind are refused") {
  CHECK_FALSE(CountBytes(kFloat32, Shape{int64_t{1} << 31, int64_t{1} << 31}));
  CHECK(CountElements(Shape{int64_t{1} << 62, 4, 0}) == 0);
  CHECK_THROWS_AS(Tensor::Allocate(kFloat32, {-1}), IrError);
  CHECK_THROWS_AS(Tensor::Scalar(1.0F).data<int64_t>(), IrError);
  CHECK_THROWS_AS(Tensor::Scalar(1.0F).DoubleAt(1), IrError);
  CHECK_THROWS_AS(Tensor::FromDoubles(kInt64, {}, std::vector{std::nan("")}), IrError);
  CHECK_THROWS_AS(Attribute(1).AsString(), IrError);
}

TEST_CASE("A tensor outlives the attribute or the tensor that it came from") {
  for (const size_t size : {2, 200}) {
    const std::vector<float> values(size, 3);
    Attribute attribute = Tensor::Vector(values);
    const Tensor& borrowed = attribute.AsTensor();
    Tensor assigned;
    assigned = borrowed;
    const Tensor reshaped = Tensor::Vector(values).Reshaped({1, std::ssize(values)});
    attribute = {};
    CHECK(assigned == Tensor::Vector(values));
    CHECK(reshaped.Reshaped({std::ssize(values)}) == assigned);
  }
}

}  // namespace
}  // namespace tenon

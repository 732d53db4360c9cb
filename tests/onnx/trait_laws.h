#pragma once

// What each trait promises, checked on what an operator computes.

#include <catch2/catch_test_macros.hpp>

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <vector>

#include "tenon/ir/tensor.h"
#include "tenon/ir/traits.h"

namespace tenon::trait_laws {

// The first output, from the data inputs.
using Compute = std::function<Tensor(const std::vector<Tensor>&)>;

// Small numbers of both signs that follow no order. Integers are positive, and bools mixed.
inline Tensor Drawn(ElementType type, const Shape& shape, int seed) {
  std::vector<double> values(*CountElements(shape));
  for (size_t i = 0; i < values.size(); ++i) {
    const int number = static_cast<int>((i + 1) * (i + 3 + seed) * 7 % 23);
    values[i] = IsFloat(type)                ? (number - 8) / 8.0
                : type == ElementType::kBool ? number % 2
                                             : 1 + number % 5;
  }
  return Tensor::FromDoubles(type, shape, values);
}

// Vectorized and scalar code may round otherwise.
inline bool IsSame(double a, double b) {
  return a == b || (std::isnan(a) && std::isnan(b)) || std::abs(a - b) <= 1e-6 * std::abs(a);
}

// The input `full` has the result's shape, and the others are rows.
inline void CheckPositions(const Compute& compute, const std::vector<ElementType>& types,
                           size_t full) {
  std::vector<Tensor> inputs;
  inputs.reserve(types.size());
  for (size_t i = 0; i < types.size(); ++i) {
    inputs.push_back(Drawn(types[i], i == full ? Shape{2, 3} : Shape{3}, static_cast<int>(i)));
  }
  const Tensor whole = compute(inputs);
  REQUIRE(whole.shape() == Shape{2, 3});
  for (const int64_t position : {0, 2, 4}) {
    std::vector<Tensor> elements;
    for (const Tensor& input : inputs) {
      const double element[] = {input.DoubleAt(position % input.size())};
      elements.push_back(Tensor::FromDoubles(input.element_type(), {1}, element));
    }
    CHECK(IsSame(whole.DoubleAt(position), compute(elements).DoubleAt(0)));
  }
}

// Numbering the elements shows where each goes, and any others must go the same way.
inline void CheckMovement(const Compute& compute, const Shape& shape, bool keeps_order) {
  std::vector<double> numbers(*CountElements(shape));
  std::iota(numbers.begin(), numbers.end(), 1);
  const std::vector<double> origins =
      compute({Tensor::FromDoubles(ElementType::kFloat32, shape, numbers)}).ToDoubles();
  REQUIRE(!origins.empty());
  if (keeps_order) CHECK(origins == numbers);
  const Tensor data = Drawn(ElementType::kFloat32, shape, 0);
  std::vector<double> expected;
  expected.reserve(origins.size());
  for (const double origin : origins)
    expected.push_back(data.DoubleAt(static_cast<int64_t>(origin) - 1));
  CHECK(compute({data}).ToDoubles() == expected);
}

// `compute` must reduce the last of three axes.
inline void CheckReduction(const Compute& compute, bool keeps_dims) {
  const Tensor data = Drawn(ElementType::kFloat32, {2, 2, 3}, 0);
  const Tensor whole = compute({data});
  REQUIRE(whole.shape() == (keeps_dims ? Shape{2, 2, 1} : Shape{2, 2}));
  const std::vector<double> all = data.ToDoubles();
  for (size_t row = 0; row < 4; ++row) {
    const Tensor alone =
        Tensor::FromDoubles(ElementType::kFloat32, {1, 1, 3}, std::span(all).subspan(3 * row, 3));
    CHECK(IsSame(whole.DoubleAt(row), compute({alone}).DoubleAt(0)));
  }
}

}  // namespace tenon::trait_laws

// Chains of small changes to a large tensor, against the same on rows of numbers.

#include <catch2/catch_test_macros.hpp>

#include <deque>
#include <numeric>
#include <random>

#include "lib/core/ir/deferred_tensor.h"
#include "tenon/onnx/evaluate.h"
#include "tenon/onnx/op_names.h"

namespace tenon::onnx {
namespace {

constexpr int64_t kRowLength = 128;

// Each row holds one number throughout.
Tensor TableOf(const std::deque<int32_t>& rows) {
  return Tensor::Build<int32_t>({std::ssize(rows), kRowLength}, [&](std::span<int32_t> out) {
    for (size_t i = 0; i < rows.size(); ++i) std::fill_n(&out[i * kRowLength], kRowLength, rows[i]);
  });
}

std::optional<Tensor> Scattered(const Tensor& table, const Shape& places,
                                const std::deque<int32_t>& rows) {
  return Evaluate(kScatterND, {table, Tensor::Of({std::ssize(places), 1}, places), TableOf(rows)});
}

TEST_CASE("Amendments in any order give the table that copying gives", "[onnx][kernels]") {
  std::mt19937 random(0);  // NOLINT(bugprone-random-generator-seed): a fixed sequence
  std::deque<int32_t> rows(200);
  Tensor table = TableOf(rows);
  std::vector<std::pair<Tensor, std::deque<int32_t>>> history;
  for (int32_t step = 1; step < 300; ++step) {
    if (step / 10 % 2 == 0) {
      const auto place = static_cast<int64_t>(random() % 8);
      table = Scattered(table, {place, -1}, {step, -step}).value();
      rows[place] = step;
      rows.back() = -step;
    } else {
      table =
          Evaluate(kConcat, {TableOf({step}), TableOf({1}), table, TableOf({2}), TableOf({-step})},
                   {{"axis", 0}})
              .value();
      rows.insert(rows.begin(), {step, 1});
      rows.insert(rows.end(), {2, -step});
    }
    if (random() % 16 == 0) CHECK(table.IntAt(0) == rows[0]);
    if (random() % 4 == 0) history.emplace_back(table, rows);
  }
  CHECK(std::ranges::count_if(history, [](const auto& then) { return Recipe::Of(then.first); }) >
        40);
  for (const auto& [tensor, rows_then] : history) {
    const Tensor expected = TableOf(rows_then);
    CHECK(tensor.Hash() == expected.Hash());
    CHECK((tensor == expected));
  }
}

TEST_CASE("A list of joins ends where the axis or the shape changes", "[onnx][kernels]") {
  const auto join = [](const Tensor& a, const Tensor& b, int64_t axis) {
    return Evaluate(kConcat, {a, b}, {{"axis", axis}}).value();
  };
  std::deque<int32_t> rows(255);
  std::iota(rows.begin(), rows.end(), 0);
  const Tensor deferred = join(TableOf(rows), TableOf({255}), 0);
  rows.push_back(255);
  const Tensor columns = TableOf({7, 8}).Reshaped({256, 1});
  CHECK((join(deferred, columns, 1) == join(TableOf(rows), columns, 1)));
  const Tensor other = join(join(TableOf(rows), TableOf({1, 2}), 0).Reshaped({129, 256}),
                            TableOf({3, 4}).Reshaped({1, 256}), 0);
  rows.insert(rows.end(), {1, 2, 3, 4});
  CHECK((other == TableOf(rows).Reshaped({130, 256})));
}

TEST_CASE("Two writes to one place are not deferred past their check", "[onnx][kernels]") {
  const Tensor table = TableOf(std::deque<int32_t>(200));
  CHECK_FALSE(Scattered(table, {3, 3}, {1, 2}));
  CHECK_FALSE(Scattered(table, {200}, {1}));
  CHECK(Scattered(table, {3, 3}, {1, 1})->IntAt(3 * kRowLength) == 1);
}

}  // namespace
}  // namespace tenon::onnx

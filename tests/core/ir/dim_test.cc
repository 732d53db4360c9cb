#include "tenon/ir/dim.h"

#include <catch2/catch_test_macros.hpp>

#include <functional>
#include <limits>
#include <random>

#include "tenon/ir/context.h"

namespace tenon {
namespace {

TEST_CASE("Equal polynomials are one size") {
  Context context;
  const Dim a = context.Symbol("a");
  const Dim b = context.Symbol("b");
  CHECK((a + b) * (a - b) == a * a - b * b);
  CHECK(a + 1 - a == 1);
  CHECK(ToString(b * 2 * a - 3 + a) == "2*a*b+a-3");
  CHECK(ExactDiv(a * b * 128, b * 32) == a * 4);
  CHECK(ExactDiv(a * a - 1, a + 1) == a - 1);
  CHECK_FALSE(ExactDiv(a + 1, 2));
  CHECK(FloorDiv(a * 4 + 6, 2) == a * 2 + 3);
  CHECK(FloorDiv(FloorDiv(a, 2), 2) == FloorDiv(a, 4));
  CHECK(Min(a, a + 1) == a);
  CHECK(Max(a, 0) == a);
  CHECK(Min(a, std::numeric_limits<int64_t>::max()) == a);
  CHECK(Min(Min(a, b), a) == Min(b, a));
  CHECK(Broadcast(a, Broadcast(b, a)) == Broadcast(a, b));
  CHECK(Broadcast(a, 1) == a);
  CHECK(Broadcast(a, 5) == 5);
}

TEST_CASE("What is not known is never a number") {
  CHECK(Dim() != Dim());
  CHECK_THROWS_AS(Dim().number(), IrError);
  CHECK(FloorDiv(0, 0).is_unknown());
  CHECK((Dim(std::numeric_limits<int64_t>::max()) + 1).is_unknown());
  CHECK(FloorDiv(std::numeric_limits<int64_t>::min(), -1).is_unknown());
  CHECK(Broadcast(2, 3).is_unknown());
  CHECK_FALSE(ProvablyLessEqual(Dim(), Dim()));
}

TEST_CASE("An expression that keeps growing becomes unknown") {
  Context context;
  Dim size = 1;
  for (int i = 0; i < 40; ++i) size = size * (context.Symbol("s" + std::to_string(i)) + 1);
  CHECK(size.is_unknown());
}

// A size, and what it is for given values of a, b and c if that is defined.
struct Sample {
  Dim dim;
  std::function<std::optional<int64_t>(const int64_t*)> value;
};

std::optional<int64_t> Compute(unsigned op, int64_t x, int64_t y) {
  if (op == 3 && y == 0) return std::nullopt;
  if (op == 6 && (x < 0 || y < 0 || (x != y && x != 1 && y != 1))) return std::nullopt;
  const int64_t floor = y == 0 ? 0 : x / y - (x % y != 0 && (x < 0) != (y < 0) ? 1 : 0);
  const int64_t all[] = {x + y,          x - y,          x * y,         floor,
                         std::min(x, y), std::max(x, y), x == 1 ? y : x};
  return all[op];
}

Sample Draw(Context& context, std::mt19937& random, int depth) {
  if (depth == 0 || random() % 5 == 0) {
    const int pick = static_cast<int>(random() % 9);
    if (pick >= 3) return {pick - 4, [pick](const int64_t*) { return pick - 4; }};
    return {context.Symbol(std::string(1, static_cast<char>('a' + pick))),
            [pick](const int64_t* symbols) { return symbols[pick]; }};
  }
  const Sample x = Draw(context, random, depth - 1);
  const Sample y = Draw(context, random, depth - 1);
  const auto op = static_cast<unsigned>(random() % 7);
  const Dim all[] = {x.dim + y.dim,          x.dim - y.dim,     x.dim * y.dim,
                     FloorDiv(x.dim, y.dim), Min(x.dim, y.dim), Max(x.dim, y.dim),
                     Broadcast(x.dim, y.dim)};
  return {all[op], [=](const int64_t* symbols) {
            const std::optional<int64_t> left = x.value(symbols);
            const std::optional<int64_t> right = y.value(symbols);
            return left && right ? Compute(op, *left, *right) : std::nullopt;
          }};
}

TEST_CASE("Simplifying, bounding and comparing sizes agree with arithmetic") {
  Context context;
  std::mt19937 random(7);  // NOLINT(bugprone-random-generator-seed): a test must repeat
  int compared = 0;
  for (int round = 0; round < 1500; ++round) {
    const Sample x = Draw(context, random, 3);
    const Sample y = Draw(context, random, 2);
    const std::string text = ToString(x.dim);
    INFO(text << " and " << ToString(y.dim));
    std::string_view rest = text;
    REQUIRE(ConsumeDim(context, rest)->IsSameAs(x.dim));
    const bool less_equal = ProvablyLessEqual(x.dim, y.dim);
    const bool different = ProvablyDifferent(x.dim, y.dim);
    for (int trial = 0; trial < 8; ++trial) {
      int64_t symbols[3];
      for (int64_t& symbol : symbols) symbol = static_cast<int64_t>(random() % (trial + 2));
      const std::optional<int64_t> left = x.value(symbols);
      const std::optional<int64_t> right = y.value(symbols);
      if (!left || !right || x.dim.is_unknown()) continue;
      ++compared;
      const Dim substituted =
          Substitute(x.dim, [&](std::string_view name) { return symbols[name[0] - 'a']; });
      REQUIRE(
          (substituted == *left && x.dim.lower_bound() <= *left && *left <= x.dim.upper_bound()));
      REQUIRE(((!less_equal || *left <= *right) && (!different || *left != *right)));
    }
  }
  CHECK(compared > 3000);
}

}  // namespace
}  // namespace tenon

#include "lib/core/support/parallel.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <algorithm>
#include <set>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

namespace tenon {
namespace {

constexpr int64_t kLargeItem = int64_t{1} << 30;

TEST_CASE("Threads visit each item once", "[parallel]") {
  for (const int threads : {1, 2, 3, 8}) {
    for (const int64_t count : {0, 1, 2, 7, 100}) {
      std::vector<int> visits(count);
      ParallelFor(threads, count, kLargeItem, [&](int64_t begin, int64_t end) {
        for (int64_t i = begin; i < end; ++i) ++visits.at(i);
      });
      CHECK(std::ranges::count(visits, 1) == count);
    }
  }
}

TEST_CASE("Work leaves the caller's thread only if that is allowed and worth it", "[parallel]") {
  const auto threads_used = [](int threads, int64_t bytes_per_item) {
    std::vector<std::thread::id> ids(100);
    ParallelFor(threads, std::ssize(ids), bytes_per_item, [&](int64_t begin, int64_t end) {
      std::fill(ids.begin() + begin, ids.begin() + end, std::this_thread::get_id());
    });
    CHECK(ids[0] == std::this_thread::get_id());
    return std::set(ids.begin(), ids.end()).size();
  };
  CHECK(threads_used(1, kLargeItem) == 1);
  CHECK(threads_used(4, 8) == 1);
  CHECK(threads_used(2, kLargeItem) == 2);
}

TEST_CASE("The earliest failure is the one that threads pass on", "[parallel]") {
  for (const int64_t first_bad : {0, 30, 99}) {
    const auto body = [&](int64_t begin, int64_t end) {
      if (end > first_bad) throw std::runtime_error(std::to_string(std::max(begin, first_bad)));
    };
    CHECK_THROWS_WITH(ParallelFor(4, 100, kLargeItem, body), std::to_string(first_bad));
  }
}

}  // namespace
}  // namespace tenon

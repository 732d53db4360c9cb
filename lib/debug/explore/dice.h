#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <iterator>
#include <random>

namespace tenon::debug::explore {

// Gives the same choices with every standard library. Throw once in an expression, since compilers
// evaluate arguments in different orders.
class Dice {
 public:
  explicit Dice(uint64_t seed) : engine_(seed) {}

  uint64_t Next() { return engine_(); }
  size_t Below(size_t count) { return engine_() % count; }
  // Both ends are included.
  int64_t Between(int64_t low, int64_t high) {
    return low + static_cast<int64_t>(Below(high - low + 1));
  }
  bool OneIn(size_t count) { return Below(count) == 0; }
  // In [0, 1).
  double Fraction() { return static_cast<double>(engine_() >> 11) * 0x1p-53; }

  template <class Items>
  auto Pick(const Items& items) {
    return items[Below(std::size(items))];
  }
  template <class Item>
  Item Pick(std::initializer_list<Item> items) {
    return std::data(items)[Below(items.size())];
  }

 private:
  std::mt19937_64 engine_;
};

}  // namespace tenon::debug::explore

#pragma once

// Changes that keep a file well-formed. Changing bytes rarely gets past a reader, and most of the
// code lies behind it.

#include <cstdint>
#include <iterator>
#include <random>
#include <string>
#include <string_view>

namespace tenon::fuzz {

using Random = std::minstd_rand;

// Changes `input` in one place, perhaps with a part of `donor`, which may be `input` itself.
using Mutator = std::string (*)(std::string_view input, std::string_view donor, Random& random);

// Replaces a token by one of its kind, or adds or drops a line or an item of a list. What follows a
// zero byte stays.
std::string MutateText(std::string_view input, std::string_view donor, Random& random);
// MutateText on the header of a safetensors file.
std::string MutateSafetensors(std::string_view input, std::string_view donor, Random& random);
// Changes, adds or drops a field at any depth of a protobuf message.
std::string MutateMessage(std::string_view input, std::string_view donor, Random& random);

// `items` must not be empty.
template <class Items>
auto& Pick(Items& items, Random& random) {
  return items[random() % std::size(items)];
}

// Mostly a small number, and otherwise one at the edge of a range.
inline int64_t OddInteger(Random& random) {
  constexpr int64_t kEdges[] = {
      64,        255,           257,       65536,         INT32_MAX,        INT32_MIN,
      INT64_MAX, INT64_MAX - 1, INT64_MIN, INT64_MIN + 1, int64_t{1} << 32, int64_t{1} << 62};
  if (random() % 4 == 0) return Pick(kEdges, random);
  return random() % 4 == 0 ? static_cast<int64_t>(random() % 30)
                           : static_cast<int64_t>(random() % 8) - 3;
}

}  // namespace tenon::fuzz

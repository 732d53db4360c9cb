#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "lib/core/ir/change_feed.h"

namespace tenon::detail {

[[gnu::always_inline]] inline bool MayHoldFloats(const Value* value) {
  if (value == nullptr) return false;
  const ElementType element = value->type().element_type();
  return !value->type().is_tensor() || !(IsInteger(element) || element == ElementType::kBool);
}

// Knows whether a module is smooth: no use of a float minds a deviation for its own sake, as a step
// or a divisor does. No value is sensitive then, which shows without solving for any. It follows
// the module's edits until it first has to say no.
class Smoothness {
 public:
  explicit Smoothness(const Module& module);

  // False may also mean that following the edits has come to cost too much.
  bool Holds();

 private:
  bool IsSmooth(const Block& block);
  static bool IsSmooth(const Node& node);
  bool StaysSmooth(const ChangeFeed::Change& change);

  std::optional<ChangeFeed> feed_;
  std::vector<ChangeFeed::Change> changes_;
  // How many operands of wide nodes may still be looked at again.
  int64_t allowance_ = 0;
};

}  // namespace tenon::detail

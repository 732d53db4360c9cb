#pragma once

#include <absl/container/inlined_vector.h>
#include <absl/functional/function_ref.h>

#include <string>
#include <vector>

#include "tenon/rewrite/rule.h"

namespace tenon {

struct detail::PatternNode {
  enum class Kind : uint8_t { kAny, kConstant, kOp, kMaybe, kRest, kAnyOf };

  Kind kind = Kind::kAny;
  // `op` points into the text, which copies of this node share.
  OpName op;
  std::shared_ptr<const std::string> op_text;
  std::vector<Pattern> children;
  std::vector<std::string> variables;
  bool one_use = false;
  std::vector<std::function<bool(const Value&)>> guards;
};

// The operators that a rule's pattern can have at its root; empty if it is no such pattern.
std::vector<OpName> RootOperators(const Pattern& pattern);

// Calls `accept` with each way in which the pattern matches at `root`, until it returns true.
bool ForEachMatch(const Pattern& pattern, Node& root,
                  absl::FunctionRef<bool(std::span<const detail::Binding>)> accept);

}  // namespace tenon

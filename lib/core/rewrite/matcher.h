#pragma once

#include <absl/functional/function_ref.h>

#include <optional>
#include <span>
#include <string>

#include "lib/core/rewrite/pattern_node.h"
#include "tenon/rewrite/rule.h"

namespace tenon {

class UserSearch;
class Watches;

// One way in which a pattern matches.
struct WholeMatch {
  std::span<Node* const> roots;
  std::span<const detail::Binding> bindings;
  // Which output of the first root the pattern describes.
  size_t output = 0;
  // The nodes that UsedBy found.
  std::span<Node* const> users;
};

using MatchVisitor = absl::FunctionRef<bool(const WholeMatch&)>;

// These call `accept` with each way in which the pattern matches at `root`, until it returns true.
// The first takes only a plain pattern. `watches` may be null.
bool ForEachPlainMatch(const Pattern& pattern, Node& root, MatchVisitor accept);
bool ForEachMatch(const Pattern& pattern, Node& root, UserSearch& search, Watches* watches,
                  MatchVisitor accept);

// Where the attempt that came furthest failed.
struct Mismatch {
  // How many parts of the pattern had matched.
  int progress = -1;
  // The node that it was looking at.
  const Node* node = nullptr;
  // In the pattern's terms, and in the graph's.
  std::string expected;
  std::string found;
  // The line that asks for it, if that is known.
  Caller where;
};

// Nothing if the pattern matches.
std::optional<Mismatch> FindMismatch(const Pattern& pattern, Node& root, UserSearch& search);

}  // namespace tenon

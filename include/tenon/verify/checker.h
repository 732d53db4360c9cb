#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace tenon {

class Graph;
class Node;
class Value;

/// One broken invariant. It points into the graph, so it is valid only while the module lives.
struct Violation {
  /// The stable name, such as "shape". It becomes the diagnostic's code.
  std::string invariant;
  /// What is wrong, in the graph's terms.
  std::string message;
  /// Where it shows. A block or graph appears as its boundary.
  const Node* node = nullptr;
  /// The values involved. The diagnostic says where each was made, and their edits share the blame.
  std::vector<const Value*> values;
  /// Further lines for the diagnostic.
  std::vector<std::string> notes;

  /// These add a value or a note, and chain: `checker.Fail("...").About(value)`.
  Violation& About(const Value& value);
  Violation& Note(std::string note);
};

/// Collects what a check finds.
class Checker {
 public:
  /// Reports the node being checked, under the name of the invariant being checked: "operator" in
  /// an OpDef's `verify`.
  Violation& Fail(std::string message);
  /// The same under another invariant's name.
  Violation& Fail(std::string_view invariant, std::string message);
  /// Reports another node: for checks of a whole graph.
  Violation& FailAt(const Node& node, std::string message);

  /// Says what the following calls to Fail are about.
  void Begin(const Node& node, std::string_view invariant) {
    node_ = &node;
    invariant_ = invariant;
  }
  /// What was reported so far. A later report can move them.
  const std::vector<Violation>& violations() const { return violations_; }
  /// The same, and forgets them.
  std::vector<Violation> Take() { return std::exchange(violations_, {}); }

 private:
  const Node* node_ = nullptr;
  std::string_view invariant_;
  std::vector<Violation> violations_;
};

/// A named property of graphs. A pass can need it, promise it or repair it.
struct Invariant {
  /// How passes and diagnostics call it.
  std::string name;
  /// One line for `tenon passes`.
  std::string summary;
  /// Checks one node, boundaries included. It may read what an OpDef's hooks may.
  std::function<void(const Node&, Checker&)> check_node;
  /// Checks a whole graph; costs a full look after each pass that changed anything.
  std::function<void(const Graph&, Checker&)> check_graph;
  /// Holds for the input and after every pass. Otherwise only where a pass names it.
  bool always = false;
};

}  // namespace tenon

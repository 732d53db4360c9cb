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
  std::string invariant;
  std::string message;
  /// Where it shows. A block or graph appears as its boundary.
  const Node* node = nullptr;
  /// The values involved. The diagnostic says where each was made, and their edits share the blame.
  std::vector<const Value*> values;
  std::vector<std::string> notes;

  Violation& About(const Value& value) {
    values.push_back(&value);
    return *this;
  }
  Violation& Note(std::string note) {
    notes.push_back(std::move(note));
    return *this;
  }
};

/// Collects what a check finds.
class Checker {
 public:
  /// Reports the node being checked, under the name of the invariant being checked: "operator" in
  /// an OpDef's `verify`.
  Violation& Fail(std::string message) { return Fail(invariant_, std::move(message)); }
  Violation& Fail(std::string_view invariant, std::string message);
  /// Reports another node: for checks of a whole graph.
  Violation& FailAt(const Node& node, std::string message);

  /// Says what the following calls to Fail are about.
  void Begin(const Node& node, std::string_view invariant) {
    node_ = &node;
    invariant_ = invariant;
  }
  const std::vector<Violation>& violations() const { return violations_; }
  std::vector<Violation> Take() { return std::exchange(violations_, {}); }

 private:
  const Node* node_ = nullptr;
  std::string_view invariant_;
  std::vector<Violation> violations_;
};

/// A named property of graphs. A pass can need it, promise it or repair it.
struct Invariant {
  std::string name;
  std::string summary;
  /// Checks one node, boundaries included. It may read what an OpDef's hooks may.
  std::function<void(const Node&, Checker&)> check_node;
  /// Checks a whole graph; costs a full look after each pass that changed anything.
  std::function<void(const Graph&, Checker&)> check_graph;
  /// Holds for the input and after every pass. Otherwise only where a pass names it.
  bool always = false;
};

}  // namespace tenon

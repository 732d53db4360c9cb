#pragma once

// Patterns with one root share their tests. The tree has a branch for each operator that is met at
// each place, and a branch knows which patterns can take that operator there:
//
//   Add --+-- operand 0 --+-- Mul ---- operand 1 ---- Constant: {a}
//         |               +-- Neg: {b}
//         +-- operand 1: asked by none
//
// It grows as nodes are asked about, and so never holds more than the graph calls for.

#include <array>
#include <cstdint>
#include <memory>
#include <vector>

#include "lib/core/rewrite/pattern_node.h"

namespace tenon {

class PatternTree {
 public:
  // A bit for each pattern, in the order of adding.
  using Set = uint64_t;
  static constexpr size_t kMostPatterns = 64;

  // Call it before Candidates.
  void Add(const detail::PatternNode& pattern);
  size_t size() const { return size_; }
  Set all() const { return ~Set{0} >> (kMostPatterns - size_); }

  // The patterns that may match at the node, going by operators alone.
  Set Candidates(const Node& root) { return root_.open | Fit(root_, root, all() & ~root_.open); }

 private:
  struct Test {
    Set bit;
    const detail::PatternNode* pattern;
  };
  struct Branch;
  struct Place {
    // Those of one bit are alternatives.
    std::vector<Test> tests;
    // The patterns that take anything here.
    Set open = 0;
    int depth = 0;
    // By Editor::OperatorIndex.
    std::vector<std::unique_ptr<Branch>> branches;
  };
  struct Branch {
    // The patterns that take the operator whatever its operands, and those that ask more.
    Set taken = 0;
    Set narrowed = 0;
    // For each small number of operands, those for which it is enough.
    std::array<Set, 5> by_count = {};
    bool is_commutative = false;
    std::vector<Place> operands;
  };

  static void Sort(Test test, const Node& node, Branch& branch, std::vector<Test>& deeper);
  static Branch& Grow(Place& place, const Node& node);
  static Set Fit(Place& place, const Node& node, Set wanted);
  static Set FitOperands(Branch& branch, const Node& node, bool swapped, Set wanted);

  Place root_;
  size_t size_ = 0;
};

}  // namespace tenon

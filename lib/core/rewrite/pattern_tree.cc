#include "lib/core/rewrite/pattern_tree.h"

#include <algorithm>

#include "lib/core/ir/editor.h"

namespace tenon {
namespace {

// Each level of commutative operators doubles the paths, and few attempts get this far.
constexpr int kDeepestPlace = 4;

bool TakesAnything(const Pattern& pattern) {
  using Kind = detail::PatternNode::Kind;
  return PartOf(pattern).kind == Kind::kAny || PartOf(pattern).kind == Kind::kRest;
}

size_t FewestOperands(const detail::PatternNode& op) {
  using Kind = detail::PatternNode::Kind;
  size_t count = op.children.size();
  while (count > 0 && (PartOf(op.children[count - 1]).kind == Kind::kRest ||
                       PartOf(op.children[count - 1]).kind == Kind::kMaybe)) {
    --count;
  }
  return count;
}

}  // namespace

void PatternTree::Add(const detail::PatternNode& pattern) {
  const Set bit = Set{1} << size_++;
  // Even an attempt that fails must be made of any other, since it leaves watches.
  if (pattern.is_plain) {
    root_.tests.push_back({bit, &pattern});
  } else {
    root_.open |= bit;
  }
}

void PatternTree::Sort(Test test, const Node& node, Branch& branch, std::vector<Test>& deeper) {
  using Kind = detail::PatternNode::Kind;
  const detail::PatternNode& pattern = *test.pattern;
  const auto admit_from = [&](size_t count) {
    for (; count < branch.by_count.size(); ++count) branch.by_count[count] |= test.bit;
  };
  if (pattern.kind == Kind::kMaybe || pattern.kind == Kind::kAnyOf) {
    for (const Pattern& child : pattern.children) {
      Sort({test.bit, &PartOf(child)}, node, branch, deeper);
    }
  } else if (pattern.kind != Kind::kOp) {
    if (pattern.kind != Kind::kConstant || node.def().role == Role::kConstant) {
      branch.taken |= test.bit;
      admit_from(0);
    }
  } else if (HasOperatorOf(pattern, node)) {
    admit_from(FewestOperands(pattern));
    if (std::ranges::all_of(pattern.children, TakesAnything)) {
      branch.taken |= test.bit;
    } else {
      deeper.push_back(test);
    }
  }
}

[[gnu::noinline]] PatternTree::Branch& PatternTree::Grow(Place& place, const Node& node) {
  auto branch = std::make_unique<Branch>(Branch{.is_commutative = node.def().commutative});
  std::vector<Test> deeper;
  for (const Test test : place.tests) Sort(test, node, *branch, deeper);
  size_t operands = 0;
  for (const auto [bit, pattern] : deeper) {
    (place.depth < kDeepestPlace ? branch->narrowed : branch->taken) |= bit;
    operands = std::max(operands, pattern->children.size());
  }
  branch->narrowed &= ~branch->taken;
  for (size_t i = 0; i < operands && branch->narrowed != 0; ++i) {
    Place& operand = branch->operands.emplace_back();
    operand.depth = place.depth + 1;
    for (const auto [bit, pattern] : deeper) {
      if (i < pattern->children.size() && !TakesAnything(pattern->children[i])) {
        operand.tests.push_back({bit, &PartOf(pattern->children[i])});
      } else {
        operand.open |= bit;
      }
    }
  }
  const size_t index = detail::Editor::OperatorIndex(node);
  if (index >= place.branches.size()) place.branches.resize(index + 1);
  place.branches[index] = std::move(branch);
  return *place.branches[index];
}

[[gnu::always_inline]] inline PatternTree::Set PatternTree::FitOperands(Branch& branch,
                                                                        const Node& node,
                                                                        bool swapped, Set wanted) {
  const size_t count = std::min(branch.operands.size(), node.num_inputs());
  for (size_t i = 0; i < count && wanted != 0; ++i) {
    Place& place = branch.operands[i];
    const Set asking = wanted & ~place.open;
    if (asking == 0) continue;
    // What an absent operand allows is left to the matcher.
    if (const Value* operand = detail::Editor::Input(node, swapped ? 1 - i : i)) {
      wanted = (wanted & place.open) | Fit(place, detail::Editor::Owner(*operand), asking);
    }
  }
  return wanted;
}

PatternTree::Set PatternTree::Fit(Place& place, const Node& node, Set wanted) {
  const size_t index = detail::Editor::OperatorIndex(node);
  Branch& branch = index < place.branches.size() && place.branches[index] != nullptr
                       ? *place.branches[index]
                       : Grow(place, node);
  if (node.num_inputs() < branch.by_count.size()) wanted &= branch.by_count[node.num_inputs()];
  const Set asking = wanted & branch.narrowed;
  Set fit = wanted & branch.taken;
  if (asking == 0) return fit;
  fit |= FitOperands(branch, node, /*swapped=*/false, asking);
  if (branch.is_commutative && node.num_inputs() == 2) {
    fit |= FitOperands(branch, node, /*swapped=*/true, asking & ~fit);
  }
  return fit;
}

}  // namespace tenon

// A pattern that is not plain, or whose failure is to be explained, is matched in three stages:
//
//   1. the tree of a root's operands
//   2. the users that it asked for with UsedBy, and then the next root of an AllOf
//   3. OnlyUsedBy, once every variable is bound that can be

#include "lib/core/rewrite/matcher.h"

#include <absl/container/flat_hash_set.h>
#include <absl/container/inlined_vector.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "lib/core/ir/editor.h"
#include "lib/core/rewrite/mismatch_text.h"
#include "lib/core/rewrite/user_search.h"
#include "lib/core/rewrite/watches.h"

namespace tenon {
namespace {

using detail::PatternNode;
using Kind = PatternNode::Kind;
// What remains to be matched. Passing it along lets a later failure try an earlier choice again.
using Then = absl::FunctionRef<bool()>;

// A test of a value's users that waits for its stage.
struct UserQuestion {
  const PatternNode::UserTest* test;
  Value* value;
  // The node through which the pattern came to the value, or null.
  const Node* reader;
  Node* answer = nullptr;
};

struct SearchState {
  UserSearch* search = nullptr;
  Watches* watches = nullptr;
  Mismatch* mismatch = nullptr;
  absl::InlinedVector<Node*, 4> roots;
  absl::InlinedVector<Node*, 4> users;
  std::vector<UserQuestion> questions;
  // Those before it have had stage 2.
  size_t next_question = 0;
  size_t output = 0;
  int progress = 0;
};

// Files often hold a float in 32 bits, where the pattern's literal has 64.
bool EqualsLiteral(const Attribute& actual, const Attribute& literal) {
  return actual == literal ||
         (literal.kind() == AttributeKind::kFloat &&
          std::abs(literal.AsFloat()) <= std::numeric_limits<float>::max() &&
          actual == Attribute(static_cast<double>(static_cast<float>(literal.AsFloat()))));
}

class Matcher {
 public:
  // `node` is given for a root or a user, which may have no output, and `reader` for an operand.
  bool MatchValue(const PatternNode& pattern, Value* value, Node* node, const Node* reader,
                  Then then) {
    const auto other_value = [&] { return mismatch::OtherValue(pattern, value); };
    if (value == nullptr && node == nullptr) {
      return pattern.kind == Kind::kMaybe ? then() : Fail(reader, other_value);
    }
    Watch(pattern, value, node);
    if (pattern.kind == Kind::kOp) {
      if (node == nullptr) node = value->producer();
      if (node == nullptr || !HasOperatorOf(pattern, *node) || !IsOutputOf(pattern, value) ||
          (pattern.traits != Trait::kNone && !HasTrait(*node, pattern.traits))) {
        return Fail(reader != nullptr ? reader : node, other_value);
      }
      if (IsOpaqueTo(pattern, *node)) {
        return Fail(node, [&] { return mismatch::Opaque(pattern, *node); });
      }
    }
    if (pattern.kind == Kind::kConstant && value->constant() == nullptr) {
      return Fail(reader, other_value);
    }
    const size_t bound = bindings_.size();
    const size_t asked = state_.questions.size();
    for (const PatternNode::UserTest& test : pattern.users) {
      if (value != nullptr) state_.questions.push_back({&test, value, reader});
    }
    const int step = pattern.kind <= Kind::kOp ? 1 : 0;
    state_.progress += step;
    if ((value == nullptr || Accepts(pattern, *value, node != nullptr ? node : reader)) &&
        MatchInside(pattern, value, node, reader, then)) {
      return true;
    }
    state_.progress -= step;
    state_.questions.resize(asked);
    Unbind(bound);
    return false;
  }

  bool MatchWhole(const Pattern& pattern, Node& root, SearchState state, MatchVisitor accept) {
    state_ = std::move(state);
    state_.search->Begin(pattern, root);
    state_.roots = {&root};
    return MatchNode(PartOf(pattern), root, &state_.output, [&] {
      return FindUsers([&] {
        return CheckAllUsers(0) && accept({state_.roots, bindings_, state_.output, state_.users});
      });
    });
  }

 private:
  template <class Describe>
  bool Fail(const Node* node, const Describe& describe) {
    if (state_.mismatch != nullptr && state_.progress > state_.mismatch->progress) {
      *state_.mismatch = describe();
      state_.mismatch->progress = state_.progress;
      state_.mismatch->node = node;
    }
    return false;
  }

  // Stage 1.

  static bool IsOutputOf(const PatternNode& op, const Value* value) {
    return (value != nullptr ? value->index() : 0) == op.output ||
           op.output == PatternNode::kAnyOutput;
  }

  const detail::Binding* Bound(std::string_view name) const {
    for (const detail::Binding& binding : bindings_) {
      if (IsSameVariable(binding.name, name)) return &binding;
    }
    return nullptr;
  }

  void Unbind(size_t kept) {
    while (bindings_.size() > kept) bindings_.pop_back();
  }

  bool Accepts(const PatternNode& pattern, Value& value, const Node* at) {
    if (pattern.one_use && !value.has_one_use()) {
      return Fail(at, [&] { return mismatch::NotOneUse(pattern, value); });
    }
    for (const std::string& name : pattern.variables) {
      const detail::Binding* earlier = Bound(name);
      if (earlier == nullptr) {
        bindings_.push_back({name, &value});
      } else if (earlier->value != &value) {
        return Fail(at, [&] { return mismatch::BoundOtherwise(*earlier, value); });
      }
    }
    return std::ranges::all_of(pattern.guards, [&](const PatternNode::Guard& guard) {
      return guard.accepts(value) ||
             Fail(at, [&] { return mismatch::Guarded(pattern, guard, value); });
    });
  }

  bool HasAttributes(const PatternNode& op, const Node& node) {
    return std::ranges::all_of(op.attributes, [&](const PatternNode::AttributeTest& test) {
      const Attribute* own = node.FindAttribute(test.name);
      const Attribute& actual = own != nullptr ? *own : test.fallback;
      const detail::Binding* earlier = test.variable ? Bound(*test.variable) : nullptr;
      if (test.variable && earlier == nullptr) {
        bindings_.push_back({*test.variable, nullptr, &actual});
        return true;
      }
      const Attribute& wanted = earlier != nullptr ? *earlier->attribute : test.value;
      return (earlier != nullptr ? actual == wanted : EqualsLiteral(actual, wanted)) ||
             Fail(&node, [&] { return mismatch::OtherAttribute(op, test, wanted, actual); });
    });
  }

  bool MatchInside(const PatternNode& pattern, Value* value, Node* node, const Node* reader,
                   Then then) {
    if (pattern.kind == Kind::kOp) {
      return HasAttributes(pattern, *node) && MatchOperands(pattern, *node, then);
    }
    if (pattern.kind == Kind::kAllOf) {
      return MatchValue(PartOf(pattern.children.front()), value, node, reader,
                        [&] { return FindRoots(pattern, 1, then); });
    }
    if (pattern.kind != Kind::kMaybe && pattern.kind != Kind::kAnyOf) return then();
    // An alternative that comes further takes the place of this.
    if (reader != nullptr) Fail(reader, [&] { return mismatch::OtherValue(pattern, value); });
    // Most alternatives name another operator, which shows without a call.
    const Node* producer = node != nullptr ? node : value->producer();
    const uint64_t head = producer != nullptr ? HeadBit(producer->name()) : 0;
    return std::ranges::any_of(pattern.children, [&](const Pattern& child) {
      const PatternNode& alternative = PartOf(child);
      return (!alternative.is_rooted || (alternative.head_bits & head) != 0) &&
             MatchValue(alternative, value, node, reader, then);
    });
  }

  bool MatchOperands(const PatternNode& op, const Node& node, Then then) {
    std::span<const Pattern> patterns = op.children;
    if (!patterns.empty() && PartOf(patterns.back()).kind == Kind::kRest) {
      patterns = patterns.first(patterns.size() - 1);
    } else {
      for (size_t i = patterns.size(); i < node.num_inputs(); ++i) {
        if (node.input_slot(i) == nullptr) continue;
        return Fail(&node, [&] { return mismatch::MoreOperands(op, node); });
      }
    }
    const size_t bound = bindings_.size();
    if (MatchFrom(patterns, node, 0, /*swapped=*/false, then)) return true;
    Unbind(bound);
    const bool can_swap = node.def().commutative && node.num_inputs() == 2 && !patterns.empty() &&
                          node.input_slot(0) != node.input_slot(1);
    return can_swap && MatchFrom(patterns, node, 0, /*swapped=*/true, then);
  }

  static Value* OperandAt(const Node& node, size_t i, bool swapped) {
    return node.optional_input(swapped && i < 2 ? 1 - i : i);
  }

  bool MatchFrom(std::span<const Pattern> patterns, const Node& node, size_t i, bool swapped,
                 Then then) {
    if (i == patterns.size()) return then();
    Value* operand = OperandAt(node, i, swapped);
    if (i + 1 == patterns.size())
      return MatchValue(PartOf(patterns[i]), operand, nullptr, &node, then);
    return MatchValue(PartOf(patterns[i]), operand, nullptr, &node, [&] {
      const size_t bound = bindings_.size();
      if (MatchFrom(patterns, node, i + 1, swapped, then)) return true;
      Unbind(bound);
      return false;
    });
  }

  // Tries each output that the pattern can describe. `chosen` may be null.
  bool MatchNode(const PatternNode& pattern, Node& node, size_t* chosen, Then then) {
    if (!pattern.has_later_output) {
      return MatchValue(pattern, node.num_outputs() > 0 ? &node.output() : nullptr, &node, nullptr,
                        then);
    }
    Watch(pattern, nullptr, &node);
    Fail(&node, [&] { return mismatch::NoSuchOutput(pattern, node); });
    for (size_t i = 0; i < node.num_outputs(); ++i) {
      if (chosen != nullptr) *chosen = i;
      Value& output = node.output(i);
      if (!output.is_absent() && MatchValue(pattern, &output, &node, nullptr, then)) return true;
    }
    return false;
  }

  void Watch(const PatternNode& pattern, const Value* value, const Node* node) {
    if (state_.watches == nullptr) return;
    state_.watches->WatchNode(node != nullptr ? *node : detail::Editor::Owner(*value),
                              *state_.roots.front());
    if (value != nullptr && (pattern.one_use || !pattern.users.empty())) WatchUsers(*value);
  }

  void WatchUsers(const Value& value) {
    if (state_.watches != nullptr) state_.watches->WatchUsers(value, *state_.roots.front());
  }

  // Stage 2.

  bool FindUsers(Then then) {
    const size_t index = state_.next_question;
    if (index == state_.questions.size()) return then();
    ++state_.next_question;
    if (state_.questions[index].test->is_for_all ? FindUsers(then) : FindUser(index, then)) {
      return true;
    }
    state_.next_question = index;
    return false;
  }

  bool FindUser(size_t index, Then then) {
    const UserQuestion question = state_.questions[index];
    Fail(question.reader, [&] { return mismatch::NoUser(*question.test, *question.value); });
    return state_.search->AnyUser(*question.value, question.test->user, [&](Node& user) {
      const auto has_taken_it = [&](const UserQuestion& other) {
        return other.value == question.value && other.answer == &user;
      };
      if (&user == question.reader || std::ranges::any_of(state_.questions, has_taken_it)) {
        return false;
      }
      state_.questions[index].answer = &user;
      state_.users.push_back(&user);
      if (MatchNode(PartOf(question.test->user), user, nullptr, [&] { return FindUsers(then); })) {
        return true;
      }
      state_.users.pop_back();
      state_.questions[index].answer = nullptr;
      return false;
    });
  }

  bool FindRoots(const PatternNode& all_of, size_t index, Then then) {
    return FindUsers([&] {
      if (index == all_of.children.size()) return then();
      Fail(nullptr, [&] { return mismatch::NoRoot(all_of, index); });
      absl::flat_hash_set<const Node*> tried(state_.roots.begin(), state_.roots.end());
      const Pattern& pattern = all_of.children[index];
      return ClimbToNodes(pattern, [&](Node& root) {
        if (!tried.insert(&root).second) return false;
        state_.roots.push_back(&root);
        if (MatchNode(PartOf(pattern), root, nullptr,
                      [&] { return FindRoots(all_of, index + 1, then); })) {
          return true;
        }
        state_.roots.pop_back();
        return false;
      });
    });
  }

  Value* BoundValue(const PatternNode& pattern) const {
    for (const std::string& name : pattern.variables) {
      if (const detail::Binding* binding = Bound(name)) return binding->value;
    }
    return nullptr;
  }

  // How many steps up from a bound variable the pattern is. A way that a match need not take
  // counts as long, and no way at all as kNoWay.
  static constexpr int kOptionalWay = 1 << 8;
  static constexpr int kNoWay = 1 << 24;
  int Distance(const Pattern& pattern) const {
    const PatternNode& part = PartOf(pattern);
    if (BoundValue(part) != nullptr) return 0;
    int least = kNoWay;
    bool is_optional = part.kind == Kind::kMaybe;
    for (const Pattern& child : part.children) {
      const int distance = Distance(child);
      least = std::min(least, distance);
      is_optional |= part.kind == Kind::kAnyOf && distance == kNoWay;
    }
    return std::min(kNoWay, least + (is_optional ? kOptionalWay : 1));
  }

  // These offer what may match the pattern, by going from a bound variable to its users.
  bool ClimbToNodes(const Pattern& pattern, UserSearch::Visitor visit) {
    const PatternNode& part = PartOf(pattern);
    if (const Value* value = BoundValue(part)) {
      return value->producer() != nullptr && visit(*value->producer());
    }
    if (part.kind != Kind::kOp) {
      return std::ranges::any_of(part.children,
                                 [&](const Pattern& child) { return ClimbToNodes(child, visit); });
    }
    const auto nearest = std::ranges::min_element(
        part.children, {}, [this](const Pattern& child) { return Distance(child); });
    return nearest != part.children.end() && ClimbToValues(*nearest, [&](const Value& operand) {
             WatchUsers(operand);
             return state_.search->AnyUser(operand, pattern, visit);
           });
  }

  bool ClimbToValues(const Pattern& pattern, absl::FunctionRef<bool(const Value&)> visit) {
    const PatternNode& part = PartOf(pattern);
    if (const Value* value = BoundValue(part)) return visit(*value);
    if (part.kind != Kind::kOp) {
      return std::ranges::any_of(part.children,
                                 [&](const Pattern& child) { return ClimbToValues(child, visit); });
    }
    return ClimbToNodes(pattern, [&](const Node& node) {
      for (size_t i = 0; i < node.num_outputs(); ++i) {
        if (IsOutputOf(part, &node.output(i)) && visit(node.output(i))) return true;
      }
      return false;
    });
  }

  // Stage 3, for the questions from `first` on.

  bool CheckAllUsers(size_t first) {
    for (size_t i = first; i < state_.questions.size(); ++i) {
      const UserQuestion question = state_.questions[i];
      if (question.test->is_for_all &&
          !state_.search->AllUsers(*question.value, question.test->user, bindings_,
                                   [&](Node& user) { return FitsAsUser(question, user); })) {
        return false;
      }
    }
    return true;
  }

  // Leaves no trace but the mismatch of a user that does not.
  bool FitsAsUser(const UserQuestion& question, Node& user) {
    const PatternNode& pattern = PartOf(question.test->user);
    const Mismatch earlier = state_.mismatch != nullptr ? *state_.mismatch : Mismatch();
    const size_t bound = bindings_.size();
    const size_t asked = state_.questions.size();
    const size_t users = state_.users.size();
    const int progress = state_.progress++;
    Fail(&user, [&] { return mismatch::OtherUser(*question.test, *question.value, user); });
    const bool fits = CanBeRootOf(pattern, user) && MatchNode(pattern, user, nullptr, [&] {
                        return FindUsers([&] { return CheckAllUsers(asked); });
                      });
    if (fits && state_.mismatch != nullptr) *state_.mismatch = earlier;
    Unbind(bound);
    state_.questions.resize(asked);
    state_.next_question = asked;
    state_.users.resize(users);
    state_.progress = progress;
    return fits;
  }

  absl::InlinedVector<detail::Binding, 8> bindings_;
  SearchState state_;
};

}  // namespace

bool ForEachMatch(const Pattern& pattern, Node& root, UserSearch& search, Watches* watches,
                  MatchVisitor accept) {
  return Matcher().MatchWhole(pattern, root, {.search = &search, .watches = watches}, accept);
}

std::optional<Mismatch> FindMismatch(const Pattern& pattern, Node& root, UserSearch& search) {
  Mismatch mismatch;
  const bool matches =
      Matcher().MatchWhole(pattern, root, {.search = &search, .mismatch = &mismatch},
                           [](const WholeMatch&) { return true; });
  return matches ? std::nullopt : std::optional(std::move(mismatch));
}

}  // namespace tenon

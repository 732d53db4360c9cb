#include "lib/core/rewrite/user_search.h"

#include <algorithm>

#include "lib/core/rewrite/program_order.h"
#include "lib/core/rewrite/rewrite_checks.h"

namespace tenon {
namespace {

// Sorting this many costs less than keeping a list.
constexpr size_t kFewUses = 16;
constexpr int64_t kStepsPerAttempt = 128;
constexpr int64_t kReserveStepsPerNode = 64;
constexpr int64_t kReserveStepsBesides = 1 << 14;

bool HasFewUses(const Value& value) {
  size_t count = 0;
  return std::ranges::all_of(value.uses(), [&](const Use&) { return ++count <= kFewUses; });
}

std::vector<Node*> UsersInOrder(const Value& value) {
  std::vector<Node*> users;
  for (const Use& use : value.uses()) users.push_back(&use.user());
  std::ranges::sort(users, ComesFirst);
  users.erase(std::unique(users.begin(), users.end()), users.end());
  return users;
}

// Whether only an edit of the node itself can change whether it matches.
bool LooksAtOneNode(const Pattern& pattern, bool is_operand = false) {
  const detail::PatternNode& part = PartOf(pattern);
  const bool is_op = part.kind == detail::PatternNode::Kind::kOp;
  if (part.one_use || !part.guards.empty() || !part.users.empty() ||
      (is_op &&
       (is_operand || part.traits != Trait::kNone || part.children.size() > kMostNamedOperands))) {
    return false;
  }
  return std::ranges::all_of(part.children, [&](const Pattern& child) {
    return LooksAtOneNode(child, is_operand || is_op);
  });
}

}  // namespace

void UserSearch::Users::Add(Node& user) {
  if (places.contains(&user) || !(is_for_all || CanBeRootOf(PartOf(pattern), user))) return;
  places[&user] = entries.insert(entries.end(), Entry{&user});
}

auto UserSearch::Users::Drop(std::list<Entry>::iterator entry) -> std::list<Entry>::iterator {
  places.erase(entry->user);
  return entries.erase(entry);
}

UserSearch::UserSearch(size_t num_nodes)
    : reserve_(kReserveStepsBesides + kReserveStepsPerNode * static_cast<int64_t>(num_nodes)) {}

void UserSearch::Update(std::span<const Edit> edits) {
  if (lists_.empty() || edits.empty()) return;
  ++updates_;
  std::vector<std::pair<const Value*, Node*>> uses;
  for (const Edit& edit : edits) {
    if (!ChangesComputation(edit) || edit.node().is_erased()) continue;
    ForEachOperandConcerned(edit, [&](const Value& operand) {
      if (lists_.contains(&operand)) uses.emplace_back(&operand, &edit.node());
    });
  }
  std::ranges::sort(uses, [](const auto& a, const auto& b) {
    return a.first != b.first ? a.first->id() < b.first->id() : ComesFirst(a.second, b.second);
  });
  for (const auto& [value, user] : uses) {
    for (const std::unique_ptr<Users>& users : lists_[value]) users->Add(*user);
  }
}

void UserSearch::Begin(const Pattern& pattern, Node& root) {
  pattern_ = &PartOf(pattern);
  root_ = &root;
  own_steps_ = kStepsPerAttempt;
  was_cut_short_ = false;
}

bool UserSearch::Spend(int64_t steps) {
  own_steps_ -= steps;
  if (own_steps_ >= 0) return true;
  int64_t& drawn = drawn_[pattern_];
  drawn -= std::exchange(own_steps_, 0);
  was_cut_short_ = drawn > reserve_;
  return !was_cut_short_;
}

bool UserSearch::Reads(Entry& entry, const Value& value) {
  if (entry.user->is_erased()) return false;
  if (entry.user->optional_input(entry.slot) == &value) return true;
  for (entry.slot = 0; entry.slot < entry.user->num_inputs(); ++entry.slot) {
    if (entry.user->input_slot(entry.slot) == &value) return true;
  }
  return false;
}

void UserSearch::Refill(Users& users, const Value& value) const {
  const std::vector<Node*> all = UsersInOrder(value);
  for (Node* user : all) users.Add(*user);
  users.last_count = std::ssize(all);
  users.updates = updates_;
}

UserSearch::Users& UserSearch::ListFor(const Value& value, const Pattern& pattern,
                                       bool is_for_all) {
  std::vector<std::unique_ptr<Users>>& lists = lists_[&value];
  for (const std::unique_ptr<Users>& users : lists) {
    if (&PartOf(users->pattern) == &PartOf(pattern) && users->is_for_all == is_for_all) {
      return *users;
    }
  }
  Users& users = *lists.emplace_back(
      std::make_unique<Users>(Users{.pattern = pattern, .is_for_all = is_for_all}));
  Refill(users, value);
  return users;
}

bool UserSearch::AnyUser(const Value& value, const Pattern& pattern, Visitor accepts) {
  if (!Spend(1)) return false;
  if (HasFewUses(value)) {
    std::vector<Node*> users = UsersInOrder(value);
    std::erase_if(users, [&](const Node* user) { return !CanBeRootOf(PartOf(pattern), *user); });
    if (const auto root = std::ranges::find(users, root_); root != users.end()) {
      std::rotate(users.begin(), root + 1, users.end());
    }
    return std::ranges::any_of(users, [&](Node* user) { return Spend(1) && accepts(*user); });
  }
  Users& users = ListFor(value, pattern, /*is_for_all=*/false);
  using Place = std::list<Entry>::iterator;
  const auto any_in = [&](Place entry, Place end) {
    while (entry != end) {
      if (!Reads(*entry, value)) {
        entry = users.Drop(entry);
        continue;
      }
      if (!Spend(1)) return false;
      if (accepts(*entry->user)) return true;
      ++entry;
    }
    return false;
  };
  const auto found = users.places.find(root_);
  if (found == users.places.end() || !Reads(*found->second, value)) {
    return any_in(users.entries.begin(), users.entries.end());
  }
  const Place root = found->second;
  if (any_in(std::next(root), users.entries.end())) return true;
  return !was_cut_short_ && (any_in(users.entries.begin(), root) || (Spend(1) && accepts(*root_)));
}

void UserSearch::AddPremises(const Pattern& pattern, std::span<const detail::Binding> bindings,
                             std::vector<Premise>& premises) {
  const auto add = [&](const std::string& variable) {
    const auto bound = std::ranges::find(bindings, variable, &detail::Binding::name);
    if (bound == bindings.end()) return;
    premises.push_back(
        {variable, bound->value, bound->attribute != nullptr ? *bound->attribute : Attribute()});
  };
  const detail::PatternNode& part = PartOf(pattern);
  for (const std::string& variable : part.variables) add(variable);
  for (const auto& test : part.attributes) {
    if (test.variable) add(*test.variable);
  }
  for (const Pattern& child : part.children) AddPremises(child, bindings, premises);
  for (const auto& test : part.users) AddPremises(test.user, bindings, premises);
}

bool UserSearch::AllUsers(const Value& value, const Pattern& pattern,
                          std::span<const detail::Binding> bindings, Visitor accepts) {
  if (HasFewUses(value)) {
    return std::ranges::all_of(UsersInOrder(value), [&](Node* user) { return accepts(*user); });
  }
  std::vector<Premise> premises;
  AddPremises(pattern, bindings, premises);
  Users& unchecked = ListFor(value, pattern, /*is_for_all=*/true);
  const auto is_outdated = [&] {
    return unchecked.premises != premises ||
           (unchecked.updates != updates_ && !LooksAtOneNode(pattern));
  };
  // The user that failed last time is still the first, and most likely fails again.
  for (;;) {
    for (auto entry = unchecked.entries.begin(); entry != unchecked.entries.end();) {
      if (Reads(*entry, value) && !(Spend(1) && accepts(*entry->user))) return false;
      if (is_outdated() && Reads(*entry, value)) break;
      entry = unchecked.Drop(entry);
    }
    if (!is_outdated()) return true;
    if (!Spend(unchecked.last_count)) return false;
    Refill(unchecked, value);
    unchecked.premises = premises;
  }
}

}  // namespace tenon

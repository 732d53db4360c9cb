#pragma once

// Finds a value's users for patterns: in an order that does not depend on how its use list came
// about, and without a scan of all for each root.
//
// A value with many uses gets a list for each pattern that asks, which follows the journal. What
// no list can spare is a rule that declines each of n * n pairs of siblings. So each attempt has a
// few steps, and beyond those draws on its rule's reserve, which is in proportion to the graph.

#include <absl/container/flat_hash_map.h>
#include <absl/functional/function_ref.h>

#include <cstdint>
#include <list>
#include <span>
#include <string>
#include <vector>

#include "lib/core/rewrite/pattern_node.h"
#include "tenon/ir/journal.h"
#include "tenon/rewrite/rule.h"

namespace tenon {

class UserSearch {
 public:
  using Visitor = absl::FunctionRef<bool(Node&)>;

  explicit UserSearch(size_t num_nodes);

  // Takes in edits that were kept. Call it between attempts.
  void Update(std::span<const Edit> edits);
  // Starts an attempt to match a rule's pattern.
  void Begin(const Pattern& pattern, Node& root);
  // Whether that attempt ran out of steps.
  bool was_cut_short() const { return was_cut_short_; }

  // Whether `accepts` takes a user that can be the root of `pattern`. They come in the graph's
  // order, from behind the attempt's root if that is one of them.
  bool AnyUser(const Value& value, const Pattern& pattern, Visitor accepts);
  // Whether it takes all users. It must say whether they match `pattern` under `bindings`.
  bool AllUsers(const Value& value, const Pattern& pattern,
                std::span<const detail::Binding> bindings, Visitor accepts);

 private:
  struct Entry {
    Node* user;
    // Where it last read the value.
    size_t slot = 0;
  };
  struct Premise {
    std::string variable;
    const Value* value;
    Attribute attribute;
    bool operator==(const Premise&) const = default;
  };
  // Entries that no longer read the value go when they are met.
  struct Users {
    Pattern pattern;
    // Then it holds only those that are not known to match.
    bool is_for_all;
    std::list<Entry> entries;
    absl::flat_hash_map<const Node*, std::list<Entry>::iterator> places;
    // Under which the others did match, and when.
    std::vector<Premise> premises;
    uint64_t updates = 0;
    // How many users the value had at the last Refill.
    int64_t last_count = 0;

    void Add(Node& user);
    std::list<Entry>::iterator Drop(std::list<Entry>::iterator entry);
  };

  static bool Reads(Entry& entry, const Value& value);
  static void AddPremises(const Pattern& pattern, std::span<const detail::Binding> bindings,
                          std::vector<Premise>& premises);
  void Refill(Users& users, const Value& value) const;
  Users& ListFor(const Value& value, const Pattern& pattern, bool is_for_all);
  bool Spend(int64_t steps);

  int64_t reserve_;
  absl::flat_hash_map<const detail::PatternNode*, int64_t> drawn_;
  absl::flat_hash_map<const Value*, std::vector<std::unique_ptr<Users>>> lists_;
  uint64_t updates_ = 0;
  // Of the attempt.
  const detail::PatternNode* pattern_ = nullptr;
  Node* root_ = nullptr;
  int64_t own_steps_ = 0;
  bool was_cut_short_ = false;
};

}  // namespace tenon

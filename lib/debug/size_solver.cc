// A relation that is linear in some symbol eliminates it: total = past + seq. The others, such as
// 2*floordiv(h+1,2) = h, are met by trying the values of one symbol at a time.

#include "lib/debug/size_solver.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <ranges>

namespace tenon::debug {
namespace {

// A search tries this many larger sizes, then the smaller ones, and then goes on up to the last.
constexpr int64_t kNearSizes = 64;
constexpr int64_t kFarSizes = 4096;
constexpr int kMaxVainSearches = 4;

class SizeSolver {
 public:
  void Require(const Relation& relation) {
    const Dim left = Resolve(relation.left);
    const Dim right = Resolve(relation.right);
    if (left == right || (!relation.is_at_most && Eliminate(left, right))) return;
    if (relation.tie <= Tie::kBroadcast) pending_.push_back({&relation, left, right});
  }

  void Grant(const Wish& wish) {
    const Dim size = Resolve(wish.size);
    if (size.symbol().empty()) {
      Eliminate(size, wish.value);
    } else {
      eliminated_.emplace(size.symbol(), wish.value);
    }
  }

  Solution Finish(std::span<const InputAxis> axes,
                  const std::function<int64_t(size_t)>& preferred) {
    std::vector<Dim> sizes;
    sizes.reserve(axes.size());
    for (const InputAxis& axis : axes) sizes.push_back(Resolve(axis.size));
    for (const bool is_alone : {true, false}) {
      for (size_t i = 0; i < sizes.size(); ++i) {
        if (is_alone && sizes[i].symbol().empty()) continue;
        for (const Dim symbol : sizes[i].Symbols()) {
          if (!values_.contains(symbol.symbol())) values_[symbol.symbol()] = preferred(i);
        }
      }
    }
    Solution solution{.broken = MeetPending()};
    for (size_t i = 0; i < sizes.size(); ++i) {
      const Dim size = Evaluate(sizes[i]);
      solution.sizes.push_back(size.is_number() && size.number() >= 0 ? size.number()
                                                                      : preferred(i));
    }
    return solution;
  }

 private:
  struct Pending {
    const Relation* relation;
    Dim left;
    Dim right;
  };

  // In terms of the symbols that are still free.
  Dim Resolve(Dim size) {
    if (!size.is_symbolic()) return size;
    const std::vector<Dim> symbols = size.Symbols();
    return Substitute(size, [&](std::string_view name) {
      const auto found = eliminated_.find(name);
      if (found != eliminated_.end()) return found->second = Resolve(found->second);
      return *std::ranges::find(symbols, name, &Dim::symbol);
    });
  }

  // It prefers a symbol of `right`, the later operand, so that chains of symbols stay short.
  bool Eliminate(Dim left, Dim right) {
    const Dim difference = left - right;
    const std::vector<Dim> symbols = difference.Symbols();
    for (const Dim side : {right, left}) {
      for (const Dim symbol : side.Symbols()) {
        const Dim rest = Substitute(difference, [&](std::string_view name) {
          return name == symbol.symbol() ? Dim(0) : *std::ranges::find(symbols, name, &Dim::symbol);
        });
        const std::optional<Dim> factor = ExactDiv(difference - rest, symbol);
        if (!factor || !factor->is_number() || factor->number() == 0) continue;
        const std::optional<Dim> value = ExactDiv(-rest, *factor);
        if (!value || value->lower_bound() < 0 || *value == 0) continue;
        eliminated_.emplace(symbol.symbol(), *value);
        return true;
      }
    }
    return false;
  }

  Dim Evaluate(Dim size) const {
    return Substitute(size, [&](std::string_view name) {
      const auto found = values_.find(name);
      return found != values_.end() ? Dim(found->second) : Dim();
    });
  }

  bool Holds(const Pending& pending) const {
    const Dim left = Evaluate(pending.left);
    const Dim right = Evaluate(pending.right);
    if (!left.is_number() || !right.is_number()) return false;
    if (pending.relation->is_at_most) return left.number() <= right.number();
    return left == right || (pending.relation->tie == Tie::kBroadcast && (left == 1 || right == 1));
  }

  // Changes one symbol so that `wanted` holds, and those that hold already still do.
  bool Search(const Pending& wanted, std::span<const Pending> met) {
    const auto holds = [this](const Pending& pending) { return Holds(pending); };
    const std::vector<Dim> symbols = (wanted.left - wanted.right).Symbols();
    for (const Dim symbol : std::views::reverse(symbols)) {
      const auto found = values_.find(symbol.symbol());
      if (found == values_.end()) continue;
      const int64_t start = found->second;
      const auto fits = [&](int64_t value) {
        found->second = value;
        return Holds(wanted) && std::ranges::all_of(met, holds);
      };
      using std::views::iota;
      if (std::ranges::any_of(iota(start + 1, start + kNearSizes), fits) ||
          std::ranges::any_of(
              std::views::reverse(iota(int64_t{1}, std::clamp<int64_t>(start, 1, kFarSizes))),
              fits) ||
          std::ranges::any_of(iota(start + kNearSizes, start + kFarSizes), fits)) {
        return true;
      }
      found->second = start;
    }
    return false;
  }

  // Returns the first that cannot be met.
  const Relation* MeetPending() {
    const Relation* broken = nullptr;
    std::vector<Pending> met;
    int vain_searches = 0;
    for (Pending& pending : pending_) {
      pending = {pending.relation, Resolve(pending.left), Resolve(pending.right)};
      if (pending.left == pending.right || pending.left.is_unknown() ||
          pending.right.is_unknown()) {
        continue;
      }
      if (Holds(pending) || Search(pending, met)) {
        met.push_back(pending);
        continue;
      }
      if (broken == nullptr) broken = pending.relation;
      if (++vain_searches == kMaxVainSearches) break;
    }
    return broken;
  }

  absl::flat_hash_map<std::string_view, Dim> eliminated_;
  absl::flat_hash_map<std::string_view, int64_t> values_;
  std::vector<Pending> pending_;
};

}  // namespace

Solution SolveSizes(const SizeRelations& problem, std::span<const Wish> wishes,
                    std::span<const Tie> ties, const std::function<int64_t(size_t)>& preferred) {
  SizeSolver solver;
  for (const Wish& wish : wishes) solver.Grant(wish);
  for (const Tie tie : ties) {
    for (const Relation& relation : problem.relations) {
      if (relation.tie == tie) solver.Require(relation);
    }
  }
  return solver.Finish(problem.axes, preferred);
}

}  // namespace tenon::debug

#include "lib/torch/export/conditions.h"

#include <absl/container/flat_hash_set.h>
#include <absl/strings/match.h>

#include <cmath>
#include <set>

#include "tenon/ir/traits.h"
#include "tenon/torch/dialect.h"

namespace tenon::torch::exported {
namespace {

using enum Formula::Op;

// Evaluations of a size or of a condition. When they are spent, the remaining conditions are kept.
constexpr int64_t kSiftingBudget = 5'000'000;
// PyTorch picks kernels by whether indices fit into 32 bits.
constexpr int64_t kLargestIndex = INT32_MAX;
constexpr int64_t kSmallSizes = 66;

// Each once, and none that is unknown or a number.
class DistinctSizes {
 public:
  void Add(Dim size) {
    if (size.is_symbolic() && hashes_.insert(size.Hash()).second) all_.push_back(size);
  }
  const std::vector<Dim>& all() const { return all_; }

 private:
  absl::flat_hash_set<uint64_t> hashes_;
  std::vector<Dim> all_;
};

// What the operators that always run ask of the sizes.
class Demands {
 public:
  Demands(const Graph& graph, std::span<Value* const> results) {
    absl::flat_hash_set<const Value*> needed(results.begin(), results.end());
    for (const Node* node = graph.last(); node != nullptr; node = node->previous()) {
      bool is_needed = false;
      for (const Value& output : node->outputs()) {
        is_needed |= needed.contains(&output);
        if (!output.type().has_rank()) continue;
        for (const Dim size : output.type().dims()) sizes.Add(size);
      }
      if (!is_needed) continue;
      for (const Value* input : node->inputs()) needed.insert(input);
      if (node->num_inputs() > 0 && node->output(0).type().has_rank()) Add(*node);
    }
  }

  // Of all tensors.
  DistinctSizes sizes;
  // In a run that does not fail, each of these is 0, and each of those at least 1.
  DistinctSizes zeros;
  DistinctSizes positives;

 private:
  void Add(const Node& node) {
    const std::string_view name = node.name().name();
    const Type result = node.output(0).type();
    const Type first = node.input(0).type();
    if (name == "cat" || name == "stack") return AddJoin(node, name == "stack");
    if (name == "view" || name == "reshape" || name == "_unsafe_view" || name == "unflatten") {
      zeros.Add(first.num_elements() - result.num_elements());
    } else if (absl::StrContains(name, "conv") || absl::StrContains(name, "pool")) {
      for (int64_t axis = 2; axis < result.rank(); ++axis) positives.Add(result.dim(axis));
    } else if (name == "matmul" || name == "mm" || name == "bmm") {
      const Type second = node.input(node.num_inputs() - 1).type();
      if (!first.has_rank() || !second.has_rank() || first.rank() < 1 || second.rank() < 2) return;
      zeros.Add(first.dims().back() - second.dim(second.rank() - 2));
    } else if (HasTrait(node, Trait::kElementwise) || name == "where" || name == "masked_fill" ||
               name == "expand" || name == "add_" || name == "mul_") {
      // The size of a result may have been simplified by the very condition that is in question.
      const Type second = node.num_inputs() > 1 ? node.input(1).type() : Type();
      AddBroadcast(first, name == "expand" ? result : second);
      if (name == "where" && node.num_inputs() == 3) AddBroadcast(second, node.input(2).type());
    }
  }

  void AddJoin(const Node& node, bool is_stack) {
    const Node* list = node.input(0).ProducedBy(kListConstruct);
    const Attribute* axis = node.input(node.num_inputs() - 1).constant();
    if (list == nullptr || axis == nullptr || axis->kind() != AttributeKind::kInt) return;
    const int64_t rank = node.output(0).type().rank() - (is_stack ? 1 : 0);
    Type earlier;
    for (const Value* item : list->inputs()) {
      if (!item->type().has_rank() || item->type().rank() != rank) continue;
      for (int64_t i = 0; i < rank && earlier.has_rank(); ++i) {
        const bool is_joined = !is_stack && (i == axis->AsInt() || i - rank == axis->AsInt());
        if (!is_joined) zeros.Add(item->type().dim(i) - earlier.dim(i));
      }
      earlier = item->type();
    }
  }

  void AddBroadcast(Type first, Type second) {
    if (!first.has_rank() || !second.has_rank()) return;
    for (int64_t i = 1; i <= std::min(first.rank(), second.rank()); ++i) {
      const Dim a = first.dim(first.rank() - i);
      const Dim b = second.dim(second.rank() - i);
      zeros.Add((a - b) * (a - 1) * (b - 1));
    }
  }
};

bool IsIntFrom(const Formula& formula, int64_t least, int64_t most) {
  return formula.op == kInt && formula.integer >= least && formula.integer <= most;
}

bool IsComparison(const Formula& formula) {
  return formula.op >= kEqual && formula.op <= kLessEqual;
}

// Looks for sizes that break a condition, near the example's and far from them. No size of an input
// is below 2 there, since the program says nothing of those.
class Sifter {
 public:
  Sifter(const Symbols& symbols, const Demands& demands) : symbols_(symbols), demands_(demands) {
    for (const Symbols::Symbol& symbol : symbols.all()) {
      example_.push_back(symbol.example && symbol.source ? static_cast<double>(*symbol.example)
                                                         : NAN);
      if (!symbol.is_free()) derived_.push_back(example_.size() - 1);
    }
  }

  bool MustBeChecked(const Condition& condition) {
    if (!condition.formula) return true;
    if (condition.kind == Condition::Kind::kMultiple) {
      checked_.push_back(*condition.formula);
      return true;
    }
    const Formula& formula = *condition.formula;
    if (IsProved(formula)) return false;
    const bool is_upper_limit = formula.op == kLess || formula.op == kLessEqual;
    if (is_upper_limit && IsIntFrom(formula.operands[1], kLargestIndex, INT64_MAX)) return false;
    if (!CanBreak(formula, condition.kind == Condition::Kind::kLeastSize || IsAboutLayout(formula)))
      return false;
    checked_.push_back(formula);
    return true;
  }

 private:
  Dim Side(const Formula& comparison, size_t i) const {
    return symbols_.ToDim(comparison.operands[i]);
  }

  bool IsProved(const Formula& formula) const {
    if (!IsComparison(formula)) return false;
    const Dim a = Side(formula, 0);
    const Dim b = Side(formula, 1);
    if (formula.op == kEqual) return a == b;
    if (formula.op == kUnequal) return ProvablyDifferent(a, b);
    return ProvablyLessEqual(formula.op == kLess ? a + 1 : a, b);
  }

  // Whether it has a form in which PyTorch asks if a size is 1, or compares two strides.
  bool IsAboutLayout(const Formula& formula) const {
    if (formula.op == kAnd || formula.op == kOr) {
      return IsAboutLayout(formula.operands[0]) && IsAboutLayout(formula.operands[1]);
    }
    if (!IsComparison(formula)) return false;
    const Formula& left = formula.operands[0];
    const Formula& right = formula.operands[1];
    if (formula.op == kUnequal &&
        (IsIntFrom(right, 1, 1) || (left.op == kMod && IsIntFrom(right, 0, 0)))) {
      return true;
    }
    if ((formula.op == kLess && IsIntFrom(left, 1, 1)) ||
        (formula.op == kLessEqual && IsIntFrom(left, 2, 2))) {
      return true;
    }
    const Dim a = Side(formula, 0);
    const Dim b = Side(formula, 1);
    return a.is_symbolic() && b.is_symbolic() && (ExactDiv(a, b) || ExactDiv(b, a));
  }

  // NaN if it depends on data.
  double ValueOf(Dim size) {
    --budget_;
    const Dim value = Substitute(size, [&](std::string_view name) {
      const double number = sample_[symbols_.Find(name).value()];
      return std::abs(number) < 0x1p62 ? Dim(static_cast<int64_t>(number)) : Dim();
    });
    return value.is_number() ? static_cast<double>(value.number()) : NAN;
  }

  // Whether the sample gets through the operators, and the checks that there are so far.
  bool Runs(bool needs_no_small_size) {
    const auto any = [&](const DistinctSizes& sizes, auto is_bad) {
      return std::ranges::any_of(sizes.all(), [&](Dim size) { return is_bad(ValueOf(size)); });
    };
    const auto is_small = [](double size) { return size < 2; };
    budget_ -= std::ssize(checked_);
    return std::ranges::none_of(checked_,
                                [&](const Formula& f) { return f.Evaluate(sample_) == 0; }) &&
           !any(demands_.zeros, [](double x) { return std::abs(x) > 0; }) &&
           !any(demands_.positives, [](double x) { return x < 1; }) &&
           !(needs_no_small_size &&
             (any(demands_.sizes, is_small) || std::ranges::any_of(sample_, is_small)));
  }

  // What one symbol is tried at: each small size, the neighbours of the example's and of the
  // condition's numbers, and ever larger multiples.
  static std::set<double> SizesToTry(const Formula& formula, double example) {
    std::set<double> sizes;
    for (int64_t size = 2; size <= kSmallSizes; ++size) sizes.insert(static_cast<double>(size));
    const auto add_around = [&](double size) { sizes.insert({size - 1, size, size + 1}); };
    formula.ForEachLeaf([&](const Formula& leaf) {
      if (leaf.op == kInt) add_around(std::abs(static_cast<double>(leaf.integer)));
    });
    add_around(example);
    for (int64_t factor = 2; factor < kLargestIndex; factor *= 4) {
      sizes.insert({static_cast<double>(factor), static_cast<double>(factor) * example});
    }
    std::erase_if(sizes, [](double size) { return size < 2 || size > kLargestIndex; });
    return sizes;
  }

  bool CanBreak(const Formula& formula, bool needs_no_small_size) {
    std::set<size_t> varied;
    formula.ForEachLeaf([&](const Formula& leaf) {
      if (leaf.op != kSymbol) return;
      for (const Dim free : symbols_.all()[leaf.integer].size.Symbols()) {
        varied.insert(symbols_.Find(free.symbol()).value());
      }
    });
    // Export assumes nothing of an input that is an int, so a condition on one is the program's
    // own.
    const auto cannot_vary = [&](size_t i) {
      return std::isnan(example_[i]) || !symbols_.all()[i].source->axis;
    };
    if (std::ranges::any_of(varied, cannot_vary)) return true;

    // Two sides that change places may be equal somewhere between the samples.
    const auto is_below = [&] {
      return formula.op == kUnequal &&
             formula.operands[0].Evaluate(sample_) < formula.operands[1].Evaluate(sample_);
    };
    const auto complete = [&] {
      for (const size_t i : derived_) sample_[i] = ValueOf(symbols_.all()[i].size);
      budget_ -= 1 + std::ssize(sample_) / 16;
    };
    sample_ = example_;
    complete();
    const bool was_below = is_below();
    if (!(std::abs(formula.Evaluate(sample_)) > 0) || budget_ < 0) return true;
    bool has_other_run = varied.empty();
    const auto breaks = [&](const auto& change) {
      sample_ = example_;
      change();
      const bool is_new =
          std::ranges::any_of(varied, [&](size_t i) { return sample_[i] != example_[i]; });
      complete();
      const double truth = formula.Evaluate(sample_);
      if (budget_ < 0) return true;
      if (std::isnan(truth)) return false;
      const bool holds = truth != 0 && is_below() == was_below;
      if ((holds && has_other_run) || !is_new || !Runs(needs_no_small_size)) return false;
      has_other_run = true;
      return !holds;
    };
    for (const size_t symbol : varied) {
      for (const double size : SizesToTry(formula, example_[symbol])) {
        if (breaks([&] { sample_[symbol] = size; })) return true;
        const auto all_alike = [&] {
          for (const size_t i : varied) sample_[i] = size;
        };
        const auto all_scaled = [&] {
          for (double& each : sample_) each *= size;
        };
        if (symbol == *varied.begin() && (breaks(all_alike) || breaks(all_scaled))) return true;
      }
    }
    return !has_other_run;
  }

  const Symbols& symbols_;
  const Demands& demands_;
  // A value for each symbol.
  std::vector<double> example_;
  std::vector<double> sample_;
  std::vector<size_t> derived_;
  std::vector<Formula> checked_;
  int64_t budget_ = kSiftingBudget;
};

}  // namespace

void RelateSizes(const std::vector<Condition>& conditions, Symbols& symbols) {
  const auto difference = [&](const Formula& comparison) {
    return symbols.ToDim(comparison.operands[0]) - symbols.ToDim(comparison.operands[1]);
  };
  // `a <= b` and `b <= a` make an equality too. Relating changes what is left of a difference, so
  // they are paired first.
  absl::flat_hash_set<std::string> at_most_zero;
  std::vector<const Formula*> equalities;
  for (const Condition& condition : conditions) {
    if (!condition.formula) continue;
    const Formula& formula = *condition.formula;
    if (formula.op == kLessEqual && difference(formula).is_symbolic()) {
      at_most_zero.insert(ToString(difference(formula)));
      if (at_most_zero.contains(ToString(-difference(formula)))) equalities.push_back(&formula);
    }
    if (formula.op == kEqual) equalities.push_back(&formula);
  }
  for (const Formula* equality : equalities) symbols.Relate(difference(*equality));
}

std::vector<Condition> SiftConditions(std::vector<Condition> conditions, const Symbols& symbols,
                                      const Graph& graph, std::span<Value* const> results) {
  if (conditions.empty()) return conditions;
  const Demands demands(graph, results);
  Sifter sifter(symbols, demands);
  std::vector<Condition> kept;
  for (Condition& condition : conditions) {
    if (sifter.MustBeChecked(condition)) kept.push_back(std::move(condition));
  }
  return kept;
}

}  // namespace tenon::torch::exported

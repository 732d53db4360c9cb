#include "lib/torch/export/conditions.h"

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include "lib/torch/export/operator_sizes.h"

namespace tenon::torch::exported {
namespace {

using enum Formula::Op;

// Steps of algebra. When they are spent, the remaining conditions are kept.
constexpr int64_t kSiftingBudget = 100'000;
// What export takes each dynamic size to be, at least.
constexpr int64_t kLeastExportedSize = 2;
// PyTorch picks kernels by whether indices fit into 32 bits.
constexpr int64_t kLargestIndex = INT32_MAX;

bool IsInt(const Formula& formula, int64_t value) {
  return formula.op == kInt && formula.integer == value;
}

bool IsComparison(const Formula& formula) {
  return formula.op >= kEqual && formula.op <= kLessEqual;
}

bool Contains(const Formula& formula, Formula::Op op) {
  return formula.op == op || std::ranges::any_of(formula.operands, [&](const Formula& operand) {
           return Contains(operand, op);
         });
}

// All the sizes at which each free symbol has at least some value. A Dim's symbols start at 0, so
// what holds in the region is proved of `Shifted` sizes.
class Region {
 public:
  Region(const Symbols& symbols, int64_t least)
      : symbols_(symbols), least_(symbols.all().size(), least) {}

  Dim Shifted(Dim size) const {
    return Substitute(size, [&](std::string_view name) {
      const size_t index = symbols_.Find(name).value();
      const Symbols::Symbol& symbol = symbols_.all()[index];
      // An input that is an int may be negative.
      return symbol.source && symbol.source->axis ? symbol.size + least_[index] : Dim();
    });
  }
  Dim Shifted(const Formula& formula) const {
    return formula.ToDim([&](size_t symbol) { return Shifted(symbols_.all()[symbol].size); });
  }

  // Leaves out only sizes at which `size` is below `least`.
  void Require(Dim size, int64_t least, int64_t& budget) {
    const std::vector<Dim> mentioned = size.Symbols();
    if (mentioned.size() != 1) return;
    int64_t& start = least_[symbols_.Find(mentioned[0].symbol()).value()];
    const auto is_below_up_to = [&](int64_t most) {
      const Dim capped = Min(mentioned[0], most);
      return --budget > 0 &&
             Substitute(size, [&](std::string_view) { return capped; }).upper_bound() < least;
    };
    for (int64_t step = 1; step > 0 && start < kLargestIndex;) {
      const bool advances = is_below_up_to(start + step - 1);
      if (advances) start += step;
      step = advances ? step * 2 : step / 2;
    }
  }

 private:
  const Symbols& symbols_;
  std::vector<int64_t> least_;
};

class Sifter {
 public:
  Sifter(const Symbols& symbols, OperatorSizes operators)
      : symbols_(symbols),
        zeros_(std::move(operators.zeros)),
        running_(symbols, 0),
        not_empty_(symbols, 1),
        exported_(symbols, kLeastExportedSize),
        wide_(symbols, kLeastExportedSize) {
    for (const Symbols::Symbol& symbol : symbols.all()) {
      if (symbol.scale == 1 && symbol.offset == 0) continue;
      for (Region* region : {&exported_, &wide_}) {
        region->Require(symbol.size, kLeastExportedSize, budget_);
      }
    }
    for (const Dim size : operators.positives) {
      for (Region* region : {&running_, &not_empty_, &exported_}) region->Require(size, 1, budget_);
    }
    for (const Type image : operators.images) {
      for (const Dim size : image.dims()) wide_.Require(size, 2, budget_);
    }
    for (size_t i = 0; i < operators.images.size() && budget_ > 0; ++i) {
      AddExtents(operators.images[i], i);
    }
  }

  bool MustBeChecked(const Condition& condition) {
    if (!condition.formula || --budget_ < 0) return true;
    if (CanBeDropped(*condition.formula, condition.kind)) return false;
    const Formula& checked = *condition.formula;
    if (checked.op == kLess || checked.op == kLessEqual) {
      const Dim slack = symbols_.ToDim(checked.operands[1]) - symbols_.ToDim(checked.operands[0]);
      not_negative_.push_back(checked.op == kLess ? slack - 1 : slack);
    }
    return true;
  }

 private:
  bool CanBeDropped(const Formula& formula, Condition::Kind kind) {
    using enum Condition::Kind;
    if (kind == kMultiple) return false;
    if (kind == kLeastSize) return Holds(formula, wide_);
    if (Holds(formula, running_)) return true;
    if (kind == kBranch) return false;
    if (kind == kOperators && AsksForZeroOrOne(formula)) return true;
    return IsAskedOfAnImage(formula) ||
           ((kind == kOperators || RelatesSizes(formula)) && Holds(formula, exported_));
  }

  // Whether a tensor is empty, or an axis has no stride that counts. No lowering goes by the
  // answer.
  static bool AsksForZeroOrOne(const Formula& formula) {
    return formula.op == kUnequal && !Contains(formula, kMod) &&
           (IsInt(formula.operands[1], 0) || IsInt(formula.operands[1], 1));
  }

  // Export records no `size > 1` that follows from its ranges. So where there is one, it was made
  // without them.
  static bool RelatesSizes(const Formula& formula) {
    return IsComparison(formula) &&
           (Contains(formula, kMod) ||
            (Contains(formula.operands[0], kSymbol) && Contains(formula.operands[1], kSymbol)));
  }

  // In each run that gets through the operators and the checks so far.
  bool Holds(const Formula& formula, const Region& region) {
    if (formula.op == kAnd || formula.op == kOr) {
      const bool first = Holds(formula.operands[0], region);
      return first == (formula.op == kOr) ? first : Holds(formula.operands[1], region);
    }
    if (formula.op == kNot) return IsInt(formula.operands[0], 0);
    if (!IsComparison(formula)) return false;
    const Formula& left = formula.operands[0];
    const Formula& right = formula.operands[1];
    // What a slice takes for "to the end".
    if (formula.op != kEqual && left.op == kSymbol && IsInt(right, INT64_MAX)) return true;
    const Dim a = region.Shifted(left);
    const Dim b = region.Shifted(right);
    if (formula.op == kEqual) {
      return a == b || IsDemanded(symbols_.ToDim(left) - symbols_.ToDim(right));
    }
    if (formula.op != kUnequal) return IsAtMost(formula.op == kLess ? a + 1 : a, b, region);
    if (left.op == kMod && b == 0) {
      const Dim dividend = region.Shifted(left.operands[0]);
      if (IsAtMost(1, dividend, region) &&
          IsAtMost(dividend + 1, region.Shifted(left.operands[1]), region)) {
        return true;
      }
    }
    return IsAtMost(a + 1, b, region) || IsAtMost(b + 1, a, region);
  }

  bool IsAtMost(Dim a, Dim b, const Region& region) {
    return ProvablyLessEqual(a, b) || std::ranges::any_of(not_negative_, [&](Dim slack) {
             return --budget_ > 0 && ProvablyLessEqual(a + region.Shifted(slack), b);
           });
  }

  // Whether an operator fails on tensors that are not empty unless it is 0.
  bool IsDemanded(Dim difference) {
    return std::ranges::any_of(zeros_, [&](Dim zero) {
      const std::optional<Dim> factor = --budget_ > 0 ? ExactDiv(zero, difference) : std::nullopt;
      return factor && ProvablyDifferent(not_empty_.Shifted(*factor), 0);
    });
  }

  // An extent is a product of some of an image's sizes, as each of its strides is.
  void AddExtents(Type image, size_t index) {
    std::vector<Dim> extents = {1};
    for (const Dim size : image.dims()) {
      const Dim shifted = wide_.Shifted(size);
      for (size_t i = extents.size(); i-- > 0;) extents.push_back(extents[i] * shifted);
    }
    budget_ -= std::ssize(extents);
    for (const Dim extent : extents) {
      if (extent.is_symbolic()) images_by_extent_[ToString(extent)].insert(index);
    }
  }

  // Whether both are extents of one image, of which the first may be 1.
  bool AreExtents(const Formula& first, const Formula& second) {
    const auto a = images_by_extent_.find(ToString(wide_.Shifted(first)));
    const auto b = images_by_extent_.find(ToString(wide_.Shifted(second)));
    if (b == images_by_extent_.end()) return false;
    if (a == images_by_extent_.end()) return IsInt(first, 1);
    return std::ranges::any_of(
        a->second, [&](size_t image) { return --budget_ > 0 && b->second.contains(image); });
  }

  // Whether it is a question that a convolution or its like puts about an operand or its result:
  // if the elements can be counted in 32 bits, or one whose answer is another only where an axis
  // has the size 0 or 1, and memory formats cannot be told apart.
  bool IsAskedOfAnImage(const Formula& formula) {
    if (formula.op == kAnd || formula.op == kOr) {
      const bool first = IsAskedOfAnImage(formula.operands[0]);
      return first == (formula.op == kOr) ? first : IsAskedOfAnImage(formula.operands[1]);
    }
    if (!IsComparison(formula) || formula.op == kEqual) return false;
    const Formula& left = formula.operands[0];
    const Formula& right = formula.operands[1];
    if (formula.op != kUnequal && IsInt(right, kLargestIndex)) return AreExtents(left, left);
    return HasFormOfLayoutQuestion(formula.op, left, right) && Holds(formula, wide_);
  }

  bool HasFormOfLayoutQuestion(Formula::Op op, const Formula& left, const Formula& right) {
    if (op == kUnequal && left.op == kMod && IsInt(right, 0)) {
      return AreExtents(left.operands[0], left.operands[1]);
    }
    if (op == kUnequal && (IsInt(right, 0) || IsInt(right, 1))) return AreExtents(left, left);
    if (left.op != kInt) return AreExtents(left, right);
    // A stride is made of `max(1, size)`. It is Python that asks `size > 1`.
    const int64_t most = op == kLessEqual ? 2 : Contains(right, kMax) ? 1 : 0;
    return left.integer <= most && AreExtents(right, right);
  }

  const Symbols& symbols_;
  std::vector<Dim> zeros_;
  // By the checks so far.
  std::vector<Dim> not_negative_;
  // Where no convolution fails; the same without sizes of 0; the same without sizes of 0 or 1.
  Region running_;
  Region not_empty_;
  Region exported_;
  // Where no image has an axis of the size 0 or 1 either.
  Region wide_;
  absl::flat_hash_map<std::string, absl::flat_hash_set<size_t>> images_by_extent_;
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
  Sifter sifter(symbols, OperatorSizes::Of(graph, results));
  std::vector<Condition> kept;
  for (Condition& condition : conditions) {
    if (sifter.MustBeChecked(condition)) kept.push_back(std::move(condition));
  }
  return kept;
}

}  // namespace tenon::torch::exported

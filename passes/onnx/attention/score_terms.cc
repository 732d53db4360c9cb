#include "passes/onnx/attention/score_terms.h"

#include <algorithm>
#include <cmath>

#include "passes/onnx/bounds/magnitudes.h"
#include "tenon/ir/float_ranges.h"

namespace tenon::onnx::rules {
namespace {

// Constants that hide a key. Scores as low as the first are 64 apart in float32, so no model can
// work with them. That none is near the second needs the user's word.
constexpr double kSafeFill = -1e9;
constexpr double kHighestFill = -1e4;
// A sum up to this is rounded by 2^-14 at most, which no weight shows.
constexpr double kLargestSmallTerm = 0x1p10;
// ONNX Runtime sums wider heads in parts, and adds each part to the mask.
constexpr int64_t kWidestSingleSum = 128;

bool IsMinusInfinity(std::optional<double> number) {
  return number == -std::numeric_limits<double>::infinity();
}

bool Masks(const ScoreStep& step) {
  return step.kind == ScoreStep::Kind::kAdd || step.kind == ScoreStep::Kind::kSelect;
}

// What a step of kind kScale multiplies by, if that is a positive constant.
std::optional<double> PlainFactorOf(const ScoreStep& step) {
  const auto constant = ScalarOf(step.other());
  if (!(constant > 0) || !std::isfinite(*constant)) return std::nullopt;
  return step.node->Is(kMul) ? *constant : 1 / *constant;
}

// What a step puts in the place of some scores.
std::optional<double> FillOf(const ScoreStep& step) {
  if (step.kind == ScoreStep::Kind::kFloor) return ClampOf(*step.node)->low;
  return step.kind == ScoreStep::Kind::kSelect ? ScalarOf(step.other()) : std::nullopt;
}

std::optional<int64_t> HeadWidth(const AttentionFormula& formula) {
  const Oriented& query = formula.query;
  return StaticSize(*query.value, query.order.back() - std::ssize(query.order));
}

// A term like -1e9 rounds the scores to multiples of 64, and in a row that it covers, the order of
// the steps then decides the weights. Whether the kernel has another order.
bool ReordersTerms(const AttentionFormula& formula) {
  const auto width = HeadWidth(formula);
  const bool sums_in_parts = !width || *width > kWidestSingleSum;
  bool is_masked = false;
  for (const ScoreStep& step : formula.steps) {
    if (step.kind == ScoreStep::Kind::kAdd && (is_masked || sums_in_parts)) return true;
    if (step.kind == ScoreStep::Kind::kScale && is_masked) {
      // A power of two rounds nothing.
      int exponent = 0;
      if (std::frexp(PlainFactorOf(step).value_or(0), &exponent) != 0.5) return true;
    }
    is_masked |= Masks(step);
  }
  return false;
}

// Then their order does not matter.
bool TermsAreSmallOrSwamp(const AttentionFormula& formula) {
  std::optional<double> sum;
  for (const ScoreStep& step : formula.steps) {
    if (step.kind == ScoreStep::Kind::kAdd) {
      const Magnitude term = MagnitudeOf(step.other());
      sum = sum.value_or(0) + (step.node->Is(kSub) ? term.overall() : term.bound);
    } else if (step.kind == ScoreStep::Kind::kScale && sum) {
      const auto factor = PlainFactorOf(step);
      if (!factor) return false;
      *sum *= *factor;
    }
    if (sum > kLargestSmallTerm) return false;
  }
  return true;
}

// Whether the scores, without their terms, are too small to show beside each fill.
bool FillsOutweighScores(const AttentionFormula& formula) {
  if (std::ranges::none_of(formula.steps, [](auto& step) { return FillOf(step).has_value(); })) {
    return true;
  }
  // A normalization of the heads alone would turn an overflow in K into a NaN that V lacks.
  const Value* tokens = TokensOf(*formula.key.value);
  const auto width = HeadWidth(formula);
  if (!width || tokens == nullptr || std::isinf(MagnitudeOf(*tokens).overall())) return false;
  double bound = static_cast<double>(*width) * MagnitudeOf(*formula.query.value).overall() *
                 MagnitudeOf(*formula.key.value).overall();
  for (const ScoreStep& step : formula.steps) {
    if (step.kind == ScoreStep::Kind::kScale) {
      bound *= std::max(PlainFactorOf(step).value_or(Magnitude().bound), 1.0);
    } else if (const auto fill = FillOf(step)) {
      // A fill that swamps is added as it is. For another, it is enough to lie far below all
      // scores.
      const double depth = std::min(-*fill, LargestFloat(kKernelType));
      if (!(bound <= depth * (SwampsScores(*fill) ? 0x1p-25 : 0.5))) return false;
    }
  }
  return true;
}

// A step that replaces scores becomes one that adds to them, and so keeps their NaNs. Whether those
// would show anyway.
//
// A token that is not finite spoils its key, but its value too, and with that every result: even a
// weight of 0 gives NaN. A spoilt query shows only where it sees no key and the fill is finite.
bool ReplacesAsAdding(const AttentionFormula& formula) {
  return std::ranges::all_of(formula.steps, [&](const ScoreStep& step) {
    const auto fill = FillOf(step);
    if (!fill) return true;
    const Value* tokens = TokensOf(*formula.value.value);
    return fill <= std::max(kSafeFill, -LargestFloat(ElementOf(step.scores()))) &&
           tokens != nullptr && TokensOf(*formula.key.value) == tokens &&
           (IsMinusInfinity(fill) || TokensOf(*formula.query.value) == tokens);
  });
}

class TermCollector {
 public:
  TermCollector(const AttentionFormula& formula, Shaper& shaper)
      : formula_(&formula), shaper_(&shaper) {
    terms_.query = HeadsOf(formula.query, shaper, &terms_.scale);
    terms_.key = HeadsOf(formula.key, shaper, &terms_.scale);
  }

  std::optional<ScoreTerms> Run() {
    const std::vector<ScoreStep>& steps = formula_->steps;
    const ScoreStep* regroup = nullptr;
    const Dims end = Permuted(DimsOf(*formula_->weights.value), formula_->weights.order);
    for (auto step = steps.begin(); step != steps.end(); ++step) {
      if (step->kind != ScoreStep::Kind::kRegroup) {
        if (!Apply(*step)) return std::nullopt;
        continue;
      }
      if (regroup == nullptr) regroup = &*step;
      if (step->node->Is(kReshape)) shaper_->LearnElements(step->node->input(1));
      const bool moves_mask = mask_ != nullptr && !CoversSizes(DimsOf(regroup->scores()), end);
      if (is_regrouped_ || moves_mask || std::any_of(step, steps.end(), Masks)) Regroup(*step);
    }
    if (regroup != nullptr && !CoversSizes(DimsOf(regroup->scores()), end)) {
      Rebatch(DimsOf(regroup->scores()), end);
    }
    if (is_regrouped_) {
      terms_.mask = {mask_, end};
    } else if (mask_ != nullptr) {
      if (!RankOf(*mask_)) return std::nullopt;
      terms_.mask = shaper_->WithRank(Sized(*mask_), std::ssize(formula_->weights.order));
    }
    // The kernel scales an operand, which a huge scale would overflow before its product.
    constexpr double kLargestScale = 0x1p16;
    if (!std::isnormal(static_cast<float>(terms_.scale)) ||
        std::abs(terms_.scale) > kLargestScale) {
      return std::nullopt;
    }
    return terms_;
  }

 private:
  bool Apply(const ScoreStep& step) {
    switch (step.kind) {
      case ScoreStep::Kind::kScale:
        return Scale(step);
      case ScoreStep::Kind::kAdd:
        return Add(step);
      case ScoreStep::Kind::kSelect:
        return Select(step);
      case ScoreStep::Kind::kFloor:
        if (mask_ != nullptr) mask_ = Emit(kMax, {mask_, Constant(ClampOf(*step.node)->low)});
        return true;
      default:
        return true;
    }
  }

  bool Scale(const ScoreStep& step) {
    const double factor = PlainFactorOf(step).value_or(0);
    if (is_final_ || (fill_ && !SwampsScores(*fill_ * factor))) return false;
    if (fill_) *fill_ *= factor;
    if (factor > 0) {
      terms_.scale *= factor;
    } else {
      Heads& query = terms_.query;
      const Sized rows = shaper_->Cast(shaper_->Transpose(query.source, query.order),
                                       ElementOf(*query.source.value), kKernelType);
      Value& scaled = *Emit(step.node->name(), {rows.value, Standard(step.other(), step)});
      if (!RankOf(scaled) || is_regrouped_) return false;
      query.order = AxesInOrder(std::ssize(query.order));
      query.source = Sized(scaled);
      query.dims = query.source.dims;
    }
    if (mask_ != nullptr) mask_ = Emit(step.node->name(), {mask_, Standard(step.other(), step)});
    return true;
  }

  bool Add(const ScoreStep& step) {
    Value* term = Standard(step.other(), step);
    if (mask_ != nullptr) {
      mask_ = Emit(step.node->name(), {mask_, term});
    } else {
      mask_ = step.node->Is(kSub) ? Emit(kNeg, {term}) : term;
    }
    has_term_ = true;
    return !is_final_;
  }

  bool Select(const ScoreStep& step) {
    double fill = *ScalarOf(step.other());
    if (is_final_ || fill > kHighestFill) return false;
    if (!SwampsScores(fill)) {
      // A lower one does the same, unless something else competes with it.
      if (has_term_) return false;
      fill = -LargestFloat(kKernelType);
      is_final_ = true;
    }
    fill_ = std::max(fill_.value_or(fill), fill);
    has_term_ = true;
    Value* kept = mask_ != nullptr ? mask_ : Constant(0);
    Value* hidden = Constant(fill);
    if (step.through == 2) std::swap(kept, hidden);
    mask_ = Emit(kWhere, {Standard(step.node->input(0), step), kept, hidden});
    return true;
  }

  // A term that is added to another view of the scores may vary along any of their axes. So the
  // mask takes the scores' whole shape, and is reshaped as they were.
  void Regroup(const ScoreStep& step) {
    if (!is_regrouped_) {
      shaper_->Learn(terms_.query.source);
      shaper_->Learn(terms_.key.source);
      Dims dims = terms_.query.dims;
      const size_t keys = dims.size() - 1;
      for (size_t i = 0; i + 1 < keys; ++i) dims[i] = shaper_->Common(dims[i], terms_.key.dims[i]);
      dims[keys] = terms_.key.dims[keys - 1];
      mask_ = Emit(kExpand, {mask_ != nullptr ? mask_ : Constant(0), shaper_->Vector(dims)});
      is_regrouped_ = true;
    }
    std::vector<Value*> operands = step.node->inputs().ToVector();
    operands[0] = mask_;
    mask_ = EmitLike(shaper_->builder(), *step.node, operands).get();
  }

  // Gives Q and K the batch axes of the second product.
  void Rebatch(Dims from, Dims to) {
    shaper_->Learn(terms_.query.source);
    shaper_->Learn(terms_.key.source);
    for (Heads* heads : {&terms_.query, &terms_.key}) {
      std::copy(heads->dims.end() - 2, heads->dims.end(), from.end() - 2);
      std::copy(heads->dims.end() - 2, heads->dims.end(), to.end() - 2);
      const Sized whole = shaper_->Expand(shaper_->Transpose(heads->source, heads->order), from);
      *heads = {shaper_->Reshape(whole, to), AxesInOrder(std::ssize(to)), to};
    }
  }

  // An operand of the step, in standard order and in the kernel's type.
  Value* Standard(Value& operand, const ScoreStep& step) {
    Sized tensor(operand);
    if (!IsIdentity(step.order)) {
      tensor = shaper_->Transpose(shaper_->WithRank(tensor, std::ssize(step.order)), step.order);
    }
    const ElementType own = ElementOf(operand);
    return own == ElementType::kBool ? tensor.value : shaper_->Cast(tensor, own, kKernelType).value;
  }

  Value* Emit(const OpName& op, Operands inputs) {
    return shaper_->builder().Emit(op, inputs).get();
  }
  Value* Constant(double number) {
    return Filled(shaper_->builder(), kKernelType, {}, number).get();
  }

  const AttentionFormula* formula_;
  Shaper* shaper_;
  ScoreTerms terms_;
  Value* mask_ = nullptr;
  // The highest constant that has replaced scores.
  std::optional<double> fill_;
  bool has_term_ = false;
  bool is_final_ = false;
  bool is_regrouped_ = false;
};

}  // namespace

bool KeepsExtremeScores(const AttentionFormula& formula) {
  return ReplacesAsAdding(formula) && (!ReordersTerms(formula) || TermsAreSmallOrSwamp(formula)) &&
         FillsOutweighScores(formula);
}

std::optional<ScoreTerms> CollectTerms(const AttentionFormula& formula, Shaper& shaper) {
  return TermCollector(formula, shaper).Run();
}

}  // namespace tenon::onnx::rules

// What hooks see: ShapeFacts and Inference.

#include "tenon/shape/inference.h"

#include <algorithm>

#include "lib/core/analysis/shape_facts.h"
#include "lib/core/ir/dim_expr.h"
#include "lib/core/support/access.h"

namespace tenon {
namespace {

std::optional<Contents> ContentsOfConstant(const Tensor& tensor) {
  const ElementType type = tensor.element_type();
  if (std::cmp_greater(tensor.size(), ShapeFacts::kMaxContents) ||
      !(IsInteger(type) || type == ElementType::kBool)) {
    return std::nullopt;
  }
  Contents contents(tensor.size());
  for (size_t i = 0; i < contents.size(); ++i) {
    const int64_t element = tensor.IntAt(i);
    if (element >= 0 || type != ElementType::kUInt64) contents[i] = element;
  }
  return contents;
}

// A size over one symbol rules out that symbol's smallest values: floordiv(h-3,2)+1 needs h >= 3.
void RaiseMinimum(detail::ShapeState& state, Dim size) {
  constexpr int64_t kLargestMinimum = 1024;
  const std::vector<Dim> symbols = size.Symbols();
  if (symbols.size() != 1) return;
  const auto is_ruled_out = [size](int64_t value) {
    return Substitute(size, [value](std::string_view) { return Dim(value); }).upper_bound() < 1;
  };
  int64_t& minimum = state.minimums[symbols.front().symbol()];
  while (minimum < kLargestMinimum && is_ruled_out(minimum)) ++minimum;
}

void RecordPositive(detail::ShapeState& state, Dim size) {
  using Kind = detail::DimExpr::Kind;
  const detail::DimExpr* expr = detail::DimAlgebra::Expr(size);
  if (expr == nullptr || expr->lower >= 1 || !state.positive_sizes.insert(expr).second) return;
  state.is_worth_another_sweep |= state.was_asked_in_vain;
  // It is at least 1 and at most 1.
  if (state.learns_equal_sizes &&
      state.positive_sizes.contains(detail::DimAlgebra::Expr(2 - size))) {
    state.is_worth_another_sweep |= state.equal_sizes.AddZero(size - 1);
  }
  RaiseMinimum(state, size);
  // Of a factor it follows only that it is not 0.
  for (const Dim factor : Factors(size)) {
    if (factor.lower_bound() == 0) RecordPositive(state, factor);
  }
  if (expr->kind == Kind::kBroadcast || expr->kind == Kind::kMin) {
    for (const Dim argument : expr->arguments) RecordPositive(state, argument);
  }
}

}  // namespace

ShapeFacts::ShapeFacts() : state_(std::make_unique<detail::ShapeState>()) {}
ShapeFacts::~ShapeFacts() = default;

std::optional<Contents> ShapeFacts::contents(const Value& value) const {
  if (const Tensor* tensor = value.constant_tensor()) return ContentsOfConstant(*tensor);
  const auto found = state_->contents.find(value.id());
  if (found == state_->contents.end()) return std::nullopt;
  return found->second;
}

bool ShapeFacts::IsPositive(Dim size) const {
  if (size.lower_bound() >= 1) return true;
  if (!size.is_symbolic()) return false;
  if (size.upper_bound() < 1) return false;
  const auto is_recorded = [this](Dim dim) {
    return dim.lower_bound() >= 1 || state_->positive_sizes.contains(detail::DimAlgebra::Expr(dim));
  };
  if (is_recorded(size) || is_recorded(size - 1)) return true;
  if (size.lower_bound() == 0 && std::ranges::all_of(Factors(size), is_recorded)) return true;
  if (!state_->minimums.empty()) {
    Context& context = *detail::DimAlgebra::Expr(size)->context;
    // A symbol is its minimum plus some size.
    const Dim shifted = Substitute(size, [&](std::string_view name) {
      const auto minimum = state_->minimums.find(name);
      return context.Symbol(name) + (minimum != state_->minimums.end() ? minimum->second : 0);
    });
    if (ProvablyLessEqual(1, shifted)) return true;
  }
  state_->was_asked_in_vain = true;
  return false;
}

void Inference::ForgetPendingContents() { detail::Access::state(*facts_).pending.clear(); }

const Tensor* Inference::constant(size_t index) const {
  has_read_constants_ = true;
  const Value* value = node_->optional_input(index);
  return value != nullptr ? value->constant_tensor() : nullptr;
}

std::optional<Contents> Inference::contents(size_t index) const {
  has_read_constants_ = true;
  const Value* value = node_->optional_input(index);
  if (value == nullptr) return std::nullopt;
  if (const Tensor* tensor = value->constant_tensor()) return ContentsOfConstant(*tensor);
  return AskForFacts() != nullptr ? facts_->contents(*value) : std::nullopt;
}

bool Inference::IsPositive(Dim size) const {
  return size.lower_bound() >= 1 || (AskForFacts() != nullptr && facts_->IsPositive(size));
}

void Inference::SetAnyOutput(size_t index, Type type) {
  if (index >= node_->num_outputs()) return;
  if (type.encoding() != nullptr && node_->def().ignores_encodings) type = type.WithEncoding({});
  SetSlot(index, type);
}

void Inference::SetContents(size_t index, Contents contents) {
  if (AskForFacts() == nullptr || index >= node_->num_outputs() ||
      contents.size() > ShapeFacts::kMaxContents) {
    return;
  }
  std::vector<std::optional<Contents>>& pending = detail::Access::state(*facts_).pending;
  pending.resize(std::max(pending.size(), index + 1));
  pending[index] = std::move(contents);
}

void Inference::RequirePositive(Dim size) {
  if (size.lower_bound() >= 1 || AskForFacts() == nullptr || node_->block().owner() != nullptr)
    return;
  detail::ShapeState& state = detail::Access::state(*facts_);
  if (state.learns_from_failures) RecordPositive(state, size);
}

Violation& Inference::Fail(std::string_view invariant, std::string message) {
  failed_ = true;
  return checker_->Fail(invariant, std::move(message));
}

void Inference::SetSlot(size_t index, Type type) {
  if (index > rest_.size()) rest_.resize(index);
  (index == 0 ? first_ : rest_[index - 1]) = type;
}

}  // namespace tenon

// Min of Min, and Max of Max, with their constants as one.

#include <algorithm>
#include <cmath>

#include "passes/onnx/rules/rule_support.h"
#include "tenon/onnx/evaluate.h"

namespace tenon::onnx::rules {
namespace {

// The operands of a Min or Max, and those of the ones that only feed it.
struct Candidates {
  explicit Candidates(const Node& root) {
    for (Value* operand : root.inputs()) {
      if (const Node* nested = SoleProducer(*operand, root.name())) {
        // A long chain is looked at from each of its nodes, so only one with a constant is opened.
        if (std::ranges::any_of(nested->inputs(), &Value::constant_tensor)) {
          std::ranges::for_each(nested->inputs(), [this](Value* part) { Add(*part); });
          continue;
        }
      }
      Add(*operand);
    }
  }
  void Add(Value& value) {
    (value.constant_tensor() != nullptr ? constants : computed).push_back(&value);
  }

  std::vector<Value*> computed;
  std::vector<Value*> constants;
};

// Nothing if the model would grow by it.
std::optional<Tensor> ExtremeOf(const OpName& op, std::span<Value* const> constants) {
  constexpr int64_t kSmall = 1024;
  const auto size = [](const Value* constant) { return constant->constant_tensor()->size(); };
  const Value& largest = **std::ranges::max_element(constants, {}, size);
  std::optional<Tensor> extreme = *largest.constant_tensor();
  for (const Value* constant : constants) {
    if (size(constant) > kSmall && !constant->has_one_use()) return std::nullopt;
    if (constant == &largest) continue;
    if (!BroadcastsInto(*constant, largest) && extreme->size() * size(constant) > kSmall) {
      return std::nullopt;
    }
    extreme = Evaluate(op, {*extreme, *constant->constant_tensor()});
    if (!extreme) break;
  }
  return extreme;
}

// Which of two zeros a runtime takes for the larger depends on their order.
Replacement MergeConstants(Match& m, bool keeps_zero_signs) {
  Candidates operands(m.root());
  if (operands.constants.size() < 2 || operands.computed.empty()) return nullptr;
  const bool is_float = IsFloat(ElementOf(*operands.constants[0]));
  const auto holds = [](const Tensor& tensor, auto test) {
    return std::ranges::any_of(tensor.ToDoubles(), test);
  };
  for (const Value* constant : operands.constants) {
    if (is_float && holds(*constant->constant_tensor(), [](double v) { return std::isnan(v); })) {
      return nullptr;
    }
  }
  const std::optional<Tensor> extreme = ExtremeOf(m.root().name(), operands.constants);
  if (!extreme) return nullptr;
  if (keeps_zero_signs && is_float &&
      (operands.computed.size() > 1 || holds(*extreme, [](double v) { return v == 0; }))) {
    return nullptr;
  }
  operands.computed.push_back(m.Constant(*extreme));
  return EmitLike(m, m.root(), operands.computed);
}

}  // namespace

void AddExtremes(RuleSet& rules) {
  // Min(Min(x, a), b) -> Min(x, min(a, b)), likewise Max
  const Pattern extreme = AnyOpOf({kMin, kMax});
  rules.Add("min-max-chain", extreme, [](Match& m) { return MergeConstants(m, true); });
  rules.Add("min-max-chain", extreme, [](Match& m) { return MergeConstants(m, false); })
      .Inexact(Deviation::kNearZero);
}

}  // namespace tenon::onnx::rules

#pragma once

// What a rule of conversion sees: one node, at one step of its operator.

#include <string>

#include "passes/onnx/opsets/expr.h"
#include "tenon/rewrite/rule.h"

namespace tenon::onnx::opsets {

// The rules are in this group of the registry. Of those with one name, the newest is asked first.
inline constexpr std::string_view kRuleGroup = "opsets";

// What the converter tells the rule that it is asking, as `pass.shared<Errand>()`.
struct Errand {
  // Null outside a conversion.
  Knowledge* knowledge = nullptr;
  History* history = nullptr;
  int64_t step = 0;
  bool is_up = false;
  // What the rule wants the user to know.
  std::string caveat;
};

class Change : public Site {
 public:
  Change(Match& match, Errand& errand)
      : Site(match, *errand.knowledge, *errand.history), match_(match), errand_(errand) {}

  Node& node() const { return match_.root(); }
  bool Is(const OpName& op) const { return node().Is(op); }
  // The opset with which the operator changed.
  int64_t step() const { return errand_.step; }
  bool is_up() const { return errand_.is_up; }
  // The opset on the other side of the step.
  int64_t opset() const { return is_up() ? step() : step() - 1; }

  // An operand, which is absent past the end; all of them.
  Expr operator[](size_t index) { return {*this, node().optional_input(index)}; }
  Exprs operands();
  bool IsUsed(size_t output) const {
    return output < node().num_outputs() && node().output(output).has_uses();
  }

  bool Has(std::string_view name) const { return node().FindAttribute(name) != nullptr; }
  int64_t IntOr(std::string_view name, int64_t fallback) const;
  bool Flag(std::string_view name, bool fallback = false) const;
  double FloatOr(std::string_view name, double fallback) const;
  std::string_view StringOr(std::string_view name, std::string_view fallback) const;
  Shape IntsOr(std::string_view name, const Shape& fallback) const;
  ElementType TypeOr(std::string_view name, ElementType fallback) const;

  // The node on the other side of the step, with these attributes set, or removed if they are null.
  // An attribute that is an operand there becomes one.
  Exprs Rebuild(const Exprs& inputs, Attributes changes = {}) {
    return RebuildAs(node().name(), inputs, changes, node().num_outputs());
  }
  Exprs RebuildAs(const OpName& op, const Exprs& inputs, Attributes changes, size_t outputs = 1);
  // The same node less these attributes; nothing if it has none of them.
  Exprs Without(std::initializer_list<std::string_view> names);

  bool follows_standard() const;
  // Refuses the node, unless the user has said that the standard decides.
  void Disputed(std::string_view what) const;
  // The result is right, but takes much more time or memory than the operator did.
  void Slow(std::string_view how) const { errand_.caveat = how; }

 private:
  Match& match_;
  Errand& errand_;
};

// A rule returns a value for each output that is used, or nothing if the node means the same on the
// other side as it stands. It calls Refuse if it finds no way.
void AddRule(RuleSet& rules, std::string_view name, Exprs (*rule)(Change&),
             Caller at = Caller::current());

// The families.
void AddActivationRules(RuleSet& rules);
void AddArgumentRules(RuleSet& rules);
void AddArithmeticRules(RuleSet& rules);
void AddAttentionRules(RuleSet& rules);
void AddControlFlowRules(RuleSet& rules);
void AddEarlyOpsetRules(RuleSet& rules);
void AddEinsumRules(RuleSet& rules);
void AddElementTypeRules(RuleSet& rules);
void AddIndexingRules(RuleSet& rules);
void AddNormalizationRules(RuleSet& rules);
void AddPoolingRules(RuleSet& rules);
void AddQuantizationRules(RuleSet& rules);
void AddReductionRules(RuleSet& rules);
void AddReshapingRules(RuleSet& rules);
void AddResizingRules(RuleSet& rules);
void AddSamplingRules(RuleSet& rules);
void AddSignalRules(RuleSet& rules);
void AddTrainingRules(RuleSet& rules);

// Refuses a node, one of whose values has a type that its operator lacks at that opset.
[[noreturn]] void RefuseType(const OpName& op, Type type, int64_t opset);

}  // namespace tenon::onnx::opsets

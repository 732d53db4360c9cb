// Building patterns and rules.

#include <absl/strings/str_cat.h>

#include "lib/core/rewrite/matcher.h"
#include "lib/core/support/access.h"

namespace tenon {

using detail::PatternNode;
using Kind = PatternNode::Kind;

namespace {

Pattern Make(PatternNode node) {
  return detail::Access::Make<Pattern>(std::make_shared<const PatternNode>(std::move(node)));
}

}  // namespace

Pattern::Pattern(std::shared_ptr<const PatternNode> node) : node_(std::move(node)) {}
Pattern::Pattern(Var variable) : Pattern(Make({.variables = {std::string(variable.name)}})) {}

Pattern Pattern::As(Var variable) const {
  PatternNode copy = *node_;
  copy.variables.emplace_back(variable.name);
  return Make(std::move(copy));
}

Pattern Pattern::OneUse() const {
  PatternNode copy = *node_;
  copy.one_use = true;
  return Make(std::move(copy));
}

Pattern Pattern::Where(std::function<bool(const Value&)> guard, Caller /*at*/) const {
  PatternNode copy = *node_;
  copy.guards.push_back(std::move(guard));
  return Make(std::move(copy));
}

Pattern OpWith(const OpName& op, std::vector<Pattern> operands) {
  auto stored =
      std::make_shared<const std::string>(absl::StrCat(op.domain(), op.name(), op.overload()));
  const std::string_view text = *stored;
  const OpName name(text.substr(0, op.domain().size()),
                    text.substr(op.domain().size(), op.name().size()),
                    text.substr(op.domain().size() + op.name().size()));
  return Make({.kind = Kind::kOp,
               .op = name,
               .op_text = std::move(stored),
               .children = std::move(operands)});
}

Pattern AnyOp(const OpName& op) { return OpWith(op, {Rest()}); }
Pattern Const(Var variable) { return Make({.kind = Kind::kConstant}).As(variable); }
Pattern Maybe(const Pattern& operand) {
  return Make({.kind = Kind::kMaybe, .children = {operand}});
}
Pattern Rest() { return Make({.kind = Kind::kRest}); }
Pattern AnyOf(std::vector<Pattern> alternatives) {
  return Make({.kind = Kind::kAnyOf, .children = std::move(alternatives)});
}

std::vector<OpName> RootOperators(const Pattern& pattern) {
  const PatternNode& root = detail::Access::node(pattern);
  if (root.kind == Kind::kOp) return {root.op};
  std::vector<OpName> all;
  if (root.kind != Kind::kAnyOf) return all;
  for (const Pattern& alternative : root.children) {
    const std::vector<OpName> some = RootOperators(alternative);
    if (some.empty()) return {};
    all.insert(all.end(), some.begin(), some.end());
  }
  return all;
}

Rule& RuleSet::Add(std::string name, Pattern pattern, std::function<Replacement(Match&)> rewrite,
                   Caller at) {
  if (RootOperators(pattern).empty()) {
    throw IrError("the pattern of the rule '" + name + "' has no operator at its root", at);
  }
  return rules_.emplace_back(Rule{std::move(name), std::move(pattern), std::move(rewrite), at});
}

Operand Match::operator[](detail::VarAt variable) const {
  for (const detail::Binding& binding : bindings_) {
    if (binding.name == variable.variable.name) return {binding.value, variable.where};
  }
  return {nullptr, variable.where};
}

Node& Match::node(Var variable, Caller at) const {
  const Value* value = (*this)[variable];
  if (value == nullptr || value->producer() == nullptr) {
    throw IrError(
        absl::StrCat("the variable '", variable.name, "' is not bound to a node's output"), at);
  }
  return *value->producer();
}

const Tensor& Match::tensor(Var variable, Caller at) const {
  const Value* value = (*this)[variable];
  if (value == nullptr || value->constant_tensor() == nullptr) {
    throw IrError(
        absl::StrCat("the variable '", variable.name, "' is not bound to a constant tensor"), at);
  }
  return *value->constant_tensor();
}

}  // namespace tenon

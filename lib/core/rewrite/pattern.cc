// Building patterns and rules.

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <set>

#include "lib/core/rewrite/pattern_node.h"
#include "tenon/rewrite/rule.h"

namespace tenon {

using detail::PatternNode;
using Kind = PatternNode::Kind;

namespace {

void Summarize(PatternNode& node) {
  const bool is_op = node.kind == Kind::kOp;
  const bool is_group = node.kind == Kind::kAnyOf || node.kind == Kind::kAllOf;
  node.is_plain = node.kind != Kind::kAllOf && node.output == 0 && node.attributes.empty() &&
                  node.users.empty();
  node.most_bindings = node.variables.size();
  node.is_rooted = is_op || (is_group && !node.children.empty());
  node.has_later_output = node.output != 0;
  node.head_bits = 0;
  if (is_op) node.head_bits = node.traits == Trait::kNone ? HeadBit(node.op) : ~uint64_t{0};
  for (const Pattern& child : node.children) {
    const PatternNode& part = PartOf(child);
    node.is_plain &= part.is_plain;
    node.most_bindings += part.most_bindings;
    if (!is_group || (node.kind == Kind::kAllOf && &child != node.children.data())) continue;
    node.is_rooted &= part.is_rooted;
    node.has_later_output |= part.has_later_output;
    node.head_bits |= part.head_bits;
  }
}

Pattern Make(PatternNode node) {
  Summarize(node);
  return detail::Access::Make<Pattern>(std::make_shared<const PatternNode>(std::move(node)));
}

// Changes an Op, or each of an AnyOf of them.
Pattern ChangeOps(const PatternNode& pattern, std::string_view method, Caller at,
                  const std::function<void(PatternNode&)>& change) {
  PatternNode copy = pattern;
  if (copy.kind == Kind::kOp) {
    change(copy);
  } else if (copy.kind == Kind::kAnyOf) {
    for (Pattern& child : copy.children) child = ChangeOps(PartOf(child), method, at, change);
  } else {
    throw IrError(absl::StrCat(method, " needs an Op, not ", SpellPattern(pattern)), at);
  }
  return Make(std::move(copy));
}

bool HasSeveralRoots(const Pattern& pattern) {
  const PatternNode& part = PartOf(pattern);
  return part.kind == Kind::kAllOf ||
         (part.kind == Kind::kAnyOf && std::ranges::any_of(part.children, HasSeveralRoots));
}

void RequireOneNode(const Pattern& pattern, std::string_view method, Caller at) {
  if (PartOf(pattern).is_rooted && !HasSeveralRoots(pattern)) return;
  throw IrError(absl::StrCat(method, " needs an Op, not ", SpellPattern(PartOf(pattern))), at);
}

Pattern WithUserTest(PatternNode pattern, PatternNode::UserTest test) {
  RequireOneNode(test.user, test.is_for_all ? "OnlyUsedBy" : "UsedBy", test.where);
  pattern.users.push_back(std::move(test));
  return Make(std::move(pattern));
}

// Which of the patterns for users ForEachPart enters.
enum class Entering : uint8_t { kNoUsers, kUsersThatBind, kAllUsers };

void ForEachPart(const Pattern& pattern, Entering entering,
                 const std::function<void(const PatternNode&)>& visit) {
  const PatternNode& part = PartOf(pattern);
  visit(part);
  for (const Pattern& child : part.children) ForEachPart(child, entering, visit);
  for (const PatternNode::UserTest& test : part.users) {
    if (entering >= (test.is_for_all ? Entering::kAllUsers : Entering::kUsersThatBind)) {
      ForEachPart(test.user, entering, visit);
    }
  }
}

void AddVariables(const Pattern& pattern, Entering entering, std::set<std::string_view>& names) {
  ForEachPart(pattern, entering, [&](const PatternNode& part) {
    names.insert(part.variables.begin(), part.variables.end());
  });
}

void CheckParts(const Pattern& pattern, const std::string& rule, Caller at) {
  std::set<std::string_view> of_values;
  AddVariables(pattern, Entering::kAllUsers, of_values);
  ForEachPart(pattern, Entering::kAllUsers, [&](const PatternNode& part) {
    if (part.kind != Kind::kAnyOf && std::ranges::any_of(part.children, HasSeveralRoots)) {
      throw IrError("the pattern of the rule '" + rule + "' has an AllOf as an operand", at);
    }
    for (const PatternNode::AttributeTest& test : part.attributes) {
      if (!test.variable || !of_values.contains(*test.variable)) continue;
      throw IrError("the variable '" + *test.variable + "' stands for a value and an attribute",
                    test.where);
    }
  });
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

Pattern Pattern::Where(std::function<bool(const Value&)> guard, Caller at) const {
  PatternNode copy = *node_;
  copy.guards.push_back({std::move(guard), at});
  return Make(std::move(copy));
}

Pattern Pattern::Output(size_t index, Caller at) const {
  return ChangeOps(*node_, "Output", at, [index](PatternNode& op) { op.output = index; });
}

Pattern Pattern::AnyOutput(Caller at) const {
  return ChangeOps(*node_, "AnyOutput", at,
                   [](PatternNode& op) { op.output = PatternNode::kAnyOutput; });
}

Pattern Pattern::With(std::string_view attribute, Attribute value, Attribute fallback,
                      Caller at) const {
  const PatternNode::AttributeTest test = {std::string(attribute), std::nullopt, std::move(value),
                                           std::move(fallback), at};
  return ChangeOps(*node_, "With", at, [&](PatternNode& op) { op.attributes.push_back(test); });
}

Pattern Pattern::With(std::string_view attribute, Var variable, Attribute fallback,
                      Caller at) const {
  const PatternNode::AttributeTest test = {std::string(attribute), std::string(variable.name),
                                           Attribute(), std::move(fallback), at};
  return ChangeOps(*node_, "With", at, [&](PatternNode& op) { op.attributes.push_back(test); });
}

Pattern Pattern::UsedBy(const Pattern& user, Caller at) const {
  return WithUserTest(*node_, {.user = user, .is_for_all = false, .where = at});
}

Pattern Pattern::OnlyUsedBy(const Pattern& user, Caller at) const {
  return WithUserTest(*node_, {.user = user, .is_for_all = true, .where = at});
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

Pattern OpWith(Trait traits, std::vector<Pattern> operands) {
  return Make({.kind = Kind::kOp, .traits = traits, .children = std::move(operands)});
}

Pattern AnyOp(const OpName& op) { return OpWith(op, {Rest()}); }
Pattern AnyOp(Trait traits) { return OpWith(traits, {Rest()}); }
Pattern Const(Var variable) { return Make({.kind = Kind::kConstant}).As(variable); }
Pattern Maybe(const Pattern& operand) {
  return Make({.kind = Kind::kMaybe, .children = {operand}});
}
Pattern Rest() {
  static const Pattern kRest = Make({.kind = Kind::kRest});
  return kRest;
}
Pattern AnyOf(std::vector<Pattern> alternatives) {
  return Make({.kind = Kind::kAnyOf, .children = std::move(alternatives)});
}

Pattern AllOf(std::vector<Pattern> roots, Caller at) {
  if (roots.empty()) throw IrError("AllOf needs a root", at);
  std::set<std::string_view> bound;
  for (const Pattern& root : roots) {
    RequireOneNode(root, "AllOf", at);
    std::set<std::string_view> own;
    AddVariables(root, Entering::kNoUsers, own);
    if (&root != roots.data() &&
        std::ranges::none_of(own, [&](std::string_view name) { return bound.contains(name); })) {
      throw IrError(absl::StrCat("the root ", SpellPattern(PartOf(root)),
                                 " shares no value's variable with those before it"),
                    at);
    }
    AddVariables(root, Entering::kUsersThatBind, bound);
  }
  return Make({.kind = Kind::kAllOf, .children = std::move(roots)});
}

bool CanBeRootOf(const PatternNode& pattern, const Node& node) {
  if ((pattern.head_bits & HeadBit(node.name())) == 0) return false;
  if (pattern.kind == Kind::kOp) return HasOperatorOf(pattern, node);
  if (pattern.kind == Kind::kAllOf) return CanBeRootOf(PartOf(pattern.children.front()), node);
  return std::ranges::any_of(
      pattern.children, [&](const Pattern& child) { return CanBeRootOf(PartOf(child), node); });
}

Rule& RuleSet::Add(std::string name, Pattern pattern, std::function<Replacement(Match&)> rewrite,
                   Caller at) {
  if (!PartOf(pattern).is_rooted) {
    throw IrError("the pattern of the rule '" + name + "' has no operator at its root", at);
  }
  if (!PartOf(pattern).is_plain) CheckParts(pattern, name, at);
  return rules_.emplace_back(Rule{std::move(name), std::move(pattern), std::move(rewrite), at});
}

Operand Match::operator[](detail::VarAt variable) const {
  for (const detail::Binding& binding : bindings_) {
    if (IsSameVariable(binding.name, variable.variable.name))
      return {binding.value, variable.where};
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

const Attribute& Match::attribute(Var variable, Caller at) const {
  for (const detail::Binding& binding : bindings_) {
    if (binding.name == variable.name && binding.attribute != nullptr) return *binding.attribute;
  }
  throw IrError(absl::StrCat("the variable '", variable.name, "' is not bound to an attribute"),
                at);
}

}  // namespace tenon

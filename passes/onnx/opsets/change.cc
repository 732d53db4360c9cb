#include "passes/onnx/opsets/change.h"

#include <absl/strings/str_split.h>

#include <algorithm>
#include <set>

#include "tenon/pass/pass.h"

namespace tenon::onnx::opsets {
namespace {

Pattern OperatorsOfRule(std::string_view rule) {
  std::set<std::string_view> names;
  for (const Step& step : AllSteps()) {
    if (step.up != rule && step.down != rule && rule != kWiderTypesRule) continue;
    for (const std::string_view name : absl::StrSplit(step.operators, ' ')) names.insert(name);
  }
  std::vector<Pattern> operators;
  operators.reserve(names.size());
  for (const std::string_view name : names) operators.push_back(AnyOp(name));
  return AnyOf(std::move(operators));
}

}  // namespace

Exprs Change::operands() {
  Exprs all;
  for (Value* input : node().inputs()) all.emplace_back(*this, input);
  return all;
}

int64_t Change::IntOr(std::string_view name, int64_t fallback) const {
  return node().IntOr(name, fallback);
}

bool Change::Flag(std::string_view name, bool fallback) const {
  return IntOr(name, fallback ? 1 : 0) != 0;
}

double Change::FloatOr(std::string_view name, double fallback) const {
  return node().FloatOr(name, fallback);
}

std::string_view Change::StringOr(std::string_view name, std::string_view fallback) const {
  return node().StringOr(name, fallback);
}

Shape Change::IntsOr(std::string_view name, const Shape& fallback) const {
  return Has(name) ? node().attribute(name).AsInts() : fallback;
}

ElementType Change::TypeOr(std::string_view name, ElementType fallback) const {
  const int64_t number = IntOr(name, 0);
  const std::optional<ElementType> type = number != 0 ? ElementTypeFromNumber(number) : fallback;
  if (!type) Refuse("its ", name, " is no element type");
  return *type;
}

Exprs Change::RebuildAs(const OpName& op, const Exprs& inputs, Attributes changes, size_t outputs) {
  std::vector<NamedAttribute> attributes;
  for (const NamedAttribute& attribute : node().attributes()) {
    if (changes.Find(attribute.name) == nullptr) attributes.push_back(attribute);
  }
  std::ranges::copy_if(changes, std::back_inserter(attributes),
                       [](const NamedAttribute& change) { return !change.value.is_null(); });
  if (node().num_blocks() > 0) {
    std::vector<Type> arguments;
    for (const Value& argument : node().child().arguments()) arguments.push_back(argument.type());
    return EmitLoop(op, inputs, attributes, arguments, outputs,
                    [this](const Exprs& given) { return Adopt(node().child(), given); });
  }
  Node* made = TryCreate(op, inputs, attributes, outputs);
  if (made == nullptr) {
    const bool takes_input = history().Takes(op, opset(), 0, inputs.at(0).type());
    RefuseType(op, takes_input ? node().output().type() : inputs[0].type(), opset());
  }
  for (size_t i = 0; i < std::min(outputs, node().num_outputs()); ++i) {
    if (node().output(i).is_absent()) made->output(i).SetType(node().output(i).type());
  }
  return ResultsOf(*made);
}

Exprs Change::Without(std::initializer_list<std::string_view> names) {
  std::vector<NamedAttribute> removals;
  for (const std::string_view name : names) {
    if (Has(name)) removals.push_back({name, {}});
  }
  return removals.empty() ? Exprs() : Rebuild(operands(), removals);
}

bool Change::follows_standard() const { return match_.pass().option("follow-standard").AsBool(); }

void Change::Disputed(std::string_view what) const {
  if (follows_standard()) return;
  Refuse("ONNX Runtime and the standard disagree on ", what,
         "; the pass convert-opset{to=", match_.pass().option("to").AsInt(),
         ",follow-standard=true} takes the standard's side");
}

void AddRule(RuleSet& rules, std::string_view name, Exprs (*rule)(Change&), Caller at) {
  const auto rewrite = [rule](Match& match) -> Replacement {
    auto& errand = match.pass().shared<Errand>();
    if (errand.knowledge == nullptr) return nullptr;
    Change change(match, errand);
    const Exprs results = rule(change);
    if (results.empty()) return nullptr;
    std::vector<Value*> values(match.root().num_outputs());
    for (size_t i = 0; i < std::min(values.size(), results.size()); ++i) {
      if (!match.root().output(i).is_absent()) values[i] = results[i].value();
    }
    return values;
  };
  rules.Add(std::string(name), OperatorsOfRule(name), rewrite, at);
}

void RefuseType(const OpName& op, Type type, int64_t opset) {
  Refuse("opset ", opset, " has no ", op.name(), " for ",
         type.is_tensor() ? std::string(ToString(type.element_type()))
                          : ToString(type.WithoutShape()));
}

}  // namespace tenon::onnx::opsets

// Python's patterns become the rewriter's own, so Python runs only for a guard or a whole match.

#include <absl/strings/str_cat.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <cmath>

#include "python/src/attributes.h"
#include "python/src/builder.h"
#include "python/src/definitions.h"
#include "tenon/onnx/attribute_schema.h"

namespace tenon::python {
namespace {

using Number = std::variant<int64_t, double>;

// As the element type rounds it, and with the sign of a zero.
bool HoldsNumber(const Tensor& tensor, size_t index, Number number) {
  const ElementType type = tensor.element_type();
  const double real = std::visit([](auto each) { return static_cast<double>(each); }, number);
  if (IsFloat(type)) {
    const double rounded = Tensor::FromDoubles(type, {}, {&real, 1}).DoubleAt(0);
    // Underflow, overflow and saturation are no rounding.
    if (std::isfinite(real) && !(std::abs(rounded - real) <= std::abs(real) / 2)) return false;
    return Attribute(rounded) == Attribute(tensor.DoubleAt(index));
  }
  if (!IsInteger(type) && type != ElementType::kBool) return false;
  const int64_t* whole = std::get_if<int64_t>(&number);
  return tensor.DoubleAt(index) == real && (whole == nullptr || tensor.IntAt(index) == *whole);
}

class PatternReader {
 public:
  PatternReader(Defining& defining, Caller where) : defining_(defining), where_(where) {}

  Pattern Read(nb::handle pattern) {
    const std::string kind = FieldOf<Text>(pattern, "_kind").bytes;
    const nb::object detail = nb::getattr(pattern, "_detail");
    std::vector<Pattern> parts;
    for (const nb::handle part : FieldOf<nb::tuple>(pattern, "_parts")) parts.push_back(Read(part));
    if (kind == "variable") return Variable(detail);
    if (kind == "literal") return Literal(detail);
    if (kind == "op") return OpWith(ToOpName(nb::cast<Text>(detail)), std::move(parts));
    if (kind == "rest") return Rest();
    if (kind == "any_of") return AnyOf(std::move(parts));
    if (kind == "all_of") return AllOf(std::move(parts), where_);
    if (kind == "used_by") return parts.at(0).UsedBy(parts.at(1), where_);
    if (kind == "only_used_by") return parts.at(0).OnlyUsedBy(parts.at(1), where_);
    return Narrow(parts.at(0), kind, detail);
  }

  Var Variable(nb::handle name) const {
    return {defining_.workspace().context->Intern(nb::cast<Text>(name).bytes)};
  }

 private:
  Pattern Narrow(const Pattern& base, std::string_view how, nb::handle detail) {
    if (how == "maybe") return Maybe(base);
    if (how == "named") return base.As(Variable(detail));
    if (how == "one_use") return base.OneUse();
    if (how == "output") return base.Output(nb::cast<size_t>(detail), where_);
    if (how == "any_output") return base.AnyOutput(where_);
    if (how == "where") return base.Where(Guard(detail), where_);
    if (how == "constant") {
      return base.Where([](const Value& value) { return value.constant() != nullptr; }, where_);
    }
    const Workspace& workspace = defining_.workspace();
    const std::string name = nb::cast<Text>(detail[0]).bytes;
    const auto op = nb::cast<Text>(detail[3]);
    const auto read = [&](nb::handle value) {
      return onnx::AsDeclared(ToOpName(op), 0, name, ToOptionalAttribute(workspace, value));
    };
    Attribute fallback = read(detail[2]);
    if (how == "binds") return base.With(name, Variable(detail[1]), std::move(fallback), where_);
    const Attribute wanted = read(detail[1]);
    if (wanted.is_null() || !fallback.is_null() || !onnx::IsInStandard(ToOpName(op))) {
      return base.With(name, wanted, std::move(fallback), where_);
    }
    // The standard's default depends on the node's opset.
    const auto is_given_or_default = [name, wanted](const Value& value) {
      const Node* node = value.producer();
      return node != nullptr && (node->FindAttribute(name) != nullptr ||
                                 onnx::DefaultOf(node->module().context(), node->name(),
                                                 node->op().version, name) == wanted);
    };
    return base.With(name, wanted, wanted, where_).Where(is_given_or_default, where_);
  }

  Pattern Literal(nb::handle detail) {
    const auto is_equal =
        [literal = nb::cast<std::pair<Shape, std::vector<Number>>>(detail)](const Value& value) {
          const auto& [shape, numbers] = literal;
          const Tensor* tensor = value.constant_tensor();
          if (tensor == nullptr || tensor->shape() != shape) return false;
          for (size_t i = 0; i < numbers.size(); ++i) {
            if (!HoldsNumber(*tensor, i, numbers[i])) return false;
          }
          return true;
        };
    return Const(Variable(ToStr(absl::StrCat("literal ", ++literals_)))).Where(is_equal, where_);
  }

  std::function<bool(const Value&)> Guard(nb::handle function) {
    return [&workspace = defining_.workspace(), guard = defining_.Keep(function),
            where = where_](const Value& value) {
      bool accepts = false;
      CallBack(workspace, value.module(), Need::kRead, where, [&](ModuleHandle& handle) {
        accepts = Invoke(guard, nb::make_tuple(Wrap(handle, value))).is(Py_True);
      });
      return accepts;
    };
  }

  Defining& defining_;
  Caller where_;
  int literals_ = 0;
};

// From None or a reason; True for in place; a tuple of values; or a list of pairs.
Replacement ToReplacement(ModuleHandle& module, nb::handle result, Caller where) {
  if (result.is_none()) return {nullptr, where};
  if (result.is(Py_True)) return Replacement::InPlace();
  if (nb::isinstance<nb::str>(result)) {
    return Replacement::Decline(module.context().Intern(nb::cast<Text>(result).bytes), where);
  }
  if (nb::isinstance<nb::tuple>(result)) return OperandsIn(module, ItemsOf(result));
  std::vector<Replacement::Pair> pairs;
  for (const nb::handle pair : ItemsOf(result)) {
    pairs.push_back({{OperandIn(module, pair[0]), where}, {OperandIn(module, pair[1]), where}});
  }
  return Replacement::Of(std::move(pairs), where);
}

struct Parameter {
  Var variable;
  bool is_attribute;
};

// The function takes a cursor, the pass's context, the roots, and then the parameters.
Replacement CallRule(Workspace& workspace, nb::handle function,
                     std::span<const Parameter> parameters, Caller where, Match& match) {
  Replacement replacement;
  CallBack(workspace, match.root().module(), Need::kEdit, where, [&](ModuleHandle& handle) {
    const Loan<Cursor> cursor(handle, &match);
    const Loan<Handle<PassContext>> context(handle, &match.pass());
    std::vector<Node*> roots(match.num_roots());
    for (size_t i = 0; i < roots.size(); ++i) roots[i] = &match.root(i);
    nb::list arguments;
    arguments.append(cursor.object());
    arguments.append(context.object());
    arguments.append(WrapAll(handle, roots));
    for (const auto& [variable, is_attribute] : parameters) {
      arguments.append(is_attribute ? ToPython(workspace, Attribute(match.attribute(variable)))
                                    : Wrap(handle, match[variable].get()));
    }
    replacement = ToReplacement(handle, Invoke(function, nb::tuple(arguments)), where);
  });
  return replacement;
}

}  // namespace

void AddRules(Defining& defining, nb::handle definitions, RuleSet& rules) {
  for (const nb::handle definition : ItemsOf(definitions)) {
    const Caller where = defining.LineOf(definition);
    PatternReader reader(defining, where);
    std::vector<Parameter> parameters;
    for (const nb::handle parameter : FieldOf<nb::tuple>(definition, "parameters")) {
      parameters.push_back({reader.Variable(parameter[0]), nb::cast<bool>(parameter[1])});
    }
    const auto rewrite = [&workspace = defining.workspace(), parameters, where,
                          function =
                              defining.Keep(nb::getattr(definition, "rewrite"))](Match& match) {
      return CallRule(workspace, function, parameters, where, match);
    };
    Rule& rule = rules.Add(FieldOf<Text>(definition, "name").bytes,
                           reader.Read(nb::getattr(definition, "pattern")), rewrite, where);
    rule.deviation = static_cast<Deviation>(FieldOf<int>(definition, "deviation"));
    rule.changes_types = FieldOf<bool>(definition, "changes_types");
    rule.handles_encodings = FieldOf<bool>(definition, "handles_encodings");
  }
}

}  // namespace tenon::python

#include <absl/strings/str_cat.h>

#include <algorithm>

#include "python/src/attributes.h"

namespace tenon::python {
namespace {

using namespace nb::literals;
using ValueClass = nb::class_<ValueHandle>;

nb::object TypeOfValue(const ValueHandle& self) {
  const Type type = Reading(self)->type();
  return ToPython(type);
}

nb::object ConstantOf(const ValueHandle& self, bool only_tensor) {
  Attribute constant;
  if (const Reading value(self); const Attribute* found = value->constant()) constant = *found;
  if (only_tensor && constant.kind() != AttributeKind::kTensor) return nb::none();
  return ToPython(self.module.workspace, constant);
}

void SetConstant(const ValueHandle& self, nb::handle data) {
  const Editing value(self);
  if (value->constant() == nullptr) throw IrError(ToString(*value) + " is no constant");
  const Attribute constant = ToAttribute(
      self.module.workspace,
      value->constant_tensor() != nullptr ? AskBridge("array_if_scalar", data) : nb::borrow(data));
  if (value->constant_tensor() != nullptr && constant.kind() != AttributeKind::kTensor) {
    throw nb::type_error("a constant tensor can only be set to an array");
  }
  value->producer()->SetAttribute("value", constant, value.at);
  value->SetType(self.module.context().TypeOf(constant), value.at);
}

// In the order in which their nodes were made.
std::vector<std::pair<Node*, size_t>> UsesOf(const Value& value) {
  std::vector<std::pair<Node*, size_t>> uses;
  for (const Use& use : value.uses()) uses.emplace_back(&use.user(), use.index());
  std::ranges::sort(uses, {},
                    [](const auto& use) { return std::pair(use.first->id(), use.second); });
  return uses;
}

void BindValueTypes(ValueClass& bound) {
  const auto setter = [](void (Value::*set)(Type, Caller)) {
    return [set](const ValueHandle& self, nb::handle type) {
      const Editing value(self);
      std::invoke(set, *value, ToType(self.module.context(), type), value.at);
    };
  };
  bound
      .def_prop_rw("type", TypeOfValue, setter(&Value::SetType),
                   nb::for_setter(nb::arg("type").none()), "What is known of it now.")
      .def_prop_rw(
          "declared_type",
          [](const ValueHandle& self) {
            const Type type = Reading(self)->declared_type();
            return ToPython(type);
          },
          setter(&Value::SetDeclaredType), nb::for_setter(nb::arg("type").none()),
          "What the file said of it, which is what is saved. No rewrite should rely on it.")
      .def_prop_ro(
          "shape", [](const ValueHandle& self) { return AskBridge("shape_of", TypeOfValue(self)); },
          "Its type's sizes; None unless it is a tensor of known rank.")
      .def_prop_ro(
          "dtype",
          [](const ValueHandle& self) {
            const auto number = static_cast<int>(Reading(self)->type().element_type());
            return nb::object(Bridge("ELEMENT_TYPES")[number]);
          },
          "Its type's element type.")
      .def_prop_ro(
          "is_absent", [](const ValueHandle& self) { return Reading(self)->is_absent(); },
          "Whether it is an optional output that its node leaves out.")
      .def_prop_ro(
          "is_constant",
          [](const ValueHandle& self) { return Reading(self)->constant() != nullptr; },
          "Whether a constant operator gives it. An input with a default is no constant.")
      .def_prop_rw(
          "constant", [](const ValueHandle& self) { return ConstantOf(self, false); }, SetConstant,
          "Its value if it is a constant, or None. Setting it changes the constant for all users.")
      .def_prop_ro(
          "constant_tensor", [](const ValueHandle& self) { return ConstantOf(self, true); },
          "A read-only view of it if it is a constant tensor, or None. It outlives the model.");
}

void BindValueUses(ValueClass& bound) {
  bound
      .def_prop_ro(
          "uses",
          [](const ValueHandle& self) {
            const auto uses = UsesOf(*Reading(self));
            // As `Use._make`, without the time that its bytecode takes.
            const nb::object use = Bridge("Use");
            const nb::object make = nb::handle(&PyTuple_Type).attr("__new__");
            nb::list all;
            for (const auto& [user, index] : uses) {
              all.append(make(use, nb::make_tuple(Wrap(self.module, user), index)));
            }
            return nb::tuple(all);
          },
          "The operand slots that read it now. A block's result is a use by its boundary.")
      .def_prop_ro(
          "users",
          [](const ValueHandle& self) {
            const Reading value(self);
            std::vector<Node*> users;
            for (const auto& [user, index] : UsesOf(*value)) {
              if (users.empty() || users.back() != user) users.push_back(user);
            }
            return WrapAll(self.module, users);
          },
          "The nodes of `uses`, each once.")
      .def_prop_ro(
          "has_uses", [](const ValueHandle& self) { return Reading(self)->has_uses(); },
          "Whether a node reads it, or a block returns it.")
      .def_prop_ro(
          "has_one_use", [](const ValueHandle& self) { return Reading(self)->has_one_use(); },
          "Whether `uses` has exactly one entry.")
      .def(
          "replace_all_uses_with",
          [](const ValueHandle& self, const ValueHandle& replacement) {
            const Editing value(self);
            value->ReplaceAllUsesWith(TargetIn(self.module, replacement), value.at);
          },
          "replacement"_a, "Redirects every use. An output of the graph keeps its name.")
      .def(
          "replace_all_uses_except",
          [](const ValueHandle& self, const ValueHandle& replacement, const NodeHandle& keeper) {
            const Editing value(self);
            value->ReplaceAllUsesExcept(TargetIn(self.module, replacement),
                                        TargetIn(self.module, keeper), value.at);
          },
          "replacement"_a, "keeper"_a,
          "Redirects every use but those of `keeper`: for inserting a node after it.");
}

}  // namespace

void BindValue(nb::module_& module) {
  ValueClass bound(module, "Value", "A node's output or a block's argument.", Owned<ValueHandle>(),
                   nb::is_final());
  BindMembership(bound);
  BindAnnotations(bound);
  BindValueTypes(bound);
  BindValueUses(bound);
  bound
      .def_prop_rw(
          "name", [](const ValueHandle& self) { return ToStr(Reading(self)->name()); },
          [](const ValueHandle& self, const Text& name) {
            const Editing value(self);
            value->SetName(name.bytes, value.at);
          },
          "A label, which need not be unique. A graph's inputs and outputs are named by its ports.")
      .def_prop_ro(
          "id", [](const ValueHandle& self) { return Reading(self)->id(); },
          "A small number that no other value of the module ever has.")
      .def_prop_ro(
          "index", [](const ValueHandle& self) { return Reading(self)->index(); },
          "Its position among its node's outputs or its block's arguments.")
      .def_prop_ro(
          "producer",
          [](const ValueHandle& self) { return Wrap(self.module, Reading(self)->producer()); },
          "The node that gives it; None for a block's argument.")
      .def(
          "produced_by",
          [](const ValueHandle& self, const Text& op) {
            return Wrap(self.module, Reading(self)->ProducedBy(ToOpName(op)));
          },
          "op"_a, "The producer if it is of that operator, otherwise None.")
      .def_prop_ro(
          "block",
          [](const ValueHandle& self) { return Wrap(self.module, Reading(self)->block()); },
          "The block that defines it.")
      .def("__repr__", [](const ValueHandle& self) {
        return Represent("Value", [&] {
          const Reading value(self);
          return absl::StrCat(ToString(*value), ": ", ToString(value->type()));
        });
      });
}

}  // namespace tenon::python

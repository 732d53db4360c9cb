#include "python/src/definitions.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "python/src/attributes.h"
#include "python/src/retyping.h"
#include "tenon/rewrite/rewriter.h"

namespace tenon::python {
namespace {

using namespace nb::literals;
using PassContextHandle = Handle<PassContext>;
using PassFunction = decltype(Pass::run);

std::vector<std::string> NamesIn(nb::handle definition, const char* field) {
  std::vector<std::string> names;
  for (Text& name : FieldOf<std::vector<Text>>(definition, field)) {
    names.push_back(std::move(name.bytes));
  }
  return names;
}

// The function gives None, or why it refuses the model.
PassFunction CallingPython(Workspace& workspace, nb::handle function, Caller where) {
  return [&workspace, function, where](Module& module, PassContext& context) {
    std::optional<Text> refusal;
    const Savepoint start(module);
    CallBack(workspace, module, Need::kEdit, where, [&](ModuleHandle& handle) {
      const Loan<PassContextHandle> lent(handle, &context);
      refusal = nb::cast<std::optional<Text>>(
          Invoke(function, nb::make_tuple(nb::find(handle), lent.object())));
      workspace.lent_tensors->RequireUnwritten();
    });
    if (refusal) return context.Refuse(refusal->bytes);
    InferUntyped(start);
    return absl::OkStatus();
  };
}

PassFunction Rewriting(std::shared_ptr<const RuleSet> rules) {
  return [rules = std::move(rules)](Module& module, PassContext& context) {
    for (Graph* graph : module.graphs()) {
      if (graph->is_erased()) continue;
      if (absl::Status status = Rewrite(*graph, context, *rules); !status.ok()) return status;
    }
    return absl::OkStatus();
  };
}

// Takes the place of an earlier one of Python's that has the name.
void DefinePass(Workspace& workspace, const Text& name, nb::handle definition) {
  Defining defining(workspace);
  Pass pass = {.name = name.bytes,
               .summary = FieldOf<Text>(definition, "summary").bytes,
               .where = defining.LineOf(definition),
               .needs = NamesIn(definition, "needs"),
               .promises = NamesIn(definition, "promises"),
               .repairs = NamesIn(definition, "repairs"),
               .changes_interface = FieldOf<bool>(definition, "changes_interface")};
  const AccuracyLoss loss = {FieldOf<std::optional<double>>(definition, "min_snr_db"),
                             FieldOf<std::optional<double>>(definition, "max_cosine_distance")};
  if (loss.min_snr_db || loss.max_cosine_distance) pass.Loses(loss);
  for (const nb::handle option : FieldOf<nb::dict>(definition, "options").items()) {
    const Attribute default_value = ToAttribute(workspace, option[1]);
    pass.Option(nb::cast<Text>(option[0]).bytes, default_value,
                absl::StrCat("Takes ", ToString(default_value.kind())));
  }
  if (const nb::object run = nb::getattr(definition, "run"); !run.is_none()) {
    pass.run = CallingPython(workspace, defining.Keep(run), pass.where);
  } else {
    auto rules = std::make_shared<RuleSet>();
    AddRules(defining, nb::getattr(definition, "rules"), *rules);
    pass.run = Rewriting(std::move(rules));
  }
  if (!workspace.passes.contains(name.bytes)) {
    workspace.passes.emplace(name.bytes, &defining.registry().AddPass(name.bytes, "", pass.run));
  }
  *workspace.passes.at(name.bytes) = std::move(pass);
  defining.Commit("pass " + name.bytes);
}

// Lets go of its functions. A registry cannot forget the name.
void RetirePass(Workspace& workspace, const Text& name) {
  Defining defining(workspace);
  workspace.passes.at(name.bytes)->run = [](Module& /*module*/, PassContext& /*context*/) {
    return absl::NotFoundError("only an earlier run had this function; give it again");
  };
  defining.Commit("pass " + name.bytes);
}

void JoinRuleGroup(Workspace& workspace, const Text& group, nb::handle definitions) {
  Defining defining(workspace);
  const std::vector<std::string> groups = defining.registry().rule_groups();
  if (group.bytes != "plugins" && std::ranges::count(groups, group.bytes) == 0) {
    throw IrError(absl::StrCat("no pass applies a group of rules named '", group.bytes,
                               "'; the groups are ", absl::StrJoin(groups, ", ")));
  }
  defining.Commit(absl::StrCat("group ", workspace.callbacks.size()));
  AddRules(defining, definitions, defining.registry().rules(group.bytes));
}

// CallBack for a hook of `owner`. What it raises goes to `findings`, a Checker or an Inference.
template <class Findings>
void CallHook(Workspace& workspace, const Module& module, const std::string& owner, Caller where,
              Findings& findings, absl::FunctionRef<void(ModuleHandle&)> work) {
  try {
    CallBack(workspace, module, Need::kRead, where, work);
  } catch (const IrError& error) {
    findings.Fail(kHookRaised, error.what())
        .Note(absl::StrCat("raised at ", error.where().file_name(), ":", error.where().line(),
                           ", in a hook of '", owner, "'"));
  }
}

// The function gives a list of faults, each a node or None, and a message.
template <class Subject>
std::function<void(const Subject&, Checker&)> CheckHook(Defining& defining, nb::handle definition,
                                                        const char* field) {
  const nb::object function = nb::getattr(definition, field);
  if (function.is_none()) return nullptr;
  return [&workspace = defining.workspace(), check = defining.Keep(function),
          owner = FieldOf<Text>(definition, "name").bytes,
          where = defining.LineOf(definition)](const Subject& subject, Checker& checker) {
    if constexpr (std::same_as<Subject, Node>) {
      if (subject.is_boundary()) return;
    }
    CallHook(workspace, subject.module(), owner, where, checker, [&](ModuleHandle& handle) {
      for (const nb::handle fault : ItemsOf(Invoke(check, nb::make_tuple(Wrap(handle, subject))))) {
        std::string message = nb::cast<Text>(fault[1]).bytes;
        if (const auto* node = nb::cast<const NodeHandle*>(fault[0])) {
          checker.FailAt(TargetIn(handle, *node), std::move(message));
        } else {
          checker.Fail(std::move(message));
        }
      }
    });
  };
}

// The function gives a tuple of types, or why the operands do not fit.
decltype(OpDef::infer) InferHook(Defining& defining, nb::handle definition) {
  const nb::object function = nb::getattr(definition, "infer");
  if (function.is_none()) return nullptr;
  return [&workspace = defining.workspace(), infer = defining.Keep(function),
          owner = FieldOf<Text>(definition, "name").bytes,
          where = defining.LineOf(definition)](const Node& node, Inference& inference) {
    CallHook(workspace, node.module(), owner, where, inference, [&](ModuleHandle& handle) {
      const nb::object result = Invoke(infer, nb::make_tuple(Wrap(handle, node)));
      if (nb::isinstance<nb::str>(result)) {
        inference.Fail(nb::cast<Text>(result).bytes);
        return;
      }
      size_t index = 0;
      for (const nb::handle type : ItemsOf(result)) {
        inference.SetOutput(index++, ToType(inference.context(), type));
      }
    });
  };
}

Arity ArityIn(nb::handle definition, const char* field) {
  const auto [least, most] = FieldOf<std::pair<size_t, std::optional<size_t>>>(definition, field);
  return {least, most.value_or(Arity::kMany)};
}

void DefineOperator(Workspace& workspace, nb::handle definition) {
  Defining defining(workspace);
  defining.Commit(absl::StrCat("operator ", workspace.callbacks.size()));
  OpDef def;
  def.inputs = ArityIn(definition, "inputs");
  def.outputs = ArityIn(definition, "outputs");
  def.commutative = FieldOf<bool>(definition, "commutative");
  def.effects = static_cast<Effects>(FieldOf<int>(definition, "effects"));
  def.traits = static_cast<Trait>(FieldOf<uint32_t>(definition, "traits"));
  def.verify = CheckHook<Node>(defining, definition, "verify");
  def.infer = InferHook(defining, definition);
  const auto name = FieldOf<Text>(definition, "name");
  defining.registry().AddOperator(ToOpName(name), std::move(def),
                                  FieldOf<int64_t>(definition, "since"));
}

// Takes the place of an earlier one of Python's that has the name.
void DefineInvariant(Workspace& workspace, nb::handle definition) {
  Defining defining(workspace);
  Invariant invariant = {.name = FieldOf<Text>(definition, "name").bytes,
                         .summary = FieldOf<Text>(definition, "summary").bytes,
                         .check_node = CheckHook<Node>(defining, definition, "check_node"),
                         .check_graph = CheckHook<Graph>(defining, definition, "check_graph"),
                         .always = FieldOf<bool>(definition, "always")};
  const std::string key = "invariant " + invariant.name;
  if (workspace.callbacks.contains(ToStr(key))) {
    const Invariant* earlier = defining.registry().FindInvariant(invariant.name);
    *const_cast<Invariant*>(earlier) = std::move(invariant);
  } else {
    defining.registry().AddInvariant(std::move(invariant));
  }
  defining.Commit(key);
}

bool IsNameOfOthers(Workspace& workspace, const Text& name) {
  const Defining defining(workspace);
  return !workspace.passes.contains(name.bytes) &&
         (defining.registry().FindPass(name.bytes) != nullptr ||
          defining.registry().FindPipeline(name.bytes) != nullptr);
}

void BindPassContext(nb::module_& module) {
  const auto say = [](void (PassContext::*how)(const Node&, std::string_view, std::string)) {
    return [how](const PassContextHandle& self, const NodeHandle& node, const Text& code,
                 const Text& message) {
      const Reading context(self);
      std::invoke(how, *context, TargetIn(self.module, node), code.bytes, message.bytes);
    };
  };
  nb::class_<PassContextHandle>(module, "PassContext",
                                "What a running pass can ask of the pass manager.",
                                Owned<PassContextHandle>(), nb::is_final())
      .def(
          "option",
          [](const PassContextHandle& self, const Text& name) {
            const Attribute value = Reading(self)->option(name.bytes);
            return ToPython(self.module.workspace, value);
          },
          "name"_a, "The value of one of the pass's options.")
      .def("warn", say(&PassContext::Warn), "node"_a, "code"_a, "message"_a,
           "Warns the user about a node. `code` is a stable name for this kind of message.")
      .def("remark", say(&PassContext::Remark), "node"_a, "code"_a, "message"_a,
           "The same as a note.")
      .def(
          "count",
          [](const PassContextHandle& self, const Text& counter, int64_t amount) {
            const Reading context(self);
            context->Count(counter.bytes, amount);
          },
          "counter"_a, "amount"_a = 1, "Adds to a counter that the statistics show.")
      .def(
          "may_rewrite",
          [](const PassContextHandle& self, const Text& rule) {
            return Reading(self)->MayRewrite(rule.bytes);
          },
          "rule"_a, "Whether a rewrite of that name may be made now. Asking lets a check bisect.")
      .def(
          "did_rewrite",
          [](const PassContextHandle& self, const Text& rule) {
            const Reading context(self);
            context->DidRewrite(rule.bytes);
          },
          "rule"_a, "Counts one such rewrite.");
}

}  // namespace

Caller Defining::LineOf(nb::handle definition) const {
  const auto [file, line] = FieldOf<std::pair<Text, uint32_t>>(definition, "where");
  return workspace_.context->CallerAt(file.bytes, line);
}

nb::handle Defining::Keep(nb::handle function) {
  kept_.append(function);
  return function;
}

void BindDefinitions(nb::module_& module, nb::class_<Workspace>& workspace) {
  BindPassContext(module);
  workspace.def("define_pass", DefinePass)
      .def("retire_pass", RetirePass)
      .def("join_rule_group", JoinRuleGroup)
      .def("define_operator", DefineOperator)
      .def("define_lowering", DefineLowering)
      .def("define_invariant", DefineInvariant)
      .def("is_name_of_others", IsNameOfOthers);
}

}  // namespace tenon::python

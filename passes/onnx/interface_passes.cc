// The changes to a model's inputs and outputs, as passes.

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include "passes/onnx/batch/set_batch.h"
#include "passes/onnx/fixed_sizes.h"
#include "tenon/ir/journal.h"
#include "tenon/onnx/claims.h"
#include "tenon/onnx/input_change.h"
#include "tenon/onnx/interface.h"
#include "tenon/support/refusal.h"
#include "tenon/support/wording.h"
#include "tenon/verify/misfits.h"
#include "tenon/verify/verifier.h"

namespace tenon::onnx {
namespace {

absl::Status RefuseUnlessOk(PassContext& context, const absl::Status& status) {
  return status.ok() ? status : context.Refuse(std::string(status.message()));
}

// Where the operators contradict what they are now told, the pass is not at fault.
absl::Status RequireFit(const Savepoint& start, PassContext& context, std::string_view what,
                        const std::vector<Hint>& hints = {}) {
  constexpr size_t kMostShown = 20;
  if (!context.option("must-fit").AsBool()) return absl::OkStatus();
  for (Diagnostic& warning : TolerateMisfits(context.module())) context.Report(std::move(warning));
  std::vector<Violation> misfits = VerifyChanges(start);
  if (misfits.empty()) return absl::OkStatus();
  if (misfits.size() > kMostShown) {
    misfits[kMostShown - 1].Note(absl::StrCat("not shown: ", misfits.size() - kMostShown, " more"));
    misfits.resize(kMostShown);
  }
  for (const Violation& misfit : misfits) {
    Diagnostic error = Describe(misfit, absl::StrCat("the model does not fit ", what));
    error.hints = hints;
    context.Report(std::move(error));
  }
  return context.Refuse(absl::StrCat("the model cannot take ", what));
}

absl::Status AssumeClaimsPass(Module& module, PassContext& context) {
  const Savepoint start(module);
  Assume(module, {.axis_names = context.option("axis-names").AsBool(),
                  .declared_shapes = context.option("declared-shapes").AsBool()});
  return RequireFit(start, context, "what it claims");
}

absl::Status SetInputShapesPass(Module& module, PassContext& context) {
  std::vector<InputShape> shapes;
  for (const std::string& text : context.option("shapes").AsStrings()) {
    absl::StatusOr<InputShape> shape = ParseInputShape(module.context(), text);
    if (!shape.ok()) return RefuseUnlessOk(context, shape.status());
    shapes.push_back(*std::move(shape));
  }
  const Savepoint start(module);
  const std::vector<InputSize> fixed = FixedSizes(module.main());
  if (const absl::Status status = SetInputShapes(module.main(), shapes); !status.ok()) {
    return RefuseUnlessOk(context, status);
  }
  absl::Status fit =
      RequireFit(start, context, "the new shapes", HintAtBatch(module.main(), fixed));
  if (!fit.ok() || !context.option("must-fit").AsBool()) return fit;
  std::optional<Diagnostic> error = FindSizeThatNodesHold(module.main(), fixed);
  if (!error) return fit;
  context.Report(*std::move(error));
  return context.Refuse("the model cannot take the new shapes");
}

absl::Status SetDimsPass(Module& module, PassContext& context) {
  std::vector<InputSize> all;
  std::vector<Dim> given;
  absl::flat_hash_set<std::string> names;
  for (const std::string& text : context.option("sizes").AsStrings()) {
    const size_t equals = text.rfind('=');
    if (equals == text.npos || equals == 0) {
      return context.Refuse("expected NAME=SIZE, such as batch=1, but found " + Named(text));
    }
    const std::string name = text.substr(0, equals);
    if (!names.insert(name).second) return context.Refuse(Named(name) + " is given two sizes");
    const absl::StatusOr<Dim> size = ParseSize(module.context(), text.substr(equals + 1));
    if (!size.ok()) return RefuseUnlessOk(context, size.status());
    given.push_back(*size);
    const auto found = FindNamedSize(module.main(), name, *size);
    if (!found.ok()) return RefuseUnlessOk(context, found.status());
    for (const InputSize& axis : *found) {
      const auto earlier = std::ranges::find_if(all, [&](const InputSize& other) {
        return other.input == axis.input && other.axis == axis.axis;
      });
      if (earlier == all.end()) {
        all.push_back(axis);
        continue;
      }
      // An expression of several names.
      earlier->size = Substitute(earlier->size, [&](std::string_view symbol) {
        return symbol == name ? *size : module.context().Symbol(symbol);
      });
    }
  }
  // What is left of an expression was only a claim.
  for (InputSize& axis : all) {
    if (!axis.size.is_number() && std::ranges::count(given, axis.size) == 0) axis.size = Dim();
  }
  const Savepoint start(module);
  SetInputSizes(module.main(), all);
  return RequireFit(start, context, "the new sizes");
}

absl::Status CutInputsPass(Module& module, PassContext& context) {
  DeclareInputChange(context, InputChange::kNewInputs);
  const size_t old_inputs = module.main().num_arguments();
  const absl::Status status = CutInputs(module.main(), context.option("names").AsStrings());
  for (const Port& port : module.main().input_ports().subspan(old_inputs)) {
    if (!port.type.is_tensor() || port.type.has_rank()) continue;
    context.Report({.severity = Severity::kWarning,
                    .title = "the rank of the new input " + Named(port.name) + " is not known",
                    .code = "unknown-rank",
                    .hints = {{.before = "ONNX's checker wants one: give it with ",
                               .option = "input-shape",
                               .value = port.name + "=batch,3"}}});
  }
  return RefuseUnlessOk(context, status);
}

void PrunePass(Module& module, PassContext& context) {
  Prune(module.main());
  if (!context.option("inputs").AsBool()) return;
  const std::vector<std::string> dropped = DropUnusedInputs(module.main());
  context.Count("inputs dropped", std::ssize(dropped));
}

// All at once, so that two names can be swapped.
absl::Status RenamePortsPass(Module& module, PassContext& context) {
  Graph& graph = module.main();
  std::vector<std::string> known;
  for (const Port& port : graph.input_ports()) known.push_back(port.name);
  for (const Port& port : graph.output_ports()) known.push_back(port.name);
  absl::flat_hash_map<std::string, std::string> renamed;
  for (const std::string& text : context.option("names").AsStrings()) {
    // Either name may hold an '='.
    size_t equals = text.find('=');
    if (equals == text.npos) return context.Refuse("expected OLD=NEW, but found " + Named(text));
    const std::string first = text.substr(0, equals);
    while (equals != text.npos && std::ranges::count(known, text.substr(0, equals)) == 0) {
      equals = text.find('=', equals + 1);
    }
    if (equals == text.npos) {
      return context.Refuse("no input or output is named " + Named(first) + Suggest(first, known));
    }
    const std::string old = text.substr(0, equals);
    if (equals + 1 == text.size()) return context.Refuse(Named(old) + " is given no name");
    if (!renamed.emplace(old, text.substr(equals + 1)).second) {
      return context.Refuse(Named(old) + " is given two names");
    }
  }
  absl::flat_hash_map<std::string, std::string> old_names;
  for (const std::string& old : known) {
    const std::string& name = renamed.try_emplace(old, old).first->second;
    if (old_names.try_emplace(name, old).first->second != old) {
      return context.Refuse("two inputs or outputs would be named " + Named(name));
    }
  }
  const auto with_new_name = [&](Port port) {
    port.name = renamed.at(port.name);
    return port;
  };
  for (size_t i = 0; i < graph.num_arguments(); ++i) {
    graph.SetInputPort(i, with_new_name(graph.input_ports()[i]));
  }
  for (size_t i = 0; i < graph.num_results(); ++i) {
    graph.SetOutputPort(i, with_new_name(graph.output_ports()[i]));
  }
  return absl::OkStatus();
}

absl::Status FreezeInitializersPass(Module& module, PassContext& context) {
  const Savepoint start(module);
  context.Count("frozen", static_cast<int64_t>(FreezeInitializers(module.main())));
  return RequireFit(start, context, "the values of its initializers");
}

absl::Status KeepOutputsPass(Module& module, PassContext& context) {
  return RefuseUnlessOk(context, KeepOutputs(module.main(), context.option("names").AsStrings()));
}

// The new names of one side's ports, which are the old ones if none are given.
absl::StatusOr<std::vector<std::string>> NewPortNames(const PassContext& context, const char* side,
                                                      std::span<const Port> ports) {
  std::vector<std::string> old;
  for (const Port& port : ports) old.push_back(port.name);
  const std::vector<std::string>& given = context.option(side).AsStrings();
  if (given.empty()) return old;
  if (given.size() != old.size()) {
    return absl::InvalidArgumentError(absl::StrCat(
        "the ", side, " are given ", given.size(), given.size() == 1 ? " name" : " names",
        ", but they are ", old.empty() ? "none" : absl::StrJoin(old, ", ")));
  }
  if (std::ranges::count(given, "") > 0) {
    return absl::InvalidArgumentError(absl::StrCat("one of the ", side, " is given no name"));
  }
  return given;
}

absl::Status NamePortsPass(Module& module, PassContext& context) {
  Graph& graph = module.main();
  const auto inputs = NewPortNames(context, "inputs", graph.input_ports());
  const auto outputs = NewPortNames(context, "outputs", graph.output_ports());
  if (!inputs.ok()) return RefuseUnlessOk(context, inputs.status());
  if (!outputs.ok()) return RefuseUnlessOk(context, outputs.status());
  absl::flat_hash_set<std::string> taken;
  for (size_t i = 0; i < inputs->size(); ++i) {
    Port port = graph.input_ports()[i];
    port.name = (*inputs)[i];
    if (!taken.insert(port.name).second) {
      return context.Refuse(absl::StrCat("two inputs are given the name '", port.name, "'"));
    }
    graph.SetInputPort(i, std::move(port));
  }
  for (size_t i = 0; i < outputs->size(); ++i) {
    Port port = graph.output_ports()[i];
    port.name = (*outputs)[i];
    while (!taken.insert(port.name).second) port.name += '_';
    graph.SetOutputPort(i, std::move(port));
  }
  return absl::OkStatus();
}

}  // namespace

void RegisterInterfacePasses(Registry& registry) {
  const std::vector<std::string> none;
  constexpr char kMustFit[] = "Refuse a model that the change makes invalid";
  registry.AddPass("assume-claims", "Relies on what the model only claims", AssumeClaimsPass)
      .Option("axis-names", false, "Input axes of one name have one size")
      .Option("declared-shapes", false, "The shapes after unknown operators are right")
      .Option("must-fit", true, kMustFit)
      .ChangesInterface();
  registry.AddPass("set-input-shapes", "Gives inputs new shapes", SetInputShapesPass)
      .Option("shapes", none, "Such as \"x=1,3,height,?\"")
      .Option("must-fit", true, kMustFit)
      .ChangesInterface();
  registry
      .AddPass("freeze-initializers", "Makes constants of the inputs that have default values",
               FreezeInitializersPass)
      .Option("must-fit", true, kMustFit)
      .ChangesInterface();
  registry.AddPass("keep-outputs", "Makes some values the only outputs", KeepOutputsPass)
      .Option("names", none, "The outputs, in order")
      .ChangesInterface();
  registry.AddPass("set-dims", "Sets named sizes in all inputs", SetDimsPass)
      .Option("sizes", none, "Such as \"batch=1\"")
      .Option("must-fit", true, kMustFit)
      .ChangesInterface();
  RegisterSetBatch(registry);
  registry.AddPass("cut-inputs", "Makes inputs of some inner values", CutInputsPass)
      .Option("names", none, "The values, in order")
      .ChangesInterface();
  registry.AddPass("prune", "Erases what no output needs, unknown operators too", PrunePass)
      .Option("inputs", false, "Also the inputs that nothing reads")
      .ChangesInterface();
  registry.AddPass("rename-ports", "Renames some inputs and outputs", RenamePortsPass)
      .Option("names", none, "Such as \"input.1=image\"")
      .ChangesInterface();
  registry.AddPass("name-ports", "Names the inputs and outputs by position", NamePortsPass)
      .Option("inputs", none, "A name for each input")
      .Option("outputs", none, "A name for each output; one that is taken gets a '_'")
      .ChangesInterface();
}

}  // namespace tenon::onnx

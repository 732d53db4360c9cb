// The changes to a model's inputs and outputs, as passes.

#include <absl/container/flat_hash_set.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include "tenon/ir/journal.h"
#include "tenon/onnx/claims.h"
#include "tenon/onnx/interface.h"
#include "tenon/verify/misfits.h"
#include "tenon/verify/verifier.h"

namespace tenon::onnx {
namespace {

absl::Status RefuseUnlessOk(PassContext& context, const absl::Status& status) {
  return status.ok() ? status : context.Refuse(std::string(status.message()));
}

// Where the operators contradict what they are now told, the pass is not at fault.
absl::Status RequireFit(const Savepoint& start, PassContext& context, std::string_view what) {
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
    context.Report(Describe(misfit, absl::StrCat("the model does not fit ", what)));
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
  const absl::Status status = SetInputShapes(module.main(), shapes);
  return status.ok() ? RequireFit(start, context, "the new shapes")
                     : RefuseUnlessOk(context, status);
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
  registry.AddPass("name-ports", "Names the inputs and outputs by position", NamePortsPass)
      .Option("inputs", none, "A name for each input")
      .Option("outputs", none, "A name for each output; one that is taken gets a '_'")
      .ChangesInterface();
}

}  // namespace tenon::onnx

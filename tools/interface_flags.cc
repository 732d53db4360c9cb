#include "tools/interface_flags.h"

#include <absl/strings/str_cat.h>

#include "lib/core/support/strings.h"
#include "tenon/onnx/interface.h"
#include "tenon/verify/misfits.h"
#include "tenon/verify/verifier.h"
#include "tools/pipeline_flags.h"

namespace tenon::cli {
namespace {

void Require(const Session& session, std::string_view flag, const absl::Status& status) {
  if (!status.ok()) session.Fail(Exit::kUsage, absl::StrCat(flag, ": ", status.message()));
}

void RequireFit(const Session& session, std::string_view flag, Module& module) {
  session.Report(TolerateMisfits(module));
  RunResult result = RunPasses(module, Pipeline());
  if (result.ok()) return;
  for (Diagnostic& error : result.diagnostics) {
    error.title = absl::StrCat("the model does not fit ", flag);
  }
  session.Report(result.diagnostics);
  throw Stop{Exit::kBadInput};
}

absl::Status KeepOutputs(Module& module, PassContext& context) {
  const absl::Status status = onnx::KeepOutputs(module.main(), context.option("names").AsStrings());
  return status.ok() ? status : context.Refuse(absl::StrCat("--keep-outputs: ", status.message()));
}

}  // namespace

void RegisterKeepOutputs(Registry& registry) {
  registry.AddPass(std::string(kKeepOutputsPass), "Makes some values the only outputs", KeepOutputs)
      .Option("names", std::vector<std::string>(), "The outputs, in order")
      .ChangesInterface();
}

void AssumeFlag::Declare(Flags& flags) {
  flags.Add(
      "--assume CLAIMS", values,
      "Rely on what the model only claims: axis-names (input axes of one name have one size), "
      "declared-shapes (those after unknown operators are right)");
}

onnx::Claims AssumeFlag::Parse(const Session& session) const {
  onnx::Claims claims;
  for (const std::string& name : SplitNames(values)) {
    if (name == "axis-names") {
      claims.axis_names = true;
    } else if (name == "declared-shapes") {
      claims.declared_shapes = true;
    } else {
      session.Fail(Exit::kUsage,
                   absl::StrCat("--assume takes axis-names and declared-shapes, not '",
                                Printable(name), "'"));
    }
  }
  return claims;
}

void InterfaceFlags::Declare(Flags& flags) {
  assume.Declare(flags);
  flags.Add("--input-shape NAME=SIZES", input_shapes,
            "Set an input's shape, such as x=1,3,224,224 or x=batch,3,?,?");
  flags.Add("--freeze-initializers", freeze_initializers,
            "Make constants of the initializers that a caller could override");
  flags.Add("--keep-outputs NAMES", keep_outputs,
            "Keep only these outputs; any value outside a branch or loop can be one");
}

void InterfaceFlags::Apply(Session& session, Graph& graph, bool will_repair) const {
  const bool blames_flags =
      !will_repair && (!assume.values.empty() || !input_shapes.empty() || freeze_initializers) &&
      Verify(graph.module()).empty();
  onnx::Assume(graph.module(), assume.Parse(session));
  if (blames_flags && !assume.values.empty()) RequireFit(session, "--assume", graph.module());
  std::vector<onnx::InputShape> shapes;
  for (const std::string& text : input_shapes) {
    auto shape = onnx::ParseInputShape(session.context(), text);
    Require(session, "--input-shape", shape.status());
    shapes.push_back(*std::move(shape));
  }
  Require(session, "--input-shape", onnx::SetInputShapes(graph, shapes));
  if (blames_flags && !shapes.empty()) RequireFit(session, "--input-shape", graph.module());
  if (freeze_initializers) {
    onnx::FreezeInitializers(graph);
    if (blames_flags) RequireFit(session, "--freeze-initializers", graph.module());
  }
  if (keep_outputs.empty()) return;
  Require(session, "--keep-outputs", onnx::KeepOutputs(graph, SplitNames(keep_outputs)));
}

}  // namespace tenon::cli

#include "tools/torch_flags.h"

#include <absl/strings/str_cat.h>

namespace tenon::cli {
namespace {

bool IsTorchScript(const Model& model) {
  if (model.format != FileFormat::kTir) return model.format == FileFormat::kTorchScript;
  if (model.module->main().opset("") != 0) return false;
  for (const Node& node : model.module->main().Walk()) {
    if (node.name().domain() == "aten" || node.name().domain() == "prim") return true;
  }
  return false;
}

PipelineStep* FindStep(Pipeline& pipeline, std::string_view pass) {
  for (PipelineStep& step : pipeline) {
    if (step.pass != nullptr && step.pass->name == pass) return &step;
  }
  return nullptr;
}

// The pass knows which opsets it writes, and on an identity it has nothing else to refuse.
void RequireOpset(Session& session, const PipelineStep& convert) {
  Module identity(session.context());
  const Type type = session.context().TensorType(ElementType::kFloat32, Shape{1});
  identity.main().AddOutput("y", identity.main().AddInput("x", type));
  const RunResult trial = RunPasses(identity, Pipeline{convert});
  if (!trial.ok()) session.Fail(Exit::kUsage, "--opset: " + trial.diagnostics.back().title);
}

}  // namespace

void TorchFlags::Declare(Flags& flags) {
  flags.AddFile(FileRole::kInput, "--weights FILE", weights,
                "The module's parameters and buffers, as .safetensors");
  flags.Add("--input-type NAME=TYPE", input_types,
            "The element type of an input that is a bare Tensor, such as ids=int64");
  flags.Add("--dynamic-axes NAME=AXES", dynamic_axes,
            "Axes of a traced input whose size may change, such as x=0 or ids=0:batch,1:seq");
  flags.Add("--input-value NAME=VALUE", input_values,
            "Fix an input to a Python literal, such as mask=None or causal=False");
}

Pipeline TorchFlags::MakePipeline(Session& session, const Model& model, FileFormat output,
                                  const PipelineFlags& passes, InterfaceFlags& interface) const {
  const bool is_torch = IsTorchScript(model);
  Pipeline pipeline = passes.MakePipeline(session, "default");
  if (is_torch && FindStep(pipeline, "torch-to-onnx") == nullptr &&
      (passes.passes.empty() || output != FileFormat::kTir)) {
    // The named passes run on the ONNX model, unless some are for TorchScript.
    const bool names_ours = std::ranges::any_of(pipeline, [](const PipelineStep& step) {
      return step.pass != nullptr && step.pass->name.starts_with("torch-");
    });
    const Pipeline convert = session.Require(ParsePipeline("torch", session.context().registry()));
    pipeline.insert(names_ours ? pipeline.end() : pipeline.begin(), convert.begin(), convert.end());
  }

  const auto pass_on = [&](std::string_view flag, std::string_view pass, const std::string& option,
                           const Attribute& value) {
    PipelineStep* step = FindStep(pipeline, pass);
    if (step == nullptr) {
      session.Fail(Exit::kUsage, is_torch ? absl::StrCat(flag, " needs the pass ", pass)
                                          : absl::StrCat(flag, " is for TorchScript input"));
    }
    std::erase_if(step->options, [&](const auto& given) { return given.first == option; });
    step->options.emplace_back(option, value);
  };
  if (!weights.empty()) pass_on("--weights", "torch-bind-weights", "file", weights);
  if (opset) {
    pass_on("--opset", "torch-to-onnx", "opset", *opset);
    RequireOpset(session, *FindStep(pipeline, "torch-to-onnx"));
  }
  if (!input_types.empty()) pass_on("--input-type", "torch-set-inputs", "types", input_types);
  if (!dynamic_axes.empty()) pass_on("--dynamic-axes", "torch-set-inputs", "dynamic", dynamic_axes);
  if (!input_values.empty()) {
    pass_on("--input-value", "torch-lower-containers", "constants", input_values);
  }
  if (is_torch && !interface.input_shapes.empty()) {
    pass_on("--input-shape", "torch-set-inputs", "shapes",
            std::exchange(interface.input_shapes, {}));
  }
  const PipelineStep* convert = FindStep(pipeline, "torch-to-onnx");
  if (is_torch && convert != nullptr && !interface.keep_outputs.empty()) {
    PipelineStep keep{.pass = session.context().registry().FindPass(kKeepOutputsPass)};
    keep.options.emplace_back("names", SplitNames(std::exchange(interface.keep_outputs, {})));
    pipeline.insert(pipeline.begin() + (convert - pipeline.data()) + 1, std::move(keep));
  }
  return pipeline;
}

}  // namespace tenon::cli

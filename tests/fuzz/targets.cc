#include "tests/fuzz/targets.h"

#include <algorithm>

#include "tenon/debug/inputs.h"
#include "tenon/debug/reproducer.h"
#include "tenon/debug/scratch_folder.h"
#include "tenon/onnx/onnx.h"
#include "tenon/shape/inference.h"
#include "tenon/text/text.h"
#include "tenon/torch/export.h"
#include "tenon/torch/reader.h"
#include "tenon/torch/safetensors.h"
#include "tenon/torch/torch.h"
#include "tests/fuzz/checks.h"

namespace tenon::fuzz {
namespace {

// Registering costs more than most inputs do, so a context serves many before it has grown large.
Context& NextContext() {
  constexpr int kInputsPerContext = 1000;
  static std::unique_ptr<Context> context;
  static int inputs = 0;
  if (inputs++ % kInputsPerContext == 0) {
    context = std::make_unique<Context>();
    onnx::Register(context->registry());
    torch::Register(context->registry());
  }
  return *context;
}

std::shared_ptr<const InputFile> AsFile(std::string_view bytes, std::string name) {
  return InputFile::FromBytes(std::string(bytes), std::move(name));
}

bool RunNamed(Module& module, std::string_view pipeline, const RunOptions& options = {}) {
  return CheckPipeline(module, ParsePipeline(pipeline, module.context().registry()).value(),
                       Order::kStock, options);
}

// An input must not make the fuzzer open files.
bool NamesFile(const Pipeline& pipeline) {
  return std::ranges::any_of(pipeline, [](const PipelineStep& step) {
    return NamesFile(step.repeated) || std::ranges::any_of(step.options, [](const auto& option) {
             return option.first == "file";
           });
  });
}

void ReadOnnx(std::string_view input, std::string name, bool writes_text) {
  const auto module = onnx::Load(NextContext(), AsFile(input, std::move(name)));
  if (!module.ok()) return CheckRefusal(module.status());
  CheckPrinting(**module);
  if (RunNamed(**module, "default") && writes_text) CheckExport(**module, FileFormat::kOnnxText);
}

void FuzzOnnx(std::string_view input) { ReadOnnx(input, "input.onnx", false); }
void FuzzOnnxText(std::string_view input) { ReadOnnx(input, "input.onnxtxt", true); }

void FuzzTir(std::string_view input) {
  const auto parsed = Parse(NextContext(), input);
  if (!parsed.ok()) return CheckRefusal(parsed.status());
  Module& module = **parsed;
  CheckPrinting(module);
  for (Graph* graph : module.graphs()) InferTypes(*graph);
  const auto reproducer = debug::TakeReproducer(module);
  if (!reproducer.ok()) return CheckRefusal(reproducer.status());
  if (!reproducer->has_value()) {
    const bool is_torch = module.main().opset("") == 0 && input.find("aten::") != input.npos;
    RunNamed(module, is_torch ? "torch,default" : "default");
    return;
  }
  const auto pipeline = ParsePipeline((*reproducer)->passes, module.context().registry());
  if (!pipeline.ok() || NamesFile(*pipeline)) return;
  CheckPipeline(module, *pipeline, Order::kAny,
                {.verify = (*reproducer)->verify, .skip = (*reproducer)->skip});
}

void Convert(std::string_view graph, const torch::Weights* weights) {
  const auto module = torch::Read(NextContext(), graph);
  if (!module.ok()) return CheckRefusal(module.status());
  CheckPrinting(**module);
  RunOptions options;
  if (weights != nullptr) options.Lend(*weights);
  RunNamed(**module, "torch,default", options);
}

// A module's weights may follow its graph, after a zero byte.
void FuzzTorchScript(std::string_view input) {
  const size_t end = input.find('\0');
  if (end == std::string_view::npos) return Convert(input, nullptr);
  const auto weights = torch::ReadSafetensors(AsFile(input.substr(end + 1), "input.safetensors"));
  Convert(input.substr(0, end), weights.ok() ? &*weights : nullptr);
}

void FuzzSafetensors(std::string_view input) {
  const auto weights = torch::ReadSafetensors(AsFile(input, "input.safetensors"));
  if (!weights.ok()) return CheckRefusal(weights.status());
  for (const auto& [name, tensor] : weights->tensors) ToString(Attribute(tensor));
  Convert(R"(graph(%self : __torch__.Conv, %x : Float(1, 2, 4, 4)):
  %weight : Tensor = prim::GetAttr[name="weight"](%self)
  %bias : Tensor? = prim::GetAttr[name="bias"](%self)
  %stride : int[] = prim::GetAttr[name="stride"](%self)
  %padding : int[] = prim::GetAttr[name="padding"](%self)
  %groups : int = prim::GetAttr[name="groups"](%self)
  %options : (float, str, bool, int?, Dict(str, int[])) = prim::GetAttr[name="options"](%self)
  %slope : float, %a : str, %b : bool, %c : int?, %d : Dict(str, int[]) = prim::TupleUnpack(%options)
  %y : Tensor = aten::conv2d(%x, %weight, %bias, %stride, %padding, %stride, %groups)
  %z : Tensor = aten::leaky_relu(%y, %slope)
  return (%z)
)",
          &*weights);
}

// An archive's checksums stop most changes, so a program may also come alone. Its weights are then
// cut from one block of memory.
void FuzzExported(std::string_view input) {
  const Tensor memory = Tensor::Vector(std::vector<float>(64, 0.5F));
  torch::Weights weights;
  for (const char* name : {"fc.weight", "fc.bias", "whole", "tied", "turned", "part", "expanded"}) {
    weights.tensors[name] = memory;
  }
  const auto module = input.starts_with("PK")
                          ? torch::ReadArchive(NextContext(), AsFile(input, "input.pt2"))
                          : torch::ReadProgram(NextContext(), input, weights);
  if (!module.ok()) return CheckRefusal(module.status());
  CheckPrinting(**module);
  RunNamed(**module, "torch,default");
}

// `.npy` and `.npz` are told apart by content, and an ONNX tensor by its extension.
void FuzzInputs(std::string_view input) {
  static const debug::ScratchFolder folder;
  const bool is_numpy = input.starts_with("PK") || input.starts_with("\x93");
  const std::string path = folder.Path(is_numpy ? "x.npy" : "x.pb");
  Expect(WriteFile(path, input).ok(), "cannot write", path);
  const auto module = Parse(NextContext(), "graph (%x: any[*], %y: f32[n,2]) { return %x }");
  const auto runs = debug::ReadInputs(module.value()->main(), std::span(&path, 1));
  if (!runs.ok()) return CheckRefusal(runs.status());
  for (const debug::Values& run : *runs) {
    for (const auto& [name, value] : run) ToString(value);
  }
}

void FuzzPipeline(std::string_view input) {
  Context& context = NextContext();
  const auto pipeline = ParsePipeline(input, context.registry());
  if (!pipeline.ok()) return CheckRefusal(pipeline.status());
  const std::string text = ToString(*pipeline);
  const auto again = ParsePipeline(text, context.registry());
  Expect(again.ok() && ToString(*again) == text, "the pipeline does not read back", text);
  if (NamesFile(*pipeline)) return;
  const auto module = Parse(context, R"(
graph opsets {"" = 17, "local" = 1} (%x: f32[n,2], %c: bool[]) {
  %w = tenon::Initializer() {value = f32[2]{1, 2}}
  %a = Neg(%w)
  %b = Add(%x, %a)
  %y = If(%c) then_branch () {
    %t = local::twice(%b)
    yield %t
  } else_branch () {
    %e = Softmax(%b)
    yield %e
  }
  return %y
}
function local::twice (%x) {
  %y = Add(%x, %x)
  return %y
})");
  for (Graph* graph : module.value()->graphs()) InferTypes(*graph);
  CheckPipeline(**module, *pipeline, Order::kAny);
}

constexpr Target kTargets[] = {
    {"onnx", FuzzOnnx, MutateMessage}, {"onnxtxt", FuzzOnnxText, MutateText},
    {"tir", FuzzTir, MutateText},      {"torchscript", FuzzTorchScript, MutateText},
    {"pt2", FuzzExported, MutateText}, {"safetensors", FuzzSafetensors, MutateSafetensors},
    {"inputs", FuzzInputs, nullptr},   {"pipeline", FuzzPipeline, MutateText},
};

}  // namespace

const Target& FindTarget(std::string_view name) {
  const auto* found = std::ranges::find(kTargets, name, &Target::name);
  Expect(found != std::end(kTargets), "there is no such fuzz target", name);
  return *found;
}

}  // namespace tenon::fuzz

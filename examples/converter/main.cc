// Converts an ONNX model to a program for a made-up accelerator. See docs/extend/converter.md.

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>

#include <iostream>

#include "npu.h"
#include "tenon/onnx/onnx.h"
#include "tenon/pass/pass_manager.h"
#include "tenon/passes/cost.h"
#include "tenon/support/file.h"

namespace {

using namespace tenon;

constexpr const char* kUsage = R"(usage: npu_converter MODEL.onnx OUT [LARGEST_BATCH]

Writes the program to OUT.npu and its weights to OUT.weights. OUT.onnx is the same program in
ONNX's operators, to compare with the model.
)";

absl::Status Run(Module& module, const std::string& pipeline) {
  // Every weight must be packed, even where that copies one which several nodes share.
  FoldBudget budget{.bytes = int64_t{1} << 32};
  RunOptions options;
  options.Lend(budget);
  const RunResult result = RunPasses(module, pipeline, options);
  for (const Diagnostic& diagnostic : result.diagnostics) std::cerr << Format(diagnostic);
  return result.ok() ? absl::OkStatus() : absl::AbortedError("the model was not converted");
}

absl::Status Convert(const std::string& path, const std::string& out, int64_t batch) {
  Context context;
  tenon::onnx::Register(context.registry());
  npu::RegisterDialect(context.registry());
  npu::RegisterLayout(context.registry());
  npu::RegisterLowering(context.registry());
  npu::RegisterBuffers(context.registry());
  npu::RegisterToOnnx(context.registry());

  const absl::StatusOr<std::unique_ptr<Module>> loaded = tenon::onnx::Load(context, path);
  if (!loaded.ok()) return loaded.status();
  Module& module = **loaded;
  absl::Status status =
      Run(module, absl::StrCat("default,npu-layout,cse,peephole,npu-lower,npu-fuse,dce,",
                               "npu-partition,npu-plan-buffers{batch=", batch, "}"));
  if (!status.ok()) return status;
  std::cout << SummarizeCost(module.main());

  const npu::Program program = npu::WriteProgram(module);
  status.Update(WriteFile(out + ".npu", program.listing));
  status.Update(WriteFile(out + ".weights", program.weights));
  status.Update(Run(module, "inline-functions,npu-to-onnx"));
  return status.ok() ? tenon::onnx::Save(module, out + ".onnx") : status;
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> words(argv + 1, argv + argc);
  int64_t batch = 1;
  if (words.size() != 2 &&
      !(words.size() == 3 && absl::SimpleAtoi(words[2], &batch) && batch > 0)) {
    std::cerr << kUsage;
    return 2;
  }
  const absl::Status status = Convert(words[0], words[1], batch);
  if (!status.ok()) std::cerr << "error: " << status.message() << "\n";
  return status.ok() ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << "\n";
  return 1;
}

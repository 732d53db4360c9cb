// Separate contexts share nothing. `.ci/sanitize` runs this under ThreadSanitizer.

#include <catch2/catch_test_macros.hpp>

#include <latch>
#include <string>
#include <thread>
#include <vector>

#include "tenon/onnx/onnx.h"
#include "tenon/pass/pass_manager.h"
#include "tenon/testing/pass_test.h"
#include "tenon/text/text.h"
#include "tenon/torch/reader.h"
#include "tenon/torch/torch.h"

namespace tenon {
namespace {

using File = std::shared_ptr<const InputFile>;

// Catch2's assertions are for one thread, so a failure throws or becomes part of the result.
std::string Optimize(Module& module, std::string_view pipeline) {
  if (const RunResult run = RunPasses(module, pipeline); !run.ok()) {
    return std::string(run.status().message());
  }
  Context& context = module.context();
  const auto loaded = onnx::LoadBytes(context, onnx::Serialize(module).value()).value();
  const auto parsed = Parse(context, Print(*loaded)).value();
  const auto converted = onnx::ConvertOpset(*parsed, 21).value();
  return onnx::Serialize(*converted, FileFormat::kOnnxText).value();
}

// One result for each file, from a context of its own.
std::vector<std::string> Process(const std::vector<File>& files) {
  Context context;
  onnx::Register(context.registry());
  torch::Register(context.registry());
  std::vector<std::string> results;
  for (const File& file : files) {
    const FileFormat format = FormatOfPath(file->name());
    if (format == FileFormat::kTorchScript) {
      results.push_back(Optimize(*torch::Read(context, file->bytes()).value(), "torch,default"));
    } else if (format == FileFormat::kTir) {
      results.push_back(RunPassTests(context, file->bytes(), file->name()).value().updated_text);
    } else {
      results.push_back(Optimize(*onnx::Load(context, file).value(), "default"));
    }
  }
  return results;
}

TEST_CASE("separate contexts work on several threads at once") {
  std::vector<File> files;
  for (const char* path :
       {"examples/models/encoder.onnxtxt", "tests/cases/torch/nested_tuples_in_loop.ir",
        "tests/cases/onnx/concat_rank_mismatch.onnxtxt",
        "tests/cases/onnx/segmentation_opset9.onnx", "tests/cases/torch/list_of_tuples_traced.ir",
        "tests/tir/rules/slices.tir"}) {
    files.push_back(InputFile::Open(path).value());
  }

  // The threads come first, so that they race for whatever is set up on first use.
  constexpr int kThreads = 4;
  std::vector<std::vector<std::string>> results(kThreads);
  std::latch start(kThreads);
  {
    std::vector<std::jthread> threads;
    threads.reserve(kThreads);
    for (std::vector<std::string>& result : results) {
      threads.emplace_back([&] {
        start.arrive_and_wait();
        result = Process(files);
      });
    }
  }

  const std::vector<std::string> alone = Process(files);
  CHECK(alone[0].find("= Softmax") != std::string::npos);
  CHECK(alone[1].find("= Loop") != std::string::npos);
  CHECK(alone[2].find("differ in rank") != std::string::npos);
  for (const std::vector<std::string>& result : results) CHECK(result == alone);
}

}  // namespace
}  // namespace tenon

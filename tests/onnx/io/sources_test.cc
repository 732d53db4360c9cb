// The library does not write over a module's files, nor commit what it read from a changed one.

#include "tenon/ir/sources.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <onnx/onnx_pb.h>

#include <filesystem>
#include <fstream>

#include "tenon/debug/scratch_folder.h"
#include "tenon/ir/builder.h"
#include "tenon/ir/clone.h"
#include "tenon/ir/context.h"
#include "tenon/onnx/model_proto.h"
#include "tenon/pass/pass_manager.h"

namespace tenon::onnx {
namespace {

struct OnDisk {
  static constexpr int64_t kMappedBytes = 256 << 10;

  OnDisk() {
    Register(context.registry());
    REQUIRE(SaveExternal(*Returning(Filled(1)), model).ok());
  }

  static Tensor Filled(uint8_t value, int64_t size = kMappedBytes) {
    return Tensor::Vector(std::vector<uint8_t>(size, value));
  }
  std::unique_ptr<Module> Returning(const Tensor& tensor) {
    auto module = std::make_unique<Module>(context);
    module->main().SetOpset("", 17);
    module->main().AddOutput("y", Builder::AtEnd(module->main()).Constant(tensor));
    return module;
  }
  static absl::Status SaveExternal(const Module& module, const std::string& path) {
    return Save(module, path, {.external_data = ExternalData::kAlways});
  }
  static void CheckSays(const absl::Status& status, const std::string& text) {
    CHECK_THAT(std::string(status.message()), Catch::Matchers::ContainsSubstring(text));
  }

  Context context;
  debug::ScratchFolder folder;
  std::string model = folder.Path("m.onnx");
  std::string data = folder.Path("m.onnx.data");
  std::string out = folder.Path("out.onnx");
};

TEST_CASE_METHOD(OnDisk, "Save refuses a module's data file by any name", "[onnx][io]") {
  const auto module = Clone(*Load(context, model).value());
  std::filesystem::create_symlink(data, folder.Path("soft"));
  std::filesystem::create_hard_link(data, folder.Path("hard"));
  for (const std::string& path : {data, folder.Path("soft"), folder.Path("hard")}) {
    CheckSays(Save(*module, path), "holds data of the input");
  }
  CHECK(Save(*module, model).ok());
  CHECK(Save(*module, model).ok());
  CHECK_FALSE(std::filesystem::exists(folder.Path("m.onnx.1.data")));
}

TEST_CASE_METHOD(OnDisk, "A host's own view of a file makes it a source", "[onnx][io]") {
  const auto file = InputFile::Open(data).value();
  const auto module = Returning(Tensor::View(ElementType::kUInt8, {kMappedBytes},
                                             std::as_bytes(std::span(file->bytes())), file));
  CheckSays(Save(*module, data), "holds data of the input");
  REQUIRE(SaveExternal(*module, model).ok());
  CHECK(std::filesystem::exists(folder.Path("m.onnx.1.data")));
}

TEST_CASE_METHOD(OnDisk, "Nothing is made of a file that changed", "[onnx][io]") {
  const auto module = Load(context, model).value();
  CHECK(CheckSources(*module).ok());
  std::filesystem::resize_file(data, 0);
  ::ONNX_NAMESPACE::ModelProto proto;
  for (const absl::Status& status :
       {CheckSources(*module), RunPasses(*module, "cse").status(), Save(*module, out),
        Save(*module, out + "txt"), Serialize(*module).status(), ToProto(*module, proto)}) {
    CheckSays(status, "m.onnx.data: the input changed");
  }
  CHECK_FALSE(std::filesystem::exists(out));
}

TEST_CASE_METHOD(OnDisk, "A file that changes during a save leaves the old output", "[onnx][io]") {
  const auto two = Returning(Filled(1));
  two->main().AddOutput("z", Builder::AtEnd(two->main()).Constant(Filled(2)));
  REQUIRE(WriteFile(out, "old").ok());
  for (const ExternalData form : {ExternalData::kAlways, ExternalData::kNever}) {
    for (const int64_t new_size : {int64_t{0}, 3 * kMappedBytes}) {
      REQUIRE(SaveExternal(*two, model).ok());
      const auto resize = [&](int64_t, int64_t) { std::filesystem::resize_file(data, new_size); };
      CheckSays(
          Save(*Load(context, model).value(), out, {.external_data = form, .progress = resize}),
          "the input changed");
      CHECK(InputFile::Open(out).value()->bytes() == "old");
    }
  }
}

TEST_CASE_METHOD(OnDisk, "A pass is undone if a file changed under it", "[onnx][io]") {
  const auto module = Load(context, model).value();
  context.registry().AddPass("meddle", "Edits the graph and its file", [&](Graph& graph) {
    graph.result().SetName("edited");
    std::ofstream(data, std::ios::app) << "more";
  });
  const RunResult result = RunPasses(*module, "meddle");
  CHECK(result.outcome == RunOutcome::kInvalidInput);
  CHECK(result.diagnostics.back().code == "input-changed");
  CHECK(module->main().result().name() != "edited");
}

TEST_CASE_METHOD(OnDisk, "A file that is no longer read may change", "[onnx][io]") {
  REQUIRE(SaveExternal(*Returning(Filled(1, 2000)), model).ok());
  const auto module = Load(context, model).value();
  std::ofstream(data) << "other";
  CHECK(Save(*module, out).ok());
}

TEST_CASE_METHOD(OnDisk, "A model is not paired with the data of its successor", "[onnx][io]") {
  const auto opened = InputFile::Open(model).value();
  REQUIRE(SaveExternal(*Returning(Filled(2)), model).ok());
  CheckSays(Load(context, opened).status(), "the input changed");
}

}  // namespace
}  // namespace tenon::onnx

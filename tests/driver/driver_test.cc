#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <filesystem>

#include "tenon/debug/scratch_folder.h"
#include "tenon/driver/messages.h"
#include "tenon/tenon.h"
#include "tenon/text/text.h"

namespace tenon {
namespace {

using Catch::Matchers::ContainsSubstring;

constexpr char kChain[] = R"(tir 1
graph opsets {"" = 17} (%x: f32[n,4]) {
  %hidden = Abs(%x)
  %copy = Identity(%hidden)
  %y = Neg(%copy)
  return %y
})";

constexpr char kScript[] = R"(graph(%self : __torch__.Net, %x : Tensor):
  %w : Tensor = prim::GetAttr[name="w"](%self)
  %y : Tensor = aten::mul(%x, %w)
  return (%y)
)";

struct Host {
  Host() { RegisterAll(context.registry()); }

  Model Read(const char* text) { return Load(context, InputFile::FromBytes(text, "m")).value(); }
  Model ReadFile(const char* name, const char* text) {
    REQUIRE(WriteFile(folder.Path(name), text).ok());
    return Load(context, folder.Path(name)).value();
  }

  debug::ScratchFolder folder;
  Context context;
};

std::string ErrorOf(const absl::Status& status) { return std::string(status.message()); }

std::vector<std::string> PassesOf(const RunResult& run) {
  std::vector<std::string> names;
  names.reserve(run.statistics.size());
  for (const PassStatistics& pass : run.statistics) names.push_back(pass.name);
  return names;
}

// The stock pass, which the driver finds by name, with a fault added.
void Sabotage(Context& context, const char* name, void (*fault)(Module&)) {
  auto& pass = const_cast<Pass&>(*context.registry().FindPass(name));
  pass.run = [run = pass.run, fault](Module& module, PassContext& pass_context) {
    absl::Status status = run(module, pass_context);
    fault(module);
    return status;
  };
}

TEST_CASE_METHOD(Host, "A model goes through every format", "[driver]") {
  Model model = Read(kChain);
  REQUIRE(Optimize(model, {.input_shapes = {{"x", {2, 4}}}, .opset = 13}).ok());
  for (const auto& [name, format] :
       {std::pair("a.onnx", FileFormat::kOnnx), std::pair("a.tir", FileFormat::kTir)}) {
    REQUIRE(Save(model, folder.Path(name)).ok());
    Model again = Load(context, folder.Path(name)).value();
    CHECK(again.format == format);
    CHECK(Verify(again).ok());
    CHECK(again.module->main().opset("") == 13);
    CHECK(ToString(again.module->main().result().type()) == "f32[2,4]");
    CHECK(TakeCensus(*again.module).operators == 2);
  }
  CHECK(Serialize(model).value() == InputFile::Open(folder.Path("a.onnx")).value()->bytes());
  CHECK_THAT(ErrorOf(Save(model, folder.Path("a.ir"))), ContainsSubstring("can only be read"));
  CHECK_THAT(ErrorOf(Serialize(model, {.external_data = onnx::ExternalData::kAlways}).status()),
             ContainsSubstring("no data file"));
}

TEST_CASE("Load needs the stock dialects", "[driver]") {
  Context bare;
  CHECK_THAT(ErrorOf(Load(bare, InputFile::FromBytes(kChain, "m")).status()),
             ContainsSubstring("RegisterAll"));
  Model by_hand{std::make_unique<Module>(bare)};
  CHECK_THAT(ErrorOf(Optimize(by_hand).status()), ContainsSubstring("RegisterAll"));
}

TEST_CASE_METHOD(Host, "TorchScript is converted with weights from memory", "[driver]") {
  Model model = Read(kScript);
  CHECK_THAT(ErrorOf(Serialize(model).status()), ContainsSubstring("still TorchScript"));
  const RunResult without = Optimize(model);
  REQUIRE(without.outcome == RunOutcome::kInvalidInput);
  CHECK(without.diagnostics.at(0).hints.at(0).option == "weights");

  const torch::Weights weights = {.tensors = {{"w", Tensor::Vector<double>({1, 2})}}};
  REQUIRE(Optimize(model, {.input_shapes = {{"x", {1, 2}}},
                           .opset = 15,
                           .torch = {.weights = &weights,
                                     .input_types = {{"x", ElementType::kFloat64}},
                                     .dynamic_axes = {{"x", 0, "batch"}}},
                           .input_names = {"in put"},
                           .output_names = {"in put"}})
              .ok());
  const Graph& graph = model.module->main();
  CHECK(DialectOf(model) == Dialect::kOnnx);
  CHECK(graph.opset("") == 15);
  CHECK(ToString(graph.result().type()) == "f64[batch,2]");
  CHECK(graph.output_ports()[0].name == "in put_");
  CHECK(Optimize(model).ok());
}

TEST_CASE_METHOD(Host, "Each change of the interface is a pass", "[driver]") {
  Model model = Read(kChain);
  std::vector<std::string> seen;
  const RunResult run = Optimize(
      model, {.assume = {.axis_names = true},
              .input_shapes = {{"x", {{}, 4}}},
              .freeze_initializers = true,
              .keep_outputs = {"hidden"},
              .passes = "dce",
              .run = {.after_pass = [&](const PassEvent& e) { seen.push_back(e.step.pass->name); }},
              .output_names = {"z"}});
  REQUIRE(run.ok());
  CHECK(seen == std::vector<std::string>{"assume-claims", "set-input-shapes", "freeze-initializers",
                                         "keep-outputs", "prune", "dce", "name-ports"});
  CHECK(PassesOf(run) == seen);
  CHECK(TakeCensus(*model.module).operators == 1);
}

TEST_CASE_METHOD(Host, "A wrong option is named as data, and changes nothing", "[driver]") {
  Model model = Read(kChain);
  const std::string before = Print(*model.module);
  const std::pair<OptimizeOptions, const char*> cases[] = {
      {{.input_shapes = {{"x", {2, 4}}}, .keep_outputs = {"hiden"}}, "keep-outputs"},
      {{.input_shapes = {{"x", {-1, 4}}}}, "input-shape"},
      {{.opset = 1}, "opset"},
      {{.opset = 13, .run = {.skip = {"convert-opset"}}}, "opset"},
      {{.keep_outputs = {"hidden"}, .run = {.skip = {"keep-outputs"}}}, "keep-outputs"},
      {{.run = {.skip = {"name-ports"}}, .output_names = {"z"}}, "output-names"},
      {{.passes = "none", .input_names = {"outputs", "b"}}, "input-names"},
      {{.passes = "none", .output_names = {"inputs", "b"}}, "output-names"},
      {{.torch = {.input_values = {{"x", "None"}}}}, "input-value"},
      {{.run = {.threads = -1}}, "threads"},
      {{.fold_budget = {.bytes = -1}}, "fold-budget"},
      {{.fold_budget = {.work = -1}}, "fold-work"}};
  for (const auto& [options, flag] : cases) {
    const RunResult run = Optimize(model, options);
    CHECK(run.outcome == RunOutcome::kBadPipeline);
    const Diagnostic& error = run.diagnostics.at(0);
    CHECK(error.hints.at(0).option == flag);
    CHECK(Format(error) == "error: " + ToString(error.hints[0]) + "\n");
    CHECK(Print(*model.module) == before);
  }
  for (const auto& [names, message] :
       {std::pair(std::vector<std::string>{"a", "b"}, "given 2 names, but they are x"),
        std::pair(std::vector<std::string>{""}, "given no name")}) {
    const RunResult run = Optimize(model, {.passes = "none", .input_names = names});
    CHECK(run.outcome == RunOutcome::kBadPipeline);
    CHECK_THAT(ErrorOf(run.status()), ContainsSubstring(message));
  }
  Model two = Read("tir 1 graph (%a: f32[1], %b: f32[1]) { return %a }");
  CHECK_THAT(ErrorOf(Optimize(two, {.input_names = {"c", "c"}}).status()),
             ContainsSubstring("two inputs are given the name 'c'"));
}

TEST_CASE_METHOD(Host, "A new shape may break a model, or mend it", "[driver]") {
  constexpr char kSum[] = R"(tir 1 graph opsets {"" = 17} (%a: f32[2], %b: f32[3]) {
    %y = Add(%a, %b)
    return %y
  })";
  Model model = Read(kSum);
  CHECK_THAT(ErrorOf(Verify(model).status()), ContainsSubstring("m:2"));
  REQUIRE(Optimize(model, {.input_shapes = {{"a", {3}}}}).ok());
  const RunResult run = Optimize(model, {.input_shapes = {{"a", {5}}}});
  CHECK(run.outcome == RunOutcome::kInvalidInput);
  CHECK(run.diagnostics.at(0).title == "the model does not fit --input-shape");
  CHECK_THAT(ErrorOf(RunPasses(*model.module, R"(set-input-shapes{shapes="a=5"})").status()),
             ContainsSubstring("does not fit the new shapes"));
  CHECK(Verify(model).ok());
}

TEST_CASE_METHOD(Host, "Names stay text, also through a reproducer", "[driver]") {
  const std::string name = "a,b={\"c\\}=[d] \xff";
  Model model = Read(kChain);
  REQUIRE(Optimize(model, {.passes = "none", .input_names = {name}}).ok());
  Sabotage(context, "set-input-shapes", [](Module& module) { module.main().first()->input(7); });
  const OptimizeOptions options = {.input_shapes = {{name, {name, 4}}},
                                   .reproducer = folder.Path("failure.tir")};
  const OptimizeResult failed = Optimize(model, options);
  CHECK(failed.outcome == RunOutcome::kPassFailed);
  CHECK(failed.diagnostics.at(0).pass == "set-input-shapes");
  REQUIRE(failed.wrote_reproducer);

  Host mended;
  Model replay = Load(mended.context, options.reproducer).value();
  OptimizeOptions adopted;
  REQUIRE(AdoptReproducer(replay, adopted).value().has_value());
  REQUIRE(Optimize(replay, adopted).ok());
  CHECK(replay.module->main().input_ports()[0].name == name);
  CHECK(replay.module->main().input_ports()[0].type.dim(0).symbol() == name);
}

TEST_CASE_METHOD(Host, "The check blames a pass that changes the interface", "[driver]") {
  const auto executor = debug::MakeKernelExecutor({});
  const OptimizeOptions options = {.input_shapes = {{"x", {2, 4}}},
                                   .freeze_initializers = true,
                                   .keep_outputs = {"y", "hidden"},
                                   .input_names = {"in"},
                                   .output_names = {"hidden", "y"},
                                   .check = true,
                                   .checking = {.executor = executor.get()}};
  Model right = Read(kChain);
  CHECK(Optimize(right, options).check.verdict == debug::Verdict::kSame);

  Sabotage(context, "freeze-initializers",
           [](Module& module) { module.main().SetResult(0, module.main().first()->output()); });
  Model wrong = Read(kChain);
  const RunResult run = Optimize(wrong, options);
  CHECK(run.outcome == RunOutcome::kPassFailed);
  CHECK(run.diagnostics.at(0).title == "pass 'freeze-initializers' changed the results");
}

TEST_CASE_METHOD(Host, "Inputs for the check must fit the model", "[driver]") {
  const auto executor = debug::MakeKernelExecutor({});
  Model model = Read(kChain);
  for (const auto& [input, message] :
       {std::pair("x", "is given f32[1]"), std::pair("q", "no input 'q'")}) {
    const debug::Values values = {{input, Tensor::Vector<float>({1})}};
    const RunResult run = Optimize(
        model, {.check = true, .checking = {.inputs = {values}, .executor = executor.get()}});
    CHECK_THAT(ErrorOf(run.status()), ContainsSubstring(message));
  }
  CHECK_THAT(ErrorOf(CompareWithExample(model, {}).status()),
             ContainsSubstring("1 input, and the example 0"));
  const RunResult run =
      Optimize(model, {.check = true, .checking = {.runtime = {.library = folder.Path("none")}}});
  CHECK(run.diagnostics.at(0).hints.at(0).option == "runtime");
}

TEST_CASE_METHOD(Host, "No output destroys another file of the model", "[driver]") {
  Model model = ReadFile("m.tir", kChain);
  const std::string page = folder.Path("page.html");
  CHECK_THAT(ErrorOf(Optimize(model, {.report = folder.Path("./m.tir")}).status()),
             ContainsSubstring("the report would overwrite the input"));
  for (int round = 0; round < 2; ++round) {
    REQUIRE(Optimize(model, {.report = page}).ok());
    CHECK_THAT(ErrorOf(Save(model, page)), ContainsSubstring("would overwrite"));
    CHECK(Save(model, folder.Path("out.onnx")).ok());
    CHECK(Save(model, folder.Path("m.tir")).ok());
  }
  CHECK_THAT(ErrorOf(Optimize(model, {.reproducer = folder.Path("out.onnx")}).status()),
             ContainsSubstring("would overwrite"));
}

TEST_CASE_METHOD(Host, "Save verifies what the host has edited", "[driver]") {
  Model model = Read(kChain);
  REQUIRE(Optimize(model).ok());
  Graph& graph = model.module->main();
  graph.first()->SetInput(0, graph.result());
  CHECK_THAT(ErrorOf(Save(model, folder.Path("out.onnx"))), ContainsSubstring("invalid"));
  CHECK(!std::filesystem::exists(folder.Path("out.onnx")));
  CHECK(Save(model, folder.Path("out.tir")).ok());
}

TEST_CASE_METHOD(Host, "Save verifies a module that took the place of another", "[driver]") {
  Model model = Read("tir 1 graph opsets {\"\" = 17} (%a: f32[2]) {\n%y = Abs(%a)\nreturn %y }");
  REQUIRE(Verify(model).ok());
  Model other = Read("tir 1 graph opsets {\"\" = 17} (%a: f32[2]) {\n%y = Not(%a)\nreturn %y }");
  // A like history of edits must not make the two look the same.
  REQUIRE(!Verify(other).ok());
  model.module = std::move(other.module);
  CHECK_THAT(ErrorOf(Serialize(model).status()), ContainsSubstring("invalid"));
}

TEST_CASE_METHOD(Host, "A size's name may be any text but a number or ?", "[driver]") {
  Model model = Read(kChain);
  REQUIRE(Optimize(model, {.input_shapes = {{"x", {"?", "4"}}}}).ok());
  CHECK(ToString(model.module->main().input_ports()[0].type) == "f32[?,4]");

  Model script = Read("graph(%x : Tensor):\n  %y : Tensor = aten::relu(%x)\n  return (%y)\n");
  REQUIRE(Optimize(script, {.input_shapes = {{"x", {1, "a, b"}}},
                            .torch = {.dynamic_axes = {{"x", 0, "c:d,1"}}}})
              .ok());
  const Type type = script.module->main().input_ports()[0].type;
  CHECK(type.dim(0).symbol() == "c:d,1");
  CHECK(type.dim(1).symbol() == "a, b");
}

// Runs files too, as a runtime does.
class FileExecutor final : public debug::Executor {
 public:
  explicit FileExecutor(Context& context) : context_(context) {}

  absl::StatusOr<std::unique_ptr<debug::Program>> Load(const Module& module) override {
    return kernels_->Load(module);
  }
  absl::StatusOr<std::unique_ptr<debug::Program>> LoadFile(const std::string& path) override {
    ++files_loaded;
    return kernels_->Load(*onnx::Load(context_, path).value());
  }

  int files_loaded = 0;

 private:
  Context& context_;
  std::unique_ptr<debug::Executor> kernels_ = debug::MakeKernelExecutor({});
};

TEST_CASE_METHOD(Host, "The check runs the file only while that is the model", "[driver]") {
  const std::string path = folder.Path("m.onnx");
  Model chain = Read(kChain);
  REQUIRE(Save(chain, path).ok());
  const auto runs_file = [&](Model model) {
    FileExecutor executor(context);
    CHECK(Optimize(model, {.check = true, .checking = {.executor = &executor}}).ok());
    return executor.files_loaded > 0;
  };
  CHECK(runs_file(Load(context, path).value()));
  CHECK(!runs_file(Load(context, path, {.data_folder = folder.Path("weights")}).value()));

  Model model = Load(context, path).value();
  Graph& graph = chain.module->main();
  graph.SetResult(0, graph.first()->output());
  REQUIRE(Save(chain, path).ok());
  const bool runs_replaced_file = runs_file(std::move(model));
  CHECK(!runs_replaced_file);
}

TEST_CASE_METHOD(Host, "An output is guarded from any working folder", "[driver]") {
  const std::filesystem::path start = std::filesystem::current_path();
  Model model = Read(kChain);
  std::filesystem::current_path(folder.Path("."));
  const absl::Status saved = Save(model, "out.onnx");
  std::filesystem::current_path(start);
  REQUIRE(saved.ok());
  CHECK_THAT(ErrorOf(Optimize(model, {.report = folder.Path("out.onnx")}).status()),
             ContainsSubstring("would overwrite"));
  CHECK_THAT(ErrorOf(Save(model, folder.Path("a") + '\0' + "b")), ContainsSubstring("null"));
}

TEST_CASE("Only the first warnings of a kind are shown", "[driver]") {
  std::vector<Diagnostic> all(25, {.severity = Severity::kWarning, .code = "a"});
  all.resize(50, {.code = "a"});
  const std::vector<Diagnostic> shown = Abridge(all);
  CHECK(shown.size() == 46);
  CHECK(shown.back().title == "5 more like those above");
}

}  // namespace
}  // namespace tenon

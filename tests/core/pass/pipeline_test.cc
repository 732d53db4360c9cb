#include "tenon/pass/pipeline.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "tenon/pass/plugin.h"
#include "tests/passes/generic/toy_dialect.h"

namespace tenon {
namespace {

using Catch::Matchers::ContainsSubstring;

class Pipelines : public toy::Toy {
 protected:
  Pipelines() {
    registry()
        .AddPass("tile", "",
                 [this](Module&, PassContext& pass) { size_ = pass.option("size").AsInt(); })
        .Option("size", 8, "")
        .Option("scale", 1.0, "")
        .Option("fast", false, "")
        .Option("label", "", "")
        .Option("axes", Shape{}, "")
        .Option("ops", std::vector<std::string>{}, "");
    registry().AddPipeline({"tidy", "", "cse,dce"});
    registry().AddPipeline({"again", "", "dce,again"});
  }

  std::string Reprint(std::string_view text) {
    const absl::StatusOr<Pipeline> pipeline = ParsePipeline(text, registry());
    return pipeline.ok() ? ToString(*pipeline) : std::string(pipeline.status().message());
  }

  int64_t size_ = 0;
};

TEST_CASE_METHOD(Pipelines, "A pipeline round-trips as text") {
  for (const char* text :
       {"none", "tile{size=64},repeat(fold,dce)", "repeat{max=3}(repeat(dce),cse)",
        R"(tile{scale=0.5,fast=true,label="a, b",axes=[0,-1],ops=[npu::Add,Mul]})"}) {
    CHECK(Reprint(text) == text);
  }
  CHECK(Reprint(" tidy , tile { fast , axes = 2 } ") == "cse,dce,tile{fast=true,axes=[2]}");
}

TEST_CASE_METHOD(Pipelines, "A pass reads its option, or the default") {
  Module& module = Read("graph () { return }");
  toy::Run(module, "tile{size=64}");
  CHECK(size_ == 64);
  toy::Run(module, "tile");
  CHECK(size_ == 8);
}

TEST_CASE_METHOD(Pipelines, "A wrong pipeline gets its column and its cause") {
  CHECK(Reprint("cse,dec") == "column 5 of the pipeline: unknown pass 'dec'; did you mean 'dce'?");
  for (const auto& [text, cause] : std::vector<std::pair<const char*, const char*>>{
           {"", "expected the name of a pass"},
           {"dce cse", "expected ',' or the end"},
           {"repeat", "expected '('"},
           {"repeat(dce", "expected ',' or ')'"},
           {"repeat{max=0}(dce)", "'max' must be from 1"},
           {"tile{sise=1}", "has no option 'sise'; did you mean 'size'?"},
           {"tile{size=big}", "takes an int, not 'big'"},
           {"tile{size}", "expected '='"},
           {"tile{size=1,size=2}", "given twice"},
           {"tile{size=1", "expected ',' or '}'"},
           {"tile{axes=[1}", "expected ',' or ']'"},
           {"again", "includes itself"}}) {
    CHECK_THAT(Reprint(text), ContainsSubstring(cause));
  }
}

TEST_CASE_METHOD(Pipelines, "A name can be registered once, and must fit in a pipeline") {
  CHECK_THROWS_AS(registry().AddPass("tidy", "", [](Graph&) {}), IrError);
  CHECK_THROWS_AS(registry().AddPass("a,b", "", [](Graph&) {}), IrError);
}

TEST_CASE_METHOD(Pipelines, "A plugin that is not there is an error that names it") {
  CHECK_THAT(std::string(LoadPlugin("missing.so", registry()).message()),
             ContainsSubstring("cannot load the plugin 'missing.so'"));
}

}  // namespace
}  // namespace tenon

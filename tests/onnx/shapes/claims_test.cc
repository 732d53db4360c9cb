#include "tenon/onnx/claims.h"

#include <catch2/catch_test_macros.hpp>

#include "tenon/onnx/onnx.h"
#include "tenon/pass/census.h"
#include "tenon/text/text.h"
#include "tenon/verify/verifier.h"

namespace tenon {
namespace {

struct ClaimsHost {
  ClaimsHost() { onnx::Register(context.registry()); }
  std::unique_ptr<Module> Read(const std::string& graph) {
    return onnx::LoadBytes(context, "<ir_version: 8, opset_import: [\"\": 17]>\n" + graph).value();
  }

  Context context;
};

TEST_CASE_METHOD(ClaimsHost, "A host relies on axis names only if it asks to", "[onnx]") {
  const auto module = Read(R"(g (float[n] a, float[n] b) => (int64 y) {
    p = Size (a)  q = Size (b)  y = Sub (p, q) })");
  REQUIRE(RunPasses(*module, "default").ok());
  CHECK(TakeCensus(*module).operators == 3);

  const std::string before = Print(*module);
  CHECK(onnx::NoteOnClaims(*module).has_value());
  CHECK(Print(*module) == before);

  onnx::Assume(*module, {.axis_names = true});
  REQUIRE(RunPasses(*module, "default").ok());
  CHECK(TakeCensus(*module).operators == 0);
  CHECK_FALSE(onnx::NoteOnClaims(*module).has_value());
}

TEST_CASE_METHOD(ClaimsHost, "A pipeline takes a wrong output shape, and Verify does not",
                 "[onnx]") {
  const auto module = Read("g (float[2] x) => (float[3] y) { y = Neg (x) }");
  CHECK(Verify(*module).size() == 1);
  CHECK_FALSE(RunPasses(*module, "none").ok());

  const RunResult result = RunPasses(*module, "dce");
  REQUIRE(result.ok());
  REQUIRE(result.diagnostics.size() == 1);
  CHECK(result.diagnostics[0].severity == Severity::kWarning);
  CHECK(ToString(module->main().output_ports()[0].type) == "f32[2]");
  CHECK(Verify(*module).empty());
}

}  // namespace
}  // namespace tenon

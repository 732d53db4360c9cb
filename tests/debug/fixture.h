#pragma once

#include <catch2/catch_test_macros.hpp>

#include "tenon/core.h"
#include "tenon/debug/check.h"
#include "tenon/onnx/onnx.h"
#include "tenon/text/text.h"

namespace tenon::debug {

// A context with ONNX's operators, and ONNX Runtime.
struct Fixture {
  Fixture() { onnx::Register(context.registry()); }

  static Executor& runtime() {
    static const auto executor = LoadOnnxRuntime();
#ifdef TENON_WITHOUT_ONNX_RUNTIME
    SKIP("it needs ONNX Runtime");
#endif
    INFO(executor.status().message());
    REQUIRE(executor.ok());
    return **executor;
  }

  std::unique_ptr<Module> Read(std::string_view text) {
    auto module = Parse(context, text);
    INFO(module.status().message());
    REQUIRE(module.ok());
    InferTypes((*module)->main());
    return *std::move(module);
  }

  CheckedRun Check(Module& module, std::string_view passes, const RunOptions& options = {},
                   Executor& executor = runtime()) const {
    return RunPassesChecked(module, ParsePipeline(passes, context.registry()).value(), executor,
                            options);
  }

  Context context;
};

}  // namespace tenon::debug

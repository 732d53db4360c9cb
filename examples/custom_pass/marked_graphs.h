#pragma once

// Random graphs that hold work for our pass and our rule. The test and the benchmark share them.

#include "tenon/core.h"
#include "tenon/onnx/onnx.h"
#include "tenon/onnx/op_names.h"
#include "tenon/pass/plugin.h"
#include "tenon/testing/generator.h"

inline constexpr tenon::OpName kMarker("profiler::Marker");

inline std::unique_ptr<tenon::Module> MakeMarkedGraph(tenon::Context& context,
                                                      tenon::GeneratorOptions options) {
  // Abs(Marker(Sigmoid(x))): the rule can fire only once the pass has run.
  options.motifs.emplace_back([](tenon::Builder& builder, tenon::Value& x, tenon::Value&) {
    const auto marked = builder.Emit(kMarker, {builder.Emit(tenon::onnx::kSigmoid, {x})});
    return builder.Emit(tenon::onnx::kAbs, {marked});
  });
  return tenon::GenerateGraph(context, options);
}

inline void RegisterAll(tenon::Registry& registry) {
  tenon::onnx::Register(registry);
  TenonRegisterPluginV1(registry);
}

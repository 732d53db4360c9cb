// A post-training int8 quantizer, as a plugin: --passes 'quantize{inputs=["a.npz","b.npz"]}'
//
//   Conv(x, w)   ->   DQ(Q(Conv(DQ(Q(x)), DQ(int8 w))))

#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "tenon/core.h"
#include "tenon/debug/inputs.h"
#include "tenon/debug/values.h"
#include "tenon/onnx/evaluate.h"
#include "tenon/onnx/op_names.h"
#include "tenon/pass/plugin.h"

using namespace tenon;
using namespace tenon::onnx;

namespace {

// It holds 0, so that padding stays exact.
struct Range {
  float low = 0;
  float high = 0;
};

bool IsLayer(const Node& node) {
  if (!node.Is(kConv) && !node.Is(kGemm) && !node.Is(kMatMul)) return false;
  const Tensor* weights = node.input(1).constant_tensor();
  return weights != nullptr && weights->element_type() == ElementType::kFloat32 &&
         (node.Is(kConv) || weights->rank() == 2) && !node.has_attribute_reference();
}

Value& RoundTrip(Builder builder, Value& value, Range range) {
  const float step = range.high > range.low ? (range.high - range.low) / 255 : 1;
  const auto offset = static_cast<int8_t>(std::round(-range.low / step) - 128);
  Value& scale = builder.Constant(Tensor::Scalar(step));
  Value& zero = builder.Constant(Tensor::Scalar(offset));
  Value& integers = builder.Emit(kQuantizeLinear, {value, scale, zero});
  return builder.Emit(kDequantizeLinear, {integers, scale, zero});
}

// With a scale for each output channel. Seven bits keep the sums of x86 kernels from saturating.
Value& QuantizeWeights(Node& layer) {
  const Tensor& weights = *layer.input(1).constant_tensor();
  const int64_t axis = layer.Is(kConv) || layer.IntOr("transB", 0) != 0 ? 0 : 1;
  const int64_t channels = weights.shape()[axis];
  std::vector<float> steps(channels, 1e-12F);
  for (int64_t i = 0; const float weight : weights.data<float>()) {
    float& step = steps[axis == 0 ? i++ / (weights.size() / channels) : i++ % channels];
    step = std::max(step, std::abs(weight) / 63);
  }
  const Tensor scale = Tensor::Vector(steps);
  const Tensor zero = Tensor::Vector(std::vector<int8_t>(channels));
  const auto integers = Evaluate(kQuantizeLinear, {weights, scale, zero}, {{"axis", axis}});
  if (!integers) return layer.input(1);
  Builder b = Builder::Before(layer);
  return b.Emit(kDequantizeLinear, {b.Constant(*integers), b.Constant(scale), b.Constant(zero)},
                {{"axis", axis}});
}

absl::Status Quantize(Module& module, PassContext& context) {
  if (module.main().opset("") < 13) return context.Refuse("quantizing needs opset 13 or later");
  const auto runs = debug::ReadInputs(module.main(), context.option("inputs").AsStrings());
  if (!runs.ok()) return context.Refuse(std::string(runs.status().message()));
  if (runs->empty()) return context.Refuse("quantizing needs the option 'inputs'");
  const auto runtime = debug::LoadOnnxRuntime();
  if (!runtime.ok()) return runtime.status();

  const auto is_beside_layer = [](const Value& value) {
    const auto feeds = [](const Use& use) { return use.index() == 0 && IsLayer(use.user()); };
    return (value.producer() != nullptr && IsLayer(*value.producer())) ||
           std::ranges::any_of(value.uses(), feeds);
  };
  std::unordered_map<const Value*, Range> ranges;
  const auto widen = [&](const debug::Observation& seen) {
    Range& range = ranges[&seen.value];
    for (const float x : seen.contents.AsTensor().data<float>()) {
      if (std::isfinite(x)) range = {std::min(range.low, x), std::max(range.high, x)};
    }
  };
  const absl::Status ran = debug::ObserveValues(module, **runtime, *runs, is_beside_layer, widen);
  if (!ran.ok()) return context.Refuse(std::string(ran.message()));

  context.DeclareLoss({.min_snr_db = context.option("min-snr").AsFloat()});
  const std::vector<std::string>& skipped = context.option("skip").AsStrings();
  for (const Graph* graph : module.graphs()) {
    for (Node& layer : graph->Walk()) {
      if (!IsLayer(layer) || std::ranges::count(skipped, layer.location().name) != 0) continue;
      if (!ranges.contains(&layer.output())) {
        context.Warn(layer, "not-calibrated", "no input reached this layer, so it stays float");
        continue;
      }
      if (Value& input = layer.input(0); input.ProducedBy(kDequantizeLinear) == nullptr) {
        layer.SetInput(0, RoundTrip(Builder::Before(layer), input, ranges.at(&input)));
      }
      layer.SetInput(1, QuantizeWeights(layer));
      Value& rounded = RoundTrip(Builder::After(layer), layer.output(), ranges.at(&layer.output()));
      layer.output().ReplaceAllUsesExcept(rounded, *rounded.producer()->input(0).producer());
      context.Count("layers quantized");
    }
  }
  return absl::OkStatus();
}

}  // namespace

extern "C" void TenonRegisterPluginV1(Registry& registry) {
  constexpr double kMinSnr = 15;
  registry.AddPass("quantize", "Quantizes Conv, Gemm and MatMul to int8", Quantize)
      .Option("inputs", std::vector<std::string>(), "The .npz files to calibrate on")
      .Option("skip", std::vector<std::string>(), "The names of layers that stay float")
      .Option("min-snr", kMinSnr, "The signal-to-noise ratio, in dB, that --check asks for")
      .Loses({.min_snr_db = kMinSnr});
}

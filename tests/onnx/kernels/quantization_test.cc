// Folding never runs these kernels, so they are compared with ONNX Runtime here.

#include <random>

#include "tenon/onnx/evaluate.h"
#include "tenon/onnx/op_names.h"
#include "tests/debug/fixture.h"

namespace tenon::onnx {
namespace {

struct QuantizationFixture : debug::Fixture {
  Tensor RunInRuntime(const OpName& op, const std::vector<Tensor>& inputs, Attributes attributes) {
    Module module(context);
    module.main().SetOpset("", 21);
    Builder builder = Builder::AtEnd(module.main());
    std::vector<Value*> operands;
    operands.reserve(inputs.size());
    for (const Tensor& input : inputs) operands.push_back(builder.Constant(input));
    module.main().AddOutput("y", builder.Emit(op, operands, attributes));
    const auto program = runtime().Load(module);
    INFO(program.status().message());
    REQUIRE(program.ok());
    return (*program)->Run({}).value().at("y").AsTensor();
  }

  // Multiples of `step`, so that many quotients are ties.
  Tensor Draw(ElementType type, const Shape& shape, int low, int high, double step) {
    std::vector<double> values(*CountElements(shape));
    for (double& value : values) {
      value = (low + static_cast<int>(random() % (high - low + 1))) * step;
    }
    return Tensor::FromDoubles(type, shape, values);
  }

  std::mt19937 random{7};  // NOLINT(bugprone-random-generator-seed): a fixed sequence
};

TEST_CASE_METHOD(QuantizationFixture, "quantization kernels give the runtime's bits") {
  if (NewestOpset() < 21) SKIP("it needs opset 21");
  runtime();  // It may skip the case too.
  struct Grouping {
    Shape scales;
    int64_t axis;
    int64_t block;
  };
  const Grouping groupings[] = {{{}, 1, 0},       {{1}, 1, 0},       {{3}, 0, 0},
                                {{5}, -2, 0},     {{3, 3, 4}, 1, 2}, {{3, 5, 2}, -1, 3},
                                {{1, 5, 4}, 0, 8}};
  using Element = ElementType;
  for (const Element type : {Element::kInt8, Element::kUInt8, Element::kInt16, Element::kUInt16,
                             Element::kInt4, Element::kUInt4, Element::kFloat8E4M3FN}) {
    for (const Element real : {Element::kFloat32, Element::kFloat16}) {
      for (const auto& [shape, axis, block] : groupings) {
        INFO(ToString(type) << " " << ToString(real) << " " << ToString(Attribute(shape)));
        const std::vector<NamedAttribute> attributes = {{"axis", axis}, {"block_size", block}};
        std::vector<Tensor> inputs = {Draw(real, {3, 5, 4}, -900, 900, 0.125),
                                      Draw(real, shape, 1, 7, 0.25),
                                      Draw(type, shape, 0, IsFloat(type) ? 0 : 5, 1)};
        const Tensor quantized = Evaluate(kQuantizeLinear, inputs, attributes).value();
        // ONNX Runtime 1.24 truncates the quotients of float16, so it gets the same as float32.
        std::vector<Tensor> wide = inputs;
        for (const size_t i : {0, 1}) wide[i] = Evaluate(kCast, {wide[i]}, {{"to", 1}}).value();
        CHECK(quantized.element_type() == type);
        CHECK(quantized.ToDoubles() == RunInRuntime(kQuantizeLinear, wide, attributes).ToDoubles());
        inputs[0] = quantized;
        CHECK(Evaluate(kDequantizeLinear, inputs, attributes) ==
              RunInRuntime(kDequantizeLinear, inputs, attributes));
      }
    }
  }
}

TEST_CASE("quantization kernels have defaults, and decline what does not fit") {
  const Tensor x = Tensor::Of<float>({1, 3}, {-1, 2.5F, 300});
  const Tensor one = Tensor::Scalar(1.0F);
  CHECK(Evaluate(kQuantizeLinear, {x, one}) == Tensor::Of<uint8_t>({1, 3}, {0, 2, 255}));
  CHECK(Evaluate(kQuantizeLinear, {x, one}, {{"output_dtype", 3}}) ==
        Tensor::Of<int8_t>({1, 3}, {-1, 2, 127}));
  CHECK(Evaluate(kDequantizeLinear, {Tensor::Scalar<int32_t>(70000), Tensor::Scalar(0.5F)}) ==
        Tensor::Scalar(35000.0F));
  CHECK(!Evaluate(kQuantizeLinear, {x, Tensor::Vector<float>({1, 1})}));
  CHECK(!Evaluate(kQuantizeLinear, {x, Tensor::Of<float>({1, 3}, {1, 1, 1})}, {{"block_size", 2}}));
  CHECK(!Evaluate(kQuantizeLinear, {x, one}, {{"precision", 10}}));
  CHECK(!Evaluate(kQuantizeLinear, {Tensor::Scalar(0.0F), Tensor::Scalar(0.0F)}));
  CHECK(!Evaluate(kDequantizeLinear, {Tensor::Scalar<int8_t>(1), one, Tensor::Scalar<uint8_t>(0)}));
  const Tensor small = Tensor::FromDoubles(ElementType::kFloat8E5M2, {}, std::vector{1.0});
  CHECK(!Evaluate(kDequantizeLinear, {small, one, small}));
}

}  // namespace
}  // namespace tenon::onnx

// NCHW to NHWC. Each operator on images becomes the accelerator's, between two Transposes. The
// second then sinks through whatever works element by element, until it meets the next first.
//
//   Conv, Relu, Conv   ->   T, npu::Conv, T', Relu, T, npu::Conv, T'
//                      ->   T, npu::Conv, Relu, npu::Conv, T'

#include "npu.h"
#include "tenon/onnx/ops.h"

namespace npu {
namespace {

using namespace tenon;

constexpr Var x{"x"}, y{"y"}, weights{"weights"}, bias{"bias"};

bool IsImage(const Value& value) {
  const Type type = value.type();
  return type.element_type() == ElementType::kFloat32 && type.has_rank() && type.rank() == 4;
}

Shape IntsOr(const Node& node, std::string_view name, Shape fallback) {
  return *onnx::GetInts(node, name).Or(std::move(fallback));
}

Operand Transpose(Builder& builder, Value& value, const Shape& order) {
  return builder.Emit(onnx::kTranspose, {value}, {{"perm", order}});
}

Pattern Transposed(Var input, const Shape& order) {
  return Op(onnx::kTranspose, input).Where([order](const Value& value) {
    return IntsOr(*value.producer(), "perm", {}) == order;
  });
}

bool HasExplicitPads(const Node& node) { return node.StringOr("auto_pad", "NOTSET") == "NOTSET"; }

Replacement ConvToNhwc(Match& m) {
  const Node& conv = m.root();
  if (!HasExplicitPads(conv)) return nullptr;
  const Operand image = Transpose(m, m[x], kToNhwc);
  const Operand result = m.Emit(kConv, {image, m.Emit(kPackWeights, {m[weights]}), m[bias]},
                                {{"strides", IntsOr(conv, "strides", {1, 1})},
                                 {"pads", IntsOr(conv, "pads", {0, 0, 0, 0})},
                                 {"dilations", IntsOr(conv, "dilations", {1, 1})},
                                 {"group", conv.IntOr("group", 1)}});
  return Transpose(m, result, kToNchw);
}

Replacement MaxPoolToNhwc(Match& m) {
  const Node& pool = m.root();
  if (!HasExplicitPads(pool) || pool.IntOr("ceil_mode", 0) != 0 ||
      IntsOr(pool, "dilations", {1, 1}) != Shape{1, 1}) {
    return nullptr;
  }
  const Operand result = m.Emit(kMaxPool, {Transpose(m, m[x], kToNhwc)},
                                {{"window", pool.attribute("kernel_shape")},
                                 {"strides", IntsOr(pool, "strides", {1, 1})},
                                 {"pads", IntsOr(pool, "pads", {0, 0, 0, 0})}});
  return Transpose(m, result, kToNchw);
}

// Op(T(x), T(y), constant) -> T(Op(x, y, constant in NHWC))
Replacement SinkTranspose(Match& m) {
  std::vector<Value*> inputs;
  for (Value* input : m.root().inputs()) {
    const Node* transpose = input->ProducedBy(onnx::kTranspose);
    const Tensor* constant = input->constant_tensor();
    if (transpose != nullptr && IntsOr(*transpose, "perm", {}) == kToNchw) {
      inputs.push_back(&transpose->input());
    } else if (constant != nullptr && constant->rank() <= 4) {
      Shape shape = constant->shape();
      shape.insert(shape.begin(), 4 - shape.size(), 1);
      inputs.push_back(Transpose(m, m.Constant(constant->Reshaped(shape)), kToNhwc));
    } else {
      return nullptr;
    }
  }
  return Transpose(m, m.Emit(m.root().name(), inputs, m.root().attributes()), kToNchw);
}

RuleSet LayoutRules() {
  const Pattern image = Pattern(x).Where(IsImage);
  RuleSet rules;
  rules.Add("conv-to-nhwc", Op(onnx::kConv, image, Const(weights), Maybe(Const(bias))), ConvToNhwc);
  rules.Add("max-pool-to-nhwc", Op(onnx::kMaxPool, image), MaxPoolToNhwc);
  rules.Add("mean-to-nhwc", Op(onnx::kGlobalAveragePool, image), [](Match& m) {
    return Transpose(m, m.Emit(kMean, {Transpose(m, m[x], kToNhwc)}), kToNchw);
  });
  for (const OpName& op : {onnx::kRelu, onnx::kSigmoid, onnx::kHardSigmoid, onnx::kHardSwish}) {
    rules.Add("sink-transpose", Op(op, Transposed(x, kToNchw)), SinkTranspose);
  }
  for (const OpName& op : {onnx::kAdd, onnx::kMul}) {
    rules.Add("sink-transpose", Op(op, Transposed(x, kToNchw), y), SinkTranspose);
  }
  rules.Add("cancel-transposes", Op(onnx::kTranspose, Transposed(x, kToNchw)),
            [](Match& m) { return IntsOr(m.root(), "perm", {}) == kToNhwc ? m[x] : nullptr; });
  return rules;
}

}  // namespace

void RegisterLayout(Registry& registry) {
  registry.AddPass("npu-layout", "Turns NCHW into NHWC",
                   [rules = LayoutRules()](Graph& graph, PassContext& context) {
                     return Rewrite(graph, context, {.rules = {&rules}, .fold = true});
                   });
}

}  // namespace npu

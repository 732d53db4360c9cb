#include "bench/graphs.h"

#include "tenon/core.h"
#include "tenon/onnx/op_names.h"

namespace tenon::bench {
namespace {

using namespace onnx;  // the operators' names

constexpr OpName kPack("bench::Pack");
constexpr OpName kUnpack("bench::Unpack");

// Chains `step(builder, value)` until the module has made `nodes` nodes.
template <class Step>
std::unique_ptr<Module> Chain(std::unique_ptr<Module> module, int64_t nodes, const Step& step) {
  Graph& graph = module->main();
  Value* value = &graph.AddInput(
      "x", graph.context().TensorType(ElementType::kFloat32, {graph.context().Symbol("batch"), 8}));
  Builder builder = Builder::AtEnd(graph);
  while (module->node_id_limit() < nodes) value = step(builder, *value);
  graph.AddOutput("y", *value);
  return module;
}

std::unique_ptr<Module> NewModule(Context& context) {
  auto module = std::make_unique<Module>(context);
  module->main().SetOpset("", 17);
  return module;
}

Value* Branch(Builder& builder, Value& condition, Value& x) {
  Node& branch = builder.Create(kIf, {condition}, {}, x.type());
  for (const auto& [label, op] : {std::pair("then_branch", kTanh), {"else_branch", kSigmoid}}) {
    Block& block = branch.AppendBlock(label);
    block.AppendResult(Builder::AtEnd(block).Emit(op, {x}));
  }
  return &branch.output();
}

}  // namespace

std::unique_ptr<Module> MixedGraph(Context& context, int64_t nodes) {
  std::unique_ptr<Module> module = NewModule(context);
  Value& condition = module->main().AddInput("c", context.TensorType(ElementType::kBool, {}));
  int steps = 0;
  return Chain(std::move(module), nodes, [&](Builder& b, Value& x) -> Value* {
    b.Emit(kExp, {x});
    Value& twice = b.Emit(kAdd, {b.Emit(kRelu, {x}), b.Emit(kRelu, {x})});
    Value& scale = b.Emit(kSqrt, {b.Constant(Tensor::Scalar(2.0F + static_cast<float>(++steps)))});
    Value& turned = b.Emit(kTranspose, {b.Emit(kMul, {twice, scale})}, {{"perm", Shape{1, 0}}});
    Value& y = b.Emit(kErf, {b.Emit(kTranspose, {turned}, {{"perm", Shape{1, 0}}})});
    return steps % 8 == 0 ? Branch(b, condition, y) : &y;
  });
}

std::unique_ptr<Module> TupleGraph(Context& context, int64_t nodes) {
  return Chain(NewModule(context), nodes, [](Builder& b, Value& x) -> Value* {
    const Node& outer = b.Create(kUnpack, {b.Emit(kPack, {x, b.Emit(kPack, {x, x})})}, {}, 2);
    const Node& inner = b.Create(kUnpack, {outer.output(1)}, {}, 2);
    return b.Emit(kAdd, {outer.output(0), inner.output(1)});
  });
}

std::unique_ptr<Module> CallGraph(Context& context, int64_t nodes) {
  constexpr OpName kFunction("bench::Function");
  std::unique_ptr<Module> module = NewModule(context);
  Graph& function = module->AddFunction(kFunction);
  Value* value = &function.AddInput("x", {});
  for (const OpName& op : {kRelu, kExp, kNeg, kErf})
    value = Builder::AtEnd(function).Emit(op, {value});
  function.AddOutput("y", *value);
  return Chain(std::move(module), nodes / 4, [&](Builder& b, Value& x) {
    return &b.Create(kFunction, {x}, {}, x.type()).output();
  });
}

void RegisterTuples(Registry& registry) {
  registry.AddOperator(kPack, {.role = Role::kTuplePack});
  registry.AddOperator(kUnpack, {.role = Role::kTupleUnpack});
}

}  // namespace tenon::bench

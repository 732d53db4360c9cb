#include "bench/graphs.h"

#include <absl/strings/str_cat.h>

#include "tenon/core.h"
#include "tenon/onnx/interface.h"
#include "tenon/onnx/onnx.h"
#include "tenon/onnx/op_names.h"
#include "tenon/torch/torch.h"

namespace tenon::bench {
namespace {

using namespace onnx;  // the operators' names

constexpr OpName kPack("bench::Pack");
constexpr OpName kUnpack("bench::Unpack");
constexpr OpName kFunction("bench::Function");

Operand Tuples(Builder& b, Value& x, Value& y) {
  const Node& outer = b.Create(kUnpack, {b.Emit(kPack, {x, b.Emit(kPack, {x, y})})}, {}, 2);
  const Node& inner = b.Create(kUnpack, {outer.output(1)}, {}, 2);
  return b.Emit(kAdd, {outer.output(0), inner.output(1)});
}

Operand Call(Builder& b, Value& x, Value& y) {
  if (Module& module = x.module(); module.FindFunction(kFunction) == nullptr) {
    Graph& function = module.AddFunction(kFunction);
    Builder body = Builder::AtEnd(function);
    Value& sum = body.Emit(kAdd, {function.AddInput("x", {}), function.AddInput("y", {})});
    function.AddOutput("z", body.Emit(kRelu, {sum}));
  }
  return b.Create(kFunction, {x, y}, {}, x.type()).output();
}

Operand HardSwish(Builder& b, Value& x, Value&) { return b.Emit(kHardSwish, {x}); }

Operand MishGate(Builder& b, Value& x, Value&) {
  Value& sum = b.Emit(kAdd, {b.Constant(Tensor::Scalar(1.0F)), b.Emit(kExp, {x})});
  return b.Emit(kTanh, {b.Emit(kLog, {sum})});
}

Operand PaddedPool(Builder& b, Value& x, Value&) {
  Value& axis = b.Constant(Tensor::Vector<int64_t>({0}));
  Value& pads = b.Constant(Tensor::Vector<int64_t>({0, 0, 0, 0, 0, 1}));
  Value& image = b.Emit(kPad, {b.Emit(kUnsqueeze, {x, axis}), pads});
  return b.Emit(kSqueeze, {b.Emit(kMaxPool, {image}, {{"kernel_shape", Shape{2}}}), axis});
}

Operand MistypedScalar(Builder& b, Value& x, Value&) {
  return b.Create(kMul, {x, b.Constant(Tensor::Scalar(0.5))}, {}, x.type()).output();
}

Operand RunTimeSizes(Builder& b, Value& x, Value& y) {
  Value& batch = b.Emit(kGather, {b.Emit(kShape, {y}), b.Constant(Tensor::Vector<int64_t>({0}))});
  Value& sizes = b.Emit(kConcat, {batch, b.Constant(Tensor::Vector<int64_t>({8}))}, {{"axis", 0}});
  return b.Emit(kExpand, {x, sizes});
}

// Only a name outside nested blocks can become an output.
Operand Named(Builder& b, Value& x, Value&) {
  Value& result = b.Emit(kCos, {x});
  if (result.block().owner() == nullptr) result.SetName(absl::StrCat("v", result.id()));
  return result;
}

// The command has this pass to itself, and takes the names from its flags.
absl::Status KeepNamedValues(Module& module) {
  std::vector<std::string> names;
  for (const Node& node : module.main().nodes()) {
    if (node.Is(kCos)) names.emplace_back(node.output().name());
  }
  return KeepOutputs(module.main(), names);
}

constexpr Workload kWorkloads[] = {
    {"block-fusions", "", PaddedPool},
    {"convert-opset", "{to=11}", HardSwish},
    {"cse"},
    {"dce"},
    {"default"},
    {"fold"},
    {"fuse-composites", "", MishGate},
    {"infer-shapes"},
    {"inline-functions", "", Call},
    {"keep-outputs", "", Named},
    {"legalize", "{illegal=[HardSwish]}", HardSwish},
    {"lower-tuples", "", Tuples},
    {"partition", "{reject=[Erf,Mean,If,Loop]}"},
    {"peephole"},
    {"repair", "", MistypedScalar},
    {"share-sizes", "", RunTimeSizes},
    {"simplify"},
    {"survey-fusions", "", PaddedPool},
};

}  // namespace

std::unique_ptr<Module> Workload::MakeGraph(Context& context, Topology topology,
                                            int64_t nodes) const {
  GeneratorOptions how{.topology = topology, .nodes = nodes};
  if (motif != nullptr) how.motifs = {motif};
  return GenerateGraph(context, how);
}

std::span<const Workload> Workloads() { return kWorkloads; }

void Register(Registry& registry) {
  onnx::Register(registry);
  torch::Register(registry);
  registry.AddOperator(kPack, {.role = Role::kTuplePack});
  registry.AddOperator(kUnpack, {.role = Role::kTupleUnpack});
  registry.AddPass("keep-outputs", "Makes all named values outputs", KeepNamedValues)
      .ChangesInterface();
}

}  // namespace tenon::bench

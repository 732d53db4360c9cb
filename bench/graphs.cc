#include "bench/graphs.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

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

// Every operator of a generated graph means the same at opset 23.
Operand SelfAttention(Builder& b, Value& x, Value& y) {
  x.module().main().SetOpset("", 23);
  Value& scores = b.Emit(kMatMul, {x, b.Emit(kTranspose, {y})});
  return b.Create(kMatMul, {b.Emit(kSoftmax, {scores}), y}, {}, x.type()).output();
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

std::string NamedValues(const Graph& graph) {
  std::vector<std::string> names;
  for (const Node& node : graph.nodes()) {
    if (node.Is(kCos)) names.emplace_back(node.output().name());
  }
  return absl::StrCat("{names=[", absl::StrJoin(names, ","), "]}");
}

// An input whose axis has the name of another's, and so is a size of its own until that is assumed.
Operand Claimed(Builder& b, Value& x, Value& y) {
  Graph& graph = x.module().main();
  if (graph.input_ports().back().name != "twin") {
    Value& twin = graph.AddInput("twin", graph.argument(0).type());
    twin.SetType(twin.type().WithDims(std::vector<Dim>{Dim(), 8}));
  }
  return b.Emit(kAdd, {b.Emit(kMul, {x, graph.argument(graph.num_arguments() - 1)}), y});
}

Operand Overridable(Builder& b, Value& x, Value&) {
  Graph& graph = x.module().main();
  const Tensor weight = Tensor::Scalar<float>(2);
  const Type type = graph.context().TypeOf(weight);
  if (graph.input_ports().back().name != "weight") {
    graph.SetInputPort(graph.AddInput("weight", type).index(), {"weight", type, weight});
  }
  return b.Emit(kMul, {x, graph.argument(graph.num_arguments() - 1)});
}

// Two trips, each of which adds the same value.
Operand ShortLoop(Builder& b, Value& x, Value& y) {
  Node& loop = b.Create(kLoop, {b.Constant(Tensor::Scalar<int64_t>(2)), nullptr, x}, {}, x.type());
  Block& body = loop.AppendBlock("body");
  body.AppendArgument(b.context().TensorType(ElementType::kInt64, Shape()));
  body.AppendResult(body.AppendArgument(b.context().TensorType(ElementType::kBool, Shape())));
  Builder inner = Builder::AtEnd(body);
  body.AppendResult(inner.Emit(kAdd, {body.AppendArgument(x.type()), inner.Emit(kTanh, {y})}));
  return loop.output();
}

std::string FirstNamedValue(const Graph& graph) {
  const auto cosines = graph.Walk(kCos).ToVector();
  const auto named = std::ranges::find_if(
      cosines, [](const Node* node) { return !node->output().name().empty(); });
  return absl::StrCat("{names=[", named != cosines.end() ? (*named)->output().name() : "", "]}");
}

void FixBatch(Graph& graph) { onnx::SetInputSizes(graph, std::vector<onnx::InputSize>{{0, 0, 1}}); }

constexpr Workload kWorkloads[] = {
    {"assume-claims", "{axis-names}", Claimed},
    {"block-fusions", "", PaddedPool},
    {"convert-opset", "{to=11}", HardSwish},
    {"cse"},
    {"cut-inputs", "", Named, FirstNamedValue},
    {"dce"},
    {"default"},
    {"fold"},
    {"freeze-initializers", "", Overridable},
    {"fuse-attention", "", SelfAttention},
    {"fuse-composites", "", MishGate},
    {"hoist-invariants", "", ShortLoop},
    {"infer-shapes"},
    {"inline-functions", "", Call},
    {"keep-outputs", "", Named, NamedValues},
    {"legalize", "{illegal=[HardSwish]}", HardSwish},
    {"lower-tuples", "", Tuples},
    {"name-ports", "{outputs=[result]}"},
    {"partition", "{reject=[Erf,Mean,If,Loop]}"},
    {"peephole"},
    {"prune"},
    {"rename-ports", "{names=[\"x=input\"]}"},
    {"repair", "", MistypedScalar},
    {"set-batch", "{size=N}", nullptr, nullptr, FixBatch},
    {"set-dims", "{sizes=[\"batch=4\"]}"},
    {"set-input-shapes", "{shapes=[\"x=4,8\"]}"},
    {"share-sizes", "", RunTimeSizes},
    {"simplify"},
    {"survey-fusions", "", PaddedPool},
    {"to-float16", "{assume-fits}"},
    {"unroll-loops", "", ShortLoop},
};

}  // namespace

std::unique_ptr<Module> Workload::MakeGraph(Context& context, Topology topology,
                                            int64_t nodes) const {
  GeneratorOptions how{.topology = topology, .nodes = nodes};
  if (motif != nullptr) how.motifs = {motif};
  std::unique_ptr<Module> module = GenerateGraph(context, how);
  if (prepare != nullptr) prepare(module->main());
  return module;
}

std::span<const Workload> Workloads() { return kWorkloads; }

void Register(Registry& registry) {
  onnx::Register(registry);
  onnx::RegisterInterfacePasses(registry);
  torch::Register(registry);
  registry.AddOperator(kPack, {.role = Role::kTuplePack});
  registry.AddOperator(kUnpack, {.role = Role::kTupleUnpack});
}

}  // namespace tenon::bench

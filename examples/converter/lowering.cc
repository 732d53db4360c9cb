// Turns what it can into instructions, fuses their activations, and outlines them as kernels. The
// rest stays for the host.

#include "npu.h"
#include "tenon/onnx/ops.h"
#include "tenon/passes/legalize.h"
#include "tenon/passes/partition.h"

namespace npu {
namespace {

using namespace tenon;

constexpr Var x{"x"}, y{"y"}, weights{"weights"}, bias{"bias"};

Pattern Floats(Var variable) {
  return Pattern(variable).Where([](const Value& value) {
    return value.type().element_type() == ElementType::kFloat32 && value.type().has_rank();
  });
}

Operand Activate(Match& m, const Activation& activation) {
  return m.Emit(kCopy, {m[x]}, {{"activation", kActivationKind.Make(activation)}});
}

Replacement LowerBinary(Match& m) {
  if (m[x]->type().rank() != m[y]->type().rank()) return nullptr;
  return m.Emit(m.root().Is(onnx::kAdd) ? kAdd : kMul, {m[x], m[y]});
}

Replacement LowerGemm(Match& m) {
  const Node& gemm = m.root();
  if (gemm.IntOr("transA", 0) != 0 || gemm.IntOr("transB", 0) != 1 ||
      gemm.FloatOr("alpha", 1) != 1 || gemm.FloatOr("beta", 1) != 1 ||
      m.tensor(bias).shape() != Shape{m.tensor(weights).shape()[0]}) {
    return nullptr;
  }
  return m.Emit(kDense, {m[x], m[weights], m[bias]});
}

RuleSet LoweringRules() {
  using enum Activation::Kind;
  RuleSet rules;
  rules.Add("lower-relu", Op(onnx::kRelu, Floats(x)),
            [](Match& m) { return Activate(m, {kRelu}); });
  rules.Add("lower-sigmoid", Op(onnx::kSigmoid, Floats(x)),
            [](Match& m) { return Activate(m, {kSigmoid}); });
  rules.Add("lower-hard-sigmoid", Op(onnx::kHardSigmoid, Floats(x)), [](Match& m) {
    const Node& node = m.root();
    return Activate(m, {kHardSigmoid, node.FloatOr("alpha", 0.2F), node.FloatOr("beta", 0.5F)});
  });
  rules.Add("lower-add", Op(onnx::kAdd, Floats(x), Floats(y)), LowerBinary);
  rules.Add("lower-mul", Op(onnx::kMul, Floats(x), Floats(y)), LowerBinary);
  rules.Add("lower-gemm", Op(onnx::kGemm, Floats(x), Const(weights), Const(bias)), LowerGemm);
  return rules;
}

absl::Status Lower(Graph& graph, PassContext& context) {
  const RuleSet rules = LoweringRules();
  Target target{.name = "the NPU", .rules = {&rules}};
  target.is_legal = [](const Node& node) {
    return IsInstruction(node) || node.def().role == Role::kConstant;
  };
  // ONNX defines it as HardSigmoid and Mul. What the host must run anyway is better left whole.
  target.should_expand = [](const Node& node) { return node.Is(onnx::kHardSwish); };
  return LegalizePartly(graph, context, target);
}

// Copy{activation}(Conv(...)) -> Conv{activation}(...)
absl::Status Fuse(Graph& graph, PassContext& context) {
  RuleSet rules;
  rules.Add("fuse-activation", Op(kCopy, Pattern(x).OneUse()), [](Match& m) -> Replacement {
    Node* producer = m[x]->producer();
    if (producer == nullptr || !IsInstruction(*producer) ||
        producer->FindAttribute("activation") != nullptr) {
      return nullptr;
    }
    producer->SetAttribute("activation", m.root().attribute("activation"));
    return m[x];
  });
  return Rewrite(graph, context, rules);
}

absl::Status OutlineKernels(Module& module) {
  const PartitionOptions options{.domain = kKernelDomain, .prefix = "kernel"};
  return Partition(module.main(), IsInstruction, options).status();
}

}  // namespace

void RegisterLowering(Registry& registry) {
  registry.AddPass("npu-lower", "Turns ONNX operators into instructions", Lower);
  registry.AddPass("npu-fuse", "Moves activations into the instructions before them", Fuse);
  registry.AddPass("npu-partition", "Outlines the instructions as kernels", OutlineKernels);
}

}  // namespace npu

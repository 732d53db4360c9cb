#include "lib/onnx/kernels/kernels.h"

#include <algorithm>
#include <limits>
#include <new>

#include "lib/core/ir/tensor_bytes.h"
#include "lib/onnx/kernels/compound.h"
#include "lib/onnx/kernels/exactness.h"
#include "lib/onnx/kernels/indexing.h"
#include "tenon/ir/node.h"
#include "tenon/onnx/evaluate.h"

namespace tenon::onnx {
namespace {

using kernels::Call;
using kernels::Kernel;

// Broadcasting and several attributes meant something else before this opset.
constexpr int64_t kOldestOpset = 7;

const Kernel* FindKernel(std::string_view op) {
  using namespace kernels;
  for (const Kernels family :
       {ArithmeticKernels(), ReshapeKernels(), MovementKernels(), CastKernels(), GatherKernels(),
        ActivationKernels(), GeneratorKernels(), ReductionKernels(), LinearAlgebraKernels(),
        NormalizationKernels(), ConvolutionKernels(), PoolingKernels(), ResizeKernels(),
        SortKernels(), SamplingKernels(), RecurrentKernels(), SignalKernels(), StringKernels(),
        QuantizationKernels()}) {
    const auto found = std::ranges::find(family, op, &Kernel::op);
    if (found != family.end()) return &*found;
  }
  return nullptr;
}

// Runs `body` so that however it ends, `folding` says so.
template <class Body>
void Run(int64_t opset, Attributes attributes, Folding& folding, const Body& body) {
  try {
    if (opset == kNewestOpset) opset = std::numeric_limits<int64_t>::max();
    if (opset < kOldestOpset) kernels::Decline("the opset is older than 7");
    Call call(opset, attributes, folding);
    body(call);
    for (const Attribute& input : folding.inputs()) {
      if (input.kind() == AttributeKind::kTensor) ReleaseBytes(input.AsTensor());
    }
  } catch (kernels::Stop& stop) {
    if (stop.outcome == Folding::Outcome::kDeclined) folding.Decline(std::move(stop.reason));
    if (stop.outcome == Folding::Outcome::kUndefined) folding.Undefined(std::move(stop.reason));
  } catch (const IrError&) {
    folding.Decline("an operand or attribute is of the wrong kind");
  } catch (const std::bad_alloc&) {
    folding.Decline("there is not enough memory");
  }
}

}  // namespace

void AddKernel(std::string_view op, int64_t opset, OpDef& def) {
  if (op == "QuantizeLinear" || op == "DequantizeLinear" || op == "DynamicQuantizeLinear") {
    def.fold = [](const Node&, Folding& folding) { folding.Decline("quantization is kept"); };
  } else if (const Kernel* kernel = FindKernel(op)) {
    def.fold = [=](const Node& node, Folding& folding) {
      Run(opset, node.attributes(), folding, [&](Call& call) {
        kernel->run(call);
        kernels::DeclareExactness(kernel->op, node.attributes(), folding);
      });
    };
  } else {
    def.fold = [=](const Node& node, Folding& folding) {
      Run(opset, node.attributes(), folding,
          [&](Call& call) { folding.Inexact(kernels::RunCompound(node, call)); });
    };
  }
}

void Evaluate(const OpName& op, int64_t opset, Attributes attributes, Folding& folding) {
  const Kernel* kernel = op.domain().empty() ? FindKernel(op.name()) : nullptr;
  if (kernel == nullptr) return folding.Decline("no kernel");
  Run(opset, attributes, folding, kernel->run);
}

std::optional<Tensor> Evaluate(const OpName& op, const std::vector<Tensor>& inputs,
                               Attributes attributes, int64_t opset) {
  // Room for any cast, and for the work that a whole pipeline has by default.
  constexpr int64_t kGrowth = 32;
  FoldAllowance allowance{.bytes = int64_t{1} << 20, .work = int64_t{1} << 32};
  std::vector<Attribute> operands(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i]) continue;
    operands[i] = inputs[i];
    allowance.bytes += kGrowth * NumBytes(inputs[i]);
  }
  Folding folding(operands, 1, allowance);
  Evaluate(op, opset, attributes, folding);
  if (folding.outcome() != Folding::Outcome::kFolded) return std::nullopt;
  return folding.outputs()[0].AsTensor();
}

}  // namespace tenon::onnx

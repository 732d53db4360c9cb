#include "passes/torch/weight_shapes.h"

#include "passes/torch/containers/python.h"

namespace tenon::torch {
namespace {

using Dims = std::vector<Dim>;

Dim SizeAt(Type type, int64_t axis) {
  if (!type.has_rank() || axis >= type.rank() || axis < -type.rank()) return {};
  return type.dim(axis < 0 ? axis + type.rank() : axis);
}

Dim IntAt(const Node& node, size_t operand, std::optional<size_t> item = {}) {
  const Value* value = node.optional_input(operand);
  if (value != nullptr && item) {
    const Node* list = value->ProducedBy(kListConstruct);
    value = list != nullptr ? list->optional_input(*item) : nullptr;
  }
  const std::optional<int64_t> number = value != nullptr ? ConstantInt(*value) : std::nullopt;
  return number ? Dim(*number) : Dim();
}

// The kernel's own sizes are kept if they give the traced output.
std::optional<Dims> KernelShape(const Node& node, Type in, Type out) {
  const Type kernel = node.input(1).type();
  if (!in.has_rank() || in.rank() < 3 || node.num_inputs() < 9) return std::nullopt;
  const Dim groups = IntAt(node, 8);
  const bool is_transposed = ConstantBool(node.input(6)) == true;
  if (is_transposed) std::swap(in, out);
  Dims dims = {SizeAt(out, 1), FloorDiv(SizeAt(in, 1), groups)};
  for (int64_t i = 2; i < std::max(in.has_rank() ? in.rank() : 0, int64_t{2}); ++i) {
    const Dim stride = IntAt(node, 3, i - 2);
    const Dim dilation = IntAt(node, 5, i - 2);
    const Dim room = SizeAt(in, i) + 2 * IntAt(node, 4, i - 2) - 1;
    const Dim size = SizeAt(kernel, i);
    const Dim gives = FloorDiv(room - dilation * (size - 1), stride) + 1;
    const Dim fitting = FloorDiv(room - (SizeAt(out, i) - 1) * stride, dilation) + 1;
    dims.push_back(is_transposed || !gives.is_number() || gives == SizeAt(out, i) ? size : fitting);
  }
  return dims;
}

std::optional<Dims> ExpectedShape(const Node& node, size_t index) {
  const Type in = node.input().type();
  const Type out = node.output().type();
  if (node.Is("aten::linear") && in.has_rank() && out.has_rank() && in.rank() == out.rank()) {
    if (index == 1) return Dims{SizeAt(out, -1), SizeAt(in, -1)};
    if (index == 2 && node.input(2).type().num_elements() != 1) return Dims{SizeAt(out, -1)};
  }
  if (node.Is("aten::addmm") && index == 2) {
    return Dims{SizeAt(node.input(1).type(), 1), SizeAt(out, 1)};
  }
  if (node.Is("aten::embedding") && index == 0) return Dims{Dim(), SizeAt(out, -1)};
  if (node.Is("aten::_convolution") && index == 1) return KernelShape(node, in, out);
  if (node.Is("aten::_convolution") && index == 2) return Dims{SizeAt(out, 1)};
  if (index == 0) return std::nullopt;
  if (node.Is("aten::batch_norm") || node.Is("aten::instance_norm") ||
      node.Is("aten::group_norm")) {
    return Dims{SizeAt(in, 1)};
  }
  if (node.Is("aten::layer_norm") || node.Is("aten::rms_norm")) {
    const Node* sizes = node.input(1).ProducedBy(kListConstruct);
    if (sizes == nullptr) return std::nullopt;
    Dims dims;
    for (size_t i = 0; i < sizes->num_inputs(); ++i) dims.push_back(IntAt(node, 1, i));
    return dims;
  }
  return std::nullopt;
}

bool BroadcastsTo(Type weight, Type out) {
  if (!out.has_rank()) return true;
  if (weight.rank() > out.rank()) return false;
  for (int64_t i = -weight.rank(); i < 0; ++i) {
    if (SizeAt(weight, i) != 1 && ProvablyDifferent(SizeAt(weight, i), SizeAt(out, i)))
      return false;
  }
  return true;
}

}  // namespace

std::string UnmetExpectation(const Use& use) {
  const Node& node = use.user();
  if (node.is_boundary() || node.num_outputs() != 1 || !node.output().type().is_tensor()) return "";
  const Type weight = node.input(use.index()).type();
  const Type out = node.output().type();
  if (const std::optional<Dims> dims = ExpectedShape(node, use.index())) {
    // Norms may keep their weights in float32 beside narrower activations.
    const bool is_norm = node.name().name().ends_with("_norm");
    const Type expected = node.module().context().TensorType(
        is_norm ? weight.element_type() : out.element_type(), std::span<const Dim>(*dims));
    return Agree(weight, expected) ? "" : ToString(expected);
  }
  for (const OpName op : {"aten::add", "aten::sub", "aten::mul", "aten::div", "aten::add_",
                          "aten::mul_", "aten::addmm"}) {
    const bool is_broadcast = node.Is(op) && (!node.Is("aten::addmm") || use.index() == 0);
    if (is_broadcast && !BroadcastsTo(weight, out)) return "what broadcasts to " + ToString(out);
  }
  return "";
}

}  // namespace tenon::torch

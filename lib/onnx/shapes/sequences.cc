// Operators that make or read a sequence. Its type says what holds of every tensor in it.

#include <absl/strings/str_cat.h>

#include <algorithm>

#include "lib/onnx/shapes/helpers.h"

namespace tenon::onnx::shapes {
namespace {

Type TensorOrAny(const Inference& inference, Type type) {
  return type.is_tensor() ? type : inference.context().TensorType(ElementType::kUnknown);
}

Type ItemOfFirstOperand(const Inference& inference) {
  const Type sequence = inference.input(0);
  return TensorOrAny(inference, sequence.kind() == TypeKind::kList ? sequence.part(0) : Type());
}

void SetSequenceOf(Inference& inference, Type item) {
  inference.SetOutput(0, inference.context().ListType(item));
}

void SequenceEmpty(const Node& node, Inference& inference) {
  SetSequenceOf(inference, inference.context().TensorType(
                               TypeAttribute(node, "dtype", ElementType::kFloat32)));
}

void SequenceConstruct(const Node& node, Inference& inference) {
  Type item = TensorOrAny(inference, inference.input(0));
  for (size_t i = 1; i < node.num_inputs(); ++i) {
    const Type next = TensorOrAny(inference, inference.input(i));
    // All have one element type, so any of them tells it.
    const std::optional<Type> common = Meet(item.WithoutShape(), next.WithoutShape());
    item = common ? Join(item, next).WithElementType(common->element_type()) : Join(item, next);
  }
  SetSequenceOf(inference, item);
}

void SequenceInsert(const Node& node, Inference& inference) {
  const Type item = ItemOfFirstOperand(inference);
  const Type added = TensorOrAny(inference, inference.input(1));
  const std::optional<Type> common = Meet(item.WithoutShape(), added.WithoutShape());
  if (!common) {
    inference
        .Fail(absl::StrCat("SequenceInsert cannot put ", ToString(added), " into ",
                           ToString(inference.input(0))))
        .About(node.input(1));
    return;
  }
  SetSequenceOf(inference, Join(item, added).WithElementType(common->element_type()));
}

void SequenceErase(const Node&, Inference& inference) {
  SetSequenceOf(inference, ItemOfFirstOperand(inference));
}

void SequenceAt(const Node&, Inference& inference) {
  inference.SetOutput(0, ItemOfFirstOperand(inference));
}

void SequenceLength(const Node&, Inference& inference) {
  SetTensor(inference, 0, ElementType::kInt64, {});
}

void ConcatFromSequence(const Node& node, Inference& inference) {
  const Type item = ItemOfFirstOperand(inference);
  const std::optional<bool> stacks = Flag(node, "new_axis", false);
  if (!item.has_rank() || !stacks) return SetUnranked(inference, 0, item.element_type());
  const auto axis =
      CheckAxis(node, inference, node.IntOr("axis", 0), item.rank() + (*stacks ? 1 : 0));
  if (!axis) return;
  Dims dims = DimsOf(item);
  if (*stacks) dims.insert(dims.begin() + *axis, Dim());
  dims[*axis] = Dim();
  SetTensor(inference, 0, item.element_type(), dims);
}

// The size that all pieces have, when an axis of `length` is cut by the operand `split`.
Dim CommonPieceSize(const Inference& inference, Dim length) {
  const Type split = inference.input(1);
  const std::optional<Contents> sizes = inference.contents(1);
  if (!split.has_rank() || !sizes || sizes->empty()) return {};
  const Dim size = sizes->front();
  if (split.rank() == 0 && !ExactDiv(length, size)) return {};
  const bool is_common = std::ranges::count(*sizes, size) == std::ssize(*sizes);
  return is_common && IsAtMost(inference, 0, size) ? size : Dim();
}

void SplitToSequence(const Node& node, Inference& inference) {
  const Type data = TensorOrAny(inference, inference.input(0));
  const Type split = inference.input(1);
  const bool has_split = node.optional_input(1) != nullptr;
  const std::optional<bool> keeps = Flag(node, "keepdims", true);
  // The standard ignores `keepdims` beside any `split`, and ONNX Runtime only beside a list of
  // one size or more.
  const bool has_list = split.has_rank() && split.rank() == 1 && inference.IsPositive(split.dim(0));
  if (!data.has_rank() || !keeps || (has_split && !has_list && !*keeps)) {
    return SetSequenceOf(inference, data.WithoutShape());
  }
  const auto axis = CheckAxis(node, inference, node.IntOr("axis", 0), data.rank());
  if (!axis) return;
  Dims dims = DimsOf(data);
  dims[*axis] = has_split ? CommonPieceSize(inference, dims[*axis]) : 1;
  if (!has_split && !*keeps) dims.erase(dims.begin() + *axis);
  SetSequenceOf(inference, data.WithDims(dims));
}

constexpr ShapeRule kSequenceRules[] = {
    {"SequenceEmpty", SequenceEmpty},
    {"SequenceConstruct", SequenceConstruct},
    {"SequenceInsert", SequenceInsert},
    {"SequenceErase", SequenceErase},
    {"SequenceAt", SequenceAt},
    {"SequenceLength", SequenceLength},
    {"ConcatFromSequence", ConcatFromSequence},
    {"SplitToSequence", SplitToSequence},
};

}  // namespace

std::span<const ShapeRule> SequenceRules() { return kSequenceRules; }

}  // namespace tenon::onnx::shapes

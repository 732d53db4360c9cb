#include "passes/torch/mutation/views.h"

#include "passes/generic/permutation.h"
#include "passes/torch/containers/python.h"
#include "passes/torch/mutation/aliases.h"
#include "tenon/ir/clone.h"

namespace tenon::torch {
namespace {

bool IsOneOf(const Node& node, std::initializer_list<std::string_view> names) {
  return std::ranges::find(names, node.name().name()) != names.end();
}

bool KeepsElements(const Node& node) {
  if (node.Is("aten::view")) return node.num_inputs() == 2 && IsList(node.input(1).type());
  return IsOneOf(node, {"view_as", "reshape", "reshape_as", "flatten", "unflatten", "squeeze",
                        "unsqueeze", "contiguous", "detach", "alias", "data", "lift_fresh"});
}

bool IsOwnInverse(const Node& node) {
  return IsOneOf(node, {"t", "transpose", "mT", "mH", "matrix_H", "numpy_T", "conj", "_conj"});
}

bool ShowsComplexParts(const Node& node) {
  return IsOneOf(node, {"real", "imag", "view_as_real", "view_as_complex"});
}

Value& WithComplexParts(Builder& builder, const Node& view, Value& base, Value& part) {
  const Type type = base.type();
  if (view.Is("aten::real")) return Make(builder, "torch::WithReal", {base, part}, type);
  if (view.Is("aten::imag")) {
    return Make(builder, "aten::complex", {Make(builder, "aten::real", {base}, part.type()), part},
                type);
  }
  const bool is_real = view.Is("aten::view_as_real");
  return Make(builder, is_real ? "aten::view_as_complex" : "aten::view_as_real", {part}, type);
}

std::optional<Shape> InversePermutation(const Node& node) {
  const Node* list = node.Is("aten::permute") && node.num_inputs() == 2
                         ? node.input(1).ProducedBy(kListConstruct)
                         : nullptr;
  if (list == nullptr) return std::nullopt;
  const auto rank = static_cast<int64_t>(list->num_inputs());
  Shape order(rank);
  for (int64_t i = 0; i < rank; ++i) {
    const int64_t axis = ConstantInt(list->input(i)).value_or(rank);
    if (axis < -rank || axis >= rank) return std::nullopt;
    order[i] = (axis + rank) % rank;
  }
  return Inverse(order);
}

}  // namespace

std::optional<View> View::Of(const Value& value) {
  const Node* node = value.producer();
  if (node == nullptr || !value.type().is_tensor()) return std::nullopt;
  if (node->Is(kListUnpack)) {
    node = node->input().producer();
    if (node == nullptr || !IsOneOf(*node, {"chunk", "unsafe_chunk", "split", "unsafe_split",
                                            "split_with_sizes", "unbind"})) {
      return std::nullopt;
    }
  }
  if (node->num_inputs() == 0 || node->num_outputs() != 1 || !node->input().type().is_tensor() ||
      SharingOf(*node) != Sharing::kAlways) {
    return std::nullopt;
  }
  return View(value, *node);
}

std::vector<Value*> View::TakeAll(Builder& builder, Value& base) const {
  ValueMap map;
  Node& copy = Clone(*node_, builder, map);
  copy.SetInput(0, base);
  return (is_piece() ? Clone(*value_->producer(), builder, map) : copy).outputs().ToVector();
}

Value& View::TakeFrom(Builder& builder, Value& base) const {
  return *TakeAll(builder, base)[value_->index()];
}

bool View::can_write_back() const {
  if (is_piece()) return node_->num_inputs() == (node_->Is("aten::unbind") ? 2 : 3);
  return IsOneOf(*node_, {"slice", "select"}) || KeepsElements(*node_) || IsOwnInverse(*node_) ||
         InversePermutation(*node_) || ShowsComplexParts(*node_);
}

Value& View::WriteBack(Builder& builder, Value& base, Value& part) const {
  const Type type = base.type();
  std::vector<Value*> operands = node_->inputs().ToVector();
  operands[0] = &part;
  if (is_piece()) {
    std::vector<Value*> pieces = TakeAll(builder, base);
    pieces[value_->index()] = &part;
    return Make(builder, node_->Is("aten::unbind") ? "aten::stack" : "aten::cat",
                {MakeContainer(builder, kListConstruct, pieces, {}), operands.back()}, type);
  }
  if (ShowsComplexParts(*node_)) return WithComplexParts(builder, *node_, base, part);
  if (KeepsElements(*node_)) return Make(builder, "aten::reshape_as", {part, base}, type);
  if (const std::optional<Shape> inverse = InversePermutation(*node_)) {
    std::vector<Value*> axes;
    for (const int64_t axis : *inverse) axes.push_back(&MakeConstant(builder, axis));
    operands[1] = &MakeContainer(builder, kListConstruct, axes, operands[1]->type());
    return Make(builder, node_->name(), operands, type);
  }
  if (IsOwnInverse(*node_)) return Make(builder, node_->name(), operands, type);
  operands.insert(operands.begin(), &base);
  return Make(builder, node_->Is("aten::slice") ? "aten::slice_scatter" : "aten::select_scatter",
              operands, type);
}

}  // namespace tenon::torch

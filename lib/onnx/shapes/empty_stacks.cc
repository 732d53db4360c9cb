#include "lib/onnx/shapes/empty_stacks.h"

#include <algorithm>

#include "lib/core/analysis/map_sizes.h"
#include "tenon/onnx/descriptions.h"
#include "tenon/onnx/keys.h"
#include "tenon/onnx/op_names.h"

namespace tenon::onnx {
namespace {

// Whether the operand is absent, or one constant above 0.
bool AllowsTrip(const Value* limit) {
  if (limit == nullptr) return true;
  const Tensor* tensor = limit->constant_tensor();
  return tensor != nullptr && tensor->size() == 1 &&
         (IsInteger(tensor->element_type()) || tensor->element_type() == ElementType::kBool) &&
         tensor->IntAt(0) > 0;
}

// The reader asks before the node is verified, when it has no ControlFlow yet.
size_t CountCarried(const Node& loop) { return std::max<size_t>(loop.num_inputs(), 2) - 2; }

// The body's first result is its condition.
Value* StackOf(const Block& block, size_t result) {
  const Node* loop = block.owner();
  if (loop == nullptr || !MayStackNothing(*loop) || result <= CountCarried(*loop) ||
      result > loop->num_outputs()) {
    return nullptr;
  }
  Value& stack = loop->output(result - 1);
  return stack.is_absent() ? nullptr : &stack;
}

}  // namespace

bool MayStackNothing(const Node& node) {
  return node.Is(kLoop) && node.num_outputs() > CountCarried(node) &&
         !(AllowsTrip(node.optional_input(0)) && AllowsTrip(node.optional_input(1)));
}

void NoteStackedType(const Block& block, size_t result, Type declared) {
  Value* stack = declared.is_tensor() ? StackOf(block, result) : nullptr;
  if (stack == nullptr) return;
  const auto forget_symbol = [](Dim size) { return size.is_symbolic() ? Dim() : size; };
  stack->Annotate(key::kStacked, MapSizes(declared, forget_symbol));
}

Type DeclaredResultType(const Block& block, size_t result) {
  const Value& value = block.result(result);
  const Value* stack = StackOf(block, result);
  const Attribute* noted = stack != nullptr ? stack->annotations().Find(key::kStacked) : nullptr;
  if (noted == nullptr || noted->kind() != AttributeKind::kType ||
      !Agree(noted->AsType(), value.type())) {
    return value.declared_type();
  }
  const Type fresh = WithoutStaleNumbers(noted->AsType(), value.type());
  return Meet(value.declared_type(), fresh).value_or(fresh);
}

}  // namespace tenon::onnx

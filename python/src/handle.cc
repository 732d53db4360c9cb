#include "python/src/handle.h"

#include <absl/strings/str_cat.h>

#include <algorithm>

#include "tenon/support/limits.h"

namespace tenon::python {
namespace {

template <class Object, class T>
nb::object FindOrMake(ModuleHandle& module, const T* target) {
  if (const auto found = module.handles.find(target); found != module.handles.end()) {
    return nb::borrow(found->second);
  }
  const nb::object made = MakeObject<Object>(module, const_cast<T*>(target));
  // Allocating may have run a finalizer that asked for the same one.
  const auto [entry, is_new] = module.handles.emplace(target, made.ptr());
  nb::inst_ptr<Object>(made)->is_listed = is_new;
  return nb::borrow(entry->second);
}

[[noreturn]] void ThrowGone(std::string_view what) {
  throw IrError(absl::StrCat(what, " was used after it was erased or rolled back"));
}

}  // namespace

void ThrowErased(const Node& node) {
  const std::string where = ToString(node.location());
  ThrowGone(absl::StrCat(ToString(node.name()), where.empty() ? "" : " ", where));
}
void ThrowErased(const Value& value) { ThrowGone(ToString(value)); }
void ThrowErased(const Block& /*block*/) { ThrowGone("a block"); }

nb::object Wrap(ModuleHandle& module, const Node* node) {
  return node != nullptr ? FindOrMake<NodeHandle>(module, node) : nb::none();
}

nb::object Wrap(ModuleHandle& module, const Value* value) {
  return value != nullptr ? FindOrMake<ValueHandle>(module, value) : nb::none();
}

nb::object Wrap(ModuleHandle& module, const Block* block) {
  if (block == nullptr) return nb::none();
  return block->owner() != nullptr ? FindOrMake<BlockHandle>(module, block)
                                   : FindOrMake<GraphHandle>(module, block);
}

Value* OperandIn(const ModuleHandle& module, nb::handle operand) {
  if (operand.is_none()) return nullptr;
  const ValueHandle* value = nullptr;
  if (!nb::try_cast(operand, value)) {
    PyErr_Format(PyExc_TypeError, "expected a Value or None, not %s",
                 Py_TYPE(operand.ptr())->tp_name);
    throw nb::python_error();
  }
  return &TargetIn(module, *value);
}

std::vector<Value*> OperandsIn(const ModuleHandle& module, const nb::tuple& operands) {
  std::vector<Value*> values;
  values.reserve(operands.size());
  for (const nb::handle operand : operands) values.push_back(OperandIn(module, operand));
  return values;
}

OpName ToOpName(const Text& text) {
  const OpName whole{std::string_view(text.bytes)};
  const size_t colon = whole.name().find(':');
  if (colon == std::string_view::npos) return whole;
  return {whole.domain(), whole.name().substr(0, colon), whole.name().substr(colon + 1)};
}

void RequireRoomIn(const Block& block, size_t further_levels) {
  if (further_levels == 0) return;
  size_t depth = further_levels;
  for (const Node* owner = block.owner(); owner != nullptr; owner = owner->block().owner()) ++depth;
  if (depth > kMaxNestingDepth) {
    throw IrError(absl::StrCat("blocks nest at most ", kMaxNestingDepth, " deep"));
  }
}

size_t LevelsIn(const Node& node) {
  size_t levels = 0;
  for (const Block& block : node.children()) {
    levels = std::max<size_t>(levels, 1);
    for (const Node* inner = block.first(); inner != nullptr; inner = inner->next()) {
      levels = std::max(levels, 1 + LevelsIn(*inner));
    }
  }
  return levels;
}

nb::object Represent(const char* kind, absl::FunctionRef<std::string()> describe) {
  std::string text;
  try {
    text = describe();
  } catch (const IrError& error) {
    text = absl::StrCat("that cannot be read: ", error.what());
  }
  return nb::cast(Text{absl::StrCat("<", kind, " ", text, ">")});
}

}  // namespace tenon::python

#pragma once

// Python's references into a module. workspace.h says why they are safe.

#include <concepts>
#include <string>
#include <type_traits>

#include "python/src/text.h"
#include "python/src/workspace.h"

namespace tenon::python {

[[noreturn]] void ThrowErased(const Node& node);
[[noreturn]] void ThrowErased(const Value& value);
[[noreturn]] void ThrowErased(const Block& block);

template <class T>
struct Handle {
  Handle(ModuleHandle& home, T* pointer) : owner(nb::find(home)), module(home), target(pointer) {}
  Handle(const Handle&) = delete;
  Handle& operator=(const Handle&) = delete;
  ~Handle() {
    if (is_listed) module.handles.erase(target);
  }

  // Only during an Access.
  T& live() const {
    if (target == nullptr) {
      throw IrError("a match or a pass's context was used after its function returned");
    }
    if constexpr (requires { target->is_erased(); }) {
      if (target->is_erased()) ThrowErased(*target);
    }
    return *target;
  }

  nb::object owner;
  ModuleHandle& module;
  T* target;
  bool is_listed = false;
};

using NodeHandle = Handle<Node>;
using ValueHandle = Handle<Value>;
using BlockHandle = Handle<Block>;
struct GraphHandle : BlockHandle {
  using BlockHandle::BlockHandle;
};

// A new Python object, made in place.
template <class Object, class... Arguments>
nb::object MakeObject(Arguments&&... arguments) {
  nb::object object = nb::inst_alloc(nb::type<Object>());
  new (nb::inst_ptr<Object>(object)) Object(std::forward<Arguments>(arguments)...);
  nb::inst_mark_ready(object);
  return object;
}

// The one object that stands for each; None for null.
nb::object Wrap(ModuleHandle& module, const Node* node);
nb::object Wrap(ModuleHandle& module, const Value* value);
nb::object Wrap(ModuleHandle& module, const Block* block);
template <class T>
  requires(!std::is_pointer_v<T>)
nb::object Wrap(ModuleHandle& module, const T& item) {
  return Wrap(module, &item);
}

template <class Range>
nb::tuple WrapAll(ModuleHandle& module, const Range& range) {
  auto all = nb::steal<nb::tuple>(PyTuple_New(static_cast<Py_ssize_t>(range.size())));
  if (!all.is_valid()) throw nb::python_error();
  Py_ssize_t i = 0;
  for (const auto& item : range) {
    PyTuple_SET_ITEM(all.ptr(), i++, Wrap(module, item).release().ptr());
  }
  return all;
}

// A negative index counts from the end.
inline int64_t FromEnd(int64_t index, size_t size) {
  const auto count = static_cast<int64_t>(size);
  return index < 0 && index >= -count ? index + count : index;
}

// A handle's target, for as long as this lives.
template <class T>
class Reading {
 public:
  explicit Reading(const Handle<T>& handle, Need need = Need::kRead)
      : access_(handle.module, need), target_(handle.live()) {}
  T& operator*() const { return target_; }
  T* operator->() const { return &target_; }

 private:
  Access access_;
  T& target_;
};

// The same for edits, with the line that asks for them.
template <class T>
struct Editing : Reading<T> {
  explicit Editing(const Handle<T>& handle)
      : Reading<T>(handle, Need::kEdit), at(CurrentLine(handle.module.context())) {}
  Index Position(int64_t index, size_t size) const { return {FromEnd(index, size), at}; }

  Caller at;
};

// A further argument's target, during an Access to `module`.
template <class T>
T& TargetIn(const ModuleHandle& module, const Handle<T>& handle) {
  if (&handle.module != &module) {
    throw IrError(std::string(std::same_as<T, Value> ? "a value" : "a node or block") +
                  " of another module was used");
  }
  return handle.live();
}

// A Value, or null for None.
Value* OperandIn(const ModuleHandle& module, nb::handle operand);
std::vector<Value*> OperandsIn(const ModuleHandle& module, const nb::tuple& operands);

// A handle to something on the stack of a callback. It raises once this has ended.
template <class Object>
class Loan {
 public:
  template <class... Arguments>
  explicit Loan(ModuleHandle& module, Arguments... arguments)
      : object_(MakeObject<Object>(module, arguments...)) {}
  Loan(const Loan&) = delete;
  Loan& operator=(const Loan&) = delete;
  ~Loan() { nb::inst_ptr<Object>(object_)->target = nullptr; }

  const nb::object& object() const { return object_; }

 private:
  nb::object object_;
};

// Reads "name", "domain::name" and "domain::name:overload". It borrows the text.
OpName ToOpName(const Text& text);

// Algorithms recurse into blocks, so Python may nest them no deeper than a file may.
void RequireRoomIn(const Block& block, size_t further_levels);
size_t LevelsIn(const Node& node);

// Defines `is_erased` and `module`, which every part of a graph has.
template <class Class>
void BindMembership(Class& bound) {
  using Object = typename Class::Type;
  bound
      .def_prop_ro(
          "is_erased",
          [](const Object& self) {
            const Access access(self.module, Need::kRead);
            return self.target->is_erased();
          },
          "Whether it was erased or rolled back. Most other uses then raise IrError.")
      .def_prop_ro(
          "module", [](const Object& self) { return self.owner; }, "The module that it is in.");
}

// `describe`, unless that raises an IrError: a debugger or a log may ask at any time.
nb::object Represent(const char* kind, absl::FunctionRef<std::string()> describe);

// Runs the module under ONNX Runtime, and calls `show(value, contents)` for each of `values`.
void ObserveModule(ModuleHandle& module, nb::handle inputs, nb::handle values, nb::handle show);

void BindNode(nb::module_& module);
void BindValue(nb::module_& module);
void BindBlocks(nb::module_& module);
void BindModule(nb::module_& module);

}  // namespace tenon::python

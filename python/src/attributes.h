#pragma once

// Types, sizes, tensors and attributes as Python's values, none of which refers to a context.

#include <functional>

#include "python/src/handle.h"

namespace tenon::python {

// These run Python. They need no Access, since what they read never changes.
nb::object ToPython(Type type);
nb::object ToPython(Dim size);
nb::object ToPython(const Workspace& workspace, const Attribute& attribute);

// These need the workspace's turn. A type is a Type, its text, or None.
Type ToType(Context& context, nb::handle type);
Attribute ToAttribute(const Workspace& workspace, nb::handle value);
// Null for None.
Attribute ToOptionalAttribute(const Workspace& workspace, nb::handle value);

// Named attributes of a part of a module, for a mapping to show. A null attribute removes one.
struct Table {
  std::function<Attributes()> read;
  std::function<void(std::string_view name, Attribute value, Caller at)> write;
};
nb::object MakeMapping(ModuleHandle& module, Table table);

// Lets ONNX files keep the annotations of a key that nobody has given a policy.
void ExportAnnotation(Context& context, std::string_view key);

// Defines `annotations`.
template <class Class>
void BindAnnotations(Class& bound) {
  const auto annotations = [](const typename Class::Type& self) {
    auto* const holder = &*Reading(self);
    const auto live = [holder]() -> auto& {
      if (holder->is_erased()) ThrowErased(*holder);
      return *holder;
    };
    return MakeMapping(self.module, {[live] { return live().annotations(); },
                                     [live](std::string_view key, Attribute value, Caller at) {
                                       if (!value.is_null())
                                         ExportAnnotation(live().module().context(), key);
                                       live().Annotate(key, std::move(value), at);
                                     }});
  };
  bound.def_prop_ro("annotations", annotations,
                    "Data that does not decide what is computed. ONNX files keep it as metadata.");
}

void BindAttributes(nb::module_& module);
void BindTypes(nb::module_& module);

}  // namespace tenon::python

#include "python/src/attributes.h"
#include "tenon/ir/sources.h"
#include "tenon/pass/census.h"
#include "tenon/support/wording.h"
#include "tenon/text/text.h"

namespace tenon::python {
namespace {

using namespace nb::literals;

struct SavepointHandle : Handle<Mark> {
  SavepointHandle(ModuleHandle& home, std::shared_ptr<Mark> opened)
      : Handle(home, opened.get()), mark(std::move(opened)) {}
  std::shared_ptr<Mark> mark;
};

Savepoint& OpenSavepoint(Mark& mark) {
  if (!mark) throw IrError("the savepoint is closed");
  return *mark;
}

Savepoint& InnermostSavepoint(const SavepointHandle& self) {
  Savepoint& savepoint = OpenSavepoint(*self.mark);
  ModuleHandle& module = self.module;
  module.CloseDroppedMarks();
  if (module.marks.back() != self.mark) throw IrError("a later savepoint is still open");
  if (module.marks.size() <= module.first_own_mark) {
    throw IrError("the savepoint is older than the running pass");
  }
  return savepoint;
}

void CloseSavepoint(const SavepointHandle& self, bool rolls_back) {
  const Editing mark(self);
  if (!*mark) return;
  Savepoint& savepoint = InnermostSavepoint(self);
  if (rolls_back) savepoint.Rollback();
  self.module.CloseMarks(self.module.marks.size() - 1);
}

void BindSavepoint(nb::module_& module) {
  nb::class_<SavepointHandle>(
      module, "Savepoint",
      "A point that the module can return to. Leaving `with` by an exception returns to it.",
      Owned<SavepointHandle>(), nb::is_final())
      .def(
          "rollback",
          [](const SavepointHandle& self) {
            const Editing mark(self);
            InnermostSavepoint(self).Rollback();
          },
          "Undoes all edits since it was made. It stays open.")
      .def(
          "close", [](const SavepointHandle& self) { CloseSavepoint(self, false); },
          "Keeps the edits. Savepoints close in the reverse order of their making.")
      .def_prop_ro(
          "changed",
          [](const SavepointHandle& self) { return OpenSavepoint(*Reading(self)).changed(); },
          "Whether there is anything to undo.")
      .def("__enter__", [](nb::handle self) { return nb::borrow(self); })
      .def("__exit__", [](const SavepointHandle& self, const nb::args& exception) {
        CloseSavepoint(self, !exception.empty() && !exception[0].is_none());
      });
}

nb::object MainGraph(ModuleHandle& self) {
  const Access access(self, Need::kRead);
  return Wrap(self, self.module->main());
}

nb::object PrintModule(ModuleHandle& self, bool elide) {
  const Access access(self, Need::kRead);
  const std::string text = Print(*self.module, {.elide_tensors = elide});
  if (const absl::Status sources = CheckSources(*self.module); !sources.ok()) {
    throw IrError(std::string(sources.message()));
  }
  return ToStr(text);
}

void BindFunctions(nb::class_<ModuleHandle>& bound) {
  const auto list = [](std::vector<Graph*> (Module::*get)() const) {
    return [get](ModuleHandle& self) {
      const Access access(self, Need::kRead);
      return WrapAll(self, std::invoke(get, *self.module));
    };
  };
  bound.def_prop_ro("functions", list(&Module::functions), "Its functions, oldest first.")
      .def_prop_ro("graphs", list(&Module::graphs), "The main graph, then the functions.")
      .def(
          "find_function",
          [](ModuleHandle& self, const Text& name) {
            const Access access(self, Need::kRead);
            return Wrap(self, self.module->FindFunction(ToOpName(name)));
          },
          "name"_a, "The function of a name such as \"local::Block\", or None.")
      .def(
          "add_function",
          [](ModuleHandle& self, const Text& name) {
            const Access access(self, Need::kEdit);
            return Wrap(self,
                        self.module->AddFunction(ToOpName(name), CurrentLine(self.context())));
          },
          "name"_a, "Adds an empty function with the main graph's opsets, and returns it.")
      .def(
          "erase_function",
          [](ModuleHandle& self, const GraphHandle& function) {
            const Access access(self, Need::kEdit);
            self.module->EraseFunction(TargetIn(self, function).graph(),
                                       CurrentLine(self.context()));
          },
          "function"_a, "Erases a function, whose calls must be gone by the end of the pass.");
}

}  // namespace

void BindModule(nb::module_& module) {
  BindSavepoint(module);
  nb::class_<ModuleHandle> bound(module, "Module",
                                 "The main graph, functions and metadata. `str()` gives its .tir.",
                                 Owned<ModuleHandle>());
  bound.def(nb::init<nb::object>())
      .def_prop_ro("main", MainGraph, "The graph that runs when the model does.")
      .def_prop_ro("graph", MainGraph, "The same as `main`.")
      .def_prop_ro(
          "annotations",
          [](ModuleHandle& self) {
            return MakeMapping(self, {[&self] { return self.module->annotations(); },
                                      [&self](std::string_view key, Attribute value, Caller at) {
                                        if (!value.is_null()) ExportAnnotation(self.context(), key);
                                        self.module->Annotate(key, std::move(value), at);
                                      }});
          },
          "The model's metadata, such as \"onnx.producer_name\".")
      .def(
          "savepoint",
          [](ModuleHandle& self) {
            const Access access(self, Need::kEdit);
            self.CloseDroppedMarks();
            self.marks.push_back(std::make_shared<Mark>(std::in_place, *self.module));
            return MakeObject<SavepointHandle>(self, std::shared_ptr(self.marks.back()));
          },
          "Marks the present state. It copies nothing.")
      .def("observe", ObserveModule, "inputs"_a, "values"_a, "show"_a,
           "Runs it under ONNX Runtime on arrays by name, or on a list of such runs. Calls "
           "`show(value, array)` each time that one of `values` is computed, also in a loop.")
      .def("to_text", PrintModule, nb::kw_only(), "elide"_a = false,
           "Its .tir. With `elide`, large tensors are shortened, and the text does not parse.")
      .def("__str__", [](ModuleHandle& self) { return PrintModule(self, false); })
      .def("__repr__", [](ModuleHandle& self) {
        return Represent(self.model ? "Model" : "Module", [&] {
          const Access access(self, Need::kRead);
          return "of " + Plural(TakeCensus(*self.module).operators, "operator");
        });
      });
  BindFunctions(bound);
}

}  // namespace tenon::python

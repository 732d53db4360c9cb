#include "python/src/workspace.h"

#include <absl/strings/str_cat.h>
#include <nanobind/stl/tuple.h>

#include <algorithm>
#include <exception>

#include "python/src/retyping.h"
#include "python/src/text.h"
#include "tenon/onnx/declarations.h"
#include "tenon/pass/plugin.h"
#include "tenon/verify/verifier.h"

namespace tenon::python {
namespace {

constexpr size_t kMaxLooseFaults = 20;

// An exception of the user's own, which needs an IrError only to carry its line.
struct UsersException : IrError, std::nested_exception {
  using IrError::IrError;
};

// The handle of a module for the time of one callback.
class Visit {
 public:
  Visit(Workspace& workspace, const Module& module) {
    const auto known = std::ranges::find(workspace.modules, &module, &ModuleHandle::module);
    is_lent_ = known == workspace.modules.end();
    if (is_lent_) {
      object_ = nb::inst_alloc(nb::type<ModuleHandle>());
      handle_ = new (nb::inst_ptr<ModuleHandle>(object_)) ModuleHandle(nb::find(workspace));
      nb::inst_mark_ready(object_);
      handle_->Open(const_cast<Module&>(module));
    } else {
      handle_ = *known;
    }
    outer_first_mark_ = std::exchange(handle_->first_own_mark, handle_->marks.size());
  }
  Visit(const Visit&) = delete;
  Visit& operator=(const Visit&) = delete;
  ~Visit() {
    handle_->CloseMarks(std::exchange(handle_->first_own_mark, outer_first_mark_));
    if (is_lent_) handle_->Close();
  }

  ModuleHandle& handle() const { return *handle_; }

 private:
  nb::object object_;
  ModuleHandle* handle_;
  bool is_lent_;
  size_t outer_first_mark_;
};

[[noreturn]] void ThrowAsCpp(Workspace& workspace, nb::object error, Caller where) {
  if (error.type().is(Bridge("Cancelled"))) throw Cancelled();
  nb::object description;
  if (PyErr_GivenExceptionMatches(error.ptr(), PyExc_Exception) != 0) {
    try {
      description = AskBridge("describe_error", error, ToStr(where.file_name()), where.line());
    } catch (nb::python_error& another) {
      error = TakeException(another);
    }
  }
  if (!description.is_valid()) {
    if (!workspace.interruption.is_valid()) workspace.interruption = std::move(error);
    throw Interrupted{{}, &workspace};
  }
  const auto [message, file, line, is_ir_error] =
      nb::cast<std::tuple<Text, Text, uint32_t, bool>>(description);
  workspace.raised = nb::make_tuple(error, description[0], description[1], description[2]);
  const Caller at = workspace.context->CallerAt(file.bytes, line);
  if (is_ir_error) throw IrError(message.bytes, at);
  throw UsersException(message.bytes, at);
}

void TranslateException(const std::exception_ptr& thrown, void* /*data*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const IrError& error) {
    PyErr_SetObject(Bridge("IrError").ptr(), ToStr(error.what()).ptr());
  } catch (const Interrupted& interrupted) {
    Workspace& workspace = *interrupted.workspace;
    const nb::object error = workspace.interruption;
    if (workspace.depth == 0) workspace.interruption.reset();
    PyErr_SetObject(error.type().ptr(), error.ptr());
  } catch (const Cancelled&) {
    PyErr_SetNone(IsLeftBehind() ? PyExc_SystemExit : Bridge("Cancelled").ptr());
  }
}

// Gives what went wrong, or "".
Text DeclareOperatorsOfFile(Workspace& workspace, const Text& path) {
  const Turn turn(workspace);
  turn.RequireOutermost();
  absl::Status status = onnx::DeclareOperators(*workspace.context, path.bytes);
  if (status.ok() && workspace.watched != nullptr) {
    status = workspace.watched->files->Add(FileRole::kInput, "the declarations", path.bytes);
  }
  return Text{std::string(status.message())};
}

int VisitWorkspace(Workspace& workspace, visitproc visit, void* arg) {
  Py_VISIT(workspace.callbacks.ptr());
  Py_VISIT(workspace.raised.ptr());
  Py_VISIT(workspace.interruption.ptr());
  return 0;
}

}  // namespace

Workspace::Workspace()
    : own_context(std::make_unique<Context>()),
      context(own_context.get()),
      watched(std::make_shared<WatchedFiles>()) {
  RegisterAll(context->registry());
}

ModuleHandle::ModuleHandle(nb::object workspace_object)
    : owner(std::move(workspace_object)), workspace(nb::cast<Workspace&>(owner)) {}

void ModuleHandle::Open(Module& opened) {
  workspace.modules.push_back(this);
  module = &opened;
}

void ModuleHandle::Close() {
  CloseMarks(0);
  loose_edits.reset();
  loose_checker.reset();
  std::erase(workspace.modules, this);
  module = nullptr;
  model.reset();
}

void ModuleHandle::CloseMarks(size_t keep) {
  for (; marks.size() > keep; marks.pop_back()) marks.back()->reset();
}

void ModuleHandle::CloseDroppedMarks() {
  while (marks.size() > first_own_mark && marks.back().use_count() == 1) marks.pop_back();
}

void ModuleHandle::JournalLooseEdits() {
  if (loose_edits) return;
  older_faults.clear();
  if (model->revision_verified != module->revision()) {
    for (const Violation& fault : Verify(*module)) {
      older_faults.emplace(fault.node->id(), fault.invariant);
    }
  }
  loose_checker = std::make_unique<EditChecker>(*module);
  loose_edits.emplace(*module);
}

std::vector<Diagnostic> ModuleHandle::VerifyLooseEdits() {
  if (!loose_edits) return {};
  std::vector<Diagnostic> errors = FindLooseFaults();
  CloseDroppedMarks();
  if (errors.empty() && marks.empty()) loose_edits.reset();
  return errors;
}

std::vector<Diagnostic> ModuleHandle::FindLooseFaults() {
  // Checking edits too. If that stayed, the next check would miss a node's old opset.
  Savepoint trial(*module);
  const Savepoint& start = loose_edits.value();
  InferUntyped(start);
  const std::vector<Violation> faults = loose_checker->Check(start, [&] {
    std::vector<Violation> found = Verify(*module);
    std::erase_if(found, [&](const Violation& fault) {
      return older_faults.contains({fault.node->id(), fault.invariant}) ||
             Blame(fault, start.edits()) == nullptr;
    });
    return found;
  });
  std::vector<Diagnostic> errors;
  for (const Violation& fault : faults) {
    const Edit* edit = Blame(fault, start.edits());
    if (edit == nullptr) edit = &start.edits().back();
    Diagnostic& error = errors.emplace_back(Describe(
        fault, fault.invariant == kHookRaised ? "a hook failed while verifying an edit"
                                              : "an edit outside a pass left the graph invalid"));
    error.cpp_file = edit->where().file_name();
    error.cpp_line = static_cast<int>(edit->where().line());
    error.notes.push_back(absl::StrCat("last edited at ", error.cpp_file, ":", error.cpp_line));
    if (errors.size() == kMaxLooseFaults) break;
  }
  if (!errors.empty()) trial.Rollback();
  return errors;
}

Turn::Turn(Workspace& workspace, ModuleHandle* editable)
    : workspace_(workspace), outer_editable_(workspace.editable) {
  const std::thread::id thread = std::this_thread::get_id();
  if (workspace.depth > 0 && workspace.user != thread) {
    throw IrError("another thread is using this model");
  }
  workspace.user = thread;
  workspace.editable = editable;
  if (++workspace.depth == 1) workspace.interruption.reset();
}

void Turn::RequireOutermost() const {
  if (is_outermost()) return;
  throw IrError("a model cannot be run, verified or saved from inside its own pass, rule or hook");
}

Access::Access(ModuleHandle& module, Need need) : turn_(module.workspace) {
  if (module.module == nullptr) {
    throw IrError("this module was only lent to a pass, rule or hook, which has returned");
  }
  if (need == Need::kRun) turn_.RequireOutermost();
  if (need != Need::kEdit) return;
  if (module.workspace.interruption.is_valid()) throw Interrupted{{}, &module.workspace};
  if (turn_.is_outermost()) {
    module.JournalLooseEdits();
  } else if (!turn_.interrupts_editor_of(module)) {
    throw IrError(
        "the graph cannot be edited here: hooks and guards only read, and a pass or rule edits "
        "only the module that it was given");
  }
}

void CallBack(Workspace& workspace, const Module& module, Need rights, Caller where,
              absl::FunctionRef<void(ModuleHandle&)> work) {
  const Locked locked;
  const Turn turn(workspace);
  if (workspace.interruption.is_valid()) throw Interrupted{{}, &workspace};
  nb::object error;
  try {
    const Visit visit(workspace, module);
    const Turn inner(workspace, rights == Need::kEdit ? &visit.handle() : nullptr);
    return work(visit.handle());
  } catch (nb::python_error& raised) {
    error = TakeException(raised);
  } catch (const IrError& misuse) {
    throw IrError(misuse.what(), where);
  }
  ThrowAsCpp(workspace, std::move(error), where);
}

nb::class_<Workspace> BindWorkspace(nb::module_& module) {
  nb::register_exception_translator(TranslateException);
  return nb::class_<Workspace>(module, "Workspace", Traversal<Workspace, VisitWorkspace>())
      .def(nb::init<>())
      .def("load_library",
           [](Workspace& workspace, const Text& path) {
             const Turn turn(workspace);
             turn.RequireOutermost();
             const absl::Status status = LoadPlugin(path.bytes, workspace.context->registry());
             return Text{std::string(status.message())};
           })
      .def("declare_operators", DeclareOperatorsOfFile)
      .def("take_raised", [](Workspace& workspace) {
        return workspace.raised.is_valid() ? std::exchange(workspace.raised, {}) : nb::none();
      });
}

}  // namespace tenon::python

#pragma once

// Why no Python program can crash the process:
//
//   Node, Value, Block... --owns--> ModuleHandle --owns--> Workspace --owns--> Context, callbacks
//
// - Nodes and values never move or die before their module, so a handle is a pointer.
// - Every use of a module goes through an Access, which refuses another thread, a module that was
//   only lent to a callback, and an edit or a run while C++ is in the middle of something.
// - C++ borrows callbacks from one dict. The garbage collector sees that, and every arrow above.
// - Types and sizes cross as text, arrays own their tensors, and walks are copies.

#include <absl/functional/function_ref.h>

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <thread>
#include <unordered_map>
#include <utility>
#include <vector>

#include "python/src/interpreter.h"
#include "python/src/lent_bytes.h"
#include "tenon/driver/model.h"
#include "tenon/driver/shrunk_input.h"
#include "tenon/pass/edit_checker.h"

namespace tenon::python {

struct ModuleHandle;

// The invariant of a violation that stands for an exception in a hook.
inline constexpr std::string_view kHookRaised = "exception";

// While a model or one of its arrays lives, a mapped file that shrinks raises no SIGBUS.
struct WatchedFiles {
  std::shared_ptr<RunFiles> files = std::make_shared<RunFiles>();
  ShrunkInputHandler handler{*files};
};

// A context, and who is using it.
struct Workspace {
  // With a new context that has all stock definitions.
  Workspace();
  // With the command's.
  explicit Workspace(Context& lent) : context(&lent) {}
  Workspace(const Workspace&) = delete;
  Workspace& operator=(const Workspace&) = delete;
  ~Workspace() = default;

  std::unique_ptr<Context> own_context;
  Context* context;
  std::shared_ptr<WatchedFiles> watched;
  std::shared_ptr<LentTensors> lent_tensors = std::make_shared<LentTensors>();

  // By what they define: lists of the functions that the context's hooks borrow.
  nb::dict callbacks;
  // The latest exception of a callback, and the one that ends the whole call, as Ctrl-C does.
  nb::object raised;
  nb::object interruption;
  // The passes that Python defined, and so may define again.
  std::map<std::string, Pass*, std::less<>> passes;

  // The modules that Python can see now.
  std::vector<ModuleHandle*> modules;
  std::thread::id user;
  int depth = 0;
  // What the innermost callback may edit.
  ModuleHandle* editable = nullptr;
};

// Ends a call, which then raises the workspace's `interruption`.
struct Interrupted : Cancelled {
  Workspace* workspace;
};

// Python's savepoint; empty once it is closed.
using Mark = std::optional<Savepoint>;

// Python's Module: a model of its own, or one that C++ lends to a callback.
struct ModuleHandle {
  explicit ModuleHandle(nb::object workspace_object);
  ModuleHandle(const ModuleHandle&) = delete;
  ModuleHandle& operator=(const ModuleHandle&) = delete;
  ~ModuleHandle() { Close(); }

  void Open(Module& opened);
  void Close();
  Context& context() const { return *workspace.context; }

  // Closes all but the first `keep` savepoints.
  void CloseMarks(size_t keep);
  // Closes the innermost ones that Python has dropped.
  void CloseDroppedMarks();

  void JournalLooseEdits();
  // The faults that edits outside a pass have made, with their lines.
  std::vector<Diagnostic> VerifyLooseEdits();
  std::vector<Diagnostic> FindLooseFaults();

  nb::object owner;
  Workspace& workspace;
  std::optional<Model> model;
  // Null unless it is open.
  Module* module = nullptr;
  // Borrowed, so that one node is one Python object for as long as that lives.
  std::unordered_map<const void*, PyObject*> handles;

  std::vector<std::shared_ptr<Mark>> marks;
  // Those below it are older than the running callback, which must leave them be.
  size_t first_own_mark = 0;
  std::optional<Savepoint> loose_edits;
  std::unique_ptr<EditChecker> loose_checker;
  // What was wrong before those: a node's id and an invariant.
  std::set<std::pair<uint32_t, std::string>> older_faults;
};

// Claims the workspace for this thread.
class Turn {
 public:
  explicit Turn(Workspace& workspace, ModuleHandle* editable = nullptr);
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;
  ~Turn() {
    --workspace_.depth;
    workspace_.editable = outer_editable_;
  }

  bool is_outermost() const { return workspace_.depth == 1; }
  void RequireOutermost() const;
  bool interrupts_editor_of(const ModuleHandle& module) const { return outer_editable_ == &module; }

 private:
  Workspace& workspace_;
  ModuleHandle* outer_editable_;
};

enum class Need : uint8_t { kRead, kEdit, kRun };

// One use of an open module. Python code that runs meanwhile, such as a finalizer, can only read.
class Access {
 public:
  Access(ModuleHandle& module, Need need);

 private:
  Turn turn_;
};

// Runs `work` with the GIL, from any depth of C++. What Python raises leaves as an IrError with its
// line, or else with `where`; or as Interrupted.
void CallBack(Workspace& workspace, const Module& module, Need rights, Caller where,
              absl::FunctionRef<void(ModuleHandle&)> work);

// Gives the garbage collector a class's references.
template <class Object, int (*kVisit)(Object&, visitproc, void*)>
nb::type_slots Traversal() {
  static constexpr traverseproc kTraverse = [](PyObject* self, visitproc visit, void* arg) {
    Py_VISIT(Py_TYPE(self));
    return nb::inst_ready(self) ? kVisit(*nb::inst_ptr<Object>(self), visit, arg) : 0;
  };
  static const PyType_Slot slots[] = {{Py_tp_traverse, reinterpret_cast<void*>(kTraverse)}, {}};
  return {slots};
}

template <class Object>
int VisitOwner(Object& object, visitproc visit, void* arg) {
  Py_VISIT(object.owner.ptr());
  return 0;
}

// For a class whose one reference is `owner`.
template <class Object>
nb::type_slots Owned() {
  return Traversal<Object, VisitOwner<Object>>();
}

nb::class_<Workspace> BindWorkspace(nb::module_& module);

}  // namespace tenon::python

#include "python/src/interpreter.h"

#include <unistd.h>

#include <atomic>
#include <chrono>
#include <thread>

namespace tenon::python {
namespace {

// Set once, as the package is imported.
PyObject* bridge_module = nullptr;
PyObject* package_folder = nullptr;

std::atomic<int> unlocked_threads = 0;
std::atomic<std::thread::id> exiting_thread;

// An ending interpreter unwinds each thread that asks for the GIL, which aborts the process in the
// first `catch (...)` or destructor on the way. Such a thread stays here instead.
template <class Work>
auto OrPark(const Work& work) {
  try {
    return work();
  } catch (...) {
    while (true) pause();
  }
}

// The libraries' statics are about to go, so daemon threads get a moment to leave their runs.
void StopOtherThreads() {
  using Clock = std::chrono::steady_clock;
  const Clock::time_point deadline = Clock::now() + std::chrono::seconds(2);
  exiting_thread = std::this_thread::get_id();
  const Unlocked unlocked;
  while (unlocked_threads > 1 && Clock::now() < deadline) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

std::string_view Utf8Of(PyObject* text) {
  Py_ssize_t size = 0;
  const char* bytes = PyUnicode_AsUTF8AndSize(text, &size);
  if (bytes != nullptr) return {bytes, static_cast<size_t>(size)};
  PyErr_Clear();
  return "<a name that is no UTF-8>";
}

// The standard library's mixins, such as `MutableMapping.update`, are frozen.
bool IsOwnFile(PyObject* file) {
  return PyUnicode_Tailmatch(file, package_folder, 0, PY_SSIZE_T_MAX, -1) == 1 ||
         Utf8Of(file).starts_with("<frozen ");
}

}  // namespace

nb::object Invoke(nb::handle function, const nb::tuple& arguments) {
  PyObject* result = OrPark([&] { return PyObject_CallObject(function.ptr(), arguments.ptr()); });
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

nb::object TakeException(nb::python_error& error) {
  error.restore();
  PyObject* type = nullptr;
  PyObject* value = nullptr;
  PyObject* traceback = nullptr;
  PyErr_Fetch(&type, &value, &traceback);
  OrPark([&] { PyErr_NormalizeException(&type, &value, &traceback); });
  if (traceback != nullptr) PyException_SetTraceback(value, traceback);
  Py_XDECREF(type);
  Py_XDECREF(traceback);
  return nb::steal(value);
}

nb::object Bridge(const char* name) { return nb::getattr(bridge_module, name); }

nb::tuple ItemsOf(nb::handle iterable) {
  PyObject* items = OrPark([&] { return PySequence_Tuple(iterable.ptr()); });
  if (items == nullptr) throw nb::python_error();
  return nb::steal<nb::tuple>(items);
}

nb::object ToStr(std::string_view bytes) {
  // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): the size is passed too.
  PyObject* text = PyUnicode_DecodeUTF8(bytes.data(), std::ssize(bytes), "surrogateescape");
  if (text == nullptr) throw nb::python_error();
  return nb::steal(text);
}

Caller CurrentLine(Context& context) {
  nb::object held = nb::borrow(reinterpret_cast<PyObject*>(PyEval_GetFrame()));
  while (held.is_valid()) {
    auto* frame = reinterpret_cast<PyFrameObject*>(held.ptr());
    const nb::object code = nb::steal(reinterpret_cast<PyObject*>(PyFrame_GetCode(frame)));
    PyObject* file = reinterpret_cast<PyCodeObject*>(code.ptr())->co_filename;
    if (!IsOwnFile(file)) return context.CallerAt(Utf8Of(file), PyFrame_GetLineNumber(frame));
    held = nb::steal(reinterpret_cast<PyObject*>(PyFrame_GetBack(frame)));
  }
  return {};
}

bool IsLeftBehind() {
  const std::thread::id exiting = exiting_thread;
  return exiting != std::thread::id() && exiting != std::this_thread::get_id();
}

Unlocked::Unlocked() {
  if (IsLeftBehind()) {
    PyErr_SetNone(PyExc_SystemExit);
    throw nb::python_error();
  }
  ++unlocked_threads;
  state_ = PyEval_SaveThread();
}

Unlocked::~Unlocked() {
  --unlocked_threads;
  OrPark([this] { PyEval_RestoreThread(state_); });
}

Locked::Locked() {
  // The thread's state may be gone already.
  if (IsLeftBehind()) throw Cancelled();
  state_ = OrPark(PyGILState_Ensure);
}

void HandleSignals() {
  if (OrPark(PyErr_CheckSignals) != 0) throw nb::python_error();
}

void BindInterpreter(nb::module_& module) {
  module.def("connect", [](nb::object bridge, nb::str folder) {
    bridge_module = bridge.release().ptr();
    package_folder = folder.release().ptr();
  });
  module.def("stop_other_threads", StopOtherThreads);
}

}  // namespace tenon::python

#pragma once

// Crossing between C++ and the interpreter: the GIL, calls, lines, and the interpreter's end.

#include <nanobind/nanobind.h>

#include <string_view>

#include "tenon/ir/context.h"

namespace tenon::python {

namespace nb = nanobind;

// Calls Python. Use it for all that may run bytecode, since that may end a daemon thread.
nb::object Invoke(nb::handle function, const nb::tuple& arguments);

// The exception object, with its traceback. It uses `error` up.
nb::object TakeException(nb::python_error& error);

// A member of tenon._bridge.
nb::object Bridge(const char* name);
template <class... Arguments>
nb::object AskBridge(const char* function, const Arguments&... arguments) {
  return Invoke(Bridge(function), nb::make_tuple(arguments...));
}

// The items of any iterable. That may run the user's code, so call it before taking a model.
nb::tuple ItemsOf(nb::handle iterable);

// A name as a `str` that gives the same bytes back, though they are no UTF-8.
nb::object ToStr(std::string_view bytes);

// The innermost running line that is not the package's own.
Caller CurrentLine(Context& context);

// Whether the interpreter is ending, and this is a thread that it does not wait for.
bool IsLeftBehind();

// Without the GIL while it lives.
class Unlocked {
 public:
  Unlocked();
  Unlocked(const Unlocked&) = delete;
  Unlocked& operator=(const Unlocked&) = delete;
  ~Unlocked();

 private:
  PyThreadState* state_;
};

// With the GIL while it lives, whether or not the thread had it.
class Locked {
 public:
  Locked();
  Locked(const Locked&) = delete;
  Locked& operator=(const Locked&) = delete;
  ~Locked() { PyGILState_Release(state_); }

 private:
  PyGILState_STATE state_;
};

// Runs the handlers of pending signals, and throws what they raise.
void HandleSignals();

void BindInterpreter(nb::module_& module);

}  // namespace tenon::python

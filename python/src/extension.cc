// The extension module, and the `tenon` command inside it.

#include <absl/strings/str_cat.h>
#include <nanobind/stl/vector.h>

#include "python/src/attributes.h"
#include "python/src/builder.h"
#include "python/src/call.h"
#include "python/src/definitions.h"
#include "python/src/options.h"
#include "tenon/driver/driver.h"
#include "tenon/pass/plugin.h"
#include "tenon/support/version.h"

namespace tenon::python {
namespace {

// `load_source(workspace, path)` runs a Python plugin, and gives what went wrong or "".
int RunTenonCommand(const std::vector<Text>& arguments, nb::handle load_source) {
  std::vector<const char*> argv = {"tenon"};
  for (const Text& argument : arguments) argv.push_back(argument.bytes.c_str());
  nb::object workspace;
  CommandOptions options;
  options.free_memory = false;
  options.load_plugin = [&](const std::string& path, Context& context) {
    if (!path.ends_with(".py")) return LoadPlugin(path, context.registry());
    const Locked locked;
    if (!workspace.is_valid()) workspace = MakeObject<Workspace>(context);
    const auto cause = nb::cast<Text>(Invoke(load_source, nb::make_tuple(workspace, ToStr(path))));
    if (cause.bytes.empty()) return absl::OkStatus();
    return absl::InvalidArgumentError(
        absl::StrCat("cannot load the plugin '", path, "': ", cause.bytes));
  };
  const Unlocked unlocked;
  return RunCommand(static_cast<int>(argv.size()), argv.data(), options);
}

// The garbage collector does not track nanobind's bound methods, so one that a hook keeps would
// keep its model for ever. Python's own are tracked. With NB_DOMAIN, the type is this module's own.
void BindAsPythonDoes(nb::handle any_method) {
  Py_TYPE(any_method.ptr())->tp_descr_get = [](PyObject* method, PyObject* self, PyObject*) {
    return self != nullptr ? PyMethod_New(method, self) : Py_NewRef(method);
  };
}

}  // namespace

// NOLINTNEXTLINE(performance-unnecessary-value-param): the signature is the macro's.
NB_MODULE(_native, module) {
  // What a daemon thread holds at the end is no leak.
  nb::set_leak_warnings(false);
  module.attr("version") = TENON_VERSION;
  module.def("main", RunTenonCommand);
  BindInterpreter(module);
  nb::class_<Workspace> workspace = BindWorkspace(module);
  BindAsPythonDoes(nb::getattr(workspace, "load_library"));
  BindTypes(module);
  BindAttributes(module);
  BindValue(module);
  BindNode(module);
  BindBlocks(module);
  BindModule(module);
  BindCursor(module);
  BindDefinitions(module, workspace);
  BindOptions(module);
  BindCall(module);
}

}  // namespace tenon::python

#include <unordered_set>

#include "python/src/attributes.h"
#include "tenon/debug/values.h"
#include "tenon/verify/verifier.h"

namespace tenon::python {
namespace {

std::vector<debug::Values> RunsIn(const Workspace& workspace, nb::handle given) {
  std::vector<debug::Values> runs;
  for (const nb::handle run : given) {
    const Attribute record = ToAttribute(workspace, run);
    debug::Values& values = runs.emplace_back();
    for (const auto& [name, contents] : record.AsRecord()) values[std::string(name)] = contents;
  }
  return runs;
}

[[noreturn]] void ThrowModelError(std::string_view message) {
  PyErr_SetObject(Bridge("ModelError").ptr(), ToStr(message).ptr());
  throw nb::python_error();
}

}  // namespace

void ObserveModule(ModuleHandle& module, nb::handle inputs, nb::handle values, nb::handle show) {
  const nb::tuple listed = ItemsOf(values);
  const nb::object arrays = AskBridge("arrays_of_runs", inputs);
  const auto library = nb::cast<Text>(AskBridge("load_onnx_runtime"));
  const Access access(module, Need::kRead);
  const std::vector<Value*> operands = OperandsIn(module, listed);
  const std::unordered_set<const Value*> wanted(operands.begin(), operands.end());
  const std::vector<debug::Values> runs = RunsIn(module.workspace, arrays);
  if (const std::vector<Violation> faults = Verify(*module.module); !faults.empty()) {
    ThrowModelError("an invalid model cannot be run: " + Describe(faults[0]).message);
  }
  const auto call_show = [&](const debug::Observation& seen) {
    const Locked locked;
    HandleSignals();
    Invoke(show,
           nb::make_tuple(Wrap(module, seen.value), ToPython(module.workspace, seen.contents)));
  };
  absl::Status status;
  {
    const Unlocked unlocked;
    const auto runtime = debug::LoadOnnxRuntime({.library = library.bytes});
    status = !runtime.ok()
                 ? runtime.status()
                 : debug::ObserveValues(
                       *module.module, **runtime, runs,
                       [&](const Value& value) { return wanted.contains(&value); }, call_show);
  }
  if (!status.ok()) ThrowModelError(std::string(status.message()));
}

}  // namespace tenon::python

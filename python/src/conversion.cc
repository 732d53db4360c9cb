#include "python/src/conversion.h"

#include <absl/container/flat_hash_set.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include "lib/core/support/status_macros.h"
#include "lib/core/support/strings.h"
#include "lib/debug/isolation.h"
#include "tenon/debug/compare.h"

namespace tenon::python {
namespace {

using NamedTensors = std::vector<std::pair<std::string, Attribute>>;

std::vector<std::string> NamesOf(std::span<const Port> ports) {
  std::vector<std::string> names;
  for (const Port& port : ports) names.push_back(port.name);
  return names;
}

Port Renamed(Port port, std::string name) {
  port.name = std::move(name);
  return port;
}

// The model's outputs in order, with a sequence as its items.
absl::StatusOr<NamedTensors> Run(const Module& module, debug::Executor& executor,
                                 const std::vector<Tensor>& inputs) {
  debug::Values feed;
  for (size_t i = 0; i < inputs.size(); ++i) feed[module.main().input_ports()[i].name] = inputs[i];
  TENON_ASSIGN_OR_RETURN(const std::unique_ptr<debug::Program> program, executor.Load(module));
  TENON_ASSIGN_OR_RETURN(const debug::Values values, program->Run(feed));
  NamedTensors outputs;
  int sequences = 0;
  for (const Port& port : module.main().output_ports()) {
    const Attribute& value = values.at(port.name);
    if (value.kind() == AttributeKind::kTensor) outputs.emplace_back(port.name, value);
    if (value.kind() != AttributeKind::kList) continue;
    // They may be the fields of one list of tuples, which PyTorch gives row by row.
    if (++sequences > 1) return absl::UnimplementedError("several outputs are sequences");
    for (const Attribute& item : value.AsList()) outputs.emplace_back(port.name, item);
  }
  return outputs;
}

[[noreturn]] void FailToMatch(const cli::Session& session, std::string title, std::string message) {
  session.Report({.title = std::move(title),
                  .code = "numeric-mismatch",
                  .message = std::move(message),
                  .notes = {"if passes=\"none\" differs too, the trace or the conversion is at "
                            "fault, or the module draws random numbers"}});
  throw cli::Stop{cli::Exit::kPassFailed};
}

void WarnNotChecked(const cli::Session& session, std::string reason) {
  session.Report({.severity = Severity::kWarning,
                  .title = "the results were not compared with PyTorch's",
                  .code = "not-checked",
                  .message = std::move(reason)});
}

// The model is right by now, and no original can show whose fault this is.
void WarnOfOptimizer(const cli::Session& session, const absl::StatusOr<NamedTensors>& outputs,
                     const Example& example) {
  std::string problem(outputs.status().message());
  if (debug::GaveUp(outputs.status())) {
    return WarnNotChecked(session, "with the runtime's optimizer on, " + problem);
  }
  for (size_t i = 0; problem.empty() && i < std::min(outputs->size(), example.outputs.size());
       ++i) {
    const auto& [name, actual] = (*outputs)[i];
    const debug::Comparison comparison = debug::Compare(example.outputs[i], actual);
    if (comparison.differs())
      problem = absl::StrCat("output '", name, "': ", comparison.description);
  }
  if (problem.empty()) return;
  session.Report(
      {.severity = Severity::kWarning,
       .title = "the model gives PyTorch's results only with ONNX Runtime's optimizer off",
       .code = "numeric-mismatch",
       .message = std::move(problem)});
}

}  // namespace

void NamePorts(const cli::Session& session, Graph& graph, const std::vector<std::string>& inputs,
               const std::optional<std::vector<std::string>>& outputs) {
  if (inputs.size() != graph.num_arguments()) throw IrError("the conversion changed the inputs");
  std::vector<std::string> names = NamesOf(graph.output_ports());
  if (outputs && outputs->size() != names.size()) {
    session.Fail(cli::Exit::kUsage,
                 absl::StrCat("output_names has ", Plural(outputs->size(), "name"),
                              ", but the model's outputs are ", absl::StrJoin(names, ", ")));
  }
  if (outputs) names = *outputs;
  for (size_t i = 0; i < inputs.size(); ++i) {
    graph.SetInputPort(i, Renamed(graph.input_ports()[i], inputs[i]));
  }
  absl::flat_hash_set<std::string> taken(inputs.begin(), inputs.end());
  for (size_t i = 0; i < names.size(); ++i) {
    while (!taken.insert(names[i]).second) names[i] += '_';
    graph.SetOutputPort(i, Renamed(graph.output_ports()[i], names[i]));
  }
}

void CompareWithExample(const cli::Session& session, const Module& module, const Example& example,
                        const debug::OnnxRuntimeOptions& runtime) {
  const auto executor = session.Require(debug::LoadOnnxRuntime(runtime));
  const absl::StatusOr<NamedTensors> outputs = Run(module, *executor, example.inputs);
  if (!outputs.ok()) {
    std::string reason(outputs.status().message());
    if (debug::BlamesExecutor(outputs.status())) return WarnNotChecked(session, std::move(reason));
    FailToMatch(session, "the model does not run on the example", std::move(reason));
  }
  if (outputs->size() != example.outputs.size()) {
    return WarnNotChecked(session,
                          absl::StrCat("the model gives ", Plural(outputs->size(), "value"),
                                       ", and PyTorch ", example.outputs.size()));
  }
  for (size_t i = 0; i < outputs->size(); ++i) {
    const auto& [name, actual] = (*outputs)[i];
    const debug::Comparison comparison = debug::Compare(example.outputs[i], actual);
    if (comparison.differs()) {
      FailToMatch(session, absl::StrCat("the output '", name, "' differs from PyTorch's"),
                  comparison.description);
    }
    if (comparison.elements > 0 && comparison.nan_on_both_sides == comparison.elements) {
      WarnNotChecked(session, absl::StrCat("the output '", name, "' is all NaN on both sides"));
    }
  }
  WarnOfOptimizer(session, Run(module, *executor->optimizing(), example.inputs), example);
}

}  // namespace tenon::python

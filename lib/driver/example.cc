// Compares a converted model with one run of its module in PyTorch.

#include <absl/strings/str_cat.h>

#include "lib/core/support/status_macros.h"
#include "lib/core/support/strings.h"
#include "lib/debug/isolation.h"
#include "lib/driver/support.h"

namespace tenon {
namespace {

using OrderedOutputs = std::vector<std::pair<std::string, Attribute>>;

// The model's outputs in order, with a sequence as its items.
absl::StatusOr<OrderedOutputs> RunInOrder(const Module& module, debug::Executor& executor,
                                          const std::vector<Tensor>& inputs) {
  debug::Values feed;
  for (size_t i = 0; i < inputs.size(); ++i) feed[module.main().input_ports()[i].name] = inputs[i];
  TENON_ASSIGN_OR_RETURN(const std::unique_ptr<debug::Program> program, executor.Load(module));
  TENON_ASSIGN_OR_RETURN(const debug::Values values, program->Run(feed));
  OrderedOutputs outputs;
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

driver::Rejection Mismatch(std::string title, std::string message) {
  return {RunOutcome::kPassFailed,
          {.title = std::move(title),
           .code = "numeric-mismatch",
           .message = std::move(message),
           .hints = {{"if ", "passes", "none",
                      " differs too, the trace or the conversion is at fault, or the module draws "
                      "random numbers"}}}};
}

class ExampleComparison {
 public:
  ExampleComparison(const Module& module, const TorchExample& example,
                    const CheckSettings& settings, std::vector<Diagnostic>& warnings)
      : module_(module), example_(example), settings_(settings), warnings_(warnings) {}

  void Run() {
    driver::Accept(driver::ValidateNumbers(settings_), RunOutcome::kBadPipeline);
    if (const size_t inputs = module_.main().num_arguments(); inputs != example_.inputs.size()) {
      throw driver::Rejection{
          RunOutcome::kBadPipeline,
          {.title = absl::StrCat("the model has ", Plural(inputs, "input"), ", and the example ",
                                 example_.inputs.size())}};
    }
    std::unique_ptr<debug::Executor> runtime;
    debug::Executor& executor = driver::RequireExecutor(settings_, runtime);
    if (CompareOutputs(RunInOrder(module_, executor, example_.inputs)) &&
        executor.optimizing() != nullptr) {
      WarnOfOptimizer(RunInOrder(module_, *executor.optimizing(), example_.inputs));
    }
  }

 private:
  // False if they could not be compared.
  bool CompareOutputs(const absl::StatusOr<OrderedOutputs>& outputs) {
    if (!outputs.ok()) {
      std::string reason(outputs.status().message());
      if (!debug::BlamesExecutor(outputs.status())) {
        throw Mismatch("the model does not run on the example", std::move(reason));
      }
      WarnNotChecked(std::move(reason));
      return false;
    }
    if (outputs->size() != example_.outputs.size()) {
      WarnNotChecked(absl::StrCat("the model gives ", Plural(outputs->size(), "value"),
                                  ", and PyTorch ", example_.outputs.size()));
      return false;
    }
    for (size_t i = 0; i < outputs->size(); ++i) {
      const auto& [name, actual] = (*outputs)[i];
      const debug::Comparison comparison =
          debug::Compare(example_.outputs[i], actual, settings_.tolerance);
      if (comparison.differs()) {
        throw Mismatch(absl::StrCat("the output '", name, "' differs from PyTorch's"),
                       comparison.description);
      }
      if (comparison.elements > 0 && comparison.nan_on_both_sides == comparison.elements) {
        WarnNotChecked(absl::StrCat("the output '", name, "' is all NaN on both sides"));
      }
    }
    return true;
  }

  void WarnNotChecked(std::string reason) {
    warnings_.push_back({.severity = Severity::kWarning,
                         .title = "the results were not compared with PyTorch's",
                         .code = "not-checked",
                         .message = std::move(reason)});
  }

  // The model is right by now, and no original can show whose fault this is.
  void WarnOfOptimizer(const absl::StatusOr<OrderedOutputs>& outputs) {
    std::string problem(outputs.status().message());
    if (debug::GaveUp(outputs.status())) {
      return WarnNotChecked("with the runtime's optimizer on, " + problem);
    }
    for (size_t i = 0; problem.empty() && i < std::min(outputs->size(), example_.outputs.size());
         ++i) {
      const auto& [name, actual] = (*outputs)[i];
      const debug::Comparison comparison =
          debug::Compare(example_.outputs[i], actual, settings_.tolerance);
      if (comparison.differs()) {
        problem = absl::StrCat("output '", name, "': ", comparison.description);
      }
    }
    if (problem.empty()) return;
    warnings_.push_back(
        {.severity = Severity::kWarning,
         .title = "the model gives PyTorch's results only with ONNX Runtime's optimizer off",
         .code = "numeric-mismatch",
         .message = std::move(problem)});
  }

  const Module& module_;
  const TorchExample& example_;
  const CheckSettings& settings_;
  std::vector<Diagnostic>& warnings_;
};

}  // namespace

RunResult CompareWithExample(const Model& model, const TorchExample& example,
                             const CheckSettings& settings) {
  RunResult result;
  try {
    ExampleComparison(*model.module, example, settings, result.diagnostics).Run();
  } catch (const driver::Rejection& rejection) {
    result.outcome = rejection.outcome;
    result.diagnostics.push_back(rejection.error);
  }
  return result;
}

}  // namespace tenon

#include "lib/debug/explore/judge.h"

#include <absl/strings/str_cat.h>

#include <algorithm>

#include "lib/core/support/status_macros.h"
#include "lib/debug/explore/difference.h"
#include "lib/debug/explore/trial_inputs.h"
#include "lib/debug/explore/variant.h"
#include "lib/debug/isolation.h"
#include "tenon/ir/clone.h"
#include "tenon/text/text.h"

namespace tenon::debug::explore {
namespace {

struct Optimized {
  std::unique_ptr<Module> module;
  std::string text;
  Names rules;
  Names passes;
  // Set if a pass failed, or a rule was undone for its invalid result.
  std::optional<Diagnostic> fault;
};

Optimized ApplyPasses(const Module& module, const Trial& trial, bool exact) {
  const PrintOptions style = {.locations = false, .types = false};
  Optimized result = {.module = Clone(module), .text = Print(module, style)};
  RunOptions options = {.verify = VerifyMode::kFull, .skip = trial.skip, .exact = exact};
  // Refining types is an edit too, and no rewrite.
  options.after_pass = [&](const PassEvent& event) {
    if (event.edits.empty()) return;
    std::string text = Print(event.module, style);
    if (text != result.text) result.passes.insert(event.step.pass->name);
    result.text = std::move(text);
  };
  const RunResult run = RunPasses(*result.module, trial.pipeline, options);
  if (run.outcome == RunOutcome::kInvalidInput) return {};
  for (const PassStatistics& pass : run.statistics) {
    for (const auto& [name, rule] : pass.rules) {
      if (rule.rewrites == 0) continue;
      result.rules.insert(name);
      result.passes.erase(pass.name);
    }
  }
  const auto fault = std::ranges::find_if(run.diagnostics, [](const Diagnostic& diagnostic) {
    return diagnostic.severity == Severity::kError || diagnostic.code == "rule-undone" ||
           diagnostic.code == "run-undone";
  });
  if (fault != run.diagnostics.end()) {
    result.fault = *fault;
    result.rules = fault->rule.empty() ? Names() : Names{fault->rule};
    result.passes = {fault->pass};
  }
  return result;
}

Names KernelsNeeded(const Graph& graph) {
  Names kernels;
  for (const Node* node : Operations(graph)) {
    std::string kernel = absl::StrCat(ToString(node->name()), " ", node->op().version);
    for (const Value* input : node->inputs()) {
      absl::StrAppend(&kernel, " ", input != nullptr ? ToString(input->type().WithoutShape()) : "");
    }
    for (const Value& output : node->outputs()) {
      absl::StrAppend(&kernel, " ", ToString(output.type().WithoutShape()));
    }
    kernels.insert(std::move(kernel));
  }
  return kernels;
}

bool HasFloats(const Values& inputs) {
  return std::ranges::any_of(inputs, [](const auto& input) {
    return input.second.kind() != AttributeKind::kTensor ||
           IsFloat(input.second.AsTensor().element_type());
  });
}

bool IsRandom(const Module& module) {
  return std::ranges::any_of(Operations(module.main()),
                             [](const Node* node) { return node->effects() == Effects::kRandom; });
}

}  // namespace

absl::StatusOr<std::unique_ptr<Program>> Judge::LoadOriginal(const Module& module) {
  Names kernels = KernelsNeeded(module.main());
  for (const auto& [lacking, status] : lacking_) {
    if (std::ranges::includes(kernels, lacking)) return status;
  }
  absl::StatusOr<std::unique_ptr<Program>> program = executor_.Load(module);
  if (program.ok()) {
    loaded_.merge(kernels);
  } else if (absl::IsUnimplemented(program.status())) {
    std::erase_if(kernels, [&](const std::string& kernel) { return loaded_.contains(kernel); });
    if (!kernels.empty()) lacking_.emplace_back(std::move(kernels), program.status());
  }
  return program;
}

absl::StatusOr<std::vector<Judge::Run>> Judge::RunOriginal(const Module& module,
                                                           const Trial& trial) {
  if (IsRandom(module)) return absl::FailedPreconditionError("its results are random");
  std::vector<Run> planned;
  if (trial.suspect_inputs != nullptr && InputsFit(module.main(), *trial.suspect_inputs)) {
    planned.push_back({.inputs = *trial.suspect_inputs});
  }
  using enum Oddness;
  constexpr Oddness kOrder[] = {kPositive, kSigned, kSpecial, kExtreme, kSpecial, kSigned};
  Dice dice(trial.seed);
  for (int i = 0; i < trial.runs; ++i) {
    const Oddness oddness = kOrder[i % std::size(kOrder)];
    std::optional<Values> inputs = DrawInputs(module, oddness, dice);
    if (inputs)
      planned.push_back({.inputs = *std::move(inputs), .is_extreme = oddness == kExtreme});
    if (module.main().num_arguments() == 0) break;
  }
  if (planned.empty()) return absl::FailedPreconditionError("no inputs that fit it were found");

  TENON_ASSIGN_OR_RETURN(const auto program, LoadOriginal(module));
  std::vector<Run> runs;
  absl::Status refusal;
  for (Run& run : planned) {
    absl::StatusOr<Values> outputs = program->Run(run.inputs);
    if (outputs.ok()) {
      run.outputs = *std::move(outputs);
      runs.push_back(std::move(run));
      continue;
    }
    refusal = outputs.status();
    if (BlamesExecutor(refusal) || absl::IsAborted(refusal)) break;
  }
  if (runs.empty()) return refusal;
  return runs;
}

absl::StatusOr<std::optional<Finding>> Judge::CompareRuns(const Module& before, const Module& after,
                                                          const std::vector<Run>& runs,
                                                          bool is_exact) {
  const Rewritten graphs = {before, after,
                            is_exact ? tolerance_ : tolerance_.value_or(Tolerance())};
  const absl::StatusOr<std::unique_ptr<Program>> program = executor_.Load(after);
  for (const Run& run : runs) {
    // Where rounding may change, so may the point at which a huge number overflows.
    if (run.is_extreme && graphs.tolerance && HasFloats(run.inputs)) continue;
    const absl::StatusOr<Values> outputs =
        program.ok() ? (*program)->Run(run.inputs) : program.status();
    if (GaveUp(outputs.status())) return outputs.status();
    if (!outputs.ok()) {
      return Finding{.kind = Finding::Kind::kDoesNotRun,
                     .description = std::string(outputs.status().message()),
                     .inputs = run.inputs};
    }
    std::string text = ProveDifference(graphs, executor_, run.inputs, run.outputs, *outputs);
    if (!text.empty()) return Finding{.description = std::move(text), .inputs = run.inputs};
  }
  return std::nullopt;
}

Judgement Judge::Try(const Module& module, const Trial& trial) {
  const Optimized result = ApplyPasses(module, trial, /*exact=*/false);
  Judgement judgement = {.rules = result.rules, .passes = result.passes};
  const auto fired = [&](const std::string& name) {
    return result.rules.contains(name) || result.passes.contains(name);
  };
  const bool is_wanted = trial.wanted.empty() ? !judgement.culprits().empty()
                                              : std::ranges::any_of(trial.wanted, fired);
  if (!is_wanted && !result.fault) return judgement;
  const absl::StatusOr<std::vector<Run>> runs = RunOriginal(module, trial);
  if (!runs.ok()) {
    judgement.obstacle = runs.status().message();
    return judgement;
  }

  const auto judge = [&](const Optimized& optimized, bool is_exact) {
    absl::StatusOr<std::optional<Finding>> finding;
    if (optimized.fault) {
      finding = Finding{
          .kind = Finding::Kind::kInvalidResult,
          .description = absl::StrCat(optimized.fault->title, "\n", optimized.fault->message)};
    } else {
      finding = CompareRuns(module, *optimized.module, *runs, is_exact);
    }
    judgement.was_compared |= finding.ok();
    if (!finding.ok()) judgement.obstacle = finding.status().message();
    if (!finding.ok() || !*finding) return false;
    judgement.finding = *std::move(finding);
    judgement.rules = optimized.rules;
    judgement.passes = optimized.passes;
    return true;
  };
  // What the passes do when no inexact rewrite is allowed must keep every bit.
  const Optimized exact = ApplyPasses(module, trial, /*exact=*/true);
  const bool is_exact = exact.text == result.text;
  if (!judge(result, is_exact) && !is_exact && !(exact.rules.empty() && exact.passes.empty())) {
    judge(exact, true);
  }
  return judgement;
}

}  // namespace tenon::debug::explore

#include "lib/debug/explore/judge.h"

#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>

#include <algorithm>

#include "lib/core/support/status_macros.h"
#include "lib/debug/explore/difference.h"
#include "lib/debug/explore/open_results.h"
#include "lib/debug/explore/own_noise.h"
#include "lib/debug/explore/trial_inputs.h"
#include "lib/debug/explore/variant.h"
#include "lib/debug/isolation.h"
#include "lib/debug/lossy.h"
#include "tenon/ir/clone.h"
#include "tenon/text/text.h"

namespace tenon::debug::explore {
namespace {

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

bool HasEmptyTensor(const Values& inputs) {
  return std::ranges::any_of(inputs, [](const auto& input) {
    return input.second.kind() == AttributeKind::kTensor && input.second.AsTensor().size() == 0;
  });
}

bool HasHugeTensor(const Values& values) {
  return std::ranges::any_of(values, [](const auto& value) {
    if (value.second.kind() != AttributeKind::kTensor) return false;
    const Tensor& tensor = value.second.AsTensor();
    const auto is_huge = [](int64_t size) { return size > kMostElements; };
    return is_huge(tensor.size()) || std::ranges::any_of(tensor.shape(), is_huge);
  });
}

// Where ONNX Runtime has none it may inline a definition, whose parts the opset can lack.
bool LacksKernel(const absl::Status& status) {
  return absl::IsUnimplemented(status) || absl::StrContains(status.message(), "_inlfunc_");
}

// ONNX Runtime gives one buffer to values whose sizes have the same names. So any new value can
// fail a run in which the inputs belie their names.
bool TrustedAxisNames(const absl::Status& status, const Graph& graph, const Values& inputs) {
  return absl::StrContains(status.message(), "re-use buffer") && !InputsFit(graph, inputs);
}

// In a branch that is never taken, and behind a computation that any optimizer folds.
bool HidesAMisfit(const Module& original, Executor& executor, const absl::Status& refusal) {
  const auto is_misfit = [](const absl::Status& status) {
    return absl::StrContains(status.message(), "[ShapeInferenceError]");
  };
  return is_misfit(refusal) && executor.optimizing() != nullptr &&
         is_misfit(executor.optimizing()->Load(original).status());
}

// Node by node, the same graph still runs.
bool TripsOnOwnCasts(const absl::Status& status) {
  return absl::StrContains(status.message(), "InsertedPrecisionFreeCast");
}

std::unique_ptr<Module> WithAxesNamedApart(const Module& module) {
  std::unique_ptr<Module> copy = Clone(module);
  Graph& graph = copy->main();
  for (const Value& argument : graph.arguments()) {
    Port port = graph.input_ports()[argument.index()];
    port.type = argument.type();
    graph.SetInputPort(argument.index(), port);
  }
  return copy;
}

// ONNX Runtime does so for a Scan over an empty batch.
bool LeavesATensorOut(const Graph& graph, const Values& outputs) {
  for (size_t i = 0; i < graph.num_results(); ++i) {
    const auto found = outputs.find(graph.output_ports()[i].name);
    if (graph.result(i).type().is_tensor() && found != outputs.end() &&
        found->second.kind() == AttributeKind::kNone) {
      return true;
    }
  }
  return false;
}

bool IsRandom(const Module& module) {
  return std::ranges::any_of(Operations(module.main()),
                             [](const Node* node) { return node->effects() == Effects::kRandom; });
}

// Of passes whose process ended without an answer.
Judgement JudgeLostRun(const absl::Status& loss, const Trial& trial) {
  const std::string what = absl::StrCat("the pipeline ", loss.message());
  Judgement judgement = {.passes = {trial.origin.passes}, .obstacle = what};
  if (absl::IsResourceExhausted(loss)) return judgement;
  judgement.was_compared = true;
  judgement.finding = {.kind = Finding::Kind::kCrash, .description = what};
  judgement.hangs = absl::IsDeadlineExceeded(loss);
  return judgement;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Program>> Judge::LoadOriginal(const Module& module,
                                                             Executor& executor) {
  if (&executor != &executor_) return executor.Load(module);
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

absl::StatusOr<std::vector<Judge::Run>> Judge::RunOriginal(const Module& module, const Trial& trial,
                                                           Executor& executor) {
  if (IsRandom(module)) return absl::FailedPreconditionError("its results are random");
  std::vector<Run> planned;
  if (trial.suspect_inputs != nullptr && InputsFit(module.main(), *trial.suspect_inputs)) {
    planned.push_back({.inputs = *trial.suspect_inputs});
  }
  using enum Oddness;
  constexpr Oddness kOrder[] = {kPositive, kSigned, kSpecial, kExtreme, kSpecial, kSigned};
  Dice dice(trial.seed);
  InputDrawer drawer(module);
  for (int i = 0; i < trial.runs; ++i) {
    const Oddness oddness = kOrder[i % std::size(kOrder)];
    std::optional<Values> inputs = drawer.Draw(oddness, dice);
    if (inputs)
      planned.push_back({.inputs = *std::move(inputs),
                         .is_extreme = oddness == kExtreme,
                         .is_special = oddness == kSpecial});
    if (module.main().num_arguments() == 0) break;
  }
  if (planned.empty()) return absl::FailedPreconditionError("no inputs that fit it were found");

  TENON_ASSIGN_OR_RETURN(const auto program, LoadOriginal(module, executor));
  std::vector<Run> runs;
  absl::Status refusal;
  for (Run& run : planned) {
    absl::StatusOr<Values> outputs = program->Run(run.inputs);
    if (outputs.ok() && LeavesATensorOut(module.main(), *outputs)) {
      refusal = absl::FailedPreconditionError("the executor gives no value for an output");
      continue;
    }
    if (outputs.ok() && HasHugeTensor(*outputs)) {
      refusal = absl::FailedPreconditionError("its results are too large");
      break;
    }
    if (outputs.ok()) {
      run.outputs = *std::move(outputs);
      runs.push_back(std::move(run));
      continue;
    }
    refusal = outputs.status();
    // Kernels decline by the values, and a runtime by the types.
    if (&executor == &executor_ && (BlamesExecutor(refusal) || absl::IsAborted(refusal))) break;
  }
  if (runs.empty()) return refusal;
  return runs;
}

absl::StatusOr<std::optional<Finding>> Judge::CompareRuns(const Module& before,
                                                          const Optimized& result,
                                                          const std::vector<Run>& runs,
                                                          Executor& executor, bool is_exact) {
  const auto after = Parse(context_, result.text, "<result>");
  if (!result.fault.empty() || !after.ok()) {
    // A conversion may lay bare that a node was never valid.
    const auto is_open = [&](const Run& run) {
      return Excuses(FindOpenResult(before, executor, run.inputs));
    };
    if (result.passes.contains("convert-opset") && std::ranges::all_of(runs, is_open)) {
      return std::nullopt;
    }
    return Finding{
        .kind = Finding::Kind::kInvalidResult,
        .description = result.fault.empty() ? std::string(after.status().message()) : result.fault};
  }
  const bool is_converted = before.main().opset("") != (*after)->main().opset("");
  // The user asked for other operators, which have kernels of their own. So they may round
  // otherwise, and need not copy the executor where the standard gives no answer.
  const bool is_lowered = is_converted || result.rules.contains("expand");
  Rewritten graphs = {before, **after,
                      is_exact && !is_lowered ? tolerance_ : tolerance_.value_or(Tolerance())};
  if (result.loss) graphs.tolerance = Tolerance{.loss = result.loss};
  const absl::StatusOr<std::unique_ptr<Program>> program =
      result.loss ? LoadConverting(executor, **after) : executor.Load(**after);
  if (!program.ok() && HidesAMisfit(before, executor, program.status())) {
    disagreements_.emplace("the executor refuses the original too, once it has folded constants",
                           program.status().message());
    return std::nullopt;
  }
  absl::Status lack;
  bool has_run = false;
  for (const Run& run : runs) {
    // Where rounding may change, so may the point at which a huge number overflows.
    if (run.is_extreme && graphs.tolerance && HasFloats(run.inputs)) continue;
    // A bound on a loss is for numbers of an ordinary size.
    if (result.loss && (run.is_extreme || run.is_special)) continue;
    absl::StatusOr<Values> outputs = program.ok() ? (*program)->Run(run.inputs) : program.status();
    // An earlier variant may have damaged the process that crashed.
    if (program.ok() && absl::IsAborted(outputs.status())) outputs = (*program)->Run(run.inputs);
    if (is_lowered && TrustedAxisNames(outputs.status(), before.main(), run.inputs)) {
      disagreements_.emplace("the executor takes axes of one name to have one size",
                             outputs.status().message());
      outputs = LoadAndRun(executor, *WithAxesNamedApart(**after), run.inputs);
    }
    if (is_lowered && TripsOnOwnCasts(outputs.status())) {
      disagreements_.emplace("the executor fails in the casts that it adds for float16",
                             outputs.status().message());
      outputs = LoadAndRun(*MakeKernelExecutor({}, &executor), **after, run.inputs);
    }
    if (GaveUp(outputs.status())) return outputs.status();
    // The user chose the opset, and no executor has every kernel at each.
    if ((is_converted || result.loss) && LacksKernel(outputs.status())) {
      lack = outputs.status();
      continue;
    }
    has_run = true;
    std::string text = outputs.ok()
                           ? ProveDifference(graphs, executor, run.inputs, run.outputs, *outputs)
                           : std::string(outputs.status().message());
    if (outputs.ok() && text.empty()) continue;
    if (outputs.ok() && Excuses(FindDisagreement(graphs, executor, run.inputs))) continue;
    if (outputs.ok() && graphs.tolerance &&
        Excuses(FindOwnNoise(graphs, executor, run.inputs, run.outputs, *outputs))) {
      continue;
    }
    if (is_lowered) {
      if (Excuses(FindOpenResult(before, executor, run.inputs))) continue;
      if (program.ok() && !outputs.ok() && HasEmptyTensor(run.inputs) &&
          (absl::IsAborted(outputs.status()) ||
           KernelsAgree(graphs, run.inputs, graphs.tolerance) == true)) {
        disagreements_.emplace("the executor fails on an empty tensor", text);
        continue;
      }
    } else if (program.ok() && KernelsAgree(graphs, run.inputs, graphs.tolerance) != false &&
               Excuses(FindUnstableResult(before, executor, run.inputs))) {
      continue;
    }
    return Finding{.kind = outputs.ok() ? Finding::Kind::kWrongResult : Finding::Kind::kDoesNotRun,
                   .description = std::move(text),
                   .inputs = run.inputs};
  }
  if (!has_run && !lack.ok()) return lack;
  return std::nullopt;
}

bool Judge::Excuses(const std::optional<Disagreement>& found) {
  if (found) disagreements_.emplace(found->what, found->example);
  return found.has_value();
}

void Judge::Compare(const Module& before, std::string_view text, const Optimized& result,
                    const Trial& trial, Executor& executor, Judgement& judgement) {
  const absl::StatusOr<std::vector<Run>> runs = RunOriginal(before, trial, executor);
  if (!runs.ok()) {
    if (judgement.obstacle.empty()) judgement.obstacle = runs.status().message();
    return;
  }
  const auto judge = [&](const Optimized& optimized, bool is_exact) {
    auto finding = CompareRuns(before, optimized, *runs, executor, is_exact);
    judgement.was_compared |= finding.ok();
    if (!finding.ok()) judgement.obstacle = finding.status().message();
    if (!finding.ok() || !*finding) return false;
    judgement.finding = *std::move(finding);
    judgement.rules = optimized.rules;
    judgement.passes = optimized.passes;
    return true;
  };
  if (result.is_only_converted) {
    judge(result, /*is_exact=*/false);
    return;
  }
  // What the passes do when no inexact rewrite is allowed must keep every bit.
  const absl::StatusOr<Optimized> exact = passes_.Run(text, trial.origin, /*exact=*/true);
  if (!exact.ok()) {
    judgement = JudgeLostRun(exact.status(), trial);
    return;
  }
  const bool is_exact = exact->text == result.text;
  if (!judge(result, is_exact) && !is_exact && exact->has_changed()) judge(*exact, true);
}

Judgement Judge::Try(std::string_view text, const Trial& trial) {
  const absl::StatusOr<Optimized> result = passes_.Run(text, trial.origin, /*exact=*/false);
  if (!result.ok()) return JudgeLostRun(result.status(), trial);
  Judgement judgement = {.rules = result->rules, .passes = result->passes};
  const auto fired = [&](const std::string& name) {
    return result->rules.contains(name) || result->passes.contains(name);
  };
  const bool is_wanted =
      trial.wanted.empty() ? result->has_changed() : std::ranges::any_of(trial.wanted, fired);
  if (!is_wanted && result->fault.empty()) {
    judgement.is_near_miss = result->was_valid;
    return judgement;
  }
  const std::unique_ptr<Module> before = ReadVariant(context_, text).value();
  Compare(*before, text, *result, trial, executor_, judgement);
  if (judgement.was_compared) return judgement;
  // Tenon's kernels know the opsets that the executor does not.
  const auto after = Parse(context_, result->text, "<result>");
  if (after.ok() && (*after)->main().opset("") != before->main().opset("")) {
    Compare(*before, text, *result, trial, *kernels_, judgement);
  }
  return judgement;
}

}  // namespace tenon::debug::explore

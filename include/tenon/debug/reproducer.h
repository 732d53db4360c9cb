#pragma once

#include <absl/status/statusor.h>

#include <optional>
#include <string>
#include <vector>

#include "tenon/debug/compare.h"
#include "tenon/debug/executor.h"
#include "tenon/pass/pass_manager.h"
#include "tenon/rewrite/rewriter.h"

namespace tenon::debug {

/// How to make a failure happen again, given the graph before the failing pass.
struct Reproducer {
  /// The pipeline, as text.
  std::string passes;
  /// As in RunOptions.
  VerifyMode verify = VerifyMode::kChanged;
  std::vector<std::string> skip;
  /// To lend to the run.
  FoldBudget fold_budget;
  /// Set for a numeric failure: the inputs that showed it.
  std::optional<Values> check_inputs;
  /// For comparing on those inputs.
  Tolerance tolerance;
  /// The plugins that were loaded, for the reader's information. Never load one on a file's word.
  std::vector<std::string> plugins;
  /// As in RunOptions.
  bool exact = false;
  std::optional<double> pass_timeout;
  /// As in OptimizeOptions.
  bool must_be_writable = false;
  /// The files that declared operators, which must be given again before the module is read.
  /// PrintReproducer takes them from the module's context.
  std::vector<std::string> declarations;
};

/// `.tir` text of the module, with the reproducer as an annotation.
std::string PrintReproducer(const Module& module, const Reproducer& reproducer);

/// Takes the reproducer out of a module that was parsed from such text; nothing if it has none.
absl::StatusOr<std::optional<Reproducer>> TakeReproducer(Module& module);

}  // namespace tenon::debug

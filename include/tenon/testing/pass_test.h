#pragma once

// Tests of passes as text: a graph, a pipeline and the expected result in one file.
// docs/extend/testing.md has the format.

#include <absl/status/statusor.h>

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "tenon/ir/context.h"

namespace tenon {

/// What became of one case of a test file.
struct PassTestCase {
  /// What follows `===`, and the number of that line.
  std::string name;
  int line = 0;
  /// Why the case could not run; no expectation makes it pass. Empty if it ran.
  std::string error;
  /// The text after `---`, and what the passes gave.
  std::string expected;
  std::string actual;
  /// The notes on the rules to explain. They are no part of `actual`.
  std::string explanation;

  /// Whether it ran and gave what it should.
  bool passed() const { return error.empty() && expected == actual; }
};

/// What became of a test file.
struct PassTestResult {
  /// Those that were chosen, in order.
  std::vector<PassTestCase> cases;
  /// The file, with the actual result of each case that ran as its expectation.
  std::string updated_text;
};

/// Runs those cases in `text` whose names contain `only`, with the passes that `context` knows.
/// Fails if the text is no test file. `explain` is as RunOptions::explain.
absl::StatusOr<PassTestResult> RunPassTests(Context& context, std::string_view text,
                                            std::string_view file_name, std::string_view only = "",
                                            const std::vector<std::string>& explain = {});

/// How RunPassTestFiles runs.
struct PassTestOptions {
  /// Runs only the cases whose names contain this.
  std::string only;
  /// Writes each actual result into its file as the expectation, instead of failing.
  bool update = false;
  /// Gets the lines that `tenon test` prints: each case that failed or was updated, then the
  /// counts.
  std::function<void(std::string_view)> log;
  /// Rules for which the log says, for each case, why they did not fire.
  std::vector<std::string> explain;
};

/// Runs test files, and those that end in `.tir` below folders. If cases fail, the error has the
/// code kAborted and shows each of them. Finding no case is an error too.
///
///     REQUIRE(RunPassTestFiles(context, {"tests/passes"}) == absl::OkStatus());
absl::Status RunPassTestFiles(Context& context, const std::vector<std::string>& paths,
                              const PassTestOptions& options = {});

/// What one case gives to the passes.
struct PassTestInput {
  /// Where its `===` is, and what follows that.
  std::string file;
  int line = 0;
  std::string name;
  /// Its settings, or else those of the file.
  std::string passes;
  std::vector<std::string> skip;
  /// The module as `.tir`, and the number of its first line.
  std::string text;
  int text_line = 1;
};

/// The cases in `text` whose names contain `only`, without running them.
absl::StatusOr<std::vector<PassTestInput>> ReadPassTests(std::string_view text,
                                                         std::string_view file_name,
                                                         std::string_view only = "");
/// The same for the files that RunPassTestFiles would run.
absl::StatusOr<std::vector<PassTestInput>> ReadPassTestFiles(const std::vector<std::string>& paths,
                                                             std::string_view only = "");

}  // namespace tenon

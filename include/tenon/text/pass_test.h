#pragma once

// Tests of passes as text: a graph, a pipeline and the expected result in one file. docs/testing.md
// has the format.

#include <absl/status/statusor.h>

#include <string>
#include <string_view>
#include <vector>

#include "tenon/ir/context.h"

namespace tenon {

/// What became of one case of a test file.
struct PassTestCase {
  std::string name;
  int line = 0;
  /// Why the case could not run; no expectation makes it pass. Empty if it ran.
  std::string error;
  std::string expected;
  std::string actual;

  bool passed() const { return error.empty() && expected == actual; }
};

struct PassTestResult {
  std::vector<PassTestCase> cases;
  /// The file, with the actual result of each case that ran as its expectation.
  std::string updated_text;
};

/// Runs those cases in `text` whose names contain `only`, with the passes that `context` knows.
/// Fails if the text is no test file.
absl::StatusOr<PassTestResult> RunPassTests(Context& context, std::string_view text,
                                            std::string_view file_name, std::string_view only = "");

}  // namespace tenon

#pragma once

// Runs the passes in a process of their own, so that a crash or a hang is a finding like any other.

#include <absl/status/statusor.h>

#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "lib/debug/worker.h"
#include "tenon/pass/pass.h"
#include "tenon/testing/pass_test.h"

namespace tenon::debug::explore {

using Names = std::set<std::string>;

struct Optimized {
  // Whether the graph that the passes got verifies.
  bool was_valid = false;
  // The module afterwards, as text.
  std::string text;
  // The rules that fired, and the passes without rules that changed the graph.
  Names rules;
  Names passes;
  // Set if a pass failed, or a rule was undone for its invalid result.
  std::string fault;
  // No pass changed it but by converting the opset, which is the same under `exact`.
  bool is_only_converted = false;
  // What the passes that changed it may lose together.
  std::optional<AccuracyLoss> loss;

  bool has_changed() const { return !rules.empty() || !passes.empty(); }
};

class PassRunner {
 public:
  explicit PassRunner(Context& context) : context_(context) {}

  // With the settings of `origin`. Nothing has changed if the text is invalid or a pass refuses it.
  // The errors are those of Worker::Talk.
  absl::StatusOr<Optimized> Run(std::string_view text, const PassTestInput& origin, bool exact);

 private:
  Context& context_;
  std::unique_ptr<Worker> worker_;
};

}  // namespace tenon::debug::explore

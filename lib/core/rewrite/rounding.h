#pragma once

#include "lib/core/pass/pass_run.h"
#include "tenon/ir/journal.h"

namespace tenon::detail {

// Says where an inexact rewrite cannot change a model's answer. It follows the module's edits.
class Rounding;

std::shared_ptr<Rounding> MakeRounding(const Module& module);
// Whether the model's answer stays if the node's results deviate so.
bool Tolerates(Rounding& rounding, const Node& node, Deviation deviation);

// Answers for the rewriter. The analyses are made at the first question, and last for the pass.
class RoundingGate {
 public:
  explicit RoundingGate(PassRun& run) : run_(run) {}

  bool Allows(const Node& node, Deviation deviation);

 private:
  PassRun& run_;
};

}  // namespace tenon::detail

#pragma once

// A graph may verify and yet be refused as a file: for two ports of one name, or a type that only
// inference from scratch finds. So what other code than Tenon's has edited is read back before it
// is written. Tenon's own passes are tested for that instead.

#include <optional>
#include <string>
#include <vector>

#include "lib/core/ir/whole_savepoint.h"
#include "tenon/driver/model.h"

namespace tenon::driver {

// Passes, rules and operators.
size_t CountRegistered(const Registry& registry);
// All that is registered now is Tenon's own.
void MarkAsStock(Registry& registry);
// Whether the pipeline can run nothing else.
bool IsStock(const Pipeline& pipeline, Context& context);

bool IsTrusted(const Model& model);

// Keeps the way back through the passes of a run.
class PassSteps {
 public:
  struct Fault {
    PipelineStep step;
    Diagnostic error;
  };

  explicit PassSteps(Module& module) : start_(module) {}

  RunOptions Attach(RunOptions options);
  // Undoes passes until the module reads back, and gives the last that it undid. Nothing if it
  // never does. `refusal` is why it does not now.
  std::optional<Fault> UndoUntilWritable(absl::Status refusal);
  void UndoAll() { start_.Rollback(); }

 private:
  struct Step {
    PipelineStep step;
    std::string name;
    size_t edits_before = 0;
  };

  detail::WholeSavepoint start_;
  std::vector<Step> steps_;
};

}  // namespace tenon::driver

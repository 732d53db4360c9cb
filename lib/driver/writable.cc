#include "lib/driver/writable.h"

#include <absl/strings/str_cat.h>

#include <algorithm>

#include "lib/core/pass/failure.h"
#include "lib/core/pass/shared_table.h"
#include "lib/onnx/io/read_back.h"
#include "tenon/driver/messages.h"
#include "tenon/rewrite/rule.h"

namespace tenon::driver {
namespace {

struct StockCount {
  size_t registered = 0;
};

bool HasOnlyRegistered(const Pipeline& pipeline, const Registry& registry) {
  return std::ranges::all_of(pipeline, [&](const PipelineStep& step) {
    return step.pass != nullptr ? registry.FindPass(step.pass->name) == step.pass
                                : HasOnlyRegistered(step.repeated, registry);
  });
}

}  // namespace

size_t CountRegistered(const Registry& registry) {
  const detail::RegistryState& state = detail::Access::state(registry);
  size_t count = state.passes.size() + state.operators.size() + state.resolvers.size();
  for (const auto& [name, group] : state.rule_groups) count += group.rules->rules().size();
  return count;
}

void MarkAsStock(Registry& registry) {
  registry.shared<StockCount>().registered = CountRegistered(registry);
}

bool IsStock(const Pipeline& pipeline, Context& context) {
  const Registry& registry = context.registry();
  const auto* stock = detail::FindShared<StockCount>(registry);
  return stock != nullptr && stock->registered == CountRegistered(registry) &&
         HasOnlyRegistered(pipeline, registry);
}

bool IsTrusted(const Model& model) { return model.revision_trusted == model.module->revision(); }

RunOptions PassSteps::Attach(RunOptions options) {
  options.before_pass = [this, earlier = options.before_pass](const PassEvent& event) {
    if (earlier) earlier(event);
    // Those changed nothing, or were undone.
    const size_t edits = start_.edits().size();
    while (!steps_.empty() && steps_.back().edits_before >= edits) steps_.pop_back();
    steps_.push_back({event.step, NamePass(event), edits});
  };
  return options;
}

std::optional<PassSteps::Fault> PassSteps::UndoUntilWritable(absl::Status refusal) {
  for (; !steps_.empty(); steps_.pop_back()) {
    const auto& [step, name, edits_before] = steps_.back();
    if (start_.edits().size() <= edits_before) continue;
    const Caller last = start_.edits().back().where();
    start_.Savepoint::Rollback(edits_before);
    if (absl::Status earlier = onnx::CheckReadsBack(start_.module()); !earlier.ok()) {
      refusal = std::move(earlier);
      continue;
    }
    const Diagnostic why = ToDiagnostic(refusal);
    return Fault{
        step,
        {.title = name + " left a graph that cannot be saved",
         .code = "unwritable",
         .message = why.title,
         .snippet = why.snippet,
         .notes = {absl::StrCat("its last edit was at ", last.file_name(), ":", last.line())},
         .pass = step.pass->name,
         .cpp_file = last.file_name(),
         .cpp_line = static_cast<int>(last.line())}};
  }
  return std::nullopt;
}

}  // namespace tenon::driver

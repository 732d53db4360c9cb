#include "lib/debug/explore/pass_runner.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <bit>

#include "lib/core/support/status_macros.h"
#include "lib/debug/explore/variant.h"
#include "lib/debug/lossy.h"
#include "tenon/pass/pass_manager.h"
#include "tenon/text/text.h"
#include "tenon/verify/verifier.h"

namespace tenon::debug::explore {
namespace {

// A variant takes milliseconds.
constexpr double kSecondsForPasses = 20;

Optimized ApplyPasses(Module& module, std::string_view passes, RunOptions options) {
  const PrintOptions style = {.locations = false, .types = false};
  Optimized result;
  std::string latest = Print(module, style);
  // Refining types is an edit too, and no rewrite.
  options.after_pass = [&](const PassEvent& event) {
    if (event.edits.empty()) return;
    std::string text = Print(event.module, style);
    if (text != latest) result.passes.insert(event.step.pass->name);
    latest = std::move(text);
    if (event.loss) result.loss = result.loss ? Compound(*result.loss, *event.loss) : event.loss;
  };
  // A rewrite is rightly undone where it lays bare an invalid node, which only a block can spare.
  const bool runs_every_node = std::ranges::all_of(
      Operations(module.main()), [](const Node* node) { return node->num_blocks() == 0; });
  const RunResult run = RunPasses(module, passes, options);
  if (run.outcome == RunOutcome::kInvalidInput) return {};
  result.is_only_converted = result.passes == Names{"convert-opset"};
  for (const PassStatistics& pass : run.statistics) {
    for (const auto& [name, rule] : pass.rules) {
      if (rule.rewrites == 0) continue;
      result.rules.insert(name);
      result.passes.erase(pass.name);
    }
  }
  const auto fault = std::ranges::find_if(run.diagnostics, [&](const Diagnostic& diagnostic) {
    const bool is_undone = diagnostic.code == "rule-undone" || diagnostic.code == "run-undone";
    return diagnostic.severity == Severity::kError || (is_undone && runs_every_node);
  });
  if (fault != run.diagnostics.end()) {
    return {.rules = fault->rule.empty() ? Names() : Names{fault->rule},
            .passes = {fault->pass},
            .fault = absl::StrCat(fault->title, "\n", fault->message)};
  }
  if (result.has_changed()) result.text = Print(module, {.locations = false});
  return result;
}

template <class Texts>
void WriteTexts(Channel& channel, const Texts& texts) {
  channel.WriteNumber(std::ssize(texts));
  for (const std::string& text : texts) channel.WriteText(text);
}

template <class Texts>
Texts ReadTexts(Channel& channel) {
  Texts texts;
  for (int64_t left = channel.ReadNumber(); left > 0; --left) {
    texts.insert(texts.end(), channel.ReadText());
  }
  return texts;
}

void WriteLoss(Channel& channel, const std::optional<AccuracyLoss>& loss) {
  channel.WriteNumber(loss ? 1 : 0);
  if (!loss) return;
  for (const std::optional<double>& bound : {loss->min_snr_db, loss->max_cosine_distance}) {
    channel.WriteNumber(bound ? 1 : 0);
    if (bound) channel.WriteNumber(std::bit_cast<int64_t>(*bound));
  }
}

std::optional<AccuracyLoss> ReadLoss(Channel& channel) {
  if (channel.ReadNumber() == 0) return std::nullopt;
  AccuracyLoss loss;
  for (std::optional<double>* bound : {&loss.min_snr_db, &loss.max_cosine_distance}) {
    if (channel.ReadNumber() != 0) *bound = std::bit_cast<double>(channel.ReadNumber());
  }
  return loss;
}

void ServePasses(Context& context, Channel& channel) {
  for (;; channel.Flush()) {
    const auto module = ReadVariant(context, channel.ReadText());
    const std::string passes = channel.ReadText();
    RunOptions options = {.verify = VerifyMode::kFull};
    options.skip = ReadTexts<std::vector<std::string>>(channel);
    options.exact = channel.ReadNumber() != 0;
    const bool is_valid = module.ok() && Verify(**module).empty();
    const Optimized result =
        is_valid ? ApplyPasses(**module, passes, std::move(options)) : Optimized();
    channel.WriteNumber(is_valid ? 1 : 0);
    channel.WriteText(result.text);
    WriteTexts(channel, result.rules);
    WriteTexts(channel, result.passes);
    channel.WriteText(result.fault);
    channel.WriteNumber(result.is_only_converted ? 1 : 0);
    WriteLoss(channel, result.loss);
  }
}

}  // namespace

absl::StatusOr<Optimized> PassRunner::Run(std::string_view text, const PassTestInput& origin,
                                          bool exact) {
  if (worker_ == nullptr) {
    TENON_ASSIGN_OR_RETURN(
        worker_, Worker::Start([this](Channel& channel) { ServePasses(context_, channel); }));
  }
  Optimized result;
  absl::Status status = worker_->Talk({kSecondsForPasses}, [&](Channel& channel) {
    channel.WriteText(text);
    channel.WriteText(origin.passes);
    WriteTexts(channel, origin.skip);
    channel.WriteNumber(exact ? 1 : 0);
    channel.Flush();
    result.was_valid = channel.ReadNumber() != 0;
    result.text = channel.ReadText();
    result.rules = ReadTexts<Names>(channel);
    result.passes = ReadTexts<Names>(channel);
    result.fault = channel.ReadText();
    result.is_only_converted = channel.ReadNumber() != 0;
    result.loss = ReadLoss(channel);
  });
  if (status.ok()) return result;
  worker_ = nullptr;
  return status;
}

}  // namespace tenon::debug::explore

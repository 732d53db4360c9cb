#include <absl/strings/str_cat.h>

#include <algorithm>

#include "lib/core/ir/editor.h"
#include "lib/core/pass/pass_run.h"
#include "lib/core/support/parallel.h"
#include "tenon/pass/pass.h"
#include "tenon/verify/verifier.h"

namespace tenon {
namespace {

Diagnostic About(const Node& node, Severity severity, std::string_view code, std::string message) {
  Diagnostic diagnostic =
      Describe({.invariant = std::string(code), .node = &node}, std::move(message));
  diagnostic.severity = severity;
  return diagnostic;
}

}  // namespace

void detail::PipelineRun::Report(Diagnostic diagnostic) {
  // A node's text changes as its types become known, so only its outputs' names tell it from
  // others.
  const std::string_view snippet = diagnostic.snippet;
  const std::string key =
      absl::StrCat(diagnostic.code, "\n", diagnostic.title, "\n", diagnostic.message, "\n",
                   diagnostic.location, "\n", snippet.substr(0, snippet.find_first_of(":=")));
  if (diagnostic.severity == Severity::kError || reported.insert(key).second) {
    result.diagnostics.push_back(std::move(diagnostic));
  }
}

Module& PassContext::module() const { return run_->pipeline.module; }

bool PassContext::is_idle() const { return run_->is_idle; }

const Attribute& PassContext::option(std::string_view name, Caller at) const {
  for (const auto& [given, value] : run_->step.options) {
    if (given == name) return value;
  }
  for (const PassOption& declared : run_->step.pass->options) {
    if (declared.name == name) return declared.default_value;
  }
  throw IrError(absl::StrCat("the pass declares no option '", name, "'"), at);
}

void PassContext::Warn(const Node& node, std::string_view code, std::string message) {
  Report(About(node, Severity::kWarning, code, std::move(message)));
}

void PassContext::Remark(const Node& node, std::string_view code, std::string message) {
  Report(About(node, Severity::kNote, code, std::move(message)));
}

void PassContext::Report(Diagnostic diagnostic) {
  if (diagnostic.pass.empty()) diagnostic.pass = run_->step.pass->name;
  run_->pipeline.Report(std::move(diagnostic));
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): by value, like Warn and Remark
absl::Status PassContext::Refuse(std::string message) {
  run_->refused = true;
  return absl::UnimplementedError(message);
}

void PassContext::DeclareLoss(AccuracyLoss bound) { run_->statistics.loss = bound; }

void PassContext::CheckCancelled() const { detail::Editor::State(module()).cancellation.Check(); }

void PassContext::Count(std::string_view counter, int64_t amount) {
  detail::EntryFor(run_->statistics.counters, counter) += amount;
}

int PassContext::threads() const {
  const int allowed = run_->pipeline.options.threads;
  return allowed == 0 ? CountCores() : std::max(allowed, 1);
}

bool PassContext::MayRewrite(std::string_view rule) const {
  const detail::PipelineRun& pipeline = run_->pipeline;
  const std::optional<int64_t> limit = pipeline.options.rewrite_limit;
  return (!limit || pipeline.rewrites < *limit) &&
         (pipeline.skipped.empty() || !pipeline.skipped.contains(rule));
}

void PassContext::DidRewrite(std::string_view rule) {
  RuleStatistics* entry = nullptr;
  run_->CountRewrite(rule, entry);
}

void* PassContext::FindHost(const std::type_info& key) const {
  for (const auto& [type, object] : run_->pipeline.options.host_objects) {
    if (*type == key) return object;
  }
  return nullptr;
}

std::shared_ptr<void>& PassContext::SharedSlot(const std::type_info& key) const {
  // Hashing a type reads all of its name, and rules ask at each rewrite.
  auto& [latest_key, latest_slot] = run_->latest_shared;
  if (latest_key != &key) latest_slot = &run_->pipeline.shared[key];
  latest_key = &key;
  return *latest_slot;
}

}  // namespace tenon

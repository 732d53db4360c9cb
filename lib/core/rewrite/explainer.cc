#include "lib/core/rewrite/explainer.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>

#include <algorithm>

#include "lib/core/rewrite/matcher.h"
#include "tenon/text/text.h"
#include "tenon/verify/verifier.h"

namespace tenon {
namespace {

// More than any pattern has parts.
constexpr int kWholePattern = 1 << 20;
constexpr std::string_view kTooManyUsers =
    "a value has too many users to try them all, so only the nearest were";

int NearnessAt(Explainer::Stage stage) { return kWholePattern + static_cast<int>(stage); }

std::string LineNote(std::string_view what, Caller where) {
  return where.line() == 0 ? "" : absl::StrCat(what, " ", where.file_name(), ":", where.line());
}

}  // namespace

Explainer::Explainer(PassContext& pass, size_t num_nodes)
    : explanations_(pass.shared<detail::Explanations>()),
      pass_name_(detail::Access::run(pass).step.pass->name),
      search_(num_nodes) {
  for (const std::string& name : detail::Access::run(pass).pipeline.options.explain) {
    asked_.push_back(detail::ExplainedRule(name, pass.context().registry()));
  }
}

bool Explainer::IsAsked(std::string_view rule) const {
  return std::ranges::count(asked_, rule) > 0;
}

void Explainer::Offer(const Rule& rule) {
  explanations_.rule_names.insert(rule.name);
  if (!IsAsked(rule.name)) return;
  explanations_.by_rule[rule.name].roots.insert(SpellRoot(PartOf(rule.pattern)));
}

void Explainer::Examine(const Rule& rule, Node& root, std::string_view obstacle) {
  if (!IsAsked(rule.name)) return;
  root_id_ = root.id();
  Attempt& attempt = attempts_.emplace_back(Attempt{.rule = &rule});
  Diagnostic& note = attempt.miss.note;
  note = Describe({.invariant = "near-miss", .node = &root}, "");
  note.severity = Severity::kNote;
  note.pass = pass_name_;
  note.rule = rule.name;
  attempt.is_open = true;
  if (!obstacle.empty()) return Close(rule, 0, "is not tried here", obstacle, "");

  const RuleScope scope(root.module(), rule.name, rule.where);
  const std::optional<Mismatch> mismatch = FindMismatch(rule.pattern, root, search_);
  if (!mismatch) return;
  if (search_.was_cut_short()) return CutShort(rule);
  Close(rule, mismatch->progress, "does not match here",
        absl::StrCat(mismatch->expected, ", but ", mismatch->found),
        LineNote("that is asked at", mismatch->where));
  attempt.miss.cause = mismatch->expected;
  if (const Node* node = mismatch->node; node != nullptr && node != &root && !node->is_boundary()) {
    const std::string text = Print(*node);
    const std::string_view line = std::string_view(text).substr(0, text.find('\n'));
    note.notes.insert(note.notes.begin(), absl::StrCat("at ", absl::StripAsciiWhitespace(line)));
  }
}

void Explainer::Close(const Rule& rule, int nearness, std::string_view title,
                      std::string_view reason, const std::string& line) {
  const auto attempt = std::ranges::find(attempts_, &rule, &Attempt::rule);
  if (attempt == attempts_.end() || (!attempt->is_open && attempt->miss.nearness >= nearness)) {
    return;
  }
  attempt->is_open = false;
  detail::NearMiss& miss = attempt->miss;
  miss.nearness = nearness;
  miss.cause = absl::StrCat(reason, line);
  miss.note.title = absl::StrCat("'", rule.name, "' ", title);
  miss.note.message = reason;
  miss.note.notes.clear();
  if (!line.empty()) miss.note.notes.push_back(line);
}

void Explainer::Refused(const Rule& rule, Stage stage, std::string_view reason) {
  const auto attempt = std::ranges::find(attempts_, &rule, &Attempt::rule);
  // The rewriter asks some things before it matches.
  if (attempt == attempts_.end() ||
      (stage == Stage::kMatched && !attempt->is_open && attempt->miss.nearness < kWholePattern)) {
    return;
  }
  Close(rule, NearnessAt(stage), "matches here, but the rewriter refuses it", reason, "");
}

void Explainer::Declined(const Rule& rule, const Replacement& replacement) {
  const std::string line = LineNote("it returns at", replacement.where());
  Close(rule, NearnessAt(Stage::kCalled), "matches here, but declines", replacement.reason(),
        line.empty() ? LineNote("it is registered at", rule.where) : line);
}

void Explainer::CutShort(const Rule& rule) {
  Close(rule, kWholePattern - 1, "gives up here", kTooManyUsers, "");
}

void Explainer::Fired(std::string_view rule, std::span<const Edit> edits) {
  std::erase_if(attempts_, [&](const Attempt& attempt) { return attempt.rule->name == rule; });
  for (const Attempt& attempt : attempts_) {
    if (!attempt.is_open) continue;
    Close(*attempt.rule, NearnessAt(Stage::kMatched), "matches here, but comes too late",
          absl::StrCat("'", rule, "' rewrites the node first"), "");
  }
  if (!IsAsked(rule)) return;
  detail::RuleExplanation& explanation = detail::EntryFor(explanations_.by_rule, rule);
  explanation.misses.erase(root_id_);
  for (const Edit& edit : edits) {
    if (edit.kind() == EditKind::kErase) explanation.misses.erase(edit.node().id());
    if (edit.kind() == EditKind::kCreate) explanation.own_nodes.insert(edit.node().id());
  }
}

void Explainer::Conclude() {
  // Of the entries that share a name, the nearest is written last.
  std::ranges::reverse(attempts_);
  std::ranges::stable_sort(attempts_, {}, [](const Attempt& one) { return one.miss.nearness; });
  for (Attempt& attempt : attempts_) {
    detail::RuleExplanation& explanation = explanations_.by_rule[attempt.rule->name];
    if (attempt.is_open || explanation.own_nodes.contains(root_id_)) continue;
    explanation.misses[root_id_] = std::move(attempt.miss);
  }
  attempts_.clear();
}

}  // namespace tenon

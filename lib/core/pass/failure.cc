#include "lib/core/pass/failure.h"

#include <absl/container/flat_hash_set.h>
#include <absl/strings/str_cat.h>

#include "lib/core/support/strings.h"
#include "tenon/verify/verifier.h"

namespace tenon {
namespace {

constexpr size_t kMaxReported = 20;

std::string Spell(Caller where) { return absl::StrCat(where.file_name(), ":", where.line()); }

void Accuse(Diagnostic& diagnostic, const PassEvent& event, const RuleTag* rule, Caller where,
            std::string_view what_happened) {
  diagnostic.pass = event.step.pass->name;
  diagnostic.cpp_file = where.file_name();
  diagnostic.cpp_line = static_cast<int>(where.line());
  diagnostic.notes.push_back(absl::StrCat(what_happened, " ", Spell(where)));
  if (rule == nullptr) return;
  diagnostic.rule = rule->name;
  const bool is_elsewhere = Spell(rule->where) != Spell(where);
  absl::StrAppend(&diagnostic.notes.back(), ", by the rule '", rule->name, "'",
                  is_elsewhere ? " of " + Spell(rule->where) : "");
}

}  // namespace

std::string NamePass(const PassEvent& event) {
  return absl::StrCat("pass '", event.step.pass->name, "' (", event.position, " of ", event.total,
                      ")");
}

std::vector<Diagnostic> DescribeAll(std::span<const Violation> violations,
                                    const std::string& title) {
  std::vector<Diagnostic> diagnostics;
  for (const Violation& violation : violations.first(std::min(violations.size(), kMaxReported))) {
    diagnostics.push_back(Describe(violation, title));
  }
  if (violations.size() > kMaxReported) {
    diagnostics.back().notes.push_back(
        absl::StrCat("not shown: ", Plural(violations.size() - kMaxReported, "more violation")));
  }
  return diagnostics;
}

std::vector<Diagnostic> BlameAll(std::span<const Violation> violations, const PassEvent& event) {
  std::vector<Diagnostic> diagnostics =
      DescribeAll(violations, NamePass(event) + " left the graph invalid");
  for (size_t i = 0; i < diagnostics.size(); ++i) {
    if (violations[i].invariant == "exception") {
      diagnostics[i].title = "a hook failed while verifying " + NamePass(event);
    }
    if (const Edit* edit = Blame(violations[i], event.edits)) {
      Accuse(diagnostics[i], event, edit->rule(), edit->where(), "last edited at");
    } else {
      Accuse(diagnostics[i], event, nullptr, event.step.pass->where,
             "the pass made no edit here; it is registered at");
    }
  }
  return diagnostics;
}

Diagnostic DescribeAbort(const PassEvent& event, std::string_view code, std::string message,
                         const RuleTag* rule, const Caller* where) {
  Diagnostic diagnostic{.title = NamePass(event) + " failed",
                        .code = std::string(code),
                        .message = std::move(message)};
  if (where != nullptr) {
    Accuse(diagnostic, event, rule, *where, "thrown at");
  } else if (rule != nullptr) {
    Accuse(diagnostic, event, rule, rule->where, "thrown at");
  }
  // An error that was thrown inside Tenon, or with no line at all, still points to the pass.
  if (diagnostic.cpp_file.empty()) {
    Accuse(diagnostic, event, nullptr, event.step.pass->where, "the pass is registered at");
  } else if (rule == nullptr && diagnostic.cpp_file != event.step.pass->where.file_name()) {
    diagnostic.notes.push_back("the pass is registered at " + Spell(event.step.pass->where));
  }
  if (!event.edits.empty()) {
    diagnostic.notes.push_back("its last edit was at " + Spell(event.edits.back().where()));
  }
  return diagnostic;
}

Diagnostic DescribeCancellation(const PassEvent& event, const RuleTag* rule,
                                std::optional<double> timeout) {
  Diagnostic diagnostic{
      .title = timeout ? absl::StrCat(NamePass(event), " did not end within ", *timeout, " s")
                       : NamePass(event) + " was cancelled",
      .code = timeout ? "timeout" : "cancelled"};
  if (event.edits.empty()) {
    Accuse(diagnostic, event, rule, event.step.pass->where, "it made no edit; it is registered at");
  } else {
    const Edit& last = event.edits.back();
    Accuse(diagnostic, event, rule != nullptr ? rule : last.rule(), last.where(),
           "its last edit was at");
  }
  return diagnostic;
}

void NoteWhatChangesMiss(std::span<Violation> violations, const Savepoint& start) {
  if (violations.empty()) return;
  absl::flat_hash_set<const Node*> found;
  for (const Violation& violation : VerifyChanges(start)) found.insert(violation.node);
  for (Violation& violation : violations) {
    if (found.contains(violation.node)) continue;
    violation.Note(
        absl::StrCat("verifying only what changed would have missed this, since a hook reads more "
                     "than hooks may",
                     violation.node->num_blocks() > 0 && !violation.node->def().hooks_read_blocks
                         ? "; if it reads the nodes in its blocks, set OpDef::hooks_read_blocks"
                         : ""));
  }
}

}  // namespace tenon

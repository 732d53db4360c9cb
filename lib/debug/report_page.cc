#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

#include <algorithm>
#include <map>

#include "lib/debug/html.h"
#include "lib/debug/report_state.h"

namespace tenon::debug {
namespace {

using State = detail::ReportState;

constexpr size_t kMaxDiagnostics = 50;
constexpr size_t kMaxLinesShownAtOnce = 12;

constexpr std::string_view kHead = R"(<!doctype html>
<html lang="en"><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<style>
:root { color-scheme: light dark; --ink: #1f2328; --soft: #59636e; --line: #d1d9e0; --page: #fff;
  --panel: #f6f8fa; --bar: #80aee8; --red: #b3202c; --red-tint: #ffebe9; --green: #116329;
  --green-tint: #dafbe1; --amber: #8a5c00; --amber-tint: #fff8c5; }
@media (prefers-color-scheme: dark) { :root { --ink: #e6edf3; --soft: #9198a1; --line: #3d444d;
  --page: #0d1117; --panel: #151b23; --bar: #2f62a8; --red: #ff7b72; --red-tint: #3a1519;
  --green: #56d364; --green-tint: #12261e; --amber: #e3b341; --amber-tint: #2e2410; } }
body { font: 15px/1.5 system-ui, sans-serif; color: var(--ink); background: var(--page);
  max-width: 1100px; margin: 28px auto; padding: 0 20px; }
h1 { font-size: 24px; margin: 0; overflow-wrap: anywhere; }
h2 { font-size: 17px; margin: 30px 0 10px; }
p { margin: 6px 0; } .soft, th { color: var(--soft); font-weight: 400; }
.status { font-weight: 600; padding: 2px 10px; margin-right: 8px; border-radius: 12px;
  color: var(--green); background: var(--green-tint); }
.status.failed { color: var(--red); background: var(--red-tint); }
pre, svg text { font: 12.5px/1.55 ui-monospace, Menlo, Consolas, "DejaVu Sans Mono", monospace; }
pre { margin: 8px 0; padding: 10px 14px; background: var(--panel); border-radius: 6px;
  white-space: pre-wrap; overflow-wrap: anywhere; }
pre.error { background: var(--red-tint); } pre.warning { background: var(--amber-tint); }
pre.diff { padding: 6px 0; } ins, del { display: block; padding: 0 14px 0 38px; text-indent: -24px;
  text-decoration: none; } ins { background: var(--green-tint); } del { background: var(--red-tint); }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums; }
td, th { padding: 4px 10px; border-bottom: 1px solid var(--line); text-align: left; }
.n { text-align: right; white-space: nowrap; } td.bar { width: 22%; }
.bar div { height: 8px; border-radius: 4px; background: var(--bar); }
tr.idle { color: var(--soft); } tr.failed { background: var(--red-tint); } a { color: inherit; }
h3 { font-size: 15px; margin: 16px 0 4px; } summary { cursor: pointer; padding: 2px 0; }
.minus { color: var(--red); } .plus { color: var(--green); }
svg { display: block; max-width: 100%; margin: 0 auto; } marker { fill: var(--soft); }
.edge { fill: none; stroke: var(--soft); stroke-width: 1.3; }
.node rect { fill: var(--panel); stroke: var(--line); } .node text { fill: var(--soft); font-size: 11px; }
.node .op { fill: var(--ink); font-size: 13px; font-weight: 700; }
.node .tag { text-anchor: end; font-weight: 700; }
.culprit rect { fill: var(--red-tint); stroke: var(--red); stroke-width: 2; }
.fault rect { fill: var(--amber-tint); stroke: var(--amber); stroke-width: 2; }
.culprit .tag { fill: var(--red); } .fault .tag { fill: var(--amber); }
</style>
)";

std::string Number(std::string_view text) { return absl::StrCat("<td class=n>", text); }
std::string Number(int64_t number) { return Number(absl::StrCat(number)); }
std::string Change(int64_t change) {
  return Number(change != 0 ? absl::StrFormat("%+d", change) : "");
}

std::string Bar(double part, double whole) {
  return absl::StrFormat("<td class=bar><div style=\"width:%.1f%%\"></div>",
                         whole > 0 ? 100 * part / whole : 0);
}

class Page {
 public:
  Page(const State& state, const RunResult& result) : state_(state), result_(result) {
    for (const Diagnostic& diagnostic : result.diagnostics) {
      if (diagnostic.severity == Severity::kError && error_ == nullptr) error_ = &diagnostic;
    }
  }

  std::string Write() && {
    const std::string title = EscapeHtml(state_.title);
    Add(kHead, "<title>", title, " - Tenon report</title>\n<h1>", title, "</h1>\n<p>");
    if (result_.ok()) {
      Add("<span class=status>Done</span>", state_.first.operators, " operators before, ",
          state_.last.operators, " after");
    } else {
      Add("<span class=\"status failed\">Failed</span>", EscapeHtml(error_ ? error_->title : ""));
    }
    WriteDiagnostics("What went wrong", true);
    if (!state_.drawing.empty()) Add("<h2>Around the fault</h2>\n", state_.drawing, "\n");
    WriteDiagnostics("Warnings and notes", false);
    WritePasses();
    WriteChanges();
    WriteCounters("Declined folds", true);
    WriteCounters("Other counters", false);
    WriteOperators();
    return std::move(out_);
  }

 private:
  template <class... Parts>
  void Add(const Parts&... parts) {
    absl::StrAppend(&out_, parts...);
  }

  void WriteDiagnostics(std::string_view heading, bool errors) {
    size_t count = 0;
    for (const Diagnostic& diagnostic : result_.diagnostics) {
      if ((diagnostic.severity == Severity::kError) != errors || ++count > kMaxDiagnostics)
        continue;
      if (count == 1) Add("<h2>", heading, "</h2>\n");
      const bool is_warning = diagnostic.severity == Severity::kWarning;
      Add("<pre class=",
          errors       ? "error"
          : is_warning ? "warning"
                       : "note",
          ">", EscapeHtml(Format(diagnostic), /*keep_newlines=*/true), "</pre>\n");
    }
    if (count > kMaxDiagnostics) Add("<p class=soft>", count - kMaxDiagnostics, " more\n");
  }

  // A pass that changed the results looked fine when it ran.
  bool IsAtFault(const PassRecord& pass) const {
    if (pass.failed || error_ == nullptr || error_->code != "numeric-mismatch") return pass.failed;
    return pass.name == error_->pass &&
           std::ranges::count(pass.changes, error_->rule, &RuleChanges::rule) > 0;
  }

  void WritePasses() {
    if (state_.passes.empty()) return;
    const double slowest = std::ranges::max(state_.passes, {}, &PassRecord::seconds).seconds;
    int64_t most = state_.first.operators;
    for (const PassRecord& pass : state_.passes) most = std::max(most, pass.operators_after);
    Add("<h2>Passes</h2>\n<table><tr><th class=n>#<th>Pass<th class=n>Operators<th class=n>Change"
        "<th><th class=n>Time<th>\n");
    for (size_t i = 0; i < state_.passes.size(); ++i) {
      const PassRecord& pass = state_.passes[i];
      const std::string name = EscapeHtml(pass.name);
      const bool is_idle = pass.changes.empty() && pass.relabelled == 0;
      Add(IsAtFault(pass) ? "<tr class=failed>"
          : is_idle       ? "<tr class=idle>"
                          : "<tr>",
          Number(static_cast<int64_t>(i + 1)), "<td>",
          is_idle ? name : absl::StrCat("<a href=#pass", i + 1, ">", name, "</a>"),
          pass.failed ? " (undone)" : "", Number(pass.operators_after),
          Change(pass.operators_after - pass.operators_before),
          Bar(static_cast<double>(pass.operators_after), static_cast<double>(most)),
          Number(absl::StrFormat("%.2f ms", pass.seconds * 1000)), Bar(pass.seconds, slowest),
          "\n");
    }
    Add("</table>\n");
  }

  void WriteDiff(const RuleChanges& changes, bool is_open) {
    Add(is_open ? "<details open>" : "<details>", "<summary>",
        changes.rule.empty() ? "The pass's own edits"
                             : "Rule <b>" + EscapeHtml(changes.rule) + "</b>",
        " <span class=minus>&minus;", changes.removed, "</span> <span class=plus>+", changes.added,
        "</span></summary><pre class=diff>");
    for (const std::string& line : changes.lines) {
      const std::string_view tag = line[0] == '-' ? "del>" : "ins>";
      Add("<", tag, EscapeHtml(line), "</", tag);
    }
    Add("</pre>");
    const int64_t left_out = changes.removed + changes.added - std::ssize(changes.lines);
    if (left_out > 0) Add("<p class=soft>", left_out, " more lines are not shown");
    Add("</details>\n");
  }

  void WriteChanges() {
    bool has_heading = false;
    for (size_t i = 0; i < state_.passes.size(); ++i) {
      const PassRecord& pass = state_.passes[i];
      if (pass.changes.empty() && pass.relabelled == 0) continue;
      if (!std::exchange(has_heading, true)) Add("<h2>What changed</h2>\n");
      Add("<h3 id=pass", i + 1, ">", i + 1, ". ", EscapeHtml(pass.name), "</h3>\n");
      for (const RuleChanges& changes : pass.changes) {
        WriteDiff(changes, IsAtFault(pass) && changes.lines.size() <= kMaxLinesShownAtOnce);
      }
      if (pass.relabelled > 0) {
        Add("<p class=soft>New types, names or annotations on ", Plural(pass.relabelled, "node"),
            "\n");
      }
    }
  }

  void WriteCounters(std::string_view heading, bool declined_folds) {
    std::map<std::string, int64_t> counters;
    for (const PassStatistics& pass : result_.statistics) {
      for (const auto& [name, count] : pass.counters) {
        if (absl::StrContains(name, "declined") == declined_folds) counters[name] += count;
      }
    }
    if (counters.empty()) return;
    Add("<h2>", heading, "</h2>\n<table>");
    for (const auto& [name, count] : counters)
      Add("<tr><td>", EscapeHtml(name), Number(count), "\n");
    Add("</table>\n");
  }

  void WriteOperators() {
    std::map<std::string, std::pair<int64_t, int64_t>> counts;
    for (const auto& [name, count] : state_.first.by_name) counts[name].first = count;
    for (const auto& [name, count] : state_.last.by_name) counts[name].second = count;
    Add("<h2>Operators</h2>\n<table><tr><th>Operator<th class=n>Before<th class=n>After"
        "<th class=n>Change\n");
    for (const auto& [name, count] : counts) {
      Add(count.first == count.second ? "<tr class=idle><td>" : "<tr><td>", EscapeHtml(name),
          Number(count.first), Number(count.second), Change(count.second - count.first), "\n");
    }
    Add("</table>\n");
  }

  const State& state_;
  const RunResult& result_;
  const Diagnostic* error_ = nullptr;
  std::string out_;
};

}  // namespace

std::string Report::ToHtml(const RunResult& result) const { return Page(*state_, result).Write(); }

}  // namespace tenon::debug

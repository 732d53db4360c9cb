#include "tenon/testing/pass_test.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <set>
#include <span>
#include <utility>

#include "lib/core/pass/activity_scope.h"
#include "lib/core/support/status_macros.h"
#include "tenon/pass/pass_manager.h"
#include "tenon/shape/inference.h"
#include "tenon/text/text.h"

namespace tenon {
namespace {

using Lines = std::span<const std::string_view>;

struct Settings {
  std::string passes;
  std::vector<std::string> skip;
  std::set<std::string> show;
};

std::string_view Trim(std::string_view text) { return absl::StripAsciiWhitespace(text); }
bool IsFiller(std::string_view line) { return Trim(line).empty() || Trim(line).starts_with("//"); }
bool StartsCase(std::string_view line) { return line.starts_with("==="); }

std::string JoinLines(Lines lines) {
  std::string text;
  for (const std::string_view line : lines) absl::StrAppend(&text, line, "\n");
  return text;
}

std::vector<std::string> SplitWords(std::string_view text) {
  return absl::StrSplit(text, absl::ByAnyChar(", "), absl::SkipEmpty());
}

// Takes settings, blank lines and comments off the front of `lines`.
absl::Status ConsumeSettings(Lines& lines, Settings& settings) {
  for (; !lines.empty(); lines = lines.subspan(1)) {
    std::string_view line = Trim(lines[0]);
    if (absl::ConsumePrefix(&line, "passes:")) {
      settings.passes = Trim(line);
    } else if (absl::ConsumePrefix(&line, "skip:")) {
      settings.skip = SplitWords(line);
    } else if (absl::ConsumePrefix(&line, "show:")) {
      settings.show.clear();
      for (const std::string& word : SplitWords(line)) {
        if (word != "types" && word != "locations" && word != "rules" && word != "counters") {
          return absl::InvalidArgumentError(
              absl::StrCat("'show:' takes types, locations, rules and counters, not '", word, "'"));
        }
        settings.show.insert(word);
      }
    } else if (!IsFiller(line)) {
      break;
    }
  }
  return absl::OkStatus();
}

// The diagnostic without what changes when the code of a pass moves.
std::string Stable(Diagnostic diagnostic) {
  diagnostic.snippet.clear();
  const std::string blamed = std::exchange(diagnostic.cpp_file, "");
  diagnostic.cpp_line = 0;
  std::erase_if(diagnostic.notes, [&](std::string_view note) {
    return note.find(".cc:") != note.npos || note.find(".h:") != note.npos ||
           (!blamed.empty() && note.find(blamed + ":") != note.npos);
  });
  return Format(diagnostic);
}

std::string DescribeStatistics(const RunResult& run, const Settings& settings) {
  std::set<std::string> rules;
  std::map<std::string, int64_t> counters;
  for (const PassStatistics& pass : run.statistics) {
    for (const auto& [name, rule] : pass.rules) {
      if (rule.rewrites > 0) rules.insert(name);
    }
    for (const auto& [name, count] : pass.counters) counters[name] += count;
  }
  std::string text;
  if (settings.show.contains("rules") && !rules.empty()) {
    absl::StrAppend(&text, "rules: ", absl::StrJoin(rules, ", "), "\n");
  }
  if (settings.show.contains("counters")) {
    for (const auto& [name, count] : counters) absl::StrAppend(&text, name, ": ", count, "\n");
  }
  return text;
}

absl::Status CheckRoundTrip(const Module& module) {
  const std::string text = Print(module);
  TENON_ASSIGN_OR_RETURN(const auto copy, Parse(module.context(), text, "<the printed result>"));
  if (const std::string again = Print(*copy); again != text) {
    return absl::InternalError(
        absl::StrCat("printing and parsing changed the result:\n", text, "became\n", again));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> RunCase(Context& context, Lines lines, Settings settings,
                                    std::string_view file_name,
                                    const std::vector<std::string>& explain, PassTestCase& test) {
  const size_t all_lines = lines.size();
  TENON_RETURN_IF_ERROR(ConsumeSettings(lines, settings));
  if (settings.passes.empty()) return absl::InvalidArgumentError("the case has no 'passes:' line");
  const int first_line = test.line + 1 + static_cast<int>(all_lines - lines.size());
  TENON_ASSIGN_OR_RETURN(const auto module,
                         Parse(context, JoinLines(lines), file_name, {.first_line = first_line}));
  for (Graph* graph : module->graphs()) InferTypes(*graph);

  const PrintOptions style = {.locations = settings.show.contains("locations"),
                              .types = settings.show.contains("types")};
  const std::string before = Print(*module, style);
  const RunResult run =
      RunPasses(*module, settings.passes,
                {.verify = VerifyMode::kFull, .skip = settings.skip, .explain = explain});
  if (run.outcome == RunOutcome::kBadPipeline) return run.status();

  std::string actual;
  for (const Diagnostic& diagnostic : run.diagnostics) {
    if (diagnostic.code == "explain" || diagnostic.code == "near-miss") {
      test.explanation += Format(diagnostic);
    } else {
      actual += Stable(diagnostic);
    }
  }
  if (!run.ok()) return actual;
  TENON_RETURN_IF_ERROR(CheckRoundTrip(*module));
  actual += DescribeStatistics(run, settings);
  const std::string after = Print(*module, style);
  // With `passes: none`, the inferred types are the point of the test.
  const bool is_unchanged = after == before && !(style.types && settings.passes == "none");
  return actual + (is_unchanged ? "unchanged\n" : after.substr(after.find('\n') + 1));
}

// Takes what comes before the first case off `rest`, which starts as the whole file.
absl::StatusOr<Settings> ConsumeDefaults(Lines& rest, std::string_view file_name) {
  const size_t all_lines = rest.size();
  Settings defaults;
  absl::Status status = ConsumeSettings(rest, defaults);
  if (status.ok() && (rest.empty() || !StartsCase(rest[0]))) {
    status = absl::InvalidArgumentError("expected a setting, or '=== NAME' to start a case");
  }
  if (status.ok()) return defaults;
  return absl::InvalidArgumentError(
      absl::StrCat(file_name, ":", all_lines - rest.size() + 1, ": ", status.message()));
}

Lines ConsumeCase(Lines& rest) {
  const Lines whole(rest.begin(), std::find_if(rest.begin() + 1, rest.end(), StartsCase));
  rest = rest.subspan(whole.size());
  return whole;
}

}  // namespace

absl::StatusOr<std::vector<PassTestInput>> ReadPassTests(std::string_view text,
                                                         std::string_view file_name,
                                                         std::string_view only) {
  absl::ConsumeSuffix(&text, "\n");
  const std::vector<std::string_view> all = absl::StrSplit(text, '\n');
  Lines rest = all;
  TENON_ASSIGN_OR_RETURN(const Settings defaults, ConsumeDefaults(rest, file_name));
  std::vector<PassTestInput> inputs;
  while (!rest.empty()) {
    const Lines whole = ConsumeCase(rest);
    const std::string_view name = Trim(whole[0].substr(3));
    if (name.find(only) == name.npos) continue;
    const int line = static_cast<int>(whole.data() - all.data()) + 1;
    Lines graph(whole.begin() + 1, std::ranges::find(whole, "---", Trim));
    Settings settings = defaults;
    if (const absl::Status status = ConsumeSettings(graph, settings); !status.ok()) {
      return absl::InvalidArgumentError(absl::StrCat(file_name, ":", line, ": ", status.message()));
    }
    inputs.push_back({.file = std::string(file_name),
                      .line = line,
                      .name = std::string(name),
                      .passes = settings.passes,
                      .skip = settings.skip,
                      .text = JoinLines(graph),
                      .text_line = static_cast<int>(graph.data() - all.data()) + 1});
  }
  return inputs;
}

absl::StatusOr<PassTestResult> RunPassTests(Context& context, std::string_view text,
                                            std::string_view file_name, std::string_view only,
                                            const std::vector<std::string>& explain) {
  absl::ConsumeSuffix(&text, "\n");
  const std::vector<std::string_view> all = absl::StrSplit(text, '\n');
  const auto number_of = [&](Lines lines) {
    return static_cast<int>(lines.data() - all.data()) + 1;
  };

  Lines rest = all;
  TENON_ASSIGN_OR_RETURN(const Settings defaults, ConsumeDefaults(rest, file_name));

  PassTestResult result{.updated_text = JoinLines(Lines(all).first(all.size() - rest.size()))};
  while (!rest.empty()) {
    const Lines whole = ConsumeCase(rest);
    PassTestCase test{.name = std::string(Trim(whole[0].substr(3))), .line = number_of(whole)};
    if (test.name.find(only) == std::string::npos) {
      result.updated_text += JoinLines(whole);
      continue;
    }
    Lines body = whole;
    while (IsFiller(body.back())) body = body.first(body.size() - 1);
    const auto divider = std::ranges::find(body, "---", Trim);
    const Lines input(body.begin(), divider);
    if (divider != body.end()) test.expected = JoinLines(Lines(divider + 1, body.end()));

    const detail::ActivitySubject subject(
        context, absl::StrCat("the case '", test.name, "' of ", file_name, ":", test.line));
    auto actual = RunCase(context, input.subspan(1), defaults, file_name, explain, test);
    if (actual.ok()) {
      test.actual = *std::move(actual);
      absl::StrAppend(&result.updated_text, JoinLines(input), "---\n", test.actual,
                      JoinLines(whole.subspan(body.size())));
    } else {
      test.error = actual.status().message();
      result.updated_text += JoinLines(whole);
    }
    result.cases.push_back(std::move(test));
  }
  return result;
}

}  // namespace tenon

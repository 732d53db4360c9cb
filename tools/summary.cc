#include "tools/summary.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

#include <algorithm>
#include <cstdlib>

#include "tools/table.h"

namespace tenon::cli {
namespace {

constexpr size_t kMaxOperatorRows = 8;

std::vector<std::string> Row(std::string label, int64_t before, int64_t after,
                             std::string (*format)(int64_t)) {
  std::string change;
  if (before != after && before > 0) {
    change = absl::StrFormat("%+.1f%%", 100.0 * static_cast<double>(after - before) / before);
  }
  return {std::move(label), format(before), format(after), change};
}

void AddOperatorRows(Table& table, const Census& before, const Census& after, bool all) {
  struct Counts {
    int64_t before = 0;
    int64_t after = 0;
  };
  std::map<std::string, Counts> by_name;
  for (const auto& [name, count] : before.by_name) by_name[name].before = count;
  for (const auto& [name, count] : after.by_name) by_name[name].after = count;
  std::vector<std::pair<std::string, Counts>> rows(by_name.begin(), by_name.end());
  const auto change = [](const auto& row) {
    return std::abs(row.second.after - row.second.before);
  };
  std::ranges::stable_sort(rows, std::greater(), change);

  Counts others;
  size_t num_others = 0;
  for (size_t i = 0; i < rows.size(); ++i) {
    const auto& [name, counts] = rows[i];
    if (all || (i < kMaxOperatorRows && change(rows[i]) > 0)) {
      table.push_back({"  " + name, FormatCount(counts.before), FormatCount(counts.after)});
    } else {
      ++num_others;
      others = {others.before + counts.before, others.after + counts.after};
    }
  }
  if (num_others > 0 && num_others < rows.size()) {
    table.push_back({"  others", FormatCount(others.before), FormatCount(others.after)});
  }
}

std::string FormatRules(const RunResult& run) {
  std::map<std::string, RuleStatistics> by_name;
  for (const PassStatistics& pass : run.statistics) {
    for (const auto& [name, rule] : pass.rules) {
      by_name[name].rewrites += rule.rewrites;
      by_name[name].seconds += rule.seconds;
    }
  }
  std::vector<std::pair<std::string, RuleStatistics>> rules(by_name.begin(), by_name.end());
  std::ranges::stable_sort(rules, std::greater(), [](const auto& r) { return r.second.rewrites; });
  Table table = {{"rule", "rewrites", "time"}};
  double idle_seconds = 0;
  for (const auto& [name, rule] : rules) {
    if (rule.rewrites == 0) {
      idle_seconds += rule.seconds;
    } else {
      table.push_back({name, FormatCount(rule.rewrites), FormatSeconds(rule.seconds)});
    }
  }
  if (idle_seconds > 0) table.push_back({"(tried in vain)", "0", FormatSeconds(idle_seconds)});
  return table.size() > 1 ? FormatTable(table) + "\n" : "";
}

std::string FormatCounters(const RunResult& run) {
  std::map<std::pair<std::string, std::string>, int64_t> counters;
  for (const PassStatistics& pass : run.statistics) {
    for (const auto& [name, count] : pass.counters) counters[{pass.name, name}] += count;
  }
  Table table = {{"pass", "counter", "count"}};
  for (const auto& [key, count] : counters) {
    table.push_back({key.first, key.second, FormatCount(count)});
  }
  return counters.empty() ? "" : FormatTable(table, 2) + "\n";
}

}  // namespace

std::string FormatSummary(const ModelSize& before, const ModelSize& after, bool all_operators) {
  Table table = {{"", "before", "after"},
                 Row("operators", before.census.operators, after.census.operators, FormatCount)};
  AddOperatorRows(table, before.census, after.census, all_operators);
  table.push_back(
      Row("weights", before.census.weight_bytes, after.census.weight_bytes, FormatBytes));
  if (before.file_bytes && after.file_bytes) {
    table.push_back(Row("file size", *before.file_bytes, *after.file_bytes, FormatBytes));
  }
  return FormatTable(table);
}

std::string FormatStatistics(const RunResult& run, double read_seconds, double write_seconds) {
  Table table = {
      {"pass", "runs", "edits", "time", "verifying"},
      {"(read)", "", "", FormatSeconds(read_seconds), FormatSeconds(run.input_verify_seconds)}};
  PassStatistics total{.seconds = read_seconds + write_seconds,
                       .verify_seconds = run.input_verify_seconds};
  const auto add_row = [&](std::string label, const PassStatistics& pass) {
    table.push_back({std::move(label), FormatCount(pass.runs), FormatCount(pass.edits),
                     FormatSeconds(pass.seconds), FormatSeconds(pass.verify_seconds)});
  };
  for (const PassStatistics& pass : run.statistics) {
    add_row(pass.name, pass);
    total.runs += pass.runs;
    total.edits += pass.edits;
    total.seconds += pass.seconds;
    total.verify_seconds += pass.verify_seconds;
  }
  table.push_back({"(write)", "", "", FormatSeconds(write_seconds)});
  add_row("total", total);
  return absl::StrCat(FormatTable(table), "\n", FormatRules(run), FormatCounters(run));
}

}  // namespace tenon::cli

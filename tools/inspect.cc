#include "tenon/driver/inspect.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>

#include "tenon/support/wording.h"
#include "tools/command.h"
#include "tools/table.h"

namespace tenon::cli {
namespace {

std::string FormatEntries(std::string_view heading, const std::vector<Inspection::Entry>& entries,
                          bool with_bytes = false) {
  Table table;
  for (const auto& [name, type, bytes] : entries) {
    table.push_back({"  " + name, ToString(type)});
    if (with_bytes) table.back().push_back(FormatBytes(bytes));
  }
  return entries.empty() ? "" : absl::StrCat(heading, "\n", FormatTable(table, 2));
}

std::string FormatOperators(const std::map<std::string, int64_t>& by_name) {
  std::vector<std::pair<std::string, int64_t>> sorted(by_name.begin(), by_name.end());
  std::ranges::stable_sort(sorted, std::greater(), [](const auto& row) { return row.second; });
  Table table = {{"operators"}};
  int64_t total = 0;
  for (const auto& [name, count] : sorted) {
    table.push_back({"  " + name, FormatCount(count)});
    total += count;
  }
  table[0].push_back(FormatCount(total));
  return FormatTable(table);
}

std::string FormatTotals(const Inspection& model) {
  const auto opset = [](std::string* out, const Opset& imported) {
    absl::StrAppend(out, imported.domain.empty() ? "ai.onnx" : imported.domain, " ",
                    imported.version);
  };
  const Dim work = model.multiply_adds;
  std::string counted = work.is_number() ? FormatCount(work.number()) : ToString(work);
  if (model.num_uncounted > 0)
    absl::StrAppend(&counted, ", and ", Plural(model.num_uncounted, "node"), " of unknown size");
  return FormatTable(
      {{"opsets", model.opsets.empty() ? "none" : absl::StrJoin(model.opsets, ", ", opset)},
       {"parameters",
        absl::StrCat(FormatCount(model.parameters), " (", FormatBytes(model.parameter_bytes), ")")},
       {"multiply-adds", counted}},
      2);
}

class InspectCommand final : public Command {
 public:
  void Declare(Flags& flags) override {
    flags.AddFile(FileRole::kInputModel, "IN", input_,
                  "The model; its external data may be missing");
    flags.Add("--json", json_, "Print one JSON object, for scripts");
  }

  Exit Run(Session& session) override {
    std::vector<Diagnostic> warnings;
    auto inspected =
        Inspect(session.context(), input_, {.warnings = &warnings, .files = session.files()});
    session.Report(warnings);
    const Inspection model = session.Require(std::move(inspected));
    if (json_) {
      session.Out(ToJson(model));
      return Exit::kDone;
    }
    std::string text =
        absl::StrCat(FormatEntries("inputs", model.inputs), FormatEntries("outputs", model.outputs),
                     FormatTotals(model), FormatOperators(model.operators),
                     FormatEntries("largest weights", model.largest_weights, /*with_bytes=*/true));
    for (const Diagnostic& obstacle : model.obstacles) text += Format(obstacle);
    session.Out(text);
    return Exit::kDone;
  }

 private:
  std::string input_;
  bool json_ = false;
};

}  // namespace

std::unique_ptr<Command> MakeInspect() { return std::make_unique<InspectCommand>(); }

}  // namespace tenon::cli

#include <absl/strings/str_cat.h>

#include <set>

#include "tenon/pass/registry.h"
#include "tenon/rewrite/rule.h"
#include "tenon/text/text.h"
#include "tools/command.h"
#include "tools/table.h"

namespace tenon::cli {
namespace {

std::string ListPasses(const Registry& registry) {
  Table table;
  for (const Pass* pass : registry.passes()) {
    table.push_back({"  " + pass->name, pass->summary});
    for (const PassOption& option : pass->options) {
      table.push_back({"", absl::StrCat("  {", option.name, "=", ToString(option.default_value),
                                        "}  ", option.help)});
    }
  }
  return "Passes, with their options and defaults:\n" + FormatTable(table, 2);
}

std::string ListPipelines(const Registry& registry) {
  Table table;
  for (const NamedPipeline* pipeline : registry.pipelines()) {
    table.push_back({"  " + pipeline->name, pipeline->summary});
    table.push_back({"", "  " + pipeline->text});
  }
  return "\nPipelines:\n" + FormatTable(table, 2);
}

std::string ListNames(std::string_view heading, const std::set<std::string_view>& names) {
  constexpr size_t kLineWidth = 100;
  if (names.empty()) return "";
  std::string text = absl::StrCat("\n", heading, ":");
  size_t column = kLineWidth;
  for (const std::string_view name : names) {
    if (column + 2 + name.size() > kLineWidth) {
      text += '\n';
      column = 0;
    }
    absl::StrAppend(&text, "  ", name);
    column += 2 + name.size();
  }
  return text + '\n';
}

std::string ListRules(Registry& registry) {
  std::set<std::string_view> inexact;
  std::string text;
  for (const std::string& group : registry.rule_groups()) {
    std::set<std::string_view> names;
    for (const Rule& rule : registry.rules(group).rules()) {
      names.insert(rule.name);
      if (rule.deviation != Deviation::kNone) inexact.insert(rule.name);
    }
    text += ListNames(absl::StrCat("Rules in the group '", group, "', each of which --skip takes"),
                      names);
  }
  return text + ListNames("Rules that are inexact on floats, which --exact leaves out", inexact);
}

class Passes final : public Command {
 public:
  void Declare(Flags& /*flags*/) override {}

  Exit Run(Session& session) override {
    Registry& registry = session.context().registry();
    session.Out(ListPasses(registry) + ListPipelines(registry) + ListRules(registry));
    return Exit::kDone;
  }
};

}  // namespace

std::unique_ptr<Command> MakePasses() { return std::make_unique<Passes>(); }

}  // namespace tenon::cli

#include "tenon/driver/driver.h"

#include <CLI/CLI.hpp>
#include <absl/strings/match.h>

#include <algorithm>
#include <cstdio>
#include <exception>
#include <filesystem>
#include <optional>
#include <span>
#include <tuple>

#include "tenon/driver/shrunk_input.h"
#include "tenon/support/version.h"
#include "tenon/support/wording.h"
#include "tools/command.h"

namespace tenon::cli {
namespace {

struct Subcommand {
  const char* name;
  const char* summary;
  std::unique_ptr<Command> (*make)();
};

constexpr Subcommand kSubcommands[] = {
    {"opt", "Run passes on a model, verifying it after each", MakeOpt},
    {"verify", "Check a model, and say what is wrong with it", MakeVerify},
    {"inspect", "Summarize a model: interface, operators, size and obstacles", MakeInspect},
    {"print", "Show a model as text, even an invalid one", MakePrint},
    {"passes", "List the passes, pipelines and rules", MakePasses},
    {"diff", "Compare two models: interface, operators and results", MakeDiff},
    {"reduce", "Shrink a model while a failure stays", MakeReduce},
    {"test", "Run pass tests, or update their expectations", MakeTest},
};

constexpr char kFooter[] =
    "Exit status: 0 done; 1 the input is invalid or unreadable, the output cannot be written, or a "
    "difference was found; 2 wrong usage; 3 a pass failed, crashed, timed out or broke the graph.";

CLI::Option* AddOption(CLI::App& app, const std::string& names, const Flag& flag) {
  if (bool* const* target = std::get_if<bool*>(&flag.target)) {
    return app.add_flag(names, **target, flag.help);
  }
  if (auto* const* target = std::get_if<std::vector<std::string>*>(&flag.target)) {
    return app.add_option(names, **target, flag.help)->allow_extra_args(names[0] != '-');
  }
  if (auto* const* target = std::get_if<std::optional<int64_t>*>(&flag.target)) {
    return app.add_option(names, **target, flag.help);
  }
  if (auto* const* target = std::get_if<std::optional<double>*>(&flag.target)) {
    return app.add_option(names, **target, flag.help);
  }
  // An empty string stands for a flag that was not given.
  return app.add_option(names, *std::get<std::string*>(flag.target), flag.help)
      ->check([](const std::string& value) { return value.empty() ? "the value is empty" : ""; });
}

using CommandLine = std::span<const char* const>;

// Whether `word` is one of the flag's names, perhaps with "=VALUE".
bool SpellsFlag(std::string_view word, const Flag& flag) {
  const std::string_view name = word.substr(0, word.find('='));
  const std::string_view names = std::string_view(flag.usage).substr(0, flag.usage.find(' '));
  const size_t comma = names.find(',');
  return name == names.substr(0, comma) || name == names.substr(comma + 1);
}

// The flags that the words name. Nothing if there may be more to them, such as a request for help,
// a misspelling or "-qo".
std::optional<std::vector<const Flag*>> FlagsSpelledIn(CommandLine words, const Flags& flags) {
  std::vector<const Flag*> spelled;
  for (const std::string_view word : words) {
    if (word.size() < 2 || word[0] != '-') continue;
    const size_t before = spelled.size();
    for (const auto& [heading, group] : flags.groups()) {
      for (const Flag& flag : group) {
        if (SpellsFlag(word, flag)) spelled.push_back(&flag);
      }
    }
    if (spelled.size() == before) return std::nullopt;
  }
  return spelled;
}

// CLI11 compares each new flag with all the others, which takes as long as optimizing a small
// model. So it learns only those that this command line needs.
void AddFlags(CLI::App& app, const Flags& flags, CommandLine words) {
  const std::optional<std::vector<const Flag*>> spelled = FlagsSpelledIn(words, flags);
  for (const auto& [heading, group] : flags.groups()) {
    for (const Flag& flag : group) {
      if (spelled && flag.usage[0] == '-' && std::ranges::count(*spelled, &flag) == 0) continue;
      const size_t space = flag.usage.find(' ');
      CLI::Option* option = AddOption(app, flag.usage.substr(0, space), flag);
      if (!flag.choices.empty()) option->check(CLI::IsMember(flag.choices).description(""));
      if (flag.usage[0] != '-') {
        option->required()->type_name("");
        continue;
      }
      option->group(heading);
      if (space != std::string::npos) option->type_name(flag.usage.substr(space + 1));
    }
  }
}

// Stops at the first argument that nothing took, with the nearest name that something would.
void RefuseLeftovers(const Session& session, const CLI::App& app, const CLI::App* chosen) {
  const std::vector<std::string> leftovers = app.remaining(true);
  if (leftovers.empty()) return;
  const std::string word = leftovers[0].substr(0, leftovers[0].find('='));
  const bool is_flag = word.starts_with('-');
  std::vector<std::string> known;
  if (is_flag) {
    for (const CLI::Option* option : (chosen != nullptr ? *chosen : app).get_options()) {
      for (const std::string& name : option->get_lnames()) known.push_back("--" + name);
    }
  } else if (chosen == nullptr) {
    for (const Subcommand& subcommand : kSubcommands) known.emplace_back(subcommand.name);
  }
  const std::string what = is_flag             ? "unknown flag"
                           : chosen == nullptr ? "unknown subcommand"
                                               : "unexpected argument";
  session.Fail(Exit::kUsage, what + " '" + word + "'" + Suggest(word, known));
}

// A message must not be written before all files are known, as it might go to one of them.
void AddFiles(Session& session, const Flags& flags) {
  absl::Status status;
  const auto add = [&](const Flag& flag, std::string path) {
    if (!flag.role || path.empty()) return;
    std::error_code ignored;
    if (absl::StrContains(flag.usage, "[NAME=]") && !std::filesystem::exists(path, ignored)) {
      path.erase(0, path.find('=') + 1);
    }
    const std::string names = flag.usage.substr(0, flag.usage.find(' '));
    // As the library calls them, since it adds some of the same files: --report is "the report".
    const std::string what = names[0] != '-' ? "input" : names.substr(names.rfind('-') + 1);
    status.Update(session.files()->Add(*flag.role, "the " + what, path));
  };
  for (const auto& [heading, group] : flags.groups()) {
    for (const Flag& flag : group) {
      if (auto* const* one = std::get_if<std::string*>(&flag.target)) add(flag, **one);
      if (auto* const* many = std::get_if<std::vector<std::string>*>(&flag.target)) {
        for (const std::string& path : **many) add(flag, path);
      }
    }
  }
  status.Update(session.files()->Add(FileRole::kLog, "standard output", "/dev/stdout"));
  status.Update(session.files()->Add(FileRole::kLog, "standard error", "/dev/stderr"));
  session.Require(status);
}

// A writer has looked for itself. Any other verdict, and any blame, needs inputs that held still.
Exit RunOnSteadyInputs(Session& session, Command& command) {
  const Exit status = command.Run(session);
  if (status == Exit::kPassFailed || (status == Exit::kDone && !session.files()->has_outputs())) {
    session.RequireUnchangedInputs();
  }
  return status;
}

Exit ParseAndRun(Session& session, int argc, const char* const* argv) {
  CLI::App app("Tenon optimizes and converts models, and names the pass that breaks one.",
               session.program());
  app.set_version_flag("--version", "tenon " TENON_VERSION);
  app.require_subcommand(0, 1)->allow_extras()->footer(kFooter);
  app.get_formatter()->column_width(32);

  const CommandLine words(argv, argc);
  std::vector<std::string> plugins;
  std::vector<std::string> declarations;
  std::vector<std::tuple<CLI::App*, std::unique_ptr<Command>, Flags>> commands;
  for (const Subcommand& subcommand : kSubcommands) {
    auto& [parser, command, flags] = commands.emplace_back(
        app.add_subcommand(subcommand.name, subcommand.summary), subcommand.make(), Flags());
    if (std::ranges::count(words, std::string_view(subcommand.name)) == 0) continue;
    flags.AddFile(FileRole::kInput, "--load-plugin FILE", plugins,
                  "Load a plugin's passes, rules and operators");
    flags.AddFile(
        FileRole::kInput, "--declare-operators FILE", declarations,
        "Read the shapes, element types and purity of custom operators, from lines such as "
        "'pure mine::Project(%x: T[..., k], %w: T[n, k]) -> T[..., n]'");
    command->Declare(flags);
    AddFlags(*parser, flags, words);
  }

  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    app.exit(request);
    return Exit::kDone;
  } catch (const CLI::ParseError& error) {
    const auto chosen = app.get_subcommands();
    const std::string name = chosen.empty() ? "" : chosen[0]->get_name() + " ";
    session.Fail(Exit::kUsage, error.what(),
                 "`" + session.program() + " " + name + "--help` lists the arguments");
  }
  for (const auto& [parser, command, flags] : commands) {
    if (!parser->parsed()) continue;
    RefuseLeftovers(session, app, parser);
    // That looks through each model for its data files.
    session.MakeContextDuring([&session, &given = flags] { AddFiles(session, given); });
    for (const std::string& plugin : plugins) session.LoadPlugin(plugin);
    for (const std::string& path : declarations) session.DeclareOperators(path);
    return RunOnSteadyInputs(session, *command);
  }
  RefuseLeftovers(session, app, nullptr);
  session.Log(app.help());
  return Exit::kUsage;
}

int RunAndFlush(Session& session, int argc, const char* const* argv) {
  Exit status = Exit::kBadInput;
  try {
    status = ParseAndRun(session, argc, argv);
  } catch (const Stop& stop) {
    status = stop.status;
  } catch (const std::bad_alloc&) {
    session.Report({.title = "out of memory"});
  } catch (const std::exception& error) {
    session.Report({.title = "internal error", .message = error.what()});
  } catch (...) {
    session.Report({.title = "internal error", .message = "an exception of an unknown type"});
  }
  if ((std::fflush(stdout) != 0 || std::ferror(stdout) != 0) && status == Exit::kDone) {
    session.Report({.title = "standard output cannot be written"});
    status = Exit::kBadInput;
  }
  return static_cast<int>(status);
}

}  // namespace
}  // namespace tenon::cli

int tenon::RunCommand(int argc, const char* const* argv, const CommandOptions& options) {
  // On the stack, where a pass that overruns the heap does not reach.
  Activity activity;
  const cli::CrashHandler crash_handler(activity);
  auto session = std::make_unique<cli::Session>(options, activity, crash_handler);
  // A file that a pass has mapped for itself is that pass's to answer for.
  const ShrunkInputHandler shrunk_input_handler([&](const std::string& path) {
    return activity.stage() == 0 || session->files()->Reads(path);
  });
  const int status = cli::RunAndFlush(*session, argc, argv);
  if (!options.free_memory) std::ignore = session.release();
  return status;
}

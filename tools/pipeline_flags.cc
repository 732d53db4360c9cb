#include "tools/pipeline_flags.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>

#include <algorithm>

#include "tenon/support/wording.h"

namespace tenon::cli {
namespace {

// The path as one word that a shell reads back exactly, and that is safe to print.
std::string ShellWord(const std::string& given) {
  std::string path = given.starts_with('-') ? "./" + given : given;
  const auto is_plain = [](char c) {
    return absl::ascii_isalnum(c) || absl::StrContains("/._-+", c);
  };
  if (!path.empty() && std::ranges::all_of(path, is_plain)) return path;
  if (Printable(path) == path) return "'" + absl::StrReplaceAll(path, {{"'", "'\\''"}}) + "'";
  // Only this form of quotes has escapes.
  return "$'" + Printable(absl::StrReplaceAll(path, {{"\\", "\\\\"}, {"'", "\\'"}})) + "'";
}

std::string PluginFlags(std::span<const std::string> plugins) {
  std::string flags;
  for (const std::string& plugin : plugins) flags += " --load-plugin " + ShellWord(plugin);
  return flags;
}

std::string DeclarationFlags(std::span<const std::string> files) {
  std::string flags;
  for (const std::string& file : files) flags += " --declare-operators " + ShellWord(file);
  return flags;
}

}  // namespace

void PipelineFlags::Declare(Flags& flags) {
  flags.Add("--passes PIPELINE", passes,
            "Such as 'dce,repeat(fold,cse)', or 'none'. `tenon passes` lists the names");
  flags.Add("--skip NAME", skip, "Leave out a pass or a rule");
  flags.Add("--exact", exact, "Make no rewrite that could change the last bits of a float");
  flags.Add("--verify changed|full|end", verify,
            "Verify what each pass changed (the default), everything after each pass, or "
            "everything once at the end",
            {"changed", "full", "end"});
  flags.Add("--fold-budget SIZE", fold_budget,
            "How much folding may add to the constants, such as 64K, 10M or 'unlimited'");
  flags.Add("--fold-work N", fold_work, "How many elementary operations folding may take");
  DeclarePassTimeout(flags, pass_timeout);
}

void DeclarePassTimeout(Flags& flags, std::optional<double>& seconds) {
  flags.Add("--pass-timeout SECONDS", seconds, "Name a pass that runs for longer, and fail");
}

OptimizeOptions PipelineFlags::MakeOptions(Session& session) const {
  OptimizeOptions options = {
      .passes = passes,
      .run = {.skip = SplitNames(skip), .exact = exact, .pass_timeout = pass_timeout},
      .plugins = session.plugins()};
  if (!passes.empty()) {
    session.Require(session.files()->AddInputsOf(
        session.Require(ParsePipeline(passes, session.context().registry()), Exit::kUsage)));
  }
  if (verify == "full") options.run.verify = VerifyMode::kFull;
  if (verify == "end") options.run.verify = VerifyMode::kEnd;
  if (!fold_budget.empty()) {
    options.fold_budget.bytes = ParseByteCount(fold_budget);
    if (!options.fold_budget.bytes) {
      session.Fail(Exit::kUsage, absl::StrCat("--fold-budget takes a size such as 4096, 64K, 10M "
                                              "or 'unlimited', not '",
                                              fold_budget, "'"));
    }
  }
  if (fold_work) options.fold_budget.work = *fold_work;
  return options;
}

bool PipelineFlags::AdoptReproducer(Session& session, Model& model,
                                    OptimizeOptions& options) const {
  const auto saved = session.Require(tenon::AdoptReproducer(model, options));
  if (!saved) return false;
  if (verify == "changed") options.run.verify = VerifyMode::kChanged;
  if (fold_work) options.fold_budget.work = *fold_work;
  if (!saved->declarations.empty() && session.declarations().empty()) {
    session.Report(
        {.severity = Severity::kNote,
         .title = "the reproducer was made with" + DeclarationFlags(saved->declarations)});
  }
  if (saved->plugins.empty()) return true;
  const std::string origin = "the reproducer was made with" + PluginFlags(saved->plugins);
  if (const auto parsed = ParsePipeline(options.passes, session.context().registry());
      !parsed.ok()) {
    session.Fail(Exit::kUsage, parsed.status().message(), origin);
  }
  if (session.plugins().empty()) session.Report({.severity = Severity::kNote, .title = origin});
  return true;
}

std::vector<std::string> SplitNames(const std::vector<std::string>& values) {
  std::vector<std::string> names;
  for (const std::string& value : values) {
    for (const std::string_view name : absl::StrSplit(value, ',', absl::SkipEmpty())) {
      names.emplace_back(name);
    }
  }
  return names;
}

std::string ReplayCommand(const Session& session, const std::string& reproducer) {
  return absl::StrCat(session.program(), " opt ", ShellWord(reproducer),
                      PluginFlags(session.plugins()), DeclarationFlags(session.declarations()));
}

}  // namespace tenon::cli

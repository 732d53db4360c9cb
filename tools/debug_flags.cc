#include "tools/debug_flags.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>

#include <filesystem>

#include "lib/core/support/strings.h"
#include "tenon/debug/report.h"

namespace tenon::cli {
namespace {

// A failure to write is reported, and must not hide the exit status of a failed pass.
bool WriteExtra(const Session& session, const std::string& path, std::string_view text) {
  const absl::Status status = WriteFile(path, text);
  if (!status.ok()) session.Report({.title = std::string(status.message())});
  return status.ok();
}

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

void Note(const Session& session, std::string text) {
  session.Report({.severity = Severity::kNote, .title = std::move(text)});
}

}  // namespace

void CheckRequest::DeclareCheck(Flags& flags) {
  flags.Add("--check", check,
            "Compare the results before and after under ONNX Runtime, and trace a mismatch to its "
            "rewrite");
  how.Declare(flags);
}

bool CheckRequest::AdoptReproducer(Session& session, const Model& model, PipelineFlags& pipeline) {
  std::optional<debug::Reproducer> saved = session.Require(debug::TakeReproducer(*model.module));
  if (!saved) return false;
  if (pipeline.passes.empty()) {
    const auto parsed = ParsePipeline(saved->passes, session.context().registry());
    if (!parsed.ok() && !saved->plugins.empty()) {
      session.Fail(Exit::kUsage, parsed.status().message(),
                   "the reproducer was made with" + PluginFlags(saved->plugins));
    }
    pipeline.passes = saved->passes;
  }
  if (pipeline.verify.empty() && saved->verify != VerifyMode::kChanged) {
    pipeline.verify = saved->verify == VerifyMode::kFull ? "full" : "end";
  }
  pipeline.skip.insert(pipeline.skip.end(), saved->skip.begin(), saved->skip.end());
  pipeline.exact |= saved->exact;
  pipeline.budget = saved->fold_budget;
  if (!saved->plugins.empty() && session.plugins().empty()) {
    Note(session, "the reproducer was made with" + PluginFlags(saved->plugins));
  }
  replayed_inputs = std::move(saved->check_inputs);
  check |= replayed_inputs.has_value();
  if (!how.tolerance.relative) how.tolerance.relative = saved->tolerance.relative;
  if (!how.tolerance.absolute) how.tolerance.absolute = saved->tolerance.absolute;
  return true;
}

debug::CheckOptions CheckRequest::MakeOptions(const Session& session, const Graph& graph) const {
  debug::CheckOptions options = how.MakeOptions(session, graph);
  if (replayed_inputs && options.inputs.given.empty()) options.inputs.given = {*replayed_inputs};
  return options;
}

void DebugFlags::Declare(Flags& flags) {
  flags.Add("--on-failure stop|skip", on_failure,
            "With 'skip', undo a faulty rule or pass, warn, and finish without it",
            {"stop", "skip"});
  flags.AddFile(FileRole::kOutput, "--reproducer FILE", reproducer,
                "If a pass fails, write a file that `tenon opt FILE` replays");
  flags.AddFile(FileRole::kOutput, "--report FILE.html", report,
                "Write a page on what each pass and rule did");
  flags.Group("CHECKING RESULTS");
  DeclareCheck(flags);
}

RunResult DebugFlags::Run(Session& session, const Model& model, const Pipeline& pipeline,
                          RunOptions options, const FoldBudget& budget) const {
  Module& module = *model.module;
  if (on_failure == "skip") options.on_failure = OnFailure::kSkip;
  // What must run again on the graph that a failure leaves.
  Pipeline failing = pipeline;
  if (!reproducer.empty() && options.verify != VerifyMode::kEnd) {
    options.on_broken_graph = [&](const PassEvent& event, auto) { failing = {event.step}; };
  }
  std::optional<debug::Report> page;
  if (!report.empty()) {
    page.emplace(module, std::filesystem::path(model.file->name()).filename()).Attach(options);
  }

  debug::CheckedRun result;
  if (check) {
    debug::CheckOptions how_to_check = MakeOptions(session, module.main());
    if (model.format == FileFormat::kOnnx && model.file->has_path()) {
      how_to_check.source_file = model.file->name();
    }
    if (page) how_to_check.on_restart = [&] { page->Restart(); };
    result =
        RunPassesChecked(module, pipeline, *how.RequireExecutor(session), options, how_to_check);
  } else if (how.any_given()) {
    session.Fail(Exit::kUsage,
                 "--inputs, --seed, --rtol, --atol, --runtime and --check-timeout need --check");
  } else {
    result.run = RunPasses(module, pipeline, options);
  }
  if (result.run.ok() && result.check.verdict == debug::Verdict::kSame) {
    result.run.diagnostics.push_back(
        {.severity = Severity::kNote, .title = "checked: " + result.check.summary});
  }
  const bool no_pass_ran = result.run.statistics.empty() || result.run.statistics[0].runs == 0;
  if (result.run.outcome == RunOutcome::kInvalidInput && no_pass_ran) {
    LocateInText(session, model, result.run);
  }
  session.Report(result.run.diagnostics);

  if (!reproducer.empty() && result.run.outcome == RunOutcome::kPassFailed) {
    const bool is_numeric = result.check.verdict == debug::Verdict::kDifferent;
    if (is_numeric) failing = result.culprit ? Pipeline{result.culprit->step} : Pipeline();
    const std::string text = debug::PrintReproducer(
        result.culprit ? *result.culprit->before_pass : module,
        {ToString(failing), options.verify, options.skip, budget,
         is_numeric ? std::optional(result.check.inputs) : std::nullopt,
         is_numeric ? how.tolerance : debug::Tolerance(), session.plugins(), options.exact});
    if (WriteExtra(session, reproducer, text)) {
      Note(session, absl::StrCat("`", session.program(), " opt ", ShellWord(reproducer),
                                 PluginFlags(session.plugins()), "` replays this"));
    }
  }
  if (page) {
    if (result.culprit && result.culprit->node != nullptr) page->DrawFault(*result.culprit->node);
    if (!WriteExtra(session, report, page->ToHtml(result.run)) && result.run.ok()) {
      throw Stop{Exit::kBadInput};
    }
  }
  return std::move(result.run);
}

}  // namespace tenon::cli

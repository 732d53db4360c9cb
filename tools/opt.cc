#include <absl/strings/str_cat.h>
#include <unistd.h>

#include <filesystem>

#include "lib/core/support/paths.h"
#include "lib/core/support/stopwatch.h"
#include "lib/core/support/strings.h"
#include "lib/onnx/io/copies.h"
#include "tenon/onnx/claims.h"
#include "tenon/onnx/interface.h"
#include "tenon/pass/trace.h"
#include "tenon/passes/cost.h"
#include "tools/command.h"
#include "tools/debug_flags.h"
#include "tools/interface_flags.h"
#include "tools/model_files.h"
#include "tools/pipeline_flags.h"
#include "tools/summary.h"
#include "tools/torch_flags.h"

namespace tenon::cli {
namespace {

template <class Work>
double SecondsTaken(Trace& trace, std::string_view name, const Work& work) {
  double seconds = 0;
  {
    const Stopwatch stopwatch(seconds);
    const Trace::Span traced(&trace, name, "file");
    work();
  }
  return seconds;
}

std::optional<int64_t> FileSize(const std::string& path) {
  std::error_code error;
  const auto size = std::filesystem::file_size(path, error);
  if (error || path == "-") return std::nullopt;
  return static_cast<int64_t>(size);
}

Census CensusAsWritten(const Module& module, FileFormat format) {
  Census census = TakeCensus(module);
  if (const int64_t copies = format != FileFormat::kTir ? onnx::CountCopies(module) : 0) {
    census.operators += copies;
    census.by_name["Identity"] += copies;
  }
  return census;
}

std::vector<std::string> PassNames(Session& session, const std::vector<std::string>& values) {
  std::vector<std::string> known = {"all"};
  for (const Pass* pass : session.context().registry().passes()) known.push_back(pass->name);
  std::vector<std::string> names = SplitNames(values);
  for (const std::string& name : names) {
    if (std::ranges::find(known, name) != known.end()) continue;
    session.Fail(Exit::kUsage, absl::StrCat("unknown pass '", name, "'", Suggest(name, known)));
  }
  return names;
}

class Opt final : public Command {
 public:
  void Declare(Flags& flags) override {
    flags.AddFile(FileRole::kInputModel, "IN", input_,
                  "The model: .onnx, .onnxtxt, .ir or .tir; - is standard input");
    flags.AddFile(FileRole::kOutputModel, "-o,--output OUT", output_,
                  "The result; its extension picks the format");
    flags.Add("-q,--quiet", quiet_, "Leave out the closing table");
    flags.Group("MODEL");
    read_.Declare(flags);
    interface_.Declare(flags);
    write_.Declare(flags);
    flags.Group("TORCHSCRIPT");
    torch_.Declare(flags);
    flags.Group("PASSES");
    pipeline_.Declare(flags);
    flags.Add("--threads N", threads_,
              "Threads for work on large weights; 1 by default, and 0 is one for each core");
    flags.Group("DEBUGGING");
    flags.Add("--stats", stats_, "Show time and work for each pass and rule, and declined folds");
    flags.AddFile(
        FileRole::kOutput, "--trace FILE.json", trace_path_,
        "Write a timeline of reading, the passes, verifying and writing, as a Chrome trace");
    flags.Add("--print-before PASS", print_before_, "Print the graph before a pass, or 'all'");
    flags.Add("--print-after PASS", print_after_, "Print the graph after a pass, or 'all'");
    flags.Add("--print-changed", print_changed_, "Print the graph after each pass that changed it");
    debug_.Declare(flags);
  }

  Exit Run(Session& session) override {
    Exit status = Exit::kDone;
    try {
      status = Optimize(session);
    } catch (const Stop& stop) {
      status = stop.status;
    }
    if (trace_path_.empty() || status == Exit::kUsage || session.files().has_collision())
      return status;
    const absl::Status written = WriteFile(trace_path_, trace_.ToJson());
    if (written.ok()) return status;
    session.Fail(status == Exit::kDone ? Exit::kBadInput : status, written.message());
  }

 private:
  Exit Optimize(Session& session) {
    const Pipeline repair = pipeline_.LeadingRepair(session);
    Model model;
    const double read_seconds = SecondsTaken(trace_, "read", [&] {
      model = ReadModel(session, input_, {.tolerates_misfits = repair.empty()});
    });
    const bool is_replay = debug_.AdoptReproducer(session, model, pipeline_);
    if (output_.empty() && !is_replay) session.Fail(Exit::kUsage, "-o OUT is required");
    const FileFormat format = OutputFormat(session, output_, model.format);
    const ModelSize before = {TakeCensus(*model.module), std::ssize(model.file->bytes())};
    const Pipeline convert = read_.Conversion(session, model);
    if (convert.empty()) torch_.opset = read_.opset;
    Pipeline pipeline = torch_.MakePipeline(session, model, format, pipeline_, interface_);
    pipeline.insert(pipeline.begin() + std::ssize(repair), convert.begin(), convert.end());
    interface_.Apply(session, model.module->main(), !repair.empty());

    const RunOptions options = MakeOptions(session);
    const RunResult run = debug_.Run(session, model, pipeline, options, pipeline_.budget);
    if (!run.ok()) {
      const bool names_no_value = run.outcome == RunOutcome::kInvalidInput &&
                                  !run.diagnostics.empty() &&
                                  run.diagnostics.back().pass == kKeepOutputsPass;
      return names_no_value ? Exit::kUsage : ExitFor(run.outcome);
    }
    if (pipeline_.passes.empty()) {
      for (const auto& note : {onnx::NoteOnOverridableInitializers(model.module->main()),
                               onnx::NoteOnClaims(*model.module, options)}) {
        if (note) session.Report(*note);
      }
    }

    if (output_.empty()) {
      session.Out("the failure is gone\n");
      return Exit::kDone;
    }

    const double write_seconds = SecondsTaken(
        trace_, "write", [&] { WriteModel(session, *model.module, output_, format, write_); });
    std::string tables;
    if (stats_) {
      absl::StrAppend(&tables, FormatStatistics(run, read_seconds, write_seconds),
                      SummarizeCost(model.module->main()), "\n");
    }
    if (!quiet_) {
      tables += FormatSummary(before, {CensusAsWritten(*model.module, format), FileSize(output_)},
                              stats_);
    }
    OutputStreamOf(output_) == STDOUT_FILENO ? session.Log(tables) : session.Out(tables);
    return Exit::kDone;
  }

  RunOptions MakeOptions(Session& session) {
    RunOptions options = pipeline_.MakeOptions(session);
    constexpr int64_t kMaxThreads = 1024;
    if (const int64_t threads = threads_.value_or(1); threads >= 0 && threads <= kMaxThreads) {
      options.threads = static_cast<int>(threads);
    } else {
      session.Fail(Exit::kUsage, absl::StrCat("--threads takes a number from 0 to ", kMaxThreads));
    }
    options.time_rules = stats_;
    options.trace = &trace_;
    options.print = {.before = PassNames(session, print_before_),
                     .after = PassNames(session, print_after_),
                     .on_change = print_changed_,
                     .sink = [&session](std::string_view heading, std::string_view text) {
                       session.Log(absl::StrCat("// ", heading, "\n", text));
                     }};
    return options;
  }

  std::string input_;
  std::string output_;
  ReadFlags read_;
  InterfaceFlags interface_;
  WriteFlags write_;
  TorchFlags torch_;
  PipelineFlags pipeline_;
  DebugFlags debug_;
  std::optional<int64_t> threads_;
  bool quiet_ = false;
  bool stats_ = false;
  std::string trace_path_;
  Trace trace_;
  std::vector<std::string> print_before_;
  std::vector<std::string> print_after_;
  bool print_changed_ = false;
};

}  // namespace

std::unique_ptr<Command> MakeOpt() { return std::make_unique<Opt>(); }

}  // namespace tenon::cli

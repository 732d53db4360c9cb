#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <chrono>
#include <climits>
#include <filesystem>

#include "tenon/driver/optimize.h"
#include "tenon/pass/trace.h"
#include "tenon/passes/cost.h"
#include "tenon/support/wording.h"
#include "tools/assume_flag.h"
#include "tools/check_flags.h"
#include "tools/command.h"
#include "tools/model_files.h"
#include "tools/pipeline_flags.h"
#include "tools/standby.h"
#include "tools/summary.h"

namespace tenon::cli {
namespace {

template <class Work>
double SecondsTaken(Trace& trace, std::string_view name, const Work& work) {
  const auto start = std::chrono::steady_clock::now();
  const Trace::Span traced(&trace, name, "file");
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

std::optional<int64_t> FileSize(const std::string& path) {
  std::error_code error;
  const auto size = std::filesystem::file_size(path, error);
  if (error || path == "-") return std::nullopt;
  return static_cast<int64_t>(size);
}

template <class Setting>
std::vector<Setting> SettingsFrom(const std::vector<std::string>& texts) {
  return std::vector<Setting>(texts.begin(), texts.end());
}

// "a=1,b=2" is two settings, and "a,b=2" is one.
std::vector<std::string> SplitSettings(const std::vector<std::string>& values) {
  const auto is_setting = [](const std::string& part) { return absl::StrContains(part, '='); };
  std::vector<std::string> settings;
  for (const std::string& value : values) {
    std::vector<std::string> parts = SplitNames({value});
    if (parts.empty() || !std::ranges::all_of(parts, is_setting)) parts = {value};
    settings.insert(settings.end(), parts.begin(), parts.end());
  }
  return settings;
}

bool HasValueNamed(const Graph& graph, const std::string& name) {
  if (std::ranges::count(graph.input_ports(), name, &Port::name) > 0 ||
      std::ranges::count(graph.output_ports(), name, &Port::name) > 0) {
    return true;
  }
  for (const Node& node : graph.nodes()) {
    for (const Value& output : node.outputs()) {
      if (output.name() == name) return true;
    }
  }
  return false;
}

// SplitNames, but a name that the graph has keeps its commas.
std::vector<std::string> ValueNames(const Graph& graph, const std::vector<std::string>& values) {
  std::vector<std::string> names;
  for (const std::string& value : values) {
    std::vector<std::string> parts = SplitNames({value});
    if (value.find(',') != value.npos && HasValueNamed(graph, value)) parts = {value};
    names.insert(names.end(), parts.begin(), parts.end());
  }
  return names;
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
                  "The model: .onnx, .onnxtxt, .pt2, .ir or .tir; - is standard input");
    flags.AddFile(FileRole::kOutputModel, "-o,--output OUT", output_,
                  "The result; its extension picks the format");
    flags.Add("-q,--quiet", quiet_, "Leave out the closing table");
    flags.Group("MODEL");
    read_.Declare(flags);
    assume_.Declare(flags);
    flags.Add("--input-shape NAME=SIZES", input_shapes_,
              "Set an input's shape, such as x=1,3,224,224 or x=batch,3,?,?");
    flags.Add("--dim NAME=SIZE", dims_, "Set a named size in every input, such as batch=1");
    flags.Add("--batch SIZE|NAME", batch_,
              "Change a fixed batch to a number, or to a name for any, and mend the nodes");
    flags.Add("--batch-axis NAME=AXIS", batch_axes_,
              "An input whose batch is not its first axis, such as state=1 or rate=none");
    flags.Add("--freeze-initializers", freeze_initializers_,
              "Make constants of the initializers that a caller could override");
    flags.Add("--keep-outputs NAMES", keep_outputs_,
              "Keep only these outputs; any value outside a branch or loop can be one");
    flags.Add("--cut-inputs NAMES", cut_inputs_, "Make inputs of these inner values");
    flags.Add("--drop-unused-inputs", drop_unused_inputs_,
              "Remove the inputs that no output needs");
    flags.Add("--rename OLD=NEW", rename_, "Rename an input or an output of the result");
    flags.Add("--dtype float16|bfloat16", dtype_, "Run to-float16 after the other passes",
              {"float16", "bfloat16"});
    write_.Declare(flags);
    flags.Group("TORCHSCRIPT");
    flags.AddFile(FileRole::kInput, "--weights FILE", weights_,
                  "The module's parameters and buffers, as .safetensors");
    flags.Add("--input-type NAME=TYPE", input_types_,
              "The element type of an input that is a bare Tensor, such as ids=int64");
    flags.Add("--dynamic-axes NAME=AXES", dynamic_axes_,
              "Axes of a traced input whose size may change, such as x=0 or ids=0:batch,1:seq");
    flags.Add("--input-value NAME=VALUE", input_values_,
              "Fix an input to a Python literal, such as mask=None or causal=False");
    flags.Group("PASSES");
    pipeline_.Declare(flags);
    flags.Add("--threads N", threads_,
              "Threads for work on large weights; 0, the default, is one for each core");
    flags.Group("DEBUGGING");
    flags.Add("--stats", stats_, "Show time and work for each pass and rule, and declined folds");
    flags.AddFile(
        FileRole::kOutput, "--trace FILE.json", trace_path_,
        "Write a timeline of reading, the passes, verifying and writing, as a Chrome trace");
    flags.Add("--print-before PASS", print_before_, "Print the graph before a pass, or 'all'");
    flags.Add("--print-after PASS", print_after_, "Print the graph after a pass, or 'all'");
    flags.Add("--print-changed", print_changed_, "Print the graph after each pass that changed it");
    flags.Add("--explain RULE", explain_, "Say why a rule did not fire where it came nearest");
    flags.Add("--on-failure stop|skip", on_failure_,
              "With 'skip', undo a faulty rule or pass, warn, and finish without it",
              {"stop", "skip"});
    flags.AddFile(FileRole::kOutput, "--reproducer FILE", reproducer_,
                  "If a pass fails, write a file that `tenon opt FILE` replays");
    flags.AddFile(FileRole::kOutput, "--report FILE.html", report_,
                  "Write a page on what each pass and rule did");
    flags.Group("CHECKING RESULTS");
    check_.DeclareWithCheck(flags);
  }

  Exit Run(Session& session) override {
    Exit status = Exit::kDone;
    try {
      ReadOptimizeAndWrite(session);
    } catch (const Stop& stop) {
      status = stop.status;
    }
    if (trace_path_.empty() || status == Exit::kUsage || session.files()->has_collision())
      return status;
    const absl::Status written = WriteFile(trace_path_, trace_.ToJson());
    if (written.ok()) return status;
    session.Fail(status == Exit::kDone ? Exit::kBadInput : status, written.message());
  }

 private:
  void ReadOptimizeAndWrite(Session& session) {
    OptimizeOptions options = MakeOptions(session);
    std::optional<Standby> standby;
    const auto stand_by = [&] {
      if (standby || reproducer_.empty()) return;
      standby.emplace(session, [&](const PassEvent& event) {
        session.Write(reproducer_,
                      PrintReproducer(event.module, MakeReproducer(options, {event.step})));
        session.Report(NoteOnReplay(session));
      });
    };
    // A fork costs least while the process is small, but a stream can be read only once.
    if (FileSize(input_)) stand_by();
    Model* model = nullptr;
    const double read_seconds =
        SecondsTaken(trace_, "read", [&] { model = &ReadModel(session, input_); });
    const bool is_replay = pipeline_.AdoptReproducer(session, *model, options);
    if (output_.empty() && !is_replay) session.Fail(Exit::kUsage, "-o OUT is required");
    if (!options.check) RefuseIdleCheckFlags(session, options);
    const FileFormat format = FormatToWrite(session, *model, output_);
    options.output_format = format;
    options.must_be_writable |= !output_.empty() && format != FileFormat::kTir;
    options.cut_inputs = ValueNames(model->module->main(), cut_inputs_);
    options.keep_outputs = ValueNames(model->module->main(), keep_outputs_);
    if (options.keep_outputs.empty() && !keep_outputs_.empty()) {
      session.Fail(Exit::kUsage, "--keep-outputs: a model needs at least one output");
    }
    const ModelSize before = {quiet_ ? Census() : TakeCensus(*model->module),
                              std::ssize(model->file->bytes())};

    stand_by();
    if (standby && standby->is_twin()) options.report = options.reproducer = "";
    OptimizeResult run = [&] {
      const Watchdog watchdog(session.activity(), options.run.pass_timeout);
      return Optimize(*model, options);
    }();
    standby.reset();
    if (run.wrote_reproducer) run.diagnostics.push_back(NoteOnReplay(session));
    session.Require(run);
    if (output_.empty()) return session.Out("the failure is gone\n");

    const double write_seconds = SecondsTaken(trace_, "write", [&] {
      WriteModel(session, *model, output_, format, write_, options.run.threads);
    });
    std::string tables;
    if (stats_) {
      absl::StrAppend(&tables, FormatStatistics(run, read_seconds, write_seconds),
                      SummarizeCost(model->module->main()), "\n");
    }
    if (!quiet_) {
      tables += FormatSummary(before, {CensusAsSaved(*model, format), FileSize(output_)}, stats_);
    }
    IsStandardOutput(output_) ? session.Log(tables) : session.Out(tables);
  }

  void RefuseIdleCheckFlags(Session& session, const OptimizeOptions& options) const {
    if (check_.tolerance.relative || check_.tolerance.absolute) {
      session.Fail(Exit::kUsage, "--rtol and --atol need --check");
    }
    if (check_.any_given() && !options.dtype && !absl::StrContains(options.passes, "to-float16")) {
      session.Fail(Exit::kUsage,
                   "--inputs, --seed, --runtime and --check-timeout need --check or to-float16");
    }
  }

  Diagnostic NoteOnReplay(const Session& session) const {
    return {.severity = Severity::kNote,
            .title = absl::StrCat("`", ReplayCommand(session, reproducer_), "` replays this")};
  }

  OptimizeOptions MakeOptions(Session& session) {
    OptimizeOptions options = pipeline_.MakeOptions(session);
    options.assume = assume_.Parse(session);
    options.input_shapes = SettingsFrom<ShapeSetting>(input_shapes_);
    options.dims = SettingsFrom<DimSetting>(SplitSettings(dims_));
    if (!batch_.empty()) options.batch.emplace().text = batch_;
    options.batch_axes = SettingsFrom<BatchAxisSetting>(batch_axes_);
    options.drop_unused_inputs = drop_unused_inputs_;
    options.rename = SettingsFrom<RenameSetting>(SplitSettings(rename_));
    if (!dtype_.empty()) {
      options.dtype = dtype_ == "float16" ? ElementType::kFloat16 : ElementType::kBFloat16;
    }
    options.freeze_initializers = freeze_initializers_;
    options.opset = read_.opset;
    options.torch = {.weights_file = weights_,
                     .input_types = SettingsFrom<TypeSetting>(input_types_),
                     .dynamic_axes = SettingsFrom<AxisSetting>(dynamic_axes_),
                     .input_values = SettingsFrom<ValueSetting>(input_values_)};
    options.check = check_.check;
    options.checking = check_.MakeSettings(session);
    options.report = report_;
    options.reproducer = reproducer_;

    RunOptions& run = options.run;
    if (on_failure_ == "skip") run.on_failure = OnFailure::kSkip;
    run.threads = static_cast<int>(std::clamp<int64_t>(threads_.value_or(0), INT_MIN, INT_MAX));
    run.time_rules = stats_;
    run.explain = SplitNames(explain_);
    run.trace = &trace_;
    run.print = {.before = PassNames(session, print_before_),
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
  AssumeFlag assume_;
  std::vector<std::string> input_shapes_;
  bool freeze_initializers_ = false;
  std::vector<std::string> keep_outputs_;
  std::vector<std::string> dims_;
  std::string batch_;
  std::vector<std::string> batch_axes_;
  std::vector<std::string> cut_inputs_;
  bool drop_unused_inputs_ = false;
  std::vector<std::string> rename_;
  std::string dtype_;
  WriteFlags write_;
  std::string weights_;
  std::vector<std::string> input_types_;
  std::vector<std::string> dynamic_axes_;
  std::vector<std::string> input_values_;
  PipelineFlags pipeline_;
  CheckFlags check_;
  std::string on_failure_ = "stop";
  std::string reproducer_;
  std::string report_;
  std::optional<int64_t> threads_;
  bool quiet_ = false;
  bool stats_ = false;
  std::string trace_path_;
  Trace trace_;
  std::vector<std::string> explain_;
  std::vector<std::string> print_before_;
  std::vector<std::string> print_after_;
  bool print_changed_ = false;
};

}  // namespace

std::unique_ptr<Command> MakeOpt() { return std::make_unique<Opt>(); }

}  // namespace tenon::cli

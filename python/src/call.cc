#include "python/src/call.h"

#include <absl/strings/str_cat.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <chrono>
#include <exception>
#include <new>

#include "python/src/options.h"
#include "python/src/text.h"
#include "python/src/workspace.h"
#include "tenon/driver/inspect.h"
#include "tenon/driver/messages.h"
#include "tenon/torch/export.h"

namespace tenon::python {
namespace {

// For RunOptions::is_cancelled. Waiting for the GIL can take milliseconds, so it seldom asks.
class SignalWatch {
 public:
  explicit SignalWatch(Workspace& workspace) : workspace_(&workspace) {}

  bool operator()() {
    if (workspace_->interruption.is_valid() || IsLeftBehind()) return true;
    if (Clock::now() < next_look_) return false;
    try {
      const Locked locked;
      try {
        HandleSignals();
      } catch (nb::python_error& raised) {
        workspace_->interruption = TakeException(raised);
      }
    } catch (const Cancelled&) {
      return true;
    }
    next_look_ = Clock::now() + kPause;
    return workspace_->interruption.is_valid();
  }

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr std::chrono::milliseconds kPause{50};

  Workspace* workspace_;
  Clock::time_point next_look_ = Clock::now() + kPause;
};

// `spell` gives the keyword for an option and its value, or None if the function has none.
Diagnostic SpellHints(Diagnostic diagnostic, const nb::callable& spell) {
  for (const Hint& hint : std::exchange(diagnostic.hints, {})) {
    const auto keyword = nb::cast<std::optional<Text>>(
        Invoke(spell, nb::make_tuple(Text{hint.option}, Text{hint.value})));
    const std::string text = hint.before + (keyword ? keyword->bytes : hint.option) + hint.after;
    if (ToString(hint) == diagnostic.title) {
      diagnostic.title = text;
    } else if (keyword) {
      diagnostic.notes.push_back(text);
    }
  }
  return diagnostic;
}

nb::dict ToFields(const Diagnostic& diagnostic) {
  nb::dict fields;
  fields["severity"] = diagnostic.severity == Severity::kError     ? "error"
                       : diagnostic.severity == Severity::kWarning ? "warning"
                                                                   : "note";
  fields["title"] = Text{diagnostic.title};
  fields["code"] = Text{diagnostic.code};
  fields["message"] = Text{diagnostic.message};
  fields["location"] = Text{diagnostic.location};
  fields["snippet"] = Text{diagnostic.snippet};
  nb::list notes;
  for (const std::string& note : diagnostic.notes) notes.append(Text{note});
  fields["notes"] = nb::tuple(notes);
  fields["pass_name"] = Text{diagnostic.pass};
  fields["rule"] = Text{diagnostic.rule};
  fields["cpp_file"] = Text{diagnostic.cpp_file};
  fields["cpp_line"] = diagnostic.cpp_line;
  fields["_text"] = Text{Format(diagnostic)};
  return fields;
}

// No runtime loads such a file. One that came so is still written back.
absl::Status RequireTypedInputs(const Model& model) {
  if (model.revision_trusted == model.module->revision()) return absl::OkStatus();
  const Graph& graph = model.module->main();
  for (const Value& input : graph.arguments()) {
    const Port& port = graph.input_ports()[input.index()];
    if (port.type.is_unknown() && input.type().is_unknown() && input.declared_type().is_unknown() &&
        port.default_value.is_null()) {
      return absl::InvalidArgumentError(
          absl::StrCat("cannot write the model as ONNX: the input '", port.name, "' has no type"));
    }
  }
  return absl::OkStatus();
}

// One call of a public function, and all that was said in it. Each step works without the GIL, and
// returns whether it succeeded; otherwise `outcome` and `diagnostics` say why.
class Call {
 public:
  // The options must outlive it.
  explicit Call(const Options& options) : options_(options) {}

  bool Create(ModuleHandle& module) {
    return Start(module, [&](const LoadOptions& options) {
      return Model{.module = std::make_unique<Module>(module.context()), .files = options.files};
    });
  }

  bool Load(ModuleHandle& module, const Text& path) {
    return Start(module, [&](const LoadOptions& options) {
      return tenon::Load(module.context(), path.bytes, options);
    });
  }

  bool LoadBytes(ModuleHandle& module, const nb::bytes& model) {
    const std::string_view bytes(model.c_str(), model.size());
    return Start(module, [&](const LoadOptions& options) {
      return tenon::Load(module.context(), InputFile::FromBytes(std::string(bytes), "<memory>"),
                         options);
    });
  }

  // From the JSON of an ExportedProgram, and the options' weights.
  bool LoadProgram(ModuleHandle& module, const nb::bytes& program) {
    const std::string_view json(program.c_str(), program.size());
    return Start(module, [&](const LoadOptions& options) -> absl::StatusOr<Model> {
      auto read = torch::ReadProgram(module.context(), json, options_.weights, options.warnings);
      if (!read.ok()) return read.status();
      Model model{*std::move(read), FileFormat::kTorchScript, nullptr, options.files};
      model.revision_trusted = model.module->revision();
      return model;
    });
  }

  bool Verify(ModuleHandle& module) {
    return Step(module, [&](Model& model) { Report(tenon::Verify(model)); });
  }

  // These two give JSON.
  Text Inspect(ModuleHandle& module) {
    Text json;
    const Access access(module, Need::kRun);
    WithoutGil(module.workspace, [&] { json.bytes = ToJson(tenon::Inspect(*module.model)); });
    return json;
  }

  Text InspectFile(ModuleHandle& module, const Text& path) {
    Text json;
    const Turn turn(module.workspace);
    turn.RequireOutermost();
    if (module.workspace.watched == nullptr) throw IrError("a model is loaded already");
    const LoadOptions options = {.files = module.workspace.watched->files};
    WithoutGil(module.workspace, [&] {
      const absl::StatusOr<Inspection> found =
          tenon::Inspect(module.context(), path.bytes, options);
      if (Report(found.status())) json.bytes = ToJson(*found);
    });
    return json;
  }

  bool Optimize(ModuleHandle& module) {
    return Step(module, [&](Model& model) {
      OptimizeOptions options = options_.optimize;
      options.run.is_cancelled = SignalWatch(module.workspace);
      if (!is_for_memory()) {
        const absl::StatusOr<FileFormat> format = OutputFormat(model, options_.output);
        if (!Report(format.status(), RunOutcome::kBadPipeline)) return;
        // `from_torch`, which brings the weights, converts whatever it writes.
        if (options.torch.weights == nullptr) options.output_format = *format;
      }
      options.must_be_writable = options.output_format != FileFormat::kTir;
      if (!Report(AdoptReproducer(model, options).status())) return;
      OptimizeResult result = tenon::Optimize(model, options);
      Report(result);
      statistics_ = std::move(result.statistics);
    });
  }

  bool Compare(ModuleHandle& module, const std::vector<Buffer>& inputs,
               const std::vector<Buffer>& outputs) {
    BorrowedArrays arrays;
    TorchExample example;
    for (const Buffer& input : inputs) example.inputs.push_back(arrays.Borrow(input));
    for (const Buffer& output : outputs) example.outputs.push_back(arrays.Borrow(output));
    return Step(module, [&](Model& model) {
      Report(CompareWithExample(model, example, options_.optimize.checking));
    });
  }

  // To the output, or else to the bytes that it returns.
  nb::bytes Write(ModuleHandle& module, bool is_last_use) {
    std::string bytes;
    Step(module, [&](Model& model) { WriteTo(model, bytes); });
    if (is_last_use) Release(module);  // before the bytes are copied
    return nb::bytes(bytes.data(), bytes.size());
  }

  // Frees the model and lets go of its files, unless a callback may have kept a part of it.
  static void Release(ModuleHandle& module) {
    const Turn turn(module.workspace);
    turn.RequireOutermost();
    if (nb::len(module.workspace.callbacks) != 0) return;
    module.Close();
    module.workspace.watched = std::make_shared<WatchedFiles>();
  }

  RunOutcome outcome() const { return outcome_; }

  nb::list Diagnostics(const nb::callable& spell) const {
    nb::list all;
    for (const Diagnostic& each : diagnostics_) all.append(ToFields(SpellHints(each, spell)));
    return all;
  }

  nb::list Statistics() const {
    nb::list all;
    for (const PassStatistics& pass : statistics_) {
      const nb::dict rules;
      const nb::dict counters;
      for (const auto& [name, rule] : pass.rules) rules[ToStr(name)] = rule.rewrites;
      for (const auto& [name, count] : pass.counters) counters[ToStr(name)] = count;
      all.append(
          nb::make_tuple(ToStr(pass.name), pass.runs, pass.edits, pass.seconds, rules, counters));
    }
    return all;
  }

 private:
  bool is_for_memory() const { return options_.output == "-"; }

  bool Report(const RunResult& run) {
    for (Diagnostic& each : Abridge(run.diagnostics)) diagnostics_.push_back(std::move(each));
    if (!run.ok()) outcome_ = run.outcome;
    return run.ok();
  }

  bool Report(const absl::Status& status, RunOutcome otherwise = RunOutcome::kInvalidInput) {
    return status.ok() || Report(RunResult{otherwise, {ToDiagnostic(status)}});
  }

  bool WithoutGil(Workspace& workspace, absl::FunctionRef<void()> work) {
    const auto fail = [this](const char* title, const char* message) {
      Report(RunResult{RunOutcome::kInvalidInput, {{.title = title, .message = message}}});
    };
    {
      const Unlocked unlocked;
      try {
        work();
      } catch (const Cancelled&) {
        outcome_ = RunOutcome::kCancelled;
      } catch (const std::bad_alloc&) {
        fail("out of memory", "");
      } catch (const std::exception& error) {
        fail("internal error", error.what());
      } catch (...) {
        fail("internal error", "an exception of an unknown type");
      }
    }
    if (workspace.interruption.is_valid()) throw Interrupted{{}, &workspace};
    if (outcome_ == RunOutcome::kCancelled && IsLeftBehind()) throw Cancelled();
    return outcome_ == RunOutcome::kDone;
  }

  bool Start(ModuleHandle& module,
             absl::FunctionRef<absl::StatusOr<Model>(const LoadOptions&)> load) {
    const Turn turn(module.workspace);
    turn.RequireOutermost();
    if (module.module != nullptr || module.workspace.watched == nullptr) {
      throw IrError("a model is loaded already");
    }
    const std::shared_ptr<RunFiles> files = module.workspace.watched->files;
    absl::StatusOr<Model> model;
    const bool is_loaded = WithoutGil(module.workspace, [&] {
      if (!is_for_memory() &&
          !Report(files->Add(FileRole::kOutputModel, "the output", options_.output))) {
        return;
      }
      RunResult said;
      model = load({.warnings = &said.diagnostics, .files = files});
      Report(said);
      Report(model.status());
    });
    if (is_loaded) module.Open(*module.model.emplace(*std::move(model)).module);
    return is_loaded;
  }

  bool Step(ModuleHandle& module, absl::FunctionRef<void(Model&)> work) {
    const Access access(module, Need::kRun);
    module.workspace.lent_tensors->RequireUnwritten();
    return WithoutGil(module.workspace, [&] {
      std::vector<Diagnostic> errors = module.VerifyLooseEdits();
      if (errors.empty()) return work(*module.model);
      Report(RunResult{RunOutcome::kInvalidInput, std::move(errors)});
    });
  }

  void WriteTo(Model& model, std::string& bytes) {
    const bool is_tir =
        !is_for_memory() &&
        OutputFormat(model, options_.output).value_or(FileFormat::kTir) == FileFormat::kTir;
    if (!is_tir && !Report(RequireTypedInputs(model))) return;
    RunResult said;
    const SaveOptions options = {.external_data = options_.external_data,
                                 .warnings = &said.diagnostics,
                                 .threads = options_.optimize.run.threads};
    absl::Status status;
    if (!is_for_memory()) {
      status = Save(model, options_.output, options);
    } else if (absl::StatusOr<std::string> result = Serialize(model, options); result.ok()) {
      bytes = *std::move(result);
    } else {
      status = result.status();
    }
    Report(said);
    if (!Report(status) && is_for_memory() && absl::IsResourceExhausted(status)) {
      diagnostics_.back().hints.push_back({.before = "give a path as ", .option = "output"});
    }
  }

  const Options& options_;
  RunOutcome outcome_ = RunOutcome::kDone;
  std::vector<Diagnostic> diagnostics_;
  std::vector<PassStatistics> statistics_;
};

}  // namespace

void BindCall(nb::module_& module) {
  nb::enum_<RunOutcome>(module, "Outcome")
      .value("DONE", RunOutcome::kDone)
      .value("WRONG_USAGE", RunOutcome::kBadPipeline)
      .value("BAD_MODEL", RunOutcome::kInvalidInput)
      .value("PASS_FAILED", RunOutcome::kPassFailed)
      .value("CANCELLED", RunOutcome::kCancelled);
  nb::class_<Call>(module, "Call")
      .def(nb::init<const Options&>(), nb::keep_alive<1, 2>())
      .def("create", &Call::Create)
      .def("load", &Call::Load)
      .def("load_bytes", &Call::LoadBytes)
      .def("load_program", &Call::LoadProgram)
      .def("verify", &Call::Verify)
      .def("inspect", &Call::Inspect)
      .def("inspect_file", &Call::InspectFile)
      .def("optimize", &Call::Optimize)
      .def("compare", &Call::Compare)
      .def("write", &Call::Write)
      .def_static("release", &Call::Release)
      .def_prop_ro("outcome", &Call::outcome)
      .def("diagnostics", &Call::Diagnostics)
      .def("statistics", &Call::Statistics);
}

}  // namespace tenon::python

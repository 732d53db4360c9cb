#include "python/src/call.h"

#include <exception>
#include <new>

#include "tenon/driver/messages.h"
#include "tenon/driver/shrunk_input.h"
#include "tenon/pass/plugin.h"

namespace tenon::python {

bool Call::Step(absl::FunctionRef<void()> work) {
  const auto fail = [this](const char* title, const char* message) {
    Report(RunResult{RunOutcome::kInvalidInput, {{.title = title, .message = message}}});
  };
  try {
    const ShrunkInputHandler handler(*files_);
    work();
  } catch (const std::bad_alloc&) {
    fail("out of memory", "");
  } catch (const std::exception& error) {
    fail("internal error", error.what());
  } catch (...) {
    fail("internal error", "an exception of an unknown type");
  }
  return outcome_ == RunOutcome::kDone;
}

bool Call::Report(const RunResult& run) {
  for (Diagnostic& each : Abridge(run.diagnostics)) diagnostics_.push_back(std::move(each));
  if (!run.ok()) outcome_ = run.outcome;
  return run.ok();
}

bool Call::Report(const absl::Status& status, RunOutcome otherwise) {
  return status.ok() || Report(RunResult{otherwise, {ToDiagnostic(status)}});
}

Model& Call::model() {
  if (!model_) throw IrError("no model is loaded");
  return *model_;
}

bool Call::Start() {
  if (context_ != nullptr) throw IrError("a model is loaded already");
  context_ = std::make_unique<Context>();
  RegisterAll(context_->registry());
  for (const std::string& plugin : options_.optimize.plugins) {
    if (!Report(LoadPlugin(plugin, context_->registry()), RunOutcome::kBadPipeline)) return false;
  }
  return is_for_memory() ||
         Report(files_->Add(FileRole::kOutputModel, "the output", options_.output));
}

bool Call::LoadWith(absl::FunctionRef<absl::StatusOr<Model>(const LoadOptions&)> load) {
  return Step([&] {
    if (!Start()) return;
    RunResult said;
    absl::StatusOr<Model> model = load({.warnings = &said.diagnostics, .files = files_});
    Report(said);
    if (Report(model.status())) model_ = *std::move(model);
  });
}

bool Call::Load(const std::string& path) {
  return LoadWith(
      [&](const LoadOptions& options) { return tenon::Load(*context_, path, options); });
}

bool Call::LoadBytes(std::string_view bytes) {
  return LoadWith([&](const LoadOptions& options) {
    return tenon::Load(*context_, InputFile::FromBytes(std::string(bytes), "<memory>"), options);
  });
}

bool Call::Verify() {
  return Step([&] { Report(tenon::Verify(model())); });
}

bool Call::Optimize() {
  return Step([&] {
    OptimizeOptions options = options_.optimize;
    if (!is_for_memory()) {
      const absl::StatusOr<FileFormat> format = OutputFormat(model(), options_.output);
      if (!Report(format.status(), RunOutcome::kBadPipeline)) return;
      // `from_torch`, which brings the weights, converts whatever it writes.
      if (options.torch.weights == nullptr) options.output_format = *format;
    }
    if (!Report(AdoptReproducer(model(), options).status())) return;
    Report(tenon::Optimize(model(), options));
  });
}

bool Call::Compare(const TorchExample& example) {
  return Step([&] { Report(CompareWithExample(model(), example, options_.optimize.checking)); });
}

bool Call::Write(std::string& bytes) {
  return Step([&] {
    RunResult said;
    const SaveOptions options = {.external_data = options_.external_data,
                                 .warnings = &said.diagnostics};
    absl::Status status;
    if (!is_for_memory()) {
      status = Save(model(), options_.output, options);
    } else if (absl::StatusOr<std::string> result = Serialize(model(), options); result.ok()) {
      bytes = *std::move(result);
    } else {
      status = result.status();
    }
    Report(said);
    if (!Report(status) && is_for_memory() && absl::IsResourceExhausted(status)) {
      diagnostics_.back().hints.push_back({.before = "give a path as ", .option = "output"});
    }
  });
}

void Call::Close() {
  model_.reset();
  context_.reset();
  files_ = std::make_shared<RunFiles>();
}

}  // namespace tenon::python

#include "tools/session.h"

#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <future>

#include "tenon/driver/messages.h"
#include "tenon/ir/sources.h"
#include "tenon/onnx/declarations.h"
#include "tenon/pass/plugin.h"

namespace tenon::cli {
namespace {

std::string_view Environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

std::unique_ptr<Context> MakeStockContext() {
  auto context = std::make_unique<Context>();
  RegisterAll(context->registry());
  return context;
}

}  // namespace

Session::Session(CommandOptions options, Activity& activity, const CrashHandler& crash_handler)
    : options_(std::move(options)),
      activity_(activity),
      crash_handler_(crash_handler),
      out_is_terminal_(isatty(STDOUT_FILENO) != 0),
      log_is_terminal_(isatty(STDERR_FILENO) != 0 && Environment("TERM") != "dumb"),
      colour_(log_is_terminal_ && Environment("NO_COLOR").empty()) {}

void Session::MakeContextDuring(absl::FunctionRef<void()> work) {
  auto made = std::async(std::launch::async | std::launch::deferred, MakeStockContext);
  work();
  stock_context_ = made.get();
}

Context& Session::context() {
  if (context_ == nullptr) {
    context_ = stock_context_ != nullptr ? std::move(stock_context_) : MakeStockContext();
    activity_.Watch(*context_);
    if (options_.add_passes) options_.add_passes(context_->registry());
  }
  return *context_;
}

void Session::RequireUnchangedInputs() const {
  for (const Model& model : models_) Require(CheckSources(*model.module));
}

void Session::Write(const std::string& path, std::string_view bytes) const {
  RequireUnchangedInputs();
  Require(WriteFile(path, bytes));
}

void Session::LoadPlugin(const std::string& path) {
  Require(options_.load_plugin ? options_.load_plugin(path, context())
                               : tenon::LoadPlugin(path, context().registry()),
          Exit::kUsage);
  plugins_.push_back(path);
}

void Session::DeclareOperators(const std::string& path) {
  Require(onnx::DeclareOperators(context(), path));
  declarations_.push_back(path);
}

void Session::ClearProgress() const {
  if (std::exchange(shows_progress_, false)) std::fputs("\r\x1b[K", stderr);
}

void Session::Out(std::string_view text) const {
  ClearProgress();
  std::fwrite(text.data(), 1, text.size(), stdout);
  // A pass may yet crash.
  std::fflush(stdout);
}

void Session::Log(std::string_view text) const {
  if (files_->log_hits_input()) return;
  ClearProgress();
  std::fflush(stdout);
  std::fwrite(text.data(), 1, text.size(), stderr);
}

void Session::Progress(std::string_view line) const {
  if (!log_is_terminal_) return;
  Log(line);
  shows_progress_ = true;
}

void Session::Report(const Diagnostic& diagnostic) const { Log(Format(diagnostic, colour_)); }

void Session::Report(std::span<const Diagnostic> diagnostics) const {
  for (const Diagnostic& diagnostic : Abridge(diagnostics)) Report(diagnostic);
}

void Session::Require(const RunResult& run) const {
  Report(run.diagnostics);
  switch (run.outcome) {
    case RunOutcome::kDone:
      return;
    case RunOutcome::kBadPipeline:
      throw Stop{Exit::kUsage};
    case RunOutcome::kInvalidInput:
      throw Stop{Exit::kBadInput};
    case RunOutcome::kPassFailed:
    case RunOutcome::kCancelled:
      throw Stop{Exit::kPassFailed};
  }
}

void Session::Fail(Exit status, std::string_view message, std::string_view note) const {
  Diagnostic diagnostic = ToDiagnostic(absl::UnknownError(std::string(message)));
  if (!note.empty()) diagnostic.notes.emplace_back(note);
  Report(diagnostic);
  throw Stop{status};
}

}  // namespace tenon::cli

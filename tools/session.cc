#include "tools/session.h"

#include <absl/strings/str_cat.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <map>

#include "tenon/ir/sources.h"
#include "tenon/onnx/onnx.h"
#include "tenon/pass/plugin.h"
#include "tenon/torch/torch.h"
#include "tools/embedding.h"
#include "tools/interface_flags.h"

namespace tenon::cli {
namespace {

constexpr int kMaxDiagnosticsOfAKind = 20;

std::string_view Environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

}  // namespace

Session::Session(CommandOptions options, Embedding* embedding)
    : options_(std::move(options)),
      embedding_(embedding),
      out_is_terminal_(isatty(STDOUT_FILENO) != 0),
      log_is_terminal_(embedding == nullptr && isatty(STDERR_FILENO) != 0 &&
                       Environment("TERM") != "dumb"),
      colour_(log_is_terminal_ && Environment("NO_COLOR").empty()) {}

Context& Session::context() {
  if (context_ == nullptr) {
    context_ = std::make_unique<Context>();
    onnx::Register(context_->registry());
    torch::Register(context_->registry());
    RegisterKeepOutputs(context_->registry());
    if (options_.add_passes) options_.add_passes(context_->registry());
  }
  return *context_;
}

Module& Session::Keep(std::unique_ptr<Module> module) {
  files_.AddAsSources(*module);
  return *modules_.emplace_back(std::move(module));
}

void Session::RequireUnchangedInputs() const {
  for (const auto& module : modules_) Require(CheckSources(*module));
}

void Session::Write(const std::string& path, std::string_view bytes) const {
  RequireUnchangedInputs();
  Require(WriteFile(path, bytes));
}

void Session::LoadPlugin(const std::string& path) {
  Require(tenon::LoadPlugin(path, context().registry()), Exit::kUsage);
  plugins_.push_back(path);
}

void Session::ClearProgress() const {
  if (std::exchange(shows_progress_, false)) std::fputs("\r\x1b[K", stderr);
}

void Session::Out(std::string_view text) const {
  if (embedding_ != nullptr) return;
  ClearProgress();
  std::fwrite(text.data(), 1, text.size(), stdout);
}

void Session::Log(std::string_view text) const {
  if (embedding_ != nullptr || files_.log_hits_input()) return;
  ClearProgress();
  std::fflush(stdout);
  std::fwrite(text.data(), 1, text.size(), stderr);
}

void Session::Progress(std::string_view line) const {
  if (!log_is_terminal_) return;
  Log(line);
  shows_progress_ = true;
}

void Session::Report(const Diagnostic& diagnostic) const {
  if (embedding_ != nullptr) return embedding_->diagnostics.push_back(diagnostic);
  Log(Format(diagnostic, colour_));
}

void Session::Report(std::span<const Diagnostic> diagnostics) const {
  std::map<std::string_view, int> counts;
  for (const Diagnostic& diagnostic : diagnostics) {
    // Errors are lists of what to mend, and the verifier bounds them itself.
    if (diagnostic.severity == Severity::kError ||
        ++counts[diagnostic.code] <= kMaxDiagnosticsOfAKind) {
      Report(diagnostic);
    }
  }
  for (const auto& [code, count] : counts) {
    if (count <= kMaxDiagnosticsOfAKind) continue;
    Report({.severity = Severity::kNote,
            .title = absl::StrCat(count - kMaxDiagnosticsOfAKind, " more like those above"),
            .code = std::string(code)});
  }
}

void Session::Fail(Exit status, std::string_view message, std::string_view note) const {
  // A reader's error has the source line indented below its first. Any other line end is
  // part of a name.
  const size_t end = message.find("\n  ");
  Diagnostic diagnostic{.title = std::string(message.substr(0, end))};
  if (end != std::string_view::npos) diagnostic.snippet = message.substr(end + 1);
  if (!note.empty()) diagnostic.notes.emplace_back(note);
  Report(diagnostic);
  throw Stop{status};
}

}  // namespace tenon::cli

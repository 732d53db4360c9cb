#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <deque>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tenon/driver/driver.h"
#include "tenon/driver/model.h"
#include "tenon/support/diagnostic.h"
#include "tools/crash_handler.h"

namespace tenon::cli {

enum class Exit : uint8_t {
  kDone = 0,
  kBadInput = 1,  // Also: the output cannot be written, or there is a difference.
  kUsage = 2,
  kPassFailed = 3,
};

// Thrown to end the command, once the reason has been reported.
struct Stop {
  Exit status;
};

// What one run of the command shares: the context, the models, and the terminal.
class Session {
 public:
  Session(CommandOptions options, Activity& activity, const CrashHandler& crash_handler);

  const std::string& program() const { return options_.name; }
  // Has the stock dialects and passes and the host's, from first use on.
  Context& context();
  // Registers the stock passes on another thread, which has ended when this returns.
  void MakeContextDuring(absl::FunctionRef<void()> work);
  // Follows all runs of the context.
  Activity& activity() const { return activity_; }
  const CrashHandler& crash_handler() const { return crash_handler_; }
  // Keeps a model alive as long as the session.
  Model& Keep(Model model) { return models_.emplace_back(std::move(model)); }
  void LoadPlugin(const std::string& path);
  const std::vector<std::string>& plugins() const { return plugins_; }
  void DeclareOperators(const std::string& path);
  const std::vector<std::string>& declarations() const { return declarations_; }
  const std::shared_ptr<RunFiles>& files() const { return files_; }
  // Stops the command if a file that its models came from was changed in place.
  void RequireUnchangedInputs() const;
  // Writes a result that was made from those models.
  void Write(const std::string& path, std::string_view bytes) const;

  // Results go to standard output, and all else to standard error.
  void Out(std::string_view text) const;
  void Log(std::string_view text) const;
  void Report(const Diagnostic& diagnostic) const;
  // Shows only the first few of a kind.
  void Report(std::span<const Diagnostic> diagnostics) const;
  // A line that the next output overwrites. Shown only on a terminal.
  void Progress(std::string_view line) const;
  bool out_is_terminal() const { return out_is_terminal_; }
  bool log_is_terminal() const { return log_is_terminal_; }

  [[noreturn]] void Fail(Exit status, std::string_view message, std::string_view note = "") const;
  void Require(const absl::Status& status, Exit otherwise = Exit::kBadInput) const {
    if (!status.ok()) Fail(otherwise, status.message());
  }
  // Reports its diagnostics, and stops the command if it failed.
  void Require(const RunResult& run) const;
  template <class T>
  T Require(absl::StatusOr<T> result, Exit otherwise = Exit::kBadInput) const {
    Require(result.status(), otherwise);
    return *std::move(result);
  }

 private:
  void ClearProgress() const;

  CommandOptions options_;
  Activity& activity_;
  const CrashHandler& crash_handler_;
  std::unique_ptr<Context> stock_context_;
  std::unique_ptr<Context> context_;
  std::deque<Model> models_;
  std::vector<std::string> plugins_;
  std::vector<std::string> declarations_;
  std::shared_ptr<RunFiles> files_ = std::make_shared<RunFiles>();
  bool out_is_terminal_;
  bool log_is_terminal_;
  bool colour_;
  mutable bool shows_progress_ = false;
};

}  // namespace tenon::cli

#pragma once

// One call of `optimize`, `verify` or `from_torch`: a model, and all that was said about it.

#include <absl/functional/function_ref.h>

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tenon/tenon.h"

namespace tenon::python {

struct CallOptions {
  OptimizeOptions optimize;
  // "-" is memory.
  std::string output = "-";
  onnx::ExternalData external_data = onnx::ExternalData::kAuto;
};

// It does not touch Python, so it works without the GIL. No step throws: each returns whether it
// succeeded, and otherwise `outcome` and `diagnostics` say why.
class Call {
 public:
  // The options must outlive it.
  explicit Call(const CallOptions& options) : options_(options) {}

  bool Load(const std::string& path);
  bool LoadBytes(std::string_view bytes);
  bool Verify();
  bool Optimize();
  bool Compare(const TorchExample& example);
  // To the output, or else to `bytes`.
  bool Write(std::string& bytes);
  // Frees the model, and lets go of its files.
  void Close();

  RunOutcome outcome() const { return outcome_; }
  const std::vector<Diagnostic>& diagnostics() const { return diagnostics_; }

 private:
  bool Step(absl::FunctionRef<void()> work);
  bool Start();
  bool LoadWith(absl::FunctionRef<absl::StatusOr<Model>(const LoadOptions&)> load);
  bool Report(const RunResult& run);
  bool Report(const absl::Status& status, RunOutcome otherwise = RunOutcome::kInvalidInput);
  bool is_for_memory() const { return options_.output == "-"; }
  Model& model();

  const CallOptions& options_;
  std::unique_ptr<Context> context_;
  std::shared_ptr<RunFiles> files_ = std::make_shared<RunFiles>();
  std::optional<Model> model_;
  RunOutcome outcome_ = RunOutcome::kDone;
  std::vector<Diagnostic> diagnostics_;
};

}  // namespace tenon::python

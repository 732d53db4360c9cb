#include "tools/check_flags.h"

#include <absl/strings/str_cat.h>

#include <chrono>

namespace tenon::cli {

std::function<void(std::string_view)> ProgressReporter(const Session& session) {
  using Clock = std::chrono::steady_clock;
  return [&session, last = Clock::now()](std::string_view what) mutable {
    constexpr std::chrono::seconds kPause(10);
    if (session.log_is_terminal()) return session.Progress(what);
    if (Clock::now() - last < kPause) return;
    last = Clock::now();
    session.Log(absl::StrCat("progress: ", what, "\n"));
  };
}

void CheckFlags::Declare(Flags& flags) {
  flags.AddFile(FileRole::kInput, "--inputs [NAME=]FILE", inputs,
                "Run on these instead of made-up inputs: .npz, .npy, or ONNX's .pb");
  flags.Add("--seed N", seed, "The seed of made-up inputs");
  flags.Add("--rtol X", tolerance.relative, "Relative tolerance; 1e-3 for float32");
  flags.Add("--atol X", tolerance.absolute,
            "Absolute tolerance; for float32, 1e-4 of the tensor's largest magnitude");
  flags.AddFile(FileRole::kInput, "--runtime FILE", runtime, "ONNX Runtime's shared library");
  flags.Add("--check-timeout SECONDS", timeout,
            "Give up on a run of the model that takes longer; 45 by default");
}

bool CheckFlags::any_given() const {
  return !inputs.empty() || seed || tolerance.relative || tolerance.absolute || !runtime.empty() ||
         timeout;
}

absl::StatusOr<std::unique_ptr<debug::Executor>> CheckFlags::LoadExecutor() const {
  debug::OnnxRuntimeOptions options{.library = runtime};
  if (timeout) options.timeout_seconds = *timeout;
  return debug::LoadOnnxRuntime(options);
}

std::unique_ptr<debug::Executor> CheckFlags::RequireExecutor(const Session& session) const {
  auto executor = LoadExecutor();
  if (!executor.ok()) {
    session.Fail(Exit::kBadInput, executor.status().message(),
                 "comparing results needs it: install conda-forge's onnxruntime-cpp, or name "
                 "libonnxruntime.so with --runtime FILE");
  }
  return *std::move(executor);
}

debug::CheckOptions CheckFlags::MakeOptions(const Session& session, const Graph& graph) const {
  if (!(tolerance.relative.value_or(0) >= 0 && tolerance.absolute.value_or(0) >= 0)) {
    session.Fail(Exit::kUsage, "--rtol and --atol take numbers that are not negative");
  }
  if (!(timeout.value_or(1) > 0)) session.Fail(Exit::kUsage, "--check-timeout must be above 0");
  return {.inputs = {.seed = static_cast<uint64_t>(seed.value_or(0)),
                     .given = session.Require(debug::ReadInputs(graph, inputs))},
          .tolerance = tolerance,
          .progress = ProgressReporter(session)};
}

}  // namespace tenon::cli

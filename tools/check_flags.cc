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

void CheckFlags::DeclareWithCheck(Flags& flags) {
  flags.Add("--check", check,
            "Compare the results before and after under ONNX Runtime, and trace a mismatch to its "
            "rewrite");
  Declare(flags);
}

bool CheckFlags::any_given() const {
  return !inputs.empty() || seed || tolerance.relative || tolerance.absolute || !runtime.empty() ||
         timeout;
}

CheckSettings CheckFlags::MakeSettings(const Session& session) const {
  CheckSettings settings = {.input_files = inputs,
                            .seed = static_cast<uint64_t>(seed.value_or(0)),
                            .tolerance = tolerance,
                            .runtime = {.library = runtime},
                            .progress = ProgressReporter(session)};
  if (timeout) settings.runtime.timeout_seconds = *timeout;
  return settings;
}

debug::CheckOptions RequireCheckOptions(const Session& session, const Graph& graph,
                                        const CheckSettings& settings) {
  auto options = MakeCheckOptions(graph, settings);
  const Exit otherwise = absl::IsOutOfRange(options.status()) ? Exit::kUsage : Exit::kBadInput;
  return session.Require(std::move(options), otherwise);
}

}  // namespace tenon::cli

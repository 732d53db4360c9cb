#pragma once

// All that `tenon opt` does between reading and writing. A Hint names an option by its flag.

#include <absl/status/statusor.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tenon/debug/check.h"
#include "tenon/debug/reproducer.h"
#include "tenon/driver/model.h"
#include "tenon/driver/settings.h"
#include "tenon/onnx/claims.h"
#include "tenon/rewrite/rewriter.h"
#include "tenon/torch/safetensors.h"

namespace tenon {

/// How a TorchScript graph becomes ONNX. Set fields by name: a later release may add some.
struct TorchOptions {
  /// The module's parameters and buffers: a `.safetensors` file, or else tensors in memory.
  std::string weights_file;
  const torch::Weights* weights = nullptr;
  /// What the graph's text does not say of its inputs.
  std::vector<TypeSetting> input_types;
  std::vector<AxisSetting> dynamic_axes;
  std::vector<ValueSetting> input_values;
};

/// How models are run and compared. Set fields by name: a later release may add some.
struct CheckSettings {
  /// Your own inputs, one entry a run, and files of more, as debug::ReadInputs takes them. Without
  /// either, inputs are made up.
  std::vector<debug::Values> inputs;
  std::vector<std::string> input_files;
  /// A reproducer's inputs, used if there are no others. What does not fit is made up.
  std::optional<debug::Values> replayed_inputs;
  /// For made-up inputs.
  uint64_t seed = 0;
  /// How far the outputs may differ.
  debug::Tolerance tolerance;
  /// What runs the models: `executor`, or if that is null, ONNX Runtime.
  debug::Executor* executor = nullptr;
  debug::OnnxRuntimeOptions runtime;
  /// Told what the check is doing.
  std::function<void(std::string_view)> progress;
};

/// Reads the files of inputs, and checks all inputs against `graph`. An error with the code
/// kOutOfRange is about a tolerance or the timeout.
absl::StatusOr<debug::CheckOptions> MakeCheckOptions(const Graph& graph,
                                                     const CheckSettings& settings);

/// What Optimize does, in this order. Set fields by name: a later release may add some.
struct OptimizeOptions {
  /// What to rely on, though the model only claims it.
  onnx::Claims assume;
  /// Inner values that become further inputs. What only they needed goes.
  std::vector<std::string> cut_inputs;
  /// Sets named sizes, in every input that has them.
  std::vector<DimSetting> dims;
  /// New shapes for inputs. Sizes of one name are promised to be equal.
  std::vector<ShapeSetting> input_shapes;
  /// Makes constants of the initializers that a caller could override.
  bool freeze_initializers = false;
  /// The only outputs, unless it is empty. Any value outside a branch or loop can be one.
  std::vector<std::string> keep_outputs;
  /// Removes the inputs that no output needs.
  bool drop_unused_inputs = false;
  /// Changes a fixed batch to a number, or to a name for any. It is each input's first axis, but
  /// for those in `batch_axes`.
  std::optional<AxisSize> batch;
  std::vector<BatchAxisSetting> batch_axes;
  /// Converts to this version of ONNX's operators.
  std::optional<int64_t> opset;
  /// For TorchScript only.
  TorchOptions torch;

  /// Such as "dce,repeat(fold,cse)" or "none". If it is empty, "default" runs, and notes name the
  /// options that would allow more.
  std::string passes;
  /// In the place of `passes`: steps, whose passes need not be registered.
  std::optional<Pipeline> pipeline;
  /// How they run: what is skipped, what follows a failure, threads, hooks and the trace.
  RunOptions run;
  /// What folding may add and spend.
  FoldBudget fold_budget;
  /// kFloat16 or kBFloat16: `to-float16` then follows the passes. It runs the model as `checking`
  /// says.
  std::optional<ElementType> dtype;
  /// New names for some inputs and outputs of the result.
  std::vector<RenameSetting> rename;
  /// New names for all inputs and all outputs of the result, by position; empty keeps them.
  std::vector<std::string> input_names;
  std::vector<std::string> output_names;
  /// What the result will be saved as. For kTir, named passes get TorchScript unconverted.
  FileFormat output_format = FileFormat::kOnnx;
  /// Set it if Save as ONNX follows. Where that would fail, the pass at fault is then named.
  bool must_be_writable = false;

  /// Compares the results before and after, and traces a mismatch to its rewrite.
  bool check = false;
  CheckSettings checking;
  /// Where to write a page on what each pass and rule did.
  std::string report;
  /// Where to write a file that replays a pass's failure, and the plugins that it should mention.
  std::string reproducer;
  std::vector<std::string> plugins;
};

/// What Optimize gives. kBadPipeline stands for any wrong option, and kInvalidInput also for a file
/// that cannot be read or written.
struct OptimizeResult : RunResult {
  /// The last comparison, if `check` was set.
  debug::CheckResult check;
  /// Whether a pass failed, and `reproducer` now replays that.
  bool wrote_reproducer = false;
};

/// Changes the interface, converts, and runs the passes. Each step is a pass, and is verified,
/// blamed and checked as one. If an ONNX model refuses one change of its interface, all are undone.
/// After a later failure, the passes before it stay done: load the model anew to try other options.
OptimizeResult Optimize(Model& model, const OptimizeOptions& options = {});

/// The passes that options stand for.
struct Plan {
  /// Whether the options are right. If not, there are no passes.
  RunResult validation;
  /// They run first. The numeric check takes what they leave as the model to preserve.
  Pipeline interface;
  /// Conversions, and then the passes that were asked for.
  Pipeline passes;
  /// They run last, after the numeric check, which pairs inputs and outputs by name.
  Pipeline naming;
};

/// What Optimize would run. It adds the files that the options name to `model.files`.
Plan MakePlan(const Model& model, const OptimizeOptions& options);

/// What replays a failure of `passes` under these options.
debug::Reproducer MakeReproducer(const OptimizeOptions& options, const Pipeline& passes);

/// If the model is a reproducer, takes that out of it, and fills in the options that are still at
/// their defaults, so that Optimize replays the failure.
absl::StatusOr<std::optional<debug::Reproducer>> AdoptReproducer(Model& model,
                                                                 OptimizeOptions& options);

/// One run of a module in PyTorch: the tensors that went in and came out, in order.
struct TorchExample {
  std::vector<Tensor> inputs;
  std::vector<Tensor> outputs;
};

/// Compares a converted model with PyTorch, with the runtime's optimizer off and then on. A
/// difference is kPassFailed. Of `settings`, it takes what runs the model, and the tolerance.
RunResult CompareWithExample(const Model& model, const TorchExample& example,
                             const CheckSettings& settings = {});

/// Reads a size such as "4096", "64K", "1.5MiB" or "unlimited". Each step is 1024.
std::optional<int64_t> ParseByteCount(std::string_view text);

}  // namespace tenon

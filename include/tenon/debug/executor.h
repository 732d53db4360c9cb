#pragma once

#include <absl/status/statusor.h>

#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "tenon/ir/module.h"

namespace tenon::debug {

/// The inputs or the outputs of one run, by name. A sequence is a list attribute, and an empty
/// optional is None.
using Values = std::map<std::string, Attribute>;

/// A model that is ready to run. It does not refer to the module that it was made from.
class Program {
 public:
  virtual ~Program() = default;
  /// Inputs that the model does not have are ignored. Gives every output.
  virtual absl::StatusOr<Values> Run(const Values& inputs) = 0;
};

/// Runs models, as the referee of the numeric check. An error with the code kUnimplemented blames
/// the executor, which lacks an operator or a type. With kDeadlineExceeded or kResourceExhausted
/// the executor gave up. Any other blames the model; kAborted is a crash.
class Executor {
 public:
  virtual ~Executor() = default;
  /// Prepares a module that verifies.
  virtual absl::StatusOr<std::unique_ptr<Program>> Load(const Module& module) = 0;
  /// Optional: reads a file without Tenon, so that Tenon's import and export can be checked.
  virtual absl::StatusOr<std::unique_ptr<Program>> LoadFile(const std::string& /*path*/) {
    return absl::UnimplementedError("this executor reads no files");
  }
  /// Optional: the same executor with an optimizer of its own switched on, as users would run it.
  /// It lives as long as this one.
  virtual Executor* optimizing() { return nullptr; }
};

/// How ONNX Runtime is found and run.
struct OnnxRuntimeOptions {
  /// The shared library. By default, the one that the dynamic loader finds.
  std::string library;
  /// For one operator.
  int threads = 1;
  /// A run that takes longer counts as hung. Loading gets as long, and more for a large model.
  double timeout_seconds = 45;
  /// Whether a process that has refused a model or an input serves again. Starting one takes far
  /// longer than a tiny model does, but a refusal may follow damage to its memory.
  bool reuse_after_refusal = false;
};

/// Loads ONNX Runtime, which stays loaded until the process ends. Its own optimizer is off, and on
/// in `optimizing()`. Models run in forked processes, so a crash or a hang is only an error. Those
/// processes end with the executor and its programs. An operator that the runtime lacks runs
/// through its `expand` hook.
absl::StatusOr<std::unique_ptr<Executor>> LoadOnnxRuntime(const OnnxRuntimeOptions& options = {});

/// Computes a node's outputs. An absent input is a null attribute.
using Kernel = std::function<absl::StatusOr<std::vector<Attribute>>(
    const Node& node, std::span<const Attribute> inputs)>;

/// Runs the main graph's nodes through `kernels`, which are keyed by names such as "acme::Scale".
/// A node with no kernel goes to `others`, which must outlive the result. If that is null, or the
/// operator is not of ONNX's default domain, its `fold` hook is tried first. One of your own
/// domain with neither runs through its `expand` hook.
std::unique_ptr<Executor> MakeKernelExecutor(std::map<std::string, Kernel> kernels,
                                             Executor* others = nullptr);

}  // namespace tenon::debug

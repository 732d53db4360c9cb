#pragma once

#include <absl/status/statusor.h>

#include <functional>
#include <map>
#include <memory>
#include <string>

#include "tenon/ir/tensor.h"
#include "tenon/support/file.h"

namespace tenon::torch {

/// A module's state, by dotted name. Lend one through RunOptions for `torch-bind-weights`.
struct Weights {
  /// Parameters and buffers, such as "encoder.0.weight".
  std::map<std::string, Tensor, std::less<>> tensors;
  /// Attributes that are no tensors, as Python literals.
  std::map<std::string, std::string, std::less<>> metadata;
  /// The dtype of each tensor that Tenon cannot hold. Only reading one is an error.
  std::map<std::string, std::string, std::less<>> unreadable;
};

/// The tensors are views that keep `file` alive.
absl::StatusOr<Weights> ReadSafetensors(const std::shared_ptr<const InputFile>& file);

}  // namespace tenon::torch

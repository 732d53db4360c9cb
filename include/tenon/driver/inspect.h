#pragma once

// What `tenon inspect` shows.

#include <absl/status/statusor.h>

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "tenon/driver/model.h"

namespace tenon {

/// A summary of a model. Its types and sizes are valid as long as the model's context.
struct Inspection {
  /// The most weights that are listed.
  static constexpr size_t kMostWeights = 10;
  /// An input, an output or a weight.
  struct Entry {
    std::string name;
    Type type;
    /// Of a weight; otherwise 0.
    int64_t bytes = 0;
  };

  /// As declared. Weights that a caller may override are not among the inputs.
  std::vector<Entry> inputs;
  std::vector<Entry> outputs;
  /// The domains that it imports.
  std::vector<Opset> opsets;
  /// How many there are of each operator, at every depth and in functions.
  std::map<std::string, int64_t> operators;
  /// The elements of its weights, and their bytes.
  int64_t parameters = 0;
  int64_t parameter_bytes = 0;
  /// Of the longest run, by the names that the model gives its sizes. Unknown if it is invalid.
  Dim multiply_adds;
  /// How many nodes that leaves out, since their sizes or trips are not known.
  int64_t num_uncounted = 0;
  /// The largest first.
  std::vector<Entry> largest_weights;
  /// What stands in the way of optimizing it.
  std::vector<Diagnostic> obstacles;
};

/// Reads no weights, takes an invalid model, and leaves the model as it is.
Inspection Inspect(Model& model);
/// The same for a file. If an ONNX model does not load, as when its external data is missing, that
/// is the first obstacle.
absl::StatusOr<Inspection> Inspect(Context& context, const std::string& path,
                                   const LoadOptions& options = {});

/// One object, with the members' names as keys. A size is a number, an expression or null.
std::string ToJson(const Inspection& inspection);

}  // namespace tenon

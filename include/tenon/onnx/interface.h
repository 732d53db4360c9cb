#pragma once

// Changes to a model's inputs and outputs, for use before a pipeline. A function that returns an
// error has left the graph as it was.

#include <absl/status/statusor.h>

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tenon/ir/module.h"
#include "tenon/pass/registry.h"
#include "tenon/support/diagnostic.h"

namespace tenon::onnx {

/// A new shape for one of a model's inputs.
struct InputShape {
  /// The input's name.
  std::string name;
  /// Numbers, symbols of the graph's context, or unknown.
  std::vector<Dim> dims;
};

/// A new size for one axis of an input, both by position.
struct InputSize {
  size_t input = 0;
  size_t axis = 0;
  /// A number, a symbol of the graph's context, or unknown.
  Dim size;
};

/// Reads one size: a number, a name, or "?".
absl::StatusOr<Dim> ParseSize(Context& context, std::string_view text);

/// Reads "NAME=1,3,height,?": each size is a number, a name, or "?" for any. "NAME=" is a scalar.
/// A size's name may be any text in double quotes, with \x2c for a comma and \x3d for "=".
absl::StatusOr<InputShape> ParseInputShape(Context& context, std::string_view text);

/// Gives inputs new shapes, forgets the declared shapes that followed from the old ones, and infers
/// the graph's types again. A shape that the operators cannot take is left for the verifier.
absl::Status SetInputShapes(Graph& graph, std::span<const InputShape> shapes);

/// The same for single axes. The others stay as they are, and their names stay claims.
void SetInputSizes(Graph& graph, std::span<const InputSize> sizes);

/// Every axis of the inputs whose size is declared with this name, with `size` in its place. Fails
/// if there is none.
absl::StatusOr<std::vector<InputSize>> FindNamedSize(const Graph& graph, std::string_view name,
                                                     Dim size);

/// Turns each input that has a default value into that constant. Returns how many there were.
size_t FreezeInitializers(Graph& graph);

/// Makes these the graph's outputs, in this order. Each names an output, an input, or a value
/// outside nested blocks. All inputs and nodes stay until Prune.
absl::Status KeepOutputs(Graph& graph, std::span<const std::string> names);

/// Makes further inputs of these values, which are outside nested blocks, and lets their readers
/// read those.
absl::Status CutInputs(Graph& graph, std::span<const std::string> names);

/// Erases the nodes that no output needs. Unlike `dce`, it does not keep an unknown operator for
/// the effects that it might have.
void Prune(Graph& graph);

/// Erases the inputs that nothing reads, and returns their names.
std::vector<std::string> DropUnusedInputs(Graph& graph);

/// Registers these and Assume as passes, with set-batch, name-ports and rename-ports.
void RegisterInterfacePasses(Registry& registry);

/// A note for the user, if FreezeInitializers would let more nodes be folded or fused.
std::optional<Diagnostic> NoteOnOverridableInitializers(const Graph& graph);

}  // namespace tenon::onnx

#pragma once

// What an ONNX file says of its shapes and no runtime checks. Reading keeps these claims for
// writing, and leaves them out of the types that passes see.

#include <optional>

#include "tenon/ir/module.h"
#include "tenon/pass/pass_manager.h"
#include "tenon/support/diagnostic.h"

namespace tenon::onnx {

/// Kinds of claims. Set fields by name: a later release may add some.
struct Claims {
  /// Axes of the inputs that have one name have one size.
  bool axis_names = false;
  /// The shapes are right that are declared for the results of unknown operators and of calls, for
  /// the inputs of functions, and for the elements of a sequence that is an input.
  bool declared_shapes = false;
};

/// Lets passes rely on these claims, by making them part of the module's types. Where one is false,
/// the optimized model may give wrong results. A claim that the operators contradict is left for
/// the verifier.
void Assume(Module& module, const Claims& claims);

/// A note for the user, if Assume would let the default pipeline rewrite more. Call it after that
/// pipeline, with the same options. It tries the claims out, and leaves the module as it was.
std::optional<Diagnostic> NoteOnClaims(Module& module, const RunOptions& options = {});

}  // namespace tenon::onnx

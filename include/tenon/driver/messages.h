#pragma once

// For showing what Load, Optimize and Save have to say.

#include <absl/status/status.h>

#include <span>
#include <vector>

#include "tenon/support/diagnostic.h"

namespace tenon {

/// The error of a failed call, with the source line that a reader quotes as its snippet.
Diagnostic ToDiagnostic(const absl::Status& status);

/// An error whose title names an option. Its first hint is that title as data, which Format does
/// not repeat.
Diagnostic OptionError(Hint title);

/// For the error of debug::LoadOnnxRuntime, with how to get the runtime.
Diagnostic MissingRuntime(const absl::Status& cause);

/// All errors, and of the rest the first few of each code, with a note that counts the others.
std::vector<Diagnostic> Abridge(std::span<const Diagnostic> diagnostics);

}  // namespace tenon

#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <string>
#include <string_view>

#include "tenon/ir/context.h"
#include "tenon/ir/module.h"

namespace tenon {

/// What Print leaves out. By default, nothing.
struct PrintOptions {
  /// Shortens large tensors, for people. Such text does not parse back.
  bool elide_tensors = false;
  /// Without these the text is shorter, and no longer lossless.
  bool locations = true;
  bool annotations = true;
  /// The working types of values other than a graph's inputs. Declared types are always printed.
  bool types = true;
};

/// How Parse locates what it reads.
struct ParseOptions {
  /// Gives each node that states no location its place in the text, for diagnostics.
  bool locate_nodes = false;
  /// The number of the text's first line, where it is part of a larger file.
  int first_line = 1;
};

/// The module as `.tir`. It also prints a module that does not verify.
std::string Print(const Module& module, const PrintOptions& options = {});
/// One node with its blocks, shortened for a diagnostic, with no final newline. For a boundary, the
/// block's header and results. Its cost does not depend on the size of the graph around it.
std::string Print(const Node& node);

/// Reads `.tir`, without inferring types or verifying it. An error starts with
/// `file_name:line:column`.
absl::StatusOr<std::unique_ptr<Module>> Parse(Context& context, std::string_view text,
                                              std::string_view file_name = "<text>",
                                              const ParseOptions& options = {});
/// Reads what ToString gives for a type: "f32[batch,3]".
absl::StatusOr<Type> ParseType(Context& context, std::string_view text);
/// Reads what ToString gives for an attribute.
absl::StatusOr<Attribute> ParseAttribute(Context& context, std::string_view text);

}  // namespace tenon

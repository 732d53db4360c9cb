#pragma once

// The files that a module was made from. It learns of them from its reader, and from each tensor
// that it is given, and forgets none: what was computed from a file outlives the view of it.

#include <memory>
#include <span>

#include "lib/core/support/file_watch.h"
#include "tenon/ir/sources.h"

namespace tenon::detail {

std::span<const std::shared_ptr<FileWatch>> SourcesOf(const Module& module);
// Null is ignored.
void AddSource(Module& module, FileWatch* file);
void AddSourcesOf(Module& module, const Attribute& attribute);

}  // namespace tenon::detail

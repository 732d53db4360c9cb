#pragma once

#include "tenon/pass/registry.h"

namespace tenon {

/// Registers the passes that work on any dialect, and the invariants that they promise.
void RegisterGenericPasses(Registry& registry);

}  // namespace tenon

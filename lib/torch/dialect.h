#pragma once

#include "tenon/pass/registry.h"

namespace tenon::torch {

// Defines control flow, containers and writes. Functional operators come with their lowerings.
void RegisterDialect(Registry& registry);

}  // namespace tenon::torch

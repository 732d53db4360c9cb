#pragma once

#include "tenon/pass/registry.h"

namespace tenon {

// Each is defined in the file of its pass.
void RegisterCse(Registry& registry);
void RegisterDce(Registry& registry);
void RegisterHoistInvariants(Registry& registry);
void RegisterInlineFunctions(Registry& registry);
void RegisterLegalize(Registry& registry);
void RegisterLowerTuples(Registry& registry);
void RegisterPartition(Registry& registry);
void RegisterRewriteDrivers(Registry& registry);
void RegisterUnrollLoops(Registry& registry);

}  // namespace tenon

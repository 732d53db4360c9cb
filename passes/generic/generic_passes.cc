#include "passes/generic/generic_passes.h"

#include "tenon/passes/passes.h"

namespace tenon {

void RegisterGenericPasses(Registry& registry) {
  RegisterCse(registry);
  RegisterDce(registry);
  RegisterHoistInvariants(registry);
  RegisterInlineFunctions(registry);
  RegisterLegalize(registry);
  RegisterLowerTuples(registry);
  RegisterPartition(registry);
  RegisterRewriteDrivers(registry);
  RegisterUnrollLoops(registry);
}

}  // namespace tenon

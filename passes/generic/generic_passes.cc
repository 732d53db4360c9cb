#include "passes/generic/generic_passes.h"

#include "tenon/passes/passes.h"

namespace tenon {

void RegisterGenericPasses(Registry& registry) {
  RegisterCse(registry);
  RegisterDce(registry);
  RegisterInlineFunctions(registry);
  RegisterLegalize(registry);
  RegisterLowerTuples(registry);
  RegisterPartition(registry);
  RegisterRewriteDrivers(registry);
}

}  // namespace tenon

#include "tests/plugin/mistakes.h"

#include "tenon/pass/plugin.h"

void TenonRegisterPluginV1(tenon::Registry& registry) {
  tenon::mistakes::AddCrashes(registry);
  tenon::mistakes::AddInvalidEdits(registry);
  tenon::mistakes::AddOwnOperators(registry);
  tenon::mistakes::AddLosses(registry);
}

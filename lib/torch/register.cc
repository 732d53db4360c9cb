#include "lib/torch/dialect.h"
#include "passes/torch/passes.h"
#include "tenon/torch/torch.h"

namespace tenon::torch {

void Register(Registry& registry) {
  RegisterDialect(registry);
  RegisterPasses(registry);
}

}  // namespace tenon::torch

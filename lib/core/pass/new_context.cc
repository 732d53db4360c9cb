// A Context ties the layers together, so the one that owns its Registry makes it.

#include "lib/core/analysis/infer_node.h"
#include "lib/core/ir/context_state.h"
#include "lib/core/pass/registry_state.h"
#include "lib/core/support/access.h"

namespace tenon {

Context::Context() : state_(std::make_unique<detail::ContextState>()) {
  state_->registry = std::make_shared<Registry>();
  state_->definitions = &detail::Access::state(*state_->registry);
  state_->infer_new_node = InferNewNode;
}

}  // namespace tenon

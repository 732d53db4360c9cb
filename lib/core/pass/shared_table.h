#pragma once

#include "lib/core/pass/registry_state.h"
#include "lib/core/support/access.h"

namespace tenon::detail {

// Registry::shared for a reader: null if nobody has made the table.
template <class T>
const T* FindShared(const Registry& registry) {
  const auto& tables = Access::state(registry).shared;
  const auto found = tables.find(typeid(T));
  return found != tables.end() ? static_cast<const T*>(found->second.get()) : nullptr;
}

}  // namespace tenon::detail

#pragma once

#include <absl/container/inlined_vector.h>

#include "lib/core/ir/context_state.h"
#include "lib/core/support/access.h"
#include "tenon/ir/type.h"

namespace tenon {

// Calls `visit` on each size in the type, at any depth.
template <class Visit>
void ForEachSize(Type type, const Visit& visit) {
  for (const Dim size : detail::Access::storage(type).dims) visit(size);
  for (const Type part : type.parts()) ForEachSize(part, visit);
}

// The type with `change(size)` for each size in it, at any depth.
template <class Change>
Type MapSizes(Type type, const Change& change) {
  if (!type.has_rank() && type.parts().empty()) return type;
  detail::TypeStorage key = detail::Access::storage(type);
  absl::InlinedVector<Dim, 6> dims;
  for (const Dim size : key.dims) dims.push_back(change(size));
  absl::InlinedVector<Type, 2> parts;
  for (const Type part : type.parts()) parts.push_back(MapSizes(part, change));
  key.dims = dims;
  key.parts = parts.data();
  return InternType(*key.context, key);
}

// A generated symbol is good only within the run of inference that made it: a clone would share it.
inline Type WithoutGeneratedSymbols(Type type) {
  if (type.parts().empty() &&
      std::ranges::none_of(detail::Access::storage(type).dims, &Dim::has_generated_symbol)) {
    return type;
  }
  return MapSizes(type, [](Dim size) { return size.has_generated_symbol() ? Dim() : size; });
}

}  // namespace tenon

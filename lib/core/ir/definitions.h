#pragma once

// The part of a Registry that the layers below the pass manager read.

#include <absl/container/flat_hash_map.h>

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tenon/ir/annotation.h"
#include "tenon/ir/op_def.h"

namespace tenon {

struct Invariant;

namespace detail {

template <class T>
using ByName = std::map<std::string, T, std::less<>>;

template <class T>
const T* Find(const ByName<T>& table, std::string_view name) {
  const auto found = table.find(name);
  return found != table.end() ? &found->second : nullptr;
}

struct Definitions {
  std::optional<OpDef> FindOperator(const OpName& name, int64_t version) const;
  AnnotationPolicy PolicyOf(std::string_view key) const;

  // By qualified name, then by the version that introduced the definition.
  absl::flat_hash_map<std::string, std::map<int64_t, OpDef>> operators;
  // Newest first.
  std::vector<std::function<std::optional<OpDef>(const OpName& name, int64_t version)>> resolvers;
  std::string constant_domain;
  std::string constant_name;
  OpName constant_operator;
  ByName<CustomKindDef> custom_kinds;
  ByName<AnnotationPolicy> annotations;
  // Sorted by name.
  std::vector<const Invariant*> invariants;
};

const Definitions& DefinitionsOf(const Context& context);

}  // namespace detail
}  // namespace tenon

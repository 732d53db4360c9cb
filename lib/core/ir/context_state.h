#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include <array>
#include <deque>
#include <memory>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "lib/core/ir/accepted_nodes.h"
#include "lib/core/ir/definitions.h"
#include "lib/core/ir/dim_expr.h"
#include "lib/core/ir/hash.h"
#include "tenon/ir/context.h"

namespace tenon::detail {

inline constexpr OpName kBoundary("tenon", "boundary");

struct OpNameHash {
  size_t operator()(const OpName& name) const { return MixHash(0, name.hash()); }
};

struct ContextState {
  // An interned type, with what its spans point to.
  struct OwnedType {
    TypeStorage storage;
    std::vector<Dim> dims;
    std::vector<Type> parts;
    Attribute parameter;
  };
  struct TypeHash {
    size_t operator()(const TypeStorage* type) const;
  };
  struct TypeEqual {
    bool operator()(const TypeStorage* a, const TypeStorage* b) const;
  };

  std::deque<std::string> strings;
  absl::flat_hash_set<std::string_view> string_index;
  std::deque<DimExpr> dims;
  absl::flat_hash_map<std::string_view, const DimExpr*> dim_index;
  // A model multiplies the same few sizes over and over. The key is a size that is symbolic, and
  // the other's expression or number.
  absl::flat_hash_map<std::tuple<const DimExpr*, const DimExpr*, int64_t>, Dim> dim_products;
  std::deque<OwnedType> types;
  absl::flat_hash_set<const TypeStorage*, TypeHash, TypeEqual> type_index;
  // These spare the commonest questions the table.
  std::array<Type, static_cast<size_t>(TypeKind::kAbsent) + 1> simple_types;
  Type latest_constant_type;
  AcceptedNodes accepted_nodes;
  // Each name's versions, of which there are rarely more than one.
  absl::flat_hash_map<OpName, absl::InlinedVector<const Operator*, 1>, OpNameHash> operator_index;
  std::deque<Operator> operators;
  // Until a tensor type has an encoding, nothing need look for one.
  bool has_encodings = false;
  std::deque<SourceLine> lines;
  absl::flat_hash_map<std::tuple<const char*, uint32_t, const char*>, const SourceLine*> line_index;

  // From the layers above; see lib/core/pass/new_context.cc.
  std::shared_ptr<Registry> registry;
  const Definitions* definitions = nullptr;
  void (*infer_new_node)(Node& node) = nullptr;
};

// The interned type that equals `key`, whose spans are borrowed.
Type InternType(Context& context, const TypeStorage& key);

}  // namespace tenon::detail

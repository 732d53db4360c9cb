#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include <utility>
#include <vector>

#include "tenon/passes/legalize.h"

namespace tenon {

// Applies a target's type conversions to the nodes of one graph, first to last.
//
//   %c = Add(%a, %b) : f64      ->      %c32 = Add(Cast(%a), Cast(%b)) : f32
//   %d = Neg(%c) : f64                  %d = Cast(Neg(%c32)) : f64
class TypeConverter {
 public:
  explicit TypeConverter(const Target& target) : target_(&target) {}

  void ConvertInputs(Graph& graph);
  void ConvertOutputs(Graph& graph);
  // Whether a conversion made the node legal. If not, nothing changed.
  bool Convert(Node& node);
  // Erases the casts that converted readers went around.
  void EraseUnusedCasts();

 private:
  bool Apply(Node& node, const TypeConversion& conversion);
  bool ConvertInput(Node& node, size_t index, const TypeConversion& conversion);
  bool Retype(Value& value, const TypeConversion& conversion);
  Value& Cast(Builder& builder, Value& value, Type to, const TypeConversion& conversion);

  const Target* target_;
  // From a value to the same in a converted type. A rollback leaves entries that are erased.
  absl::flat_hash_map<std::pair<const Value*, const TypeConversion*>, Value*> converted_;
  std::vector<const Node*> unfinished_;
  std::vector<Node*> casts_;
  absl::flat_hash_set<const Node*> is_cast_;
};

}  // namespace tenon

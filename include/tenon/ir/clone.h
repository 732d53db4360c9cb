#pragma once

#include <memory>
#include <unordered_map>

#include "tenon/ir/builder.h"

namespace tenon {

/// Says which value stands for each original in a copy. A value with no entry stands for itself.
class ValueMap {
 public:
  /// Lets `copy` stand for `original`. It may be null, for an absent operand.
  void Set(const Value& original, Value* copy);
  /// Whether `original` has an entry.
  bool Contains(const Value& original) const;
  /// What stands for `original`; null for null.
  Value* operator()(Value* original) const;

 private:
  std::unordered_map<const Value*, Value*> map_;
};

/// Copies `node` with its blocks, names, types, annotations and location to the builder's place,
/// which may be in another module of the same context. Its outputs are added to `map`.
Node& Clone(const Node& node, Builder& builder, ValueMap& map, Caller at = Caller::current());

/// Appends copies of the arguments, nodes and results of `from` to `to`. Between graphs, the ports,
/// opsets and parameters are copied too.
void CloneInto(const Block& from, Block& to, ValueMap& map, Caller at = Caller::current());

/// A copy in the same context. Tensor data is shared.
std::unique_ptr<Module> Clone(const Module& module);

}  // namespace tenon

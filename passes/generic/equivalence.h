#pragma once

// When two nodes compute the same thing, and what merging them does to their annotations.

#include <absl/container/flat_hash_map.h>

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "tenon/core.h"

namespace tenon {

// Gives equal hashes to nodes that NodeMatcher matches.
class NodeHasher {
 public:
  // The threads are for reading large tensors.
  explicit NodeHasher(int threads) : threads_(threads) {}

  // An operand that has an entry in `stand_ins`, by its id, counts as that value.
  uint64_t Hash(const Node& node, std::span<const Value* const> stand_ins = {});

 private:
  uint64_t HashNode(const Node& node);
  uint64_t HashOperand(const Value* value) const;
  uint64_t HashAttribute(const Attribute& attribute);

  int threads_;
  std::span<const Value* const> stand_ins_;
  // The values that the node's blocks define, numbered in order.
  absl::flat_hash_map<const Value*, uint64_t> local_numbers_;
  // The first large tensor seen with each Tensor::Hash.
  absl::flat_hash_map<uint64_t, Tensor> first_tensors_;
};

// Of a node with blocks. It too is equal for nodes that match, but reads only how each block
// begins.
uint64_t HashOutline(const Node& node);

class NodeMatcher {
 public:
  explicit NodeMatcher(const Registry& registry) : registry_(&registry) {}

  // Whether `kept` can stand for `duplicate`. Effects and dominance are the caller's concern.
  bool Match(Node& kept, const Node& duplicate);
  // After a match: gives the kept node the annotations that their policies ask for.
  void MergeAnnotations() const;

 private:
  struct AnnotationEdit {
    Node* node;
    Value* value;
    std::string_view key;
    Attribute merged;
  };

  bool MatchNodes(Node& kept, const Node& duplicate);
  bool MatchInputs(const Node& kept, const Node& duplicate) const;
  bool MatchOutputs(Node& kept, const Node& duplicate, bool are_local);
  bool MatchBlocks(Block& kept, const Block& duplicate);
  bool MatchAnnotations(Attributes kept, Attributes duplicate, Node* node, Value* value);

  const Registry* registry_;
  const Node* root_ = nullptr;
  // From the values that the duplicate's blocks define to those of the kept node's.
  absl::flat_hash_map<const Value*, const Value*> counterparts_;
  std::vector<AnnotationEdit> edits_;
};

}  // namespace tenon

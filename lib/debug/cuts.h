#pragma once

// The ways in which the reducer makes a module smaller. Each edits a candidate, and returns false
// if it does not apply; the candidate is then thrown away.

#include <absl/container/flat_hash_map.h>

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "tenon/ir/module.h"

namespace tenon::debug {

// What each value was in a run of the whole model, by its name.
using Recording = absl::flat_hash_map<std::string, Attribute>;

// What takes the place of a value whose producer is gone.
enum class Filling : uint8_t {
  kMixed,  // Small integer tensors, which are often shapes, stay constants; the rest are inputs.
  kConstants,  // Every recorded value is a constant.
  kInputs,     // Every value is an input of its inferred type, symbols included.
};

// Gives the main graph's values distinct names, by which a Recording follows them through copies.
void NameValues(Graph& graph);

// Nodes other than constants, at every depth, in order.
std::vector<Node*> Operators(const Graph& graph);

// Every size above 2 in the shapes of the inputs and constants, largest first.
std::vector<int64_t> LargeSizes(const Graph& graph);

class Cutter {
 public:
  Cutter(Graph& graph, const Recording& recording, Filling filling)
      : graph_(graph), recording_(recording), filling_(filling) {}

  bool RemoveNodes(std::span<Node* const> nodes);
  bool RemoveOutputs(size_t first, size_t count);
  // Puts the contents of a block in the place of its node.
  bool Hoist(Node& node, size_t block);
  // Stops a value from flowing through a node's blocks.
  bool RemoveLane(Node& node, size_t lane);
  // Gives the inputs the shapes that they had in the recorded run.
  bool FixInputShapes();
  // Wherever an input or a constant has the size `from`, also as an element of a shape.
  bool ShrinkSize(int64_t from, int64_t to);
  // Turns the `index`th large constant into an input.
  bool Unweight(size_t index);
  // Drops what nothing uses any more, and types the ports. False if one has no known type.
  bool Finish();

  // Whether another Filling would have given another result.
  bool filling_mattered() const { return filling_mattered_; }

 private:
  const Attribute* Recorded(const Value& value) const;
  Type PortType(const Value& value, bool prefer_recorded) const;
  Value& NewInput(const Value& like, Type type);
  Value& Fill(const Value& lost);
  void CutUses(Value& lost);
  void KeepAlive(Value& value);

  Graph& graph_;
  const Recording& recording_;
  Filling filling_;
  bool filling_mattered_ = false;
  bool has_untyped_port_ = false;
};

}  // namespace tenon::debug

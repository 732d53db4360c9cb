#pragma once

// Turns a slot that holds a container into one slot for each part. The container is taken apart
// where it leaves and put together again where it arrives, so the graph stays valid, and what
// remains is to cancel those nodes against each other:
//
//   %t = If(%c) { yield %u } { yield %v }   ->   %a, %b = If(%c) { yield Unpack(%u) } { ... }
//                                                %t = Pack(%a, %b)

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "tenon/ir/builder.h"
#include "tenon/ir/control_flow.h"
#include "tenon/verify/checker.h"

namespace tenon {

// How one container splits, one level deep.
struct Splitter {
  // One for each part. The parts of `x` are named `x.LABEL`.
  std::vector<std::string> labels;
  // The type of a part in a slot of type `whole`, which may be untyped.
  std::function<Type(Type whole, size_t part)> part_type;
  // Builds the parts of `whole`. `types` are what `part_type` gave for it.
  std::function<std::vector<Value*>(Builder&, Value& whole, std::span<const Type> types)>
      take_apart;
  // Builds the container that takes over the uses and the name of `whole`.
  std::function<Value*(Builder&, const std::vector<Value*>& parts, const Value& whole)>
      put_together;
};

// Splits each slot of a lane. Later lanes shift, so split from the last to the first.
void SplitLane(Node& node, const Lane& lane, const Splitter& splitter,
               Caller at = Caller::current());

// Split a port of a graph. For a function, `calls` are all the nodes that call it.
void SplitInputPort(Graph& graph, Index index, const Splitter& splitter,
                    std::span<Node* const> calls = {});
void SplitOutputPort(Graph& graph, Index index, const Splitter& splitter,
                     std::span<Node* const> calls = {});

// The pass `lower-tuples`, as far as it gets: for a dialect that lowers other containers in turn
// with tuples. Where a tuple must stay, it is built and read with the operators `pack` and
// `unpack`. Returns why each such tuple stays.
std::vector<Violation> FlattenTuples(Module& module, const OpName& pack, const OpName& unpack);

}  // namespace tenon

#pragma once

// Small edits of a graph. None promises a valid result: the verifier and the executor sort that
// out. One that finds nothing to change leaves the graph as it is.

#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "lib/debug/explore/dice.h"
#include "tenon/ir/module.h"

namespace tenon::debug::explore {

// The attributes that the cases give to each operator. A dialect has no other list of them.
using SeenAttributes = std::map<std::string, std::vector<std::pair<std::string, Attribute>>>;

struct Mutation {
  Graph& graph;
  Dice& dice;
  const SeenAttributes& seen;
};

// Applies one of those below.
void Mutate(const Mutation& m);

// Of inputs and constants.
void ChangeElementTypeEverywhere(const Mutation& m);
void ChangeOneElementType(const Mutation& m);
void ChangeSizeEverywhere(const Mutation& m);
void ChangeOneSize(const Mutation& m);
void ChangeRankEverywhere(const Mutation& m);
void ChangeOneRank(const Mutation& m);
void BroadcastAgainstAnother(const Mutation& m);
void ChangeConstant(const Mutation& m);

// Of what a node is told.
void ChangeAttribute(const Mutation& m);
inline bool NamesElementType(std::string_view attribute) {
  return attribute == "to" || attribute.ends_with("dtype") || attribute == "stash_type";
}
// A list of axes, sizes or bounds, changed a little.
std::vector<int64_t> VaryIntegers(std::vector<int64_t> values, Dice& dice);

// Of the graph's form.
void ConstantToInput(const Mutation& m);
void InputToConstant(const Mutation& m);
void AddUser(const Mutation& m);
void ChangeOperand(const Mutation& m);
void InsertOperation(const Mutation& m);
void BypassOperation(const Mutation& m);
void ChangeOptionalSlots(const Mutation& m);
void ChangeOperator(const Mutation& m);
void ChangeOpset(const Mutation& m);
void NestInBlock(const Mutation& m);

// In the shapes of inputs and constants; with `in_arguments`, also in lists such as a Reshape's.
void ReplaceSize(Graph& graph, Dim from, Dim to, bool in_arguments);

}  // namespace tenon::debug::explore

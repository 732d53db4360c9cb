#include "lib/debug/explore/mutations.h"

namespace tenon::debug::explore {

void Mutate(const Mutation& m) {
  struct Choice {
    void (*apply)(const Mutation&);
    size_t weight;
  };
  // Most guards are about constants, attributes and shapes.
  static constexpr Choice kChoices[] = {
      {ChangeElementTypeEverywhere, 4},
      {ChangeOneElementType, 1},
      {ChangeSizeEverywhere, 4},
      {ChangeOneSize, 4},
      {ChangeRankEverywhere, 2},
      {ChangeOneRank, 3},
      {BroadcastAgainstAnother, 3},
      {ChangeConstant, 8},
      {ChangeAttribute, 8},
      {ConstantToInput, 1},
      {InputToConstant, 1},
      {AddUser, 2},
      {ChangeOperand, 2},
      {InsertOperation, 2},
      {BypassOperation, 1},
      {ChangeOptionalSlots, 4},
      {ChangeOperator, 2},
      {ChangeOpset, 2},
      {NestInBlock, 1},
  };
  size_t total = 0;
  for (const Choice& choice : kChoices) total += choice.weight;
  size_t left = m.dice.Below(total);
  for (const Choice& choice : kChoices) {
    if (left < choice.weight) return choice.apply(m);
    left -= choice.weight;
  }
}

}  // namespace tenon::debug::explore

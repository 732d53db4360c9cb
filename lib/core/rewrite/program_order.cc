#include "lib/core/rewrite/program_order.h"

namespace tenon {
namespace {

int NestingOf(const Block* block) {
  int depth = 0;
  for (; block->owner() != nullptr; block = &block->owner()->block()) ++depth;
  return depth;
}

}  // namespace

const Block& BlockAroundBoth(const Block& a, const Block& b) {
  const Block* left = &a;
  const Block* right = &b;
  for (int lead = NestingOf(left) - NestingOf(right); left != right;) {
    const Block*& deeper = lead > 0 ? left : right;
    if (deeper->owner() == nullptr) throw IrError("a rule used a value of another graph");
    deeper = &deeper->owner()->block();
    lead += lead > 0 ? -1 : 1;
  }
  return *left;
}

Node& AnchorIn(const Block& block, Node& node) {
  Node* anchor = &node;
  while (&anchor->block() != &block) anchor = anchor->block().owner();
  return *anchor;
}

bool ComesFirst(Node* a, Node* b) {
  if (&a->block() == &b->block()) return a->IsBefore(*b);
  const Block& around = BlockAroundBoth(a->block(), b->block());
  const Node& left = AnchorIn(around, *a);
  const Node& right = AnchorIn(around, *b);
  if (&left != &right) return left.IsBefore(right);
  if (&left == a || &left == b) return &left == a;
  for (const Block& child : left.children()) {
    if (child.Contains(a->block())) return true;
    if (child.Contains(b->block())) break;
  }
  return false;
}

}  // namespace tenon

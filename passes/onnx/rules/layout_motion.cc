// Elementwise operators work in any layout. A connected region of them is moved into the layout on
// the far side of a neighbouring Transpose or Reshape, if that leaves fewer nodes at its border:
//
//   a = Transpose(x); b = Transpose(y); Transpose(Relu(a) + b)  ->  Relu(x) + y

#include <absl/container/flat_hash_map.h>
#include <absl/container/inlined_vector.h>

#include <algorithm>
#include <array>
#include <ranges>

#include "passes/onnx/rules/layout_changes.h"
#include "passes/onnx/rules/pieces.h"

namespace tenon::onnx::rules {
namespace {

// Transpose and Reshape take these only in later opsets than Cast does, and runtimes later still.
bool IsFloat8OrSubByte(const Value* value) {
  if (value == nullptr) return false;
  const int bits = BitWidth(ElementOf(*value));
  return bits > 0 && (bits < 8 || (bits == 8 && IsFloat(ElementOf(*value))));
}

// Null for an operand that only steers the node, and stays as it is.
[[gnu::always_inline]] inline Value* DataOperand(const Node& node, size_t index) {
  return IsDataInput(node, index) ? node.input_slot(index) : nullptr;
}

// In a large graph, a node's operands and users lie anywhere in memory.
void PrefetchUse(const Value& value, int position) {
  value.AnyUse([&](const Use& use) {
    __builtin_prefetch(&use);
    return position-- == 0;
  });
}

void PrefetchNeighbours(const Node& node) {
  for (const Value* operand : node.inputs()) {
    __builtin_prefetch(operand);
    // Its producer follows it.
    if (operand != nullptr) __builtin_prefetch(operand + 2);
  }
  PrefetchUse(node.output(), 0);
}

// Elementwise nodes of one block whose results have one shape.
class Region {
 public:
  // With `is_whole`, all that are connected to `seed`; otherwise only those that feed nothing else.
  Region(Node& seed, bool is_whole, const LayoutChange& change)
      : change_(&change),
        shape_(seed.output().type()),
        carries_shape_(!change.FitsBoth(seed.output()) && change.CanConvert(seed.output()) &&
                       !IsFloat8OrSubByte(&seed.output()) && SameShape(shape_, shape_)) {
    if (!CanJoin(seed) || Grow(seed, is_whole, /*on_trust=*/true)) return;
    nodes_.clear();
    members_ = {};
    Grow(seed, is_whole, /*on_trust=*/false);
  }

  // Whether moving leaves fewer nodes, and no more that touch a tensor of the full size.
  bool IsWorthMoving() const {
    int added = 0;
    int added_large = 0;
    absl::InlinedVector<const Value*, kMostNodes> entered;
    for (const auto& [node, is_fed_inside, is_used_inside] : nodes_) {
      for (size_t slot = 0; !is_fed_inside && slot < node->num_inputs(); ++slot) {
        const Value* operand = DataOperand(*node, slot);
        if (!MustEnter(operand)) continue;
        if (!operand->has_one_use()) {
          if (std::ranges::find(entered, operand) != entered.end()) continue;
          entered.push_back(operand);
        }
        const auto cost = EntryCost(*operand);
        if (!cost) return false;
        added += *cost;
        added_large += IsLikeSeed(*operand) || SameShape(operand->type(), shape_) ? *cost : 0;
      }
      const int cost = is_used_inside ? 0 : ExitCost(node->output());
      added += cost;
      added_large += cost;
    }
    return added < 0 && added_large <= 0;
  }

  bool Move() {
    std::ranges::sort(nodes_, [](Member a, Member b) { return a.node->IsBefore(*b.node); });
    absl::flat_hash_map<uint32_t, Value*> moved;  // by the id of the old value
    moved.reserve(2 * nodes_.size());
    for (const Member& member : nodes_) {
      Node* const node = member.node;
      Builder builder = Builder::Before(*node);
      absl::InlinedVector<Value*, 4> operands(node->inputs().begin(), node->inputs().end());
      for (size_t i = 0; i < operands.size(); ++i) {
        Value*& operand = operands[i];
        if (operand == nullptr || !IsDataInput(*node, i) ||
            (!Contains(operand->producer()) && !MustEnter(operand)))
          continue;
        Value*& entry = moved[operand->id()];
        if (entry == nullptr) entry = change_->ToNew(builder, *operand);
        if (entry == nullptr) return false;
        operand = entry;
      }
      Value* result = EmitLike(builder, *node, operands);
      moved[node->output().id()] = result;
    }
    // From the back, so that a node's users in the region are gone by its turn.
    for (const Member& member : std::views::reverse(nodes_)) {
      if (!Leave(*member.node, *moved[member.node->output().id()])) return false;
    }
    return true;
  }

 private:
  static constexpr size_t kMostNodes = 48;
  // Each operand may be a seed, and each seed looks at all of them.
  static constexpr size_t kMostOperands = 256;
  // The last node to be looked at may bring all its neighbours.
  static constexpr size_t kPlaces = 512;
  static_assert(kMostNodes + kMostOperands + kFewUsers < kPlaces);

  struct Member {
    Node* node;
    // Whether all its data operands, and all its uses, are known to be the region's own.
    bool is_fed_inside = false;
    bool is_used_inside = false;
  };

  // On trust, a likely node joins at once, and is examined only when its neighbours have been
  // fetched. Returns false if one was not fit to.
  [[gnu::flatten]] bool Grow(Node& seed, bool is_whole, bool on_trust) {
    Insert(seed);
    for (size_t i = 0; i < nodes_.size(); ++i) {
      const Node& node = *nodes_[i].node;
      if (i + 2 < nodes_.size()) PrefetchUse(nodes_[i + 2].node->output(), 1);
      if (on_trust && i > 0 && !CanJoin(node)) return false;
      if (nodes_.size() >= kMostNodes) continue;
      bool is_fed_inside = true;
      for (size_t slot = 0; slot < node.num_inputs(); ++slot) {
        const Value* operand = DataOperand(node, slot);
        if (operand == nullptr) continue;
        is_fed_inside &=
            (is_whole || IsOnlyUsedInside(*operand)) && Add(operand->producer(), on_trust);
      }
      nodes_[i].is_fed_inside = is_fed_inside;
      if (!is_whole) continue;
      const size_t first = nodes_.size();
      bool is_used_inside = true;
      node.output().AnyUse([&](const Use& use) {
        is_used_inside &= Add(&use.user(), on_trust) && IsDataInput(use.user(), use.index());
        return false;
      });
      nodes_[i].is_used_inside = is_used_inside;
      if (nodes_.size() > first + 1) SortByIdFrom(first);
    }
    return true;
  }

  // So that the order does not depend on how a use list came about.
  [[gnu::noinline]] void SortByIdFrom(size_t first) {
    std::ranges::sort(nodes_.begin() + first, nodes_.end(), {},
                      [](Member member) { return member.node->id(); });
  }

  [[gnu::noinline, gnu::flatten]] bool CanJoin(const Node& node) const {
    if (node.num_inputs() > kMostOperands || !CountsAs(node, Trait::kKeepsPositions)) return false;
    const Value& result = node.output();
    if (!IsLikeSeed(result) && (!SameShape(result.type(), shape_) || IsFloat8OrSubByte(&result))) {
      return false;
    }
    // One operand must carry the shape, or the result would keep the old one.
    bool has_shape = false;
    for (size_t slot = 0; slot < node.num_inputs(); ++slot) {
      const Value* operand = DataOperand(node, slot);
      if (operand == nullptr) continue;
      if (IsLikeSeed(*operand)) {
        has_shape = true;
      } else if (!operand->type().has_rank() || IsFloat8OrSubByte(operand)) {
        return false;
      } else if (!change_->FitsBoth(*operand)) {
        if (!change_->CanConvert(*operand)) return false;
        has_shape |= operand->type().rank() == shape_.rank();
      }
    }
    return has_shape && HasFewUsers(result);
  }
  bool IsLikeSeed(const Value& value) const { return carries_shape_ && value.type() == shape_; }
  bool Contains(const Node* node) const { return node != nullptr && members_[PlaceOf(*node)] != 0; }
  // Its place among the members, or the free one that it would get.
  size_t PlaceOf(const Node& node) const {
    size_t place = node.id() % kPlaces;
    while (members_[place] != 0 && members_[place] != node.id()) place = (place + 1) % kPlaces;
    return place;
  }
  void Insert(Node& node) {
    nodes_.push_back({&node});
    members_[PlaceOf(node)] = node.id();
    PrefetchNeighbours(node);
  }
  // Returns whether it is a member now.
  bool Add(Node* node, bool on_trust) {
    if (node == nullptr || !HasTrait(node->def(), Trait::kKeepsPositions)) return false;
    if (Contains(node)) return true;
    if (&node->block() != &nodes_[0].node->block()) return false;
    const bool is_trusted = on_trust && node->num_inputs() <= 2 && node->num_outputs() == 1 &&
                            IsLikeSeed(node->output());
    if (!is_trusted && !CanJoin(*node)) return false;
    Insert(*node);
    return true;
  }
  bool IsInside(const Use& use) const {
    return Contains(&use.user()) && IsDataInput(use.user(), use.index());
  }
  bool IsOnlyUsedInside(const Value& value) const {
    return !value.AnyUse([this](const Use& use) { return !IsInside(use); });
  }
  bool MustEnter(const Value* operand) const {
    return operand != nullptr && !Contains(operand->producer()) &&
           (IsLikeSeed(*operand) || !change_->FitsBoth(*operand));
  }
  bool IsMergingUser(const Node& user, const Value& value) const {
    return change_->Merges(user) && ReadsOnlyFirst(user, value);
  }

  // The nodes added less those removed; nothing if the operand rules the move out.
  std::optional<int> EntryCost(const Value& operand) const {
    if (const Tensor* tensor = operand.constant_tensor()) {
      constexpr int64_t kSmall = 1024;
      return tensor->size() <= kSmall || IsOnlyUsedInside(operand) ? std::optional(0)
                                                                   : std::nullopt;
    }
    const Node* before = operand.producer();
    if (before == nullptr || !change_->Merges(*before)) return 1;
    if (Contains(before->input().producer())) return std::nullopt;
    return (change_->ComesFromNew(*before) ? 0 : 1) - (IsOnlyUsedInside(operand) ? 1 : 0);
  }

  int ExitCost(const Value& result) const {
    int saved = 0;
    bool needs_old = false;
    result.AnyUse([&](const Use& use) {
      if (IsInside(use)) return false;
      if (!IsMergingUser(use.user(), result)) {
        needs_old = true;
      } else if (change_->LeadsToNew(use.user())) {
        ++saved;
      }
      return false;
    });
    return (needs_old ? 1 : 0) - saved;
  }

  bool Leave(Node& node, Value& moved) const {
    const auto users = Users(node.output());
    for (Node* user : *users) {
      if (!IsMergingUser(*user, node.output())) continue;
      Builder builder = Builder::Before(*user);
      Value* result = change_->Redo(builder, moved, *user);
      if (result == nullptr) return false;
      user->ReplaceWith({result});
    }
    Builder builder = Builder::Before(node);
    Value* old = node.has_uses() ? change_->ToOld(builder, moved).get() : nullptr;
    if (node.has_uses() && old == nullptr) return false;
    node.ReplaceWith({old});
    return true;
  }

  const LayoutChange* change_;
  Type shape_;
  // Whether a value of just that type varies in the layout, and can be moved.
  bool carries_shape_;
  absl::InlinedVector<Member, 2 * kMostNodes> nodes_;
  // A hash table of their ids. 0 is that of the main graph's boundary.
  std::array<uint32_t, kPlaces> members_ = {};
};

// Tries the region before the root, in the layout of its result, and then those after it, in the
// layout of its operand.
Replacement MoveRegion(Match& m, const LayoutChange& forward, const LayoutChange& backward) {
  absl::InlinedVector<std::pair<Node*, const LayoutChange*>, 4> seeds = {
      {m.root().input().producer(), &forward}};
  constexpr size_t kMostUsers = 8;
  for (Node* user : Users(m.root().output(), kMostUsers).value_or(std::vector<Node*>())) {
    seeds.emplace_back(user, &backward);
  }
  for (const auto& [seed, change] : seeds) {
    if (seed == nullptr || !CountsAs(*seed, Trait::kKeepsPositions)) continue;
    const Value& near = change == &forward ? m.root().input() : m.root().output();
    if (!SameShape(seed->output().type(), near.type())) continue;
    for (const bool is_whole : {true, false}) {
      Region region(*seed, is_whole, *change);
      if (region.IsWorthMoving()) return region.Move() ? Replacement::InPlace() : nullptr;
    }
  }
  return nullptr;
}

bool IsNextToElementwise(const Node& node) {
  const auto is_elementwise = [](const Node* other) {
    return other != nullptr && HasTrait(*other, Trait::kKeepsPositions);
  };
  return is_elementwise(node.input().producer()) ||
         node.output().AnyUse([&](const Use& use) { return is_elementwise(&use.user()); });
}

Replacement ConcatOfTransposes(Match& m) {
  const auto permutation = PermutationOf(m.node(inner));
  const auto axis = AxisOf(m.root());
  if (!permutation || !axis || m.root().num_inputs() < 2) return nullptr;
  std::vector<Value*> operands;
  for (const Value* operand : m.root().inputs()) {
    const Node* transpose = SoleProducer(*operand, kTranspose);
    if (transpose == nullptr || PermutationOf(*transpose) != permutation) return nullptr;
    operands.push_back(&transpose->input());
  }
  return Transposed(m, *m.Emit(kConcat, operands, {{"axis", permutation->at(*axis)}}),
                    *permutation);
}

// The node between two Transposes that cancel, on the other axes.
Replacement BetweenTransposes(Match& m) {
  const Node& middle = m.node(y);
  const auto permutation = PermutationOf(m.node(inner));
  if (!permutation || PermutationOf(m.root()) != Inverse(*permutation)) return nullptr;
  if (middle.Is(kSlice)) {
    auto ranges = RangesOf(middle);
    if (!ranges) return nullptr;
    for (SliceRange& range : *ranges) range.axis = permutation->at(range.axis);
    return EmitSlice(m, *m[x], *ranges);
  }
  if (middle.Is(kPad)) {
    const auto pads = PadsOf(middle);
    const size_t rank = permutation->size();
    if (!pads || pads->size() != 2 * rank) return nullptr;
    Shape moved(2 * rank);
    for (size_t i = 0; i < moved.size(); ++i)
      moved[i - i % rank + (*permutation)[i % rank]] = (*pads)[i];
    Node& pad = m.Create(kPad, middle.inputs(), middle.attributes());
    pad.SetInput(0, m[x]);
    if (const auto axes = OperandIndex(kPad, "axes", OpsetOf(middle));
        axes && *axes < pad.num_inputs()) {
      pad.EraseInput(*axes);
    }
    if (const auto index = OperandIndex(kPad, "pads", OpsetOf(middle))) {
      pad.SetInput(*index, Builder::Before(pad).Constant(Tensor::Vector(moved)));
    } else {
      pad.SetAttribute("pads", moved);
    }
    pad.output().SetType(m.root().output().type());
    return pad.output();
  }
  // Before opset 13, Softmax works on all axes from `axis` on.
  const auto axis = AxisOf(middle, -1);
  if (!axis || OpsetOf(middle) < 13) return nullptr;
  return m.Emit(middle.name(), {m[x]}, {{"axis", permutation->at(*axis)}});
}

}  // namespace

void AddLayoutMotion(RuleSet& rules) {
  // Transpose(Relu(Transpose(x))) -> Relu(x); Transpose(x) + Transpose(y) -> Transpose(x + y)
  rules.Add("transpose-through-elementwise", AnyOp(kTranspose), [](Match& m) -> Replacement {
    const auto permutation = IsNextToElementwise(m.root()) ? PermutationOf(m.root()) : std::nullopt;
    if (!permutation) return nullptr;
    return MoveRegion(m, NewAxisOrder(*permutation), NewAxisOrder(Inverse(*permutation)));
  });
  // Reshape(Relu(Reshape(x))) -> Relu(x), or Reshape(Relu(x))
  rules.Add("reshape-through-elementwise", AnyOp(Trait::kReshapes), [](Match& m) -> Replacement {
    const Type from = m.root().input().type();
    const Type to = m.root().output().type();
    if (!from.has_rank() || !to.has_rank() || !IsNextToElementwise(m.root()) ||
        !IsReshaping(m.root()))
      return nullptr;
    // Arithmetic on sizes has rules of its own.
    if (m.facts().contents(m.root().output())) return nullptr;
    return MoveRegion(m, NewShape(m.facts(), from, to), NewShape(m.facts(), to, from));
  });
  // Concat(Transpose(x), Transpose(y)) -> Transpose(Concat(x, y))
  rules.Add("concat-of-transposes", Op(kConcat, AnyOp(kTranspose).As(inner), Rest()),
            ConcatOfTransposes);
  // Transpose(Softmax(Transpose(x))) -> Softmax(x) on the other axis; likewise Slice and Pad
  for (const OpName& op : {kSoftmax, kLogSoftmax, kSlice, kPad}) {
    rules.Add("between-transposes",
              Op(kTranspose, Op(op, Op(kTranspose, x).As(inner), Rest()).As(y).OneUse()),
              BetweenTransposes);
  }
}

}  // namespace tenon::onnx::rules

// Most patterns are plain, and most attempts fail at a leaf. So this matcher loops over the leaves,
// and calls itself only where it may have to come back and choose otherwise.

#include <absl/container/fixed_array.h>

#include "lib/core/ir/editor.h"
#include "lib/core/rewrite/matcher.h"

namespace tenon {
namespace {

class PlainMatcher {
  using PatternNode = detail::PatternNode;
  using Kind = PatternNode::Kind;

 public:
  // `bindings` has room for all of the pattern's variables.
  PlainMatcher(Node& root, detail::Binding* bindings, MatchVisitor accept)
      : root_(&root), first_binding_(bindings), accept_(accept) {}

  bool Run(const PatternNode& pattern) {
    Value* value = root_->num_outputs() > 0 ? &root_->output() : nullptr;
    return Enter(pattern, value, root_, nullptr, first_binding_);
  }

 private:
  // The operands of `node` from `next` on remain to be matched, and then all that is `outer`.
  struct Remainder {
    const Pattern* patterns;
    const Node* node;
    const Remainder* outer;
    uint32_t next;
    uint32_t count;
    bool is_swapped;
  };
  // The end of the bindings so far. Passing it by value takes them back on a failure.
  using Bound = detail::Binding*;

  [[gnu::always_inline]] bool Accepts(const PatternNode& pattern, Value& value, Bound& end) const {
    if (pattern.one_use && !value.has_one_use()) return false;
    for (const std::string& name : pattern.variables) {
      Bound earlier = first_binding_;
      while (earlier != end && !IsSameVariable(earlier->name, name)) ++earlier;
      if (earlier == end) {
        new (end++) detail::Binding{name, &value};
      } else if (earlier->value != &value) {
        return false;
      }
    }
    for (const PatternNode::Guard& guard : pattern.guards) {
      if (!guard.accepts(value)) return false;
    }
    return true;
  }

  bool Resume(const Remainder* from, Bound end) {
    for (; from != nullptr; from = from->outer) {
      const Node& node = *from->node;
      for (uint32_t i = from->next; i < from->count; ++i) {
        const PatternNode& pattern = PartOf(from->patterns[i]);
        const size_t slot = from->is_swapped && i < 2 ? 1 - i : i;
        Value* value = slot < node.num_inputs() ? detail::Editor::Input(node, slot) : nullptr;
        if (pattern.kind > Kind::kConstant) {
          Remainder rest = *from;
          rest.next = i + 1;
          return Enter(pattern, value, nullptr, &rest, end);
        }
        if (value == nullptr || (pattern.kind == Kind::kConstant && value->constant() == nullptr) ||
            !Accepts(pattern, *value, end)) {
          return false;
        }
      }
    }
    return accept_({.roots = {&root_, 1}, .bindings = {first_binding_, end}});
  }

  // `node` is given for the root, which may have no output.
  bool Enter(const PatternNode& pattern, Value* value, Node* node, const Remainder* rest,
             Bound end) {
    if (value == nullptr && node == nullptr)
      return pattern.kind == Kind::kMaybe && Resume(rest, end);
    Node* const producer = node != nullptr ? node : value->producer();
    if (pattern.kind == Kind::kOp) {
      if (producer == nullptr || !HasOperatorOf(pattern, *producer) ||
          (value != nullptr && value->index() != 0) ||
          (pattern.traits != Trait::kNone && !HasTrait(*producer, pattern.traits)) ||
          IsOpaqueTo(pattern, *producer)) {
        return false;
      }
    } else if (pattern.kind == Kind::kConstant && value->constant() == nullptr) {
      return false;
    }
    if (value != nullptr && !Accepts(pattern, *value, end)) return false;
    if (pattern.kind == Kind::kOp) return EnterOperands(pattern, *producer, rest, end);
    if (pattern.kind != Kind::kMaybe && pattern.kind != Kind::kAnyOf) return Resume(rest, end);

    // Most alternatives name another operator, which shows without a call.
    const uint64_t head = producer != nullptr ? HeadBit(producer->name()) : 0;
    for (const Pattern& child : pattern.children) {
      const PatternNode& alternative = PartOf(child);
      if ((!alternative.is_rooted || (alternative.head_bits & head) != 0) &&
          Enter(alternative, value, node, rest, end)) {
        return true;
      }
    }
    return false;
  }

  [[gnu::always_inline]] bool EnterOperands(const PatternNode& op, const Node& node,
                                            const Remainder* rest, Bound end) {
    auto count = static_cast<uint32_t>(op.children.size());
    if (count != 0 && PartOf(op.children.back()).kind == Kind::kRest) {
      --count;
    } else {
      for (size_t i = count; i < node.num_inputs(); ++i) {
        if (node.input_slot(i) != nullptr) return false;
      }
    }
    Remainder operands = {op.children.data(), &node, rest, 0, count, /*is_swapped=*/false};
    if (Resume(&operands, end)) return true;
    operands.is_swapped = node.def().commutative && node.num_inputs() == 2 && count != 0 &&
                          node.input_slot(0) != node.input_slot(1);
    return operands.is_swapped && Resume(&operands, end);
  }

  Node* root_;
  detail::Binding* first_binding_;
  MatchVisitor accept_;
};

}  // namespace

bool ForEachPlainMatch(const Pattern& pattern, Node& root, MatchVisitor accept) {
  constexpr size_t kFewVariables = 16;
  const detail::PatternNode& part = PartOf(pattern);
  struct Room {
    alignas(detail::Binding) std::byte bytes[sizeof(detail::Binding)];
  };
  absl::FixedArray<Room, kFewVariables> room(part.most_bindings);
  return PlainMatcher(root, reinterpret_cast<detail::Binding*>(room.data()), accept).Run(part);
}

}  // namespace tenon

#include "lib/core/rewrite/matcher.h"

#include <algorithm>

#include "lib/core/support/access.h"

namespace tenon {
namespace {

using detail::PatternNode;
using Kind = PatternNode::Kind;
// What remains to be matched. Passing it along lets a later failure try an earlier choice again.
using Then = absl::FunctionRef<bool()>;

class Matcher {
 public:
  std::span<const detail::Binding> bindings() const { return bindings_; }

  // `root` is given for the outermost pattern, whose node may have no output.
  bool MatchValue(const PatternNode& pattern, Value* value, Node* root, Then then) {
    if (value == nullptr && root == nullptr) return pattern.kind == Kind::kMaybe && then();
    Node* node = root;
    if (pattern.kind == Kind::kOp) {
      if (node == nullptr && value->index() == 0) node = value->producer();
      if (node == nullptr || !node->Is(pattern.op) || node->has_attribute_reference()) return false;
      // At a version that has no definition, a familiar name may mean something else.
      if (!node->op().is_known && node->module().context().GetOperator(pattern.op, 0).is_known) {
        return false;
      }
    }
    if (pattern.kind == Kind::kConstant && value->constant() == nullptr) return false;
    const size_t bound = bindings_.size();
    if ((value == nullptr || Accepts(pattern, *value)) && MatchInside(pattern, value, node, then)) {
      return true;
    }
    bindings_.resize(bound);
    return false;
  }

 private:
  bool Accepts(const PatternNode& pattern, Value& value) {
    if (pattern.one_use && !value.has_one_use()) return false;
    for (const std::string& name : pattern.variables) {
      const auto* earlier = std::ranges::find(bindings_, name, &detail::Binding::name);
      if (earlier == bindings_.end()) {
        bindings_.push_back({name, &value});
      } else if (earlier->value != &value) {
        return false;
      }
    }
    return std::ranges::all_of(pattern.guards, [&](const auto& guard) { return guard(value); });
  }

  bool MatchInside(const PatternNode& pattern, Value* value, Node* node, Then then) {
    if (pattern.kind == Kind::kOp) return MatchOperands(pattern.children, *node, then);
    if (pattern.kind != Kind::kMaybe && pattern.kind != Kind::kAnyOf) return then();
    // Most alternatives name another operator, which shows without a call.
    const Node* producer = node != nullptr ? node : value->producer();
    const uint64_t name = producer != nullptr ? producer->name().hash() : 0;
    return std::ranges::any_of(pattern.children, [&](const Pattern& child) {
      const PatternNode& alternative = detail::Access::node(child);
      return (alternative.kind != Kind::kOp || alternative.op.hash() == name) &&
             MatchValue(alternative, value, node, then);
    });
  }

  bool MatchOperands(std::span<const Pattern> patterns, const Node& node, Then then) {
    if (!patterns.empty() && detail::Access::node(patterns.back()).kind == Kind::kRest) {
      patterns = patterns.first(patterns.size() - 1);
    } else {
      for (size_t i = patterns.size(); i < node.num_inputs(); ++i) {
        if (node.input_slot(i) != nullptr) return false;
      }
    }
    const auto match = [&](bool swapped) {
      return CouldMatch(patterns, node, swapped) && MatchFrom(patterns, node, 0, swapped, then);
    };
    if (match(/*swapped=*/false)) return true;
    const bool can_swap = node.def().commutative && node.num_inputs() == 2 && !patterns.empty() &&
                          node.input_slot(0) != node.input_slot(1);
    return can_swap && match(/*swapped=*/true);
  }

  static Value* OperandAt(const Node& node, size_t i, bool swapped) {
    return node.optional_input(swapped && i < 2 ? 1 - i : i);
  }

  // Most attempts fail on what produces an operand, which shows before anything is bound.
  static bool CouldMatch(std::span<const Pattern> patterns, const Node& node, bool swapped) {
    for (size_t i = 0; i < patterns.size(); ++i) {
      const PatternNode& pattern = detail::Access::node(patterns[i]);
      if (pattern.kind != Kind::kOp && pattern.kind != Kind::kConstant) continue;
      const Value* operand = OperandAt(node, i, swapped);
      if (operand == nullptr ||
          (pattern.kind == Kind::kOp ? operand->ProducedBy(pattern.op) == nullptr
                                     : operand->constant() == nullptr)) {
        return false;
      }
    }
    return true;
  }

  bool MatchFrom(std::span<const Pattern> patterns, const Node& node, size_t i, bool swapped,
                 Then then) {
    if (i == patterns.size()) return then();
    return MatchValue(detail::Access::node(patterns[i]), OperandAt(node, i, swapped), nullptr,
                      [&] { return MatchFrom(patterns, node, i + 1, swapped, then); });
  }

  absl::InlinedVector<detail::Binding, 8> bindings_;
};

}  // namespace

bool ForEachMatch(const Pattern& pattern, Node& root,
                  absl::FunctionRef<bool(std::span<const detail::Binding>)> accept) {
  Matcher matcher;
  return matcher.MatchValue(detail::Access::node(pattern),
                            root.num_outputs() > 0 ? &root.output() : nullptr, &root,
                            [&] { return accept(matcher.bindings()); });
}

}  // namespace tenon

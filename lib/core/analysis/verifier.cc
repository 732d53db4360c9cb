#include "tenon/verify/verifier.h"

#include <absl/container/flat_hash_map.h>

#include "lib/core/analysis/affected_nodes.h"
#include "lib/core/analysis/node_checks.h"
#include "lib/core/analysis/settled_nodes.h"
#include "lib/core/ir/definitions.h"
#include "lib/core/ir/operands_ahead.h"
#include "lib/core/ir/trail_mark.h"

namespace tenon {

Violation& Violation::About(const Value& value) {
  values.push_back(&value);
  return *this;
}

Violation& Violation::Note(std::string note) {
  notes.push_back(std::move(note));
  return *this;
}

Violation& Checker::Fail(std::string message) { return Fail(invariant_, std::move(message)); }

Violation& Checker::Fail(std::string_view invariant, std::string message) {
  return violations_.emplace_back(Violation{std::string(invariant), std::move(message), node_});
}

Violation& Checker::FailAt(const Node& node, std::string message) {
  Violation& violation = Fail(std::move(message));
  violation.node = &node;
  return violation;
}

namespace {

// Reports each call that closes a cycle, by a depth-first search with its own stack.
void CheckRecursion(const Module& module, Checker& checker) {
  struct Frame {
    const Graph* function;
    std::vector<const Node*> calls;
  };
  absl::flat_hash_map<const Graph*, bool> is_open;
  std::vector<Frame> stack;
  const auto enter = [&](const Graph& function) {
    if (!is_open.try_emplace(&function, true).second) return;
    Frame& frame = stack.emplace_back(Frame{&function});
    ForEachNode(function, [&frame](const Node& node) {
      if (node.callee() != nullptr) frame.calls.push_back(&node);
    });
  };
  for (const Graph* root : module.functions()) {
    for (enter(*root); !stack.empty();) {
      if (stack.back().calls.empty()) {
        is_open[stack.back().function] = false;
        stack.pop_back();
        continue;
      }
      const Node& call = *stack.back().calls.back();
      stack.back().calls.pop_back();
      if (const auto seen = is_open.find(call.callee()); seen != is_open.end() && seen->second) {
        checker.Begin(call, "recursive-function");
        checker.Fail("the function " + Subject(call) + " calls itself, directly or through others");
      }
      enter(*call.callee());
    }
  }
}

// Sorts what it finds by the order of the checks, so that a cause comes before its effects.
class Verification {
 public:
  // `settled` may be null.
  Verification(const Module& module, detail::SettledNodes* settled)
      : module_(module), settled_(settled) {
    if (settled != nullptr) settled->is_settled.resize(module.node_id_limit());
    for (const Invariant* invariant : detail::DefinitionsOf(module.context()).invariants) {
      if (invariant->always) invariants_.push_back(invariant);
    }
  }

  void Check(const Node& node) {
    const detail::TrailMark mark(detail::Editor::State(module_).trail->checked, node.op());
    bool is_valid = CheckStructure(node, structure_);
    bool is_settled = is_valid && IsKnownToBeSettled(node);
    if (is_valid && !is_settled) {
      is_valid = CheckOperator(node, operator_) && CheckTypes(node, types_, &is_settled);
    }
    if (settled_ != nullptr) {
      settled_->is_settled[node.id()] = is_settled;
      if (!is_settled && settled_->doubtful && !node.is_boundary()) {
        settled_->doubtful->push_back(&node);
      }
    }
    if (!is_valid) return;
    for (const Invariant* invariant : invariants_) {
      if (!invariant->check_node) continue;
      contract_.Begin(node, invariant->name);
      GuardHook(contract_, [&] { invariant->check_node(node, contract_); });
    }
  }

  bool has_invariants() const { return !invariants_.empty(); }
  void CheckCalls() { CheckRecursion(module_, operator_); }

  std::vector<Violation> Finish() {
    std::vector<Violation> all;
    const auto append = [&all](Checker& checker) {
      std::vector<Violation> found = checker.Take();
      std::ranges::stable_sort(found, {}, [](const Violation& v) { return v.node->id(); });
      std::ranges::move(found, std::back_inserter(all));
    };
    append(structure_);
    append(operator_);
    append(types_);
    // A check of a whole graph may presume that it is sound.
    for (const Invariant* invariant : invariants_) {
      if (!all.empty() || !invariant->check_graph) continue;
      for (const Graph* graph : module_.graphs()) {
        contract_.Begin(graph->boundary(), invariant->name);
        GuardHook(contract_, [&] { invariant->check_graph(*graph, contract_); });
      }
    }
    append(contract_);
    return all;
  }

 private:
  const Module& module_;
  detail::SettledNodes* settled_;
  std::vector<const Invariant*> invariants_;
  Checker structure_;
  Checker operator_;
  Checker types_;
  Checker contract_;
};

// Affected nodes lie anywhere in memory, and so do their operands.
void PrefetchAhead(std::span<const Node* const> nodes, size_t current) {
  constexpr size_t kStep = 8;
  if (current + 2 * kStep >= nodes.size()) return;
  const Node* far = nodes[current + 2 * kStep];
  __builtin_prefetch(&detail::Beside<char>(far, -ptrdiff_t{sizeof(Value)}));
  __builtin_prefetch(&detail::Beside<char>(far, sizeof(Node)));
  detail::Editor::AllInputs(*nodes[current + kStep], [](size_t index, const Value* operand) {
    __builtin_prefetch(operand);
    return index < kStep;
  });
}

std::vector<Violation> VerifyAll(const Module& module, detail::SettledNodes* settled) {
  Verification verification(module, settled);
  for (const Graph* graph : module.graphs()) {
    detail::OperandsAhead ahead(*graph, 8);
    ForEachNode(*graph, [&](const Node& node) {
      if (&node.block() == graph) ahead.Step();
      verification.Check(node);
    });
  }
  verification.CheckCalls();
  return verification.Finish();
}

std::vector<Violation> VerifyAffected(const Savepoint& savepoint, detail::SettledNodes* settled) {
  if (!savepoint.changed()) return {};
  Verification verification(savepoint.module(), settled);
  bool touches_a_call = false;
  const std::vector<const Node*> nodes =
      FindAffectedNodes(savepoint, verification.has_invariants());
  for (size_t i = 0; i < nodes.size(); ++i) {
    PrefetchAhead(nodes, i);
    const Node* node = nodes[i];
    verification.Check(*node);
    touches_a_call = touches_a_call || (node->callee() != nullptr && !node->graph().is_main());
  }
  if (touches_a_call) verification.CheckCalls();
  return verification.Finish();
}

}  // namespace

std::vector<Violation> Verify(const Module& module) { return VerifyAll(module, nullptr); }

std::vector<Violation> detail::Verify(const Module& module, SettledNodes& settled) {
  settled.doubtful.emplace();
  return VerifyAll(module, &settled);
}

std::vector<Violation> VerifyChanges(const Savepoint& savepoint) {
  return VerifyAffected(savepoint, nullptr);
}

std::vector<Violation> detail::VerifyChanges(const Savepoint& savepoint, SettledNodes& settled) {
  return VerifyAffected(savepoint, &settled);
}

std::vector<Violation> Verify(const Module& module, const Invariant& invariant) {
  Checker checker;
  for (const Graph* graph : module.graphs()) {
    if (invariant.check_node) {
      ForEachNode(*graph, [&](const Node& node) {
        checker.Begin(node, invariant.name);
        GuardHook(checker, [&] { invariant.check_node(node, checker); });
      });
    }
    if (invariant.check_graph) {
      checker.Begin(graph->boundary(), invariant.name);
      GuardHook(checker, [&] { invariant.check_graph(*graph, checker); });
    }
  }
  return checker.Take();
}

}  // namespace tenon

// Random edits, legal and not, on random nested graphs.

#include <catch2/catch_test_macros.hpp>

#include <random>
#include <set>

#include "tenon/passes/liveness.h"
#include "tenon/passes/surgery.h"
#include "tenon/text/text.h"
#include "tenon/verify/verifier.h"
#include "tests/passes/generic/toy_dialect.h"

namespace tenon {
namespace {

class RandomEditor {
 public:
  RandomEditor(Module& module, std::mt19937& random) : module_(module), random_(random) {}

  // An edit that the IR refuses outright must leave nothing behind either.
  void Edit() {
    Survey();
    try {
      const size_t kind = Below(4);
      kind == 0   ? EditLists()
      : kind == 1 ? EditStructure()
      : kind == 2 ? EditLabels()
                  : EditFunctions();
    } catch (const IrError&) {
      ++refused_;
    }
  }

  int refused() const { return refused_; }

 private:
  size_t Below(size_t limit) { return random_() % std::max<size_t>(limit, 1); }
  template <class T>
  T& Pick(const std::vector<T*>& all) {
    if (all.empty()) throw IrError("nothing to pick");
    return *all[Below(all.size())];
  }

  void Survey() {
    nodes_.clear();
    values_.clear();
    for (const Graph* graph : module_.graphs()) {
      nodes_.push_back(&graph->boundary());
      for (Node& node : graph->Walk()) {
        nodes_.push_back(&node);
        for (const Block& block : node.children()) nodes_.push_back(&block.boundary());
      }
    }
    for (const Node* node : nodes_) {
      for (Value& value : node->outputs()) values_.push_back(&value);
    }
  }

  // Mostly one that is in sight, or few edits would be legal.
  Value* OperandFor(const Node& node) {
    if (Below(20) == 0) return nullptr;
    Value* value = &Pick(values_);
    for (size_t tries = Below(4) * 10; tries > 0 && !node.CanSee(*value); --tries)
      value = &Pick(values_);
    return value;
  }

  Type AnyType() {
    constexpr const char* kTypes[] = {"?",   "?",          "int",     "int",   "number",
                                      "str", "(int, int)", "f32[-1]", "absent"};
    return ParseType(module_.context(), kTypes[Below(std::size(kTypes))]).value();
  }

  void EditLists() {
    Node& node = Pick(nodes_);
    switch (Below(7)) {
      case 0:
        return node.InsertInput(Below(node.num_inputs() + 1), OperandFor(node));
      case 1:
        return node.EraseInput(Below(node.num_inputs()));
      case 2:
        node.InsertOutput(Below(node.num_outputs() + 1), AnyType());
        return;
      case 3:
        return node.EraseOutput(Below(node.num_outputs()));
      case 4:
        return Pick(values_).ReplaceAllUsesWith(Operand(OperandFor(node)));
      default:
        return node.SetInput(Below(node.num_inputs()), OperandFor(node));
    }
  }

  void EditStructure() {
    Node& node = Pick(nodes_);
    Builder builder = Builder::Before(node);
    ValueMap map;
    switch (Below(8)) {
      case 0:
        return node.Erase();
      case 1:
        builder.Emit(Below(2) == 0 ? "add" : "pack", {OperandFor(node), OperandFor(node)});
        return;
      case 2:
        node.AppendBlock().AppendArgument(AnyType());
        return;
      case 3:
        return node.EraseBlock(Below(node.num_blocks()));
      case 4:
        if (!node.is_boundary()) Clone(node, builder, map);
        return;
      case 5:
        if (const auto flow = ControlFlow::Of(node); flow && !flow->lanes().empty()) {
          EraseLane(node, flow->lanes().back());
        }
        return;
      default:
        return node.MoveBefore(Pick(nodes_));
    }
  }

  void EditLabels() {
    Node& node = Pick(nodes_);
    Value& value = Pick(values_);
    const Attribute number = Below(4) == 0 ? Attribute() : Attribute(Below(3));
    switch (Below(9)) {
      case 0:
        return node.SetAttribute(Below(2) == 0 ? "value" : "index",
                                 Below(6) == 0 ? "text" : number);
      case 1:
        return node.Annotate("mark", number);
      case 2:
        return value.Annotate("mark", number);
      case 3:
        return value.SetName("renamed");
      case 4:
        return value.SetDeclaredType(AnyType());
      case 5:
        return node.SetLocation({.name = "moved", .file = "model.py", .line = 4});
      case 6:
        return module_.Annotate("mark", number);
      default:
        return value.SetType(AnyType());
    }
  }

  void EditFunctions() {
    Graph& graph = Pick(module_.graphs());
    Node& node = Pick(nodes_);
    const std::string name = "local::f" + std::to_string(Below(3));
    switch (Below(7)) {
      case 0:
        return module_.EraseFunction(graph);
      case 1:
        module_.AddFunction(OpName(name)).AddInput("p", AnyType());
        return;
      case 2:
        Builder::Before(node).Create(OpName(name), {OperandFor(node)}, {}, Below(2));
        return;
      case 3:
        return graph.SetOutputPort(Below(graph.num_results()), {"other", AnyType()});
      case 4:
        return graph.SetOpset("local", static_cast<int64_t>(Below(3)));
      default:
        // Surgery presumes a valid graph.
        if (node.is_boundary() || !Verify(module_).empty()) return;
        if (node.callee() != nullptr) return InlineCall(node).IgnoreError();
        std::vector<Node*> part = {&node};
        if (node.next() != nullptr) part.push_back(node.next());
        Outline(part, OpName(name)).IgnoreError();
    }
  }

  Module& module_;
  std::mt19937& random_;
  std::vector<Node*> nodes_;
  std::vector<Value*> values_;
  int refused_ = 0;
};

std::set<std::pair<uint32_t, std::string>> Summary(const std::vector<Violation>& violations) {
  std::set<std::pair<uint32_t, std::string>> summary;
  for (const Violation& violation : violations)
    summary.emplace(violation.node->id(), violation.invariant);
  return summary;
}

// Each operand slot is in its value's use list, and the lists hold nothing else.
bool UsesAgreeWithOperands(const Module& module) {
  int64_t unmatched = 0;
  const auto visit = [&unmatched](const Node& node) {
    unmatched += std::ssize(node.inputs()) - std::ranges::count(node.inputs(), nullptr);
    for (const Value& value : node.outputs()) {
      for (const Use& use : value.uses())
        unmatched -= use.user().input_slot(use.index()) == &value ? 1 : 1000;
    }
  };
  for (const Graph* graph : module.graphs()) {
    visit(graph->boundary());
    for (const Node& node : graph->Walk()) {
      visit(node);
      for (const Block& block : node.children()) visit(block.boundary());
    }
  }
  return unmatched == 0;
}

void ForbidMarkTwo(const Node& node, Checker& checker) {
  const auto is_two = [](const auto& holder) {
    const Attribute* mark = holder.annotations().Find("mark");
    return mark != nullptr && *mark == Attribute(2);
  };
  if (is_two(node) ||
      std::ranges::any_of(node.inputs(), [&](const Value* v) { return v && is_two(*v); })) {
    checker.Fail("it is marked 2, or reads a value that is");
  }
}

TEST_CASE("Verifying the changes finds what verifying everything finds, and rollback restores") {
  int valid = 0;
  int invalid = 0;
  int refused = 0;
  for (unsigned seed = 0; seed < 120; ++seed) {
    toy::Toy toy;
    toy.registry().AddInvariant({.name = "no-two", .check_node = ForbidMarkTwo, .always = true});
    Module module(toy.context());
    std::mt19937 random(seed);
    toy::BuildRandomProgram(module, random);
    RandomEditor editor(module, random);
    for (int round = 0; round < 25; ++round) {
      INFO("seed " << seed << ", round " << round);
      const std::string before = Print(module);
      const size_t steps = module.main().Analysis<Liveness>()->steps().size();
      Savepoint start(module);
      for (size_t edits = random() % 3; edits > 0; --edits) editor.Edit();
      {
        const std::string midway = Print(module);
        Savepoint trial(module);
        editor.Edit();
        editor.Edit();
        trial.Rollback();
        REQUIRE(Print(module) == midway);
      }
      editor.Edit();

      const std::vector<Violation> violations = Verify(module);
      INFO(Print(module));
      REQUIRE(Summary(VerifyChanges(start)) == Summary(violations));
      for (const Violation& violation : violations)
        REQUIRE_FALSE(Describe(violation).message.empty());
      ++(violations.empty() ? valid : invalid);
      if (violations.empty() && round % 2 == 0) continue;

      start.Rollback();
      REQUIRE(Print(module) == before);
      REQUIRE(UsesAgreeWithOperands(module));
      REQUIRE(Verify(module).empty());
      REQUIRE(module.main().Analysis<Liveness>()->steps().size() == steps);
    }
    refused += editor.refused();
  }
  CHECK(valid > 500);
  CHECK(invalid > 500);
  CHECK(refused > 100);
}

}  // namespace
}  // namespace tenon

#pragma once

#include <algorithm>
#include <random>
#include <string>
#include <vector>

#include "tenon/core.h"
#include "tenon/passes/surgery.h"
#include "tenon/text/text.h"
#include "tenon/verify/verifier.h"

namespace tenon {

// Makes edits of every kind, legal and not, to a module of the toy dialect.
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

}  // namespace tenon

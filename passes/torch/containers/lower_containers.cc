// Each container is put together right where it arrives (an input, a block's argument, a node's
// output) from plain values, and taken apart where it leaves. Folding then cancels the two:
//
//   %s = Loop(%n, %go, (%a, [%b]))   ->   %x, %y = Loop(%n, %go, %a, %b)
//   %t = %s[1][0]                         %t = %y

#include <absl/container/flat_hash_map.h>
#include <absl/strings/str_cat.h>

#include "passes/generic/dce.h"
#include "passes/generic/erase_lanes.h"
#include "passes/torch/containers/layout.h"
#include "passes/torch/containers/python.h"
#include "passes/torch/findings.h"
#include "passes/torch/passes.h"
#include "tenon/ir/control_flow.h"
#include "tenon/ir/journal.h"
#include "tenon/text/text.h"
#include "tenon/torch/reader.h"

namespace tenon::torch {
namespace {

using enum Layout::Kind;
using Values = std::vector<Value*>;

// A flat list remains: as the operand of an operator such as cat, or as a sequence.
bool IsFlat(Type type) {
  if (type.kind() == TypeKind::kOptional) return IsFlat(type.part(0));
  return !IsContainer(type) || (IsList(type) && !IsContainer(type.part(0)));
}

bool NeedsLowering(const Value& value) {
  return IsContainer(value.type()) || value.type().kind() == TypeKind::kOptional || IsNone(value);
}

std::string Label(const Layout& layout, size_t part) {
  if (layout.kind != kDict) return absl::StrCat(part);
  const Attribute& key = layout.keys[part];
  return key.kind() == AttributeKind::kString ? key.AsString() : ToString(key);
}

// The only trace that a list input's length leaves in the text.
std::optional<size_t> UnpackedLength(const Value& list) {
  for (const Use& use : list.uses()) {
    const Node& user = use.user();
    if (user.Is(kListUnpack) && &user.block() == &list.block()) return user.num_outputs();
  }
  return std::nullopt;
}

// A dict input has the keys that are looked up. PyTorch 1.x traced it as its unpacked values.
std::vector<Attribute> KeysRead(const Value& dict) {
  std::vector<Attribute> keys;
  for (const Node& user : dict.block().Walk()) {
    const auto reads_it = [&](const Value* input) { return input == &dict; };
    if (std::ranges::none_of(user.inputs(), reads_it)) continue;
    if (user.Is("aten::values") && dict.has_one_use()) {
      for (size_t i = 0; i < UnpackedLength(user.output()).value_or(0); ++i) {
        keys.emplace_back(absl::StrCat(i));
      }
      return keys;
    }
    const Attribute* key = user.Is(kGetItem) ? user.input(1).constant() : nullptr;
    if (key == nullptr) return {};
    if (std::ranges::find(keys, *key) == keys.end()) keys.push_back(*key);
  }
  return keys;
}

Layout TuplesOf(Type type) {
  if (type.kind() != TypeKind::kTuple) return {kLeaf, type};
  Layout tuple{kTuple, type};
  for (const Type field : type.parts()) tuple.parts.push_back(TuplesOf(field));
  return tuple;
}

// A part of an input has the type that tracing saw where it was taken out.
void RefineFromReaders(const Value& input, Layout& layout) {
  const auto refine = [&](size_t part, const Value& read) {
    if (part >= layout.parts.size()) return;
    Type& type = layout.parts[part].type;
    type = Meet(type, read.type()).value_or(type);
  };
  for (const Use& use : input.uses()) {
    const Node* user = &use.user();
    if (user->Is("aten::values") && user->output().has_one_use()) {
      user = &user->output().uses().begin()->user();
    }
    if (user->Is(kTupleUnpack) || user->Is(kListUnpack)) {
      for (const Value& output : user->outputs()) refine(output.index(), output);
    } else if (user->Is(kGetItem) && layout.kind == kDict) {
      const auto key = std::ranges::find(layout.keys, *user->input(1).constant());
      refine(key - layout.keys.begin(), user->output());
    }
  }
}

// How an input splits, one level deep, as far as its type and its present uses tell.
std::optional<Layout> InputLayout(const Value& input) {
  const Type type = input.type();
  Layout layout{kTuple, type};
  if (type.kind() == TypeKind::kTuple) {
    for (const Type field : type.parts()) layout.parts.push_back({kLeaf, field});
  } else if (const auto length = UnpackedLength(input); length && IsList(type)) {
    layout = {kList, type, std::vector(*length, Layout{kLeaf, type.part(0)})};
  } else if (IsList(type) && type.part(0).kind() == TypeKind::kTuple) {
    return Layout{kSequence, type, {TuplesOf(type.part(0))}};
  } else if (type.kind() == TypeKind::kDict) {
    const std::vector<Attribute> keys = KeysRead(input);
    if (keys.empty() && input.has_uses()) return std::nullopt;
    layout = {kDict, type, std::vector(keys.size(), Layout{kLeaf, type.part(1)}), keys};
  } else {
    return std::nullopt;
  }
  RefineFromReaders(input, layout);
  return layout;
}

void AppendLeafNames(const Layout& layout, const std::string& name,
                     std::vector<std::string>& names) {
  if (layout.kind == kLeaf) names.push_back(name);
  if (layout.kind == kOptional) names.push_back(absl::StrCat(name, ".present"));
  for (size_t i = 0; i < layout.parts.size(); ++i) {
    const bool is_whole = layout.kind == kSequence || layout.kind == kOptional;
    AppendLeafNames(layout.parts[i],
                    is_whole ? name : absl::StrCat(name, name.empty() ? "" : ".", Label(layout, i)),
                    names);
  }
}

// An optional output stays whole: conversion may still find out whether it is there.
void KeepOptionalsWhole(Layout& layout) {
  if (layout.kind == kOptional) layout = {kLeaf, layout.type};
  if (layout.kind == kSequence) return;
  for (Layout& part : layout.parts) KeepOptionalsWhole(part);
}

bool IteratesOverDicts(const Graph& graph) {
  for (const Node& node : graph.Walk()) {
    if (node.Is("aten::keys") || node.Is("aten::values") || node.Is("aten::items")) return true;
  }
  return false;
}

class ContainerLowering {
 public:
  explicit ContainerLowering(Graph& graph)
      : graph_(graph), folder_(graph), layouts_(graph.context(), IteratesOverDicts(graph)) {}

  void LowerInputs() {
    for (bool changed = true; changed;) {
      folder_.FoldAll(graph_);
      changed = false;
      for (size_t i = graph_.num_arguments(); i-- > 0;) changed |= LowerInput(i);
    }
  }

  void LowerBlock(Block& block) {
    VisitWithReplacements(block, [&](Node& node) {
      if (folder_.Fold(node) || LowerListOperation(node)) return true;
      if (node.Is(kLoop)) {
        LowerLoop(node);
        return false;
      }
      for (Block& child : node.children()) LowerBlock(child);
      if (node.Is(kIf)) LowerIf(node);
      return false;
    });
  }

  void LowerOutputs() {
    Builder builder = Builder::AtEnd(graph_);
    const size_t count = graph_.num_results();
    std::vector<std::string> names;
    Values leaves;
    for (size_t i = 0; i < count; ++i) {
      Layout layout = layouts_.Of(graph_.result(i));
      KeepOptionalsWhole(layout);
      const bool keys_suffice = count == 1 && layout.kind == kDict;
      AppendLeafNames(layout, keys_suffice ? "" : graph_.output_ports()[i].name, names);
      std::ranges::copy(layouts_.Flatten(builder, graph_.result(i), layout),
                        std::back_inserter(leaves));
    }
    if (std::ranges::equal(leaves, graph_.results()) &&
        std::ranges::equal(names, graph_.output_ports(), {}, {}, &Port::name)) {
      return;
    }
    for (size_t i = count; i-- > 0;) graph_.EraseResult(i);
    for (size_t i = 0; i < leaves.size(); ++i) graph_.AddOutput(Unique(names[i]), *leaves[i]);
  }

 private:
  bool IsPortName(std::string_view name) const {
    const auto is_it = [&](const Port& port) { return port.name == name; };
    return std::ranges::any_of(graph_.input_ports(), is_it) ||
           std::ranges::any_of(graph_.output_ports(), is_it);
  }
  std::string Unique(std::string name) const {
    while (name.empty() || IsPortName(name)) name += '_';
    return name;
  }

  bool LowerInput(size_t index) {
    Value& input = graph_.argument(index);
    const std::string name = graph_.input_ports()[index].name;
    std::optional<Layout> layout = InputLayout(input);
    if (IsNone(input)) layout = {kNone};
    if (input.type().kind() == TypeKind::kOptional) layout = {kLeaf, input.type().part(0)};
    if (!layout) return false;
    std::vector<std::string> names;
    AppendLeafNames(*layout, name, names);
    Values leaves;
    for (const Type type : layout->LeafTypes(graph_.context())) {
      leaves.push_back(&graph_.InsertArgument(index + 1 + leaves.size(), type));
    }
    Builder builder = Builder::AtStart(graph_);
    input.ReplaceAllUsesWith(layouts_.Rebuild(builder, leaves, *layout));
    graph_.EraseArgument(index);
    for (size_t i = 0; i < leaves.size(); ++i) {
      leaves[i]->SetName(Unique(names[i]));
      graph_.SetInputPort(index + i, {std::string(leaves[i]->name()), leaves[i]->type()});
    }
    return true;
  }

  // An operation on a list of containers whose length is unknown is done on each column.
  bool LowerListOperation(Node& node) {
    if (node.num_inputs() == 0 || node.num_outputs() != 1 || !IsList(node.input().type()) ||
        IsFlat(node.input().type())) {
      return false;
    }
    const bool joins = node.Is("aten::add") && node.num_inputs() == 2;
    if (!joins && !node.Is(kLen) && !node.Is(kGetItem) && !node.Is(kWithItem) &&
        !node.Is(kWithoutItem) && !node.Is("aten::slice") && !node.Is("aten::copy") &&
        !node.Is("aten::list")) {
      return false;
    }
    Layout list = layouts_.AsSequence(layouts_.Of(node.input()));
    if (joins) list = layouts_.Join(list, layouts_.Of(node.input(1)));
    if (list.kind != kSequence) return false;
    Layout& item = list.parts[0];
    if (node.Is(kWithItem)) item = layouts_.Join(item, layouts_.Of(node.input(2)));
    const std::vector<Type> types = list.LeafTypes(graph_.context());
    if (types.empty() || !std::ranges::all_of(types, IsFlat)) return false;

    Builder builder = Builder::Before(node);
    const Values columns = layouts_.Flatten(builder, node.input(), list);
    Values others;
    if (joins) others = layouts_.Flatten(builder, node.input(1), list);
    if (node.Is(kWithItem)) others = layouts_.Flatten(builder, node.input(2), item);
    if (node.Is(kLen)) {
      node.ReplaceWith({Make(builder, kLen, {columns[0]}, node.output().type())});
      return true;
    }
    Values results;
    for (size_t i = 0; i < columns.size(); ++i) {
      Values operands = node.inputs().ToVector();
      operands.front() = columns[i];
      if (!others.empty()) operands.back() = others[i];
      const Type type = node.Is(kGetItem) ? types[i].part(0) : types[i];
      results.push_back(&Make(builder, node.name(), operands, type));
    }
    node.ReplaceWith({layouts_.Rebuild(builder, results, node.Is(kGetItem) ? item : list)});
    return true;
  }

  void AppendResults(Block& block, Value& result, const Layout& layout) {
    Builder builder = Builder::AtEnd(block);
    for (Value* leaf : layouts_.Flatten(builder, result, layout)) block.AppendResult(*leaf);
  }

  void AppendOutputs(Node& node, Value& whole, const Layout& layout) {
    Values leaves;
    for (const Type type : layout.LeafTypes(graph_.context())) {
      leaves.push_back(&node.AppendOutput(type));
    }
    Builder builder = Builder::After(node);
    whole.ReplaceAllUsesWith(layouts_.Rebuild(builder, leaves, layout));
  }

  void LowerIf(Node& node) {
    const std::vector<Lane> lanes = ControlFlow::Of(node)->lanes();
    std::vector<Lane> lowered;
    for (const Lane& lane : lanes) {
      Value& output = node.output(*lane.output);
      if (!NeedsLowering(output)) continue;
      const Layout layout = layouts_.Join(layouts_.Of(node.child(0).result(*lane.result)),
                                          layouts_.Of(node.child(1).result(*lane.result)));
      for (Block& block : node.children()) AppendResults(block, block.result(*lane.result), layout);
      AppendOutputs(node, output, layout);
      lowered.push_back(lane);
    }
    EraseLanes(node, lowered);
  }

  // Lowers the body for the layouts that come in. If wider ones come out, tries again with those.
  void LowerLoop(Node& loop) {
    Block& body = loop.child();
    std::vector<Lane> lanes = ControlFlow::Of(loop)->lanes();
    std::erase_if(lanes,
                  [&](const Lane& lane) { return !NeedsLowering(loop.output(*lane.output)); });
    // What an earlier trial of an outer loop found still holds, which keeps nested trials linear.
    std::vector<Layout> layouts = widest_[loop.id()];
    layouts.resize(lanes.size());
    for (size_t i = 0; i < lanes.size(); ++i) {
      layouts[i] = layouts_.Join(layouts_.Of(loop.input(*lanes[i].input)), layouts[i]);
    }
    for (bool is_stable = false; !is_stable;) {
      Savepoint trial(loop.module());
      for (size_t i = 0; i < lanes.size(); ++i) {
        Values leaves;
        for (const Type type : layouts[i].LeafTypes(graph_.context())) {
          leaves.push_back(&body.AppendArgument(type));
        }
        Builder builder = Builder::AtStart(body);
        body.argument(*lanes[i].argument)
            .ReplaceAllUsesWith(layouts_.Rebuild(builder, leaves, layouts[i]));
      }
      LowerBlock(body);
      is_stable = true;
      for (size_t i = 0; i < lanes.size(); ++i) {
        const Layout wider = layouts_.Join(layouts[i], layouts_.Of(body.result(*lanes[i].result)));
        is_stable &= std::exchange(layouts[i], wider) == wider;
      }
      if (!is_stable) trial.Rollback();
    }
    Builder before = Builder::Before(loop);
    for (size_t i = 0; i < lanes.size(); ++i) {
      for (Value* leaf : layouts_.Flatten(before, loop.input(*lanes[i].input), layouts[i])) {
        loop.AppendInput(leaf);
      }
      AppendResults(body, body.result(*lanes[i].result), layouts[i]);
      AppendOutputs(loop, loop.output(*lanes[i].output), layouts[i]);
    }
    EraseLanes(loop, lanes);
    widest_[loop.id()] = std::move(layouts);
  }

  Graph& graph_;
  PythonFolder folder_;
  Layouts layouts_;
  absl::flat_hash_map<uint32_t, std::vector<Layout>> widest_;
};

void FindContainers(const Graph& graph, Findings& findings) {
  constexpr std::string_view kCode = "torch-container";
  for (const Value& input : graph.arguments()) {
    if (IsFlat(input.type())) continue;
    findings.Add(graph.boundary(), kCode,
                 absl::StrCat("the text does not tell the keys or the lengths in the input '",
                              input.name(), "'"),
                 "index it with constants only, or pass its tensors separately");
  }
  for (const Node& node : graph.Walk()) {
    const auto is_nested = [](const Value* input) {
      return input != nullptr && !IsFlat(input->type());
    };
    const auto is_made_here = [&](const Value* input) {
      return is_nested(input) && input->producer() != nullptr;
    };
    const bool builds = node.def().role != Role::kNone || node.Is(kZip) || node.Is(kMaybe);
    const bool makes = std::ranges::any_of(node.outputs().ToVector(), is_nested);
    if (builds || (!makes && std::ranges::none_of(node.inputs(), is_made_here))) continue;
    findings.Add(node, kCode,
                 absl::StrCat("a container that ", ToString(node.name()),
                              makes ? " gives" : " reads", " has no fixed structure"),
                 "dicts need constant keys, the same on every path, and a list of unknown length "
                 "needs items of one structure");
  }
  for (const Node& node : graph.Walk()) {
    const Role role = node.def().role;
    if (!findings.empty() || (role != Role::kTupleUnpack && role != Role::kTupleGet)) continue;
    findings.Add(node, kCode, "a tuple is not what its type in the text says");
  }
  for (const Value* result : graph.results()) {
    if (IsFlat(result->type()) || !findings.empty()) continue;
    findings.Add(
        graph.boundary(), kCode,
        absl::StrCat("an output of type ", ToString(result->type()), " has no fixed structure"));
  }
}

// "mask=None" puts a constant in the place of that input.
absl::Status FixInput(Graph& graph, std::string_view setting) {
  const size_t equals = setting.find('=');
  if (equals == std::string_view::npos) return absl::InvalidArgumentError("expected NAME=VALUE");
  for (Value& input : graph.arguments()) {
    if (graph.input_ports()[input.index()].name != setting.substr(0, equals)) continue;
    Builder builder = Builder::AtStart(graph);
    const absl::StatusOr<Value*> value =
        ReadLiteral(builder, setting.substr(equals + 1), input.type());
    if (!value.ok()) return value.status();
    input.ReplaceAllUsesWith(**value);
    graph.EraseArgument(input.index());
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError("no input has that name");
}

absl::Status LowerContainers(Module& module, PassContext& context) {
  if (absl::Status status = RequireOneGraph(module, context); !status.ok()) return status;
  Graph& graph = module.main();
  if (absl::Status status = RequireOperands(graph, context); !status.ok()) return status;
  for (const std::string& setting : context.option("constants").AsStrings()) {
    const absl::Status status = FixInput(graph, setting);
    if (status.ok()) continue;
    return context.Refuse(absl::StrCat("cannot set '", setting, "': ", status.message()));
  }
  EraseDeadCode(graph);
  ContainerLowering lowering(graph);
  lowering.LowerInputs();
  lowering.LowerBlock(graph);
  lowering.LowerOutputs();
  EraseDeadCode(graph);
  Findings findings;
  FindContainers(graph, findings);
  return findings.Refuse(context, "the model has containers that cannot become plain values");
}

void CheckFlat(const Node& node, Checker& checker) {
  for (const Value& output : node.outputs()) {
    if (IsFlat(output.type())) continue;
    checker.Fail(absl::StrCat(ToString(output), " has the type ", ToString(output.type())))
        .About(output);
  }
}

}  // namespace

void RegisterLowerContainers(Registry& registry) {
  registry.AddOperator(kZip, {.outputs = {1, 1}});
  registry.AddInvariant(
      {kNoContainers, "No value is a tuple, a dict, or a list of containers", CheckFlat});
  registry
      .AddPass("torch-lower-containers", "Turns tuples, lists and dicts into plain values",
               LowerContainers)
      .Option("constants", std::vector<std::string>(), "Inputs to fix, such as \"mask=None\"")
      .Needs(kNoMutation)
      .Promises(kNoContainers)
      .ChangesInterface();
}

}  // namespace tenon::torch

#include "tenon/passes/surgery.h"

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>
#include <absl/strings/str_cat.h>

#include <algorithm>

#include "passes/generic/dce.h"
#include "passes/generic/node_queries.h"
#include "tenon/core.h"
#include "tenon/text/text.h"
#include "tenon/verify/verifier.h"

namespace tenon {
namespace {

std::string Mention(const Node& node) {
  if (node.is_boundary()) return "the end of a block";
  const std::string location = ToString(node.location());
  return absl::StrCat(ToString(node.name()), location.empty() ? "" : " ", location);
}

bool IsConstant(const Value& value) {
  return value.constant() != nullptr && value.producer()->num_inputs() == 0;
}

// Some nodes of one block, and the values that cross their edge.
struct Region {
  // In the block's order.
  std::vector<Node*> nodes;
  absl::flat_hash_set<const Node*> members;
  std::vector<Value*> inputs;
  std::vector<Value*> constants;
  std::vector<Value*> outputs;

  Block& block() const { return nodes.front()->block(); }
  // Whether it is one of the nodes, or nested in one.
  bool Holds(const Node* node) const {
    while (node != nullptr && &node->block() != &block()) node = node->block().owner();
    return members.contains(node);
  }
  bool Defines(const Value& value) const {
    return Holds(value.producer() != nullptr ? value.producer() : &value.block().boundary());
  }
};

void FindEdge(Region& region, const OutlineOptions& options) {
  absl::flat_hash_set<const Value*> seen;
  for (const Node* node : region.nodes) {
    ForEachNested(*node, [&](const Node& reader) {
      for (Value* value : reader.inputs()) {
        if (value == nullptr || region.Defines(*value) || !seen.insert(value).second) continue;
        const bool is_copied = options.copy_constants && IsConstant(*value);
        (is_copied ? region.constants : region.inputs).push_back(value);
      }
    });
    for (Value& output : node->outputs()) {
      const auto is_outside = [&](const Use& use) { return !region.Holds(&use.user()); };
      if (std::any_of(output.uses().begin(), UseRange::end(), is_outside)) {
        region.outputs.push_back(&output);
      }
    }
  }
  // File formats want an output, even of nodes that nobody reads.
  for (Value& output : region.nodes.back()->outputs()) {
    if (region.outputs.empty() && !output.is_absent()) region.outputs.push_back(&output);
  }
}

absl::StatusOr<Region> FindRegion(std::span<Node* const> nodes, const OutlineOptions& options) {
  if (nodes.empty()) return absl::InvalidArgumentError("there are no nodes to outline");
  Region region;
  for (Node* node : nodes) {
    if (node == nullptr || node->is_erased() || node->is_boundary()) {
      return absl::InvalidArgumentError("a node to outline is null, erased or a boundary");
    }
    if (&node->block() != &nodes.front()->block()) {
      return absl::InvalidArgumentError(absl::StrCat(Mention(*nodes.front()), " and ",
                                                     Mention(*node), " are in different blocks"));
    }
    if (region.members.insert(node).second) region.nodes.push_back(node);
  }
  std::ranges::sort(region.nodes, [](const Node* a, const Node* b) { return a->IsBefore(*b); });
  FindEdge(region, options);
  return region;
}

// The call will stand where the last node does. Returns the others that must then come after it.
absl::StatusOr<std::vector<Node*>> FindDependents(const Region& region) {
  const Node* end = region.nodes.back()->next();
  size_t length = 0;
  for (const Node* node = region.nodes.front(); node != end; node = node->next()) ++length;
  std::vector<Node*> dependents;
  if (length == region.nodes.size()) return dependents;

  OrderedNodes ordered(region.block().graph());
  absl::flat_hash_set<const Node*> is_dependent;
  bool has_ordered_member = false;
  const Node* ordered_dependent = nullptr;
  for (Node* node = region.nodes.front(); node != end; node = node->next()) {
    const bool is_ordered = ordered.Contains(*node);
    bool follows_member = is_ordered && has_ordered_member;
    const Node* dependent = is_ordered ? ordered_dependent : nullptr;
    ForEachLocalProducer(*node, [&](const Node& producer) {
      follows_member |= region.members.contains(&producer);
      if (is_dependent.contains(&producer)) dependent = &producer;
    });
    if (region.members.contains(node)) {
      if (dependent != nullptr) {
        return absl::FailedPreconditionError(
            absl::StrCat(Mention(*dependent), " is left out, but must run after one of the nodes ",
                         "and before ", Mention(*node)));
      }
      has_ordered_member |= is_ordered;
    } else if (follows_member || dependent != nullptr) {
      is_dependent.insert(node);
      dependents.push_back(node);
      if (is_ordered) ordered_dependent = node;
    }
  }
  return dependents;
}

// Names ports after their values, each once.
class PortNamer {
 public:
  std::string Name(const Value& value, std::string_view fallback) {
    const std::string base(value.name().empty() ? fallback : value.name());
    std::string name = base;
    while (!taken_.insert(name).second) name = absl::StrCat(base, "_", ++suffix_);
    return name;
  }

 private:
  absl::flat_hash_set<std::string> taken_;
  size_t suffix_ = 0;
};

void CopyConstants(const Region& region, Block& block, ValueMap& map, Caller at) {
  Builder builder = Builder::AtEnd(block);
  for (const Value* constant : region.constants) Clone(*constant->producer(), builder, map, at);
}

// A copy would not see what is written to the original.
void PassWrittenConstants(Region& region) {
  if (region.constants.empty()) return;
  const auto mutable_values = region.block().graph().Analysis<MutableValues>();
  const auto written = std::ranges::stable_partition(region.constants, [&](const Value* constant) {
    return !mutable_values->Contains(*constant);
  });
  region.inputs.insert(region.inputs.end(), written.begin(), written.end());
  region.constants.erase(written.begin(), written.end());
}

std::vector<Type> OutputTypes(const Region& region) {
  std::vector<Type> types;
  types.reserve(region.outputs.size());
  for (const Value* output : region.outputs) types.push_back(output->type());
  return types;
}

// Moves the region to the end of `body`, for which `outer` stands. The body gets no results yet.
void MoveInside(const Region& region, std::span<Node* const> dependents, Node& outer, Block& body,
                const ValueMap& map, Caller at) {
  for (Node* node : region.nodes) {
    node->MoveBefore(body.boundary(), at);
    ForEachNested(*node, [&](Node& reader) {
      for (size_t i = 0; i < reader.num_inputs(); ++i) {
        Value* captured = reader.input_slot(i);
        if (map(captured) != captured) reader.SetInput({i, at}, map(captured));
      }
    });
  }
  Node* previous = &outer;
  for (Node* node : dependents) node->MoveAfter(*std::exchange(previous, node), at);

  for (Value& output : outer.outputs()) {
    const Value& inner = *region.outputs[output.index()];
    if (!inner.name().empty()) output.SetName(inner.name(), at);
    if (!inner.declared_type().is_unknown()) output.SetDeclaredType(inner.declared_type(), at);
    for (const Use& use : inner.uses()) {
      if (!body.Contains(use.user().block())) use.user().SetInput({use.index(), at}, output);
    }
  }
  for (const Value* constant : region.constants) {
    if (!constant->has_uses()) constant->producer()->Erase(at);
  }
}

constexpr const char* kMustRunOneBlock =
    " must have one block, which runs once, takes all its inputs and gives all its outputs";

bool OnlyRunsItsBlock(const Node& node) {
  const std::optional<ControlFlow> flow = ControlFlow::Of(node);
  return flow && !flow->is_loop() && flow->signature().blocks == 1 && node.num_blocks() == 1 &&
         flow->num_passed() == node.num_inputs() &&
         node.child().num_arguments() == node.num_inputs() &&
         node.child().num_results() == node.num_outputs();
}

// The nodes that were moved are as valid as they were, so only their new owner is judged.
absl::Status CheckIsolating(const Node& owner, const Savepoint& start) {
  const std::string name = ToString(owner.name());
  if (!owner.def().isolated) {
    return absl::InvalidArgumentError(absl::StrCat(name, " is no isolated operator"));
  }
  for (const Violation& violation : VerifyChanges(start)) {
    if (violation.node == &owner) return absl::FailedPreconditionError(violation.message);
  }
  if (OnlyRunsItsBlock(owner)) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat(name, kMustRunOneBlock));
}

// Gives `graph` the region's inputs, constants and opsets.
ValueMap StartGraph(Graph& graph, const Region& region, PortNamer& namer, Caller at) {
  for (const Opset& opset : region.block().graph().opsets()) {
    if (graph.opset(opset.domain) != opset.version) graph.SetOpset(opset.domain, opset.version, at);
  }
  ValueMap map;
  for (const Value* input : region.inputs) {
    const Type type = WithoutSymbols(input->type(), true);
    map.Set(*input, &graph.AddInput(namer.Name(*input, "input"), type, at));
  }
  CopyConstants(region, graph, map, at);
  return map;
}

// The enclosing function's attributes that the nodes refer to, each as a reference.
std::vector<NamedAttribute> References(const Region& region) {
  std::vector<NamedAttribute> references;
  for (const Node* outer : region.nodes) {
    ForEachNested(*outer, [&](const Node& node) {
      if (!node.has_attribute_reference()) return;
      for (const auto& [name, value] : node.attributes()) {
        if (value.kind() == AttributeKind::kReference &&
            Attributes(references).Find(value.reference_name()) == nullptr) {
          references.push_back({value.reference_name(), value});
        }
      }
    });
  }
  return references;
}

Node& MakeCall(const Region& region, Graph& function, Node& anchor, Caller at) {
  const std::vector<NamedAttribute> references = References(region);
  std::vector<NamedAttribute> parameters;
  parameters.reserve(references.size());
  for (const NamedAttribute& reference : references) parameters.push_back({reference.name, {}});
  if (!parameters.empty()) function.SetParameters(parameters, at);

  const std::string_view domain = function.name().domain();
  for (Graph* graph : {&anchor.graph(), &anchor.module().main()}) {
    if (graph->opset(domain) == 0 && !graph->opsets().empty()) graph->SetOpset(domain, 1, at);
  }
  Builder builder = Builder::Before(anchor, at);
  const Location first = region.nodes.front()->location();
  builder.set_location({function.name().name(), first.file, first.line, first.column});
  return builder.Create(function.name(), region.inputs, references, OutputTypes(region), at);
}

void CopyFunctions(const Module& from, Module& to) {
  std::vector<const Graph*> pending = {&to.main()};
  while (!pending.empty()) {
    const Graph& graph = *pending.back();
    pending.pop_back();
    for (const Node& node : graph.Walk()) {
      const Graph* original = from.FindFunction(node.name());
      if (original == nullptr || to.FindFunction(node.name()) != nullptr) continue;
      Graph& copy = to.AddFunction(node.name());
      ValueMap map;
      CloneInto(*original, copy, map);
      pending.push_back(&copy);
    }
  }
}

}  // namespace

std::vector<Value*> CapturedValues(const Block& block) {
  std::vector<Value*> captured;
  absl::flat_hash_set<const Value*> seen;
  const auto read = [&](const Node& reader) {
    for (Value* value : reader.inputs()) {
      if (value != nullptr && !block.Contains(value->block()) && seen.insert(value).second) {
        captured.push_back(value);
      }
    }
  };
  for (const Node& node : block.nodes()) ForEachNested(node, read);
  read(block.boundary());
  return captured;
}

absl::Status MoveNodes(std::span<Node* const> nodes, Node& anchor, Caller at) {
  for (const Node* node : nodes) {
    const auto holds_anchor = [&](const Block& block) { return block.Contains(anchor.block()); };
    if (node == &anchor ||
        std::any_of(node->children().begin(), node->children().end(), holds_anchor)) {
      return absl::InvalidArgumentError(absl::StrCat(Mention(*node), " cannot move into itself"));
    }
  }
  Savepoint start(anchor.module());
  for (Node* node : nodes) node->MoveBefore(anchor, at);
  absl::Status status;
  const auto check = [&](const Node& reader, const Value* value) {
    if (!status.ok() || value == nullptr || reader.CanSee(*value)) return;
    status = absl::FailedPreconditionError(
        absl::StrCat("after the move, ", Mention(reader), " would not see ", ToString(*value)));
  };
  for (const Node* node : nodes) {
    ForEachNested(*node, [&](const Node& reader) {
      for (const Value* input : reader.inputs()) check(reader, input);
    });
    for (const Value& output : node->outputs()) {
      for (const Use& use : output.uses()) check(use.user(), &output);
    }
  }
  if (!status.ok()) start.Rollback();
  return status;
}

absl::StatusOr<Node*> Outline(std::span<Node* const> nodes, const OpName& name,
                              const OutlineOptions& options, Caller at) {
  const absl::StatusOr<Region> region = FindRegion(nodes, options);
  if (!region.ok()) return region.status();
  Module& module = region->block().module();
  if (module.FindFunction(name) != nullptr || module.context().registry().FindOperator(name, 0)) {
    return absl::AlreadyExistsError(absl::StrCat("the name ", ToString(name), " is taken"));
  }
  const absl::StatusOr<std::vector<Node*>> dependents = FindDependents(*region);
  if (!dependents.ok()) return dependents.status();

  Graph& function = module.AddFunction(name, at);
  PortNamer namer;
  const ValueMap map = StartGraph(function, *region, namer, at);
  Node& call = MakeCall(*region, function, *region->nodes.back(), at);
  MoveInside(*region, *dependents, call, function, map, at);
  for (Value* inner : region->outputs) function.AddOutput(namer.Name(*inner, "output"), *inner, at);
  return &call;
}

absl::StatusOr<Node*> Isolate(std::span<Node* const> nodes, const OpName& op, Attributes attributes,
                              const OutlineOptions& options, Caller at) {
  absl::StatusOr<Region> region = FindRegion(nodes, options);
  if (!region.ok()) return region.status();
  const absl::StatusOr<std::vector<Node*>> dependents = FindDependents(*region);
  if (!dependents.ok()) return dependents.status();
  PassWrittenConstants(*region);

  Savepoint start(region->block().module());
  Builder builder = Builder::Before(*region->nodes.back(), at);
  builder.set_location_from(*region->nodes.front());
  Node& owner = builder.Create(op, region->inputs, attributes, OutputTypes(*region), at);
  Block& block = owner.AppendBlock("body", at);
  ValueMap map;
  for (const Value* input : region->inputs)
    map.Set(*input, &block.AppendArgument(input->type(), at));
  CopyConstants(*region, block, map, at);
  MoveInside(*region, *dependents, owner, block, map, at);
  for (Value* inner : region->outputs) block.AppendResult(*inner, at);
  if (absl::Status status = CheckIsolating(owner, start); !status.ok()) {
    start.Rollback();
    return status;
  }
  return &owner;
}

absl::StatusOr<std::vector<Node*>> InlineBlock(Node& node, Caller at) {
  if (node.is_erased() || !OnlyRunsItsBlock(node)) {
    return absl::InvalidArgumentError(absl::StrCat(Mention(node), kMustRunOneBlock));
  }
  const Block& block = node.child();
  for (const Value& argument : block.arguments()) {
    if (node.input_slot(argument.index()) != nullptr || !argument.has_uses()) continue;
    return absl::FailedPreconditionError(absl::StrCat(Mention(node), " leaves out its input ",
                                                      argument.index(), ", which its block reads"));
  }
  std::vector<Node*> body = block.nodes().ToVector();
  node.ReplaceWith(SpliceBlock(node, 0, node.inputs(), at), at);
  return body;
}

absl::StatusOr<std::unique_ptr<Module>> Extract(std::span<Node* const> nodes,
                                                const OutlineOptions& options) {
  const absl::StatusOr<Region> region = FindRegion(nodes, options);
  if (!region.ok()) return region.status();
  if (const std::vector<NamedAttribute> references = References(*region); !references.empty()) {
    return absl::FailedPreconditionError(absl::StrCat(
        "the nodes refer to their function's attribute '", references.front().name, "'"));
  }
  const Module& source = region->block().module();
  auto module = std::make_unique<Module>(source.context());
  for (const auto& [key, value] : source.annotations()) module->Annotate(key, value);
  Graph& graph = module->main();
  PortNamer namer;
  ValueMap map = StartGraph(graph, *region, namer, Caller::current());
  Builder builder = Builder::AtEnd(graph);
  for (const Node* node : region->nodes) Clone(*node, builder, map);
  for (Value* output : region->outputs) {
    const std::string name = namer.Name(*output, "output");
    graph.AddOutput(name, *map(output));
    graph.SetOutputPort(graph.num_results() - 1, {name, WithoutSymbols(output->type(), true)});
  }
  CopyFunctions(source, *module);
  return module;
}

absl::StatusOr<std::unique_ptr<Module>> ExtractCallee(Node& call) {
  absl::StatusOr<std::unique_ptr<Module>> module = Extract(std::array{&call});
  if (!module.ok()) return module;
  const absl::StatusOr<std::vector<Node*>> body = InlineCall(*(*module)->main().last());
  if (!body.ok()) return body.status();
  EraseUnusedFunctions(**module);
  return module;
}

}  // namespace tenon

// GraphReader's work on nodes.

#include <absl/container/inlined_vector.h>

#include <algorithm>

#include "lib/onnx/io/encoded_graphs.h"
#include "lib/onnx/io/graph_reader.h"
#include "lib/onnx/io/node_order.h"
#include "tenon/onnx/ops.h"
#include "tenon/onnx/versions.h"
#include "tenon/shape/inference.h"

namespace tenon::onnx {
namespace {

void RequireDistinctAttributes(const NodeParts& node) {
  if (node.attributes.size() + node.holders.size() < 2) return;
  absl::InlinedVector<std::string_view, 8> names;
  for (const NamedAttribute& attribute : node.attributes) names.push_back(attribute.name);
  for (const NodeParts::Holder& holder : node.holders) names.push_back(holder.name);
  std::ranges::sort(names);
  if (const auto twice = std::ranges::adjacent_find(names); twice != names.end()) {
    Refuse("it has the attribute ", Named(*twice), " twice");
  }
}

// Moves into the notes what the attributes say besides their values.
void NormalizeAttributes(const OpName& op, NodeParts& node) {
  if (!node.attribute_notes.empty()) {
    node.notes.push_back({key::kAttributes, RecordOf(node.attribute_notes)});
  }
  if (op == kConstant && node.attributes.size() == 1) {
    if (Tensor tensor = SpelledConstant(node.attributes[0])) {
      node.notes.push_back({key::kSpelling, node.attributes[0].name});
      node.attributes[0] = {"value", std::move(tensor)};
    }
  }
  if (op == kIf && node.holders.size() == 2 && node.holders[1].name == "then_branch") {
    std::swap(node.holders[0], node.holders[1]);
  }
}

}  // namespace

NodeParts& GraphReader::PartsAt(const Scope& scope) {
  if (scope.depth() >= nodes_in_hand_.size()) nodes_in_hand_.resize(scope.depth() + 1);
  return nodes_in_hand_[scope.depth()];
}

void GraphReader::ReadNodes(const Repeated<pb::NodeProto>& nodes, Scope& scope, Builder& builder) {
  NameTable names;
  NodeParts& parts = PartsAt(scope);
  for (const int index : OrderOf(nodes, scope)) {
    Within([&] { return Describe(nodes[index]); },
           [&] {
             ReadParts(context_, nodes[index], read_tensor_, parts);
             ReadNode(parts, names, scope, builder);
           });
  }
}

void GraphReader::ReadNodes(const GraphParts& graph, Scope& scope, Builder& builder) {
  if (graph.message != nullptr) return ReadNodes(graph.message->node(), scope, builder);
  NameTable names;
  NodeParts& parts = PartsAt(scope);
  encoded_->ForEachNode(graph, scope, read_tensor_, parts, [&] {
    if (names.size() == 0 && !parts.name.empty()) names.Reserve(graph.num_nodes);
    // An earlier node may have taken the outer value for this one.
    if (ReadNode(parts, names, scope, builder)) EncodedGraphs::Decline();
  });
}

void GraphReader::ReadBlocks(const NodeParts::Holder& holder, Scope& scope, Node& node) {
  if (holder.message == nullptr) {
    return ReadBlock(encoded_->ReadGraph(holder.encoded), scope, node.AppendBlock(holder.name));
  }
  if (TypeOf(*holder.message) == pb::AttributeProto::GRAPH) {
    return ReadBlock(PartsOf(context_, holder.message->g()), scope, node.AppendBlock(holder.name));
  }
  const std::string label = absl::StrCat(holder.name, kGraphListSuffix);
  for (const pb::GraphProto& graph : holder.message->graphs()) {
    ReadBlock(PartsOf(context_, graph), scope, node.AppendBlock(label));
  }
}

bool GraphReader::ReadNode(NodeParts& parts, NameTable& node_names, Scope& scope,
                           Builder& builder) {
  if (parts.op_type.empty()) Refuse("it has no operator");
  const OpName op(CanonicalDomain(parts.domain), parts.op_type, parts.overload);
  if (op == kInitializer || op == kSparseInitializer) Refuse("that operator is Tenon's own");
  if (Graph& graph = builder.graph(); !is_inlining_ && graph.opset(op.domain()) == 0) {
    graph.SetOpset(op.domain(), VersionIn(graph.module().main(), op.domain()));
    findings_.missing_imports.emplace_back(op.domain());
  }

  absl::InlinedVector<Value*, 4> inputs;
  for (const std::string_view name : parts.inputs) {
    if (const size_t later = inputs.size() + Scope::kExpected;
        later < parts.inputs.size() && scope.table().is_large()) {
      scope.Expect(parts.inputs[later]);
    }
    const std::optional<Value*> input = name.empty() ? nullptr : scope.Find(name);
    if (!input) Refuse("its input ", Named(name), " is not defined");
    inputs.push_back(*input);
  }
  absl::InlinedVector<Type, 4> types;
  for (const std::string_view name : parts.outputs) {
    types.push_back(name.empty() ? context_.SimpleType(TypeKind::kAbsent) : Type());
  }
  RequireDistinctAttributes(parts);
  NormalizeAttributes(op, parts);
  const Outputs outputs = std::span<const Type>(types);
  if (!is_inlining_) builder.set_location({.name = parts.name});
  Node& node = is_inlining_ ? Create(builder, op, inputs, parts.attributes, outputs)
                            : builder.Create(op, inputs, parts.attributes, outputs);
  // The tables borrow the module's copies of names, so that the file need not stay resident.
  if (!is_inlining_ && !parts.name.empty() && !node_names.Insert(node.location().name).second) {
    findings_.repeated_node_names.emplace_back(parts.name);
  }
  Annotate(node, parts.notes);
  for (const NodeParts::Holder& holder : parts.holders) {
    Within([&] { return "in " + Printable(holder.name); },
           [&] { ReadBlocks(holder, scope, node); });
  }
  bool hides_a_name = false;
  for (size_t i = 0; i < parts.outputs.size(); ++i) {
    if (parts.outputs[i].empty()) continue;
    hides_a_name |= DefineAs(parts.outputs[i], node.output(i), scope);
  }
  if (is_inlining_ && scope.depth() == 0) tenon::InferTypes(node);
  return hides_a_name;
}

bool GraphReader::DefineAs(std::string_view name, Value& value, Scope& scope) const {
  if (is_inlining_) return scope.Define(name, &value);
  value.SetName(name);
  return scope.Define(value.name(), &value);
}

}  // namespace tenon::onnx

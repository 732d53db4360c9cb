#include "lib/onnx/io/parts.h"

#include "lib/onnx/io/references.h"

namespace tenon::onnx {

void NodeParts::Add(std::string_view attribute, const AttributeParts& parts) {
  if (!parts.value.is_null()) attributes.push_back({attribute, parts.value});
  if (!parts.notes.is_null()) attribute_notes.push_back({attribute, parts.notes});
}

void NodeParts::Clear() {
  name = op_type = domain = overload = {};
  inputs.clear();
  outputs.clear();
  notes.clear();
  attributes.clear();
  attribute_notes.clear();
  holders.clear();
}

bool HoldsGraphs(const pb::AttributeProto& attribute) {
  const auto type = TypeOf(attribute);
  return attribute.ref_attr_name().empty() &&
         (type == pb::AttributeProto::GRAPH ||
          (type == pb::AttributeProto::GRAPHS && !attribute.graphs().empty()));
}

InfoParts PartsOf(Context& context, const pb::ValueInfoProto& proto) {
  return {proto.name(), &proto.type(), ReadNotes(context, proto)};
}

GraphParts PartsOf(Context& context, const pb::GraphProto& proto) {
  GraphParts graph{.notes = ReadNotes(context, proto),
                   .num_nodes = static_cast<size_t>(proto.node_size()),
                   .message = &proto};
  if (!proto.name().empty()) graph.notes.push_back({key::kName, proto.name()});
  for (const pb::TensorProto& tensor : proto.initializer()) {
    graph.weights.push_back({tensor.name(), &tensor});
  }
  for (const pb::SparseTensorProto& sparse : proto.sparse_initializer()) {
    graph.weights.push_back({sparse.values().name(), &sparse.values(), &sparse});
  }
  for (const auto& info : proto.input()) graph.inputs.push_back(PartsOf(context, info));
  for (const auto& info : proto.output()) graph.outputs.push_back(PartsOf(context, info));
  return graph;
}

AttributeParts PartsOf(Context& context, const pb::AttributeProto& proto,
                       TensorReader read_tensor) {
  if (proto.name().empty()) Refuse("an attribute has no name");
  AttributeParts parts{.notes = ReadAttributeNotes(context, proto)};
  if (HoldsGraphs(proto)) return parts;
  if (proto.type() == pb::AttributeProto::GRAPHS && proto.ref_attr_name().empty()) {
    parts.value = Attribute::List({});
  } else {
    parts.value = Within([&] { return "attribute " + Named(proto.name()); },
                         [&] { return ReadAttribute(context, proto, read_tensor); });
  }
  return parts;
}

void ReadParts(Context& context, const pb::NodeProto& proto, TensorReader read_tensor,
               NodeParts& node) {
  node.Clear();
  node.name = proto.name();
  node.op_type = proto.op_type();
  node.domain = proto.domain();
  node.overload = OverloadOf(proto);
  node.inputs.assign(proto.input().begin(), proto.input().end());
  node.outputs.assign(proto.output().begin(), proto.output().end());
  node.notes = ReadNotes(context, proto);
  ReadDevices(proto, node.notes);
  for (const pb::AttributeProto& attribute : proto.attribute()) {
    node.Add(attribute.name(), PartsOf(context, attribute, read_tensor));
    if (HoldsGraphs(attribute)) node.holders.push_back({attribute.name(), &attribute});
  }
}

}  // namespace tenon::onnx

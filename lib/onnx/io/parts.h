#pragma once

// What the reader takes from a graph, a node or a value's description. It comes from a message, or
// straight from a file's bytes (see encoded_graphs.h), and borrows from either.

#include <string_view>
#include <vector>

#include "lib/onnx/io/notes.h"

namespace tenon::onnx {

struct InfoParts {
  std::string_view name;
  const pb::TypeProto* type = &pb::TypeProto::default_instance();
  Notes notes;
  // If not null, where the Type is kept for all that have this same message.
  Type* shared_type = nullptr;
};

// An initializer: a message, dense or sparse, or else the bytes of a small dense one.
struct WeightParts {
  std::string_view name;
  const pb::TensorProto* dense = nullptr;
  const pb::SparseTensorProto* sparse = nullptr;
  std::string_view encoded;
};

struct GraphParts {
  Notes notes;
  std::vector<WeightParts> weights;
  std::vector<InfoParts> inputs;
  std::vector<InfoParts> outputs;
  size_t num_nodes = 0;
  // It has all else. If it is null, the nodes and value_info are among the fields below.
  const pb::GraphProto* message = nullptr;
  std::string_view encoded_nodes;
  std::string_view encoded_infos;
};

// An attribute that holds no graph.
struct AttributeParts {
  Attribute value;
  Attribute notes;
};

struct NodeParts {
  // An attribute that holds graphs: its message, or else the bytes of its one graph.
  struct Holder {
    std::string_view name;
    const pb::AttributeProto* message = nullptr;
    std::string_view encoded;
  };

  void Add(std::string_view attribute, const AttributeParts& parts);
  // For the next node, with the memory kept.
  void Clear();

  std::string_view name;
  std::string_view op_type;
  std::string_view domain;
  std::string_view overload;
  std::vector<std::string_view> inputs;
  std::vector<std::string_view> outputs;
  Notes notes;
  Notes attributes;
  Notes attribute_notes;
  std::vector<Holder> holders;
};

bool HoldsGraphs(const pb::AttributeProto& attribute);

InfoParts PartsOf(Context& context, const pb::ValueInfoProto& proto);
GraphParts PartsOf(Context& context, const pb::GraphProto& proto);
AttributeParts PartsOf(Context& context, const pb::AttributeProto& proto, TensorReader read_tensor);
void ReadParts(Context& context, const pb::NodeProto& proto, TensorReader read_tensor,
               NodeParts& node);

}  // namespace tenon::onnx

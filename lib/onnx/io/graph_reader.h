#pragma once

#include <absl/container/flat_hash_set.h>

#include <deque>
#include <vector>

#include "lib/onnx/io/parts.h"
#include "lib/onnx/io/scope.h"
#include "tenon/ir/builder.h"

namespace tenon::onnx {

class EncodedGraphs;

// What was untidy in a model, by name.
struct Findings {
  std::vector<std::string> repeated_node_names;
  std::vector<std::string> repeated_initializers;
  std::vector<std::string> negative_sizes;
  std::vector<std::string> stale_types;
  // "'a' as f32[2], but it is f32[]", for the inputs and outputs of loop bodies.
  std::vector<std::string> body_types;
  std::vector<std::string> missing_imports;
};

// Names in the main graph that the rest of the model refers to. Hidden ports keep them in place.
struct Pinned {
  absl::flat_hash_set<std::string_view> trained;
  std::vector<std::string_view> read;
  // What a Gradient names in its attributes. These are read too.
  std::vector<std::string_view> differentiated;
};

// Builds IR from ONNX's graphs and functions. Each method may throw a Refusal.
class GraphReader {
 public:
  // With `encoded`, the main graph is read from there.
  GraphReader(Context& context, TensorReader read_tensor, int64_t ir_version,
              EncodedGraphs* encoded = nullptr)
      : context_(context), read_tensor_(read_tensor), ir_version_(ir_version), encoded_(encoded) {}

  void ReadMain(const pb::GraphProto& proto, const Pinned& pinned, Graph& graph);
  void ReadFunction(const pb::FunctionProto& proto, Graph& graph);
  // Builds the body of a function that refers to no attribute, and returns its results. The nodes
  // get no names, and arguments take the form that the builder's opset wants.
  std::vector<Value*> Inline(const pb::FunctionProto& proto, Operands inputs, Builder& builder);
  // Infers the types in what was read, and drops the declared ones that they contradict.
  void InferTypes(Graph& graph);

  const Findings& findings() const { return findings_; }

 private:
  struct Declared {
    Value* value;
    Type type;
  };

  // In graph_reader.cc.
  void ReadInputs(const GraphParts& graph, const Pinned& pinned, Scope& scope, Block& block);
  void AddInputPort(const InfoParts& info, const WeightParts* weight, Notes notes, Graph& graph);
  const pb::TensorProto& MessageOf(const WeightParts& weight);
  Attribute ReadWeight(const WeightParts& weight, Notes& notes);
  Value& AddInitializer(const WeightParts& weight, Scope& scope, Block& block);
  // The nodes, and what the graph says of their values.
  void ReadBody(const GraphParts& graph, Scope& scope, Builder& builder, Block& block);
  void ReadBlock(const GraphParts& parts, Scope& outer, Block& block);

  // In node_reader.cc.
  void ReadNodes(const GraphParts& graph, Scope& scope, Builder& builder);
  void ReadNodes(const Repeated<pb::NodeProto>& nodes, Scope& scope, Builder& builder);
  NodeParts& PartsAt(const Scope& scope);
  void ReadBlocks(const NodeParts::Holder& holder, Scope& scope, Node& node);
  // These two return whether a new name hides one of an outer scope.
  bool ReadNode(NodeParts& parts, NameTable& node_names, Scope& scope, Builder& builder);
  bool DefineAs(std::string_view name, Value& value, Scope& scope) const;

  // In declared_types.cc.
  Type ReadTypeOf(const InfoParts& info);
  // The type, with all else that `info` says added to `notes`.
  Type ReadInfo(const InfoParts& info, Notes& notes);
  void ReadValueInfo(const InfoParts& info, const Scope& scope);
  void Declare(const InfoParts& info, Value& value);
  Port ReadPort(const InfoParts& info, Notes notes, Value& value);
  bool FindStaleTypes(const Graph& graph);

  Context& context_;
  TensorReader read_tensor_;
  int64_t ir_version_;
  EncodedGraphs* encoded_;
  // The node that is being read at each depth.
  std::deque<NodeParts> nodes_in_hand_;
  bool is_inlining_ = false;
  std::vector<Declared> declared_;
  // The names of the quantization parameters that nodes of the main graph compute.
  std::vector<std::string_view> computed_parameters_;
  Findings findings_;
};

}  // namespace tenon::onnx

#pragma once

#include <absl/container/flat_hash_set.h>

#include <vector>

#include "lib/onnx/io/notes.h"
#include "lib/onnx/io/scope.h"
#include "tenon/ir/builder.h"

namespace tenon::onnx {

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
  GraphReader(Context& context, TensorReader read_tensor, int64_t ir_version)
      : context_(context), read_tensor_(read_tensor), ir_version_(ir_version) {}

  void ReadMain(const pb::GraphProto& proto, const Pinned& pinned, Graph& graph);
  void ReadFunction(const pb::FunctionProto& proto, Graph& graph);
  // Builds the body of a function that refers to no attribute, and returns its results. The nodes
  // get no names, and arguments take the form that the builder's opset wants.
  std::vector<Value*> Inline(const pb::FunctionProto& proto, Operands inputs, Builder& builder);
  // Infers the types in what was read, and drops the declared ones that they contradict.
  void InferTypes(Graph& graph);

  const Findings& findings() const { return findings_; }

 private:
  // An initializer, dense or sparse.
  struct Weight {
    std::string_view name;
    const pb::TensorProto* dense = nullptr;
    const pb::SparseTensorProto* sparse = nullptr;
  };
  struct Declared {
    Value* value;
    Type type;
  };

  void ReadInputs(const pb::GraphProto& proto, const Pinned& pinned, Scope& scope, Block& block);
  void AddInputPort(const pb::ValueInfoProto& info, const Weight* weight, Notes notes,
                    Graph& graph);
  Attribute ReadWeight(const Weight& weight);
  Value& AddInitializer(const Weight& weight, Scope& scope, Block& block);
  void ReadBlock(const pb::GraphProto& proto, const Scope& outer, Block& block);
  void ReadQuantizationOf(const pb::GraphProto& proto, const Scope& scope, Block& block);
  void ReadGraphNotes(const pb::GraphProto& proto, Block& block);
  void ReadNodes(const Repeated<pb::NodeProto>& nodes, Scope& scope, Builder& builder);
  void ReadNode(const Scope::Resolved& resolved, const Scope& scope, Builder& builder);
  Notes ReadAttributes(const pb::NodeProto& proto, const OpName& op, Notes& notes);
  void ReadBlocks(const pb::NodeProto& proto, const OpName& op, const Scope& scope, Node& node);
  void ReadValueInfos(const Repeated<pb::ValueInfoProto>& infos, const Scope& scope);
  // The type, with all else that `info` says added to `notes`.
  Type ReadInfo(const pb::ValueInfoProto& info, Notes& notes);
  void Declare(const pb::ValueInfoProto& info, Value& value);
  bool FindStaleTypes(const Graph& graph);
  Port ReadPort(const pb::ValueInfoProto& info, Notes notes, Value& value);

  Context& context_;
  TensorReader read_tensor_;
  int64_t ir_version_;
  bool is_inlining_ = false;
  std::vector<Declared> declared_;
  // The names of the quantization parameters that nodes of the main graph compute.
  std::vector<std::string_view> computed_parameters_;
  Findings findings_;
};

}  // namespace tenon::onnx

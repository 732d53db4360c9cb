#pragma once

// Writes a module in the binary format. Only attributes, tensors and types go through messages.

#include <absl/container/flat_hash_map.h>

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "lib/onnx/io/export.h"
#include "lib/onnx/io/names.h"
#include "lib/onnx/io/notes.h"
#include "lib/onnx/io/references.h"
#include "tenon/onnx/op_names.h"

namespace tenon::onnx {

inline bool IsWeight(const Node& node) {
  return node.Is(kInitializer) || node.Is(kSparseInitializer);
}

class Exporter {
 public:
  Exporter(const Module& module, TensorWriter write_tensor, const ExportOptions& options);

  WireWriter WriteModel();

 private:
  // A block whose values have been named.
  struct OpenBlock {
    const Block& block;
    std::vector<std::string_view> results;
    // The values that have a declared type or annotations, in order.
    std::vector<const Value*> noted;
    // The nodes whose name an earlier one has, in order, with the names that they get.
    std::vector<std::pair<const Node*, std::string_view>> renamed;
    NameSet node_names;
  };
  // They follow a graph's nodes in the file, and come among them in the module.
  struct Initializers {
    WireWriter dense;
    WireWriter sparse;
  };

  // In export.cc.
  void Warn(std::string code, std::string title, std::string message) const;
  void Begin(const Graph& graph);
  // The domain's version in the current graph, which imports it from now on.
  int64_t Use(std::string_view domain);
  void WriteOpsets(const Graph& graph, Repeated<pb::OperatorSetIdProto>& imports) const;
  OpenBlock Enter(const Block& block);
  void WriteMainInputs(const Graph& graph, Initializers& initializers, WireWriter& inputs,
                       std::vector<std::string_view>& described);
  // Leaves the block's names entered.
  void WriteGraph(const Block& block, WireWriter& out);
  void WriteFunction(const Graph& graph, WireWriter& out);
  void WriteTrainingInfo(pb::ModelProto& model) const;

  // In export_values.cc. Those that take a field's number add that field.
  // False, for text, which drops them.
  bool KeepsNotes(Attributes annotations);
  void WriteDoc(Attributes annotations, int field, WireWriter& out);
  void WriteMetadata(Attributes annotations, int field, WireWriter& out);
  void SpellType(std::string_view name, Type type, pb::TypeProto& proto);
  void WriteInfo(std::string_view name, Type type, Attributes notes, int field, WireWriter& out);
  void WritePort(std::string_view name, const Port& port, const Value& value, int field,
                 WireWriter& out);
  // An argument or result of a subgraph. It gets a type, unless the file did without.
  void WriteSlot(std::string_view name, const Block& block, const Value& value, Type declared,
                 int field, WireWriter& out);
  void WriteValueInfos(const OpenBlock& open, std::span<const std::string_view> described,
                       int field, WireWriter& out);
  static bool IsDense(const Attribute& data);
  void WriteInitializer(std::string_view name, const Attribute& data, Attributes notes,
                        Initializers& initializers);

  // In export_nodes.cc.
  void AddConstant(const Attribute& data, std::string_view output, int field, WireWriter& out);
  void AddCopy(const Value& value, std::string_view output, int field, WireWriter& out);
  void AddAttributeNotes(Attributes annotations, std::string_view name, pb::AttributeProto& proto);
  // The message lasts until the next call.
  const pb::AttributeProto& SpellAttribute(const Node& node, NamedAttribute attribute);
  void WriteAttributesAndBlocks(const Node& node, WireWriter& out);
  void WriteDevicesOf(const Node& node, WireWriter& out) const;
  void WriteNode(const Node& node, std::string_view name, WireWriter& out);
  // `initializers` is null where weights must be Constant nodes.
  void WriteNodes(const OpenBlock& open, Initializers* initializers, int field, WireWriter& out);

  const Module& module_;
  Context& context_;
  TensorWriter write_tensor_;
  ExportOptions options_;
  int64_t ir_version_;
  ValueNames names_;
  QuantizationWriter quantization_;
  SizeNames size_names_;
  std::vector<Opset> opsets_;
  std::vector<std::string_view> introduced_domains_;
  bool has_dropped_notes_ = false;
  bool has_old_nodes_ = false;
  // The bytes of each type so far, by its address.
  absl::flat_hash_map<uintptr_t, std::string> encoded_types_;
  pb::TensorProto tensor_in_hand_;
  pb::AttributeProto attribute_in_hand_;
};

}  // namespace tenon::onnx

#pragma once

// Takes a file's graphs apart in one pass, with no message for a graph, a node or a value. Types
// and attributes go through the generated code, once for each distinct spelling.
//
// It knows only what exporters write. It refuses all else, even where that is valid, and the file
// is then read through messages, which also gives the better error.

#include <absl/container/flat_hash_map.h>
#include <absl/functional/function_ref.h>
#include <google/protobuf/arena.h>

#include <deque>
#include <string_view>

#include "lib/onnx/io/parts.h"
#include "lib/onnx/io/scope.h"
#include "lib/onnx/io/wire_parser.h"

namespace tenon::onnx {

class EncodedGraphs {
 public:
  EncodedGraphs(Context& context, const InputFile& file);

  // All of the model but its main graph, which is empty there.
  const pb::ModelProto& model() const { return model_; }
  std::string_view main_graph() const { return main_graph_; }
  // Of the messages that have been handed out.
  const BytesInPlace& in_place() { return parser_.in_place(); }

  GraphParts ReadGraph(std::string_view encoded);
  // The message of a weight. That of a small one lasts until the next call.
  const pb::TensorProto& MessageOf(const WeightParts& weight);
  // Fills `node` and calls `visit`, for each node in turn. It prefetches their names in `scope`.
  void ForEachNode(const GraphParts& graph, Scope& scope, TensorReader read_tensor, NodeParts& node,
                   absl::FunctionRef<void()> visit);
  void ForEachInfo(const GraphParts& graph, absl::FunctionRef<void(const InfoParts&)> visit);

  // For what only the other way of reading can judge.
  [[noreturn]] static void Decline();

 private:
  struct KnownAttribute {
    std::string_view name;
    AttributeParts parts;
  };
  struct KnownType {
    pb::TypeProto* message = nullptr;
    Type type;
  };
  // Gathers a doc string and metadata.
  class NoteFields;

  WireFields FieldsIn(std::string_view message) const { return {message, file_.bytes()}; }
  // A copy, where reading the file again would map the weights around it.
  std::string_view Keep(std::string_view bytes);
  WeightParts ReadWeight(std::string_view encoded);
  InfoParts ReadInfo(std::string_view encoded);
  void ReadNode(std::string_view encoded, TensorReader read_tensor, NodeParts& node);
  void ReadAttribute(std::string_view encoded, TensorReader read_tensor, NodeParts& node);
  bool ReadHolder(std::string_view encoded, NodeParts& node) const;

  Context& context_;
  const InputFile& file_;
  WireParser parser_;
  google::protobuf::Arena arena_;
  pb::ModelProto& model_;
  std::string_view main_graph_;
  pb::TensorProto small_tensor_;
  pb::AttributeProto small_attribute_;
  absl::flat_hash_map<std::string_view, KnownAttribute> attributes_;
  absl::flat_hash_map<std::string_view, KnownType*> types_;
  std::deque<KnownType> known_types_;
};

}  // namespace tenon::onnx

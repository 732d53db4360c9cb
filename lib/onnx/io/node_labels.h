#pragma once

#include <absl/container/flat_hash_set.h>

#include <string>

#include "lib/onnx/io/proto.h"

namespace tenon::onnx {

// Names of nodes, `[name] y = Relu(x)`, for an ONNX whose parser is older than that syntax. Each is
// passed through the parser as an extra output of the same length: `_name, y = Relu(x)`.
class NodeLabels {
 public:
  // The text to parse. Every other character stays where it was.
  std::string Hide(std::string text);
  // Makes names of those outputs.
  void Restore(pb::ModelProto& model) const;

 private:
  void Restore(Repeated<pb::NodeProto>& nodes) const;

  absl::flat_hash_set<std::string> outputs_;
};

}  // namespace tenon::onnx

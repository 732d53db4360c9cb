#pragma once

// Quantization annotations and sharding specs refer to values by name. In the IR a name is only a
// label, so these tie each reference to its value on import, and spell it anew on export.

#include <absl/container/flat_hash_map.h>

#include <string>
#include <string_view>
#include <vector>

#include "lib/onnx/io/names.h"
#include "lib/onnx/io/notes.h"
#include "lib/onnx/io/scope.h"

namespace tenon::onnx {

// Marks the value as one that the file refers to, and returns a number that stands for it.
int64_t ReferTo(Value& value);

// Gives each annotation of a graph whose nodes have been read to the value that it describes. One
// that names no value stays on the block. Returns the parameters that nodes compute.
std::vector<Value*> ReadQuantization(const pb::GraphProto& proto, const Scope& scope, Block& block);

class QuantizationWriter {
 public:
  explicit QuantizationWriter(const ValueNames& names) : names_(names) {}

  // Call it before the blocks that are nested in this one are written. `noted` has those of its
  // values that have annotations.
  void Enter(const Block& block, std::span<const Value* const> noted);
  // For the block entered last.
  Repeated<pb::TensorAnnotation> Leave();
  // The values whose annotation was left out, since a parameter of it is gone.
  const std::vector<std::string>& dropped() const { return dropped_; }

 private:
  struct OpenBlock {
    const Block* block;
    std::vector<const Value*> annotated;
  };

  bool Spell(const Value& value, Attributes parameters, pb::TensorAnnotation& annotation) const;

  const ValueNames& names_;
  std::vector<OpenBlock> open_;
  absl::flat_hash_map<int64_t, const Value*> referents_;
  std::vector<std::string> dropped_;
};

// A node's device configurations, and the operands and results that their sharding specs name.
void ReadDevices(const pb::NodeProto& proto, Notes& notes);
// `proto` has its inputs and outputs already.
void WriteDevices(const Node& node, pb::NodeProto& proto);

}  // namespace tenon::onnx

#pragma once

#include <vector>

#include "lib/onnx/io/proto.h"
#include "lib/onnx/io/wire_format.h"
#include "tenon/ir/module.h"
#include "tenon/support/diagnostic.h"

namespace tenon::onnx {

struct ExportOptions {
  // Leaves out what ONNX's text syntax has no place for and no runtime needs: the doc strings,
  // metadata and denotations of graphs, nodes and values.
  bool for_text = false;
  // May be null.
  std::vector<Diagnostic>* warnings = nullptr;
};

// The serialized model. It may throw a Refusal.
WireWriter Export(const Module& module, TensorWriter write_tensor,
                  const ExportOptions& options = {});
// The same as a message.
void Export(const Module& module, pb::ModelProto& model, TensorWriter write_tensor,
            const ExportOptions& options = {});

}  // namespace tenon::onnx

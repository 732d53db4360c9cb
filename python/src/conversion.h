#pragma once

// The last steps of `from_torch`, on the ONNX model. A failure is reported, and stops the session.

#include <optional>
#include <string>
#include <vector>

#include "tenon/debug/executor.h"
#include "tools/session.h"

namespace tenon::python {

// TorchScript's text cannot spell every name, so the inputs and outputs get theirs by position.
// Without `outputs`, those keep their names unless an input has taken one.
void NamePorts(const cli::Session& session, Graph& graph, const std::vector<std::string>& inputs,
               const std::optional<std::vector<std::string>>& outputs);

// One run of the module in PyTorch: the tensors that went in and came out, in order.
struct Example {
  std::vector<Tensor> inputs;
  std::vector<Tensor> outputs;
};

// With the runtime's optimizer off, and then on.
void CompareWithExample(const cli::Session& session, const Module& module, const Example& example,
                        const debug::OnnxRuntimeOptions& runtime);

}  // namespace tenon::python

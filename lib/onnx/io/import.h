#pragma once

#include <memory>
#include <vector>

#include "lib/onnx/io/proto.h"
#include "tenon/ir/module.h"
#include "tenon/support/diagnostic.h"
#include "tenon/support/file.h"

namespace tenon::onnx {

// Builds the module and infers its types, or throws a Refusal. `warnings` may be null.
std::unique_ptr<Module> Import(Context& context, const pb::ModelProto& model,
                               TensorReader read_tensor, std::vector<Diagnostic>* warnings);
// The same from the binary format. Large tensors stay in the file, and `read_other` gets the rest.
std::unique_ptr<Module> ImportFile(Context& context, const std::shared_ptr<const InputFile>& file,
                                   TensorReader read_other, std::vector<Diagnostic>* warnings);
// What ImportFile tries first. Null if the file is invalid, or unusual: see encoded_graphs.h.
std::unique_ptr<Module> ImportInOnePass(Context& context,
                                        const std::shared_ptr<const InputFile>& file,
                                        TensorReader read_other, std::vector<Diagnostic>* warnings);

}  // namespace tenon::onnx

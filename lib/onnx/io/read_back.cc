#include "lib/onnx/io/read_back.h"

#include <tuple>

#include "lib/core/support/status_macros.h"
#include "lib/onnx/io/export.h"
#include "lib/onnx/io/import.h"
#include "tenon/verify/misfits.h"
#include "tenon/verify/verifier.h"

namespace tenon::onnx {

absl::Status CheckReadsBack(const Module& module) {
  // A tensor goes through as its place in this list.
  std::vector<Tensor> tensors;
  const auto write_tensor = [&](const Tensor& tensor, pb::TensorProto& proto) {
    WriteTensorHeader(tensor, proto);
    proto.set_data_location(pb::TensorProto::EXTERNAL);
    proto.add_int64_data(std::ssize(tensors));
    tensors.push_back(tensor);
  };
  const auto read_tensor = [&](const pb::TensorProto& proto) {
    if (proto.data_location() != pb::TensorProto::EXTERNAL) return ReadInlineTensor(proto);
    const Tensor& tensor = tensors.at(proto.int64_data(0));
    // The header has the reader's limits.
    if (tensor.element_type() != ElementType::kString) std::ignore = TensorHeader(proto);
    return tensor;
  };
  std::shared_ptr<const InputFile> file;
  TENON_RETURN_IF_ERROR(Guard("cannot write the model as ONNX: ", [&] {
    file = InputFile::FromBytes(std::string(Export(module, write_tensor).bytes()), "");
  }));
  return Guard("the model would be refused once it is written as ONNX: ", [&] {
    const std::unique_ptr<Module> copy = ImportFile(module.context(), file, read_tensor, nullptr);
    const std::vector<Violation> violations = Verify(*copy);
    if (violations.empty()) return;
    const Diagnostic first = Describe(violations.front());
    if (!TolerateMisfits(*copy).empty()) return;
    Refuse(first.message, first.snippet.empty() ? "" : "\n  ", first.snippet);
  });
}

}  // namespace tenon::onnx

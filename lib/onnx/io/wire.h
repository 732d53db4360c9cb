#pragma once

// The binary format, with weights kept out of the messages in both directions.

#include <absl/container/flat_hash_map.h>

#include <variant>
#include <vector>

#include "lib/onnx/io/proto.h"
#include "tenon/support/file.h"

namespace tenon::onnx {

// The most that protobuf reads as one message.
inline constexpr int64_t kMaxMessageBytes = std::numeric_limits<int32_t>::max();

// The data of large tensors, which ParseModel leaves where it is.
using BytesInPlace = absl::flat_hash_map<const pb::TensorProto*, std::string_view>;

BytesInPlace ParseModel(const InputFile& file, pb::ModelProto& model);

// The locations of the model's external data, each once. Of a damaged model, those before the
// damage.
std::vector<std::string> ScanDataLocations(const InputFile& file);

// The large tensors of a model that is being written. Its messages only refer to them, in the way
// of external data, so ONNX's own code passes them along untouched.
class HeldTensors {
 public:
  // A TensorWriter.
  void Write(const Tensor& tensor, pb::TensorProto& proto);
  // The position in `all()` of the tensor that `proto` refers to, if it is one of these.
  std::optional<size_t> Find(const pb::TensorProto& proto) const;
  const std::vector<Tensor>& all() const { return tensors_; }
  int64_t num_bytes() const { return num_bytes_; }

 private:
  std::vector<Tensor> tensors_;
  int64_t num_bytes_ = 0;
};

// A serialized model, as pieces to be written in order. It borrows from what it was made of.
struct Pieces {
  std::vector<std::variant<std::string_view, std::string, const Tensor*>> all;
  int64_t num_bytes = 0;
};

// `skeleton` is a serialized model that refers to `held`. These put the data in its place, or say
// where in the file `location` each tensor is.
Pieces WithInlineData(std::string_view skeleton, const HeldTensors& held);
Pieces WithExternalData(std::string_view skeleton, const HeldTensors& held,
                        std::string_view location, std::span<const int64_t> offsets);

}  // namespace tenon::onnx

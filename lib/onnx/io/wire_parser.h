#pragma once

#include <google/protobuf/io/coded_stream.h>

#include "lib/core/support/limits.h"
#include "lib/onnx/io/wire.h"
#include "lib/onnx/io/wire_format.h"

namespace tenon::onnx {

// Looking into a smaller message costs more than copying its tensors.
inline constexpr size_t kMinBytesInPlace = 4096;
// A graph in a node is three messages deep, and a type in a type two.
inline constexpr int kMaxMessageDepth = 5 * kMaxNestingDepth + 16;

// Walks the messages on the way to large tensors, and lets the generated code parse all else.
class WireParser {
 public:
  WireParser(const InputFile& file, size_t min_bytes)
      : input_(&file), file_(file.bytes()), min_bytes_(min_bytes) {}

  template <class Message>
  void Parse(std::string_view bytes, Message& message) {
    auto pending = bytes.begin();
    const auto merge_until = [&](std::string_view::iterator end) {
      Merge({pending, end}, message);
      pending = end;
    };
    for (WireFields fields(bytes, file_); const std::optional<WireField> field = fields.Next();) {
      if (field->payload.size() < min_bytes_) continue;
      merge_until(field->whole.begin());
      if (Enter(*field, message)) pending += field->whole.size();
    }
    merge_until(bytes.end());
  }

  void Parse(std::string_view bytes, pb::TensorProto& tensor) {
    using Proto = pb::TensorProto;
    WireField data;
    int count = 0;
    for (WireFields fields(bytes, file_); const std::optional<WireField> field = fields.Next();) {
      if (field->number() == Proto::kRawDataFieldNumber ||
          field->number() == Proto::kFloatDataFieldNumber ||
          field->number() == Proto::kDoubleDataFieldNumber) {
        data = *field;
        ++count;
      }
    }
    if (count != 1 || data.payload.empty()) return Merge(bytes, tensor);
    Merge({bytes.begin(), data.whole.begin()}, tensor);
    Merge({data.whole.end(), bytes.end()}, tensor);
    // Packed floats are laid out as raw data is.
    if (data.number() == Proto::kRawDataFieldNumber ||
        tensor.data_type() ==
            (data.number() == Proto::kFloatDataFieldNumber ? Proto::FLOAT : Proto::DOUBLE)) {
      in_place_[&tensor] = data.payload;
    } else {
      Merge(data.whole, tensor);
    }
    // Reading the fields around the data may have mapped all of it.
    input_->Release(bytes);
  }

  // Parses with the generated code alone.
  void Merge(std::string_view bytes, google::protobuf::MessageLite& message) const {
    if (bytes.empty()) return;
    google::protobuf::io::CodedInputStream stream(reinterpret_cast<const uint8_t*>(bytes.data()),
                                                  static_cast<int>(bytes.size()));
    stream.SetRecursionLimit(kMaxMessageDepth);
    if (!message.MergePartialFromCodedStream(&stream) || !stream.ConsumedEntireMessage()) {
      const size_t offset = bytes.data() - file_.data();
      Refuse("the file is damaged between bytes ", offset, " and ", offset + bytes.size(),
             ", or a type there nests past the limit of ", kMaxNestingDepth);
    }
  }

  BytesInPlace& in_place() { return in_place_; }

 private:
  template <class Message>
  bool Into(const WireField& field, Message* message) {
    Parse(field.payload, *message);
    return true;
  }
  bool Into(const WireField& field, pb::GraphProto* graph) {
    if (depth_++ > kMaxNestingDepth) Refuse("graphs nest past the limit of ", kMaxNestingDepth);
    Parse(field.payload, *graph);
    --depth_;
    return true;
  }

  bool Enter(const WireField& field, pb::ModelProto& model) {
    if (field.number() == pb::ModelProto::kGraphFieldNumber)
      return Into(field, model.mutable_graph());
    return field.number() == pb::ModelProto::kFunctionsFieldNumber &&
           Into(field, model.add_functions());
  }
  bool Enter(const WireField& field, pb::GraphProto& graph) {
    if (field.number() == pb::GraphProto::kNodeFieldNumber) return Into(field, graph.add_node());
    return field.number() == pb::GraphProto::kInitializerFieldNumber &&
           Into(field, graph.add_initializer());
  }
  bool Enter(const WireField& field, pb::FunctionProto& function) {
    return field.number() == pb::FunctionProto::kNodeFieldNumber &&
           Into(field, function.add_node());
  }
  bool Enter(const WireField& field, pb::NodeProto& node) {
    return field.number() == pb::NodeProto::kAttributeFieldNumber &&
           Into(field, node.add_attribute());
  }
  bool Enter(const WireField& field, pb::AttributeProto& attribute) {
    switch (field.number()) {
      case pb::AttributeProto::kTFieldNumber:
        return Into(field, attribute.mutable_t());
      case pb::AttributeProto::kTensorsFieldNumber:
        return Into(field, attribute.add_tensors());
      case pb::AttributeProto::kGFieldNumber:
        return Into(field, attribute.mutable_g());
      case pb::AttributeProto::kGraphsFieldNumber:
        return Into(field, attribute.add_graphs());
      default:
        return false;
    }
  }

  const InputFile* input_;
  std::string_view file_;
  size_t min_bytes_;
  size_t depth_ = 0;
  BytesInPlace in_place_;
};

}  // namespace tenon::onnx

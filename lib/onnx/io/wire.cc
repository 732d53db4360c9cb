#include "lib/onnx/io/wire.h"

#include <absl/strings/numbers.h>
#include <google/protobuf/io/coded_stream.h>

#include <set>

#include "lib/core/support/limits.h"
#include "tenon/ir/weights.h"

namespace tenon::onnx {
namespace {

using google::protobuf::io::CodedInputStream;
using google::protobuf::io::CodedOutputStream;

// Looking into a smaller message costs more than copying its tensors.
constexpr size_t kMinBytesInPlace = 4096;
// Runtimes need the small tensors that hold shapes inside the model.
constexpr int64_t kMinBytesHeld = 1024;
// A graph in a node is three messages deep, and a type in a type two.
constexpr int kMaxMessageDepth = 5 * kMaxNestingDepth + 16;
constexpr std::string_view kHeldKey = "tenon.held";
// FunctionProto::attribute_proto, which an older ONNX lacks.
constexpr int kFunctionDefaultsField = 11;

enum WireType : uint32_t { kVarint = 0, kFixed64 = 1, kDelimited = 2, kFixed32 = 5 };

struct Field {
  int number = 0;
  std::string_view whole;
  std::string_view payload;  // empty unless it is length-delimited
};

const uint8_t* Start(std::string_view bytes) {
  return reinterpret_cast<const uint8_t*>(bytes.data());
}

// Steps over the fields of one message in `file`.
class Fields {
 public:
  Fields(std::string_view message, std::string_view file)
      : message_(message), file_(file), stream_(Start(message), static_cast<int>(message.size())) {}

  std::optional<Field> Next() {
    const size_t start = stream_.CurrentPosition();
    if (start == message_.size()) return std::nullopt;
    const uint32_t tag = stream_.ReadTag();
    const size_t offset = message_.data() - file_.data() + start;
    uint64_t value = 0;
    uint64_t size = 0;
    bool ok = tag >> 3 != 0;
    switch (tag & 7) {
      case kVarint:
        ok = ok && stream_.ReadVarint64(&value);
        break;
      case kDelimited:
        ok = ok && stream_.ReadVarint64(&size);
        break;
      case kFixed64:
        ok = ok && stream_.Skip(8);
        break;
      case kFixed32:
        ok = ok && stream_.Skip(4);
        break;
      default:
        ok = false;
    }
    if (!ok)
      Refuse("the file is damaged or truncated at byte ", offset, ", or is not an ONNX model");
    const size_t payload = stream_.CurrentPosition();
    if (size > message_.size() - payload || !stream_.Skip(static_cast<int>(size))) {
      Refuse("the file is ", message_.size() == file_.size() ? "truncated" : "damaged",
             ": the field at byte ", offset, " has ", size, " bytes, but only ",
             message_.size() - payload, " follow");
    }
    return Field{static_cast<int>(tag >> 3), message_.substr(start, payload + size - start),
                 message_.substr(payload, size)};
  }

 private:
  std::string_view message_;
  std::string_view file_;
  CodedInputStream stream_;
};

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
    for (Fields fields(bytes, file_); const std::optional<Field> field = fields.Next();) {
      if (field->payload.size() < min_bytes_) continue;
      merge_until(field->whole.begin());
      if (Enter(*field, message)) pending += field->whole.size();
    }
    merge_until(bytes.end());
  }

  void Parse(std::string_view bytes, pb::TensorProto& tensor) {
    using Proto = pb::TensorProto;
    Field data;
    int count = 0;
    for (Fields fields(bytes, file_); const std::optional<Field> field = fields.Next();) {
      if (field->number == Proto::kRawDataFieldNumber ||
          field->number == Proto::kFloatDataFieldNumber ||
          field->number == Proto::kDoubleDataFieldNumber) {
        data = *field;
        ++count;
      }
    }
    if (count != 1 || data.payload.empty()) return Merge(bytes, tensor);
    Merge({bytes.begin(), data.whole.begin()}, tensor);
    Merge({data.whole.end(), bytes.end()}, tensor);
    // Packed floats are laid out as raw data is.
    if (data.number == Proto::kRawDataFieldNumber ||
        tensor.data_type() ==
            (data.number == Proto::kFloatDataFieldNumber ? Proto::FLOAT : Proto::DOUBLE)) {
      in_place_[&tensor] = data.payload;
    } else {
      Merge(data.whole, tensor);
    }
    // Reading the fields around the data may have mapped all of it.
    input_->Release(bytes);
  }

  BytesInPlace Take() { return std::move(in_place_); }

 private:
  void Merge(std::string_view bytes, google::protobuf::MessageLite& message) const {
    if (bytes.empty()) return;
    CodedInputStream stream(Start(bytes), static_cast<int>(bytes.size()));
    stream.SetRecursionLimit(kMaxMessageDepth);
    if (!message.MergePartialFromCodedStream(&stream) || !stream.ConsumedEntireMessage()) {
      const size_t offset = bytes.data() - file_.data();
      Refuse("the file is damaged between bytes ", offset, " and ", offset + bytes.size(),
             ", or a type there nests past the limit of ", kMaxNestingDepth);
    }
  }

  template <class Message>
  bool Into(const Field& field, Message* message) {
    Parse(field.payload, *message);
    return true;
  }
  bool Into(const Field& field, pb::GraphProto* graph) {
    if (depth_++ > kMaxNestingDepth) Refuse("graphs nest past the limit of ", kMaxNestingDepth);
    Parse(field.payload, *graph);
    --depth_;
    return true;
  }

  bool Enter(const Field& field, pb::ModelProto& model) {
    if (field.number == pb::ModelProto::kGraphFieldNumber)
      return Into(field, model.mutable_graph());
    return field.number == pb::ModelProto::kFunctionsFieldNumber &&
           Into(field, model.add_functions());
  }
  bool Enter(const Field& field, pb::GraphProto& graph) {
    if (field.number == pb::GraphProto::kNodeFieldNumber) return Into(field, graph.add_node());
    return field.number == pb::GraphProto::kInitializerFieldNumber &&
           Into(field, graph.add_initializer());
  }
  bool Enter(const Field& field, pb::FunctionProto& function) {
    return field.number == pb::FunctionProto::kNodeFieldNumber && Into(field, function.add_node());
  }
  bool Enter(const Field& field, pb::NodeProto& node) {
    return field.number == pb::NodeProto::kAttributeFieldNumber &&
           Into(field, node.add_attribute());
  }
  bool Enter(const Field& field, pb::AttributeProto& attribute) {
    switch (field.number) {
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

enum class Kind : uint8_t {
  kModel,
  kGraph,
  kFunction,
  kNode,
  kAttribute,
  kSparseTensor,
  kTensor,
  kDataEntry,
};

struct Nesting {
  Kind outer;
  int field;
  Kind inner;
};

// The ways to a tensor, and to the entries that say where its data is.
constexpr Nesting kNestings[] = {
    {Kind::kModel, pb::ModelProto::kGraphFieldNumber, Kind::kGraph},
    {Kind::kModel, pb::ModelProto::kFunctionsFieldNumber, Kind::kFunction},
    {Kind::kGraph, pb::GraphProto::kNodeFieldNumber, Kind::kNode},
    {Kind::kGraph, pb::GraphProto::kInitializerFieldNumber, Kind::kTensor},
    {Kind::kFunction, pb::FunctionProto::kNodeFieldNumber, Kind::kNode},
    {Kind::kNode, pb::NodeProto::kAttributeFieldNumber, Kind::kAttribute},
    {Kind::kAttribute, pb::AttributeProto::kTFieldNumber, Kind::kTensor},
    {Kind::kAttribute, pb::AttributeProto::kTensorsFieldNumber, Kind::kTensor},
    {Kind::kAttribute, pb::AttributeProto::kGFieldNumber, Kind::kGraph},
    {Kind::kAttribute, pb::AttributeProto::kGraphsFieldNumber, Kind::kGraph},
    {Kind::kFunction, kFunctionDefaultsField, Kind::kAttribute},
    {Kind::kGraph, pb::GraphProto::kSparseInitializerFieldNumber, Kind::kSparseTensor},
    {Kind::kAttribute, pb::AttributeProto::kSparseTensorFieldNumber, Kind::kSparseTensor},
    {Kind::kAttribute, pb::AttributeProto::kSparseTensorsFieldNumber, Kind::kSparseTensor},
    {Kind::kSparseTensor, pb::SparseTensorProto::kValuesFieldNumber, Kind::kTensor},
    {Kind::kSparseTensor, pb::SparseTensorProto::kIndicesFieldNumber, Kind::kTensor},
    {Kind::kTensor, pb::TensorProto::kExternalDataFieldNumber, Kind::kDataEntry},
};

const Nesting* FindNesting(Kind outer, int field) {
  const auto* found = std::ranges::find_if(kNestings, [&](const Nesting& candidate) {
    return candidate.outer == outer && candidate.field == field;
  });
  return found != std::end(kNestings) ? found : nullptr;
}

void ScanMessage(const InputFile& file, std::string_view message, Kind kind, int depth,
                 std::set<std::string>& locations) {
  if (kind == Kind::kDataEntry) {
    pb::StringStringEntryProto entry;
    if (entry.ParseFromArray(message.data(), static_cast<int>(message.size())) &&
        entry.key() == "location") {
      locations.insert(entry.value());
    }
    return;
  }
  if (depth > kMaxMessageDepth) return;
  for (Fields fields(message, file.bytes()); const std::optional<Field> field = fields.Next();) {
    if (const Nesting* nesting = FindNesting(kind, field->number)) {
      ScanMessage(file, field->payload, nesting->inner, depth + 1, locations);
    }
  }
  if (kind == Kind::kTensor) file.Release(message);
}

std::string FieldHeader(int number, int64_t size) {
  uint8_t buffer[16];
  uint8_t* end = CodedOutputStream::WriteTagToArray(number << 3 | kDelimited, buffer);
  end = CodedOutputStream::WriteVarint64ToArray(size, end);
  return {buffer, end};
}

void AddEntry(pb::TensorProto& tensor, std::string_view name, std::string_view value) {
  pb::StringStringEntryProto& entry = *tensor.add_external_data();
  entry.set_key(std::string(name));
  entry.set_value(std::string(value));
}

// Rewrites the messages of held tensors, and the lengths of the messages around them.
class Splicer {
 public:
  Splicer(std::string_view skeleton, const HeldTensors& held, std::string_view location = {},
          std::span<const int64_t> offsets = {})
      : skeleton_(skeleton), held_(held), location_(location), offsets_(offsets) {}

  Pieces Run() {
    if (held_.all().empty() || !Splice(skeleton_, Kind::kModel)) Add(skeleton_);
    return std::move(pieces_);
  }

 private:
  template <class Text>
  void Add(Text text) {
    pieces_.num_bytes += std::ssize(text);
    pieces_.all.emplace_back(std::move(text));
  }

  // Adds nothing, and returns false, if no held tensor is in the message.
  bool Splice(std::string_view message, Kind kind) {
    if (kind == Kind::kTensor) return SpliceTensor(message);
    auto pending = message.begin();
    for (Fields fields(message, skeleton_); const std::optional<Field> field = fields.Next();) {
      const Nesting* nesting = FindNesting(kind, field->number);
      if (nesting == nullptr || field->payload.size() < kHeldKey.size()) continue;
      const size_t first = pieces_.all.size();
      const int64_t bytes_before = pieces_.num_bytes;
      pieces_.all.resize(first + 2);
      if (!Splice(field->payload, nesting->inner)) {
        pieces_.all.resize(first);
        continue;
      }
      const std::string_view before(pending, field->whole.begin());
      std::string header = FieldHeader(field->number, pieces_.num_bytes - bytes_before);
      pieces_.num_bytes += std::ssize(before) + std::ssize(header);
      pieces_.all[first] = before;
      pieces_.all[first + 1] = std::move(header);
      pending = field->whole.end();
    }
    if (pending == message.begin()) return false;
    Add(std::string_view(pending, message.end()));
    return true;
  }

  bool SpliceTensor(std::string_view message) {
    pb::TensorProto proto;
    if (message.find(kHeldKey) == std::string_view::npos ||
        !proto.ParseFromArray(message.data(), static_cast<int>(message.size()))) {
      return false;
    }
    const std::optional<size_t> index = held_.Find(proto);
    if (!index) return false;
    const Tensor& tensor = held_.all()[*index];
    const int64_t size = NumBytes(tensor);
    proto.clear_external_data();
    if (location_.empty()) {
      proto.clear_data_location();
      Add(proto.SerializeAsString() + FieldHeader(pb::TensorProto::kRawDataFieldNumber, size));
      pieces_.all.emplace_back(&tensor);
      pieces_.num_bytes += size;
    } else {
      AddEntry(proto, "location", location_);
      AddEntry(proto, "offset", absl::StrCat(offsets_[*index]));
      AddEntry(proto, "length", absl::StrCat(size));
      Add(proto.SerializeAsString());
    }
    return true;
  }

  std::string_view skeleton_;
  const HeldTensors& held_;
  std::string_view location_;
  std::span<const int64_t> offsets_;
  Pieces pieces_;
};

}  // namespace

BytesInPlace ParseModel(const InputFile& file, pb::ModelProto& model) {
  const std::string_view bytes = file.bytes();
  if (std::ssize(bytes) > kMaxMessageBytes) {
    Refuse("the file has ", bytes.size(),
           " bytes, past protobuf's limit of 2 GiB; such a model needs external data");
  }
  try {
    WireParser parser(file, kMinBytesInPlace);
    parser.Parse(bytes, model);
    return parser.Take();
  } catch (const Refusal&) {
    // The generated code does not say what it disliked, so look closer.
    model.Clear();
    WireParser(file, 1).Parse(bytes, model);
    throw;
  }
}

std::vector<std::string> ScanDataLocations(const InputFile& file) {
  std::set<std::string> locations;
  if (std::ssize(file.bytes()) <= kMaxMessageBytes) {
    Guard("", [&] { ScanMessage(file, file.bytes(), Kind::kModel, 0, locations); }).IgnoreError();
  }
  return {locations.begin(), locations.end()};
}

void HeldTensors::Write(const Tensor& tensor, pb::TensorProto& proto) {
  if (NumBytes(tensor) < kMinBytesHeld) return WriteInlineTensor(tensor, proto);
  WriteTensorHeader(tensor, proto);
  proto.set_data_location(pb::TensorProto::EXTERNAL);
  AddEntry(proto, kHeldKey, absl::StrCat(tensors_.size()));
  tensors_.push_back(tensor);
  num_bytes_ += NumBytes(tensor);
}

std::optional<size_t> HeldTensors::Find(const pb::TensorProto& proto) const {
  size_t index = 0;
  if (proto.external_data_size() == 1 && proto.external_data(0).key() == kHeldKey &&
      absl::SimpleAtoi(proto.external_data(0).value(), &index) && index < tensors_.size()) {
    return index;
  }
  return std::nullopt;
}

Pieces WithInlineData(std::string_view skeleton, const HeldTensors& held) {
  return Splicer(skeleton, held).Run();
}

Pieces WithExternalData(std::string_view skeleton, const HeldTensors& held,
                        std::string_view location, std::span<const int64_t> offsets) {
  return Splicer(skeleton, held, location, offsets).Run();
}

}  // namespace tenon::onnx

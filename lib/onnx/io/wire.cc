#include "lib/onnx/io/wire.h"

#include <absl/strings/numbers.h>

#include <array>
#include <set>

#include "lib/onnx/io/wire_parser.h"
#include "tenon/ir/weights.h"

namespace tenon::onnx {
namespace {

// Runtimes need the small tensors that hold shapes inside the model.
constexpr int64_t kMinBytesHeld = 1024;
constexpr std::string_view kHeldKey = "tenon.held";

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
  constexpr int kFieldLimit = 32;
  static constexpr auto kByField = [] {
    std::array<std::array<const Nesting*, kFieldLimit>, static_cast<size_t>(Kind::kDataEntry)>
        table{};
    for (const Nesting& nesting : kNestings) {
      table[static_cast<size_t>(nesting.outer)][nesting.field] = &nesting;
    }
    return table;
  }();
  return field < kFieldLimit && outer != Kind::kDataEntry
             ? kByField[static_cast<size_t>(outer)][field]
             : nullptr;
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
  // Searching a short message takes less than taking it apart.
  constexpr size_t kShortBytes = 128;
  const auto may_have_key = [](std::string_view inner) {
    return inner.size() > kShortBytes || inner.find("location") != inner.npos;
  };
  for (WireFields fields(message, file.bytes());
       const std::optional<WireField> field = fields.Next();) {
    const Nesting* nesting = FindNesting(kind, field->number());
    if (nesting != nullptr && may_have_key(field->payload)) {
      ScanMessage(file, field->payload, nesting->inner, depth + 1, locations);
    }
  }
  if (kind == Kind::kTensor) file.Release(message);
}

std::string FieldHeader(int number, int64_t size) {
  WireWriter header;
  header.AddHeader(number, size);
  return std::string(header.bytes());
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
    for (WireFields fields(message, skeleton_);
         const std::optional<WireField> field = fields.Next();) {
      const Nesting* nesting = FindNesting(kind, field->number());
      if (nesting == nullptr || field->payload.size() < kHeldKey.size()) continue;
      const size_t first = pieces_.all.size();
      const int64_t bytes_before = pieces_.num_bytes;
      pieces_.all.resize(first + 2);
      if (!Splice(field->payload, nesting->inner)) {
        pieces_.all.resize(first);
        continue;
      }
      const std::string_view before(pending, field->whole.begin());
      std::string header = FieldHeader(field->number(), pieces_.num_bytes - bytes_before);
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
    return std::move(parser.in_place());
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

#include "lib/onnx/io/encoded_graphs.h"

#include <absl/container/inlined_vector.h>

#include <algorithm>

#include "tenon/onnx/op_names.h"

namespace tenon::onnx {
namespace {

using google::protobuf::Arena;

// Longer attributes seldom repeat, and a table of more would not stay in the cache.
constexpr size_t kMaxKnownAttributeBytes = 128;
constexpr size_t kMaxKnownAttributes = 8192;

// Makes `stretch` reach to the end of `field`.
void ExtendOver(const WireField& field, std::string_view& stretch) {
  stretch = {stretch.empty() ? field.whole.begin() : stretch.begin(), field.whole.end()};
}

}  // namespace

class EncodedGraphs::NoteFields {
 public:
  NoteFields(const EncodedGraphs& graphs, int doc_field, int metadata_field)
      : graphs_(graphs),
        doc_tag_(DelimitedTag(doc_field)),
        entry_tag_(DelimitedTag(metadata_field)) {}

  // Declines a field that is neither.
  void Add(const WireField& field) {
    if (field.tag == doc_tag_) {
      doc_ = field.payload;
      return;
    }
    if (field.tag != entry_tag_) Decline();
    using Entry = pb::StringStringEntryProto;
    auto& [name, text] = metadata_.emplace_back();
    for (WireFields parts = graphs_.FieldsIn(field.payload); const auto part = parts.Next();) {
      if (part->tag == DelimitedTag(Entry::kKeyFieldNumber)) {
        name = part->payload;
      } else if (part->tag == DelimitedTag(Entry::kValueFieldNumber)) {
        text = part->payload;
      } else {
        Decline();
      }
    }
  }

  void AddTo(Notes& notes) const {
    if (!doc_.empty()) notes.push_back({key::kDoc, doc_});
    if (!metadata_.empty()) ReadMetadata(graphs_.context_, metadata_, notes);
  }

 private:
  const EncodedGraphs& graphs_;
  uint32_t doc_tag_;
  uint32_t entry_tag_;
  std::string_view doc_;
  absl::InlinedVector<MetadataEntry, 8> metadata_;
};

void EncodedGraphs::Decline() { Refuse("the file cannot be read in one pass"); }

EncodedGraphs::EncodedGraphs(Context& context, const InputFile& file)
    : context_(context),
      file_(file),
      parser_(file, kMinBytesInPlace),
      model_(*Arena::Create<pb::ModelProto>(&arena_)) {
  if (std::ssize(file.bytes()) > kMaxMessageBytes) Decline();
  for (WireFields fields = FieldsIn(file.bytes()); const auto field = fields.Next();) {
    if (field->tag != DelimitedTag(pb::ModelProto::kGraphFieldNumber)) {
      parser_.Parse(field->whole, model_);
      continue;
    }
    if (model_.has_graph()) Decline();
    model_.mutable_graph();
    main_graph_ = field->payload;
  }
}

std::string_view EncodedGraphs::Keep(std::string_view bytes) {
  if (bytes.empty()) return {};
  char* copy = Arena::CreateArray<char>(&arena_, bytes.size());
  std::ranges::copy(bytes, copy);
  return {copy, bytes.size()};
}

GraphParts EncodedGraphs::ReadGraph(std::string_view encoded) {
  using Proto = pb::GraphProto;
  GraphParts graph;
  NoteFields notes(*this, Proto::kDocStringFieldNumber, kGraphMetadataField);
  std::string_view name;
  for (WireFields fields = FieldsIn(encoded); const auto field = fields.Next();) {
    switch (field->tag) {
      case DelimitedTag(Proto::kNodeFieldNumber):
        ++graph.num_nodes;
        ExtendOver(*field, graph.encoded_nodes);
        if (field->payload.size() >= kMinBytesInPlace) file_.Release(field->whole);
        break;
      case DelimitedTag(Proto::kValueInfoFieldNumber):
        ExtendOver(*field, graph.encoded_infos);
        break;
      case DelimitedTag(Proto::kInitializerFieldNumber):
        graph.weights.push_back(ReadWeight(field->payload));
        break;
      case DelimitedTag(Proto::kInputFieldNumber):
        graph.inputs.push_back(ReadInfo(field->payload));
        break;
      case DelimitedTag(Proto::kOutputFieldNumber):
        graph.outputs.push_back(ReadInfo(field->payload));
        break;
      case DelimitedTag(Proto::kNameFieldNumber):
        name = field->payload;
        break;
      default:
        notes.Add(*field);
    }
  }
  notes.AddTo(graph.notes);
  if (!name.empty()) graph.notes.push_back({key::kName, name});
  return graph;
}

WeightParts EncodedGraphs::ReadWeight(std::string_view encoded) {
  if (encoded.size() >= kMinBytesInPlace) {
    pb::TensorProto& tensor = *Arena::Create<pb::TensorProto>(&arena_);
    parser_.Parse(encoded, tensor);
    return {tensor.name(), &tensor};
  }
  WeightParts weight{.encoded = Keep(encoded)};
  for (WireFields fields = FieldsIn(encoded); const auto field = fields.Next();) {
    if (field->tag != DelimitedTag(pb::TensorProto::kNameFieldNumber)) continue;
    weight.name =
        weight.encoded.substr(field->payload.data() - encoded.data(), field->payload.size());
  }
  return weight;
}

const pb::TensorProto& EncodedGraphs::MessageOf(const WeightParts& weight) {
  if (weight.dense != nullptr) return *weight.dense;
  if (!small_tensor_.ParseFromArray(weight.encoded.data(),
                                    static_cast<int>(weight.encoded.size()))) {
    Decline();
  }
  return small_tensor_;
}

InfoParts EncodedGraphs::ReadInfo(std::string_view encoded) {
  using Proto = pb::ValueInfoProto;
  InfoParts info;
  NoteFields notes(*this, Proto::kDocStringFieldNumber, kInfoMetadataField);
  for (WireFields fields = FieldsIn(encoded); const auto field = fields.Next();) {
    if (field->tag == DelimitedTag(Proto::kNameFieldNumber)) {
      info.name = field->payload;
    } else if (field->tag == DelimitedTag(Proto::kTypeFieldNumber) && info.shared_type == nullptr) {
      auto known = types_.find(field->payload);
      if (known == types_.end()) {
        KnownType& type = known_types_.emplace_back();
        type.message = Arena::Create<pb::TypeProto>(&arena_);
        parser_.Merge(field->payload, *type.message);
        known = types_.emplace(Keep(field->payload), &type).first;
      }
      info.type = known->second->message;
      info.shared_type = &known->second->type;
    } else {
      notes.Add(*field);
    }
  }
  notes.AddTo(info.notes);
  return info;
}

void EncodedGraphs::ForEachInfo(const GraphParts& graph,
                                absl::FunctionRef<void(const InfoParts&)> visit) {
  for (WireFields fields = FieldsIn(graph.encoded_infos); const auto field = fields.Next();) {
    if (field->tag == DelimitedTag(pb::GraphProto::kValueInfoFieldNumber)) {
      visit(ReadInfo(field->payload));
    }
  }
}

void EncodedGraphs::ForEachNode(const GraphParts& graph, Scope& scope, TensorReader read_tensor,
                                NodeParts& node, absl::FunctionRef<void()> visit) {
  constexpr uint32_t kNodeTag = DelimitedTag(pb::GraphProto::kNodeFieldNumber);
  WireFields ahead = FieldsIn(scope.table().is_large() ? graph.encoded_nodes : std::string_view());
  const auto prefetch_next = [&] {
    const std::optional<WireField> field = ahead.Next();
    if (!field || field->tag != kNodeTag) return;
    size_t inputs = 0;
    for (WireFields fields = FieldsIn(field->payload); const auto name = fields.Next();) {
      if (name->number() > pb::NodeProto::kOutputFieldNumber) return;
      if (name->number() == pb::NodeProto::kOutputFieldNumber) {
        scope.table().Prefetch(name->payload);
      } else if (++inputs <= Scope::kExpected) {
        scope.Expect(name->payload);
      }
    }
  };
  for (size_t i = 0; i < Scope::kExpected; ++i) prefetch_next();
  for (WireFields fields = FieldsIn(graph.encoded_nodes); const auto field = fields.Next();) {
    prefetch_next();
    if (field->tag != kNodeTag) continue;
    ReadNode(field->payload, read_tensor, node);
    visit();
    file_.Release(field->whole);
  }
}

void EncodedGraphs::ReadNode(std::string_view encoded, TensorReader read_tensor, NodeParts& node) {
  using Proto = pb::NodeProto;
  node.Clear();
  NoteFields notes(*this, Proto::kDocStringFieldNumber, kNodeMetadataField);
  for (WireFields fields = FieldsIn(encoded); const auto field = fields.Next();) {
    switch (field->tag) {
      case DelimitedTag(Proto::kInputFieldNumber):
        node.inputs.push_back(field->payload);
        break;
      case DelimitedTag(Proto::kOutputFieldNumber):
        node.outputs.push_back(field->payload);
        break;
      case DelimitedTag(Proto::kNameFieldNumber):
        node.name = field->payload;
        break;
      case DelimitedTag(Proto::kOpTypeFieldNumber):
        node.op_type = field->payload;
        break;
      case DelimitedTag(Proto::kAttributeFieldNumber):
        ReadAttribute(field->payload, read_tensor, node);
        break;
      case DelimitedTag(Proto::kDomainFieldNumber):
        node.domain = field->payload;
        break;
      case DelimitedTag(kNodeOverloadField):
        node.overload = field->payload;
        break;
      default:
        notes.Add(*field);
    }
  }
  // What a Gradient names must be known before its graph is read.
  if (node.domain == kGradient.domain()) Decline();
  notes.AddTo(node.notes);
}

void EncodedGraphs::ReadAttribute(std::string_view encoded, TensorReader read_tensor,
                                  NodeParts& node) {
  const bool is_short = encoded.size() <= kMaxKnownAttributeBytes;
  if (const auto known = is_short ? attributes_.find(encoded) : attributes_.end();
      known != attributes_.end()) {
    return node.Add(known->second.name, known->second.parts);
  }
  if (ReadHolder(encoded, node)) return;
  pb::AttributeProto* proto = &small_attribute_;
  if (encoded.size() < kMinBytesInPlace) {
    proto->Clear();
    parser_.Merge(encoded, *proto);
  } else {
    proto = Arena::Create<pb::AttributeProto>(&arena_);
    parser_.Parse(encoded, *proto);
  }
  if (proto->has_g() || !proto->graphs().empty() || HoldsGraphs(*proto)) Decline();
  KnownAttribute attribute{Keep(proto->name()), PartsOf(context_, *proto, read_tensor)};
  node.Add(attribute.name, attribute.parts);
  if (is_short && attributes_.size() < kMaxKnownAttributes) {
    attributes_.emplace(Keep(encoded), std::move(attribute));
  }
}

// False unless it is a name and one graph, and at most says so.
bool EncodedGraphs::ReadHolder(std::string_view encoded, NodeParts& node) const {
  using Proto = pb::AttributeProto;
  constexpr std::string_view kTypeIsGraph = "\xa0\x01\x05";
  static_assert(Proto::kTypeFieldNumber == 20 && Proto::GRAPH == 5);
  std::string_view name;
  std::optional<std::string_view> graph;
  for (WireFields fields = FieldsIn(encoded); const auto field = fields.Next();) {
    if (field->tag == DelimitedTag(Proto::kNameFieldNumber)) {
      name = field->payload;
    } else if (field->tag == DelimitedTag(Proto::kGFieldNumber) && !graph) {
      graph = field->payload;
    } else if (field->whole != kTypeIsGraph) {
      return false;
    }
  }
  if (!graph || name.empty()) return false;
  node.holders.push_back({.name = name, .encoded = *graph});
  return true;
}

}  // namespace tenon::onnx

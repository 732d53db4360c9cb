#include "lib/onnx/io/notes.h"

#include <absl/container/inlined_vector.h>

#include <algorithm>

#include "tenon/pass/registry.h"
#include "tenon/text/text.h"

namespace tenon::onnx {
namespace {

bool IsExported(Context& context, std::string_view name) {
  return !name.starts_with(key::kPrefix) && context.registry().annotation_policy(name).is_exported;
}

// A string goes without quotes, for other tools to read, unless it would read back as another kind.
std::string SpellAnnotation(Context& context, const Attribute& value) {
  if (value.kind() == AttributeKind::kString && !ParseAttribute(context, value.AsString()).ok()) {
    return value.AsString();
  }
  return ToString(value);
}

const pb::TypeProto* PartOf(const pb::TypeProto& type) {
  if (type.has_sequence_type()) return &type.sequence_type().elem_type();
  if (type.has_optional_type()) return &type.optional_type().elem_type();
  return type.has_map_type() ? &type.map_type().value_type() : nullptr;
}

const Repeated<DimProto>& DimsOf(const pb::TypeProto& type) {
  return (type.has_sparse_tensor_type() ? type.sparse_tensor_type().shape()
                                        : type.tensor_type().shape())
      .dim();
}

// Whether ReadDim makes it unknown though it says something.
bool IsSpelledUnknown(const DimProto& dim) {
  return dim.dim_value() < 0 || (dim.has_dim_param() && NamesNoSize(dim.dim_param()));
}

// The messages that two types of one kind both have, down to their parts and sizes.
template <class Visit>
void ForEachLayer(const pb::TypeProto& a, const pb::TypeProto& b, const Visit& visit) {
  const auto visit_tensors = [&](const auto& first, const auto& second) {
    visit(first, second);
    if (first.has_shape() && second.has_shape()) visit(first.shape(), second.shape());
  };
  visit(a, b);
  if (a.has_tensor_type()) visit_tensors(a.tensor_type(), b.tensor_type());
  if (a.has_sparse_tensor_type()) visit_tensors(a.sparse_tensor_type(), b.sparse_tensor_type());
  if (a.has_sequence_type()) visit(a.sequence_type(), b.sequence_type());
  if (a.has_optional_type()) visit(a.optional_type(), b.optional_type());
  if (a.has_map_type()) visit(a.map_type(), b.map_type());
  if (a.has_opaque_type()) visit(a.opaque_type(), b.opaque_type());
}

template <class Message>
void CopyUnknownFields(const Message& from, const Message& to) {
  if (from.unknown_fields().empty()) return;
  const_cast<Message&>(to).mutable_unknown_fields()->MergeFrom(from.unknown_fields());
}

void CopySpelling(const pb::TypeProto& from, pb::TypeProto& to) {
  if (from.value_case() != to.value_case()) return;
  if (from.has_denotation()) to.set_denotation(from.denotation());
  // The const accessors give the very messages that `to` owns, wherever it has them.
  ForEachLayer(from, to, [](const auto& old, const auto& own) { CopyUnknownFields(old, own); });
  if (PartOf(from) != nullptr) {
    CopySpelling(*PartOf(from), const_cast<pb::TypeProto&>(*PartOf(to)));
  }
  if (DimsOf(from).size() != DimsOf(to).size()) return;
  for (int i = 0; i < DimsOf(to).size(); ++i) {
    const DimProto& original = DimsOf(from)[i];
    auto& dim = const_cast<DimProto&>(DimsOf(to)[i]);
    if (dim.value_case() == DimProto::VALUE_NOT_SET && IsSpelledUnknown(original)) {
      dim = original;
    } else {
      CopyUnknownFields(original, dim);
    }
    if (original.has_denotation()) dim.set_denotation(original.denotation());
  }
}

// The tensors in an attribute, in a fixed order.
std::vector<const pb::TensorProto*> TensorsOf(const pb::AttributeProto& proto) {
  std::vector<const pb::TensorProto*> tensors;
  const auto add_sparse = [&](const pb::SparseTensorProto& sparse) {
    if (sparse.has_values()) tensors.push_back(&sparse.values());
    if (sparse.has_indices()) tensors.push_back(&sparse.indices());
  };
  if (proto.has_t()) tensors.push_back(&proto.t());
  for (const pb::TensorProto& tensor : proto.tensors()) tensors.push_back(&tensor);
  add_sparse(proto.sparse_tensor());
  std::ranges::for_each(proto.sparse_tensors(), add_sparse);
  return tensors;
}

}  // namespace

void ReadMetadata(Context& context, std::span<const MetadataEntry> metadata, Notes& notes) {
  absl::InlinedVector<NamedAttribute, 8> entries;
  for (const auto& [name, text] : metadata) {
    if (IsExported(context, name)) {
      notes.push_back({context.Intern(name), ParseAttribute(context, text).value_or(text)});
    } else {
      entries.push_back({name, text});
    }
  }
  if (!entries.empty()) notes.push_back({key::kMetadata, Attribute::Record(entries)});
}

void ForEachMetadataEntry(Context& context, Attributes annotations,
                          absl::FunctionRef<void(std::string_view, std::string_view)> add) {
  for (const auto& [name, value] : FieldsOf(annotations.Find(key::kMetadata))) {
    if (annotations.Find(name) == nullptr || !IsExported(context, name)) {
      add(name, value.AsString());
    }
  }
  for (const auto& [name, value] : annotations) {
    if (IsExported(context, name)) add(name, SpellAnnotation(context, value));
  }
}

bool HasExportedAnnotation(Context& context, Attributes annotations) {
  return std::ranges::any_of(
      annotations, [&](const NamedAttribute& note) { return IsExported(context, note.name); });
}

void AddUnknownFields(const Attribute& encoded, google::protobuf::UnknownFieldSet& fields) {
  google::protobuf::UnknownFieldSet parsed;
  if (!parsed.ParseFromString(encoded.AsString())) {
    Refuse("the annotation ", key::kUnknownFields, " is damaged");
  }
  fields.MergeFrom(parsed);
}

bool EntryFields::MoveNext(std::string_view name, google::protobuf::UnknownFieldSet& fields) {
  const auto next = std::ranges::find(left_, name, &NamedAttribute::name);
  if (next == left_.end()) return false;
  AddUnknownFields(next->value, fields);
  left_.erase(next);
  return true;
}

bool HasTypeOfUnknownKind(Attributes notes) {
  const Attribute* original = notes.Find(key::kType);
  pb::TypeProto proto;
  return original != nullptr && proto.ParseFromString(original->AsString()) &&
         proto.value_case() == pb::TypeProto::VALUE_NOT_SET;
}

bool HasSpelling(const pb::TypeProto& proto) {
  bool has_unknown_fields = false;
  ForEachLayer(proto, proto, [&](const auto& layer, const auto&) {
    has_unknown_fields |= !layer.unknown_fields().empty();
  });
  return has_unknown_fields || proto.has_denotation() ||
         (PartOf(proto) != nullptr && HasSpelling(*PartOf(proto))) ||
         std::ranges::any_of(DimsOf(proto), [](const DimProto& dim) {
           return dim.has_denotation() || IsSpelledUnknown(dim) || !dim.unknown_fields().empty();
         });
}

bool HasNegativeSize(const pb::TypeProto& proto) {
  return (PartOf(proto) != nullptr && HasNegativeSize(*PartOf(proto))) ||
         std::ranges::any_of(DimsOf(proto),
                             [](const DimProto& dim) { return dim.dim_value() < 0; });
}

void RestoreSpelling(const Attribute& original, pb::TypeProto& proto) {
  pb::TypeProto from;
  if (!from.ParseFromString(original.AsString())) {
    Refuse("the annotation ", key::kType, " is damaged");
  }
  CopySpelling(from, proto);
}

Attribute ReadAttributeNotes(Context& context, const pb::AttributeProto& proto) {
  Notes notes;
  if (!proto.doc_string().empty()) notes.push_back({key::kDoc, proto.doc_string()});
  if (std::string unknown = UnknownFieldsOf(proto); !unknown.empty()) {
    notes.push_back({key::kUnknownFields, std::move(unknown)});
  }
  // An empty list does not tell what it is a list of.
  if ((proto.type() == pb::AttributeProto::GRAPHS && proto.graphs().empty()) ||
      (proto.type() == pb::AttributeProto::SPARSE_TENSORS && proto.sparse_tensors().empty()) ||
      (proto.type() == pb::AttributeProto::TYPE_PROTOS && proto.type_protos().empty())) {
    notes.push_back({key::kSpelling, static_cast<int>(proto.type())});
  }
  if (HasSpelling(proto.tp())) notes.push_back({key::kType, proto.tp().SerializeAsString()});
  std::vector<Attribute> tensors;
  bool any = false;
  for (const pb::TensorProto* tensor : TensorsOf(proto)) {
    Notes own = ReadNotes(context, *tensor);
    if (!tensor->name().empty()) own.push_back({key::kName, tensor->name()});
    any = any || !own.empty();
    tensors.push_back(own.empty() ? Attribute::None() : Attribute::Record(own));
  }
  if (any) notes.push_back({key::kTensor, Attribute::List(std::move(tensors))});
  return RecordOf(notes);
}

void WriteAttributeNotes(Context& context, Attributes notes, pb::AttributeProto& proto) {
  if (const Attribute* doc = notes.Find(key::kDoc)) proto.set_doc_string(doc->AsString());
  if (const Attribute* unknown = notes.Find(key::kUnknownFields)) {
    AddUnknownFields(*unknown, *proto.mutable_unknown_fields());
  }
  if (const Attribute* type = notes.Find(key::kSpelling);
      type != nullptr && proto.type() == pb::AttributeProto::TENSORS && proto.tensors().empty() &&
      pb::AttributeProto::AttributeType_IsValid(static_cast<int>(type->AsInt()))) {
    proto.set_type(static_cast<pb::AttributeProto::AttributeType>(type->AsInt()));
  }
  if (const Attribute* type = notes.Find(key::kType); type != nullptr && proto.has_tp()) {
    RestoreSpelling(*type, *proto.mutable_tp());
  }
  const Attribute* all = notes.Find(key::kTensor);
  if (all == nullptr) return;
  const std::vector<const pb::TensorProto*> tensors = TensorsOf(proto);
  for (size_t i = 0; i < std::min(tensors.size(), all->AsList().size()); ++i) {
    if (all->AsList()[i].kind() != AttributeKind::kRecord) continue;
    const Attributes own = all->AsList()[i].AsRecord();
    auto& tensor = const_cast<pb::TensorProto&>(*tensors[i]);
    WriteNotes(context, own, tensor);
    if (const Attribute* name = own.Find(key::kName)) tensor.set_name(name->AsString());
  }
}

}  // namespace tenon::onnx

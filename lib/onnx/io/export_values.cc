// Exporter's work on values: their notes, types and data.

#include <absl/container/flat_hash_set.h>

#include <bit>

#include "lib/onnx/io/exporter.h"
#include "tenon/text/text.h"

namespace tenon::onnx {
namespace {

Type Or(Type first, Type second) { return first.is_unknown() ? second : first; }

// ONNX Runtime infers a type that is missing, but refuses a tensor of no element type.
Type IfLoadable(Type inferred) {
  Type item = inferred;
  while (item.kind() == TypeKind::kList || item.kind() == TypeKind::kOptional) item = item.part(0);
  const bool is_vague =
      item.is_unknown() || (item.is_tensor() && item.element_type() == ElementType::kUnknown);
  return is_vague ? Type() : inferred;
}

}  // namespace

bool Exporter::KeepsNotes(Attributes annotations) {
  if (!options_.for_text) return true;
  has_dropped_notes_ = has_dropped_notes_ || annotations.Find(key::kDoc) != nullptr ||
                       annotations.Find(key::kMetadata) != nullptr ||
                       annotations.Find(key::kUnknownFields) != nullptr ||
                       HasExportedAnnotation(context_, annotations);
  return false;
}

void Exporter::WriteDoc(Attributes annotations, int field, WireWriter& out) {
  if (annotations.empty() || !KeepsNotes(annotations)) return;
  if (const Attribute* doc = annotations.Find(key::kDoc)) out.AddText(field, doc->AsString());
}

void Exporter::WriteMetadata(Attributes annotations, int field, WireWriter& out) {
  if (annotations.empty() || !KeepsNotes(annotations)) return;
  const Attribute* record = annotations.Find(key::kUnknownInMetadata);
  EntryFields in_entries(record);
  ForEachMetadataEntry(context_, annotations, [&](std::string_view name, std::string_view text) {
    out.AddNested(field, [&] {
      out.AddText(pb::StringStringEntryProto::kKeyFieldNumber, name);
      out.AddText(pb::StringStringEntryProto::kValueFieldNumber, text);
      if (record == nullptr) return;
      pb::StringStringEntryProto holder;
      in_entries.MoveNext(name, *holder.mutable_unknown_fields());
      out.AddFields(holder);
    });
  });
  if (const Attribute* unknown = annotations.Find(key::kUnknownFields)) {
    pb::StringStringEntryProto holder;
    AddUnknownFields(*unknown, *holder.mutable_unknown_fields());
    out.AddFields(holder);
  }
}

void Exporter::SpellType(std::string_view name, Type type, pb::TypeProto& proto) {
  const auto write_dim = [&](Dim dim, DimProto& size) {
    if (dim.is_symbolic() && dim.symbol().empty() && !dim.has_generated_symbol()) {
      size.set_dim_param(std::string(size_names_.Of(dim)));
    } else {
      WritePlainDim(dim, size);
    }
  };
  Within([&] { return Named(name); }, [&] { WriteType(type, proto, write_dim); });
}

void Exporter::WriteInfo(std::string_view name, Type type, Attributes notes, int field,
                         WireWriter& out) {
  using Proto = pb::ValueInfoProto;
  const auto write_type = [&] {
    if (const Attribute* original = notes.Find(key::kType); original && !options_.for_text) {
      pb::TypeProto proto;
      SpellType(name, type, proto);
      RestoreSpelling(*original, proto);
      return out.AddMessage(Proto::kTypeFieldNumber, proto);
    }
    const auto [known, is_new] = encoded_types_.try_emplace(std::bit_cast<uintptr_t>(type));
    if (is_new) {
      pb::TypeProto proto;
      SpellType(name, type, proto);
      known->second = proto.SerializeAsString();
    }
    out.AddText(Proto::kTypeFieldNumber, known->second);
  };
  out.AddNested(field, [&] {
    out.AddText(Proto::kNameFieldNumber, name);
    if (!type.is_unknown() || (!options_.for_text && HasTypeOfUnknownKind(notes))) write_type();
    WriteDoc(notes, Proto::kDocStringFieldNumber, out);
    WriteMetadata(notes, kInfoMetadataField, out);
  });
}

void Exporter::WritePort(std::string_view name, const Port& port, const Value& value, int field,
                         WireWriter& out) {
  const Attributes own = FieldsOf(&port.annotations);
  Notes notes(own.begin(), own.end());
  for (const NamedAttribute& note : value.annotations()) {
    if (own.Find(note.name) == nullptr) notes.push_back(note);
  }
  WriteInfo(name, Or(port.type, Or(value.declared_type(), IfLoadable(value.type()))), notes, field,
            out);
}

void Exporter::WriteSlot(std::string_view name, const Block& block, const Value& value,
                         Type declared, int field, WireWriter& out) {
  const bool is_own = &value.block() == &block;
  // ONNX's inference gives no type to an output that is an initializer.
  const bool needs_type = !is_own || value.ProducedBy(kInitializer) != nullptr ||
                          block.annotations().Find(key::kUntyped) == nullptr;
  WriteInfo(name, Or(declared, needs_type ? IfLoadable(value.type()) : Type()),
            is_own ? value.annotations() : Attributes(), field, out);
}

void Exporter::WriteValueInfos(const OpenBlock& open, std::span<const std::string_view> described,
                               int field, WireWriter& out) {
  if (open.noted.empty()) return;
  const absl::flat_hash_set<std::string_view> skipped(described.begin(), described.end());
  for (const Value* value : open.noted) {
    if (value->producer() == nullptr) continue;
    const Attributes notes = value->annotations();
    Type type = value->declared_type();
    if (type.is_unknown()) {
      if (HasExportedAnnotation(context_, notes) && !options_.for_text) {
        type = IfLoadable(value->type());
      } else if (notes.Find(key::kDoc) == nullptr && notes.Find(key::kMetadata) == nullptr &&
                 notes.Find(key::kUnknownFields) == nullptr && !HasTypeOfUnknownKind(notes)) {
        continue;
      }
    }
    if (value->is_absent() || names_.IsHoisted(*value) || skipped.contains(names_.Of(value)))
      continue;
    WriteInfo(names_.Of(value), type, notes, field, out);
  }
}

bool Exporter::IsDense(const Attribute& data) {
  if (data.kind() != AttributeKind::kTensor && data.kind() != AttributeKind::kRecord) {
    Refuse("a constant in ONNX is a tensor, and this is of the kind ", ToString(data.kind()));
  }
  return data.kind() == AttributeKind::kTensor;
}

void Exporter::WriteInitializer(std::string_view name, const Attribute& data, Attributes notes,
                                Initializers& initializers) {
  const auto label = [&](pb::TensorProto& tensor) {
    tensor.set_name(name.data(), name.size());
    if (KeepsNotes(notes)) WriteNotes(context_, notes, tensor);
  };
  if (IsDense(data)) {
    tensor_in_hand_.Clear();
    write_tensor_(data.AsTensor(), tensor_in_hand_);
    label(tensor_in_hand_);
    return initializers.dense.AddMessage(pb::GraphProto::kInitializerFieldNumber, tensor_in_hand_);
  }
  pb::SparseTensorProto sparse;
  WriteSparseTensor(data, sparse);
  label(*sparse.mutable_values());
  initializers.sparse.AddMessage(pb::GraphProto::kSparseInitializerFieldNumber, sparse);
}

}  // namespace tenon::onnx

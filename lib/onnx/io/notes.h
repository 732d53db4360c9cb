#pragma once

// Doc strings, metadata and the other fields that decide nothing, to and from annotations.

#include <vector>

#include "lib/older_packages/newer_fields.h"
#include "lib/onnx/io/proto.h"
#include "tenon/onnx/keys.h"

namespace tenon::onnx {

using Notes = std::vector<NamedAttribute>;
using MetadataEntry = std::pair<std::string_view, std::string_view>;

// Null if there are no notes.
inline Attribute RecordOf(const Notes& notes) {
  return notes.empty() ? Attribute() : Attribute::Record(notes);
}
inline Attributes FieldsOf(const Attribute* record) {
  return record == nullptr || record->is_null() ? Attributes() : Attributes(record->AsRecord());
}
template <class Holder>
void Annotate(Holder& holder, const Notes& notes) {
  for (const NamedAttribute& note : notes) holder.Annotate(note.name, note.value);
}

// An entry whose key is an exported annotation's becomes that; the rest go under key::kMetadata.
void ReadMetadata(Context& context, std::span<const MetadataEntry> metadata, Notes& notes);
void ForEachMetadataEntry(Context& context, Attributes annotations,
                          absl::FunctionRef<void(std::string_view, std::string_view)> add);
bool HasExportedAnnotation(Context& context, Attributes annotations);

// Those of a later ONNX or of a private extension, as they are encoded.
template <class Message>
std::string UnknownFieldsOf(const Message& proto) {
  if (proto.unknown_fields().empty()) return "";
  google::protobuf::UnknownFieldSet fields;
  for (int i = 0; i < proto.unknown_fields().field_count(); ++i) {
    const google::protobuf::UnknownField& field = proto.unknown_fields().field(i);
    if (!IsNewerField<Message>(field.number())) fields.AddField(field);
  }
  std::string bytes;
  return fields.SerializeToString(&bytes) ? bytes : "";
}
void AddUnknownFields(const Attribute& encoded, google::protobuf::UnknownFieldSet& fields);

// A record of each entry's unknown fields, under its name, which may repeat. Null if none has any.
template <class Entry, class NameOf>
Attribute UnknownFieldsIn(const Repeated<Entry>& entries, const NameOf& name_of) {
  const auto has_none = [](const Entry& entry) { return entry.unknown_fields().empty(); };
  if (std::all_of(entries.begin(), entries.end(), has_none)) return {};
  Notes fields;
  for (const Entry& entry : entries) fields.push_back({name_of(entry), UnknownFieldsOf(entry)});
  return RecordOf(fields);
}
// Hands out the fields of such a record, which may be null.
class EntryFields {
 public:
  explicit EntryFields(const Attribute* record)
      : left_(FieldsOf(record).begin(), FieldsOf(record).end()) {}
  // Those of the next entry of that name. False if there is none.
  bool MoveNext(std::string_view name, google::protobuf::UnknownFieldSet& fields);

 private:
  Notes left_;
};

template <class Message>
Notes ReadNotes(Context& context, const Message& proto) {
  Notes notes;
  if (!proto.doc_string().empty()) notes.push_back({key::kDoc, proto.doc_string()});
  if (const auto& metadata = MetadataOf(proto); !metadata.empty()) {
    std::vector<MetadataEntry> entries;
    for (const auto& entry : metadata) entries.emplace_back(entry.key(), entry.value());
    ReadMetadata(context, entries, notes);
    const auto key_of = [](const auto& entry) -> std::string_view { return entry.key(); };
    if (Attribute unknown = UnknownFieldsIn(metadata, key_of); !unknown.is_null()) {
      notes.push_back({key::kUnknownInMetadata, std::move(unknown)});
    }
  }
  if (std::string unknown = UnknownFieldsOf(proto); !unknown.empty()) {
    notes.push_back({key::kUnknownFields, std::move(unknown)});
  }
  return notes;
}
template <class Message>
void WriteNotes(Context& context, Attributes annotations, Message& proto) {
  if (annotations.empty()) return;
  if (const Attribute* doc = annotations.Find(key::kDoc)) proto.set_doc_string(doc->AsString());
  if (const Attribute* unknown = annotations.Find(key::kUnknownFields)) {
    AddUnknownFields(*unknown, *proto.mutable_unknown_fields());
  }
  auto metadata = MutableMetadata(proto);
  EntryFields in_entries(annotations.Find(key::kUnknownInMetadata));
  ForEachMetadataEntry(context, annotations, [&](std::string_view name, std::string_view text) {
    pb::StringStringEntryProto& entry = *metadata->Add();
    entry.set_key(std::string(name));
    entry.set_value(std::string(text));
    in_entries.MoveNext(name, *entry.mutable_unknown_fields());
  });
}

// Messages that Tenon carries and does not look into, each as its bytes.
template <class Message>
void ReadVerbatim(std::string_view key, const Repeated<Message>& messages, Notes& notes) {
  if (messages.empty()) return;
  std::vector<std::string> all;
  for (const Message& message : messages) all.push_back(message.SerializeAsString());
  notes.push_back({key, std::move(all)});
}
template <class Message>
void WriteVerbatim(std::string_view key, Attributes annotations, Repeated<Message>& messages) {
  const Attribute* all = annotations.Find(key);
  if (all == nullptr) return;
  for (const std::string& bytes : all->AsStrings()) {
    if (!messages.Add()->ParseFromString(bytes)) Refuse("the annotation ", key, " is damaged");
  }
}

// Whether the message says more than its Type does: denotations, unknown fields, -1 or "?" for a
// size.
bool HasSpelling(const pb::TypeProto& proto);
// Whether the value had a type of no kind that ONNX defines, which its spelling alone holds.
bool HasTypeOfUnknownKind(Attributes notes);
bool HasNegativeSize(const pb::TypeProto& proto);
// Gives `proto` those details of the original message that still apply.
void RestoreSpelling(const Attribute& original, pb::TypeProto& proto);

// What an attribute's message holds besides its value; null if nothing.
Attribute ReadAttributeNotes(Context& context, const pb::AttributeProto& proto);
void WriteAttributeNotes(Context& context, Attributes notes, pb::AttributeProto& proto);

}  // namespace tenon::onnx

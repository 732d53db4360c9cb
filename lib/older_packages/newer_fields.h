#pragma once

// The fields that ONNX's messages gained after version 1.12. Built against an ONNX that lacks one,
// Tenon finds it among the message's unknown fields, and writes it there.

#include <google/protobuf/empty.pb.h>
#include <google/protobuf/unknown_field_set.h>

#include <type_traits>

#include "lib/onnx/io/proto.h"

namespace tenon::onnx {

template <class Item, class Message>
Repeated<Item> ReadUnknownField(const Message& message, int number) {
  Repeated<Item> items;
  for (int i = 0; i < message.unknown_fields().field_count(); ++i) {
    const google::protobuf::UnknownField& field = message.unknown_fields().field(i);
    if (field.number() == number && field.type() == field.TYPE_LENGTH_DELIMITED &&
        !items.Add()->ParseFromString(field.length_delimited())) {
      Refuse("its field number ", number, " is damaged");
    }
  }
  return items;
}

// Stands for a pointer to a repeated field. The items reach the message when it is destroyed.
template <class Item>
class UnknownFieldWriter {
 public:
  UnknownFieldWriter(google::protobuf::UnknownFieldSet& fields, int number)
      : fields_(fields), number_(number) {}
  UnknownFieldWriter(const UnknownFieldWriter&) = delete;
  UnknownFieldWriter& operator=(const UnknownFieldWriter&) = delete;
  ~UnknownFieldWriter() {
    for (const Item& item : items_) fields_.AddLengthDelimited(number_, item.SerializeAsString());
  }

  Repeated<Item>& operator*() { return items_; }
  Repeated<Item>* operator->() { return &items_; }

 private:
  google::protobuf::UnknownFieldSet& fields_;
  int number_;
  Repeated<Item> items_;
};

// Defines `NameOf(message)` and `MutableName(message)`, which work like the generated accessors.
#define TENON_NEWER_FIELD(Name, field, Item, number)                              \
  template <class Message>                                                        \
  decltype(auto) Name##Of(const Message& message) {                               \
    if constexpr (requires { message.field(); }) {                                \
      return message.field();                                                     \
    } else {                                                                      \
      return ReadUnknownField<Item>(message, number);                             \
    }                                                                             \
  }                                                                               \
  template <class Message>                                                        \
  auto Mutable##Name(Message& message) {                                          \
    if constexpr (requires { message.field(); }) {                                \
      return message.mutable_##field();                                           \
    } else {                                                                      \
      return UnknownFieldWriter<Item>(*message.mutable_unknown_fields(), number); \
    }                                                                             \
  }

template <class Message>
constexpr int kMetadataField = std::is_same_v<Message, pb::ValueInfoProto>  ? 4
                               : std::is_same_v<Message, pb::NodeProto>     ? 9
                               : std::is_same_v<Message, pb::FunctionProto> ? 14
                                                                            : 16;
template <class Message>
constexpr int kOverloadField = std::is_same_v<Message, pb::NodeProto> ? 8 : 13;

TENON_NEWER_FIELD(Metadata, metadata_props, pb::StringStringEntryProto, kMetadataField<Message>)
// Of a function.
TENON_NEWER_FIELD(Defaults, attribute_proto, pb::AttributeProto, 11)
TENON_NEWER_FIELD(ValueInfos, value_info, pb::ValueInfoProto, 12)
// Tenon only carries these, and an empty message keeps all that it does not know.
TENON_NEWER_FIELD(ModelDevices, configuration, google::protobuf::Empty, 26)
TENON_NEWER_FIELD(NodeDevices, device_configurations, google::protobuf::Empty, 10)

#undef TENON_NEWER_FIELD

// Whether this file reads that field.
template <class Message>
constexpr bool IsNewerField(int number) {
  if (std::is_same_v<Message, pb::ModelProto>) return number == 26;
  if (std::is_same_v<Message, pb::NodeProto>) return number >= 8 && number <= 10;
  if (std::is_same_v<Message, pb::FunctionProto>) return number >= 11 && number <= 14;
  return number == kMetadataField<Message>;
}

// Of a node or a function.
template <class Message>
std::string_view OverloadOf(const Message& message) {
  if constexpr (requires { message.overload(); }) {
    return message.overload();
  } else {
    for (int i = message.unknown_fields().field_count() - 1; i >= 0; --i) {
      const google::protobuf::UnknownField& field = message.unknown_fields().field(i);
      if (field.number() == kOverloadField<Message> &&
          field.type() == field.TYPE_LENGTH_DELIMITED) {
        return field.length_delimited();
      }
    }
    return {};
  }
}

template <class Message>
void SetOverload(std::string_view overload, Message& message) {
  if (overload.empty()) return;
  if constexpr (requires { message.overload(); }) {
    message.set_overload(std::string(overload));
  } else {
    message.mutable_unknown_fields()->AddLengthDelimited(kOverloadField<Message>,
                                                         std::string(overload));
  }
}

}  // namespace tenon::onnx

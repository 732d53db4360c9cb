#include "lib/onnx/io/references.h"

#include <google/protobuf/unknown_field_set.h>

#include <algorithm>

namespace tenon::onnx {
namespace {

// The fields of NodeDeviceConfigurationProto and ShardingSpecProto, which an older ONNX lacks.
constexpr int kShardingSpecField = 2;
constexpr int kTensorNameField = 1;

using google::protobuf::UnknownField;
using google::protobuf::UnknownFieldSet;

bool IsBytesField(const UnknownField& field, int number) {
  return field.number() == number && field.type() == UnknownField::TYPE_LENGTH_DELIMITED;
}

std::string Serialized(const UnknownFieldSet& fields) {
  std::string bytes;
  if (!fields.SerializeToString(&bytes)) Refuse("a device configuration is too large");
  return bytes;
}

// Hands `rename` the tensor name of each sharding spec. A spec is left out if that gives nothing.
template <class Rename>
std::string WithSpecsRenamed(const std::string& configuration, const Rename& rename) {
  UnknownFieldSet fields;
  if (!fields.ParseFromString(configuration)) Refuse("a device configuration is damaged");
  UnknownFieldSet result;
  for (int i = 0; i < fields.field_count(); ++i) {
    if (!IsBytesField(fields.field(i), kShardingSpecField)) {
      result.AddField(fields.field(i));
      continue;
    }
    UnknownFieldSet spec;
    if (!spec.ParseFromString(fields.field(i).length_delimited())) {
      Refuse("a sharding spec is damaged");
    }
    bool is_kept = true;
    for (int j = 0; j < spec.field_count(); ++j) {
      if (!IsBytesField(spec.field(j), kTensorNameField)) continue;
      const std::optional<std::string> name = rename(std::string(spec.field(j).length_delimited()));
      is_kept = name.has_value();
      spec.mutable_field(j)->set_length_delimited(name.value_or(""));
    }
    if (is_kept) result.AddLengthDelimited(kShardingSpecField, Serialized(spec));
  }
  return Serialized(result);
}

// Where an input is now; past the end if it is gone. A loop may have lost lanes, but the others
// still lead to the same arguments of its body.
int PresentPosition(int input, const Node& node, Attributes before) {
  const Attribute* arguments = before.Find("arguments");
  if (arguments == nullptr || node.num_blocks() != 1 ||
      std::cmp_greater_equal(input, arguments->AsStrings().size())) {
    return input;
  }
  for (const Value& argument : node.child().arguments()) {
    if (argument.name() == arguments->AsStrings()[input]) return static_cast<int>(argument.index());
  }
  return static_cast<int>(node.num_inputs());
}

// What a node's input or output is called now. Nothing if the node no longer has it.
std::optional<std::string> PresentName(const std::string& old_name, const Node& node,
                                       Attributes before, const pb::NodeProto& proto) {
  const std::vector<std::string>& inputs = before.Find("inputs")->AsStrings();
  const std::vector<std::string>& outputs = before.Find("outputs")->AsStrings();
  const int input = static_cast<int>(std::ranges::find(inputs, old_name) - inputs.begin());
  const int output = static_cast<int>(std::ranges::find(outputs, old_name) - outputs.begin());
  const bool is_input = input < std::ssize(inputs);
  if (!is_input && output == std::ssize(outputs)) return old_name;

  for (int i = 0; i < (is_input ? proto.input_size() : proto.output_size()); ++i) {
    const Value* value = is_input ? node.input_slot(i) : &node.output(i);
    if (value != nullptr && value->name() == old_name) {
      return is_input ? proto.input(i) : proto.output(i);
    }
  }
  // The value was replaced.
  const int position = is_input ? PresentPosition(input, node, before) : output;
  const auto& names = is_input ? proto.input() : proto.output();
  const bool has_lost_output = !is_input && node.num_blocks() > 0;
  if (before.Find("op")->AsString() != proto.op_type() || has_lost_output ||
      position >= names.size() || names[position].empty()) {
    return std::nullopt;
  }
  return names[position];
}

// Null unless all that the annotation names exists where its tensor does.
Value* AnnotatedValue(const pb::TensorAnnotation& annotation, const Scope& scope) {
  Value* value = scope.Find(annotation.tensor_name()).value_or(nullptr);
  const auto is_visible = [&](const pb::StringStringEntryProto& entry) {
    const Value* parameter = scope.Find(entry.value()).value_or(nullptr);
    return parameter != nullptr && parameter->block().Contains(value->block());
  };
  return value != nullptr &&
                 std::ranges::all_of(annotation.quant_parameter_tensor_names(), is_visible)
             ? value
             : nullptr;
}

}  // namespace

int64_t ReferTo(Value& value) {
  value.Annotate(key::kReferent, int64_t{value.id()});
  return value.id();
}

std::vector<Value*> ReadQuantization(const pb::GraphProto& proto, const Scope& scope,
                                     Block& block) {
  std::vector<Value*> computed;
  Repeated<pb::TensorAnnotation> untied;
  for (int64_t position = 0;
       const pb::TensorAnnotation& annotation : proto.quantization_annotation()) {
    Value* value = AnnotatedValue(annotation, scope);
    if (value == nullptr) {
      *untied.Add() = annotation;
      continue;
    }
    Notes parameters;
    for (const pb::StringStringEntryProto& entry : annotation.quant_parameter_tensor_names()) {
      Value& parameter = **scope.Find(entry.value());
      parameters.push_back({entry.key(), ReferTo(parameter)});
      if (parameter.producer() != nullptr && parameter.constant() == nullptr) {
        computed.push_back(&parameter);
      }
    }
    const Attribute* earlier = value->annotations().Find(key::kQuantization);
    std::vector<Attribute> all;
    if (earlier != nullptr) all.assign(earlier->AsList().begin(), earlier->AsList().end());
    all.push_back(Attribute::Record(
        Notes{{"position", position++}, {"parameters", Attribute::Record(parameters)}}));
    value->Annotate(key::kQuantization, Attribute::List(std::move(all)));
  }
  Notes notes;
  ReadVerbatim(key::kQuantization, untied, notes);
  Annotate(block, notes);
  return computed;
}

void QuantizationWriter::Enter(const Block& block, std::span<const Value* const> noted) {
  std::vector<const Value*>& annotated = open_.emplace_back(OpenBlock{&block, {}}).annotated;
  for (const Value* value : noted) {
    const Attributes notes = value->annotations();
    if (const Attribute* number = notes.Find(key::kReferent)) referents_[number->AsInt()] = value;
    if (notes.Find(key::kQuantization) != nullptr) annotated.push_back(value);
  }
}

bool QuantizationWriter::Spell(const Value& value, Attributes parameters,
                               pb::TensorAnnotation& annotation) const {
  annotation.set_tensor_name(std::string(names_.Of(&value)));
  for (const auto& [name, number] : parameters) {
    const auto found = referents_.find(number.AsInt());
    if (found == referents_.end() || !found->second->block().Contains(value.block())) return false;
    pb::StringStringEntryProto& entry = *annotation.add_quant_parameter_tensor_names();
    entry.set_key(std::string(name));
    entry.set_value(std::string(names_.Of(found->second)));
  }
  return true;
}

Repeated<pb::TensorAnnotation> QuantizationWriter::Leave() {
  std::vector<std::pair<int64_t, pb::TensorAnnotation>> all;
  for (const Value* value : open_.back().annotated) {
    for (const Attribute& item : value->annotations().Find(key::kQuantization)->AsList()) {
      const Attributes fields = item.AsRecord();
      const Attribute* position = fields.Find("position");
      pb::TensorAnnotation annotation;
      if (Spell(*value, FieldsOf(fields.Find("parameters")), annotation)) {
        all.emplace_back(position != nullptr ? position->AsInt() : 0, std::move(annotation));
      } else {
        dropped_.push_back(annotation.tensor_name());
      }
    }
  }
  std::ranges::stable_sort(all, {}, [](const auto& entry) { return entry.first; });
  Repeated<pb::TensorAnnotation> written;
  for (auto& entry : all) *written.Add() = std::move(entry.second);

  Repeated<pb::TensorAnnotation> untied;
  WriteVerbatim(key::kQuantization, open_.back().block->annotations(), untied);
  for (const pb::TensorAnnotation& annotation : untied) {
    if (names_.Contains(annotation.tensor_name())) *written.Add() = annotation;
  }
  open_.pop_back();
  return written;
}

void ReadDevices(const pb::NodeProto& proto, Notes& notes) {
  const auto& configurations = NodeDevicesOf(proto);
  ReadVerbatim(key::kDevices, configurations, notes);
  bool has_specs = false;
  for (const auto& configuration : configurations) {
    WithSpecsRenamed(configuration.SerializeAsString(), [&](std::string name) {
      has_specs = true;
      return std::optional(std::move(name));
    });
  }
  if (!has_specs) return;
  const auto list = [](const auto& names) {
    return std::vector<std::string>(names.begin(), names.end());
  };
  Notes before = {
      {"op", proto.op_type()}, {"inputs", list(proto.input())}, {"outputs", list(proto.output())}};
  for (const pb::AttributeProto& attribute : proto.attribute()) {
    if (attribute.name() != "body" || attribute.g().input_size() != proto.input_size()) continue;
    std::vector<std::string> arguments;
    for (const pb::ValueInfoProto& info : attribute.g().input()) arguments.push_back(info.name());
    before.push_back({"arguments", std::move(arguments)});
  }
  notes.push_back({key::kSharded, Attribute::Record(before)});
}

void WriteDevices(const Node& node, pb::NodeProto& proto) {
  const Attributes before = FieldsOf(node.annotations().Find(key::kSharded));
  const Attribute* configurations = node.annotations().Find(key::kDevices);
  if (configurations == nullptr) return;
  if (before.empty()) {
    return WriteVerbatim(key::kDevices, node.annotations(), *MutableNodeDevices(proto));
  }
  for (const std::string_view field : {"op", "inputs", "outputs"}) {
    if (before.Find(field) == nullptr) Refuse("the annotation ", key::kSharded, " is damaged");
  }
  std::vector<std::string> renamed;
  for (const std::string& bytes : configurations->AsStrings()) {
    // Two operands that were merged are one tensor now, which takes one spec.
    absl::flat_hash_map<std::string, std::string> old_names;
    renamed.push_back(WithSpecsRenamed(bytes, [&](const std::string& old_name) {
      std::optional<std::string> name = PresentName(old_name, node, before, proto);
      if (name && old_names.try_emplace(*name, old_name).first->second != old_name) name.reset();
      return name;
    }));
  }
  WriteVerbatim(key::kDevices, Notes{{key::kDevices, std::move(renamed)}},
                *MutableNodeDevices(proto));
}

}  // namespace tenon::onnx

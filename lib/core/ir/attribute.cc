#include "tenon/ir/attribute.h"

#include <absl/strings/str_cat.h>

#include <bit>

#include "lib/core/ir/hash.h"

namespace tenon {
namespace {

struct RecordPayload {
  std::vector<std::string> names;
  std::vector<NamedAttribute> fields;
};

struct CustomPayload {
  std::string kind;
  std::string text;
  std::shared_ptr<const void> parsed;
};

template <class Payload>
std::shared_ptr<const void> Share(Payload payload) {
  return std::make_shared<const Payload>(std::move(payload));
}

uint64_t Bits(double value) { return std::bit_cast<uint64_t>(value); }

}  // namespace

std::string_view ToString(AttributeKind kind) {
  constexpr std::string_view kNames[] = {"null",    "none",   "bool",   "int",       "float",
                                         "string",  "tensor", "type",   "ints",      "floats",
                                         "strings", "list",   "record", "reference", "custom"};
  return kNames[static_cast<size_t>(kind)];
}

Attribute::Attribute(double value)
    : kind_(AttributeKind::kFloat), bits_(std::bit_cast<int64_t>(value)) {}
Attribute::Attribute(std::string value)
    : Attribute(AttributeKind::kString, Share(std::move(value))) {}
Attribute::Attribute(Tensor value) {
  if (value) *this = Attribute(AttributeKind::kTensor, std::move(value).Share());
}
Attribute::Attribute(Type value)
    : kind_(AttributeKind::kType), bits_(std::bit_cast<int64_t>(value)) {}
Attribute::Attribute(std::vector<int64_t> values)
    : Attribute(AttributeKind::kInts, Share(std::move(values))) {}
Attribute::Attribute(std::vector<double> values)
    : Attribute(AttributeKind::kFloats, Share(std::move(values))) {}
Attribute::Attribute(std::vector<std::string> values)
    : Attribute(AttributeKind::kStrings, Share(std::move(values))) {}

Attribute Attribute::None() { return {AttributeKind::kNone, nullptr}; }

Attribute Attribute::List(std::vector<Attribute> items) {
  return {AttributeKind::kList, Share(std::move(items))};
}

Attribute Attribute::Record(std::span<const NamedAttribute> fields) {
  auto record = std::make_shared<RecordPayload>();
  record->names.reserve(fields.size());  // the fields point into it
  record->fields.reserve(fields.size());
  for (const NamedAttribute& field : fields) {
    record->fields.push_back({record->names.emplace_back(field.name), field.value});
  }
  return {AttributeKind::kRecord, std::move(record)};
}

Attribute Attribute::Reference(std::string name, int64_t detail) {
  return {AttributeKind::kReference, Share(std::move(name)), detail};
}

Attribute Attribute::Custom(std::string kind, std::string text,
                            std::shared_ptr<const void> parsed) {
  return {AttributeKind::kCustom,
          Share(CustomPayload{std::move(kind), std::move(text), std::move(parsed)})};
}

void Attribute::Require(AttributeKind kind, Caller at) const {
  if (kind_ != kind) [[unlikely]] {
    throw IrError(
        absl::StrCat("an attribute of kind ", ToString(kind_), " was read as ", ToString(kind)),
        at);
  }
}

template <class Payload>
const Payload& Attribute::Get(AttributeKind kind, Caller at) const {
  Require(kind, at);
  return *static_cast<const Payload*>(payload_.get());
}

bool Attribute::AsBool(Caller at) const {
  Require(AttributeKind::kBool, at);
  return bits_ != 0;
}
double Attribute::AsFloat(Caller at) const {
  Require(AttributeKind::kFloat, at);
  return std::bit_cast<double>(bits_);
}
Type Attribute::AsType(Caller at) const {
  Require(AttributeKind::kType, at);
  return std::bit_cast<Type>(bits_);
}
const std::string& Attribute::AsString(Caller at) const {
  return Get<std::string>(AttributeKind::kString, at);
}
const std::vector<int64_t>& Attribute::AsInts(Caller at) const {
  return Get<std::vector<int64_t>>(AttributeKind::kInts, at);
}
const std::vector<double>& Attribute::AsFloats(Caller at) const {
  return Get<std::vector<double>>(AttributeKind::kFloats, at);
}
const std::vector<std::string>& Attribute::AsStrings(Caller at) const {
  return Get<std::vector<std::string>>(AttributeKind::kStrings, at);
}
const std::vector<Attribute>& Attribute::AsList(Caller at) const {
  return Get<std::vector<Attribute>>(AttributeKind::kList, at);
}
std::span<const NamedAttribute> Attribute::AsRecord(Caller at) const {
  return Get<RecordPayload>(AttributeKind::kRecord, at).fields;
}
const std::string& Attribute::reference_name(Caller at) const {
  return Get<std::string>(AttributeKind::kReference, at);
}
int64_t Attribute::reference_detail(Caller at) const {
  Require(AttributeKind::kReference, at);
  return bits_;
}
const std::string& Attribute::custom_kind(Caller at) const {
  return Get<CustomPayload>(AttributeKind::kCustom, at).kind;
}
const std::string& Attribute::custom_text(Caller at) const {
  return Get<CustomPayload>(AttributeKind::kCustom, at).text;
}
const void* Attribute::custom_parsed(Caller at) const {
  return Get<CustomPayload>(AttributeKind::kCustom, at).parsed.get();
}

bool operator==(const Attribute& a, const Attribute& b) {
  if (a.kind_ != b.kind_ || a.bits_ != b.bits_) return false;
  if (a.payload_ == b.payload_) return true;
  switch (a.kind_) {
    case AttributeKind::kString:
      return a.AsString() == b.AsString();
    case AttributeKind::kTensor:
      return a.AsTensor() == b.AsTensor();
    case AttributeKind::kInts:
      return a.AsInts() == b.AsInts();
    case AttributeKind::kFloats:
      return std::ranges::equal(a.AsFloats(), b.AsFloats(), {}, Bits, Bits);
    case AttributeKind::kStrings:
      return a.AsStrings() == b.AsStrings();
    case AttributeKind::kList:
      return a.AsList() == b.AsList();
    case AttributeKind::kRecord:
      return std::ranges::equal(a.AsRecord(), b.AsRecord(), [](const auto& x, const auto& y) {
        return x.name == y.name && x.value == y.value;
      });
    case AttributeKind::kReference:
      return a.reference_name() == b.reference_name();
    case AttributeKind::kCustom:
      return a.custom_kind() == b.custom_kind() && a.custom_text() == b.custom_text();
    default:
      return true;
  }
}

uint64_t Attribute::Hash() const {
  uint64_t hash = MixHash(static_cast<uint64_t>(kind_) << 56, static_cast<uint64_t>(bits_));
  const auto mix = [&hash](const auto& part) { hash = MixHash(hash, part); };
  switch (kind_) {
    case AttributeKind::kString:
      mix(AsString());
      break;
    case AttributeKind::kTensor:
      mix(AsTensor().Hash());
      break;
    case AttributeKind::kInts:
      for (const int64_t value : AsInts()) mix(static_cast<uint64_t>(value));
      break;
    case AttributeKind::kFloats:
      for (const double value : AsFloats()) mix(Bits(value));
      break;
    case AttributeKind::kStrings:
      for (const std::string& text : AsStrings()) mix(text);
      break;
    case AttributeKind::kList:
      for (const Attribute& item : AsList()) mix(item.Hash());
      break;
    case AttributeKind::kRecord:
      for (const NamedAttribute& field : AsRecord()) mix(MixHash(field.value.Hash(), field.name));
      break;
    case AttributeKind::kReference:
      mix(reference_name());
      break;
    case AttributeKind::kCustom:
      mix(custom_text());
      break;
    default:
      break;
  }
  return hash;
}

}  // namespace tenon

#include "tenon/ir/attribute.h"

#include <absl/strings/str_cat.h>

#include <bit>

#include "lib/ir/hash.h"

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

using Kind = AttributeKind;

std::string_view ToString(AttributeKind kind) {
  constexpr std::string_view kNames[] = {"null",    "none",   "bool",   "int",       "float",
                                         "string",  "tensor", "type",   "ints",      "floats",
                                         "strings", "list",   "record", "reference", "custom"};
  return kNames[static_cast<size_t>(kind)];
}

Attribute::Attribute(double value) : kind_(Kind::kFloat), bits_(std::bit_cast<int64_t>(value)) {}
Attribute::Attribute(std::string value) : Attribute(Kind::kString, Share(std::move(value))) {}
Attribute::Attribute(Tensor value) {
  if (value) *this = Attribute(Kind::kTensor, Share(std::move(value)));
}
Attribute::Attribute(Type value) : kind_(Kind::kType), bits_(std::bit_cast<int64_t>(value)) {}
Attribute::Attribute(std::vector<int64_t> values)
    : Attribute(Kind::kInts, Share(std::move(values))) {}
Attribute::Attribute(std::vector<double> values)
    : Attribute(Kind::kFloats, Share(std::move(values))) {}
Attribute::Attribute(std::vector<std::string> values)
    : Attribute(Kind::kStrings, Share(std::move(values))) {}

Attribute Attribute::None() { return {Kind::kNone, nullptr}; }

Attribute Attribute::List(std::vector<Attribute> items) {
  return {Kind::kList, Share(std::move(items))};
}

Attribute Attribute::Record(std::span<const NamedAttribute> fields) {
  auto record = std::make_shared<RecordPayload>();
  record->names.reserve(fields.size());  // the fields point into it
  record->fields.reserve(fields.size());
  for (const NamedAttribute& field : fields) {
    record->fields.push_back({record->names.emplace_back(field.name), field.value});
  }
  return {Kind::kRecord, std::move(record)};
}

Attribute Attribute::Reference(std::string name, int64_t detail) {
  return {Kind::kReference, Share(std::move(name)), detail};
}

Attribute Attribute::Custom(std::string kind, std::string text,
                            std::shared_ptr<const void> parsed) {
  return {Kind::kCustom, Share(CustomPayload{std::move(kind), std::move(text), std::move(parsed)})};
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
  Require(Kind::kBool, at);
  return bits_ != 0;
}
int64_t Attribute::AsInt(Caller at) const {
  Require(Kind::kInt, at);
  return bits_;
}
double Attribute::AsFloat(Caller at) const {
  Require(Kind::kFloat, at);
  return std::bit_cast<double>(bits_);
}
Type Attribute::AsType(Caller at) const {
  Require(Kind::kType, at);
  return std::bit_cast<Type>(bits_);
}
const std::string& Attribute::AsString(Caller at) const {
  return Get<std::string>(Kind::kString, at);
}
const Tensor& Attribute::AsTensor(Caller at) const { return Get<Tensor>(Kind::kTensor, at); }
const std::vector<int64_t>& Attribute::AsInts(Caller at) const {
  return Get<std::vector<int64_t>>(Kind::kInts, at);
}
const std::vector<double>& Attribute::AsFloats(Caller at) const {
  return Get<std::vector<double>>(Kind::kFloats, at);
}
const std::vector<std::string>& Attribute::AsStrings(Caller at) const {
  return Get<std::vector<std::string>>(Kind::kStrings, at);
}
const std::vector<Attribute>& Attribute::AsList(Caller at) const {
  return Get<std::vector<Attribute>>(Kind::kList, at);
}
std::span<const NamedAttribute> Attribute::AsRecord(Caller at) const {
  return Get<RecordPayload>(Kind::kRecord, at).fields;
}
const std::string& Attribute::reference_name(Caller at) const {
  return Get<std::string>(Kind::kReference, at);
}
int64_t Attribute::reference_detail(Caller at) const {
  Require(Kind::kReference, at);
  return bits_;
}
const std::string& Attribute::custom_kind(Caller at) const {
  return Get<CustomPayload>(Kind::kCustom, at).kind;
}
const std::string& Attribute::custom_text(Caller at) const {
  return Get<CustomPayload>(Kind::kCustom, at).text;
}
const void* Attribute::custom_parsed(Caller at) const {
  return Get<CustomPayload>(Kind::kCustom, at).parsed.get();
}

bool operator==(const Attribute& a, const Attribute& b) {
  if (a.kind_ != b.kind_ || a.bits_ != b.bits_) return false;
  if (a.payload_ == b.payload_) return true;
  switch (a.kind_) {
    case Kind::kString:
      return a.AsString() == b.AsString();
    case Kind::kTensor:
      return a.AsTensor() == b.AsTensor();
    case Kind::kInts:
      return a.AsInts() == b.AsInts();
    case Kind::kFloats:
      return std::ranges::equal(a.AsFloats(), b.AsFloats(), {}, Bits, Bits);
    case Kind::kStrings:
      return a.AsStrings() == b.AsStrings();
    case Kind::kList:
      return a.AsList() == b.AsList();
    case Kind::kRecord:
      return std::ranges::equal(a.AsRecord(), b.AsRecord(), [](const auto& x, const auto& y) {
        return x.name == y.name && x.value == y.value;
      });
    case Kind::kReference:
      return a.reference_name() == b.reference_name();
    case Kind::kCustom:
      return a.custom_kind() == b.custom_kind() && a.custom_text() == b.custom_text();
    default:
      return true;
  }
}

uint64_t Attribute::Hash() const {
  uint64_t hash = MixHash(static_cast<uint64_t>(kind_) << 56, static_cast<uint64_t>(bits_));
  const auto mix = [&hash](const auto& part) { hash = MixHash(hash, part); };
  switch (kind_) {
    case Kind::kString:
      mix(AsString());
      break;
    case Kind::kTensor:
      mix(AsTensor().Hash());
      break;
    case Kind::kInts:
      for (const int64_t value : AsInts()) mix(static_cast<uint64_t>(value));
      break;
    case Kind::kFloats:
      for (const double value : AsFloats()) mix(Bits(value));
      break;
    case Kind::kStrings:
      for (const std::string& text : AsStrings()) mix(text);
      break;
    case Kind::kList:
      for (const Attribute& item : AsList()) mix(item.Hash());
      break;
    case Kind::kRecord:
      for (const NamedAttribute& field : AsRecord()) mix(MixHash(field.value.Hash(), field.name));
      break;
    case Kind::kReference:
      mix(reference_name());
      break;
    case Kind::kCustom:
      mix(custom_text());
      break;
    default:
      break;
  }
  return hash;
}

}  // namespace tenon

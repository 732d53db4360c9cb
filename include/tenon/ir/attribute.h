#pragma once

#include <concepts>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tenon/ir/tensor.h"
#include "tenon/ir/type.h"
#include "tenon/support/error.h"

namespace tenon {

struct NamedAttribute;

/// What an Attribute holds.
enum class AttributeKind : uint8_t {
  kNull,  ///< No attribute.
  kNone,  ///< The constant None.
  kBool,
  kInt,
  kFloat,
  kString,
  kTensor,
  kType,
  kInts,
  kFloats,
  kStrings,
  kList,       ///< Of attributes of any kinds.
  kRecord,     ///< Named fields, in order. A name may repeat.
  kReference,  ///< Stands for an attribute of the enclosing function.
  kCustom,     ///< A dialect's own kind: see CustomKind.
};

/// An immutable compile-time value; copying one copies a pointer. Each `As...` throws IrError on
/// another kind.
class Attribute {
 public:
  /// Null: no attribute.
  Attribute() = default;
  /// Each converts implicitly, so that `{{"axis", 1}, {"mode", "edge"}}` is a list of attributes.
  template <std::integral Integer>
  Attribute(Integer value)
      : kind_(std::same_as<Integer, bool> ? AttributeKind::kBool : AttributeKind::kInt),
        bits_(static_cast<int64_t>(value)) {}
  Attribute(double value);
  Attribute(std::string value);
  Attribute(std::string_view value) : Attribute(std::string(value)) {}
  Attribute(const char* value) : Attribute(std::string(value)) {}
  Attribute(Tensor value);
  Attribute(Type value);
  Attribute(std::vector<int64_t> values);
  Attribute(std::vector<double> values);
  Attribute(std::vector<std::string> values);
  /// The constant None, which is not null.
  static Attribute None();
  /// The items may be of different kinds.
  static Attribute List(std::vector<Attribute> items);
  /// Named fields, in order. It copies the names.
  static Attribute Record(std::span<const NamedAttribute> fields);
  /// `detail` is the dialect's to use: ONNX keeps the declared attribute type there.
  static Attribute Reference(std::string name, int64_t detail = 0);
  /// `text` is the value's canonical spelling and decides equality. `parsed` caches the C++ object.
  static Attribute Custom(std::string kind, std::string text,
                          std::shared_ptr<const void> parsed = nullptr);

  /// Says which `As...` applies.
  AttributeKind kind() const { return kind_; }
  /// Whether it stands for no attribute.
  bool is_null() const { return kind_ == AttributeKind::kNull; }

  /// The value, for each kind; an int is not read as a float. A reference lasts as long as any copy
  /// of the attribute.
  bool AsBool(Caller at = Caller::current()) const;
  int64_t AsInt(Caller at = Caller::current()) const {
    if (kind_ != AttributeKind::kInt) Require(AttributeKind::kInt, at);
    return bits_;
  }
  double AsFloat(Caller at = Caller::current()) const;
  const std::string& AsString(Caller at = Caller::current()) const;
  const Tensor& AsTensor(Caller at = Caller::current()) const {
    if (kind_ != AttributeKind::kTensor) Require(AttributeKind::kTensor, at);
    return *static_cast<const Tensor*>(payload_.get());
  }
  Type AsType(Caller at = Caller::current()) const;
  const std::vector<int64_t>& AsInts(Caller at = Caller::current()) const;
  const std::vector<double>& AsFloats(Caller at = Caller::current()) const;
  const std::vector<std::string>& AsStrings(Caller at = Caller::current()) const;
  const std::vector<Attribute>& AsList(Caller at = Caller::current()) const;
  std::span<const NamedAttribute> AsRecord(Caller at = Caller::current()) const;

  /// What Reference was given.
  const std::string& reference_name(Caller at = Caller::current()) const;
  int64_t reference_detail(Caller at = Caller::current()) const;
  /// What Custom was given. CustomKind::Get is the typed way to read them.
  const std::string& custom_kind(Caller at = Caller::current()) const;
  const std::string& custom_text(Caller at = Caller::current()) const;
  const void* custom_parsed(Caller at = Caller::current()) const;

  /// Floats compare bit for bit.
  friend bool operator==(const Attribute& a, const Attribute& b);
  /// Equal attributes hash alike.
  uint64_t Hash() const;

 private:
  Attribute(AttributeKind kind, std::shared_ptr<const void> payload, int64_t bits = 0)
      : kind_(kind), bits_(bits), payload_(std::move(payload)) {}
  void Require(AttributeKind kind, Caller at) const;
  template <class Payload>
  const Payload& Get(AttributeKind kind, Caller at) const;

  AttributeKind kind_ = AttributeKind::kNull;
  int64_t bits_ = 0;
  std::shared_ptr<const void> payload_;
};

/// "int", "floats", "tensor" and so on.
std::string_view ToString(AttributeKind kind);

/// An attribute or annotation under its name. The name is borrowed: the IR interns it when it
/// stores the attribute.
struct NamedAttribute {
  /// Such as "axis".
  std::string_view name;
  /// Null stands for none.
  Attribute value;
};

/// A borrowed list of named attributes, for parameters and results: `{{"axis", 1}}`.
class Attributes : public std::span<const NamedAttribute> {
 public:
  /// From a span, a vector or a braced list, which must outlive it.
  using span::span;
  Attributes() = default;
  Attributes(std::span<const NamedAttribute> all) : span(all) {}
  Attributes(std::initializer_list<NamedAttribute> all) : span(all.begin(), all.size()) {}

  /// Null if there is none of that name.
  const Attribute* Find(std::string_view name) const {
    for (const NamedAttribute& attribute : *this) {
      if (attribute.name == name) return &attribute.value;
    }
    return nullptr;
  }
};

/// The spelling in `.tir`.
std::string ToString(const Attribute& attribute);

}  // namespace tenon

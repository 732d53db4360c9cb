#include "lib/core/text/parse_attribute.h"

#include <absl/container/flat_hash_set.h>
#include <absl/strings/escaping.h>
#include <absl/strings/str_cat.h>

#include <bit>
#include <cmath>
#include <cstring>
#include <optional>

#include "lib/core/ir/definitions.h"
#include "lib/core/support/limits.h"
#include "lib/core/support/strings.h"

namespace tenon::text {
namespace {

template <class Float>
Float ReadNan(TirScanner& in) {
  using Bits = std::conditional_t<sizeof(Float) == 4, uint32_t, uint64_t>;
  auto bits = static_cast<Bits>(sizeof(Float) == 4 ? kPlainNan32 : kPlainNan64);
  if (!in.Consume('(')) return std::bit_cast<Float>(bits);
  const std::string_view token = in.PeekNumber();
  if (!token.starts_with("0x") || ParseWhole(token.substr(2), bits, 16) != std::errc() ||
      !std::isnan(std::bit_cast<Float>(bits))) {
    in.FailExpecting(absl::StrCat("the ", 8 * sizeof(Float), " bits of a NaN in hexadecimal"));
  }
  in.Advance(token.size());
  in.Expect(')');
  return std::bit_cast<Float>(bits);
}

template <class Float>
Float ReadFloat(TirScanner& in) {
  if (in.ConsumeWord("nan")) return ReadNan<Float>(in);
  const std::string_view token = in.PeekNumber();
  Float value = 0;
  std::errc error = std::errc();
  if (token.ends_with('f') && !token.ends_with("inf")) {
    float narrow = 0;
    error = ParseWhole(token.substr(0, token.size() - 1), narrow);
    value = narrow;
  } else {
    error = ParseWhole(token, value);
  }
  if (error == std::errc::result_out_of_range) in.Fail("the number does not fit its type");
  if (error != std::errc() || std::isnan(value)) in.FailExpecting("a number");
  in.Advance(token.size());
  return value;
}

bool IsIntegerToken(std::string_view token) {
  if (token.starts_with('-')) token.remove_prefix(1);
  return !token.empty() && AllAre(token, kDigit);
}

int64_t ReadIntElement(TirScanner& in, ElementType type) {
  if (type == ElementType::kBool) {
    if (in.ConsumeWord("true")) return 1;
    return in.ConsumeWord("false") ? 0 : in.ReadInt(0, 1);
  }
  if (type == ElementType::kUInt64) {
    const std::string_view token = in.PeekNumber();
    uint64_t value = 0;
    if (ParseWhole(token, value) != std::errc()) in.FailExpecting("an unsigned 64-bit integer");
    in.Advance(token.size());
    return static_cast<int64_t>(value);
  }
  const int64_t max = INT64_MAX >> (64 - BitWidth(type));
  return IsSignedInteger(type) ? in.ReadInt(-max - 1, max) : in.ReadInt(0, 2 * max + 1);
}

// The inside of a tensor's braces: all of its elements, or some and `...` to repeat those.
class ElementReader {
 public:
  ElementReader(TirScanner& in, ElementType type, Shape shape, int64_t& repeated_bytes_left)
      : in_(in), type_(type), shape_(std::move(shape)), repeated_bytes_left_(repeated_bytes_left) {}

  Tensor Read() {
    if (type_ == ElementType::kString) {
      const auto read = [&] { return std::string(in_.ReadString()); };
      return Tensor::Strings(shape_, ReadAll<std::string>(read));
    }
    if (in_.ConsumeWord("base64")) return ReadBase64();
    if (type_ == ElementType::kFloat32) return ReadStored([&] { return ReadFloat<float>(in_); });
    if (type_ == ElementType::kFloat64) return ReadStored([&] { return ReadFloat<double>(in_); });
    if (type_ == ElementType::kComplex64) return ReadStored([&] { return ReadComplex<float>(); });
    if (type_ == ElementType::kComplex128) return ReadStored([&] { return ReadComplex<double>(); });
    if (IsFloat(type_)) {
      const auto read = [&] { return ReadFloat<double>(in_); };
      return Tensor::FromDoubles(type_, shape_, ReadAll<double>(read));
    }
    const auto read = [&] { return ReadIntElement(in_, type_); };
    return Tensor::FromInts(type_, shape_, ReadAll<int64_t>(read));
  }

 private:
  template <class Float>
  std::array<Float, 2> ReadComplex() {
    in_.Expect('(');
    const auto real = ReadFloat<Float>(in_);
    in_.Expect(',');
    const auto imaginary = ReadFloat<Float>(in_);
    in_.Expect(')');
    return {real, imaginary};
  }

  template <class T, class ReadOne>
  std::vector<T> ReadAll(const ReadOne& read_one) {
    const std::string_view start = in_.rest();
    const auto count = static_cast<size_t>(*CountElements(shape_));
    std::vector<T> values;
    bool repeats = false;
    in_.ReadList('}', [&] {
      if (repeats) in_.FailExpecting("'}' after '...'");
      repeats = in_.Consume("...");
      if (!repeats) values.push_back(read_one());
    });
    const size_t given = values.size();
    if (repeats && given == 0) {
      throw SyntaxError("the tensor's data was left out when this text was printed", start);
    }
    if (repeats ? given > count : given != count) {
      throw SyntaxError(absl::StrCat("the tensor's shape has ", Plural(count, "element"),
                                     ", but its list has ", given),
                        start);
    }
    if (!repeats) return values;
    if (type_ == ElementType::kString) throw SyntaxError("strings cannot be repeated", start);
    repeated_bytes_left_ -= *CountBytes(type_, shape_);
    if (repeated_bytes_left_ < 0) {
      throw SyntaxError(absl::StrCat("tensors written with '...' may take at most ",
                                     kMaxRepeatedBytes >> 20, " MiB in all"),
                        start);
    }
    values.resize(count);
    for (size_t i = given; i < count; ++i) values[i] = values[i - given];
    return values;
  }

  template <class ReadOne>
  Tensor ReadStored(const ReadOne& read_one) {
    const auto values = ReadAll<decltype(read_one())>(read_one);
    auto [tensor, bytes] = Tensor::Allocate(type_, shape_);
    if (!bytes.empty()) std::memcpy(bytes.data(), values.data(), bytes.size());
    return tensor;
  }

  Tensor ReadBase64() {
    const std::string_view start = in_.rest();
    std::string decoded;
    if (!absl::Base64Unescape(in_.ReadString(), &decoded)) {
      throw SyntaxError("the tensor's data is not base64", start);
    }
    if (const int64_t wanted = *CountBytes(type_, shape_); std::ssize(decoded) != wanted) {
      throw SyntaxError(absl::StrCat("the tensor's shape takes ", Plural(wanted, "byte"),
                                     ", but its data has ", decoded.size()),
                        start);
    }
    in_.Expect('}');
    auto [tensor, bytes] = Tensor::Allocate(type_, shape_);
    if (!bytes.empty()) std::memcpy(bytes.data(), decoded.data(), bytes.size());
    return tensor;
  }

  TirScanner& in_;
  ElementType type_;
  Shape shape_;
  int64_t& repeated_bytes_left_;
};

std::optional<TypeKind> SimpleKind(std::string_view word) {
  constexpr std::pair<std::string_view, TypeKind> kKinds[] = {
      {"bool", TypeKind::kBool},     {"int", TypeKind::kInt},    {"float", TypeKind::kFloat},
      {"number", TypeKind::kNumber}, {"str", TypeKind::kString}, {"none", TypeKind::kNone},
      {"absent", TypeKind::kAbsent}};
  for (const auto& [spelling, kind] : kKinds) {
    if (word == spelling) return kind;
  }
  return std::nullopt;
}

// The element type that `word` names, if it is next and a shape follows it.
std::optional<ElementType> TensorStart(const TirScanner& in, std::string_view word) {
  if (!in.rest().substr(word.size()).starts_with('[')) return std::nullopt;
  return word == "any" ? ElementType::kUnknown : ParseElementType(word);
}

}  // namespace

class AttributeParser::Nesting {
 public:
  explicit Nesting(AttributeParser& parser) : depth_(parser.depth_) {
    if (depth_ > kMaxNestingDepth) {
      parser.in_.Fail(
          absl::StrCat("types and attributes nest at most ", kMaxNestingDepth, " deep"));
    }
    ++depth_;
  }
  Nesting(const Nesting&) = delete;
  Nesting& operator=(const Nesting&) = delete;
  ~Nesting() { --depth_; }

 private:
  size_t& depth_;
};

Type AttributeParser::ReadShape(ElementType element_type) {
  in_.Expect('[');
  if (in_.Consume('*')) {
    in_.Expect(']');
    return context_.TensorType(element_type);
  }
  std::vector<Dim> dims;
  in_.ReadList(']', [&] {
    if (dims.size() == kMaxRank) in_.Fail(absl::StrCat("a rank is at most ", kMaxRank));
    std::string_view rest = in_.rest();
    const std::optional<Dim> dim = ConsumeDim(context_, rest);
    if (!dim) in_.FailExpecting("a size");
    in_.Advance(in_.rest().size() - rest.size());
    dims.push_back(*dim);
  });
  return context_.TensorType(element_type, dims);
}

// Untyped, with nothing read, unless a tensor type is next.
Type AttributeParser::ReadTensorType() {
  constexpr size_t kMaxRemembered = 128;
  const std::string_view ahead = in_.rest().substr(0, kMaxRemembered);
  const std::string_view spelling = ahead.substr(0, ahead.find(']') + 1);
  if (const auto found = tensor_types_.find(spelling); found != tensor_types_.end()) {
    in_.Advance(spelling.size());
    return found->second;
  }
  const std::string_view word = in_.PeekWord();
  const std::optional<ElementType> element_type = TensorStart(in_, word);
  if (!element_type) return {};
  in_.Advance(word.size());
  const Type type = ReadShape(*element_type);
  // In a quoted symbol or a comment, the first ']' may not be the end.
  if (!spelling.empty() && spelling.find_first_of("\"/") == std::string_view::npos) {
    tensor_types_.emplace(spelling, type);
  }
  return type;
}

Type AttributeParser::ReadType() {
  const Nesting nesting(*this);
  if (in_.Consume('?')) return {};
  if (in_.Consume('(')) {
    std::vector<Type> fields;
    in_.ReadList(')', [&] { fields.push_back(ReadType()); });
    return context_.TupleType(fields);
  }
  if (const Type tensor = ReadTensorType(); !tensor.is_unknown()) {
    if (!in_.Consume('<')) return tensor;
    const Attribute encoding = ReadAttribute();
    in_.Expect('>');
    return tensor.WithEncoding(encoding);
  }
  const std::string_view word = in_.PeekWord();
  if (const std::optional<TypeKind> kind = SimpleKind(word)) {
    in_.Advance(word.size());
    return context_.SimpleType(*kind);
  }
  if (word != "sparse" && word != "list" && word != "optional" && word != "dict" &&
      word != "opaque") {
    if (ParseElementType(word)) {
      in_.Fail(absl::StrCat("a tensor type needs a shape: ", word, "[2,3], ", word,
                            "[] for rank 0, or ", word, "[*] for any rank"));
    }
    in_.FailExpecting("a type");
  }
  in_.Advance(word.size());
  in_.Expect('<');
  Type type;
  if (word == "opaque") {
    const std::string_view name = in_.ReadString();
    type = context_.OpaqueType(name, in_.Consume(',') ? ReadAttribute() : Attribute());
  } else if (word == "sparse") {
    const Type dense = ReadTensorType();
    if (dense.is_unknown()) in_.FailExpecting("a tensor type");
    type = context_.SparseTensorType(dense);
  } else if (word == "dict") {
    const Type key = ReadType();
    in_.Expect(',');
    type = context_.DictType(key, ReadType());
  } else {
    type = word == "list" ? context_.ListType(ReadType()) : context_.OptionalType(ReadType());
  }
  in_.Expect('>');
  return type;
}

Attribute AttributeParser::ReadNumber() {
  if (IsIntegerToken(in_.PeekNumber())) return in_.ReadInt();
  return ReadFloat<double>(in_);
}

// `[...]`, whose items say whether it holds ints, floats or strings, unless `kind` does.
Attribute AttributeParser::ReadPlainList(std::string_view kind) {
  in_.Expect('[');
  if (kind == "strings" || (kind.empty() && in_.Peek() == '"')) {
    std::vector<std::string> strings;
    in_.ReadList(']', [&] { strings.emplace_back(in_.ReadString()); });
    return strings;
  }
  std::vector<int64_t> ints;
  std::vector<double> floats;
  bool has_floats = kind == "floats";
  in_.ReadList(']', [&] {
    if (kind == "ints" || (!has_floats && IsIntegerToken(in_.PeekNumber()))) {
      return ints.push_back(in_.ReadInt());
    }
    if (!std::exchange(has_floats, true)) floats.assign(ints.begin(), ints.end());
    floats.push_back(ReadFloat<double>(in_));
  });
  return has_floats ? Attribute(std::move(floats)) : Attribute(std::move(ints));
}

Attribute AttributeParser::ReadCustom() {
  const std::string_view kind = in_.ReadName("the name of a kind");
  in_.Expect('<');
  const std::string_view start = in_.rest();
  const std::string_view text = in_.ReadString();
  in_.Expect('>');
  const CustomKindDef* def = detail::Find(detail::DefinitionsOf(context_).custom_kinds, kind);
  if (def == nullptr) return Attribute::Custom(std::string(kind), std::string(text));
  Attribute parsed = def->parse(text);
  if (parsed.is_null()) throw SyntaxError(absl::StrCat("this is no valid #", kind), start);
  return parsed;
}

Tensor AttributeParser::ReadTensor(ElementType type) {
  const std::string_view start = in_.rest();
  Shape shape;
  in_.Expect('[');
  in_.ReadList(']', [&] {
    if (shape.size() == kMaxRank) in_.Fail(absl::StrCat("a rank is at most ", kMaxRank));
    shape.push_back(in_.ReadInt(0));
  });
  if (!CountElements(shape) || !CountBytes(type, shape)) {
    throw SyntaxError("the tensor's size overflows 64 bits", start);
  }
  in_.Expect('{');
  return ElementReader(in_, type, std::move(shape), repeated_bytes_left_).Read();
}

void AttributeParser::ReadFields(std::vector<NamedAttribute>& fields) {
  in_.Expect('{');
  in_.ReadList('}', [&] {
    const std::string_view name = in_.ReadName("an attribute's name");
    in_.Expect('=');
    fields.push_back({name, ReadAttribute()});
  });
}

void AttributeParser::ReadDistinctFields(std::vector<NamedAttribute>& fields) {
  const std::string_view start = in_.rest();
  ReadFields(fields);
  if (fields.size() < 2) return;
  absl::flat_hash_set<std::string_view> names(fields.size());
  for (const NamedAttribute& field : fields) {
    if (!names.insert(field.name).second) {
      throw SyntaxError(absl::StrCat(Quote(field.name), " is given twice"), start);
    }
  }
}

Attribute AttributeParser::ReadAttribute() {
  const Nesting nesting(*this);
  const char first = in_.Peek();
  if (Is(first, kDigit) || first == '-') return ReadNumber();
  if (first == '"') return in_.ReadString();
  if (first == '[') return ReadPlainList("");
  if (first == '{') {
    std::vector<NamedAttribute> fields;
    ReadFields(fields);
    return Attribute::Record(fields);
  }
  if (in_.Consume('#')) return ReadCustom();
  if (in_.Consume('$')) {
    std::string name(in_.ReadName("a parameter's name"));
    return Attribute::Reference(std::move(name), in_.Consume(':') ? in_.ReadInt() : 0);
  }
  const std::string_view word = in_.PeekWord();
  if (word == "nan" || word == "inf") return ReadNumber();
  if (in_.ConsumeWord("null")) return {};
  if (in_.ConsumeWord("none")) return Attribute::None();
  if (in_.ConsumeWord("true")) return true;
  if (in_.ConsumeWord("false")) return false;
  if (in_.ConsumeWord("ints") || in_.ConsumeWord("floats") || in_.ConsumeWord("strings")) {
    return ReadPlainList(word);
  }
  if (in_.ConsumeWord("list")) {
    std::vector<Attribute> items;
    in_.Expect('[');
    in_.ReadList(']', [&] { items.push_back(ReadAttribute()); });
    return Attribute::List(std::move(items));
  }
  if (in_.ConsumeWord("type")) {
    in_.Expect('<');
    const Type type = ReadType();
    in_.Expect('>');
    return type;
  }
  const std::optional<ElementType> element_type = TensorStart(in_, word);
  if (!element_type || element_type == ElementType::kUnknown) in_.FailExpecting("an attribute");
  in_.Advance(word.size());
  return ReadTensor(*element_type);
}

}  // namespace tenon::text

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>

#include <numeric>

#include "lib/core/support/limits.h"
#include "lib/torch/script/scanner.h"

namespace tenon::torch {
namespace {

std::optional<ElementType> ElementTypeNamed(std::string_view name) {
  using enum ElementType;
  constexpr std::pair<std::string_view, ElementType> kNames[] = {
      {"Float", kFloat32},
      {"Long", kInt64},
      {"Bool", kBool},
      {"Double", kFloat64},
      {"Half", kFloat16},
      {"BFloat16", kBFloat16},
      {"Int", kInt32},
      {"Short", kInt16},
      {"Char", kInt8},
      {"Byte", kUInt8},
      {"UInt16", kUInt16},
      {"UInt32", kUInt32},
      {"UInt64", kUInt64},
      {"ComplexFloat", kComplex64},
      {"ComplexDouble", kComplex128},
      {"Float8_e4m3fn", kFloat8E4M3FN},
      {"Float8_e4m3fnuz", kFloat8E4M3FNUZ},
      {"Float8_e5m2", kFloat8E5M2},
      {"Float8_e5m2fnuz", kFloat8E5M2FNUZ},
      {"ComplexHalf", kUnknown},
      {"QUInt8", kUnknown},
      {"QInt8", kUnknown},
      {"QInt32", kUnknown},
      {"Dynamic", kUnknown}};
  for (const auto& [spelling, type] : kNames) {
    if (spelling == name) return type;
  }
  return std::nullopt;
}

std::optional<TypeKind> SimpleKindNamed(std::string_view name) {
  using enum TypeKind;
  constexpr std::pair<std::string_view, TypeKind> kNames[] = {
      {"int", kInt},       {"float", kFloat},    {"bool", kBool},     {"NoneType", kNone},
      {"None", kNone},     {"str", kString},     {"string", kString}, {"Device", kString},
      {"Scalar", kNumber}, {"number", kNumber},  {"SymInt", kInt},    {"SymFloat", kFloat},
      {"SymBool", kBool},  {"ScalarType", kInt}, {"Layout", kInt},    {"MemoryFormat", kInt}};
  for (const auto& [spelling, kind] : kNames) {
    if (spelling == name) return kind;
  }
  return std::nullopt;
}

std::optional<bool> IsContiguous(const std::vector<Dim>& dims, std::string_view strides) {
  const std::vector<std::string_view> each =
      absl::StrSplit(strides, absl::ByAnyChar("[], "), absl::SkipEmpty());
  if (each.size() != dims.size()) return std::nullopt;
  Dim expected = 1;
  for (size_t i = dims.size(); i-- > 0;) {
    int64_t stride = 0;
    if (!dims[i].is_number() || !absl::SimpleAtoi(each[i], &stride)) return std::nullopt;
    if (dims[i] != 1 && expected != stride) return false;
    expected = expected * dims[i];
  }
  return true;
}

class TypeReader {
 public:
  TypeReader(ScriptScanner& scanner, Context& context) : in_(scanner), context_(context) {}

  Type Read(size_t depth) {
    RequireShallow(depth);
    Type type = ReadPlain(depth);
    for (;; RequireShallow(++depth)) {
      if (in_.Consume("[]")) {
        type = context_.ListType(type);
      } else if (in_.Consume("?")) {
        type = context_.OptionalType(type);
      } else if (!in_.Consume("[Undefined]") && !in_.Consume("(inferred)")) {
        return type;
      }
    }
  }
  std::optional<bool> is_contiguous() const { return is_contiguous_; }

 private:
  void RequireShallow(size_t depth) {
    if (depth >= kMaxNestingDepth) in_.FailPast("this type nests", kMaxNestingDepth);
  }

  Type ReadPlain(size_t depth) {
    if (in_.Peek() == '(') return context_.TupleType(ReadParts(depth));
    const std::string_view start = in_.rest();
    const std::string_view name = in_.Word(".");
    if (name.empty()) in_.Expected("a type");
    if (const auto kind = SimpleKindNamed(name)) return context_.SimpleType(*kind);
    if (const auto element = ElementTypeNamed(name)) return ReadTensorType(*element, true);
    if (name == "Tensor") return ReadTensorType(ElementType::kUnknown, false);
    if (const auto element = ElementTypeNamed(absl::StripSuffix(name, "Tensor"))) {
      return ReadTensorType(*element, false);
    }
    if (name == "complex") return context_.TensorType(ElementType::kComplex128, Shape{});
    if (name == "Any") return {};
    if (name == "NamedTuple" || name == "Tuple") return context_.TupleType(ReadParts(depth));
    if (name == "List") return context_.ListType(ReadParts(depth, 1)[0]);
    if (name == "Optional") return context_.OptionalType(ReadParts(depth, 1)[0]);
    if (name == "Dict") {
      const std::vector<Type> parts = ReadParts(depth, 2);
      return context_.DictType(parts[0], parts[1]);
    }
    if (name == "Union") {
      const std::vector<Type> parts = ReadParts(depth);
      if (parts.empty()) return {};
      return std::accumulate(parts.begin(), parts.end(), parts[0], Join);
    }
    // A class, or the likes of Future[Tensor] and Enum<Colour>.
    for (const std::string_view pair : {"[]", "<>", "()"}) {
      if (in_.rest().starts_with("[]") || !in_.Consume(pair.substr(0, 1))) continue;
      in_.Balanced(pair.substr(1));
      in_.Expect(pair.substr(1));
    }
    // A member of an enum is known by its name.
    if (name == "Enum") return context_.SimpleType(TypeKind::kString);
    const std::string_view spelling = start.substr(0, start.size() - in_.rest().size());
    return context_.OpaqueType("torch.object",
                               std::string(absl::StripTrailingAsciiWhitespace(spelling)));
  }

  // "(int, str)", "[int, str]" or "(a : int, b : str)".
  std::vector<Type> ReadParts(size_t depth, std::optional<size_t> count = {}) {
    const std::string_view close = in_.Consume("[") ? "]" : ")";
    if (close == ")") in_.Expect("(");
    std::vector<Type> parts;
    while (!in_.Consume(close)) {
      if (!parts.empty()) in_.Expect(",");
      if (ScriptScanner ahead = in_; !ahead.Word().empty() && ahead.Consume(":")) in_ = ahead;
      parts.push_back(Read(depth + 1));
    }
    if (count && parts.size() != *count) {
      in_.Fail(absl::StrCat("this type takes ", *count, " types, not ", parts.size()));
    }
    return parts;
  }

  // Without sizes, `Float(device=cpu)` has rank 0 and `Tensor(device=cpu)` has none.
  Type ReadTensorType(ElementType element, bool brackets_give_rank) {
    if (in_.rest().starts_with("(inferred)") || !in_.Consume("(")) {
      return context_.TensorType(element);
    }
    std::vector<Dim> dims;
    for (bool first = true; !in_.Consume(")"); first = false) {
      if (!first && !in_.Consume(",")) in_.Expected("',' or ')'");
      const ScriptScanner start = in_;
      std::string_view item = in_.Balanced(",)");
      if (absl::ConsumePrefix(&item, "strides=")) {
        is_contiguous_ = IsContiguous(dims, item);
      } else if (item == "*" || item.starts_with("*:") || item.starts_with("SS(")) {
        dims.emplace_back();
      } else if (item.find('=') == std::string_view::npos) {
        // PyTorch 1.x wrote "3!" and "3:1" for strides.
        int64_t size = 0;
        if (!absl::SimpleAtoi(item.substr(0, item.find_first_of("!:")), &size) || size < 0) {
          ScriptScanner(start).Expected("a size");
        }
        dims.emplace_back(size);
      }
      if (dims.size() > kMaxRank) in_.FailPast("this rank is", kMaxRank);
    }
    if (dims.empty() && !brackets_give_rank) return context_.TensorType(element);
    return context_.TensorType(element, std::span<const Dim>(dims));
  }

  ScriptScanner& in_;
  Context& context_;
  std::optional<bool> is_contiguous_;
};

}  // namespace

Type ScanType(ScriptScanner& scanner, Context& context, std::optional<bool>* is_contiguous) {
  TypeReader reader(scanner, context);
  const Type type = reader.Read(0);
  if (is_contiguous != nullptr && type.is_tensor()) *is_contiguous = reader.is_contiguous();
  return type;
}

}  // namespace tenon::torch

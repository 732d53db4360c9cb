#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>

#include "lib/core/support/limits.h"
#include "lib/core/support/strings.h"
#include "lib/torch/script/scanner.h"
#include "tenon/torch/dialect.h"
#include "tenon/torch/reader.h"

namespace tenon::torch {
namespace {

struct Literal {
  // '(', '[' or '{' for a container, whose items for a dict are key, value, key, value...
  char bracket = '\0';
  std::vector<Literal> items;
  Attribute scalar;
};

std::optional<Literal> ScanLiteral(ScriptScanner& in, size_t depth) {
  if (depth >= kMaxNestingDepth) in.FailPast("this constant nests", kMaxNestingDepth);
  if (in.Consume("annotate(")) {
    in.Balanced(",");
    std::optional<Literal> inner = in.Consume(",") ? ScanLiteral(in, depth + 1) : std::nullopt;
    return in.Consume(")") ? inner : std::nullopt;
  }
  const char first = in.Peek();
  if (first == '"' || first == '\'') return Literal{.scalar = in.Quoted()};
  if (const size_t kind = std::string_view("([{").find(first); kind != std::string_view::npos) {
    Literal container{.bracket = in.Take(1)[0]};
    while (!in.Consume(std::string_view(")]}").substr(kind, 1))) {
      std::optional<Literal> item = ScanLiteral(in, depth + 1);
      if (!item) return std::nullopt;
      container.items.push_back(*std::move(item));
      in.Consume(first == '{' && container.items.size() % 2 == 1 ? ":" : ",");
    }
    return container;
  }
  const std::string_view word = in.Word("+-.");
  if (word.starts_with("__torch__.")) return Literal{.scalar = word.substr(word.rfind('.') + 1)};
  if (word == "None") return Literal{.scalar = Attribute::None()};
  if (word == "True" || word == "False") return Literal{.scalar = word == "True"};
  if (int64_t whole = 0; absl::SimpleAtoi(word, &whole)) return Literal{.scalar = whole};
  if (double real = 0; absl::SimpleAtod(word, &real)) return Literal{.scalar = real};
  return std::nullopt;
}

std::optional<Literal> ToLiteral(std::string_view text) {
  ScriptScanner scanner(text);
  std::optional<Literal> literal = ScanLiteral(scanner, 0);
  return scanner.rest().empty() ? literal : std::nullopt;
}

Value& Build(Builder& builder, const OpName& op, Operands inputs, Attributes attributes,
             Type type) {
  return builder.Create(op, inputs, attributes, std::span<const Type>(&type, 1)).output();
}

Value* BuildScalar(Builder& builder, Attribute value, Type type) {
  if (value.kind() == AttributeKind::kInt) {
    if (type.kind() == TypeKind::kBool) value = value.AsInt() != 0;
    if (type.kind() == TypeKind::kFloat) value = static_cast<double>(value.AsInt());
  }
  const Type actual = builder.context().TypeOf(value);
  if (!Agree(actual, type)) return nullptr;
  return &Build(builder, kConstant, {}, {{"value", value}}, actual);
}

// Null if the literal does not have the type.
Value* BuildLiteral(Builder& builder, const Literal& literal, Type type) {
  if (type.kind() == TypeKind::kOptional && literal.scalar.kind() != AttributeKind::kNone) {
    type = type.part(0);
  }
  if (literal.bracket == '\0') return BuildScalar(builder, literal.scalar, type);

  const size_t size = literal.items.size();
  const bool is_dict = literal.bracket == '{' && size % 2 == 0 && type.kind() == TypeKind::kDict;
  const bool is_list = literal.bracket != '{' && type.kind() == TypeKind::kList;
  const bool is_tuple =
      literal.bracket != '{' && type.kind() == TypeKind::kTuple && type.parts().size() == size;
  if (!is_dict && !is_list && !is_tuple) return nullptr;
  std::vector<Value*> items;
  for (const Literal& item : literal.items) {
    items.push_back(BuildLiteral(builder, item, type.part(items.size() % type.parts().size())));
    if (items.back() == nullptr) return nullptr;
  }
  const OpName& op = is_dict ? kDictConstruct : is_list ? kListConstruct : kTupleConstruct;
  return &Build(builder, op, items, {}, type);
}

bool IsScalar(Type type) {
  using enum TypeKind;
  const TypeKind kind = type.kind();
  return kind == kBool || kind == kInt || kind == kFloat || kind == kNone;
}

}  // namespace

Attribute ToAttribute(std::string_view text) {
  const std::optional<Literal> literal = ToLiteral(text);
  if (!literal) return text;
  if (literal->bracket == '\0') return literal->scalar;
  Shape ints;
  std::vector<double> floats;
  std::vector<std::string> strings;
  for (const Literal& item : literal->items) {
    const AttributeKind kind = item.scalar.kind();
    if (kind == AttributeKind::kInt) ints.push_back(item.scalar.AsInt());
    if (kind == AttributeKind::kFloat) floats.push_back(item.scalar.AsFloat());
    if (kind == AttributeKind::kString) strings.push_back(item.scalar.AsString());
  }
  const size_t size = literal->items.size();
  if (ints.size() == size) return ints;
  if (floats.size() == size) return floats;
  // The names of classes read as strings too, but stay text.
  if (strings.size() == size && text.starts_with("[\"")) return strings;
  return text;
}

Value& BuildConstant(Builder& builder, std::string_view text, Type type, std::string_view name) {
  const Type plain = type.kind() == TypeKind::kOptional ? type.part(0) : type;
  if (plain.is_tensor() && !text.empty() && text != "None") {
    if (const PrintedTensor printed = ReadTensor(builder.context(), text, plain); printed.tensor) {
      const Type actual = builder.context().TypeOf(printed.tensor);
      Value& value = Build(builder, kConstant, {}, {{"value", printed.tensor}}, actual);
      if (printed.is_rounded) value.producer()->Annotate(kRounded, true);
      return value;
    }
  } else if (text.empty()) {
    // PyTorch 1.x gives None the type of the parameter that it is for.
    return *BuildScalar(builder, Attribute::None(), {});
  } else if (const std::optional<Literal> literal = ToLiteral(text)) {
    if (Value* value = BuildLiteral(builder, *literal, type)) return *value;
  }
  if (IsScalar(plain)) {
    throw SyntaxError(absl::StrCat("'", Printable(text), "' is no ", ToString(type)), text);
  }
  return Build(builder, kOmittedConstant, {}, {{"name", name}, {"text", text}}, type);
}

absl::StatusOr<Value*> ReadLiteral(Builder& builder, std::string_view text, Type type) {
  try {
    const std::optional<Literal> literal = ToLiteral(text);
    if (Value* value = literal ? BuildLiteral(builder, *literal, type) : nullptr) return value;
    return absl::InvalidArgumentError(
        absl::StrCat(Quote(text), " is no Python literal of type ", ToString(type)));
  } catch (const SyntaxError& error) {
    return absl::InvalidArgumentError(error.what());
  }
}

}  // namespace tenon::torch

#include "lib/core/ir/attribute_text.h"

#include <absl/strings/escaping.h>
#include <absl/strings/str_cat.h>

#include <bit>
#include <charconv>
#include <cmath>
#include <cstring>
#include <limits>

#include "lib/core/support/strings.h"
#include "tenon/ir/value.h"

namespace tenon {
namespace text {
namespace {

constexpr int64_t kMaxListedElements = 64;
constexpr int64_t kMinRepeatedElements = 9;
constexpr size_t kMaxBriefItems = 16;
constexpr size_t kMaxBriefString = 200;

template <class... Arguments>
void AppendChars(std::string& out, Arguments... arguments) {
  char buffer[32];
  out.append(buffer, std::to_chars(buffer, buffer + sizeof buffer, arguments...).ptr);
}

// The shortest text that reads back as the same bits.
template <class Float>
void AppendFloat(std::string& out, Float value) {
  if (!std::isnan(value)) return AppendChars(out, value);
  using Bits = std::conditional_t<sizeof(Float) == 4, uint32_t, uint64_t>;
  const auto bits = std::bit_cast<Bits>(value);
  out += "nan";
  if (bits != (sizeof(Float) == 4 ? kPlainNan32 : kPlainNan64)) {
    absl::StrAppend(&out, "(0x", absl::Hex(bits), ")");
  }
}

// Never looks like an integer. ONNX's floats have 32 bits, so `0.1f` stands for 0.10000000149...
void AppendFloatAttribute(std::string& out, double value) {
  const size_t start = out.size();
  AppendFloat(out, value);
  if (!std::isfinite(value)) return;
  bool is_narrow = false;
  if (std::abs(value) <= std::numeric_limits<float>::max() && static_cast<float>(value) == value) {
    std::string narrow;
    AppendFloat(narrow, static_cast<float>(value));
    is_narrow = narrow.size() + 1 < out.size() - start;
    if (is_narrow) out.replace(start, std::string::npos, narrow);
  }
  if (out.find_first_of(".e", start) == std::string::npos) out += ".0";
  if (is_narrow) out += 'f';
}

// For floats of under 32 bits: the fewest digits that round to `value` in that type.
void AppendNarrowFloat(std::string& out, ElementType type, double value) {
  if (std::isnan(value)) return void(out += "nan");
  for (int digits = 1; digits <= 5 && value != std::trunc(value); ++digits) {
    char buffer[32];
    const char* end =
        std::to_chars(buffer, buffer + sizeof buffer, value, std::chars_format::general, digits)
            .ptr;
    double rounded = 0;
    std::from_chars(buffer, end, rounded);
    if (Tensor::FromDoubles(type, {}, {&rounded, 1}).DoubleAt(0) == value) {
      return AppendFloat(out, rounded);
    }
  }
  AppendFloat(out, value);
}

template <class T>
T Load(const Tensor& tensor, int64_t index) {
  T value;
  std::memcpy(&value, tensor.bytes().data() + index * sizeof(T), sizeof(T));
  return value;
}

template <class Float>
void AppendComplex(std::string& out, const Tensor& tensor, int64_t index) {
  out += '(';
  AppendFloat(out, Load<Float>(tensor, 2 * index));
  out += ", ";
  AppendFloat(out, Load<Float>(tensor, 2 * index + 1));
  out += ')';
}

// Whether listing the elements keeps every bit: it does not for stray padding bits, a bool that is
// neither 0 nor 1, or the payload of a narrow NaN.
bool ListsExactly(const Tensor& tensor) {
  const ElementType type = tensor.element_type();
  if (type == ElementType::kBool) {
    return std::ranges::all_of(tensor.bytes(), [](std::byte b) { return b <= std::byte{1}; });
  }
  if (IsFloat(type) && BitWidth(type) < 32) {
    std::vector<double> values = tensor.ToDoubles();
    for (double& value : values) {
      if (std::isnan(value)) value = std::bit_cast<double>(kPlainNan64);
    }
    return Tensor::FromDoubles(type, tensor.shape(), values) == tensor;
  }
  return BitWidth(type) >= 8 || Tensor::FromInts(type, tensor.shape(), tensor.ToInts()) == tensor;
}

bool RepeatsOneElement(const Tensor& tensor) {
  const size_t width = BitWidth(tensor.element_type()) / 8;
  const std::span<const std::byte> bytes = tensor.bytes();
  return width > 0 && tensor.size() >= kMinRepeatedElements &&
         std::memcmp(bytes.data(), bytes.data() + width, bytes.size() - width) == 0 &&
         ListsExactly(Tensor::View(tensor.element_type(), {}, bytes.first(width), nullptr));
}

}  // namespace

void AppendInt(std::string& out, int64_t value) { AppendChars(out, value); }

void AppendName(std::string& out, std::string_view name) {
  if (IsWord(name)) {
    out += name;
  } else {
    out += Quote(name);
  }
}

template <class List, class PrintItem>
void AttributePrinter::PrintItems(const List& items, const PrintItem& print_item) {
  for (size_t i = 0; i < items.size(); ++i) {
    if (i > 0) out_ += ", ";
    if (detail_ == Detail::kBrief && i == kMaxBriefItems) return void(out_ += "...");
    print_item(items[i]);
  }
}

void AttributePrinter::PrintString(std::string_view text) {
  const bool is_cut = detail_ == Detail::kBrief && text.size() > kMaxBriefString;
  out_ += Quote(is_cut ? text.substr(0, kMaxBriefString) : text);
  if (is_cut) out_ += "...";
}

void AttributePrinter::PrintElements(const Tensor& tensor, int64_t count) {
  const ElementType type = tensor.element_type();
  for (int64_t i = 0; i < count; ++i) {
    if (i > 0) out_ += ", ";
    switch (type) {
      case ElementType::kString:
        PrintString(tensor.strings()[i]);
        break;
      case ElementType::kBool:
        out_ += tensor.IntAt(i) != 0 ? "true" : "false";
        break;
      case ElementType::kUInt64:
        AppendChars(out_, Load<uint64_t>(tensor, i));
        break;
      case ElementType::kFloat32:
        AppendFloat(out_, Load<float>(tensor, i));
        break;
      case ElementType::kFloat64:
        AppendFloat(out_, Load<double>(tensor, i));
        break;
      case ElementType::kComplex64:
        AppendComplex<float>(out_, tensor, i);
        break;
      case ElementType::kComplex128:
        AppendComplex<double>(out_, tensor, i);
        break;
      default:
        if (IsFloat(type)) {
          AppendNarrowFloat(out_, type, tensor.DoubleAt(i));
        } else {
          AppendInt(out_, tensor.IntAt(i));
        }
    }
  }
}

void AttributePrinter::PrintTensor(const Tensor& tensor) {
  if (!tensor) return void(out_ += "<no tensor>");
  out_ += ToString(tensor.element_type());
  out_ += '[';
  for (size_t axis = 0; axis < tensor.rank(); ++axis) {
    if (axis > 0) out_ += ',';
    AppendInt(out_, tensor.shape()[axis]);
  }
  out_ += "]{";
  const int64_t size = tensor.size();
  const std::span<const std::byte> bytes = tensor.bytes();
  if (detail_ != Detail::kAll && size > static_cast<int64_t>(kMaxBriefItems)) {
    out_ += "...";
  } else if (std::ssize(bytes) <= repeated_bytes_left_ && RepeatsOneElement(tensor)) {
    repeated_bytes_left_ -= std::ssize(bytes);
    PrintElements(tensor, 1);
    out_ += ", ...";
  } else if (tensor.element_type() == ElementType::kString ||
             (size <= kMaxListedElements && ListsExactly(tensor))) {
    PrintElements(tensor, size);
  } else {
    // In pieces, so that a large weight is not held twice more.
    constexpr size_t kPiece = size_t{3} << 14;
    const std::string_view all(reinterpret_cast<const char*>(bytes.data()), bytes.size());
    out_ += "base64\"";
    for (size_t at = 0; at < all.size(); at += kPiece) {
      out_ += absl::Base64Escape(all.substr(at, kPiece));
    }
    out_ += '"';
  }
  out_ += '}';
}

void AttributePrinter::PrintFields(Attributes fields) {
  out_ += '{';
  PrintItems(fields, [&](const NamedAttribute& field) {
    AppendName(out_, field.name);
    out_ += " = ";
    Print(field.value);
  });
  out_ += '}';
}

void AttributePrinter::Print(const Attribute& attribute) {
  const auto print_list = [&](std::string_view prefix, const auto& items, const auto& print_item) {
    out_ += prefix;
    out_ += '[';
    PrintItems(items, print_item);
    out_ += ']';
  };
  switch (attribute.kind()) {
    case AttributeKind::kNull:
      out_ += "null";
      break;
    case AttributeKind::kNone:
      out_ += "none";
      break;
    case AttributeKind::kBool:
      out_ += attribute.AsBool() ? "true" : "false";
      break;
    case AttributeKind::kInt:
      AppendInt(out_, attribute.AsInt());
      break;
    case AttributeKind::kFloat:
      AppendFloatAttribute(out_, attribute.AsFloat());
      break;
    case AttributeKind::kString:
      PrintString(attribute.AsString());
      break;
    case AttributeKind::kTensor:
      PrintTensor(attribute.AsTensor());
      break;
    case AttributeKind::kType:
      absl::StrAppend(&out_, "type<", ToString(attribute.AsType()), ">");
      break;
    case AttributeKind::kInts:
      print_list("", attribute.AsInts(), [&](int64_t item) { AppendInt(out_, item); });
      break;
    case AttributeKind::kFloats:
      print_list(attribute.AsFloats().empty() ? "floats" : "", attribute.AsFloats(),
                 [&](double item) { AppendFloatAttribute(out_, item); });
      break;
    case AttributeKind::kStrings:
      print_list(attribute.AsStrings().empty() ? "strings" : "", attribute.AsStrings(),
                 [&](const std::string& item) { PrintString(item); });
      break;
    case AttributeKind::kList:
      print_list("list", attribute.AsList(), [&](const Attribute& item) { Print(item); });
      break;
    case AttributeKind::kRecord:
      PrintFields(attribute.AsRecord());
      break;
    case AttributeKind::kReference:
      out_ += '$';
      AppendName(out_, attribute.reference_name());
      if (attribute.reference_detail() != 0) {
        absl::StrAppend(&out_, ":", attribute.reference_detail());
      }
      break;
    case AttributeKind::kCustom:
      out_ += '#';
      AppendName(out_, attribute.custom_kind());
      out_ += '<';
      PrintString(attribute.custom_text());
      out_ += '>';
      break;
  }
}

void AppendValueName(std::string& out, std::string_view name, bool quote_numbers) {
  if (BareValueNameLength(name) == name.size() && !(quote_numbers && AllAre(name, kDigit))) {
    out += name;
  } else {
    out += Quote(name);
  }
}

}  // namespace text

std::string ToString(const Value& value) {
  std::string out = "%";
  if (value.name().empty()) {
    text::AppendInt(out, value.id());
  } else {
    text::AppendValueName(out, value.name(), false);
  }
  return out;
}

std::string ToString(const Attribute& attribute) {
  std::string out;
  text::AttributePrinter(out, text::Detail::kAll).Print(attribute);
  return out;
}

}  // namespace tenon

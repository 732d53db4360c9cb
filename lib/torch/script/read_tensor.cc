// PyTorch prints a tensor of one element with six digits, one of up to ten as a table with four
// decimals, and a larger one as "<Tensor>".

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

#include "lib/core/support/strings.h"
#include "lib/torch/script/scanner.h"

namespace tenon::torch {
namespace {

// Six digits of log(16) put T5's positions in the wrong buckets, and six of the lowest float are
// not the lowest float. So a number that uses all six stands for the simplest that prints alike.
double Unround(double printed) {
  const double x = std::abs(printed);
  if (!std::isfinite(x) || x == 0) return printed;
  const std::string digits = absl::StrFormat("%.5e", x);
  if (digits[6] == '0') return printed;

  using std::numbers::pi;
  using Float = std::numeric_limits<float>;
  using Double = std::numeric_limits<double>;
  std::vector<double> candidates = {Float::max(),
                                    Float::min(),
                                    Float::epsilon(),
                                    Double::max(),
                                    Double::min(),
                                    Double::epsilon(),
                                    0x1.FEp127,
                                    pi,
                                    2 * pi,
                                    pi / 2,
                                    pi / 4,
                                    pi / 180,
                                    180 / pi,
                                    1 / pi,
                                    std::sqrt(2 / pi),
                                    std::sqrt(2 * pi),
                                    std::numbers::e,
                                    std::numbers::log2e};
  const auto add = [&](double near, double limit, double (*of)(double)) {
    if (near < limit + 0.5 && near > 1.5) candidates.push_back(of(std::round(near)));
  };
  add(1 / x, 4096, [](double n) { return 1 / n; });
  add(1 / (x * x), 8192, [](double n) { return 1 / std::sqrt(n); });
  add(x * x, 8192, [](double n) { return std::sqrt(n); });
  add(std::exp(x), 1024, [](double n) { return std::log(n); });
  add(x / std::numbers::ln10, 9, [](double n) { return n * std::numbers::ln10; });
  for (int divisor = 3; divisor <= 12 && x < 10; ++divisor) {
    candidates.push_back(std::round(x * divisor) / divisor);
  }
  for (const double candidate : candidates) {
    if (absl::StrFormat("%.5e", candidate) == digits) return std::copysign(candidate, printed);
  }
  return printed;
}

[[noreturn]] void FailAt(std::string_view text, const std::string& message) {
  throw SyntaxError(message, text);
}

double ToNumber(std::string_view word) {
  double value = 0;
  if (!absl::SimpleAtod(word, &value)) {
    FailAt(word, absl::StrCat("expected a number, but found '", Printable(word), "'"));
  }
  return value;
}

Tensor ReadOneElement(std::string_view word, Type type) {
  ElementType element = type.element_type();
  int64_t whole = 0;
  const bool is_whole = absl::SimpleAtoi(word, &whole);
  if (element == ElementType::kUnknown) {
    // A frozen graph does not state the type, and "{2}" may be a float.
    if (is_whole) return {};
    element = ElementType::kFloat32;
  }
  const Shape shape = type.static_shape().value_or(Shape{});
  if (CountElements(shape) != 1) {
    FailAt(word, absl::StrCat("one element cannot fill a tensor of type ", ToString(type)));
  }
  if (IsFloat(element)) {
    return Tensor::FromDoubles(element, shape, std::vector{Unround(ToNumber(word))});
  }
  return is_whole ? Tensor::FromInts(element, shape, std::vector{whole}) : Tensor();
}

// Even "0.5" may have been 0.5000001. Six digits do tell all floats of 16 bits apart.
bool MayHaveLostDigits(const Tensor& scalar) {
  const ElementType type = scalar.element_type();
  if (type != ElementType::kFloat32 && type != ElementType::kFloat64) return false;
  return std::isfinite(scalar.DoubleAt(0)) && scalar.DoubleAt(0) != 0;
}

// "CPUFloatType{2,3}", or "Variable[CPUFloatType]{2,3}" and "CPUFloatTensor{2,3}" in 1.x.
Type ReadTrailer(Context& context, std::string_view trailer) {
  const size_t open = trailer.find('{');
  const size_t close = trailer.find('}');
  std::string_view name = trailer.substr(0, std::min(trailer.find("Type"), trailer.find("Tensor")));
  for (const std::string_view prefix : {"Variable[", "CPU", "CUDA", "MPS", "XPU"}) {
    absl::ConsumePrefix(&name, prefix);
  }
  if (close == std::string_view::npos || close < open) return {};
  const std::string spelling =
      absl::StrCat(name, "(", trailer.substr(open + 1, close - open - 1), ")");
  try {
    ScriptScanner scanner(spelling);
    return ScanType(scanner, context);
  } catch (const SyntaxError&) {
    FailAt(trailer, "expected the tensor's type and sizes, such as CPUFloatType{2,3}");
  }
}

bool IsReal(ElementType type) {
  return IsFloat(type) || IsInteger(type) || type == ElementType::kBool;
}

PrintedTensor ReadTable(std::string_view table, Type type) {
  const ElementType element = type.element_type();
  const std::optional<Shape> shape = type.static_shape();
  if (!IsReal(element) || !shape) return {};
  const std::vector<std::string_view> words = absl::StrSplit(table, ' ', absl::SkipEmpty());
  std::vector<double> values;
  bool is_rounded = false;
  double scale = 1;
  for (size_t i = 0; i < words.size(); ++i) {
    if (words[i] == "Columns") {
      // Several rows would come in bands of columns.
      if (shape->empty() || CountElements(*shape) != shape->back()) return {};
      i += 3;
    } else if (words[i].starts_with('(') || words[i] == "=") {
      scale = 1;
    } else if (i + 1 < words.size() && words[i + 1] == "*") {
      scale = ToNumber(words[i++]);
    } else {
      values.push_back(ToNumber(words[i]) * scale);
      is_rounded |= words[i].find_first_of(".e") != std::string_view::npos;
    }
  }
  if (CountElements(*shape) != std::ssize(values)) {
    FailAt(table, absl::StrCat(Plural(values.size(), "element"), " cannot fill a tensor of type ",
                               ToString(type)));
  }
  const auto is_small = [](double value) { return std::abs(value) < 0x1p53; };
  if (!IsFloat(element) && (is_rounded || !std::ranges::all_of(values, is_small))) return {};
  return {Tensor::FromDoubles(element, *shape, values), is_rounded};
}

// A number such as "1.5-2.5e-07j", which has all its digits.
Tensor ReadComplexNumber(std::string_view text) {
  size_t sign = text.find_last_of("+-");
  if (sign != std::string_view::npos && sign > 0 && text[sign - 1] == 'e') {
    sign = text.find_last_of("+-", sign - 1);
  }
  if (sign == std::string_view::npos) FailAt(text, "expected a complex number, such as 1.+2.j");
  const double parts[] = {ToNumber(text.substr(0, sign)),
                          ToNumber(text.substr(sign, text.size() - 1 - sign))};
  auto [number, bytes] = Tensor::Allocate(ElementType::kComplex128, {});
  std::ranges::copy(std::as_bytes(std::span(parts)), bytes.begin());
  return number;
}

}  // namespace

PrintedTensor ReadTensor(Context& context, std::string_view text, Type type) {
  if (text.ends_with('j') && type == context.TensorType(ElementType::kComplex128, Shape{})) {
    return {ReadComplexNumber(text), false};
  }
  if (text.starts_with('{') && text.ends_with('}')) {
    if (!IsReal(type.element_type()) && type.element_type() != ElementType::kUnknown) return {};
    const Tensor tensor = ReadOneElement(text.substr(1, text.size() - 2), type);
    return {tensor, tensor && MayHaveLostDigits(tensor)};
  }
  const size_t trailer = text.rfind("[ ");
  if (trailer == std::string_view::npos) return {};
  return ReadTable(text.substr(0, trailer), ReadTrailer(context, text.substr(trailer + 2)));
}

}  // namespace tenon::torch

#include "tenon/debug/compare.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "lib/core/support/strings.h"
#include "lib/debug/lossy.h"

namespace tenon::debug {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

struct Defaults {
  double relative;
  double share_of_largest;
};

Defaults DefaultsFor(ElementType type) {
  switch (type) {
    case ElementType::kFloat64:
      return {1e-6, 1e-7};  // ONNX's float attributes have 32 bits
    case ElementType::kFloat32:
      return {1e-3, 1e-4};
    case ElementType::kFloat16:
      return {1e-2, 4e-3};
    case ElementType::kBFloat16:
      return {5e-2, 2e-2};
    default:
      return {0.25, 0.05};
  }
}

std::string Spell(const Tensor& tensor) {
  return absl::StrCat(ToString(tensor.element_type()), "[", absl::StrJoin(tensor.shape(), ","),
                      "]");
}

std::string Position(const Shape& shape, int64_t index) {
  Shape position(shape.size());
  for (size_t axis = shape.size(); axis-- > 0; index /= shape[axis]) {
    position[axis] = index % shape[axis];
  }
  return absl::StrCat("[", absl::StrJoin(position, ","), "]");
}

Comparison Unlike(std::string_view expected, std::string_view actual) {
  return {.excess = kInfinity, .description = absl::StrCat(expected, " became ", actual)};
}

// A complex tensor as floats, with one more axis.
Tensor AsReal(const Tensor& tensor) {
  const ElementType type = tensor.element_type();
  if (type != ElementType::kComplex64 && type != ElementType::kComplex128) return tensor;
  Shape shape = tensor.shape();
  shape.push_back(2);
  return Tensor::View(
      type == ElementType::kComplex64 ? ElementType::kFloat32 : ElementType::kFloat64,
      std::move(shape), tensor.bytes(), nullptr);
}

std::string SpellElement(const Tensor& tensor, int64_t index) {
  if (tensor.element_type() == ElementType::kString) return Quote(tensor.strings()[index]);
  if (!IsFloat(tensor.element_type())) return absl::StrCat(tensor.IntAt(index));
  return absl::StrFormat("%.7g", tensor.DoubleAt(index));
}

class ElementComparer {
 public:
  ElementComparer(const Tensor& expected, const Tensor& actual)
      : expected_(expected), actual_(actual), result_{.elements = expected.size()} {}

  Comparison CompareFloats(const Tolerance& tolerance) {
    const std::vector<double> wanted = expected_.ToDoubles();
    const std::vector<double> got = actual_.ToDoubles();
    double largest = 0;
    for (const double value : wanted) {
      if (std::isfinite(value)) largest = std::max(largest, std::abs(value));
    }
    // Zeros have no scale of their own, and a sum that cancelled may no longer do so exactly.
    constexpr double kScaleOfZeros = 0.01;
    const ElementType held = expected_.element_type();
    const bool is_widened =
        IsFloat(tolerance.computed_in) && BitWidth(tolerance.computed_in) < BitWidth(held);
    const Defaults defaults = DefaultsFor(is_widened ? tolerance.computed_in : held);
    const double relative = tolerance.relative.value_or(defaults.relative);
    const double absolute = tolerance.absolute.value_or(defaults.share_of_largest *
                                                        (largest > 0 ? largest : kScaleOfZeros));
    for (size_t i = 0; i < wanted.size(); ++i) {
      if (wanted[i] == got[i]) continue;
      if (std::isnan(wanted[i]) && std::isnan(got[i])) {
        ++result_.nan_on_both_sides;
      } else if (!std::isfinite(wanted[i]) || !std::isfinite(got[i])) {
        Record(i, kInfinity, 1, kInfinity);
      } else {
        const double error = std::abs(got[i] - wanted[i]);
        Record(i, error, wanted[i], error / (absolute + relative * std::abs(wanted[i])));
      }
    }
    return Finish();
  }

  Comparison CompareExactly() {
    const bool has_strings = expected_.element_type() == ElementType::kString;
    for (int64_t i = 0; i < result_.elements; ++i) {
      if (has_strings) {
        if (expected_.strings()[i] != actual_.strings()[i]) Record(i, 0, 1, kInfinity);
      } else if (expected_.IntAt(i) != actual_.IntAt(i)) {
        const double wanted = expected_.DoubleAt(i);
        Record(i, std::max(1.0, std::abs(actual_.DoubleAt(i) - wanted)), wanted, kInfinity);
      }
    }
    return Finish();
  }

 private:
  void Record(size_t index, double error, double wanted, double excess) {
    result_.excess = std::max(result_.excess, excess);
    result_.max_absolute_error = std::max(result_.max_absolute_error, error);
    if (excess <= 1) return;
    // Near zero, elements that agree have huge relative errors, so only the others count.
    result_.max_relative_error = std::max(result_.max_relative_error, error / std::abs(wanted));
    if (differing_++ == 0) first_ = static_cast<int64_t>(index);
  }

  Comparison Finish() {
    if (differing_ == 0) return result_;
    result_.description = absl::StrCat(
        "at ", Position(expected_.shape(), first_), ", ", SpellElement(expected_, first_),
        " became ", SpellElement(actual_, first_), "\n  ", differing_, " of ",
        Plural(result_.elements, "element"), differing_ == 1 ? " differs" : " differ");
    if (expected_.element_type() != ElementType::kString) {
      absl::StrAppendFormat(&result_.description,
                            ", with absolute error up to %.3g and relative error up to %.3g",
                            result_.max_absolute_error, result_.max_relative_error);
    }
    return result_;
  }

  const Tensor& expected_;
  const Tensor& actual_;
  Comparison result_;
  int64_t differing_ = 0;
  int64_t first_ = 0;
};

Comparison CompareTensors(const Tensor& expected, const Tensor& actual,
                          const Tolerance& tolerance) {
  const bool may_lose = tolerance.loss && expected.element_type() != ElementType::kString &&
                        actual.element_type() != ElementType::kString;
  const Tensor wanted = AsReal(expected);
  const Tensor got = AsReal(actual);
  if ((!may_lose && expected.element_type() != actual.element_type()) ||
      expected.shape() != actual.shape() || wanted.rank() != got.rank()) {
    return Unlike(Spell(expected), Spell(actual));
  }
  if (may_lose) return CompareWithinLoss(wanted, got, *tolerance.loss);
  ElementComparer comparer(wanted, got);
  return IsFloat(wanted.element_type()) ? comparer.CompareFloats(tolerance)
                                        : comparer.CompareExactly();
}

Comparison CompareLists(const std::vector<Attribute>& expected,
                        const std::vector<Attribute>& actual, const Tolerance& tolerance) {
  if (expected.size() != actual.size()) {
    return Unlike(Plural(expected.size(), "item"), Plural(actual.size(), "item"));
  }
  Comparison all;
  for (size_t i = 0; i < expected.size(); ++i) {
    const Comparison item = Compare(expected[i], actual[i], tolerance);
    if (item.differs() && !all.differs()) {
      all.description = absl::StrCat("in item ", i, ", ", item.description);
    }
    all.excess = std::max(all.excess, item.excess);
    all.max_absolute_error = std::max(all.max_absolute_error, item.max_absolute_error);
    all.max_relative_error = std::max(all.max_relative_error, item.max_relative_error);
    all.elements += item.elements;
    all.nan_on_both_sides += item.nan_on_both_sides;
  }
  return all;
}

}  // namespace

Comparison Compare(const Attribute& expected, const Attribute& actual, const Tolerance& tolerance) {
  if (expected.kind() != actual.kind()) {
    return Unlike(ToString(expected.kind()), ToString(actual.kind()));
  }
  switch (expected.kind()) {
    case AttributeKind::kTensor:
      return CompareTensors(expected.AsTensor(), actual.AsTensor(), tolerance);
    case AttributeKind::kList:
      return CompareLists(expected.AsList(), actual.AsList(), tolerance);
    case AttributeKind::kFloat:
      return CompareTensors(Tensor::Scalar(expected.AsFloat()), Tensor::Scalar(actual.AsFloat()),
                            tolerance);
    default:
      return expected == actual ? Comparison{.elements = 1} : Unlike("the value", "another");
  }
}

}  // namespace tenon::debug

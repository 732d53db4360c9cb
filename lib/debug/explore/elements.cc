#include "lib/debug/explore/elements.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace tenon::debug::explore {
namespace {

double DrawExtremeFloat(ElementType type, Dice& dice) {
  using Double = std::numeric_limits<double>;
  using Float = std::numeric_limits<float>;
  if (type == ElementType::kFloat16) return dice.Pick({65504.0, 40000.0, 300.0, 0x1p-14, 0x1p-24});
  if (type == ElementType::kFloat64 && dice.OneIn(2)) {
    return dice.Pick({Double::max(), 1e200, 1e-200, Double::min(), 0x1p53, 1 + 0x1p-40});
  }
  return dice.Pick<double>(
      {Float::max(), 1e30, 1e10, 0x1p24, 70000, 300, 90, 1e-4, 1e-10, 1e-30, Float::min()});
}

double DrawFloat(ElementType type, Oddness oddness, Dice& dice) {
  if (oddness == Oddness::kPositive) return 0.1 + 2 * dice.Fraction();
  const double sign = dice.OneIn(2) ? 1 : -1;
  if (oddness == Oddness::kSigned || dice.OneIn(5)) return sign * 8 * std::pow(dice.Fraction(), 2);
  if (oddness == Oddness::kExtreme && !dice.OneIn(3)) return sign * DrawExtremeFloat(type, dice);
  if (dice.OneIn(6)) return std::numeric_limits<double>::quiet_NaN();
  constexpr double kEndless = std::numeric_limits<double>::infinity();
  return sign * dice.Pick<double>({0, 0, 0, kEndless, kEndless, 1, 1, 0.5, 1.5, 2, 3, 6});
}

int64_t DrawInteger(ElementType type, Oddness oddness, Dice& dice) {
  if (type == ElementType::kBool) return dice.Between(0, 1);
  if (oddness == Oddness::kPositive) return dice.Between(1, 3);
  const bool is_signed = IsSignedInteger(type);
  if (oddness == Oddness::kSigned) {
    const int64_t size = dice.Between(1, 7);
    return is_signed && dice.OneIn(2) ? -size : size;
  }
  if (oddness == Oddness::kSpecial || dice.OneIn(4)) return dice.Between(is_signed ? -2 : 0, 2);
  // Around a power of two at which this type, a narrower one or a float's digits end.
  const int own = BitWidth(type) - (is_signed ? 1 : 0);
  const int bits = dice.OneIn(2) ? own : std::min(own, dice.Pick({7, 8, 11, 16, 24, 31, 32, 53}));
  const uint64_t power = bits < 64 ? uint64_t{1} << bits : 0;
  return static_cast<int64_t>(power + static_cast<uint64_t>(dice.Between(-1, 1)));
}

// Makes a tensor of the type of `like` from the elements that `choose` gives.
template <class Choose>
Tensor Collect(const Tensor& like, const Shape& shape, const Choose& choose) {
  const int64_t count = CountElements(shape).value_or(0);
  std::vector<double> floats;
  std::vector<int64_t> integers;
  const bool is_float = IsFloat(like.element_type());
  for (int64_t i = 0; i < count; ++i) {
    const Tensor& from = choose(i);
    if (is_float) {
      floats.push_back(from.size() > 0 ? from.DoubleAt(i % from.size()) : 1);
    } else {
      integers.push_back(from.size() > 0 ? from.IntAt(i % from.size()) : 1);
    }
  }
  return is_float ? Tensor::FromDoubles(like.element_type(), shape, floats)
                  : Tensor::FromInts(like.element_type(), shape, integers);
}

}  // namespace

bool HoldsNumbers(ElementType type) {
  return IsFloat(type) || IsInteger(type) || type == ElementType::kBool;
}

ElementType DrawElementType(Dice& dice) {
  using enum ElementType;
  if (dice.OneIn(4)) return dice.Pick({kBFloat16, kInt16, kUInt16, kUInt32, kUInt64, kBool});
  return dice.Pick({kFloat16, kFloat32, kFloat64, kInt8, kUInt8, kInt32, kInt64});
}

Tensor DrawTensor(ElementType type, const Shape& shape, Oddness oddness, Dice& dice) {
  const int64_t count = CountElements(shape).value_or(0);
  if (IsFloat(type)) {
    std::vector<double> values(count);
    for (double& value : values) value = DrawFloat(type, oddness, dice);
    return Tensor::FromDoubles(type, shape, values);
  }
  std::vector<int64_t> values(count);
  for (int64_t& value : values) value = DrawInteger(type, oddness, dice);
  return Tensor::FromInts(type, shape, values);
}

Tensor Refill(const Tensor& tensor, const Shape& shape) {
  return Collect(tensor, shape, [&](int64_t) -> const Tensor& { return tensor; });
}

Tensor ConvertElements(const Tensor& tensor, ElementType type) {
  if (!IsFloat(tensor.element_type())) {
    return Tensor::FromInts(type, tensor.shape(), tensor.ToInts());
  }
  std::vector<double> values = tensor.ToDoubles();
  if (!IsFloat(type)) {
    for (double& value : values) {
      value = std::isnan(value) ? 0 : std::round(std::clamp(value, -0x1p62, 0x1p62));
    }
  }
  return Tensor::FromDoubles(type, tensor.shape(), values);
}

Tensor WithElementOf(const Tensor& tensor, const Tensor& other, int64_t index) {
  return Collect(tensor, tensor.shape(),
                 [&](int64_t i) -> const Tensor& { return i == index ? other : tensor; });
}

}  // namespace tenon::debug::explore

// Arithmetic, comparison, logic and bit operators.

#include <algorithm>
#include <functional>

#include "lib/onnx/kernels/elementwise.h"

namespace tenon::onnx::kernels {
namespace {

using enum ElementType;

constexpr size_t kVariadic = 0;

// Only on the baseline instructions: which of two NaNs is passed on differs between sets.
template <class T, class Function>
void ArithmeticIn(Call& call, size_t count, Function function) {
  const auto combine = [=](std::span<T> left, const T* right, size_t) {
    ForEachVectorized(std::ssize(left), [=](int64_t i) { left[i] = function(left[i], right[i]); });
  };
  const ElementType type = call.input().element_type();
  call.SetOutput(CombineChunks<T>(call, MatchingInputs(call, count), type, combine));
}

// `count` operands of any one numeric type.
template <class Function>
void Arithmetic(Call& call, size_t count, Function function) {
  if (count == kVariadic && call.num_inputs() == 1) return call.SetOutput(call.input());
  WithComputeType(call.input().element_type(),
                  [&]<class T>(T) { ArithmeticIn<T>(call, count, function); });
}

constexpr auto kAdd = [](auto a, auto b) { return Add(a, b); };
constexpr auto kSubtract = [](auto a, auto b) { return Subtract(a, b); };
constexpr auto kMultiply = [](auto a, auto b) { return Multiply(a, b); };
constexpr auto kMaximum = [](auto a, auto b) { return Maximum(a, b); };
constexpr auto kMinimum = [](auto a, auto b) { return Minimum(a, b); };

void Mean(Call& call) {
  const ElementType type = RequireFloat(call.input()).element_type();
  const size_t count = call.num_inputs();
  if (count == 1) return call.SetOutput(call.input());
  WithComputeType(type, [&]<class T>(T) {
    const auto combine = [=](std::span<T> left, const T* right, size_t index) {
      const T divisor = index + 1 == count ? static_cast<T>(count) : 1;
      for (size_t i = 0; i < left.size(); ++i) left[i] = Add(left[i], right[i]) / divisor;
    };
    call.SetOutput(CombineChunks<T>(call, MatchingInputs(call, kVariadic), type, combine));
  });
}

template <class T>
void RequireDivisible(T a, T b, int64_t smallest) {
  if (b == 0) Undefined("an integer is divided by zero");
  if constexpr (std::is_signed_v<T>) {
    if (b == -1 && a == smallest) Undefined("an integer division overflows");
  }
}

void Div(Call& call) {
  const ElementType type = call.input().element_type();
  WithComputeType(type, [&]<class T>(T) {
    if constexpr (std::is_integral_v<T>) {
      const int64_t smallest = IntegerRange(type).min;
      Zip<T>(call, MatchingInputs(call, 2), type, [=](T a, T b) {
        RequireDivisible(a, b, smallest);
        return a / b;
      });
    } else {
      ArithmeticIn<T>(call, 2, std::divides<T>());
    }
  });
}

template <class T>
void RequireExactInDouble(T value) {
  if (std::cmp_greater(value, kMaxExactInDouble) || std::cmp_less(value, -kMaxExactInDouble)) {
    DeclineDisputed("integers that no double holds");
  }
}

void Mod(Call& call) {
  const ElementType type = call.input().element_type();
  const bool follows_dividend = call.Flag("fmod");
  WithComputeType(type, [&]<class T>(T) {
    if constexpr (std::is_integral_v<T>) {
      const int64_t smallest = IntegerRange(type).min;
      Zip<T>(call, MatchingInputs(call, 2), type, [=](T a, T b) {
        RequireDivisible(a, b, smallest);
        const T rest = a % b;
        if (!follows_dividend) return rest != 0 && (rest > 0) != (b > 0) ? rest + b : rest;
        RequireExactInDouble(a);
        RequireExactInDouble(b);
        return rest;
      });
    } else {
      Require(follows_dividend);
      Zip<T>(call, MatchingInputs(call, 2), type, [](T a, T b) { return std::fmod(a, b); });
    }
  });
}

int64_t IntegerPower(int64_t base, int64_t exponent, IntegerRange range) {
  if (base == 1 || exponent == 0) return 1;
  RequireExactInDouble(exponent);
  if (base == -1) return exponent % 2 == 0 ? 1 : -1;
  if (base == 0 && exponent < 0) Undefined("an integer is divided by zero");
  if (exponent < 0) DeclineDisputed("negative powers of integers");
  if (base == 0) return 0;
  int64_t power = 1;
  for (; exponent > 0; --exponent) {
    if (__builtin_mul_overflow(power, base, &power) || power < range.min || power > range.max) {
      DeclineDisputed("integer results that overflow");
    }
  }
  RequireExactInDouble(power);
  return power;
}

void Pow(Call& call) {
  const Tensor operands[] = {call.input(0), call.input(1)};
  const ElementType type = operands[0].element_type();
  const ElementType exponent = operands[1].element_type();
  if (!IsFloat(type) && !IsSignedInteger(type)) DeclineType();
  if (IsInteger(type) && IsInteger(exponent)) {
    const IntegerRange range(type);
    Zip<int64_t>(call, operands, type, [=](int64_t a, int64_t b) {
      if (b < 0 && exponent == kUInt64) DeclineDisputed("integers that no double holds");
      return IntegerPower(a, b, range);
    });
    return;
  }
  Zip<double>(call, operands, type, [is_integer = IsInteger(type)](double a, double b) {
    const double power = std::pow(a, b);
    if (is_integer && std::isfinite(power) &&
        std::max(std::abs(a), std::abs(power)) >= kMaxExactInDouble) {
      DeclineDisputed("integers that no double holds");
    }
    return power;
  });
}

template <class Comparison>
void Compare(Call& call) {
  const InstructionSet instructions = call.processor().instructions;
  WithComputeType(call.input().element_type(), [&]<class T>(T) {
    const auto combine = [=](std::span<T> left, const T* right, size_t) {
      CompareChunk<Comparison>(left, right, instructions);
    };
    call.SetOutput(CombineChunks<T>(call, MatchingInputs(call, 2), kBool, combine));
  });
}

void Equal(Call& call) {
  if (call.input().element_type() != kString) return Compare<std::equal_to<>>(call);
  const auto a = call.input(0).strings();
  const auto b = call.matching_input(1).strings();
  const Shape shape = BroadcastShapes(call.input(0).shape(), call.input(1).shape());
  Result<int64_t> equal(call, kBool, shape);
  Odometer at(shape, {BroadcastStrides(call.input(0).shape(), shape),
                      BroadcastStrides(call.input(1).shape(), shape)});
  for (int64_t i = 0; !at.done(); at.Next()) {
    call.SpendWork(std::ssize(a[at.offset(0)]));
    equal[i++] = a[at.offset(0)] == b[at.offset(1)] ? 1 : 0;
  }
  call.SetOutput(equal.Finish());
}

// Bools are 0 and 1, so this is their logic too.
template <class Operation>
void Bitwise(Call& call) {
  const ElementType type = call.input().element_type();
  if (!IsInteger(type) && type != kBool) DeclineType();
  Zip<uint64_t>(call, MatchingInputs(call, 2), type, Operation());
}

void Not(Call& call) { Map<uint64_t>(call, kBool, std::logical_not<>()); }
void BitwiseNot(Call& call) { Map<uint64_t>(call, call.input().element_type(), std::bit_not<>()); }

void BitShift(Call& call) {
  const ElementType type = call.input().element_type();
  if (!IsInteger(type) || IsSignedInteger(type)) DeclineType();
  const std::string_view direction = call.String("direction", "");
  Require(direction == "LEFT" || direction == "RIGHT");
  const bool left = direction == "LEFT";
  const uint64_t width = BitWidth(type);
  Zip<uint64_t>(call, MatchingInputs(call, 2), type, [=](uint64_t bits, uint64_t shift) {
    if (shift >= width) Undefined("a shift is as wide as its type");
    return left ? bits << shift : bits >> shift;
  });
}

template <class Function>
void Unary(Call& call, Function function) {
  const ElementType type = call.input().element_type();
  WithComputeType(type, [&]<class T>(T) { Map<T>(call, type, function); });
}

constexpr auto kNegate = []<class T>(T x) {
  return std::is_integral_v<T> ? Subtract<T>(0, x) : -x;
};
constexpr auto kAbsolute = []<class T>(T x) {
  if constexpr (std::is_floating_point_v<T>) return std::abs(x);
  return x > 0 ? x : kNegate(x);
};
constexpr auto kSign = []<class T>(T x) {
  if (IsNaN(x)) DeclineDisputed("the sign of NaN");
  return static_cast<T>(x > 0 ? 1 : x == 0 ? 0 : -1);
};

void PRelu(Call& call) {
  const ElementType type = call.input().element_type();
  Require(BroadcastShapes(call.input(0).shape(), call.input(1).shape()) == call.input(0).shape());
  WithComputeType(type, [&]<class T>(T) {
    Zip<T>(call, MatchingInputs(call, 2), type, [](T x, T slope) {
      if (!std::isfinite(Multiply(x, slope))) DeclineDisputed("how infinities and NaN spread");
      return x > 0 ? x : Multiply(x, slope);
    });
  });
}

template <class T>
T ClipBound(const Call& call, size_t operand, std::string_view attribute, T extreme) {
  T bound = extreme;
  if (call.optional_input(operand) != nullptr) {
    Require(call.input(operand).size() == 1);
    bound = Read<T>(call.matching_input(operand))[0];
  } else if (call.Find(attribute) != nullptr) {
    RequireFloat(call.input());
    bound = static_cast<T>(call.Float(attribute, 0));
  }
  if (IsNaN(bound)) DeclineDisputed("where NaN is in an order");
  return bound;
}

void Clip(Call& call) {
  const ElementType type = call.input().element_type();
  WithComputeType(type, [&]<class T>(T) {
    using Limits = std::numeric_limits<T>;
    const T low = ClipBound(call, 1, "min", Limits::lowest());
    const T high = ClipBound(call, 2, "max", Limits::max());
    Map<T>(call, type, [=](T x) {
      const T clipped = Minimum(Maximum(x, low), high);
      if (std::is_floating_point_v<T> && clipped != x && kAbsolute(clipped) == Limits::max()) {
        DeclineDisputed("clipping infinity with no bound");
      }
      return clipped;
    });
  });
}

constexpr Kernel kArithmeticKernels[] = {
    {"Abs", [](Call& call) { Unary(call, kAbsolute); }},
    {"Add", [](Call& call) { Arithmetic(call, 2, kAdd); }},
    {"And", Bitwise<std::bit_and<>>},
    {"BitShift", BitShift},
    {"BitwiseAnd", Bitwise<std::bit_and<>>},
    {"BitwiseNot", BitwiseNot},
    {"BitwiseOr", Bitwise<std::bit_or<>>},
    {"BitwiseXor", Bitwise<std::bit_xor<>>},
    {"Clip", Clip},
    {"Div", Div},
    {"Equal", Equal},
    {"Greater", Compare<std::greater<>>},
    {"GreaterOrEqual", Compare<std::greater_equal<>>},
    {"Less", Compare<std::less<>>},
    {"LessOrEqual", Compare<std::less_equal<>>},
    {"Max", [](Call& call) { Arithmetic(call, kVariadic, kMaximum); }},
    {"Mean", Mean},
    {"Min", [](Call& call) { Arithmetic(call, kVariadic, kMinimum); }},
    {"Mod", Mod},
    {"Mul", [](Call& call) { Arithmetic(call, 2, kMultiply); }},
    {"Neg", [](Call& call) { Unary(call, kNegate); }},
    {"Not", Not},
    {"Or", Bitwise<std::bit_or<>>},
    {"PRelu", PRelu},
    {"Pow", Pow},
    {"Relu", [](Call& call) { Unary(call, []<class T>(T x) { return Maximum<T>(x, 0); }); }},
    {"Sign", [](Call& call) { Unary(call, kSign); }},
    {"Sub", [](Call& call) { Arithmetic(call, 2, kSubtract); }},
    {"Sum", [](Call& call) { Arithmetic(call, kVariadic, kAdd); }},
    {"Xor", Bitwise<std::bit_xor<>>},
};

}  // namespace

Kernels ArithmeticKernels() { return kArithmeticKernels; }

}  // namespace tenon::onnx::kernels

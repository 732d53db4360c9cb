// Operators whose result has the shape of an operand, or of all operands broadcast together.

#include <absl/strings/str_cat.h>

#include <cmath>

#include "lib/onnx/shapes/helpers.h"
#include "lib/onnx/shapes/wrapping.h"
#include "tenon/onnx/op_names.h"

namespace tenon::onnx::shapes {
namespace {

using enum ElementType;

void SetLikeInput(Inference& inference, size_t output, ElementType element) {
  const Type data = inference.input(0);
  if (!data.is_tensor()) return SetUnranked(inference, output, element);
  inference.SetOutput(output,
                      data.element_type() == element ? data : data.WithElementType(element));
}

void SameType(const Node&, Inference& inference) {
  SetLikeInput(inference, 0, inference.input(0).element_type());
}

void Identity(const Node&, Inference& inference) {
  inference.SetOutput(0, inference.input(0));
  ForwardContents(inference);
}

void Predicate(const Node&, Inference& inference) { SetLikeInput(inference, 0, kBool); }

// The default axis is not checked: it is valid for every operand that runtimes accept.
void AlongAxis(const Node& node, Inference& inference) {
  const Type data = inference.input(0);
  if (node.FindAttribute("axis") != nullptr && data.has_rank() && Since(node, 11) &&
      !CheckAxis(node, inference, node.IntOr("axis", 0), data.rank())) {
    return;
  }
  SameType(node, inference);
}

void WithDtype(const Node& node, Inference& inference) {
  SetLikeInput(inference, 0, TypeAttribute(node, "dtype", inference.input(0).element_type()));
}

// Integer contents.

// 1 if `dim` is never negative, -1 if it is never positive, otherwise 0.
int SignOf(const Inference& inference, Dim dim) {
  if (IsAtMost(inference, 0, dim)) return 1;
  return IsAtMost(inference, dim, 0) ? -1 : 0;
}

Dim Sum(const Inference&, Dim a, Dim b) { return a + b; }
Dim Difference(const Inference&, Dim a, Dim b) { return a - b; }
Dim Times(const Inference&, Dim a, Dim b) { return a * b; }

// Rounds toward zero.
Dim Quotient(const Inference& inference, Dim a, Dim b) {
  if (a.is_unknown() || b.is_unknown() || b == 0) return {};
  if (const std::optional<Dim> exact = ExactDiv(a, b)) return *exact;
  const int sign_a = SignOf(inference, a);
  const int sign_b = SignOf(inference, b);
  if (sign_b == 0) return {};
  if (sign_a == 0) {
    return (FloorDiv(Max(a, 0), b * sign_b) - FloorDiv(Max(-a, 0), b * sign_b)) * sign_b;
  }
  return FloorDiv(a * sign_a, b * sign_b) * (sign_a * sign_b);
}

Dim FlooredRemainder(const Inference&, Dim a, Dim b) { return Mod(a, b); }
Dim TruncatedRemainder(const Inference& inference, Dim a, Dim b) {
  return a - Quotient(inference, a, b) * b;
}

Dim IsLessOrEqual(const Inference& inference, Dim a, Dim b) {
  if (IsAtMost(inference, a, b)) return 1;
  return IsAtMost(inference, b + 1, a) ? Dim(0) : Dim();
}
Dim IsGreaterOrEqual(const Inference& inference, Dim a, Dim b) {
  return IsLessOrEqual(inference, b, a);
}
Dim IsGreater(const Inference& inference, Dim a, Dim b) {
  return 1 - IsLessOrEqual(inference, a, b);
}
Dim IsLess(const Inference& inference, Dim a, Dim b) { return IsGreater(inference, b, a); }
Dim IsEqual(const Inference& inference, Dim a, Dim b) {
  if (a.is_unknown() || b.is_unknown()) return {};
  if (a == b) return 1;
  const bool differ =
      ProvablyDifferent(a, b) || inference.IsPositive(a - b) || inference.IsPositive(b - a);
  return differ ? Dim(0) : Dim();
}

Dim Both(const Inference&, Dim a, Dim b) { return a == 0 || b == 0 ? Dim(0) : a * b; }
Dim Either(const Inference&, Dim a, Dim b) { return a == 1 || b == 1 ? Dim(1) : Max(a, b); }
Dim Differ(const Inference& inference, Dim a, Dim b) { return 1 - IsEqual(inference, a, b); }

Dim Negated(const Inference&, Dim a) { return -a; }
Dim Inverted(const Inference&, Dim a) { return 1 - a; }
Dim Rectified(const Inference& inference, Dim a) { return Larger(inference, a, 0); }
Dim Magnitude(const Inference& inference, Dim a) { return Larger(inference, a, -a); }

template <class Function>
void MapContents(Inference& inference, ElementType result, const Function& function) {
  if (!TracksContents(inference) || !(IsInteger(result) || result == kBool)) return;
  std::optional<Contents> contents = inference.contents(0);
  if (!contents) return;
  for (Dim& element : *contents) element = function(element);
  inference.SetContents(0, *std::move(contents));
}

template <Dim (*kFunction)(const Inference&, Dim)>
void Unary(const Node& node, Inference& inference) {
  SameType(node, inference);
  const ElementType type = inference.input(0).element_type();
  MapContents(inference, type,
              [&](Dim element) { return Fit(kFunction(inference, element), type, {element}); });
}

void Clip(const Node& node, Inference& inference) {
  SameType(node, inference);
  MapContents(inference, inference.input(0).element_type(), [&](Dim element) {
    if (node.optional_input(1) != nullptr) {
      element = Larger(inference, element, ScalarOperand(inference, 1));
    }
    if (node.optional_input(2) == nullptr) return element;
    return Smaller(inference, element, ScalarOperand(inference, 2));
  });
}

// PyTorch writes the start and step of a Range as floats, and casts them.
void CastWholeNumber(Inference& inference, ElementType to) {
  const Tensor* tensor = inference.wants_contents() ? inference.constant(0) : nullptr;
  if (tensor == nullptr || tensor->size() != 1 || !IsFloat(tensor->element_type())) return;
  const double value = tensor->DoubleAt(0);
  if (std::abs(value) < 0x1p31 && value == std::trunc(value)) {
    inference.SetContents(0, {Fit(static_cast<int64_t>(value), to)});
  }
}

void CastTo(const Node& node, Inference& inference, ElementType to) {
  SetLikeInput(inference, 0, to);
  if (IsInteger(to)) CastWholeNumber(inference, to);
  // Whatever its expression, the size of an axis is within the limits.
  const bool holds_sizes = to == kInt32 && node.input().ProducedBy(kShape) != nullptr;
  MapContents(inference, to, [&](Dim element) {
    if (to == kBool) return Differ(inference, element, 0);
    return holds_sizes && element.is_symbolic() ? element : Fit(element, to);
  });
}

void Cast(const Node& node, Inference& inference) {
  CastTo(node, inference, TypeAttribute(node, "to", kUnknown));
}

void CastLike(const Node& node, Inference& inference) {
  CastTo(node, inference, inference.input(1).element_type());
}

void BitCast(const Node& node, Inference& inference) {
  SetLikeInput(inference, 0, TypeAttribute(node, "to", kUnknown));
}

// Broadcasting.

// Whether broadcasting `small` against `large` plainly gives `large`.
bool Absorbs(Type large, Type small) {
  if (!large.has_rank() || !small.has_rank() || large.rank() < small.rank()) return false;
  const std::span<const Dim> own = small.dims();
  const std::span<const Dim> tail = large.dims().last(own.size());
  for (size_t i = 0; i < own.size(); ++i) {
    if (own[i] != 1 && !own[i].IsSameAs(tail[i])) return false;
  }
  return true;
}

void ReportClash(const Node& node, Inference& inference, size_t operand, int64_t axis) {
  const Type odd = inference.input(operand);
  size_t other = 0;
  const auto clashes = [&](Dim dim) { return dim != 1 && Conflict(dim, DimOrUnknown(odd, axis)); };
  while (other + 1 < operand && !clashes(DimOrUnknown(inference.input(other), axis))) ++other;
  const Type first = inference.input(other);
  inference
      .Fail(absl::StrCat(node.name().name(), " cannot broadcast ", ToString(first), " with ",
                         ToString(odd), ": sizes ", ToString(DimOrUnknown(first, axis)), " and ",
                         ToString(DimOrUnknown(odd, axis)), " differ"))
      .About(node.input(operand))
      .About(node.input(other));
}

void BroadcastAll(const Node& node, Inference& inference, ElementType element) {
  if (node.num_inputs() == 2) {
    const Type a = inference.input(0);
    const Type b = inference.input(1);
    if (a == b || Absorbs(a, b)) return SetLikeInput(inference, 0, element);
    if (b.element_type() == element && Absorbs(b, a)) return inference.SetOutput(0, b);
  }
  Dims dims;
  bool has_rank = true;
  const Type first = inference.input(0);
  bool are_alike = SameShape(first, first);
  for (size_t i = 0; i < node.num_inputs(); ++i) {
    const Type type = inference.input(i);
    are_alike &= type == first;
    if (i > 0 && are_alike) continue;
    if (!type.has_rank()) {
      has_rank = false;
    } else if (const std::optional<int64_t> axis = BroadcastInto(dims, type.dims())) {
      return ReportClash(node, inference, i, *axis);
    }
  }
  if (!has_rank) return SetUnranked(inference, 0, element);
  SetTensor(inference, 0, element, dims);
}

ElementType CommonElementType(const Node& node, const Inference& inference, size_t first) {
  for (size_t i = first; i < node.num_inputs(); ++i) {
    const ElementType element = inference.input(i).element_type();
    if (element != kUnknown) return element;
  }
  return kUnknown;
}

std::optional<Ints> ShapeForContents(const Inference& inference) {
  if (!TracksContents(inference) || inference.failed()) return std::nullopt;
  const Type result = inference.result(0);
  if (!IsInteger(result.element_type()) && result.element_type() != kBool) return std::nullopt;
  return result.has_rank() ? SmallShape(result.dims()) : std::nullopt;
}

using Combine = Dim (*)(const Inference&, Dim, Dim);

void CombineContents(const Node& node, Inference& inference, Combine combine) {
  const std::optional<Ints> shape = ShapeForContents(inference);
  std::optional<Contents> result = shape ? BroadcastContents(inference, 0, *shape) : std::nullopt;
  if (!result) return;
  const ElementType element = inference.result(0).element_type();
  for (size_t operand = 1; operand < node.num_inputs(); ++operand) {
    const std::optional<Contents> next = BroadcastContents(inference, operand, *shape);
    if (!next) return;
    for (size_t i = 0; i < result->size(); ++i) {
      Dim& own = (*result)[i];
      const Dim value = combine(inference, own, (*next)[i]);
      own = element == kBool ? Fit(value, kBool) : Fit(value, element, {own, (*next)[i]});
    }
  }
  inference.SetContents(0, *std::move(result));
}

void Broadcasting(const Node& node, Inference& inference) {
  BroadcastAll(node, inference, CommonElementType(node, inference, 0));
}

template <Combine kCombine>
void Arithmetic(const Node& node, Inference& inference) {
  Broadcasting(node, inference);
  CombineContents(node, inference, kCombine);
}

template <Combine kCombine>
void Comparison(const Node& node, Inference& inference) {
  BroadcastAll(node, inference, kBool);
  CombineContents(node, inference, kCombine);
}

void Remainder(const Node& node, Inference& inference) {
  Broadcasting(node, inference);
  CombineContents(node, inference,
                  node.IntOr("fmod", 0) != 0 ? TruncatedRemainder : FlooredRemainder);
}

void Pow(const Node& node, Inference& inference) {
  BroadcastAll(node, inference, inference.input(0).element_type());
}

// By the standard the slope broadcasts to the data. ONNX Runtime also stretches the data.
void PRelu(const Node&, Inference& inference) {
  const Type data = inference.input(0);
  const Type slope = inference.input(1);
  if (!data.has_rank() || !slope.has_rank() || slope.rank() > data.rank()) {
    return SetUnranked(inference, 0, data.element_type());
  }
  Dims dims = DimsOf(data);
  for (int64_t back = 1; back <= slope.rank(); ++back) {
    Dim& size = dims[dims.size() - back];
    const Dim other = slope.dim(slope.rank() - back);
    if (other == 1 || ProvablyDifferent(size, 1)) continue;
    size = size == 1 ? Dim() : other.is_number() ? other : Broadcast(size, other);
  }
  SetTensor(inference, 0, data.element_type(), dims);
}

void Where(const Node& node, Inference& inference) {
  BroadcastAll(node, inference, CommonElementType(node, inference, 1));
  const std::optional<Ints> shape = ShapeForContents(inference);
  if (!shape) return;
  const std::optional<Contents> condition = BroadcastContents(inference, 0, *shape);
  std::optional<Contents> chosen = BroadcastContents(inference, 1, *shape);
  const std::optional<Contents> otherwise = BroadcastContents(inference, 2, *shape);
  if (!condition || !chosen || !otherwise) return;
  for (size_t i = 0; i < chosen->size(); ++i) {
    Dim& element = (*chosen)[i];
    if ((*condition)[i] == 1 || element == (*otherwise)[i]) continue;
    element = (*condition)[i] == 0 ? (*otherwise)[i] : Dim();
  }
  inference.SetContents(0, *std::move(chosen));
}

// Normalization and quantization.

void Dropout(const Node& node, Inference& inference) {
  SameType(node, inference);
  if (node.num_outputs() < 2) return;
  SetLikeInput(inference, 1, Since(node, 10) ? kBool : inference.input(0).element_type());
}

void PerChannel(const Node& node, Inference& inference) {
  const Dim channels = DimOrUnknown(inference.input(0), 1);
  for (size_t i = 1; i < node.num_inputs(); ++i) {
    const Type parameter = inference.input(i);
    if (!parameter.has_rank() || parameter.rank() != 1) continue;
    if (!Conflict(channels, parameter.dim(0))) continue;
    inference
        .Fail(absl::StrCat(node.name().name(), "'s data has ", ToString(channels),
                           " channels, but its input ", i, " has ", ToString(parameter.dim(0))))
        .About(node.input(i))
        .About(node.input());
    return;
  }
  SameType(node, inference);
  for (size_t i = 1; i < node.num_outputs(); ++i) inference.SetOutput(i, inference.input(3));
}

void LayerNormalization(const Node& node, Inference& inference) {
  SameType(node, inference);
  const Type data = inference.input(0);
  const ElementType stash = TypeAttribute(node, "stash_type", kFloat32);
  if (!data.has_rank()) {
    for (size_t i = 1; i < node.num_outputs(); ++i) SetUnranked(inference, i, stash);
    return;
  }
  const std::optional<int64_t> axis =
      CheckAxis(node, inference, node.IntOr("axis", -1), data.rank());
  if (!axis) return;
  for (size_t i = 1; i < node.num_outputs(); ++i) {
    Dims dims = DimsOf(data);
    std::fill(dims.begin() + *axis, dims.end(), Dim(1));
    SetTensor(inference, i, stash, dims);
  }
}

void TypedByScale(const Node&, Inference& inference) {
  SetLikeInput(inference, 0, inference.input(1).element_type());
}

void QuantizeLinear(const Node& node, Inference& inference) {
  SetLikeInput(inference, 0,
               node.optional_input(2) != nullptr ? inference.input(2).element_type()
                                                 : TypeAttribute(node, "output_dtype", kUInt8));
}

void DequantizeLinear(const Node& node, Inference& inference) {
  SetLikeInput(inference, 0,
               TypeAttribute(node, "output_dtype", inference.input(1).element_type()));
}

void DynamicQuantizeLinear(const Node&, Inference& inference) {
  SetLikeInput(inference, 0, kUInt8);
  SetTensor(inference, 1, kFloat32, {});
  SetTensor(inference, 2, kUInt8, {});
}

// clang-format off
constexpr ShapeRule kElementwiseRules[] = {
    {"Acos", SameType}, {"Acosh", SameType}, {"Asin", SameType}, {"Asinh", SameType},
    {"Atan", SameType}, {"Atanh", SameType}, {"BitwiseNot", SameType}, {"Ceil", SameType},
    {"Celu", SameType}, {"Cos", SameType}, {"Cosh", SameType}, {"CumProd", SameType},
    {"CumSum", SameType}, {"Elu", SameType}, {"Erf", SameType}, {"Exp", SameType},
    {"Floor", SameType}, {"Gelu", SameType}, {"GroupNormalization", SameType},
    {"HardSigmoid", SameType}, {"HardSwish", SameType}, {"LRN", SameType}, {"LeakyRelu", SameType},
    {"Log", SameType}, {"MeanVarianceNormalization", SameType}, {"Mish", SameType},
    {"Reciprocal", SameType}, {"ReverseSequence", SameType},
    {"RotaryEmbedding", SameType}, {"Round", SameType}, {"ScatterND", SameType}, {"Selu", SameType},
    {"Shrink", SameType}, {"Sigmoid", SameType}, {"Sign", SameType}, {"Sin", SameType},
    {"Sinh", SameType}, {"Softplus", SameType}, {"Softsign", SameType}, {"Sqrt", SameType},
    {"Swish", SameType}, {"Tan", SameType}, {"Tanh", SameType}, {"TensorScatter", SameType},
    {"ThresholdedRelu", SameType}, {"Trilu", SameType},

    {"Hardmax", AlongAxis}, {"LogSoftmax", AlongAxis}, {"LpNormalization", AlongAxis},
    {"Scatter", AlongAxis}, {"ScatterElements", AlongAxis}, {"Softmax", AlongAxis},

    {"Bernoulli", WithDtype}, {"EyeLike", WithDtype}, {"RandomNormalLike", WithDtype},
    {"RandomUniformLike", WithDtype}, {"IsInf", Predicate}, {"IsNaN", Predicate},

    {"Identity", Identity}, {"Cast", Cast}, {"CastLike", CastLike}, {"Clip", Clip},
    {"Abs", Unary<Magnitude>}, {"Neg", Unary<Negated>}, {"Not", Unary<Inverted>},
    {"Relu", Unary<Rectified>}, {"BitCast", BitCast},

    {"Add", Arithmetic<Sum>}, {"Sum", Arithmetic<Sum>}, {"Sub", Arithmetic<Difference>},
    {"Mul", Arithmetic<Times>}, {"Div", Arithmetic<Quotient>}, {"Min", Arithmetic<Smaller>},
    {"Max", Arithmetic<Larger>}, {"Mod", Remainder}, {"Pow", Pow}, {"Where", Where},
    {"BitShift", Broadcasting}, {"BitwiseAnd", Broadcasting}, {"BitwiseOr", Broadcasting},
    {"BitwiseXor", Broadcasting}, {"Mean", Broadcasting}, {"PRelu", PRelu},

    {"Equal", Comparison<IsEqual>}, {"Less", Comparison<IsLess>},
    {"LessOrEqual", Comparison<IsLessOrEqual>}, {"Greater", Comparison<IsGreater>},
    {"GreaterOrEqual", Comparison<IsGreaterOrEqual>}, {"And", Comparison<Both>},
    {"Or", Comparison<Either>}, {"Xor", Comparison<Differ>},

    {"Dropout", Dropout}, {"BatchNormalization", PerChannel}, {"InstanceNormalization", PerChannel},
    {"LayerNormalization", LayerNormalization}, {"RMSNormalization", TypedByScale},
    {"QuantizeLinear", QuantizeLinear}, {"DequantizeLinear", DequantizeLinear},
    {"DynamicQuantizeLinear", DynamicQuantizeLinear},
};
// clang-format on

}  // namespace

std::span<const ShapeRule> ElementwiseRules() { return kElementwiseRules; }

}  // namespace tenon::onnx::shapes

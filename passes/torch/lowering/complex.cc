#include "passes/torch/lowering/complex.h"

#include <algorithm>
#include <cstring>
#include <numbers>

namespace tenon::torch {

using namespace onnx;
using enum ElementType;

namespace {

// The annotation of a kFromParts that stands for a Python number.
constexpr std::string_view kIsComplexNumber = "torch.number";

Tensor PartOfConstant(const Tensor& whole, size_t part) {
  const ElementType type = PartType(whole.element_type());
  const auto width = static_cast<size_t>(BitWidth(type) / 8);
  const std::span<const std::byte> pairs = whole.bytes();
  auto [tensor, bytes] = Tensor::Allocate(type, whole.shape());
  for (size_t at = 0; at < bytes.size(); at += width) {
    std::memcpy(&bytes[at], &pairs[2 * at + part * width], width);
  }
  return tensor;
}

// Lowers a node that is only there meanwhile, and erases it.
Expr LowerStandIn(const Call& c, Node& node, const Signature* overload) {
  const Lowerings& lowerings = Lowerings::Of(c.builder().context().registry());
  const Lowering* lowering = overload != nullptr ? lowerings.Find(*overload) : nullptr;
  Require(lowering != nullptr, "it is not supported for complex numbers");
  Builder builder = Builder::Before(node);
  Call call(node, *overload, builder, c.facts());
  const Exprs results = (*lowering)(call);
  Require(!results.empty() && results[0].value() != nullptr, "its lowering gives no result");
  while (node.has_uses()) node.output().uses().begin()->user().Erase();
  node.Erase();
  return {c.builder(), *results[0].value()};
}

}  // namespace

bool HoldsComplex(const Value& value) {
  if (const Node* list = value.ProducedBy(kListConstruct)) {
    return std::ranges::any_of(list->inputs(),
                               [](const Value* item) { return HoldsComplex(*item); });
  }
  const Type type = IsList(value.type()) ? value.type().part(0) : value.type();
  return type.is_tensor() && IsComplex(type.element_type());
}

ElementType PartType(ElementType type) {
  return type == kComplex64 ? kFloat32 : type == kComplex128 ? kFloat64 : type;
}

Expr Complex::ImOrZeros() const {
  if (im) return im;
  return re.is_scalar() ? re.Like(0) : re.Like(0).Fill(re.ShapeOf()).Known(re.type());
}

Complex operator*(const Complex& a, const Complex& b) {
  if (!b.im) return a.Map([&](const Expr& part) { return part * b.re; });
  if (!a.im) return b * a;
  return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
}

Complex PartsOf(Builder& builder, Value& value) {
  Require(!IsList(value.type()), "the length of a complex list must be known before run time");
  if (!HoldsComplex(value)) return {ToOnnx(builder, value), {}};
  if (const Node* parts = value.ProducedBy(kFromParts)) {
    const Complex z{{builder, parts->input(0)}, {builder, parts->input(1)}};
    if (!value.type().has_rank()) return z;
    return z.Map([&](const Expr& part) { return part.KnownRank(value.type().rank()); });
  }
  const Tensor* constant = value.constant_tensor();
  // Then it is the result of a node that was refused.
  if (constant == nullptr) Refuse("");
  const auto part = [&](size_t index, std::string_view suffix) {
    Value& made = *builder.Constant(PartOfConstant(*constant, index));
    if (!value.name().empty()) made.SetName(absl::StrCat(value.name(), suffix));
    return Expr(builder, made);
  };
  return {part(0, ".real"), part(1, ".imag")};
}

Expr FromParts(const Complex& z) {
  const ElementType part = z.re.element();
  Require(part == kFloat32 || part == kFloat64, "complex numbers need float32 or float64");
  const Type type = z.re.type().WithElementType(part == kFloat32 ? kComplex64 : kComplex128);
  const Expr im = z.ImOrZeros().Cast(part);
  return {z.re.builder(), Make(z.re.builder(), kFromParts, {z.re.value(), im.value()}, type)};
}

Expr ArithmeticResult(const Call& c, const Complex& z) {
  const Expr result = FromParts(z);
  if (std::ranges::all_of(c.node().inputs(), [](const Value* x) { return IsPythonNumber(*x); })) {
    result.value()->producer()->Annotate(kIsComplexNumber, true);
  }
  return result;
}

bool IsPythonNumber(const Value& value) {
  if (const Node* parts = value.ProducedBy(kFromParts)) {
    return parts->annotations().Find(kIsComplexNumber) != nullptr;
  }
  return !value.type().is_tensor() || IsTracedNumber(value);
}

Expr Interleaved(const Complex& z) {
  return Concat({z.re.Unsqueeze({-1}), z.ImOrZeros().Unsqueeze({-1})}, -1);
}

Complex Deinterleaved(const Expr& pairs) { return {pairs.Select(-1, 0), pairs.Select(-1, 1)}; }

bool TouchesComplex(const Node& node, const Signature& overload) {
  const std::optional<size_t> position = overload.Position("dtype");
  const Value* dtype = position ? node.optional_input(*position) : nullptr;
  if (dtype != nullptr && IsComplex(DtypeOfNumber(ConstantInt(*dtype).value_or(-1)))) return true;
  for (const Value& output : node.outputs()) {
    if (HoldsComplex(output)) return true;
  }
  return std::ranges::any_of(node.inputs(), [](const Value* x) { return HoldsComplex(*x); });
}

void AddComplexLowerings(Lowerings& real, Lowerings& complex) {
  for (const auto add : {AddComplexParts, AddFourier, AddSpectrograms}) {
    add(real);
    add(complex);
  }
  real.Add("torch::WithReal(Tensor self, Tensor real) -> Tensor",
           [](Call& c) { return c["real"]; });
  AddComplexArithmetic(complex);
  AddComplexLinear(complex);
}

Expr LowerAgain(const Call& c, const std::vector<Value*>& operands, Type result) {
  Node& node = c.builder().Create(c.node().name(), operands, {}, result);
  if (const std::optional<int64_t> count = UnpackedLength(c); count && IsList(result)) {
    c.builder().Create(kListUnpack, {node.output()}, {}, std::vector(*count, result.part(0)));
  }
  return LowerStandIn(c, node, &c.signature());
}

Expr LowerAs(const Call& c, const OpName& op, const std::vector<Value*>& operands) {
  Node& node = c.builder().Create(op, operands, {}, c.builder().context().TensorType(kUnknown));
  return LowerStandIn(c, node, Signatures::Of(node).Resolve(node));
}

Expr CosineOf(const Expr& angle) {
  return angle.element() == kFloat64 ? (angle + std::numbers::pi / 2).Op(kSin) : angle.Op(kCos);
}

}  // namespace tenon::torch

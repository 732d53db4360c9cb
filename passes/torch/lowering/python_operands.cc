#include "passes/torch/lowering/python_operands.h"

#include <algorithm>

#include "passes/torch/lowering/complex.h"
#include "passes/torch/lowering/quantization_grid.h"

namespace tenon::torch {

using enum ElementType;

namespace {

constexpr int64_t kMaxListLength = 64;

// In the order of c10::ScalarType.
constexpr ElementType kDtypes[] = {kUInt8,   kInt8,    kInt16,   kInt32,     kInt64,      kFloat16,
                                   kFloat32, kFloat64, kUnknown, kComplex64, kComplex128, kBool,
                                   kUnknown, kUnknown, kUnknown, kBFloat16};

Type TypeOfNumber(Context& context, ElementType element) {
  constexpr TypeKind kKinds[] = {TypeKind::kBool, TypeKind::kInt, TypeKind::kFloat};
  return context.SimpleType(kKinds[Category(element)]);
}

Tensor ToTensor(const Attribute& constant) {
  switch (constant.kind()) {
    case AttributeKind::kTensor:
      return constant.AsTensor();
    case AttributeKind::kBool:
      return Tensor::Scalar(constant.AsBool());
    case AttributeKind::kInt:
      return Tensor::Scalar(constant.AsInt());
    case AttributeKind::kFloat:
      return Tensor::Scalar(constant.AsFloat());
    default:
      Refuse(constant.kind() == AttributeKind::kNone ? "an operand that it needs is None"
                                                     : "ONNX cannot compute with strings");
  }
}

Expr BuildList(Builder& builder, const Node& list) {
  const Type item_type = list.output().type().part(0);
  Require(!HoldsComplex(list.output()),
          "the length of a complex list must be known before run time");
  Exprs items;
  for (Value* item : list.inputs()) items.push_back(ToOnnx(builder, *item));
  if (IsNumber(item_type)) {
    ElementType element = ElementTypeOfNumber(item_type);
    if (items.empty()) return {builder, *builder.Constant(Tensor::FromInts(element, {0}, {}))};
    for (const Expr& item : items) element = PromoteTypes(element, item.element());
    for (Expr& item : items) item = item.Cast(element).Single();
    return Concat(items);
  }
  Require(item_type.is_tensor(), "a list of unknown length must hold numbers or tensors");
  if (!items.empty()) return Emit(builder, onnx::kSequenceConstruct, items, {}, 1)[0];
  const ElementType element =
      item_type.element_type() == kUnknown ? kFloat32 : item_type.element_type();
  return Emit(builder, onnx::kSequenceEmpty, {}, {{"dtype", static_cast<int64_t>(element)}}, 1)[0];
}

}  // namespace

int Category(ElementType type) { return IsFloat(type) ? 2 : IsInteger(type) ? 1 : 0; }

ElementType ElementTypeOfNumber(Type number) {
  return number.kind() == TypeKind::kBool    ? kBool
         : number.kind() == TypeKind::kFloat ? kFloat64
                                             : kInt64;
}

ElementType PromoteTypes(ElementType a, ElementType b) {
  if (a == b || a == kUnknown || b == kUnknown) return a == kUnknown ? b : a;
  if (Category(a) != Category(b)) return Category(a) > Category(b) ? a : b;
  if (BitWidth(a) != BitWidth(b)) return BitWidth(a) > BitWidth(b) ? a : b;
  return IsFloat(a) ? kFloat32 : kInt16;
}

int64_t DtypeNumber(ElementType type) { return std::ranges::find(kDtypes, type) - kDtypes; }

ElementType DtypeOfNumber(int64_t number) {
  return number >= 0 && number < std::ssize(kDtypes) ? kDtypes[number] : kUnknown;
}

Expr ToOnnx(Builder& builder, Value& value) {
  if (const Node* wrap = value.ProducedBy(kWrap)) return {builder, wrap->input()};
  if (const Node* list = value.ProducedBy(kListConstruct)) return BuildList(builder, *list);
  if (value.ProducedBy(kConstant) != nullptr) {
    Value& constant = *builder.Constant(ToTensor(*value.constant()));
    if (value.type().is_tensor()) constant.SetName(value.name());
    return {builder, constant};
  }
  Require(value.ProducedBy(kMaybe) == nullptr,
          "whether an operand is None is known only at run time");
  Require(value.ProducedBy(kQuantizedTensor) == nullptr,
          "a quantized tensor must be dequantized first");
  // The output of a node that was refused will do, if tracing typed it: more may be wrong after it.
  if (!value.type().is_tensor() || value.type().element_type() == kUnknown) Refuse("");
  return {builder, value};
}

Expr ToOnnxPort(Builder& builder, Value& value) {
  const bool is_complex = value.type().is_tensor() && HoldsComplex(value);
  return is_complex ? Interleaved(PartsOf(builder, value)) : ToOnnx(builder, value);
}

Value& FromOnnx(const Expr& value, Type python_type) {
  Builder& builder = value.builder();
  Context& context = builder.context();
  if (IsNumber(python_type)) {
    if (python_type.kind() == TypeKind::kNumber)
      python_type = TypeOfNumber(context, value.element());
    const Expr scalar = value.Scalar().Cast(ElementTypeOfNumber(python_type));
    if (!scalar.number()) return Make(builder, kWrap, {scalar.value()}, python_type);
    if (scalar.is_float()) return MakeConstant(builder, *scalar.number());
    return MakeConstant(builder,
                        scalar.is_bool() ? Attribute(scalar.integer() != 0) : *scalar.integer());
  }
  if (python_type.is_tensor() && IsComplex(python_type.element_type()) && value.is_float()) {
    return *FromParts(Deinterleaved(value)).value();
  }
  if (!torch::IsList(python_type)) return *value.value();
  if (!value.type().is_tensor()) {
    return Make(builder, kWrap, {value.value()},
                Meet(value.type(), python_type).value_or(value.type()));
  }
  Require(IsNumber(python_type.part(0)), "a list of unknown length must hold numbers or tensors");
  const Expr numbers = value.Cast(ElementTypeOfNumber(python_type.part(0)));
  if (!ProvablyLessEqual(numbers.dim(0), kMaxListLength) || !numbers.dim(0).is_number()) {
    return Make(builder, kWrap, {numbers.value()}, python_type);
  }
  std::vector<Value*> items(numbers.static_size(0));
  for (int64_t i = 0; i < std::ssize(items); ++i) {
    items[i] = &FromOnnx(numbers.Select(0, i), python_type.part(0));
  }
  return MakeContainer(builder, kListConstruct, items, python_type);
}

bool IsTracedNumber(const Value& value) {
  const Tensor* tensor = value.ProducedBy(kConstant) != nullptr ? value.constant_tensor() : nullptr;
  if (tensor == nullptr || tensor->rank() != 0 || tensor->owner() != nullptr) return false;
  const ElementType type = tensor->element_type();
  return type == kFloat64 || type == kInt64 || type == kBool || type == kComplex128;
}

}  // namespace tenon::torch

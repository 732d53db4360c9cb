#include <algorithm>
#include <cmath>
#include <compare>

#include "passes/torch/containers/python.h"

namespace tenon::torch {
namespace {

using Kind = AttributeKind;

bool IsNumeric(const Attribute& value) {
  return value.kind() == Kind::kBool || value.kind() == Kind::kInt || value.kind() == Kind::kFloat;
}
int64_t ToInt(const Attribute& value) {
  return value.kind() == Kind::kBool ? static_cast<int64_t>(value.AsBool()) : value.AsInt();
}
double ToFloat(const Attribute& value) {
  return value.kind() == Kind::kFloat ? value.AsFloat() : static_cast<double>(ToInt(value));
}
Attribute WholeOrNull(double value) {
  return std::abs(value) < 0x1p63 ? Attribute(static_cast<int64_t>(value)) : Attribute();
}
Attribute NumberOrNull(Dim value) {
  return value.is_number() ? Attribute(value.number()) : Attribute();
}

Attribute Compare(std::string_view op, std::partial_ordering order) {
  if (op == "eq" || op == "ne") return std::is_eq(order) == (op == "eq");
  if (op == "lt") return std::is_lt(order);
  if (op == "le") return std::is_lteq(order);
  if (op == "gt") return std::is_gt(order);
  if (op == "ge") return std::is_gteq(order);
  return {};
}

Attribute EvaluateUnary(std::string_view op, const Attribute& a) {
  if (a.kind() == Kind::kString) {
    if (op == "len") return a.AsString().size();
    if (op == "Float" && (a.AsString() == "inf" || a.AsString() == "-inf")) {
      return a.AsString() == "inf" ? HUGE_VAL : -HUGE_VAL;
    }
    return op == "str" || op == "device" || op == "type" || op == "name" ? a : Attribute();
  }
  if (!IsNumeric(a)) return {};
  const bool is_float = a.kind() == Kind::kFloat;
  if (op == "Bool" || op == "__not__") return (ToFloat(a) != 0) == (op == "Bool");
  if (op == "Float") return ToFloat(a);
  if (op == "sqrt") return std::sqrt(ToFloat(a));
  if (op == "neg") return is_float ? Attribute(-a.AsFloat()) : NumberOrNull(-Dim(ToInt(a)));
  if (op != "Int" && op != "floor" && op != "ceil") return {};
  if (!is_float) return ToInt(a);
  const double x = a.AsFloat();
  return WholeOrNull(op == "Int" ? std::trunc(x) : op == "floor" ? std::floor(x) : std::ceil(x));
}

// Dim's arithmetic rounds as Python's does, and gives unknown on overflow and division by zero.
Attribute EvaluateInts(std::string_view op, int64_t a, int64_t b) {
  if (op == "add") return NumberOrNull(Dim(a) + b);
  if (op == "sub") return NumberOrNull(Dim(a) - b);
  if (op == "mul") return NumberOrNull(Dim(a) * b);
  if (op == "floordiv") return NumberOrNull(FloorDiv(a, b));
  if (op == "remainder") return NumberOrNull(Mod(a, b));
  if (op == "max") return std::max(a, b);
  if (op == "min") return std::min(a, b);
  return Compare(op, a <=> b);
}

Attribute EvaluateBinary(std::string_view op, const Attribute& a, const Attribute& b) {
  if (a.kind() == Kind::kString && b.kind() == Kind::kString) {
    if (op == "add") return a.AsString() + b.AsString();
    return Compare(op, a.AsString() <=> b.AsString());
  }
  if (!IsNumeric(a) || !IsNumeric(b)) return {};
  if (a.kind() == Kind::kBool && b.kind() == Kind::kBool) {
    if (op == "__and__") return a.AsBool() && b.AsBool();
    if (op == "__or__") return a.AsBool() || b.AsBool();
    if (op == "__is__" || op == "__isnot__") return (a == b) == (op == "__is__");
  }
  const double x = ToFloat(a);
  const double y = ToFloat(b);
  if (op == "div") return y != 0 ? Attribute(x / y) : Attribute();
  if (op == "pow") return std::pow(x, y);
  if (a.kind() != Kind::kFloat && b.kind() != Kind::kFloat) {
    return EvaluateInts(op, ToInt(a), ToInt(b));
  }
  if (op == "add") return x + y;
  if (op == "sub") return x - y;
  if (op == "mul") return x * y;
  return Compare(op, x <=> y);
}

Attribute EvaluateRange(std::string_view op, Dim a, Dim b, Dim c) {
  if (op == "__range_length") return NumberOrNull(Max(CeilDiv(b - a, c), 0));
  return op == "__derive_index" ? NumberOrNull(b + a * c) : Attribute();
}

}  // namespace

Attribute EvaluateScalars(const Node& node) {
  if (node.num_outputs() != 1 || node.num_inputs() > 3 || !node.op().is_known) return {};
  std::vector<Attribute> operands;
  for (const Value* input : node.inputs()) {
    if (input == nullptr || input->constant() == nullptr) return {};
    operands.push_back(*input->constant());
  }
  const std::string_view op = node.name().name();
  const auto is_int = [](const Attribute& value) { return value.kind() == Kind::kInt; };
  Attribute result;
  if (operands.size() == 1) result = EvaluateUnary(op, operands[0]);
  if (operands.size() == 2) result = EvaluateBinary(op, operands[0], operands[1]);
  if (operands.size() == 3 && std::ranges::all_of(operands, is_int)) {
    result = EvaluateRange(op, operands[0].AsInt(), operands[1].AsInt(), operands[2].AsInt());
  }
  const Type type = node.output().type();
  return IsSubtypeOf(node.module().context().TypeOf(result), type) ? result : Attribute();
}

bool IsContainer(Type type) {
  if (type.kind() == TypeKind::kOptional) return IsContainer(type.part(0));
  return type.kind() == TypeKind::kTuple || IsList(type) || type.kind() == TypeKind::kDict;
}

bool HoldsTensors(Type type) {
  return type.is_tensor() || std::ranges::any_of(type.parts(), HoldsTensors);
}

std::optional<int64_t> ConstantInt(const Value& value) {
  const Attribute* constant = value.constant();
  if (constant == nullptr || constant->kind() != Kind::kInt) return std::nullopt;
  return constant->AsInt();
}

std::optional<bool> ConstantBool(const Value& value) {
  const Attribute* constant = value.constant();
  if (constant == nullptr || constant->kind() != Kind::kBool) return std::nullopt;
  return constant->AsBool();
}

Value& Make(Builder& builder, const OpName& op, Operands inputs, Type type) {
  return builder.Create(op, inputs, {}, std::span<const Type>(&type, 1)).output();
}

Value& MakeConstant(Builder& builder, const Attribute& value) {
  return builder.Create(kConstant, {}, {{"value", value}}, builder.context().TypeOf(value))
      .output();
}

Value& MakeContainer(Builder& builder, const OpName& op, Operands items, Type type) {
  Value& container = Make(builder, op, items, type);
  FitContainerType(*container.producer());
  return container;
}

void FitContainerType(Node& node) {
  Value& container = node.output();
  const Type type =
      container.type().kind() == TypeKind::kOptional ? container.type().part(0) : container.type();
  const bool is_tuple = node.Is(kTupleConstruct);
  const bool is_list = node.Is(kListConstruct);
  const size_t count = is_tuple ? node.num_inputs() : is_list ? 1 : 2;
  const TypeKind kind = is_tuple ? TypeKind::kTuple : is_list ? TypeKind::kList : TypeKind::kDict;
  const bool has_parts = type.kind() == kind && type.parts().size() == count;
  std::vector<Type> parts(count);
  if (has_parts) std::ranges::copy(type.parts(), parts.begin());
  for (size_t i = 0; i < node.num_inputs(); ++i) {
    const Type item = node.input(i).type();
    parts[i % count] = !has_parts && i < count ? item : Join(parts[i % count], item);
  }
  Context& context = node.module().context();
  const Type fitted = is_tuple  ? context.TupleType(parts)
                      : is_list ? context.ListType(parts[0])
                                : context.DictType(parts[0], parts[1]);
  if (fitted == container.type()) return;
  container.SetDeclaredType({});
  container.SetType(fitted);
}

}  // namespace tenon::torch

// Subtyping, Join and Meet. Containers are covariant: values in the IR do not change their type.

#include "lib/core/ir/context_state.h"
#include "lib/core/ir/definitions.h"
#include "lib/core/support/access.h"
#include "tenon/ir/type.h"

namespace tenon {

using detail::TypeStorage;

namespace {

bool IsNumeric(Type type) {
  return type.kind() >= TypeKind::kBool && type.kind() <= TypeKind::kNumber;
}
bool IsOptional(Type type) { return type.kind() == TypeKind::kOptional; }

// Whether the two differ only in what their parts, shapes and parameters say.
bool SameConstructor(Type a, Type b) {
  return a.kind() == b.kind() && a.name() == b.name() && a.parts().size() == b.parts().size();
}

// Of encodings and opaque types' parameters. None stated is the top, and is returned as null.
Attribute JoinParameters(Type a, Type b) {
  const Attribute* x = detail::Access::storage(a).parameter;
  const Attribute* y = detail::Access::storage(b).parameter;
  if (x == nullptr || y == nullptr) return {};
  if (*x == *y) return *x;
  if (x->kind() != AttributeKind::kCustom) return {};
  const CustomKindDef* kind =
      detail::Find(detail::DefinitionsOf(a.context()).custom_kinds, x->custom_kind());
  return kind != nullptr && kind->join ? kind->join(*x, *y) : Attribute();
}

bool ParameterFits(Type a, Type b) {
  return detail::Access::storage(b).parameter == nullptr ||
         JoinParameters(a, b) == *detail::Access::storage(b).parameter;
}

bool ElementTypesAgree(ElementType a, ElementType b) {
  return a == b || a == ElementType::kUnknown || b == ElementType::kUnknown;
}

bool ShapesAgree(Type a, Type b) {
  if (!a.has_rank() || !b.has_rank()) return true;
  return std::ranges::equal(
      a.dims(), b.dims(), [](Dim x, Dim y) { return !x.is_number() || !y.is_number() || x == y; });
}

// Whether `a` and `b` agree in all but their parts.
bool TopsAgree(Type a, Type b) {
  return SameConstructor(a, b) && ElementTypesAgree(a.element_type(), b.element_type()) &&
         ShapesAgree(a, b) && (ParameterFits(a, b) || ParameterFits(b, a));
}

}  // namespace

bool IsSubtypeOf(Type a, Type b) {
  if (a == b || b.is_unknown()) return true;
  if (IsOptional(b) && !IsOptional(a)) {
    return a.kind() == TypeKind::kNone || IsSubtypeOf(a, b.part(0));
  }
  if (b.kind() == TypeKind::kNumber) return IsNumeric(a);
  if (!SameConstructor(a, b) || !ParameterFits(a, b)) return false;
  if (b.element_type() != ElementType::kUnknown && a.element_type() != b.element_type())
    return false;
  const auto dim_fits = [](Dim x, Dim y) { return y.is_unknown() || x == y; };
  if (b.has_rank() && !(a.has_rank() && std::ranges::equal(a.dims(), b.dims(), dim_fits))) {
    return false;
  }
  return std::ranges::equal(a.parts(), b.parts(), IsSubtypeOf);
}

Type Join(Type a, Type b) {
  if (a == b) return a;
  if (a.is_unknown() || b.is_unknown()) return {};
  Context& context = a.context();
  if (a.kind() == TypeKind::kNone) std::swap(a, b);
  if (b.kind() == TypeKind::kNone) return IsOptional(a) ? a : context.OptionalType(a);
  if (IsOptional(b)) std::swap(a, b);
  if (IsOptional(a)) return context.OptionalType(Join(a.part(0), IsOptional(b) ? b.part(0) : b));
  if (IsNumeric(a) && IsNumeric(b)) return context.SimpleType(TypeKind::kNumber);
  if (!SameConstructor(a, b)) return {};

  TypeStorage key = detail::Access::storage(a);
  if (a.element_type() != b.element_type()) key.element_type = ElementType::kUnknown;
  key.has_rank = a.has_rank() && b.has_rank() && a.rank() == b.rank();
  absl::InlinedVector<Dim, 6> dims;
  for (int64_t i = 0; key.has_rank && i < a.rank(); ++i) {
    dims.push_back(a.dim(i) == b.dim(i) ? a.dim(i) : Dim());
  }
  key.dims = dims;
  absl::InlinedVector<Type, 4> parts;
  for (size_t i = 0; i < key.num_parts; ++i) parts.push_back(Join(a.part(i), b.part(i)));
  key.parts = parts.data();
  const Attribute parameter = JoinParameters(a, b);
  key.parameter = parameter.is_null() ? nullptr : &parameter;
  return InternType(context, key);
}

std::optional<Type> Meet(Type a, Type b) {
  if (a == b || b.is_unknown()) return a;
  if (a.is_unknown()) return b;
  if (IsOptional(a) != IsOptional(b)) {
    const Type plain = IsOptional(a) ? b : a;
    if (plain.kind() == TypeKind::kNone) return plain;
    return IsOptional(a) ? Meet(a.part(0), b) : Meet(a, b.part(0));
  }
  if (a.kind() == TypeKind::kNumber && IsNumeric(b)) return b;
  if (b.kind() == TypeKind::kNumber && IsNumeric(a)) return a;
  if (!TopsAgree(a, b)) return std::nullopt;

  TypeStorage key = detail::Access::storage(a.has_rank() ? a : b);
  key.element_type =
      a.element_type() != ElementType::kUnknown ? a.element_type() : b.element_type();
  absl::InlinedVector<Dim, 6> dims(key.dims.begin(), key.dims.end());
  for (size_t i = 0; b.has_rank() && i < dims.size(); ++i) {
    if (dims[i].is_unknown() || b.dim(i).is_number()) dims[i] = b.dim(i);
  }
  key.dims = dims;
  absl::InlinedVector<Type, 4> parts;
  for (size_t i = 0; i < key.num_parts; ++i) {
    const std::optional<Type> part = Meet(a.part(i), b.part(i));
    if (!part) return std::nullopt;
    parts.push_back(*part);
  }
  key.parts = parts.data();
  key.parameter = detail::Access::storage(ParameterFits(a, b) ? a : b).parameter;
  return InternType(a.context(), key);
}

bool detail::DifferentTypesAgree(Type a, Type b) {
  if (a.is_unknown() || b.is_unknown()) return true;
  return a.is_tensor() && b.is_tensor() ? TopsAgree(a, b) : Meet(a, b).has_value();
}

bool SameShape(Type a, Type b) {
  if (a == b) return a.has_rank() && !detail::Access::storage(a).has_unknown_dim;
  return a.has_rank() && b.has_rank() && std::ranges::equal(a.dims(), b.dims());
}

}  // namespace tenon

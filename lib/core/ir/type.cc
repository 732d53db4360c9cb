#include "tenon/ir/type.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include "lib/core/ir/context_state.h"
#include "lib/core/support/access.h"
#include "lib/core/support/strings.h"

namespace tenon {

using detail::TypeStorage;

namespace {

TypeStorage TensorKey(Type type, Caller at) {
  if (!type.is_tensor()) throw IrError("the type " + ToString(type) + " is not a tensor's", at);
  return detail::Access::storage(type);
}

template <class Items>
std::string Joined(const Items& items, std::string_view separator) {
  return absl::StrJoin(items, separator,
                       [](std::string* out, auto item) { *out += ToString(item); });
}

std::string SpellTensor(Type type) {
  return absl::StrCat(ToString(type.element_type()), "[",
                      type.has_rank() ? Joined(type.dims(), ",") : "*", "]");
}

}  // namespace

void Type::ThrowNoRank(Caller at) const {
  throw IrError("the type " + ToString(*this) + " has no rank", at);
}

Context& Type::context(Caller at) const {
  if (is_unknown()) throw IrError("an unknown type has no context", at);
  return *storage_->context;
}

std::optional<std::vector<int64_t>> Type::static_shape() const {
  if (!has_rank() || !std::ranges::all_of(dims(), &Dim::is_number)) return std::nullopt;
  std::vector<int64_t> shape(dims().size());
  std::ranges::transform(dims(), shape.begin(), [](Dim size) { return size.number(); });
  return shape;
}

Dim Type::num_elements() const {
  if (!has_rank()) return {};
  Dim count = 1;
  for (const Dim dim : dims()) count = count * dim;
  return count;
}

Type Type::WithDims(std::span<const Dim> dims, Caller at) const {
  TypeStorage key = TensorKey(*this, at);
  key.has_rank = true;
  key.dims = dims;
  return InternType(*key.context, key);
}

Type Type::WithElementType(ElementType type, Caller at) const {
  TypeStorage key = TensorKey(*this, at);
  if (key.element_type == type) return *this;
  key.element_type = type;
  return InternType(*key.context, key);
}

Type Type::WithEncoding(const Attribute& encoding, Caller at) const {
  TypeStorage key = TensorKey(*this, at);
  key.parameter = encoding.is_null() ? nullptr : &encoding;
  return InternType(*key.context, key);
}

Type Type::WithoutShape() const {
  if (!has_rank() && parts().empty()) return *this;
  if (storage_->without_shape != nullptr) return Type(storage_->without_shape);
  TypeStorage key = storage();
  absl::InlinedVector<Type, 4> shapeless;
  for (const Type part : parts()) shapeless.push_back(part.WithoutShape());
  key.parts = shapeless.data();
  key.has_rank = false;
  key.dims = {};
  const Type type = InternType(*key.context, key);
  const_cast<TypeStorage*>(storage_)->without_shape = type.storage_;
  return type;
}

std::string ToString(Type type) {
  switch (type.kind()) {
    case TypeKind::kUnknown:
      return "?";
    case TypeKind::kTensor:
      return type.encoding() == nullptr
                 ? SpellTensor(type)
                 : absl::StrCat(SpellTensor(type), "<", ToString(*type.encoding()), ">");
    case TypeKind::kSparseTensor:
      return absl::StrCat("sparse<", SpellTensor(type), ">");
    case TypeKind::kBool:
      return "bool";
    case TypeKind::kInt:
      return "int";
    case TypeKind::kFloat:
      return "float";
    case TypeKind::kNumber:
      return "number";
    case TypeKind::kString:
      return "str";
    case TypeKind::kNone:
      return "none";
    case TypeKind::kTuple:
      return absl::StrCat("(", Joined(type.parts(), ", "), ")");
    case TypeKind::kList:
      return absl::StrCat("list<", Joined(type.parts(), ", "), ">");
    case TypeKind::kDict:
      return absl::StrCat("dict<", Joined(type.parts(), ", "), ">");
    case TypeKind::kOptional:
      return absl::StrCat("optional<", Joined(type.parts(), ", "), ">");
    case TypeKind::kOpaque:
      return absl::StrCat("opaque<", Quote(type.name()),
                          type.parameter() != nullptr ? ", " + ToString(*type.parameter()) : "",
                          ">");
    case TypeKind::kAbsent:
      break;
  }
  return "absent";
}

}  // namespace tenon

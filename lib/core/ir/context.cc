#include "tenon/ir/context.h"

#include <absl/strings/str_cat.h>

#include "lib/core/ir/context_state.h"
#include "lib/core/ir/trait_hooks.h"
#include "lib/core/support/access.h"

namespace tenon {

using detail::ContextState;
using detail::TypeStorage;

size_t ContextState::TypeHash::operator()(const TypeStorage* type) const {
  uint64_t hash = MixHash(static_cast<uint64_t>(type->kind) << 16 | uint64_t{type->has_rank} << 8,
                          static_cast<uint64_t>(type->element_type));
  for (const Dim dim : type->dims) hash = MixHash(hash, dim.Hash());
  for (size_t i = 0; i < type->num_parts; ++i)
    hash = MixHash(hash, &detail::Access::storage(type->parts[i]));
  if (!type->name.empty()) hash = MixHash(hash, type->name);
  return type->parameter != nullptr ? MixHash(hash, type->parameter->Hash()) : hash;
}

bool ContextState::TypeEqual::operator()(const TypeStorage* a, const TypeStorage* b) const {
  const bool both_have_parameters = a->parameter != nullptr && b->parameter != nullptr;
  return a->kind == b->kind && a->element_type == b->element_type && a->has_rank == b->has_rank &&
         std::ranges::equal(a->dims, b->dims, [](Dim x, Dim y) { return x.IsSameAs(y); }) &&
         std::equal(a->parts, a->parts + a->num_parts, b->parts, b->parts + b->num_parts) &&
         a->name == b->name &&
         (both_have_parameters ? *a->parameter == *b->parameter : a->parameter == b->parameter);
}

Type detail::InternType(Context& context, const TypeStorage& key) {
  ContextState& state = detail::Access::state(context);
  if (const auto found = state.type_index.find(&key); found != state.type_index.end()) {
    return Access::Make<Type>(*found);
  }
  ContextState::OwnedType& owned = state.types.emplace_back();
  owned.dims.assign(key.dims.begin(), key.dims.end());
  owned.parts.assign(key.parts, key.parts + key.num_parts);
  TypeStorage& storage = owned.storage;
  storage = key;
  storage.dims = owned.dims;
  storage.parts = owned.parts.data();
  storage.name = context.Intern(key.name);
  storage.context = &context;
  storage.without_shape = nullptr;
  if (key.parameter != nullptr) {
    owned.parameter = *key.parameter;
    storage.parameter = &owned.parameter;
    state.has_encodings |= key.kind == TypeKind::kTensor;
  }
  storage.has_negative_dim =
      std::ranges::any_of(owned.dims, [](Dim dim) { return dim.upper_bound() < 0; });
  storage.has_unknown_dim = std::ranges::any_of(owned.dims, &Dim::is_unknown);
  storage.has_tuple = key.kind == TypeKind::kTuple;
  for (const Type part : owned.parts) {
    storage.has_negative_dim |= detail::Access::storage(part).has_negative_dim;
    storage.has_tuple |= part.has_tuple();
  }
  state.type_index.insert(&storage);
  return detail::Access::Make<Type>(&storage);
}

std::string ToString(const OpName& name) {
  return absl::StrCat(name.domain(), name.domain().empty() ? "" : "::", name.name(),
                      name.overload().empty() ? "" : ":", name.overload());
}

Context::~Context() = default;

Registry& Context::registry() const { return *state_->registry; }

const Operator& Context::GetOperator(const OpName& name, int64_t version) {
  if (const auto found = state_->operator_index.find(name); found != state_->operator_index.end()) {
    for (const Operator* op : found->second) {
      if (op->version == version) return *op;
    }
  }
  const OpName interned(Intern(name.domain()), Intern(name.name()), Intern(name.overload()));
  // Every module asks for its boundary, which should cost no dialect the building of its tables.
  std::optional<OpDef> def = name != detail::kBoundary
                                 ? state_->definitions->FindOperator(interned, version)
                                 : std::nullopt;
  const bool is_known = def.has_value();
  if (is_known) AddHooksOfTraits(*def);
  const Operator& op = state_->operators.emplace_back(Operator{
      interned, version, is_known,
      is_known ? *std::move(def) : OpDef{.effects = Effects::kObservable, .aliased_inputs = ~0U}});
  state_->operator_index[interned].push_back(&op);
  return op;
}

std::string_view Context::Intern(std::string_view text) {
  if (text.empty()) return "";
  return *state_->string_index.lazy_emplace(
      text, [&](const auto& construct) { construct(state_->strings.emplace_back(text)); });
}

Caller Context::CallerAt(std::string_view file, uint32_t line, std::string_view function) {
  // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): interned text is a whole string.
  const SourceLine key = {Intern(file).data(), line, Intern(function).data()};
  const SourceLine*& kept = state_->line_index[{key.file, key.line, key.function}];
  if (kept == nullptr) kept = &state_->lines.emplace_back(key);
  return Caller(kept);
}

Dim Context::Symbol(std::string_view name) {
  return name.empty() ? Dim() : InternDim(*this, detail::DimExpr{.symbol = std::string(name)});
}

Type Context::TensorType(ElementType element_type) {
  return InternType(*this, TypeStorage{.kind = TypeKind::kTensor, .element_type = element_type});
}

Type Context::TensorType(ElementType element_type, std::span<const Dim> dims) {
  return InternType(
      *this,
      TypeStorage{
          .kind = TypeKind::kTensor, .element_type = element_type, .has_rank = true, .dims = dims});
}

Type Context::TensorType(ElementType element_type, std::span<const int64_t> shape) {
  const absl::InlinedVector<Dim, 6> dims(shape.begin(), shape.end());
  return TensorType(element_type, std::span<const Dim>(dims));
}

Type Context::SparseTensorType(Type dense, Caller at) {
  if (!dense.is_tensor()) throw IrError("a sparse type is made from a tensor type", at);
  TypeStorage key = detail::Access::storage(dense);
  key.kind = TypeKind::kSparseTensor;
  key.parameter = nullptr;
  return InternType(*this, key);
}

Type Context::SimpleType(TypeKind kind, Caller at) {
  if (kind == TypeKind::kUnknown) return {};
  if (kind != TypeKind::kAbsent && (kind < TypeKind::kBool || kind > TypeKind::kNone)) {
    throw IrError("SimpleType takes only a kind that has no parts", at);
  }
  Type& type = state_->simple_types[static_cast<size_t>(kind)];
  if (type.is_unknown()) type = InternType(*this, TypeStorage{.kind = kind});
  return type;
}

namespace {
Type Container(Context& context, TypeKind kind, std::span<const Type> parts) {
  return InternType(context,
                    TypeStorage{.kind = kind, .parts = parts.data(), .num_parts = parts.size()});
}
}  // namespace

Type Context::TupleType(std::span<const Type> fields) {
  return Container(*this, TypeKind::kTuple, fields);
}
Type Context::ListType(Type element) { return Container(*this, TypeKind::kList, {&element, 1}); }
Type Context::DictType(Type key, Type value) {
  const Type parts[] = {key, value};
  return Container(*this, TypeKind::kDict, parts);
}
Type Context::OptionalType(Type element) {
  return Container(*this, TypeKind::kOptional, {&element, 1});
}

Type Context::OpaqueType(std::string_view name, const Attribute& parameter) {
  return InternType(*this, TypeStorage{.kind = TypeKind::kOpaque,
                                       .name = name,
                                       .parameter = parameter.is_null() ? nullptr : &parameter});
}

Type Context::TypeOf(const Attribute& constant) {
  switch (constant.kind()) {
    case AttributeKind::kTensor: {
      const Tensor& tensor = constant.AsTensor();
      Type& latest = state_->latest_constant_type;
      if (latest.is_unknown() || latest.element_type() != tensor.element_type() ||
          !std::ranges::equal(latest.dims(), tensor.shape(), {}, {},
                              [](int64_t size) { return Dim(size); })) {
        latest = TensorType(tensor.element_type(), tensor.shape());
      }
      return latest;
    }
    case AttributeKind::kNone:
      return SimpleType(TypeKind::kNone);
    case AttributeKind::kBool:
      return SimpleType(TypeKind::kBool);
    case AttributeKind::kInt:
      return SimpleType(TypeKind::kInt);
    case AttributeKind::kFloat:
      return SimpleType(TypeKind::kFloat);
    case AttributeKind::kString:
      return SimpleType(TypeKind::kString);
    case AttributeKind::kInts:
      return ListType(SimpleType(TypeKind::kInt));
    case AttributeKind::kFloats:
      return ListType(SimpleType(TypeKind::kFloat));
    case AttributeKind::kStrings:
      return ListType(SimpleType(TypeKind::kString));
    default:
      return {};
  }
}

}  // namespace tenon

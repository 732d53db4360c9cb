#pragma once

#include <cstdint>
#include <initializer_list>
#include <memory>
#include <span>
#include <string_view>

#include "tenon/ir/attribute.h"
#include "tenon/ir/op_def.h"
#include "tenon/ir/type.h"

namespace tenon {

class Registry;
namespace detail {
struct ContextState;
}

/// Interns names, types and symbolic sizes, and owns the registry of operators and passes. One
/// thread at a time may use a context and its modules; separate contexts share nothing.
class Context {
 public:
  /// It knows no operator and no pass until something registers them.
  Context();
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  ~Context();

  /// Its operators and passes. Register an operator before the first node of it is made.
  Registry& registry() const;
  /// The operator at a version of its domain; version 0 means the newest.
  const Operator& GetOperator(const OpName& name, int64_t version);
  /// A copy that lives as long as the context.
  std::string_view Intern(std::string_view text);
  /// A line of another language to blame, such as that of a Python pass. It is valid as long as
  /// the context.
  Caller CallerAt(std::string_view file, uint32_t line, std::string_view function = "");

  /// A size with a name. Names that start with '$' are reserved for inference.
  Dim Symbol(std::string_view name);

  /// A tensor of unknown rank.
  Type TensorType(ElementType element_type);
  /// Of known rank: `TensorType(ElementType::kFloat32, {Symbol("batch"), 3, Dim()})`.
  Type TensorType(ElementType element_type, std::span<const Dim> dims);
  Type TensorType(ElementType element_type, std::initializer_list<Dim> dims) {
    return TensorType(element_type, std::span<const Dim>(dims.begin(), dims.size()));
  }
  Type TensorType(ElementType element_type, std::span<const int64_t> shape);
  /// With the element type and shape of `dense`.
  Type SparseTensorType(Type dense, Caller at = Caller::current());
  /// For the kinds that have no parts: bool, int, float, number, string, none, absent.
  Type SimpleType(TypeKind kind, Caller at = Caller::current());
  /// Containers. Any part may be untyped.
  Type TupleType(std::span<const Type> fields);
  Type ListType(Type element);
  Type DictType(Type key, Type value);
  Type OptionalType(Type element);
  /// A dialect's own type. Parameters of a CustomKind join through its hook.
  Type OpaqueType(std::string_view name, const Attribute& parameter = {});
  /// The type of a constant; untyped for an attribute that is no run-time value.
  Type TypeOf(const Attribute& constant);

 private:
  friend struct detail::Access;
  std::unique_ptr<detail::ContextState> state_;
};

}  // namespace tenon

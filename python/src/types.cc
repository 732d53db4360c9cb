// Python keeps a type or a size as its text. What is worked out here uses a context of its own.

#include <absl/strings/str_cat.h>

#include "python/src/attributes.h"
#include "tenon/text/text.h"

namespace tenon::python {
namespace {

[[noreturn]] void ThrowValueError(const std::string& message) {
  PyErr_SetObject(PyExc_ValueError, ToStr(message).ptr());
  throw nb::python_error();
}

Type ReadType(Context& context, const Text& text) {
  const absl::StatusOr<Type> type = ParseType(context, text.bytes);
  if (!type.ok()) {
    ThrowValueError(absl::StrCat("'", text.bytes, "' is no type: ", type.status().message()));
  }
  return *type;
}

Dim ReadDim(Context& context, const Text& text) {
  std::string_view rest = text.bytes;
  const std::optional<Dim> size = ConsumeDim(context, rest);
  if (!size || !rest.empty()) ThrowValueError(absl::StrCat("'", text.bytes, "' is no size"));
  return *size;
}

nb::tuple DescribeType(const Text& text) {
  Context context;
  const Type type = ReadType(context, text);
  nb::list sizes;
  nb::list parts;
  if (type.has_rank()) {
    for (const Dim size : type.dims()) sizes.append(ToPython(size));
  }
  for (const Type part : type.parts()) parts.append(ToPython(part));
  return nb::make_tuple(
      ToStr(ToString(type)), static_cast<int>(type.kind()), static_cast<int>(type.element_type()),
      type.has_rank() ? nb::object(nb::tuple(sizes)) : nb::none(), nb::tuple(parts));
}

nb::object RelateTypes(const Text& relation, const Text& first, const Text& second) {
  Context context;
  const Type a = ReadType(context, first);
  const Type b = ReadType(context, second);
  if (relation.bytes == "subtype") return nb::cast(IsSubtypeOf(a, b));
  if (relation.bytes == "join") return ToPython(Join(a, b));
  const std::optional<Type> both = Meet(a, b);
  return both ? ToPython(*both) : nb::none();
}

nb::object CombineSizes(const Text& operation, const Text& first, const Text& second) {
  Context context;
  const Dim a = ReadDim(context, first);
  const Dim b = ReadDim(context, second);
  const std::string& name = operation.bytes;
  if (name == "<=") return nb::cast(ProvablyLessEqual(a, b));
  return ToPython(name == "+"    ? a + b
                  : name == "-"  ? a - b
                  : name == "*"  ? a * b
                  : name == "//" ? FloorDiv(a, b)
                                 : Mod(a, b));
}

}  // namespace

nb::object ToPython(Type type) { return AskBridge("type_of_text", ToStr(ToString(type))); }

nb::object ToPython(Dim size) {
  if (size.is_number()) return nb::cast(size.number());
  return AskBridge("size_of_text", ToStr(ToString(size)), ToStr(size.symbol()));
}

Type ToType(Context& context, nb::handle type) {
  return type.is_none() ? Type() : ReadType(context, nb::cast<Text>(AskBridge("type_text", type)));
}

void BindTypes(nb::module_& module) {
  module.def("describe_type", DescribeType);
  module.def("relate_types", RelateTypes);
  module.def("combine_sizes", CombineSizes);
  module.def("spell_element_type", [](int64_t number) {
    return ToStr(ToString(ElementTypeFromNumber(number).value_or(ElementType::kUnknown)));
  });
  module.def("spell_symbol", [](const Text& name) {
    Context context;
    return ToStr(ToString(context.Symbol(name.bytes)));
  });
}

}  // namespace tenon::python

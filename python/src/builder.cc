#include "python/src/builder.h"

#include <nanobind/stl/optional.h>

#include <deque>

#include "python/src/attributes.h"
#include "tenon/ir/clone.h"
#include "tenon/onnx/attribute_schema.h"
#include "tenon/onnx/operators.h"
#include "tenon/onnx/ops.h"

namespace tenon::python {
namespace {

// The anchor may be a tombstone, but not the block.
Block& BlockOfCursor(const Builder& builder) {
  Block& block = builder.anchor().block();
  if (block.is_erased()) ThrowErased(block);
  return block;
}

// `outputs` is a count, or a tuple of types.
nb::object CreateNode(const Cursor& self, const Text& op, const nb::tuple& inputs,
                      const nb::dict& arguments, nb::handle outputs) {
  const Editing builder(self);
  BlockOfCursor(*builder);
  const OpName name = ToOpName(op);
  if (name.empty()) throw IrError("a node needs an operator");
  std::deque<Text> names;
  std::vector<NamedAttribute> attributes;
  for (const nb::handle item : arguments.items()) {
    if (!nb::try_cast(item[0], names.emplace_back())) {
      throw nb::type_error("an attribute's name is a string");
    }
    const std::string& key = names.back().bytes;
    attributes.push_back(
        {key, onnx::AsDeclared(name, builder->graph().opset(name.domain()), key,
                               ToOptionalAttribute(self.module.workspace, item[1]))});
  }
  std::vector<Type> types;
  int64_t count = 0;
  const bool is_counted = nb::try_cast(outputs, count);
  if (!is_counted) {
    for (const nb::handle type : ItemsOf(outputs)) {
      types.push_back(ToType(self.module.context(), type));
    }
  }
  return Wrap(self.module, onnx::Create(*builder, name, OperandsIn(self.module, inputs), attributes,
                                        is_counted ? Outputs(count) : Outputs(types), builder.at));
}

nb::object CloneNode(const Cursor& self, const NodeHandle& original, const nb::tuple& from,
                     const nb::tuple& to) {
  const Editing builder(self);
  const Node& node = TargetIn(self.module, original);
  if (node.is_boundary()) throw IrError("a block's boundary cannot be cloned");
  const Block& place = BlockOfCursor(*builder);
  for (const Block& block : node.children()) {
    if (block.Contains(place)) throw IrError("a node cannot be cloned into itself");
  }
  RequireRoomIn(place, LevelsIn(node));
  const std::vector<Value*> originals = OperandsIn(self.module, from);
  const std::vector<Value*> copies = OperandsIn(self.module, to);
  ValueMap map;
  for (size_t i = 0; i < originals.size(); ++i) map.Set(*Operand(originals[i]), copies.at(i));
  return Wrap(self.module, Clone(node, *builder, map, builder.at));
}

nb::object ContentsOf(const Cursor& self, const ValueHandle& value) {
  std::optional<Contents> contents;
  if (const Reading builder(self); self.match != nullptr) {
    contents = self.match->facts().contents(TargetIn(self.module, value));
  }
  if (!contents) return nb::none();
  nb::list all;
  for (const Dim element : *contents) all.append(ToPython(element));
  return all;
}

template <class Make>
auto CursorAtNode(Make make) {
  return [make](const NodeHandle& node) {
    return MakeObject<Cursor>(node.module, make(*Reading(node), Caller()));
  };
}

template <class Make>
auto CursorInBlock(Make make) {
  return [make](const BlockHandle& block) {
    return MakeObject<Cursor>(block.module, make(*Reading(block)));
  };
}

}  // namespace

void BindCursor(nb::module_& module) {
  nb::class_<Cursor>(module, "Cursor", Owned<Cursor>())
      .def_static("before", CursorAtNode(Builder::Before))
      .def_static("after", CursorAtNode(Builder::After))
      .def_static("at_start", CursorInBlock(Builder::AtStart))
      .def_static("at_end", CursorInBlock(Builder::AtEnd))
      .def_prop_ro(
          "block",
          [](const Cursor& self) { return Wrap(self.module, BlockOfCursor(*Reading(self))); })
      .def("require_open", [](const Cursor& self) { const Reading builder(self); })
      .def("create", CreateNode)
      .def(
          "constant",
          [](const Cursor& self, nb::handle value) {
            const Editing builder(self);
            const Attribute constant = ToAttribute(self.module.workspace, value);
            return Wrap(self.module, builder->Constant(constant, builder.at).get());
          },
          nb::arg().none())
      .def("clone", CloneNode)
      .def("contents", ContentsOf);
  module.def("type_variable", [](const Text& op, int64_t opset, size_t input) {
    const std::optional<onnx::OpSignature> signature = onnx::OpSignature::Find(ToOpName(op), opset);
    return signature ? signature->VariableOfInput(input) : std::nullopt;
  });
  module.def("takes_float64", [](const Text& op, int64_t opset, size_t input) {
    const std::optional<onnx::OpSignature> signature = onnx::OpSignature::Find(ToOpName(op), opset);
    Context context;
    return signature && signature->Takes(input, context.TensorType(ElementType::kFloat64));
  });
  module.def("is_in_standard", [](const Text& op) { return onnx::IsInStandard(ToOpName(op)); });
}

}  // namespace tenon::python

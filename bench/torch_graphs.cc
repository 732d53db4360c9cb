#include "bench/torch_graphs.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/substitute.h>

#include "tenon/onnx/op_names.h"

namespace tenon::bench {
namespace {

using namespace onnx;  // the operators' names

std::string Name(const Value& value) {
  const bool is_input = value.producer() == nullptr && value.block().owner() == nullptr;
  if (is_input) return value.index() == 0 ? "%x" : "%flag";
  return absl::StrCat("%v", value.id());
}

// In the lines, $0 is the output, $1 lists the operands, and $2 is the traced type.
std::string LinesFor(const Node& node) {
  if (node.Is(kInitializer)) {
    const ElementType type = node.output().type().element_type();
    if (type == ElementType::kBool) return "$0 : bool = prim::Constant[value=1]()";
    if (type == ElementType::kInt64) return "$0 : int = prim::Constant[value=2]()";
    return absl::StrCat("$0 : Tensor = prim::GetAttr[name=\"w", node.id(), "\"](%self)");
  }
  // A tuple that is unpacked where it was made would be gone before the pass that is meant for it.
  if (node.Is(kNeg)) {
    return R"($0.t : (Tensor, int) = prim::If(%flag)
      block0():
        $0.a : (Tensor, int) = prim::TupleConstruct($1, %one)
        -> ($0.a)
      block1():
        $0.n : $2 = aten::neg($1)
        $0.b : (Tensor, int) = prim::TupleConstruct($0.n, %one)
        -> ($0.b)
      $0 : Tensor, $0.i : int = prim::TupleUnpack($0.t))";
  }
  if (node.Is(kIdentity)) return "$0 : $2 = aten::clone($1, %none)";
  if (node.Is(kSum)) {
    return "$0.l : Tensor[] = prim::ListConstruct($1)\n$0 : Tensor = aten::cat($0.l, %one)";
  }
  if (node.Is(kMean)) return "$0.p : $2 = aten::mul($1)\n$0 : $2 = aten::relu_($0.p)";
  if (node.Is(kAdd)) return "$0 : $2 = aten::add($1, %one)";
  if (node.Is(kSub)) return "$0 : $2 = aten::sub($1, %one)";
  if (node.Is(kTranspose)) return "$0 : $2 = aten::t($1)";
  if (node.Is(kIf)) return "$0 : Tensor = prim::If($1)";
  if (node.Is(kLoop)) return "$0 : Tensor = prim::Loop($1)";
  return absl::StrCat("$0 : $2 = aten::", absl::AsciiStrToLower(node.name().name()), "($1)");
}

std::string_view TracedType(Type type) {
  if (type.rank() == 0) return "Float()";
  return type.dim(0).is_number() ? "Float(8, 2)" : "Float(2, 8)";
}

// A loop's condition is always true, and TorchScript does not hand it to the body.
std::string List(const Node& reader) {
  return absl::StrJoin(reader.inputs(), ", ", [&](std::string* out, const Value* value) {
    const bool is_condition =
        value == nullptr ||
        (reader.is_boundary() && value->type().element_type() == ElementType::kBool);
    *out += is_condition ? "%true" : Name(*value);
  });
}

void WriteNodes(const Block& block, TorchModel& model) {
  for (const Node& node : block.nodes()) {
    const Value& output = node.output();
    absl::SubstituteAndAppend(&model.text, LinesFor(node) + "\n", Name(output), List(node),
                              std::string(TracedType(output.type())));
    if (const Tensor* weight = output.constant_tensor()) {
      model.weights.tensors[absl::StrCat("w", node.id())] = *weight;
    }
    size_t index = 0;
    for (const Block& child : node.children()) {
      absl::StrAppend(&model.text, "block", index++, "(");
      if (node.Is(kLoop)) {
        absl::StrAppend(&model.text, Name(child.argument(0)), " : int, ", Name(child.argument(2)),
                        " : Tensor");
      }
      model.text += "):\n";
      WriteNodes(child, model);
      absl::StrAppend(&model.text, "-> (", List(child.boundary()), ")\n");
    }
  }
}

}  // namespace

TorchModel MakeTorchModel(Context& context, Topology topology, int64_t nodes) {
  // Seventeen nodes become about twenty-two.
  const auto module = GenerateGraph(context, {.topology = topology, .nodes = nodes * 17 / 22});
  const Graph& graph = module->main();
  TorchModel model;
  model.text = R"(graph(%self : __torch__.Model, %x : Float(2, 8), %flag : bool):
    %one : int = prim::Constant[value=1]()
    %true : bool = prim::Constant[value=1]()
    %none : NoneType = prim::Constant()
  )";
  WriteNodes(graph, model);
  absl::StrAppend(&model.text, "return (", List(graph.boundary()), ")\n");
  return model;
}

}  // namespace tenon::bench

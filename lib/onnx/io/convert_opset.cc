// ONNX's version converter drops functions and metadata, refuses sparse tensors, and is quadratic.
// So it is shown one node at a time, in a model of its own, and never sees a weight.

#include <absl/container/flat_hash_map.h>
#include <onnx/version_converter/convert.h>

#include <algorithm>
#include <limits>

#include "lib/onnx/io/graph_reader.h"
#include "lib/onnx/schemas/schema.h"
#include "lib/onnx/schemas/versions.h"
#include "lib/support/status_macros.h"
#include "tenon/ir/clone.h"
#include "tenon/onnx/onnx.h"
#include "tenon/onnx/ops.h"
#include "tenon/verify/verifier.h"

namespace tenon::onnx {
namespace {

// Adapters read axes, sizes and bounds.
constexpr int64_t kMaxConstantElements = 64;
// Negative axes came to many operators here, with no sign of it in their signatures.
constexpr int64_t kOpsetWithNegativeAxes = 11;

const pb::OpSchema* SchemaOf(const Node& node, int64_t opset) {
  return pb::OpSchemaRegistry::Schema(std::string(node.name().name()), static_cast<int>(opset));
}

bool HasAttributesOf(const pb::OpSchema& schema, const pb::OpSchema& other) {
  return std::ranges::all_of(other.attributes(), [&](const auto& entry) {
    const auto found = schema.attributes().find(entry.first);
    return found != schema.attributes().end() && found->second.type == entry.second.type &&
           found->second.default_value.SerializeAsString() ==
               entry.second.default_value.SerializeAsString();
  });
}

// Whether two versions of an operator differ at most in their element types.
bool HaveSameSignature(const pb::OpSchema& a, const pb::OpSchema& b) {
  const auto same_parameter = [](const auto& x, const auto& y) {
    return x.GetOption() == y.GetOption();
  };
  return a.deprecated() == b.deprecated() &&
         std::ranges::equal(a.inputs(), b.inputs(), same_parameter) &&
         std::ranges::equal(a.outputs(), b.outputs(), same_parameter) && HasAttributesOf(a, b) &&
         HasAttributesOf(b, a);
}

// The attributes to take off `node` so that the older version means the same by it. Nothing if it
// uses something that the newer version added.
std::optional<std::vector<std::string>> SpareAttributes(const Node& node, const pb::OpSchema& newer,
                                                        const pb::OpSchema& older) {
  // These two gained an attribute whose default is not what they did before.
  if (node.Is(kRoiAlign) || node.Is(kGroupNormalization) || !HasAttributesOf(newer, older) ||
      std::cmp_greater(node.num_inputs(), older.max_input())) {
    return std::nullopt;
  }
  std::vector<std::string> spare;
  for (const auto& [name, value] : node.attributes()) {
    if (older.attributes().contains(std::string(name))) continue;
    const auto found = newer.attributes().find(spare.emplace_back(name));
    if (found == newer.attributes().end() || !found->second.default_value.has_type() ||
        ReadAttribute(node.module().context(), found->second.default_value, ReadInlineTensor) !=
            value) {
      return std::nullopt;
    }
  }
  return spare;
}

// Schemas do not say which words an attribute may hold.
void RequireKnownWords(const Node& node, int64_t opset) {
  struct Word {
    std::string_view attribute;
    std::string_view word;
    int64_t since;
  };
  constexpr Word kNewWords[] = {{"reduction", "max", 18},
                                {"reduction", "min", 18},
                                {"mode", "wrap", 19},
                                {"coordinate_transformation_mode", "half_pixel_symmetric", 19}};
  for (const auto& [name, word, since] : kNewWords) {
    const Attribute* value = node.FindAttribute(name);
    if (opset < since && value != nullptr && *value == word) {
      Refuse("its ", name, " '", word, "' came with opset ", since);
    }
  }
}

// Shape<start, end>(x) -> Slice(Shape(x), start, end)
Value* SliceOfShape(const Node& node, Builder& builder) {
  return Emit(builder, kSlice, {builder.Emit(kShape, {node.input()})},
              {{"starts", Shape{node.IntOr("start", 0)}},
               {"ends", Shape{node.IntOr("end", std::numeric_limits<int64_t>::max())}}});
}

// The node alone in a model. Its operands are named "in0", "in1" and so on.
pb::ModelProto Isolate(const Node& node, int64_t opset) {
  pb::ModelProto model;
  model.set_ir_version(pb::IR_VERSION);
  model.add_opset_import()->set_version(opset);
  pb::GraphProto& graph = *model.mutable_graph();
  pb::NodeProto& proto = *graph.add_node();
  proto.set_op_type(std::string(node.name().name()));
  const auto describe = [](const std::string& name, const Value& value, pb::ValueInfoProto& info) {
    info.set_name(name);
    WriteType(value.type(), *info.mutable_type());
  };
  for (size_t i = 0; i < node.num_inputs(); ++i) {
    const Value* input = node.input_slot(i);
    proto.add_input(input != nullptr ? absl::StrCat("in", i) : "");
    if (input == nullptr) continue;
    const std::string& name = proto.input(static_cast<int>(i));
    const Tensor* constant = input->constant_tensor();
    if (constant != nullptr && i > 0 && constant->size() <= kMaxConstantElements) {
      pb::TensorProto& tensor = *graph.add_initializer();
      WriteInlineTensor(*constant, tensor);
      tensor.set_name(name);
    } else {
      describe(name, *input, *graph.add_input());
    }
  }
  for (const Value& output : node.outputs()) {
    const std::string name = output.is_absent() ? "" : absl::StrCat("out", output.index());
    proto.add_output(name);
    if (!name.empty()) describe(name, output, *graph.add_output());
  }
  for (const NamedAttribute& attribute : node.attributes()) {
    WriteAttribute(attribute, *proto.add_attribute());
  }
  return model;
}

// The converted graph as a function of the node's operands.
pb::FunctionProto AsFunction(const pb::GraphProto& graph, const Node& node) {
  pb::FunctionProto function;
  for (size_t i = 0; i < node.num_inputs(); ++i) function.add_input(absl::StrCat("in", i));
  for (const pb::TensorProto& tensor : graph.initializer()) {
    if (std::ranges::count(function.input(), tensor.name()) > 0) continue;
    pb::NodeProto& constant = *function.add_node();
    constant.set_op_type("Constant");
    constant.add_output(tensor.name());
    WriteAttribute({"value", ReadInlineTensor(tensor)}, *constant.add_attribute());
  }
  function.mutable_node()->MergeFrom(graph.node());
  int next = 0;
  for (const Value& output : node.outputs()) {
    function.add_output(output.is_absent() ? "" : graph.output(next++).name());
  }
  return function;
}

// The converter's message, without the assertion and the C++ line before it.
std::string_view Reason(std::string_view message) {
  constexpr std::string_view kEndOfAssertion = "failed: ";
  const size_t end = message.find(kEndOfAssertion);
  return end == std::string_view::npos ? message : message.substr(end + kEndOfAssertion.size());
}

class Converter {
 public:
  Converter(int64_t from, int64_t to) : from_(from), to_(to) {}

  // Nodes with blocks are left at the old opset, for the caller's clone to take along.
  void Convert(Graph& graph) {
    graph.SetOpset("", to_);
    for (Node& node : graph.Walk()) {
      if (!node.name().domain().empty() || node.callee() != nullptr) continue;
      Within(
          [&] {
            const std::string place = Printable(ToString(node.location()));
            return absl::StrCat(Printable(node.name().name()), place.empty() ? "" : " ", place);
          },
          [&] { Convert(node); });
    }
  }

 private:
  void Convert(Node& node) {
    const pb::OpSchema* before = SchemaOf(node, from_);
    const pb::OpSchema* after = SchemaOf(node, to_);
    if (before == nullptr) Refuse("it is no standard operator at opset ", from_);
    const bool is_alike = after != nullptr && HaveSameSignature(*before, *after);
    if (node.num_blocks() > 0) {
      if (!is_alike) Refuse("its subgraphs would have to change");
      return;
    }
    RequireKnownWords(node, to_);
    Builder builder = Builder::Before(node);
    if (before == after || node.Is(kConstant) ||
        (is_alike && (to_ > from_ ? from_ >= kOldestOpset : to_ >= kOpsetWithNegativeAxes))) {
      return Keep(node, builder);
    }
    if (node.has_attribute_reference()) {
      Refuse("it takes an attribute from its function; run the pass 'inline-functions' first");
    }
    const absl::StatusOr<pb::FunctionProto>& adapted = Adapt(node);
    if (adapted.ok()) {
      return Replace(node, GraphReader(builder.context(), ReadInlineTensor, pb::IR_VERSION)
                               .Inline(*adapted, node.inputs(), builder));
    }
    if (after != nullptr && to_ < from_ && to_ >= kOpsetWithNegativeAxes) {
      if (const auto spare = SpareAttributes(node, *before, *after)) {
        for (const std::string& name : *spare) node.SetAttribute(name, {});
        return Keep(node, builder);
      }
    }
    if (node.Is(kShape)) return Replace(node, {SliceOfShape(node, builder)});
    if (node.def().expand) {
      if (const auto results = node.def().expand(node, builder)) return Replace(node, *results);
    }
    if (after == nullptr) Refuse("opset ", to_, " has no such operator");
    Refuse("ONNX's converter says: ", Printable(Reason(adapted.status().message())));
  }

  // Setting the converter up takes milliseconds, and a model's layers are alike.
  const absl::StatusOr<pb::FunctionProto>& Adapt(const Node& node) {
    const pb::ModelProto alone = Isolate(node, from_);
    const auto [entry, is_new] = adapted_.try_emplace(alone.SerializeAsString());
    absl::StatusOr<pb::FunctionProto>& adapted = entry->second;
    if (!is_new) return adapted;
    const absl::Status status = Guard("", [&] {
      adapted = AsFunction(
          pb::version_conversion::ConvertVersion(alone, static_cast<int>(to_)).graph(), node);
    });
    if (!status.ok()) adapted = status;
    return adapted;
  }

  static void Keep(Node& node, Builder& builder) {
    ValueMap map;
    Node& copy = Clone(node, builder, map);
    // Older constants have only the attribute `value`.
    if (copy.Is(kConstant)) copy.Annotate(key::kSpelling, {});
    InferTypes(copy);
    node.ReplaceWith(copy.outputs());
  }

  static void Replace(Node& node, const std::vector<Value*>& results) {
    for (const Value& output : node.outputs()) {
      Value* result = results[output.index()];
      if (result == nullptr || result->producer() == nullptr || !result->name().empty()) continue;
      result->SetName(output.name());
      result->SetDeclaredType(output.declared_type());
      if (result->type().is_unknown()) result->SetType(output.type());
      for (const auto& [key, value] : output.annotations()) result->Annotate(key, value);
      for (const auto& [key, value] : node.annotations()) result->producer()->Annotate(key, value);
    }
    node.ReplaceWith(results);
  }

  int64_t from_;
  int64_t to_;
  absl::flat_hash_map<std::string, absl::StatusOr<pb::FunctionProto>> adapted_;
};

void RequireValid(const Module& module) {
  const std::vector<Violation> violations = Verify(module);
  if (violations.empty()) return;
  const Diagnostic first = tenon::Describe(violations[0]);
  Refuse(Printable(first.location), first.location.empty() ? "" : ": ", first.message);
}

}  // namespace

absl::StatusOr<std::unique_ptr<Module>> ConvertOpset(const Module& module, int64_t opset) {
  std::unique_ptr<Module> result;
  TENON_RETURN_IF_ERROR(Guard(absl::StrCat("cannot convert to opset ", opset, ": "), [&] {
    if (opset < kOldestOpset || opset > NewestOpset()) {
      Refuse("Tenon converts to opsets ", kOldestOpset, " to ", NewestOpset());
    }
    RequireValid(module);
    const std::unique_ptr<Module> copy = Clone(module);
    for (Graph* graph : copy->graphs()) {
      const int64_t from = graph->opset("");
      if (from > NewestOpset()) Refuse("the model's opset ", from, " is newer than Tenon knows");
      if (from != opset) Converter(from != 0 ? from : NewestOpset(), opset).Convert(*graph);
    }
    if (const Attribute* version = module.annotations().Find(key::kIrVersion);
        version != nullptr && opset > module.main().opset("")) {
      copy->Annotate(key::kIrVersion, std::max(version->AsInt(), IrVersionFor(opset)));
    }
    result = Clone(*copy);
    for (Graph* graph : result->graphs()) InferTypes(*graph);
    RequireValid(*result);
  }));
  return result;
}

}  // namespace tenon::onnx

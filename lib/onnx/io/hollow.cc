#include "lib/onnx/io/hollow.h"

#include <absl/container/flat_hash_set.h>

#include "lib/core/support/zero_pages.h"
#include "lib/onnx/io/import.h"
#include "lib/onnx/io/refusal.h"
#include "tenon/ir/builder.h"

namespace tenon::onnx {
namespace {

Tensor ZerosFor(const TensorHeader& header) {
  const auto zeros = std::make_shared<const ZeroPages>(header.num_bytes);
  return header.With(zeros->bytes(), zeros);
}

void OutlineGraph(Builder& builder, const pb::GraphProto& graph) {
  for (const pb::TensorProto& weight : graph.initializer()) {
    const TensorHeader header(weight);
    if (header.type != ElementType::kString)
      builder.Constant(ZerosFor(header))->SetName(weight.name());
  }
  for (const pb::NodeProto& node : graph.node()) {
    builder.Create({CanonicalDomain(node.domain()), node.op_type()}, {}, {},
                   std::span<const Type>());
    for (const pb::AttributeProto& attribute : node.attribute()) {
      if (attribute.has_g()) OutlineGraph(builder, attribute.g());
    }
  }
}

}  // namespace

std::unique_ptr<Module> ImportWithoutData(Context& context, const pb::ModelProto& model,
                                          const BytesInPlace& in_place) {
  const auto read_tensor = [&](const pb::TensorProto& proto) {
    const TensorHeader header(proto);
    if (const auto found = in_place.find(&proto); found != in_place.end()) {
      if (std::ssize(found->second) != header.num_bytes) return header.With(found->second, nullptr);
      return ZerosFor(header);
    }
    if (proto.data_location() != pb::TensorProto::EXTERNAL) return ReadInlineTensor(proto);
    // Inference would take the zeros for sizes.
    constexpr int64_t kMostSizes = 16;
    if (header.type == ElementType::kInt64 && CountElements(header.shape) <= kMostSizes) {
      Refuse("it is needed to infer shapes");
    }
    return ZerosFor(header);
  };
  return Import(context, model, read_tensor, nullptr);
}

std::unique_ptr<Module> ImportOutline(Context& context, const pb::ModelProto& model) {
  if (!model.has_graph()) Refuse("it has no graph");
  auto module = std::make_unique<Module>(context);
  Graph& graph = module->main();
  for (const auto& opset : model.opset_import())
    graph.SetOpset(CanonicalDomain(opset.domain()), opset.version());
  absl::flat_hash_set<std::string_view> weights;
  for (const pb::TensorProto& weight : model.graph().initializer()) weights.insert(weight.name());
  for (const pb::ValueInfoProto& input : model.graph().input()) {
    if (!weights.contains(input.name()))
      graph.AddInput(input.name(), ReadType(context, input.type()));
  }
  Builder builder = Builder::AtEnd(graph);
  OutlineGraph(builder, model.graph());
  for (const pb::ValueInfoProto& output : model.graph().output()) {
    graph.boundary().AppendInput(nullptr);
    graph.SetOutputPort(graph.num_results() - 1, {output.name(), ReadType(context, output.type())});
  }
  return module;
}

}  // namespace tenon::onnx

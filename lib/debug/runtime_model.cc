#include "lib/debug/runtime_model.h"

#include <absl/container/flat_hash_set.h>

#include <algorithm>
#include <cmath>

#include "lib/core/support/status_macros.h"
#include "lib/onnx/io/wire.h"
#include "tenon/onnx/onnx.h"
#include "tenon/pass/census.h"

namespace tenon::debug {
namespace {

namespace pb = onnx::pb;

// Protobuf's limit is 2 GiB, for the weights and all else.
constexpr int64_t kMaxBytesInMemory = int64_t{3} << 29;
// With this many the search takes about half a second.
constexpr int kMinExtraOutputs = 1500;

bool NamesEverySize(const pb::ValueInfoProto& value) {
  const auto& tensor = value.type().tensor_type();
  return tensor.has_shape() && std::ranges::all_of(tensor.shape().dim(), [](const auto& dim) {
           return dim.has_dim_value() || dim.has_dim_param();
         });
}

void AddExtraOutputs(const pb::GraphProto& graph, RuntimeModel& model) {
  if (graph.node_size() < kMinExtraOutputs) return;
  absl::flat_hash_set<std::string_view> settled = {""};
  for (const pb::ValueInfoProto& output : graph.output()) settled.insert(output.name());
  for (const pb::ValueInfoProto& value : graph.value_info()) {
    if (NamesEverySize(value)) settled.insert(value.name());
  }
  pb::ModelProto extra;
  for (const pb::NodeProto& node : graph.node()) {
    if (node.op_type() == "Constant") continue;
    for (const std::string& name : node.output()) {
      if (settled.insert(name).second) extra.mutable_graph()->add_output()->set_name(name);
    }
  }
  if (extra.graph().output_size() < kMinExtraOutputs) return;
  model.num_extra_outputs = extra.graph().output_size();
  model.extra_outputs = extra.SerializeAsString();
}

RuntimeModel Survey(std::shared_ptr<const InputFile> file) {
  RuntimeModel model{std::move(file)};
  // The runtime says itself what is wrong with a file.
  onnx::Guard("", [&] {
    pb::ModelProto proto;
    onnx::ParseModel(*model.file, proto);
    model.nodes = proto.graph().node_size();
    for (const pb::TensorProto& tensor : proto.graph().initializer()) {
      const Shape shape(tensor.dims().begin(), tensor.dims().end());
      model.weight_elements += static_cast<double>(CountElements(shape).value_or(0));
    }
    AddExtraOutputs(proto.graph(), model);
  }).IgnoreError();
  return model;
}

}  // namespace

// Generous: the time is linear in the weights, and at worst quadratic in the nodes.
double RuntimeModel::Patience() const {
  constexpr double kElementsPerUnit = 2.5e8;
  constexpr double kNodesPerUnit = 7000;
  return std::round(1 + weight_elements / kElementsPerUnit + std::pow(nodes / kNodesPerUnit, 2));
}

absl::StatusOr<RuntimeModel> RuntimeModel::OfFile(const std::string& path) {
  TENON_ASSIGN_OR_RETURN(auto file, InputFile::Open(path));
  return Survey(std::move(file));
}

absl::StatusOr<RuntimeModel> RuntimeModel::Of(const Module& module) {
  if (TakeCensus(module).weight_bytes <= kMaxBytesInMemory) {
    absl::StatusOr<std::string> bytes = onnx::Serialize(module);
    if (!bytes.ok()) return absl::UnimplementedError(bytes.status().message());
    return Survey(InputFile::FromBytes(*std::move(bytes), "<memory>"));
  }
  auto folder = std::make_unique<ScratchFolder>();
  const std::string path = folder->Path("model.onnx");
  if (const absl::Status status = onnx::Save(module, path); !status.ok()) {
    return absl::UnimplementedError(status.message());
  }
  TENON_ASSIGN_OR_RETURN(RuntimeModel model, OfFile(path));
  model.folder = std::move(folder);
  return model;
}

}  // namespace tenon::debug

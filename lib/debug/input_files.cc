// Gives the tensors in a user's files to a graph's inputs.

#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <onnx/onnx_pb.h>

#include <filesystem>

#include "lib/core/support/status_macros.h"
#include "lib/core/support/strings.h"
#include "lib/debug/numpy.h"
#include "tenon/debug/inputs.h"
#include "tenon/ir/context.h"
#include "tenon/onnx/model_proto.h"

namespace tenon::debug {
namespace {

using File = std::shared_ptr<const InputFile>;

absl::Status Bad(std::string_view message) { return absl::InvalidArgumentError(message); }

// Through a model that returns the tensor, so that the importer's checks apply.
absl::StatusOr<NamedTensors> ReadTensorProto(Context& context, const File& file) {
  ::ONNX_NAMESPACE::ModelProto model;
  model.set_ir_version(::ONNX_NAMESPACE::IR_VERSION);
  model.add_opset_import()->set_version(onnx::NewestOpset());
  auto& proto = *model.mutable_graph()->add_initializer();
  if (!proto.ParseFromString(std::string(file->bytes())) || !proto.has_data_type()) {
    return Bad("this is no ONNX tensor");
  }
  const std::string name = proto.name();
  proto.set_name("tensor");
  model.mutable_graph()->add_output()->set_name("tensor");
  TENON_ASSIGN_OR_RETURN(const auto module, onnx::FromProto(context, model));
  return NamedTensors{{name, *module->main().result().constant_tensor()}};
}

class InputReader {
 public:
  explicit InputReader(const Graph& graph) : graph_(graph) {
    for (const Port& port : graph.input_ports()) names_.push_back(port.name);
  }

  absl::Status Read(const std::string& argument) {
    std::string path = argument;
    std::string name;
    std::error_code error;
    if (const size_t equals = path.find('=');
        equals != std::string::npos && !std::filesystem::exists(path, error)) {
      name = argument.substr(0, equals);
      path = argument.substr(equals + 1);
    }
    TENON_ASSIGN_OR_RETURN(const File file, InputFile::Open(path));
    const absl::Status status =
        file->bytes().starts_with("PK") ? AddArchive(file) : AddLoose(file, name);
    return status.ok() ? status : Bad(absl::StrCat(path, ": ", status.message()));
  }

  std::vector<Values> Take() {
    if (!loose_.empty()) runs_.push_back(std::move(loose_));
    return std::move(runs_);
  }

 private:
  bool IsInput(const std::string& name) const { return std::ranges::count(names_, name) > 0; }

  // Empty if there is none.
  std::string NextInput(const Values& run) const {
    for (const Port& port : graph_.input_ports()) {
      if (port.default_value.is_null() && !run.contains(port.name)) return port.name;
    }
    return "";
  }

  absl::Status AddArchive(const File& file) {
    TENON_ASSIGN_OR_RETURN(const NamedTensors tensors, ReadNpz(file->bytes()));
    Values& run = runs_.emplace_back();
    for (const auto& [name, tensor] : tensors) {
      const bool is_positional = name.starts_with("arr_") && !IsInput(name);
      TENON_RETURN_IF_ERROR(Add(run, is_positional ? NextInput(run) : name, tensor));
    }
    return absl::OkStatus();
  }

  absl::Status AddLoose(const File& file, std::string name) {
    NamedTensors read;
    if (absl::EndsWithIgnoreCase(file->name(), ".pb")) {
      TENON_ASSIGN_OR_RETURN(read, ReadTensorProto(graph_.context(), file));
    } else {
      TENON_ASSIGN_OR_RETURN(const Tensor tensor, ReadNpy(file));
      read = {{std::filesystem::path(file->name()).stem(), tensor}};
    }
    if (name.empty()) name = IsInput(read[0].first) ? read[0].first : NextInput(loose_);
    return Add(loose_, name, read[0].second);
  }

  absl::Status Add(Values& run, const std::string& name, const Tensor& tensor) const {
    if (name.empty()) return Bad("there are more tensors than the model has inputs");
    if (!IsInput(name)) {
      return Bad(absl::StrCat("the model has no input '", name, "'", Suggest(name, names_)));
    }
    const Type wanted = graph_.argument(std::ranges::find(names_, name) - names_.begin()).type();
    if (const Type given = graph_.context().TypeOf(tensor); !Agree(wanted, given)) {
      return Bad(absl::StrCat("the input '", name, "' is ", ToString(wanted), ", but the file has ",
                              ToString(given)));
    }
    if (!run.emplace(name, tensor).second) return Bad("the input '" + name + "' is given twice");
    return absl::OkStatus();
  }

  const Graph& graph_;
  std::vector<std::string> names_;
  std::vector<Values> runs_;
  Values loose_;
};

}  // namespace

absl::StatusOr<std::vector<Values>> ReadInputs(const Graph& graph,
                                               std::span<const std::string> paths) {
  InputReader reader(graph);
  for (const std::string& path : paths) TENON_RETURN_IF_ERROR(reader.Read(path));
  return reader.Take();
}

}  // namespace tenon::debug

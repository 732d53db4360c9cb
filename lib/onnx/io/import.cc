#include "lib/onnx/io/import.h"

#include <algorithm>

#include "lib/older_packages/later_opsets.h"
#include "lib/onnx/io/encoded_graphs.h"
#include "lib/onnx/io/graph_reader.h"
#include "lib/onnx/io/node_order.h"
#include "lib/onnx/schemas/catalog.h"
#include "lib/onnx/schemas/unknown_operators.h"
#include "tenon/onnx/versions.h"
#include "tenon/pass/registry.h"

namespace tenon::onnx {
namespace {

// Before this, a model had no opset imports.
constexpr int64_t kIrVersionWithOpsets = 3;
constexpr size_t kMaxNamesListed = 4;
constexpr size_t kMaxUnknownOperators = 20;

// "'a', 'b', 'c', 'd' and 5 more"
std::string ListNames(const std::vector<std::string>& names) {
  std::string text;
  for (size_t i = 0; i < std::min(names.size(), kMaxNamesListed); ++i) {
    absl::StrAppend(&text, i > 0 ? ", " : "", Named(names[i]));
  }
  if (names.size() > kMaxNamesListed) {
    absl::StrAppend(&text, " and ", names.size() - kMaxNamesListed, " more");
  }
  return text;
}

void ReadOpsets(const Repeated<pb::OperatorSetIdProto>& imports, Graph& graph) {
  while (!graph.opsets().empty()) graph.SetOpset(std::string(graph.opsets().back().domain), 0);
  for (const pb::OperatorSetIdProto& opset : imports) {
    // An unknown domain that has no version is imported where a node uses it.
    if (opset.version() < 1 && NewestVersion(CanonicalDomain(opset.domain())) == 0) continue;
    if (opset.version() < 1) {
      Refuse("the domain ", Named(opset.domain()), " is imported at version ", opset.version());
    }
    graph.SetOpset(CanonicalDomain(opset.domain()), opset.version());
  }
  const auto domain_of = [](const auto& opset) { return CanonicalDomain(opset.domain()); };
  graph.Annotate(key::kUnknownInOpsets, UnknownFieldsIn(imports, domain_of));
}

void ReadModelNotes(const pb::ModelProto& model, TensorReader read_tensor, Module& module) {
  Notes notes = {{key::kIrVersion, model.ir_version()}};
  const auto add = [&](std::string_view name, const std::string& text) {
    if (!text.empty()) notes.push_back({name, text});
  };
  add(key::kProducerName, model.producer_name());
  add(key::kProducerVersion, model.producer_version());
  add(key::kDomain, model.domain());
  if (model.model_version() != 0) notes.push_back({key::kModelVersion, model.model_version()});
  std::ranges::move(ReadNotes(module.context(), model), std::back_inserter(notes));
  ReadVerbatim(key::kDevices, ModelDevicesOf(model), notes);

  // The output may go to another folder, so nothing may still point at the old data files.
  Repeated<pb::TrainingInfoProto> training = model.training_info();
  for (pb::TrainingInfoProto& info : training) {
    if (!info.has_algorithm()) continue;
    for (pb::TensorProto& tensor : *info.mutable_algorithm()->mutable_initializer()) {
      if (tensor.data_location() != pb::TensorProto::EXTERNAL) continue;
      tensor.set_raw_data(std::string(AsChars(read_tensor(tensor).bytes())));
      tensor.clear_data_location();
      tensor.clear_external_data();
    }
  }
  ReadVerbatim(key::kTrainingInfo, training, notes);
  Annotate(module, notes);
}

void AddDifferentiated(const pb::GraphProto& graph, std::vector<std::string_view>& names) {
  for (const pb::NodeProto& node : graph.node()) {
    if (node.domain() != kGradient.domain() || node.op_type() != kGradient.name()) continue;
    for (const pb::AttributeProto& attribute : node.attribute()) {
      if (attribute.has_s()) names.emplace_back(attribute.s());
      names.insert(names.end(), attribute.strings().begin(), attribute.strings().end());
    }
  }
}

Pinned FindPinned(const pb::ModelProto& model) {
  Pinned pinned;
  AddDifferentiated(model.graph(), pinned.differentiated);
  for (const pb::TrainingInfoProto& info : model.training_info()) {
    for (const auto& binding : info.initialization_binding()) pinned.trained.insert(binding.key());
    for (const auto& binding : info.update_binding()) pinned.trained.insert(binding.key());
    AddFreeNames(info.algorithm(), pinned.read);
    AddDifferentiated(info.algorithm(), pinned.differentiated);
  }
  pinned.read.insert(pinned.read.end(), pinned.differentiated.begin(), pinned.differentiated.end());
  return pinned;
}

OpName NameOf(const pb::FunctionProto& function) {
  return {CanonicalDomain(function.domain()), function.name(), OverloadOf(function)};
}

// Why the default domain has no such operator at `opset`.
std::string ExplainUnknown(const OpName& op, int64_t opset) {
  const int64_t later = FirstLaterVersion(op, opset);
  return later != 0 ? absl::StrCat(op.name(), " needs opset ", later)
                    : "it is kept as it is" + SuggestOperator(op);
}

// Only a warning, since runtimes add operators of their own to the default domain.
void WarnOfUnknownOperators(const Module& module, std::vector<Diagnostic>& warnings) {
  absl::flat_hash_set<std::pair<std::string, int64_t>> seen;
  size_t count = 0;
  for (const Graph* graph : module.graphs()) {
    const int64_t opset = graph->opset("");
    if (opset < kOldestOpset || opset > NewestVersion("")) continue;
    for (const Node& node : graph->Walk()) {
      const OpName& op = node.name();
      if (node.op().is_known || !op.domain().empty() || node.callee() != nullptr ||
          !seen.emplace(std::string(op.name()), opset).second || FindSchema(op, opset) != nullptr) {
        continue;
      }
      warnings.push_back(
          {.severity = Severity::kWarning,
           .title = absl::StrCat("opset ", opset, " has no operator ", Named(op.name())),
           .code = "unknown-operator",
           .message = ExplainUnknown(op, opset),
           .location = ToString(node.location())});
      if (++count == kMaxUnknownOperators) return;
    }
  }
}

std::vector<Diagnostic> Warnings(const Module& module, const Findings& findings) {
  std::vector<Diagnostic> warnings;
  const auto warn = [&](std::string code, std::string title, std::string message) {
    warnings.push_back({.severity = Severity::kWarning,
                        .title = std::move(title),
                        .code = std::move(code),
                        .message = std::move(message)});
  };
  for (const Opset& opset : module.main().opsets()) {
    const int64_t newest = NewestVersion(opset.domain);
    const std::string name = absl::StrCat("opset ", opset.version,
                                          opset.domain.empty() ? "" : " of " + Named(opset.domain));
    if (opset.domain.empty() && opset.version > newest && opset.version <= kLastSurveyedOpset) {
      warn("new-opset",
           absl::StrCat(name, " is newer than the ONNX library of this build knows (", newest, ")"),
           "operators that are new or have changed since are kept as they are");
    } else if (newest != 0 && opset.version > newest) {
      warn("new-opset", absl::StrCat(name, " is newer than Tenon knows (", newest, ")"),
           "its operators may have changed, so they are kept as they are");
    } else if (opset.domain.empty() && opset.version < kOldestOpset) {
      warn("old-opset", absl::StrCat(name, " is older than Tenon optimizes (", kOldestOpset, ")"),
           "its operators are kept as they are");
      warnings.back().hints.push_back({.option = "opset", .after = " converts the model first"});
    }
  }
  WarnOfUnknownOperators(module, warnings);
  if (!findings.missing_imports.empty()) {
    warn("missing-opset", "nodes use a domain that is not imported",
         "an import was added for " + ListNames(findings.missing_imports));
  }
  if (!findings.stale_types.empty()) {
    warn("stale-value-info", "the model's value_info is out of date",
         absl::StrCat("it does not fit the graph, and was dropped, for ",
                      ListNames(findings.stale_types)));
  }
  if (const std::vector<std::string>& found = findings.body_types; !found.empty()) {
    warn("body-declaration", "a loop's body declares what does not fit the graph",
         absl::StrCat("the body declares ", found[0], "; that declaration was dropped",
                      found.size() > 1 ? absl::StrCat(", and ", found.size() - 1, " more") : ""));
  }
  if (!findings.negative_sizes.empty()) {
    warn("negative-size", "a declared size is negative",
         "it is read as unknown in " + ListNames(findings.negative_sizes));
  }
  if (!findings.repeated_node_names.empty()) {
    warn("repeated-node-name", "several nodes have the same name",
         "all but the first get a suffix on saving: " + ListNames(findings.repeated_node_names));
  }
  if (!findings.repeated_initializers.empty()) {
    warn("repeated-initializer", "several initializers have the same name",
         "as in ONNX Runtime, the last one counts: " + ListNames(findings.repeated_initializers));
  }
  return warnings;
}

std::unique_ptr<Module> ImportModel(Context& context, const pb::ModelProto& model,
                                    EncodedGraphs* encoded, TensorReader read_tensor,
                                    std::vector<Diagnostic>* warnings) {
  if (context.registry().constant_operator().empty()) {
    Refuse("the context has no ONNX operators; call tenon::onnx::Register first");
  }
  if (!model.has_graph()) Refuse("the file has no graph: it is truncated, or not an ONNX model");
  if (model.ir_version() < 1) Refuse("the model states no IR version");
  // Imports follow the graph in the file, so a cut between the two leaves a well-formed message.
  if (model.opset_import().empty() && model.ir_version() >= kIrVersionWithOpsets) {
    Refuse("the model imports no opset; the file may be truncated");
  }

  auto module = std::make_unique<Module>(context);
  ReadModelNotes(model, read_tensor, *module);
  ReadOpsets(model.opset_import(), module->main());
  if (model.opset_import().empty()) module->main().SetOpset("", 1);

  std::vector<Graph*> functions;
  for (const pb::FunctionProto& proto : model.functions()) {
    if (proto.name().empty()) Refuse("a function has no name");
    if (module->FindFunction(NameOf(proto)) != nullptr) {
      Refuse("the function ", Named(ToString(NameOf(proto))), " is defined twice");
    }
    functions.push_back(&module->AddFunction(NameOf(proto)));
  }
  GraphReader reader(context, read_tensor, model.ir_version(), encoded);
  for (int i = 0; i < model.functions_size(); ++i) {
    Within([&] { return "function " + Named(ToString(functions[i]->name())); },
           [&] {
             ReadOpsets(model.functions(i).opset_import(), *functions[i]);
             reader.ReadFunction(model.functions(i), *functions[i]);
           });
    reader.InferTypes(*functions[i]);
  }
  reader.ReadMain(model.graph(), FindPinned(model), module->main());
  reader.InferTypes(module->main());

  if (warnings != nullptr) {
    std::ranges::move(Warnings(*module, reader.findings()), std::back_inserter(*warnings));
  }
  return module;
}

std::unique_ptr<Module> ImportInPlace(Context& context, const pb::ModelProto& model,
                                      EncodedGraphs* encoded,
                                      const std::shared_ptr<const InputFile>& file,
                                      const BytesInPlace& in_place, TensorReader read_other,
                                      std::vector<Diagnostic>* warnings) {
  const auto read_tensor = [&](const pb::TensorProto& proto) {
    const auto found = in_place.find(&proto);
    return found != in_place.end() && proto.data_location() != pb::TensorProto::EXTERNAL
               ? TensorHeader(proto).With(found->second, file)
               : read_other(proto);
  };
  std::unique_ptr<Module> module = ImportModel(context, model, encoded, read_tensor, warnings);
  file->Release(file->bytes());
  return module;
}

}  // namespace

std::unique_ptr<Module> Import(Context& context, const pb::ModelProto& model,
                               TensorReader read_tensor, std::vector<Diagnostic>* warnings) {
  return ImportModel(context, model, nullptr, read_tensor, warnings);
}

std::unique_ptr<Module> ImportInOnePass(Context& context,
                                        const std::shared_ptr<const InputFile>& file,
                                        TensorReader read_other,
                                        std::vector<Diagnostic>* warnings) {
  try {
    EncodedGraphs encoded(context, *file);
    return ImportInPlace(context, encoded.model(), &encoded, file, encoded.in_place(), read_other,
                         warnings);
  } catch (const Refusal&) {
    return nullptr;
  }
}

std::unique_ptr<Module> ImportFile(Context& context, const std::shared_ptr<const InputFile>& file,
                                   TensorReader read_other, std::vector<Diagnostic>* warnings) {
  if (auto module = ImportInOnePass(context, file, read_other, warnings)) return module;
  google::protobuf::Arena arena;
  pb::ModelProto& model = *google::protobuf::Arena::Create<pb::ModelProto>(&arena);
  const BytesInPlace in_place = ParseModel(*file, model);
  file->Release(file->bytes());
  return ImportInPlace(context, model, nullptr, file, in_place, read_other, warnings);
}

}  // namespace tenon::onnx

#include "lib/onnx/io/export.h"

#include <google/protobuf/io/coded_stream.h>

#include <algorithm>
#include <limits>

#include "lib/core/pass/operator_contract.h"
#include "lib/onnx/io/exporter.h"
#include "lib/onnx/io/node_order.h"
#include "lib/onnx/shapes/empty_stacks.h"
#include "tenon/onnx/versions.h"
#include "tenon/text/text.h"

namespace tenon::onnx {
namespace {

// Before this, every initializer had to be an input too.
constexpr int64_t kIrVersionWithConstants = 4;
constexpr int64_t kIrVersionWithFunctions = 8;
constexpr int64_t kIrVersionWithOverloads = 10;
constexpr int64_t kOpsetWithIntegerConstant = 9;

bool FitsConstantNode(const Node& weight) {
  using enum ElementType;
  const ElementType type = weight.output().type().element_type();
  return weight.graph().opset("") >= kOpsetWithIntegerConstant || type == kFloat16 ||
         type == kFloat32 || type == kFloat64;
}
bool IsHidden(const Port& port) {
  return FieldsOf(&port.annotations).Find(key::kHidden) != nullptr;
}

// A rewrite may give a block a result that comes from an unknown operator. Runtimes need its
// element type, which the output that it goes to has kept.
Type WritableResultType(const Block& block, size_t index) {
  const Type declared = DeclaredResultType(block, index);
  const Type type = declared.is_unknown() ? block.result(index).type() : declared;
  if (!type.is_tensor() || type.element_type() != ElementType::kUnknown) return declared;
  const Node& owner = *block.owner();
  const size_t leading = block.num_results() - std::min(block.num_results(), owner.num_outputs());
  if (index < leading || !owner.op().is_known) return declared;
  const ElementType element = owner.output(index - leading).type().element_type();
  return element == ElementType::kUnknown ? declared : type.WithElementType(element);
}

int64_t IrVersionOf(const Module& module) {
  if (const Attribute* stated = module.annotations().Find(key::kIrVersion)) {
    if (stated->AsInt() < 1) Refuse("there is no IR version ", stated->AsInt());
    return stated->AsInt();
  }
  int64_t version = IrVersionFor(VersionIn(module.main(), ""));
  for (const Graph* function : module.functions()) {
    version = std::max(version, function->name().overload().empty() ? kIrVersionWithFunctions
                                                                    : kIrVersionWithOverloads);
  }
  return version;
}

// Before IR version 4 such a weight would have to move to the main graph, and be captured.
bool HasIsolatedWeight(const Module& module) {
  for (const Node& node : module.main().Walk()) {
    if (!IsWeight(node) || FitsConstantNode(node)) continue;
    for (const Node* outer = node.block().owner(); outer != nullptr;
         outer = outer->block().owner()) {
      if (outer->def().isolated) return true;
    }
  }
  return false;
}

// Before IR version 4 such an input would be read as a constant.
bool HasInputWithDefault(const Graph& graph) {
  return std::ranges::any_of(graph.input_ports(), [](const Port& port) {
    return !port.default_value.is_null() && !IsHidden(port);
  });
}

int64_t WritableIrVersion(const Module& module) {
  const int64_t version = IrVersionOf(module);
  if (version >= kIrVersionWithConstants) return version;
  return HasIsolatedWeight(module) || HasInputWithDefault(module.main()) ? kIrVersionWithConstants
                                                                         : version;
}

}  // namespace

Exporter::Exporter(const Module& module, TensorWriter write_tensor, const ExportOptions& options)
    : module_(module),
      context_(module.context()),
      write_tensor_(write_tensor),
      options_(options),
      ir_version_(WritableIrVersion(module)),
      names_(module),
      quantization_(names_),
      size_names_(module) {}

WireWriter Exporter::WriteModel() {
  // The fields before the graph, and those between it and the functions.
  pb::ModelProto model;
  pb::ModelProto middle;
  const Attributes notes = module_.annotations();
  model.set_ir_version(ir_version_);
  if (const auto* text = notes.Find(key::kProducerName)) model.set_producer_name(text->AsString());
  if (const auto* text = notes.Find(key::kProducerVersion)) {
    model.set_producer_version(text->AsString());
  }
  if (const auto* text = notes.Find(key::kDomain)) model.set_domain(text->AsString());
  if (const auto* number = notes.Find(key::kModelVersion)) model.set_model_version(number->AsInt());
  WriteNotes(context_, notes, model);
  middle.mutable_metadata_props()->Swap(model.mutable_metadata_props());
  pb::ModelProto last;
  WriteVerbatim(key::kDevices, notes, *MutableModelDevices(last));

  WireWriter functions;
  for (const Graph* function : module_.functions()) {
    Within([&] { return "function " + Named(ToString(function->name())); },
           [&] {
             functions.AddNested(pb::ModelProto::kFunctionsFieldNumber,
                                 [&] { WriteFunction(*function, functions); });
           });
  }
  Begin(module_.main());
  for (const std::string_view domain : introduced_domains_) Use(domain);
  WireWriter out;
  out.AddFields(model);
  out.AddNested(pb::ModelProto::kGraphFieldNumber, [&] { WriteGraph(module_.main(), out); });
  WriteTrainingInfo(middle);
  names_.Leave();
  if (const std::string why = has_old_nodes_ ? ObjectToOldNodes(module_) : ""; !why.empty()) {
    Refuse("SetOpset has left old nodes: ", why);
  }
  if (opsets_.empty()) Use("");
  WriteOpsets(module_.main(), *middle.mutable_opset_import());
  for (const std::string& name : quantization_.dropped()) {
    Warn("annotation-dropped", "the quantization annotation of " + Named(name) + " is not written",
         "it names a parameter that the graph no longer has");
  }
  if (has_dropped_notes_) {
    Warn("text-drops-metadata", "doc strings and metadata inside the graph are not written",
         "ONNX's text syntax has no place for them; .onnx and .tir keep them");
  }
  out.AddFields(middle);
  out.AddFields(functions.bytes());
  out.AddFields(last);
  RequireMessageFits(out.bytes().size());
  return out;
}

void Exporter::Warn(std::string code, std::string title, std::string message) const {
  if (options_.warnings == nullptr) return;
  options_.warnings->push_back({.severity = Severity::kWarning,
                                .title = std::move(title),
                                .code = std::move(code),
                                .message = std::move(message)});
}

void Exporter::Begin(const Graph& graph) {
  opsets_.assign(graph.opsets().begin(), graph.opsets().end());
}

int64_t Exporter::Use(std::string_view domain) {
  const auto found = std::ranges::find(opsets_, domain, &Opset::domain);
  if (found != opsets_.end()) return found->version;
  opsets_.push_back({std::string(domain), VersionIn(module_.main(), domain)});
  if (std::ranges::count(introduced_domains_, domain) == 0) introduced_domains_.push_back(domain);
  return opsets_.back().version;
}

void Exporter::WriteOpsets(const Graph& graph, Repeated<pb::OperatorSetIdProto>& imports) const {
  EntryFields in_imports(graph.annotations().Find(key::kUnknownInOpsets));
  for (const Opset& opset : opsets_) {
    pb::OperatorSetIdProto& proto = *imports.Add();
    proto.set_domain(std::string(opset.domain));
    proto.set_version(opset.version);
    // A domain that was imported twice is written once.
    while (in_imports.MoveNext(opset.domain, *proto.mutable_unknown_fields())) continue;
  }
}

Exporter::OpenBlock Exporter::Enter(const Block& block) {
  OpenBlock open{block};
  const auto survey = [&](const Value& value) {
    if (!value.declared_type().is_unknown() || !value.annotations().empty()) {
      open.noted.push_back(&value);
    }
  };
  std::ranges::for_each(block.arguments(), survey);
  open.results = names_.Enter(block, [&](const Node& node) {
    std::ranges::for_each(node.outputs(), survey);
    const std::string_view name = node.location().name;
    if (!name.empty() && !IsWeight(node) && !open.node_names.Claim(name)) {
      open.renamed.emplace_back(&node, name);
    }
  });
  for (auto& [node, name] : open.renamed) name = open.node_names.Fresh(name);
  return open;
}

void Exporter::WriteMainInputs(const Graph& graph, Initializers& initializers, WireWriter& inputs,
                               std::vector<std::string_view>& described) {
  std::vector<std::pair<int64_t, const Value*>> constants;
  if (ir_version_ < kIrVersionWithConstants) {
    for (const Node& node : graph.Walk()) {
      if (!IsWeight(node)) continue;
      if (node.block().owner() != nullptr) {
        if (FitsConstantNode(node)) continue;
        names_.Hoist(node.output());
        WriteInitializer(names_.Of(&node.output()), node.attribute("value"), node.annotations(),
                         initializers);
      }
      const Attribute* position = node.annotations().Find(key::kInputPosition);
      constants.emplace_back(
          position != nullptr ? position->AsInt() : std::numeric_limits<int64_t>::max(),
          &node.output());
    }
    std::ranges::stable_sort(constants, {}, [](const auto& entry) { return entry.first; });
  }
  int64_t count = 0;
  const auto list = [&](std::string_view name, const Port& port, const Value& value) {
    WritePort(name, port, value, pb::GraphProto::kInputFieldNumber, inputs);
    ++count;
  };
  auto next = constants.begin();
  const auto list_constants = [&](bool all) {
    for (; next != constants.end() && (all || next->first <= count); ++next) {
      described.push_back(names_.Of(next->second));
      list(described.back(), {}, *next->second);
    }
  };
  for (const Value& argument : graph.arguments()) {
    list_constants(false);
    const Port& port = graph.input_ports()[argument.index()];
    const std::string_view name = names_.Of(&argument);
    if (!IsHidden(port)) list(name, port, argument);
    if (!port.default_value.is_null()) {
      WriteInitializer(name, port.default_value,
                       FieldsOf(FieldsOf(&port.annotations).Find(key::kTensor)), initializers);
    }
  }
  list_constants(true);
}

void Exporter::WriteGraph(const Block& block, WireWriter& out) {
  using Proto = pb::GraphProto;
  const bool is_main = block.owner() == nullptr;
  const OpenBlock open = Enter(block);
  quantization_.Enter(block, open.noted);
  std::vector<std::string_view> described;
  Initializers initializers;
  WireWriter inputs;
  if (is_main) {
    WriteMainInputs(block.graph(), initializers, inputs, described);
  } else {
    for (const Value& argument : block.arguments()) {
      WriteSlot(names_.Of(&argument), block, argument, argument.declared_type(),
                Proto::kInputFieldNumber, inputs);
    }
  }
  WriteNodes(open, is_main || ir_version_ >= kIrVersionWithConstants ? &initializers : nullptr,
             Proto::kNodeFieldNumber, out);
  const Attribute* name = block.annotations().Find(key::kName);
  out.AddText(Proto::kNameFieldNumber, name != nullptr ? std::string_view(name->AsString())
                                       : is_main       ? "main"
                                                       : block.label());
  out.AddFields(initializers.dense.bytes());
  WriteDoc(block.annotations(), Proto::kDocStringFieldNumber, out);
  out.AddFields(inputs.bytes());
  for (size_t i = 0; i < open.results.size(); ++i) {
    if (!is_main) {
      WriteSlot(open.results[i], block, block.result(i), WritableResultType(block, i),
                Proto::kOutputFieldNumber, out);
    } else if (const Port& port = block.graph().output_ports()[i]; !IsHidden(port)) {
      WritePort(open.results[i], port, block.result(i), Proto::kOutputFieldNumber, out);
    } else {
      continue;
    }
    described.push_back(open.results[i]);
  }
  WriteValueInfos(open, described, Proto::kValueInfoFieldNumber, out);
  for (const pb::TensorAnnotation& annotation : quantization_.Leave()) {
    out.AddMessage(Proto::kQuantizationAnnotationFieldNumber, annotation);
  }
  out.AddFields(initializers.sparse.bytes());
  WriteMetadata(block.annotations(), kGraphMetadataField, out);
}

void Exporter::WriteFunction(const Graph& graph, WireWriter& out) {
  using Proto = pb::FunctionProto;
  Begin(graph);
  const OpenBlock open = Enter(graph);
  out.AddText(Proto::kNameFieldNumber, graph.name().name());
  WireWriter infos;
  for (const Value& argument : graph.arguments()) {
    const Port& port = graph.input_ports()[argument.index()];
    out.AddText(Proto::kInputFieldNumber, names_.Of(&argument));
    if (!options_.for_text && (!port.type.is_unknown() || !port.annotations.is_null())) {
      WritePort(names_.Of(&argument), port, argument, kFunctionInfoField, infos);
    }
  }
  for (const std::string_view result : open.results) out.AddText(Proto::kOutputFieldNumber, result);
  // The fields between the doc string and the value_info.
  Proto middle;
  for (const NamedAttribute& parameter : graph.parameters()) {
    if (parameter.value.is_null()) {
      out.AddText(Proto::kAttributeFieldNumber, parameter.name);
      continue;
    }
    auto defaults = MutableDefaults(middle);
    pb::AttributeProto& attribute = *defaults->Add();
    WriteAttribute(parameter, attribute);
    AddAttributeNotes(graph.annotations(), parameter.name, attribute);
  }
  WriteNodes(open, nullptr, Proto::kNodeFieldNumber, out);
  if (!options_.for_text) WriteValueInfos(open, {}, kFunctionInfoField, infos);
  WriteDoc(graph.annotations(), Proto::kDocStringFieldNumber, out);
  WriteOpsets(graph, *middle.mutable_opset_import());
  middle.set_domain(std::string(graph.name().domain()));
  out.AddFields(middle);
  out.AddFields(infos.bytes());
  Proto last;
  SetOverload(graph.name().overload(), last);
  out.AddFields(last);
  WriteMetadata(graph.annotations(), kFunctionMetadataField, out);
  names_.Leave();
}

void Exporter::WriteTrainingInfo(pb::ModelProto& model) const {
  WriteVerbatim(key::kTrainingInfo, module_.annotations(), *model.mutable_training_info());
  std::vector<std::string_view> reads;
  for (const pb::TrainingInfoProto& info : model.training_info()) {
    AddFreeNames(info.algorithm(), reads);
  }
  const auto lost =
      std::ranges::find_if_not(reads, [&](std::string_view name) { return names_.Contains(name); });
  if (lost == reads.end()) return;
  Warn("training-info-dropped", "the model's training info is not written",
       absl::StrCat("it reads ", Named(*lost), ", which the graph no longer has"));
  model.clear_training_info();
}

WireWriter Export(const Module& module, TensorWriter write_tensor, const ExportOptions& options) {
  return Exporter(module, write_tensor, options).WriteModel();
}

void Export(const Module& module, pb::ModelProto& model, TensorWriter write_tensor,
            const ExportOptions& options) {
  const WireWriter written = Export(module, write_tensor, options);
  google::protobuf::io::CodedInputStream stream(
      reinterpret_cast<const uint8_t*>(written.bytes().data()),
      static_cast<int>(written.bytes().size()));
  stream.SetRecursionLimit(std::numeric_limits<int>::max());
  if (!model.ParseFromCodedStream(&stream)) Refuse("protobuf cannot read it back");
}

}  // namespace tenon::onnx

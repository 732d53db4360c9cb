#include "lib/onnx/io/export.h"

#include <absl/strings/strip.h>

#include <algorithm>
#include <limits>

#include "lib/core/pass/operator_contract.h"
#include "lib/onnx/io/names.h"
#include "lib/onnx/io/notes.h"
#include "lib/onnx/io/references.h"
#include "lib/onnx/io/scope.h"
#include "lib/onnx/shapes/empty_stacks.h"
#include "tenon/onnx/op_names.h"
#include "tenon/onnx/versions.h"
#include "tenon/text/text.h"

namespace tenon::onnx {
namespace {

// Before this, every initializer had to be an input too.
constexpr int64_t kIrVersionWithConstants = 4;
constexpr int64_t kIrVersionWithFunctions = 8;
constexpr int64_t kIrVersionWithOverloads = 10;
constexpr int64_t kOpsetWithIntegerConstant = 9;
constexpr int64_t kOpsetWithSequenceIdentity = 14;
constexpr int64_t kOpsetWithOptionalIdentity = 16;

bool IsWeight(const Node& node) { return node.Is(kInitializer) || node.Is(kSparseInitializer); }
bool FitsConstantNode(const Node& weight) {
  using enum ElementType;
  const ElementType type = weight.output().type().element_type();
  return weight.graph().opset("") >= kOpsetWithIntegerConstant || type == kFloat16 ||
         type == kFloat32 || type == kFloat64;
}
bool IsHidden(const Port& port) {
  return FieldsOf(&port.annotations).Find(key::kHidden) != nullptr;
}
Type Or(Type first, Type second) { return first.is_unknown() ? second : first; }

// A rewrite may give a block a result that comes from an unknown operator. Runtimes need its
// element type, which the output that it goes to has kept.
Type WritableResultType(const Block& block, size_t index) {
  const Type declared = DeclaredResultType(block, index);
  const Type type = Or(declared, block.result(index).type());
  if (!type.is_tensor() || type.element_type() != ElementType::kUnknown) return declared;
  const Node& owner = *block.owner();
  const size_t leading = block.num_results() - std::min(block.num_results(), owner.num_outputs());
  if (index < leading || !owner.op().is_known) return declared;
  const ElementType element = owner.output(index - leading).type().element_type();
  return element == ElementType::kUnknown ? declared : type.WithElementType(element);
}

std::string NameInErrors(const Node& node) {
  std::string text = Printable(ToString(node.name()));
  if (const std::string place = ToString(node.location()); !place.empty()) {
    absl::StrAppend(&text, " (", Printable(place), ")");
  } else if (node.num_outputs() > 0) {
    absl::StrAppend(&text, " (which makes ", ToString(node.output()), ")");
  }
  return text;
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

class Exporter {
 public:
  Exporter(const Module& module, TensorWriter write_tensor, const ExportOptions& options)
      : module_(module),
        context_(module.context()),
        write_tensor_(write_tensor),
        options_(options),
        ir_version_(WritableIrVersion(module)),
        names_(module),
        quantization_(names_),
        size_names_(module) {}

  void WriteModel(pb::ModelProto& model) {
    const Attributes notes = module_.annotations();
    model.set_ir_version(ir_version_);
    if (const auto* text = notes.Find(key::kProducerName))
      model.set_producer_name(text->AsString());
    if (const auto* text = notes.Find(key::kProducerVersion)) {
      model.set_producer_version(text->AsString());
    }
    if (const auto* text = notes.Find(key::kDomain)) model.set_domain(text->AsString());
    if (const auto* number = notes.Find(key::kModelVersion))
      model.set_model_version(number->AsInt());
    WriteNotes(context_, notes, model);
    WriteVerbatim(key::kDevices, notes, *MutableModelDevices(model));

    for (const Graph* function : module_.functions()) {
      Within([&] { return "function " + Named(ToString(function->name())); },
             [&] { WriteFunction(*function, *model.add_functions()); });
    }
    Begin(module_.main());
    for (const std::string_view domain : introduced_domains_) Use(domain);
    WriteGraph(module_.main(), *model.mutable_graph());
    WriteTrainingInfo(model);
    names_.Leave();
    if (const std::string why = has_old_nodes_ ? ObjectToOldNodes(module_) : ""; !why.empty()) {
      Refuse("SetOpset has left old nodes: ", why);
    }
    if (opsets_.empty()) Use("");
    WriteOpsets(*model.mutable_opset_import());
    for (const std::string& name : quantization_.dropped()) {
      Warn("annotation-dropped",
           "the quantization annotation of " + Named(name) + " is not written",
           "it names a parameter that the graph no longer has");
    }
    if (has_dropped_notes_) {
      Warn("text-drops-metadata", "doc strings and metadata inside the graph are not written",
           "ONNX's text syntax has no place for them; .onnx and .tir keep them");
    }
  }

 private:
  void Warn(std::string code, std::string title, std::string message) const {
    if (options_.warnings == nullptr) return;
    options_.warnings->push_back({.severity = Severity::kWarning,
                                  .title = std::move(title),
                                  .code = std::move(code),
                                  .message = std::move(message)});
  }

  template <class Message>
  void AddNotes(Attributes annotations, Message& proto) {
    if (!options_.for_text) return WriteNotes(context_, annotations, proto);
    has_dropped_notes_ = has_dropped_notes_ || annotations.Find(key::kDoc) != nullptr ||
                         annotations.Find(key::kMetadata) != nullptr ||
                         HasExportedAnnotation(context_, annotations);
  }

  // Opsets.

  void Begin(const Graph& graph) { opsets_.assign(graph.opsets().begin(), graph.opsets().end()); }

  // The domain's version in the current graph, which imports it from now on.
  int64_t Use(std::string_view domain) {
    const auto found = std::ranges::find(opsets_, domain, &Opset::domain);
    if (found != opsets_.end()) return found->version;
    opsets_.push_back({std::string(domain), VersionIn(module_.main(), domain)});
    if (std::ranges::count(introduced_domains_, domain) == 0) introduced_domains_.push_back(domain);
    return opsets_.back().version;
  }

  void WriteOpsets(Repeated<pb::OperatorSetIdProto>& imports) const {
    for (const Opset& opset : opsets_) {
      pb::OperatorSetIdProto& proto = *imports.Add();
      proto.set_domain(std::string(opset.domain));
      proto.set_version(opset.version);
    }
  }

  // Values.

  // ONNX Runtime infers a type that is missing, but refuses a tensor of no element type.
  static Type IfLoadable(Type inferred) {
    Type item = inferred;
    while (item.kind() == TypeKind::kList || item.kind() == TypeKind::kOptional)
      item = item.part(0);
    const bool is_vague =
        item.is_unknown() || (item.is_tensor() && item.element_type() == ElementType::kUnknown);
    return is_vague ? Type() : inferred;
  }

  void WriteInfo(std::string_view name, Type type, Attributes notes, pb::ValueInfoProto& info) {
    const auto write_dim = [&](Dim dim, DimProto& proto) {
      if (dim.is_symbolic() && dim.symbol().empty() && !dim.has_generated_symbol()) {
        proto.set_dim_param(std::string(size_names_.Of(dim)));
      } else {
        WritePlainDim(dim, proto);
      }
    };
    info.set_name(std::string(name));
    AddNotes(notes, info);
    if (type.is_unknown()) return;
    Within([&] { return Named(name); }, [&] { WriteType(type, *info.mutable_type(), write_dim); });
    if (const Attribute* original = notes.Find(key::kType); original && !options_.for_text) {
      RestoreSpelling(*original, *info.mutable_type());
    }
  }

  void WritePort(std::string_view name, const Port& port, const Value& value,
                 pb::ValueInfoProto& info) {
    const Attributes own = FieldsOf(&port.annotations);
    Notes notes(own.begin(), own.end());
    for (const NamedAttribute& note : value.annotations()) {
      if (own.Find(note.name) == nullptr) notes.push_back(note);
    }
    WriteInfo(name, Or(port.type, Or(value.declared_type(), IfLoadable(value.type()))), notes,
              info);
  }

  // An argument or result of a subgraph. It gets a type, unless the file did without.
  void WriteSlot(std::string_view name, const Block& block, const Value& value, Type declared,
                 pb::ValueInfoProto& info) {
    const bool is_own = &value.block() == &block;
    // ONNX's inference gives no type to an output that is an initializer.
    const bool needs_type = !is_own || value.ProducedBy(kInitializer) != nullptr ||
                            block.annotations().Find(key::kUntyped) == nullptr;
    WriteInfo(name, Or(declared, needs_type ? IfLoadable(value.type()) : Type()),
              is_own ? value.annotations() : Attributes(), info);
  }

  void WriteValueInfos(const Block& block, std::span<const std::string_view> described,
                       Repeated<pb::ValueInfoProto>& infos) {
    const absl::flat_hash_set<std::string_view> skipped(described.begin(), described.end());
    for (const Node& node : block.nodes()) {
      for (const Value& value : node.outputs()) {
        const Attributes notes = value.annotations();
        Type type = value.declared_type();
        if (type.is_unknown()) {
          if (notes.empty()) continue;
          if (HasExportedAnnotation(context_, notes) && !options_.for_text) {
            type = IfLoadable(value.type());
          } else if (notes.Find(key::kDoc) == nullptr && notes.Find(key::kMetadata) == nullptr) {
            continue;
          }
        }
        if (value.is_absent() || names_.IsHoisted(value) || skipped.contains(names_.Of(&value)))
          continue;
        WriteInfo(names_.Of(&value), type, notes, *infos.Add());
      }
    }
  }

  static bool IsDense(const Attribute& data) {
    if (data.kind() != AttributeKind::kTensor && data.kind() != AttributeKind::kRecord) {
      Refuse("a constant in ONNX is a tensor, and this is of the kind ", ToString(data.kind()));
    }
    return data.kind() == AttributeKind::kTensor;
  }

  void WriteInitializer(std::string_view name, const Attribute& data, Attributes notes,
                        pb::GraphProto& graph) {
    pb::TensorProto* tensor = nullptr;
    if (IsDense(data)) {
      tensor = graph.add_initializer();
      write_tensor_(data.AsTensor(), *tensor);
    } else {
      pb::SparseTensorProto& sparse = *graph.add_sparse_initializer();
      WriteSparseTensor(data, sparse);
      tensor = sparse.mutable_values();
    }
    tensor->set_name(std::string(name));
    AddNotes(notes, *tensor);
  }

  // Nodes.

  static pb::NodeProto& AddNode(Repeated<pb::NodeProto>& nodes, const OpName& op,
                                std::initializer_list<std::string_view> inputs,
                                std::string_view output) {
    pb::NodeProto& node = *nodes.Add();
    node.set_op_type(std::string(op.name()));
    for (const std::string_view input : inputs) node.add_input(std::string(input));
    node.add_output(std::string(output));
    return node;
  }

  void AddConstant(Repeated<pb::NodeProto>& nodes, const Attribute& data, std::string_view output) {
    Use("");
    WriteAttribute({IsDense(data) ? "value" : "sparse_value", data},
                   *AddNode(nodes, kConstant, {}, output).add_attribute(), write_tensor_);
  }

  void AddCopy(Repeated<pb::NodeProto>& nodes, const Value& value, std::string_view output) {
    const int64_t opset = Use("");
    const Type type = value.type();
    const std::string_view input = names_.Of(&value);
    if (type.kind() == TypeKind::kDict || type.kind() == TypeKind::kSparseTensor ||
        (type.kind() == TypeKind::kOptional && opset < kOpsetWithOptionalIdentity)) {
      Refuse("the result ", Named(output), " is a copy of ", Named(input), ", and opset ", opset,
             " has no Identity for ", ToString(type));
    }
    if (type.kind() != TypeKind::kList || opset >= kOpsetWithSequenceIdentity ||
        type.part(0).element_type() == ElementType::kUnknown) {
      AddNode(nodes, kIdentity, {input}, output);
      return;
    }
    // This Identity takes no sequence, so append an element and drop it again.
    const ElementType element = type.part(0).element_type();
    const std::string_view filler = names_.Fresh(output);
    const std::string_view longer = names_.Fresh(output);
    AddConstant(nodes,
                element == ElementType::kString ? Tensor::Strings({0}, {})
                                                : Tensor::Allocate(element, {0}).first,
                filler);
    AddNode(nodes, kSequenceInsert, {input, filler}, longer);
    AddNode(nodes, kSequenceErase, {longer}, output);
  }

  void WriteAttributes(const Node& node, pb::NodeProto& proto) {
    const Attribute* spelling = node.annotations().Find(key::kSpelling);
    for (NamedAttribute attribute : node.attributes()) {
      if (spelling != nullptr && node.Is(kConstant) &&
          attribute.value.kind() == AttributeKind::kTensor) {
        const Attribute spelled = SpellConstant(attribute.value.AsTensor(), spelling->AsString());
        if (!spelled.is_null()) attribute = {spelling->AsString(), spelled};
      }
      WriteAttribute(attribute, *proto.add_attribute(), write_tensor_);
    }
    for (const Block& block : node.children()) {
      Within([&] { return "in " + Printable(block.label()); },
             [&] { WriteGraph(block, AddGraphAttribute(block, proto)); });
      names_.Leave();
    }
    // The IR does not keep the order of blocks among attributes, and ONNX's helpers sort by name.
    if (node.num_blocks() > 0) {
      std::sort(proto.mutable_attribute()->pointer_begin(),
                proto.mutable_attribute()->pointer_end(),
                [](const auto* a, const auto* b) { return a->name() < b->name(); });
    }
    AddAttributeNotes(node.annotations(), *proto.mutable_attribute());
  }

  static pb::GraphProto& AddGraphAttribute(const Block& block, pb::NodeProto& node) {
    std::string_view name = block.label();
    const bool is_listed = absl::ConsumeSuffix(&name, kGraphListSuffix);
    if (name.empty()) Refuse("a block needs a label, which becomes its attribute's name");
    for (pb::AttributeProto& other : *node.mutable_attribute()) {
      if (other.name() != name) continue;
      if (is_listed && other.type() == pb::AttributeProto::GRAPHS) return *other.add_graphs();
      Refuse("another block or an attribute has the same name");
    }
    pb::AttributeProto& attribute = *node.add_attribute();
    attribute.set_name(std::string(name));
    attribute.set_type(is_listed ? pb::AttributeProto::GRAPHS : pb::AttributeProto::GRAPH);
    return is_listed ? *attribute.add_graphs() : *attribute.mutable_g();
  }

  void AddAttributeNotes(Attributes annotations, Repeated<pb::AttributeProto>& attributes) {
    const Attributes all = FieldsOf(annotations.Find(key::kAttributes));
    if (all.empty() || options_.for_text) return;
    for (pb::AttributeProto& attribute : attributes) {
      WriteAttributeNotes(context_, FieldsOf(all.Find(attribute.name())), attribute);
    }
  }

  void WriteNode(const Node& node, pb::NodeProto& proto) {
    const std::string_view domain = node.name().domain();
    if ((domain == "aten" || domain == "prim" || domain == kInitializer.domain()) &&
        std::ranges::count(opsets_, domain, &Opset::domain) == 0) {
      Refuse("it is not an ONNX operator, and no pass lowered it to one");
    }
    has_old_nodes_ |= Use(domain) != node.op().version && node.op().version != 0;
    proto.set_op_type(std::string(node.name().name()));
    if (!domain.empty()) proto.set_domain(std::string(domain));
    SetOverload(node.name().overload(), proto);
    for (const Value* input : node.inputs()) proto.add_input(std::string(names_.Of(input)));
    for (const Value& output : node.outputs()) {
      if (!output.type().is_tensor() && !output.is_absent()) {
        pb::TypeProto refuses_foreign_types;
        WriteType(output.type(), refuses_foreign_types);
      }
      proto.add_output(std::string(names_.Of(&output)));
    }
    WriteAttributes(node, proto);
    AddNotes(node.annotations(), proto);
    WriteDevices(node, proto);
  }

  // `initializers` is null where weights must be Constant nodes.
  void WriteNodes(const Block& block, std::span<const std::string_view> results,
                  Repeated<pb::NodeProto>& nodes, pb::GraphProto* initializers) {
    NameSet node_names;
    std::vector<std::pair<pb::NodeProto*, std::string_view>> repeated;
    const auto write = [&](const Node& node) {
      if (IsWeight(node)) {
        if (names_.IsHoisted(node.output())) return;
        const std::string_view name = names_.Of(&node.output());
        if (initializers == nullptr) return AddConstant(nodes, node.attribute("value"), name);
        return WriteInitializer(name, node.attribute("value"), node.annotations(), *initializers);
      }
      pb::NodeProto& proto = *nodes.Add();
      WriteNode(node, proto);
      if (const std::string_view name = node.location().name; node_names.Claim(name)) {
        proto.set_name(std::string(name));
      } else if (!name.empty()) {
        repeated.emplace_back(&proto, name);
      }
    };
    for (const Node& node : block.nodes()) {
      Within([&] { return NameInErrors(node); }, [&] { write(node); });
    }
    for (const auto& [proto, name] : repeated) proto->set_name(std::string(node_names.Fresh(name)));

    absl::flat_hash_set<std::string_view> copied;
    for (size_t i = 0; i < results.size(); ++i) {
      if (results[i] != names_.Of(&block.result(i)) && copied.insert(results[i]).second) {
        AddCopy(nodes, block.result(i), results[i]);
      }
    }
  }

  // Graphs.

  void WriteMainInputs(const Graph& graph, pb::GraphProto& proto,
                       std::vector<std::string_view>& described) {
    std::vector<std::pair<int64_t, const Value*>> constants;
    if (ir_version_ < kIrVersionWithConstants) {
      for (const Node& node : graph.Walk()) {
        if (!IsWeight(node)) continue;
        if (node.block().owner() != nullptr) {
          if (FitsConstantNode(node)) continue;
          names_.Hoist(node.output());
          WriteInitializer(names_.Of(&node.output()), node.attribute("value"), node.annotations(),
                           proto);
        }
        const Attribute* position = node.annotations().Find(key::kInputPosition);
        constants.emplace_back(
            position != nullptr ? position->AsInt() : std::numeric_limits<int64_t>::max(),
            &node.output());
      }
      std::ranges::stable_sort(constants, {}, [](const auto& entry) { return entry.first; });
    }
    auto next = constants.begin();
    const auto list_constants = [&](bool all) {
      for (; next != constants.end() && (all || next->first <= proto.input_size()); ++next) {
        described.push_back(names_.Of(next->second));
        WritePort(described.back(), {}, *next->second, *proto.add_input());
      }
    };
    for (const Value& argument : graph.arguments()) {
      list_constants(false);
      const Port& port = graph.input_ports()[argument.index()];
      const std::string_view name = names_.Of(&argument);
      if (!IsHidden(port)) WritePort(name, port, argument, *proto.add_input());
      if (!port.default_value.is_null()) {
        WriteInitializer(name, port.default_value,
                         FieldsOf(FieldsOf(&port.annotations).Find(key::kTensor)), proto);
      }
    }
    list_constants(true);
  }

  // Leaves the block's names entered.
  void WriteGraph(const Block& block, pb::GraphProto& proto) {
    const bool is_main = block.owner() == nullptr;
    const std::vector<std::string_view> results = names_.Enter(block);
    quantization_.Enter(block);
    std::vector<std::string_view> described;
    const Attribute* name = block.annotations().Find(key::kName);
    proto.set_name(name != nullptr ? name->AsString()
                                   : std::string(is_main ? "main" : block.label()));
    AddNotes(block.annotations(), proto);
    if (is_main) {
      WriteMainInputs(block.graph(), proto, described);
    } else {
      for (const Value& argument : block.arguments()) {
        WriteSlot(names_.Of(&argument), block, argument, argument.declared_type(),
                  *proto.add_input());
      }
    }
    WriteNodes(block, results, *proto.mutable_node(),
               is_main || ir_version_ >= kIrVersionWithConstants ? &proto : nullptr);
    for (size_t i = 0; i < results.size(); ++i) {
      if (!is_main) {
        WriteSlot(results[i], block, block.result(i), WritableResultType(block, i),
                  *proto.add_output());
      } else if (const Port& port = block.graph().output_ports()[i]; !IsHidden(port)) {
        WritePort(results[i], port, block.result(i), *proto.add_output());
      } else {
        continue;
      }
      described.push_back(results[i]);
    }
    WriteValueInfos(block, described, *proto.mutable_value_info());
    quantization_.Leave(proto);
  }

  void WriteFunction(const Graph& graph, pb::FunctionProto& proto) {
    Begin(graph);
    const std::vector<std::string_view> results = names_.Enter(graph);
    proto.set_name(std::string(graph.name().name()));
    proto.set_domain(std::string(graph.name().domain()));
    SetOverload(graph.name().overload(), proto);
    auto defaults = MutableDefaults(proto);
    auto value_infos = MutableValueInfos(proto);
    AddNotes(graph.annotations(), proto);
    for (const NamedAttribute& parameter : graph.parameters()) {
      if (parameter.value.is_null()) {
        proto.add_attribute(std::string(parameter.name));
      } else {
        WriteAttribute(parameter, *defaults->Add());
      }
    }
    AddAttributeNotes(graph.annotations(), *defaults);
    for (const Value& argument : graph.arguments()) {
      const Port& port = graph.input_ports()[argument.index()];
      proto.add_input(std::string(names_.Of(&argument)));
      if (!options_.for_text && (!port.type.is_unknown() || !port.annotations.is_null())) {
        WritePort(names_.Of(&argument), port, argument, *value_infos->Add());
      }
    }
    WriteNodes(graph, results, *proto.mutable_node(), nullptr);
    for (const std::string_view result : results) proto.add_output(std::string(result));
    if (!options_.for_text) WriteValueInfos(graph, {}, *value_infos);
    WriteOpsets(*proto.mutable_opset_import());
    names_.Leave();
  }

  void WriteTrainingInfo(pb::ModelProto& model) const {
    WriteVerbatim(key::kTrainingInfo, module_.annotations(), *model.mutable_training_info());
    std::vector<std::string_view> reads;
    for (const pb::TrainingInfoProto& info : model.training_info()) {
      AddFreeNames(info.algorithm(), reads);
    }
    const auto lost = std::ranges::find_if_not(
        reads, [&](std::string_view name) { return names_.Contains(name); });
    if (lost == reads.end()) return;
    Warn("training-info-dropped", "the model's training info is not written",
         absl::StrCat("it reads ", Named(*lost), ", which the graph no longer has"));
    model.clear_training_info();
  }

  const Module& module_;
  Context& context_;
  TensorWriter write_tensor_;
  ExportOptions options_;
  int64_t ir_version_;
  ValueNames names_;
  QuantizationWriter quantization_;
  SizeNames size_names_;
  std::vector<Opset> opsets_;
  std::vector<std::string_view> introduced_domains_;
  bool has_dropped_notes_ = false;
  bool has_old_nodes_ = false;
};

}  // namespace

void Export(const Module& module, pb::ModelProto& model, TensorWriter write_tensor,
            const ExportOptions& options) {
  Exporter(module, write_tensor, options).WriteModel(model);
}

}  // namespace tenon::onnx

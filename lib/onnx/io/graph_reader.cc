#include "lib/onnx/io/graph_reader.h"

#include <absl/container/flat_hash_set.h>
#include <absl/container/inlined_vector.h>

#include <algorithm>

#include "lib/onnx/io/input_types.h"
#include "lib/onnx/io/references.h"
#include "lib/onnx/shapes/empty_stacks.h"
#include "tenon/onnx/descriptions.h"
#include "tenon/onnx/ops.h"
#include "tenon/onnx/runtime_operators.h"
#include "tenon/onnx/versions.h"
#include "tenon/shape/inference.h"

namespace tenon::onnx {
namespace {

// From here on, an initializer that is also an input is that input's default.
constexpr int64_t kIrVersionWithDefaults = 4;

bool HoldsGraphs(const pb::AttributeProto& attribute) {
  const auto type = TypeOf(attribute);
  return attribute.ref_attr_name().empty() &&
         (type == pb::AttributeProto::GRAPH ||
          (type == pb::AttributeProto::GRAPHS && !attribute.graphs().empty()));
}

Value& FindResult(const Scope& scope, std::string_view name) {
  Value* value = scope.Find(name).value_or(nullptr);
  if (value == nullptr) Refuse("the output ", Named(name), " is not defined");
  return *value;
}

bool IsUntyped(const pb::ValueInfoProto& info) {
  return info.type().value_case() == pb::TypeProto::VALUE_NOT_SET;
}

bool Contradicts(const Value& value, Type declared) {
  return value.type() != declared && !Agree(value.type(), declared);
}

// A runtime refuses a block that takes another type than it is passed, so the verifier must see it.
bool IsWrongArgument(const Value& value, Type declared) {
  if (value.producer() != nullptr) return false;
  const Type passed = value.type();
  // What a Loop carries may change its shape from trip to trip, but not what a Scan does.
  const Node* owner = value.block().owner();
  if (owner != nullptr && owner->Is("Scan") && passed.has_rank() && declared.has_rank() &&
      passed.rank() != declared.rank()) {
    return true;
  }
  return (passed.kind() == TypeKind::kOptional) == (declared.kind() == TypeKind::kOptional) &&
         !Agree(passed.WithoutShape(), declared.WithoutShape());
}

bool IsPortOfBody(const Value& value) {
  const Block& block = value.block();
  if (block.label() != "body") return false;
  if (value.producer() == nullptr) return true;
  for (const Use& use : value.uses()) {
    if (&use.user() == &block.boundary()) return true;
  }
  return false;
}

}  // namespace

Type GraphReader::ReadInfo(const pb::ValueInfoProto& info, Notes& notes) {
  const Type type = Within([&] { return "the type of " + Named(info.name()); },
                           [&] { return ReadType(context_, info.type()); });
  std::ranges::move(ReadNotes(context_, info), std::back_inserter(notes));
  if (HasSpelling(info.type())) {
    notes.push_back({key::kType, info.type().SerializeAsString()});
    if (HasNegativeSize(info.type())) findings_.negative_sizes.push_back(info.name());
  }
  return type;
}

void GraphReader::Declare(const pb::ValueInfoProto& info, Value& value) {
  if (is_inlining_) return;
  Notes notes;
  const Type type = ReadInfo(info, notes);
  Annotate(value, notes);
  if (type.is_unknown()) return;
  value.SetDeclaredType(type);
  declared_.push_back({&value, type});
}

// A user's exported annotations go to the value, where the user looks for them.
Port GraphReader::ReadPort(const pb::ValueInfoProto& info, Notes notes, Value& value) {
  const Type type = ReadInfo(info, notes);
  std::erase_if(notes, [&](const NamedAttribute& note) {
    if (note.name.starts_with(key::kPrefix)) return false;
    value.Annotate(note.name, note.value);
    return true;
  });
  return {.name = info.name(), .type = type, .annotations = RecordOf(notes)};
}

void GraphReader::ReadValueInfos(const Repeated<pb::ValueInfoProto>& infos, const Scope& scope) {
  for (const pb::ValueInfoProto& info : infos) {
    Value* value = scope.FindOwn(info.name());
    if (value != nullptr && value->producer() != nullptr) {
      Declare(info, *value);
    } else if (!scope.Find(info.name())) {
      findings_.stale_types.push_back(info.name());
    }
  }
}

Attribute GraphReader::ReadWeight(const Weight& weight) {
  return Within([&] { return "initializer " + Named(weight.name); },
                [&] {
                  return weight.sparse != nullptr ? ReadSparseTensor(*weight.sparse, read_tensor_)
                                                  : Attribute(read_tensor_(*weight.dense));
                });
}

Value& GraphReader::AddInitializer(const Weight& weight, Scope& scope, Block& block) {
  const Attribute data = ReadWeight(weight);
  const bool is_sparse = weight.sparse != nullptr;
  const Type type = is_sparse ? DenseTypeOf(context_, data) : context_.TypeOf(data);
  Node& node = Builder::AtEnd(block).Create(is_sparse ? kSparseInitializer : kInitializer, {},
                                            {{"value", data}}, type);
  Annotate(node, ReadNotes(context_, *weight.dense));
  if (!is_inlining_) node.output().SetName(weight.name);
  scope.Define(weight.name, &node.output());
  return node.output();
}

void GraphReader::AddInputPort(const pb::ValueInfoProto& info, const Weight* weight, Notes notes,
                               Graph& graph) {
  if (weight != nullptr) {
    const Attribute own = RecordOf(ReadNotes(context_, *weight->dense));
    if (!own.is_null()) notes.push_back({key::kTensor, own});
  }
  Value& value = graph.AddInput(info.name(), Type());
  Port port = ReadPort(info, std::move(notes), value);
  if (weight != nullptr) port.default_value = ReadWeight(*weight);
  value.SetType(port.type.is_unknown() ? context_.TypeOf(port.default_value) : port.type);
  graph.SetInputPort(value.index(), std::move(port));
}

void GraphReader::ReadInputs(const pb::GraphProto& proto, const Pinned& pinned, Scope& scope,
                             Block& block) {
  std::vector<Weight> weights;
  for (const pb::TensorProto& tensor : proto.initializer()) {
    weights.push_back({tensor.name(), &tensor});
  }
  for (const pb::SparseTensorProto& sparse : proto.sparse_initializer()) {
    weights.push_back({sparse.values().name(), &sparse.values(), &sparse});
  }
  absl::flat_hash_map<std::string_view, const Weight*> waiting;
  waiting.reserve(weights.size());
  for (const Weight& weight : weights) {
    if (!waiting.insert_or_assign(weight.name, &weight).second) {
      findings_.repeated_initializers.emplace_back(weight.name);
    }
  }

  const bool is_main = block.owner() == nullptr;
  const bool has_defaults = is_main && ir_version_ >= kIrVersionWithDefaults;
  absl::flat_hash_map<std::string_view, int> listed_constants;
  for (int i = 0; i < proto.input_size(); ++i) {
    const pb::ValueInfoProto& info = proto.input(i);
    const auto found = waiting.find(info.name());
    const Weight* weight = found != waiting.end() ? found->second : nullptr;
    if (weight != nullptr && !has_defaults) {
      listed_constants[info.name()] = i;
      continue;
    }
    if (is_main) {
      AddInputPort(info, weight, {}, block.graph());
    } else {
      Value& argument = block.AppendArgument(Type());
      if (!is_inlining_) argument.SetName(info.name());
      Declare(info, argument);
    }
    scope.Define(info.name(), &block.argument(block.num_arguments() - 1));
    if (weight != nullptr) waiting.erase(found);
  }

  for (const Weight& weight : weights) {
    const auto last = waiting.find(weight.name);
    if (last == waiting.end() || last->second != &weight) continue;
    if (has_defaults && pinned.trained.contains(weight.name)) {
      pb::ValueInfoProto info;
      info.set_name(std::string(weight.name));
      AddInputPort(info, &weight, {{key::kHidden, true}}, block.graph());
      scope.Define(weight.name, &block.argument(block.num_arguments() - 1));
      continue;
    }
    Value& value = AddInitializer(weight, scope, block);
    if (const auto found = listed_constants.find(weight.name); found != listed_constants.end()) {
      Declare(proto.input(found->second), value);
      if (is_main) value.producer()->Annotate(key::kInputPosition, found->second);
    }
  }
}

void GraphReader::ReadGraphNotes(const pb::GraphProto& proto, Block& block) {
  Notes notes = ReadNotes(context_, proto);
  if (!proto.name().empty()) notes.push_back({key::kName, proto.name()});
  Annotate(block, notes);
}

void GraphReader::ReadQuantizationOf(const pb::GraphProto& proto, const Scope& scope,
                                     Block& block) {
  for (const Value* parameter : ReadQuantization(proto, scope, block)) {
    if (&parameter->block() == &block.module().main()) {
      computed_parameters_.push_back(parameter->name());
    }
  }
}

void GraphReader::ReadMain(const pb::GraphProto& proto, const Pinned& pinned, Graph& graph) {
  Scope scope;
  ReadGraphNotes(proto, graph);
  ReadInputs(proto, pinned, scope, graph);
  KeepWhatIsChecked(graph);
  Builder builder = Builder::AtEnd(graph);
  ReadNodes(proto.node(), scope, builder);
  ReadValueInfos(proto.value_info(), scope);
  ReadQuantizationOf(proto, scope, graph);
  const auto refer_to = [&](std::string_view name) {
    if (Value* value = scope.FindOwn(name)) ReferTo(*value);
  };
  std::ranges::for_each(pinned.differentiated, refer_to);
  // So that a trained weight is not folded even once it is frozen.
  for (const Port& port : graph.input_ports()) {
    if (pinned.trained.contains(port.name)) refer_to(port.name);
  }

  absl::flat_hash_set<std::string_view> outputs;
  for (const pb::ValueInfoProto& info : proto.output()) {
    Value& value = FindResult(scope, info.name());
    Port port = ReadPort(info, {}, value);
    if (value.type().is_unknown() && value.producer() != nullptr && IsOpaque(*value.producer()) &&
        value.producer()->callee() == nullptr) {
      value.SetType(port.type.WithoutShape());
    }
    graph.AddOutput(info.name(), value);
    graph.SetOutputPort(graph.num_results() - 1, std::move(port));
    outputs.insert(info.name());
  }
  std::vector<std::string_view> hidden = pinned.read;
  hidden.insert(hidden.end(), computed_parameters_.begin(), computed_parameters_.end());
  for (const std::string_view name : hidden) {
    Value* value = scope.FindOwn(name);
    if (value == nullptr || value->producer() == nullptr || !outputs.insert(name).second) continue;
    graph.AddOutput(name, *value);
    graph.SetOutputPort(graph.num_results() - 1, {.name = std::string(name),
                                                  .annotations = RecordOf({{key::kHidden, true}})});
  }
}

void GraphReader::ReadBlock(const pb::GraphProto& proto, const Scope& outer, Block& block) {
  Scope scope(&outer);
  ReadGraphNotes(proto, block);
  if (!is_inlining_ && (std::ranges::any_of(proto.input(), IsUntyped) ||
                        std::ranges::any_of(proto.output(), IsUntyped))) {
    block.Annotate(key::kUntyped, true);
  }
  ReadInputs(proto, {}, scope, block);
  Builder builder = Builder::AtEnd(block);
  builder.set_location_from(*block.owner());
  ReadNodes(proto.node(), scope, builder);
  ReadValueInfos(proto.value_info(), scope);
  ReadQuantizationOf(proto, scope, block);
  for (const pb::ValueInfoProto& info : proto.output()) {
    Value& value = FindResult(scope, info.name());
    if (&value.block() == &block && value.producer() != nullptr) Declare(info, value);
    if (!is_inlining_ && MayStackNothing(*block.owner())) {
      NoteStackedType(block, block.num_results(), ReadType(context_, info.type()));
    }
    block.AppendResult(value);
  }
}

void GraphReader::ReadFunction(const pb::FunctionProto& proto, Graph& graph) {
  Notes notes = ReadNotes(context_, proto);
  Notes parameters;
  Notes details;
  for (const std::string& name : proto.attribute()) parameters.push_back({name, {}});
  const auto& defaults = DefaultsOf(proto);
  for (const pb::AttributeProto& attribute : defaults) {
    parameters.push_back(
        {attribute.name(),
         Within([&] { return "attribute " + Named(attribute.name()); },
                [&] { return ReadAttribute(context_, attribute, read_tensor_); })});
    const Attribute own = ReadAttributeNotes(context_, attribute);
    if (!own.is_null()) details.push_back({attribute.name(), own});
  }
  absl::flat_hash_set<std::string_view> seen;
  for (const NamedAttribute& parameter : parameters) {
    if (!seen.insert(parameter.name).second)
      Refuse("it has two attributes ", Named(parameter.name));
  }
  graph.SetParameters(parameters);
  if (!details.empty()) notes.push_back({key::kAttributes, RecordOf(details)});
  Annotate(graph, notes);

  absl::flat_hash_map<std::string_view, const pb::ValueInfoProto*> infos;
  const auto& value_infos = ValueInfosOf(proto);
  for (const pb::ValueInfoProto& info : value_infos) infos[info.name()] = &info;
  Scope scope;
  for (const std::string& name : proto.input()) {
    if (const auto found = infos.find(name); found != infos.end()) {
      AddInputPort(*found->second, nullptr, {}, graph);
    } else {
      graph.AddInput(name, Type());
    }
    scope.Define(name, &graph.argument(graph.num_arguments() - 1));
  }
  KeepWhatIsChecked(graph);
  Builder builder = Builder::AtEnd(graph);
  ReadNodes(proto.node(), scope, builder);
  ReadValueInfos(value_infos, scope);
  for (const std::string& name : proto.output()) graph.AddOutput(name, FindResult(scope, name));
}

std::vector<Value*> GraphReader::Inline(const pb::FunctionProto& proto, Operands inputs,
                                        Builder& builder) {
  is_inlining_ = true;
  Scope scope;
  for (int i = 0; i < proto.input_size(); ++i) {
    scope.Define(proto.input(i), std::cmp_less(i, inputs.size()) ? inputs[i] : nullptr);
  }
  ReadNodes(proto.node(), scope, builder);
  std::vector<Value*> results;
  for (const std::string& name : proto.output()) results.push_back(scope.FindOwn(name));
  return results;
}

void GraphReader::ReadNodes(const Repeated<pb::NodeProto>& nodes, Scope& scope, Builder& builder) {
  absl::flat_hash_set<std::string_view> names;
  if (!nodes.empty() && !nodes[0].name().empty()) names.reserve(nodes.size());
  scope.Declare(nodes, [&](const Scope::Resolved& node) {
    if (const std::string& name = node.proto.name(); !is_inlining_) {
      builder.set_location({.name = name});
      if (!name.empty() && !names.insert(name).second)
        findings_.repeated_node_names.push_back(name);
    }
    Within([&] { return Describe(node.proto); }, [&] { ReadNode(node, scope, builder); });
  });
}

Notes GraphReader::ReadAttributes(const pb::NodeProto& proto, const OpName& op, Notes& notes) {
  Notes attributes;
  Notes details;
  absl::InlinedVector<std::string_view, 8> names;
  for (const pb::AttributeProto& attribute : proto.attribute()) {
    if (attribute.name().empty()) Refuse("an attribute has no name");
    names.push_back(attribute.name());
    const Attribute own = ReadAttributeNotes(context_, attribute);
    if (!own.is_null()) details.push_back({attribute.name(), own});
    if (HoldsGraphs(attribute)) continue;
    if (attribute.type() == pb::AttributeProto::GRAPHS && attribute.ref_attr_name().empty()) {
      attributes.push_back({attribute.name(), Attribute::List({})});
      continue;
    }
    attributes.push_back(
        {attribute.name(),
         Within([&] { return "attribute " + Named(attribute.name()); },
                [&] { return ReadAttribute(context_, attribute, read_tensor_); })});
  }
  std::ranges::sort(names);
  if (const auto twice = std::ranges::adjacent_find(names); twice != names.end()) {
    Refuse("it has the attribute ", Named(*twice), " twice");
  }
  if (!details.empty()) notes.push_back({key::kAttributes, RecordOf(details)});
  if (op == kConstant && attributes.size() == 1) {
    if (Tensor tensor = SpelledConstant(attributes[0])) {
      notes.push_back({key::kSpelling, attributes[0].name});
      attributes[0] = {"value", std::move(tensor)};
    }
  }
  return attributes;
}

void GraphReader::ReadBlocks(const pb::NodeProto& proto, const OpName& op, const Scope& scope,
                             Node& node) {
  absl::InlinedVector<const pb::AttributeProto*, 2> holders;
  for (const pb::AttributeProto& attribute : proto.attribute()) {
    if (HoldsGraphs(attribute)) holders.push_back(&attribute);
  }
  if (op == kIf && holders.size() == 2 && holders[1]->name() == "then_branch") {
    std::swap(holders[0], holders[1]);
  }
  for (const pb::AttributeProto* attribute : holders) {
    Within([&] { return "in " + Printable(attribute->name()); },
           [&] {
             if (TypeOf(*attribute) == pb::AttributeProto::GRAPH) {
               return ReadBlock(attribute->g(), scope, node.AppendBlock(attribute->name()));
             }
             const std::string label = absl::StrCat(attribute->name(), kGraphListSuffix);
             for (const pb::GraphProto& graph : attribute->graphs()) {
               ReadBlock(graph, scope, node.AppendBlock(label));
             }
           });
  }
}

void GraphReader::ReadNode(const Scope::Resolved& resolved, const Scope& scope, Builder& builder) {
  const pb::NodeProto& proto = resolved.proto;
  if (proto.op_type().empty()) Refuse("it has no operator");
  const OpName op(CanonicalDomain(proto.domain()), proto.op_type(), OverloadOf(proto));
  if (op == kInitializer || op == kSparseInitializer) Refuse("that operator is Tenon's own");
  if (Graph& graph = builder.graph(); !is_inlining_ && graph.opset(op.domain()) == 0) {
    graph.SetOpset(op.domain(), VersionIn(graph.module().main(), op.domain()));
    findings_.missing_imports.emplace_back(op.domain());
  }

  absl::InlinedVector<Value*, 4> inputs;
  for (const std::string& name : proto.input()) {
    const Scope::Binding* binding = resolved.inputs[inputs.size()];
    if (binding == nullptr && !name.empty()) Refuse("its input ", Named(name), " is not defined");
    inputs.push_back(binding != nullptr ? binding->value : nullptr);
  }
  absl::InlinedVector<Type, 4> types;
  for (const std::string& name : proto.output()) {
    types.push_back(name.empty() ? context_.SimpleType(TypeKind::kAbsent) : Type());
  }
  Notes notes = ReadNotes(context_, proto);
  ReadDevices(proto, notes);
  const Notes attributes = ReadAttributes(proto, op, notes);
  const Outputs outputs = std::span<const Type>(types);
  Node& node = is_inlining_ ? Create(builder, op, inputs, attributes, outputs)
                            : builder.Create(op, inputs, attributes, outputs);
  Annotate(node, notes);
  ReadBlocks(proto, op, scope, node);
  for (int i = 0; i < proto.output_size(); ++i) {
    if (proto.output(i).empty()) continue;
    if (!is_inlining_) node.output(i).SetName(proto.output(i));
    resolved.outputs[i]->value = &node.output(i);
  }
  if (is_inlining_ && scope.depth() == 0) tenon::InferTypes(node);
}

bool GraphReader::FindStaleTypes(const Graph& graph) {
  bool is_stale = false;
  for (const auto& [value, type] : declared_) {
    if (!Contradicts(*value, type)) continue;
    is_stale = true;
    if (IsPortOfBody(*value)) {
      findings_.body_types.push_back(absl::StrCat(Named(value->name()), " as ", ToString(type),
                                                  ", but it is ", ToString(value->type())));
    } else {
      findings_.stale_types.emplace_back(value->name());
    }
  }
  if (is_stale) return true;

  // Nothing contradicts the shapes after opaque operators, so only their surroundings can tell.
  const auto is_unchecked = [](const Declared& entry) {
    const Node* producer = entry.value->producer();
    return producer != nullptr && IsOpaque(*producer) && entry.type.has_rank();
  };
  const auto fixes_free_size = [](const Declared& entry) {
    return WithoutStaleNumbers(entry.type, entry.value->type()) != entry.type;
  };
  if (!graph.is_main() || std::ranges::none_of(declared_, is_unchecked) ||
      std::ranges::none_of(declared_, fixes_free_size)) {
    return false;
  }
  for (const Declared& entry : declared_) {
    if (is_unchecked(entry)) findings_.stale_types.emplace_back(entry.value->name());
  }
  return true;
}

void GraphReader::InferTypes(Graph& graph) {
  tenon::InferTypes(graph);
  std::erase_if(declared_,
                [](const Declared& entry) { return IsWrongArgument(*entry.value, entry.type); });
  if (FindStaleTypes(graph)) {
    // The graph was edited after its types were written, so infer again without their shapes.
    for (const auto& [value, type] : declared_) {
      // The rank that a Loop's body declares for its counter decides what a runtime passes.
      if (!Contradicts(*value, type) && value->producer() == nullptr &&
          value->type().static_shape())
        continue;
      value->SetDeclaredType(Contradicts(*value, type) ? Type() : type.WithoutShape());
      value->SetType(Type());
    }
    for (Node& node : graph.Walk()) {
      for (Value& output : node.outputs()) {
        if (!IsOpaque(node) && !output.is_absent()) output.SetType(Type());
      }
    }
    tenon::InferTypes(graph);
    for (const auto& [value, type] : declared_) {
      if (value->type() == type) value->SetDeclaredType(type);
    }
  }
  declared_.clear();
}

}  // namespace tenon::onnx

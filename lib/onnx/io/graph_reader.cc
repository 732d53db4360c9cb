#include "lib/onnx/io/graph_reader.h"

#include <absl/container/flat_hash_set.h>

#include <algorithm>

#include "lib/core/support/limits.h"
#include "lib/onnx/io/encoded_graphs.h"
#include "lib/onnx/io/input_types.h"
#include "lib/onnx/io/references.h"
#include "lib/onnx/shapes/empty_stacks.h"
#include "tenon/onnx/descriptions.h"
#include "tenon/onnx/ops.h"
#include "tenon/onnx/runtime_operators.h"

namespace tenon::onnx {
namespace {

// From here on, an initializer that is also an input is that input's default.
constexpr int64_t kIrVersionWithDefaults = 4;

Value& FindResult(const Scope& scope, std::string_view name) {
  Value* value = scope.Find(name).value_or(nullptr);
  if (value == nullptr) Refuse("the output ", Named(name), " is not defined");
  return *value;
}

bool IsUntyped(const InfoParts& info) {
  return info.type->value_case() == pb::TypeProto::VALUE_NOT_SET;
}

}  // namespace

const pb::TensorProto& GraphReader::MessageOf(const WeightParts& weight) {
  return weight.dense != nullptr ? *weight.dense : encoded_->MessageOf(weight);
}

Attribute GraphReader::ReadWeight(const WeightParts& weight, Notes& notes) {
  const pb::TensorProto& dense = MessageOf(weight);
  notes = ReadNotes(context_, dense);
  return Within([&] { return "initializer " + Named(weight.name); },
                [&] {
                  return weight.sparse != nullptr ? ReadSparseTensor(*weight.sparse, read_tensor_)
                                                  : Attribute(read_tensor_(dense));
                });
}

Value& GraphReader::AddInitializer(const WeightParts& weight, Scope& scope, Block& block) {
  Notes notes;
  const Attribute data = ReadWeight(weight, notes);
  const bool is_sparse = weight.sparse != nullptr;
  const Type type = is_sparse ? DenseTypeOf(context_, data) : context_.TypeOf(data);
  Node& node = Builder::AtEnd(block).Create(is_sparse ? kSparseInitializer : kInitializer, {},
                                            {{"value", data}}, type);
  Annotate(node, notes);
  DefineAs(weight.name, node.output(), scope);
  return node.output();
}

void GraphReader::AddInputPort(const InfoParts& info, const WeightParts* weight, Notes notes,
                               Graph& graph) {
  Attribute default_value;
  if (weight != nullptr) {
    Notes own;
    default_value = ReadWeight(*weight, own);
    if (!own.empty()) notes.push_back({key::kTensor, RecordOf(own)});
  }
  Value& value = graph.AddInput(info.name, Type());
  Port port = ReadPort(info, std::move(notes), value);
  port.default_value = std::move(default_value);
  value.SetType(port.type.is_unknown() ? context_.TypeOf(port.default_value) : port.type);
  graph.SetInputPort(value.index(), std::move(port));
}

void GraphReader::ReadInputs(const GraphParts& graph, const Pinned& pinned, Scope& scope,
                             Block& block) {
  // The last weight of a name counts.
  struct Waiting {
    const WeightParts* weight;
    int listed_at = -1;
  };
  const std::vector<WeightParts>& weights = graph.weights;
  NameTable names;
  std::vector<Waiting> by_name;
  std::vector<uint32_t> numbers;
  by_name.reserve(weights.size());
  numbers.reserve(weights.size());
  names.Reserve(weights.size());
  for (size_t i = 0; i < weights.size(); ++i) {
    if (names.is_large() && i + NameTable::kLookahead < weights.size()) {
      names.Prefetch(weights[i + NameTable::kLookahead].name);
    }
    const auto [number, is_new] = names.Insert(weights[i].name);
    numbers.push_back(number);
    if (is_new) {
      by_name.push_back({&weights[i]});
    } else {
      // It may be damaged.
      MessageOf(*std::exchange(by_name[number].weight, &weights[i]));
      findings_.repeated_initializers.emplace_back(weights[i].name);
    }
  }
  scope.Reserve(graph.inputs.size() + weights.size() + graph.num_nodes);

  const bool is_main = block.owner() == nullptr;
  const bool has_defaults = is_main && ir_version_ >= kIrVersionWithDefaults;
  for (int i = 0; i < std::ssize(graph.inputs); ++i) {
    const InfoParts& info = graph.inputs[i];
    const std::optional<uint32_t> number = names.Find(info.name);
    if (number && !has_defaults) {
      by_name[*number].listed_at = i;
      continue;
    }
    if (is_main) {
      const WeightParts* weight =
          number ? std::exchange(by_name[*number].weight, nullptr) : nullptr;
      AddInputPort(info, weight, {}, block.graph());
    } else {
      Value& argument = block.AppendArgument(Type());
      if (!is_inlining_) argument.SetName(info.name);
      Declare(info, argument);
    }
    scope.Define(info.name, &block.argument(block.num_arguments() - 1));
  }

  for (size_t i = 0; i < weights.size(); ++i) {
    if (scope.table().is_large() && i + NameTable::kLookahead < weights.size()) {
      scope.table().Prefetch(weights[i + NameTable::kLookahead].name);
    }
    const auto [weight, listed_at] = by_name[numbers[i]];
    if (weight != &weights[i]) continue;
    if (has_defaults && !pinned.trained.empty() && pinned.trained.contains(weight->name)) {
      AddInputPort({.name = weight->name}, weight, {{key::kHidden, true}}, block.graph());
      scope.Define(weight->name, &block.argument(block.num_arguments() - 1));
      continue;
    }
    Value& value = AddInitializer(*weight, scope, block);
    if (listed_at < 0) continue;
    Declare(graph.inputs[listed_at], value);
    if (is_main) value.producer()->Annotate(key::kInputPosition, listed_at);
  }
}

void GraphReader::ReadBody(const GraphParts& graph, Scope& scope, Builder& builder, Block& block) {
  ReadNodes(graph, scope, builder);
  if (graph.message == nullptr) {
    return encoded_->ForEachInfo(graph, [&](const InfoParts& info) { ReadValueInfo(info, scope); });
  }
  for (const pb::ValueInfoProto& info : graph.message->value_info()) {
    ReadValueInfo(PartsOf(context_, info), scope);
  }
  for (const Value* parameter : ReadQuantization(*graph.message, scope, block)) {
    if (&parameter->block() == &block.module().main()) {
      computed_parameters_.push_back(parameter->name());
    }
  }
}

void GraphReader::ReadMain(const pb::GraphProto& proto, const Pinned& pinned, Graph& graph) {
  const GraphParts parts =
      encoded_ != nullptr ? encoded_->ReadGraph(encoded_->main_graph()) : PartsOf(context_, proto);
  Scope scope;
  Annotate(graph, parts.notes);
  ReadInputs(parts, pinned, scope, graph);
  KeepWhatIsChecked(graph);
  Builder builder = Builder::AtEnd(graph);
  ReadBody(parts, scope, builder, graph);
  const auto refer_to = [&](std::string_view name) {
    if (Value* value = scope.FindOwn(name)) ReferTo(*value);
  };
  std::ranges::for_each(pinned.differentiated, refer_to);
  // So that a trained weight is not folded even once it is frozen.
  for (const Port& port : graph.input_ports()) {
    if (pinned.trained.contains(port.name)) refer_to(port.name);
  }

  absl::flat_hash_set<std::string_view> outputs;
  for (const InfoParts& info : parts.outputs) {
    Value& value = FindResult(scope, info.name);
    Port port = ReadPort(info, {}, value);
    if (value.type().is_unknown() && value.producer() != nullptr && IsOpaque(*value.producer()) &&
        value.producer()->callee() == nullptr) {
      value.SetType(port.type.WithoutShape());
    }
    graph.AddOutput(info.name, value);
    graph.SetOutputPort(graph.num_results() - 1, std::move(port));
    outputs.insert(info.name);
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

void GraphReader::ReadBlock(const GraphParts& parts, Scope& outer, Block& block) {
  Scope scope(&outer);
  if (scope.depth() > kMaxNestingDepth) Refuse("graphs nest past the limit of ", kMaxNestingDepth);
  Annotate(block, parts.notes);
  if (!is_inlining_ && (std::ranges::any_of(parts.inputs, IsUntyped) ||
                        std::ranges::any_of(parts.outputs, IsUntyped))) {
    block.Annotate(key::kUntyped, true);
  }
  ReadInputs(parts, {}, scope, block);
  Builder builder = Builder::AtEnd(block);
  builder.set_location_from(*block.owner());
  ReadBody(parts, scope, builder, block);
  for (const InfoParts& info : parts.outputs) {
    Value& value = FindResult(scope, info.name);
    if (&value.block() == &block && value.producer() != nullptr) Declare(info, value);
    if (!is_inlining_ && MayStackNothing(*block.owner())) {
      NoteStackedType(block, block.num_results(), ReadTypeOf(info));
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
      AddInputPort(PartsOf(context_, *found->second), nullptr, {}, graph);
    } else {
      graph.AddInput(name, Type());
    }
    scope.Define(name, &graph.argument(graph.num_arguments() - 1));
  }
  KeepWhatIsChecked(graph);
  Builder builder = Builder::AtEnd(graph);
  ReadNodes(proto.node(), scope, builder);
  for (const pb::ValueInfoProto& info : value_infos) ReadValueInfo(PartsOf(context_, info), scope);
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

}  // namespace tenon::onnx

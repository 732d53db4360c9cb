#include "lib/debug/cuts.h"

#include <absl/container/flat_hash_set.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <cstring>
#include <ranges>
#include <set>

#include "lib/debug/observe.h"
#include "tenon/ir/builder.h"
#include "tenon/ir/context.h"
#include "tenon/ir/control_flow.h"
#include "tenon/pass/registry.h"
#include "tenon/shape/inference.h"

namespace tenon::debug {
namespace {

constexpr int64_t kMaxShapeElements = 16;
constexpr size_t kMaxKeptWeightBytes = 1024;

bool IsConstant(const Node& node) { return node.def().role == Role::kConstant; }

bool MayBeShape(const Tensor& tensor) {
  return !IsFloat(tensor.element_type()) && tensor.size() <= kMaxShapeElements;
}

// Symbols that inference made up mean nothing in a file.
Type WithoutGeneratedSymbols(Type type) {
  if (!type.is_tensor() || !type.has_rank()) return type;
  std::vector<Dim> dims(type.dims().begin(), type.dims().end());
  for (Dim& dim : dims) {
    if (dim.has_generated_symbol()) dim = Dim();
  }
  return type.WithDims(dims);
}

// ONNX wants an element type and a rank on a model's inputs and outputs.
bool IsComplete(Type type) {
  return type.is_tensor() ? type.has_rank() && type.element_type() != ElementType::kUnknown
                          : !type.is_unknown();
}

// The corner of `tensor` that has the given shape.
Tensor Crop(const Tensor& tensor, const Shape& shape) {
  auto [cropped, out] = Tensor::Allocate(tensor.element_type(), shape);
  const size_t width = BitWidth(tensor.element_type()) / 8;
  for (int64_t index = 0; index < cropped.size(); ++index) {
    int64_t source = 0;
    int64_t stride = 1;
    int64_t rest = index;
    for (size_t axis = shape.size(); axis-- > 0; rest /= shape[axis]) {
      source += stride * (rest % shape[axis]);
      stride *= tensor.shape()[axis];
    }
    std::memcpy(out.data() + index * width, tensor.bytes().data() + source * width, width);
  }
  return cropped;
}

Tensor Shrunk(const Tensor& tensor, int64_t from, int64_t to) {
  if (tensor.element_type() == ElementType::kInt64 && MayBeShape(tensor) && tensor.rank() <= 1) {
    std::vector<int64_t> elements = tensor.ToInts();
    std::ranges::replace(elements, from, to);
    return Tensor::Of(tensor.shape(), elements);
  }
  Shape shape = tensor.shape();
  std::ranges::replace(shape, from, to);
  return shape == tensor.shape() || BitWidth(tensor.element_type()) < 8 ? tensor
                                                                        : Crop(tensor, shape);
}

void ForgetShapes(Block& block) {
  for (Node& node : block.nodes()) {
    for (Block& child : node.children()) ForgetShapes(child);
    for (Value& output : node.outputs()) {
      if (!node.op().is_known) continue;
      output.SetDeclaredType({});
      output.SetType(output.type().WithoutShape());
    }
  }
}

void EraseUncalledFunctions(Module& module) {
  absl::flat_hash_set<const Graph*> called;
  for (std::vector<const Graph*> pending = {&module.main()}; !pending.empty();) {
    const Graph* graph = pending.back();
    pending.pop_back();
    for (const Node& node : graph->Walk()) {
      if (node.callee() != nullptr && called.insert(node.callee()).second) {
        pending.push_back(node.callee());
      }
    }
  }
  for (Graph* function : module.functions()) {
    if (!called.contains(function)) module.EraseFunction(*function);
  }
}

}  // namespace

void NameValues(Graph& graph) {
  std::vector<Value*> values = graph.arguments().ToVector();
  for (Node& node : graph.Walk()) {
    for (Value& output : node.outputs()) values.push_back(&output);
    for (Block& child : node.children()) {
      for (Value& argument : child.arguments()) values.push_back(&argument);
    }
  }
  absl::flat_hash_set<std::string> names = {""};
  for (Value* value : values) {
    if (value->is_absent()) continue;
    std::string name(value->name());
    while (!names.insert(name).second)
      name = absl::StrCat(name.empty() ? "v" : name, "_", value->id());
    value->SetName(name);
  }
}

std::vector<Node*> Operators(const Graph& graph) {
  std::vector<Node*> nodes = graph.Walk().ToVector();
  std::erase_if(nodes, [](const Node* node) { return IsConstant(*node); });
  return nodes;
}

std::vector<int64_t> LargeSizes(const Graph& graph) {
  std::set<int64_t, std::greater<>> sizes;
  for (const Value* value : OwnValues(graph)) {
    if (!value->type().has_rank() || (value->producer() && !value->constant())) continue;
    for (const Dim dim : value->type().dims()) {
      if (dim.is_number() && dim.number() > 2) sizes.insert(dim.number());
    }
  }
  return {sizes.begin(), sizes.end()};
}

const Attribute* Cutter::Recorded(const Value& value) const {
  const auto found = recording_.find(value.name());
  if (found == recording_.end() || found->second.kind() != AttributeKind::kTensor) return nullptr;
  // Once sizes have been shrunk, the recording no longer fits.
  return Agree(graph_.context().TypeOf(found->second), value.type()) ? &found->second : nullptr;
}

Type Cutter::PortType(const Value& value, bool prefer_recorded) const {
  const Type inferred = WithoutGeneratedSymbols(value.type());
  const Attribute* recorded = Recorded(value);
  if (recorded == nullptr || (IsComplete(inferred) && !prefer_recorded)) return inferred;
  const Type exact = graph_.context().TypeOf(*recorded);
  return prefer_recorded ? exact : exact.WithDims(std::vector<Dim>(exact.dims().size()));
}

Value& Cutter::NewInput(const Value& like, Type type) {
  has_untyped_port_ |= !IsComplete(type);
  return graph_.AddInput(like.name(), type);
}

Value& Cutter::Fill(const Value& lost) {
  const Attribute* recorded = Recorded(lost);
  filling_mattered_ |= recorded != nullptr;
  const bool is_constant = recorded != nullptr &&
                           !graph_.context().registry().constant_operator().empty() &&
                           (filling_ == Filling::kConstants ||
                            (filling_ == Filling::kMixed && MayBeShape(recorded->AsTensor())));
  if (!is_constant) return NewInput(lost, PortType(lost, filling_ != Filling::kInputs));
  Value& constant = Builder::AtStart(graph_).Constant(*recorded);
  constant.SetName(lost.name());
  return constant;
}

// An output of the graph that loses its value goes, and any other use gets a filling.
void Cutter::CutUses(Value& lost) {
  std::set<size_t, std::greater<>> results;
  for (const Use& use : lost.uses()) {
    if (&use.user() == &graph_.boundary()) results.insert(use.index());
  }
  for (const size_t index : results) graph_.EraseResult(index);
  if (lost.has_uses()) lost.ReplaceAllUsesWith(Fill(lost));
}

// Makes a value that lost its last reader an output, so that its node still counts.
void Cutter::KeepAlive(Value& value) {
  const Node* producer = value.is_erased() ? nullptr : value.producer();
  if (producer == nullptr || IsConstant(*producer) || producer->has_uses() ||
      &value.block() != &graph_) {
    return;
  }
  const Type type = PortType(value, false);
  if (!IsComplete(type)) return;
  graph_.AddOutput(value.name(), value);
  graph_.SetOutputPort(graph_.num_results() - 1, {std::string(value.name()), type});
}

bool Cutter::RemoveNodes(std::span<Node* const> nodes) {
  std::vector<Value*> read;
  // Readers go before what they read, so that only edges to nodes that stay are filled.
  for (Node* node : std::views::reverse(nodes)) {
    std::ranges::copy(ValuesRead(*node), std::back_inserter(read));
    for (Value& output : node->outputs()) CutUses(output);
    node->Erase();
  }
  for (Value* value : std::views::reverse(read)) KeepAlive(*value);
  return !nodes.empty();
}

bool Cutter::RemoveOutputs(size_t first, size_t count) {
  count = std::min(count, graph_.num_results() - first);
  for (size_t i = 0; i < count; ++i) graph_.EraseResult(first);
  return count > 0;
}

bool Cutter::Hoist(Node& node, size_t block) {
  const std::optional<ControlFlow> flow = ControlFlow::Of(node);
  std::vector<Value*> arguments;
  for (const Value& argument : node.child(block).arguments()) arguments.push_back(&Fill(argument));
  const std::vector<Value*> read = ValuesRead(node);
  const std::vector<Value*> results = SpliceBlock(node, block, arguments);
  // A loop's first trip stands in for its last; what it stacks has no such stand-in.
  for (const Lane& lane : flow ? flow->lanes() : std::vector<Lane>()) {
    if (!lane.output || (flow->is_loop() && lane.kind != Lane::Kind::kCarried)) continue;
    node.output(*lane.output).ReplaceAllUsesWith(*results[*lane.result]);
  }
  for (Value& output : node.outputs()) CutUses(output);
  node.Erase();
  for (Value* value : results) KeepAlive(*value);
  for (Value* value : read) KeepAlive(*value);
  return true;
}

bool Cutter::RemoveLane(Node& node, size_t index) {
  const Lane lane = ControlFlow::Of(node)->lanes()[index];
  if (lane.output) CutUses(node.output(*lane.output));
  for (Block& block : node.children()) {
    if (lane.argument) CutUses(block.argument(*lane.argument));
  }
  EraseLane(node, lane);
  if (node.num_outputs() > 0) KeepAlive(node.output());
  return true;
}

bool Cutter::FixInputShapes() {
  bool changed = false;
  for (Value& input : graph_.arguments()) {
    Port port = graph_.input_ports()[input.index()];
    port.type = PortType(input, true);
    if (port.type == input.type()) continue;
    input.SetType(port.type);
    graph_.SetInputPort(input.index(), std::move(port));
    changed = true;
  }
  return changed;
}

bool Cutter::ShrinkSize(int64_t from, int64_t to) {
  Context& context = graph_.context();
  ForgetShapes(graph_);
  for (Value& input : graph_.arguments()) {
    if (!input.type().is_tensor() || !input.type().has_rank()) continue;
    std::vector<Dim> dims(input.type().dims().begin(), input.type().dims().end());
    std::ranges::replace(dims, Dim(from), Dim(to));
    Port port = graph_.input_ports()[input.index()];
    port.type = input.type().WithDims(dims);
    if (port.default_value.kind() == AttributeKind::kTensor) {
      port.default_value = Shrunk(port.default_value.AsTensor(), from, to);
    }
    input.SetType(port.type);
    graph_.SetInputPort(input.index(), std::move(port));
  }
  for (Node& node : graph_.Walk()) {
    const Tensor* tensor = node.num_outputs() == 1 ? node.output().constant_tensor() : nullptr;
    if (tensor == nullptr) continue;
    const Attribute shrunk = Shrunk(*tensor, from, to);
    node.SetAttribute("value", shrunk);
    node.output().SetType(context.TypeOf(shrunk));
  }
  InferTypes(graph_);
  for (size_t i = 0; i < graph_.num_results(); ++i) {
    Port port = graph_.output_ports()[i];
    port.type = WithoutGeneratedSymbols(graph_.result(i).type());
    has_untyped_port_ |= !IsComplete(port.type);
    graph_.SetOutputPort(i, std::move(port));
  }
  return true;
}

bool Cutter::Unweight(size_t index) {
  for (Node& node : graph_.Walk()) {
    const Tensor* tensor = node.num_outputs() == 1 ? node.output().constant_tensor() : nullptr;
    if (tensor == nullptr || tensor->bytes().size() <= kMaxKeptWeightBytes || index-- > 0) continue;
    node.ReplaceWith({NewInput(node.output(), node.output().type())});
    return true;
  }
  return false;
}

bool Cutter::Finish() {
  for (Node& node : graph_.Walk()) {
    if (IsConstant(node) && !node.has_uses()) node.Erase();
  }
  for (size_t i = graph_.num_arguments(); i-- > 0;) {
    if (!graph_.argument(i).has_uses()) graph_.EraseArgument(i);
  }
  EraseUncalledFunctions(graph_.module());
  InferTypes(graph_);
  return !has_untyped_port_ && graph_.num_results() > 0;
}

}  // namespace tenon::debug

// Replaces tuples by their fields.
//
//   graph(%p: (f32[2], int)) {             graph(%p.0: f32[2], %p.1: int) {
//     %a, %b = Unpack(%p)           ->       return %p.1, %p.0
//     return Pack(%b, %a)                  }
//   }
//
// Each tuple is followed forward from the node that packs it. A node that reads a field takes it
// from there. A lane or port that the tuple reaches is split, which packs it anew on the other
// side. So nesting needs no special care, and neither do untyped slots.

#include <absl/container/flat_hash_map.h>
#include <absl/strings/str_cat.h>

#include <deque>
#include <ranges>
#include <utility>

#include "passes/generic/flatten.h"
#include "passes/generic/generic_passes.h"
#include "tenon/core.h"
#include "tenon/ir/loop_def.h"
#include "tenon/support/limits.h"
#include "tenon/text/text.h"
#include "tenon/verify/verifier.h"

namespace tenon {
namespace {

constexpr const char* kNoTuples = "no-tuples";
// A few lines can describe a tuple of 2^60 fields, and an untyped loop can nest one without end.
constexpr size_t kMaxNewSlots = 65536;

bool IsTupleRole(Role role) {
  return role == Role::kTuplePack || role == Role::kTupleUnpack || role == Role::kTupleGet;
}

std::optional<int64_t> ConstantIndex(const Node& get) {
  const Value* operand = get.optional_input(1);
  const Attribute* index = operand != nullptr ? operand->constant() : get.FindAttribute("index");
  if (index == nullptr) return std::nullopt;
  if (index->kind() == AttributeKind::kInt) return index->AsInt();
  if (index->kind() != AttributeKind::kTensor) return std::nullopt;
  const Tensor& tensor = index->AsTensor();
  if (tensor.size() != 1 || !IsInteger(tensor.element_type())) return std::nullopt;
  return tensor.IntAt(0);
}

// The values in all the slots that must split together.
using Slots = std::vector<const Value*>;

class TupleLowering {
 public:
  TupleLowering(Module& module, const OpName& pack, const OpName& unpack)
      : module_(module), pack_(pack), unpack_(unpack) {}

  std::vector<Violation> Run() {
    if (!FindTuples()) return {};
    for (Graph* graph : module_.graphs()) SplitInputPorts(*graph);
    while (!pending_.empty()) {
      Node& node = *pending_.front();
      pending_.pop_front();
      is_pending_[node.id()] = false;
      if (!node.is_erased()) Visit(node);
    }
    for (Graph* graph : module_.graphs()) EraseUnusedPacks(*graph);
    for (Graph* graph : module_.graphs()) {
      Explain(graph->boundary());
      for (const Node& node : graph->Walk()) {
        Explain(node);
        for (const Block& block : node.children()) Explain(block.boundary());
      }
    }
    return left_.Take();
  }

 private:
  bool IsPack(const Node& node) const {
    return !node.is_boundary() && (node.def().role == Role::kTuplePack || node.Is(pack_));
  }
  bool IsUnpack(const Node& node) const {
    return !node.is_boundary() && (node.def().role == Role::kTupleUnpack || node.Is(unpack_));
  }
  static bool IsGet(const Node& node) {
    return !node.is_boundary() && node.def().role == Role::kTupleGet;
  }
  Node* PackOf(const Value* value) const {
    Node* producer = value != nullptr ? value->producer() : nullptr;
    return producer != nullptr && IsPack(*producer) ? producer : nullptr;
  }

  bool FindTuples() {
    bool found = false;
    const auto look_at = [&](Node& node) {
      for (const Value& output : node.outputs()) found |= output.type().has_tuple();
    };
    for (Graph* graph : module_.graphs()) {
      look_at(graph->boundary());
      for (const Port& port : graph->output_ports()) found |= port.type.has_tuple();
      for (Node& node : graph->Walk()) {
        look_at(node);
        for (Block& block : node.children()) look_at(block.boundary());
        if (const Graph* callee = node.callee()) calls_[callee].push_back(&node);
        const Role role = node.def().role;
        found |= IsTupleRole(role);
        if (role == Role::kTuplePack) EnqueueUsers(node.output());
        if (role == Role::kConstant && node.output().type().has_tuple()) Enqueue(node);
      }
    }
    return found;
  }

  void Enqueue(Node& node) {
    Node* owner = node.is_boundary() ? node.block().owner() : nullptr;
    Node* target = owner != nullptr ? owner : &node;
    if (target->id() >= is_pending_.size()) is_pending_.resize(module_.node_id_limit());
    if (!is_pending_[target->id()]) pending_.push_back(target);
    is_pending_[target->id()] = true;
  }
  void EnqueueUsers(const Value& value) {
    for (const Use& use : value.uses()) Enqueue(use.user());
  }

  void Visit(Node& node) {
    if (node.is_boundary()) {
      SplitOutputPorts(node.graph());
    } else if (IsUnpack(node)) {
      const Node* pack = PackOf(node.input_slot(0));
      if (pack != nullptr && pack->num_inputs() == node.num_outputs()) {
        Forward(node, pack->inputs().ToVector());
      }
    } else if (IsGet(node)) {
      VisitGet(node);
    } else if (node.def().role == Role::kConstant) {
      SplitConstant(node);
    } else if (Graph* callee = node.callee()) {
      SplitOperands(node, *callee);
    } else if (const std::optional<ControlFlow> flow = ControlFlow::Of(node)) {
      SplitLanes(node, *flow);
    }
  }

  void VisitGet(Node& get) {
    const Node* pack = PackOf(get.input_slot(0));
    const std::optional<int64_t> index = ConstantIndex(get);
    if (pack == nullptr || !index) return;
    const auto size = static_cast<int64_t>(pack->num_inputs());
    if (*index < -size || *index >= size) {
      obstacles_[&get] = absl::StrCat("it has no field ", *index);
      return;
    }
    Forward(get, {pack->input_slot(*index < 0 ? *index + size : *index)});
  }

  void Forward(Node& reader, const std::vector<Value*>& fields) {
    for (const Value& output : reader.outputs()) {
      const bool is_tuple = PackOf(fields[output.index()]) != nullptr;
      for (const Use& use : output.uses()) {
        // The field may also be the index that a get is waiting for.
        if (is_tuple || IsGet(use.user())) Enqueue(use.user());
      }
    }
    reader.ReplaceWith(fields);
  }

  void SplitConstant(Node& node) {
    Value& whole = node.output();
    const Type type = whole.type();
    const Attribute* list = whole.constant();
    if (list == nullptr || list->kind() != AttributeKind::kList) return;
    const std::vector<Attribute>& items = list->AsList();
    if (type.kind() != TypeKind::kTuple || items.size() != type.parts().size()) return;
    Builder builder = Builder::Before(node);
    std::vector<Value*> fields;
    for (const Attribute& item : items) {
      Node& field = builder.Create(node.name(), {}, {{"value", item}}, type.part(fields.size()));
      fields.push_back(&field.output());
      Enqueue(field);
    }
    EnqueueUsers(whole);
    node.ReplaceWith({builder.Create(pack_, fields, {}, type).output()});
  }

  void SplitLanes(Node& node, const ControlFlow& flow) {
    const std::vector<Lane> lanes = flow.lanes();
    for (const Lane& lane : std::views::reverse(lanes)) {
      Slots slots;
      if (lane.input) slots.push_back(node.input_slot(*lane.input));
      for (const Block& block : node.children()) {
        if (lane.result) slots.push_back(&block.result(*lane.result));
        if (lane.argument) slots.push_back(&block.argument(*lane.argument));
      }
      if (lane.output) slots.push_back(&node.output(*lane.output));
      const std::optional<size_t> width = Width(node, slots);
      if (!width) continue;
      const LoopDef* loop = node.has_attribute_reference() ? nullptr : node.def().loop.get();
      const bool renews_attributes = loop != nullptr && loop->split_lane;
      if (lane.kind == Lane::Kind::kYielded && flow.signature().fixed_yields &&
          !renews_attributes) {
        obstacles_[&node] = "its attributes fix the number of its outputs";
        continue;
      }
      const size_t passed = node.def().block_signature(node).passed;
      Savepoint trial(module_);
      if (renews_attributes) loop->split_lane(node, lane, *width);
      SplitLane(node, lane, MakeSplitter(*width));
      const size_t expected = lane.kind == Lane::Kind::kPassed ? passed + *width - 1 : passed;
      if (!HasLegalCounts(node, expected)) {
        trial.Rollback();
        obstacles_[&node] = absl::StrCat("it cannot take ", *width, " values in its place");
      }
    }
  }

  static bool HasLegalCounts(const Node& node, size_t passed) {
    const OpDef& def = node.def();
    const auto fits = [](size_t count, Arity arity) {
      return count >= arity.min && count <= arity.max;
    };
    return fits(node.num_inputs(), def.inputs) && fits(node.num_outputs(), def.outputs) &&
           def.block_signature(node).passed == passed;
  }

  void SplitInputPorts(Graph& graph) {
    for (size_t i = 0; i < graph.num_arguments();) {
      const bool is_tuple = graph.argument(i).type().kind() == TypeKind::kTuple;
      if (!is_tuple || !SplitInput(graph, i, graph.boundary())) ++i;
    }
  }

  void SplitOperands(Node& call, Graph& callee) {
    for (size_t i = std::min(call.num_inputs(), callee.num_arguments()); i-- > 0;) {
      if (PackOf(call.input_slot(i)) != nullptr) SplitInput(callee, i, call);
    }
  }

  bool SplitInput(Graph& graph, size_t index, const Node& cause) {
    const std::vector<Node*>& calls = calls_[&graph];
    Slots slots = {&graph.argument(index)};
    for (const Node* call : calls) slots.push_back(call->optional_input(index));
    const std::optional<size_t> width = Width(cause, slots, cause.is_boundary());
    if (width) SplitInputPort(graph, index, MakeSplitter(*width), calls);
    return width.has_value();
  }

  void SplitOutputPorts(Graph& graph) {
    const std::vector<Node*>& calls = calls_[&graph];
    for (size_t i = graph.num_results(); i-- > 0;) {
      if (PackOf(&graph.result(i)) == nullptr) continue;
      Slots slots = {&graph.result(i)};
      for (const Node* call : calls) {
        if (i < call->num_outputs()) slots.push_back(&call->output(i));
      }
      if (const std::optional<size_t> width = Width(graph.boundary(), slots)) {
        SplitOutputPort(graph, i, MakeSplitter(*width), calls);
      }
    }
  }

  // The number of fields, if a tuple has reached the slots and all of them can split.
  std::optional<size_t> Width(const Node& node, const Slots& slots, bool is_reached = false) {
    const auto is_packed = [&](const Value* value) { return PackOf(value) != nullptr; };
    if (!is_reached && std::ranges::none_of(slots, is_packed)) return std::nullopt;
    const auto refuse = [&](std::string why) {
      obstacles_[&node] = std::move(why);
      return std::nullopt;
    };
    std::optional<size_t> width;
    for (const Value* value : slots) {
      if (value == nullptr || value->is_absent()) continue;
      if (const auto depth = depths_.find(value);
          depth != depths_.end() && std::cmp_greater_equal(depth->second, kMaxNestingDepth)) {
        return refuse(absl::StrCat("it nests more than ", kMaxNestingDepth, " deep"));
      }
      const Node* pack = PackOf(value);
      const Type type = value->type();
      if (pack == nullptr && type.is_unknown()) continue;
      const size_t fields = pack != nullptr ? pack->num_inputs() : type.parts().size();
      if ((pack == nullptr && type.kind() != TypeKind::kTuple) || (width && *width != fields)) {
        return refuse(absl::StrCat("there it meets ", ToString(*value), ": ", ToString(type)));
      }
      width = fields;
    }
    new_slots_[&node] += *width;
    if (new_slots_[&node] > kMaxNewSlots) {
      return refuse(absl::StrCat("it has more than ", kMaxNewSlots, " fields in all"));
    }
    return width;
  }

  Splitter MakeSplitter(size_t width) {
    Splitter splitter;
    for (size_t i = 0; i < width; ++i) splitter.labels.push_back(absl::StrCat(i));
    splitter.part_type = [width](Type whole, size_t part) {
      const bool fits = whole.kind() == TypeKind::kTuple && whole.parts().size() == width;
      return fits ? whole.part(part) : Type();
    };
    splitter.take_apart = [this](Builder& builder, Value& whole, std::span<const Type> types) {
      Node& unpack = builder.Create(unpack_, {whole}, {}, types);
      Enqueue(unpack);
      return unpack.outputs().ToVector();
    };
    splitter.put_together = [this](Builder& builder, const std::vector<Value*>& parts,
                                   const Value& whole) {
      const int depth = depths_[&whole] + 1;
      for (const Value* part : parts) depths_[part] = depth;
      EnqueueUsers(whole);
      return &builder.Create(pack_, parts, {}, whole.type()).output();
    };
    return splitter;
  }

  void EraseUnusedPacks(Block& block) {
    for (Node* next = block.last(); next != nullptr;) {
      Node& node = *std::exchange(next, next->previous());
      for (Block& child : node.children()) EraseUnusedPacks(child);
      if ((IsPack(node) || IsUnpack(node) || IsGet(node)) && !node.has_uses()) node.Erase();
    }
  }

  // Reports the nodes where a tuple starts or ends, and not those that only hand it on.
  void Explain(const Node& node) {
    if (IsPack(node)) return;
    const Node* owner = node.is_boundary() ? node.block().owner() : nullptr;
    const Node& culprit = owner != nullptr ? *owner : node;
    const std::string name = !culprit.is_boundary()      ? ToString(culprit.name())
                             : culprit.graph().is_main() ? "the graph"
                                                         : ToString(culprit.graph().name());
    const auto fail = [&](const Value& value, std::string_view what) {
      std::string message = absl::StrCat(ToString(value), " ", what);
      if (const auto found = obstacles_.find(&culprit); found != obstacles_.end()) {
        absl::StrAppend(&message, ", and ", found->second);
      }
      left_.Begin(culprit, kNoTuples);
      left_.Fail(std::move(message)).About(value);
    };
    bool reads_tuple = false;
    for (const Value* input : node.inputs()) {
      reads_tuple |= input != nullptr && input->type().has_tuple();
      if (PackOf(input) == nullptr) continue;
      const bool is_dynamic = IsGet(node) && !ConstantIndex(node);
      return fail(*input, absl::StrCat("is a tuple that ", name,
                                       is_dynamic ? " reads at an index that is no constant"
                                       : node.is_boundary() ? " returns"
                                                            : " takes"));
    }
    if (IsUnpack(node) || IsGet(node)) {
      if (!reads_tuple) fail(node.input(), "is read as a tuple, but its fields are not known");
      return;
    }
    for (const Value& output : node.outputs()) {
      if (!output.type().has_tuple()) continue;
      return fail(output, absl::StrCat("has the type ", ToString(output.type()), " and comes ",
                                       node.is_boundary() ? "into " : "from ", name));
    }
  }

  Module& module_;
  OpName pack_;
  OpName unpack_;
  absl::flat_hash_map<const Graph*, std::vector<Node*>> calls_;
  std::deque<Node*> pending_;
  // By node id.
  std::vector<bool> is_pending_;
  // Why a node kept a tuple.
  absl::flat_hash_map<const Node*, std::string> obstacles_;
  absl::flat_hash_map<const Node*, size_t> new_slots_;
  absl::flat_hash_map<const Value*, int> depths_;
  Checker left_;
};

absl::Status LowerTuples(Module& module, PassContext& context) {
  // These two need no definition: either none of them is left, or the pass is undone.
  const std::vector<Violation> left = FlattenTuples(module, "tenon::Pack", "tenon::Unpack");
  if (left.empty()) return absl::OkStatus();
  for (const Violation& violation : left) {
    context.Report(Describe(violation, "a tuple cannot be lowered"));
  }
  return context.Refuse("tuples remain");
}

void CheckNoTuples(const Node& node, Checker& checker) {
  if (!node.is_boundary() && IsTupleRole(node.def().role)) {
    checker.Fail(absl::StrCat(ToString(node.name()), " works on a tuple"));
    return;
  }
  for (const Value& output : node.outputs()) {
    if (!output.type().has_tuple()) continue;
    checker.Fail(absl::StrCat(ToString(output), " has the type ", ToString(output.type())))
        .About(output);
  }
}

}  // namespace

std::vector<Violation> FlattenTuples(Module& module, const OpName& pack, const OpName& unpack) {
  return TupleLowering(module, pack, unpack).Run();
}

void RegisterLowerTuples(Registry& registry) {
  registry.AddInvariant(
      {.name = kNoTuples, .summary = "No value is or holds a tuple", .check_node = CheckNoTuples});
  registry.AddPass("lower-tuples", "Replaces tuples by their fields", LowerTuples)
      .Promises(kNoTuples)
      .ChangesInterface();
}

}  // namespace tenon

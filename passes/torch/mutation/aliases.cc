// Follows the written value back to where its memory may come from, and from there forward to all
// that may share or hold that memory. None of those may be read across the write.

#include "passes/torch/mutation/aliases.h"

#include <absl/container/flat_hash_set.h>

#include "passes/torch/containers/python.h"
#include "tenon/ir/control_flow.h"

namespace tenon::torch {
namespace {

bool IsInside(const Node& node, const Node& owner) {
  return std::ranges::any_of(owner.children().ToVector(),
                             [&](const Block* block) { return block->Contains(node.block()); });
}

// Whether `b` can run after `a` without a loop starting over. A node's operands are read before
// its blocks run.
bool ComesAfter(const Node& a, const Node& b) {
  for (const Node* x = &a; x != nullptr; x = x->block().owner()) {
    for (const Node* y = &b; y != nullptr; y = y->block().owner()) {
      if (&x->block() == &y->block()) return x != y && x->IsBefore(*y);
    }
  }
  return false;
}

bool ReadsOnlyShape(const Use& use) {
  const std::string_view name = use.user().name().name();
  if (name.ends_with("_as")) return use.index() == 1;
  return use.index() == 0 &&
         (name == "size" || name == "dim" || name == "numel" || name == "dtype" ||
          name == "device" || name.ends_with("_like") || name.starts_with("new_"));
}

// Whether outputs of the node may share memory with the input, or hold it.
bool Passes(const Node& node, size_t input) {
  if (!node.op().is_known) return true;
  if (node.def().written_inputs != 0 || node.num_blocks() > 0) return false;
  if (node.num_outputs() == 1 && node.output().type().is_tensor() &&
      node.input(input).type().is_tensor()) {
    if (input == 0) return SharingOf(node) != Sharing::kNever;
    // Of PyTorch's own operators, none gives another tensor than its first.
    if (node.name().domain() == "aten" || node.name().domain() == "prim" ||
        node.name().domain() == "torch") {
      return false;
    }
  }
  return ((node.def().aliased_inputs >> std::min<size_t>(input, 31)) & 1U) != 0;
}

// Whether the output is a new list or dict, whatever it holds.
bool MakesNewContainer(const Node& node) {
  for (const OpName op : {kListConstruct, kDictConstruct, kWithItem, kWithoutItem}) {
    if (node.Is(op)) return true;
  }
  return node.name().domain() == "aten" && !node.Is(kGetItem) && !node.Is("aten::get") &&
         !node.Is("aten::_unwrap_optional");
}

// For a value that was contiguous in the trace: whether it is so at every size.
bool StaysContiguous(const Value* value) {
  constexpr std::string_view kKeepOrder[] = {"view",    "view_as",   "reshape", "reshape_as",
                                             "flatten", "unflatten", "squeeze", "unsqueeze",
                                             "detach",  "to"};
  for (; value->producer() != nullptr; value = &value->producer()->input(0)) {
    const Node& node = *value->producer();
    if (node.Is("aten::contiguous") || node.num_inputs() == 0) return true;
    const bool keeps_order =
        node.def().written_inputs != 0 ||
        std::ranges::find(kKeepOrder, node.name().name()) != std::end(kKeepOrder);
    if (!keeps_order) return AliasingOf(node) == Aliasing::kFresh;
  }
  return true;
}

class AliasSearch {
 public:
  AliasSearch(const Value& written, const Value& changed, const Node& write)
      : changed_(changed), write_(write), is_tensor_(written.type().is_tensor()) {
    Add(written, nullptr, false);
  }

  AliasReport Run() {
    for (size_t i = 0; i < found_.size(); ++i) GoBack(found_[i]);
    for (size_t i = 0; i < found_.size() && report_.stale == nullptr; ++i) GoForward(found_[i]);
    return report_;
  }

 private:
  struct Found {
    const Value* value;
    const Node* link;
    // It holds the written object, as opposed to being it.
    bool is_holder;
  };

  void Add(const Value& value, const Node* link, bool is_holder) {
    const Type type = value.type();
    if (!type.is_unknown() && !(is_tensor_ ? HoldsTensors(type) : IsContainer(type))) return;
    if (is_tensor_) is_holder = false;
    if (seen_.emplace(value.id(), is_holder).second) found_.push_back({&value, link, is_holder});
  }

  void GoBack(Found from) {
    const Value& value = *from.value;
    const Node* producer = value.producer();
    const Node* node = producer != nullptr ? producer : value.block().owner();
    const Tensor* constant = value.constant_tensor();
    const bool is_weight = constant != nullptr && constant->owner() != nullptr;
    if (node == nullptr || is_weight) {
      report_.outside = &value;
      return;
    }
    const Node* link = from.link != nullptr ? from.link : node;
    if (node->num_blocks() > 0) {
      if (producer == nullptr) crossed_loops_.insert(node->id());
      ForLanes(*node, producer != nullptr ? &Lane::output : &Lane::argument, value.index(),
               [&](const Lane& lane) {
                 if (lane.input) Add(node->input(*lane.input), link, from.is_holder);
                 for (const Block& block : node->children()) {
                   if (lane.result) Add(block.result(*lane.result), link, from.is_holder);
                 }
               });
      return;
    }
    if (!is_tensor_ && !from.is_holder && MakesNewContainer(*node)) return;
    for (size_t i = 0; i < node->num_inputs(); ++i) {
      if (!Passes(*node, i)) continue;
      const bool keeps_identity = node->Is(kUncheckedCast) || node->Is(kMaybe);
      Add(node->input(i), link, from.is_holder || !keeps_identity);
      if (from.is_holder) Add(node->input(i), link, false);
    }
  }

  void GoForward(Found from) {
    for (const Use& use : from.value->uses()) {
      const Node& user = use.user();
      if (user.def().written_inputs != 0 || ReadsOnlyShape(use)) continue;
      const Node* link = from.link != nullptr ? from.link : &user;
      if (IsReadAcrossWrite(*from.value, user)) {
        report_ = {from.value, &user, link, report_.outside};
        return;
      }
      const Node* owner = user.is_boundary() ? user.block().owner() : &user;
      if (owner == nullptr) continue;
      if (owner->num_blocks() > 0) {
        FollowLanes(*owner, use, {from.value, link, from.is_holder});
      } else if (Passes(user, use.index())) {
        FollowOperator(user, use.index(), {from.value, link, from.is_holder});
      }
    }
  }

  void FollowOperator(const Node& node, size_t input, Found from) {
    const bool keeps_identity = node.Is(kUncheckedCast) || node.Is(kMaybe);
    const bool stores = node.def().role == Role::kTuplePack || node.Is(kListConstruct) ||
                        node.Is(kDictConstruct) || (node.Is(kWithItem) && input == 2);
    if (!is_tensor_ && !from.is_holder && !keeps_identity && !stores) return;
    for (const Value& output : node.outputs()) {
      Add(output, from.link, from.is_holder || stores);
      if (from.is_holder && !stores && !MakesNewContainer(node)) Add(output, from.link, false);
    }
  }

  void FollowLanes(const Node& node, const Use& use, Found from) {
    const bool is_result = use.user().is_boundary();
    // Memory that is made anew in each trip is not that of the trip before.
    const bool comes_round =
        !is_result || !IsInside(write_, node) || crossed_loops_.contains(node.id());
    ForLanes(node, is_result ? &Lane::result : &Lane::input, use.index(), [&](const Lane& lane) {
      if (lane.output) Add(node.output(*lane.output), from.link, from.is_holder);
      for (const Block& block : node.children()) {
        if (lane.argument && comes_round) {
          Add(block.argument(*lane.argument), from.link, from.is_holder);
        }
      }
    });
  }

  template <class Visit>
  static void ForLanes(const Node& node, std::optional<size_t> Lane::* slot, size_t index,
                       const Visit& visit) {
    const std::optional<ControlFlow> flow = ControlFlow::Of(node);
    if (!flow) return;
    for (const Lane& lane : flow->lanes()) {
      if (lane.*slot == index) visit(lane);
    }
  }

  bool IsReadAcrossWrite(const Value& value, const Node& reader) const {
    if (&value == &changed_ || !write_.CanSee(value)) return false;
    if (ComesAfter(write_, reader)) return true;
    for (const Block* block = &write_.block(); block != &value.block();
         block = &block->owner()->block()) {
      if (block->owner()->Is(kLoop) && block->Contains(reader.block())) return true;
    }
    return false;
  }

  const Value& changed_;
  const Node& write_;
  bool is_tensor_;
  std::vector<Found> found_;
  absl::flat_hash_set<std::pair<uint32_t, bool>> seen_;
  absl::flat_hash_set<uint32_t> crossed_loops_;
  AliasReport report_;
};

}  // namespace

Sharing SharingOf(const Node& node) {
  const Aliasing aliasing = AliasingOf(node);
  if (node.Is(kUncheckedCast)) return Sharing::kPerhaps;
  if (aliasing == Aliasing::kFresh) return Sharing::kNever;
  if (aliasing == Aliasing::kView) return Sharing::kAlways;
  if (const Attribute* made_view = node.annotations().Find(kMadeView)) {
    return *made_view == Attribute(true) ? Sharing::kAlways : Sharing::kNever;
  }
  const ElementType from = node.input().type().element_type();
  const ElementType to = node.output().type().element_type();
  if (from != to && from != ElementType::kUnknown && to != ElementType::kUnknown) {
    return Sharing::kNever;
  }
  // Every overload of `to` ends in `copy, memory_format`.
  const bool copies = node.Is("aten::to") && node.num_inputs() >= 5 &&
                      ConstantBool(node.input(node.num_inputs() - 2)) == true;
  return copies ? Sharing::kNever : Sharing::kPerhaps;
}

void DoubtTracedViews(Graph& graph) {
  for (Node& node : graph.Walk()) {
    const Attribute* made_view = node.annotations().Find(kMadeView);
    if (made_view == nullptr) continue;
    // Where some sizes are 1, even a slice or a transpose is contiguous, and is not copied.
    if (*made_view != Attribute(true) || !StaysContiguous(&node.input())) {
      node.Annotate(kMadeView, {});
    }
  }
}

AliasReport FindAliases(const Value& written, const Value& changed, const Node& write) {
  return AliasSearch(written, changed, write).Run();
}

}  // namespace tenon::torch

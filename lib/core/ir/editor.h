#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include <array>
#include <bitset>
#include <deque>
#include <functional>
#include <typeindex>
#include <vector>

#include "lib/core/ir/arena.h"
#include "lib/core/ir/cancellation.h"
#include "lib/core/ir/context_state.h"
#include "lib/core/ir/edit_log.h"
#include "tenon/ir/journal.h"
#include "tenon/ir/trail.h"

namespace tenon::detail {

// Whether its hooks may read what is declared for an operand.
inline bool MayReadDeclaredTypes(const OpDef& def) {
  return (def.verify || def.infer) && !def.hooks_read_only_types && def.inputs.max != 0;
}

class ChangeFeed;
class FileWatch;
struct SettledNodes;

// Of the names of nodes that mean something to Tenon.
inline constexpr std::string_view kOwnNamePrefix = "tenon.";

struct ModuleState {
  size_t NameBit(const OpName& name) const { return (name.hash() >> 32) % operator_names.size(); }

  // What a name meant in a graph when a node of it was last made there.
  struct Resolved {
    const OperatorSlot* slot = nullptr;
    const Graph* graph = nullptr;
  };

  Arena arena;
  // For extras and attributes, and for text and locations.
  SideArena details;
  SideArena labels;
  // What needs its destructor run.
  AttributeArray* newest_owning_array = nullptr;
  std::vector<Graph*> all_graphs;

  absl::flat_hash_map<const Operator*, const OperatorSlot*> operator_slots;
  // Has the NameBit of each of those.
  std::bitset<1024> operator_names;
  // Two caches that spare making a node its hash tables. Each is indexed by a cheap hash of a name.
  std::array<Resolved, 128> recent_operators;
  std::array<std::string_view, 32> recent_attribute_names;
  std::string_view recent_file;

  // The last function of each name, even if erased: a call that is left of it is a fault.
  absl::flat_hash_map<OpName, Graph*, OpNameHash> function_index;
  AttributeArray* annotations = nullptr;
  const OperatorSlot* boundary_op = nullptr;
  uint32_t num_nodes = 0;
  uint32_t num_values = 0;
  uint64_t revision = 0;
  bool has_had_writes = false;
  bool has_had_blocks = false;
  bool has_had_own_names = false;
  // Whether it has had an operator whose hooks read its blocks.
  bool has_had_block_readers = false;
  // Whether it has had one for which MayReadDeclaredTypes holds.
  bool has_had_declaration_readers = false;

  // See source_files.h.
  std::vector<std::shared_ptr<FileWatch>> sources;
  absl::flat_hash_set<const FileWatch*> source_index;

  // Each hears of every edit, and of every one that is undone.
  std::vector<ChangeFeed*> feeds;
  int num_savepoints = 0;
  // Those of them that are a WholeSavepoint.
  int num_whole_savepoints = 0;
  EditLog edits;
  // Whether an edit in the log let go of a tensor.
  bool has_dropped_tensors = false;
  // True only if each edit in the log erased a node that nothing used.
  bool has_only_erased = true;
  // For the rare edits that need more than one word to undo.
  std::vector<std::function<void()>> undo_steps;
  // Index 0 stands for no rule.
  std::deque<RuleTag> rules{1};
  absl::flat_hash_map<std::pair<std::string_view, uint32_t>, uint16_t> rule_index;
  uint16_t active_rule = 0;
  // The innermost rule that an exception left.
  uint16_t throwing_rule = 0;

  Trail unread_trail;
  Trail* trail = &unread_trail;

  Cancellation cancellation;
  std::vector<NodeWalk*> live_walks;
  uint64_t analyses_revision = 0;
  absl::flat_hash_map<std::pair<const Graph*, std::type_index>, std::shared_ptr<const void>>
      analyses;
  // The solvers behind FactOf. They follow the edits, so they last as long as the module.
  absl::flat_hash_map<const void*, std::shared_ptr<void>> solvers;
  // Those of the pipeline that is running, or null.
  const SettledNodes* settled = nullptr;
  // Kept all false between uses, so that verifying a small change costs nothing per node.
  std::vector<bool> node_marks;
  std::vector<bool> value_marks;
};

// The primitives that every edit goes through, and the only code that sees the IR's private fields.
struct Editor {
  static ModuleState& State(const Module& module) { return *module.state_; }

  // Reading.

  [[gnu::always_inline]] static Node& Owner(const Value& value) { return value.owner(); }
  static Node& FirstUser(const Value& value) { return value.first_use_->user(); }
  // Also of an erased node.
  [[gnu::always_inline]] static Value* Input(const Node& node, size_t index) {
    return node.use(index).value_.get();
  }
  // Whether `test(index, operand)` holds for each slot. It must not edit the node.
  template <class Test>
  [[gnu::always_inline]] static bool AllInputs(const Node& node, const Test& test) {
    if (node.has_input_list_) [[unlikely]] {
      for (size_t i = 0, count = node.num_inputs(); i < count; ++i) {
        if (!test(i, Input(node, i))) return false;
      }
      return true;
    }
    const Use* uses = &Beside<Use>(&node, sizeof(Node));
    for (size_t i = 0, count = node.num_inline_inputs_; i < count; ++i) {
      if (!test(i, uses[i].value_.get())) return false;
    }
    return true;
  }
  // The output, if the node has had just one from the start, no blocks, and few inputs.
  [[gnu::always_inline]] static Value* OutputIfPlain(const Node& node) {
    const bool is_plain = node.has_inline_output_ && !node.has_output_list_ &&
                          !node.has_input_list_ && !node.has_blocks_ &&
                          !node.has_attribute_reference_;
    return is_plain ? &Beside<Value>(&node, -ptrdiff_t{sizeof(Value)}) : nullptr;
  }
  [[gnu::always_inline]] static Value& Output(const Node& node, size_t index) {
    return node.value(index);
  }
  static AttributeArray* AttributesOf(const Node& node) { return node.attribute_link().get(); }
  static AttributeArray* AnnotationsOf(const Node& node) {
    return node.has_extra_ ? node.extra().annotations.get() : nullptr;
  }
  static AttributeArray* AnnotationsOf(const Value& value) {
    return value.extra_ ? value.extra_->annotations.get() : nullptr;
  }
  static const Location* LocationOf(const Node& node) {
    return node.has_extra_ ? node.extra().location.get() : nullptr;
  }
  static std::span<Block* const> Blocks(const Node& node) {
    return node.has_blocks_ ? node.extra().blocks->items() : std::span<Block* const>();
  }
  // Small, and the same for the nodes of one operator in one module.
  static uint32_t OperatorIndex(const Node& node) { return node.slot_->index; }
  // Never less than that of an earlier node of its block, until the next edit.
  static uint32_t RoughPlace(const Node& node) { return static_cast<uint32_t>(node.order_ >> 20); }
  // Whether such an edit's subject is a value, and not a node.
  static bool EditsAValue(EditKind kind) { return Edit::EditsAValue(kind); }
  // For a reader of many edits: fetches what a later one is about, unless that was erased by it.
  static void PrefetchAfter(std::span<const Edit> edits, size_t current) {
    constexpr size_t kEditsAhead = 24;
    if (current + kEditsAhead >= edits.size()) return;
    const Edit& later = edits[current + kEditsAhead];
    if (later.kind_ != EditKind::kErase) __builtin_prefetch(later.subject_);
  }
  // For kErase: whether an output was still used then. Nothing can start to use it later.
  static bool LeftUses(const Edit& edit) { return (edit.index_ & kLeftUses) != 0; }
  // For kSetValueDetails: whether the value's annotations are still as before it.
  static bool KeepsAnnotations(const Edit& edit) {
    const auto* before = static_cast<const ValueExtra*>(edit.before_);
    return (before != nullptr ? before->annotations.get() : nullptr) ==
           AnnotationsOf(*edit.value());
  }
  // For kMove: the node that was before it, which may be a boundary.
  static const Node& MovedFrom(const Edit& edit) { return *static_cast<const Node*>(edit.before_); }
  static bool SetsOpset(const Edit& edit) {
    return edit.kind_ == EditKind::kSetInterface && edit.index_ != 0;
  }

  // Storage. Each returns null for nothing.

  static const OperatorSlot& SlotOf(ModuleState& state, const Operator& op);
  // The operator that `name` stands for in the graph around `block`.
  static const OperatorSlot& Resolve(const Block& block, const OpName& name);
  static const Text* StoreText(ModuleState& state, std::string_view text);
  static const Location* StoreLocation(Module& module, const Location& location);
  static AttributeArray* StoreAttributes(Module& module, Attributes attributes);
  // A copy of `old` with one entry set, or removed if `value` is null; `old` if that changes
  // nothing.
  static AttributeArray* With(Module& module, AttributeArray* old, std::string_view name,
                              Attribute value);
  static Graph& NewGraph(Module& module, const OpName& name);

  // Journaled edits.

  static Node& Create(Node& anchor, const OperatorSlot& op, Operands inputs, Attributes attributes,
                      const Type* types, size_t num_outputs, const Location* location, Caller at);
  static void Erase(Node& node, Caller at);
  static void EraseContents(Block& block, Caller at);
  static void Move(Node& node, Node& anchor, Caller at);
  static void SetInput(Node& node, size_t index, Value* value, Caller at);
  static void InsertInput(Node& node, size_t index, Value* value, Caller at);
  static void EraseInput(Node& node, size_t index, Caller at);
  static Value& InsertOutput(Node& node, size_t index, Type type, Caller at);
  static void EraseOutput(Node& node, size_t index, Caller at);
  static Block& AppendBlock(Node& node, std::string_view label, Caller at);
  static void EraseBlock(Node& node, size_t index, Caller at);
  static void SetOperator(Node& node, const OpName& name, Caller at);
  static void SetAttributes(Node& node, AttributeArray* attributes, Caller at);
  static void SetAnnotations(Node& node, AttributeArray* annotations, Caller at);
  static void SetLocation(Node& node, const Location* location, Caller at);
  // Unlike Value::SetType, leaves a contradicting declared type for the verifier to find.
  static void SetType(Value& value, Type type, Caller at);
  static void SetName(Value& value, std::string_view name, Caller at);
  static void SetDetails(Value& value, Type declared_type, AttributeArray* annotations, Caller at);
  static void ReplaceAllUses(Value& from, Value& to, Caller at);
  // Redirects all uses but those of `keeper`, and passes on no annotation.
  static void RedirectUses(Value& from, Value& to, const Node* keeper, Caller at);
  // Passes on the annotations of `from` and its node whose policies have `flag` set.
  static void PassOnAnnotations(const Value& from, Value& to, bool AnnotationPolicy::* flag,
                                Caller at);
  // Journals an edit that the caller made to a graph or the module.
  static void RecordWithUndo(EditKind kind, Graph& graph, std::function<void()> undo, Caller at,
                             size_t index = 0);
  // The index of a kSetInterface edit that changes the import of a domain.
  static uint32_t OpsetEditIndex(std::string_view domain) {
    return static_cast<uint32_t>(std::hash<std::string_view>()(domain)) | 1;
  }

  // Not journaled: for a value that was just made, or a trial that is taken back.
  static void SetTypeSilently(Value& value, Type type) { value.type_ = type; }

  // The journal.

  static void UndoLast(Module& module);
  // Makes a tombstone of an empty function whose adding is undone.
  static void Abandon(Graph& function);
  // Forgets the edits, and frees the tensors that only undoing them would have needed.
  static void Commit(Module& module);
  // Frees the tensors that an edit let go of, if it did.
  static void FreeDroppedTensors(const Edit& edit);

 private:
  // Bits of a kErase edit's index.
  static constexpr uint32_t kWasNested = 1;
  static constexpr uint32_t kLeftUses = 2;

  static void TellFeeds(const ModuleState& state, EditKind kind, const void* subject,
                        const void* before, size_t index);
  static bool IsObserved(const ModuleState& state) {
    return state.num_savepoints != 0 || !state.feeds.empty();
  }
  [[gnu::always_inline]] static void Record(ModuleState& state, EditKind kind, void* subject,
                                            const void* before, size_t index, Caller at) {
    ++state.revision;
    if (!state.feeds.empty()) [[unlikely]] {
      TellFeeds(state, kind, subject, before, index);
    }
    if (state.num_savepoints == 0) return;
    state.trail->last_edit.store(at, std::memory_order_relaxed);
    if (kind != EditKind::kErase || (index & kLeftUses) != 0) state.has_only_erased = false;
    Edit& edit = state.edits.Append();
    edit.kind_ = kind;
    edit.rule_ = state.active_rule;
    edit.index_ = static_cast<uint32_t>(index);
    edit.subject_ = subject;
    edit.before_ = before;
    edit.where_ = at;
  }
  static ModuleState& StateOfLive(const Node& node, Caller at) {
    node.RequireLive(at);
    ModuleState& state = State(node.module());
    state.cancellation.Step();
    return state;
  }
  static ModuleState& StateOfLive(const Value& value, Caller at) {
    ModuleState& state = State(value.module());
    RequireUsable(state, &value, at);
    return state;
  }
  static void RequireUsable(const ModuleState& state, const Value* value, Caller at) {
    if (value != nullptr && (!state.arena.Holds(value) || value->is_erased())) [[unlikely]] {
      ThrowUnusable(state, *value, at);
    }
  }
  [[noreturn]] static void ThrowUnusable(const ModuleState& state, const Value& value, Caller at);
  static void FreezeWalks(ModuleState& state) {
    if (state.live_walks.empty()) return;
    for (NodeWalk* walk : state.live_walks) walk->Freeze();
    state.live_walks.clear();
  }
  static void ReplaceAllUsesInGeneral(Value& from, Value& to, Caller at);
  static void InitBlock(Module& module, Block& block);
  static Value& InitValue(ModuleState& state, void* memory, Type type);
  static Value& NewListedValue(ModuleState& state, Node& owner, Type type);
  static void MakeLists(ModuleState& state, Node& node, size_t num_inputs, const Type* types,
                        size_t num_outputs);
  static ValueExtra& EditExtra(ModuleState& state, Value& value, EditKind kind, Caller at);
  static void InsertPort(Node& node, bool is_input, size_t index, Caller at);
  static void ErasePort(Node& node, bool is_input, size_t index, Caller at);
  static void SetBlocks(Node& node, std::span<Block* const> blocks, Caller at);
  static void EraseAlone(ModuleState& state, Node& node, bool is_nested, Caller at);
  static void EraseOne(ModuleState& state, Node& node, bool is_nested, Caller at);

  // The structure itself, with no journal: editor_links.h and editor_links.cc.

  static void LinkUse(Use& use);
  static void UnlinkUse(Use& use);
  static void PointUse(Use& use, Value* value);
  static void MoveUses(Value& from, Value& to);
  static void SetErased(Node& node, bool is_erased);
  static void LinkNode(Node& node, Node& previous);
  static void UnlinkNode(Node& node);
  static void Renumber(Node& node);
  // Made on demand.
  static NodeExtra& ExtraOf(ModuleState& state, Node& node);
  static void InsertUse(Node& node, size_t index, Value* value);
  static void RemoveUse(Node& node, size_t index);
  static ArenaList<Link<Value>>& OutputList(Node& node);
  static void InsertValue(Node& node, size_t index, Value& value);
  static void RemoveValue(Node& node, size_t index);
  static void PutAttributes(Node& node, AttributeArray* attributes);
  static void PutBlocks(Node& node, const BlockArray* blocks);
};

}  // namespace tenon::detail

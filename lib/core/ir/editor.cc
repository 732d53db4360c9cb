// The journaled primitives. journal.cc undoes them.

#include "lib/core/ir/editor.h"

#include <absl/container/inlined_vector.h>

#include <limits>

#include "lib/core/ir/definitions.h"
#include "lib/core/ir/editor_links.h"
#include "lib/core/support/access.h"

namespace tenon::detail {

static_assert(sizeof(Value) == 24 && sizeof(Node) == 32 && sizeof(Use) == 12, "see node.h");

void Editor::ThrowUnusable(const ModuleState& state, const Value& value, Caller at) {
  throw IrError(ToString(value) + (state.arena.Holds(&value) ? " was used after it was erased"
                                                             : " belongs to another module"),
                at);
}

void Editor::InitBlock(Module& module, Block& block) {
  ModuleState& state = State(module);
  block.module_ = &module;
  Node& boundary = block.boundary_;
  boundary.slot_ = state.boundary_op;
  boundary.order_ = kLastOrder;
  boundary.block_ = &block;
  boundary.id_ = state.num_nodes++;
  boundary.is_boundary_ = 1;
  boundary.previous_ = &boundary;
  boundary.next_ = &boundary;
  boundary.inline_capacity_ = std::size(block.first_results_);
  for (uint32_t i = 0; i < boundary.inline_capacity_; ++i)
    block.first_results_[i].value_.set_tag(i);
}

Value& Editor::InitValue(ModuleState& state, void* memory, Type type) {
  auto* value = new (memory) Value;
  value->type_ = type;
  value->id_ = state.num_values++;
  return *value;
}

Value& Editor::NewListedValue(ModuleState& state, Node& owner, Type type) {
  auto* memory = static_cast<std::byte*>(state.arena.Allocate(alignof(Value) + sizeof(Value)));
  memory += alignof(Value);
  *new (memory - sizeof(Link<Node>)) Link<Node> = &owner;
  return InitValue(state, memory, type);
}

Graph& Editor::NewGraph(Module& module, const OpName& name) {
  ModuleState& state = State(module);
  auto* graph = new (state.arena.Allocate(sizeof(Graph))) Graph;
  state.all_graphs.push_back(graph);
  InitBlock(module, *graph);
  Context& context = module.context();
  graph->name_ = OpName(context.Intern(name.domain()), context.Intern(name.name()),
                        context.Intern(name.overload()));
  if (module.main_ != nullptr) graph->opsets_ = module.main_->opsets_;
  return *graph;
}

// For the inputs and outputs that do not fit beside a new node.
void Editor::MakeLists(ModuleState& state, Node& node, size_t num_inputs, const Type* types,
                       size_t num_outputs) {
  NodeExtra& extra = ExtraOf(state, node);
  if (num_inputs > Use::kListed) {
    auto* uses = static_cast<ListedUse*>(state.arena.Allocate(num_inputs * sizeof(ListedUse)));
    for (size_t i = 0; i < num_inputs; ++i) (new (uses + i) ListedUse)->user_link = &node;
    extra.inputs.data = uses;
    extra.inputs.size = num_inputs;
    node.has_input_list_ = 1;
  }
  if (num_outputs > 1) {
    auto* links =
        static_cast<Link<Value>*>(state.arena.Allocate(num_outputs * sizeof(Link<Value>)));
    for (size_t i = 0; i < num_outputs; ++i) {
      Value& value = NewListedValue(state, node, types != nullptr ? types[i] : Type());
      value.index_ = i;
      *new (links + i) Link<Value> = &value;
    }
    extra.outputs.data = links;
    extra.outputs.size = num_outputs;
    node.has_output_list_ = 1;
  }
}

Node& Editor::Create(Node& anchor, const OperatorSlot& op, Operands inputs, Attributes attributes,
                     const Type* types, size_t num_outputs, const Location* location, Caller at) {
  ModuleState& state = StateOfLive(anchor, at);
  if (num_outputs > std::numeric_limits<int32_t>::max()) throw IrError("too many outputs", at);
  const size_t num_inputs = inputs.size();
  const size_t num_inline = num_inputs <= Use::kListed ? num_inputs : 0;
  const size_t value_bytes = num_outputs == 1 ? sizeof(Value) : 0;
  auto* memory = static_cast<std::byte*>(
      state.arena.Allocate(value_bytes + sizeof(Node) + num_inline * sizeof(Use)));
  Node& node = *new (memory + value_bytes) Node;
  node.has_inline_output_ = num_outputs == 1;
  node.num_inline_inputs_ = num_inline;
  node.inline_capacity_ = num_inline;
  node.slot_ = &op;
  Use* const uses = &Beside<Use>(&node, sizeof(Node));

  // Nothing is linked until all that can throw is done.
  const auto fill = [&](Use& use, size_t index) {
    Value* input = inputs[index];
    RequireUsable(state, input, at);
    use.value_ = input;
  };
  for (uint32_t i = 0; i < num_inline; ++i) {
    (new (uses + i) Use)->value_.set_tag(i);
    fill(uses[i], i);
  }
  if (num_inline != num_inputs || num_outputs > 1) [[unlikely]] {
    MakeLists(state, node, num_inputs, types, num_outputs);
    for (size_t i = num_inline; i < num_inputs; ++i) fill(node.use(i), i);
  }
  if (location != nullptr) ExtraOf(state, node).location = location;
  if (!attributes.empty()) PutAttributes(node, StoreAttributes(anchor.module(), attributes));
  FreezeWalks(state);
  node.id_ = state.num_nodes++;
  Record(state, EditKind::kCreate, &node, nullptr, 0, at);

  if (num_outputs == 1) InitValue(state, memory, types != nullptr ? *types : Type()).is_inline_ = 1;
  SetErased(node, false);
  LinkNode(node, *anchor.previous_);
  state.has_had_writes |= op.op->def.written_inputs != 0;
  return node;
}

// A nested node stays in its block's list, which nothing can reach any more.
[[gnu::always_inline]] inline void Editor::EraseAlone(ModuleState& state, Node& node,
                                                      bool is_nested, Caller at) {
  const AttributeArray* attributes = AttributesOf(node);
  const bool has_tensor = attributes != nullptr && attributes->has_tensor;
  state.has_dropped_tensors |= has_tensor;
  Record(state, EditKind::kErase, &node, has_tensor ? attributes : nullptr,
         (is_nested ? kWasNested : 0) | (node.has_uses() ? kLeftUses : 0), at);
  SetErased(node, true);
  if (!is_nested) UnlinkNode(node);
}

void Editor::EraseOne(ModuleState& state, Node& node, bool is_nested, Caller at) {
  for (Block* block : Blocks(node)) EraseContents(*block, at);
  EraseAlone(state, node, is_nested, at);
}

void Editor::EraseContents(Block& block, Caller at) {
  ModuleState& state = StateOfLive(block.boundary_, at);
  FreezeWalks(state);
  for (Node* node = block.last(); node != nullptr; node = node->previous()) {
    EraseOne(state, *node, /*is_nested=*/true, at);
  }
  EraseOne(state, block.boundary_, /*is_nested=*/true, at);
}

void Editor::Erase(Node& node, Caller at) {
  ModuleState& state = StateOfLive(node, at);
  if (node.is_boundary_) throw IrError("a block's boundary cannot be erased", at);
  FreezeWalks(state);
  if (node.has_blocks_) return EraseOne(state, node, /*is_nested=*/false, at);
  EraseAlone(state, node, /*is_nested=*/false, at);
}

void Editor::Move(Node& node, Node& anchor, Caller at) {
  ModuleState& state = StateOfLive(node, at);
  if (&StateOfLive(anchor, at) != &state) throw IrError("a node cannot move to another module", at);
  if (node.is_boundary_) throw IrError("a block's boundary cannot be moved", at);
  if (&anchor == &node || &*node.next_ == &anchor) return;
  for (const Block* block : Blocks(node)) {
    if (block->Contains(anchor.block())) throw IrError("a node cannot move into itself", at);
  }
  FreezeWalks(state);
  Record(state, EditKind::kMove, &node, &*node.previous_, 0, at);
  UnlinkNode(node);
  LinkNode(node, *anchor.previous_);
}

void Editor::SetInput(Node& node, size_t index, Value* value, Caller at) {
  ModuleState& state = StateOfLive(node, at);
  RequireUsable(state, value, at);
  if (Input(node, index) == value) return;
  Record(state, EditKind::kSetInput, &node, Input(node, index), index, at);
  PointUse(node.use(index), value);
}

void Editor::RedirectUses(Value& from, Value& to, const Node* keeper, Caller at) {
  ModuleState& state = State(from.module());
  RequireUsable(state, &to, at);
  if (&from == &to || !from.has_uses()) return;
  if (keeper != nullptr) {
    for (Use& use : from.uses()) {
      if (&use.user() != keeper) SetInput(use.user(), use.index(), &to, at);
    }
    return;
  }
  // Recording can throw, so it comes first.
  if (IsObserved(state)) {
    state.cancellation.Step();
    for (const Use* use = from.first_use_.get(); use != nullptr; use = use->next_.get()) {
      Record(state, EditKind::kSetInput, &use->user(), &from, use->index(), at);
    }
  }
  ++state.revision;
  MoveUses(from, to);
}

void Editor::ReplaceAllUsesInGeneral(Value& from, Value& to, Caller at) {
  RedirectUses(from, to, nullptr, at);
  PassOnAnnotations(from, to, &AnnotationPolicy::follows_replacement, at);
}

void Editor::InsertPort(Node& node, bool is_input, size_t index, Caller at) {
  if (!node.is_boundary_ || node.block().owner_) return;
  Graph& graph = node.graph();
  std::vector<Port>& ports = is_input ? graph.input_ports_ : graph.output_ports_;
  ports.emplace(ports.begin() + index);
  RecordWithUndo(
      EditKind::kSetInterface, graph, [&ports, index] { ports.erase(ports.begin() + index); }, at);
}

void Editor::ErasePort(Node& node, bool is_input, size_t index, Caller at) {
  if (!node.is_boundary_ || node.block().owner_) return;
  Graph& graph = node.graph();
  std::vector<Port>& ports = is_input ? graph.input_ports_ : graph.output_ports_;
  RecordWithUndo(
      EditKind::kSetInterface, graph,
      [&ports, index, port = ports[index]] { ports.insert(ports.begin() + index, port); }, at);
  ports.erase(ports.begin() + index);
}

void Editor::InsertInput(Node& node, size_t index, Value* value, Caller at) {
  ModuleState& state = StateOfLive(node, at);
  RequireUsable(state, value, at);
  InsertUse(node, index, value);
  Record(state, EditKind::kInsertInput, &node, nullptr, index, at);
  InsertPort(node, /*is_input=*/false, index, at);
}

void Editor::EraseInput(Node& node, size_t index, Caller at) {
  Record(StateOfLive(node, at), EditKind::kEraseInput, &node, Input(node, index), index, at);
  RemoveUse(node, index);
  ErasePort(node, /*is_input=*/false, index, at);
}

Value& Editor::InsertOutput(Node& node, size_t index, Type type, Caller at) {
  ModuleState& state = StateOfLive(node, at);
  Value& value = NewListedValue(state, node, type);
  InsertValue(node, index, value);
  Record(state, EditKind::kInsertOutput, &node, &value, index, at);
  InsertPort(node, /*is_input=*/true, index, at);
  return value;
}

void Editor::EraseOutput(Node& node, size_t index, Caller at) {
  Record(StateOfLive(node, at), EditKind::kEraseOutput, &node, &Output(node, index), index, at);
  RemoveValue(node, index);
  ErasePort(node, /*is_input=*/true, index, at);
}

void Editor::SetBlocks(Node& node, std::span<Block* const> blocks, Caller at) {
  ModuleState& state = State(node.module());
  auto* array = new (state.arena.Allocate(sizeof(BlockArray) + blocks.size_bytes()))
      BlockArray{blocks.size()};
  std::ranges::copy(blocks, &Beside<Block*>(array, sizeof(BlockArray)));
  FreezeWalks(state);
  Record(state, EditKind::kSetBlocks, &node, ExtraOf(state, node).blocks.get(), 0, at);
  PutBlocks(node, blocks.empty() ? nullptr : array);
}

Block& Editor::AppendBlock(Node& node, std::string_view label, Caller at) {
  ModuleState& state = StateOfLive(node, at);
  if (node.is_boundary_) throw IrError("a block's boundary cannot own blocks", at);
  auto* block = new (state.arena.Allocate(sizeof(Block))) Block;
  InitBlock(node.module(), *block);
  state.has_had_blocks = true;
  block->owner_ = &node;
  block->label_ = StoreText(state, label);
  absl::InlinedVector<Block*, 4> blocks(Blocks(node).begin(), Blocks(node).end());
  blocks.push_back(block);
  SetBlocks(node, blocks, at);
  return *block;
}

void Editor::EraseBlock(Node& node, size_t index, Caller at) {
  absl::InlinedVector<Block*, 4> blocks(Blocks(node).begin(), Blocks(node).end());
  EraseContents(*blocks[index], at);
  blocks.erase(blocks.begin() + index);
  SetBlocks(node, blocks, at);
}

void Editor::SetOperator(Node& node, const OpName& name, Caller at) {
  ModuleState& state = StateOfLive(node, at);
  if (node.is_boundary_) throw IrError("a block's boundary has no operator to change", at);
  const OperatorSlot& slot = Resolve(node.block(), name);
  if (&slot == &*node.slot_) return;
  FreezeWalks(state);
  Record(state, EditKind::kSetOperator, &node, &*node.slot_, 0, at);
  node.slot_ = &slot;
  state.has_had_writes |= slot.op->def.written_inputs != 0;
}

void Editor::SetAttributes(Node& node, AttributeArray* attributes, Caller at) {
  ModuleState& state = StateOfLive(node, at);
  const AttributeArray* before = AttributesOf(node);
  if (attributes == before) return;
  state.has_dropped_tensors |= before != nullptr && before->has_tensor;
  Record(state, EditKind::kSetAttributes, &node, before, 0, at);
  PutAttributes(node, attributes);
}

void Editor::SetAnnotations(Node& node, AttributeArray* annotations, Caller at) {
  ModuleState& state = StateOfLive(node, at);
  if (annotations == AnnotationsOf(node)) return;
  NodeExtra& extra = ExtraOf(state, node);
  Record(state, EditKind::kSetAnnotations, &node, extra.annotations.get(), 0, at);
  extra.annotations = annotations;
}

void Editor::SetLocation(Node& node, const Location* location, Caller at) {
  ModuleState& state = StateOfLive(node, at);
  NodeExtra& extra = ExtraOf(state, node);
  Record(state, EditKind::kSetLocation, &node, extra.location.get(), 0, at);
  extra.location = location;
}

void Editor::SetType(Value& value, Type type, Caller at) {
  ModuleState& state = StateOfLive(value, at);
  if (value.type_ == type) return;
  const TypeStorage* before =
      value.type_.is_unknown() ? nullptr : &detail::Access::storage(value.type_);
  Record(state, EditKind::kSetType, &value, before, 0, at);
  value.type_ = type;
}

// The value's extra, ready to be changed: a copy, if the journal needs the old one.
ValueExtra& Editor::EditExtra(ModuleState& state, Value& value, EditKind kind, Caller at) {
  ValueExtra* const before = value.extra_.get();
  ValueExtra* after = before;
  if (before == nullptr || state.num_savepoints != 0) {
    after = new (state.details.Allocate(state.arena, sizeof(ValueExtra))) ValueExtra;
    if (before != nullptr) *after = *before;
  }
  Record(state, kind, &value, before, 0, at);
  value.extra_ = after;
  return *after;
}

void Editor::SetName(Value& value, std::string_view name, Caller at) {
  ModuleState& state = StateOfLive(value, at);
  if (value.name() == name) return;
  const Text* text = StoreText(state, name);
  EditExtra(state, value, EditKind::kSetValueName, at).name = text;
}

void Editor::SetDetails(Value& value, Type declared_type, AttributeArray* annotations, Caller at) {
  ModuleState& state = StateOfLive(value, at);
  if (value.declared_type() == declared_type && AnnotationsOf(value) == annotations) return;
  ValueExtra& extra = EditExtra(state, value, EditKind::kSetValueDetails, at);
  extra.declared_type = declared_type;
  extra.annotations = annotations;
}

void Editor::PassOnAnnotations(const Value& from, Value& to, bool AnnotationPolicy::* flag,
                               Caller at) {
  const auto pass_on = [&](Attributes annotations, auto& heir) {
    for (const auto& [key, value] : annotations) {
      if (DefinitionsOf(to.module().context()).PolicyOf(key).*flag &&
          heir.annotations().Find(key) == nullptr) {
        heir.Annotate(key, value, at);
      }
    }
  };
  if (from.extra_) pass_on(from.annotations(), to);
  AttributeArray* of_node = AnnotationsOf(from.owner());
  if (of_node != nullptr && from.producer() != nullptr && to.producer() != nullptr) {
    pass_on(AttributeArray::View(of_node), *to.producer());
  }
}

void Editor::RecordWithUndo(EditKind kind, Graph& graph, std::function<void()> undo, Caller at,
                            size_t index) {
  ModuleState& state = State(graph.module());
  Record(state, kind, &graph.boundary_, nullptr, index, at);
  if (state.num_savepoints != 0) state.undo_steps.push_back(std::move(undo));
}

}  // namespace tenon::detail

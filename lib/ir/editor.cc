// The journaled primitives. journal.cc undoes them.

#include "lib/ir/editor.h"

#include <absl/container/inlined_vector.h>

#include <cstring>
#include <limits>

#include "lib/support/access.h"
#include "tenon/text/text.h"

namespace tenon::detail {

ModuleState& Editor::StateOfLive(const Node& node, Caller at) {
  node.RequireLive(at);
  return State(node.module());
}

ModuleState& Editor::StateOfLive(const Value& value, Caller at) {
  ModuleState& state = State(value.module());
  RequireUsable(state, &value, at);
  return state;
}

void Editor::RequireUsable(const ModuleState& state, const Value* value, Caller at) {
  if (value == nullptr) return;
  if (!state.arena.Holds(value)) [[unlikely]] {
    throw IrError(ToString(*value) + " belongs to another module", at);
  }
  if (value->is_erased()) [[unlikely]] {
    throw IrError(ToString(*value) + " was used after it was erased", at);
  }
}

void Editor::FreezeWalks(ModuleState& state) {
  if (state.live_walks.empty()) return;
  for (NodeWalk* walk : state.live_walks) walk->Freeze();
  state.live_walks.clear();
}

const Text* Editor::StoreText(ModuleState& state, std::string_view text) {
  if (text.empty()) return nullptr;
  auto* stored = new (state.arena.Allocate(sizeof(Text) + text.size())) Text{text.size()};
  std::memcpy(stored + 1, text.data(), text.size());
  return stored;
}

const Location* Editor::StoreLocation(Module& module, const Location& location) {
  if (location.name.empty() && location.file.empty() && location.line == 0 &&
      location.column == 0) {
    return nullptr;
  }
  ModuleState& state = State(module);
  const Text* name = StoreText(state, location.name);
  return new (state.arena.Allocate(sizeof(Location)))
      Location{name != nullptr ? name->view() : "", module.context().Intern(location.file),
               location.line, location.column};
}

AttributeArray* Editor::StoreAttributes(Module& module, Attributes attributes) {
  if (attributes.empty()) return nullptr;
  ModuleState& state = State(module);
  auto* array = new (state.arena.Allocate(sizeof(AttributeArray) + attributes.size_bytes()))
      AttributeArray{0};
  state.attribute_arrays.push_back(array);
  for (const NamedAttribute& attribute : attributes) {
    if (attribute.value.is_null()) continue;
    new (array->items().data() + array->size)
        NamedAttribute{module.context().Intern(attribute.name), attribute.value};
    ++array->size;
  }
  return array;
}

AttributeArray* Editor::With(Module& module, AttributeArray* old, std::string_view name,
                             Attribute value) {
  const Attributes before = View(old);
  absl::InlinedVector<NamedAttribute, 6> items(before.begin(), before.end());
  auto* const found = std::ranges::find(items, name, &NamedAttribute::name);
  if (found == items.end() ? value.is_null() : found->value == value) return old;
  if (found == items.end()) {
    items.push_back({name, std::move(value)});
  } else {
    found->value = std::move(value);
  }
  return StoreAttributes(module, {items.data(), items.size()});
}

void Editor::InitBlock(Module& module, Block& block) {
  ModuleState& state = State(module);
  block.module_ = &module;
  Node& boundary = block.boundary_;
  boundary.op_ = state.boundary_op;
  boundary.order_ = std::numeric_limits<uint64_t>::max();
  boundary.block_ = &block;
  boundary.id_ = state.num_nodes++;
  boundary.is_boundary_ = 1;
  boundary.previous_ = &boundary;
  boundary.next_ = &boundary;
}

void Editor::InitValue(ModuleState& state, void* memory, Node& owner, Type type) {
  auto* value = new (memory) Value;
  value->type_ = type;
  value->owner_ = &owner;
  value->id_ = state.num_values++;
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

Node& Editor::Create(Node& anchor, const Operator& op, Operands inputs, Attributes attributes,
                     const Type* types, size_t num_outputs, const Location* location, Caller at) {
  ModuleState& state = StateOfLive(anchor, at);
  if (num_outputs > std::numeric_limits<int32_t>::max()) throw IrError("too many outputs", at);
  const size_t links_bytes = (num_outputs * sizeof(Link<Value>) + 7) & ~size_t{7};
  auto* node = new (state.arena.Allocate(sizeof(Node) + inputs.size() * sizeof(Use) + links_bytes +
                                         num_outputs * sizeof(Value))) Node;
  auto* uses = reinterpret_cast<Use*>(node + 1);
  auto* links = reinterpret_cast<Link<Value>*>(uses + inputs.size());
  auto* values = reinterpret_cast<Value*>(reinterpret_cast<std::byte*>(links) + links_bytes);

  // Nothing is linked until all that can throw is done.
  for (size_t i = 0; i < inputs.size(); ++i) {
    Value* input = inputs[i];
    RequireUsable(state, input, at);
    Use* use = new (uses + i) Use;
    use->user_ = node;
    use->value_ = input;
  }
  PutAttributes(*node, StoreAttributes(anchor.module(), attributes));
  FreezeWalks(state);
  Record(state, EditKind::kCreate, node, nullptr, 0, at);

  node->op_ = &op;
  node->id_ = state.num_nodes++;
  node->location_ = location;
  node->inputs_.data = uses;
  node->inputs_.size = inputs.size();
  node->outputs_.data = links;
  node->outputs_.size = num_outputs;
  for (size_t i = 0; i < num_outputs; ++i) {
    InitValue(state, values + i, *node, types != nullptr ? types[i] : Type());
    values[i].index_ = i;
    *new (links + i) Link<Value> = values + i;
  }
  SetErased(*node, false);
  LinkNode(*node, *anchor.previous_);
  state.has_had_writes |= op.def.written_inputs != 0;
  return *node;
}

// A nested node stays in its block's list, which nothing can reach any more.
void Editor::EraseOne(ModuleState& state, Node& node, bool is_nested, Caller at) {
  for (Block* block : Blocks(node)) EraseContents(*block, at);
  Record(state, EditKind::kErase, &node, nullptr, is_nested ? 1 : 0, at);
  SetErased(node, true);
  if (!is_nested) UnlinkNode(node);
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
  EraseOne(state, node, /*is_nested=*/false, at);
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
  PointUse(node.inputs_[index], value);
}

void Editor::RedirectUses(Value& from, Value& to, const Node* keeper, Caller at) {
  ModuleState& state = State(from.module());
  RequireUsable(state, &to, at);
  if (&from == &to) return;
  for (Use& use : from.uses()) {
    if (&use.user() == keeper) continue;
    Record(state, EditKind::kSetInput, &use.user(), &from, use.index(), at);
    PointUse(use, &to);
  }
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
  auto* value = static_cast<Value*>(state.arena.Allocate(sizeof(Value)));
  InitValue(state, value, node, type);
  InsertValue(node, index, *value);
  Record(state, EditKind::kInsertOutput, &node, value, index, at);
  InsertPort(node, /*is_input=*/true, index, at);
  return *value;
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
  std::ranges::copy(blocks, reinterpret_cast<Block**>(array + 1));
  FreezeWalks(state);
  Record(state, EditKind::kSetBlocks, &node, node.blocks_.get(), 0, at);
  node.blocks_ = blocks.empty() ? nullptr : array;
}

Block& Editor::AppendBlock(Node& node, std::string_view label, Caller at) {
  ModuleState& state = StateOfLive(node, at);
  if (node.is_boundary_) throw IrError("a block's boundary cannot own blocks", at);
  auto* block = new (state.arena.Allocate(sizeof(Block))) Block;
  InitBlock(node.module(), *block);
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

void Editor::SetAttributes(Node& node, AttributeArray* attributes, Caller at) {
  ModuleState& state = StateOfLive(node, at);
  if (attributes == node.attributes_.get()) return;
  Record(state, EditKind::kSetAttributes, &node, node.attributes_.get(), 0, at);
  PutAttributes(node, attributes);
}

void Editor::SetAnnotations(Node& node, AttributeArray* annotations, Caller at) {
  ModuleState& state = StateOfLive(node, at);
  if (annotations == node.annotations_.get()) return;
  Record(state, EditKind::kSetAnnotations, &node, node.annotations_.get(), 0, at);
  node.annotations_ = annotations;
}

void Editor::SetLocation(Node& node, const Location* location, Caller at) {
  Record(StateOfLive(node, at), EditKind::kSetLocation, &node, node.location_.get(), 0, at);
  node.location_ = location;
}

void Editor::SetType(Value& value, Type type, Caller at) {
  ModuleState& state = StateOfLive(value, at);
  if (value.type_ == type) return;
  const TypeStorage* before =
      value.type_.is_unknown() ? nullptr : &detail::Access::storage(value.type_);
  Record(state, EditKind::kSetType, &value, before, 0, at);
  value.type_ = type;
}

void Editor::SetName(Value& value, std::string_view name, Caller at) {
  ModuleState& state = StateOfLive(value, at);
  if (Name(value) == name) return;
  Record(state, EditKind::kSetValueName, &value, value.name_.get(), 0, at);
  value.name_ = StoreText(state, name);
}

void Editor::SetExtra(Value& value, const ValueExtra& extra, Caller at) {
  ModuleState& state = StateOfLive(value, at);
  const ValueExtra before = Extra(value);
  if (before.declared_type == extra.declared_type && before.annotations == extra.annotations)
    return;
  Record(state, EditKind::kSetValueDetails, &value, value.extra_.get(), 0, at);
  value.extra_ = new (state.arena.Allocate(sizeof(ValueExtra))) ValueExtra(extra);
}

void Editor::PassOnAnnotations(const Value& from, Value& to, bool AnnotationPolicy::* flag,
                               Caller at) {
  const auto pass_on = [&](Attributes annotations, auto& heir) {
    for (const auto& [key, value] : annotations) {
      if (to.module().context().registry().annotation_policy(key).*flag &&
          heir.annotations().Find(key) == nullptr) {
        heir.Annotate(key, value, at);
      }
    }
  };
  if (from.extra_) pass_on(from.annotations(), to);
  if (from.owner_->annotations_ && from.producer() != nullptr && to.producer() != nullptr) {
    pass_on(View(from.owner_->annotations_.get()), *to.producer());
  }
}

void Editor::RecordWithUndo(EditKind kind, Graph& graph, std::function<void()> undo, Caller at) {
  ModuleState& state = State(graph.module());
  Record(state, kind, &graph.boundary_, nullptr, 0, at);
  if (state.num_savepoints != 0) state.undo_steps.push_back(std::move(undo));
}

}  // namespace tenon::detail

#include "tenon/ir/journal.h"

#include <exception>
#include <limits>

#include "lib/core/ir/editor_links.h"
#include "lib/core/ir/known_rule.h"
#include "lib/core/ir/whole_savepoint.h"
#include "lib/core/support/access.h"

namespace tenon {

using detail::Editor;
using detail::ModuleState;

namespace {

template <class T>
T* As(const void* pointer) {
  return static_cast<T*>(const_cast<void*>(pointer));
}

void FreeTensors(detail::AttributeArray* array) {
  if (array == nullptr) return;
  for (NamedAttribute& attribute : array->items()) {
    if (attribute.value.kind() == AttributeKind::kTensor) attribute.value = {};
  }
}

}  // namespace

const RuleTag* Edit::FindRule() const { return &Editor::State(node().module()).rules[rule_]; }

void Editor::UndoLast(Module& module) {
  ModuleState& state = State(module);
  FreezeWalks(state);
  const Edit edit = state.edits.Pop();
  ++state.revision;
  Node& node = edit.node();
  if (!state.feeds.empty()) {
    const void* let_go =
        edit.kind_ == EditKind::kSetInput ? Input(node, edit.index_) : edit.before_;
    TellFeeds(state, edit.kind_, edit.subject_, let_go, edit.index_);
  }
  switch (edit.kind_) {
    case EditKind::kCreate:
      SetErased(node, true);
      UnlinkNode(node);
      FreeTensors(AttributesOf(node));
      break;
    case EditKind::kErase:
      SetErased(node, false);
      if ((edit.index_ & kWasNested) == 0) LinkNode(node, *node.previous_);
      break;
    case EditKind::kMove:
      UnlinkNode(node);
      LinkNode(node, *As<Node>(edit.before_));
      break;
    case EditKind::kSetInput:
      PointUse(node.use(edit.index_), edit.value());
      break;
    case EditKind::kInsertInput:
      RemoveUse(node, edit.index_);
      break;
    case EditKind::kEraseInput:
      InsertUse(node, edit.index_, edit.value());
      break;
    case EditKind::kInsertOutput:
      RemoveValue(node, edit.index_);
      break;
    case EditKind::kEraseOutput:
      InsertValue(node, edit.index_, *edit.value());
      break;
    case EditKind::kSetBlocks: {
      const std::span<Block* const> after = Blocks(node);
      PutBlocks(node, As<const BlockArray>(edit.before_));
      if (after.size() > Blocks(node).size()) SetErased(after.back()->boundary_, true);
      break;
    }
    case EditKind::kSetOperator:
      node.slot_ = As<const OperatorSlot>(edit.before_);
      break;
    case EditKind::kSetAttributes:
      PutAttributes(node, As<AttributeArray>(edit.before_));
      break;
    case EditKind::kSetAnnotations:
      node.extra().annotations = As<AttributeArray>(edit.before_);
      break;
    case EditKind::kSetLocation:
      node.extra().location = As<const Location>(edit.before_);
      break;
    case EditKind::kSetType:
      edit.value()->type_ = Access::Make<Type>(As<const TypeStorage>(edit.before_));
      break;
    case EditKind::kSetValueName:
    case EditKind::kSetValueDetails:
      edit.value()->extra_ = As<ValueExtra>(edit.before_);
      break;
    case EditKind::kSetInterface:
      state.recent_operators = {};  // an opset may change
      [[fallthrough]];
    case EditKind::kSetFunctions:
    case EditKind::kSetMetadata:
      state.undo_steps.back()();
      state.undo_steps.pop_back();
      break;
  }
}

void Editor::Abandon(Graph& function) { SetErased(function.boundary_, true); }

void Editor::FreeDroppedTensors(const Edit& edit) {
  if (edit.kind_ == EditKind::kErase || edit.kind_ == EditKind::kSetAttributes) {
    FreeTensors(As<AttributeArray>(edit.before_));
  }
}

void Editor::Commit(Module& module) {
  ModuleState& state = State(module);
  if (std::exchange(state.has_dropped_tensors, false)) {
    constexpr size_t kAhead = 16;
    const std::span<const Edit> edits = state.edits.all();
    for (size_t i = 0; i < edits.size(); ++i) {
      const Edit& later = edits[std::min(i + kAhead, edits.size() - 1)];
      if (later.kind_ == EditKind::kErase && later.before_ != nullptr) {
        __builtin_prefetch(later.before_);
      }
      FreeDroppedTensors(edits[i]);
    }
  }
  state.edits.Clear();
  state.has_only_erased = true;
  state.undo_steps.clear();
}

Savepoint::Savepoint(Module& module)
    : module_(&module),
      all_(&Editor::State(module).edits.range()),
      start_(all_->end - all_->begin) {
  ++Editor::State(module).num_savepoints;
}

Savepoint::~Savepoint() {
  if (--Editor::State(*module_).num_savepoints == 0) Editor::Commit(*module_);
}

void Savepoint::Rollback(size_t keep) {
  while (edits().size() > keep) Editor::UndoLast(*module_);
}

namespace detail {

WholeSavepoint::WholeSavepoint(Module& module)
    : Savepoint(module), first_new_node_(module.node_id_limit()) {
  ++Editor::State(module).num_whole_savepoints;
}

WholeSavepoint::~WholeSavepoint() { --Editor::State(module()).num_whole_savepoints; }

void WholeSavepoint::Rollback() {
  Savepoint::Rollback();
  edits_read_ = 0;
  with_new_attributes_.clear();
}

void WholeSavepoint::FreeInterimTensors() {
  const ModuleState& state = Editor::State(module());
  if (!state.has_dropped_tensors || state.num_savepoints != state.num_whole_savepoints) return;
  for (const std::span<const Edit> all = edits(); edits_read_ < all.size(); ++edits_read_) {
    const Edit& edit = all[edits_read_];
    if (edit.kind() != EditKind::kErase && edit.kind() != EditKind::kSetAttributes) continue;
    const uint32_t id = edit.node().id();
    if (id >= first_new_node_ || with_new_attributes_.contains(id)) {
      Editor::FreeDroppedTensors(edit);
    } else if (edit.kind() == EditKind::kSetAttributes) {
      with_new_attributes_.insert(id);
    }
  }
}

KnownRule::KnownRule(Module& module, std::string_view name, Caller where) {
  ModuleState& state = Editor::State(module);
  auto found = state.rule_index.find(std::pair(name, where.line()));
  if (found == state.rule_index.end()) {
    if (state.rules.size() > std::numeric_limits<uint16_t>::max()) {
      throw IrError("a module is edited by more rules than the journal can name", where);
    }
    const std::string_view kept = module.context().Intern(name);
    found = state.rule_index.emplace(std::pair(kept, where.line()), state.rules.size()).first;
    state.rules.push_back({kept, where});
  }
  *this = KnownRule(state, found->second);
}

}  // namespace detail

RuleScope::RuleScope(Module& module, std::string_view name, Caller where)
    : module_(&module),
      outer_(Editor::State(module).active_rule),
      exceptions_(std::uncaught_exceptions()) {
  detail::KnownRule(module, name, where).Activate(Editor::State(module));
}

RuleScope::~RuleScope() {
  ModuleState& state = Editor::State(*module_);
  if (state.throwing_rule == 0 && std::uncaught_exceptions() > exceptions_) {
    state.throwing_rule = state.active_rule;
  }
  detail::KnownRule(state, outer_).Activate(state);
}

}  // namespace tenon

#include "tenon/ir/node.h"

#include <absl/container/flat_hash_set.h>
#include <absl/strings/str_cat.h>

#include "lib/core/ir/editor.h"
#include "lib/core/ir/operands_ahead.h"
#include "lib/core/support/strings.h"

namespace tenon {

using detail::Editor;

namespace {

Effects OwnEffects(const Node& node) {
  const OpDef& def = node.def();
  if (def.written_inputs != 0) return Effects::kObservable;
  if (!def.effects_of) return def.effects;
  // The hook cannot read an attribute that only a caller supplies.
  return node.has_attribute_reference() ? Effects::kObservable : def.effects_of(node);
}

}  // namespace

std::string ToString(const Location& location) {
  std::string text = location.name.empty() ? "" : absl::StrCat("'", location.name, "'");
  if (!location.file.empty()) {
    absl::StrAppend(&text, text.empty() ? "" : " at ", location.file);
    if (location.line > 0) absl::StrAppend(&text, ":", location.line);
  }
  return text;
}

void Node::ThrowErased(Caller at) const {
  const std::string where = ToString(location());
  throw IrError(absl::StrCat(is_boundary_ ? "a block" : ToString(name()), where.empty() ? "" : " ",
                             where, " was used after it was erased"),
                at);
}

void Node::ThrowAbsent(Index index) const {
  throw IrError(absl::StrCat("input ", index.Below(num_inputs(), "input"), " of ", ToString(name()),
                             " is absent"),
                index.where());
}

Location Node::location() const {
  const Location* location = Editor::LocationOf(*this);
  return location != nullptr ? *location : Location();
}

Graph* Node::FindCallee() const { return is_boundary_ ? nullptr : module().FindFunction(name()); }

Effects Node::GatherEffects() const {
  if (op().is_known && !has_blocks_) return OwnEffects(*this);
  Effects most = Effects::kNone;
  absl::flat_hash_set<const Graph*> seen;
  std::vector<const Block*> pending;
  const auto visit = [&](const Node& node) {
    if (const Graph* function = node.callee(); function == nullptr) {
      most = std::max(most, OwnEffects(node));
    } else if (seen.insert(function).second) {
      pending.push_back(function);
    }
    for (const Block* block : Editor::Blocks(node)) pending.push_back(block);
  };
  visit(*this);
  while (!pending.empty() && most != Effects::kObservable) {
    const Node* node = pending.back()->first();
    pending.pop_back();
    for (; node != nullptr; node = node->next()) visit(*node);
  }
  return most;
}

Use& Node::ListedUseAt(size_t i) const {
  // A long list is mostly read in order, and its values lie anywhere in memory.
  constexpr size_t kAhead = 16;
  const detail::ArenaList<detail::ListedUse>& list = extra().inputs;
  if (i + kAhead < list.size) {
    if (const Value* later = list[i + kAhead].value_.get()) detail::OperandsAhead::Prefetch(*later);
  }
  return list[i];
}

bool Node::AnyListedOutputHasUses() const {
  for (size_t i = 0, count = num_outputs(); i < count; ++i) {
    if (value(i).has_uses()) return true;
  }
  return false;
}

Graph& Node::graph() const { return block_->graph(); }

void Node::ThrowUnordered(const Node& other, Caller at) const {
  RequireLive(at);
  other.RequireLive(at);
  throw IrError("nodes of different blocks have no order", at);
}

const Attribute& Node::attribute(std::string_view name, Caller at) const {
  const Attribute* found = FindAttribute(name, at);
  if (found == nullptr) {
    throw IrError(absl::StrCat(ToString(op().name), " has no attribute '", name, "'"), at);
  }
  return *found;
}

int64_t Node::IntOr(std::string_view name, int64_t fallback, Caller at) const {
  const Attribute* found = FindAttribute(name, at);
  return found != nullptr ? found->AsInt(at) : fallback;
}

double Node::FloatOr(std::string_view name, double fallback, Caller at) const {
  const Attribute* found = FindAttribute(name, at);
  return found != nullptr ? found->AsFloat(at) : fallback;
}

std::string_view Node::StringOr(std::string_view name, std::string_view fallback, Caller at) const {
  const Attribute* found = FindAttribute(name, at);
  return found != nullptr ? found->AsString(at) : fallback;
}

void Node::SetOperator(const OpName& name, Caller at) { Editor::SetOperator(*this, name, at); }

void Node::SetInput(Index index, Operand value) {
  const size_t slot = index.Below(num_inputs(), is_boundary_ ? "result" : "input");
  Editor::SetInput(*this, slot, value, index.where());
}

void Node::InsertInput(Index index, Operand value) {
  Editor::InsertInput(*this, index.Below(num_inputs() + 1, "position"), value, index.where());
}

void Node::AppendInput(Operand value, Caller at) {
  Editor::InsertInput(*this, num_inputs(), value, at);
}

void Node::EraseInput(Index index) {
  const size_t slot = index.Below(num_inputs(), is_boundary_ ? "result" : "input");
  Editor::EraseInput(*this, slot, index.where());
}

void Node::SetInputs(Operands values, Caller at) {
  // `values` may be a view of this node's own inputs.
  absl::InlinedVector<Value*, 8> wanted(values.size());
  for (size_t i = 0; i < wanted.size(); ++i) wanted[i] = values[i];
  while (num_inputs() > wanted.size()) Editor::EraseInput(*this, num_inputs() - 1, at);
  for (size_t i = 0; i < wanted.size(); ++i) {
    (i < num_inputs() ? Editor::SetInput : Editor::InsertInput)(*this, i, wanted[i], at);
  }
}

Value& Node::InsertOutput(Index index, Type type) {
  return Editor::InsertOutput(*this, index.Below(num_outputs() + 1, "position"), type,
                              index.where());
}

Value& Node::AppendOutput(Type type, Caller at) {
  return Editor::InsertOutput(*this, num_outputs(), type, at);
}

void Node::EraseOutput(Index index) {
  const size_t slot = index.Below(num_outputs(), is_boundary_ ? "argument" : "output");
  Editor::EraseOutput(*this, slot, index.where());
}

Block& Node::AppendBlock(std::string_view label, Caller at) {
  return Editor::AppendBlock(*this, label, at);
}

void Node::EraseBlock(Index index) {
  Editor::EraseBlock(*this, index.Below(num_blocks(), "block"), index.where());
}

void Node::SetAttribute(std::string_view name, Attribute value, Caller at) {
  Editor::SetAttributes(
      *this, Editor::With(module(), Editor::AttributesOf(*this), name, std::move(value)), at);
}

void Node::Annotate(std::string_view key, Attribute value, Caller at) {
  Editor::SetAnnotations(
      *this, Editor::With(module(), Editor::AnnotationsOf(*this), key, std::move(value)), at);
}

void Node::SetLocation(const Location& location, Caller at) {
  Editor::SetLocation(*this, Editor::StoreLocation(module(), location), at);
}

void Node::MoveBefore(Node& anchor, Caller at) { Editor::Move(*this, anchor, at); }

void Node::MoveAfter(Node& anchor, Caller at) {
  anchor.RequireLive(at);
  Editor::Move(*this, *anchor.next_, at);
}

void Node::Erase(Caller at) { Editor::Erase(*this, at); }

void Node::ReplaceWith(Operands values, Caller at) {
  RequireLive(at);
  if (values.size() != num_outputs()) {
    throw IrError(absl::StrCat(ToString(name()), " has ", Plural(num_outputs(), "output"),
                               ", but was replaced with ", Plural(values.size(), "value")),
                  at);
  }
  for (size_t i = 0; i < num_outputs(); ++i) {
    Value& old = value(i);
    Value* replacement = values[i];
    if (replacement == nullptr) continue;
    old.ReplaceAllUsesWith(*replacement, at);
    if (!old.name().empty() && replacement->name().empty()) replacement->SetName(old.name(), at);
  }
  Erase(at);
}

}  // namespace tenon

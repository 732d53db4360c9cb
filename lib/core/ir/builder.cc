#include "tenon/ir/builder.h"

#include "lib/core/ir/context_state.h"
#include "lib/core/ir/editor.h"
#include "lib/core/support/access.h"

namespace tenon {

using detail::Editor;

Builder Builder::Before(Node& node, Caller at) {
  node.attributes(at);  // throws for a tombstone
  Builder builder(node);
  builder.set_location_from(node);
  return builder;
}

Builder Builder::After(Node& node, Caller at) {
  Builder builder = Before(node, at);
  builder.anchor_ = node.next() != nullptr ? node.next() : &node.block().boundary();
  return builder;
}

Builder Builder::AtStart(Block& block) {
  return Builder(block.first() != nullptr ? *block.first() : block.boundary());
}

Builder Builder::AtEnd(Block& block) { return Builder(block.boundary()); }

Node& Builder::Create(const OpName& op, Operands inputs, Attributes attributes, Outputs outputs,
                      Caller at) {
  // The node that was here may have been erased since; its place is before its old successor.
  while (anchor_->is_erased() && !anchor_->block().is_erased()) {
    anchor_ = anchor_->next() != nullptr ? anchor_->next() : &anchor_->block().boundary();
  }
  Node& node = Editor::Create(*anchor_, Editor::Resolve(anchor_->block(), op), inputs, attributes,
                              outputs.types_, outputs.size_, location_, at);
  if (outputs.infer_) detail::Access::state(context()).infer_new_node(node);
  return node;
}

Operand Builder::Constant(const Attribute& value, Caller at) {
  const OpName& op = detail::DefinitionsOf(context()).constant_operator;
  if (op.empty()) throw IrError("no dialect has registered a constant operator", at);
  return Create(op, {}, {{"value", value}}, context().TypeOf(value), at).output();
}

void Builder::set_location(const Location& location) {
  location_ = Editor::StoreLocation(anchor_->module(), location);
}

void Builder::set_location_from(const Node& node) {
  if (&node.module() == &anchor_->module()) {
    location_ = Editor::LocationOf(node);
  } else {
    set_location(node.location());
  }
}

}  // namespace tenon

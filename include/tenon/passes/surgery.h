#pragma once

// Edits that are larger than one node. Each either succeeds or leaves the module as it was.

#include <absl/status/statusor.h>

#include <memory>
#include <span>
#include <vector>

#include "tenon/ir/module.h"

namespace tenon {

/// The values that `block` reads, at any depth, from the blocks around it, in order of first use.
std::vector<Value*> CapturedValues(const Block& block);

/// Moves the nodes to just before `anchor`, which may be in another block, in the order given.
/// Fails if a node would then not see its operands, or its users not see it.
absl::Status MoveNodes(std::span<Node* const> nodes, Node& anchor, Caller at = Caller::current());

/// How nodes are cut out of their graph.
struct OutlineOptions {
  /// Constant operands are copied inside. Otherwise they become inputs.
  bool copy_constants = true;
};

/// Moves nodes of one block into the new function `name`, and returns the call that takes their
/// place. What they read from outside becomes its inputs, and what is read of them its outputs.
/// Fails if the name is taken, or if another node would have to run in the middle of the call.
absl::StatusOr<Node*> Outline(std::span<Node* const> nodes, const OpName& name,
                              const OutlineOptions& options = {}, Caller at = Caller::current());

/// Moves nodes of one block into the block of a new node of `op`, and returns that node. What they
/// read from outside becomes its operands and the block's arguments, and what is read of them its
/// outputs. Fails unless `op` is isolated, has one block to which it passes all its inputs, and
/// accepts the node; or if another node would have to run in the middle of it.
absl::StatusOr<Node*> Isolate(std::span<Node* const> nodes, const OpName& op,
                              Attributes attributes = {}, const OutlineOptions& options = {},
                              Caller at = Caller::current());

/// The way back: replaces a node by the nodes of its block, and returns those. Fails unless it has
/// one block that runs once and gets all its inputs, or if the block reads an absent one.
absl::StatusOr<std::vector<Node*>> InlineBlock(Node& node, Caller at = Caller::current());

/// Copies nodes of one block into a model of their own, in the same context, with the functions
/// that they call.
absl::StatusOr<std::unique_ptr<Module>> Extract(std::span<Node* const> nodes,
                                                const OutlineOptions& options = {});

/// The function that `call` calls as a model of its own, for the types and attributes of that call.
absl::StatusOr<std::unique_ptr<Module>> ExtractCallee(Node& call);

/// Replaces a call by a copy of the function's body, and returns the new nodes of the call's block.
/// Fails if the call has blocks, if it leaves out an operand that the function returns, or if an
/// operator of the body is at another version in the caller and has another OpDef::data there.
absl::StatusOr<std::vector<Node*>> InlineCall(Node& call, Caller at = Caller::current());

}  // namespace tenon

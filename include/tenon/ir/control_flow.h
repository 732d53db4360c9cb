#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "tenon/ir/block.h"

namespace tenon {

/// The slots that one value occupies on its way through a node's blocks. The positions hold in
/// each of the blocks.
struct Lane {
  /// Which slots it has.
  enum class Kind : uint8_t {
    kCarried,  ///< input -> argument, result -> next argument, and finally the output
    kPassed,   ///< input -> argument
    kYielded,  ///< result -> output
  };
  /// One of those.
  Kind kind = Kind::kCarried;
  /// Its position among the node's inputs, the blocks' arguments and results, and the node's
  /// outputs. Each is empty where the kind has no such slot.
  std::optional<size_t> input;
  std::optional<size_t> argument;
  std::optional<size_t> result;
  std::optional<size_t> output;
};

/// A node read through its BlockSignature, so that no pass counts operands. It describes the node
/// as it was when the view was made, and presumes a node that verifies.
class ControlFlow {
 public:
  /// Nothing if the operator declares no blocks.
  static std::optional<ControlFlow> Of(const Node& node);

  /// What the operator declares for this node.
  const BlockSignature& signature() const { return signature_; }
  /// Whether a block can run more than once.
  bool is_loop() const { return signature_.is_loop; }
  /// How many lanes there are of each kind.
  size_t num_carried() const { return num_carried_; }
  size_t num_passed() const { return signature_.passed; }
  size_t num_yielded() const { return num_yielded_; }
  /// One lane of each kind. They throw IrError past the end.
  Lane carried(Index index) const;
  Lane passed(Index index) const;
  Lane yielded(Index index) const;
  /// Carried, then passed, then yielded.
  std::vector<Lane> lanes() const;
  /// How many those are, and one of them.
  size_t num_lanes() const { return num_carried() + num_passed() + num_yielded(); }
  Lane lane(Index index) const;

 private:
  explicit ControlFlow(const Node& node);

  BlockSignature signature_;
  size_t num_carried_ = 0;
  size_t num_yielded_ = 0;
};

/// Erases a lane's slots from the node and all its blocks. Later lanes shift down, so erase from
/// the last to the first.
void EraseLane(Node& node, const Lane& lane, Caller at = Caller::current());

/// Moves the nodes of one of `node`'s blocks to just before it, with `arguments` for the block's
/// arguments, and returns the block's results. The caller then replaces `node`.
std::vector<Value*> SpliceBlock(Node& node, Index block, Operands arguments,
                                Caller at = Caller::current());

}  // namespace tenon

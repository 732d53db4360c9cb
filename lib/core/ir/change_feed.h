#pragma once

#include <cstdint>
#include <limits>
#include <vector>

#include "tenon/ir/journal.h"

namespace tenon::detail {

// Says which nodes may look otherwise to a hook than when it was last read. It hears of each edit
// that the journal would record, also where no savepoint lives, and of each that is undone. Unread,
// it stays within a few words for each node and value. It may outlive its module.
class ChangeFeed {
 public:
  struct Change {
    static constexpr uint32_t kWholeNode = std::numeric_limits<uint32_t>::max();
    // It may be erased or a boundary, and may come more than once.
    const Node* node = nullptr;
    // The one operand that was swapped or edited. The node may have fewer by now.
    uint32_t input = kWholeNode;
    // It was swapped for one of the same type, and neither is constant or annotated.
    bool looks_alike = false;
  };

  explicit ChangeFeed(const Module& module);
  ChangeFeed(const ChangeFeed&) = delete;
  ChangeFeed& operator=(const ChangeFeed&) = delete;
  ~ChangeFeed();

  bool empty() const { return nodes_.empty() && swaps_.empty() && values_.empty(); }
  // Replaces the contents of `changes` by what happened since the last call.
  void Take(std::vector<Change>& changes);

  // For the editor. `subject` is as in an Edit, and `before` is the operand that is let go.
  void Note(EditKind kind, const void* subject, const void* before, size_t index);
  void Detach() { module_ = nullptr; }

 private:
  struct Swap {
    const Node* node;
    uint32_t input;
    const Value* before;
  };

  void NoteNode(const Node& node);
  void NoteValue(const Value& value);
  bool LooksAlike(const Swap& swap) const;

  const Module* module_;
  std::vector<const Node*> nodes_;
  std::vector<const Value*> values_;
  std::vector<Swap> swaps_;
  // By id: whether it is in the list above.
  std::vector<bool> has_node_;
  std::vector<bool> has_value_;
};

}  // namespace tenon::detail

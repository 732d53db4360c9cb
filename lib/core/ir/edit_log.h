#pragma once

#include <cstddef>
#include <span>

#include "lib/core/support/growing_bytes.h"
#include "tenon/ir/journal.h"

namespace tenon::detail {

// The journal's records. Growing a vector was half the cost of a pass that edits a million nodes.
class EditLog {
 public:
  EditLog() = default;
  EditLog(const EditLog&) = delete;
  EditLog& operator=(const EditLog&) = delete;
  ~EditLog() = default;

  std::span<const Edit> all() const { return {range_.begin, range_.end}; }
  const EditRange& range() const { return range_; }
  size_t size() const { return range_.end - range_.begin; }
  Edit& Append() {
    if (range_.end == limit_) [[unlikely]] {
      Grow();
    }
    return *range_.end++;
  }
  Edit Pop() { return *--range_.end; }
  void Clear() { range_.end = range_.begin; }

 private:
  void Grow();

  GrowingBytes memory_;
  EditRange range_;
  Edit* limit_ = nullptr;
};

}  // namespace tenon::detail

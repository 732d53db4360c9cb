#pragma once

#include <cstddef>
#include <span>

#include "tenon/ir/journal.h"

namespace tenon::detail {

// The journal's records. Unlike a vector it grows without copying, and in huge pages: that was half
// the cost of a pass that edits a million nodes.
class EditLog {
 public:
  EditLog() = default;
  EditLog(const EditLog&) = delete;
  EditLog& operator=(const EditLog&) = delete;
  ~EditLog();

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

  EditRange range_;
  Edit* limit_ = nullptr;
};

}  // namespace tenon::detail

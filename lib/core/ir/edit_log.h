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

  std::span<const Edit> all() const { return {begin_, end_}; }
  size_t size() const { return end_ - begin_; }
  Edit& Append() {
    if (end_ == limit_) [[unlikely]] {
      Grow();
    }
    return *end_++;
  }
  Edit Pop() { return *--end_; }
  void Clear() { end_ = begin_; }

 private:
  void Grow();

  Edit* begin_ = nullptr;
  Edit* end_ = nullptr;
  Edit* limit_ = nullptr;
};

}  // namespace tenon::detail

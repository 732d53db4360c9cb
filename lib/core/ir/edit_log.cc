#include "lib/core/ir/edit_log.h"

#include <algorithm>

namespace tenon::detail {

void EditLog::Grow() {
  constexpr size_t kFewestEdits = 512;
  const size_t count = size();
  memory_.Grow(std::max(count + 1, kFewestEdits) * sizeof(Edit));
  range_.begin = reinterpret_cast<Edit*>(memory_.data());
  range_.end = range_.begin + count;
  const size_t capacity = memory_.capacity() / sizeof(Edit);
  limit_ = range_.begin + capacity;
}

}  // namespace tenon::detail

#pragma once

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <memory>

namespace tenon {

// A table by id that costs little for a few ids, and for very many that come in runs. An id that
// was never set may have T().
template <class T>
class IdMap {
 public:
  T& operator[](uint32_t id) {
    if (latest_ == nullptr || latest_number_ != id / kPageSize) {
      std::unique_ptr<Page>& page = pages_[id / kPageSize];
      if (page == nullptr) page = std::make_unique<Page>();
      latest_ = page.get();
      latest_number_ = id / kPageSize;
    }
    return (*latest_)[id % kPageSize];
  }

  const T* Find(uint32_t id) const {
    const auto found = pages_.find(id / kPageSize);
    return found != pages_.end() ? &(*found->second)[id % kPageSize] : nullptr;
  }

  template <class Test>
  bool All(const Test& test) const {
    return std::ranges::all_of(
        pages_, [&](const auto& page) { return std::ranges::all_of(*page.second, test); });
  }

 private:
  static constexpr uint32_t kPageSize = 32;
  using Page = std::array<T, kPageSize>;

  absl::flat_hash_map<uint32_t, std::unique_ptr<Page>> pages_;
  Page* latest_ = nullptr;
  uint32_t latest_number_ = 0;
};

}  // namespace tenon

#pragma once

#include <cstddef>
#include <iterator>
#include <type_traits>
#include <vector>

#include "tenon/support/error.h"

namespace tenon {

/// A live view of a node's inputs, outputs or blocks. It reads the node at each step, so it stays
/// valid while the node is edited.
template <class Owner, class Item, Item (Owner::*kAt)(Index) const, size_t (Owner::*kSize)() const>
class IndexedRange {
 public:
  /// What ToVector holds.
  using Pointer = std::remove_pointer_t<std::remove_reference_t<Item>>*;

  /// A forward iterator.
  class Iterator {
   public:
    using iterator_category = std::forward_iterator_tag;
    using value_type = std::remove_reference_t<Item>;
    using difference_type = std::ptrdiff_t;
    Iterator() = default;
    [[gnu::always_inline]] Item operator*() const { return (owner_->*kAt)({index_, at_}); }
    Iterator& operator++() {
      ++index_;
      return *this;
    }
    Iterator operator++(int) { return {owner_, index_++, at_}; }
    bool operator==(const Iterator& other) const { return index_ == other.index_; }

   private:
    friend class IndexedRange;
    Iterator(const Owner* owner, size_t index, Caller at) : owner_(owner), index_(index), at_(at) {}

    const Owner* owner_ = nullptr;
    size_t index_ = 0;
    Caller at_;
  };

  /// As in a standard container, but indexing past the end throws IrError.
  size_t size() const { return (owner_->*kSize)(); }
  bool empty() const { return size() == 0; }
  Item operator[](Index index) const { return (owner_->*kAt)(index); }
  Iterator begin() const { return {owner_, 0, at_}; }
  Iterator end() const { return {owner_, size(), at_}; }

  /// A copy, as pointers.
  std::vector<Pointer> ToVector() const {
    std::vector<Pointer> all(size());
    for (size_t i = 0; i < all.size(); ++i) {
      if constexpr (std::is_pointer_v<Item>) {
        all[i] = (*this)[{i, at_}];
      } else {
        all[i] = &(*this)[{i, at_}];
      }
    }
    return all;
  }

 private:
  friend Owner;
  IndexedRange(const Owner& owner, Caller at) : owner_(&owner), at_(at) {}

  const Owner* owner_;
  Caller at_;
};

}  // namespace tenon

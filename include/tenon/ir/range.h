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
    Item operator*() const { return (owner_->*kAt)(index_); }
    Iterator& operator++() {
      ++index_;
      return *this;
    }
    Iterator operator++(int) { return {owner_, index_++}; }
    bool operator==(const Iterator&) const = default;

   private:
    friend class IndexedRange;
    Iterator(const Owner* owner, size_t index) : owner_(owner), index_(index) {}

    const Owner* owner_ = nullptr;
    size_t index_ = 0;
  };

  /// As in a standard container, but indexing past the end throws IrError.
  size_t size() const { return (owner_->*kSize)(); }
  bool empty() const { return size() == 0; }
  Item operator[](Index index) const { return (owner_->*kAt)(index); }
  Iterator begin() const { return {owner_, 0}; }
  Iterator end() const { return {owner_, size()}; }

  /// A copy, as pointers.
  std::vector<Pointer> ToVector() const {
    std::vector<Pointer> all(size());
    for (size_t i = 0; i < all.size(); ++i) {
      if constexpr (std::is_pointer_v<Item>) {
        all[i] = (*this)[i];
      } else {
        all[i] = &(*this)[i];
      }
    }
    return all;
  }

 private:
  friend Owner;
  explicit IndexedRange(const Owner& owner) : owner_(&owner) {}

  const Owner* owner_;
};

}  // namespace tenon

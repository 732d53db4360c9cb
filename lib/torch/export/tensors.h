#pragma once

// The types of a program's tensors, and the memory of its weights.

#include <cstdint>
#include <memory>
#include <string_view>

#include "lib/torch/export/json.h"
#include "tenon/ir/tensor.h"

namespace tenon::torch::exported {

struct Dtype {
  ElementType element;
  // As an operator takes it.
  int64_t number;
};
// From the schema's ScalarType.
Dtype DtypeOf(Field scalar_type);
// From a TensorMeta. Refuses a tensor that is not dense.
ElementType DenseElementType(Field meta);

// A weight as it lies in memory.
class StoredWeight {
 public:
  // `memory` starts at its first element, and `meta` is a TensorMeta. Refuses a weight that
  // reaches past the memory's end.
  StoredWeight(std::string_view name, Field meta, std::span<const std::byte> memory,
               std::shared_ptr<const TensorOwner> owner);

  // From its first element to its last.
  std::span<const std::byte> bytes() const { return bytes_; }
  // Whether it is the same elements in the same order.
  bool IsTiedTo(const StoredWeight& other) const;
  // How much more its elements take than its memory, as those of an expanded tensor do.
  int64_t growth() const;
  // A view if it is contiguous. A large one that is not is gathered when something reads it.
  Tensor ToTensor() const;

 private:
  ElementType element_;
  Shape sizes_;
  Shape strides_;
  std::shared_ptr<const TensorOwner> owner_;
  std::span<const std::byte> bytes_;
};

// Whether the strides are those of elements in row-major order.
bool IsContiguous(const Shape& sizes, const Shape& strides);

}  // namespace tenon::torch::exported

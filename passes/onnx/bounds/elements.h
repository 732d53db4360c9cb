#pragma once

#include <cstring>

#include "tenon/ir/tensor.h"

namespace tenon::onnx::rules {

// Calls `visit(double)` for each element in turn. A float32 weight is read where it lies, aligned
// or not.
template <class Visit>
void ForEachElement(const Tensor& tensor, const Visit& visit) {
  if (tensor.element_type() != ElementType::kFloat32) {
    for (int64_t i = 0; i < tensor.size(); ++i) visit(tensor.DoubleAt(i));
    return;
  }
  const std::span<const std::byte> bytes = tensor.bytes();
  for (const std::byte *at = bytes.data(), *end = at + bytes.size(); at != end;
       at += sizeof(float)) {
    float element = 0;
    std::memcpy(&element, at, sizeof element);
    visit(static_cast<double>(element));
  }
}

}  // namespace tenon::onnx::rules

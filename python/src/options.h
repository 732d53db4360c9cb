#pragma once

// The library's options, as Python sets them.

#include <nanobind/ndarray.h>

#include <memory>
#include <string>
#include <tuple>
#include <vector>

#include "python/src/interpreter.h"
#include "tenon/driver/optimize.h"

namespace tenon::python {

// An element type as `.tir` spells it, a shape, and the bytes.
using Buffer = std::tuple<std::string, Shape,
                          nb::ndarray<const uint8_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>>;

// Arrays that tensors are views of.
class BorrowedArrays {
 public:
  Tensor Borrow(const Buffer& buffer);

 private:
  struct Held final : TensorOwner {
    std::vector<Buffer> buffers;
  };

  std::shared_ptr<Held> held_ = std::make_shared<Held>();
};

struct Options {
  OptimizeOptions optimize;
  // "-" is memory.
  std::string output = "-";
  onnx::ExternalData external_data = onnx::ExternalData::kAuto;
  torch::Weights weights;
  BorrowedArrays arrays;
};

void BindOptions(nb::module_& module);

}  // namespace tenon::python

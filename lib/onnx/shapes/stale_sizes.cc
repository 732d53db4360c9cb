#include <algorithm>
#include <array>
#include <vector>

#include "tenon/onnx/descriptions.h"

namespace tenon::onnx {
namespace {

// An expression such as floordiv(2*a,b) is a number if the inputs' sizes agree, so a declaration
// counts as stale only if it fails even then. Either answer is safe: the expression is true, and
// the number is what the model came with.
bool IsStale(Dim declared, Dim inferred) {
  constexpr std::array<int64_t, 2> kSampleSizes = {7, 840};
  return declared.is_number() && inferred.is_symbolic() &&
         std::ranges::any_of(kSampleSizes, [&](int64_t size) {
           return Substitute(inferred, [size](std::string_view) { return Dim(size); }) != declared;
         });
}

}  // namespace

Type WithoutStaleNumbers(Type declared, Type inferred) {
  if (!declared.is_tensor() || !declared.has_rank() || !inferred.has_rank() ||
      declared.rank() != inferred.rank() || declared == inferred) {
    return declared;
  }
  std::vector<Dim> dims(declared.dims().begin(), declared.dims().end());
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    if (IsStale(dims[axis], inferred.dim(axis))) dims[axis] = inferred.dim(axis);
  }
  return declared.WithDims(dims);
}

}  // namespace tenon::onnx

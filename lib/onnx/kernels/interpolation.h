#pragma once

#include <cstdint>

namespace tenon::onnx::kernels {

// The share that one element has in an interpolated value.
struct Weight {
  int64_t index;
  double factor;
};

// The cubic convolution kernel with the coefficient `a`, at a distance from 0 to 2.
inline double CubicWeight(double distance, double a) {
  if (distance <= 1) return ((a + 2) * distance - (a + 3)) * distance * distance + 1;
  return a * (((distance - 5) * distance + 8) * distance - 4);
}

}  // namespace tenon::onnx::kernels

#include "passes/onnx/opsets/interpolation.h"

namespace tenon::onnx::opsets {

Neighbours NeighboursOf(const Expr& positions, std::optional<double> cubic, const Expr& narrowing) {
  const Expr centre = positions.Trailing(1);
  Expr reach = positions.Like(cubic ? 2 : 1);
  if (narrowing) reach = (reach / narrowing).Op(kCeil).Scalar();
  const Expr offsets = (reach * 2).Cast(ElementType::kInt64).Iota().CastLike(reach) - (reach - 1);
  const Expr whole = centre.Op(kFloor) + offsets;
  Expr distance = (whole - centre).Op(kAbs);
  if (narrowing) distance = distance * narrowing;
  const Expr indices = whole.Cast(ElementType::kInt64);
  if (!cubic) return {indices, (1 - distance).Op(kRelu)};
  const double a = *cubic;
  const Expr d = Min(distance, 2);
  return {indices,
          Where(d < 1, (d * (a + 2) - (a + 3)) * d * d + 1, (((d - 5) * d + 8) * d - 4) * a)};
}

}  // namespace tenon::onnx::opsets

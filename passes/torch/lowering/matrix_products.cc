#include <absl/strings/str_replace.h>

#include "passes/torch/lowering/lowering.h"

namespace tenon::torch {

using namespace onnx;
using enum ElementType;

namespace {

// beta * self + alpha * (a @ b). With beta = 0, PyTorch does not read self.
Expr AddProduct(Call& c) {
  const double beta = c.Float(3, 1);
  const double alpha = c.Float(4, 1);
  if (c.name() == "addmm" && c[1].is_float()) {
    return c[1].Op(kGemm, {c[2], beta != 0 ? c[0] : Expr()}, {{"alpha", alpha}, {"beta", beta}});
  }
  const Expr product = c[1].Op(kMatMul, {c[2]}) * alpha;
  return beta != 0 ? product + c[0] * beta : product;
}

Expr Einsum(Call& c) {
  const Exprs operands = c.Items(1);
  const std::string equation = absl::StrReplaceAll(c.String(0), {{" ", ""}});
  return Emit(c.builder(), kEinsum, operands, {{"equation", equation}}, 1)[0];
}

}  // namespace

Expr Linear(const Expr& x, const Expr& weight, const Expr& bias) {
  if (x.has_rank() && x.rank() == 2 && weight.has_rank() && weight.rank() == 2 && x.is_float()) {
    return x.Op(kGemm, {weight, bias}, {{"transB", 1}});
  }
  const Expr product = x.Op(kMatMul, {weight.Op(kTranspose)});
  return bias ? product + bias : product;
}

void AddMatrixProducts(Lowerings& table) {
  table.Add("linear", "TTT", [](Call& c) { return Linear(c[0], c[1], c.Optional(2)); });
  table.Add("matmul mm bmm mv dot vdot", "TT", [](Call& c) { return c[0].Op(kMatMul, {c[1]}); });
  table.Add("addmm baddbmm addmv", "TTT..", AddProduct);
  table.Add("outer ger", "TT", [](Call& c) {
    const ElementType type = c.Promoted({0, 1});
    return c.As(0, type).Unsqueeze({1}) * c.As(1, type);
  });
  table.Add("einsum", "...", Einsum);
}

}  // namespace tenon::torch

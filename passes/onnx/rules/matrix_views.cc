// Exporters flatten the leading axes of a matrix product's operands and restore them afterwards.
// MatMul takes any number of leading axes as they are.

#include <algorithm>

#include "passes/onnx/rules/rule_support.h"

namespace tenon::onnx::rules {
namespace {

// The tensor that `value` is a reshaping of, if both have the same last `kept` sizes.
Value* BeforeFlattening(const Value& value, int64_t kept) {
  const Node* node = value.producer();
  if (node == nullptr || !IsReshaping(*node)) return nullptr;
  Value& source = node->input();
  if (RankOf(source) < kept || RankOf(value) < kept) return nullptr;
  return std::ranges::equal(source.type().dims().last(kept), value.type().dims().last(kept))
             ? &source
             : nullptr;
}

// Whether `result` has the leading axes of `source`, and then the last `kept` of `product`.
bool Restores(const Value& result, const Value& source, const Value& product, int64_t kept) {
  if (!RankOf(result) || RankOf(product) < kept) return false;
  Dims expected = DimsOf(source);
  std::ranges::copy(product.type().dims().last(kept), expected.end() - kept);
  return DimsOf(result) == expected;
}

Replacement UnflattenGemm(Match& m) {
  const Node& gemm = m.node(inner);
  Value* rows = BeforeFlattening(gemm.input(), 1);
  Value* bias = gemm.optional_input(2);
  if (rows == nullptr || !IsReshaping(m.root()) || gemm.has_attribute_reference() ||
      !Restores(m.root().output(), *rows, gemm.output(), 1)) {
    return nullptr;
  }
  // For a vector, MatMul and Add would be no fewer operators after they fuse again.
  if (RankOf(*rows) < 3 || gemm.IntOr("transA", 0) != 0 || gemm.FloatOr("alpha", 1) != 1) {
    return nullptr;
  }
  if (bias != nullptr) {
    const bool is_one_row = RankOf(*bias) && (RankOf(*bias) < 2 || StaticSize(*bias, 0) == 1);
    if (!is_one_row || gemm.FloatOr("beta", 1) != 1 || !gemm.input().has_one_use()) return nullptr;
  }
  Value* weights = &gemm.input(1);
  if (gemm.IntOr("transB", 0) != 0) {
    // Transposing shared weights would copy them.
    if (weights->constant_tensor() == nullptr || !weights->has_one_use()) return nullptr;
    weights = Transposed(m, *weights, {1, 0});
  }
  const Operand product = m.Emit(kMatMul, {rows, weights});
  return bias != nullptr ? m.Emit(kAdd, {product, bias}) : product;
}

Replacement UnflattenMatMul(Match& m) {
  const Node& matmul = m.node(inner);
  const Value& result = m.root().output();
  if (!IsReshaping(m.root()) || RankOf(matmul.input(0)) < 2) return nullptr;
  if (RankOf(matmul.input(1)) == 2) {
    Value* rows = BeforeFlattening(matmul.input(0), 1);
    if (rows == nullptr || RankOf(*rows) < 2 || !Restores(result, *rows, matmul.output(), 1)) {
      return nullptr;
    }
    return m.Emit(kMatMul, {rows, matmul.input(1)});
  }
  Value* a = BeforeFlattening(matmul.input(0), 2);
  Value* b = BeforeFlattening(matmul.input(1), 2);
  const auto same_batch = [](const Value& left, const Value& right) {
    const Dims l = DimsOf(left);
    const Dims r = DimsOf(right);
    return std::equal(l.begin(), l.end() - 2, r.begin(), r.end() - 2);
  };
  if (a == nullptr || b == nullptr || !same_batch(*a, *b) ||
      !same_batch(matmul.input(0), matmul.input(1)) || !Restores(result, *a, matmul.output(), 2)) {
    return nullptr;
  }
  return m.Emit(kMatMul, {a, b});
}

// A column on the right stays a matrix: ONNX Runtime would multiply by a vector one row at a time.
Replacement MultiplyVector(Match& m) {
  const Node& matmul = m.node(inner);
  const Value& row = matmul.input(0);
  Value* vector = BeforeFlattening(row, 1);
  if (vector == nullptr || RankOf(*vector) != 1 || RankOf(row) != 2 || StaticSize(row, 0) != 1 ||
      !RankOf(matmul.input(1)) || !IsReshaping(m.root())) {
    return nullptr;
  }
  return ReshapedLike(m, m.facts(), *m.Emit(kMatMul, {vector, matmul.input(1)}), m.root());
}

}  // namespace

void AddMatrixViews(RuleSet& rules) {
  // Squeeze(MatMul(Unsqueeze(x: [k], 0), w)) -> MatMul(x, w)
  for (const OpName& op : {kReshape, kSqueeze, kFlatten}) {
    rules.Add("matmul-of-vector", Op(op, AnyOp(kMatMul).As(inner).OneUse(), Rest()), MultiplyVector)
        .Inexact();
  }
  for (const OpName& op : {kReshape, kUnsqueeze}) {
    // Reshape(Gemm(Reshape(x: [b,s,k], [-1,k]), w, c), [b,s,n]) -> Add(MatMul(x, w), c)
    rules.Add("unflatten-gemm", Op(op, AnyOp(kGemm).As(inner).OneUse(), Rest()), UnflattenGemm)
        .Inexact();
    // Reshape(MatMul(Reshape(x), Reshape(y))) -> MatMul(x, y)
    rules
        .Add("unflatten-matmul", Op(op, AnyOp(kMatMul).As(inner).OneUse(), Rest()), UnflattenMatMul)
        .Inexact();
  }
}

}  // namespace tenon::onnx::rules

#pragma once

// What the stock lowerings share.

#include <optional>

#include "passes/generic/permutation.h"
#include "passes/torch/findings.h"
#include "passes/torch/lowering/python_operands.h"
#include "tenon/torch/lowerings.h"

namespace tenon::torch {

// One for each file of this folder.
void AddActivations(Lowerings& table);
void AddArithmetic(Lowerings& table);
void AddAttention(Lowerings& table);
void AddChecks(Lowerings& table);
void AddConvolutions(Lowerings& table);
void AddCreation(Lowerings& table);
void AddCumulative(Lowerings& table);
void AddDecomposed(Lowerings& table);
void AddFactorizations(Lowerings& table);
void AddGrouping(Lowerings& table);
void AddIndexing(Lowerings& table);
void AddInterpolation(Lowerings& table);
void AddLists(Lowerings& table);
void AddLosses(Lowerings& table);
void AddMatrixProducts(Lowerings& table);
void AddNormalizations(Lowerings& table);
void AddQuantization(Lowerings& table);
void AddRealFunctions(Lowerings& table);
void AddRecurrent(Lowerings& table);
void AddReductions(Lowerings& table);
void AddResampling(Lowerings& table);
void AddSampling(Lowerings& table);
void AddShapes(Lowerings& table);
void AddSignalWindows(Lowerings& table);
void AddSingularValues(Lowerings& table);
void AddSorting(Lowerings& table);
void AddSpecialFunctions(Lowerings& table);
void AddSplitting(Lowerings& table);
void AddSymbolic(Lowerings& table);

// Calls them all.
void AddStockLowerings(Lowerings& table);

// Adds a finding if the node can be seen to have no translation, whatever its operands are.
bool AddIfUnsupported(const Node& node, Findings& findings);

// The length of the result, if that is a list that is unpacked.
std::optional<int64_t> UnpackedLength(const Call& c);
// Whether the result only ends in sums with other tensors, as in a convolution. Such a sum does
// not see that a tiny term is off by its own size, so a runtime's fast activation will do there.
// With `or_outputs` it may also leave the model.
bool FeedsOnlySums(const Call& c, bool or_outputs = false);

// What several families build on.
Expr Gelu(const Expr& x, bool approximate);
Expr Softmax(const Expr& x, int64_t axis, const OpName& op = onnx::kSoftmax);
// `bias` may be absent, and for LayerNorm `weight` too.
Expr Linear(const Expr& x, const Expr& weight, const Expr& bias);
Expr LayerNorm(const Expr& x, int64_t axes, const Expr& weight, const Expr& bias, double epsilon);
Expr GroupNorm(const Expr& x, int64_t count, const Expr& weight, const Expr& bias, double epsilon);
// For any operator with the arguments of batch_norm.
Expr BatchOrInstanceNorm(Call& c);
Exprs SplitEvenly(const Expr& x, int64_t axis, int64_t count);
// Python's % and //.
Expr Remainder(const Expr& a, const Expr& b);
Expr FloorDivide(const Expr& a, const Expr& b);
// Both are accurate near 0.
Expr Expm1(const Expr& x);
Expr Log1p(const Expr& x);
Expr Lerp(const Expr& start, const Expr& end, const Expr& weight);
Expr LogAddExp(const Expr& a, const Expr& b);
// x * log(y), and 0 where x is.
Expr XLogY(const Expr& x, const Expr& y);
// True for -0 too.
Expr HasSignBit(const Expr& x);
Expr Linspace(const Expr& first, const Expr& last, const Expr& count, ElementType type);
Expr RunningSum(const Expr& x, int64_t axis);
Expr MatrixProduct(const Expr& a, const Expr& b);
// For any operator with the arguments of linalg_matrix_norm.
Expr MatrixNorm(Call& c);
Expr Diagonal(const Expr& x, int64_t offset, int64_t first, int64_t second);
// Spreads a vector of positions along `axis` over the shape of `like`.
Expr Spread(const Expr& positions, const Expr& like, int64_t axis);
// With ONNX's name of a reduction, and with PyTorch's.
Expr ScatterAlong(const Expr& x, int64_t axis, const Expr& indices, const Expr& updates,
                  std::string_view reduction = "");
Expr ScatterReduce(const Expr& x, int64_t axis, const Expr& indices, const Expr& updates,
                   std::string_view mode, bool includes_self);
// The first `count` values, or all if it is absent, and their places. The sort is stable.
Exprs Sorted(const Expr& x, int64_t axis, const Expr& count, bool largest_first);
// Those of them at `rank`, as the results of a call with `keepdim`.
Exprs PickedRank(const Call& c, const Exprs& sorted, int64_t axis, const Expr& rank);
Expr Mean(const Expr& x, const Shape& axes, bool keep);
Expr Norm(const Expr& x, double order, const Shape& axes, bool keep);
Expr ArgExtreme(const Expr& x, bool is_max, int64_t axis, bool keep);
// The largest or least element, or NaN if there is one. With no axes, over all.
Expr Extreme(const Expr& x, bool is_max, const Shape& axes, bool keep);

}  // namespace tenon::torch

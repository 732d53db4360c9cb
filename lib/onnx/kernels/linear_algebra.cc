// Matrix products, Einsum and determinants.

#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <map>
#include <string>

#include "lib/onnx/kernels/cells.h"
#include "lib/onnx/kernels/numbers.h"

namespace tenon::onnx::kernels {
namespace {

using enum ElementType;

// c[rows, columns] += a[rows, depth] * b[depth, columns]
template <class T>
void MultiplyMatrices(const T* a, const T* b, T* c, int64_t rows, int64_t depth, int64_t columns) {
  // A panel of `b` stays in the cache while all rows of `a` go by.
  constexpr int64_t kPanelRows = 64;
  constexpr int64_t kPanelColumns = 512;
  for (int64_t left = 0; left < columns; left += kPanelColumns) {
    const int64_t width = std::min(kPanelColumns, columns - left);
    for (int64_t top = 0; top < depth; top += kPanelRows) {
      for (int64_t row = 0; row < rows; ++row) {
        T* sums = c + row * columns + left;
        for (int64_t k = top; k < std::min(top + kPanelRows, depth); ++k) {
          const T factor = a[row * depth + k];
          const T* terms = b + k * columns + left;
          ForEachVectorized(width,
                            [=](int64_t i) { sums[i] = Add(sums[i], Multiply(factor, terms[i])); });
        }
      }
    }
  }
}

void MatMul(Call& call) {
  const Tensor& a = call.input(0);
  const Tensor& b = call.matching_input(1);
  Require(a.rank() > 0 && b.rank() > 0);
  const Sizes a_batch = Before(a.shape(), std::max<size_t>(a.rank(), 2) - 2);
  const Sizes b_batch = Before(b.shape(), std::max<size_t>(b.rank(), 2) - 2);
  const int64_t rows = a.rank() > 1 ? a.shape()[a_batch.size()] : 1;
  const int64_t depth = a.shape().back();
  const int64_t columns = b.rank() > 1 ? b.shape().back() : 1;
  Require(b.shape()[b_batch.size()] == depth);
  const Shape batch = BroadcastShapes(a_batch, b_batch);
  Shape shape = batch;
  if (a.rank() > 1) shape.push_back(rows);
  if (b.rank() > 1) shape.push_back(columns);
  WithComputeType(a.element_type(), [&]<class T>(T) {
    Result<T> product(call, a.element_type(), shape, depth);
    const std::vector<T> left = Read<T>(a);
    const std::vector<T> right = Read<T>(b);
    Odometer at(batch, {BroadcastStrides(a_batch, batch), BroadcastStrides(b_batch, batch)});
    for (int64_t to = 0; to < product.size(); to += rows * columns, at.Next()) {
      MultiplyMatrices(left.data() + at.offset(0) * rows * depth,
                       right.data() + at.offset(1) * depth * columns, product.data() + to, rows,
                       depth, columns);
    }
    call.SetOutput(product.Finish());
  });
}

void Gemm(Call& call) {
  const ElementType type = call.input().element_type();
  const auto matrix = [&](size_t index, std::string_view transposed) {
    const Tensor& operand = call.matching_input(index);
    Require(operand.rank() == 2);
    call.SpendWork(operand.size());
    return call.Flag(transposed) ? Permuted(operand, Shape{1, 0}) : operand;
  };
  const Tensor a = matrix(0, "transA");
  const Tensor b = matrix(1, "transB");
  const int64_t depth = a.shape()[1];
  Require(b.shape()[0] == depth);
  const Shape shape = {a.shape()[0], b.shape()[1]};
  const float alpha = call.Float("alpha", 1);
  const float beta = call.Float("beta", 1);
  if (!IsFloat(type) && (alpha != 1 || beta != 1)) DeclineDisputed("scaling integers by a float");
  if (depth == 0 && beta != 1) DeclineDisputed("scaling beside an empty product");
  WithComputeType(type, [&]<class T>(T) {
    Result<T> product(call, type, shape, depth);
    MultiplyMatrices(Read<T>(a).data(), Read<T>(b).data(), product.data(), shape[0], depth,
                     shape[1]);
    for (int64_t i = 0; i < product.size(); ++i) product[i] *= static_cast<T>(alpha);
    // As in BLAS, a bias with a factor of 0 is not read, so its NaNs do not show.
    if (call.optional_input(2) != nullptr && beta != 0) {
      const std::vector<T> bias = Read<T>(Expanded(call.matching_input(2), shape));
      for (int64_t i = 0; i < product.size(); ++i) {
        product[i] = Add<T>(product[i], static_cast<T>(beta) * bias[i]);
      }
    }
    call.SetOutput(product.Finish());
  });
}

// An axis of an Einsum operand: a letter, or a negative number that counts the axes of an ellipsis
// from the last.
using Label = int64_t;

std::vector<Label> ParseLabels(std::string_view term, int64_t ellipsis_rank) {
  std::vector<Label> labels;
  for (bool has_ellipsis = false; !term.empty();) {
    if (term.starts_with("...")) {
      Require(!std::exchange(has_ellipsis, true));
      for (Label label = -ellipsis_rank; label < 0; ++label) labels.push_back(label);
      term.remove_prefix(3);
    } else {
      Require(absl::ascii_isalpha(term.front()));
      labels.push_back(term.front());
      term.remove_prefix(1);
    }
  }
  return labels;
}

// An Einsum as one loop nest: over the result's axes, and inside them over those that are summed.
struct Contraction {
  Shape result;
  Shape loops;
  std::vector<Shape> strides;  // for each operand
};

Contraction PlanEinsum(const Call& call) {
  std::string equation(call.String("equation", ""));
  std::erase(equation, ' ');
  const size_t arrow = equation.find("->");
  const std::vector<std::string_view> terms =
      absl::StrSplit(std::string_view(equation).substr(0, arrow), ',');
  Require(terms.size() == call.num_inputs());
  std::vector<std::vector<Label>> operands;
  std::map<Label, int64_t> sizes;
  std::map<Label, int> uses;
  for (size_t i = 0; i < terms.size(); ++i) {
    const Shape& shape = call.matching_input(i).shape();
    const auto& labels =
        operands.emplace_back(ParseLabels(terms[i], std::ssize(shape) + 3 - std::ssize(terms[i])));
    Require(labels.size() == shape.size());
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      Require(shape[axis] == shape[std::ranges::find(labels, labels[axis]) - labels.begin()]);
      int64_t& size = sizes.try_emplace(labels[axis], 1).first->second;
      size = BroadcastShapes({&size, 1}, {&shape[axis], 1})[0];
      ++uses[labels[axis]];
    }
  }
  std::vector<Label> order;
  if (arrow != std::string::npos) {
    const int64_t ellipsis_rank = sizes.empty() ? 0 : -sizes.begin()->first;
    order = ParseLabels(std::string_view(equation).substr(arrow + 2), ellipsis_rank);
  } else {
    for (const auto& [label, count] : uses) {
      if (label < 0 || count == 1) order.push_back(label);
    }
  }
  Contraction plan;
  for (const Label label : order) {
    Require(uses.erase(label) == 1);
    plan.result.push_back(sizes[label]);
  }
  plan.loops = plan.result;
  for (const auto& [label, count] : uses) {
    Require(label >= 0);
    order.push_back(label);
    plan.loops.push_back(sizes[label]);
  }
  for (size_t i = 0; i < operands.size(); ++i) {
    const Shape own = BroadcastStrides(call.input(i).shape(), call.input(i).shape());
    Shape& strides = plan.strides.emplace_back(order.size());
    for (size_t axis = 0; axis < own.size(); ++axis) {
      strides[std::ranges::find(order, operands[i][axis]) - order.begin()] += own[axis];
    }
  }
  return plan;
}

template <class T>
void Contract(Call& call, const Contraction& plan,
              std::vector<T> (*read)(const Tensor&) = Read<T>) {
  const int64_t terms = Product(From(plan.loops, plan.result.size()));
  constexpr int64_t kWorkPerFactor = 4;
  Result<T> result(call, call.input().element_type(), plan.result,
                   Times(terms, kWorkPerFactor * std::ssize(plan.strides)));
  std::vector<std::vector<T>> operands(call.num_inputs());
  for (size_t i = 0; i < operands.size(); ++i) operands[i] = read(call.input(i));
  Odometer at(plan.loops, plan.strides);
  for (int64_t to = 0; to < result.size(); ++to) {
    for (int64_t term = 0; term < terms; ++term, at.Next()) {
      T product = 1;
      for (size_t i = 0; i < operands.size(); ++i) product *= operands[i][at.offset(i)];
      result[to] += product;
    }
  }
  call.SetOutput(result.Finish());
}

// Whether an operand is the same all along a sum, so that a runtime may multiply by it afterwards.
bool HasCommonFactor(const Contraction& plan) {
  for (size_t loop = plan.result.size(); loop < plan.loops.size(); ++loop) {
    const auto stays = [&](const Shape& strides) { return strides[loop] == 0; };
    if (plan.loops[loop] != 1 && std::ranges::any_of(plan.strides, stays)) return true;
  }
  return false;
}

void Einsum(Call& call) {
  const Contraction plan = PlanEinsum(call);
  if (!IsFloat(call.input().element_type())) return Contract<uint64_t>(call, plan);
  // inf * (1 + 0) is inf, and inf * 1 + inf * 0 is NaN.
  Contract<double>(call, plan, HasCommonFactor(plan) ? ReadFinite : Read<double>);
}

// By Gaussian elimination with partial pivoting, in place.
double Determinant(double* matrix, int64_t n) {
  double determinant = 1;
  for (int64_t k = 0; k < n; ++k) {
    int64_t pivot = k;
    for (int64_t row = k + 1; row < n; ++row) {
      if (std::abs(matrix[row * n + k]) > std::abs(matrix[pivot * n + k])) pivot = row;
    }
    double* top = matrix + k * n;
    if (pivot != k) std::swap_ranges(top, top + n, matrix + pivot * n);
    if (top[k] == 0) return 0;
    determinant *= pivot != k ? -top[k] : top[k];
    for (double* row = top + n; row != matrix + n * n; row += n) {
      const double factor = row[k] / top[k];
      for (int64_t column = k; column < n; ++column) row[column] -= factor * top[column];
    }
  }
  return determinant;
}

void Det(Call& call) {
  const Tensor& input = RequireFloat(call.input());
  Require(input.rank() >= 2 && input.shape()[input.rank() - 2] == input.shape().back());
  const int64_t n = input.shape().back();
  Result<double> result(call, input.element_type(),
                        Joined(Before(input.shape(), input.rank() - 2), {}), Times(n * n, n));
  std::vector<double> values = ReadFinite(input);
  for (int64_t i = 0; i < result.size(); ++i) result[i] = Determinant(values.data() + i * n * n, n);
  call.SetOutput(result.Finish());
}

constexpr Kernel kLinearAlgebraKernels[] = {
    {"Det", Det}, {"Einsum", Einsum}, {"Gemm", Gemm}, {"MatMul", MatMul}};

}  // namespace

Kernels LinearAlgebraKernels() { return kLinearAlgebraKernels; }

}  // namespace tenon::onnx::kernels

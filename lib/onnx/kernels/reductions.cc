// Reductions, the positions of extremes, and running sums and products.

#include <algorithm>
#include <limits>

#include "lib/onnx/kernels/cells.h"
#include "lib/onnx/kernels/numbers.h"

namespace tenon::onnx::kernels {
namespace {

using enum ElementType;

enum class Reduction { kL1, kL2, kLogSum, kLogSumExp, kMax, kMean, kMin, kProd, kSum, kSumSquare };

// An operand laid out so that each element of the result has its terms side by side.
struct Rows {
  Tensor terms;
  int64_t length = 1;
  Shape result_shape;
};

Rows MakeRows(Call& call, const Shape& given_axes) {
  const Tensor& data = call.input();
  const std::vector<size_t> axes = Axes(given_axes, data.rank());
  if (data.size() == 0 &&
      (call.Flag("noop_with_empty_axes") ||
       std::ranges::any_of(given_axes, [](int64_t axis) { return axis < 0; }))) {
    DeclineDisputed("the axes of an empty tensor");
  }
  const bool keep = call.Flag("keepdims", true);
  call.SpendWork(data.size());
  Rows rows;
  Shape kept;
  Shape reduced;
  for (size_t axis = 0; axis < data.rank(); ++axis) {
    const bool is_reduced = std::ranges::find(axes, axis) != axes.end();
    (is_reduced ? reduced : kept).push_back(static_cast<int64_t>(axis));
    if (is_reduced) rows.length *= data.shape()[axis];
    if (keep || !is_reduced) rows.result_shape.push_back(is_reduced ? 1 : data.shape()[axis]);
  }
  rows.terms = Permuted(data, Joined(kept, reduced));
  return rows;
}

double LogSumExp(std::span<const double> terms) {
  double largest = -std::numeric_limits<double>::infinity();
  for (const double term : terms) largest = Maximum(largest, term);
  if (terms.empty()) return largest;
  if (!std::isfinite(largest)) DeclineDisputed("how infinities and NaN spread");
  double sum = 0;
  for (const double term : terms) sum += std::exp(term - largest);
  return largest + std::log(sum);
}

double ReduceFloats(Reduction reduction, std::span<const double> terms, bool is_double) {
  if (reduction == Reduction::kLogSumExp) return LogSumExp(terms);
  double total = reduction == Reduction::kProd ? 1 : 0;
  for (const double term : terms) {
    switch (reduction) {
      case Reduction::kL1:
        total += std::abs(term);
        break;
      case Reduction::kL2:
      case Reduction::kSumSquare:
        total += term * term;
        break;
      case Reduction::kProd:
        total *= term;
        break;
      default:
        total += term;
    }
  }
  // A float32 total overflows or rounds before the last step sees it.
  if (!is_double) total = static_cast<float>(total);
  switch (reduction) {
    case Reduction::kL2:
      return std::sqrt(total);
    case Reduction::kLogSum:
      return std::log(total);
    case Reduction::kMean:
      return total / static_cast<double>(terms.size());
    default:
      return total;
  }
}

// The runtime keeps some totals in doubles, and wraps some and saturates others.
int64_t ReduceIntegers(Reduction reduction, Sizes terms, IntegerRange range) {
  const int64_t low = std::max(range.min, -kMaxExactInDouble);
  const int64_t high = std::min(range.max, kMaxExactInDouble);
  const auto checked = [=](int64_t value) {
    if (value < low || value > high) DeclineDisputed("integer results that overflow");
    return value;
  };
  int64_t total = reduction == Reduction::kProd ? 1 : 0;
  for (const int64_t term : terms) {
    checked(term);
    switch (reduction) {
      case Reduction::kL1:
        total += std::abs(term);
        break;
      case Reduction::kSumSquare:
        total += checked(Times(term, term));
        break;
      case Reduction::kProd:
        total = Times(total, term);
        break;
      case Reduction::kMean:
      case Reduction::kSum:
        total += term;
        break;
      default:
        DeclineType();
    }
    checked(total);
  }
  return reduction == Reduction::kMean ? total / std::ssize(terms) : total;
}

template <class T>
Tensor Extremes(Call& call, const Rows& rows, bool largest) {
  const ElementType type = rows.terms.element_type();
  Result<T> result(call, type, rows.result_shape);
  const std::vector<T> terms = Read<T>(rows.terms);
  DeclineNaN(terms);
  if (rows.length == 0 && !IsFloat(type)) DeclineDisputed("the extreme of no integers");
  for (int64_t i = 0; i < result.size(); ++i) {
    if (rows.length == 0) {
      result[i] =
          largest ? -std::numeric_limits<T>::infinity() : std::numeric_limits<T>::infinity();
    } else {
      const T* row = terms.data() + i * rows.length;
      result[i] = *(largest ? std::max_element(row, row + rows.length)
                            : std::min_element(row, row + rows.length));
    }
  }
  return result.Finish();
}

void Reduce(Call& call, Reduction reduction) {
  const Tensor& data = call.input();
  const ElementType type = data.element_type();
  Shape axes = call.Ints("axes", 1).value_or(Shape());
  if (axes.empty() && !call.Flag("noop_with_empty_axes")) axes = Iota(data.rank());
  const Rows rows = MakeRows(call, axes);
  if (reduction == Reduction::kMean && rows.length == 0) Undefined("a mean has no terms");

  if (reduction == Reduction::kMax || reduction == Reduction::kMin) {
    WithComputeType(type, [&]<class T>(T) {
      call.SetOutput(Extremes<T>(call, rows, reduction == Reduction::kMax));
    });
  } else if (IsFloat(type)) {
    Result<double> result(call, type, rows.result_shape);
    std::vector<double> terms(result.size() > 0 ? rows.length : 0);
    for (int64_t i = 0; i < result.size(); ++i) {
      Load<double>(rows.terms, i * rows.length, terms);
      result[i] = ReduceFloats(reduction, terms, type == kFloat64);
    }
    call.SetOutput(result.Finish());
  } else {
    if (reduction == Reduction::kL2 || reduction == Reduction::kLogSum ||
        reduction == Reduction::kLogSumExp) {
      DeclineType();
    }
    const IntegerRange range(type);
    Result<int64_t> result(call, type, rows.result_shape);
    const Shape terms = Read<int64_t>(rows.terms);
    for (int64_t i = 0; i < result.size(); ++i) {
      result[i] =
          ReduceIntegers(reduction, Sizes(terms).subspan(i * rows.length, rows.length), range);
    }
    call.SetOutput(result.Finish());
  }
}

template <Reduction kReduction>
void ReduceBy(Call& call) {
  Reduce(call, kReduction);
}

void ArgExtreme(Call& call, bool largest) {
  const Rows rows = MakeRows(call, {call.Int("axis", 0)});
  Require(rows.length > 0);
  const bool last = call.Flag("select_last_index");
  Result<int64_t> result(call, kInt64, rows.result_shape);
  WithComputeType(rows.terms.element_type(), [&]<class T>(T) {
    const std::vector<T> terms = Read<T>(rows.terms);
    DeclineNaN(terms);
    for (int64_t i = 0; i < result.size(); ++i) {
      const T* row = terms.data() + i * rows.length;
      int64_t& best = result[i];
      for (int64_t k = 1; k < rows.length; ++k) {
        if (row[k] == row[best] ? last : (row[k] > row[best]) == largest) best = k;
      }
    }
  });
  call.SetOutput(result.Finish());
}

void Cumulate(Call& call, bool multiply) {
  const Tensor& data = call.input();
  const Lanes lanes(data.shape(), Axis(call.IntInput(1), data.rank()));
  const bool exclusive = call.Flag("exclusive");
  const bool reverse = call.Flag("reverse");
  call.SpendOn(data.element_type(), data.shape());
  WithComputeType(data.element_type(), [&]<class T>(T) {
    std::vector<T> values = Read<T>(data);
    for (int64_t lane = 0; lane < lanes.count(); ++lane) {
      T* first = values.data() + (values.empty() ? 0 : lanes.start(lane));
      T total = multiply ? 1 : 0;
      for (int64_t k = 0; k < lanes.size; ++k) {
        T& value = first[(reverse ? lanes.size - 1 - k : k) * lanes.inner];
        const T before =
            std::exchange(total, multiply ? Multiply(total, value) : Add(total, value));
        value = exclusive ? before : total;
      }
    }
    call.SetOutput(Write(data.element_type(), data.shape(), values));
  });
}

constexpr Kernel kReductionKernels[] = {
    {"ArgMax", [](Call& call) { ArgExtreme(call, /*largest=*/true); }},
    {"ArgMin", [](Call& call) { ArgExtreme(call, /*largest=*/false); }},
    {"CumProd", [](Call& call) { Cumulate(call, /*multiply=*/true); }},
    {"CumSum", [](Call& call) { Cumulate(call, /*multiply=*/false); }},
    {"ReduceL1", ReduceBy<Reduction::kL1>},
    {"ReduceL2", ReduceBy<Reduction::kL2>},
    {"ReduceLogSum", ReduceBy<Reduction::kLogSum>},
    {"ReduceLogSumExp", ReduceBy<Reduction::kLogSumExp>},
    {"ReduceMax", ReduceBy<Reduction::kMax>},
    {"ReduceMean", ReduceBy<Reduction::kMean>},
    {"ReduceMin", ReduceBy<Reduction::kMin>},
    {"ReduceProd", ReduceBy<Reduction::kProd>},
    {"ReduceSum", ReduceBy<Reduction::kSum>},
    {"ReduceSumSquare", ReduceBy<Reduction::kSumSquare>},
};

}  // namespace

Kernels ReductionKernels() { return kReductionKernels; }

}  // namespace tenon::onnx::kernels

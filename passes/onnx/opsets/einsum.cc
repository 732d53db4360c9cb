// Einsum as Transposes, sums and matrix products, taking its operands from left to right.

#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <string>

#include "passes/onnx/opsets/change.h"

namespace tenon::onnx::opsets {
namespace {

// The axes under an ellipsis get labels of their own, counted back from this one.
constexpr char kLastBroadcastLabel = '@';

struct Labelled {
  Expr x;
  std::string labels;

  bool Has(char label) const { return labels.find(label) != labels.npos; }
  int64_t AxisOf(char label) const { return static_cast<int64_t>(labels.find(label)); }

  Expr InOrder(std::string_view order) const {
    Shape axes;
    for (const char label : order) axes.push_back(AxisOf(label));
    return x.Transpose(axes);
  }
  Expr SizesOf(std::string_view some) const {
    Shape axes;
    for (const char label : some) axes.push_back(AxisOf(label));
    return x.Sizes().Gather(0, x.site().Ints(axes));
  }

  void SumOut(char label) {
    x = x.Reduce(kReduceSum, {AxisOf(label)}, false);
    labels.erase(AxisOf(label), 1);
  }

  // Repeats the axis to the size that it has in `other`, in the runs where its own is 1.
  void BroadcastTo(const Labelled& other, char label) {
    const int64_t axis = AxisOf(label);
    const Dim size = x.dim(axis);
    if (size.is_number() || (size.is_symbolic() && size == other.x.dim(other.AxisOf(label))))
      return;
    x = x.Expand({other.x.Size(other.AxisOf(label)), x.site().Ints(Shape(x.rank() - 1 - axis, 1))});
  }

  // Leaves each label once.
  void TakeDiagonals() {
    for (size_t i = 0; i < labels.size(); ++i) {
      const char label = labels[i];
      const size_t twin = labels.find(label, i + 1);
      if (twin == labels.npos) continue;
      Shape order = Span(0, std::ssize(labels));
      std::erase_if(order, [&](size_t axis) { return axis == i || axis == twin; });
      order.insert(order.end(), {static_cast<int64_t>(i), static_cast<int64_t>(twin)});
      const Expr size = x.Size(i);
      const Expr moved = x.Transpose(order);
      x = moved.Reshape({moved.Sizes(0, -2), size * size}).Gather(-1, size.Iota() * (size + 1));
      labels.erase(twin, 1).erase(i, 1).push_back(label);
      return TakeDiagonals();
    }
  }
};

std::string BroadcastLabels(int64_t count) {
  if (count < 0 || count >= kLastBroadcastLabel) Refuse("its equation does not fit its operands");
  std::string labels;
  while (count-- > 0) labels.push_back(static_cast<char>(kLastBroadcastLabel - count));
  return labels;
}

// `needed` are the labels of later operands and of the result.
Labelled Contract(Labelled a, Labelled b, std::string_view needed) {
  const auto is_needed = [&](char label) { return needed.find(label) != needed.npos; };
  for (const char label : std::string(a.labels)) {
    if (is_needed(label) || !b.Has(label)) continue;
    // A matrix product does not broadcast the axis that it sums over.
    if (a.x.dim(a.AxisOf(label)) != 1 && b.x.dim(b.AxisOf(label)) != 1) {
      a.BroadcastTo(b, label);
      b.BroadcastTo(a, label);
    } else {
      a.SumOut(label);
      b.SumOut(label);
    }
  }
  std::string batch;
  std::string rows;
  std::string summed;
  std::string columns;
  for (const char label : a.labels)
    (!b.Has(label) ? rows : is_needed(label) ? batch : summed) += label;
  std::ranges::copy_if(b.labels, std::back_inserter(columns),
                       [&](char label) { return !a.Has(label); });
  const auto matrices = [&](const Labelled& t, const std::string& first,
                            const std::string& second) {
    const Expr ordered = t.InOrder(batch + first + second);
    if (first.size() == 1 && second.size() == 1) return ordered;
    return ordered.Reshape(
        {t.SizesOf(batch), t.SizesOf(first).Product(), t.SizesOf(second).Product()});
  };
  Expr y = matrices(a, rows, summed).Op(kMatMul, {matrices(b, summed, columns)});
  if (rows.size() != 1 || columns.size() != 1) {
    y = y.Reshape({y.Sizes(0, -2), a.SizesOf(rows), b.SizesOf(columns)});
  }
  return {y, batch + rows + columns};
}

Exprs EinsumParts(Change& c) {
  const std::string equation = absl::StrReplaceAll(c.StringOr("equation", ""), {{" ", ""}});
  const std::vector<std::string> sides = absl::StrSplit(equation, "->");
  const std::vector<std::string> terms = absl::StrSplit(sides[0], ',');
  if (terms.size() != c.node().num_inputs()) Refuse("its equation does not fit its operands");
  std::vector<Labelled> operands;
  std::string broadcast;
  std::string letters;
  for (const std::string& term : terms) {
    const Expr x = c[operands.size()];
    const std::string own = absl::StrReplaceAll(term, {{"...", ""}});
    const std::string rest = own == term ? "" : BroadcastLabels(x.rank() - std::ssize(own));
    if (rest.size() > broadcast.size()) broadcast = rest;
    letters += own;
    operands.push_back({x.WithRank(std::ssize(own) + std::ssize(rest)),
                        absl::StrReplaceAll(term, {{"...", rest}})});
    operands.back().TakeDiagonals();
  }
  std::string result = broadcast;
  if (sides.size() > 1) {
    result = absl::StrReplaceAll(sides[1], {{"...", broadcast}});
  } else {
    std::ranges::sort(letters);
    std::ranges::copy_if(letters, std::back_inserter(result),
                         [&](char label) { return std::ranges::count(letters, label) == 1; });
  }

  Labelled product;
  for (size_t i = 0; i < operands.size(); ++i) {
    std::string needed = result;
    for (size_t later = i + 1; later < operands.size(); ++later) needed += operands[later].labels;
    for (const char label : std::string(operands[i].labels)) {
      if (needed.find(label) == needed.npos && !product.Has(label)) operands[i].SumOut(label);
    }
    product = i == 0 ? operands[i] : Contract(product, operands[i], needed);
  }
  if (!std::ranges::is_permutation(product.labels, result))
    Refuse("its equation does not fit its operands");
  return {product.InOrder(result)};
}

}  // namespace

void AddEinsumRules(RuleSet& rules) { AddRule(rules, "einsum-parts", EinsumParts); }

}  // namespace tenon::onnx::opsets

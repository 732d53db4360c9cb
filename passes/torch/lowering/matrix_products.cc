#include <absl/strings/ascii.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <map>

#include "passes/torch/lowering/lowering.h"

namespace tenon::torch {

using namespace onnx;
using enum ElementType;

namespace {

// beta * self + alpha * (a @ b). With beta = 0, PyTorch does not read self.
Expr AddProduct(Call& c) {
  Require(!c.Has("out_dtype"), "out_dtype is not supported");
  const double beta = c.Float("beta");
  const double alpha = c.Float("alpha");
  // With nothing to sum, ONNX Runtime's Gemm forgets beta.
  if (c.name() == "addmm" && c["mat1"].is_float() && (beta == 1 || !c["mat1"].may_be_empty(-1))) {
    return c["mat1"].Op(kGemm, {c["mat2"], beta != 0 ? c["self"] : Expr()},
                        {{"alpha", alpha}, {"beta", beta}});
  }
  if (alpha != 1 || (beta != 0 && beta != 1)) c.ComputeInFloat32();
  Expr product = MatrixProduct(c["mat1|batch1|mat"], c["mat2|batch2|vec"]);
  if (c.name() == "addbmm") product = product.Reduce(kReduceSum, {0}, false);
  return beta != 0 ? product * alpha + c["self"] * beta : product * alpha;
}

// An equation with its result written out, and a label for each axis that an ellipsis stood for.
class Equation {
 public:
  Equation(std::string_view text, const Exprs& operands) {
    const std::string terse = absl::StrReplaceAll(text, {{" ", ""}, {"...", "*"}});
    const size_t arrow = terse.find("->");
    terms_ = absl::StrSplit(terse.substr(0, arrow), ',');
    Require(terms_.size() == operands.size(), "its equation does not fit its operands");
    result_ = arrow == std::string::npos ? ImplicitResult() : terse.substr(arrow + 2);
    const auto is_label = [](char c) { return absl::ascii_isalpha(c) || c == '*'; };
    Require(std::ranges::all_of(absl::StrJoin(terms_, "") + result_, is_label),
            "its equation has labels that are no letters");
    // ONNX's ellipses neither broadcast across ranks nor sum.
    const bool keeps_ellipsis = result_.find('*') != std::string::npos;
    if (!keeps_ellipsis || std::ranges::all_of(operands, &Expr::has_rank)) NameEllipses(operands);
  }

  // An axis of size 1 broadcasts against its namesakes in PyTorch, and not in ONNX.
  void DropBroadcastAxes(Exprs& operands) {
    std::map<char, bool> is_wider;
    for (size_t i = 0; i < terms_.size(); ++i) {
      if (!operands[i].has_rank() || operands[i].rank() != std::ssize(terms_[i])) return;
      for (int64_t axis = 0; axis < operands[i].rank(); ++axis) {
        is_wider[terms_[i][axis]] |= operands[i].dim(axis) != 1;
      }
    }
    for (size_t i = 0; i < terms_.size(); ++i) {
      for (int64_t axis = operands[i].rank(); axis-- > 0;) {
        if (operands[i].dim(axis) != 1 || !is_wider[terms_[i][axis]]) continue;
        operands[i] = operands[i].Squeeze({axis});
        terms_[i].erase(axis, 1);
      }
    }
  }

  // Nothing unless each axis has a label.
  std::optional<Exprs> ResultSizes(const Exprs& operands) const {
    if (!std::ranges::all_of(operands, &Expr::has_rank)) return std::nullopt;
    Exprs sizes;
    for (const char label : result_) {
      const auto term = std::ranges::find_if(
          terms_, [&](const std::string& each) { return each.find(label) != std::string::npos; });
      if (term == terms_.end()) return std::nullopt;
      sizes.push_back(
          operands[term - terms_.begin()].Size(static_cast<int64_t>(term->find(label))));
    }
    return sizes;
  }

  // In lower case, which is all that ONNX promises.
  std::string ForOnnx() const {
    std::string labels;
    std::string text;
    for (const char c : absl::StrCat(absl::StrJoin(terms_, ","), ">", result_)) {
      if (c == ',' || c == '>' || c == '*') {
        text += c == ',' ? "," : c == '>' ? "->" : "...";
        continue;
      }
      if (labels.find(c) == std::string::npos) labels += c;
      text += static_cast<char>('a' + labels.find(c));
    }
    Require(labels.size() <= 26, "ONNX has labels for only 26 axes");
    return text;
  }

 private:
  // The ellipsis, and then the labels that occur once, with upper case before lower.
  std::string ImplicitResult() const {
    const std::string all = absl::StrJoin(terms_, "");
    std::string once = all;
    std::erase_if(once, [&](char c) { return c == '*' || std::ranges::count(all, c) > 1; });
    std::ranges::sort(once);
    return all.find('*') != std::string::npos ? "*" + once : once;
  }

  // The new labels are control characters, aligned at the last axis.
  void NameEllipses(const Exprs& operands) {
    const auto name = [](std::string& term, int64_t count) {
      Require(count >= 0 && count <= 26, "its equation does not fit its operands");
      std::string labels;
      for (int64_t i = count; i > 0; --i) labels += static_cast<char>(i);
      term = absl::StrReplaceAll(term, {{"*", labels}});
    };
    int64_t most = 0;
    for (size_t i = 0; i < terms_.size(); ++i) {
      if (terms_[i].find('*') == std::string::npos) continue;
      const int64_t count = operands[i].rank() + 1 - std::ssize(terms_[i]);
      name(terms_[i], count);
      most = std::max(most, count);
    }
    name(result_, most);
  }

  // An ellipsis is a '*'.
  std::vector<std::string> terms_;
  std::string result_;
};

Expr Einsum(std::string_view text, Exprs operands) {
  ElementType type = kUnknown;
  for (const Expr& operand : operands) type = PromoteTypes(type, operand.element());
  Require(type != kBool, "ONNX cannot sum products of bools");
  for (Expr& operand : operands) operand = operand.Cast(type);
  Equation equation(text, operands);
  equation.DropBroadcastAxes(operands);
  // ONNX Runtime divides by such a size.
  if (const auto sizes = std::ranges::any_of(operands, &Expr::is_empty)
                             ? equation.ResultSizes(operands)
                             : std::nullopt) {
    const Expr zero = operands[0].Like(0);
    return sizes->empty() ? zero : zero.Fill(Concat(*sizes));
  }
  return Emit(operands[0].builder(), kEinsum, operands, {{"equation", equation.ForOnnx()}}, 1)[0];
}

// Sums products along each pair of axes. The other axes of `a` come before those of `b`.
Expr TensorDot(const Expr& a, const Expr& b, const Shape& of_a, const Shape& of_b) {
  constexpr std::string_view kLabels = "abcdefghijklmnopqrstuvwxyz";
  Require(a.rank() + b.rank() <= std::ssize(kLabels), "ONNX has labels for only 26 axes");
  Require(of_a.size() == of_b.size() && (of_a.empty() || (a.rank() > 0 && b.rank() > 0)),
          "its axes do not fit its operands");
  std::string right(kLabels.substr(a.rank(), b.rank()));
  for (size_t i = 0; i < of_a.size(); ++i) right[b.Axis(of_b[i])] = kLabels[a.Axis(of_a[i])];
  return Einsum(absl::StrCat(std::string(kLabels.substr(0, a.rank())), ",", right), {a, b});
}

// With no axis given, it is the first of size 3.
Expr CrossProduct(Call& c) {
  int64_t axis = c.Int("dim", 0);
  while (!c.Has("dim") && c["self"].static_size(axis) != 3) ++axis;
  const auto next = [&](Arg arg) { return c[arg].Gather(axis, c[arg].Ints({1, 2, 0})); };
  const auto last = [&](Arg arg) { return c[arg].Gather(axis, c[arg].Ints({2, 0, 1})); };
  return next("self") * last("other") - last("self") * next("other");
}

// The axes of the two operands alternate, and each pair then becomes one.
Expr Kronecker(Call& c) {
  const ElementType type = c.Promoted({"self", "other"});
  const int64_t rank = std::max(c["self"].rank(), c["other"].rank());
  const auto spaced = [&](Arg arg, int64_t first) {
    Shape added;
    for (int64_t i = 0; i < rank; ++i) added.push_back(2 * i + first);
    return c.As(arg, type).Unsqueeze(Sequential(rank - c[arg].rank())).Unsqueeze(added);
  };
  const Expr product = spaced("self", 1).Op(type == kBool ? kAnd : kMul, {spaced("other", 0)});
  Exprs sizes;
  for (int64_t i = 0; i < rank; ++i) sizes.push_back(product.Count({2 * i, 2 * i + 1}));
  return product.Reshape(sizes);
}

}  // namespace

// ONNX Runtime fails on an empty matrix times a vector, or leaves the result unwritten.
Expr MatrixProduct(const Expr& a, const Expr& b) {
  if (!b.has_rank() || b.rank() != 1 || !a.may_be_empty()) return a.Op(kMatMul, {b});
  return a.Op(kMatMul, {b.Unsqueeze({1})}).Squeeze({-1});
}

Expr Linear(const Expr& x, const Expr& weight, const Expr& bias) {
  if (x.has_rank() && x.rank() == 2 && weight.has_rank() && weight.rank() == 2 && x.is_float()) {
    return x.Op(kGemm, {weight, bias}, {{"transB", 1}});
  }
  const Expr product = MatrixProduct(x, weight.Op(kTranspose));
  return bias ? product + bias : product;
}

void AddMatrixProducts(Lowerings& table) {
  table.Add("linear", [](Call& c) { return Linear(c["input"], c["weight"], c.Optional("bias")); });
  table.Add("matmul mm bmm mv dot vdot", [](Call& c) {
    Require(!c.Has("out_dtype"), "out_dtype is not supported");
    return MatrixProduct(c["self"], c["other|mat2|vec|tensor"]);
  });
  table.Add("addmm baddbmm addbmm addmv", AddProduct);
  table.AddInFloat32("addr", [](Call& c) {
    const ElementType type = c.Promoted({"self", "vec1", "vec2"});
    Require(type != kBool, "ONNX cannot sum products of bools");
    const Expr product = c.As("vec1", type).Trailing(1) * c.As("alpha", type) * c.As("vec2", type);
    return c.Float("beta") != 0 ? c.As("self", type) * c.As("beta", type) + product : product;
  });
  table.Add("linalg_multi_dot", [](Call& c) {
    Expr product;
    for (const Expr& factor : c.Items("tensors"))
      product = product ? MatrixProduct(product, factor) : factor;
    return product;
  });
  table.AddInFloat32("linalg_vecdot", [](Call& c) {
    return (c["x"] * c["y"]).Reduce(kReduceSum, {c.Int("dim")}, false);
  });
  table.Add("kron", Kronecker);
  table.Add("outer", [](Call& c) {
    const ElementType type = c.Promoted({"self", "vec2"});
    return c.As("self", type).Unsqueeze({1}).Op(type == kBool ? kAnd : kMul, {c.As("vec2", type)});
  });
  table.Add("einsum", [](Call& c) { return Einsum(c.String("equation"), c.Items("tensors")); });
  table.Add("tensordot", [](Call& c) {
    return TensorDot(c["self"], c["other"], c.Ints("dims_self"), c.Ints("dims_other"));
  });
  table.Add("inner", [](Call& c) {
    const Shape last = c["self"].is_scalar() || c["other"].is_scalar() ? Shape() : Shape{-1};
    return TensorDot(c["self"], c["other"], last, last);
  });
  table.Add("bilinear", [](Call& c) {
    const Expr product = Einsum("...i,oij,...j->...o", {c["input1"], c["weight"], c["input2"]});
    return c.Has("bias") ? product + c["bias"] : product;
  });
  table.Add("cross linalg_cross", CrossProduct);
}

}  // namespace tenon::torch

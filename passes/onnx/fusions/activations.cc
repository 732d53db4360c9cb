// Activations that exporters spell out, as the one operator that the opset has for them.
//
// Log(1 + Exp(x)) and Log(Softmax(x)) stay: they reach infinity where Softplus and LogSoftmax do
// not.

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "passes/onnx/rules/rule_support.h"

namespace tenon::onnx::rules {
namespace {

bool CanUse(const Match& m, const OpName& op) {
  const ElementType type = ElementOf(m.root().output());
  // ONNX Runtime's float16 Softplus overflows as Log(1 + Exp(x)) does.
  if (op == kSoftplus && type != ElementType::kFloat32) return false;
  // It has a Swish only at the opset that brought it.
  if (op == kSwish && OpsetOf(m.root()) != 24) return false;
  return RunsAsFloat32(type) && HasOperator(m.graph(), op);
}

// slope * core + offset
struct Line {
  Value* core;
  double slope = 1;
  double offset = 0;
};

// coefficient * factors[0] * factors[1]...
struct Product {
  double coefficient = 1;
  std::vector<Value*> factors;
};

// The coefficients of 1, x, x^2 and x^3.
using Cubic = std::array<double, 4>;

// Reads arithmetic with scalar constants, however it is bracketed. It takes only positive constants
// of moderate size, so that nothing in a formula cancels or overflows early.
class Formula {
 public:
  explicit Formula(const Match& m) : type_(ElementOf(m.root().output())) {}

  bool Near(double value, double wanted) const { return IsNear(value, wanted, type_); }
  // Whether the constants that were read leave the shape of `value` as it is.
  bool Fits(const Value& value) const { return constant_rank_ <= RankOf(value).value_or(0); }

  Product ProductAt(const Node& root) {
    constexpr size_t kMostTerms = 8;
    Product product;
    std::vector<Value*> terms = {&root.output()};
    for (size_t i = 0; i < terms.size(); ++i) {
      const Node* node = terms[i]->producer();
      const bool opens =
          node != nullptr && terms.size() < kMostTerms && (i == 0 || terms[i]->has_one_use());
      if (const auto number = Constant(*terms[i])) {
        product.coefficient *= *number;
      } else if (opens && node->Is(kMul)) {
        terms.insert(terms.end(), {&node->input(0), &node->input(1)});
      } else if (opens && node->Is(kDiv) && Constant(node->input(1))) {
        product.coefficient /= *Constant(node->input(1));
        terms.push_back(&node->input(0));
      } else {
        product.factors.push_back(terms[i]);
      }
    }
    return product;
  }

  // Looks through up to three steps that nothing else uses.
  Line LineOf(Value& value) {
    Line line{&value};
    for (int step = 0; step < 3 && line.core->has_one_use(); ++step) {
      const Node* node = line.core->producer();
      if (node == nullptr || !IsAnyOf(*node, {kAdd, kMul, kDiv})) break;
      const size_t side = node->Is(kDiv) || Constant(node->input(1)) ? 1 : 0;
      const auto number = Constant(node->input(side));
      if (!number) break;
      if (node->Is(kAdd)) {
        line.offset += line.slope * *number;
      } else {
        line.slope *= node->Is(kMul) ? *number : 1 / *number;
      }
      line.core = &node->input(1 - side);
    }
    return line;
  }

  // Whether `value` is the polynomial `wanted` in `variable`.
  bool IsCubic(const Value& value, const Value& variable, const Cubic& wanted) {
    constexpr int kDepth = 6;
    const auto cubic = CubicOf(value, variable, kDepth);
    return cubic &&
           std::ranges::equal(*cubic, wanted, [&](double a, double b) { return Near(a, b); });
  }

 private:
  std::optional<double> Constant(const Value& value) {
    const auto number = ScalarOf(value);
    if (!number || *number < 0x1p-6 || *number > 0x1p6) return std::nullopt;
    constant_rank_ = std::max(constant_rank_, value.type().rank());
    return number;
  }

  std::optional<Cubic> CubicOf(const Value& value, const Value& variable, int depth) {
    if (&value == &variable) return Cubic{0, 1};
    if (const auto number = Constant(value)) return Cubic{*number};
    const Node* node = value.producer();
    if (depth == 0 || node == nullptr || !IsAnyOf(*node, {kAdd, kMul, kDiv, kPow}))
      return std::nullopt;
    const auto left = CubicOf(node->input(0), variable, depth - 1);
    const auto right = left ? CubicOf(node->input(1), variable, depth - 1) : std::nullopt;
    if (!right) return std::nullopt;
    if (node->Is(kMul)) return Times(*left, *right);
    if (node->Is(kAdd)) {
      Cubic sum;
      std::ranges::transform(*left, *right, sum.begin(), std::plus());
      return sum;
    }
    const auto number = Constant(node->input(1));
    if (number && node->Is(kDiv)) return Times(*left, {1 / *number});
    const auto square = Times(*left, *left);
    if (number == 2.0) return square;
    return number == 3.0 && square ? Times(*square, *left) : std::nullopt;
  }

  static std::optional<Cubic> Times(const Cubic& a, const Cubic& b) {
    Cubic product{};
    for (size_t i = 0; i < a.size(); ++i) {
      for (size_t j = 0; j < b.size(); ++j) {
        if (a[i] * b[j] == 0) continue;
        if (i + j >= product.size()) return std::nullopt;
        product[i + j] += a[i] * b[j];
      }
    }
    return product;
  }

  ElementType type_;
  int64_t constant_rank_ = 0;
};

// Adds a rule for products `x * (slope * gate + offset)`; `fuse` gets x, the gate's node and line.
using FuseGated = Value* (*)(Match&, Formula&, Value&, const Node&, const Line&);
void AddGated(RuleSet& rules, std::string name, FuseGated fuse, Caller at = Caller::current()) {
  const auto rewrite = [fuse](Match& m) -> Replacement {
    if (!RunsAsFloat32(ElementOf(m.root().output()))) return nullptr;
    Formula formula(m);
    const Product product = formula.ProductAt(m.root());
    if (product.factors.size() != 2) return nullptr;
    for (size_t i = 0; i < 2; ++i) {
      Value& input = *product.factors[i];
      Line line = formula.LineOf(*product.factors[1 - i]);
      const Node* gate = line.core->producer();
      if (gate == nullptr || gate->has_attribute_reference() || !line.core->has_one_use()) continue;
      line.slope *= product.coefficient;
      line.offset *= product.coefficient;
      if (Value* fused = fuse(m, formula, input, *gate, line)) {
        return formula.Fits(input) ? fused : nullptr;
      }
    }
    return nullptr;
  };
  rules.Add(std::move(name), AnyOpOf({kMul, kDiv}), rewrite, at).Inexact();
}

Value* Gelu(Match& m, Formula& formula, Value& input, const Node& gate, const Line& line) {
  // Only equal ones cancel, and so give 0 for a large negative operand.
  if (!formula.Near(line.slope, 0.5) || line.offset != line.slope || !CanUse(m, kGelu))
    return nullptr;
  if (gate.Is(kErf) && formula.IsCubic(gate.input(), input, {0, 1 / std::numbers::sqrt2})) {
    return m.Emit(kGelu, {input});
  }
  constexpr double kScale = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  if (gate.Is(kTanh) && formula.IsCubic(gate.input(), input, {0, kScale, 0, kScale * 0.044715})) {
    return m.Emit(kGelu, {input}, {{"approximate", "tanh"}});
  }
  return nullptr;
}

// The line that a HardSigmoid would clip to [0, 1], if `scale` times the node's output is one.
std::optional<Line> HardSigmoidLine(Formula& formula, const Node& node, double scale) {
  if (node.Is(kHardSigmoid) && scale == 1) {
    return Line{&node.input(), node.FloatOr("alpha", 0.2), node.FloatOr("beta", 0.5)};
  }
  const auto clamp = ClampOf(node);
  if (!clamp || clamp->low != 0 || !formula.Near(clamp->high * scale, 1)) return std::nullopt;
  const Line line = formula.LineOf(*clamp->operand);
  return Line{line.core, line.slope / clamp->high, line.offset / clamp->high};
}

Operand EmitHardSigmoid(Match& m, const Line& line) {
  return m.Emit(
      kHardSigmoid, {line.core},
      {{"alpha", static_cast<float>(line.slope)}, {"beta", static_cast<float>(line.offset)}});
}

Value* HardSwish(Match& m, Formula& formula, Value& input, const Node& gate, const Line& line) {
  const auto ramp = HardSigmoidLine(formula, gate, line.slope);
  if (!ramp || line.offset != 0 || ramp->core != &input) return nullptr;
  if (formula.Near(ramp->slope, 1.0 / 6) && formula.Near(ramp->offset, 0.5) &&
      CanUse(m, kHardSwish)) {
    return m.Emit(kHardSwish, {input});
  }
  if (gate.Is(kHardSigmoid) || line.slope == 1) return nullptr;
  return m.Emit(kMul, {input, EmitHardSigmoid(m, *ramp)});
}

Replacement HardSigmoid(Match& m) {
  if (!RunsAsFloat32(ElementOf(m.root().output()))) return nullptr;
  Formula formula(m);
  const Product product = formula.ProductAt(m.root());
  const Node* clip = product.factors.size() == 1 ? product.factors[0]->producer() : nullptr;
  if (clip == nullptr || !clip->Is(kClip)) return nullptr;
  if (clip != &m.root() && !clip->output().has_one_use()) return nullptr;
  const auto ramp = HardSigmoidLine(formula, *clip, product.coefficient);
  if (!ramp || ramp->core == &m.root().input() || !formula.Fits(*ramp->core)) return nullptr;
  return EmitHardSigmoid(m, *ramp);
}

Value* Mish(Match& m, Formula& /*formula*/, Value& input, const Node& gate, const Line& line) {
  const Node* softplus = gate.Is(kTanh) ? SoleProducer(gate.input(), kSoftplus) : nullptr;
  if (softplus == nullptr || &softplus->input() != &input) return nullptr;
  return line.slope == 1 && line.offset == 0 && CanUse(m, kMish) ? m.Emit(kMish, {input}) : nullptr;
}

Value* Swish(Match& m, Formula& formula, Value& input, const Node& gate, const Line& line) {
  if (!gate.Is(kSigmoid) || line.slope != 1 || line.offset != 0 || !CanUse(m, kSwish))
    return nullptr;
  const Line scaled = formula.LineOf(gate.input());
  if (scaled.core != &input || scaled.offset != 0) return nullptr;
  return m.Emit(kSwish, {input}, {{"alpha", static_cast<float>(scaled.slope)}});
}

constexpr Var zero{"zero"}, one{"one"}, another_one{"another_one"}, peak{"peak"}, sum{"sum"};

// `op` on x, unless one of the pattern's constants gives the result a higher rank.
Replacement Fuse(Match& m, const OpName& op, Attributes attributes = {}) {
  for (const Var constant : {c, zero, one, another_one}) {
    if (m[constant] != nullptr && !BroadcastsInto(*m[constant], *m[x])) return nullptr;
  }
  return CanUse(m, op) ? m.Emit(op, {m[x]}, attributes) : nullptr;
}

// `op` on x with the constant c as its `alpha`, which must lie in (0, most].
Replacement FuseWithAlpha(Match& m, const OpName& op, double most) {
  const double alpha = ScalarOf(*m[c]).value_or(0);
  return alpha > 0 && alpha <= most ? Fuse(m, op, {{"alpha", alpha}}) : nullptr;
}

// x where it is positive, and `otherwise` elsewhere.
Pattern PositiveOr(const Pattern& otherwise) {
  const Pattern limit = Number(zero, 0);
  return AnyOf(
      {Op(kWhere, AnyOf({Op(kGreater, x, limit), Op(kGreaterOrEqual, x, limit)}), x, otherwise),
       Op(kWhere, AnyOf({Op(kLess, x, limit), Op(kLessOrEqual, x, limit)}), otherwise, x)});
}

void AddRectifiers(RuleSet& rules) {
  constexpr double kAnySlope = 1e6;
  // Where(x > 0, x, c * x), or Max(x, c * x) with c <= 1 -> LeakyRelu(x)
  const Pattern scaled = Op(kMul, x, Const(c));
  rules.Add("leaky-relu", PositiveOr(scaled),
            [](Match& m) { return FuseWithAlpha(m, kLeakyRelu, kAnySlope); });
  rules.Add("leaky-relu", AnyOf({Op(kMax, x, scaled), Op(kMax, scaled, x)}),
            [](Match& m) { return FuseWithAlpha(m, kLeakyRelu, 1); });
  // Where(x > 0, x, c * (Exp(x) - 1)) -> Elu(x)
  const Pattern curve = Op(kSub, Op(kExp, x).OneUse(), Number(one, 1));
  rules
      .Add("elu", PositiveOr(AnyOf({curve, Op(kMul, curve, Const(c))})),
           [](Match& m) {
             return m[c] == nullptr ? Fuse(m, kElu) : FuseWithAlpha(m, kElu, kAnySlope);
           })
      .Inexact();
}

Pattern OnePlus(const Pattern& term) { return Op(kAdd, term.OneUse(), Number(one, 1)).OneUse(); }

void AddSmoothCurves(RuleSet& rules) {
  // x / (1 + Abs(x)) -> Softsign(x)
  rules
      .Add("softsign", Op(kDiv, x, OnePlus(Op(kAbs, x))),
           [](Match& m) { return Fuse(m, kSoftsign); })
      .Inexact(Deviation::kLastBits);
  // Where(x > 20, x, Softplus(x)) -> Softplus(x): from 16 on, the two round to the same float32
  rules
      .Add("softplus-threshold",
           Op(kWhere, Op(kGreater, x, Const(c)), x, Op(kSoftplus, x).OneUse()),
           [](Match& m) { return ScalarOf(*m[c]) >= 16.0 ? Fuse(m, kSoftplus) : nullptr; })
      .Inexact(Deviation::kLastBits);
}

// Softmax or LogSoftmax on x, if the nodes `peak` and `sum` reduce the same one axis.
Replacement FuseSoftmax(Match& m, const OpName& op) {
  const auto axes = ReducedAxes(m.node(peak));
  if (!axes || axes->size() != 1 || axes != ReducedAxes(m.node(sum))) return nullptr;
  if (!KeepsDims(m.node(peak)) || !KeepsDims(m.node(sum))) return nullptr;
  // Before opset 13 they work on all axes from `axis` on.
  if (OpsetOf(m.root()) < 13 && axes->front() != m[x]->type().rank() - 1) return nullptr;
  // ONNX Runtime's float64 kernels lose NaNs.
  return CanUse(m, op) ? m.Emit(op, {m[x]}, {{"axis", axes->front()}}) : nullptr;
}

void AddSoftmax(RuleSet& rules) {
  const Pattern shifted = Op(kSub, x, Op(kReduceMax, x, Rest()).As(peak));
  // e = Exp(x - ReduceMax(x)); e / ReduceSum(e) -> Softmax(x)
  rules
      .Add("softmax", Op(kDiv, Op(kExp, shifted).As(y), Op(kReduceSum, y, Rest()).As(sum).OneUse()),
           [](Match& m) { return FuseSoftmax(m, kSoftmax); })
      .Inexact();
  // d = x - ReduceMax(x); d - Log(ReduceSum(Exp(d))) -> LogSoftmax(x)
  const Pattern total = Op(kReduceSum, Op(kExp, y).OneUse(), Rest()).As(sum);
  rules
      .Add("log-softmax", Op(kSub, shifted.As(y), Op(kLog, total).OneUse()),
           [](Match& m) { return FuseSoftmax(m, kLogSoftmax); })
      .Inexact();
}

}  // namespace

void AddActivations(RuleSet& rules) {
  // 0.5 * x * (1 + Erf(x / sqrt(2))) -> Gelu(x)
  // 0.5 * x * (1 + Tanh(sqrt(2 / pi) * (x + 0.044715 * x^3))) -> Gelu(x, approximate="tanh")
  AddGated(rules, "gelu", Gelu);
  // x * Clip(x + 3, 0, 6) / 6 -> HardSwish(x), or x * HardSigmoid(x) before opset 14
  AddGated(rules, "hard-swish", HardSwish);
  // Clip(a * x + b, 0, h) / h -> HardSigmoid(x)
  rules.Add("hard-sigmoid", AnyOpOf({kMul, kDiv, kClip}), HardSigmoid).Inexact();
  // x * Tanh(Softplus(x)) -> Mish(x)
  AddGated(rules, "mish", Mish);
  AddRectifiers(rules);
  AddSmoothCurves(rules);
  AddSoftmax(rules);
}

void AddCompositeActivations(RuleSet& rules) {
  // 1 / (1 + Exp(-x)) -> Sigmoid(x). ONNX Runtime's Sigmoid is 0 where the formula is still 1e-8.
  const Pattern divisor = OnePlus(Op(kExp, Op(kNeg, x)));
  rules
      .Add("sigmoid", AnyOf({Op(kReciprocal, divisor), Op(kDiv, Number(another_one, 1), divisor)}),
           [](Match& m) { return Fuse(m, kSigmoid); })
      .Inexact();
  // x * Sigmoid(a * x) -> Swish(x)
  AddGated(rules, "swish", Swish);
  // Relu(x) + Log(1 + Exp(-Abs(x))) -> Softplus(x)
  const Pattern positive =
      AnyOf({Op(kRelu, x), Op(kMax, x, Number(zero, 0)), Op(kMax, Number(zero, 0), x)});
  rules
      .Add("softplus",
           Op(kAdd, positive, Op(kLog, OnePlus(Op(kExp, Op(kNeg, Op(kAbs, x))))).OneUse()),
           [](Match& m) { return Fuse(m, kSoftplus); })
      .Inexact();
  // Tanh(Log(1 + Exp(x))) -> Tanh(Softplus(x)), which is 1 long before the Exp overflows
  rules
      .Add("softplus", Op(kTanh, Op(kLog, OnePlus(Op(kExp, x))).OneUse()),
           [](Match& m) -> Replacement {
             const Replacement softplus = Fuse(m, kSoftplus);
             return softplus.declines() ? nullptr : m.Emit(kTanh, softplus.values());
           })
      .Inexact();
}

}  // namespace tenon::onnx::rules

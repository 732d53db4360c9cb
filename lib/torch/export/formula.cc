#include "lib/torch/export/formula.h"

#include <absl/strings/numbers.h>

#include <cmath>

#include "lib/core/support/limits.h"
#include "lib/core/support/scanner.h"
#include "tenon/ir/context.h"
#include "tenon/torch/dialect.h"

namespace tenon::torch::exported {
namespace {

using Op = Formula::Op;

constexpr int kMaxFormulaTerms = 1000;

struct FormulaFunction {
  std::string_view name;
  Op op;
};

// Without their modules: `math.floor` is "floor".
// clang-format off
constexpr FormulaFunction kFormulaFunctions[] = {
    {"ToFloat", Op::kToFloat}, {"float", Op::kToFloat}, {"sym_float", Op::kToFloat},
    {"FloorToInt", Op::kFloor}, {"floor", Op::kFloor},
    {"CeilToInt", Op::kCeil}, {"ceiling", Op::kCeil}, {"ceil", Op::kCeil},
    {"TruncToInt", Op::kTrunc}, {"trunc", Op::kTrunc}, {"int", Op::kTrunc}, {"sym_int", Op::kTrunc},
    {"RoundToInt", Op::kRound}, {"round", Op::kRound}, {"Abs", Op::kAbs}, {"abs", Op::kAbs},
    {"OpaqueUnaryFn_sqrt", Op::kSqrt}, {"sqrt", Op::kSqrt}, {"_sym_sqrt", Op::kSqrt},
    {"Add", Op::kAdd}, {"Mul", Op::kMul},
    {"IntTrueDiv", Op::kDiv}, {"FloatTrueDiv", Op::kDiv}, {"Rational", Op::kDiv},
    {"FloorDiv", Op::kFloorDiv}, {"CleanDiv", Op::kFloorDiv},
    {"Mod", Op::kMod}, {"PythonMod", Op::kMod},
    {"Pow", Op::kPow}, {"PowByNatural", Op::kPow}, {"FloatPow", Op::kPow},
    {"Min", Op::kMin}, {"min", Op::kMin}, {"sym_min", Op::kMin},
    {"Max", Op::kMax}, {"max", Op::kMax}, {"sym_max", Op::kMax}};

struct InfixOperator {
  std::string_view token;
  int level;
  Op op;
  bool swaps = false;
};

constexpr int kLevelOfNot = 3;
constexpr int kLevelOfPower = 6;
// A token comes before those that it starts with.
constexpr InfixOperator kInfixOperators[] = {
    {"or", 1, Op::kOr}, {"and", 2, Op::kAnd},
    {"==", 3, Op::kEqual}, {"!=", 3, Op::kUnequal}, {"<=", 3, Op::kLessEqual},
    {">=", 3, Op::kLessEqual, true}, {"<", 3, Op::kLess}, {">", 3, Op::kLess, true},
    {"+", 4, Op::kAdd}, {"-", 4, Op::kSub}, {"**", kLevelOfPower, Op::kPow},
    {"*", 5, Op::kMul}, {"//", 5, Op::kFloorDiv}, {"/", 5, Op::kDiv}, {"%", 5, Op::kMod}};

// In the order of Formula::Op, from kToFloat on.
constexpr std::string_view kFormulaOperators[] = {
    "aten::Float", "aten::floor", "aten::ceil", "aten::Int", "aten::round", "prim::abs",
    "aten::sqrt", "aten::__not__",
    "aten::add", "aten::sub", "aten::mul", "aten::div", "aten::floordiv", "aten::remainder",
    "aten::pow", "prim::min", "prim::max",
    "aten::eq", "aten::ne", "aten::lt", "aten::le", "aten::__and__", "aten::__or__"};
// clang-format on

class FormulaParser {
 public:
  FormulaParser(std::string_view text, NameResolver resolve)
      : in_(text, Spacing::kAnyWhitespace), resolve_(resolve) {}

  Formula ParseAll() {
    Formula formula = Parse(0);
    Expect(in_.at_end());
    return formula;
  }

 private:
  void Expect(bool holds) const {
    if (!holds) in_.Fail("no formula");
  }
  std::string_view Word() {
    return in_.TakeWhile([](char c) { return absl::ascii_isalnum(c) || c == '_'; });
  }
  std::string_view Quoted() {
    const char quote = in_.Peek();
    const size_t end = in_.rest().find(quote, 1);
    Expect((quote == '\'' || quote == '"') && end != std::string_view::npos);
    return in_.Take(end + 1).substr(1, end - 1);
  }

  // Takes the operators of at least that level.
  Formula Parse(int level) {
    Expect(++depth_ <= 2 * kMaxNestingDepth && ++terms_ <= kMaxFormulaTerms);
    Formula left = ParseOperand();
    while (true) {
      const auto* infix = std::ranges::find_if(kInfixOperators, [&](const InfixOperator& each) {
        return in_.rest().starts_with(each.token);
      });
      if (infix == std::end(kInfixOperators) || infix->level < level) break;
      in_.Consume(infix->token);
      Formula right = Parse(infix->op == Op::kPow ? infix->level : infix->level + 1);
      if (infix->swaps) std::swap(left, right);
      left = Formula::Of(infix->op, std::move(left), std::move(right));
    }
    --depth_;
    return left;
  }

  Formula ParseOperand() {
    if (in_.Consume("not ")) return Formula::Of(Op::kNot, Parse(kLevelOfNot));
    if (in_.Consume('-')) {
      Formula operand = Parse(kLevelOfPower);
      if (operand.op == Op::kInt && operand.integer >= 0) return Formula::Int(-operand.integer);
      return Formula::Of(Op::kSub, Formula::Int(0), std::move(operand));
    }
    if (in_.Consume('(')) return ParseUntilClosed();
    if (absl::ascii_isdigit(in_.Peek())) {
      char last = 0;
      return Number(in_.TakeWhile([&](char c) {
        const bool is_sign = std::exchange(last, c) == 'e' && (c == '-' || c == '+');
        return absl::ascii_isdigit(c) || c == '.' || c == 'e' || is_sign;
      }));
    }
    std::vector<std::string> path = {std::string(Word())};
    while (true) {
      if (in_.Consume('.')) {
        path.emplace_back(Word());
      } else if (in_.Consume('[')) {
        path.emplace_back(absl::ascii_isdigit(in_.Peek()) ? Word() : Quoted());
        Expect(in_.Consume(']'));
      } else if (!in_.Consume("()")) {
        return in_.Consume('(') ? ParseCall(path.back()) : Resolve(path);
      }
    }
  }

  Formula ParseUntilClosed() {
    Formula inner = Parse(0);
    Expect(in_.Consume(')'));
    return inner;
  }

  Formula ParseCall(std::string_view name) {
    if (name == "Integer" || name == "Identity") return ParseUntilClosed();
    if (name == "Symbol" || name == "Float") {
      const std::string text(Quoted());
      in_.TakeWhile([](char c) { return c != ')'; });
      Expect(in_.Consume(')'));
      return name == "Symbol" ? Resolve({&text, 1}) : Number(text);
    }
    const auto* function = std::ranges::find(kFormulaFunctions, name, &FormulaFunction::name);
    Expect(function != std::end(kFormulaFunctions));
    if (function->op < Op::kAdd) return Formula::Of(function->op, ParseUntilClosed());
    Formula result = Parse(0);
    while (in_.Consume(',')) result = Formula::Of(function->op, std::move(result), Parse(0));
    Expect(in_.Consume(')'));
    return result;
  }

  Formula Number(std::string_view text) const {
    if (int64_t integer = 0; absl::SimpleAtoi(text, &integer)) return Formula::Int(integer);
    Formula real{.op = Op::kFloat};
    Expect(absl::SimpleAtod(text, &real.real));
    return real;
  }

  Formula Resolve(std::span<const std::string> path) const {
    if (path.size() == 1 && (path[0] == "True" || path[0] == "False")) {
      return Formula::Of(Op::kNot, Formula::Int(path[0] == "True" ? 0 : 1));
    }
    std::optional<Formula> known = resolve_(path);
    if (!known) in_.Fail("unknown name");
    return *std::move(known);
  }

  Scanner in_;
  NameResolver resolve_;
  size_t depth_ = 0;
  int terms_ = 0;
};

}  // namespace

Formula Formula::Of(Op op, Formula operand) {
  Formula formula{.op = op};
  formula.operands.push_back(std::move(operand));
  return formula;
}

Formula Formula::Of(Op op, Formula left, Formula right) {
  Formula formula = Of(op, std::move(left));
  formula.operands.push_back(std::move(right));
  return formula;
}

Dim Formula::ToDim(absl::FunctionRef<Dim(size_t)> dim_of) const {
  constexpr int64_t kMaxExponent = 8;
  if (op == Op::kInt) return integer;
  if (op == Op::kSymbol) return dim_of(integer);
  if (op == Op::kFloat) {
    const bool is_whole = std::abs(real) < 0x1p31 && real == std::floor(real);
    return is_whole ? Dim(static_cast<int64_t>(real)) : Dim();
  }
  // These leave a whole number as it is, and any other has no Dim.
  const Dim a = operands[0].ToDim(dim_of);
  if (op <= Op::kRound) return a;
  if (op < Op::kAdd) return op == Op::kAbs ? Max(a, -a) : Dim();
  const Dim b = operands[1].ToDim(dim_of);
  if (op == Op::kAdd) return a + b;
  if (op == Op::kSub) return a - b;
  if (op == Op::kMul) return a * b;
  if (op == Op::kFloorDiv) return FloorDiv(a, b);
  if (op == Op::kMod) return Mod(a, b);
  if (op == Op::kMin) return Min(a, b);
  if (op == Op::kMax) return Max(a, b);
  if (op != Op::kPow || !b.is_number() || b.number() < 0 || b.number() > kMaxExponent) return {};
  Dim power = 1;
  for (int64_t i = 0; i < b.number(); ++i) power = power * a;
  return power;
}

Value& Formula::Build(Builder& builder, absl::FunctionRef<Value&(size_t)> value_of) const {
  if (op == Op::kSymbol) return value_of(integer);
  if (op == Op::kInt || op == Op::kFloat) {
    return *builder.Emit(kConstant, {}, {{"value", op == Op::kInt ? Attribute(integer) : real}});
  }
  std::vector<Value*> inputs;
  bool is_real = op == Op::kToFloat || op == Op::kDiv || op == Op::kSqrt || op == Op::kPow;
  for (const Formula& operand : operands) {
    inputs.push_back(&operand.Build(builder, value_of));
    is_real |= inputs.back()->type().kind() == TypeKind::kFloat;
  }
  const bool rounds = op == Op::kFloor || op == Op::kCeil || op == Op::kTrunc;
  const TypeKind kind = op == Op::kNot || op >= Op::kEqual ? TypeKind::kBool
                        : is_real && !rounds               ? TypeKind::kFloat
                                                           : TypeKind::kInt;
  const OpName name(kFormulaOperators[static_cast<int>(op) - static_cast<int>(Op::kToFloat)]);
  return builder.Create(name, inputs, {}, builder.context().SimpleType(kind)).output();
}

std::optional<Formula> ParseFormula(std::string_view text, NameResolver resolve) {
  try {
    return FormulaParser(text, resolve).ParseAll();
  } catch (const SyntaxError&) {
    return std::nullopt;
  }
}

}  // namespace tenon::torch::exported

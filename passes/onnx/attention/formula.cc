#include "passes/onnx/attention/formula.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <string>

#include "passes/onnx/attention/shaper.h"
#include "passes/onnx/bounds/magnitudes.h"

namespace tenon::onnx::rules {
namespace {

using Kind = ScoreStep::Kind;

// Bounds the search, which forks at each Add and Mul. Exporters write up to ten steps.
constexpr int kMostScoreNodes = 48;

// A batched product of matrices, with a letter for each axis as in an Einsum. All have one rank.
struct MatrixProduct {
  std::array<std::string, 2> operands;
  std::string result;
  char summed;
};

// Where each of `wanted` is in `letters`, if they are the same letters.
std::optional<Shape> OrderOfLetters(const std::string& letters, const std::string& wanted) {
  Shape order;
  for (const char letter : wanted) order.push_back(static_cast<int64_t>(letters.find(letter)));
  const bool is_order = std::ranges::is_permutation(order, AxesInOrder(std::ssize(letters)));
  return is_order ? std::optional(order) : std::nullopt;
}

std::optional<MatrixProduct> ProductOfEinsum(const Node& node, int64_t rank) {
  const std::string equation = absl::StrReplaceAll(node.StringOr("equation", ""), {{" ", ""}});
  std::vector<std::string> terms = absl::StrSplit(equation, absl::ByAnyChar(",>"));
  if (terms.size() != 3 || !terms[1].ends_with('-')) return std::nullopt;
  terms[1].pop_back();
  for (std::string& term : terms) {
    if (const size_t dots = term.find("..."); dots != std::string::npos) {
      std::string digits(std::max<int64_t>(rank + 3 - std::ssize(term), 0), '0');
      std::iota(digits.begin(), digits.end(), '0');
      term.replace(dots, 3, digits);
    }
    if (std::ssize(term) != rank) return std::nullopt;
  }
  if (RankOf(node.input(0)) != rank || RankOf(node.input(1)) != rank) return std::nullopt;
  const size_t left = terms[0].find_first_not_of(terms[2]);
  const size_t right = terms[1].find_first_not_of(terms[2]);
  // Unlike a MatMul, it may broadcast the axis that it sums.
  if (left == std::string::npos || right == std::string::npos ||
      terms[0][left] != terms[1][right] ||
      node.input(0).type().dim(left) != node.input(1).type().dim(right)) {
    return std::nullopt;
  }
  return MatrixProduct{{terms[0], terms[1]}, terms[2], terms[0][left]};
}

std::optional<MatrixProduct> ProductOf(const Node& node) {
  constexpr int64_t kMostAxes = 8;
  if (!IsAnyOf(node, {kMatMul, kEinsum}) || node.num_inputs() != 2 ||
      node.has_attribute_reference() || !RunsAsFloat32(ElementOf(node.output()))) {
    return std::nullopt;
  }
  const int64_t rank = RankOf(node.output()).value_or(0);
  if (rank < 2 || rank > kMostAxes || RankOf(node.input(0)) < 2 || RankOf(node.input(1)) < 2) {
    return std::nullopt;
  }
  if (node.Is(kEinsum)) return ProductOfEinsum(node, rank);
  std::string batch(rank - 2, '0');
  std::iota(batch.begin(), batch.end(), '0');
  return MatrixProduct{{batch + "ij", batch + "jk"}, batch + "ik", 'j'};
}

bool IsZeroFor(const Value& constant, const Value& weights) {
  return ScalarOf(constant) == 0 && BroadcastsInto(constant, weights);
}

// Walks back from the weights to the product of Q and K.
class ScoreSearch {
 public:
  explicit ScoreSearch(AttentionFormula& formula) : formula_(&formula) {}

  bool Weights(Value& weights, const Shape& order, int expected_uses = 1) {
    Node* node = Visit(weights);
    if (node == nullptr) return false;
    const auto users = Users(weights, expected_uses);
    if (!users) formula_->shares_weights = true;
    const auto step = [&](Kind kind, size_t through, const Shape& before, int uses = 1) {
      if (!Weights(node->input(through), before, uses)) return false;
      formula_->steps.push_back({kind, node, through, order});
      return true;
    };
    if (const auto before = OrderBefore(*node, order)) {
      return step(node->Is(kTranspose) ? Kind::kMove : Kind::kRegroup, 0, *before);
    }
    if (node->Is(kCast)) {
      return ElementOf(weights) == ElementOf(*formula_->weights.value) &&
             step(Kind::kMove, 0, order);
    }
    if (node->Is(kWhere)) {
      Value& kept = node->input(2);
      if (!IsZeroFor(node->input(1), kept) || !SameShape(kept.type(), weights.type())) return false;
      if (const Node* test = node->input(0).ProducedBy(kIsNaN); test && &test->input() == &kept) {
        if (!test->output().has_one_use()) formula_->shares_weights = true;
        return step(Kind::kZeroNaNs, 2, order, 2);
      }
      return IsConstantAlongKeys(node->input(0), order) && step(Kind::kZeroRows, 2, order);
    }
    if (!node->Is(kSoftmax) || AxisOf(*node, -1) != order.back() || !Scores(node->input(), order)) {
      return false;
    }
    formula_->steps.push_back({Kind::kSoftmax, node, 0, order});
    return true;
  }

 private:
  Node* Visit(const Value& value) {
    Node* node = value.producer();
    const bool is_fit = node != nullptr && --budget_ >= 0 && !node->has_attribute_reference() &&
                        &node->block() == &formula_->result.value->block() && RankOf(value) >= 2 &&
                        IsIeeeFloat(ElementOf(value));
    return is_fit ? node : nullptr;
  }

  // Of the operand of a Transpose or a reshaping.
  static std::optional<Shape> OrderBefore(const Node& node, const Shape& order) {
    if (const auto permutation = PermutationOf(node)) return Compose(*permutation, order);
    if (!IsReshaping(node) || !IsIdentity(order) || !RankOf(node.input())) return std::nullopt;
    return AxesInOrder(*RankOf(node.input()));
  }

  static bool IsConstantAlongKeys(const Value& operand, const Shape& order) {
    if (!RankOf(operand)) return false;
    const int64_t axis = order.back() - (std::ssize(order) - *RankOf(operand));
    return axis < 0 || StaticSize(operand, axis) == 1;
  }

  bool Scores(Value& scores, const Shape& order) {
    Node* node = Visit(scores);
    if (node == nullptr || !scores.has_one_use() || RankOf(scores) != std::ssize(order)) {
      return false;
    }
    if (const auto product = ProductOf(*node)) return QueryAndKey(*node, *product, order);
    const auto step = [&](Kind kind, size_t through, const Shape& before) {
      if (!Scores(node->input(through), before)) return false;
      formula_->steps.push_back({kind, node, through, order});
      return true;
    };
    if (const auto before = OrderBefore(*node, order)) {
      return step(node->Is(kTranspose) ? Kind::kMove : Kind::kRegroup, 0, *before);
    }
    if (node->Is(kCast)) {
      return BitWidth(ElementOf(node->input())) <= BitWidth(ElementOf(scores)) &&
             step(Kind::kMove, 0, order);
    }
    const auto has_rank = [](const Value* operand) { return !operand || RankOf(*operand); };
    if (!RunsAsFloat32(ElementOf(scores)) || !std::ranges::all_of(node->inputs(), has_rank)) {
      return false;
    }
    if (const auto clamp = ClampOf(*node)) {
      return SwampsScores(clamp->low) && clamp->high >= Clamp::kLargest &&
             step(Kind::kFloor, clamp->operand == &node->input(0) ? 0 : 1, order);
    }
    for (const size_t side : {0, 1}) {
      if ((node->Is(kAdd) || (node->Is(kSub) && side == 0)) && step(Kind::kAdd, side, order)) {
        return true;
      }
      if ((node->Is(kMul) || (node->Is(kDiv) && side == 0)) &&
          IsConstantAlongKeys(node->input(1 - side), order) && step(Kind::kScale, side, order)) {
        return true;
      }
      if (node->Is(kWhere) && ScalarOf(node->input(2 - side)) &&
          step(Kind::kSelect, 1 + side, order)) {
        return true;
      }
    }
    return false;
  }

  bool QueryAndKey(Node& node, const MatrixProduct& product, const Shape& order) {
    std::string batch;
    for (const int64_t axis : order) batch += product.result[axis];
    const char keys = batch.back();
    const char queries = batch[batch.size() - 2];
    batch.resize(batch.size() - 2);
    for (const size_t side : {0, 1}) {
      const auto query = OrderOfLetters(product.operands[side], batch + queries + product.summed);
      const auto key = OrderOfLetters(product.operands[1 - side], batch + keys + product.summed);
      if (!query || !key) continue;
      formula_->query = {&node.input(side), *query};
      formula_->key = {&node.input(1 - side), *key};
      return true;
    }
    return false;
  }

  AttentionFormula* formula_;
  int budget_ = kMostScoreNodes;
};

// Whether the reshapings among the steps only regroup the batch axes, and only terms and constant
// factors lie between them.
bool KeepsMatrices(const AttentionFormula& formula) {
  const auto first = std::ranges::find(formula.steps, Kind::kRegroup, &ScoreStep::kind);
  if (first == formula.steps.end()) return true;
  // Rows are zeroed after the fused node, where the batch axes are those of the second product.
  if (formula.Find(Kind::kZeroRows) != nullptr) return false;
  const auto depends_on_frame = [](const ScoreStep& step) {
    return step.kind == Kind::kScale && !(ScalarOf(step.other()) > 0);
  };
  const Dims start = DimsOf(first->scores());
  const Dims end = Permuted(DimsOf(*formula.weights.value), formula.weights.order);
  const bool is_regrouped =
      first->scores().type().num_elements() == formula.weights.value->type().num_elements() &&
      std::equal(start.end() - 2, start.end(), end.end() - 2);
  // The Softmax must see whole rows.
  Dim row = end.back();
  for (auto step = formula.steps.begin(); step->kind != Kind::kSoftmax; ++step) {
    if (step->kind == Kind::kRegroup) row = DimsOf(step->node->output()).back();
  }
  return !formula.shares_weights && std::none_of(first, formula.steps.end(), depends_on_frame) &&
         (is_regrouped || CoversSizes(start, end)) && (row == end.back() || row == start.back());
}

}  // namespace

Shape AxesInOrder(int64_t rank) {
  Shape axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

const ScoreStep* AttentionFormula::Find(ScoreStep::Kind kind) const {
  const auto found = std::ranges::find(steps.rbegin(), steps.rend(), kind, &ScoreStep::kind);
  return found != steps.rend() ? &*found : nullptr;
}

std::optional<AttentionFormula> FindAttention(Node& mix) {
  const auto product = ProductOf(mix);
  if (!product) return std::nullopt;
  for (const size_t side : {0, 1}) {
    const std::string& of_weights = product->operands[side];
    const std::string& of_values = product->operands[1 - side];
    std::string batch;
    std::string queries;
    std::string width;
    for (const char letter : product->result) {
      const bool is_in_weights = of_weights.find(letter) != std::string::npos;
      const bool is_in_values = of_values.find(letter) != std::string::npos;
      (!is_in_weights ? width : is_in_values ? batch : queries) += letter;
    }
    const auto weights =
        OrderOfLetters(of_weights, absl::StrCat(batch, queries, std::string{product->summed}));
    const auto value =
        OrderOfLetters(of_values, absl::StrCat(batch, std::string{product->summed}, width));
    const auto result = OrderOfLetters(product->result, absl::StrCat(batch, queries, width));
    if (queries.size() != 1 || !weights || !value || !result ||
        RankOf(mix.input(side)) != RankOf(mix.output())) {
      continue;
    }
    AttentionFormula formula{};
    formula.value = {&mix.input(1 - side), *value};
    formula.weights = {&mix.input(side), *weights};
    formula.result = {&mix.output(), *result};
    if (ScoreSearch(formula).Weights(mix.input(side), *weights) && KeepsMatrices(formula)) {
      return formula;
    }
  }
  return std::nullopt;
}

}  // namespace tenon::onnx::rules

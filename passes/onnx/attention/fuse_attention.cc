#include "passes/onnx/attention/fuse_attention.h"

#include <algorithm>

#include "passes/onnx/attention/attention_node.h"
#include "passes/onnx/attention/score_terms.h"
#include "tenon/rewrite/rewriter.h"

namespace tenon::onnx::rules {
namespace {

constexpr std::string_view kModerateScores = "moderate-scores";
constexpr std::string_view kOnlyFaster = "only-faster";

// How many nodes a rule looks at around the weights.
constexpr size_t kMostReadersOfWeights = 64;

std::optional<FusedAttention> Fuse(Match& m, const AttentionFormula& formula) {
  Builder builder = Builder::Before(*formula.result.value->producer());
  const auto fused = EmitAttention(formula, builder, m.facts());
  const bool only_faster = m.pass().option(kOnlyFaster).AsBool();
  if (!fused || (only_faster && fused->may_be_slower)) return std::nullopt;
  if (m.pass().option(kModerateScores).AsBool() || KeepsExtremeScores(formula)) return fused;
  if (only_faster) return std::nullopt;
  m.pass().Remark(m.root(), "unproved-scores",
                  "Attention adds one mask, which may give other weights here; if all scores lie "
                  "between -1000 and 1000 and each query sees a key, use "
                  "fuse-attention{moderate-scores=true}");
  return std::nullopt;
}

Replacement FuseAttention(Match& m) {
  const auto formula = FindAttention(m.root());
  if (!formula || formula->shares_weights) return nullptr;
  const auto fused = Fuse(m, *formula);
  return fused ? fused->result : nullptr;
}

std::optional<AttentionFormula> FormulaAround(Node& softmax) {
  std::vector<Node*> readers{&softmax};
  for (size_t i = 0; i < std::min(readers.size(), kMostReadersOfWeights); ++i) {
    Node& node = *readers[i];
    if (auto formula = FindAttention(node);
        formula && formula->Find(ScoreStep::Kind::kSoftmax)->node == &softmax) {
      return formula;
    }
    if (!IsAnyOf(node, {kSoftmax, kCast, kTranspose, kWhere})) continue;
    const auto users = Users(node.output(), kMostReadersOfWeights);
    if (users) readers.insert(readers.end(), users->begin(), users->end());
  }
  return std::nullopt;
}

// The nodes before `mix` that depend on the Softmax, in order. Nothing if one cannot be moved.
std::optional<std::vector<Node*>> EarlyReaders(Node& softmax, const Node& mix) {
  std::vector<Node*> found{&softmax};
  for (size_t i = 0; i < found.size(); ++i) {
    for (const Value& output : found[i]->outputs()) {
      const auto users = Users(output, kMostReadersOfWeights);
      if (!users || found.size() > kMostReadersOfWeights) return std::nullopt;
      for (Node* user : *users) {
        while (&user->block() != &mix.block()) user = user->block().owner();
        if (user->is_boundary() || !user->IsBefore(mix) || std::ranges::count(found, user) > 0) {
          continue;
        }
        if (user->effects() != Effects::kNone) return std::nullopt;
        found.push_back(user);
      }
    }
  }
  found.erase(found.begin());
  std::ranges::sort(found, [](const Node* a, const Node* b) { return a->IsBefore(*b); });
  return found;
}

// Its root is the Softmax, so that the rewriter asks whether all readers tolerate the rounding.
Replacement FuseAttentionAndWeights(Match& m) {
  const auto formula = FormulaAround(m.root());
  if (!formula || !formula->shares_weights) return nullptr;
  Node& mix = *formula->result.value->producer();
  const Node& last_old = *mix.previous();
  const auto fused = Fuse(m, *formula);
  const auto readers = fused ? EarlyReaders(m.root(), mix) : std::nullopt;
  // A new node is among them if V depends on the weights.
  if (!readers || (!readers->empty() && last_old.IsBefore(*readers->back()))) return nullptr;
  for (Node* reader : *readers) reader->MoveBefore(mix);
  m.root().ReplaceWith({fused->weights});
  mix.ReplaceWith({fused->result});
  return Replacement::InPlace();
}

}  // namespace

void AddAttentionFusions(RuleSet& rules) {
  // Softmax(scale * Q K' + mask) V -> Attention(Q, K, V, mask)
  rules.Add("attention", AnyOpOf({kMatMul, kEinsum}), FuseAttention).Inexact();

  // p = Softmax(scale * Q K' + mask), p V -> the outputs 3 and 0 of Attention(Q, K, V, mask)
  rules.Add("attention-and-weights", AnyOp(kSoftmax), FuseAttentionAndWeights).Inexact();
}

void RegisterFuseAttention(Registry& registry) {
  registry
      .AddPass("fuse-attention", "Makes Attention and RotaryEmbedding, at opset 23 and up",
               [](Graph& graph, PassContext& context) {
                 if (!HasOperator(graph, kAttention)) return absl::OkStatus();
                 return Rewrite(graph, context, context.context().registry().rules("attention"));
               })
      .Option(std::string(kOnlyFaster), false, "Leave an attention that may get slower")
      .Option(std::string(kModerateScores), false,
              "Fuse any mask: all scores lie between -1000 and 1000, and each query sees a key");
}

}  // namespace tenon::onnx::rules

#include "passes/onnx/rules/runtime_fusions.h"

#include <absl/container/flat_hash_set.h>

#include <algorithm>

#include "passes/onnx/rules/rule_support.h"
#include "tenon/ir/annotation.h"
#include "tenon/ir/journal.h"
#include "tenon/rewrite/rewriter.h"
#include "tenon/rewrite/tolerance.h"

namespace tenon::onnx::rules {
namespace {

constexpr Annotation<bool> kBlocksFusion{"tenon.blocks_fusion"};

// A pattern that the runtime would fuse, unless `reader` gets a copy of its operand.
struct Fusion {
  // Its name in the statistics.
  std::string_view kind;
  // The node of the pattern that rewrites are the least likely to replace.
  const Node* anchor;
  Node* reader;
  size_t operand;
  // The fused kernel is right but for its rounding.
  bool only_rounds = false;
};
using Fusions = std::vector<Fusion>;

// The runtime drops an Identity, and its patterns allow for a Cast here and there.
bool IsPassedOver(const Node& node) { return IsAnyOf(node, {kIdentity, kCast}); }

const Value& Uncast(const Value& value) {
  const Value* source = &value;
  while (source->producer() != nullptr && IsPassedOver(*source->producer())) {
    source = &source->producer()->input();
  }
  return *source;
}

// The `op` that makes `value` for its one reader alone.
Node* Feeder(const Value& value, const OpName& op) {
  Node* node = value.has_one_use() ? value.producer() : nullptr;
  while (node != nullptr && IsPassedOver(*node)) {
    node = node->input().has_one_use() ? node->input().producer() : nullptr;
  }
  return node != nullptr && node->Is(op) && !node->has_attribute_reference() ? node : nullptr;
}

// The one use of the node's result, if that is in an `op`.
const Use* SoleUse(const Node& node, const OpName& op) {
  const Node* reader = &node;
  const Use* use = nullptr;
  do {
    if (!reader->output().has_one_use()) return nullptr;
    use = &*reader->output().uses().begin();
    reader = &use->user();
  } while (IsPassedOver(*reader));
  return reader->Is(op) ? use : nullptr;
}

// Whether the runtime folds the value, as far as a few nodes show.
bool IsFoldedByRuntime(const Value& value, int depth = 3) {
  if (value.constant() != nullptr) return true;
  const Node* node = value.producer();
  return node != nullptr && depth > 0 && node->num_inputs() > 0 && node->num_inputs() <= 2 &&
         !node->Is(kDequantizeLinear) &&
         std::ranges::all_of(node->inputs(), [&](const Value* input) {
           return input == nullptr || IsFoldedByRuntime(*input, depth - 1);
         });
}

bool IsFoldedScalar(const Value& value) {
  return value.type().num_elements() == 1 && IsFoldedByRuntime(value);
}

// Old exporters subtract the mean twice.
bool AreTheSameCentred(const Value& a, const Value& b) {
  const Node* first = Uncast(a).ProducedBy(kSub);
  const Node* second = Uncast(b).ProducedBy(kSub);
  return &Uncast(a) == &Uncast(b) ||
         (first != nullptr && second != nullptr && &first->input(0) == &second->input(0) &&
          &first->input(1) == &second->input(1));
}

// [ReduceMean, Sub,] Pow, ReduceMean, Add, Sqrt, Div, Mul[, Add]. The runtime checks neither the
// exponent, nor the epsilon, nor all ranks and types. With the mean, it finds the variance in one
// pass, which gives NaN for a row of nearly equal values.
void FindNormalization(Node& quotient, Fusions& found) {
  const Node* root = Feeder(quotient.input(1), kSqrt);
  const Node* sum = root != nullptr ? Feeder(root->input(), kAdd) : nullptr;
  if (sum == nullptr) return;
  const Node* variance = Feeder(sum->input(0), kReduceMean);
  if (variance == nullptr) variance = Feeder(sum->input(1), kReduceMean);
  const Node* power = variance != nullptr ? Feeder(variance->input(), kPow) : nullptr;
  if (power == nullptr || !AreTheSameCentred(power->input(), quotient.input(0))) return;
  const auto axes = ReducedAxes(*variance);
  const auto has_weight = [&](const Use* use) {
    return use != nullptr && std::ranges::any_of(use->user().inputs(), [&](const Value* operand) {
             return !axes || RankOf(*operand).value_or(0) <= std::ssize(*axes);
           });
  };
  const Use* weighted = SoleUse(quotient, kMul);
  if (!has_weight(weighted)) return;
  found.push_back({"root mean square normalization", root, &quotient, 1});

  const Node* centred = Uncast(power->input()).ProducedBy(kSub);
  const Node* mean =
      centred != nullptr ? Uncast(centred->input(1)).ProducedBy(kReduceMean) : nullptr;
  const Use* biased = mean != nullptr ? SoleUse(weighted->user(), kAdd) : nullptr;
  if (!has_weight(biased) || !Users(centred->output(), 2)) return;
  const auto users = Users(mean->output(), 2);
  if (users && std::ranges::all_of(
                   *users, [](Node* user) { return user->Is(kSub) || IsPassedOver(*user); })) {
    found.push_back({"layer normalization", root, &biased->user(), biased->index()});
  }
}

// The runtime takes a Pad of zeros into a pool. But MaxPool does not pad with zeros, and
// AveragePool takes only some pads, and counts them in only one way.
void FindPaddedPool(Node& pool, Fusions& found) {
  const Node* pad = Feeder(pool.input(), kPad);
  const auto added = pad != nullptr ? GetInts(*pad, "pads").value : std::nullopt;
  if (!added || added->empty() || pad->StringOr("mode", "constant") != "constant" ||
      GetFloat(*pad, "value").Or(0) != 0.0) {
    return;
  }
  const auto widest = [](const Shape& pads) { return pads.empty() ? 0 : std::ranges::max(pads); };
  const int64_t own = widest(GetInts(pool, "pads").value.value_or(Shape()));
  const auto fits = [&](int64_t size) { return widest(*added) < size; };
  const bool is_right =
      pool.Is(kAveragePool) && pool.IntOr("ceil_mode", 0) == 0 && own == 0 && OpsetOf(pool) < 19 &&
      std::ranges::all_of(GetInts(pool, "kernel_shape").value.value_or(Shape()), fits);
  if (!is_right) found.push_back({"padding into a pool", &pool, &pool, 0});
}

void FindAroundMatMul(Node& product, Fusions& found) {
  for (size_t i = 0; i < 2; ++i) {
    const Value& operand = product.input(i);
    // Its kernel for a transposed operand misreads a vector beside it, and may lack float64.
    const bool is_misread =
        RankOf(product.input(1 - i)) == 1 || ElementOf(operand) == ElementType::kFloat64;
    if (is_misread && Uncast(operand).ProducedBy(kTranspose) != nullptr) {
      found.push_back({"transposition into a product", &product, &product, i});
    }
    const Node* scale =
        Feeder(operand, kMul) != nullptr ? Feeder(operand, kMul) : Feeder(operand, kDiv);
    if (scale != nullptr && (IsFoldedScalar(scale->input(0)) || IsFoldedScalar(scale->input(1)))) {
      found.push_back({"scale into a product", scale, &product, i, /*only_rounds=*/true});
    }
  }
}

// The runtime takes a constant factor into a MatMul or Conv beside it, which rounds otherwise.
// `scale` is a Mul or a Div.
void FindScaledLayer(Node& scale, Fusions& found) {
  for (size_t i = 0; i < (scale.Is(kMul) ? 2 : 1); ++i) {
    const Value& factor = scale.input(1 - i);
    if ((Feeder(scale.input(i), kMatMul) != nullptr && IsFoldedScalar(factor)) ||
        (scale.Is(kMul) && Feeder(scale.input(i), kConv) != nullptr && IsFoldedByRuntime(factor))) {
      found.push_back({"scale into a layer", &scale, &scale, i, /*only_rounds=*/true});
    }
  }
}

void FindAroundMul(Node& product, Fusions& found) {
  for (size_t i = 0; i < 2; ++i) {
    const Value& operand = product.input(i);
    // (1 / a) * b becomes b / a, for integers too.
    if (const Node* inverse = Feeder(operand, kDiv);
        inverse && ScalarOf(Uncast(inverse->input(0))) == 1.0) {
      found.push_back(
          {"reciprocal into a division", inverse, &product, i, IsFloat(ElementOf(operand))});
    }
    // x * Sigmoid(a * x) becomes a QuickGelu, which has no kernel for float64.
    const Node* gate =
        ElementOf(operand) == ElementType::kFloat64 ? Feeder(operand, kSigmoid) : nullptr;
    if (gate == nullptr) continue;
    const Node* scale = Feeder(gate->input(), kMul);
    const auto is_gated = [&](const Value* value) {
      return &Uncast(*value) == &Uncast(product.input(1 - i));
    };
    if (is_gated(&gate->input()) ||
        (scale != nullptr && std::ranges::any_of(scale->inputs(), is_gated))) {
      found.push_back({"QuickGelu of float64", gate, &product, i});
    }
  }
}

// Even with its optimizer off, the runtime skips a Cast before one to bool, though 0.5 becomes 0.
void FindCastToBool(Node& cast, Fusions& found) {
  const Node* first = cast.input().ProducedBy(kCast);
  if (first == nullptr || ElementOf(cast.output()) != ElementType::kBool) return;
  const ElementType from = ElementOf(first->input());
  const ElementType to = ElementOf(first->output());
  if (BitWidth(to) < BitWidth(from) || (IsFloat(from) && IsInteger(to))) {
    found.push_back({"cast to bool", first, &cast, 0});
  }
}

// The runtime puts -1 for the one size that is not constant, which no empty tensor determines.
void FindEmptyReshape(Node& reshape, Fusions& found) {
  const Node* target = Feeder(reshape.input(1), kConcat);
  const auto is_computed = [](const Value* size) { return size->constant() == nullptr; };
  if (target != nullptr && std::ranges::count_if(target->inputs(), is_computed) == 1 &&
      reshape.input().type().num_elements() == 0) {
    found.push_back({"target of an empty Reshape", &reshape, &reshape, 1});
  }
}

Fusions FindFusions(const Module& module) {
  Fusions found;
  for (const Graph* graph : module.graphs()) {
    for (Node& node : graph->Walk()) {
      if (!node.op().is_known || node.has_attribute_reference()) continue;
      if (node.Is(kDiv)) FindNormalization(node, found);
      if (node.Is(kMul)) FindAroundMul(node, found);
      if (node.Is(kMul) || node.Is(kDiv)) FindScaledLayer(node, found);
      if (node.Is(kCast)) FindCastToBool(node, found);
      if (node.Is(kReshape)) FindEmptyReshape(node, found);
      if (node.Is(kMatMul)) FindAroundMatMul(node, found);
      if (node.Is(kMaxPool) || node.Is(kAveragePool)) FindPaddedPool(node, found);
    }
  }
  return found;
}

// What the runtime would have fused without Tenon: the kinds, by the ids of their anchors.
struct Survey {
  absl::flat_hash_set<std::pair<uint32_t, std::string_view>> fusions;
};

void SurveyFusions(Module& module, PassContext& context) {
  auto& known = context.shared<Survey>().fusions;
  known.clear();
  for (const Fusion& fusion : FindFusions(module)) known.emplace(fusion.anchor->id(), fusion.kind);
}

// An operator of one operand that gives that operand, and that the runtime does not remove.
Node& Copy(Builder builder, Value& value) {
  if (IsFloat(ElementOf(value))) return builder.Create(kSum, {value});
  if (RankOf(value) == 0) return builder.Create(kMax, {value});
  return builder.Create(kConcat, {value}, {{"axis", 0}});
}

void BlockFusions(Module& module, PassContext& context) {
  const auto& known = context.shared<Survey>().fusions;
  std::optional<RoundingTolerance> rounding;
  Fusions fusions = FindFusions(module);
  std::erase_if(fusions, [&](const Fusion& fusion) {
    if (known.contains({fusion.anchor->id(), fusion.kind})) return true;
    if (fusion.only_rounds && !rounding) rounding.emplace(module);
    return fusion.only_rounds && rounding->Tolerates(*fusion.reader);
  });
  const RewriteTarget& target = context.shared<RewriteTarget>();
  for (const Fusion& fusion : fusions) {
    Savepoint attempt(module);
    Node& copy = Copy(Builder::Before(*fusion.reader), fusion.reader->input(fusion.operand));
    // A model that was legalized to a list without the copy is for another runtime.
    if (!CheckHooks(copy).empty() || (target.is_legal && !target.is_legal(copy))) {
      attempt.Rollback();
      continue;
    }
    kBlocksFusion.Set(copy, true);
    fusion.reader->SetInput(fusion.operand, copy.output());
    context.Count(fusion.kind);
  }
}

}  // namespace
}  // namespace tenon::onnx::rules

namespace tenon::onnx {

bool BlocksFusion(const Node& node) {
  return node.annotations().Find(rules::kBlocksFusion.key) != nullptr;
}

void RegisterRuntimeFusions(Registry& registry) {
  registry.AddPass("survey-fusions", "Notes which patterns ONNX Runtime would fuse wrongly already",
                   rules::SurveyFusions);
  registry.AddPass("block-fusions", "Keeps ONNX Runtime from wrongly fusing a pattern that is new",
                   rules::BlockFusions);
}

}  // namespace tenon::onnx

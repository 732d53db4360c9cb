// Expand, Tile and ConstantOfShape, which spell out a broadcast that their users can do for free.

#include <algorithm>

#include "passes/onnx/rules/rule_support.h"

namespace tenon::onnx::rules {
namespace {

// A value that equals Expand(source, sizes).
struct Stretched {
  const Node* node;

  static std::optional<Stretched> Of(const ShapeFacts& facts, const Value* value) {
    const Node* node = value != nullptr ? value->producer() : nullptr;
    if (node == nullptr || node->has_attribute_reference()) return std::nullopt;
    if (node->Is(kConstantOfShape) || (node->Is(kExpand) && RankOf(node->input())) ||
        (node->Is(kTile) && RepeatsOnlyUnitAxes(facts, *node))) {
      return Stretched{node};
    }
    return std::nullopt;
  }

  bool is_fill() const { return node->Is(kConstantOfShape); }
  Dims source_dims() const { return is_fill() ? Dims() : DimsOf(node->input()); }
  Value& sizes() const { return node->input(is_fill() ? 0 : 1); }
  Tensor fill() const {
    const Attribute* value = node->FindAttribute("value");
    return value != nullptr ? value->AsTensor().Reshaped({}) : Tensor::Scalar(0.0F);
  }
  Value& Source(Builder& builder) const {
    return is_fill() ? *builder.Constant(fill()) : node->input();
  }

 private:
  static bool RepeatsOnlyUnitAxes(const ShapeFacts& facts, const Node& tile) {
    const auto repeats = tile.num_inputs() == 2 ? facts.contents(tile.input(1)) : std::nullopt;
    if (!repeats || RankOf(tile.input()) != std::ssize(*repeats)) return false;
    for (size_t axis = 0; axis < repeats->size(); ++axis) {
      if ((*repeats)[axis] != 1 && tile.input().type().dim(axis) != 1) return false;
    }
    return true;
  }
};

// The rule itself looks through the operands of a wide node.
Pattern WithStretchedOperand(Trait trait) {
  const Pattern stretched = AnyOpOf({kExpand, kTile, kConstantOfShape});
  return AnyOf({Op(trait, stretched, Rest()), Op(trait, Maybe(x), stretched, Rest()),
                Op(trait, Maybe(x), Maybe(y), stretched, Rest()),
                Op(trait, Maybe(x), Maybe(y), Maybe(z), c, Rest())});
}

Dims Broadcasted(Dims a, Dims b) {
  if (a.size() < b.size()) std::swap(a, b);
  b.insert(b.begin(), a.size() - b.size(), Dim(1));
  for (size_t i = 0; i < a.size(); ++i) a[i] = Broadcast(a[i], b[i]);
  return a;
}

// A data input, if it is stretched and the node can read its source in its place.
std::optional<Stretched> StretchedData(const ShapeFacts& facts, const Node& node, size_t operand) {
  if (!IsDataInput(node, operand)) return std::nullopt;
  const auto stretched = Stretched::Of(facts, node.optional_input(operand));
  if (!stretched || node.name().domain().empty() || !stretched->source_dims().empty()) {
    return stretched;
  }
  // In another dialect, rank 0 may change the type in which mixed operands are computed.
  for (size_t i = 0; i < node.num_inputs(); ++i) {
    const Value* other = IsDataInput(node, i) ? node.input_slot(i) : nullptr;
    if (other != nullptr && ElementOf(*other) != ElementOf(node.input(operand)))
      return std::nullopt;
  }
  return stretched;
}

// With an empty result the operator never saw its operands' elements, on which it might fail.
bool MayFailOnUnseenElements(const ShapeFacts& facts, const Node& node) {
  const bool may_fail = !node.name().domain().empty() ||
                        ElementOf(node.input()) == ElementType::kString ||
                        (IsAnyOf(node, {kDiv, kMod}) && !IsFloat(ElementOf(node.output())));
  const auto is_positive = [&](Dim size) { return facts.IsPositive(size); };
  return may_fail &&
         !(RankOf(node.output()) && std::ranges::all_of(DimsOf(node.output()), is_positive));
}

// The result's shape if `operand` had the shape `dims`; nothing if a rank is missing.
std::optional<Dims> ShapeWith(const Node& node, size_t operand, Dims dims) {
  for (size_t i = 0; i < node.num_inputs(); ++i) {
    const Value* other = node.optional_input(i);
    if (i == operand || other == nullptr || !IsDataInput(node, i)) continue;
    if (!RankOf(*other)) return std::nullopt;
    dims = Broadcasted(std::move(dims), DimsOf(*other));
  }
  return dims;
}

// Spares a wide node the look at each operand.
bool MayStretch(const Module& module) {
  return module.MayHave(kExpand) || module.MayHave(kTile) || module.MayHave(kConstantOfShape);
}

Replacement LetUserBroadcast(Match& m) {
  Node& node = m.root();
  if (node.num_inputs() < 2 || !MayStretch(node.module()) || !CountsAs(node, Trait::kElementwise) ||
      !RankOf(node.output())) {
    return nullptr;
  }
  for (size_t i = 0; i < node.num_inputs(); ++i) {
    const auto stretched = StretchedData(m.facts(), node, i);
    if (!stretched || ShapeWith(node, i, stretched->source_dims()) != DimsOf(node.output()))
      continue;
    node.SetInput(i, stretched->Source(m));
    return Replacement::InPlace();
  }
  return nullptr;
}

// Runs the operator on the small tensor, if its other operands are no larger.
Replacement StretchLater(Match& m) {
  const Node& node = m.root();
  if (!MayStretch(node.module())) return nullptr;
  const size_t count = HasTrait(node.def(), Trait::kElementwise) ? node.num_inputs() : 1;
  for (size_t i = 0; i < count; ++i) {
    const auto stretched = StretchedData(m.facts(), node, i);
    if (!stretched || !node.input(i).has_one_use() || OpsetOf(node) < 8) continue;
    if (ShapeWith(node, i, stretched->source_dims()) != stretched->source_dims()) continue;
    if (!CountsAs(node, Trait::kKeepsPositions) || MayFailOnUnseenElements(m.facts(), node)) break;
    // Runtimes expand fewer element types than they cast to.
    const ElementType element = ElementOf(node.output());
    if (!IsIeeeFloat(element) && element != ElementType::kBool &&
        !(IsInteger(element) && BitWidth(element) >= 8)) {
      continue;
    }
    std::vector<Value*> operands = node.inputs().ToVector();
    operands[i] = &stretched->Source(m);
    return m.Emit(kExpand, {EmitLike(m, node, operands), stretched->sizes()});
  }
  return nullptr;
}

Replacement LetMatMulBroadcast(Match& m) {
  Node& node = m.root();
  if (!RankOf(node.output())) return nullptr;
  const auto batch = [](const Dims& dims) { return Dims(dims.begin(), dims.end() - 2); };
  for (size_t i = 0; i < 2; ++i) {
    const auto stretched = Stretched::Of(m.facts(), &node.input(i));
    const Value& other = node.input(1 - i);
    if (!stretched || RankOf(other) < 2 || RankOf(node.input(i)) < 2) continue;
    const Dims small = stretched->source_dims();
    const Dims large = DimsOf(node.input(i));
    if (small.size() < 2 || !std::equal(small.end() - 2, small.end(), large.end() - 2)) continue;
    // Against an empty batch, ONNX Runtime broadcasts only a plain matrix on the right.
    const auto is_positive = [&](Dim size) { return m.facts().IsPositive(size); };
    const bool is_plain = i == 1 && small.size() == 2;
    if (!is_plain && !std::ranges::all_of(batch(DimsOf(node.output())), is_positive)) continue;
    if (Broadcasted(batch(small), batch(DimsOf(other))) != batch(DimsOf(node.output()))) continue;
    node.SetInput(i, stretched->Source(m));
    return Replacement::InPlace();
  }
  return nullptr;
}

Replacement ExpandOnce(Match& m) {
  const auto first = Stretched::Of(m.facts(), m[x]);
  const std::optional<Contents> sizes = first ? m.facts().contents(*m[y]) : std::nullopt;
  if (!sizes || !RankOf(m.root().output()) ||
      Broadcasted(first->source_dims(), *sizes) != DimsOf(m.root().output())) {
    return nullptr;
  }
  return m.Emit(kExpand, {first->Source(m), m[y]});
}

// Reshape(Expand(x)), where one axis of size 1 grows and merges with a neighbour: repeat_interleave
// or repeat, as grouped-query attention uses them.
Replacement RepeatByGather(Match& m) {
  constexpr int64_t kMaxIndices = 1024;
  // Gather copies one run at a time, which is slow for short ones.
  constexpr int64_t kMinRun = 8;
  const auto stretched = Stretched::Of(m.facts(), m[inner]);
  if (!stretched || stretched->is_fill() || !m[inner]->has_one_use()) return nullptr;
  // The Squeeze that this leaves must merge with what comes before it.
  Value& source = stretched->node->input();
  const Node* before = source.producer();
  if (before == nullptr || !(IsReshaping(*before) || before->Is(kTranspose)) ||
      RankOf(*m[inner]) != RankOf(source) || RankOf(m.root().output()) != *RankOf(source) - 1) {
    return nullptr;
  }
  const Dims narrow = DimsOf(source);
  const Dims wide = DimsOf(*m[inner]);
  const int64_t grown = std::ranges::mismatch(narrow, wide).in1 - narrow.begin();
  if (grown == std::ssize(narrow) || narrow[grown] != 1 ||
      !std::equal(narrow.begin() + grown + 1, narrow.end(), wide.begin() + grown + 1)) {
    return nullptr;
  }
  Dims from = narrow;
  from.erase(from.begin() + grown);

  for (const int64_t axis : {grown - 1, grown}) {
    if (axis < 0 || axis >= std::ssize(from)) continue;
    Dims to = from;
    to[axis] = from[axis] * wide[grown];
    if (to != DimsOf(m.root().output()) || !to[axis].is_number()) continue;
    const int64_t count = to[axis].number();
    int64_t run = 1;
    for (size_t i = axis + 1; i < from.size() && run < kMinRun; ++i) {
      if (from[i].is_number()) run *= std::min(from[i].number(), kMinRun);
    }
    if (count == 0 || count > kMaxIndices || run < kMinRun) continue;
    Shape indices(count);
    for (int64_t i = 0; i < count; ++i) {
      indices[i] = axis < grown ? i / wide[grown].number() : i % from[axis].number();
    }
    const Operand squeezed = Emit(m, kSqueeze, {source}, {{"axes", Shape{grown}}});
    return m.Emit(kGather, {squeezed, m.Constant(Tensor::Vector(indices))}, {{"axis", axis}});
  }
  return nullptr;
}

// Looks through the operators that cut a recurrent network's state into layers.
bool IsAllZero(const Value& state) {
  constexpr int kMaxSteps = 4;
  const Value* value = &state;
  for (int step = 0; step < kMaxSteps && value->producer() != nullptr; ++step) {
    const Node& node = *value->producer();
    if (value->constant() != nullptr) return SplatOf(*value) == 0;
    if (node.has_attribute_reference()) return false;
    if (node.Is(kConstantOfShape)) return Stretched{&node}.fill().DoubleAt(0) == 0;
    value = MovedOperand(node);
    if (value == nullptr) break;
  }
  return false;
}

Replacement DropZeroState(Match& m) {
  Node& node = m.root();
  // With no state, ONNX Runtime's RNN skips the first product, and so loses its NaNs.
  if (node.Is(kRNN) && !IsFiniteConstant(node.input(2))) return nullptr;
  for (const size_t operand : {6, 5}) {
    const Value* state = node.optional_input(operand);
    if (state == nullptr || !IsAllZero(*state)) continue;
    node.SetInput(operand, nullptr);
    while (node.input_slot(node.num_inputs() - 1) == nullptr)
      node.EraseInput(node.num_inputs() - 1);
  }
  return Replacement::InPlace();
}

}  // namespace

void AddBroadcasts(RuleSet& rules) {
  // Add(Expand(x: [1,s], [b,s]), y: [b,s]) -> Add(x, y)
  rules.Add("implied-expand", WithStretchedOperand(Trait::kElementwise), LetUserBroadcast);
  rules.Add("implied-expand", Op(kMatMul, x, y), LetMatMulBroadcast);
  // Neg(Expand(x, sizes)) -> Expand(Neg(x), sizes)
  rules.Add("sink-expand", WithStretchedOperand(Trait::kKeepsPositions), StretchLater);
  // Expand(Expand(x, [1,s]), [b,s]) -> Expand(x, [b,s])
  rules.Add("expand-chain", Op(kExpand, x, y), ExpandOnce);
  // Reshape(Expand(Unsqueeze(x: [b,2,n], 2), [1,1,2,1]), [b,4,n]) -> Gather(x, [0,0,1,1], axis = 1)
  rules.Add("repeat-by-gather", Op(kReshape, inner, y), RepeatByGather);
  // LSTM(x, w, r, b, , zeros, zeros) -> LSTM(x, w, r, b)
  rules.Add("zero-initial-state", AnyOpOf({kRNN, kGRU, kLSTM}), DropZeroState);
}

}  // namespace tenon::onnx::rules

// Chains of Slice, Split, Concat and Pad.

#include <algorithm>
#include <numeric>

#include "passes/onnx/rules/pieces.h"

namespace tenon::onnx::rules {
namespace {

// a + b * factor for numbers that are not negative; the largest bound if that overflows.
int64_t Advance(int64_t a, int64_t b, int64_t factor) {
  constexpr int64_t kEnd = std::numeric_limits<int64_t>::max();
  return b > (kEnd - a) / factor ? kEnd : a + b * factor;
}

std::optional<SliceRange> Nested(const SliceRange& outer, const SliceRange& within) {
  constexpr int64_t kLongestStep = 1 << 15;
  for (const SliceRange& range : {outer, within}) {
    if (range.start < 0 || range.end < 0 || range.step < 1 || range.step > kLongestStep)
      return std::nullopt;
  }
  return SliceRange{outer.axis, Advance(outer.start, within.start, outer.step),
                    std::min(outer.end, Advance(outer.start, within.end, outer.step)),
                    outer.step * within.step};
}

Replacement SliceChain(Match& m) {
  auto ranges = RangesOf(m.node(inner));
  const auto later = RangesOf(m.root());
  const auto users = Users(*m[inner]);
  if (!ranges || !later || !users) return nullptr;
  if (!std::ranges::all_of(*users, [](const Node* user) { return user->Is(kSlice); }))
    return nullptr;
  for (const SliceRange& range : *later) {
    const auto same = std::ranges::find(*ranges, range.axis, &SliceRange::axis);
    if (same == ranges->end()) {
      ranges->push_back(range);
    } else if (const auto nested = Nested(*same, range)) {
      *same = *nested;
    } else {
      return nullptr;
    }
  }
  return EmitSlice(m, *m[x], *ranges);
}

// Starts from the piece at index 0.
Replacement SiblingsToSplit(Match& m) {
  const auto first = PieceOf(m.root().output());
  // Sizes are taken from a Shape by rules of their own.
  if (!first || first->begin != 0 || m.facts().contents(*first->source)) return nullptr;
  std::vector<std::pair<Piece, Node*>> siblings;
  for (Node* user : Users(*first->source).value_or(std::vector<Node*>())) {
    if (!IsAnyOf(*user, {kSlice, kGather}) || &user->block() != &m.root().block()) continue;
    const auto piece = PieceOf(user->output());
    if (piece && piece->source == first->source && piece->axis == first->axis)
      siblings.emplace_back(*piece, user);
  }
  std::vector<std::pair<Piece, Node*>> tiles = {{*first, &m.root()}};
  Shape sizes = {first->end};
  Node* earliest = &m.root();
  while (tiles.back().first.end != StaticSize(*first->source, first->axis)) {
    const auto next = std::ranges::find(siblings, tiles.back().first.end,
                                        [](const auto& sibling) { return sibling.first.begin; });
    if (next == siblings.end()) return nullptr;
    tiles.push_back(*next);
    sizes.push_back(next->first.end - next->first.begin);
    if (next->second->IsBefore(*earliest)) earliest = next->second;
  }
  if (tiles.size() < 2) return nullptr;
  Builder builder = Builder::Before(*earliest);
  const Node& split = EmitSplit(builder, *first->source, first->axis, sizes);
  for (size_t i = 0; i < tiles.size(); ++i) {
    const auto& [piece, node] = tiles[i];
    // A Squeeze for each piece would cost more than the Split saves.
    if (piece.drops_axis && !RedirectReshapings(m.facts(), node->output(), split.output(i)))
      return nullptr;
    node->ReplaceWith({piece.drops_axis ? nullptr : &split.output(i)});
  }
  return Replacement::InPlace();
}

// The axis of a layout node's operand to cut, and the sizes, for the pieces that `split` makes of
// its result. Their elements are then in the same order.
struct Cut {
  int64_t axis;
  Shape sizes;
};

std::optional<Cut> CutBefore(const Node& layout, const Node& split, Cut cut) {
  const Dims from = DimsOf(layout.input());
  if (const auto permutation = PermutationOf(layout)) {
    for (const Value& piece : split.outputs()) {
      if (!KeepsOrder(DimsOf(piece), Inverse(*permutation))) return std::nullopt;
    }
    return Cut{permutation->at(cut.axis), cut.sizes};
  }
  if (!IsReshaping(layout)) return std::nullopt;
  const Dims to = DimsOf(layout.output());
  const Dim rows = std::accumulate(to.begin(), to.begin() + cut.axis, Dim(1), std::multiplies());
  const int64_t length = std::accumulate(cut.sizes.begin(), cut.sizes.end(), int64_t{0});
  Dim before = 1;
  for (int64_t axis = 0; axis < std::ssize(from); before = before * from[axis++]) {
    if (before != rows || !from[axis].is_number() || length == 0 ||
        from[axis].number() % length != 0)
      continue;
    for (int64_t& size : cut.sizes) size *= from[axis].number() / length;
    return Cut{axis, cut.sizes};
  }
  return std::nullopt;
}

Replacement SplitBeforeLayout(Match& m) {
  Node& split = m.root();
  const Node& layout = m.node(inner);
  const auto axis = AxisOf(split);
  const auto sizes = axis ? SizesAlong(split.outputs().ToVector(), *axis) : std::nullopt;
  if (!sizes || !RankOf(layout.input()) || !RankOf(layout.output())) return nullptr;
  const auto cut = CutBefore(layout, split, {*axis, *sizes});
  if (!cut) return nullptr;
  const Node& early = EmitSplit(m, layout.input(), cut->axis, cut->sizes);
  for (Value& piece : split.outputs()) {
    if (!RedirectReshapings(m.facts(), piece, early.output(piece.index()))) return nullptr;
  }
  split.Erase();
  return Replacement::InPlace();
}

// The Split that is the only user of `piece`, if it can be merged into the one that makes that.
Node* FinerSplit(const Value& piece, int64_t axis) {
  if (!piece.has_one_use() || piece.type().encoding() != nullptr) return nullptr;
  Node& user = piece.uses().begin()->user();
  const auto is_plain = [&](const Value& finer) {
    return StaticSize(finer, axis) && finer.type().encoding() == nullptr;
  };
  return user.Is(kSplit) && &user.input() == &piece && AxisOf(user) == axis &&
                 std::ranges::all_of(user.outputs(), is_plain)
             ? &user
             : nullptr;
}

// Merges the whole tree below the outer Split, so that a wide one is built once.
Replacement SplitChain(Match& m) {
  Node& outer = m.node(inner);
  const auto axis = AxisOf(outer);
  if (!axis || FinerSplit(*m[inner], *axis) != &m.root()) return nullptr;
  std::vector<Node*> merged = {&outer};
  std::vector<Value*> pieces;
  // The Splits on the way down, each with the index of its next piece.
  std::vector<std::pair<Node*, size_t>> path = {{&outer, 0}};
  while (!path.empty()) {
    auto& [split, next] = path.back();
    Value& piece = split->output(next++);
    if (next == split->num_outputs()) path.pop_back();
    if (Node* finer = FinerSplit(piece, *axis)) {
      merged.push_back(finer);
      path.emplace_back(finer, 0);
    } else if (StaticSize(piece, *axis)) {
      pieces.push_back(&piece);
    } else {
      return nullptr;
    }
  }
  const auto sizes = SizesAlong(pieces, *axis);
  if (!sizes) return nullptr;
  Builder builder = Builder::Before(outer);
  const Node& split = EmitSplit(builder, outer.input(), *axis, *sizes);
  for (size_t i = 0; i < pieces.size(); ++i) pieces[i]->ReplaceAllUsesWith(split.output(i));
  for (auto node = merged.rbegin(); node != merged.rend(); ++node) (*node)->Erase();
  return Replacement::InPlace();
}

bool HaveSameAxis(const Node& a, const Node& b) {
  const auto axis = AxisOf(a);
  return axis ? axis == AxisOf(b)
              : !b.has_attribute_reference() && a.IntOr("axis", 0) == b.IntOr("axis", 0);
}

// The Concat that makes `value`, if it can go once each of its users has read its operands instead.
const Node* SharedConcat(const Value& value, size_t room) {
  const Node* concat = value.ProducedBy(kConcat);
  if (concat == nullptr || concat->has_attribute_reference() || concat->num_inputs() > room) {
    return nullptr;
  }
  const auto users = Users(value);
  const auto takes_it_in = [&](const Node* user) {
    return user->Is(kConcat) && HaveSameAxis(*concat, *user);
  };
  return users && std::ranges::all_of(*users, takes_it_in) ? concat : nullptr;
}

// Flattens a whole tree from its last node, so that a long chain is copied once.
Replacement ConcatChain(Match& m) {
  const Value& result = m.root().output();
  if (result.has_one_use()) {
    const Node& user = result.uses().begin()->user();
    if (user.Is(kConcat) && HaveSameAxis(m.root(), user)) return nullptr;
  }
  std::vector<Value*> operands;
  std::vector<Value*> pending = m.root().inputs().ToVector();
  bool found = false;
  while (!pending.empty()) {
    Value* operand = pending.back();
    pending.pop_back();
    // Each Concat(t, t) of a chain doubles the operands, so repeats may only fill a short list.
    constexpr size_t kMostWithRepeats = 64;
    const size_t listed = std::min(operands.size() + pending.size(), kMostWithRepeats);
    const Node* nested = operand->has_one_use() ? SoleProducer(*operand, kConcat)
                                                : SharedConcat(*operand, kMostWithRepeats - listed);
    if (nested != nullptr && HaveSameAxis(m.root(), *nested)) {
      for (Value* part : nested->inputs()) pending.push_back(part);
      found = true;
    } else {
      operands.push_back(operand);
    }
  }
  std::ranges::reverse(operands);
  return found ? EmitLike(m, m.root(), operands) : nullptr;
}

// Whether the operand has the sizes of the Concat's result, but for its axis. ONNX Runtime asks
// that only of an operand with elements.
bool IsFlushWith(const ShapeFacts& facts, const Value& operand, const Node& concat) {
  const auto axis = FrontAxis(concat.IntOr("axis", 0), RankOf(operand));
  if (!axis || !RankOf(operand)) return false;
  Dims dims = DimsOf(operand);
  if (std::ranges::all_of(dims, [&](Dim size) { return facts.IsPositive(size); })) return true;
  if (RankOf(concat.output()) != RankOf(operand)) return false;
  dims[*axis] = concat.output().type().dim(*axis);
  return dims == DimsOf(concat.output());
}

Replacement ConcatWithoutEmpty(Match& m) {
  std::vector<Value*> operands = m.root().inputs().ToVector();
  const int64_t axis = m.root().IntOr("axis", 0);
  const size_t dropped = std::erase_if(
      operands, [&](const Value* operand) { return StaticSize(*operand, axis) == 0; });
  if (dropped == 0 || operands.empty()) return nullptr;
  // If all turn out to be empty, the first gives the shape.
  const bool keeps_shape = StaticSize(m.root().input(), axis) != 0 ||
                           IsFlushWith(m.facts(), *operands.front(), m.root());
  return keeps_shape ? EmitLike(m, m.root(), operands) : nullptr;
}

Replacement ConcatOfSplit(Match& m) {
  const std::vector<Value*> operands = m.root().inputs().ToVector();
  std::vector<Value*> joined;
  for (auto next = operands.begin(); next != operands.end();) {
    const Node* split = (*next)->ProducedBy(kSplit);
    const bool is_whole =
        split != nullptr && operands.end() - next >= std::ssize(split->outputs()) &&
        HaveSameAxis(m.root(), *split) &&
        std::ranges::all_of(split->outputs(),
                            [&](const Value& piece) { return next[piece.index()] == &piece; });
    joined.push_back(is_whole ? &split->input() : *next);
    next += is_whole ? std::ssize(split->outputs()) : 1;
  }
  return joined != operands ? EmitLike(m, m.root(), joined) : nullptr;
}

// The operands of a Concat, if all are pieces of one tensor along its axis.
std::optional<std::vector<Piece>> PiecesOfOneTensor(const Match& m) {
  const Node& concat = m.root();
  constexpr size_t kMostPieces = 64;
  if (concat.num_inputs() > kMostPieces) return std::nullopt;
  std::vector<Piece> pieces;
  for (const Value* operand : concat.inputs()) {
    const auto piece = PieceOf(*operand, m.pass());
    if (!piece || piece->drops_axis || piece->axis != AxisOf(concat)) return std::nullopt;
    pieces.push_back(*piece);
    if (piece->source != pieces.front().source) return std::nullopt;
  }
  return pieces;
}

Replacement ConcatOfNeighbours(Match& m) {
  const auto pieces = PiecesOfOneTensor(m);
  const auto has_gap = [](const Piece& a, const Piece& b) { return a.end != b.begin; };
  if (!pieces || std::ranges::adjacent_find(*pieces, has_gap) != pieces->end()) return nullptr;
  Value& source = *pieces->front().source;
  const SliceRange range{pieces->front().axis, pieces->front().begin, pieces->back().end};
  if (range.start == 0 && range.end == StaticSize(source, range.axis)) return source;
  return m.facts().contents(source) ? nullptr : EmitSlice(m, source, {&range, 1});
}

Replacement ConcatToGather(Match& m) {
  // A Gather copies one row at a time, and keeps an index for each.
  constexpr int64_t kShortestRow = 32;
  constexpr int64_t kMostRows = 256;
  const auto pieces = PiecesOfOneTensor(m);
  if (!pieces) return nullptr;
  const int64_t axis = pieces->front().axis;
  const Dims dims = DimsOf(*pieces->front().source);
  const Dim row = std::accumulate(dims.begin() + axis + 1, dims.end(), Dim(1), std::multiplies());
  if (row.lower_bound() < kShortestRow) return nullptr;
  Shape indices;
  for (const Piece& piece : *pieces) {
    if (piece.end - piece.begin > kMostRows - std::ssize(indices)) return nullptr;
    for (int64_t index = piece.begin; index < piece.end; ++index) indices.push_back(index);
  }
  return m.Emit(kGather, {pieces->front().source, m.Constant(Tensor::Vector(indices))},
                {{"axis", axis}});
}

Replacement PieceOfConcat(Match& m) {
  const Node& concat = m.node(inner);
  // Each of many pieces would search a long list anew.
  constexpr size_t kMostOperands = 1024;
  const auto piece = PieceOf(m.root().output());
  if (!piece || concat.num_inputs() > kMostOperands || piece->axis != AxisOf(concat))
    return nullptr;
  // The operands that the piece touches, and where they begin and end.
  std::vector<Value*> touched;
  int64_t begin = 0;
  int64_t end = 0;
  for (Value* operand : concat.inputs()) {
    const auto size = StaticSize(*operand, piece->axis);
    if (!size) return nullptr;
    end += *size;
    if (end <= piece->begin) {
      begin = end;
    } else {
      touched.push_back(operand);
    }
    if (end >= piece->end) break;
  }
  if (!IsFlushWith(m.facts(), *touched.at(0), concat)) return nullptr;
  const SliceRange range{piece->axis, piece->begin - begin, piece->end - begin};
  if (piece->drops_axis) {
    return EmitLike(m, m.root(), {touched.at(0), m.Constant(Tensor::Scalar(range.start))});
  }
  const bool is_whole = begin == piece->begin && end == piece->end;
  if (touched.size() == 1)
    return is_whole ? touched[0] : EmitSlice(m, *touched[0], {&range, 1}).get();
  return is_whole ? EmitLike(m, concat, touched) : nullptr;
}

Replacement SplitOfConcat(Match& m) {
  const Node& concat = m.node(inner);
  const auto axis = AxisOf(m.root());
  if (!axis || axis != AxisOf(concat) || concat.num_inputs() != m.root().num_outputs())
    return nullptr;
  for (const Value& piece : m.root().outputs()) {
    const Value& operand = concat.input(piece.index());
    if (!RankOf(piece) || !RankOf(operand) ||
        piece.type().dim(*axis) != operand.type().dim(*axis) ||
        !IsFlushWith(m.facts(), operand, concat)) {
      return nullptr;
    }
  }
  return concat.inputs().ToVector();
}

// What a Pad adds, if it only adds one constant.
std::optional<std::pair<Shape, double>> ConstantPadding(const Node& pad) {
  constexpr int64_t kWidest = int64_t{1} << 40;
  const auto pads = PadsOf(pad);
  const auto value = GetFloat(pad, "value").Or(0);
  if (!pads || !value || pad.StringOr("mode", "constant") != "constant" ||
      std::ranges::any_of(*pads, [](int64_t width) { return width < 0 || width > kWidest; })) {
    return std::nullopt;
  }
  return std::pair(*pads, *value);
}

Replacement PadChain(Match& m) {
  const auto early = ConstantPadding(m.node(inner));
  auto late = ConstantPadding(m.root());
  if (!early || !late || early->first.size() != late->first.size() ||
      Attribute(early->second) != Attribute(late->second)) {
    return nullptr;
  }
  std::ranges::transform(late->first, early->first, late->first.begin(), std::plus());
  const bool has_value = GetFloat(m.root(), "value").is_given;
  if (has_value && ElementOf(*m[x]) == ElementType::kUnknown) return nullptr;
  return Emit(
      m, kPad, {m[x]},
      {{"pads", late->first}, {"value", has_value ? Attribute(late->second) : Attribute()}});
}

}  // namespace

void AddSlices(RuleSet& rules) {
  // Slice(Slice(x)) -> Slice(x)
  rules.Add("slice-chain", Op(kSlice, Op(kSlice, x, Rest()).As(inner), Rest()), SliceChain);
  // Slice(Concat(a, b)) that lies in b -> b, or Slice(b); likewise Gather
  for (const OpName& op : {kSlice, kGather}) {
    rules.Add("piece-of-concat", Op(op, AnyOp(kConcat).As(inner), Rest()), PieceOfConcat);
  }
  // x[0:2], x[2:5], which are all of x -> Split(x); likewise Gather
  rules.Add("siblings-to-split", AnyOpOf({kSlice, kGather}), SiblingsToSplit);

  // Split(Concat(a, b)) at the seams -> a, b
  rules.Add("split-of-concat", Op(kSplit, AnyOp(kConcat).As(inner), Rest()), SplitOfConcat);
  // A Split of one piece of a Split -> one Split
  rules.Add("split-chain",
            Op(kSplit, Pattern(inner).OneUse().Where([](const Value& piece) {
              return piece.ProducedBy(kSplit) != nullptr;
            }),
               Rest()),
            SplitChain);
  // Reshape(each piece of Split(Transpose(x))) -> Reshape(each piece of Split(x)); likewise Reshape
  rules.Add("split-before-layout", Op(kSplit, Reshaping().As(inner).OneUse(), Rest()),
            SplitBeforeLayout);

  // Concat(Concat(a, b), c) -> Concat(a, b, c)
  rules.Add("concat-chain", AnyOp(kConcat), ConcatChain);
  // Concat(a, empty, b) -> Concat(a, b)
  rules.Add("concat-empty", AnyOp(kConcat), ConcatWithoutEmpty);
  // Concat(a, all pieces of Split(x), b) -> Concat(a, x, b)
  rules.Add("concat-of-split", AnyOp(kConcat), ConcatOfSplit);
  // Concat(x[1:3], x[3:5]) -> x[1:5]
  rules.Add("concat-of-neighbours", AnyOp(kConcat), ConcatOfNeighbours);
  // Concat(x[2:4], x[0:2]) -> Gather(x, [2, 3, 0, 1])
  rules.Add("concat-to-gather", AnyOp(kConcat), ConcatToGather);

  // Pad(Pad(x)) with the same constant -> Pad(x)
  rules.Add("pad-chain", Op(kPad, Op(kPad, x, Rest()).As(inner).OneUse(), Rest()), PadChain);
}

}  // namespace tenon::onnx::rules

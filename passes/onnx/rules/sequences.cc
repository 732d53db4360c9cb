// Sequences and optionals whose contents are known, as the tensors in them.

#include <algorithm>

#include "passes/onnx/rules/pieces.h"

namespace tenon::onnx::rules {
namespace {

// Each edit copies the list of elements.
constexpr int64_t kLongestSequence = 512;

Pattern Listed() { return AnyOpOf({kSequenceConstruct, kSequenceEmpty}).As(inner); }

// A constant position, counted from the front; it may be `length`.
std::optional<int64_t> Position(const Value& position, int64_t length) {
  const auto values = IntsOf(position);
  if (!values || values->size() != 1 || values->front() < -length || values->front() > length)
    return std::nullopt;
  return values->front() < 0 ? values->front() + length : values->front();
}

// Does to `elements` what the node does to its sequence, if it can.
bool ApplyEdit(const Node& edit, std::vector<Value*>& elements) {
  const bool inserts = edit.Is(kSequenceInsert);
  const int64_t length = std::ssize(elements);
  const int64_t last = inserts ? length : length - 1;
  const Value* given = edit.optional_input(inserts ? 2 : 1);
  const auto position = given != nullptr ? Position(*given, length) : last;
  if (!position || *position > last || (!inserts && length < 2)) return false;
  if (inserts) {
    elements.insert(elements.begin() + *position, &edit.input(1));
  } else {
    elements.erase(elements.begin() + *position);
  }
  return true;
}

// Takes a whole chain of edits at once, so that its list is built once.
Replacement EditSequence(Match& m) {
  if (std::ssize(m.node(inner).inputs()) >= kLongestSequence) return nullptr;
  std::vector<Value*> elements = m.node(inner).inputs().ToVector();
  Node* last = &m.root();
  if (!ApplyEdit(*last, elements)) return nullptr;
  while (last->output().has_one_use()) {
    Node& next = last->output().uses().begin()->user();
    if (!IsAnyOf(next, {kSequenceInsert, kSequenceErase}) || &next.block() != &last->block() ||
        &next.input() != &last->output() || !ApplyEdit(next, elements)) {
      break;
    }
    last = &next;
  }
  if (last == &m.root()) return m.Emit(kSequenceConstruct, elements);
  last->ReplaceWith({Builder::Before(*last).Emit(kSequenceConstruct, elements)});
  return Replacement::InPlace();
}

// A sequence may hold tensors of any shapes, so only this shows that joining them fails.
bool CanBeJoined(std::span<Value* const> elements, int64_t axis, bool stacks) {
  std::optional<Type> common = Type();
  for (const Value* element : elements) {
    Type type = element->type();
    if (type.has_rank()) {
      const auto front = NormalizeAxis(axis, type.rank() + (stacks ? 1 : 0));
      if (!front) return false;
      std::vector<Dim> dims(type.dims().begin(), type.dims().end());
      if (!stacks) dims[*front] = Dim();
      type = type.WithDims(dims);
    }
    common = Meet(*common, type);
    if (!common) return false;
  }
  return true;
}

Replacement ConcatOfSequence(Match& m) {
  std::vector<Value*> elements = m.node(inner).inputs().ToVector();
  const int64_t axis = m.root().IntOr("axis", 0);
  const bool stacks = m.root().IntOr("new_axis", 0) != 0;
  if (!CanBeJoined(elements, axis, stacks)) return nullptr;
  if (!stacks) return m.Emit(kConcat, elements, {{"axis", axis}});
  // Stacking takes an Unsqueeze for each element, and only the sequence's node is saved.
  const auto computed = std::ranges::count(elements, nullptr, &Value::constant);
  if (computed > 1 || !m[inner]->has_one_use()) return nullptr;
  for (Value*& element : elements) {
    const Tensor* tensor = element->constant_tensor();
    const auto front =
        tensor != nullptr ? NormalizeAxis(axis, std::ssize(tensor->shape()) + 1) : std::nullopt;
    if (front) {
      Shape shape = tensor->shape();
      shape.push_back(1);
      std::rotate(shape.begin() + *front, shape.end() - 1, shape.end());
      element = m.Constant(tensor->Reshaped(shape));
    } else {
      element = Emit(m, kUnsqueeze, {element}, {{"axes", Shape{axis}}});
    }
  }
  return m.Emit(kConcat, elements, {{"axis", axis}});
}

// The sizes of the pieces of a SplitToSequence.
std::optional<Shape> PieceSizes(const Node& split) {
  const Value* given = split.optional_input(1);
  auto listed = given != nullptr ? IntsOf(*given) : Shape{1};
  if (!listed || (given != nullptr && RankOf(*given) == 1)) return listed;
  const auto size = StaticSize(split.input(), split.IntOr("axis", 0));
  if (!size || listed->size() != 1) return std::nullopt;
  const int64_t chunk = listed->front();
  if (chunk < 1 || *size / chunk > kLongestSequence) return std::nullopt;
  Shape sizes;
  for (int64_t left = *size; left > 0; left -= chunk) sizes.push_back(std::min(chunk, left));
  return sizes;
}

// How many pieces a list of sizes that is computed at run time makes, if a Split can take it.
int64_t CountComputedSizes(const Node& split) {
  const Value* sizes = split.optional_input(1);
  if (sizes == nullptr || RankOf(*sizes) != 1 || ElementOf(*sizes) != ElementType::kInt64 ||
      OpsetOf(split) < 13) {
    return 0;
  }
  const int64_t count = StaticSize(*sizes, 0).value_or(0);
  return count <= kLongestSequence ? count : 0;
}

Replacement SplitIntoTensors(Match& m) {
  const Node& split = m.root();
  const auto sizes = PieceSizes(split);
  const int64_t count = sizes ? std::ssize(*sizes) : CountComputedSizes(split);
  // Only beside a list of sizes do all runtimes ignore `keepdims`.
  const bool has_list = split.optional_input(1) != nullptr && RankOf(split.input(1)) == 1;
  if (count == 0 || (split.IntOr("keepdims", 1) != 1 && !has_list)) return nullptr;
  // The sequence must then go altogether.
  const auto takes_tensors = [&](const Use& use) {
    const Node& user = use.user();
    if (user.has_attribute_reference()) return false;
    if (user.Is(kSequenceAt)) return Position(user.input(1), count).value_or(count) < count;
    return user.Is(kSequenceLength) ||
           (user.Is(kConcatFromSequence) && user.IntOr("new_axis", 0) == 0);
  };
  if (!std::ranges::all_of(split.output().uses(), takes_tensors)) return nullptr;
  const int64_t axis = split.IntOr("axis", 0);
  const Node& pieces = sizes ? EmitSplit(m, split.input(), axis, *sizes)
                             : Create(m, kSplit, {split.input(), split.input(1)}, {{"axis", axis}},
                                      static_cast<size_t>(count));
  return m.Emit(kSequenceConstruct, pieces.outputs().ToVector());
}

void AddOptionals(RuleSet& rules) {
  // From opset 18 these also take a value that is not optional.
  const Pattern plain = Pattern(x).Where([](const Value& value) {
    return value.type().is_tensor() || value.type().kind() == TypeKind::kList;
  });
  const Pattern present = AnyOf({Op(kOptional, x), plain});
  // OptionalGetElement(Optional(x)) -> x
  rules.Add("optional-get", Op(kOptionalGetElement, present), [](Match& m) { return m[x]; });
  // OptionalHasElement(Optional(x)) -> true; OptionalHasElement(Optional()) -> false
  rules.Add("optional-has", Op(kOptionalHasElement, AnyOf({present, AnyOp(kOptional)})),
            [](Match& m) { return m.Constant(Tensor::Scalar(m[x] != nullptr)); });
}

}  // namespace

void AddSequences(RuleSet& rules) {
  // SequenceInsert(SequenceConstruct(a), b) -> SequenceConstruct(a, b); likewise SequenceErase
  for (const OpName& op : {kSequenceInsert, kSequenceErase}) {
    rules.Add("sequence-edit", Op(op, Listed(), Rest()), EditSequence);
  }
  // SequenceAt(SequenceConstruct(a, b), 1) -> b
  rules.Add("sequence-at", Op(kSequenceAt, Listed(), Const(c)), [](Match& m) -> Replacement {
    const Node& sequence = m.node(inner);
    const auto position = Position(*m[c], std::ssize(sequence.inputs()));
    return position ? sequence.optional_input(*position) : nullptr;
  });
  // SequenceLength(SequenceConstruct(a, b)) -> 2
  rules.Add("sequence-length", Op(kSequenceLength, Listed()), [](Match& m) {
    return m.Constant(Tensor::Scalar(static_cast<int64_t>(m.node(inner).num_inputs())));
  });
  // ConcatFromSequence(SequenceConstruct(a, b)) -> Concat(a, b)
  rules.Add("sequence-concat", Op(kConcatFromSequence, AnyOp(kSequenceConstruct).As(inner)),
            ConcatOfSequence);
  // SplitToSequence(x) into known pieces -> SequenceConstruct(Split(x)), which the rules above
  // remove
  rules.Add("sequence-split", AnyOp(kSplitToSequence), SplitIntoTensors);
  // SequenceAt(SplitToSequence(x, keepdims=0), y) -> Gather(x, y)
  rules.Add("sequence-unbind", Op(kSequenceAt, Op(kSplitToSequence, x).As(inner), y),
            [](Match& m) -> Replacement {
              if (m.node(inner).IntOr("keepdims", 1) != 0 || RankOf(*m[y]) != 0) return nullptr;
              const int64_t axis = m.node(inner).IntOr("axis", 0);
              const Type type = m[x]->type();
              // Of a slice of strings, ONNX Runtime's Gather copies only the first.
              if (type.element_type() == ElementType::kString && RankOf(*m[x]) != 1) return nullptr;
              if (type.has_rank() && !NormalizeAxis(axis, type.rank())) return nullptr;
              return m.Emit(kGather, {m[x], m[y]}, {{"axis", axis}});
            });
  AddOptionals(rules);
}

}  // namespace tenon::onnx::rules

// Chains of Transpose, Reshape, Flatten, Squeeze and Unsqueeze.

#include <algorithm>

#include "passes/onnx/rules/rule_support.h"

namespace tenon::onnx::rules {
namespace {

// The axes of a Squeeze or Unsqueeze, as positions in the tensor that has them.
std::optional<Shape> UnitAxes(const Node& node) {
  if (node.has_attribute_reference()) return std::nullopt;
  auto axes = FrontAxes(GetInts(node, "axes").value,
                        RankOf(node.Is(kSqueeze) ? node.input() : node.output()));
  // A Squeeze with an empty list squeezes everything in some runtimes and nothing in others.
  return axes && !axes->empty() ? axes : std::nullopt;
}

// Needs no sizes, and no rank if the axes count from the front.
Replacement SqueezeChain(Match& m) {
  const Node& second = m.root();
  const Node& first = m.node(inner);
  const auto early = UnitAxes(first);
  const auto late = UnitAxes(second);
  if (!early || !late) return nullptr;
  if (first.name() != second.name()) return *early == *late ? &first.input() : nullptr;
  const Shape axes = first.Is(kSqueeze) ? MergeAxes(*early, *late) : MergeAxes(*late, *early);
  return Emit(m, first.name(), {first.input()}, {{"axes", axes}});
}

// A Reshape followed by a Transpose.
struct Relayout {
  Dims dims;
  Shape permutation;
};

// Transposing `from` and then reshaping to `to`, in the other order. That is possible if the axes
// which the Reshape merges were already neighbours.
std::optional<Relayout> ReshapeFirst(const Dims& from, const Shape& permutation, const Dims& to) {
  const auto is_empty = [](Dim size) { return size == 0; };
  if (std::ranges::any_of(from, is_empty) || std::ranges::any_of(to, is_empty)) return std::nullopt;
  Shape moved = permutation;
  std::erase_if(moved, [&](int64_t axis) { return from[axis] == 1; });
  const auto are_neighbours = [&](int64_t a, int64_t b) {
    return a < b &&
           std::all_of(from.begin() + a + 1, from.begin() + b, [](Dim size) { return size == 1; });
  };

  // For each axis of `to`, the axis of `from` at which its group starts. An axis of size 1 stays
  // with the group before it.
  Shape origin;
  int64_t start = -1;
  size_t next = 0;
  Dim left = 1;  // of the group's size in `from`, what `to` has not yet taken
  for (const Dim size : to) {
    if (size != 1 && left == 1) {
      if (next == moved.size()) return std::nullopt;
      start = moved[next++];
      left = from[start];
    }
    while (!ExactDiv(left, size)) {
      if (next == moved.size() || !are_neighbours(moved[next - 1], moved[next]))
        return std::nullopt;
      left = left * from[moved[next++]];
    }
    left = *ExactDiv(left, size);
    origin.push_back(start);
  }
  if (left != 1 || next != moved.size()) return std::nullopt;

  Shape order(to.size());
  for (int64_t i = 0; i < std::ssize(order); ++i) order[i] = i;
  std::ranges::stable_sort(order, {}, [&](int64_t axis) { return origin[axis]; });
  return Relayout{Permuted(to, order), Inverse(order)};
}

// Reshaping `from` and then transposing to `to`, in the other order: the permutation to start with.
std::optional<Shape> TransposeFirst(const Dims& from, const Shape& permutation, const Dims& to) {
  const auto backwards = ReshapeFirst(to, Inverse(permutation), from);
  return backwards ? std::optional(Inverse(backwards->permutation)) : std::nullopt;
}

// Three nodes in a row of which the first two feed only the next, and all ranks are known.
struct Triple {
  Node* first;
  Node* middle;
  Node* last;
};

std::optional<Triple> TripleEndingAt(Node& last) {
  Node* middle = last.input().producer();
  if (middle == nullptr || !last.input().has_one_use() || middle->optional_input(0) == nullptr) {
    return std::nullopt;
  }
  Node* first = middle->input().producer();
  if (first == nullptr || !middle->input().has_one_use() || first->optional_input(0) == nullptr) {
    return std::nullopt;
  }
  for (const Value* value : {&first->input(), &middle->input(), &last.input(), &last.output()}) {
    if (!RankOf(*value)) return std::nullopt;
  }
  return Triple{first, middle, &last};
}

Replacement ReshapeTransposeReshape(Match& m) {
  const auto nodes = TripleEndingAt(m.root());
  if (!nodes || !IsReshaping(*nodes->first) || !IsReshaping(*nodes->last)) return nullptr;
  const auto permutation = PermutationOf(*nodes->middle);
  if (!permutation) return nullptr;
  Value& source = nodes->first->input();
  if (const auto swapped =
          ReshapeFirst(DimsOf(nodes->middle->input()), *permutation, DimsOf(m.root().output()))) {
    if (Value* reshaped = Reshaped(m, m.facts(), source, swapped->dims)) {
      return Transposed(m, *reshaped, swapped->permutation);
    }
  }
  const auto early = TransposeFirst(DimsOf(source), *permutation, DimsOf(m.root().input()));
  if (!early) return nullptr;
  return ReshapedLike(m, m.facts(), *Transposed(m, source, *early), m.root());
}

Replacement TransposeReshapeTranspose(Match& m) {
  const auto nodes = TripleEndingAt(m.root());
  if (!nodes || !IsReshaping(*nodes->middle)) return nullptr;
  const auto first = PermutationOf(*nodes->first);
  const auto last = PermutationOf(*nodes->last);
  if (!first || !last) return nullptr;
  Value& source = nodes->first->input();
  if (const auto swapped = ReshapeFirst(DimsOf(source), *first, DimsOf(m.root().input()))) {
    if (Value* reshaped = Reshaped(m, m.facts(), source, swapped->dims)) {
      return Transposed(m, *reshaped, Compose(swapped->permutation, *last));
    }
  }
  const Dims result = DimsOf(m.root().output());
  const auto early = TransposeFirst(DimsOf(nodes->middle->input()), *last, result);
  if (!early) return nullptr;
  return Reshaped(m, m.facts(), *Transposed(m, source, Compose(*first, *early)), result);
}

}  // namespace

void AddLayoutChains(RuleSet& rules) {
  // Transpose(Transpose(x)) -> Transpose(x), or x
  rules.Add("transpose-chain", Op(kTranspose, Op(kTranspose, x).As(inner)),
            [](Match& m) -> Replacement {
              const auto first = PermutationOf(m.node(inner));
              const auto second = PermutationOf(m.root());
              if (!first || !second || first->size() != second->size()) return nullptr;
              return Transposed(m, *m[x], Compose(*first, *second));
            });
  // Reshape(x), Flatten(x), Squeeze(x) or Transpose(x) that keeps the order and the shape -> x
  rules.Add("same-layout", Reshaping(), [](Match& m) -> Replacement {
    const Node& node = m.root();
    const auto permutation = PermutationOf(node);
    const bool is_same =
        (permutation && IsIdentity(*permutation)) ||
        (SameShape(node.input().type(), node.output().type()) && IsReshaping(node));
    return is_same ? &node.input() : nullptr;
  });
  // Squeeze(Squeeze(x)) -> Squeeze(x), likewise Unsqueeze; Squeeze(Unsqueeze(x, a), a) -> x
  for (const OpName& op : {kSqueeze, kUnsqueeze}) {
    rules.Add("squeeze-chain", Op(op, AnyOpOf({kSqueeze, kUnsqueeze}).As(inner), Rest()),
              SqueezeChain);
  }
  // Reshape(Flatten(x)) -> Reshape(x), for any two nodes that only change the shape
  rules.Add("reshape-chain", Reshaping(), [](Match& m) -> Replacement {
    const Node* first = m.root().input().producer();
    if (first == nullptr || !IsReshaping(*first) || !IsReshaping(m.root())) return nullptr;
    return ReshapedLike(m, m.facts(), first->input(), m.root());
  });
  // Reshape(Transpose(Reshape(x))) -> Transpose(Reshape(x)) or Reshape(Transpose(x))
  rules.Add("reshape-transpose-reshape", Op(Trait::kReshapes, AnyOp(kTranspose), Rest()),
            ReshapeTransposeReshape);
  // Transpose(Reshape(Transpose(x))) -> the same
  rules.Add("transpose-reshape-transpose", Op(kTranspose, Reshaping()), TransposeReshapeTranspose);
}

}  // namespace tenon::onnx::rules

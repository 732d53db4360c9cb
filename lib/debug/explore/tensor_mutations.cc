// Mutations of the types and values of inputs and constants.

#include <algorithm>

#include "lib/debug/explore/elements.h"
#include "lib/debug/explore/mutations.h"
#include "lib/debug/explore/variant.h"
#include "tenon/onnx/operators.h"

namespace tenon::debug::explore {
namespace {

using Sizes = std::vector<Dim>;

Sizes SizesOf(const Value& leaf) { return {leaf.type().dims().begin(), leaf.type().dims().end()}; }
void Resize(Value& leaf, const Sizes& sizes) { RetypeLeaf(leaf, leaf.type().WithDims(sizes)); }

// Whether it is a list of axes, sizes or indices, which must stay one when the data changes.
bool IsArgument(const Value& leaf) {
  if (leaf.type().element_type() != ElementType::kInt64) return false;
  const Type floats = leaf.type().WithElementType(ElementType::kFloat32);
  return std::ranges::any_of(leaf.uses(), [&](const Use& use) {
    const Node& user = use.user();
    if (user.is_boundary()) return false;
    const auto signature = onnx::OpSignature::Find(user.name(), user.op().version);
    return signature && !signature->Takes(use.index(), floats);
  });
}

std::vector<Value*> DataLeaves(const Graph& graph) {
  std::vector<Value*> leaves = Leaves(graph);
  std::erase_if(leaves, [](const Value* leaf) { return IsArgument(*leaf); });
  return leaves;
}

std::vector<Value*> RankedLeaves(const Graph& graph) {
  std::vector<Value*> leaves = DataLeaves(graph);
  std::erase_if(leaves, [](const Value* leaf) { return !leaf->type().has_rank(); });
  return leaves;
}

Dim DrawSize(const Mutation& m) {
  if (!m.dice.OneIn(4)) return m.dice.Pick({0, 1, 1, 1, 2, 2, 3, 4, 5, 6});
  return m.dice.OneIn(4) ? Dim() : m.graph.context().Symbol(m.dice.Pick({"n", "m", "k"}));
}

// A size that the graph has already fits more often than a new one.
Dim DrawLikelySize(const Mutation& m, const std::vector<Value*>& ranked) {
  const Sizes sizes = SizesOf(*m.dice.Pick(ranked));
  return sizes.empty() || m.dice.OneIn(2) ? DrawSize(m) : m.dice.Pick(sizes);
}

Tensor Nudge(const Tensor& tensor, Dice& dice) {
  if (!IsFloat(tensor.element_type())) {
    std::vector<int64_t> values = VaryIntegers(tensor.ToInts(), dice);
    if (tensor.rank() == 1) {
      return Tensor::FromInts(tensor.element_type(), {std::ssize(values)}, values);
    }
    values.resize(tensor.size());
    return Tensor::FromInts(tensor.element_type(), tensor.shape(), values);
  }
  std::vector<double> values = tensor.ToDoubles();
  const double factor = dice.Pick<double>({-1, -1, 2, 0.5, 1.1, 0.98, 1 + 0x1p-20, 1e3, 1e-3});
  for (double& value : values) value *= factor;
  return Tensor::FromDoubles(tensor.element_type(), tensor.shape(), values);
}

}  // namespace

void ChangeElementTypeEverywhere(const Mutation& m) {
  const std::vector<Value*> leaves = DataLeaves(m.graph);
  if (leaves.empty()) return;
  const ElementType from = m.dice.Pick(leaves)->type().element_type();
  const ElementType to = DrawElementType(m.dice);
  for (Value* leaf : leaves) {
    if (leaf->type().element_type() == from) RetypeLeaf(*leaf, leaf->type().WithElementType(to));
  }
  for (Node* node : Operations(m.graph)) {
    const std::vector<NamedAttribute> all(node->attributes().begin(), node->attributes().end());
    for (const auto& [name, value] : all) {
      if (NamesElementType(name) && value == Attribute(static_cast<int>(from))) {
        node->SetAttribute(name, static_cast<int>(to));
      } else if (value.kind() == AttributeKind::kTensor &&
                 value.AsTensor().element_type() == from) {
        node->SetAttribute(name, ConvertElements(value.AsTensor(), to));
      }
    }
  }
}

void ChangeOneElementType(const Mutation& m) {
  const std::vector<Value*> leaves = Leaves(m.graph);
  if (leaves.empty()) return;
  Value& leaf = *m.dice.Pick(leaves);
  RetypeLeaf(leaf, leaf.type().WithElementType(DrawElementType(m.dice)));
}

void ReplaceSize(Graph& graph, Dim from, Dim to, bool in_arguments) {
  for (Value* leaf : Leaves(graph)) {
    if (!leaf->type().has_rank()) continue;
    if (!IsArgument(*leaf)) {
      Sizes sizes = SizesOf(*leaf);
      std::ranges::replace_if(sizes, [&](Dim size) { return size.IsSameAs(from); }, to);
      Resize(*leaf, sizes);
    } else if (const Tensor* list = leaf->constant_tensor();
               list != nullptr && in_arguments && from.is_number()) {
      std::vector<int64_t> values = list->ToInts();
      std::ranges::replace(values, from.number(), to.is_number() ? to.number() : -1);
      leaf->producer()->SetAttribute("value", Tensor::Of(list->shape(), values));
    }
  }
}

void ChangeSizeEverywhere(const Mutation& m) {
  const std::vector<Value*> leaves = RankedLeaves(m.graph);
  if (leaves.empty()) return;
  const Sizes sizes = SizesOf(*m.dice.Pick(leaves));
  if (sizes.empty()) return;
  const Dim from = m.dice.Pick(sizes);
  const Dim to = DrawLikelySize(m, leaves);
  ReplaceSize(m.graph, from, to, m.dice.OneIn(2));
}

void ChangeOneSize(const Mutation& m) {
  const std::vector<Value*> leaves = RankedLeaves(m.graph);
  if (leaves.empty()) return;
  Value& leaf = *m.dice.Pick(leaves);
  Sizes sizes = SizesOf(leaf);
  if (sizes.empty()) return;
  const size_t axis = m.dice.Below(sizes.size());
  if (m.dice.OneIn(4)) {
    std::swap(sizes[axis], sizes[m.dice.Below(sizes.size())]);
  } else if (m.dice.OneIn(6)) {
    // Equal sizes hide a wrong axis from the verifier.
    sizes.assign(sizes.size(), Dim(sizes[axis]));
  } else {
    sizes[axis] = DrawLikelySize(m, leaves);
  }
  Resize(leaf, sizes);
}

void ChangeRankEverywhere(const Mutation& m) {
  const std::vector<Value*> leaves = RankedLeaves(m.graph);
  if (leaves.empty()) return;
  const int64_t rank = m.dice.Pick(leaves)->type().rank();
  const bool grows = rank == 0 || !m.dice.OneIn(3);
  const int64_t axis = m.dice.Between(0, grows ? rank : rank - 1);
  const Dim size = DrawLikelySize(m, leaves);
  for (Value* leaf : leaves) {
    if (leaf->type().rank() != rank) continue;
    Sizes sizes = SizesOf(*leaf);
    if (grows) {
      sizes.insert(sizes.begin() + axis, size);
    } else {
      sizes.erase(sizes.begin() + axis);
    }
    Resize(*leaf, sizes);
  }
  // A permutation names every axis.
  for (Node* node : Operations(m.graph)) {
    const Attribute* given = node->FindAttribute("perm");
    if (given == nullptr || given->kind() != AttributeKind::kInts) continue;
    Shape order = given->AsInts();
    if (std::ssize(order) != rank) continue;
    if (!grows) std::erase(order, axis);
    for (int64_t& other : order) {
      if (other >= axis) other += grows ? 1 : -1;
    }
    if (grows) order.insert(order.begin() + axis, axis);
    node->SetAttribute("perm", order);
  }
}

void ChangeOneRank(const Mutation& m) {
  const std::vector<Value*> leaves = RankedLeaves(m.graph);
  if (leaves.empty()) return;
  Value& leaf = *m.dice.Pick(leaves);
  if (leaf.producer() == nullptr && m.dice.OneIn(6)) {
    return RetypeLeaf(leaf, leaf.type().WithoutShape());
  }
  Sizes sizes = SizesOf(leaf);
  if (!sizes.empty() && m.dice.OneIn(3)) {
    sizes.erase(sizes.begin() + m.dice.Between(0, std::ssize(sizes) - 1));
  } else {
    const int64_t axis = m.dice.OneIn(2) ? 0 : m.dice.Between(0, std::ssize(sizes));
    sizes.insert(sizes.begin() + axis, m.dice.OneIn(2) ? Dim(1) : DrawLikelySize(m, leaves));
  }
  Resize(leaf, sizes);
}

void BroadcastAgainstAnother(const Mutation& m) {
  const std::vector<Value*> leaves = RankedLeaves(m.graph);
  if (leaves.empty()) return;
  Value& leaf = *m.dice.Pick(leaves);
  std::vector<Value*> others = leaves;
  for (const Node* node : Operations(m.graph)) {
    for (Value& output : node->outputs()) {
      if (output.type().has_rank()) others.push_back(&output);
    }
  }
  Sizes sizes = SizesOf(*m.dice.Pick(others));
  const bool is_all_ones = m.dice.OneIn(4);
  for (Dim& size : sizes) {
    if (size == 1 && !is_all_ones) {
      size = m.dice.Between(1, 3);
    } else if (is_all_ones || m.dice.OneIn(2) || (size.is_symbolic() && size.symbol().empty())) {
      size = 1;
    }
  }
  if (m.dice.OneIn(3)) {
    sizes.insert(sizes.begin(), Dim(m.dice.Between(1, 2)));
  } else if (m.dice.OneIn(2)) {
    sizes.erase(sizes.begin(), sizes.begin() + m.dice.Between(0, std::ssize(sizes)));
  }
  Resize(leaf, sizes);
}

void ChangeConstant(const Mutation& m) {
  std::vector<Value*> constants = Leaves(m.graph);
  std::erase_if(constants, [](const Value* leaf) { return leaf->producer() == nullptr; });
  if (constants.empty()) return;
  const Value& constant = *m.dice.Pick(constants);
  const Tensor old = *constant.constant_tensor();
  Tensor changed;
  if (m.dice.OneIn(3) || (IsArgument(constant) && !m.dice.OneIn(4))) {
    changed = Nudge(old, m.dice);
  } else {
    using enum Oddness;
    Oddness oddness = m.dice.Pick({kPositive, kSigned, kSpecial, kSpecial, kExtreme});
    // It may be a number of trips.
    if (HasLoop(m.graph)) oddness = std::min(oddness, kSpecial);
    const Shape drawn = m.dice.OneIn(2) ? Shape() : old.shape();
    changed = Refill(DrawTensor(old.element_type(), drawn, oddness, m.dice), old.shape());
    if (old.size() > 1 && m.dice.OneIn(2)) {
      changed = WithElementOf(old, changed, m.dice.Between(0, old.size() - 1));
    }
  }
  // A rule may need its constants to stay equal.
  const bool with_equals = m.dice.OneIn(3);
  for (const Value* other : constants) {
    if (other == &constant || (with_equals && *other->constant_tensor() == old)) {
      other->producer()->SetAttribute("value", changed);
    }
  }
  for (Value* other : constants) other->SetType(m.graph.context().TypeOf(*other->constant()));
}

}  // namespace tenon::debug::explore

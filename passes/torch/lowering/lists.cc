// Lists whose length, or the index into which, is known only at run time. `+` and slices of lists
// are with those of tensors, whose names they share.

#include "passes/torch/lowering/checks.h"
#include "passes/torch/lowering/lowering.h"

namespace tenon::torch {

using namespace onnx;
using enum ElementType;

namespace {

bool IsSequence(const Expr& list) { return !list.type().is_tensor(); }

Expr Length(const Expr& list) {
  return IsSequence(list) ? list.Op(kSequenceLength) : list.Size(0).Scalar();
}

// The type of a list that is built here comes from its items as they were lowered.
Type ItemType(Call& c, const Expr& list) {
  return c.HasKnownLength("self") ? list.type().part(0) : c.ItemType("self");
}

Expr At(Call& c, const Expr& list, const Expr& index) {
  return IsSequence(list) ? list.Op(kSequenceAt, {index}).Known(ItemType(c, list))
                          : list.Gather(0, index);
}

// With an item, that takes the place of the one at the index.
Expr Replace(Call& c, const Expr& item) {
  const Expr list = c.WholeList("self");
  const Expr index =
      Where(Less(c["index"], c["index"].Like(0)), c["index"] + Length(list), c["index"]);
  if (!IsSequence(list)) {
    Exprs parts = {list.Slice(0, list.Ints({0}), index),
                   list.Slice(0, index + 1, list.Ints({kToTheEnd}))};
    if (item) parts.insert(parts.begin() + 1, item.Cast(list.element()).Single());
    return Concat(parts);
  }
  const Expr shorter = list.Op(kSequenceErase, {index});
  const Type type = item ? Join(ItemType(c, list), item.type()) : ItemType(c, list);
  return (item ? shorter.Op(kSequenceInsert, {item, index}) : shorter)
      .Known(c.builder().context().ListType(type));
}

}  // namespace

void AddLists(Lowerings& table) {
  table.Add("len", [](Call& c) {
    return c.IsTensor("self") ? c["self"].Size(0) : Length(c.WholeList("self"));
  });
  table.Add("__getitem__", [](Call& c) { return At(c, c.WholeList("self"), c["idx"]); });
  table.Add("prim::ListUnpack(t[] self) -> ...", [](Call& c) {
    Require(!c.HasKnownLength("self"), "the list has another length");
    const Expr list = c.WholeList("self");
    const int64_t count = std::ssize(c.node().outputs());
    const Expr first = Checked(c, c.Constant(Tensor::Scalar(int64_t{0})),
                               Equal(Length(list), c.Constant(Tensor::Scalar(count))),
                               "the list that is unpacked has another length");
    Exprs items;
    for (int64_t i = 0; i < count; ++i)
      items.push_back(At(c, list, first + static_cast<double>(i)));
    return items;
  });
  table.Add("torch::WithItem(t[] self, int index, t item) -> t[]",
            [](Call& c) { return Replace(c, c.Optional("item")); });
  table.Add("torch::WithoutItem(t[] self, int index) -> t[]",
            [](Call& c) { return Replace(c, {}); });
  table.Add("list", [](Call& c) { return c.WholeList("self"); });
  table.Add("__contains__", [](Call& c) {
    const Expr hits = Equal(c.WholeList("self"), c["item"]).Cast(kInt64);
    return hits.Reduce(kReduceSum, {}, false);
  });
}

}  // namespace tenon::torch

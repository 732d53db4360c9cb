// Operators that pick, join or pad elements.

#include <algorithm>

#include "passes/onnx/batch/step.h"
#include "tenon/support/refusal.h"

namespace tenon::onnx::batch {
namespace {

// With several old samples, the indices must pick the same elements of each in turn.
void GatherFromOldSamples(Step& step, const Batched& data, int64_t axis) {
  const Samples& samples = step.samples();
  const Tensor* indices = step.node().input(1).constant_tensor();
  const Dim size = data.sample[axis];
  const auto refuse = [] { Refuse("it is not known to pick the same elements of each sample"); };
  if (indices == nullptr || indices->rank() == 0 || indices->shape()[0] != samples.old_batch() ||
      !size.is_number()) {
    return refuse();
  }
  Shape all = indices->ToInts();
  const int64_t count = std::ssize(all) / samples.old_batch();
  for (int64_t i = 0; i < std::ssize(all); ++i) {
    const int64_t first = all[i % count];
    if (first < 0 || first >= size.number() || all[i] != first + i / count * size.number())
      refuse();
  }
  all.resize(count);
  Shape shape = indices->shape();
  shape[0] = 1;
  Builder& builder = step.builder();
  Value& picked = builder.Emit(
      kGather, {samples.InFront(builder, data), builder.Constant(Tensor::Of(shape, all))},
      {{"axis", axis + 1}});
  Batched result{&picked, {.kind = Layout::Kind::kInFront}, OldDims(step.node().output())};
  result.sample[axis] = 1;
  step.Replace(samples.OnAxis(builder, result, axis), data.layout);
}

// Each sample's indices address its own data.
void GatherByEachSample(Step& step, const Batched& data, Value& indices, int64_t batch_dims) {
  Builder& builder = step.builder();
  if (builder.graph().opset("") < 12) Refuse("that needs opset 12 or later; convert it first");
  step.Replace(builder.Emit(kGatherND, {step.samples().InFront(builder, data), indices},
                            {{"batch_dims", batch_dims + 1}}),
               step.FrontLayout(data));
}

void BatchGather(Step& step) {
  Node& node = step.node();
  Builder& builder = step.builder();
  const Samples& samples = step.samples();
  const int64_t axis = step.Axis(0);
  const Batched data = step.Take(0);
  const Batched indices = step.Take(1);
  if (data.layout.is_shared()) {
    if (indices.layout.is_on_axis()) {
      return step.SetOutputs(indices.layout.WithAxis(axis + indices.layout.axis));
    }
    Shape permutation = AxesFrom(0, data.rank() + indices.rank());
    std::rotate(permutation.begin(), permutation.begin() + axis, permutation.begin() + axis + 1);
    Value& picked = builder.Emit(kGather, node.inputs(), node.attributes());
    return step.Replace(builder.Emit(kTranspose, {picked}, {{"perm", permutation}}),
                        indices.layout);
  }
  if (!indices.layout.is_shared()) {
    if (axis != 0 || !samples.may_move() || (data.has_own_axis() && data.layout.axis == 0) ||
        (data.has_own_axis() && indices.has_own_axis())) {
      Refuse("it picks from all samples by the indices of each, so it mixes them");
    }
    Value& wide = builder.Emit(kCast, {samples.InFront(builder, indices)},
                               {{"to", static_cast<int64_t>(ElementType::kInt64)}});
    Value& tuples = Emit(builder, kUnsqueeze, {wide}, {{"axes", Shape{indices.rank() + 1}}});
    return GatherByEachSample(step, data, tuples, 0);
  }
  if (const int64_t own = data.layout.axis; data.layout.is_on_axis() && own != axis) {
    return step.SetOutputs(data.layout.WithAxis(own < axis ? own : own + indices.rank() - 1));
  }
  if (!samples.may_move()) return GatherFromOldSamples(step, data, axis);
  node.SetInput(0, samples.InFront(builder, data));
  node.SetAttribute("axis", axis + 1);
  step.SetOutputs(step.FrontLayout(data));
}

void BatchGatherND(Step& step) {
  const int64_t batch_dims = step.node().IntOr("batch_dims", 0);
  if (!step.IsBatched(0) && batch_dims == 0) {
    const int64_t last = std::ssize(OldDims(step.node().input(1))) - 1;
    return step.SetOutputs(step.Avoid({last}, Along::kMoves, {1}));
  }
  if (!step.samples().may_move()) Refuse("it is not known to keep the samples apart");
  const Batched data = step.Take(0);
  GatherByEachSample(step, data, step.samples().InFront(step.builder(), step.Take(1)), batch_dims);
}

// The indices may cover less than the data, but not along the samples.
void BatchElements(Step& step) {
  Shape busy = {step.Axis(0)};
  const Dims data = OldDims(step.node().input(0));
  const Dims indices = OldDims(step.node().input(1));
  for (int64_t axis = 0; axis < std::ssize(data); ++axis) {
    if (data[axis] != indices[axis]) busy.push_back(axis);
  }
  step.SetOutputs(step.Avoid(busy, Along::kMoves, {0, 1, 2}));
}

// With the batch as the last axis, each update covers all samples.
void BatchScatterND(Step& step) {
  if (!step.samples().may_move()) Refuse("it is not known to keep the samples apart");
  Builder& builder = step.builder();
  const auto at_end = [&](const Batched& x) -> Value& {
    Shape permutation = AxesFrom(1, x.rank() + 1);
    permutation.push_back(0);
    return builder.Emit(kTranspose, {step.samples().InFront(builder, x)}, {{"perm", permutation}});
  };
  const Batched data = step.Take(0);
  const Batched updates = step.Take(2);
  Value& scattered = builder.Emit(kScatterND, {at_end(data), step.node().input(1), at_end(updates)},
                                  step.node().attributes());
  Shape back = AxesFrom(0, data.rank());
  back.insert(back.begin(), data.rank());
  const Batched result{builder.Emit(kTranspose, {scattered}, {{"perm", back}}),
                       step.FrontLayout(data.layout.is_shared() ? updates : data), data.sample};
  if (!data.layout.is_on_axis()) return step.Replace(*result.value, result.layout);
  step.Replace(step.samples().OnAxis(builder, result, data.layout.axis), data.layout);
}

void BatchOneHot(Step& step) {
  const int64_t given = step.node().IntOr("axis", -1);
  const int64_t axis = given < 0 ? given + step.rank() + 1 : given;
  const Layout layout = step.Avoid({}, Along::kMoves);
  step.SetOutputs(layout.WithAxis(layout.axis + (axis <= layout.axis ? 1 : 0)));
}

void BatchSlice(Step& step) {
  Node& node = step.node();
  std::optional<Shape> axes = step.Ints("axes");
  if (!axes) {
    const Dim count = node.op().version >= 10 ? OldDims(node.input(1))[0]
                                              : Dim(node.attribute("starts").AsInts().size());
    axes = AxesFrom(0, count.is_number() ? count.number() : step.rank());
  }
  const Shape busy = step.FrontAxes(*axes);
  // A slice that holds the only sample is no choice among samples.
  const Batched x = step.Take(0);
  if (step.samples().may_move() && x.has_own_axis() &&
      std::ranges::count(busy, x.layout.axis) > 0 && OldDims(node.output())[x.layout.axis] == 1) {
    Shape shifted = busy;
    for (int64_t& axis : shifted) ++axis;
    if (node.op().version >= 10) {
      if (node.num_inputs() < 4) node.AppendInput(nullptr);
      node.SetInput(3, step.builder().Constant(Tensor::FromInts(node.input(1).type().element_type(),
                                                                {std::ssize(shifted)}, shifted)));
    } else {
      node.SetAttribute("axes", shifted);
    }
    node.SetInput(0, step.samples().InFront(step.builder(), x));
    return step.SetOutputs(step.FrontLayout(x));
  }
  step.SetOutputs(step.Avoid(busy, Along::kMoves));
}

// The axes whose entries, in each run of `axes.size()`, are not all `neutral`.
Shape AxesThatChange(const Shape& axes, const std::optional<Contents>& entries, int64_t neutral) {
  if (!entries || axes.empty()) return axes;
  Shape changed;
  for (size_t i = 0; i < entries->size(); ++i) {
    if ((*entries)[i] != neutral) changed.push_back(axes[i % axes.size()]);
  }
  return changed;
}

void BatchPad(Step& step) {
  const Shape axes = step.FrontAxes(step.Ints("axes").value_or(AxesFrom(0, step.rank())));
  std::optional<Contents> pads = step.ContentsOf(1);
  if (const Attribute* given = step.node().FindAttribute("pads")) {
    pads.emplace(given->AsInts().begin(), given->AsInts().end());
  }
  step.SetOutputs(step.Avoid(AxesThatChange(axes, pads, 0), Along::kMoves));
}

void BatchSplit(Step& step) {
  const Node& node = step.node();
  const int64_t axis = step.Axis(0);
  const Layout layout = step.Avoid({axis}, Along::kMoves);
  const bool drops = node.optional_input(1) == nullptr && node.IntOr("keepdims", 1) == 0;
  if (node.IntOr("keepdims", 1) == 0 && !drops) Refuse("the rank of its pieces is not known");
  step.SetOutputs(drops ? WithoutAxes(layout, {axis}) : layout);
}

}  // namespace

bool BatchIndexing(Step& step) {
  const Node& node = step.node();
  if (node.Is(kGather)) {
    BatchGather(step);
  } else if (node.Is(kGatherND)) {
    BatchGatherND(step);
  } else if (node.Is(kGatherElements) || node.Is(kScatterElements)) {
    BatchElements(step);
  } else if (node.Is(kScatterND)) {
    BatchScatterND(step);
  } else if (node.Is(kOneHot)) {
    BatchOneHot(step);
  } else if (node.Is(kSlice)) {
    BatchSlice(step);
  } else if (node.Is(kPad)) {
    BatchPad(step);
  } else if (node.Is(kSplit) || node.Is(kSplitToSequence)) {
    BatchSplit(step);
  } else if (node.Is(kConcat)) {
    const Shape all = AxesFrom(0, static_cast<int64_t>(node.num_inputs()));
    step.SetOutputs(step.Avoid({step.Axis(0)}, Along::kMoves, {all.begin(), all.end()}));
  } else if (node.Is(kTile)) {
    step.SetOutputs(
        step.Avoid(AxesThatChange(AxesFrom(0, step.rank()), step.ContentsOf(1), 1), Along::kMoves));
  } else if (node.Is(kTrilu)) {
    step.SetOutputs(step.Avoid(step.FrontAxes({-2, -1}), Along::kMoves));
  } else {
    return false;
  }
  step.RequireRestShared();
  return true;
}

}  // namespace tenon::onnx::batch

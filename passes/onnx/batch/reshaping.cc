// Operators that read a shape, or give the same elements another.

#include <algorithm>
#include <functional>
#include <numeric>

#include "passes/onnx/batch/step.h"
#include "tenon/support/refusal.h"

namespace tenon::onnx::batch {
namespace {

Dim ProductBefore(const Dims& dims, int64_t axis) {
  return std::accumulate(dims.begin(), dims.begin() + axis, Dim(1), std::multiplies());
}

// The model's arithmetic on sizes goes on seeing the old ones, so it needs no change.
void ReadOldShape(Step& step) {
  const Batched x = step.Take(0);
  Builder& builder = step.builder();
  Value* sizes = &step.samples().SampleShape(builder, x);
  if (!step.samples().may_move()) {
    Shape factors(x.rank(), 1);
    factors[x.layout.axis] = step.samples().old_batch();
    sizes = builder.Emit(kMul, {sizes, IntVector(builder, factors)});
  }
  const auto bound = [&](const char* name, int64_t fallback) {
    const int64_t axis = step.node().IntOr(name, fallback);
    return std::clamp<int64_t>(axis < 0 ? axis + x.rank() : axis, 0, x.rank());
  };
  if (step.node().Is(kSize)) {
    sizes = builder.Emit(kReduceProd, {sizes}, {{"keepdims", 0}});
  } else if (!step.node().attributes().empty()) {
    const Shape axes = AxesFrom(bound("start", 0), bound("end", x.rank()));
    sizes = builder.Emit(kGather, {sizes, IntVector(builder, axes)});
  }
  step.Replace(*sizes, {});
}

// Where a reshaping leaves several old samples, by the order of the elements.
Layout FollowOldSamples(const Batched& x, const Dims& result, int64_t old_batch) {
  const Dim before = ProductBefore(x.sample, x.layout.axis) * x.layout.outer;
  for (int64_t axis = 0; axis < std::ssize(result); ++axis) {
    const Dim outer = ExactDiv(before, ProductBefore(result, axis)).value_or(Dim());
    if (outer.is_number() && ExactDiv(result[axis], outer * old_batch)) {
      return {.kind = Layout::Kind::kOnAxis, .axis = axis, .outer = outer.number()};
    }
  }
  Refuse("no axis of its result is known to hold whole samples");
}

// One old sample stays on its axis if the axes before it stay, and else goes to the first.
Layout ChooseAxis(const Batched& x, const Dims& result) {
  const int64_t axis = x.layout.axis;
  const bool stays = x.layout.is_on_axis() && axis < std::ssize(result) && result[axis] == 1 &&
                     ProductBefore(result, axis) == ProductBefore(x.sample, axis);
  return {.kind = Layout::Kind::kOnAxis,
          .axis = stays ? axis : 0,
          .is_guess = !stays || x.layout.is_guess || std::ranges::count(result, Dim(1)) > 1,
          .lost_at = x.layout.lost_at};
}

// The old target, with room for the batch. A 0 that copies a size, and a -1, make it themselves.
Value& ScaleTarget(Step& step, int64_t rank, int64_t axis) {
  Builder& builder = step.builder();
  Value& target = step.node().input(1);
  const std::optional<Contents> entries = step.ContentsOf(1);
  const Dim entry = entries ? (*entries)[axis] : Dim();
  if (entry == 0 || entry == -1) return target;
  Value& scaled = builder.Emit(kMul, {target, step.samples().Factors(builder, rank, axis)});
  if (!entry.is_unknown() && entry.lower_bound() >= 0) return scaled;
  if (!HasOperator(builder.graph(), kWhere)) Refuse("its target is not known before run time");
  Value& is_open = builder.Emit(kEqual, {target, IntVector(builder, {-1})});
  return builder.Emit(kWhere, {is_open, target, scaled});
}

void BatchReshape(Step& step) {
  Node& node = step.node();
  Builder& builder = step.builder();
  const Samples& samples = step.samples();
  const Batched x = step.Take(0);
  step.RequireRestShared();
  const Dims result = OldDims(node.output());
  if (result.empty()) {
    Value& column = builder.Emit(kReshape, {x.value, IntVector(builder, {-1})});
    return step.Replace(column, step.FrontLayout(x));
  }
  const Layout layout =
      samples.may_move() ? ChooseAxis(x, result) : FollowOldSamples(x, result, samples.old_batch());
  const auto source = [&]() -> Value& {
    if (!samples.may_move() || x.sample.empty()) return *x.value;
    return samples.OnAxis(builder, x, layout.axis);
  };
  const auto is_size = [](Dim size) { return size.is_number() && size.number() > 0; };
  if (std::ranges::all_of(result, is_size)) {
    Shape target = *node.output().type().static_shape();
    const Dim size = samples.batch() * (target[layout.axis] / samples.old_batch());
    target[layout.axis] = size.is_number() ? size.number() : -1;
    return step.Replace(builder.Emit(kReshape, {source(), IntVector(builder, target)}), layout);
  }
  if (!samples.may_move())
    Refuse("with several samples in the old batch, its sizes must be numbers");
  if (node.Is(kFlatten)) {
    const int64_t given = node.IntOr("axis", 1);
    const int64_t axis = given < 0 ? given + x.rank() : given;
    Layout front = layout.WithAxis(0);
    front.is_guess |= layout.axis != 0;
    node.SetInput(0, axis == 0 ? samples.InFront(builder, x) : samples.OnAxis(builder, x, 0));
    node.SetAttribute("axis", std::max<int64_t>(axis, 1));
    return step.SetOutputs(front);
  }
  node.SetInput(1, ScaleTarget(step, std::ssize(result), layout.axis));
  node.SetInput(0, source());
  step.SetOutputs(layout);
}

Shape Shifted(Shape axes) {
  for (int64_t& axis : axes) ++axis;
  return axes;
}

void BatchSqueeze(Step& step) {
  const Batched x = step.Take(0);
  Shape axes = step.FrontAxes(step.Ints("axes").value_or(Shape()));
  if (axes.empty()) {
    const Dims old = OldDims(*x.value);
    for (int64_t axis = 0; axis < x.rank(); ++axis) {
      if (!old[axis].is_number()) Refuse("which axes it drops is not known before run time");
      if (old[axis] == 1) axes.push_back(axis);
    }
  }
  Builder& builder = step.builder();
  if (axes.empty()) return step.Replace(*x.value, x.layout);
  if (x.layout.is_on_axis() && std::ranges::count(axes, x.layout.axis) == 0) {
    return step.Replace(Emit(builder, kSqueeze, {x.value}, {{"axes", axes}}),
                        WithoutAxes(x.layout, axes));
  }
  Value& all = step.samples().InFront(builder, x);
  step.Replace(Emit(builder, kSqueeze, {all}, {{"axes", Shifted(axes)}}), step.FrontLayout(x));
}

void BatchUnsqueeze(Step& step) {
  const Batched x = step.Take(0);
  Shape axes = step.Ints("axes").value_or(Shape());
  for (int64_t& axis : axes) axis += axis < 0 ? x.rank() + std::ssize(axes) : 0;
  std::ranges::sort(axes);
  if (!x.layout.is_on_axis()) {
    return step.Replace(Emit(step.builder(), kUnsqueeze, {x.value}, {{"axes", Shifted(axes)}}),
                        x.layout);
  }
  Layout layout = x.layout;
  for (const int64_t axis : axes) layout.axis += axis <= layout.axis ? 1 : 0;
  step.SetOutputs(layout);
}

void BatchTranspose(Step& step) {
  const Batched x = step.Take(0);
  Shape reversed = AxesFrom(0, x.rank());
  std::ranges::reverse(reversed);
  Shape permutation = step.FrontAxes(step.Ints("perm").value_or(reversed));
  if (x.layout.is_on_axis()) {
    const auto place = std::ranges::find(permutation, x.layout.axis);
    return step.SetOutputs(x.layout.WithAxis(place - permutation.begin()));
  }
  permutation = Shifted(permutation);
  permutation.insert(permutation.begin(), 0);
  step.node().SetAttribute("perm", permutation);
  step.SetOutputs(x.layout);
}

void BatchExpand(Step& step) {
  Node& node = step.node();
  Builder& builder = step.builder();
  const Batched x = step.Take(0);
  step.RequireRestShared();
  const Dims result = OldDims(node.output());
  const int64_t rank = std::ssize(result);
  const Dim length = OldDims(node.input(1))[0];
  if (!length.is_number()) Refuse("the length of its target is not known before run time");
  const int64_t axis = x.layout.axis + rank - x.rank();
  if (x.layout.is_on_axis() && result[axis] == OldDims(*x.value)[x.layout.axis]) {
    if (const int64_t entry = axis - (rank - length.number()); entry >= 0) {
      node.SetInput(1, WithEntry(builder, node.input(1), length.number(), entry, 1));
    }
    return step.SetOutputs(x.layout.WithAxis(axis));
  }
  if (!step.samples().may_move()) Refuse("it may repeat the samples");
  node.SetInput(0, step.samples().InFront(builder, Samples::Padded(builder, x, rank)));
  step.SetOutputs(step.FrontLayout(x));
}

void BatchSequenceAt(Step& step) {
  if (step.IsBatched(1)) step.RequireRestShared();
  step.SetOutputs(step.samples().LayoutOf(&step.node().input()));
}

}  // namespace

bool BatchReshaping(Step& step) {
  const Node& node = step.node();
  if (node.Is(kSequenceLength)) return true;
  if (node.Is(kSequenceAt)) {
    BatchSequenceAt(step);
    return true;
  }
  if (node.Is(kShape) || node.Is(kSize)) {
    ReadOldShape(step);
  } else if (node.Is(kReshape) || node.Is(kFlatten)) {
    BatchReshape(step);
  } else if (node.Is(kSqueeze)) {
    BatchSqueeze(step);
  } else if (node.Is(kUnsqueeze)) {
    BatchUnsqueeze(step);
  } else if (node.Is(kTranspose)) {
    BatchTranspose(step);
  } else if (node.Is(kExpand)) {
    BatchExpand(step);
  } else {
    return false;
  }
  step.RequireRestShared();
  return true;
}

}  // namespace tenon::onnx::batch

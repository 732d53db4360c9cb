#include "passes/onnx/batch/samples.h"

#include <algorithm>
#include <numeric>

#include "tenon/onnx/evaluate.h"
#include "tenon/support/refusal.h"

namespace tenon::onnx::batch {
namespace {

// Here a 0 in the target is a size.
Value& ReshapeTo(Builder& builder, Value& value, Value& target) {
  const bool has_allowzero = builder.graph().opset("") >= 14;
  return builder.Emit(kReshape, {value, target},
                      {{"allowzero", has_allowzero ? Attribute(1) : Attribute()}});
}

Value& MoveAxis(Builder& builder, Value& value, int64_t rank, int64_t from, int64_t to) {
  if (from == to) return value;
  Shape permutation = AxesFrom(0, rank);
  permutation.erase(permutation.begin() + from);
  permutation.insert(permutation.begin() + to, from);
  return builder.Emit(kTranspose, {value}, {{"perm", permutation}});
}

Value& Entries(Builder& builder, Value& vector, int64_t first, int64_t last) {
  return builder.Emit(kGather, {vector, IntVector(builder, AxesFrom(first, last))});
}

// Whether the value is the same all along the axis, since it was only stretched there.
bool IsStretchedAlong(const Value& value, int64_t axis) {
  if (value.ProducedBy(kConstantOfShape) != nullptr) return true;
  const Node* expand = value.ProducedBy(kExpand);
  if (expand == nullptr || !expand->input().type().has_rank()) return false;
  const Type source = expand->input().type();
  const int64_t own = axis - (value.type().rank() - source.rank());
  return own < 0 || source.dim(own) == 1;
}

bool RepeatsAlong(const Tensor& tensor, int64_t axis, int64_t period) {
  const auto part = [&](int64_t start) {
    return Evaluate(
        kSlice, {tensor},
        {{"starts", Shape{start}}, {"ends", Shape{start + period}}, {"axes", Shape{axis}}});
  };
  const std::optional<Tensor> first = part(0);
  for (int64_t start = period; first && start < tensor.shape()[axis]; start += period) {
    if (part(start) != first) return false;
  }
  return first.has_value();
}

}  // namespace

Dims OldDims(const Value& value) {
  if (!value.type().has_rank()) Refuse("the rank of ", Named(value.name()), " is not known");
  return {value.type().dims().begin(), value.type().dims().end()};
}

Value& IntVector(Builder& builder, const Shape& values) {
  return builder.Constant(Tensor::Vector(values));
}

Shape AxesFrom(int64_t first, int64_t last) {
  Shape axes(std::max<int64_t>(last - first, 0));
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

Value& WithEntry(Builder& builder, Value& sizes, int64_t length, int64_t index, int64_t size) {
  Shape keep(length, 1);
  Shape fill(length, 0);
  keep[index] = 0;
  fill[index] = size;
  return builder.Emit(
      kAdd, {builder.Emit(kMul, {sizes, IntVector(builder, keep)}), IntVector(builder, fill)});
}

Layout Samples::LayoutOf(const Value* value) const {
  const auto found = layouts_.find(value);
  return found != layouts_.end() ? found->second : Layout();
}

void Samples::Set(Value& value, const Layout& layout) {
  layouts_[&value] = layout;
  if (!layout.is_shared()) value.SetDeclaredType(value.declared_type().WithoutShape());
}

Batched Samples::Of(Value& value) const {
  Batched x{&value, LayoutOf(&value), OldDims(value)};
  if (x.layout.is_on_axis()) {
    x.sample[x.layout.axis] = ExactDiv(x.sample[x.layout.axis], old_batch_).value_or(Dim());
  }
  return x;
}

Value& Samples::SampleShape(Builder& builder, const Batched& x) const {
  if (std::ranges::all_of(x.sample, &Dim::is_number)) {
    Shape sizes;
    for (const Dim size : x.sample) sizes.push_back(size.number());
    return IntVector(builder, sizes);
  }
  Value& shape = builder.Emit(kShape, {x.value});
  if (x.layout.is_shared()) return shape;
  if (!x.layout.is_on_axis()) return Entries(builder, shape, 1, x.rank() + 1);
  const int64_t axis = x.layout.axis;
  if (x.sample[axis].is_number()) {
    return WithEntry(builder, shape, x.rank(), axis, x.sample[axis].number());
  }
  return builder.Emit(kDiv, {shape, Factors(builder, x.rank(), axis)});
}

Value& Samples::Factors(Builder& builder, int64_t rank, int64_t axis) const {
  std::vector<Value*> parts;
  if (axis > 0) parts.push_back(&IntVector(builder, Shape(axis, 1)));
  parts.push_back(&count_);
  if (axis + 1 < rank) parts.push_back(&IntVector(builder, Shape(rank - axis - 1, 1)));
  return builder.Emit(kConcat, parts, {{"axis", 0}});
}

Value& Samples::Repeated(Builder& builder, Value& value, const Dims& dims, int64_t axis) const {
  const bool expands = dims[axis] == 1 && HasOperator(builder.graph(), kExpand);
  return builder.Emit(expands ? kExpand : kTile, {value, Factors(builder, std::ssize(dims), axis)});
}

Value& Samples::InFront(Builder& builder, const Batched& x) const {
  if (x.layout.is_shared()) {
    const Batched row = Padded(builder, x, x.rank() + 1);
    return Repeated(builder, *row.value, row.sample, 0);
  }
  if (!x.layout.is_on_axis()) return *x.value;
  if (x.layout.outer != 1) Refuse("the samples are interleaved here");
  const int64_t axis = x.layout.axis;
  Value* split = nullptr;
  if (x.sample[axis] == 1) {
    split = Emit(builder, kUnsqueeze, {x.value}, {{"axes", Shape{axis + 1}}});
  } else {
    Value& sizes = SampleShape(builder, x);
    std::vector<Value*> parts = {&count_, &Entries(builder, sizes, axis, x.rank())};
    if (axis > 0) parts.insert(parts.begin(), &Entries(builder, sizes, 0, axis));
    split = &ReshapeTo(builder, *x.value, builder.Emit(kConcat, parts, {{"axis", 0}}));
  }
  return MoveAxis(builder, *split, x.rank() + 1, axis, 0);
}

Value& Samples::OnAxis(Builder& builder, const Batched& x, int64_t axis) const {
  if (x.layout.is_shared()) {
    const Batched one = OneSampleOf(builder, x, axis);
    return Repeated(builder, *one.value, one.sample, axis);
  }
  if (x.layout.is_on_axis()) {
    if (x.layout.axis == axis) return *x.value;
    if (!may_move()) Refuse("its operands hold the samples on different axes, so it mixes them");
    if (x.sample[axis] == 1 && x.sample[x.layout.axis] == 1) {
      Shape permutation = AxesFrom(0, x.rank());
      std::swap(permutation[axis], permutation[x.layout.axis]);
      return builder.Emit(kTranspose, {x.value}, {{"perm", permutation}});
    }
  }
  Value& moved = MoveAxis(builder, InFront(builder, x), x.rank() + 1, 0, axis);
  if (x.sample[axis] == 1) return Emit(builder, kSqueeze, {moved}, {{"axes", Shape{axis + 1}}});
  return ReshapeTo(builder, moved,
                   builder.Emit(kMul, {SampleShape(builder, x), Factors(builder, x.rank(), axis)}));
}

Batched Samples::Padded(Builder& builder, Batched x, int64_t rank) {
  const int64_t more = rank - x.rank();
  if (more <= 0) return x;
  const int64_t first = x.layout.kind == Layout::Kind::kInFront ? 1 : 0;
  x.value = Emit(builder, kUnsqueeze, {x.value}, {{"axes", AxesFrom(first, first + more)}});
  x.sample.insert(x.sample.begin(), more, 1);
  if (x.layout.is_on_axis()) x.layout.axis += more;
  return x;
}

Batched Samples::OneSampleOf(Builder& builder, const Batched& shared, int64_t axis) const {
  if (old_batch_ == 1) return shared;
  const Dim size = ExactDiv(shared.sample[axis], old_batch_).value_or(Dim());
  const Tensor* constant = shared.value->constant_tensor();
  if (!size.is_number() || !(constant != nullptr ? RepeatsAlong(*constant, axis, size.number())
                                                 : IsStretchedAlong(*shared.value, axis))) {
    Refuse(Named(shared.value->name()), " is not known to be the same for each of the ", old_batch_,
           " samples");
  }
  Batched one = shared;
  one.sample[axis] = size;
  one.value = Emit(builder, kSlice, {shared.value},
                   {{"starts", Shape{0}}, {"ends", Shape{size.number()}}, {"axes", Shape{axis}}});
  return one;
}

}  // namespace tenon::onnx::batch

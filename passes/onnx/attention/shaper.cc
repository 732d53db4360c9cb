#include "passes/onnx/attention/shaper.h"

#include <algorithm>

namespace tenon::onnx::rules {

const Shaper::Source* Shaper::Find(Dim size) const {
  const auto found = std::ranges::find(sources_, size, &Source::size);
  return found != sources_.end() ? &*found : nullptr;
}

void Shaper::Add(Dim size, std::function<Operand()> compute) {
  if (size.is_symbolic() && !Knows(size)) sources_.push_back({size, std::move(compute)});
}

Operand Shaper::Compute(Dim size) {
  if (size.is_number()) return Ints({size.number()});
  const auto source = std::ranges::find(sources_, size, &Source::size);
  if (source == sources_.end()) {
    failed_ = true;
    return Ints({1});
  }
  if (source->computed == nullptr) source->computed = source->compute().get();
  return source->computed;
}

void Shaper::Learn(const Sized& tensor) {
  for (int64_t axis = 0; axis < tensor.rank(); ++axis) {
    Add(tensor.dims[axis], [this, axis, value = tensor.value] {
      return builder_->Emit(kShape, {value}, {{"start", axis}, {"end", axis + 1}});
    });
  }
}

void Shaper::LearnElements(Value& vector) {
  const Contents elements = facts_->contents(vector).value_or(Contents());
  for (int64_t i = 0; i < std::ssize(elements); ++i) {
    Add(elements[i], [this, i, &vector] { return builder_->Emit(kGather, {vector, Ints({i})}); });
  }
}

Dim Shaper::Common(Dim a, Dim b) {
  const Dim common = Broadcast(a, b);
  if (IsPositive(a) && IsPositive(b)) AssumePositive(common);
  if (!Knows(a) || !Knows(b)) return common;
  // Of all ways to compute it, shape inference sees through this one.
  Add(common, [this, a, b] {
    Value& first = builder_->Emit(kExpand, {Ints({0}), Compute(a)});
    return builder_->Emit(kShape, {builder_->Emit(kExpand, {first, Compute(b)})});
  });
  return common;
}

Dim Shaper::Product(std::span<const Dim> sizes) {
  Dim product = 1;
  for (const Dim size : sizes) {
    if (IsPositive(product) && IsPositive(size)) AssumePositive(product * size);
    if (Knows(product) && Knows(size)) {
      Add(product * size, [this, product, size] {
        return builder_->Emit(kMul, {Compute(product), Compute(size)});
      });
    }
    product = product * size;
  }
  return product;
}

Operand Shaper::Vector(const Dims& sizes) {
  if (std::ranges::all_of(sizes, &Dim::is_number)) {
    Shape numbers;
    for (const Dim size : sizes) numbers.push_back(size.number());
    return Ints(numbers);
  }
  std::vector<Value*> parts;
  for (const Dim size : sizes) parts.push_back(Compute(size).get());
  return parts.size() == 1 ? Operand(parts[0]) : builder_->Emit(kConcat, parts, {{"axis", 0}});
}

bool Shaper::IsPositive(Dim size) const {
  return std::ranges::find(positive_, size) != positive_.end() || facts_->IsPositive(size);
}

Sized Shaper::Transpose(const Sized& tensor, const Shape& permutation) {
  return {Transposed(*builder_, *tensor.value, permutation).get(),
          Permuted(tensor.dims, permutation)};
}

Sized Shaper::Unsqueeze(const Sized& tensor, int64_t axis) {
  Dims dims = tensor.dims;
  dims.insert(dims.begin() + axis, 1);
  return {builder_->Emit(kUnsqueeze, {tensor.value, Ints({axis})}).get(), dims};
}

Sized Shaper::Squeeze(const Sized& tensor, int64_t axis) {
  Dims dims = tensor.dims;
  dims.erase(dims.begin() + axis);
  return {builder_->Emit(kSqueeze, {tensor.value, Ints({axis})}).get(), dims};
}

Sized Shaper::WithRank(Sized tensor, int64_t rank) {
  while (tensor.rank() < rank) tensor = Unsqueeze(tensor, 0);
  return tensor;
}

Sized Shaper::Cast(const Sized& tensor, ElementType from, ElementType to) {
  if (from == to) return tensor;
  return {builder_->Emit(kCast, {tensor.value}, {{"to", static_cast<int64_t>(to)}}).get(),
          tensor.dims};
}

Sized Shaper::Reshape(const Sized& tensor, const Dims& dims) {
  if (tensor.dims == dims) return tensor;
  // A 0 copies a size.
  Shape target;
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    if (dims[axis].is_number() && dims[axis].number() > 0) {
      target.push_back(dims[axis].number());
    } else if (axis < tensor.dims.size() && dims[axis].IsSameAs(tensor.dims[axis])) {
      target.push_back(0);
    } else {
      return {builder_->Emit(kReshape, {tensor.value, Vector(dims)}, {{"allowzero", 1}}).get(),
              dims};
    }
  }
  return {builder_->Emit(kReshape, {tensor.value, Ints(target)}).get(), dims};
}

Sized Shaper::Expand(const Sized& tensor, const Dims& dims) {
  if (tensor.dims == dims) return tensor;
  Dims growth = dims;
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    if (dims[axis] == tensor.dims[axis]) growth[axis] = 1;
  }
  return {builder_->Emit(kExpand, {tensor.value, Vector(growth)}).get(), dims};
}

Sized Shaper::Fill(const Sized& tensor) {
  Dims filled = tensor.dims;
  Dims pads(2 * filled.size(), 0);
  for (size_t axis = 0; axis < filled.size(); ++axis) {
    const Dim size = filled[axis];
    if (IsPositive(size)) continue;
    filled[axis] = Max(size, 1);
    pads[filled.size() + axis] = filled[axis] - size;
    Add(filled[axis] - size, [this, size] {
      Value& given = Compute(size);
      return builder_->Emit(kSub, {builder_->Emit(kMax, {given, Ints({1})}), given});
    });
  }
  if (filled == tensor.dims) return tensor;
  return {builder_->Emit(kPad, {tensor.value, Vector(pads)}).get(), filled};
}

Sized Shaper::Trim(const Sized& tensor, const Dims& dims) {
  Shape axes;
  Dims ends;
  for (int64_t axis = 0; axis < tensor.rank(); ++axis) {
    if (dims[axis] == tensor.dims[axis]) continue;
    axes.push_back(axis);
    ends.push_back(dims[axis]);
  }
  if (axes.empty()) return tensor;
  Value& starts = Ints(Shape(axes.size(), 0));
  return {builder_->Emit(kSlice, {tensor.value, starts, Vector(ends), Ints(axes)}).get(), dims};
}

bool CoversSizes(const Dims& from, const Dims& to) {
  return std::ranges::equal(from, to, [](Dim own, Dim other) {
    return own == other || (own.is_symbolic() && Broadcast(own, other) == own);
  });
}

}  // namespace tenon::onnx::rules

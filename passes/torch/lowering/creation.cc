// Operators that make a tensor, or change its type.

#include "passes/torch/lowering/lowering.h"

namespace tenon::torch {

using namespace onnx;
using enum ElementType;

namespace {

// zeros(size, dtype...), new_zeros(self, size, dtype...) and zeros_like(self, dtype...). The forms
// of `full` have the value before the dtype.
Expr Filled(Call& c) {
  const std::string_view name = c.name();
  const bool is_like = name.ends_with("_like");
  const bool is_new = name.starts_with("new_");
  const bool has_value = name.find("full") != std::string_view::npos;
  const size_t after = is_new ? 2 : 1;
  const Expr shape = is_like ? c[0].ShapeOf() : c.WholeList(after - 1);
  ElementType type = is_like || is_new ? c[0].element() : kFloat32;
  if (name == "full" && !c[after].is_float()) type = c[after].element();
  // The overloads with names for the axes have None for those before the dtype.
  const bool has_names = !is_like && !is_new &&
                         c.size() == (name == "empty" ? 7
                                      : has_value     ? 7
                                                      : 6);
  type = c.Dtype(after + (has_value ? 1 : 0) + (has_names ? 1 : 0), type);
  const double value = name.find("ones") != std::string_view::npos ? 1 : 0;
  const Expr filled = (has_value ? c.As(after, type)
                                 : c.Constant(Tensor::FromDoubles(type, {}, std::vector{value})))
                          .Fill(shape);
  return is_like ? filled.Known(c[0].type().WithElementType(type)) : filled;
}

Expr Random(Call& c) {
  const bool is_like = c.name().ends_with("_like");
  Require(is_like || c.size() == 5, "a generator is not supported");
  const Expr like = is_like ? c[0] : c.Constant(Tensor::Scalar(0.0F)).Fill(c.WholeList(0));
  const auto type = static_cast<int64_t>(c.Dtype(1, like.element()));
  return like.Op(c.name().starts_with("randn") ? kRandomNormalLike : kRandomUniformLike, {},
                 {{"dtype", type}});
}

// One to three numbers, then dtype, layout, device and pin_memory.
Expr Arange(Call& c) {
  Require(c.size() >= 5, "this overload is not supported");
  const size_t count = c.size() - 4;
  bool is_real = false;
  for (size_t i = 0; i < count; ++i) is_real |= c[i].is_float();
  const ElementType type = c.Dtype(count, is_real ? kFloat32 : kInt64);
  // For int64 the numbers are truncated first. For other integers they are after counting.
  const ElementType counted = is_real && type != kInt64 ? kFloat64 : kInt64;
  const Expr end = c.As(count == 1 ? 0 : 1, counted).Scalar();
  const Expr start = count == 1 ? end.Like(0) : c.As(0, counted).Scalar();
  const Expr step = count == 3 ? c.As(2, counted).Scalar() : end.Like(1);
  if (counted == kInt64) return start.Op(kRange, {end, step}).Cast(type);
  // Range adds step after step, and so drifts.
  const ElementType stepped = IsFloat(type) ? kFloat64 : kInt64;
  const Expr places = ((end - start) / step).Op(kCeil).Cast(kInt64).Iota().Cast(stepped);
  return (places * step.Cast(stepped) + start.Cast(stepped)).Cast(type);
}

// Each half is counted from its own end, by a step that is rounded to the result's type.
Expr Linspace(Call& c) {
  const ElementType type = c.Dtype(3, kFloat32);
  const Expr count = c.As(2, kInt64);
  const ElementType stepped = IsFloat(type) ? type : kFloat64;
  const Expr start = c.As(0, type).Cast(kFloat64);
  const Expr end = c.As(1, type).Cast(kFloat64);
  const auto rounded = [&](const Expr& x) { return x.Cast(stepped).Cast(kFloat64); };
  const Expr step =
      rounded(rounded(end - start) / Maximum(count - 1, count.Like(1)).Cast(kFloat64));
  const Expr places = count.Iota();
  return Where(Less(places, Maximum(count / 2, count.Like(1))),
               places.Cast(kFloat64) * step + start,
               end - (count - 1 - places).Cast(kFloat64) * step)
      .Cast(type);
}

Expr FromPython(Call& c) {
  const Expr data = c.IsList(0) ? c.WholeList(0) : c[0];
  Require(data.type().is_tensor(), "a list of tensors is not supported");
  return data.Cast(c.Dtype(1, data.is_float() && !c.IsTensor(0) ? kFloat32 : data.element()));
}

// Among the overloads, the dtype follows the tensor or a device.
Expr To(Call& c) {
  const auto is_dtype = [&](size_t i) {
    return c.Is(i, TypeKind::kInt) || (c.IsTracedNumber(i) && c[i].element() == kInt64);
  };
  if (c.IsTensor(1) && !is_dtype(1)) return c.As(0, c[1].element());
  const size_t at = is_dtype(1) || c.size() >= 7 ? 1 : 2;
  return is_dtype(at) ? c.As(0, c.Dtype(at, kUnknown)) : c[0];
}

}  // namespace

void AddCreation(Lowerings& table) {
  table.Add("zeros ones empty full", ".......", Filled);
  table.Add("zeros_like ones_like empty_like full_like new_zeros new_ones new_empty new_full",
            "T......", Filled);
  table.Add("rand randn", "......", Random);
  table.Add("rand_like randn_like", "T.....", Random);
  table.Add("arange", ".......", Arange);
  table.Add("linspace", ".......", Linspace);
  table.Add("eye", "......", [](Call& c) {
    const size_t columns = c.size() == 6 ? 1 : 0;
    return Equal(c[0].Iota().Unsqueeze({1}), c[columns].Iota())
        .Cast(c.Dtype(columns + 1, kFloat32));
  });
  table.Add("tensor as_tensor", "T...", FromPython);
  table.Add("scalar_tensor", ".....", [](Call& c) { return c.As(0, c.Dtype(1, kFloat32)); });
  table.Add("to", "TT......", To);
  table.Add("type_as", "TT", [](Call& c) { return c.As(0, c[1].element()); });
  // The kind of the node's output decides the cast.
  table.Add("Int Float Bool item IntImplicit FloatImplicit ScalarImplicit prim::NumToTensor", "T",
            [](Call& c) { return c[0]; });
  table.Add("prim::dtype", "T", [](Call& c) { return c[0].Ints({DtypeNumber(c[0].element())}); });
  table.Add("is_floating_point", "T",
            [](Call& c) { return c.Constant(Tensor::Scalar(c[0].is_float())); });
}

}  // namespace tenon::torch

// Operators that make a tensor, or change its type.

#include "passes/torch/lowering/lowering.h"

namespace tenon::torch {

using namespace onnx;
using enum ElementType;

namespace {

Expr Filled(Call& c) {
  const std::string_view name = c.name();
  const bool is_like = name.ends_with("_like");
  const bool has_value = c.Takes("fill_value");
  const Expr shape = is_like ? c["self"].ShapeOf() : c.WholeList("size");
  ElementType type = is_like || name.starts_with("new_") ? c["self"].element() : kFloat32;
  if (name == "full" && !c["fill_value"].is_float()) type = c["fill_value"].element();
  type = c.Dtype("dtype", type);
  const double value = name.find("ones") != std::string_view::npos ? 1 : 0;
  const Expr filled = (has_value ? c.As("fill_value", type)
                                 : c.Constant(Tensor::FromDoubles(type, {}, std::vector{value})))
                          .Fill(shape);
  return is_like ? filled.Known(c["self"].type().WithElementType(type)) : filled;
}

Expr Random(Call& c) {
  const bool is_like = c.name().ends_with("_like");
  Require(!c.Has("generator"), "a generator is not supported");
  const Expr like =
      is_like ? c["self"] : c.Constant(Tensor::Scalar(0.0F)).Fill(c.WholeList("size"));
  const auto type = static_cast<int64_t>(c.Dtype("dtype", like.element()));
  return like.Op(c.name().starts_with("randn") ? kRandomNormalLike : kRandomUniformLike, {},
                 {{"dtype", type}});
}

Expr Arange(Call& c) {
  bool is_real = false;
  for (const Arg arg : {"start", "end", "step"}) is_real |= c.Has(arg) && c[arg].is_float();
  const ElementType type = c.Dtype("dtype", is_real ? kFloat32 : kInt64);
  // For int64 the numbers are truncated first. For other integers they are after counting.
  const ElementType counted = is_real && type != kInt64 ? kFloat64 : kInt64;
  const Expr end = c.As("end", counted).Scalar();
  const Expr start = c.As("start", counted, 0).Scalar();
  const Expr step = c.As("step", counted, 1).Scalar();
  if (counted == kInt64) return start.Op(kRange, {end, step}).Cast(type);
  // Range adds step after step, and so drifts.
  const ElementType stepped = IsFloat(type) ? kFloat64 : kInt64;
  const Expr places = ((end - start) / step).Op(kCeil).Cast(kInt64).Iota().Cast(stepped);
  return (places * step.Cast(stepped) + start.Cast(stepped)).Cast(type);
}

Expr FromPython(Call& c) {
  const Expr data = c.IsList("data|t") ? c.WholeList("data|t") : c["data|t"];
  Require(data.type().is_tensor(), "a list of tensors is not supported");
  return data.Cast(
      c.Dtype("dtype", data.is_float() && !c.IsTensor("data|t") ? kFloat32 : data.element()));
}

Expr To(Call& c) {
  if (!c.Has("other")) return c.As("self", c.Dtype("dtype", c["self"].element()));
  // PyTorch's exporter writes the number of a dtype as a tensor.
  const bool is_dtype = IsTracedNumber(c.Raw("other")) && c["other"].element() == kInt64;
  return c.As("self", is_dtype ? c.Dtype("other", kUnknown) : c["other"].element());
}

Expr TriangleIndices(Call& c) {
  const Expr diagonal = c["col"].Iota() - c["row"].Iota().Unsqueeze({1});
  const Expr is_inside = c.name() == "triu_indices" ? LessOrEqual(c["offset"], diagonal)
                                                    : LessOrEqual(diagonal, c["offset"]);
  return is_inside.Op(kNonZero).Cast(c.Dtype("dtype", kInt64));
}

}  // namespace

// Each half is counted from its own end, by a step that is rounded to the result's type.
Expr Linspace(const Expr& first, const Expr& last, const Expr& count, ElementType type) {
  const ElementType stepped = IsFloat(type) ? type : kFloat64;
  const Expr start = first.Cast(type).Cast(kFloat64);
  const Expr end = last.Cast(type).Cast(kFloat64);
  const auto rounded = [&](const Expr& x) { return x.Cast(stepped).Cast(kFloat64); };
  const Expr step =
      rounded(rounded(end - start) / Maximum(count - 1, count.Like(1)).Cast(kFloat64));
  const Expr places = count.Iota();
  return Where(Less(places, Maximum(count / 2, count.Like(1))),
               places.Cast(kFloat64) * step + start,
               end - (count - 1 - places).Cast(kFloat64) * step)
      .Cast(type);
}

void AddCreation(Lowerings& table) {
  table.Add(
      "zeros ones empty full zeros_like ones_like empty_like full_like new_zeros new_ones "
      "new_empty new_full",
      Filled);
  table.Add("rand randn rand_like randn_like", Random);
  table.Add("arange", Arange);
  table.Add("linspace", [](Call& c) {
    return Linspace(c["start"], c["end"], c.As("steps", kInt64), c.Dtype("dtype", kFloat32));
  });
  table.Add("logspace", [](Call& c) {
    const ElementType type = c.Dtype("dtype", kFloat32);
    const Expr exponents =
        Linspace(c.As("start", type), c.As("end", type), c.As("steps", kInt64), kFloat64);
    return c.As("base", kFloat64).Op(kPow, {exponents}).Cast(type);
  });
  table.Add("tril_indices triu_indices", TriangleIndices);
  table.Add("eye", [](Call& c) {
    return Equal(c["n"].Iota().Unsqueeze({1}), c["m|n"].Iota()).Cast(c.Dtype("dtype", kFloat32));
  });
  table.Add("tensor as_tensor", FromPython);
  table.Add("scalar_tensor", [](Call& c) { return c.As("s", c.Dtype("dtype", kFloat32)); });
  table.Add("to", To);
  table.Add("type_as", [](Call& c) { return c.As("self", c["other"].element()); });
  // The kind of the node's output decides the cast.
  table.Add("Int Float Bool item IntImplicit FloatImplicit ScalarImplicit prim::NumToTensor",
            [](Call& c) { return c["self"]; });
  table.Add("prim::dtype",
            [](Call& c) { return c["self"].Ints({DtypeNumber(c["self"].element())}); });
  table.Add("is_floating_point",
            [](Call& c) { return c.Constant(Tensor::Scalar(c["self"].is_float())); });
}

}  // namespace tenon::torch

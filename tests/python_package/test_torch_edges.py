"""Lowerings against PyTorch, on the values, sizes and types where a formula tends to break."""

import math

import numpy as np
import pytest
from edges_support import DOUBLE, FLOAT, HALF, INF, MARKS, NAN, Expressions, check, each, nn, noise
from torch_support import results, torch

import judge
import tenon

pytestmark = MARKS
INTEGERS = [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]
SIZES = [0, 1e-30, 1e-8, 3e-7, 1e-4, 0.1, 0.5, 1, 2.5, 4, 9, 12, 30, 80, 300, 6e4, 1e20, INF]
REALS = [NAN, *SIZES, *(-float(size) for size in SIZES)]


def pairs(values, dtype):
    x = torch.tensor(values, dtype=torch.float64 if dtype.is_floating_point else torch.int64)
    return x.to(dtype)[:, None].clone(), x.to(dtype)


@pytest.mark.parametrize("dtype", [HALF, FLOAT, DOUBLE], ids=str)
def test_functions_of_one_number(dtype):
    x = pairs(REALS, dtype)[1]
    texts = each("x.@()", "log1p expm1 sign trunc frac rsqrt log2 log10 exp2 isinf isfinite")
    texts += ";" + each(
        "F.@(x)", "logsigmoid softplus hardshrink softshrink relu6 celu elu selu silu"
    )
    texts += "; F.celu(x, -1.); F.celu(x, 3.); F.softplus(x, -2, 5); F.threshold(x, 0.09997, 5)"
    texts += "; F.prelu(x, x.new_full((1,), 0.25)); x.nan_to_num(); 1 / x.trunc()"
    texts += "; x ** 0.5; x ** -0.5; x.clamp(nan, 1); x.clamp(2, 1)"
    if dtype != DOUBLE:
        texts += "; x.erf(); x.erfc(); F.mish(x); F.leaky_relu(x, 1e-8); x.round(decimals=1)"
    check(texts, x)


@pytest.mark.parametrize("dtype", [HALF, FLOAT, DOUBLE], ids=str)
def test_functions_of_two_numbers(dtype):
    extra = [1e200, 1e-200] if dtype == DOUBLE else []
    texts = each("x.@(y)", "hypot logaddexp xlogy maximum minimum")
    check(texts + ("" if dtype == DOUBLE else "; x.atan2(y)"), pairs(REALS + extra, dtype))
    values = [0, -0.0, 0.1, -0.1, 1, -1, 2.5, -7, 300, INF, -INF, NAN]
    texts = "x // y; x % y; x.fmod(y); x.div(y, rounding_mode='trunc'); x // 0.1; x.clamp(y, y + 1)"
    check(texts + "; x.lerp(y, 1.); x.lerp(y, 0.)", pairs(values, dtype))


def test_a_spelt_out_gelu_keeps_its_form():
    def gelu(x):
        return x * 0.5 * (1 + torch.erf(x / math.sqrt(2)))

    assert [n.op_type for n in tenon.from_torch(gelu, torch.randn(3)).graph.node] == ["Gelu"]


def test_the_tail_of_a_sigmoid_is_right_where_something_magnifies_it():
    x = pairs(REALS, FLOAT)[1]
    check("1 / x.sigmoid(); x.sigmoid().sqrt(); x.sigmoid().log() - 1", x)
    check("x.sigmoid()", x, near=2e-7)


def test_activations_between_layers_stay_single_operators():
    layers = [nn.Sigmoid(), nn.ELU(), nn.SELU(), nn.PReLU(), nn.MaxPool1d(2)]
    net = nn.Sequential(*(m for layer in layers for m in (layer, nn.Conv1d(2, 2, 1))))
    model = tenon.from_torch(net, torch.randn(1, 2, 4), passes="none")
    others = [node.op_type for node in model.graph.node if node.op_type != "Conv"]
    assert others == ["Sigmoid", "Elu", "Selu", "PRelu", "MaxPool"]


@pytest.mark.parametrize(
    ("layers", "operators"),
    [
        ([nn.SiLU(), nn.LayerNorm(4)], "Sigmoid Mul LayerNormalization"),
        ([nn.Sigmoid(), nn.SiLU()], "Sigmoid Sigmoid Mul"),
        ([nn.MaxPool2d(2), nn.LeakyReLU()], "MaxPool LeakyRelu"),
        ([nn.Softplus(), nn.CELU()], "Softplus Elu"),
        ([nn.Upsample(scale_factor=0.5)], "Resize"),
        ([nn.Upsample(scale_factor=1.5, mode="bilinear")], "Resize"),
    ],
)
def test_usual_layers_need_no_more_operators(layers, operators):
    net = nn.Sequential(*layers, nn.Conv2d(2, 2, 1))
    model = tenon.from_torch(net, torch.randn(1, 2, 4, 4), dynamic_axes={"input": [0, 2]})
    assert [node.op_type for node in model.graph.node] == [*operators.split(), "Conv"]


def test_a_sigmoid_is_exact_before_a_layer_that_gives_an_output():
    check("x.sigmoid().tanh(); F.layer_norm(x.sigmoid(), [3])", torch.tensor([-20.0, -22, -19]))


def test_numbers_that_are_rounded_to_half_floats():
    texts = "x.xlogy(1.0004); x.xlogy(1e-8); x.atan2(torch.tensor(7e4))"
    texts += "; x.hypot(torch.tensor(7e4)); x.addcmul(x, torch.tensor(7e4))"
    check(texts, torch.tensor([-60000, 0.01, 300]).half())
    check("x.xlogy(300); x.copysign(-300)", torch.tensor([1, -2], dtype=torch.int8))


def test_numbers_beside_half_floats():
    x = torch.tensor([-60000, 50000, 1e-3, 0.01, 0.1, 1.001, 300]).half()
    texts = "x * 70000.; x / 100000; x * 1e-8; x / 1e-8; x * y; x / y; x // y; x // 70000."
    texts += "; x + 70000.; x == 0.1; x < y; x.div(1e5, rounding_mode='trunc'); x / x.size(0)"
    texts += "; x.addcmul(x, x, value=1e-8); x.addcdiv(x, x, value=1e-8); x.lerp(-x, 1e-4)"
    texts += "; x.clone().mul_(1e-8); torch.baddbmm(x, x[None, :, None], x[None, None], alpha=1e-8)"
    check(texts, (x, torch.tensor(70000.0)))
    check("(x.bfloat16() * 1.003).float(); x.bfloat16().log1p().float()", torch.rand(50))


def test_half_floats_stay_where_that_is_exact():
    model = tenon.from_torch(lambda x: x * 0.125 + x, torch.randn(3).half())
    assert [node.op_type for node in model.graph.node] == ["Mul", "Add"]


def test_half_floats_do_not_overflow_on_the_way():
    x = torch.randn(2, 3, 40).half() * 300
    texts = "x.std(-1); x.norm(3, -1); F.cosine_similarity(x, x + 90, -1); x.logsumexp(-1)"
    texts += (
        "; F.layer_norm(x, (40,)); F.rms_norm(x, (40,)); F.adaptive_avg_pool1d(x.abs() * 40, 3)"
    )
    texts += "; F.scaled_dot_product_attention(x, x, x); torch._weight_norm(x, x[:, :1, :1], 0)"
    check(texts, x, near=2e-3, opset=14)
    check("F.batch_norm(x, y, y * y)", (x, torch.full((3,), 1e3)), near=2e-3)


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_integers(dtype):
    info = torch.iinfo(dtype)
    values = [0, 1, 2, 3, 7, 8, -1, -2, -5, 30, 31, 32, 62, 63, 64, 2**31 + 5, info.min, info.max]
    x, y = pairs(values, dtype)
    texts = "x << y; x >> y; x << 3; x >> 1; x >> 31; x >> 63; x.bitwise_right_shift(y); x ** y"
    texts += "; x ** 3; x ** 0; 2 ** y; x // 3; x // -3; x % 3; x.fmod(-3); -x; x.sign(); x.relu()"
    texts += "; x.maximum(y); x.minimum(y); y.clamp(1, 6); x.where(x > y, y); y.sort()[0]"
    texts += "; y[:16].max(); y[:16].min(); (x + y).amax(1); (x + y).amin((0, 1), True)"
    texts += "; y.sum(dtype=y.dtype); y.cumsum(0); F.pad(y, (1, 1)); x @ y[None]"
    check(texts, (x, y))
    check("x // y; x % y", (x, y[(y != 0) & (y != -1)]))


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_low_bits_before_onnx_had_bitwise_and(dtype):
    x = pairs([0, 1, -1, 5, -128, 127, 2**40 + 9, torch.iinfo(dtype).min], dtype)[1]
    check(f"(x >> 4) & 15; x & 1; x & {min(torch.iinfo(dtype).max, 255)}", x, opset=13)


def test_bools():
    x, y = torch.tensor([[True], [False]]), torch.tensor([True, False])
    texts = "x.sign(); x.square(); y.outer(y); y.sort()[0]; y.max(); y.all(dim=()); y * 0.5"
    check(texts + "; y.index_put((y,), y[0], True)", (x, y))


@pytest.mark.parametrize("dtype", [HALF, FLOAT, DOUBLE], ids=str)
def test_nan_and_infinity_in_an_order(dtype):
    top = torch.finfo(dtype).max if dtype != DOUBLE else 1e300
    rows = [[1, NAN, 3, NAN], [NAN, INF, top, 0], [-INF] * 4, [2, 1, INF, -INF], [5, 1, 5, 1]]
    texts = each("x.@(1)", "amax amin argmax argmin logsumexp")
    texts += "; x.max(); x.argmax(); x.min(0)[0]; x.max(0)[1]; x.topk(2)[0]; x.sort(0)[0]"
    texts += "; x.argsort(stable=True); x.argsort(stable=True, descending=True); x.norm(inf, 1)"
    texts += "; F.adaptive_max_pool1d(x, 1); F.adaptive_max_pool1d(x, 3); F.max_pool1d(x, 2, 1, 1)"
    texts += "; x.scatter_reduce(1, torch.zeros(5, 4).long(), x, 'amax')"
    check(texts, torch.tensor(rows, dtype=dtype))


def test_ranges():
    arguments = "0.5,5.5 -2.5,4,1.5 1,2.5 5,0.5,-1.5"
    texts = [each(f"torch.arange(@, dtype={t})", arguments) for t in [*INTEGERS[3:], HALF, DOUBLE]]
    texts += ["torch.arange(0, 1, 0.1); torch.arange(0, x.size(0) / 2, 0.3); torch.arange(0)"]
    texts += ["torch.arange(0.5, x.size(0), dtype=torch.int64)"]
    texts += [each("torch.linspace(@)", "0,1,0 3,9,1 -1,1,8 1e8,1,5 0,x.size(0),x.size(0)")]
    texts += [each("torch.linspace(0, @).long()", "9,4 31,7 100,11 23,24 49,8 299,16")]
    texts += ["torch.linspace(-2.5, 7.5, 5, dtype=torch.int32)"]
    check(";".join(texts), *noise([3], [1], [10]))


@pytest.mark.parametrize("dtype", [HALF, FLOAT], ids=str)
@pytest.mark.parametrize("is_dynamic", [False, True], ids=["static", "dynamic"])
def test_empty_operands(is_dynamic, dtype):
    def on(texts, full, *shapes):
        runs = noise(*shapes, dtype=dtype)
        for some in [noise(full, dtype=dtype) + runs] if is_dynamic else [[x] for x in runs]:
            check(texts, *some, near=2e-2 if dtype == HALF else 1e-5)

    texts = each("x.@(-1)", "sum mean prod var logsumexp any all cumsum softmax flip count_nonzero")
    texts += (
        "; x.mean(); x.norm(2, 0); x.sort()[0]; x.argsort(0); x.roll(1, 0); x.roll(2); x.tril()"
    )
    texts += "; x @ x.T; x.T @ x; x @ x.sum(0); x.sum(1) @ x; x.T @ x.sum(1); x.nonzero(); x[x > 0]"
    texts += (
        "; torch.addmm(x.sum(0) + 1, x.T, x, beta=0.5); torch.einsum('ij,ik', x, x); x.flatten()"
    )
    texts += "; x.repeat_interleave(2, 0); x.repeat_interleave(0, 1); x.diagonal(); x.repeat(2, 2)"
    texts += "; F.pad(x, (1, 1, 1, 1)); torch.cat([x, x], 1); torch.cdist(x.float(), x.float())"
    on(texts, [2, 3], [0, 3], [2, 0], [1, 1])
    texts = "x.topk(2)[0]; x.amax(-1); x.argmax(1); x.unflatten(1, (2, -1)); F.unfold(x, 2)"
    texts += "; F.group_norm(x, 2); F.layer_norm(x, (4,)); F.pixel_shuffle(x, 2); x.unfold(2, 2, 1)"
    texts += "; F.max_unpool2d(*F.max_pool2d(x, 2, return_indices=True), 2); F.glu(x)"
    texts += ";" + each("F.adaptive_avg_pool2d(x, @)", "1 2 3")
    texts += ";" + each("F.interpolate(x, @)", "8 5 None,2 5,None,'bilinear' None,2,'bicubic'")
    on(texts + "; F.scaled_dot_product_attention(x, x, x)", [2, 4, 4, 4], [0, 4, 4, 4])


def test_expanding_a_size_of_one_to_nothing():
    check(
        "x.expand(-1, 0); x.expand_as(torch.ones(1, 0).expand(x.size(0), 0))",
        *noise([2, 1], [3, 1]),
    )


def test_a_vector_that_is_empty_at_run_time_joins_a_matrix():
    check("torch.cat([x[x > 9], x]); torch.cat([x, x[x > 9]], 1)", *noise([2, 3]))


def test_operands_without_axes():
    texts = "x.gather(0, y); x.index_select(0, y); x.scatter(0, y, 2.5); x.scatter_add(0, y, x)"
    texts += "; x.index_fill(0, y[None], 3); x.index_add(0, y, x); x.topk(1)[0]; x.sort()[1]"
    texts += "; x.nonzero(); x.flip(0); x.unfold(0, 1, 1); x.logsumexp(0); x.var(0); x.tile(())"
    texts += "; torch.arange(3).take_along_dim(y[None] + 7, 0)"
    check(texts + "; x.masked_scatter(x > 0, x + 1)", (torch.tensor(1.5), torch.tensor(0)))


def test_einsum_spellings():
    equations = [
        "'aB', x[0]",
        "'Ba,bA', x[0], x[1]",
        "'...j->j', x",
        "'i...->...', x",
        "' i ... , ...j -> ij', x[..., :3], x[0].T[:3]",
        "'...j,...j->...', x, x[0]",
        "'...ij,...kj', x[:, None], x",
        "'a...B', x",
        "'ij,jk', x[0, :, :1], x[1].T",
        "'ii', x[0, :, :3]",
        "'bii->bi', x[..., :3]",
        "'iji->j', x[..., :2]",
        "',i', x[0, 0, 0], x[0, 0]",
        "'ij,jk,kl->li', x[0], x[1].T, x[0]",
        "'i,j->ij', x[0, 0], x[1, 0].double()",
        "'...,...', x, x",
        "x[0], [30, 2], [2, 30]",
    ]
    check(";".join(f"torch.einsum({e})" for e in equations), *noise([2, 3, 4]), near=1e-5)
    check(
        "torch.einsum('ij,jk', x, y)",
        *map(tuple, [noise([2, n], [3, 4]) for n in (3, 1)]),
        near=1e-5,
    )


@pytest.mark.parametrize("dtype", [FLOAT, torch.int64], ids=str)
def test_products_with_other_names(dtype):
    texts = each("torch.tensordot(x, x, @)", "0 3 ([2],[2]) ([1,-1],[1,2])")
    texts += "; torch.tensordot(x, x[:, :1], ([1], [1])); x.inner(x[0]); x.inner(x[0, 0, 0])"
    texts += "; F.bilinear(x[0], x[1, :, :3], x.mT, x[:, 0, 0]); F.bilinear(x, x, x.mT @ x)"
    texts += "; x.cross(x.flip(0) + 1); torch.linalg.cross(x, x[:1], dim=1); x[0].trace()"
    check(texts, (torch.randn(2, 3, 4) * 3).to(dtype), near=1e-4)


def test_rearrangements_with_other_names():
    texts = each("x.rot90(@)", "0 1 2 -1 5,(1,0)") + "; x.fliplr(); x.flipud(); x.H; +x; x.real"
    for operand in "x", "x[0]", "x[0,0]", "x[None]":
        texts += ";" + each(f"torch.@stack([{operand}, {operand} + 1])", "h v d column_")
    check(texts + "; x.argwhere(); torch.linalg.diagonal(x, offset=1)", *noise([2, 3], [1, 4]))


@pytest.mark.parametrize("dtype", [HALF, FLOAT, torch.int32], ids=str)
def test_signs_and_missing_values(dtype):
    values = [0, -0.0, 1, -2, 300, *([INF, -INF, NAN] if dtype.is_floating_point else [])]
    texts = each("y.@()", "signbit isposinf isneginf deg2rad rad2deg")
    texts += (
        "; x.fmax(y); x.fmin(y); 1 / x.copysign(y[:5]); (x + y[:5]).nansum(1); y[2::5].nansum()"
    )
    check(texts + "; y.aminmax()[0]; (x + y[:5]).aminmax(dim=1)[1]", pairs(values, dtype))


def test_repeating_positions():
    check(
        "torch.repeat_interleave(x); torch.repeat_interleave(x, output_size=3)",
        torch.tensor([2, 0, 1]),
    )


@pytest.mark.parametrize(
    ("text", "dtype", "reason"),
    [
        ("F.max_pool2d(x, 2, 3, 1, 2, True)", torch.int64, "aten::max_pool2d .* cannot hold -inf"),
        ("x.erfc()", DOUBLE, "aten::erfc .* precision of float64"),
        ("F.interpolate(x, 3, mode='bilinear')", torch.uint8, "only floats can be interpolated"),
        ("torch.einsum('...,...', x, x)", torch.bool, "aten::einsum .* bools"),
    ],
)
def test_what_cannot_be_right_is_refused(text, dtype, reason):
    with pytest.raises(tenon.ModelError, match=reason):
        check(text, torch.ones(1, 1, 2, 2, dtype=dtype))


def test_aliases_inside_a_submodule():
    names = "absolute arccos arcsin arcsinh arctan arctanh fix negative"
    texts = each("x.@(); x.clone().@_()", names) + "; (x + 1).arccosh()"
    names = "arctan2 divide true_divide multiply subtract greater greater_equal less less_equal"
    texts += ";" + each("x.@(y); x.clone().@_(y)", names + " not_equal clip")
    texts += ";" + each("torch.special.@(x)", "erf erfc exp2 expit expm1 log1p logit round sinc")
    texts += ";" + each("torch.special.@(x, 0)", "softmax log_softmax logsumexp")
    texts += ";" + each("torch.@([x, y])", "concat concatenate row_stack")
    texts += ";" + each("x.@(0, 1)", "swapaxes swapdims moveaxis")
    texts += "; torch.special.xlogy(x, y); x.adjoint(); torch.linalg.matmul(x, y); x[0].ger(y[0])"
    module = Expressions([text.strip() for text in texts.split(";")])

    class Outer(nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = module

        def forward(self, x, y):
            return self.inner(x, y)

    x, y = torch.rand(3, 3), torch.rand(3, 3)
    traced = torch.jit.trace(Outer(), (x, y), check_trace=False)
    assert "aten::greater_(" in str(traced.inlined_graph)
    model = tenon.from_torch(traced, (x, y), input_names=["x", "y"])
    session = judge.sessions(model.SerializeToString())[0]
    results = session.run(None, {"x": x.numpy(), "y": y.numpy()})
    for text, got, want in zip(module.texts, results, module(x, y), strict=True):
        np.testing.assert_allclose(got, want, 1e-5, 1e-6, err_msg=text, strict=True)


def test_products_of_empty_operands():
    texts = (
        "torch.tensordot(x, y, ([1], [1])); torch.inner(x, y); torch.einsum('in,jn', x, y).sum()"
    )
    check(texts, (torch.ones(3, 0), torch.ones(4, 0)))


def test_a_long_running_sum_does_not_drift():
    check("x.cumsum(0); torch.cumulative_trapezoid(x)", torch.full((240000,), 220 / 24000))


def test_float64_sorts_its_largest_number_before_infinity_and_nan():
    x = torch.tensor([INF, NAN, torch.finfo(DOUBLE).max, 1, INF, -INF], dtype=DOUBLE)
    check("x.topk(3)[1].sort()[0]; x.sort(stable=True)[1]; x.sort(descending=True)[0]", x)


@pytest.mark.parametrize(("traced", "other"), [(3, 1), (2, 3)])
def test_solve_checks_whether_it_is_given_vectors(traced, other):
    def systems(count):
        return torch.eye(3).repeat(count, 1, 1), torch.rand(3, 3)

    model = tenon.from_torch(
        lambda a, b: torch.linalg.solve(a, b), systems(traced), dynamic_axes={"a": [0]}
    )
    assert results(model, *systems(traced))
    with pytest.raises(Exception, match="vectors at some sizes"):
        results(model, *systems(other))


def test_a_write_after_a_copy_that_depends_on_sizes_is_refused():
    def writes(x):
        y = x * 2
        y[:, :2].contiguous().add_(1)
        return y

    assert tenon.from_torch(writes, torch.zeros(4, 5)).graph.node[-1].op_type == "Mul"
    with pytest.raises(tenon.ModelError, match="contiguous"):
        tenon.from_torch(writes, torch.zeros(4, 5), dynamic_axes={"x": [0]})

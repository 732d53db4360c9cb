"""Motifs for convolutions, matrix products, normalizations and activations."""

import math

import numpy as np

from builder import BOOL, F16, F32, FLOATS, I32, SINGLE, Builder, Dim, Value, motif, replaced
from motifs_arithmetic import cast, reduce
from motifs_layout import any_reshaping, keep_all, pad, reshape, split, transpose


def per_channel(g: Builder, x: Value, axis: int) -> Value:
    """A constant that varies along one axis of x, or along none."""
    axis = g.miss(axis, g.between(0, x.rank - 1)) % x.rank
    size = x.dims[axis]
    if not isinstance(size, int) or g.chance(0.3):
        return g.scalar(g.miss(g.one_of(0.125, -0.5, 3.0), 0.0, np.inf, 1e-7, 5e4), x)
    return g.weights(x.dtype, *[1] * g.between(0, axis), size, *[1] * (x.rank - axis - 1))


def batch_norm(g: Builder, x: Value) -> Value:
    lists = [g.weights(x.dtype, x.size(1), low=low) for low in (-2, -2, -2, 0.1)]
    return g.op("BatchNormalization", x, *lists, dims=x.dims, epsilon=g.one_of(None, 0.1))


def affine(g: Builder, x: Value, axis: int) -> Value:
    for _ in range(g.between(0, 2)):
        op_type = g.one_of("Mul", "Mul", "Add", "Sub", "Div", "Norm", "Norm", "Transpose")
        if op_type == "Transpose" and x.rank > 1:
            x = g.one_of(transpose, any_reshaping)(g, x)
            axis = g.between(0, x.rank)
        elif op_type == "Norm" and x.rank > 1 and x.dims[1] in range(1, 64) and x.dtype in SINGLE:
            x = batch_norm(g, x)
        elif op_type not in ("Norm", "Transpose") and x.rank:
            constant = per_channel(g, x, axis)
            x = g.op(op_type, *g.miss((x, constant), (constant, x)))
    return x


def bias(g: Builder, dtype: str, *shape: int) -> Value:
    if g.chance(0.2):
        return g.constant(np.zeros(shape), dtype)
    return g.input(dtype, shape) if g.chance(0.1) else g.weights(dtype, *shape)


def padded_image(g: Builder, x: Value) -> Value:
    widths = [g.between(0, 1) if i % x.rank > 1 else 0 for i in range(2 * x.rank)]
    if x.size(2) > 2:
        widths[2] = g.miss(widths[2], -1)
    widths[1] = g.miss(0, 1)
    return pad(g, x, widths, g.miss(g.one_of(None, 0.0), 1.0), g.miss("constant", "edge"))


@motif(weight=6)
def convolution(g: Builder) -> Value:
    x = g.pick(SINGLE, [3, 4], static=[1, 2, -1])
    if g.chance(0.4):
        x = padded_image(g, x)
    elif g.chance(0.15):
        x = batch_norm(g, x)
    elif g.chance(0.4):
        constant = per_channel(g, x, 1)
        x = g.op(g.one_of("Mul", "Div", "Sub"), x, constant) if constant.rank <= x.rank else x
    spatial, channels = x.rank - 2, x.size(1)
    group = g.one_of(1, channels, 2 if channels % 2 == 0 else 1)
    filters, stride, margin = group * g.between(1, 3), g.between(1, 2), g.between(0, 2)
    window = [g.between(1, min(3, x.size(2 + i))) for i in range(spatial)]
    pairs = [(x.size(2 + i), window[i]) for i in range(spatial)]
    if g.chance(0.65):
        op_type, shape = "Conv", (filters, channels // group)
        sizes = [(size + 2 * margin - k) // stride + 1 for size, k in pairs]
    else:
        op_type, shape = "ConvTranspose", (channels, filters // group)
        full = [(size - 1) * stride + k for size, k in pairs]
        margin = min(margin, (min(full) - 1) // 2)
        sizes = [size - 2 * margin for size in full]
    weight = g.weights(x.dtype, *shape, *window)
    offset = bias(g, x.dtype, filters) if g.chance(0.6) else None
    options = {"group": group, "strides": [stride] * spatial, "pads": [margin] * 2 * spatial}
    if op_type == "Conv" and g.chance(0.1):
        options = {"group": group, "auto_pad": "SAME_UPPER"}
        sizes = [size for size, _ in pairs]

    def layer(image: Value) -> Value:
        dims = (x.dims[0], filters, *sizes)
        return affine(g, g.op(op_type, image, weight, offset, dims=dims, dtype=None, **options), 1)

    return keep_all(g, [layer(g.like(x)), layer(x)]) if g.chance(0.2) else layer(x)


@motif(weight=0.7)
def pooling(g: Builder) -> Value:
    x = padded_image(g, g.pick([F32], [3, 4], static=[1, 2, -1]))
    window = [min(3, x.size(axis)) for axis in range(2, x.rank)]
    margin = g.between(0, min(window) // 2)
    sizes = [x.size(2 + i) + 2 * margin - k + 1 for i, k in enumerate(window)]
    op_type = g.miss("AveragePool", "MaxPool")
    counts = g.between(0, 1) if op_type == "AveragePool" else None
    dims = (*x.dims[:2], *sizes)
    margins = [margin] * 2 * len(window)
    return g.op(op_type, x, dims=dims, kernel_shape=window, pads=margins, count_include_pad=counts)


def linear(g: Builder, x: Value, width: int) -> Value:
    weight = g.weights(x.dtype, x.size(-1), width)
    y = g.op("MatMul", x, weight, dims=replaced(x.dims, -1, width))
    return g.either_way("Add", y, bias(g, x.dtype, width)) if g.chance(0.6) else y


@motif(weight=5)
def matrix_product(g: Builder) -> Value:
    x = g.pick([*FLOATS, I32], [2, 2, 2, 3], static=[-1])
    depth, width = x.size(-1), g.between(1, 4)
    if x.dtype in FLOATS and g.chance(0.3):
        x = g.op(g.one_of("Mul", "Add"), x, per_channel(g, x, -1))
    if x.rank == 2 and g.chance(0.25):
        x = transpose(g, g.input(x.dtype, x.dims[::-1]), [1, 0])
    flip = x.rank == 2 and x.dtype in FLOATS and g.chance(0.3)
    shape = (width, depth) if flip else (depth, width)
    weight = g.weights(x.dtype, *shape)
    if g.chance(0.25):
        weight = transpose(g, g.input(x.dtype, shape[::-1]), [1, 0])
    dims = replaced(x.dims, -1, width)
    if flip or (x.rank == 2 and x.dtype in FLOATS and g.chance(0.3)):
        rows = dims[0] if isinstance(dims[0], int) else 1
        offset = bias(g, x.dtype, *g.one_of((), (width,), (1, width), (rows, 1), (rows, width)))
        alpha, beta = g.one_of(None, 0.5), g.one_of(None, None, 2.0, 0.0)
        given = offset if g.opset < 11 or g.chance(0.6) else None
        y = g.op("Gemm", x, weight, given, dims=dims, alpha=alpha, beta=beta, transB=int(flip))
    else:
        y = g.op("MatMul", x, weight, dims=dims)
    if g.chance(0.5):
        op_type = "Sum" if g.opset >= 8 and y.dtype == F32 and g.chance(0.2) else "Add"
        y = g.either_way(op_type, y, g.one_of(g.like(y), bias(g, y.dtype, *g.operand_shape(y))))
    return affine(g, y, -1) if y.dtype in FLOATS else y


@motif()
def attention(g: Builder) -> Value:
    x = g.pick(SINGLE, [3], static=[-1])
    q, k = (
        split(g, linear(g, x, 8), 2, [4, 4])
        if g.chance(0.5)
        else (linear(g, x, 4), linear(g, x, 4))
    )
    dims: tuple[Dim, ...] = (*x.dims[:2], 2, 2)
    q, k = reshape(g, q, dims), reshape(g, k, dims)
    if q.rank != 4:
        return q
    q, k = transpose(g, q, [0, 2, 1, 3]), transpose(g, k, [0, 2, 3, 1])
    scores = g.op("MatMul", q, k, dims=replaced(q.dims, -1, x.dims[1]))
    return g.op(g.one_of("Mul", "Div"), scores, g.scalar(g.one_of(0.25, 4), scores))


def square(g: Builder, x: Value) -> Value:
    return g.op("Mul", x, x) if g.chance(0.4) else g.op("Pow", x, g.scalar(g.miss(2, 4), x))


@motif(weight=4)
def normalization(g: Builder) -> Value:
    source = g.pick(FLOATS, [2, 3, 4], static=[-1, -2])
    x = cast(g, source, F32) if source.dtype == F16 and g.chance(0.8) else source
    axes = g.miss(list(range(x.rank - g.one_of(1, 1, 2), x.rank)), [0])
    shape = [source.size(axis) for axis in range(-min(2, len(axes)), 0)]
    if g.chance(0.6):
        x = g.op("Sub", x, reduce(g, "ReduceMean", x, g.miss(axes, [x.rank - 2]), keep=True))
    variance = reduce(g, "ReduceMean", square(g, x), axes, keep=True)
    variance = g.either_way("Add", variance, g.scalar(g.one_of(1e-5, 0.25), x))
    match g.between(0, 3):
        case 0:
            y = g.op("Div", x, g.op("Sqrt", variance))
        case 1:
            y = g.either_way("Mul", x, g.op("Reciprocal", g.op("Sqrt", variance)))
        case 2:
            y = g.either_way("Mul", x, g.op("Div", g.scalar(1, x), g.op("Sqrt", variance)))
        case _:
            y = g.either_way("Mul", x, g.op("Pow", variance, g.scalar(g.miss(-0.5, 0.5), x)))
    y = cast(g, y, source.dtype) if y.dtype != source.dtype else y
    for op_type in ("Mul", "Add"):
        if g.chance(0.7):
            y = g.either_way(op_type, y, bias(g, y.dtype, *shape))
    return affine(g, y, -1)


@motif()
def channel_normalization(g: Builder) -> Value:
    # Large groups: both operators lose digits inside on a few nearly equal elements.
    x = g.input(F32, [g.between(1, 2), g.one_of(2, 3, 4), *g.one_of((8,), (4, 3), (6, 2))])
    groups = g.one_of(x.size(1), g.miss(1, x.size(2)), 2 if x.size(1) % 2 == 0 else 1)
    y = reshape(g, x, (x.dims[0], groups, math.prod(map(int, x.dims[1:])) // groups))
    scale = g.constant(np.full(groups, g.miss(1, 2)), F32)
    y = g.op("InstanceNormalization", y, scale, g.constant(np.zeros(groups), F32), dims=y.dims)
    return affine(g, reshape(g, y, x.dims), 1)


def scaled(g: Builder, x: Value, factor: float) -> Value:
    factor = g.miss(factor, factor * 1.02)
    if g.chance(0.4):
        return g.op("Div", x, g.scalar(1 / factor, x))
    return g.either_way("Mul", x, g.scalar(factor, x))


def plus(g: Builder, x: Value, term: float) -> Value:
    return g.either_way("Add", x, g.scalar(g.miss(term, term * 1.1), x))


def gated(g: Builder, x: Value, gate: Value, factor: float) -> Value:
    x = g.miss(x, g.like(x)) if g.chance(0.5) else x
    match g.between(0, 2):
        case 0:
            return scaled(g, g.either_way("Mul", x, gate), factor)
        case 1:
            return g.either_way("Mul", scaled(g, x, factor), gate)
    return g.either_way("Mul", x, scaled(g, gate, factor))


@motif(opset=9, weight=3)
def gelu(g: Builder) -> Value:
    x = g.pick(SINGLE)
    if g.chance(0.5):
        return gated(g, x, plus(g, g.op("Erf", scaled(g, x, math.sqrt(0.5))), 1), 0.5)
    if g.chance(0.3):
        cubic = g.either_way("Mul", x, plus(g, scaled(g, square(g, x), 0.044715), 1))
    else:
        cube = g.op("Pow", x, g.scalar(3, x)) if g.chance(0.5) else g.op("Mul", square(g, x), x)
        cubic = g.either_way("Add", x, scaled(g, cube, 0.044715))
    return gated(g, x, plus(g, g.op("Tanh", scaled(g, cubic, math.sqrt(2 / math.pi))), 1), 0.5)


@motif(weight=2)
def hard_activation(g: Builder) -> Value:
    x = g.pick(SINGLE)
    match g.between(0, 3):
        case 0:
            return g.either_way("Mul", x, g.op("HardSigmoid", x, alpha=g.miss(1 / 6, 0.2)))
        case 1:
            return g.op("Clip", plus(g, scaled(g, x, 0.2), 0.5), min=g.miss(0.0, -1.0), max=1.0)
    ramp = g.op("Clip", plus(g, x, 3), min=0.0, max=g.miss(6.0, 5.0))
    return gated(g, x, ramp, 1 / 6) if g.chance(0.6) else scaled(g, ramp, 1 / 6)


@motif(opset=9, weight=4)
def smooth_activation(g: Builder) -> Value:
    x = g.pick(SINGLE)
    match g.between(0, 5):
        case 0:
            return g.op("Reciprocal", plus(g, g.op("Exp", g.op(g.miss("Neg", "Abs"), x)), 1))
        case 1:
            return g.op("Div", x, plus(g, g.op("Abs", x), 1))
        case 2:
            tail = g.op("Log", plus(g, g.op("Exp", g.op("Neg", g.op("Abs", x))), 1))
            return g.either_way("Add", g.op("Relu", x), tail)
        case 3:
            return g.either_way("Mul", x, g.op("Sigmoid", g.one_of(x, scaled(g, x, 1.702))))
    y = g.op("Softplus", x) if g.chance(0.6) else g.op("Log", plus(g, g.op("Exp", x), 1))
    if g.chance(0.4):
        y = g.op("Where", g.op("Greater", x, g.scalar(g.miss(20, 1), x), dtype=BOOL), x, y)
    return g.either_way("Mul", x, g.op("Tanh", y)) if g.chance(0.7) else y


@motif(opset=9, weight=1.5)
def rectifier(g: Builder) -> Value:
    x = g.pick(SINGLE)
    curve = g.op("Sub", g.op("Exp", x), g.scalar(1, x)) if g.chance(0.4) else x
    below = g.either_way("Mul", curve, g.scalar(g.one_of(0.1, 0.1, 2, -0.5, 0), x))
    if g.chance(0.3):
        return g.either_way("Max", x, below)
    op_type = g.one_of("Greater", "Less")
    test = g.op(op_type, x, g.scalar(g.miss(0, 1), x), dtype=BOOL)
    return g.op(
        "Where", test, *((x, below) if g.miss(op_type, "Less") == "Greater" else (below, x))
    )


@motif(weight=1.5)
def softmax(g: Builder) -> Value:
    x = g.pick(FLOATS)
    axes = [g.between(0, x.rank - 1)]
    shifted = g.op("Sub", x, reduce(g, "ReduceMax", x, axes, keep=True))
    powers = g.op("Exp", shifted)
    total = reduce(g, "ReduceSum", powers, g.miss(axes, [0]), keep=True)
    if g.chance(0.5):
        return g.op("Sub", shifted, g.op("Log", total))
    return g.op(g.miss("Identity", "Log"), g.op("Div", powers, total))

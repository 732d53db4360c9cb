"""Motifs for the rarer spellings of common things: repeats, vectors, axes, and integer layers."""

import numpy as np

from builder import F32, I32, I64, SINGLE, Builder, Dim, Value, motif, replaced
from motifs_layout import keep_all

U8 = "uint8"


@motif(weight=0.5)
def shared_concat(g: Builder) -> Value:
    x = g.pick(static=[0])
    inner = g.op("Concat", x, g.like(x), axis=0, dims=replaced(x.dims, 0, 2 * x.size(0)))

    def outer() -> Value:
        parts = [inner, *(g.one_of(inner, x) for _ in range(g.between(1, 2)))]
        rows = sum(part.size(0) for part in parts)
        return g.op("Concat", *parts, axis=g.axis(0, x.rank), dims=replaced(x.dims, 0, rows))

    return keep_all(g, [outer() for _ in range(g.between(1, 2))])


@motif(opset=12, weight=0.7)
def extremes(g: Builder) -> Value:
    x = g.pick()
    op_type = g.one_of("Min", "Max")
    for _ in range(g.between(2, 3)):
        shape = g.operand_shape(x)
        numbers: list[float] = [-2, -1, 1, 3] if g.chance(0.6) else [-1, -0.0, 0.0, 2]
        if x.dtype not in (I32, I64):
            numbers.append(g.miss(0.5, np.nan, np.inf))
        operands = [x, g.constant(g.numbers.choice(numbers, shape), x.dtype)]
        operands += [g.like(x)] if g.chance(0.15) else []
        g.random.shuffle(operands)
        x = g.op(g.miss(op_type, "Min", "Max"), *operands)
    return x


@motif(weight=0.5)
def vector_product(g: Builder) -> Value:
    x = g.pick(SINGLE, [1], static=None)
    batch, columns = [g.between(1, 3) for _ in range(g.between(0, 2))], g.between(1, 4)
    shape = (*batch, x.size(0), columns)
    matrix = g.weights(x.dtype, *shape) if g.chance(0.5) else g.input(x.dtype, shape)
    row = g.op("Unsqueeze", x, axes=[0], dims=(1, x.size(0)))
    product = g.op("MatMul", row, matrix, dims=(*batch, 1, columns))
    dims = g.one_of([*batch, columns], [int(np.prod(batch)) * columns], [*batch, columns, 1])
    return g.op("Reshape", product, shape=dims, dims=dims)


def pad_on_axes(g: Builder, x: Value, axes: list[int], value: Value | None) -> Value:
    """Names the axes, in any order, where the opset allows it."""
    widths = {axis: (g.between(0, 2), g.between(0, 1)) for axis in axes}
    dims: list[Dim] = [
        x.size(axis) + sum(widths[axis]) if axis in widths else size
        for axis, size in enumerate(x.dims)
    ]
    is_named = g.opset >= 18 and g.chance(0.8)
    listed = g.random.sample(axes, len(axes)) if is_named else list(range(x.rank))
    pads = g.constant([widths.get(axis, (0, 0))[end] for end in (0, 1) for axis in listed])
    named = g.constant([g.axis(axis, x.rank) for axis in listed]) if is_named else None
    result = g.value(x.dtype, dims)
    operands = [operand.name if operand else "" for operand in (x, pads, value, named)]
    g.node("Pad", [], [result])
    g.nodes[-1].input.extend(operands if named else operands[: 3 if value else 2])
    return result


@motif(opset=18, weight=0.7)
def padding_on_axes(g: Builder) -> Value:
    x = g.pick([F32], [4], static=[1, 2, 3])
    x = pad_on_axes(g, x, g.miss(g.one_of([2, 3], [2], [3]), [1, 2]), None)
    if g.chance(0.4):
        return g.offer(pad_on_axes(g, x, g.one_of([1], [1, 3]), None))
    weight = g.weights(F32, 2, x.size(1), 1, 1)
    return g.op("Conv", x, weight, dims=replaced(x.dims, 1, 2))


@motif(opset=13, weight=0.7)
def integer_convolution(g: Builder) -> Value:
    image = g.input(I32, (g.between(1, 2), g.between(1, 3), 3, 4))
    x = g.op("Cast", image, to=2, dtype=U8)
    zero_point = g.constant(g.one_of(0, 7, 200), U8)
    filler = g.miss(zero_point, None, g.constant(3, U8))
    x = pad_on_axes(g, x, [2, 3], filler)
    weight = g.constant(g.numbers.integers(0, 9, (2, x.size(1), 2, 2)), U8)
    dims = (x.dims[0], 2, x.size(2) - 1, x.size(3) - 1)
    if g.chance(0.5):
        return g.op("ConvInteger", x, weight, g.miss(zero_point, None), dims=dims, dtype=I32)
    scale, middle = g.constant(0.05, F32), g.constant(4, U8)
    result = g.value(U8, dims)
    g.node("QLinearConv", [x, scale, zero_point, weight, scale, middle, scale, middle], [result])
    return g.op("Cast", result, to=6, dtype=I32)


@motif(opset=11, weight=0.5)
def scatter_over_range(g: Builder) -> Value:
    x = g.pick([F32, I64])
    sizes = g.op("Shape", x, dims=[x.rank], dtype=I64)
    rows = g.op("Gather", sizes, g.constant(0), dims=[])
    ends = [g.constant(0), rows, g.constant(1)]
    if g.chance(0.15):
        ends = [g.op("Sub", rows, g.constant(1)), g.constant(-1), g.constant(-1)]
    positions = g.op("Range", *ends, dims=x.dims[:1])
    indices = g.op("Unsqueeze", positions, axes=[1], dims=(x.dims[0], 1))
    reduction = g.miss(None, "add") if g.opset >= 16 else None
    return g.op("ScatterND", x, indices, g.like(x), dims=x.dims, reduction=reduction)

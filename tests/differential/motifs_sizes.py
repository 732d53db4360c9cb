"""Motifs that compute sizes at run time, as exporters do for dynamic axes."""

from collections.abc import Sequence

from builder import END, F32, FLOATS, I64, SINGLE, Builder, Dim, Value, motif, replaced
from motifs_layout import product, reshape, transpose, unsqueeze


def size_of(g: Builder, x: Value, axis: int) -> Value:
    """One of x's sizes as a list of one, in one of the ways that exporters spell that."""
    if g.opset >= 15 and g.chance(0.3):
        return g.op("Shape", x, dims=[1], dtype=I64, start=axis, end=axis + 1)
    shape = g.op("Shape", x, dims=[x.rank], dtype=I64)
    if g.chance(0.3):
        return g.op("Slice", shape, dims=[1], starts=[axis], ends=[axis + 1])
    return unsqueeze(g, g.op("Gather", shape, g.constant(g.axis(axis, x.rank)), dims=[]), 0)


def join(g: Builder, sizes: Sequence[Value | int]) -> Value:
    parts = [g.constant([size]) if isinstance(size, int) else size for size in sizes]
    return g.op("Concat", *parts, dims=[len(parts)], axis=0)


def sizes_of(g: Builder, x: Value) -> list[Value | int]:
    return [size_of(g, x, axis) for axis in range(x.rank)]


def computed_reshape(
    g: Builder, x: Value, sizes: Sequence[Value | int], dims: Sequence[Dim]
) -> Value:
    sizes = list(sizes)
    if g.chance(0.3):
        sizes[g.between(0, len(sizes) - 1)] = -1
    allowzero = 1 if g.opset >= 14 and g.chance(0.4) else None
    return g.op("Reshape", x, join(g, sizes), dims=dims, allowzero=allowzero)


def any_size(g: Builder) -> Dim:
    return g.prefix + g.one_of("n", "m") if g.chance(0.5) else g.between(2, 3)


def input_with_symbols(g: Builder, *last: int) -> Value:
    return g.input(F32, [any_size(g), any_size(g), *last])


@motif(opset=9, weight=2)
def reshape_by_sizes(g: Builder) -> Value:
    x = g.pick(ranks=(2, 3, 4))
    sizes, dims = sizes_of(g, x), list(x.dims)
    axis = g.between(0, x.rank - 2)
    match g.between(0, 2):
        case 0:
            first, second = size_of(g, x, axis), size_of(g, x, axis + 1)
            sizes[axis : axis + 2] = [g.op("Mul", first, second)]
            dims[axis : axis + 2] = [product(g, dims[axis : axis + 2])]
        case 1:
            sizes.insert(axis + 1, 1)
            dims.insert(axis + 1, 1)
        case _:
            sizes[axis : axis + 2] = sizes[axis + 1], sizes[axis]
            dims[axis : axis + 2] = dims[axis + 1], dims[axis]
    return computed_reshape(g, x, sizes, dims)


@motif(opset=9, weight=2)
def spelt_out_broadcast(g: Builder) -> Value:
    x = g.pick(FLOATS)
    target = join(g, sizes_of(g, x))
    small = g.input(x.dtype, [size if g.chance(0.4) else 1 for size in x.dims])
    if x.dtype == F32 and g.chance(0.2):
        wide = g.op("ConstantOfShape", target, dims=x.dims, dtype=F32)
    else:
        if g.chance(0.3):
            small = g.op(
                "Expand", small, size_of(g, x, x.rank - 1), dims=(*small.dims[:-1], x.dims[-1])
            )
        wide = g.op("Expand", small, target, dims=x.dims)
    if g.chance(0.4):
        wide = g.op(g.one_of("Neg", "Abs", "Floor"), wide)
    return g.either_way(g.one_of("Add", "Sub", "Mul"), wide, g.miss(x, g.weights(x.dtype, 1)))


@motif(opset=10)
def slice_by_sizes(g: Builder) -> Value:
    x = g.pick()
    axis = g.between(0, x.rank - 1)
    end = size_of(g, x, axis)
    if g.chance(0.4):
        end = g.op("Add", end, g.constant([g.between(-3, 2)]))
    start = g.constant([g.one_of(0, 0, 1, -2)])
    bounds = g.miss((start, end), (end, g.constant([END])))
    dims = replaced(x.dims, axis, g.unknown())
    result = g.value(x.dtype, dims)
    g.node("Slice", [x, *bounds, g.constant([axis])], [result])
    return g.offer(result)


@motif(opset=11)
def gather_a_range(g: Builder) -> Value:
    x = g.pick()
    axis = g.between(0, x.rank - 1)
    limit = g.op("Squeeze", size_of(g, x, axis), dims=[], axes=[0])
    start, step = g.constant(g.miss(0, 1)), g.constant(g.miss(1, 2))
    indices = g.op("Range", start, limit, step, dims=[g.unknown()])
    return g.op("Gather", x, indices, dims=replaced(x.dims, axis, g.unknown()), axis=axis)


@motif(opset=9)
def repeated_heads(g: Builder) -> Value:
    heads, times = g.between(1, 3), g.between(2, 3)
    x = g.input(g.one_of(*SINGLE), [any_size(g), heads, g.miss(8, 2)])
    axis = g.one_of(1, 2, g.miss(2, 3))
    narrow = unsqueeze(g, x, axis)
    target = [times if i == axis else 1 for i in range(4)]
    wide = g.op("Expand", narrow, dims=replaced(narrow.dims, axis, times), shape=target)
    sizes: list[Value | int] = [size_of(g, x, 0), heads * times, x.size(2)]
    return computed_reshape(g, wide, sizes, replaced(x.dims, 1, heads * times))


@motif(opset=9)
def flattened_linear_layer(g: Builder) -> Value:
    x = input_with_symbols(g, 4)
    rows = g.op("Reshape", x, dims=[g.unknown(), 4], shape=[-1, 4])
    dims = [rows.dims[0], 3]
    if g.chance(0.3):
        flat = g.op("MatMul", rows, g.weights(F32, 4, 3), dims=dims)
    else:
        turned = g.chance(0.5)
        weights = g.weights(F32, *((3, 4) if turned else (4, 3)))
        bias = g.weights(F32, *g.one_of((3,), (1, 3)))
        alpha, beta = g.miss(1.0, 0.5), g.miss(1.0, 0.5)
        flat = g.op("Gemm", rows, weights, bias, dims=dims, transB=turned, alpha=alpha, beta=beta)
    first, second = g.miss((0, 1), (1, 0))
    sizes: list[Value | int] = [size_of(g, x, first), size_of(g, x, second), 3]
    return computed_reshape(g, flat, sizes, [x.dims[first], x.dims[second], 3])


@motif(opset=9)
def flattened_batches(g: Builder) -> Value:
    a = input_with_symbols(g, 2, 3)
    b = g.input(F32, [*a.dims[:2], 3, 2])
    b = g.miss(b, transpose(g, b, [1, 0, 2, 3]))
    batch = product(g, a.dims[:2])
    flat = [reshape(g, operand, [batch, *operand.dims[2:]]) for operand in (a, b)]
    if any(operand.rank != 3 for operand in flat):
        return a
    result = g.op("MatMul", *flat, dims=[batch, 2, 2])
    sizes: list[Value | int] = [size_of(g, a, 0), size_of(g, a, 1), 2, 2]
    return computed_reshape(g, result, sizes, [*a.dims[:2], 2, 2])


@motif(opset=9, weight=0.5)
def initial_state(g: Builder) -> Value:
    x = g.input(F32, [3, 2, 2])
    state = g.op("Expand", g.constant([g.miss(0, 1)], F32), dims=[1, 2, 2], shape=[1, 2, 2])
    weights = [g.weights(F32, 1, 2, 2) for _ in range(2)]
    return g.op("RNN", x, *weights, None, None, state, dims=[3, 1, 2, 2], hidden_size=2)

"""Motifs for Transpose, Reshape, Slice, Split, Concat, Gather and Pad."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from builder import END, F32, FLOATS, I64, SINGLE, Builder, Dim, Value, motif, replaced


def permutation(g: Builder, rank: int) -> list[int]:
    return g.random.sample(range(rank), rank)


def inverse(perm: Sequence[int]) -> list[int]:
    return [perm.index(axis) for axis in range(len(perm))]


def transpose(g: Builder, x: Value, perm: Sequence[int] | None = None) -> Value:
    if x.rank == 0:
        return x
    perm = perm or permutation(g, x.rank)
    omit = list(perm) == list(reversed(range(x.rank))) and g.chance(0.5)
    return g.op("Transpose", x, dims=[x.dims[axis] for axis in perm], perm=None if omit else perm)


def product(g: Builder, dims: Sequence[Dim]) -> Dim:
    rest = [size for size in dims if size != 1]
    if all(isinstance(size, int) for size in rest):
        return math.prod(map(int, rest))
    return rest[0] if len(rest) == 1 else g.unknown()


def reshape(g: Builder, x: Value, dims: Sequence[Dim]) -> Value:
    """A Reshape with a constant target; x itself if there is none."""
    target = [
        0 if x.dims[i : i + 1] == (size,) and (isinstance(size, str) or g.chance(0.2)) else size
        for i, size in enumerate(dims)
    ]
    open_axes = [i for i, size in enumerate(target) if isinstance(size, str)]
    if len(open_axes) > 1 or 0 in dims:
        return x
    if open_axes or (target and g.chance(0.3)):
        target[open_axes[0] if open_axes else g.between(0, len(target) - 1)] = -1
    return g.op("Reshape", x, dims=dims, shape=target)


def unsqueeze(g: Builder, x: Value, axis: int) -> Value:
    dims = (*x.dims[:axis], 1, *x.dims[axis:])
    return g.op("Unsqueeze", x, dims=dims, axes=[g.axis(axis, x.rank + 1)])


def squeeze(g: Builder, x: Value, axis: int) -> Value:
    return g.op("Squeeze", x, dims=replaced(x.dims, axis), axes=[g.axis(axis, x.rank)])


def any_reshaping(g: Builder, x: Value) -> Value:
    ones = [axis for axis, size in enumerate(x.dims) if size == 1]
    even = [axis for axis, size in enumerate(x.dims) if size in (4, 6, 8, 12)]
    match g.between(0, 5):
        case 0 if ones:
            return squeeze(g, x, g.one_of(*ones))
        case 1 if even:
            axis = g.one_of(*even)
            parts = g.one_of((2, x.size(axis) // 2), (x.size(axis) // 2, 2))
            return reshape(g, x, replaced(x.dims, axis, *parts))
        case 2 | 1 if x.rank > 1:
            axis = g.between(0, x.rank - 2)
            merged = product(g, x.dims[axis : axis + 2])
            return reshape(g, x, (*x.dims[:axis], merged, *x.dims[axis + 2 :]))
        case 3 if x.rank:
            axis = g.between(0, x.rank)
            dims = product(g, x.dims[:axis]), product(g, x.dims[axis:])
            return g.op("Flatten", x, dims=dims, axis=axis)
        case 4:
            return reshape(g, x, g.random.sample(x.dims, x.rank))
    return unsqueeze(g, x, g.between(0, x.rank))


def take(g: Builder, x: Value, axis: int, start: int, end: int, step: int = 1) -> Value:
    step = step if g.opset >= 10 else 1
    size = x.dims[axis]
    length = len(range(size)[start:end:step]) if isinstance(size, int) else g.unknown()
    if step < 0 and isinstance(size, int) and start < -size:  # ONNX clamps this start to 0
        length = g.unknown()
    return g.op(
        "Slice",
        x,
        dims=replaced(x.dims, axis, length),
        starts=[start],
        ends=[end],
        axes=[g.axis(axis, x.rank)],
        steps=None if step == 1 and (g.opset < 10 or g.chance(0.5)) else [step],
    )


def gather(g: Builder, x: Value, axis: int, indices: int | list[int]) -> Value:
    data = np.array(indices)
    if g.opset >= 11 and g.chance(0.3):
        data = data - x.size(axis)
    dims = replaced(x.dims, axis, *data.shape)
    return g.op("Gather", x, g.constant(data), dims=dims, axis=g.axis(axis, x.rank))


def concat(g: Builder, parts: Sequence[Value], axis: int) -> Value:
    sizes = [part.dims[axis] for part in parts]
    known = all(isinstance(size, int) for size in sizes)
    dims = replaced(parts[0].dims, axis, sum(map(int, sizes)) if known else g.unknown())
    return g.op("Concat", *parts, dims=dims, axis=g.axis(axis, len(dims)))


def cuts(g: Builder, size: int) -> list[tuple[int, int]]:
    within = g.random.sample(range(1, size), min(size - 1, g.between(1, 2)))
    return list(itertools.pairwise([0, *sorted(within), size]))


def split(g: Builder, x: Value, axis: int, sizes: Sequence[int] = ()) -> list[Value]:
    sizes = sizes or [end - start for start, end in cuts(g, x.size(axis))]
    pieces = [g.value(x.dtype, replaced(x.dims, axis, size)) for size in sizes]
    equal = len(set(sizes)) == 1 and g.chance(0.5)
    count = len(sizes) if equal and g.opset >= 18 else None
    listed = None if equal else sizes
    g.node("Split", [x], pieces, axis=g.axis(axis, x.rank), split=listed, num_outputs=count)
    return list(map(g.offer, pieces))


def pad(
    g: Builder, x: Value, pads: Sequence[int], value: float | None, mode: str = "constant"
) -> Value:
    widths = [pads[axis] + pads[axis + x.rank] for axis in range(x.rank)]
    dims = [
        size + width if isinstance(size, int) else g.unknown() if width else size
        for size, width in zip(x.dims, widths, strict=True)
    ]
    return g.op("Pad", x, dims=dims, pads=pads, value=value, mode=mode)


def with_static_axis(g: Builder) -> tuple[Value, int]:
    rank = g.between(1, 4)
    axis = g.between(0, rank - 1)
    return g.pick(ranks=[rank], static=[axis]), axis


def keep_all(g: Builder, values: Sequence[Value]) -> Value:
    for value in values[:-1]:
        g.keep(value)
    return values[-1]


@motif(weight=6)
def layout_chain(g: Builder) -> Value:
    x = g.pick()
    for step in g.one_of("TT", "RR", "RRR", "RTR", "RTR", "TRT", "TRT", "RTRT"):
        x = transpose(g, x) if step == "T" else any_reshaping(g, x)
    return x


@motif(opset=13)
def unknown_rank(g: Builder) -> Value:
    x = g.pick(ranks=[2, 3], static=None)
    shape = g.op(
        "Slice", g.constant(x.dims), g.constant([0]), g.input(I64, [1], [9]), dims=[x.rank]
    )
    x = g.op("Reshape", x, shape, dims=x.dims)
    return g.one_of(transpose, any_reshaping)(g, any_reshaping(g, any_reshaping(g, x)))


def elementwise(g: Builder, x: Value, others: list[Value]) -> Value:
    for _ in range(g.between(1, 3)):
        others.append(x)
        match g.between(0, 3):
            case 0:
                x = g.op(g.one_of("Relu", "Tanh", "Neg", "Abs"), x)
            case 1:
                shape = g.operand_shape(x)
                operand = g.weights(x.dtype, *shape) if g.chance(0.8) else g.input(x.dtype, shape)
                x = g.either_way(g.one_of("Add", "Mul", "Sub"), x, operand)
            case _:
                fitting = [other for other in others if other.dims == x.dims]
                x = g.either_way(g.one_of("Add", "Mul", "Sub"), x, g.one_of(*fitting))
    return x


@motif(weight=3)
def transposed_region(g: Builder) -> Value:
    x = g.pick(FLOATS, [2, 3, 4])
    perm = permutation(g, x.rank)
    others = [transpose(g, g.like(x), perm)] if g.chance(0.6) else []
    y = elementwise(g, transpose(g, x, perm), others)
    return transpose(g, y, inverse(perm) if y.rank == x.rank and g.chance(0.7) else None)


@motif(weight=3)
def reshaped_region(g: Builder) -> Value:
    x = g.pick(FLOATS)
    moved = any_reshaping(g, x)
    others = [reshape(g, g.like(x), moved.dims)] if g.chance(0.5) else []
    y = elementwise(g, moved, others)
    return reshape(g, y, x.dims) if y.dims == moved.dims and g.chance(0.7) else any_reshaping(g, y)


@motif(weight=1.5)
def between_transposes(g: Builder) -> Value:
    x = g.pick(SINGLE, [2, 3, 4])
    perm = permutation(g, x.rank)
    y, axis = transpose(g, x, perm), g.between(0, x.rank - 1)
    match g.between(0, 3):
        case 0:
            y = g.op(g.one_of("Softmax", "LogSoftmax"), y, axis=axis)
        case 1:
            y = take(g, y, axis, 1, END)
        case 2:
            y = pad(g, y, [g.between(0, 1) for _ in range(2 * x.rank)], g.one_of(None, 1.5))
        case 3:
            y = concat(g, [y, transpose(g, g.like(x), perm)], axis)
    return transpose(g, y, g.miss(inverse(perm), perm))


@motif(weight=2)
def slice_chain(g: Builder) -> Value:
    x = g.pick()
    for _ in range(g.between(2, 3)):
        start, end = g.one_of(0, 0, 1, 1, 2, -1, -3), g.one_of(END, END, 3, 4, 9, -1)
        step = g.one_of(1, 1, 1, 2, -1)
        axis = g.between(0, x.rank - 1)
        x = take(g, x, axis, *((start, end) if step > 0 else (start - 1, -END)), step)
    return x


def pieces_of(g: Builder, x: Value, axis: int) -> list[Value]:
    if g.chance(0.3):
        return split(g, x, axis)
    return [
        gather(g, x, axis, list(range(start, end)))
        if g.chance(0.2)
        else take(g, x, axis, start, g.miss(end, end + 1))
        for start, end in cuts(g, x.size(axis))
    ]


@motif(weight=2)
def siblings(g: Builder) -> Value:
    x, axis = with_static_axis(g)
    if g.chance(0.5):
        x = g.one_of(transpose, any_reshaping)(g, x)
        axis = g.between(0, max(0, x.rank - 1))
        if x.rank == 0 or x.dims[axis] not in range(1, 9):
            return x
    if g.chance(0.5):
        pieces = [gather(g, x, axis, index) for index in range(x.size(axis))]
    else:
        pieces = pieces_of(g, x, axis)
    if pieces[0].rank == x.rank and pieces[0].dims[axis] in range(2, 9) and g.chance(0.5):
        pieces[:1] = split(g, pieces[0], axis)
    return keep_all(g, [any_reshaping(g, piece) for piece in pieces] if g.chance(0.7) else pieces)


@motif(weight=2)
def rejoined(g: Builder) -> Value:
    x, axis = with_static_axis(g)
    if g.chance(0.25):
        x, axis = g.input(F32, [g.between(1, 2), g.between(2, 5), 32]), 1
    pieces = pieces_of(g, x, axis)
    match g.between(0, 4):
        case 0 | 1:
            pieces.reverse()
        case 2 if len(pieces) > 2:
            pieces.pop(g.one_of(0, 1, 2))
        case 3:
            pieces.insert(g.between(0, len(pieces)), x)
    return concat(g, pieces, axis)


@motif(weight=2.5)
def joined(g: Builder) -> Value:
    x, axis = with_static_axis(g)
    parts = [x, g.like(x)]
    if not any(str(size)[0] == "?" for size in x.dims):
        parts.append(g.input(x.dtype, replaced(x.dims, axis, g.between(0, 2))))
    g.random.shuffle(parts)
    y = concat(g, parts, axis)
    sizes = [part.size(axis) for part in parts]
    match g.between(0, 3):
        case 0:
            return concat(g, [y, g.like(y)], g.miss(axis, 0))
        case 1:
            return keep_all(g, split(g, y, axis, g.one_of(sizes, sizes, sizes[::-1])))
        case 2:
            return gather(g, y, axis, g.between(0, y.size(axis) - 1))
    start = g.one_of(0, sizes[0], 1)
    return take(g, y, axis, start, start + g.one_of(1, sizes[1], sizes[0] + sizes[1]))


@motif(weight=2)
def gathers(g: Builder) -> Value:
    x, axis = with_static_axis(g)
    for _ in range(g.between(1, 2)):
        size = x.size(axis)
        some = [g.between(0, size - 1) for _ in range(g.between(1, 3))]
        x = gather(g, x, axis, g.one_of(some, some, list(range(size))))
    if g.chance(0.4):
        index = g.between(0, x.size(axis) - 1)
        x = gather(g, x, axis, index) if g.chance(0.5) else take(g, x, axis, index, index + 1)
    return any_reshaping(g, x)


@motif()
def pads(g: Builder) -> Value:
    x = g.pick(SINGLE, static=None)
    value = g.one_of(None, 0.0, 1.5)
    for _ in range(2):
        widths = [g.between(0, 1) for _ in range(2 * x.rank)]
        if x.size(0) > 1:
            widths[0] = g.miss(widths[0], -1)
        x = pad(g, x, widths, g.miss(value, 2.0), g.miss("constant", "edge"))
    return x

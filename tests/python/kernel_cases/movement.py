"""Operators that move, generate, reduce or order elements."""

import numpy as np

from .draw import (
    ANY,
    COMMON,
    F32,
    F64,
    FLOATS,
    I32,
    I64,
    NUMBERS,
    i64,
    makes,
)


@makes("Reshape")
def _(d):
    x = d.data()
    shape = d.sample([*x.shape, 1], x.ndim + 1)
    shape[d.randrange(len(shape))] = d.choice([-1, -1, 0])
    return [x, i64(shape)], {"allowzero": d.since(14, d.flag())}


@makes("Flatten")
def _(d):
    x = d.data(1)
    return [x], {"axis": d.choice([None, x.ndim, d.axis(x.ndim)])}


@makes("Squeeze")
def _(d):
    shape = d.shape(1)
    axes = d.axes(len(shape))
    for axis in axes:
        shape[axis] = 1
    return d.moved(13, [d.tensor(shape)], {}, axes=d.maybe(axes))


@makes("Unsqueeze")
def _(d):
    rank = d.randint(1, 5)
    axes = d.axes(rank)
    return d.moved(13, [d.data(rank - len(axes), rank - len(axes))], {}, axes=axes)


@makes("Shape")
def _(d):
    return [d.data()], {name: d.since(15, d.maybe(d.randint(-6, 6))) for name in ("start", "end")}


@makes("Dropout")
def _(d):
    d.outputs = d.randint(1, 2) if d.opset >= 12 else 1
    return [
        d.data(types=FLOATS),
        d.since(12, np.array(0, F32)),
        d.since(12, np.array(d.chance(0.2))),
    ], {}


@makes("Transpose")
def _(d):
    x = d.tensor(d.ints(2, 60, 90), d.choice(ANY)) if d.chance(0.1) else d.data(1, 5)
    return [x], {"perm": d.maybe(d.sample(range(x.ndim), x.ndim))}


@makes("Expand")
def _(d):
    shape = d.shape()
    return [d.tensor(d.narrower(shape), d.choice(ANY)), i64(d.narrower(shape))], {}


@makes("Tile")
def _(d):
    x = d.data(1, 3)
    return [x, i64(d.choices([0, 1, 1, 1, 2, 2, 3], k=x.ndim))], {}


@makes("Slice")
def _(d):
    x = d.data(1)
    axes = d.axes(x.ndim)
    bounds = [*range(-6, 7), 0, 0, 2**63 - 1, -(2**63), 2**31 - 1, -(2**31)]
    starts, ends = d.choices(bounds, k=len(axes)), d.choices(bounds, k=len(axes))
    steps = d.choices([1, 2, 3, -1, -1, -2, 2**40, -(2**40)], k=len(axes))
    return d.moved(
        10, [x], {}, starts=starts, ends=ends, axes=d.maybe(axes), steps=d.since(10, d.maybe(steps))
    )


@makes("Split")
def _(d):
    shape, d.outputs = d.shape(1), d.randint(1, 3)
    axis, sizes = d.axis(len(shape)), d.maybe(d.ints(d.outputs, 0, 3))
    shape[axis] = sum(sizes) if sizes else d.randint(5, 8)
    attributes = {"axis": axis, "num_outputs": None if sizes else d.since(18, d.outputs)}
    return d.moved(13, [d.tensor(shape, d.choice(ANY))], attributes, split=sizes)


@makes("Concat")
def _(d):
    shape, dtype, parts = d.shape(1), d.choice(ANY), []
    axis = d.axis(len(shape))
    for shape[axis] in d.ints(d.randint(1, 4), 0, 3):
        parts.append(d.tensor(shape, dtype))
    return parts, {"axis": axis}


@makes("DepthToSpace SpaceToDepth")
def _(d):
    (n, c, h, w), block = d.ints(4, 1, 2), d.randint(1, 3)
    if d.op == "SpaceToDepth":
        return [d.tensor([n, c, h * block, w * block])], {"blocksize": block}
    return [d.tensor([n, c * block**2, h, w])], {
        "blocksize": block,
        "mode": d.since(11, d.maybe("CRD")),
    }


@makes("Pad")
def _(d):
    x = d.tensor(d.ints(d.randint(1, 3), 2, 5), d.choice(COMMON))
    axes = d.since(18, d.maybe(d.axes(x.ndim)))
    pads = d.choices([-1, 0, 0, 1, 1, 2, 3], k=2 * len(axes or x.shape))
    mode = d.choice([None, "edge", "reflect", d.since(19, "wrap")])
    if d.opset < 11:
        return [x], {"pads": pads, "mode": mode, "value": d.maybe(1.5)}
    return [x, i64(pads), d.maybe(d.tensor([], x.dtype.type)), axes and i64(axes)], {"mode": mode}


@makes("Trilu")
def _(d):
    return [d.data(2, types=COMMON), d.maybe(i64(d.randint(-6, 6)))], {"upper": d.flag()}


@makes("ReverseSequence")
def _(d):
    x, batch = d.data(2), d.randint(0, 1)
    # The runtime leaves a sequence of length 0 unwritten.
    lengths = d.ints(x.shape[batch], 1, max(x.shape[1 - batch], 1))
    return [x, i64(lengths)], {"batch_axis": batch, "time_axis": 1 - batch}


@makes("Gather")
def _(d):
    # Of a slice of strings, the runtime copies only the first.
    x = d.data(1, types=NUMBERS) if d.chance(0.9) else d.data(1, 1, [np.object_])
    axis = d.axis(x.ndim)
    return [x, d.indices(d.shape(0, 2), x.shape[axis], d.choice([I32, I64]))], {"axis": axis}


@makes("Compress")
def _(d):
    x = d.data(1)
    axis = d.maybe(d.axis(x.ndim))
    return [x, d.tensor([d.randint(0, x.size if axis is None else x.shape[axis])], np.bool_)], {
        "axis": axis
    }


def reduction(d):
    return d.choice(
        [None, d.since(16, d.choice(["add", "mul"])), d.since(18, d.choice(["min", "max"]))]
    )


@makes("GatherElements Scatter ScatterElements")
def _(d):
    x = d.data(1, 3, types=COMMON)
    axis = d.axis(x.ndim)
    indices = d.indices([d.randint(min(size, 1), size) for size in x.shape], x.shape[axis])
    if d.op == "GatherElements":
        return [x, indices], {"axis": axis}
    return [x, indices, d.tensor(indices.shape, x.dtype.type)], {
        "axis": axis,
        "reduction": reduction(d),
    }


@makes("GatherND ScatterND")
def _(d):
    x = d.tensor(d.ints(d.randint(1, 4), 1, 4), d.choice(COMMON))
    batch = d.randrange(x.ndim) if d.op == "GatherND" and d.opset >= 12 else 0
    end, shape = d.randint(batch + 1, x.ndim), [*x.shape[:batch], *d.shape(0, 2)]
    indices = np.stack([d.indices(shape, size) for size in x.shape[batch:end]], axis=-1)
    if d.op == "GatherND":
        return [x, indices], {"batch_dims": batch or None}
    return [x, indices, d.tensor([*shape, *x.shape[end:]], x.dtype.type)], {
        "reduction": reduction(d)
    }


@makes("TensorScatter")
def _(d):
    batch, heads, length, width = d.ints(4, 1, 4)
    update = d.tensor([batch, heads, d.randint(1, length), width])
    inputs = [d.tensor([batch, heads, length, width]), update, d.maybe(i64(d.ints(batch, 0, 2)))]
    return inputs, {"mode": d.maybe("circular")}


@makes("ConstantOfShape")
def _(d):
    return [i64(d.shape())], {"value": d.maybe(d.tensor([1], d.choice(NUMBERS), extreme=0.3))}


@makes("Range")
def _(d):
    dtype = d.choice(COMMON)
    step = d.choice([1, 2, -1, -3, *([0.1, -0.3, 0.25] if dtype in FLOATS else [])])
    return [d.tensor([], dtype), d.tensor([], dtype), np.array(step, dtype)], {}


@makes("EyeLike")
def _(d):
    return [d.data(2, 2, COMMON)], {"k": d.maybe(d.randint(-4, 4)), "dtype": d.choice([None, 1, 7])}


@makes("OneHot")
def _(d):
    indices = d.tensor(d.shape(1, 3), I64).astype(d.choice([I64, F32]))
    inputs = [
        indices,
        np.array(d.randint(1, 5), indices.dtype),
        d.tensor([2], d.choice([F32, I64])),
    ]
    return inputs, {"axis": d.maybe(d.axis(indices.ndim + 1))}


@makes(
    "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd "
    "ReduceSum ReduceSumSquare"
)
def _(d):
    types = [F32, F64] if d.op.startswith(("ReduceL2", "ReduceLog")) else COMMON
    x, opset = d.data(types=types), 13 if d.op == "ReduceSum" else 18
    attributes = {"keepdims": d.flag(), "noop_with_empty_axes": d.since(opset, d.flag())}
    return d.moved(opset, [x], attributes, axes=d.axes(x.ndim, least=0) or None)


@makes("ArgMax ArgMin")
def _(d):
    x = d.data(1, types=COMMON)
    return [x], {
        "axis": d.maybe(d.axis(x.ndim)),
        "keepdims": d.flag(),
        "select_last_index": d.since(12, d.flag()),
    }


@makes("CumSum CumProd")
def _(d):
    x = d.data(1, types=COMMON)
    return [x, i64(d.axis(x.ndim))], {"exclusive": d.flag(), "reverse": d.flag()}


@makes("TopK")
def _(d):
    x, d.outputs = d.data(1, types=COMMON), 2
    axis = d.axis(x.ndim)
    k = d.randint(0, x.shape[axis])
    attributes = {"axis": axis, "largest": d.since(11, d.flag()), "sorted": d.since(11, d.flag())}
    return d.moved(10, [x], attributes, k=[k] if d.opset >= 10 else k)


@makes("Unique")
def _(d):
    x, d.outputs = d.data(1, 3, [F32, I64, np.int8, np.object_]), d.randint(1, 4)
    return [x], {"axis": d.maybe(d.axis(x.ndim)), "sorted": d.flag()}


@makes("NonMaxSuppression")
def _(d):
    batch, classes, count = d.ints(3, 1, 4)
    inputs = [
        abs(d.tensor([batch, count, 4])),
        d.tensor([batch, classes, count]),
        i64([d.randint(0, 4)]),
    ]
    inputs += [d.maybe(np.array([value], F32)) for value in (d.random() / 2, 0.5)]
    return inputs, {"center_point_box": d.flag()}


@makes("StringSplit")
def _(d):
    d.outputs = 2
    return [d.data(types=[np.object_])], {
        "delimiter": d.choice([None, " ", "2"]),
        "maxsplit": d.maybe(d.randint(0, 2)),
    }

"""Motifs for no-ops, identities, chains with constants, and reductions."""

import numpy as np

from builder import (
    BOOL,
    F16,
    F32,
    F64,
    FLOATS,
    I32,
    I64,
    NUMBERS,
    SINGLE,
    Builder,
    Value,
    element_type,
    motif,
)
from motifs_layout import transpose


def cast(g: Builder, x: Value, dtype: str) -> Value:
    return g.op("Cast", x, dtype=dtype, to=element_type(dtype))


def condition(g: Builder, x: Value) -> Value:
    x = x if x.dtype in FLOATS else cast(g, x, F32)
    return g.op(g.one_of("Less", "Greater"), x, g.constant(g.one_of(0, 0.5), x.dtype), dtype=BOOL)


def reduce(g: Builder, op_type: str, x: Value, axes: list[int], keep: bool) -> Value:
    dims = [1 if i in axes else d for i, d in enumerate(x.dims) if keep or i not in axes]
    # ONNX Runtime ignores negative axes of an empty tensor.
    never_empty = all(size in range(1, 1000) for size in x.dims)
    listed = [g.axis(axis, x.rank) if never_empty else axis for axis in axes]
    omit = len(axes) == x.rank and g.chance(0.5)
    return g.op(op_type, x, dims=dims, axes=None if omit else listed, keepdims=int(keep))


@motif()
def no_op(g: Builder) -> Value:
    x = g.pick(SINGLE)
    op_type = g.one_of("Identity", "Dropout", "Sum", "Mean", "Max", "Min", "Concat", "Tile")
    if op_type == "Tile" and x.dtype == F32:
        return g.op("Tile", x, g.constant([1] * x.rank), dims=x.dims)
    if op_type == "Dropout" and g.opset >= 12 and g.chance(0.5):
        ratio, training = g.one_of((0.5, False), (0.0, True))
        return g.op(op_type, x, g.constant(ratio, F32), g.constant(training, BOOL), dims=x.dims)
    if op_type in ("Concat", "Tile"):
        return g.op("Concat", x, axis=0)
    return g.op(op_type, x)


@motif(opset=11, weight=0.4)
def scatter(g: Builder) -> Value:
    x = g.pick([F32, I64], static=None)
    rows = np.arange(x.size(0)).reshape(-1, 1)
    reduction = g.miss(None, "add") if g.opset >= 16 else None
    indices = g.constant(g.miss(rows, rows[::-1]))
    return g.op("ScatterND", x, indices, g.like(x), dims=x.dims, reduction=reduction)


@motif(opset=11, weight=0.4)
def resize(g: Builder) -> Value:
    x = g.pick([F32], [4], static=None)
    none = g.constant([], F32)
    mode = g.one_of("nearest", "linear")
    if g.chance(0.5):
        dims = [*x.dims[:3], x.size(3) + g.miss(0, 1)]
        return g.op("Resize", x, none, none, g.constant(dims), dims=dims, mode=mode)
    scales = g.constant([1, 1, 1, g.miss(1, 1.01)], F32)
    return g.op("Resize", x, none, scales, dims=x.dims, mode=mode)


@motif(weight=2)
def neutral_operand(g: Builder) -> Value:
    x = g.pick()
    op_type, number = g.one_of(
        ("Add", 0.0), ("Add", -0.0), ("Sub", 0.0), ("Sub", -0.0), ("Mul", 1), ("Div", 1), ("Pow", 1)
    )
    if op_type == "Pow" and x.dtype not in FLOATS:
        op_type = "Mul"
    data = np.full(g.operand_shape(x), float(number))
    if data.size and g.chance(0.1):
        data.flat[-1] = 2
    constant = g.constant(data, x.dtype)
    swaps = g.chance(0.3) and (op_type != "Div" or x.dtype in FLOATS)
    y = g.op(op_type, constant, x) if swaps else g.op(op_type, x, constant)
    # This tells the two zeros apart.
    return g.op("Reciprocal", y) if x.dtype in FLOATS and g.chance(0.4) else y


@motif(weight=2)
def cast_chain(g: Builder) -> Value:
    x = g.pick()
    for _ in range(g.between(1, 3)):
        dtype = g.one_of(x.dtype, F16, F32, F64, I32, I64, BOOL, "int8", "uint8", "int16", "uint32")
        if x.dtype in FLOATS and dtype not in (*FLOATS, BOOL):
            # Only a number in range has a defined cast to an integer.
            x = g.op("Mul", cast(g, condition(g, x), x.dtype), g.constant(2.5, x.dtype))
        if g.opset >= 15 and g.chance(0.3):
            x = g.op("CastLike", x, g.input(dtype, []))
        else:
            x = cast(g, x, dtype)
    return x


@motif(weight=2)
def repeated_unary(g: Builder) -> Value:
    x = g.pick(SINGLE)
    names = ["Neg", "Abs", "Relu", "Floor", "Ceil"] + (["Sign", "Round"] if g.opset >= 11 else [])
    # ONNX Runtime's Sign of a float16 NaN is 0 or NaN, depending on the nodes around it.
    if x.dtype == "float16" and "Sign" in names:
        names.remove("Sign")
    first = g.one_of(*names)
    return g.op(g.one_of(first, first, "Abs", g.one_of(*names)), g.op(first, x))


@motif()
def negated_operand(g: Builder) -> Value:
    x = g.pick()
    return g.either_way(g.one_of("Add", "Sub"), x, g.op("Neg", g.like(x)))


@motif(opset=11, weight=1.5)
def logic(g: Builder) -> Value:
    x = g.pick([F32, I32, I64])
    y = g.like(x)
    names = ["Less", "Greater"] + (["LessOrEqual", "GreaterOrEqual"] if g.opset >= 12 else [])
    test = g.op(g.one_of(*names), x, y, dtype=BOOL)
    match g.between(0, 4):
        case 0:
            return g.op("Not", test)
        case 1:
            return g.op("Not", g.op("Not", g.like(test)))
        case 2:
            return g.either_way("Or", test, g.op("Equal", g.miss(y, g.like(x)), x, dtype=BOOL))
        case 3:
            return g.op(g.one_of("And", "Or", "Xor"), test, test)
    constant = g.constant(np.full(g.operand_shape(x), g.chance(0.5)), BOOL)
    return g.either_way(g.one_of("And", "Or", "Xor"), test, constant)


@motif(opset=9)
def where(g: Builder) -> Value:
    x = g.pick([F32, I64])
    other = g.one_of(x, g.like(x), g.weights(x.dtype, *g.operand_shape(x)))
    if g.chance(0.4):
        test = g.constant(np.full(g.operand_shape(x), g.chance(0.5)), BOOL)
    else:
        test = g.one_of(g.op("Not", condition(g, x)), g.input(BOOL, g.operand_shape(x)))
    return g.op("Where", test, *g.one_of((x, other), (other, x)))


@motif(weight=3)
def constant_chain(g: Builder) -> Value:
    x = g.pick(NUMBERS)
    family = g.one_of(("Add", "Sub"), ("Mul", "Div") if x.dtype in FLOATS else ("Mul",))
    for _ in range(g.between(2, 3)):
        if g.chance(0.5):
            constant = g.weights(x.dtype, *g.operand_shape(x))
        elif x.dtype in FLOATS:
            constant = g.scalar(g.one_of(0.5, 2, -3, 0.25, 1e-3, 300, 1e-12, 0, np.inf), x)
        else:
            constant = g.scalar(g.one_of(2, -3, 0, 2**31 - 1), x)
        x = g.op(g.one_of(*family), *g.miss((x, constant), (constant, x)))
    return x


@motif(weight=2)
def clamps(g: Builder) -> Value:
    x = g.pick(NUMBERS if g.opset >= 12 else SINGLE)
    for _ in range(g.between(2, 3)):
        low, high = g.one_of(-1.0, 0.0, 1.0, None), g.one_of(0.0, 1.0, 2.0, 6.0, None)
        op_type = g.one_of("Clip", "Clip", "Max", "Min", "Relu" if x.dtype in FLOATS else "Max")
        if op_type == "Clip":
            x = g.op("Clip", x, min=low, max=high)
        elif op_type == "Relu":
            x = g.op("Relu", x)
        elif g.opset >= 8:
            x = g.either_way(op_type, x, g.scalar(g.one_of(-1, 0, 2), x))
    return x


@motif(weight=2.5)
def reductions(g: Builder) -> Value:
    x = g.pick([*FLOATS, I32], [2, 3, 4])
    op_type = "Reduce" + g.one_of("Sum", "Sum", "Mean", "Max", "Min", "Prod", "SumSquare")
    if x.dtype == I32 and op_type not in ("ReduceMax", "ReduceMin"):
        x = cast(g, x, F32)
    if g.chance(0.3):
        x = transpose(g, x)
    axes = sorted(g.random.sample(range(x.rank), g.between(1, 2)))
    keep = g.chance(0.5)
    y = reduce(g, op_type, x, axes, keep)
    match g.between(0, 2):
        case 0 if y.rank:
            return reduce(g, op_type, y, [g.between(0, y.rank - 1)], g.miss(keep, not keep))
        case 1 if keep:
            dims = [size for axis, size in enumerate(x.dims) if axis not in axes]
            return g.op("Squeeze", y, dims=dims, axes=axes)
        case 1:
            dims = [1 if axis in axes else size for axis, size in enumerate(x.dims)]
            return g.op("Unsqueeze", y, dims=dims, axes=axes)
    count = np.prod([size for axis in axes if isinstance(size := x.dims[axis], int)])
    return g.op("Div", y, g.scalar(g.miss(max(int(count), 1), 5), y))

"""Motifs for If, Loop, sequences and optionals."""

from collections.abc import Sequence

from builder import BOOL, F32, FLOATS, I64, Builder, Value, describe, element_type, motif, replaced
from motifs_arithmetic import cast
from motifs_layout import cuts, keep_all


def flag(g: Builder) -> Value:
    if g.chance(0.15):
        return g.constant(g.chance(0.5), BOOL)
    return g.op("Not", g.input(BOOL, [])) if g.chance(0.3) else g.input(BOOL, [])


def total(g: Builder, x: Value) -> Value:
    """A scalar that depends on all of x."""
    return g.op("ReduceSum", cast(g, x, F32), dims=[], keepdims=0)


@motif(opset=11, weight=3)
def nested_motif(g: Builder) -> Value:
    """Any motif inside a branch, reading values from outside."""
    if g.depth > 1:
        return g.op("Neg", g.pick(FLOATS))
    test = flag(g)
    taken, (y,) = g.block([], lambda: [g.any_motif()])
    other, _ = g.block([], lambda: [g.input(y.dtype, y.dims)])
    dims = [g.unknown() if str(size)[0] == "?" else size for size in y.dims]
    return g.op("If", test, dims=dims, dtype=y.dtype, then_branch=taken, else_branch=other)


@motif(opset=11, weight=1.5)
def similar_branches(g: Builder) -> Value:
    x = g.pick(FLOATS)
    test, computes, truth = flag(g), g.chance(0.6), g.chance(0.5)

    def branch(answer: bool) -> Sequence[Value]:
        y = g.op(g.miss("Mul", "Add"), x, g.constant(g.miss(2, 3), x.dtype)) if computes else x
        return [y, x, g.constant(answer, BOOL)]

    first, yielded = g.block([], lambda: branch(True))
    second, _ = g.block([], lambda: branch(truth))
    results = [g.value(value.dtype, value.dims) for value in yielded]
    g.node("If", [test], results, then_branch=first, else_branch=second)
    return keep_all(g, results[::-1])


@motif(opset=11, weight=2.5)
def loop(g: Builder) -> Value:
    x = g.pick(FLOATS)
    count = g.constant(g.one_of(0, 1, 1, 3)) if g.chance(0.8) else g.input(I64, [], [0, 1, 2])
    go = g.one_of(None, g.constant(g.miss(True, False), BOOL), g.constant(True, BOOL), flag(g))
    starts = [x, g.like(x)]
    arguments = [g.value(I64, []), g.value(BOOL, []), *(g.value(x.dtype, x.dims) for _ in starts)]

    def body() -> Sequence[Value]:
        trip, again, a, b = arguments
        step = g.op("Add", g.op("Mul", a, b), cast(g, trip, x.dtype))
        seen = total(g, g.any_motif() if g.depth < 2 and g.chance(0.3) else step)
        stop = g.constant(False, BOOL) if go and g.chance(0.3) else again
        return [stop, step, g.one_of(b, starts[1], a, x), seen]

    graph, _ = g.block(arguments, body)
    results = [g.value(F32, [g.unknown()]), g.value(x.dtype, x.dims), g.value(x.dtype, x.dims)]
    g.node("Loop", [count, go, *starts], results[::-1], body=graph)
    return keep_all(g, results[g.between(0, 1) :])


def opaque(g: Builder, op_type: str, *inputs: Value | None, **arguments: object) -> Value:
    """A sequence or an optional, which other motifs must not pick."""
    result = Value(g.name(), "", ())
    g.node(op_type, inputs, [result], **arguments)
    return result


@motif(opset=11, weight=2)
def sequence(g: Builder) -> Value:
    x = g.pick([F32, I64])
    if g.chance(0.5):
        items, length = opaque(g, "SequenceEmpty", dtype=element_type(x.dtype)), 0
    else:
        items, length = opaque(g, "SequenceConstruct", g.like(x), g.like(x)), 2
    for _ in range(g.between(1, 2)):
        where = g.constant(g.between(-length, length)) if g.chance(0.5) else None
        items, length = (
            opaque(g, "SequenceInsert", items, g.one_of(x, g.like(x)), where),
            length + 1,
        )
    if length > 1 and g.chance(0.4):
        where = g.constant(g.between(-length, length - 1)) if g.chance(0.5) else None
        items, length = opaque(g, "SequenceErase", items, where), length - 1
    axis = g.between(0, x.rank - 1)
    match g.between(0, 3):
        case 0:
            return g.op("SequenceLength", items, dims=[], dtype=I64)
        case 1:
            dims = replaced(x.dims, axis, g.unknown())
            return g.op("ConcatFromSequence", items, dims=dims, dtype=x.dtype, axis=axis)
        case 2:
            dims = replaced(x.dims, axis, length, x.dims[axis])
            return g.op(
                "ConcatFromSequence", items, dims=dims, dtype=x.dtype, axis=axis, new_axis=1
            )
    where = g.miss(g.constant(g.between(-length, length - 1)), g.input(I64, [], [0, -1]))
    return g.op("SequenceAt", items, where, dims=x.dims, dtype=x.dtype)


@motif(opset=11, weight=1.5)
def split_to_sequence(g: Builder) -> Value:
    axis = g.one_of(0, -1)
    x = g.pick([F32, I64], static=[axis])
    size, chunk = x.size(axis), g.between(1, 3)
    given, sizes, keeps = None, [1] * size, g.between(0, 1)
    if g.chance(0.35):
        sizes = [end - start for start, end in cuts(g, size)]
        given = g.constant(sizes)
        if g.chance(0.5):
            given = g.op("Add", given, g.input(I64, [], [0]), dims=[len(sizes)], dtype=I64)
    elif g.chance(0.5):
        sizes, keeps = [min(chunk, size - start) for start in range(0, size, chunk)], 1
        given = g.constant(chunk)
    items = opaque(g, "SplitToSequence", x, given, axis=axis, keepdims=keeps)
    keeps |= given is not None
    pieces = []
    for _ in range(g.between(1, 3)):
        index = g.between(-len(sizes), len(sizes) - 1)
        dims = replaced(x.dims, axis, *[sizes[index]] * keeps)
        where = g.miss(g.constant(index), g.input(I64, [], [index]))
        pieces.append(g.op("SequenceAt", items, where, dims=dims, dtype=x.dtype))
    return keep_all(g, pieces)


@motif(opset=15)
def optional(g: Builder) -> Value:
    x = g.pick([F32, I64])
    if g.chance(0.5):
        return g.op("OptionalGetElement", opaque(g, "Optional", x), dims=x.dims, dtype=x.dtype)
    nothing = opaque(g, "Optional", type=describe(x).type)
    wrapped = g.one_of(nothing, opaque(g, "Optional", x), x if g.opset >= 18 else nothing)
    return g.op("OptionalHasElement", wrapped, dims=[], dtype=BOOL)

"""Ends a graph's float results in steps that see their last bits.

Each step compares a result with an input that holds what the original computes for it. So any
rewrite that rounds otherwise changes the answer.
"""

from builder import BOOL, F32, FLOATS, I64, Builder, Value, replaced
from motifs_arithmetic import cast, reduce
from motifs_control import opaque
from motifs_layout import unsqueeze


def carried(g: Builder, x: Value) -> Value:
    """What x comes to on some way to the step."""
    match g.between(0, 7):
        case 0:
            for _ in range(g.between(70, 90)):
                x = g.op("Max", x, g.op("Neg", x))
        case 1 if x.rank:
            x = reduce(g, g.one_of("ReduceSum", "ReduceMean"), x, [0], keep=True)
        case 2 if x.rank and x.dtype == F32 and g.opset >= 11:
            x = g.op("CumSum", x, g.constant(0), dims=x.dims)
        case 3 if g.opset >= 11:
            items = opaque(g, "SequenceConstruct", x, x)
            x = g.op("SequenceAt", items, g.input(I64, [], [0, 1]), dims=x.dims, dtype=x.dtype)
        case 4 if g.opset >= 11:
            first, _ = g.block([], lambda: [g.op("Neg", x)])
            second, _ = g.block([], lambda: [x])
            test = g.input(BOOL, [])
            x = g.op("If", test, dims=x.dims, dtype=x.dtype, then_branch=first, else_branch=second)
        case 5 if g.opset >= 11:
            # It changes lanes on the way.
            arguments = [
                g.value(I64, []),
                g.value(BOOL, []),
                *(g.value(x.dtype, x.dims) for _ in "ab"),
            ]
            _, again, _, b = arguments
            body, _ = g.block(arguments, lambda: [again, b, b])
            results = [g.value(x.dtype, x.dims) for _ in "ab"]
            g.node(
                "Loop",
                [g.input(I64, [], [1, 2]), None, g.input(x.dtype, [1] * x.rank), x],
                results,
                body=body,
            )
            x = results[0]
    return x


def step(g: Builder, x: Value) -> Value:
    x = x if x.dtype == F32 or g.chance(0.5) else cast(g, x, F32)
    same = g.input(x.dtype, [1] * x.rank)
    g.ties[same.name] = x
    if g.chance(0.3):
        return g.op(g.one_of("Less", "Greater"), x, same, dtype=BOOL)
    gap = g.op("Sub", x, same)
    match g.between(0, 4):
        case 0:
            return cast(g, gap, BOOL)
        case 1:
            return g.op(g.one_of("Floor", "Ceil"), g.op("Div", x, same))
        case 2:
            return g.op("Abs", g.op(g.one_of("Reciprocal", "Log", "Sqrt"), gap))
        case 3 if x.dtype == F32:
            pair = [unsqueeze(g, value, 0) for value in (gap, g.op("Neg", gap))]
            both = g.op("Concat", *pair, dims=replaced(pair[0].dims, 0, 2), axis=0)
            return g.op("ArgMax", both, dims=pair[0].dims, dtype=I64)
    return g.op(g.one_of("Floor", "Ceil"), gap)


def end_in_steps(g: Builder) -> None:
    results = list(g.outputs)
    ends = [step(g, carried(g, x)) if x.dtype in FLOATS else x for x in results]
    g.outputs = ends
    g.strict = {end.name for end, x in zip(ends, results, strict=True) if end is not x}

"""Elementwise operators, reductions and products."""

from .case import EMPTY, ODD, UNRANKED, Case, ints

X = "float[n,4,m] x"
EXTREMES = [{"x": ODD}]
PAIRS = [{"a": [*ODD, 1, 0], "b": [*ODD[:4], *ODD[:3], ODD[-1], ODD[-1], -0.0]}]
SIGNS = [{"a": [7, -7, 7, -7, 6, 0, 2**60 + 1], "b": [3, 3, -3, -3, -3, 5, 2**60]}]
POWERS = [{"a": [3, -2, 1, -1, -1, 5, 0, 7], "b": [30, 5, -3, -3, 100, -1, 0, 1]}]


def pair(element, shape="n,m"):
    return f"{element}[{shape}] a, {element}[m] b"


def einsum(equation, *shapes, lowest=7):
    names = "abc"[: len(shapes)]
    inputs = ", ".join(f"float[{shape}] {name}" for name, shape in zip(names, shapes, strict=True))
    return Case(12, inputs, f'y = Einsum<equation="{equation}">({", ".join(names)})', lowest=lowest)


CASES = [
    # Activations
    Case(20, X, "y = Gelu(x)", lowest=9),
    Case(20, "float16[n,m] x", 'y = Gelu<approximate="tanh">(x)'),
    Case(20, X, "u = com.microsoft.Gelu(x)  y = Gelu(u)", lowest=9),
    Case(20, X, "u = com.microsoft.Trilu(x)  v = Gelu(u)  y = com.microsoft.Trilu(v)", lowest=15),
    Case(14, X, "u = com.microsoft.Trilu(x)  v = Add(u, u)  y = com.microsoft.Trilu(v)", lowest=14),
    Case(14, X, "u = com.microsoft.Gelu(x)  v = Add(u, u)  y = com.microsoft.Gelu(v)"),
    Case(18, "float[8] x", "y = Mish(x)  y1 = HardSwish(x)  y2 = Celu(x)", feeds=EXTREMES),
    Case(24, X, "y = Swish<alpha=1.7>(x)  y1 = Celu<alpha=0.4>(x)  y2 = Celu<alpha=-2.0>(x)"),
    Case(10, "float[8] x", "y = ThresholdedRelu<alpha=0.5>(x)", lowest=9, feeds=EXTREMES),
    *(
        Case(opset, X, f"y = {op}(x)  y1 = {op}<axis=1>(x)  y2 = {op}<axis=0>(x)")
        for op in ("Softmax", "LogSoftmax", "Hardmax")
        for opset in (7, 11, 13)
    ),
    Case(11, X, "y = Softmax<axis=-2>(x)", feeds=EMPTY, lowest=7),
    Case(13, X, f"{UNRANKED}  y = Softmax<axis=1>(r)  y1 = LogSoftmax<axis=0>(r)"),
    Case(13, X, f"{UNRANKED}  y = Softmax(r)", lowest=11),
    Case(9, X, f"{UNRANKED}  y = Softmax(r)", lowest=7),
    # Clip
    Case(7, "float[8] x", "y = Clip<min=-1.0>(x)  y1 = Clip(x)", feeds=EXTREMES),
    Case(10, "float16[n] x", "y = Clip<min=0.1, max=1.0>(x)  y1 = Clip<max=0.3>(x)"),
    Case(10, "float16[2] x", "y = Clip<min=0.0>(x)", feeds=[{"x": ODD[-2:]}]),
    Case(13, "float16[2] x", "y = Clip(x)", feeds=[{"x": ODD[-2:]}]),
    Case(13, "float[8] x", 'y = Clip(x, "", high)', ["float high = {1}"], feeds=EXTREMES),
    Case(13, "float[8] x, float low", "y = Clip(x, low)", feeds=EXTREMES),
    Case(13, X, "y = Clip(x, low, high)", ["float low = {1}", "float high = {0}"]),
    Case(13, "double[n] x", "y = Clip(x, low)", ["double low = {0.1}"], lowest=8),
    Case(13, "int64[n,m] x, int64 low, int64 high", "y = Clip(x, low, high)", lowest=9),
    Case(13, "int8[n,m] x", "y = Clip(x, low)", ["int8 low = {-7}"], lowest=9),
    # Arithmetic and comparisons
    Case(8, pair("float"), "y = Sum(a, b, a)  y1 = Mean(b, a)  y2 = Max(b, a)  y3 = Min(a, b)"),
    *(
        Case(14, pair(element), "y = Add(a, b)  y1 = Sub(a, b)  y2 = Mul(a, b)  y3 = Div(a, b)")
        for element in ("int8", "uint8", "int16", "uint16")
    ),
    *(
        Case(13, pair(element), "y = Max(a, b)  y1 = Min(b, a, b)", lowest=9)
        for element in ("int64", "uint64", "int8", "uint32")
    ),
    Case(14, "int32[n,m] x", "y = Relu(x)", lowest=9),
    Case(16, pair("float", "m"), "y = LessOrEqual(a, b)  y1 = GreaterOrEqual(a, b)", feeds=PAIRS),
    Case(11, pair("float", "m"), "y = Equal(a, b)  y1 = IsNaN(b)  y2 = IsInf(b)", feeds=PAIRS),
    Case(20, "float16[n] x", "y = IsInf<detect_negative=0>(x)", feeds=[{"x": ODD[2:]}]),
    Case(16, pair("int64", "m"), "y = LessOrEqual(a, b)", lowest=9, feeds=SIGNS),
    Case(11, "uint64[n] a, uint8[n] b", "y = Equal(a, a)  y1 = Equal(b, b)"),
    Case(13, pair("int64", "m"), "y = Mod(a, b)", lowest=9, feeds=SIGNS),
    Case(13, "int64[n,m] a", "y = Mod(a, b)", ["int64 b = {-7}"]),
    Case(13, pair("float"), "y = Mod<fmod=1>(a, b)", lowest=10),
    Case(11, "float[8] x", "y = Round(x)", lowest=9, feeds=EXTREMES),
    Case(15, pair("int64", "m"), "y = Pow(a, b)", lowest=9, feeds=POWERS),
    Case(15, pair("int32", "m"), "y = Pow(a, c)", ["int64 c = {5}"], feeds=POWERS),
    Case(
        15,
        "float[m] a, int64[m] b",
        "y = Pow(a, c)  y1 = Pow(a, b)",
        ["int64 c = {3}"],
        feeds=POWERS,
    ),
    *(
        Case(
            18,
            pair(element),
            "y = BitwiseAnd(a, b)  y1 = BitwiseOr(a, b)  y2 = BitwiseXor(a, b)  y3 = BitwiseNot(a)",
            lowest=9,
        )
        for element in ("int8", "uint32", "int64", "uint64")
    ),
    Case(15, "double[n] a, float16[1] b", "y = CastLike(a, b)"),
    Case(24, X, 'y = Cast<to=10, saturate=1, round_mode="down">(x)'),
    Case(
        24,
        "float[8] x",
        "narrow = Cast<to=18>(x)  y = Cast<to=1>(narrow)",
        lowest=19,
        feeds=EXTREMES,
    ),
    Case(
        19,
        "float[8] x",
        "narrow = Cast<to=20>(x)  y = Cast<to=1>(narrow)",
        lowest=19,
        feeds=EXTREMES,
    ),
    Case(
        11,
        "int64 a, int64 b, int64 c",
        "y = Range(a, b, c)",
        lowest=9,
        feeds=[
            dict(zip("abc", run, strict=True))
            for run in ((1, 8, 3), (5, -3, -2), (4, 3, 2), (0, 6, 2))
        ],
    ),
    Case(
        11,
        "float b",
        "y = Range(a, b, c)",
        ["float a = {0.5}", "float c = {0.25}"],
        lowest=9,
        feeds=[{"b": 2.1}],
    ),
    Case(
        12,
        X,
        "c = Constant<value_ints=[0, -1]>()  y = Reshape(x, c)  y1 = Constant<value_float=2.0>()",
    ),
    # Reductions
    *(
        Case(7, X, f"y = {op}<axes=[2, 0]>(x)  y1 = {op}<keepdims=0>(x)")
        for op in (
            "ReduceSum",
            "ReduceMean",
            "ReduceMax",
            "ReduceL1",
            "ReduceL2",
            "ReduceLogSum",
            "ReduceLogSumExp",
            "ReduceSumSquare",
        )
    ),
    *(
        Case(
            18,
            X,
            f"y = {op}<keepdims=0>(x, a)  y1 = {op}<noop_with_empty_axes=1>(x, none)  "
            f"y2 = {op}(x, none)",
            [ints("a", -1, 0), ints("none")],
        )
        for op in ("ReduceSum", "ReduceProd", "ReduceL1", "ReduceSumSquare", "ReduceLogSumExp")
    ),
    Case(
        18,
        f"{X}, int64[k] a",
        "y = ReduceMean(x, a)  y1 = ReduceSum<noop_with_empty_axes=1>(x, a)",
        lowest=9,
        feeds=[{"n": 2, "m": 3, "a": axes} for axes in ([-1], [0, 1], [])],
    ),
    Case(
        18,
        f"{X}, int64[1] a",
        "y = ReduceMax<keepdims=0>(x, a)",
        lowest=9,
        feeds=[{"n": 2, "m": 3, "a": [1]}],
    ),
    Case(20, "bool[n,m] x", "y = ReduceMax(x, a)  y1 = ReduceMin(x, a)", [ints("a", 1)], lowest=9),
    Case(
        13,
        "int8[n,m] x",
        "y = ReduceMax<axes=[1]>(x)  y1 = ReduceMin<axes=[1]>(x)",
        lowest=9,
        feeds=EMPTY[:3],
    ),
    Case(
        13,
        "float[2,3] x",
        "y = ArgMax<axis=-1, select_last_index=1>(x)  "
        "y1 = ArgMin<select_last_index=1, keepdims=0>(x)",
        lowest=7,
        feeds=[{"x": [[1, 2, 2], [1, 1, 0]]}],
    ),
    Case(7, X, "y, y1 = TopK<k=2, axis=1>(x)"),
    Case(11, X, "y, y1 = TopK<axis=-2, largest=0>(x, k)", [ints("k", 2)]),
    Case(11, X, "y, y1 = TopK<axis=1>(x, k)", [ints("k", 0)]),
    Case(11, "int64[n,m] x", "y, y1 = TopK(x, k)", [ints("k", 2)], lowest=11),
    *(
        Case(
            14,
            "int64[n,m] x",
            f"y = CumSum<exclusive={exclusive}, reverse={reverse}>(x, a)",
            ["int64 a = {-1}"],
            lowest=8 + reverse,
        )
        for exclusive in (0, 1)
        for reverse in (0, 1)
    ),
    # Products
    Case(11, "float[n,4] a, float[4,m] b", "y = Gemm<alpha=2.0>(a, b)"),
    Case(14, "float[n,m] x", "y = CumSum(x, a)", ["int64 a = {1}"], lowest=8, feeds=EMPTY),
    Case(
        14,
        "float[n,2,m] x, int64 a",
        "y = CumSum(x, a)",
        lowest=9,
        feeds=[{**sizes, "a": 1} for sizes in EMPTY],
    ),
    Case(
        12,
        "float[2,n,3] a, float[m,4] b",
        'y = Einsum<equation="ijl,jk->ikl">(a, b)',
        feeds=[{"n": 1, "m": 3}, {"n": 3, "m": 1}, {"n": 2, "m": 2}],
    ),
    einsum("bij,bkj->bik", "n,3,4", "n,m,4"),
    einsum("...ij, ...jk", "n,1,3,4", "1,m,4,2"),
    einsum("bhwc,hkc->bhwk", "n,3,m,4", "3,2,4"),
    einsum("iij,k->kj", "3,3,n", "m", lowest=7),
    einsum("ab,bc,cd->da", "n,3", "3,4", "4,m"),
    einsum("ij,ij", "n,m", "n,m"),
    einsum("ij,jk->k", "n,1", "3,m"),
]

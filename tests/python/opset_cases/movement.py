"""Operators that reshape, cut, pad, gather and scatter."""

from .case import EMPTY, UNRANKED, Case, ints

X = "float[n,4,m] x"
LAST = 2**63 - 1
SIZES = "s = Shape(x)  t = Gather(s, order)"


def given(**values):
    return [{"n": 2, "m": 3, **values}]


CASES = [
    Case(7, X, "u = Unsqueeze<axes=[0, 3]>(x)  y = Squeeze<axes=[3]>(u)  y1 = Squeeze(u)"),
    Case(13, X, "u = Unsqueeze(x, a)  y = Squeeze(u, b)", [ints("a", -1, 1), ints("b", -1)]),
    Case(
        13,
        f"{X}, int64[2] a",
        "y = Unsqueeze(x, a)  y1 = Squeeze(y, a)",
        lowest=9,
        feeds=given(a=[-2, 0]),
    ),
    Case(13, X, "a = Add(one, one)  y = Unsqueeze(x, a)", [ints("one", 1)]),
    Case(11, X, "y = Concat<axis=-2>(x, x)  y1 = Flatten<axis=-1>(x)"),
    Case(11, X, f"{UNRANKED}  y = Concat<axis=-2>(r, r)", lowest=11),
    Case(9, "int64[n,4,m] x", "y = Flatten<axis=2>(x)  y1 = Flatten<axis=0>(x)"),
    Case(
        15,
        X,
        "y = Shape<start=-2>(x)  y1 = Shape<start=-9, end=1>(x)  y2 = Shape<start=2, end=1>(x)",
    ),
    Case(14, X, f"{SIZES}  y = Reshape<allowzero=1>(x, t)", [ints("order", 1, 2, 0)], feeds=EMPTY),
    Case(14, X, f"{SIZES}  y = Reshape<allowzero=1>(x, t)", [ints("order", 0, 1, 2)], feeds=EMPTY),
    Case(
        14,
        "float[n,4] x",
        f"{SIZES}  y = Reshape<allowzero=1>(x, t)",
        [ints("order", 1, 0)],
        feeds=EMPTY,
    ),
    Case(
        14,
        "float[n,m] x, int64[2] s",
        "y = Reshape<allowzero=1>(x, s)",
        feeds=[*given(s=[3, -1]), {"n": 0, "m": 3, "s": [5, 0]}],
    ),
    Case(
        9,
        X,
        "s = Shape(x)  y = ConstantOfShape<value=int64[1]{16777217}>(s)  y1 = ConstantOfShape(s)",
    ),
    Case(8, "float[n,1] x", "y = Expand(x, s)", [ints("s", 2, 1, 3)]),
    # Split and Slice
    Case(7, X, "y, y1 = Split<axis=1>(x)  y2, y3 = Split<axis=1, split=[1, 3]>(x)"),
    Case(
        18,
        X,
        "y, y1 = Split<axis=-1, num_outputs=2>(x)  y2, y3 = Split<axis=1, num_outputs=2>(x)",
        lowest=9,
    ),
    Case(18, "float[n,7] x", "y, y1, y2 = Split<axis=-1, num_outputs=3>(x)"),
    Case(
        13,
        f"{X}, int64[3] s",
        "y, y1, y2 = Split<axis=1>(x, s)",
        lowest=9,
        feeds=given(s=[1, 0, 3]),
    ),
    Case(
        7,
        X,
        "y = Slice<starts=[1, -3], ends=[9, -1], axes=[0, 2]>(x)  "
        "y1 = Slice<starts=[1], ends=[2]>(x)",
    ),
    Case(
        13,
        X,
        "y = Slice(x, a, b, axes, steps)",
        [ints("a", -1, 1), ints("b", -99, 99), ints("axes", -1, 1), ints("steps", -2, 2)],
        lowest=9,
    ),
    Case(13, "float[n,m] x", "y, y1 = Split(x)", feeds=[{"n": 4, "m": 1}, {"n": 0, "m": 2}]),
    Case(
        13,
        "float[n,m] x",
        "y = Slice(x, a, b, z, a)",
        [ints("a", -1), ints("b", -LAST), ints("z", 0)],
        lowest=9,
        feeds=EMPTY,
    ),
    Case(13, X, "y = Slice(x, a, b, a, a)", [ints("a", -1), ints("b", LAST)], lowest=10),
    Case(
        13,
        f"{X}, int64[1] b",
        "y = Slice(x, a, b, a, a)",
        [ints("a", -1)],
        lowest=9,
        feeds=[*given(b=[LAST]), *given(b=[2**31 - 1]), *given(b=[0])],
    ),
    # Pad
    *(
        Case(7, X, f'y = Pad<pads=[0, 1, 2, 0, 0, 1], mode="{mode}", value=0.5>(x)')
        for mode in ("constant", "reflect", "edge")
    ),
    Case(18, X, "y = Pad(x, p, v, a)", [ints("p", 1, 2, -1, 0), "float v = {2}", ints("a", -1, 0)]),
    Case(
        18,
        f"{X}, int64[2] p, int64[1] a",
        'y = Pad<mode="edge">(x, p, "", a)',
        lowest=11,
        feeds=given(p=[1, 2], a=[-2]),
    ),
    Case(19, X, 'y = Pad<mode="wrap">(x, p)', [ints("p", 0, -1, 2, 0, 5, 1)], lowest=9),
    Case(
        11, "int64[n,4,m] x", 'y = Pad<mode="wrap">(x, p)', [ints("p", 0, 2, 1, 1, 0, 0)], lowest=9
    ),
    Case(13, "bool[n,m] x", "y = Pad(x, p)", [ints("p", 0, 1, 2, 0)]),
    *(
        Case(11, "int64[n,4,m] x", f'y = Pad<mode="{mode}">(x, p)', [ints("p", 0, -1, 2, 1, 2, 0)])
        for mode in ("constant", "reflect", "edge")
    ),
    Case(11, f"{X}, float v", "y = Pad(x, p, v)", [ints("p", 1, 0, 0, 0, -1, 2)]),
    Case(18, "float[5,4,3] x", "y = CenterCropPad<axes=[0, -1]>(x, s)", [ints("s", 2, 6)]),
    Case(
        13,
        "float[n,8,m,3] x",
        'y = DepthToSpace<blocksize=2, mode="CRD">(x)  '
        'y1 = DepthToSpace<blocksize=2, mode="DCR">(x)',
    ),
    Case(7, "float[n,8,m,3] x", "y = DepthToSpace<blocksize=2>(x)"),
    Case(14, X, "y = Trilu(x)  y1 = Trilu<upper=0>(x, k)", ["int64 k = {-1}"], lowest=9),
    Case(14, "bool[n,m] x, int64 k", "y = Trilu(x, k)", lowest=9, feeds=given(k=1)),
    # Gathering and scattering
    Case(
        11,
        "float[n] x, int64[m] i",
        "y = Gather(x, i)",
        feeds=[{"n": 0, "i": []}, {"n": 1, "i": [-1, 0]}, {"n": 3, "i": [-3, -1, 0, 2]}],
    ),
    Case(11, X, "y = Gather<axis=2>(x, i)", [ints("i", -1, 0)]),
    Case(
        13,
        "float[n,2] x, int64[n,1] i",
        "y = GatherND<batch_dims=1>(x, i)",
        lowest=9,
        feeds=[{"n": 0}, {"n": 2, "i": [[-1], [0]]}],
    ),
    Case(13, f"{X}, int32[2] i", "y = Gather<axis=1>(x, i)", feeds=given(i=[-1, 2])),
    Case(
        11,
        "int64[4] i",
        "y = OneHot<axis=-2>(i, depth, v)",
        ["int64 depth = {3}", "float[2] v = {0, 1}"],
        lowest=9,
        feeds=given(i=[-1, 2, -5, 3]),
    ),
    Case(
        13,
        f"{X}, int64[2,2,2] i",
        "y = GatherND<batch_dims=1>(x, i)",
        feeds=given(i=[[[0, 1], [-1, 2]], [[3, -3], [1, 1]]]),
    ),
    Case(
        13,
        f"{X}, int64[1,2,2] i",
        "y = GatherElements<axis=-2>(x, i)",
        feeds=given(i=[[[0, -1], [3, 1]]]),
    ),
    Case(
        9,
        f"{X}, float[1,1,2] u",
        "y = Scatter<axis=1>(x, i, u)",
        ["int64[1,1,2] i = {3, 1}"],
        lowest=9,
    ),
    *(
        Case(
            18,
            f"{X}, float[1,2,2] u",
            f'y = ScatterElements<axis=-2, reduction="{how}">(x, i, u)',
            [f"int64[1,2,2] i = {{3, 1, {0 if how == 'none' else -1}, 2}}"],
            lowest=9 if how == "none" else 11,
        )
        for how in ("none", "add", "max")
    ),
    *(
        Case(
            18,
            f"{X}, float[3,m] u",
            f'y = ScatterND<reduction="{how}">(x, i, u)',
            ["int64[3,2] i = {0, 1, 1, 2, 0, 1}"],
            lowest=11,
        )
        for how in ("mul", "min")
    ),
    Case(
        18,
        "float[n,8,6] x",
        "y = Col2Im<strides=[2, 1], pads=[1, 0, 0, 0], dilations=[1, 2]>(x, image, block)",
        [ints("image", 4, 5), ints("block", 2, 2)],
        lowest=11,
    ),
    # What only ONNX Runtime still has
    Case(
        7,
        "float[n,3,4,5] x",
        """y = ImageScaler<scale=0.5, bias=[1.0, 2.0, 3.0]>(x)
        y1 = Affine<alpha=2.0, beta=1.0>(x)  y2 = Scale<scale=3.0>(x)
        y3 = Crop<border=[1, 2, 0, 1]>(x)
        y4 = ScaledTanh<alpha=2.0, beta=0.5>(x)  y5 = ParametricSoftplus<alpha=2.0, beta=0.5>(x)
        y6 = Crop<border=[1, 2, 0, 0], scale=[1, 2]>(x)  y7 = DynamicSlice(x, a, b, a)""",
        [ints("a", 1), ints("b", 2)],
    ),
]

"""Pooling, resizing and sampling."""

from .case import Case, floats, ints, weights

X = "float[1,2,n,m] x"
SIZES = [{"n": n, "m": n + 1} for n in (4, 5, 6)]
SCALES = floats("s", 1, 1, 1.7, 2.5)
SHRINK = floats("s", 1, 1, 0.6, 0.75)


def pool(opset, op, attributes, inputs=X, **more):
    return Case(opset, inputs, f"y = {op}<{attributes}>(x)", feeds=SIZES, **more)


def resize(opset, attributes, operands, *constants, lowest=9, inputs=X):
    return Case(
        opset,
        inputs,
        f"y = Resize<{attributes}>(x, {operands})",
        list(constants),
        lowest,
        feeds=SIZES,
    )


# With some sizes, the last window overhangs the padding, or would start in it.
OVERHANGS = "kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1], ceil_mode=1"
DROPS = "kernel_shape=[2, 2], strides=[2, 3], pads=[1, 1, 1, 1], ceil_mode=1"
DILATED = "kernel_shape=[2, 2], strides=[1, 2], dilations=[2, 2], pads=[1, 0, 0, 1], ceil_mode=1"
COORDINATES = ("half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel")

CASES = [
    *(
        pool(opset, "AveragePool", f"{window}, count_include_pad={counts}")
        for opset in (10, 19, 22)
        for window in (OVERHANGS, DROPS)
        for counts in (0, 1)
    ),
    *(pool(22, op, window) for op in ("MaxPool", "LpPool") for window in (OVERHANGS, DROPS)),
    *(pool(19, "AveragePool", f"{DILATED}, count_include_pad={counts}") for counts in (0, 1)),
    *(
        pool(opset, "AveragePool", f"kernel_shape=[3, 2], count_include_pad=1, {padding}")
        for opset in (7, 11)
        for padding in (
            "pads=[1, 0, 2, 1]",
            'auto_pad="SAME_UPPER"',
            'auto_pad="SAME_LOWER", strides=[2, 2]',
        )
    ),
    pool(18, "LpPool", f"{DILATED}, p=3"),
    pool(22, "MaxPool", DROPS, inputs="float[1,1,5,5] x"),
    pool(
        22,
        "MaxPool",
        "kernel_shape=[2, 2], strides=[3, 3], dilations=[2, 1], pads=[0, 0, 1, 1], ceil_mode=1",
        lowest=10,
    ),
    pool(12, "MaxPool", "kernel_shape=[2, 2]", inputs="int8[1,2,n,m] x", lowest=12),
    Case(12, X, f"y, y1 = MaxPool<{OVERHANGS}, storage_order=1>(x)", lowest=8, feeds=SIZES),
    pool(8, "MaxPool", "kernel_shape=[2, 2], storage_order=0"),
    Case(
        7,
        X,
        "y = GlobalLpPool<p=3>(x)  y1 = LpNormalization<axis=1>(x)  y2 = LpNormalization<p=1>(x)",
    ),
    Case(7, "float[1,2] x", "y = LpNormalization(x)", feeds=[{"x": [[0, 0]]}]),
    Case(
        10,
        X,
        'y = ConvTranspose<auto_pad="SAME_UPPER", strides=[2, 2]>(x, w)',
        [weights("w", 2, 1, 3, 3)],
    ),
    # Upsample and Resize
    *(
        case
        for mode in ('mode="nearest"', 'mode="linear"')
        for case in (
            Case(7, X, f"y = Upsample<{mode}, scales=[1.0, 1.0, 2.0, 1.25]>(x)"),
            Case(9, X, f"y = Upsample<{mode}>(x, s)", [SCALES]),
            resize(10, mode, "s", SHRINK),
            resize(10, mode, "s", floats("s", 1, 1, 0.6, 1.1)),
            Case(
                10,
                f"{X}, float[4] s",
                f"y = Resize<{mode}>(x, s)",
                lowest=9,
                feeds=[
                    {"n": 5, "m": 4, "s": [1, 1, *s]} for s in ((0.6, 1.1), (1.1, 1.1), (2, 1.3))
                ],
            ),
            Case(
                9,
                f"{X}, float[4] s",
                f"y = Upsample<{mode}>(x, s)",
                lowest=9,
                feeds=[{"n": 5, "m": 4, "s": [1, 1, 2, 1.3]}],
            ),
        )
    ),
    *(
        resize(13, f'mode="{mode}", coordinate_transformation_mode="{how}"', '"", s', scales)
        for how, scales in zip(COORDINATES, (SCALES, SHRINK) * 2, strict=True)
        for mode in ("nearest", "linear", "cubic")
    ),
    resize(
        13,
        'mode="cubic", exclude_outside=1, cubic_coeff_a=-0.5',
        '"", "", s',
        ints("s", 1, 2, 7, 3),
    ),
    resize(
        13,
        'nearest_mode="floor", coordinate_transformation_mode="asymmetric"',
        '"", "", s',
        ints("s", 1, 1, 4, 9),
        inputs="float[1,1,2,3] x",
        lowest=7,
    ),
    *(
        resize(
            11,
            f'{mode}, coordinate_transformation_mode="tf_half_pixel_for_nn"',
            "e, s",
            floats("e"),
            SCALES,
        )
        for mode in ('nearest_mode="floor"', 'nearest_mode="round_prefer_ceil"')
    ),
    resize(11, 'mode="linear"', "e, e, s", floats("e"), ints("s", 1, 2, 7, 3)),
    resize(18, 'mode="linear", axes=[3, 2]', '"", s', floats("s", 2, 0.5)),
    resize(18, 'mode="nearest", axes=[2]', '"", "", s', ints("s", 9)),
    resize(
        18,
        'mode="linear", axes=[2, 3], '
        'coordinate_transformation_mode="tf_crop_and_resize", extrapolation_value=7.0',
        'r, "", s',
        floats("r", 0.2, 0.4, 0.9, 1.3),
        ints("s", 3, 3),
        lowest=11,
    ),
    *(
        resize(
            18,
            f'mode="linear", axes=[2, 3], keep_aspect_ratio_policy="{policy}"',
            '"", "", s',
            ints("s", 7, 7),
        )
        for policy in ("not_larger", "not_smaller")
    ),
    *(
        resize(18, f'mode="{mode}", antialias=1, exclude_outside={outside}', '"", s', scales)
        for mode in ("linear", "cubic")
        for outside, scales in ((0, SHRINK), (1, SHRINK), (0, SCALES), (1, SCALES))
    ),
    *(
        resize(
            19,
            'mode="linear", coordinate_transformation_mode="half_pixel_symmetric"',
            '"", s',
            scales,
        )
        for scales in (SCALES, floats("s", 1, 1, 2, 3))
    ),
    # Sampling
    Case(7, X, "y = MaxRoiPool<pooled_shape=[2, 1]>(x, r)", ["float[1,5] r = {0, 0, 0, 1, 1}"]),
    *(
        Case(
            16,
            "float[n,2,3,m] x, float[n,3,4,2] p",
            f'y = GridSample<mode="{mode}", padding_mode="{padding}", '
            f"align_corners={corners}>(x, p)",
            lowest=9,
        )
        for mode in ("nearest", "bilinear", "bicubic")
        for padding, corners in (("zeros", 0), ("border", 1), ("reflection", 0), ("reflection", 1))
    ),
    Case(20, "float[n,2,3,m] x, float[n,3,4,2] p", 'y = GridSample<mode="cubic">(x, p)', lowest=9),
    Case(20, "float[n,2,3,m,2] x, float[n,3,2,2,3] p", "y = GridSample(x, p)", lowest=9),
    Case(20, "float[2,2,3] x", "y = AffineGrid<align_corners=1>(x, s)", [ints("s", 2, 1, 3, 4)]),
    Case(20, "float[2,2,3] x", "y = AffineGrid<align_corners=1>(x, s)", [ints("s", 2, 1, 1, 4)]),
    Case(
        18,
        X,
        'y = Resize<axes=[2, 3]>(x, r, "", s)',
        ["float r = {0.2}", ints("s", 3, 3)],
        lowest=9,
    ),
    Case(20, "float[2,3,4] x", "y = AffineGrid(x, s)", [ints("s", 2, 1, 2, 1, 4)]),
    *(
        Case(
            opset,
            X,
            f"y = RoiAlign<output_height=2{mode}>(x, r, b)",
            ["float[1,4] r = {0, 0.5, 0.6, 2}", ints("b", 0)],
            lowest,
        )
        for opset, mode, lowest in (
            (10, "", 10),
            (16, "", 16),
            (16, ', coordinate_transformation_mode="output_half_pixel"', 10),
        )
    ),
]

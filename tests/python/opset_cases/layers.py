"""Normalizations, attention, quantization, recurrences, signals and losses."""

from .case import EMPTY, UNRANKED, Case, weights

X = "float[n,4,m] x"
AFFINE = [weights("s", 4), weights("b", 4)]
STATISTICS = [*AFFINE, weights("mean", 4), weights("var", 4, low=0.2)]
QKV = "float[2,4,n,4] q, float[2,2,m,4] k, float[2,2,m,3] v"
PACKED = "float[2,n,16] q, float[2,m,8] k, float[2,m,6] v"
HALF_SCALE = "f = Constant<value=float{0.03}>()  s = Cast<to=10>(f)"


def rotary(shape, attributes, half):
    caches = [weights("c", 5, half), weights("s", 5, half), "int64[2,3] p = {4, 0, 1, 2, 2, 3}"]
    return Case(
        23, f"float[{shape}] x", f"y = RotaryEmbedding<{attributes}>(x, c, s, p)", caches, lowest=7
    )


def quantized(opset, attributes, constants, lowest=9):
    nodes = (
        f"y = QuantizeLinear<{attributes}>(x, s, z)  y1 = DequantizeLinear<{attributes}>(y, s, z)"
    )
    return Case(opset, "float[2,4,2] x", nodes.replace("<>", ""), constants, lowest)


CASES = [
    Case(
        17,
        "float[n,m,4] x",
        "y, y1, y2 = LayerNormalization<epsilon=0.01>(x, s, b)",
        AFFINE,
        feeds=EMPTY,
    ),
    Case(17, "float[n,2,2] x", "y = LayerNormalization<axis=1>(x, s)", [weights("s", 2, 2)]),
    Case(17, "double[n,4] x", "y = LayerNormalization(x, s)", [weights("s", 4, element="double")]),
    Case(
        17,
        "float[n,4] x",
        f"{UNRANKED}  y, y1, y2 = LayerNormalization(r, s, b)",
        AFFINE,
        lowest=11,
        feeds=EMPTY,
    ),
    Case(
        23,
        "float16[1,4] x",
        "h = Cast<to=10>(s)  y = RMSNormalization(x, h)  y1 = LayerNormalization(x, h)",
        AFFINE[:1],
        feeds=[{"x": [[300, 500, -400, 10]]}],
    ),
    Case(
        23,
        "float[n,2,2] x",
        "y = RMSNormalization<axis=-2, epsilon=0.1>(x, s)",
        [weights("s", 2, 2)],
    ),
    Case(
        13,
        "float[n,4] x",
        "y = LayerNormalization(x, s, b)  y1 = SimplifiedLayerNormalization(x, s)",
        AFFINE,
    ),
    Case(
        18, X, "y = GroupNormalization<num_groups=2>(x, s, b)", [weights("s", 2), weights("b", 2)]
    ),
    Case(
        21, "float[n,4,m,2] x", "y = GroupNormalization<num_groups=2, epsilon=0.1>(x, s, b)", AFFINE
    ),
    Case(21, X, f"{UNRANKED}  y = GroupNormalization<num_groups=2>(r, s, b)", AFFINE, lowest=8),
    Case(9, "float[n,2,m,3] x", "y = MeanVarianceNormalization(x)"),
    Case(7, X, "y = BatchNormalization<spatial=1>(x, s, b, mean, var)", STATISTICS),
    Case(
        7,
        "float[n,2,2] x",
        "y = BatchNormalization<spatial=0>(x, w, w, w, w)",
        [weights("w", 2, 2, low=0.2)],
    ),
    Case(15, X, "y = BatchNormalization<training_mode=0>(x, s, b, mean, var)", STATISTICS),
    Case(
        15,
        X,
        "y, y1, y2 = BatchNormalization<training_mode=1, momentum=0.7>(x, s, b, mean, var)",
        STATISTICS,
    ),
    Case(9, X, "y, y1, y2, m, v = BatchNormalization(x, s, b, mean, var)", STATISTICS),
    Case(15, "float16[n,4] x", "y = BatchNormalization(x, s, b, mean, var)", STATISTICS),
    # Attention
    Case(23, QKV, "y = Attention<is_causal=1, scale=0.3>(q, k, v)", lowest=9),
    Case(
        23,
        QKV,
        'y, "", "", y1 = Attention<softcap=1.5, qk_matmul_output_mode=3>(q, k, v)',
        lowest=7,
    ),
    Case(
        23,
        f"{PACKED}, float[n,m] mask",
        "y = Attention<q_num_heads=4, kv_num_heads=2>(q, k, v, mask)",
    ),
    Case(24, f"{QKV}, bool[2,1,n,m] mask", "y = Attention(q, k, v, mask)", lowest=9),
    Case(
        23,
        f"{QKV}, bool[2,2] mask",
        "y = Attention<is_causal=1>(q, k, v, mask)",
        lowest=9,
        feeds=[{"n": 2, "m": 2, "mask": [[0, 1], [1, 0]]}],
    ),
    Case(
        23,
        f"{PACKED}, float[2,2,3,4] pk, float[2,2,3,3] pv",
        'y, y1, y2 = Attention<q_num_heads=4, kv_num_heads=2, is_causal=1>(q, k, v, "", pk, pv)',
        lowest=9,
    ),
    Case(
        23,
        "float16[1,2,n,4] q, float16[1,1,m,4] k",
        "y = Attention<is_causal=1>(q, k, k)",
        lowest=9,
    ),
    Case(
        23,
        "float16[1,1,2,1] q, float16[1,1,2,1] k, bool[2,2] mask",
        "y = Attention(q, k, k, mask)",
        lowest=9,
        feeds=[{"q": [[[[1], [1]]]], "k": [[[[1], [3]]]], "mask": [[0, 0], [0, 1]]}],
    ),
    Case(23, "float[1,n,2,m] q", "y = Attention(q, q, q)"),
    Case(23, QKV, "y = Attention<softcap=2.0, is_causal=1>(q, k, v)", lowest=23),
    rotary("2,n,3,4", "interleaved=0", 2),
    rotary("2,3,12", "num_heads=2, rotary_embedding_dim=4", 2),
    Case(
        23,
        "float[2,n,3,6] x, float[2,3,2] c, float[2,3,2] s",
        "y = RotaryEmbedding<interleaved=1, rotary_embedding_dim=4>(x, c, s)",
    ),
    # Quantization
    quantized(10, "", ["float s = {0.01}", "uint8 z = {100}"]),
    quantized(13, "axis=1", [weights("s", 4, low=0.01), "int8[4] z = {0, 127, -128, 5}"]),
    quantized(19, "axis=-1", [weights("s", 2, low=0.01), "uint8[2] z = {0, 7}"]),
    quantized(21, "", ["float s = {0.00005}", "int16 z = {-3}"]),
    quantized(
        21,
        "axis=1, block_size=3",
        [
            "float[2,2,2] s = {1, 2, 3, 4, 0.1, 0.2, 0.3, 0.4}",
            "int8[2,2,2] z = {1, 2, 3, 4, 5, 6, 7, 8}",
        ],
    ),
    Case(21, X, "y = QuantizeLinear<output_dtype=3>(x, s)", ["float s = {0.02}"], lowest=9),
    Case(19, "float16[n,m] x", f"{HALF_SCALE}  y = QuantizeLinear(x, s)", lowest=19),
    Case(19, "int8[n,m] x", f"{HALF_SCALE}  y = DequantizeLinear(x, s)"),
    Case(23, X, "y = QuantizeLinear<precision=1>(x, s)", ["float s = {0.02}"], lowest=9),
    Case(23, "int8[n,m] x", "y = DequantizeLinear<output_dtype=1>(x, s)", ["float s = {0.02}"]),
    Case(
        21,
        X,
        "q = QuantizeLinear<output_dtype=22>(x, s)  y = DequantizeLinear(q, s)",
        ["float s = {0.2}"],
        lowest=21,
    ),
    Case(11, X, "y, y1, y2 = DynamicQuantizeLinear(x)", lowest=9),
    # Recurrences
    Case(
        7,
        "float[n,m,2] x",
        "y, y1 = GRU<hidden_size=1>(x, w, r)",
        [weights("w", 1, 3, 2), weights("r", 1, 3, 1)],
    ),
    Case(
        14,
        "float[n,m,2] x",
        '"", y, y1 = LSTM<hidden_size=1, layout=0>(x, w, r)',
        [weights("w", 1, 4, 2), weights("r", 1, 4, 1)],
    ),
    # Signals
    Case(
        17,
        "int64 size",
        "y = HannWindow(size)  y1 = HammingWindow<periodic=0>(size)  "
        "y2 = BlackmanWindow<output_datatype=11>(size)",
        lowest=9,
        feeds=[{"size": 7}],
    ),
    Case(17, "float[2,n,m,2] x", "y = DFT(x)  y1 = DFT<axis=2, inverse=1>(x)", lowest=9),
    Case(
        20,
        "double[2,n,m,1] x",
        "y = DFT<onesided=1>(x)  y1 = DFT(x, length, axis)",
        ["int64 length = {4}", "int64 axis = {1}"],
        lowest=9,
    ),
    Case(
        20,
        "float[2,n,m,1] x, int64 axis",
        'y = DFT(x, "", axis)',
        lowest=9,
        feeds=[{"n": 3, "m": 4, "axis": -3}],
    ),
    Case(
        17,
        "float[n,12,1] x",
        "y = STFT<onesided=1>(x, step, w)",
        ["int64 step = {3}", weights("w", 4)],
    ),
    Case(
        17,
        "int64 bins",
        "y = MelWeightMatrix(bins, length, rate, low, high)",
        ["int64 length = {64}", "int64 rate = {8000}", "float low = {60}", "float high = {3800}"],
        lowest=9,
        feeds=[{"bins": 6}, {"bins": 20}],
    ),
    # Training
    Case(
        7,
        "float[2,3] x",
        """y = RandomNormal<seed=1.0, shape=[2]>()  y1 = RandomNormalLike<seed=2.0>(x)
        y2 = RandomUniform<seed=3.0, shape=[2]>()  y3 = RandomUniformLike<seed=4.0>(x)
        y4 = Multinomial<seed=5.0>(x)""",
    ),
    *(
        Case(opset, X, "y, y1 = Dropout<ratio=0.3>(x)  y2 = Dropout<ratio=0.3>(x)", feeds=EMPTY)
        for opset in (7, 10)
    ),
    Case(7, X, "y = Dropout<ratio=1.0>(x)"),
    Case(13, X, "y, y1 = Dropout<seed=3>(x, r, off)", ["float r = {0.3}", "bool off = {0}"]),
    Case(
        13,
        f"{X}, float r, bool on",
        "y, y1 = Dropout(x, r, on)",
        feeds=[{"n": 2, "m": 3, "r": r, "on": on} for r, on in ((0, True), (0.5, False))],
    ),
    Case(15, "float[4] x", "y = Bernoulli<dtype=6>(x)", lowest=15, feeds=[{"x": [0, 1, 1, 0]}]),
    *(
        Case(
            13,
            "float[2,4,m] x, int64[2,m] t",
            f"y, y1 = SoftmaxCrossEntropyLoss<{attributes}>(x, t{weight})  "
            f"y2 = NegativeLogLikelihoodLoss<{attributes}>(x, t{weight})",
            AFFINE[:1] if weight else [],
            lowest=9,
            feeds=[{"m": 2, "t": [[0, 3], [1, 1]]}],
        )
        for attributes, weight in (
            ("ignore_index=3", ", s"),
            ("ignore_index=1", ""),
            ('reduction="none"', ""),
            ('reduction="sum"', ", s"),
        )
    ),
]

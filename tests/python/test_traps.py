"""Small valid models on which a careless rewrite gives a wrong or invalid result.

Each trap stands for a kind of fault that users of ONNX optimizers have reported.
"""

import numpy as np
import pytest

from trap import Trap, check, weights


def norm_weights(channels: int) -> str:
    return ", ".join(weights(n, channels, low=0.2) for n in ("scale", "shift", "mean", "var"))


PAD = "int64[8] pads = {0,0,1,1,0,0,1,1}"

TRAPS = {
    "zero_pad_is_not_maxpool_pad": Trap(
        f"""g (float[1,1,2,2] x) => (float[1,1,2,2] y) <{PAD}> {{
        p = Pad(x, pads)  y = MaxPool<kernel_shape=[2,2], strides=[2,2]>(p) }}""",
        [{"x": -np.ones((1, 1, 2, 2))}],
    ),
    "negative_pad_before_conv": Trap(
        f"""g (float[1,1,5,5] x) => (float[1,1,1,1] y)
        <int64[8] pads = {{0,0,-1,-1,0,0,-1,-1}}, {weights("w", 1, 1, 3, 3)}> {{
        p = Pad(x, pads)  y = Conv(p, w) }}"""
    ),
    "batchnorm_after_grouped_convtranspose": Trap(
        f"""g (float[1,4,1,4] x) => (float[1,4,1,6] y)
        <{weights("w", 4, 2, 1, 3)}, {norm_weights(4)}> {{
        c = ConvTranspose<group=2>(x, w)  y = BatchNormalization(c, scale, shift, mean, var) }}"""
    ),
    "transposes_compose_in_order": Trap(
        """g (float[3,3,3] x) => (float[3,3,3] y) {
        t = Transpose<perm=[0,2,1]>(x)  y = Transpose<perm=[1,0,2]>(t) }"""
    ),
    "negative_axes_are_per_node": Trap(
        """g (float[1,5,1,1] x) => (float[1,5] y) {
        s = Squeeze<axes=[-1]>(x)  y = Squeeze<axes=[-1]>(s) }""",
        opset=11,
    ),
    "middle_cast_truncates": Trap(
        """g (float[4] x) => (bool[4] y) { i = Cast<to=6>(x)  y = Cast<to=9>(i) }""",
        [{"x": [-0.2, 0, 0.1, 3]}],
    ),
    "bias_that_raises_the_rank": Trap(
        f"""g (float[2,3] x) => (float[1,1,1,2,4] y)
        <{weights("w", 3, 4)}, {weights("b", 1, 1, 1, 1, 4)}> {{
        m = MatMul(x, w)  y = Add(m, b) }}"""
    ),
    "signed_zeros_are_distinct": Trap(
        """g (float[1] x) => (float[1] a, float[1] b)
        <float[1] plus = {0.0}, float[1] minus = {-0.0}> {
        a = Div(x, plus)  b = Div(x, minus) }""",
        [{"x": [1]}],
    ),
    "shared_shape_constant": Trap(
        """g (float[2,6] a, float[4,6] b) => (float[6,2] p, float[12,2] q)
        <int64[1] n = {12}, int64[1] m = {24}, int64[2] s = {-1,2}> {
        fa = Reshape(a, n)  p = Reshape(fa, s)  fb = Reshape(b, m)  q = Reshape(fb, s) }"""
    ),
    "fused_value_is_also_an_output": Trap(
        f"""g (float[2,3] x) => (float[2,4] t, float[2,4] y)
        <{weights("w", 3, 4)}, {weights("b", 4)}> {{
        t = MatMul(x, w)  y = Add(t, b) }}"""
    ),
    "inlined_branch_owns_an_initializer": Trap(
        """g (float[2,1] x) => (float[2] y) <bool c = {1}> {
        y = If(c) <then_branch = t () => (float[2] a) <int64[1] axes = {1}> {
                       a = Squeeze(x, axes) },
                   else_branch = e () => (float[2] b) <int64[1] flat = {-1}> {
                       b = Reshape(x, flat) }> }"""
    ),
    "value_read_only_inside_a_branch": Trap(
        """g (float[2] x, bool c) => (float[2] y) { t = Identity(x)
        y = If(c) <then_branch = p () => (float[2] a) { a = Neg(t) },
                   else_branch = q () => (float[2] b) { b = Identity(t) }> }""",
        [{"c": True}, {"c": False}],
    ),
    "shape_with_start": Trap(
        """g (float[1,3,8,9] x) => (int64[2] y) { s = Shape<start=2>(x)  y = Neg(s) }"""
    ),
    "outputs_keep_their_names": Trap(
        """g (float[2] x) => (float[2] a, float[2] b, float[2] c) {
        t = Relu(x)  a = Identity(t)  b = Identity(t)  c = Identity(x) }"""
    ),
    "initializer_that_is_an_input": Trap(
        """g (float[1] x, float[1] w) => (float[1] y) <float[1] w = {1.0}> {
        n = Neg(w)  y = Add(x, n) }""",
        [{"w": [5]}],
    ),
    "integer_division_stays_integer": Trap(
        """g (int64[3] x) => (int64[3] y)
        <int64[3] a = {-7, 9007199254740993, 7}, int64[3] b = {2, 1, -2}> {
        q = Div(a, b)  y = Add(x, q) }"""
    ),
    "unknown_size_is_not_zero": Trap(
        """g (float[N,M] x) => (float[K] y) <int64[1] i = {0}, int64[1] j = {1}> {
        s = Shape(x)  n = Gather(s, i)  m = Gather(s, j)
        q = Div(n, m)  y = ConstantOfShape(q) }""",
        [{"x": np.ones((6, 2))}, {"x": np.ones((9, 1))}],
    ),
    "loop_grows_what_it_carries": Trap(
        """g (int64 n) => (int64[1] y) <int64[1] seed = {1}, bool go = {1}> {
        all = Loop(n, go, seed) <body = b (int64 i, bool c, int64[?] v) => (bool d, int64[?] w) {
            d = Identity(c)  w = Concat<axis=0>(v, seed) }>
        y = Shape(all) }""",
        [{"n": 0}, {"n": 5}],
    ),
    "folding_must_not_bloat": Trap(
        """g (float[1] x) => (float[2048,2048] y)
        <float[1,1] one = {1.5}, int64[2] times = {2048,2048}> {
        t = Tile(one, times)  y = Add(x, t) }"""
    ),
    "neutral_operand_that_broadcasts": Trap(
        """g (float[3] x) => (float[2,3] y) <float[2,3] ones = {1,1,1,1,1,1}> {
        m = Mul(x, ones)  y = Relu(m) }"""
    ),
}


@pytest.mark.parametrize("name", TRAPS)
def test_trap(name, tmp_path):
    check(TRAPS[name], tmp_path)

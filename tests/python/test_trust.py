"""Models that ONNX Runtime runs, and that go wrong where a tool takes something on trust."""

import numpy as np
import pytest

from command import ROOT, tenon
from trap import Trap, check, weights

NORM = """m = ReduceMean<axes=[-1]>(x)  d = Sub(x, m)  p = Pow(d, two)
        v = ReduceMean<axes=[-1]>(p)
    e = Add(v, eps)  s = Sqrt(e)  y = Div(d, s)"""
ROOT_MEAN = """p = Pow(x, power)  m = ReduceMean<axes=[-1]>(p)  a = Add(m, eps)
        s = Sqrt(a)  r = Reciprocal(s)
    n = Mul(x, r)  y = Mul(w, n)"""
FLATTEN = "s = Shape(c)  n = Gather(s, first)  t = Concat<axis=0>(n, rest)  y = Reshape(c, t)"
FLATTEN_CONSTANTS = "int64[1] first = {0}, int64[1] rest = {-1}"
FAR = "  ".join(f"q{i + 1} = Max(q{i}, z)" for i in range(80))
WHOLE = [{"x": np.arange(200)}]

TRAPS = {
    # Rounding that something downstream turns into another answer.
    "flat_row_in_a_normalization": Trap(
        f"""g (float[1,96] x) => (float[1,96] y)
        <float two = {{2}}, float eps = {{0.00001}}> {{ {NORM} }}""",
        [{"x": 1013 + 0.3 * np.sin(np.arange(96))[None]}],
    ),
    "add_chain_before_floor": Trap(
        """g (float[1] x) => (float[1] y) <float a = {0.6}, float b = {-0.1}> {
        p = Add(x, a)  q = Add(p, b)  y = Floor(q) }""",
        [{"x": [1.5]}],
    ),
    "percentage_against_a_threshold": Trap(
        """g (float[200] x) => (bool[200] y)
        <float a = {50}, float b = {100}, float t = {60}> {
        p = Div(x, a)  q = Mul(p, b)  y = Greater(q, t) }""",
        WHOLE,
    ),
    "step_behind_a_running_sum": Trap(
        """g (float[3] x) => (float[3] y) <float a = {2}, float b = {7}, int64 axis = {0}> {
        p = Div(x, a)  q = Div(p, b)  s = CumSum(q, axis)
        y = Ceil(s) }""",
        [{"x": [42, 42, 14]}],
    ),
    "step_far_away": Trap(
        f"""g (float[200] x, float[200] z) => (float[200] y)
        <float a = {{2}}, float b = {{7}}> {{
        p = Div(x, a)  q0 = Div(p, b)  {FAR}
        y = Ceil(q80) }}""",
        [{"x": np.arange(200), "z": np.zeros(200)}],
    ),
    "ramp_before_a_cast": Trap(
        """g (float[11] x) => (uint8[11] y)
        <float a = {5}, float b = {10}, float low = {0}, float high = {1}> {
        p = Add(x, a)  q = Div(p, b)  c = Clip(q, low, high)  m = Mul(c, b)
        y = Cast<to=2>(m) }""",
        [{"x": np.arange(-5, 6)}],
    ),
    "a_product_that_counts": Trap(
        """g (float[200,2] x) => (float[200,1] y)
        <float[2,1] ones = {1,1}, float n = {14}> {
        s = MatMul(x, ones)  q = Div(s, n)
        y = Ceil(q) }""",
        [{"x": 7 * np.arange(200)[:, None].repeat(2, 1)}],
    ),
    "small_gates_are_normalized": Trap(
        """g (float[1,4] x) => (float[1,4] y) <float one = {1}, int64[1] axes = {1}> {
        n = Neg(x)  e = Exp(n)  d = Add(e, one)  g = Reciprocal(d)  s = ReduceSum(g, axes)
        y = Div(g, s) }""",
        [{"x": [[-19, -20, -21, -22]]}],
    ),
    # Shapes that a file or a library only claims.
    "one_name_for_two_sizes": Trap(
        """g (int64[batch,seq] ids, int64[batch,seq] mask) => (int64[?] positions)
        <int64 one = {1}> {
        a = Shape(ids)  b = Shape(mask)  new = Gather(a, one)  total = Gather(b, one)
        past = Sub(total, new)
        positions = Range(past, total, one) }""",
        [{"ids": [[1]], "mask": [[1, 1, 1, 1, 1]]}],
    ),
    "stale_shape_after_another_domain": Trap(
        f"""g (float[N,2,3] x) => (float[?,?] y) <{FLATTEN_CONSTANTS}, float[1,2,3] c> {{
        c = com.microsoft.SampleOp(x)  {FLATTEN} }}""",
        [{"x": np.ones((4, 2, 3))}],
    ),
    "stale_rank_after_another_domain": Trap(
        f"""g (float[N,2,3] x) => (float[?,?] y) <{FLATTEN_CONSTANTS}, float c> {{
        c = com.microsoft.SampleOp(x)  {FLATTEN} }}""",
        [{"x": np.ones((4, 2, 3))}],
    ),
    "output_declares_a_size_that_data_decides": Trap(
        """g (float[n] x) => (float[4] u, int64 count) {
        u, index, counts = com.microsoft.Unique(x)  count = Size(u) }""",
        [{"x": [1, 1, 2, 2]}],
    ),
    "unbind_drops_its_axis": Trap(
        """g (float[3,2] x) => (float[3,2] y) <int64 one = {1}, int64 zero = {0}> {
        s = SplitToSequence<axis=0, keepdims=0>(x, one)  a = SequenceAt(s, zero)
        t = Shape(a)  n = Gather(t, zero)
        f = Cast<to=1>(n)  y = Div(x, f) }"""
    ),
    "slope_broadcasts_its_input": Trap(
        """g (float[n] x) => (int64[1] s)
        <float[3] slope = {0.1, 0.2, 0.3}> { y = PRelu(x, slope)  s = Shape(y) }""",
        [{"x": [-1]}],
    ),
    "window_larger_than_its_input": Trap(
        """g (float[1,1,h] x) => (float[?,?,?] y)
        <int64[1] zero = {0}, int64[1] two = {2}> {
        p = MaxPool<kernel_shape=[2], strides=[2]>(x)  n = Shape<start=2>(x)
        k = Div(n, two)  y = Slice(p, zero, k, two) }""",
        [{"x": [[[1]]]}],
    ),
    "checker_counts_other_bins": Trap(
        """g (float[1,64,1] x) => (float[?,?,?,?] y) <int64 step = {8}, int64 length = {16}> {
        y = STFT(x, step, "", length) }"""
    ),
    # Models that run, and must not be refused.
    "output_declares_the_wrong_shape": Trap(
        "g (float[2,3] x) => (float[1] y) { y = ReduceSum<keepdims=0>(x) }"
    ),
    "output_keeps_a_shape_after_folding": Trap(
        """g (float[2] x, float[2,2] z) => (float y) <bool c = {1}> {
        y = If(c)
        <then_branch = a () => (float[2] t) { t = Neg(x) },
        else_branch = b () => (float[2,2] e) { e = Neg(z) }> }"""
    ),
    "misfit_in_a_branch_not_taken": Trap(
        """g (float[2,4] x, bool c) => (float[?,?] y) <int64[2] s = {3,3}> {
        y = If(c)
        <then_branch = t () => (float[?,?] a) { a = Reshape(x, s) },
        else_branch = e () => (float[?,?] b) { b = Neg(x) }> }""",
        [{"c": False}],
    ),
    # The runtime's own optimizer and its back ends read the result too.
    "runtime_takes_it_for_a_normalization": Trap(
        f"""g (float[3,4] x) => (float[3,4] y)
        <float power = {{4}}, float eps = {{0.00001}}, {weights("w", 4)}> {{ {ROOT_MEAN} }}"""
    ),
    "runtime_cannot_load_it": Trap(
        f"""g (float[4] x) => (float[4] y)
        <float power = {{2}}, float eps = {{0.00001}}, {weights("w", 4)}> {{ {ROOT_MEAN} }}"""
    ),
    "each_layer_keeps_its_own_dequantize": Trap(
        """g (int8[4] x) => (int8[4] a, int8[4] b) <float s = {0.1}, int8 z = {0}> {
        d = DequantizeLinear(x, s, z)  e = DequantizeLinear(x, s, z)  r = Sigmoid(d)
        t = Tanh(e)
        a = QuantizeLinear(r, s, z)
        b = QuantizeLinear(t, s, z) }""",
        keeps={"DequantizeLinear": 2},
    ),
}

SAME_PADS = """g (float[N,1,5] x) => (float[?,?,?] y)
    <int64[1] last = {2}, int64[1] step = {%d}, int64[5] none = {0,0,0,0,0}> {
    s = Shape(x)  k = Gather(s, last)  rest = Mod(k, step)  pads = Concat<axis=0>(none, rest)
    p = Pad(x, pads)  y = %s(p) }"""
NEGATIVE = [{"x": -np.arange(1, 6).reshape(1, 1, 5)}]
LAYER_NORM = f"""g (float[N,8] x) => (float[N,8] out) <float two = {{2}}, float eps = {{0.00001}},
    {weights("w", 8)}, {weights("b", 8)}> {{ {NORM}  %s  out = Add(k, b) }}"""
FLAT = [{"x": 10013 + 0.3 * np.sin(np.arange(8))[None]}]
LIKE_HALF = "g (float16[2] x) => (float16[2] y) <float c = {%s}> { h = CastLike(c, x)  %s }"
PERCENT = "p = Div(v, a)  q = Mul(p, b)  y = Greater(q, t)"

TRAPS |= {
    # Rewrites that complete a pattern which the runtime's optimizer gets wrong.
    "folded_pads_before_a_max_pool": Trap(SAME_PADS % (2, "MaxPool<kernel_shape=[2]>"), NEGATIVE),
    "folded_pads_as_wide_as_the_window": Trap(
        SAME_PADS % (3, "AveragePool<kernel_shape=[2]>"), NEGATIVE
    ),
    "transposed_matrix_times_a_vector": Trap(
        """g (float[3] x, float[2,3,3] w) => (float[2,3] y) <int64[3] once = {1,1,1}> {
        t = Transpose<perm=[0,2,1]>(w)  r = Tile(t, once)  y = MatMul(r, x) }"""
    ),
    "transposed_doubles_in_a_product": Trap(
        """g (double[2,2,3] x, double[2,2,3] w) => (double[2,2,2] y) <int64[3] once = {1,1,1}> {
        t = Transpose<perm=[0,2,1]>(w)  r = Tile(t, once)  y = MatMul(x, r) }"""
    ),
    "weight_that_loses_its_expand": Trap(
        LAYER_NORM % "z = Shape(x)  all = Expand(w, z)  k = Mul(y, all)", FLAT
    ),
    "two_factors_become_one_weight": Trap(LAYER_NORM % "j = Mul(y, w)  k = Mul(j, two)", FLAT),
    "dead_reader_of_a_root": Trap(LAYER_NORM % "k = Mul(y, w)  dead = Neg(s)", FLAT),
    "gate_of_doubles": Trap(
        """g (double[4] x) => (double[4] y) <double a = {2}, double b = {3}> {
        p = Div(x, a)  q = Div(p, b)  s = Sigmoid(q)  y = Mul(x, s) }"""
    ),
    "folded_count_beside_a_product": Trap(
        """g (float[N,14] x, float[14,1] w) => (float[N,1] y) <int64 i = {1}> { d = MatMul(x, w)
        s = Shape(x)  k = Gather(s, i)  n = Cast<to=1>(k)  p = Div(d, n)  y = Ceil(p) }""",
        [{"x": np.full((1, 14), 3), "w": np.ones((14, 1))}],
    ),
    "one_over_an_integer": Trap(
        """g (int64[3] x, int64[3] z) => (int64[3] y) <int64 one = {1}, int64[1] s = {3}> {
        d = Div(one, x)  r = Reshape(d, s)  y = Mul(r, z) }""",
        [{"x": [1, 2, 3], "z": [6, 6, 6]}],
    ),
    "two_casts_that_come_together": Trap(
        """g (int64[2] x) => (bool[2] y) {
        i = Cast<to=6>(x)  d = Cast<to=11>(i)  y = Cast<to=9>(d) }""",
        [{"x": [2**32, 1]}],
    ),
    "sizes_of_an_empty_tensor_swapped": Trap(
        """g (float[m,0,3] x) => (float[?,?,?] y) <int64[3] order = {1,0,2}> { s = Shape(x)
        t = Gather(s, order)  a, b, c = Split(t)  all = Concat<axis=0>(a, b, c)
        y = Reshape(x, all) }""",
        [{"x": np.ones((0, 0, 3))}],
    ),
    "branch_that_yields_an_unknown_type": Trap(
        """g (float[2,3] x, int64[2] s, bool c) => (float[?,?] y) {
        y = If(c) <else_branch = e () => (float[?,?] b) { b = Neg(x) },
        then_branch = t () => (float[?,?] a) {
            u = com.microsoft.SampleOp(x)  r = Reshape(u, s)  a = Identity(r) }> }""",
        [{"s": [3, 2], "c": True}],
    ),
    # Empty tensors, on which the runtime leaves the standard.
    "mean_of_an_empty_batch": Trap(
        """g (float[n,3] x) => (float[?,?] y) <int64[1] last = {-1}, float count = {3}> {
        s = ReduceSum(x, last)  y = Div(s, count) }""",
        [{"x": np.ones((0, 3))}],
    ),
    "one_element_of_an_empty_batch": Trap(
        """g (float[n,1] x) => (float[?] y) <int64[1] last = {-1}> {
        y = ReduceSum<keepdims=0>(x, last) }""",
        [{"x": np.ones((0, 1))}],
    ),
    # Constants that the runtime does not round to float16.
    "epsilon_too_small_for_a_half": Trap(
        LIKE_HALF % ("1e-12", "a = Abs(x)  p = Add(a, h)  y = Div(x, p)"), [{"x": [0, 1]}]
    ),
    "tenth_of_a_half_before_a_floor": Trap(
        LIKE_HALF % ("0.1", "p = Mul(x, h)  y = Floor(p)"), [{"x": [10, 20]}]
    ),
    # Noise that is none in places.
    "noise_that_is_masked_out": Trap(
        f"""g (float[1,4] z, float[1,1] x, float[1,1] mask) => (bool[1,1] y)
        <float a = {{50}}, float b = {{100}}, float t = {{60}}, {weights("w", 4, 1)}> {{
        n = MatMul(z, w)  k = Mul(n, mask)  v = Add(k, x)  {PERCENT} }}""",
        [{"x": [[30]], "mask": [[0]]}],
    ),
    "channel_that_is_pruned": Trap(
        f"""g (float[1,2] x) => (bool[1,2] y)
        <float a = {{50}}, float b = {{100}}, float t = {{60}},
        float[2,2] w = {{0.3,0,0.7,0}}, float[2] c = {{1,30}}> {{ v = Gemm(x, w, c)  {PERCENT} }}"""
    ),
}


@pytest.mark.parametrize("name", TRAPS)
def test_trust(name, tmp_path):
    check(TRAPS[name], tmp_path)


def test_exact_leaves_the_last_bits(tmp_path):
    source = tmp_path / "in.onnxtxt"
    source.write_text("""<ir_version: 8, opset_import: ["": 17]>
        g (float[2] x) => (float[2] y) <float a = {0.3}, float b = {0.7}> {
        p = Mul(x, a)  y = Mul(p, b) }""")
    for flags, count in (([], 1), (["--exact"], 2)):
        tenon("opt", source, "-o", tmp_path / "out.tir", *flags)
        assert (tmp_path / "out.tir").read_text().count("Mul(") == count


def test_a_run_that_is_undone_says_so(tmp_path):
    source = ROOT / "tests/fuzz/findings/onnxtxt/contradiction_that_a_rule_lays_bare.onnxtxt"
    run = tenon("opt", source, "-o", tmp_path / "out.onnx", "--stats")
    assert "all rewrites of this run of 'simplify' are undone [run-undone]" in run.stderr
    assert "rewrites undone with their whole run" in run.stdout
    assert "constant-slice" not in run.stdout

"""unroll-loops and hoist-invariants against ONNX Runtime."""

import itertools

import numpy as np
import onnx
import onnxruntime as ort
import pytest

from command import ROOT, tenon

ort.set_default_logger_severity(4)


def run(model, feeds):
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    return ort.InferenceSession(model.SerializeToString(), options).run(None, feeds)


def floats(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape).astype(np.float32)


@pytest.fixture
def rewrite(tmp_path):
    """Requires equal bits on each of `runs`, and returns the main graph's operators."""

    def check(opset, text, passes, *runs):
        before = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": {opset}]> {text}')
        onnx.save(before, tmp_path / "in.onnx")
        tenon("opt", tmp_path / "in.onnx", "-o", tmp_path / "out.onnx", "--passes", passes)
        after = onnx.load(tmp_path / "out.onnx")
        onnx.checker.check_model(after, full_check=True)
        for feeds in runs:
            for want, got in zip(run(before, feeds), run(after, feeds), strict=True):
                np.testing.assert_array_equal(got, want, strict=True)
        return [node.op_type for node in after.graph.node]

    return check


@pytest.mark.parametrize("passes", ["unroll-loops", "legalize{illegal=[Loop]}"])
@pytest.mark.parametrize(("opset", "trips"), [(9, 3), (11, 1), (13, 0), (17, 4)])
@pytest.mark.parametrize("counter", ["int64", "int64[1]"])
def test_loop_whose_carried_value_grows(rewrite, passes, opset, trips, counter):
    text = f"""g (float[n] x) => (float[k] y, float[t, 2] s)
        <int64 m = {{{trips}}}, bool yes = {{1}}> {{
        y, s = Loop(m, yes, x) <body = b ({counter} i, bool go, float[j] a)
                => (bool on, float[l] next, float[2] item) <float[2] w = {{1, 2}}> {{
            on = Identity(go)
            f = Cast<to = 1>(i)
            item = Mul(f, w)
            twice = Add(a, a)
            next = Concat<axis = 0>(twice, item)
        }}>
    }}"""
    assert "Loop" not in rewrite(opset, text, passes, {"x": floats(3)}, {"x": floats(0)})


@pytest.mark.parametrize(
    ("opset", "axis_in", "axis_out", "way_in", "way_out"),
    [
        *itertools.product([9], [0, 1], [0, 1], [0, 1], [1]),
        *itertools.product([11, 16], [-1, -2], [-1], [1], [0, 1]),
    ],
)
def test_scan(rewrite, opset, axis_in, axis_out, way_in, way_out):
    text = f"""g (float[3] h, float[3, 3] x, float[3] z) => (float[3] y, float[3, 3] s) {{
        y, s = Scan(h, x, z) <num_scan_inputs = 2, scan_input_axes = [{axis_in}, 0],
            scan_input_directions = [{way_in}, 0], scan_output_axes = [{axis_out}],
            scan_output_directions = [{way_out}],
            body = b (float[3] a, float[3] e, float f) => (float[3] next, float[3] item) {{
                item = Mul(a, f)
                next = Sub(e, item)
        }}>
    }}"""
    feeds = {"h": floats(3), "x": floats(3, 3), "z": floats(4)[1:]}
    assert "Scan" not in rewrite(opset, text, "unroll-loops", feeds)


@pytest.mark.parametrize(("lengths", "stays"), [("3, 3", False), ("3, 2", True)])
@pytest.mark.parametrize("way", [0, 1])
def test_scan_with_a_batch(rewrite, lengths, stays, way):
    text = f"""g (float[2, 4] h, float[2, 3, 4] x) => (float[2, 4] y, float[2, 3, 4] s)
        <int64[2] lengths = {{{lengths}}}> {{
        y, s = Scan(lengths, h, x) <num_scan_inputs = 1, directions = [{way}],
            body = b (float[4] a, float[4] e) => (float[4] next, float[4] item) {{
                item = Mul(a, e)
                next = Sub(e, a)
        }}>
    }}"""
    feeds = {"h": floats(2, 4), "x": floats(2, 3, 4)}
    assert ("Scan" in rewrite(8, text, "unroll-loops", feeds)) == stays


def test_hoisting_adds_no_failure_to_a_loop_with_no_trip(rewrite):
    text = """g (float[n, 2] x, float[k, 2] z, int64 at, int64 m)
        => (float[n, 2] y, float[t, n, 2] s) {
        y, s = Loop(m, , x) <body = b (int64 i, bool go, float[n, 2] a)
                => (bool on, float[n, 2] next, float[n, 2] item) {
            on = Identity(go)
            item = Tanh(x)
            row = Gather(x, at)
            mixed = Mul(x, z)
            next = Sum(a, item, row, mixed)
        }>
    }"""
    fitting = {"x": floats(3, 2), "z": floats(1, 2), "at": np.array(1), "m": np.array(2)}
    failing = {"x": floats(3, 2), "z": floats(5, 2), "at": np.array(9), "m": np.array(0)}
    assert rewrite(17, text, "hoist-invariants", fitting, failing) == ["Tanh", "Loop"]


@pytest.mark.parametrize(
    ("left", "right", "moves"),
    [
        ((2, 3), ("n", 3, 4), False),
        (("n", 1, 2, 3), (1, 5, 3, 4), False),
        (("n", 2, 3), (3, 4), True),
        # Two inputs may give one name different sizes.
        (("n", 2, 3), ("n", 3, 4), False),
        ((5, 2, 3), (5, 3, 4), True),
        ((2, 3), (5, 3, 4), True),
    ],
)
def test_hoisting_broadcasts_no_product_to_an_empty_batch(rewrite, left, right, moves):
    w, x = (", ".join(map(str, dims)) for dims in (left, right))
    text = f"""g (float[{w}] w, float[{x}] x, float start, int64 m) => (float y) {{
        y = Loop(m, , start) <body = b (int64 i, bool go, float a) => (bool on, float next) {{
            on = Identity(go)
            product = MatMul(w, x)
            scaled = Mul(product, a)
            next = ReduceSum<keepdims = 0>(scaled)
        }}>
    }}"""
    w, x = (floats(*(0 if size == "n" else size for size in dims)) for dims in (left, right))
    feeds = {"w": w, "x": x, "start": np.array(1, np.float32), "m": np.array(0)}
    assert ("MatMul" in rewrite(17, text, "hoist-invariants", feeds)) == moves


@pytest.mark.parametrize("op", ["Div", "Mod"])
@pytest.mark.parametrize("is_inside", [True, False])
@pytest.mark.parametrize(("end", "stays"), [(2, True), (7, False)])
def test_unrolling_makes_no_divisor_a_constant_zero(rewrite, tmp_path, op, is_inside, end, stays):
    def guarded(counter):
        return f"""If(divides) <
            then_branch = t () => (int64 r) {{ left = Sub(end, {counter})  r = {op}(x, left) }},
            else_branch = e () => (int64 n) {{ n = Neg(x) }}>"""

    text = f"""g (int64 x, bool divides) => (int64 y) <int64 m = {{3}}, int64 end = {{{end}}}> {{
        last = Loop(m, , x) <body = b (int64 i, bool go, int64 a) => (bool on, int64 next) {{
            on = Identity(go)
            next = {guarded("i") if is_inside else "Identity(i)"}
        }}>
        y = {"Identity(last)" if is_inside else guarded("last")}
    }}"""
    feeds = {"x": np.array(9), "divides": np.array(not stays)}
    assert ("Loop" in rewrite(17, text, "unroll-loops", feeds)) == stays
    source, result = tmp_path / "in.onnx", tmp_path / "out.onnx"
    ort.InferenceSession(result)  # with the optimizer on
    messages = tenon("opt", source, "-o", result, "--passes", "unroll-loops").stderr
    assert ("an integer is divided by a constant 0 [not-unrolled]" in messages) == stays


@pytest.mark.parametrize("name", ["unroll_loops", "hoist_invariants"])
def test_variants_of_the_cases(name):
    cases = ROOT / "tests" / "tir" / "passes" / f"{name}.tir"
    assert " 0 faults" in tenon("test", "--explore", "--variants", 8, cases).stdout

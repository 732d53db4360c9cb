"""Models that read a size at an edge where the usual formula does not give it."""

import numpy as np
import onnx
import pytest

import judge
from command import tenon

NUMBERS = """int64 zero = {0}, int64 one = {1}, int64 two = {2}, int32 zero32 = {0},
    int32 large32 = {1103515245}, float[2] scales = {0.9375, 1},
    int64[1] last = {-1}"""
READ_LAST = "s = Shape<start=-1>(y)  r = Neg(s)"
LENGTH = "s = Shape(x)  n = Gather(s, zero)"


def loop(declared):
    return f"""z, y = Loop(trips, , x) <body = b (int64 i, bool c, {declared} v)
        => (bool d, {declared} w, {declared} o) {{ d = Identity(c)  w = Abs(v)  o = Neg(v) }}>"""


# The inputs, the body, and the shape or value of each input.
CASES = {
    "window_larger_than_its_input": (
        "float[1,1,h] x",
        """y = AveragePool<kernel_shape=[3], strides=[3]>(x)  s = Shape<start=2>(y)
        t = Shape<start=2>(x)  three = Add(one, two)  q = Div(t, three)  r = Equal(s, q)""",
        [(1, 1, 2)],
    ),
    "concat_of_empties": (
        "float[n,4] x, float[m,k] z",
        f"y = Concat<axis=0>(x, z)  {READ_LAST}",
        [(0, 4), (2, 3)],
    ),
    "concat_of_an_operand_that_is_empty_across": (
        "float[1,n,4] x, float[1,m,k] z",
        f"y = Concat<axis=0>(z, x)  {READ_LAST}",
        [(1, 0, 4), (1, 0, 3)],
    ),
    "first_of_empties_gives_the_shape": (
        "float[0,k] x, float[n,m] z",
        "r = Concat<axis=0>(x, z)",
        [(0, 2), (0, 3)],
    ),
    "no_trip_with_open_sizes": (
        "float[2,3] x, int64 trips",
        f"{loop('float[?,?]')}  s = Shape<start=1>(y)  r = Neg(s)",
        [(2, 3), 0],
    ),
    "no_trip_without_a_rank": (
        "float[2,3] x, int64 trips",
        f"{loop('float[]')}  s = Shape(y)  r = Size(s)",
        [(2, 3), 0],
    ),
    "product_wraps_in_32_bits": (
        "float[n] x",
        f"{LENGTH}  c = Cast<to=6>(n)  p = Mul(c, large32)  r = Less(p, zero32)",
        [(2,)],
    ),
    "square_wraps_in_32_bits": (
        "float[n] x",
        f"{LENGTH}  c = Cast<to=6>(n)  p = Mul(c, c)  r = Less(p, zero32)",
        [(50000,)],
    ),
    "power_wraps_in_64_bits": (
        "float[n] x",
        f"{LENGTH}  p = Mul(n, n)  q = Mul(p, p)  r = Less(q, zero)",
        [(60000,)],
    ),
    "scale_rounds": (
        "float[n,0] x",
        """y = Resize(x, , scales)  s = Shape(y)  m = Gather(s, zero)  t = Shape(x)
        n = Gather(t, zero)  a = Constant<value_int=15>()  b = Constant<value_int=16>()
        p = Mul(n, a)  q = Div(p, b)  r = Equal(m, q)""",
        [(2**21 + 2**20 + 1, 0)],
    ),
    "negative_axis_of_an_empty_tensor": (
        "float[n,3] x",
        f"y = ReduceSum(x, last)  {READ_LAST}",
        [(0, 3)],
    ),
    "product_over_nothing": (
        "float[1,2,k] x, float[5,m,3] z",
        "y = MatMul(x, z)  s = Shape<end=1>(y)  r = Neg(s)",
        [(1, 2, 0), (5, 0, 3)],
    ),
    "slope_raises_the_rank": (
        "float[3] x, float[2,3] z",
        "y = PRelu(x, z)  r = Shape(y)",
        [(3,), (2, 3)],
    ),
    "unbind_by_a_size_from_outside": (
        "float[3,2] x, int64 size",
        """p = SplitToSequence<keepdims=0>(x, size)  y = SequenceAt(p, one)
        s = Shape(y)  r = Size(s)""",
        [(3, 2), 1],
    ),
}


def check(graph, given, tmp_path):
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> {graph}')
    feed = {
        value.name: np.ones(item, np.float32) if isinstance(item, tuple) else np.array(item)
        for value, item in zip(model.graph.input, given, strict=True)
    }
    source, result = tmp_path / "in.onnx", tmp_path / "out.onnx"
    onnx.save(model, source)
    tenon("opt", source, "-o", result)
    (want,), (got,) = (judge.session(path).run(None, feed) for path in (source, result))
    np.testing.assert_array_equal(got, want, strict=True)
    assert judge.verdict(source, result, [feed]) == "ok"


@pytest.mark.parametrize("name", CASES)
def test_result_stays(name, tmp_path):
    inputs, body, given = CASES[name]
    check(f"g ({inputs}) => (r) <{NUMBERS}> {{ {body} }}", given, tmp_path)


@pytest.mark.parametrize("declared", ["float[2,3]", "float[?,3]", "float[?,?]", "float[]"])
@pytest.mark.parametrize("body", ["o = Identity(v)", "t = Neg(v)  o = Identity(t)"])
def test_an_empty_stack_keeps_its_shape_when_the_body_gets_another_result(declared, body, tmp_path):
    graph = f"""g (float[2,3] x, int64 trips) => (r) {{
        z, r = Loop(trips, , x) <body = b (int64 i, bool c, float[?,?] v)
            => (bool d, float[?,?] w, {declared} o) {{ d = Identity(c)  w = Exp(v)  {body} }}> }}"""
    check(graph, [(2, 3), 0], tmp_path)


def test_a_split_whose_sizes_overflow_is_refused(tmp_path):
    (tmp_path / "in.onnxtxt").write_text("""<ir_version: 10, opset_import: ["": 18]>
      g (int64[4] x) => (int64[?] a, int64[?] b) <int64[2] sizes = {9223372036854775807, 1}> {
        a, b = Split(x, sizes) }""")
    assert "cannot cut a size of 4" in tenon("verify", tmp_path / "in.onnxtxt", status=1).stderr

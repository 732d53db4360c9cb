"""--batch: each sample gets what the old model gave it, or the model is refused by name."""

import numpy as np
import onnx
import pytest

import judge
from text_models import optimized, ports

W = "float[4,4] w = {1,2,3,4, 0,1,0,1, -1,2,0,3, 2,2,1,0}"


def model(body, x="1,3,4", y="1,3,4", constants=""):
    return f"g (float[{x}] x) => (float[{y}] y) <{constants or W}> {{ {body} }}"


def ints(**vectors):
    return ", ".join(
        f"int64[{len(v)}] {name} = {{{','.join(map(str, v))}}}" for name, v in vectors.items()
    )


FOLLOWED = {
    "reshape": model("y = Reshape(x, s)", y="1,12", constants=ints(s=[1, 12])),
    "open reshape": model("y = Reshape(x, s)", "1,n,4", "1,m", ints(s=[1, -1])),
    "rows": model(
        "r = Reshape(x, s) m = Gemm(r, w) u = Unsqueeze(m, a) y = Add(u, x)",
        "1,n,4",
        "1,n,4",
        f"{W}, {ints(s=[-1, 4], a=[0])}",
    ),
    "computed target": model(
        "h = Shape<start=1,end=2>(x) s = Concat<axis=0>(one, h, t) y = Reshape(x, s)",
        "1,n,4",
        "1,n,2,2",
        ints(one=[1], t=[2, 2]),
    ),
    "flatten all": model("y = Flatten<axis=0>(x)", "1,n,4", "1,m"),
    "sequence first": model(
        "t = Transpose<perm=[1,0,2]>(x) r = Reshape(t, s) y = Softmax<axis=1>(r)",
        y="1,3,4",
        constants=ints(s=[1, 3, 4]),
    ),
    "class token": model(
        "y = Concat<axis=1>(c, x)", y="1,4,4", constants="float[1,1,4] c = {1,2,3,4}"
    ),
    "expand": model("y = Expand(x, s)", "1,1,4", constants=ints(s=[1, 3, 4])),
    "only sample": model(
        "g = Gather(x, i) m = MatMul(g, w) y = Unsqueeze(m, a)",
        constants=f"{W}, int64 i = {{0}}, {ints(a=[0])}",
    ),
    "only sample by tuples": model(
        "y = GatherND(x, i)", y="1,2,4", constants="int64[1,2,2] i = {0,2, 0,0}"
    ),
    "only sample in a flat mask": model(
        "f = Flatten<axis=2>(x) y = Gather(f, i)", y="1,2,4", constants="int64[1,2] i = {2,0}"
    ),
    "own index": model(
        "m = ReduceMax<keepdims=0>(x, a) i = ArgMax<axis=1,keepdims=0>(m) "
        "f = Flatten<axis=2>(x) y = Gather(f, i)",
        y="1,4",
        constants=ints(a=[2]),
    ),
    "slice of the only sample": model(
        "y = Slice(x, b, e)", y="1,2,4", constants=ints(b=[0, 0], e=[1, 2])
    ),
    "resize": model(
        'y = Resize<mode="linear">(x, "", "", s)', "1,1,2,2", "1,1,3,5", ints(s=[1, 1, 3, 5])
    ),
    "attention": model(
        "k = Transpose<perm=[0,2,1]>(x) s = MatMul(x, k) p = Softmax(s) y = MatMul(p, x)"
    ),
    "squeezed": model(
        "s = Squeeze(x) t = Transpose(s) m = MatMul(t, s) y = Unsqueeze(m, a)",
        y="1,4,4",
        constants=ints(a=[0]),
    ),
    "einsum": model('y = Einsum<equation="bij,bkj->bik">(x, x)', y="1,3,3"),
    "pad and tile": model(
        "p = Pad(x, s) y = Tile(p, r)", y="1,4,8", constants=ints(s=[0, 1, 0, 0, 0, 0], r=[1, 1, 2])
    ),
    "short loop": model(
        """y = Loop(n, "", x) <body = l (int64 i, bool c, float[1,3,4] v) =>
        (bool d, float[1,3,4] u) {
          d = Identity(c) u = MatMul(v, w)
        }>""",
        constants=f"{W}, int64 n = {{2}}",
    ),
    "loop of unknown length": model(
        """n = Size(x)
        z, s = Loop(n, "", zero) <body = l (int64 i, bool c, float[1,4] v)
        => (bool d, float[1,4] u, float[1,4] t) {
          d = Identity(c) m = ReduceMax<keepdims=0>(x, a) p = Add(v, m) u = Tanh(p) t = Neg(v)
        }>
        r = ReduceSum<keepdims=0>(s, first) y = Add(r, z)""",
        "1,n,4",
        "1,4",
        f"float[1,4] zero = {{0,0,0,0}}, {ints(a=[1], first=[0])}",
    ),
    "scan": model(
        """y = Scan<num_scan_inputs=1, scan_input_axes=[1], scan_output_axes=[1],
                    body = l (float[1,4] v) => (float[1,4] u) { u = MatMul(v, w) }>(x)"""
    ),
    "einsum with dots": model('y = Einsum<equation="...j,jk->...k">(x, w)'),
    "einsum of rows": model(
        'r = Reshape(x, s) m = Einsum<equation="ij,kj->ik">(r, r) y = Unsqueeze(m, a)',
        y="1,3,3",
        constants=ints(s=[3, 4], a=[0]),
    ),
    "assignment": model(
        "p = Slice(x, b, e, a) n = Neg(p) y = ScatterND(x, i, n)",
        constants=f"int64[1,2,2] i = {{0,2, 0,0}}, {ints(b=[0], e=[2], a=[1])}",
    ),
    "one hot": model(
        "i = ArgMax<axis=2,keepdims=0>(x) y = OneHot(i, depth, values)",
        constants="int64 depth = {4}, float[2] values = {0, 1}",
    ),
    "dead node": model("unused = ReduceMax(x) y = Neg(x)"),
    "branches": model(
        """n = Size(x) c = Greater(n, k)
        y = If(c) <then_branch = t () => (float[1,m] a) { a = Reshape(x, s) },
                   else_branch = e () => (float[1,m] b) { q = Neg(x) b = Flatten(q) }>""",
        "1,n,4",
        "1,m",
        f"int64 k = {{12}}, {ints(s=[1, -1])}",
    ),
}

TWO_SAMPLES = {
    "reshape": model("y = Reshape(x, s)", "2,3,4", "2,12", ints(s=[2, 12])),
    "interleaved rows": model(
        "t = Transpose<perm=[1,0,2]>(x) r = Reshape(t, s) m = Gemm(r, w) b = Reshape(m, u) "
        "y = Transpose<perm=[1,0,2]>(b)",
        "2,3,4",
        "2,3,4",
        f"{W}, {ints(s=[6, 4], u=[3, 2, 4])}",
    ),
    "einsum": model('y = Einsum<equation="bij,bkj->bik">(x, x)', "2,3,4", "2,3,3"),
    "computed state": model(
        "h = Shape<end=1>(x) s = Concat<axis=0>(h, one) r = Tile(c, s) y = Add(x, r)",
        "2,2",
        "2,2",
        f"float[1,2] c = {{1,2}}, {ints(one=[1])}",
    ),
    "repeated token": model(
        "y = Concat<axis=1>(c, x)", "2,1,2", "2,2,2", "float[2,1,2] c = {1,2, 1,2}"
    ),
    "repeated bias": model("y = Add(c, x)", "2,2", "2,2", "float[2,2] c = {1,2, 1,2}"),
    "strided view": model(
        "f = Reshape(x, s) y = Gather(f, i)",
        "2,3",
        "2,2",
        f"int64[2,2] i = {{2,0, 5,3}}, {ints(s=[6])}",
    ),
}


def assert_samples_agree(source, result, batch, old=1):
    before, after = judge.session(source), judge.Runner(result)
    for length in (3, 5):
        sizes = [length if isinstance(s, str) else s for s in before.get_inputs()[0].shape]
        x = np.random.default_rng(length).normal(size=(batch * old, *sizes[1:])).astype("f")
        parts = [before.run(None, {"x": x[i : i + old]})[0] for i in range(0, len(x), old)]
        assert judge.difference(np.concatenate(parts)[:batch], after({"x": x[:batch]})[0]) is None


@pytest.mark.parametrize("name", FOLLOWED)
@pytest.mark.parametrize(("size", "passes"), [("N", "none"), ("N", "default"), ("4", "default")])
def test_each_sample_gets_what_it_got_alone(tmp_path, name, size, passes):
    source, result, _ = optimized(tmp_path, FOLLOWED[name], "--batch", size, "--passes", passes)
    graph = onnx.load(result).graph
    assert str(ports(graph.input)["x"][0]) == str(ports(graph.output)["y"][0]) == size
    for batch in (4, 1) if size == "N" else (4,):
        assert_samples_agree(source, result, batch)


@pytest.mark.parametrize("name", TWO_SAMPLES)
@pytest.mark.parametrize(("size", "batch"), [("N", 3), ("1", 1)])
def test_an_old_batch_of_two(tmp_path, name, size, batch):
    source, result, _ = optimized(tmp_path, TWO_SAMPLES[name], "--batch", size)
    assert_samples_agree(source, result, batch, old=2)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (model("y = Softmax<axis=0>(x)"), "Softmax: it works along axis 0"),
        (model("m = ReduceMax(x) y = Div(x, m)"), "ReduceMax: it works along axis 0"),
        (model("y = Concat<axis=0>(x, x)", y="2,3,4"), "Concat: it works along axis 0"),
        (model("t = Transpose(x) y = MatMul(x, t)", "1,4", "1,1"), "MatMul: the samples are"),
        (model("t = Transpose(x) y = Sub(x, t)", "1,1", "1,1"), "Sub: its operands hold"),
        (model("y = Gemm(c, c, x)", "2,2", "2,2", "float[2,2] c = {1,2,1,2}"), "Gemm: the samples"),
        (model("y = acme.Mix(x)"), "cannot be followed through acme::Mix"),
        (model("y = Squeeze(x)", y="3,4"), "Squeeze: it takes the axis of the samples away"),
        (model("r = RandomNormal<shape=[1,3,4]>() y = Add(x, r)"), "the same random numbers"),
        (model("s = Shape(x) y = Cast<to=1>(s)", y="3"), "'y' depends on no sample"),
        (
            model("y = Add(c, x)", "2,2", "2,2", "float[2,2] c = {1,2, 3,4}"),
            "'c' is not known to be the same for each of the 2 samples",
        ),
        (
            model("y = Reshape(x, s)", "2,3", "3,2", ints(s=[3, 2])),
            "Reshape: no axis of its result is known to hold whole samples",
        ),
        (
            model("y = Gather(x, i)", "2,3", "2,3", ints(i=[1, 0])),
            "Gather: it is not known to pick the same elements",
        ),
        (
            model(
                """c = Cast<to=9>(x)
                y = If(c) <then_branch = t () => (float[1] a) { a = Abs(x) },
                           else_branch = e () => (float[1] b) { b = Neg(x) }>""",
                "1",
                "1",
            ),
            "If: each sample may take another branch",
        ),
        (
            model(
                """n = Cast<to=7>(x)
                y = Loop(n, "", x) <body = l (int64 i, bool c, float[1] v) => (bool d, float[1] u) {
                  d = Identity(c) u = Neg(v)
                }>""",
                "1",
                "1",
            ),
            "Loop: each sample may need another number of trips",
        ),
    ],
)
def test_a_model_that_mixes_samples_is_refused_by_name(tmp_path, text, message):
    assert message in optimized(tmp_path, text, "--batch", "N", status=1)[2]


STATE = """g (float[1,2] x, float[3,1,2] h, float[2] gain) => (float[3,1,2] y) {
  s = Add(h, x)
  y = Mul(s, gain)
}"""


def test_an_input_may_have_its_batch_elsewhere_or_none(tmp_path):
    messages = optimized(tmp_path, STATE, "--batch", "N", status=2)[2]
    assert "'h', which is f32[3,1,2], is no fixed batch of 1" in messages
    assert "--batch-axis" in messages
    flags = ("--batch=N", "--batch-axis=h=1", "--batch-axis=gain=none")
    graph = onnx.load(optimized(tmp_path, STATE, *flags)[1]).graph
    assert ports(graph.input) == {"x": ["N", 2], "h": [3, "N", 2], "gain": [2]}
    assert ports(graph.output) == {"y": [3, "N", 2]}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--batch 0", "give a number above 0, or a name"),
        ("--batch 2x", "'2x' is no size"),
        ("--batch 2 --batch-axis h", "expected NAME=AXIS"),
        ("--batch 2 --batch-axis hh=1", "no input 'hh'"),
        ("--batch 2 --batch-axis h=3", "with no axis 3"),
        (
            "--batch 2 --batch-axis h=none --batch-axis x=none --batch-axis gain=none",
            "no input has",
        ),
        ("--batch-axis h=1", "only with a new batch"),
    ],
)
def test_wrong_usage(tmp_path, flags, message):
    assert message in optimized(tmp_path, STATE, *flags.split(), status=2)[2]


@pytest.mark.parametrize(("sizes", "flag"), [("N,3,4", "--batch N"), ("8,3,4", "--batch 8")])
def test_a_new_input_shape_alone_is_an_error_that_names_the_flag(tmp_path, sizes, flag):
    messages = optimized(tmp_path, FOLLOWED["reshape"], f"--input-shape=x={sizes}", status=1)[2]
    assert "Reshape" in messages and flag in messages


def test_a_new_input_shape_is_enough_where_no_node_holds_the_batch(tmp_path):
    source, result, _ = optimized(tmp_path, FOLLOWED["attention"], "--input-shape=x=N,3,4")
    assert_samples_agree(source, result, 4)


def test_the_check_compares_with_one_old_batch_after_another(tmp_path):
    assert "checked:" in optimized(tmp_path, FOLLOWED["rows"], "--batch=N", "--check")[2]


def test_several_sizes_that_are_freed_at_once(tmp_path):
    messages = optimized(tmp_path, FOLLOWED["reshape"], "--input-shape=x=N,T,4", status=1)[2]
    assert "--batch N" in messages


def test_a_size_that_may_only_shrink_can_be_freed(tmp_path):
    text = """g (float[3] x) => (float[3] y) <float[3] table = {1,2,3}, int64[1] zero = {0}> {
      n = Shape(x)  p = Slice(table, zero, n)  y = Add(x, p)
    }"""
    result = optimized(tmp_path, text, "--input-shape=x=n")[1]
    assert judge.session(result).run(None, {"x": np.ones(2, "f")})[0].tolist() == [2, 3]


def test_the_batch_is_followed_through_calls(tmp_path):
    text = """g (float[1,2,2] x) => (float[1,4] y) { r = Relu(x)  y = acme.Flat(r) }
    <domain: "acme", opset_import: ["": 18]>
    Flat (a) => (b) { row = Constant<value_ints=[1, 4]>()  b = Reshape(a, row) }"""
    _, result, messages = optimized(tmp_path, text, "--batch=N", "--passes=none", "--check")
    assert "checked:" in messages
    assert ports(onnx.load(result).graph.output) == {"y": ["N", 4]}

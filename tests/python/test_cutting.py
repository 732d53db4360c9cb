"""--dim, --cut-inputs, --drop-unused-inputs and --rename."""

import numpy as np
import onnx
import pytest

import judge
from text_models import optimized, ports

TWO = """g (float[batch,seq] x, float[batch,seq] mask, float[2] spare)
=> (float[batch,seq] y, float[k] boxes) <int64[1] open = {-1}> {
  hidden = Relu(x)
  rows = Shape<end=1>(x)
  target = Concat<axis=0>(rows, open)
  flat = Reshape(hidden, target)
  y = Mul(flat, mask)
  boxes = acme.Plugin(y)
}"""
PLAIN = """g (float[n,2] x) => (float[n,2] y, int64 count) {
  hidden = Relu(x)  y = Neg(hidden)  count = Size(hidden)
}"""


def graph_of(tmp_path, text, *flags):
    return onnx.load(optimized(tmp_path, text, *flags)[1]).graph


def test_a_named_size_is_set_in_every_input(tmp_path):
    graph = graph_of(tmp_path, TWO, "--dim", "batch=3")
    assert ports(graph.input) == {"x": [3, "seq"], "mask": [3, "seq"], "spare": [2]}
    assert ports(graph.output)["y"] == [3, "seq"]


def test_the_other_names_stay_claims(tmp_path):
    text = """g (float[b,seq] ids, float[b,seq] mask) => (int64 past) {
      new = Size(ids)  total = Size(mask)  past = Sub(total, new)
    }"""
    result = optimized(tmp_path, text, "--dim", "b=1")[1]
    feed = {"ids": np.ones((1, 2), "f"), "mask": np.ones((1, 5), "f")}
    assert judge.session(result).run(None, feed)[0] == 3


def test_a_size_that_the_operators_cannot_take_is_an_error(tmp_path):
    text = "g (float[n] x) => (float[3] y) <float[3] c = {1,2,3}> { y = Add(x, c) }"
    assert "does not fit --dim" in optimized(tmp_path, text, "--dim=n=2", status=1)[2]


@pytest.mark.parametrize("passes", ["none", "default"])
def test_a_dead_plugin_goes_and_a_new_output_has_a_shape(tmp_path, passes):
    graph = graph_of(tmp_path, TWO, "--keep-outputs=flat", "--passes", passes)
    assert "Plugin" not in [node.op_type for node in graph.node]
    assert ports(graph.output) == {"flat": ["batch", "seq"]}
    assert list(ports(graph.input)) == ["x", "mask", "spare"]


def test_a_dead_plugin_goes_from_a_branch_too(tmp_path):
    text = """g (float[2] x, bool c) => (float[2] y, float[2] z) {
      y, z = If(c) <then_branch = t () => (float[2] a, float[2] b) { a = Abs(x) b = acme.P(x) },
                    else_branch = e () => (float[2] d, float[2] f) { d = Neg(x) f = Exp(x) }>
    }"""
    graph = graph_of(tmp_path, text, "--keep-outputs=y", "--passes=none")
    assert sorted(node.op_type for node in judge.nodes(graph)) == ["Abs", "If", "Neg"]


def test_both_ends_are_cut(tmp_path):
    flags = ("--cut-inputs=flat", "--keep-outputs=y", "--drop-unused-inputs")
    graph = graph_of(tmp_path, TWO, *flags)
    assert [node.op_type for node in graph.node] == ["Mul"]
    assert ports(graph.input) == {"mask": ["batch", "seq"], "flat": ["batch", "seq"]}


def test_a_new_input_need_not_have_the_sizes_of_the_old(tmp_path):
    _, result, messages = optimized(tmp_path, PLAIN, "--cut-inputs=hidden", "--check")
    assert "checked:" in messages
    feed = {"x": np.ones((1, 2), "f"), "hidden": -np.ones((3, 2), "f")}
    y, count = judge.session(result).run(None, feed)
    assert (y.tolist(), count) == ([[1, 1]] * 3, 6)


def test_a_value_of_unknown_type_cannot_be_an_input(tmp_path):
    text = "g (float[2] x) => (float[2] y) { h = acme.P(x)  y = Neg(h) }"
    assert "element type of 'h'" in optimized(tmp_path, text, "--cut-inputs=h", status=2)[2]


def test_names_are_changed_all_at_once(tmp_path):
    flags = ("--rename=x=hidden", "--rename=y=count", "--rename=count=y", "--check")
    session = judge.session(optimized(tmp_path, PLAIN, *flags)[1])
    count, y = session.run(["count", "y"], {"hidden": np.array([[1, -1]], "f")})
    assert (count.tolist(), y) == ([[-1, 0]], 2)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--dim 3", "expected NAME=SIZE"),
        ("--dim batc=3", "no input has a size named 'batc'; did you mean 'batch'?"),
        ("--dim height=3", "its named sizes are 'batch', 'seq'"),
        ("--dim batch=-1", "is negative"),
        ("--dim batch=1 --dim batch=2", "'batch' is given two sizes"),
        ("--cut-inputs hiden", "did you mean 'hidden'?"),
        ("--cut-inputs flat,flat", "the input 'flat' is named twice"),
        ("--rename x", "expected OLD=NEW"),
        ("--rename masc=m", "no input or output is named 'masc'; did you mean 'mask'?"),
        ("--rename x=", "'x' is given no name"),
        ("--rename x=a --rename x=b", "'x' is given two names"),
        ("--rename x=y", "two inputs or outputs would be named 'y'"),
    ],
)
def test_wrong_usage(tmp_path, flags, message):
    assert message in optimized(tmp_path, TWO, *flags.split(), status=2)[2]


@pytest.mark.parametrize("flag", ["--dim=n=3", "--input-shape=x=3,2"])
def test_a_loop_still_runs_and_shapes_its_empty_stack(tmp_path, flag):
    text = """g (float[n,2] x, int64 trips) => (float[t,n,2] y) {
      y = Loop(trips, "") <body = l (int64 i, bool c) => (bool d, float[n,2] u) {
        d = Identity(c)  u = Neg(x)
      }>
    }"""
    source, result, _ = optimized(tmp_path, text, flag)
    feed = {"x": np.ones((3, 2), "f"), "trips": np.array(2)}
    assert judge.verdict(source, result, [feed]) == "ok"
    (empty,) = judge.session(result).run(None, feed | {"trips": np.array(0)})
    assert (len(empty), empty.ndim, empty.shape[-1]) == (0, 3, 2)


def test_a_named_size_is_set_in_a_new_input_too(tmp_path):
    text = "g (float[b] x, float[b] z) => (float[b] y) { n = Neg(z)  y = Add(x, n) }"
    graph = graph_of(tmp_path, text, "--cut-inputs=n", "--dim=b=2", "--rename=x=z,z=x")
    assert ports(graph.input) == {"z": [2], "x": [2], "n": [2]}


def test_a_weight_that_is_cut_is_not_frozen(tmp_path):
    text = "g (float[1] x, float[1] w) => (float[1] y) <float[1] w = {2}> { y = Add(x, w) }"
    graph = graph_of(tmp_path, text, "--cut-inputs=w", "--freeze-initializers")
    assert (list(ports(graph.input)), len(graph.initializer)) == (["x", "w"], 0)


def test_a_new_input_of_unknown_rank_gets_a_warning(tmp_path):
    text = "g (float[4] x, int64[k] s) => (float[4] y) { r = Reshape(x, s)  y = Neg(r) }"
    messages = optimized(tmp_path, text, "--cut-inputs=r", "--input-shape=r=4")[2]
    assert "the rank of the new input 'r' is not known" in messages

"""The runtime infers shapes as it loads a model. No rewrite may mislead it, or show it too much."""

import numpy as np
import onnx
import pytest

import judge
import text_models
from command import tenon
from trap import Trap, build, check

TWO_SIZES = [{"a": [1, 2], "b": [1, 2, 3, 4, 5]}]
THREE_KEPT = [{"x": [1, 2, 3], "k": [1, 1, 1]}]
# The buffer of `p` is free once `r` is computed, and goes to a value that seems to have its shape.
FREES_A_BUFFER = "q = Cos(p)  r = ReduceSum(q)"


def after_another_domain(reader, hidden="b"):
    first, second = ("a", "f") if hidden == "b" else ("f", "b")
    return f"""g (float[n] a, float[n] b) => (float[?] y) <int64[1] flat = {{-1}}> {{
      f = Reshape({hidden}, flat)  p = com.microsoft.SampleOp({first})  {FREES_A_BUFFER}
      e = {reader}({second})  u = Add(e, r)  w = Sin(u)  y = Cos(w) }}"""


def invariant_loop(declared, item="Neg(v)", more=""):
    return f"""g (float[2,3] x, int64 n{more}) => (float[?,?,?] y) <bool go = {{1}}> {{
      f, y = Loop(n, go, x) <body = l (int64 i, bool c, float[?,?] v)
        => (bool d, float[?,?] u, float[{declared}] w) {{
          d = Identity(c)  u = Identity(v)  w = {item} }}> }}"""


TRAPS = {
    "merged_into_a_stale_output": Trap(
        """g (float[n] x, bool[n] k) => (float[2] z, int64[1] y) {
          z = Compress(x, k)  b = Compress(x, k)  y = Shape(b) }""",
        THREE_KEPT,
        keeps={"Compress": 1},
    ),
    "merged_with_a_later_stale_output": Trap(
        """g (float[n] x, bool[n] k) => (float[2] z, int64[1] y) {
          b = Compress(x, k)  y = Shape(b)  z = Compress(x, k) }""",
        THREE_KEPT,
        keeps={"Compress": 1},
    ),
    "merged_outputs_of_which_one_is_stale": Trap(
        """g (float[n] x, bool[n] k) => (float[2] z, float[?] b, int64[1] y) {
          z = Compress(x, k)  b = Compress(x, k)  y = Shape(b) }""",
        THREE_KEPT,
        keeps={"Compress": 1},
    ),
    "merged_into_a_stale_output_after_another_domain": Trap(
        """g (float[n,3] x) => (float[1,3] z, int64[2] y) {
          p = com.microsoft.SampleOp(x)  z = Neg(p)  q = Neg(p)  y = Shape(q) }""",
        [{"x": np.ones((2, 3))}],
        keeps={"Neg": 1},
    ),
    "merged_into_a_stale_value_info": Trap(
        """g (float[n,3] x, int64[k] s) => (float[?,?] z, int64[?] y) <float[1,3] a> {
          a = Reshape(x, s)  z = Abs(a)  q = Reshape(x, s)  y = Shape(q) }""",
        [{"x": np.ones((2, 3)), "s": [2, 3]}],
        keeps={"Reshape": 1},
    ),
    "merged_below_a_stale_value_info": Trap(
        """g (float[n] x, bool[n] k) => (float[?] z, int64[1] y) <float[2] a> {
          a = Compress(x, k)  p = Sin(a)  z = Cos(p)
          b = Compress(x, k)  q = Sin(b)  y = Shape(q) }""",
        THREE_KEPT,
        keeps={"Compress": 1},
    ),
    "name_of_an_output": Trap(
        f"""g (float[n] a, float[m] b) => (float[n] y, float[?] z) {{
          k = Cast<to=9>(b)  u = Compress(b, k)  y = Identity(u)
          p = Sin(a)  {FREES_A_BUFFER}  v = Add(u, r)  w = Sin(v)  z = Cos(w) }}""",
        TWO_SIZES,
    ),
    "one_name_after_another_domain": Trap(
        after_another_domain("com.microsoft.SampleOp"), TWO_SIZES
    ),
    "first_name_after_another_domain": Trap(
        after_another_domain("com.microsoft.SampleOp", hidden="a"), TWO_SIZES
    ),
    "first_name_after_a_known_operator": Trap(
        after_another_domain("com.microsoft.SampleOp", hidden="a").replace(
            "com.microsoft.SampleOp(f)", "Exp(f)"
        ),
        TWO_SIZES,
        keeps={"Reshape": 0},
    ),
    "one_name_after_a_known_operator": Trap(
        after_another_domain("Exp"), TWO_SIZES, keeps={"Reshape": 0}
    ),
    "misfit_in_a_loop": Trap(invariant_loop("2,3", "MatMul(v, m)", ", float[4,3] m"), [{"n": 0}]),
    "no_trip_with_an_invariant": Trap(invariant_loop("?,?"), [{"n": 0}, {"n": 2}]),
    "no_trip_after_an_outer_rewrite": Trap(
        """g (float[m,3] x, int64 trips) => (float[?,?] y)
          <bool go = {1}, int64[1] first = {0}, int64[1] rest = {-1}> {
          h = Shape(x)  n = Gather(h, first)  t = Concat<axis=0>(n, rest)  r = Reshape(x, t)
          y = Loop(trips, go) <body = l (int64 i, bool c) => (bool d, float[?] w) {
            d = Identity(c)  w = Gather(r, i) }> }""",
        [{"x": np.ones((2, 3)), "trips": trips} for trips in (0, 2)],
    ),
}


@pytest.mark.parametrize("name", TRAPS)
def test_result_stays(name, tmp_path):
    check(TRAPS[name], tmp_path)


def optimized(trap, folder, *flags):
    source, result = folder / "in.onnx", folder / "out.onnx"
    model, feeds = build(trap)
    onnx.save(model, source)
    tenon("opt", source, "-o", result, *flags)
    assert judge.verdict(source, result, feeds) == "ok"
    return onnx.load(result).graph


@pytest.mark.parametrize(("size", "copies"), [("n", 1), ("m", 0)])
def test_an_output_is_a_copy_only_if_its_name_is_unproved(size, copies, tmp_path):
    text = f"""g (float[n] a, float[m] b) => (float[{size}] y, float[?] z) {{
      p = Sin(a)  {FREES_A_BUFFER}  u = Add(b, r)  y = Identity(u)  w = Sin(u)  z = Cos(w) }}"""
    graph = optimized(Trap(text, TWO_SIZES), tmp_path, "--passes=peephole")
    assert [node.op_type for node in graph.node].count("Identity") == copies


def test_a_merge_keeps_what_both_values_declared(tmp_path):
    text = """g (float[n] x, bool[n] k) => (float[?] y, float[?] z)
      <float[kept] a, float[kept] b> {
      a = Compress(x, k)  y = Sin(a)  b = Compress(x, k)  z = Cos(b) }"""
    (info,) = optimized(Trap(text, THREE_KEPT), tmp_path, "--passes=cse").value_info
    assert info.type.tensor_type.shape.dim[0].dim_param == "kept"


def test_a_loop_that_declares_its_stack_is_rewritten(tmp_path):
    (loop,) = optimized(Trap(invariant_loop("2,3"), [{"n": 0}]), tmp_path).node
    assert "x" not in loop.input


def test_the_statistics_count_the_nodes_that_were_left_alone(tmp_path):
    onnx.save(build(Trap(invariant_loop("?,?"), [{"n": 0}]))[0], tmp_path / "in.onnx")
    run = tenon("opt", tmp_path / "in.onnx", "-o", tmp_path / "out.onnx", "--stats")
    assert "nodes that hide a shape from the runtime" in run.stdout


def test_unequal_branches_of_an_early_if_stay_hidden(tmp_path):
    text = """g (float[3,2] x, bool c) => (float[?,?] y) <int64[2] tall = {6, 1}> {
      y = If(c) <then_branch = t () => (float[?,?] a) { a = Neg(x) },
        else_branch = e () => (float[?,?] b) { s = Identity(tall)  b = Reshape(x, s) }> }"""
    for opset, is_kept in [(9, True), (11, False)]:
        result = text_models.optimized(tmp_path, text, opset=opset)[1]
        judge.session(result)
        operators = [node.op_type for node in judge.nodes(onnx.load(result).graph)]
        assert ("Identity" in operators) == is_kept


def test_a_negative_size_that_never_runs_stays_hidden(tmp_path):
    text = """g (float[2] x, bool c) => (float[?] y) <int64[1] one = {1}> {
      y = If(c) <then_branch = t () => (float[?] a) { a = Neg(x) },
                 else_branch = e () => (float[?] b) { s = Neg(one)  b = Expand(x, s) }> }"""
    session = judge.session(text_models.optimized(tmp_path, text)[1])
    (y,) = session.run(None, {"x": np.ones(2, np.float32), "c": np.array(True)})
    assert y.tolist() == [-1, -1]

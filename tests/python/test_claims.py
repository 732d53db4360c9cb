"""What a file only claims of its shapes is relied on only under --assume."""

import numpy as np
import onnx
import pytest

import judge
from command import FAULTY_PASSES, tenon

HEADER = '<ir_version: 10, opset_import: ["": 18, "com.microsoft": 1, "local": 1]>'
FUNCTION = '<domain: "local", opset_import: ["": 18, "com.microsoft": 1]>'
NOTE = "[unproved-claims]"


def ones(*shape):
    return np.arange(1, 1 + np.prod(shape), dtype="f").reshape(shape)


def sized(**shapes):
    return {name: ones(*shape) for name, shape in shapes.items()}


def difference(inputs, before=""):
    return f"""g ({inputs}) => (int64[1] y) {{
      {before}  p = Shape<start=-1>(a)  q = Shape<start=-1>(b)  y = Sub(p, q) }}"""


TWO_NAMES = difference("float[n] a, float[n] b")
AFTER_UNKNOWN = """g (float[n,3] x) => (int64[2] y) <float[1,3] c> {
  c = com.microsoft.SampleOp(x)  y = Shape(c) }"""
TWO_SIZES = sized(a=[2], b=[5])

# A model, and inputs on which its claim is false.
FALSE_CLAIMS = {
    "two_inputs": (TWO_NAMES, TWO_SIZES),
    "one_input": (difference("float[n,n] a", "b = Transpose(a)"), sized(a=[2, 5])),
    "expression_for_a_name": (difference('float["m+n"] a, float["m+n"] b'), TWO_SIZES),
    "name_for_any_size": (difference('float["?"] a, float["?"] b'), TWO_SIZES),
    "name_that_is_taken": (
        difference("float[n] x, float[n] a, float[n_of_a] b"),
        sized(x=[2], a=[2], b=[5]),
    ),
    "optional": (
        difference("float[n] a, optional(float[n]) o", "b = OptionalGetElement(o)"),
        sized(a=[2], o=[5]),
    ),
    "names_in_a_sequence": (
        difference(
            "seq(float[n]) s",
            "i = Constant<value_int=0>()  j = Constant<value_int=1>()"
            "  a = SequenceAt(s, i)  b = SequenceAt(s, j)",
        ),
        {"s": [ones(2), ones(5)]},
    ),
    "numbers_in_a_sequence": (
        "g (seq(float[2]) s) => (int64 y) <int64 i = {1}> { a = SequenceAt(s, i)  y = Size(a) }",
        {"s": [ones(2), ones(5)]},
    ),
    "input_with_a_default": (
        TWO_NAMES.replace("y) {", "y) <float[2] b = {1,2}> {"),
        TWO_SIZES,
    ),
    "expand_to_the_other": (
        "g (float[n] a, float[n] b) => (float[?] y) { s = Shape(b)  y = Expand(a, s) }",
        sized(a=[1], b=[5]),
    ),
    "reshape_to_the_other": (
        "g (float[m,n] a, float[m,n] b) => (float[?,?] y) { s = Shape(b)  y = Reshape(a, s) }",
        sized(a=[2, 3], b=[3, 2]),
    ),
    # The runtime gives the buffer of `p` to `r` if the two seem to have one shape.
    "buffers_of_two_sizes": (
        """g (float[n] a, float[n] b) => (float y) {
          p = Neg(a)  q = ReduceSum<keepdims=0>(p)  s = Shape(b)  r = Expand(q, s)  t = Mul(r, b)
          y = ReduceSum<keepdims=0>(t) }""",
        sized(a=[2], b=[500]),
    ),
    "after_an_unknown_operator": (AFTER_UNKNOWN, sized(x=[4, 3])),
    "in_a_branch": (
        """g (float[n] x, bool c) => (int64 y) { y = If(c) <
          then_branch = t () => (int64 p) <float[1] u> {
            u = com.microsoft.SampleOp(x)  p = Size(u) },
          else_branch = e () => (int64 q) { q = Size(x) }> }""",
        {"x": ones(4), "c": np.array(True)},
    ),
    "after_a_call": (
        f"""g (float[n] x) => (int64 y) <float[1] c> {{ c = local.F(x)  y = Size(c) }}
        {FUNCTION} F (a) => (b) {{ b = com.microsoft.SampleOp(a) }}""",
        sized(x=[4]),
    ),
    "input_of_a_function": (
        f"""g (float[n] x) => (int64 y) {{ y = local.F(x) }}
        {FUNCTION} F (float[1] a) => (b) {{ b = Size(a) }}""",
        sized(x=[4]),
    ),
    "inside_a_function": (
        f"""g (float[n] x) => (int64[1] y) {{ y = local.F(x) }}
        {FUNCTION} F (a) => (b) <float[1] c> {{ c = com.microsoft.SampleOp(a)  b = Shape(c) }}""",
        sized(x=[4]),
    ),
    # Without the Identity, the runtime would take the output's declaration for that of `u`.
    "output_that_gains_a_user": (
        """g (float[n] x) => (float[1] y, int64[1] s) {
          u = com.microsoft.SampleOp(x)  y = Identity(u)  s = Shape(u) }""",
        sized(x=[4]),
    ),
}


@pytest.fixture
def source(tmp_path):
    def save(text):
        onnx.save(onnx.parser.parse_model(HEADER + text), tmp_path / "in.onnx")
        return tmp_path / "in.onnx"

    return save


@pytest.fixture
def result(tmp_path):
    return tmp_path / "out.onnx"


def operators(path):
    return [node.op_type for node in judge.nodes(onnx.load(path).graph)]


def shapes(values):
    return {
        value.name: [d.dim_param or d.dim_value for d in value.type.tensor_type.shape.dim]
        for value in values
    }


@pytest.mark.parametrize("name", FALSE_CLAIMS)
def test_a_false_claim_changes_no_result(name, source, result, tmp_path):
    text, feed = FALSE_CLAIMS[name]
    model = source(text)
    for passes in ("default", "peephole,fold,cse,share-sizes,simplify"):
        tenon("opt", model, "-o", result, "--passes", passes)
        assert judge.verdict(model, result, [feed]) == "ok"
        assert onnx.load(result).graph.input == onnx.load(model).graph.input

    # Nor after a trip through text, nor in a second run on what the first has declared.
    tenon("opt", model, "-o", tmp_path / "text.tir", "--passes", "none")
    tenon("opt", tmp_path / "text.tir", "-o", result)
    tenon("opt", result, "-o", result)
    assert judge.verdict(model, result, [feed]) == "ok"


@pytest.mark.parametrize(
    ("name", "claims"),
    [
        ("two_inputs", "axis-names"),
        ("one_input", "axis-names"),
        ("optional", "axis-names"),
        ("after_an_unknown_operator", "declared-shapes"),
        ("after_a_call", "declared-shapes"),
        ("numbers_in_a_sequence", "declared-shapes"),
    ],
)
def test_a_note_names_the_claim_that_would_help(name, claims, source, result):
    model = source(FALSE_CLAIMS[name][0])
    messages = tenon("opt", model, "-o", result).stderr
    assert messages.count(NOTE) == 1
    assert f"use --assume {claims}\n" in messages
    left = len(operators(result))

    assert tenon("opt", model, "-o", result, "--assume", claims).stderr == ""
    assert len(operators(result)) < left


@pytest.mark.parametrize("producer", ["com.microsoft.SampleOp(x)", "Compress<axis=0>(x, keep)"])
def test_a_stale_shape_that_folding_shows_is_dropped(producer, source, result):
    model = source(f"""g (float[n,6] x, bool[m] keep) => (float[?,?] y)
      <int64[1] four = {{4}}, int64[1] rest = {{-1}}, float[1,6] c> {{
      c = {producer}  s = Concat<axis=0>(four, rest)  y = Reshape(c, s) }}""")
    assert "[stale-value-info]" in tenon("opt", model, "-o", result).stderr
    assert judge.verdict(model, result, [{"x": ones(2, 6), "keep": np.ones(2, bool)}]) == "ok"


# Nodes that tie the last axes of `a` and `b` or only seem to, and sizes at which they run.
EQUAL = [(0, 0), (1, 1), (3, 3)]
TIES = {
    "MatMul": ("t = Transpose(b)  z = MatMul(a, t)", EQUAL),
    "Gemm": ("z = Gemm<transB=1>(a, b)", EQUAL),
    "Reshape": ("s = Shape(b)  z = Reshape<allowzero=1>(a, s)", EQUAL),
    "Concat": (
        "i = Constant<value_int=0>()  u = Gather<axis=1>(a, i)  v = Gather<axis=1>(b, i)"
        "  c = Concat<axis=0>(a, b)  w = Add(u, v)  r = ReduceSum(w)  z = Add(c, r)",
        EQUAL[1:],
    ),
    "Concat_of_what_may_be_empty": (
        "c = Concat<axis=0>(a, b)  s = Shape(c)  z = ConstantOfShape(s)",
        [(0, 3), (3, 0)],
    ),
    "Add": ("z = Add(a, b)", [(1, 3), (3, 1)]),
    "MatMul_in_a_branch": (
        """z = If(go) <then_branch = t () => (p1) { p1 = Gemm<transB=1>(a, b) },
                       else_branch = e () => (p2) { p2 = Neg(a) }>""",
        [(2, 3)],
    ),
}


@pytest.mark.parametrize("name", TIES)
def test_axes_are_equal_where_an_operator_forces_it(name, source, result):
    nodes, sizes = TIES[name]
    is_forced = all(i == j for i, j in sizes)
    text = difference("float[2,n] a, float[2,n] b, bool go", nodes)
    model = source(text.replace("int64[1] y", "int64[1] y, float[?,?] z"))
    tenon("opt", model, "-o", result)
    assert ("Sub" not in operators(result)) == is_forced
    feeds = [{"a": ones(2, i), "b": ones(2, j), "go": np.array(False)} for i, j in sizes]
    assert judge.verdict(model, result, feeds) == "ok"


def test_what_an_operator_forced_outlasts_it_but_not_a_new_input_shape(source, result, tmp_path):
    model = source("""g (float[n] a, float[n] b) => (float[?] y, float[?] z) {
      c = Add(a, b)  s = Shape(a)  y = Reshape<allowzero=1>(c, s)  d = Mul(a, b)  z = Exp(d) }""")
    tenon("opt", model, "-o", tmp_path / "text.tir")
    tenon("opt", tmp_path / "text.tir", "-o", result)
    assert "Reshape" not in operators(result)
    assert shapes(onnx.load(result).graph.value_info) == {"d": ["n"]}
    tenon("opt", tmp_path / "text.tir", "-o", result, "--input-shape=b=n_of_b")
    assert shapes(onnx.load(result).graph.value_info) == {"d": ["broadcast(n,n_of_b)"]}


def test_a_declared_name_is_no_size_while_two_inputs_have_it(source, result):
    text = difference("float[n] a, float[n] x", "b = com.microsoft.SampleOp(x)")
    model = source(text.replace("y) {", "y) <float[n] b> {"))
    assert "--assume axis-names,declared-shapes\n" in tenon("opt", model, "-o", result).stderr
    tenon("opt", model, "-o", result, "--assume", "declared-shapes")
    assert "Sub" in operators(result)
    tenon("opt", model, "-o", result, "--assume", "declared-shapes", "--assume", "axis-names")
    assert "Sub" not in operators(result)


def test_no_note_where_a_claim_would_not_help(source, result):
    model = source("""g (float[n] a, float[n] b) => (float[n] y) <float[n] c> {
      c = com.microsoft.SampleOp(a)  y = Add(c, b) }""")
    assert tenon("opt", model, "-o", result).stderr == ""


def test_declared_shapes_are_written_back(source, result):
    tenon("opt", source(AFTER_UNKNOWN), "-o", result)
    assert shapes(onnx.load(result).graph.value_info) == {"c": [1, 3]}


def test_written_shapes_tell_the_axes_apart(source, result):
    model = source("""g (float[n] a, float[n] b) => (float[n] y) <float[n] p, float[n] q> {
      p = Exp(a)  q = Exp(b)  y = Add(p, q) }""")
    tenon("opt", model, "-o", result)
    assert shapes(onnx.load(result).graph.value_info) == {"p": ["n"], "q": ["n_of_b"]}
    first = result.read_bytes()
    tenon("opt", result, "-o", result)
    assert result.read_bytes() == first


def test_names_that_the_user_gives_are_a_promise(source, result):
    for size in ("n", "k"):
        flags = [f"--input-shape={name}={size}" for name in "ab"]
        assert tenon("opt", source(TWO_NAMES), "-o", result, *flags).stderr == ""
        assert operators(result) == []


def test_an_assumption_lasts_in_text_and_not_in_onnx(source, result, tmp_path):
    for between, left in (("between.tir", 0), ("between.onnx", 3)):
        flags = ["--passes=none", "--assume=axis-names"]
        tenon("opt", source(TWO_NAMES), "-o", tmp_path / between, *flags)
        tenon("opt", tmp_path / between, "-o", result)
        assert len(operators(result)) == left


@pytest.mark.parametrize(("flags", "left"), [([], 3), (["--assume=axis-names"], 0)])
def test_a_reproducer_keeps_what_was_assumed(flags, left, source, result, tmp_path):
    saved = tmp_path / "reproducer.tir"
    faulty = ["--load-plugin", FAULTY_PASSES, "--passes=use-before-definition"]
    tenon("opt", source(TWO_NAMES), "-o", result, *faulty, "--reproducer", saved, *flags, status=3)
    tenon("opt", saved, "-o", result, "--passes=default")
    assert len(operators(result)) == left


def test_claims_are_not_trusted_after_a_change_of_opset(source, result):
    for name in ("two_inputs", "after_an_unknown_operator"):
        text, feed = FALSE_CLAIMS[name]
        tenon("opt", source(text), "-o", result, "--opset", 20)
        assert judge.verdict(source(text), result, [feed]) == "ok"


def test_a_claim_that_the_operators_contradict_is_blamed(source, result):
    model = source("""g (float[n] x, float[3] b) => (float[3] y) <float[2] c> {
      c = com.microsoft.SampleOp(x)  y = Add(c, b) }""")
    tenon("opt", model, "-o", result)
    errors = tenon("opt", model, "-o", result, "--assume=declared-shapes", status=1).stderr
    assert "the model does not fit --assume [shape]" in errors


def test_an_unknown_claim_is_wrong_usage(source, result):
    errors = tenon("opt", source(TWO_NAMES), "-o", result, "--assume=all", status=2).stderr
    assert "--assume takes axis-names and declared-shapes, not 'all'" in errors


# What the runtime runs, `opt` takes.

# A model, and its output's true shape.
WRONG_OUTPUTS = {
    "size": ("g (float[2,3] x) => (float[2,2] y) { y = Neg(x) }", [2, 3]),
    "rank": ("g (float[2,3] x) => (float[1] y) { y = ReduceSum<keepdims=0>(x) }", []),
    "names_stay": ("g (float[n,3] x) => (float[rows,2] y) { y = Neg(x) }", ["rows", 3]),
    "left_from_a_fixed_batch": ("g (float[n,3] x) => (float[1,3] y) { y = Neg(x) }", ["n", 3]),
    "an_input": ("g (float[2,3] x) => (float[6] y) { y = Identity(x) }", [2, 3]),
    "shown_by_contents": (
        "g (float[2,3] x) => (float[4,4] y) { s = Shape(x)  y = ConstantOfShape(s) }",
        [2, 3],
    ),
    "shown_by_a_fold": (
        """g (float[2,3] x) => (float y) <bool c = {1}> { y = If(c) <
          then_branch = t () => (float[2,3] a) { a = Neg(x) },
          else_branch = e () => (float b) { b = ReduceSum<keepdims=0>(x) }> }""",
        [2, 3],
    ),
    "shown_by_inlining": (
        f"""g (float[2,3] x) => (float[6] y) {{ y = local.F(x) }}
        {FUNCTION} F (a) => (b) {{ b = Neg(a) }}""",
        [2, 3],
    ),
}


@pytest.mark.parametrize("name", WRONG_OUTPUTS)
def test_a_wrong_output_gets_its_true_shape(name, source, result):
    text, shape = WRONG_OUTPUTS[name]
    model = source(text)
    messages = tenon("opt", model, "-o", result).stderr
    assert messages.count("warning: the model declares an output that it does not compute") == 1
    assert shapes(onnx.load(result).graph.output) == {"y": shape}
    onnx.checker.check_model(result, full_check=True)
    assert judge.verdict(model, result, [sized(x=[2, 3])]) == "ok"


def branch(condition, constants="", sizes="2,4"):
    return f"""g (float[{sizes}] x{condition}) => (float[?,?] y)
      <int64[2] s = {{3,3}}{constants}> {{
      n = Neg(x)  m = Neg(n)  y = If(c) <
        then_branch = t () => (float[?,?] a) {{ r = Reshape(m, s)  a = Abs(r) }},
        else_branch = e () => (float[?,?] b) {{ b = Exp(m) }}> }}"""


NOT_TAKEN = {"x": ones(2, 4), "c": np.array(False)}
MISFITS = {
    "branch": (branch(", bool c"), NOT_TAKEN),
    "branch_that_is_never_taken": (branch("", ", bool c = {0}"), sized(x=[2, 4])),
    "loop": (
        """g (float[2,4] x, int64 trips) => (float[?,?] y) <int64[2] s = {3,3}> {
          n = Neg(x)  m = Neg(n)
          y = Loop(trips, , m) <body = l (int64 i, bool k, float[?,?] v)
            => (bool go, float[?,?] w) { go = Identity(k)  w = Reshape(x, s) }> }""",
        {"x": ones(2, 4), "trips": np.array(0)},
    ),
}


@pytest.mark.parametrize("name", MISFITS)
def test_a_misfit_that_may_never_run_is_a_warning(name, source, result):
    text, feed = MISFITS[name]
    model = source(text)
    messages = tenon("opt", model, "-o", result, "--verify=full").stderr
    assert messages.count("warning: Reshape will fail if it runs [contradiction]") == 1
    assert "Neg" not in operators(result)
    assert judge.verdict(model, result, [feed]) == "ok"


@pytest.mark.parametrize("text", [WRONG_OUTPUTS["rank"][0], MISFITS["branch"][0]])
@pytest.mark.parametrize(
    "flag", ["--passes=none", "--passes=dce", "--passes=repair,default", "--opset=20", "--check"]
)
def test_verify_reports_what_opt_takes(text, flag, source, result):
    model = source(text)
    assert "error: the model is invalid" in tenon("verify", model, status=1).stderr
    assert "error:" not in tenon("opt", model, "-o", result, flag).stderr


def test_no_misfit_in_a_branch_is_shown_to_the_runtime(source, result):
    model = source("""g (float[k] x, float[n,4] z, float[3,3] w, bool c) => (float[?,?] y) {
      s = Shape(z)  r = Reshape(x, s)  y = If(c) <
        then_branch = t () => (float[?,?] a) { a = MatMul(r, w) },
        else_branch = e () => (float[?,?] b) { b = Neg(r) }> }""")
    assert "[contradiction]" in tenon("opt", model, "-o", result).stderr
    feed = {**sized(x=[8], z=[2, 4], w=[3, 3]), "c": np.array(False)}
    assert judge.verdict(model, result, [feed]) == "ok"


def test_verify_still_reports_a_misfit_in_text_that_opt_wrote(source, tmp_path):
    tenon("opt", source(MISFITS["branch"][0]), "-o", tmp_path / "out.tir")
    assert "[shape]" in tenon("verify", tmp_path / "out.tir", status=1).stderr


def test_a_misfit_that_an_input_shape_shows_is_a_warning(source, result):
    model = source(branch(", bool c", sizes="n,4"))
    assert "[contradiction]" in tenon("opt", model, "-o", result, "--input-shape=x=2,4").stderr
    assert judge.verdict(model, result, [NOT_TAKEN]) == "ok"


def test_a_stale_shape_that_freezing_shows_is_dropped(source, result):
    model = source("""g (float[6] x, int64[2] s) => (float[?,?] y)
      <int64[2] s = {2,3}, float[3,2] r> { r = Reshape(x, s)  y = Neg(r) }""")
    messages = tenon("opt", model, "-o", result, "--freeze-initializers").stderr
    assert "warning: a declared shape is wrong, and is dropped" in messages
    assert shapes(onnx.load(result).graph.value_info) == {"r": [2, 3]}


@pytest.mark.parametrize(
    "text",
    [
        branch("", ", bool c = {1}"),
        branch(", bool c").replace("Abs(r)", "And(x, x)"),
        "g (float[2] x) => (int64[3] y) { y = Neg(x) }",
    ],
    ids=["branch_that_is_always_taken", "element_type_in_a_branch", "element_type_of_an_output"],
)
def test_what_never_runs_is_still_an_error(text, source, result):
    errors = tenon("opt", source(text), "-o", result, status=1).stderr
    assert "error: the model is invalid" in errors

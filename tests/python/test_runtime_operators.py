"""ONNX Runtime's own operators: their shapes against the runtime's, and what rewrites make of them.

TENON_SHAPE_DRAWS sets how many nodes are drawn for each operator.
"""

import os
import re

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import judge
from check_shapes import Probe, Tally
from command import ROOT, tenon
from shape_cases import disagreements, draw_case, run_all
from shape_cases.cases import is_argument, model_of, type_of
from shape_cases.runtime_operators import (
    MICROSOFT,
    WITH_KERNEL,
    WITHOUT_KERNEL,
    packed_heads,
    table_of_nibbles,
)
from trap import Trap, build, check, weights

pytestmark = pytest.mark.needs_opset(27)

DRAWS = 2 * int(os.environ.get("TENON_SHAPE_DRAWS", "9"))
UNBENT = range(0, DRAWS, 3)
SOURCES = "".join(f.read_text() for f in (ROOT / "passes/onnx/runtime_operators").glob("*.cc"))
DOMAINS = {"": "", "Microsoft(": MICROSOFT, "Blocked(": MICROSOFT + ".nchwc"}
DEFINED = {(DOMAINS[d], op) for d, op in re.findall(r'\{(\w+\(|)"(\w+)"\)?, \{', SOURCES)}


def with_shapes(case):
    """A model of the node, whose operands have their shapes, and whose arguments are constants."""
    graph = helper.make_graph([case.node()], "case", [], [])
    for index, x in enumerate(case.inputs):
        if is_argument(x):
            graph.initializer.append(numpy_helper.from_array(x, f"x{index}"))
        elif x is not None:
            graph.input.append(helper.make_value_info(f"x{index}", type_of(x, x.shape)))
    return model_of(graph, case.opsets())


def inferred_by_runtime(case, output):
    """Its optimizer folds a Shape, and then needs no kernel for the node."""
    model = with_shapes(case)
    model.graph.node.append(helper.make_node("Shape", [output], ["shape"]))
    model.graph.output.append(helper.make_empty_tensor_value_info("shape"))
    feed = {value.name: case.inputs[int(value.name[1:])] for value in model.graph.input}
    try:
        (shape,) = judge.session(model.SerializeToString(), optimize=True).run(None, feed)
    except Exception:  # Its errors share no base class.
        return []
    return [(None, shape.tolist())]


@pytest.fixture(scope="module")
def ran():
    cases = [draw_case(key, n, maker) for key, maker in WITH_KERNEL.items() for n in range(DRAWS)]
    return [pair for pair in zip(cases, run_all(cases), strict=True) if pair[1] is not None]


def test_every_operator_is_drawn():
    assert {key[:2] for key in WITH_KERNEL | WITHOUT_KERNEL} == DEFINED


def test_shapes_are_those_that_the_kernels_give(ran, tmp_path):
    tallies = disagreements(ran, tmp_path, native=())
    assert [mismatch for tally in tallies.values() for mismatch in tally.mismatches] == []
    assert {key for key, tally in tallies.items() if tally.numbers and tally.symbolic} == set(
        WITH_KERNEL
    )
    known = sum(tally.numbers + tally.symbolic for tally in tallies.values())
    assert known > 4 * sum(tally.unknown for tally in tallies.values())


def test_shapes_are_those_that_the_runtime_infers_for_other_providers(tmp_path):
    makers = [*WITHOUT_KERNEL.items(), ((MICROSOFT, "MultiHeadAttention", 1), packed_heads)]
    cases = [draw_case(key, n, maker) for key, maker in makers for n in UNBENT]
    found = [(case, [inferred_by_runtime(case, y) for y in case.node().output]) for case in cases]
    tallies = disagreements(found, tmp_path, native=())
    assert [mismatch for tally in tallies.values() for mismatch in tally.mismatches] == []
    # The runtime does not read this one's lengths from its operands.
    uncompared = [key[1] for key, tally in tallies.items() if not tally.numbers]
    assert uncompared == ["RelativePositionBias"]


def infer(model, folder, *flags):
    onnx.save(model, folder / "in.onnx")
    run = tenon("opt", folder / "in.onnx", "-o", folder / "out.onnx", *flags)
    return onnx.load(folder / "out.onnx"), run.stderr


def test_a_table_of_four_bits_has_the_shape_that_the_kernel_gives(tmp_path):
    for seed in UNBENT:
        case = draw_case((MICROSOFT, "GatherBlockQuantized", 1), seed, table_of_nibbles)
        model = with_shapes(case)
        del model.graph.input[0]
        model.graph.initializer.append(numpy_helper.from_array(case.inputs[0], "x0"))
        model.graph.output.append(helper.make_tensor_value_info("y0", 1, None))
        tally, feed = Tally(), {"x1": case.inputs[1], "x2": case.inputs[2]}
        Probe(infer(model, tmp_path, "--passes=infer-shapes")[0]).check(feed, tally)
        assert (tally.numbers, tally.mismatches) == (4, [])


def parse(text, opset=17, version=1):
    imports = f'"": {opset}, "com.microsoft": {version}'
    return onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{imports}]>\n{text}")


def types(model):
    values = (*model.graph.value_info, *model.graph.output)
    return {value.name: helper.printable_type(value.type) for value in values}


def operators(model):
    return [node.op_type for node in model.graph.node]


def twice(node, more=""):
    """Two equal nodes, one whose result is unused, and a Shape that only inference can fold."""
    return f"""g (float[2,4] x, float[4,3] w) => (float[?,?] y, int64[?] s) {more} {{
      a = {node}  b = {node}  unused = {node}  y = Add(a, b)  s = Shape(a) }}"""


def test_a_position_bias_has_the_shape_that_its_schema_states(tmp_path):
    text = """g (float[32,6] table, float[n] x) => (float[] y) <int64 keys = {7}> {
      queries = Size(x)
      y = com.microsoft.RelativePositionBias<max_distance=16>(table, queries, keys) }"""
    assert types(infer(parse(text), tmp_path)[0])["y"] == "FLOAT, 1x6xnx7"


def test_a_known_form_is_merged_erased_and_inferred(tmp_path):
    text = twice("com.microsoft.FusedMatMul<alpha=2.0>(x, w)")
    check(Trap(text, keeps={"FusedMatMul": 1, "Shape": 0}), tmp_path)


@pytest.mark.parametrize(
    ("node", "version"),
    [
        ("FusedMatMul<later=1>(x, w)", 1),
        ("FusedMatMul(x, w, w)", 1),
        ("FusedMatMul(x)", 1),
        ('FusedMatMul("", w)', 1),
        ("FusedMatMul(x, w)", 2),
        ("QuantizeLinear<output_dtype=1>(x, w)", 1),
    ],
)
def test_an_unknown_form_is_left_alone(node, version, tmp_path):
    source = parse(twice("com.microsoft." + node, "<float[7,7] a>"), version=version)
    model, log = infer(source, tmp_path)
    assert operators(model) == operators(source)
    assert types(model)["a"] == "FLOAT, 7x7"
    assert "warning" not in log
    assert "Shape" not in operators(infer(source, tmp_path, "--assume=declared-shapes")[0])


@pytest.mark.parametrize(
    "node",
    [
        "FusedMatMul(x, x)",
        "FusedMatMul<transA=2>(x, w)",
        'FusedMatMul<transA="yes">(x, w)',
        'FusedGemm<activation="SwiGlu">(x, w)',
        "FusedConv(x, w)",
        "MatMulNBits<K=4, N=-3>(x, w, w)",
        "Attention<num_heads=0>(x, w)",
    ],
)
def test_operands_that_do_not_fit_give_no_shape_and_no_error(node, tmp_path):
    model, log = infer(parse(twice("com.microsoft." + node)), tmp_path)
    assert "Shape" in operators(model)
    assert "warning" not in log


def test_a_function_of_the_same_name_stays(tmp_path):
    function = """<domain: "com.microsoft", opset_import: ["": 17]>
      Gelu (a) => (b) { b = Concat<axis=0>(a, a) }"""
    model, _ = infer(parse(twice("com.microsoft.Gelu(x)") + function), tmp_path)
    assert [f.name for f in model.functions] == ["Gelu"]
    assert "Shape" in operators(model)


def test_nodes_that_give_different_outputs_are_not_merged(tmp_path):
    node = "com.microsoft.SkipLayerNormalization(x, x, w)"
    text = f"""g (float[2,3,4] x) => (float[2,3,4] y) <{weights("w", 4)}> {{
      a, "", "", "" = {node}  b, "", "", c = {node}  y = Sum(a, b, c) }}"""
    check(Trap(text, keeps={"SkipLayerNormalization": 2}), tmp_path)


CACHED = """g (float[1,n,16] q, float[1,n,8] k, float[1,1,p,8] past, int32[1] last, int32 total)
  => (float[?,?,?] y, int64[4] s) {
  y, keys, values = com.microsoft.GroupQueryAttention<num_heads=2, kv_num_heads=1>
    (q, k, k, past, past, last, total)
  s = Shape(keys) }"""


def test_the_length_of_a_cache_that_may_be_shared_is_unknown(tmp_path):
    token = {"q": np.ones((1, 1, 16)), "k": np.ones((1, 1, 8)), "last": [2], "total": 3}
    check(Trap(CACHED, [token | {"past": np.ones((1, 1, n, 8))} for n in (2, 9)]), tmp_path)
    assert types(onnx.load(tmp_path / "out.onnx"))["values"] == "FLOAT, 1x1x?x8"


def test_a_node_that_writes_to_its_cache_stays(tmp_path):
    text = """g (float[1,1,4] x, float[4,12] w, float[12] b, float[2,1,1,9,4] past, int32 n)
      => (float[1,1,4] x) {
      y, present = com.microsoft.Attention<num_heads=1, past_present_share_buffer=%d>
        (x, w, b, "", past, "", n) }"""
    assert operators(infer(parse(text % 1), tmp_path)[0]) == ["Attention"]
    assert operators(infer(parse(text % 0), tmp_path)[0]) == []


def test_the_scores_of_an_attention_have_the_inferred_shape(tmp_path):
    text = """g (float[b,n,8] q, float[b,m,8] k, float[b,2,p,4] past) => (float[] scores)
      <float[] scores> {
      y, keys, values, scores = com.microsoft.MultiHeadAttention<num_heads=2>
        (q, k, k, "", "", "", past, past) }"""
    shapes = {"q": (2, 3, 8), "k": (2, 5, 8), "past": (2, 2, 7, 4)}
    tally, feed = Tally(), {name: np.ones(shape, "f") for name, shape in shapes.items()}
    Probe(infer(parse(text), tmp_path)[0]).check(feed, tally)
    assert (tally.ranks, tally.unknown, tally.mismatches) == (4, 0, [])


def test_no_rewrite_rounds_otherwise_before_a_layer_that_quantizes(tmp_path):
    text = """g (float[2,2] x) => (float[2,2] y)
      <float a = {0.3}, float b = {0.7}, uint8[2,2] w = {1,2,3,4}> {
      p = Mul(x, a)  q = Mul(p, b)  y = com.microsoft.DynamicQuantizeMatMul(q, w, a) }"""
    check(Trap(text, keeps={"Mul": 2}), tmp_path)


NORMALIZED = f"""g (float[n,4] x) => (float[?,?] y, int64[1] s) <{weights("w", 4)}> {{
  a = LayerNormalization(x, w)  b = SimplifiedLayerNormalization(a, w)  y = Softmax<axis=0>(b)
  t = Shape(b)  one = Constant<value_ints=[1]>()  s = Gather(t, one) }}"""


@pytest.mark.parametrize("opset", [11, 13, 18])
def test_normalizations_in_the_default_domain_are_inferred_and_converted(opset, tmp_path):
    source, feeds = build(Trap(NORMALIZED, [{"x": np.arange(8).reshape(2, 4)}], opset=12))
    model, log = infer(source, tmp_path, "--opset", opset)
    assert "Gather" not in operators(model)
    assert "warning" not in log
    assert judge.verdict(tmp_path / "in.onnx", tmp_path / "out.onnx", feeds) == "ok"


@pytest.mark.parametrize(("opset", "is_fused"), [(16, False), (17, True)])
def test_no_rule_makes_what_only_the_runtime_has(opset, is_fused, tmp_path):
    text = """g (float[2,8] x) => (float[2,8] y) <float e = {0.001}> {
      m = ReduceMean<axes=[-1]>(x)  d = Sub(x, m)  p = Mul(d, d)  v = ReduceMean<axes=[-1]>(p)
      a = Add(v, e)  r = Sqrt(a)  y = Div(d, r) }"""
    model, _ = infer(parse(text, opset), tmp_path, "--passes=fuse-composites")
    assert ("LayerNormalization" in operators(model)) == is_fused

"""`--opset` as a pass: its messages, and what it does to the model as a whole."""

import re

import conversion
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, parser

from command import tenon
from opset_cases.case import Case, floats, ints, weights

pytestmark = pytest.mark.needs_opset(23)

X = "float[2,4,3] x"
ROW = "float[1,1,1,8] x"


@pytest.fixture
def convert(tmp_path):
    """Converts a model, or the text of a graph at an opset. Gives the run and the result."""

    def run(model, opset, *flags, source=None, status=0):
        if source is not None:
            header = f'<ir_version: 10, opset_import: ["": {source}, "local": 1]>'
            model = parser.parse_model(header + model)
        onnx.save(model, tmp_path / "in.onnx")
        output = tmp_path / "out.onnx"
        output.unlink(missing_ok=True)
        done = tenon(
            "opt", tmp_path / "in.onnx", "-o", output, "--opset", opset, *flags, status=status
        )
        assert output.exists() == (status == 0)
        return done, onnx.load(output) if status == 0 else None

    return run


def operators(graph):
    return [node.op_type for node in graph.node]


# ONNX's own converter gives a wrong or invalid model for these, or none.
ADAPTER_FAULTS = {
    "linear_upsample_keeps_its_corners": (
        Case(9, ROW, 'y = Upsample<mode="linear">(x, s)', [floats("s", 1, 1, 1, 2)]),
        17,
    ),
    "nearest_resize_keeps_its_rounding": (
        Case(10, ROW, "y = Resize(x, s)", [floats("s", 1, 1, 1, 1.25)]),
        13,
    ),
    "softmax_down": (Case(13, X, "y = Softmax<axis=1>(x)"), 12),
    "hardmax_up": (Case(11, X, "y = Hardmax<axis=1>(x)"), 13),
    "group_weights_up": (
        Case(
            18,
            X,
            "y = GroupNormalization<num_groups=2>(x, s, b)",
            [weights("s", 2), weights("b", 2)],
        ),
        21,
    ),
    "large_integers_down": (
        Case(
            9,
            "int64[1] x, int64[1] z",
            "f = Flatten<axis=0>(x)  d = Sub(f, z)  y = Cast<to=1>(d)",
            feeds=[{"x": [16777217], "z": [16777216]}],
        ),
        8,
    ),
    "sum_broadcasts_down": (Case(8, "float[2,2] x, float[2] z", "y = Sum(x, z)"), 7),
    "half_clip_up": (Case(10, "float16[3] x", "y = Clip<min=0.0, max=1.0>(x)"), 13),
    "mean_down": (Case(18, X, "y = ReduceMean<noop_with_empty_axes=0>(x, a)", [ints("a", 1)]), 17),
    "reshape_down": (Case(18, X, "y = Reshape<allowzero=1>(x, s)", [ints("s", -1)]), 13),
    "gelu_down": (Case(20, X, "y = Gelu(x)"), 13),
    "pad_with_axes_down": (
        Case(18, X, 'y = Pad(x, p, "", a)', [ints("p", 1, 2), ints("a", -1)]),
        17,
    ),
    "group_normalization_down": (
        Case(
            21,
            X,
            "y = GroupNormalization<num_groups=2>(x, s, b)",
            [weights("s", 4), weights("b", 4)],
        ),
        17,
    ),
    **{
        f"group_normalization_with_odd_weights_from_{source}": (
            Case(
                source,
                X,
                "y = GroupNormalization<num_groups=2>(x, s, b)",
                [weights("s", 1, count, 1), weights("b", 1)],
            ),
            opset,
        )
        for source, count, opset in ((21, 4, 17), (18, 2, 21))
    },
    "uneven_split_down": (Case(18, "float[m] x", "y, y1 = Split<num_outputs=2>(x)"), 17),
    "resize_down": (Case(18, ROW, 'y = Resize(x, "", s)', [floats("s", 1, 1, 2, 2)]), 11),
    "grid_sample_down": (
        Case(20, "float[1,1,3,4] x, float[1,2,2,2] p", "y = GridSample(x, p)"),
        16,
    ),
    "runtime_operator_in_the_default_domain": (
        Case(17, X, "y = SimplifiedLayerNormalization(x, w)", [weights("w", 3)]),
        18,
    ),
}


@pytest.mark.parametrize("name", ADAPTER_FAULTS)
def test_the_result_computes_the_same(name, convert):
    case, opset = ADAPTER_FAULTS[name]
    _, result = convert(case.model, opset)
    assert result.opset_import[0].version == opset
    if "Simplified" not in case.nodes:
        onnx.checker.check_model(result, full_check=True)
    for optimize in (False, True):
        got = conversion.run(result, case.runs, optimize=optimize)
        assert conversion.difference(case.outputs, got) is None


def test_a_refusal_lists_every_node_and_the_lowest_opset(convert):
    run, _ = convert(
        """g (float[2,2] x, string[2] s) => (float a, float b, bool[2] c, float[2,2] d) {
        [first] a = Det(x)  [second] b = Det(x)  [text] c = Equal(s, s)  [fine] d = Gelu(x) }""",
        10,
        source=20,
        status=1,
    )
    assert "Det cannot be converted to opset 10 [opset-blocked]" in run.stderr
    assert "opset 18 has no Equal for string" in run.stderr
    assert re.findall("first|second|text|fine", run.stderr) == ["first", "second", "text"]
    assert "3 nodes block it; the lowest opset that works is 19" in run.stderr


HALF = "h = Cast<to=10>(x)"
NOTHING = "e = Constant<value=float[0] {}>()"
NO_INTEGER = "e = Constant<value=int64[0] {}>()"
ONE_INTEGER = "k = Constant<value=int64[1] {-1}>()"
SYMMETRIC = 'coordinate_transformation_mode="half_pixel_symmetric"'


def resized_integers(attribute):
    return (
        "n = Cast<to=6>(x)  s = Constant<value=float[4] {1, 1, 2, 3}>()  "
        f'y = Resize<mode="linear", {attribute}>(n, "", s)'
    )


@pytest.mark.parametrize(
    ("source", "nodes", "opset", "message"),
    [
        (20, "y = Gelu(x)", 8, "its parts include Erf, and Erf came with opset 9"),
        (9, "y = Erf(i)", 17, "the highest opset that works is 12"),
        (17, "y = Mish(x)", 18, "it is no standard operator at opset 17"),
        (16, 'y = ScatterElements<reduction="sum">(i, i, i)', 13, "there is no reduction 'sum'"),
        (11, "y = Pad(x, i)", 10, "its pads must be constants"),
        (23, "y = Attention<softcap=2.0, is_causal=1>(x, x, x)", 21, "follow-standard=true"),
        (14, "u = local.Unknown(x)  y = Add(u, u)", 13, "element type of an operand is unknown"),
        (14, "y = Reshape<allowzero=2>(x, i)", 13, "an allowzero other than 0 and 1"),
        (7, "y, w = DynamicSlice(x, i, i)", 13, "it has more than one output"),
        (19, "w = Flatten(x)  y = DeformConv(x, w, x)", 13, "its weights have no spatial axis"),
        (23, f"{HALF}  y = QuantizeLinear<precision=1>(h, h)", 21, "how a float16 is rounded"),
        (23, "y = QuantizeLinear<precision=10>(x, x)", 21, "in which QuantizeLinear divides"),
        (19, resized_integers(SYMMETRIC), 18, "cannot interpolate integers"),
        (18, resized_integers("antialias=1"), 17, "cannot interpolate integers"),
        (16, "w = Flatten(x)  y = GridSample(w, w)", 13, "it has no spatial axis"),
        (17, "w = Flatten(x)  y = DFT<axis=0>(w)", 13, "the transform of a matrix"),
        (7, "y = Crop<border=[1, 0, -1, 0]>(x)", 13, "its border or scale is negative"),
        (7, "y = Crop<border=[0, 0, 0, 0], scale=[1]>(x)", 13, "its scale must have two numbers"),
        (11, "u = local.Unknown(x)  y = Range(u, i, u)", 10, "should be one number"),
        (
            11,
            f"u = local.Unknown(x)  {NOTHING}  y = Resize(u, e, e)",
            13,
            "neither scales nor sizes",
        ),
        (20, f'u = local.Unknown(x)  {NO_INTEGER}  y = DFT(u, "", e)', 17, "its axis is empty"),
        (
            20,
            f"u = local.Unknown(x)  {ONE_INTEGER}  y = AffineGrid(u, k)",
            17,
            "it has no spatial axis",
        ),
        (
            18,
            f"u = local.Unknown(x)  {NO_INTEGER}  y = Col2Im(u, e, e)",
            17,
            "it has no spatial axis",
        ),
        (
            18,
            'u = local.Unknown(x)  w = Cast<to=1>(u)  y = Resize<mode="cubic", antialias=1>(w)',
            17,
            "neither scales nor sizes",
        ),
        (
            11,
            f"u = local.Unknown(x)  {NOTHING}  s = Shape(x)  y = Resize(x, e, u, s)",
            13,
            "must be known to be empty",
        ),
        (23, 'u = local.Unknown(x)  y = Attention(u, u, u, "", u)', 17, "only one of past_key"),
        (
            18,
            "u = local.Unknown(x)  y = GroupNormalization<num_groups=-1>(u, x, x)",
            21,
            "it has no group",
        ),
        (
            10,
            "s = Constant<value=float[1,1] {0.5}>()  u = local.Unknown(x)  "
            "w = Cast<to=1>(u)  y = Resize(w, s)",
            9,
            "are no list",
        ),
        (11, f"{NO_INTEGER}  y = GatherND(x, e)", 10, "its coordinates are empty"),
        (10, f"u = local.Unknown(x)  {ONE_INTEGER}  y, w = TopK(u, k)", 9, "its k is negative"),
        (99, "y = Neg(x)", 13, "the model's opset 99 is newer than Tenon knows"),
    ],
)
def test_what_cannot_be_converted_is_named(source, nodes, opset, message, convert):
    text = f"g (float[1,1,2,4] x, int64[8] i) => () {{ {nodes}  z = local.Sink(y) }}"
    assert message in convert(text, opset, source=source, status=1)[0].stderr


def test_unused_and_constant_nodes_do_not_block(convert):
    text = """g (float[2,2] x) => (float[2,2] y) <bool[2] c = {1,0}, float[2] a = {1,2}> {
        d = Det(x)  e = Neg(d)  b = Neg(a)  w = Where(c, a, b)  y = Add(x, w) }"""
    _, result = convert(text, 8, "--passes", "none", source=11)
    assert not {"Det", "Where"} & set(operators(result.graph))
    assert conversion.run(result, [[np.zeros((2, 2), np.float32)]])[0].tolist() == [[1, -2]] * 2
    assert "Det" in operators(convert(text, 13, "--passes", "none", source=11)[1].graph)


def test_mish_of_float64_needs_no_softplus(convert):
    _, result = convert("g (double[6] x) => (double[6] y) { y = Mish(x) }", 17, source=18)
    x = np.array([-800, -40, -1, 0, 2, 800], np.float64)
    want = x * np.tanh(np.logaddexp(0, x))
    np.testing.assert_allclose(conversion.run(result, [[x]])[0], want, rtol=1e-12, atol=1e-300)


def test_a_call_that_omits_an_operand_is_inlined(convert):
    text = """g (float[4] x) => (float[2] y) { y = local.f(x) }
        <domain: "local", opset_import: ["": 13]> f (a, sizes) => (b) { b, c = Split(a, sizes) }"""
    run, result = convert(text, 18, "--passes", "none", source=13)
    assert "[functions-inlined]" in run.stderr
    assert conversion.run(result, [[np.arange(4, dtype=np.float32)]])[0].tolist() == [0, 1]


def test_a_sequence_cannot_be_copied_before_opset_11(convert):
    text = "g (seq(float[2]) x) => (seq(float[2]) y) { y = Identity(x) }"
    assert "can copy the sequence" in convert(text, 10, source=16, status=1)[0].stderr
    onnx.checker.check_model(convert(text, 11, source=16)[1], full_check=True)


def test_an_input_that_identity_lacks_cannot_become_an_output(tmp_path):
    source = tmp_path / "in.tir"
    source.write_text('graph opsets {"" = 13} (%x: bf16[2]) { return %x as "y" }')
    run = tenon("opt", source, "-o", tmp_path / "out.onnx", "--opset", 11, status=1)
    assert "no operator there can copy bf16[2] to an output" in run.stderr


def test_a_value_that_identity_lacks_cannot_be_two_outputs(tmp_path):
    source = tmp_path / "in.tir"
    source.write_text(
        """graph opsets {"" = 13} () {
          %c = tenon::Initializer() {value = bf16[1]{6}}
          return %c, %c as "again" }"""
    )
    run = tenon("opt", source, "-o", tmp_path / "out.onnx", "--opset", 11, status=1)
    assert "no operator there can copy bf16[1] to an output" in run.stderr


def test_an_input_keeps_its_default_in_an_old_file_format(tmp_path):
    source = tmp_path / "in.tir"
    source.write_text(
        """module @{onnx.ir_version = 3}
        graph opsets {"" = 8} (%x: f32[1] = f32[1]{2}) { %y = Neg(%x)  return %y }"""
    )
    tenon("opt", source, "-o", tmp_path / "out.onnx", "--passes", "none")
    assert "%x: f32[1] = f32[1]{2}" in tenon("print", tmp_path / "out.onnx").stdout


def test_a_group_normalization_of_float64_keeps_its_digits(convert):
    text = """g (double[1,2,3] x) => (double[1,2,3] y) <double[2] w = {1, 2}> {
        y = GroupNormalization<num_groups=2>(x, w, w) }"""
    node = convert(text, 21, source=18)[1].graph.node[-1]
    assert helper.get_node_attr_value(node, "stash_type") == TensorProto.DOUBLE


def test_a_resize_of_float64_keeps_its_digits(convert):
    text = """g (double[1,1,1,4] x) => (double[1,1,1,7] y) <int64[4] s = {1,1,1,7}> {
        y = Resize<mode="cubic">(x, "", "", s) }"""
    _, result = convert(text, 10, source=13)
    # Cubic weights sum to 1.
    flat = conversion.run(result, [[np.ones((1, 1, 1, 4))]])[0]
    assert abs(flat - 1).max() < 1e-12


def test_a_skipped_rule_blocks(convert):
    run, _ = convert(Case(20, X, "y = Gelu(x)").model, 17, "--skip", "gelu-parts", status=1)
    assert "it needs the rule 'gelu-parts', which is skipped" in run.stderr


def test_the_standard_can_be_asked_for(tmp_path):
    case = Case(15, "float[4] x", "y = Bernoulli(x)", feeds=[{"x": [0, 1, 1, 0]}])
    onnx.save(case.model, tmp_path / "in.onnx")
    passes = "convert-opset{to=13,follow-standard=true}"
    tenon("opt", tmp_path / "in.onnx", "-o", tmp_path / "out.onnx", "--passes", passes)
    assert conversion.run(onnx.load(tmp_path / "out.onnx"), case.runs)[0].tolist() == [0, 1, 1, 0]


def test_warnings(convert):
    run, _ = convert(Case(17, "float[1,8,1] x", "y = DFT(x)").model, 13)
    assert "DFT will be slow at opset 13 [slow-conversion]" in run.stderr
    run, _ = convert("g () => (float[2] y) { y = RandomNormal<shape=[2]>() }", 22, source=13)
    assert "RandomNormal may lack a kernel at opset 22 [runtime-lacks-version]" in run.stderr


CALLER = """
    g (float[2,4,3] x, int8[2] i) => (float[?,?,?] y, int8[2] z) {{ y = local.f<a=1>(x)  z = {} }}
    <domain: "local", opset_import: ["": 18]>
    f<a>(x) => (y) {{ {} }}
    <domain: "local", opset_import: ["": 18]>
    twice(x) => (y) {{ y = Add(x, x) }}"""
MEAN = "axes = Constant<value_ints=[1]>()  y = ReduceMean(x, axes)"


@pytest.mark.parametrize(
    ("second", "body", "opset", "is_kept"),
    [
        ("local.twice(i)", MEAN, 17, True),
        ("Neg(i)", MEAN, 11, True),
        ("Neg(i)", "y = Softmax<axis: int = @a>(x)", 21, True),
        ("Neg(i)", "y = Softmax<axis: int = @a>(x)", 12, False),
        ("local.twice(i)", MEAN, 13, False),
        (
            "Neg(i)",
            "c = Constant<value_int: int = @a>()  f = Cast<to=1>(c)  y = Add(x, f)",
            11,
            False,
        ),
    ],
)
def test_functions_stay_unless_their_calls_decide(second, body, opset, is_kept, convert):
    header = '<ir_version: 10, opset_import: ["": 18, "local": 1]>'
    model = parser.parse_model(header + CALLER.format(second, body))
    run, result = convert(model, opset, "--passes", "none")
    onnx.checker.check_model(result, full_check=True)
    assert bool(result.functions) == is_kept == ("[functions-inlined]" not in run.stderr)
    assert {owner.opset_import[0].version for owner in [result, *result.functions]} == {opset}
    runs = [[np.random.default_rng(0).random((2, 4, 3), np.float32), np.array([100, -3], np.int8)]]
    assert conversion.difference(conversion.run(model, runs), conversion.run(result, runs)) is None


def test_names_and_doc_strings_stay(convert):
    model = Case(13, X, "[kept] t = Neg(x)  [changed] y = ReduceSum(t, a)", [ints("a", 1)]).model
    for node in model.graph.node:
        node.doc_string = node.name
    _, result = convert(model, 11, "--passes", "none")
    assert [(n.name, n.doc_string, *n.output) for n in result.graph.node] == [
        ("kept", "kept", "t"),
        ("changed", "changed", "y"),
    ]
    assert not result.graph.initializer


def test_known_sizes_spare_the_general_forms(convert):
    case = Case(
        18,
        "float[n,m,6] x",
        """s = Shape<end=2>(x)  t = Concat<axis=0>(s, heads)
        r = Reshape<allowzero=1>(x, t)  y, y1 = Split<axis=2, num_outputs=2>(r)""",
        [ints("heads", 2, 3)],
    )
    _, result = convert(case.model, 11, "--passes", "none")
    assert operators(result.graph) == ["Shape", "Slice", "Concat", "Reshape", "Split"]


def test_the_file_format_follows_the_opset(convert):
    model = Case(21, X, "y = Neg(x)", ["float s = {0.5}"]).model
    model.graph.initializer.append(helper.make_tensor("w", TensorProto.INT4, [4], [-8, 7, 0, 1]))
    model.graph.node.append(helper.make_node("DequantizeLinear", ["w", "s"], ["z"]))
    model.graph.output.append(helper.make_tensor_value_info("z", TensorProto.FLOAT, [4]))
    _, result = convert(model, 13, "--passes", "none")
    assert result.ir_version == 7
    assert conversion.run(result, [[np.zeros((2, 4, 3), np.float32)]])[1].tolist() == [
        -4,
        3.5,
        0,
        0.5,
    ]
    assert convert(result, 23)[1].ir_version == 11
    passes_through = "g (int4[2] x) => (int4[2] x) {}"
    assert convert(passes_through, 13, source=21)[1].ir_version == 10


def test_the_default_pipeline_rebuilds_nothing_that_the_target_lacks(convert):
    case = Case(
        23,
        X,
        "g = Gelu(x)  r = RMSNormalization(g, w)  y = LayerNormalization(r, w, w)",
        [weights("w", 3)],
    )
    _, result = convert(case.model, 16)
    assert all(onnx.defs.has(name, 16) for name in operators(result.graph))


def test_the_closing_table_compares_with_the_file(convert):
    run, result = convert(Case(20, X, "y = Gelu(x)").model, 13)
    assert re.search(rf"(?m)^operators +1 +{len(result.graph.node)} ", run.stdout)


@pytest.mark.parametrize("opset", [17, 23])
def test_a_short_mask_of_integers_hides_the_keys_after_it(opset, convert):
    text = """g (float[1,1,1,1] q, float[1,1,3,1] v, int32[1,2] mask) => (float[1,1,1,1] y) {
        y = Attention(q, v, v, mask) }"""
    _, result = convert(text, opset, source=24)
    feeds = [
        np.zeros((1, 1, 1, 1), np.float32),
        np.array([1, 3, 100], np.float32).reshape(1, 1, 3, 1),
        np.array([[2, 2]], np.int32),
    ]
    assert conversion.run(result, [feeds])[0].item() == 2


def test_branches_that_may_differ_in_shape_block_an_early_opset(convert):
    text = """g (float[n] x, float[2] pair, bool c) => (float[?] y) {
        y = If(c) <then_branch = t () => (float[?] a) { a = Neg(x) },
                   else_branch = e () => (float[?] b) { b = Neg(pair) }> }"""
    assert "must give the same shapes" in convert(text, 10, source=13, status=1)[0].stderr


def test_a_sequence_of_partly_unknown_items_can_be_two_outputs(tmp_path):
    source = tmp_path / "in.tir"
    text = """graph opsets {"" = 11, "local" = 1} (%x: f32[2]) {
      %u = local::Unknown(%x)
      %y = SequenceConstruct(%u, ITEM)
      return %y, %y as "again" }"""
    source.write_text(text.replace("ITEM", "%x"))
    tenon("opt", source, "-o", tmp_path / "out.onnx")
    assert "Identity" not in operators(onnx.load(tmp_path / "out.onnx").graph)
    source.write_text(text.replace("ITEM", "%u"))
    assert "has no Identity" in tenon("opt", source, "-o", tmp_path / "out.onnx", status=1).stderr


def test_a_quantized_scalar_stays_one_whatever_its_scale(convert):
    text = """g (float x, float[?] scale) => (int16 y) <int16 zero = {0}> {
        y = QuantizeLinear(x, scale, zero) }"""
    result = convert(text, 13, source=21)[1]
    (y,) = conversion.run(result, [[np.array(3, np.float32), np.array([0.5], np.float32)]])[:1]
    assert (np.shape(y), y) == ((), 6)


def test_a_float16_col2im_still_runs(convert):
    text = """g (float16[1,4,4] x) => (float16[1,1,3,3] y)
        <int64[2] image = {3, 3}, int64[2] block = {2, 2}> { y = Col2Im(x, image, block) }"""
    result = convert(text, 17, source=18)[1]
    (y,) = conversion.run(result, [[np.ones((1, 4, 4), np.float16)]])[:1]
    assert np.ravel(y).tolist() == [1, 2, 1, 2, 4, 2, 1, 2, 1]

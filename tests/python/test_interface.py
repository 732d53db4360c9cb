"""--input-shape, --freeze-initializers and --keep-outputs."""

import numpy as np
import onnx
import pytest

import judge
from command import ROOT, tenon

SEGMENTATION = ROOT / "tests/cases/onnx/segmentation_opset9.onnx"
HEADER = '<ir_version: 8, opset_import: ["": 17, "acme": 1]>'
CHAIN = """g (float[batch,4] x, bool c, float[1] w) => (float[rows,4] y, float[batch,4] z)
<float[1] w = {2}, float[batch,4] hidden> {
  hidden = Relu(x)
  minus = Neg(w)
  y = Mul(hidden, minus)
  z = If(c) <then_branch = t () => (float[batch,4] a) { inside = Exp(x)  a = Neg(inside) },
             else_branch = e () => (float[batch,4] b) { b = Abs(x) }>
}"""


@pytest.fixture
def opt(tmp_path):
    """Returns the optimized model's graph, or None after a failure, and the messages."""

    def run(model, *flags, status=0):
        if isinstance(model, str):
            (tmp_path / "in.onnxtxt").write_text(HEADER + model)
            model = tmp_path / "in.onnxtxt"
        messages = tenon("opt", model, "-o", tmp_path / "out.onnx", *flags, status=status).stderr
        if status:
            assert not (tmp_path / "out.onnx").exists()
            return None, messages
        onnx.checker.check_model(tmp_path / "out.onnx", full_check=True)
        return onnx.load(tmp_path / "out.onnx").graph, messages

    return run


def shape(value):
    dims = value.type.tensor_type.shape.dim
    return [d.dim_value if d.HasField("dim_value") else d.dim_param or None for d in dims]


def image(height, width):
    return {"input": np.random.default_rng(0).normal(size=(1, 3, height, width)).astype("f")}


def test_a_fixed_segmentation_model_has_five_operators(opt, tmp_path):
    graph, _ = opt(SEGMENTATION, "--input-shape", "input=1,3,320,240", "--freeze-initializers")
    assert [n.op_type for n in graph.node] == ["Conv", "Relu", "Conv", "Upsample", "Sigmoid"]
    assert [shape(v) for v in (*graph.input, *graph.output)] == [[1, 3, 320, 240], [1, 1, 320, 240]]
    assert onnx.load(tmp_path / "out.onnx").opset_import[0].version == 9
    assert judge.verdict(SEGMENTATION, tmp_path / "out.onnx", [image(320, 240)]) == "ok"


def test_without_flags_its_height_and_width_stay_free(opt, tmp_path):
    graph, _ = opt(SEGMENTATION)
    assert shape(graph.input[0]) == [1, 3, "h", "w"]
    assert len(graph.input) == 5
    assert judge.verdict(SEGMENTATION, tmp_path / "out.onnx", [image(32, 24), image(7, 9)]) == "ok"


def test_names_on_the_interface_stay(opt):
    graph, _ = opt(CHAIN)
    assert [shape(v) for v in graph.output] == [["rows", 4], ["batch", 4]]


@pytest.mark.parametrize("passes", ["default", "none"])
@pytest.mark.parametrize(
    ("sizes", "z"), [("3,4", [3, 4]), ("n,7", ["n", 7]), ("?,width", [None, "width"])]
)
def test_stale_shapes_go(opt, sizes, z, passes):
    graph, _ = opt(CHAIN, "--input-shape", f"x={sizes}", "--passes", passes)
    assert shape(graph.input[0]) == shape(graph.output[1]) == z
    assert "batch" not in onnx.printer.to_text(graph)


def test_an_unknown_operator_keeps_the_declared_sizes_that_still_hold(opt):
    model = "g (float[n,4] x) => (float[n,9] y) { y = acme.Widen(x) }"
    assert shape(opt(model, "--input-shape", "x=2,4")[0].output[0]) == [None, 9]
    assert shape(opt(model, "--input-shape", "x=n,5")[0].output[0]) == ["n", None]


def test_a_shape_that_the_operators_cannot_take_is_an_error(opt):
    _, messages = opt(SEGMENTATION, "--input-shape", "input=1,4,8,8", status=1)
    assert "4 channels" in messages and "/down/Conv" in messages


def test_overridable_initializers_get_a_note_until_they_are_frozen(opt):
    graph, messages = opt(CHAIN)
    assert "'w'" in messages and "--freeze-initializers" in messages
    assert graph.input[2].name == "w"
    graph, messages = opt(CHAIN, "--freeze-initializers")
    assert messages == ""
    assert [v.name for v in graph.input] == ["x", "c"]
    assert "Neg" not in [n.op_type for n in graph.node]


def test_no_note_if_freezing_would_gain_nothing(opt):
    assert opt(SEGMENTATION)[1] == ""


def test_outputs_come_in_the_order_named(opt):
    graph, _ = opt(CHAIN, "--keep-outputs", "y,hidden")
    assert [(v.name, shape(v)) for v in graph.output] == [
        ("y", ["rows", 4]),
        ("hidden", ["batch", 4]),
    ]
    assert "If" not in [n.op_type for n in graph.node]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--input-shape 1,4", "expected NAME=SIZES"),
        ("--input-shape x=1x4", "'1x4' is no size"),
        ("--input-shape x=1,,4", "'' is no size"),
        ("--input-shape x=-1,4", "the size -1 is negative"),
        ("--input-shape image=1,4", "no input 'image'; its inputs are 'x', 'c'"),
        ("--input-shape x=4", "of rank 2, but the new shape has rank 1"),
        ("--input-shape x=1,4 --input-shape x=2,4", "'x' is given two shapes"),
        ("--input-shape w=3", "'w' has an initializer of type f32[1]"),
        ("--keep-outputs hiden", "no value 'hiden'; did you mean 'hidden'?"),
        ("--keep-outputs logits", "its outputs are 'y', 'z'"),
        ("--keep-outputs inside", "'inside' is inside a"),
        ("--keep-outputs ,", "needs at least one output"),
        ("--keep-outputs y --skip keep-outputs", "--keep-outputs needs the pass keep-outputs"),
        ("--keep-outputs y,y", "'y' is named twice"),
    ],
)
def test_wrong_usage(opt, flags, message):
    assert message in opt(CHAIN, *flags.split(), status=2)[1]


def test_only_a_tensor_has_a_shape(opt):
    model = "g (seq(float[2]) x) => (int64 y) { y = SequenceLength(x) }"
    assert "not a tensor" in opt(model, "--input-shape", "x=2", status=2)[1]


def test_a_name_keeps_its_commas(tmp_path):
    source, result = tmp_path / "model.tir", tmp_path / "result.onnx"
    source.write_text('graph (%x: f32[2]) {\n%y = Neg(%x)\nreturn %x as "a", %y as "a,b" }')
    tenon("opt", source, "-o", result, "--keep-outputs", "a,b")
    assert [output.name for output in onnx.load(result).graph.output] == ["a,b"]

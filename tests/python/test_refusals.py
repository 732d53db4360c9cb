"""Whom the command blames: the model, a flag or nobody. ONNX Runtime judges validity."""

import onnx
import onnxruntime
import pytest
from onnx import parser

from command import ROOT, tenon

CASES = ROOT / "tests" / "cases"
DICT = CASES / "torch" / "dict_of_mixed_tensor_types.ir"
MAIN = "g (float[2] x, float[3] z, bool c, int64 n) => "


@pytest.fixture
def save(tmp_path):
    def save(text, opset=18):
        model = parser.parse_model(f'<ir_version: 9, opset_import: ["": {opset}, "l": 1]> {text}')
        onnx.save(model, tmp_path / "in.onnx")
        return tmp_path / "in.onnx"

    return save


@pytest.fixture
def opt(tmp_path):
    def opt(source, *flags, status=0):
        return tenon("opt", source, "-o", tmp_path / "out.onnx", *flags, status=status).stderr

    return opt


def load(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(path, options)


def main(nodes, output="float[?] y"):
    return f"{MAIN}({output}) {{ {nodes} }}"


def loop(arguments):
    body = f"b ({arguments}) => (bool k2, float[2] w) {{ k2 = Identity (c) w = Neg (x) }}"
    return main(f"y = Loop (n, c, x) <body = {body}>")


def scan(attributes, second="x"):
    body = "b (float a, float e) => (float o) { o = Add (a, e) }"
    return main(f"y = Scan (x, {second}) <num_scan_inputs = 2, {attributes} body = {body}>")


def call(operands, body, output="float[?] y"):
    function = f'<domain: "l", opset_import: ["": 18]> F <k> (a, q) => (b) {{ {body} }}'
    return main(f"y = l.F {operands}", output) + function


INVALID = [
    (loop("int64 i, bool k, int64[2] v"), "declared-type", "declared as i64[2], but is f32[2]"),
    (loop("float i, bool k, float[2] v"), "declared-type", "declared as f32[], but is i64[]"),
    (main("y = Cast <to = 99> (x)"), "attribute", "'to' is 99, which is no element type"),
    (main("y = RandomNormalLike <dtype = 99> (x)"), "attribute", "no element type"),
    (scan("scan_input_axes = [0, 4],"), "shape", "input axis 4 is out of range"),
    (scan("scan_output_axes = [1],"), "shape", "output axis 1 is out of range"),
    (scan("").replace("float e", "float[1] e"), "declared-type", "f32[1], but is f32[]"),
    (scan("", "z"), "shape", "differ in length: 2 and 3"),
    (scan("scan_input_axes = [0],"), "attribute", "2 scanned inputs, but"),
    (scan("scan_output_directions = [2],"), "attribute", "must each be 0 or 1"),
    (MAIN + "(float[2] y) <int64[2] x = {1, 2}> { y = Neg (x) }", "declared-type", "is i64[2]"),
    (MAIN + "(float[2] y) <float[1] x = {1}> { y = Neg (x) }", "declared-type", "is f32[1]"),
    (call("(x, n)", "b = Add (a, q)"), "operand-type", "from the call %y = l::F(%x, %n)"),
    (call("(x, z)", "b = Add (a, q)"), "shape", "cannot broadcast"),
    (call("(x)", "b = Add (a, q)"), "missing-operand", "Add needs its input 1"),
    (call("(x)", "b = Concat <axis: int = @k> (a)"), "attribute", "needs the attribute 'axis'"),
    (call("(x)", "b = Neg (a)", "int64[2] y"), "declared-type", "declared as i64[2]"),
]


@pytest.mark.parametrize(("text", "code", "message"), INVALID, ids=[case[2] for case in INVALID])
def test_what_the_runtime_refuses_is_invalid(text, code, message, save, opt):
    source = save(text)
    with pytest.raises(Exception, match="ONNXRuntimeError"):
        load(source)
    for errors in (tenon("verify", source, status=1).stderr, opt(source, status=1)):
        assert f"the model is invalid [{code}]" in errors
        assert message in errors
        assert "warning" not in errors


UNTAKEN = """b = If (q) <
  then_branch = t () => (u) { s = Constant <value_ints = [5]> () u = Reshape (a, s) },
  else_branch = e () => (v) { v = Abs (a) }>"""
VALID = [
    (loop("int64 i, bool k, float[3] v"), "the body declares 'v' as f32[3], but it is f32[2]"),
    (call("(x, c)", UNTAKEN), "[call-kept]"),
    (call("(x)", "b = Neg (a)", "float[3] y"), "it is now declared as f32[2]"),
    (scan("scan_input_axes = [-1, 0], scan_output_directions = [1],"), ""),
]


@pytest.mark.parametrize(("text", "warning"), VALID, ids=["body", "branch", "output", "scan"])
def test_what_the_runtime_takes_is_valid(text, warning, save, opt):
    source = save(text)
    load(source)
    assert "valid" in tenon("verify", source).stdout
    warnings = opt(source)
    assert warning in warnings if warning else not warnings
    assert "value_info" not in warnings


@pytest.mark.parametrize(
    ("operator", "message"), [("Reluu", "did you mean 'Relu'?"), ("Gelu", "Gelu needs opset 20")]
)
def test_an_unknown_operator_warns_once(operator, message, save):
    warnings = tenon("verify", save(main(f"a = {operator} (x) y = {operator} (a)"))).stderr
    assert warnings.count("[unknown-operator]") == 1
    assert message in warnings


@pytest.mark.parametrize(
    ("text", "opset"),
    [
        (main("y = Upsample (x, x)"), 18),
        (main("y = l.Reluu (x)"), 18),
        (main("y = Reluu (x)"), 6),
        (main("y = Reluu (x)"), 99),
        (main("y = F (x)") + '<domain: "", opset_import: ["": 18]> F (a) => (b) {b = Neg (a)}', 18),
    ],
)
def test_other_opaque_operators_do_not(text, opset, save):
    assert "unknown-operator" not in tenon("verify", save(text, opset)).stderr


def test_repair_runs_before_the_opset_changes(opt, tmp_path):
    source = CASES / "onnx" / "concat_rank_mismatch.onnxtxt"
    opt(source, "--passes", "repair,default", "--opset", 17)
    assert onnx.load(tmp_path / "out.onnx").opset_import[0].version == 17
    load(tmp_path / "out.onnx")
    opt(source, "--passes", "repair,default", "--skip", "repair", "--opset", 17, status=1)


def test_kept_outputs_of_torchscript_are_those_of_the_onnx_model(opt, tmp_path):
    opt(DICT)
    first, second = onnx.load(tmp_path / "out.onnx").graph.output
    for output in (first, second):
        opt(DICT, "--keep-outputs", output.name)
        assert list(onnx.load(tmp_path / "out.onnx").graph.output) == [output]
    assert first.name in opt(DICT, "--keep-outputs", "nothing", status=2)


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ("%y = aten::unheard_of(%x, _)", "input 1 of aten::unheard_of is absent"),
        ("%y: bool = prim::Constant() {value = 1}", "is true or false, not a number"),
    ],
)
def test_what_torchscript_never_writes_is_refused(node, message, opt, tmp_path):
    source = tmp_path / "model.tir"
    source.write_text(f"graph (%x: f32[2]) {{\n{node}\nreturn %y }}")
    assert message in opt(source, "--passes", "torch", status=1)


def test_a_flag_is_blamed_only_for_a_valid_model(save, opt):
    reshape = "g (float[N] x, int64[1] s) => (float[?] y) <int64[1] s = {5}> { y = Reshape (x, s) }"
    source = save(reshape.replace(", int64[1] s)", ")"))
    assert "does not fit --input-shape [shape]" in opt(source, "--input-shape", "x=3", status=1)
    source = save(reshape.replace("[N]", "[2]"))
    assert "does not fit --freeze-initializers" in opt(source, "--freeze-initializers", status=1)
    source = save(main("y = Add (x, n)"))
    assert "the model is invalid" in opt(source, "--input-shape", "x=3", status=1)


@pytest.mark.parametrize(
    ("flag", "value", "message"),
    [
        ("--opset", 99, "Tenon converts to opsets 7 to"),
        ("--opset", 6, "Tenon converts to opsets 7 to"),
        ("--passes", "legalize", "give one list"),
        ("--passes", "repeat(dce,partition)", "give one list"),
        ("--passes", "legalize{legal=[Neg],illegal=[Abs]}", "give one list"),
        ("--passes", "", "--passes: the value is empty"),
    ],
)
def test_wrong_usage(flag, value, message, save, opt):
    assert message in opt(save(main("y = Neg (x)")), flag, value, status=2)


def test_an_opset_that_torchscript_lacks_is_wrong_usage(opt):
    assert "opsets 11 to 23" in opt(DICT, "--opset", 9, status=2)

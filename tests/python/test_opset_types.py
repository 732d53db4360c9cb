"""An optimized model uses only element types that its opset's operators take."""

import numpy as np
import onnx
import onnxruntime
import pytest

import judge
from command import tenon


def optimized(folder, text, opset, ir_version, feeds):
    source, result = folder / "in.onnx", folder / "out.onnx"
    header = f'<ir_version: {ir_version}, opset_import: ["": {opset}]>'
    onnx.save(onnx.parser.parse_model(header + text), source)
    tenon("opt", source, "-o", result)
    assert judge.verdict(source, result, feeds) == "ok"
    return onnx.load(result)


@pytest.mark.parametrize("opset", [7, 8, 9])
def test_integer_constant_in_a_branch_at_ir_version_3(opset, tmp_path):
    text = """g (float[1,3,4] x, bool c) => (float[1,1,12] y) {
        y = If(c) <
            then_branch = t () => (float[1,1,12] a) { u = Flatten(x)  a = Unsqueeze<axes=[0]>(u) },
            else_branch = e () => (float[1,1,12] b) {
                n = Neg(x)  v = Flatten(n)  b = Unsqueeze<axes=[0]>(v) }> }"""
    x = np.arange(12, dtype=np.float32).reshape(1, 3, 4)
    model = optimized(tmp_path, text, opset, 3, [{"x": x, "c": np.array(c)} for c in (False, True)])
    assert bool(model.graph.initializer) == (opset < 9)


def test_integer_constant_that_a_branch_yields_at_ir_version_3(tmp_path):
    text = """g (float[2] x, float[3] z, bool c) => (int64[1] y) {
        y = If(c) <then_branch = t () => (int64[1] a) { a = Shape(x) },
                   else_branch = e () => (int64[1] a) { a = Shape(z) }> }"""
    data = {"x": np.ones(2, np.float32), "z": np.ones(3, np.float32)}
    optimized(tmp_path, text, 8, 3, [{**data, "c": np.array(c)} for c in (False, True)])


@pytest.mark.parametrize(
    ("steps", "to", "shape", "opset"),
    [
        ("p = Transpose(a)  q = Transpose(b)  s = Add(p, q)", "FLOAT8E4M3FN", "4,2", 19),
        ("p = Reshape(a, flat)  q = Reshape(b, flat)  s = Add(p, q)", "INT4", "8", 21),
        ("s = Expand(a, more)", "FLOAT8E4M3FN", "3,2,4", 19),
    ],
)
def test_layout_does_not_cross_a_cast_to_a_narrow_type(steps, to, shape, opset, tmp_path):
    text = f"""g (float[2,4] a, float[2,4] b) => (float[{shape}] y)
        <int64[1] flat = {{8}}, int64[3] more = {{3,2,4}}, float k = {{2}}> {{
        {steps}  c = Cast<to={getattr(onnx.TensorProto, to)}>(s)  y = DequantizeLinear(c, k) }}"""
    a = np.arange(8, dtype=np.float32).reshape(2, 4)
    optimized(tmp_path, text, opset, 10, [{"a": a, "b": -2 * a}])


def test_a_folded_result_of_an_untyped_branch_gets_a_type(tmp_path):
    source, result = tmp_path / "in.onnxtxt", tmp_path / "out.onnx"
    source.write_text(
        """<ir_version: 8, opset_import: ["": 17]>
        g (float[1] x, bool c) => (float[1] y) <float[1] w = {2}> {
          y = If(c) <then_branch = t () => (a) { a = Neg(w) },
                     else_branch = e () => (b) { b = Neg(x) }> }"""
    )
    tenon("opt", source, "-o", result)
    onnx.checker.check_model(result, full_check=True)
    assert judge.count_operators(result) == 2


def test_a_result_of_a_block_whose_element_type_is_unknown_gets_no_type(tmp_path):
    source, result = tmp_path / "in.tir", tmp_path / "out.onnx"
    source.write_text(
        """graph opsets {"" = 17, "com.microsoft" = 1} (%x: f32[1]) {
          %trips = tenon::Initializer() {value = i64[]{2}}
          %go = tenon::Initializer() {value = bool[]{true}}
          %y = Loop(%trips, %go) body (%i, %c) {
            %u = com.microsoft::SampleOp(%x)
            %n: any[*] = Neg(%u)
            yield %c, %n
          }
          return %y }"""
    )
    tenon("opt", source, "-o", result, "--passes", "none")
    session = onnxruntime.InferenceSession(result)
    assert session.run(None, {"x": np.ones(1, np.float32)})[0].tolist() == [[-1], [-1]]

"""tenon inspect."""

import json

import numpy as np
import onnx
import onnx.numpy_helper
import onnx.parser
import pytest

from command import tenon

HEADER = '<ir_version: 8, opset_import: ["": 17, "acme": 1]>'
MODEL = """g (float[n,2] x, float[3] bias) => (float[n,3] y)
<float[2,3] w = {1,2,3,4,5,6}, float[3] bias = {1,2,3}> {
  m = MatMul(x, w)  a = Add(m, bias)  b = Add(a, a)  y = acme.Plugin(b)
}"""


def saved(tmp_path, text=MODEL):
    onnx.save(onnx.parser.parse_model(HEADER + text), tmp_path / "m.onnx")
    return tmp_path / "m.onnx"


def facts(path):
    return json.loads(tenon("inspect", path, "--json").stdout)


def codes(summary):
    return [obstacle["code"] for obstacle in summary["obstacles"]]


def test_json(tmp_path):
    summary = facts(saved(tmp_path))
    x = {"name": "x", "type": "f32[n,2]", "element_type": "f32", "shape": ["n", 2]}
    assert summary["inputs"] == [x]
    assert summary["outputs"][0]["shape"] == ["n", 3]
    assert summary["opsets"] == {"": 17, "acme": 1}
    assert summary["operators"] == {"Add": 2, "MatMul": 1, "acme::Plugin": 1}
    assert (summary["parameters"], summary["parameter_bytes"]) == (9, 36)
    assert summary["multiply_adds"] == "6*n"
    assert [(w["name"], w["bytes"]) for w in summary["largest_weights"]] == [
        ("w", 24),
        ("bias", 12),
    ]
    assert codes(summary) == ["overridable-initializers", "unknown-operator"]


def test_text(tmp_path):
    text = " ".join(tenon("inspect", saved(tmp_path)).stdout.split())
    for part in ("inputs x f32[n,2]", "multiply-adds 6*n", "operators 4 Add 2", "w f32[2,3] 24 B"):
        assert part in text
    assert "'acme::Plugin' is unknown" in text and "--freeze-initializers" in text


def test_an_invalid_model(tmp_path):
    summary = facts(saved(tmp_path, "g (float[2,3] x) => (float[2] y) { y = MatMul(x) }"))
    assert (summary["operators"], summary["multiply_adds"]) == ({"MatMul": 1}, None)
    assert codes(summary) == ["arity"]


def test_an_input_without_a_rank(tmp_path):
    assert codes(facts(saved(tmp_path, "g (float[] x) => (float[] y) { y = Neg(x) }"))) == [
        "unknown-rank"
    ]


def test_the_weights_may_be_missing(tmp_path):
    model = onnx.parser.parse_model(
        HEADER + "g (float[n,64] x) => (float[n,64] y) { y = Gemm(x, w) }"
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones((64, 64), "f"), "w"))
    onnx.save(model, str(tmp_path / "m.onnx"), save_as_external_data=True, location="weights")
    whole = facts(tmp_path / "m.onnx")
    (tmp_path / "weights").unlink()
    hollow = facts(tmp_path / "m.onnx")
    assert (codes(whole), codes(hollow)) == ([], ["missing-data"])
    assert hollow | {"obstacles": []} == whole


def test_names_stay_text(tmp_path):
    model = onnx.parser.parse_model(HEADER + "g (float[2] x) => (float[2] y) { y = Neg(x) }")
    name = model.graph.input[0].name = model.graph.node[0].input[0] = 'é"\x1b[2J\n'
    onnx.save(model, tmp_path / "m.onnx")
    assert facts(tmp_path / "m.onnx")["inputs"][0]["name"] == name
    assert "\x1b" not in tenon("inspect", tmp_path / "m.onnx").stdout


def test_a_file_that_is_no_model_is_an_error(tmp_path):
    (tmp_path / "m.onnx").write_bytes(b"\xff" * 9)
    assert "m.onnx" in tenon("inspect", tmp_path / "m.onnx", status=1).stderr


def test_the_runtimes_own_products_count(tmp_path):
    text = """<ir_version: 8, opset_import: ["": 17, "com.microsoft": 1]>
    g (float[3,n] a, float[3,5] b, float[1,2,4,4] x, float[3,2,1,1] w)
    => (float[n,5] y, float[1,3,4,4] z) {
      y = com.microsoft.FusedMatMul<transA=1>(a, b)  z = com.microsoft.FusedConv(x, w)
    }"""
    onnx.save(onnx.parser.parse_model(text), tmp_path / "m.onnx")
    assert facts(tmp_path / "m.onnx")["multiply_adds"] == "15*n+96"


def test_each_trip_counts_and_one_branch(tmp_path):
    text = """g (float[2,2] x, bool c) => (float[2,2] y) <int64 ten = {10}, bool yes = {1}> {
      b = If(c) <then_branch = t () => (float[2,2] a) { a = MatMul(x, x) },
                 else_branch = e () => (float[2,2] d) { d = Gemm(x, x) }>
      y = Loop(ten, yes, b) <body = l (int64 i, bool on, float[2,2] v) => (bool go, float[2,2] u) {
        go = Identity(on)  u = MatMul(v, x)
      }>
    }"""
    assert facts(saved(tmp_path, text))["multiply_adds"] == 8 + 10 * 8


@pytest.mark.parametrize("nodes", ["y = Neg(absent)", "y = Neg(y)", "z = Neg(x)"])
def test_a_model_that_does_not_load_is_outlined(tmp_path, nodes):
    text = f"g (float[n] x) => (float[n] y) <float[2] w = {{1, 2}}> {{ {nodes} }}"
    summary = facts(saved(tmp_path, text))
    assert (summary["operators"], summary["parameters"]) == ({"Neg": 1}, 2)
    assert [port["name"] for port in summary["inputs"] + summary["outputs"]] == ["x", "y"]
    assert codes(summary) == ["unreadable"]

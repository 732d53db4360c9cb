"""The keywords for the everyday jobs, and `inspect`."""

import numpy as np
import onnx
import pytest
from support import names, parse, sizes

import tenon

ROWS = """g (float[1,n,2] x, float[2] gain) => (float[1,m] y) <int64[2] row = {1, -1}> {
  scaled = Mul(x, gain)  flat = Reshape(scaled, row)  y = Relu(flat)
}"""


def test_sizes_batch_names_and_precision():
    result = tenon.optimize(
        parse(ROWS.replace("Mul", "Add")),  # a product of two inputs may overflow
        dims={"n": 3},
        batch="N",
        batch_axes={"gain": None},
        rename={"x": "a=b", "y": "x"},
        dtype="float16",
    ).graph
    assert (names(result.input), names(result.output)) == (["a=b", "gain"], ["x"])
    assert (sizes(result.input[0]), sizes(result.output[0])) == (["N", 3, 2], ["N", 6])
    assert onnx.TensorProto.FLOAT16 in {v.type.tensor_type.elem_type for v in result.value_info}


@pytest.mark.parametrize("how", [{"dtype": "float16"}, {"passes": ["to-float16"]}])
def test_float16_goes_by_the_given_inputs(how):
    model = parse("g (float[2] x) => (float[2] y) { y = Relu(x) }")
    for peak, nodes in (1, 3), (1e5, 1):
        result = tenon.optimize(model, check_inputs={"x": np.full(2, peak, "f")}, **how)
        assert len(result.graph.node) == nodes
    with pytest.raises(tenon.UsageError, match="need check=True, or to-float16"):
        tenon.optimize(model, check_inputs={"x": np.ones(2, "f")})


def test_operators_are_declared_by_a_file(tmp_path):
    (path := tmp_path / "ops.txt").write_text("pure mine::Swish(%x) -> %x")
    text = """graph opsets {"" = 17, mine = 1} (%x: f32[2]) {
      %dead = mine::Swish(%x)
      %y = mine::Swish(%x)
      return %y
    }"""
    model = tenon.parse(text, declare_operators=path)
    assert model.main.outputs[0].type == tenon.Type("f32[2]")
    data = model.to_bytes()
    assert tenon.optimize(data).count(b"Swish") > 1
    assert tenon.optimize(data, declare_operators=[path]).count(b"Swish") == 1
    assert (
        tenon.inspect(data)["obstacles"] != tenon.inspect(data, declare_operators=path)["obstacles"]
    )
    with pytest.raises(tenon.Error, match="the declarations"):
        tenon.optimize(data, declare_operators=path, report=path)
    path.write_text("pure mine::Swish(")
    with pytest.raises(tenon.UsageError, match=r"ops\.txt:1:"):
        tenon.verify(data, declare_operators=path)


def test_cutting():
    result = tenon.optimize(parse(ROWS), cut_inputs="flat", drop_unused_inputs=True).graph
    assert (names(result.input), [node.op_type for node in result.node]) == (["flat"], ["Relu"])


def test_advice_names_the_keywords():
    with pytest.raises(tenon.UsageError, match=r"batch_axes=\{'NAME': 1\}"):
        tenon.optimize(parse(ROWS), batch=4)
    with pytest.raises(tenon.UsageError, match="dtype is one of"):
        tenon.optimize(parse(ROWS), dtype="int8")
    with pytest.raises(TypeError, match="dims is a mapping"):
        tenon.optimize(parse(ROWS), dims="n=1")


def test_inspect_takes_a_model_in_any_form(tmp_path):
    onnx.save(parse(ROWS), tmp_path / "m.onnx")
    summary = tenon.inspect(tmp_path / "m.onnx")
    assert summary["operators"] == {"Mul": 1, "Relu": 1, "Reshape": 1}
    assert tenon.inspect(parse(ROWS)) == tenon.inspect(tenon.load(tmp_path / "m.onnx")) == summary
    (tmp_path / "m.onnx").write_bytes(b"\xff" * 9)
    with pytest.raises(tenon.ModelError, match=r"m\.onnx"):
        tenon.inspect(tmp_path / "m.onnx")

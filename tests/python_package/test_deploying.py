"""The keywords for the everyday jobs, and `inspect`."""

import onnx
import pytest
from support import names, parse, sizes

import tenon

ROWS = """g (float[1,n,2] x, float[2] gain) => (float[1,m] y) <int64[2] row = {1, -1}> {
  scaled = Mul(x, gain)  flat = Reshape(scaled, row)  y = Relu(flat)
}"""


def test_sizes_batch_names_and_precision():
    result = tenon.optimize(
        parse(ROWS),
        dims={"n": 3},
        batch="N",
        batch_axes={"gain": None},
        rename={"x": "a=b", "y": "x"},
        dtype="float16",
    ).graph
    assert (names(result.input), names(result.output)) == (["a=b", "gain"], ["x"])
    assert (sizes(result.input[0]), sizes(result.output[0])) == (["N", 3, 2], ["N", 6])
    assert onnx.TensorProto.FLOAT16 in {v.type.tensor_type.elem_type for v in result.value_info}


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

"""The plugin of examples/custom_lowering."""

import math

import numpy as np
import onnx
import onnxruntime as ort

from command import BUILD, tenon

GRAPH = """graph(%x : Float(5)):
  %tanh : str = prim::Constant[value="tanh"]()
  %two : float = prim::Constant[value=2.]()
  %a : Float(5) = acme::soft_cap(%x)
  %b : Float(5) = acme::soft_cap(%x, %two)
  %c : Float(5) = aten::gelu(%x, %tanh)
  %d : Float(5) = aten::gelu(%x)
  return (%a, %b, %c, %d)
"""


def test_the_plugin_adds_one_operator_and_replaces_another(tmp_path):
    (tmp_path / "model.ir").write_text(GRAPH)
    arguments = ("opt", "model.ir", "-o", "model.onnx")
    assert "acme::soft_cap is not supported" in tenon(*arguments, cwd=tmp_path, status=1).stderr
    tenon(*arguments, "--load-plugin", BUILD / "examples" / "custom_lowering.so", cwd=tmp_path)

    operators = [node.op_type for node in onnx.load(tmp_path / "model.onnx").graph.node]
    assert (operators.count("FastGelu"), operators.count("Gelu")) == (1, 1)
    x = np.array([-40, -1, 0, 2.5, 90], np.float32)
    expected = [
        np.tanh(x / 30) * 30,
        np.tanh(x / 2) * 2,
        x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))),
        [item / 2 * (1 + math.erf(item / math.sqrt(2))) for item in x],
    ]
    results = ort.InferenceSession(tmp_path / "model.onnx").run(None, {"x": x})
    np.testing.assert_allclose(results, expected, rtol=1e-5, atol=1e-6)

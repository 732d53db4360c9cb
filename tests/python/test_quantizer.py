"""The quantizer of examples/quantizer."""

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnx import numpy_helper

from command import BUILD, ROOT, tenon

PLUGIN = ("--load-plugin", BUILD / "examples" / "quantizer.so")
TEXT = """<ir_version: 8, opset_import: ["": 17]>
g (float[1, 4, 16] x, bool wide, int64 trips) => (float[1, 16] y) {
    h = If(wide) <then_branch = a () => (float[1, 16] p) {
        c = Conv(x, filters)
        r = Relu(c)
        f = Flatten(r)
        p = Gemm<transB = 1>(f, dense)
    }, else_branch = b () => (float[1, 16] q) {
        m = ReduceMean<axes = [1], keepdims = 0>(x)
        q = MatMul(m, square)
    }>
    y = Loop(trips, , h) <body = l (int64 i, bool go, float[1, 16] s) => (bool on, float[1, 16] t) {
        on = Identity(go)
        u = MatMul(s, square)
        t = Add(s, u)
    }>
}"""


def layers(graph):
    """For each layer, whether its weights are quantized."""
    quantized = {node.output[0] for node in graph.node if node.op_type == "DequantizeLinear"}
    for node in graph.node:
        if node.op_type in ("Conv", "Gemm", "MatMul"):
            yield node.input[1] in quantized
        for attribute in node.attribute:
            yield from layers(attribute.g)


@pytest.fixture
def quantize(tmp_path):
    random = np.random.default_rng(0)
    model = onnx.parser.parse_model(TEXT)
    for name, shape in {"filters": (2, 4, 3), "dense": (16, 28), "square": (16, 16)}.items():
        weights = random.normal(0, 0.2, shape).astype(np.float32)
        model.graph.initializer.append(numpy_helper.from_array(weights, name))
    onnx.save(model, tmp_path / "in.onnx")

    def run(*branches):
        x = random.normal(0, 1, (1, 4, 16)).astype(np.float32)
        runs = [{"x": x, "wide": np.array(wide), "trips": np.array(3)} for wide in branches]
        for i, feeds in enumerate(runs):
            np.savez(tmp_path / f"{i}.npz", **feeds)
        files = ",".join(f'"{i}.npz"' for i in range(len(runs)))
        passes = ("--passes", f"quantize{{inputs=[{files}]}},default")
        said = tenon("opt", "in.onnx", "-o", "out.onnx", *PLUGIN, *passes, cwd=tmp_path).stderr
        for feeds in runs:
            want, got = (
                ort.InferenceSession(tmp_path / name).run(None, feeds)[0]
                for name in ("in.onnx", "out.onnx")
            )
            assert 20 < 10 * np.log10(np.sum(want**2) / np.sum((want - got) ** 2)) < 60
        return list(layers(onnx.load(tmp_path / "out.onnx").graph)), said

    return run


def test_layers_in_branches_and_loops_are_quantized(quantize):
    quantized, said = quantize(True, False)
    assert quantized == [True] * 4
    assert "not-calibrated" not in said


def test_a_branch_that_was_never_taken_stays_float(quantize):
    quantized, said = quantize(True)
    assert sorted(quantized) == [False, True, True, True]
    assert "[not-calibrated]" in said


@pytest.mark.parametrize(
    ("opset", "options", "complaint"),
    [(11, "", "opset 13"), (17, "", "needs the option"), (17, '{inputs=["no.npz"]}', "no.npz")],
)
def test_refusals(tmp_path, opset, options, complaint):
    path = tmp_path / "in.onnxtxt"
    path.write_text(
        f'<ir_version: 8, opset_import: ["": {opset}]> g (float x) => (float y) {{ y = Neg(x) }}'
    )
    command = ("opt", path, "-o", tmp_path / "out.onnx", *PLUGIN, "--passes", f"quantize{options}")
    assert complaint in tenon(*command, status=1).stderr


def test_it_is_short():
    assert len((ROOT / "examples" / "quantizer" / "quantizer.cc").read_text().splitlines()) <= 120

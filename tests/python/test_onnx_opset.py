"""`--opset`, judged by ONNX's checker and by ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import parser

from command import tenon

OLD = """
    main (float[n,3,4] x) => (float[?,?,?] y) <float[4] w = {1, 2, 3, 4}, bool c = {1}> {
      padded = Pad <pads = [0, 1, 0, 0, 0, 0], value = 0.5> (x)
      sliced = Slice <starts = [1], ends = [4], axes = [1]> (padded)
      soft = Softmax <axis = 1> (sliced)
      [keep] scaled = Mul (soft, w)
      chosen = If (c) <
        then_branch = yes () => (float[n,3] p) {
          p = ReduceMean <axes = [2], keepdims = 0> (scaled)
        },
        else_branch = no () => (float[n,3] q) { q = ReduceSum <axes = [2], keepdims = 0> (scaled) }
      >
      clipped = Clip <min = 0.1, max = 0.3> (chosen)
      y = Unsqueeze <axes = [0]> (clipped)
    }
"""
NEW = """
    main (float[n,3,4] x) => (float[?,?,?] y) <float[4] w = {1, 2, 3, 4}, int64[1] axes = {1}> {
      [keep] scaled = Mul (x, w)
      normal = LayerNormalization (scaled, w)
      active = HardSwish (normal)
      tail = Shape <start = -1> (x)
      all = Shape (x)
      wide = Expand (active, tail)
      same = Reshape <allowzero = 0> (wide, all)
      y = local.mean (same)
    }
    <domain: "local", opset_import: ["" : 20]>
    mean (x) => (y) { axes = Constant <value_ints = [1]> ()  y = ReduceMean (x, axes) }
"""


def save(text, opset, path):
    header = f'<ir_version: {9 if opset > 9 else 4}, opset_import: ["" : {opset}, "local" : 1]>'
    model = parser.parse_model(header + text)
    for node in model.graph.node:
        node.doc_string = node.name
    onnx.save(model, path)
    return path


def run(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    x = np.random.default_rng(0).random((2, 3, 4), np.float32)
    return onnxruntime.InferenceSession(path, options).run(None, {"x": x})[0]


@pytest.mark.parametrize(
    ("text", "before", "after"),
    [(OLD, 9, 11), (OLD, 9, 13), (OLD, 9, 21), (NEW, 20, 22), (NEW, 20, 17), (NEW, 20, 13)],
    ids=range(6),
)
def test_the_result_computes_the_same(text, before, after, tmp_path):
    source = save(text, before, tmp_path / "in.onnx")
    tenon("opt", source, "-o", tmp_path / "out.onnx", "--opset", after, "--passes", "none")
    model = onnx.load(tmp_path / "out.onnx")
    onnx.checker.check_model(model, full_check=True)
    assert {owner.opset_import[0].version for owner in [model, *model.functions]} == {after}
    assert any(node.name == node.doc_string == "keep" for node in model.graph.node)
    np.testing.assert_allclose(run(tmp_path / "out.onnx"), run(source), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(
    ("nodes", "opset", "message"),
    [
        ("[tri] y = Trilu (x)", 13, "Trilu 'tri': opset 13 has no such operator"),
        ("y = Squeeze (x, i)", 11, "Squeeze: ONNX's converter says"),
        ('y = Pad <mode = "wrap"> (x, p)', 18, "its mode 'wrap' came with opset 19"),
        ("y = Custom (x)", 13, "no standard operator at opset 19"),
        ("y = Relu (i)", 13, "does not take at opset 13"),
    ],
)
def test_what_cannot_be_converted_is_named(nodes, opset, message, tmp_path):
    source = save(
        f"main (float[1,4] x, int64[1] i, int64[4] p) => () {{ {nodes} }}", 19, tmp_path / "in.onnx"
    )
    run = tenon("opt", source, "-o", tmp_path / "out.onnx", "--opset", opset, status=1)
    assert message in run.stderr
    assert not (tmp_path / "out.onnx").exists()

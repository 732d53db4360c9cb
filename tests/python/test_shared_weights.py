"""Folding into a weight that several layers share must not grow a large model."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import judge
from command import tenon

CHANNELS = 320


def two_branches(same_norm):
    """Two Conv nodes with one weight of 400 kB, each before a BatchNormalization."""
    rng = np.random.default_rng(0)
    tensors = {"w": rng.normal(0, 0.1, (CHANNELS, CHANNELS, 1))}
    nodes = []
    for branch in "ab":
        lists = [f"{name}_{'a' if same_norm else branch}" for name in ("s", "b", "m", "v")]
        tensors |= {name: rng.uniform(0.5, 2, CHANNELS) for name in lists}
        nodes.append(helper.make_node("Conv", [f"x{branch}", "w"], [f"c{branch}"]))
        nodes.append(helper.make_node("BatchNormalization", [f"c{branch}", *lists], [f"y{branch}"]))
    inputs, outputs = (
        [helper.make_tensor_value_info(side + b, 1, [1, CHANNELS, 2]) for b in "ab"]
        for side in "xy"
    )
    weights = [numpy_helper.from_array(v.astype("float32"), name) for name, v in tensors.items()]
    graph = helper.make_graph(nodes, "g", inputs, outputs, weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


@pytest.mark.parametrize(("same_norm", "operators"), [(True, 2), (False, 4)])
def test_folds_only_if_one_copy_serves_all(tmp_path, same_norm, operators):
    source, result = tmp_path / "in.onnx", tmp_path / "out.onnx"
    onnx.save(two_branches(same_norm), source)
    tenon("opt", source, "-o", result)
    rng = np.random.default_rng(1)
    feed = {name: rng.normal(size=(1, CHANNELS, 2)).astype("float32") for name in ("xa", "xb")}
    assert judge.verdict(source, result, [feed]) == "ok"
    assert judge.count_operators(result) == operators
    assert result.stat().st_size < 1.01 * source.stat().st_size

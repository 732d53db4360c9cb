"""Weights that passes transpose and scale: their values, their memory, and threads."""

import os

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from command import tenon
from limits import peak_memory

SIDE = 1031
WEIGHT = np.random.default_rng(0).standard_normal((SIDE, SIDE), np.float32)
SCALE = np.linspace(0.5, 2, SIDE, dtype=np.float32)


def write_layers(path, count):
    """Each layer is MatMul(x, Transpose(w)) * scale, with a weight of its own of 4 MiB."""
    nodes = []
    weights = [numpy_helper.from_array(SCALE, "scale")]
    for i in range(count):
        weights.append(numpy_helper.from_array(WEIGHT + np.float32(i), f"w{i}"))
        nodes += [
            helper.make_node("Transpose", [f"w{i}"], [f"t{i}"]),
            helper.make_node("MatMul", [f"x{i}", f"t{i}"], [f"p{i}"]),
            helper.make_node("Mul", [f"p{i}", "scale"], [f"s{i}"]),
            helper.make_node("Tanh", [f"s{i}"], [f"x{i + 1}"]),
        ]
    first, last = (
        helper.make_tensor_value_info(f"x{i}", TensorProto.FLOAT, [2, 3, SIDE]) for i in (0, count)
    )
    graph = helper.make_graph(nodes, "layers", [first], [last], weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), path)
    return path


@pytest.mark.parametrize("threads", [1, 3, 0])
@pytest.mark.parametrize("form", ["never", "always"])
def test_the_weights_are_exact_on_any_number_of_threads(threads, form, tmp_path):
    source, result = write_layers(tmp_path / "in.onnx", 2), tmp_path / "out.onnx"
    tenon("opt", source, "-o", result, "--threads", threads, "--external-data", form)
    graph = onnx.load(result).graph
    assert [node.op_type for node in graph.node] == ["MatMul", "Tanh"] * 2
    weights = {weight.name: numpy_helper.to_array(weight) for weight in graph.initializer}
    for i, layer in enumerate(graph.node[::2]):
        np.testing.assert_array_equal(weights[layer.input[1]], (WEIGHT + np.float32(i)).T * SCALE)


@pytest.mark.parametrize("form", ["never", "always"])
def test_the_bytes_do_not_depend_on_the_number_of_threads(form, tmp_path):
    source = write_layers(tmp_path / "in.onnx", 4)

    def written(passes, threads):
        folder = tmp_path / f"{passes}-{threads}"
        folder.mkdir()
        flags = ["--passes", passes, "--threads", threads, "--external-data", form]
        tenon("opt", source, "-o", folder / "out.onnx", *flags)
        return {path.name: path.read_bytes() for path in folder.iterdir()}

    for passes in ("none", "default"):
        alone = written(passes, 1)
        assert all(written(passes, threads) == alone for threads in (2, 7))


def test_one_large_transposed_weight_is_never_resident(tmp_path):
    weight = np.arange(6001 * 5003, dtype=np.int32).reshape(6001, 5003)
    result = helper.make_tensor_value_info("t", TensorProto.INT32, weight.T.shape)
    nodes = [helper.make_node("Transpose", ["w"], ["t"])]
    graph = helper.make_graph(nodes, "large", [], [result], [numpy_helper.from_array(weight, "w")])
    source, output = tmp_path / "in.onnx", tmp_path / "out.onnx"
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), source)
    copying = peak_memory("opt", source, "-o", os.devnull, "--passes", "none")
    assert peak_memory("opt", source, "-o", output) - copying < weight.nbytes / 2
    (written,) = onnx.load(output).graph.initializer
    assert np.array_equal(numpy_helper.to_array(written), weight.T)


@pytest.mark.parametrize("threads", [-1, 1025])
def test_a_number_of_threads_out_of_range_is_refused(threads, tmp_path):
    source = write_layers(tmp_path / "in.onnx", 1)
    run = tenon("opt", source, "-o", tmp_path / "out.onnx", "--threads", threads, status=2)
    assert "--threads takes a number from 0 to 1024" in run.stderr


@pytest.mark.parametrize("form", ["never", "always"])
def test_neither_the_old_weights_nor_the_new_are_all_resident(form, tmp_path):
    def peak_bytes(count):
        source = write_layers(tmp_path / "in.onnx", count)
        # Written in large blocks, of which one fault can map all.
        tenon("opt", source, "-o", tmp_path / "m.onnx", "--passes", "none", "--external-data", form)
        return peak_memory("opt", tmp_path / "m.onnx", "-o", os.devnull)

    assert peak_bytes(30) - peak_bytes(2) < 8 * WEIGHT.nbytes

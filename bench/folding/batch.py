"""Folds many small models with a few runs of tenon, and compares the results."""

import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

Array = NDArray[Any]
# A model's outputs; None if it did not fold completely; the message if tenon failed on it.
Folded = list[Array] | str | None


def add_prefix(graph: onnx.GraphProto, prefix: str) -> None:
    for values in (graph.input, graph.output, graph.value_info, graph.initializer):
        for value in values:
            value.name = prefix + value.name
    for node in graph.node:
        for names in (node.input, node.output):
            names[:] = [name and prefix + name for name in names]
        for attribute in node.attribute:
            if attribute.type == onnx.AttributeProto.GRAPH:
                add_prefix(attribute.g, prefix)


def merge(models: Sequence[onnx.ModelProto]) -> onnx.ModelProto:
    """One model that holds all the graphs side by side. They must import the same opsets."""
    merged = onnx.ModelProto(ir_version=max(4, *(model.ir_version for model in models)))
    merged.opset_import.extend(models[0].opset_import)
    for index, model in enumerate(models):
        graph = onnx.GraphProto()
        graph.CopyFrom(model.graph)
        add_prefix(graph, f"m{index}_")
        merged.graph.MergeFrom(graph)
    return merged


def constant_outputs(graph: onnx.GraphProto) -> list[onnx.TensorProto | None]:
    constants = {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type == "Identity" and node.input[0] in constants:
            constants[node.output[0]] = constants[node.input[0]]
        elif node.op_type == "Constant" and node.attribute[0].name == "value":
            constants[node.output[0]] = helper.get_attribute_value(node.attribute[0])
    return [constants.get(output.name) for output in graph.output]


def fold_together(command: Sequence[str], models: Sequence[onnx.ModelProto]) -> list[Folded]:
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "in.onnx"), Path(folder, "out.onnx")
        onnx.save(merge(models), source)
        run = subprocess.run([*command, source, "-o", target], capture_output=True, text=True)
        if run.returncode != 0:
            if len(models) == 1:
                return [f"exit {run.returncode}: {run.stderr}"]
            half = len(models) // 2
            return fold_together(command, models[:half]) + fold_together(command, models[half:])
        outputs = iter(constant_outputs(onnx.load(target).graph))
    results: list[Folded] = []
    for model in models:
        own = [next(outputs) for _ in model.graph.output]
        arrays = [numpy_helper.to_array(tensor) for tensor in own if tensor is not None]
        results.append(arrays if len(arrays) == len(own) else None)
    return results


def fold(
    tenon: Path, models: Sequence[onnx.ModelProto], *, alone: bool = False, exact: bool = False
) -> list[Folded]:
    """Runs tenon once for each opset, or `alone` once for each model with the default budget."""
    command = [str(tenon), "opt", "--passes", "fold", *["--exact"] * exact]
    if alone:
        return [fold_together(command, [model])[0] for model in models]
    groups = defaultdict(list)
    for index, model in enumerate(models):
        groups[tuple((o.domain, o.version) for o in model.opset_import)].append(index)
    results: dict[int, Folded] = {}
    for group in groups.values():
        folded = fold_together([*command, "--fold-budget", str(2**28)], [models[i] for i in group])
        results.update(zip(group, folded, strict=True))
    return [results[index] for index in range(len(models))]


def difference(want: Array, got: Array, rtol: float, atol: float) -> str | None:
    """Only floats of 16 bits or more may be off by the tolerances."""
    if (want.dtype, want.shape) != (got.dtype, got.shape):
        return f"{got.dtype}{list(got.shape)} instead of {want.dtype}{list(want.shape)}"
    if "float" not in want.dtype.name:
        same = np.array_equal(want, got)
    else:
        if want.dtype.itemsize == 1:
            rtol = atol = 0
        same = np.allclose(got.astype(float), want.astype(float), rtol, atol, equal_nan=True)
    return None if same else f"{got.ravel()[:24]} instead of {want.ravel()[:24]}"

"""Converts many small models with a few runs of tenon, and runs them."""

import re
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime

import batch

Feed = dict[str, Any]
# Relative to each element, and to the largest. Wider floats have those of ONNX's own test runner.
TOLERANCES = {"float16": (2e-3, 2e-3), "bfloat16": (2e-2, 2e-2)}


@dataclass
class Refusal:
    operator: str
    reason: str


# The converted model; why it was refused; or the message, if tenon failed on it.
Converted = onnx.ModelProto | Refusal | str


def all_nodes(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            if attribute.type == onnx.AttributeProto.GRAPH:
                yield from all_nodes(attribute.g)


def merge(models: Sequence[onnx.ModelProto]) -> onnx.ModelProto:
    merged = batch.merge(models)
    for value in (*merged.graph.input, *merged.graph.output):
        for dim in value.type.tensor_type.shape.dim:
            if dim.dim_param:
                dim.dim_param += "_of_" + value.name.partition("_")[0]
    return merged


def part_of(merged: onnx.ModelProto, prefix: str) -> onnx.ModelProto:
    """What computes the outputs that have the prefix."""
    whole = merged.graph
    outputs = [value for value in whole.output if value.name.startswith(prefix)]
    needed = {value.name for value in outputs}
    nodes = []
    for node in reversed(whole.node):
        if not needed.isdisjoint(node.output):
            nodes.append(node)
            for inner in all_nodes(onnx.GraphProto(node=[node])):
                needed.update(filter(None, inner.input))
    graph = onnx.GraphProto(
        name="part",
        node=nodes[::-1],
        input=[value for value in whole.input if value.name.startswith(prefix)],
        output=outputs,
        initializer=[tensor for tensor in whole.initializer if tensor.name in needed],
    )
    return onnx.ModelProto(
        ir_version=merged.ir_version, opset_import=merged.opset_import, graph=graph
    )


def refusals_in(errors: str) -> dict[int, Refusal]:
    """By the number of the model, which the names of its nodes hold."""
    found = {}
    for error in re.split(r"(?m)^(?=error)", errors):
        if title := re.match(r"error\S*: (\w+) cannot be converted.*\n\s*(.*)", error):
            for number in re.findall(r"'model(\d+)_", error):
                found[int(number)] = Refusal(*title.groups())
    return found


def convert_together(command: Sequence[str], models: Sequence[onnx.ModelProto]) -> list[Converted]:
    if not models:
        return []
    for number, model in enumerate(models):
        for place, node in enumerate(all_nodes(model.graph)):
            node.name = f"model{number}_{place}"
    is_alone = len(models) == 1
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "in.onnx"), Path(folder, "out.onnx")
        onnx.save(models[0] if is_alone else merge(models), source)
        run = subprocess.run([*command, source, "-o", target], capture_output=True, text=True)
        if run.returncode == 0:
            result = onnx.load(target)
            return [result] if is_alone else [part_of(result, f"m{i}_") for i in range(len(models))]
    if refused := refusals_in(run.stderr):
        rest = iter(
            convert_together(command, [m for i, m in enumerate(models) if i not in refused])
        )
        return [refused.get(number) or next(rest) for number in range(len(models))]
    if is_alone:
        if "[opset-blocked]" in run.stderr:
            return [Refusal("the graph", run.stderr.splitlines()[1].strip())]
        return [f"exit {run.returncode}: {run.stderr}"]
    half = len(models) // 2
    return convert_together(command, models[:half]) + convert_together(command, models[half:])


def convert(
    tenon: Path, models: Sequence[onnx.ModelProto], opset: int, passes: str = "none"
) -> list[Converted]:
    """Models of one opset share a run, unless they have functions or inputs with defaults."""
    command = [str(tenon), "opt", "-q", "--opset", str(opset), "--passes", passes]
    # Taking a part out of the result takes time in proportion to the whole.
    most_in_one_run = 40
    groups = defaultdict(list)
    for index, model in enumerate(models):
        defaults = {t.name for t in model.graph.initializer} & {v.name for v in model.graph.input}
        alone = index if model.functions or defaults else None
        groups[alone, *((o.domain, o.version) for o in model.opset_import)].append(index)
    results: dict[int, Converted] = {}
    for group in groups.values():
        for start in range(0, len(group), most_in_one_run):
            some = group[start : start + most_in_one_run]
            converted = convert_together(command, [models[i] for i in some])
            results.update(zip(some, converted, strict=True))
    return [results[index] for index in range(len(models))]


def inputs_of(model: onnx.ModelProto) -> list[onnx.ValueInfoProto]:
    defaults = {tensor.name for tensor in model.graph.initializer}
    return [value for value in model.graph.input if value.name not in defaults]


def feed_for(model: onnx.ModelProto, values: Sequence[Any]) -> Feed:
    return {value.name: data for value, data in zip(inputs_of(model), values, strict=True)}


def run(
    model: onnx.ModelProto, runs: Sequence[Sequence[Any]], *, optimize: bool = False
) -> list[Any]:
    """The outputs of all runs under ONNX Runtime, one after another."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    if not optimize:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return [output for values in runs for output in session.run(None, feed_for(model, values))]


def difference(want: Any, got: Any) -> str | None:
    """A float may also be off by a small share of the largest in its tensor, as sums are."""
    if isinstance(want, list):
        if not isinstance(got, list) or len(got) != len(want):
            return "a sequence of another length"
        problems = (difference(a, b) for a, b in zip(want, got, strict=True))
        return next(filter(None, problems), None)
    if want is None or got is None:
        return None if want is got else "an optional differs"
    want, got = np.asarray(want), np.asarray(got)
    if want.dtype.kind in "OU":
        want, got = want.astype(str).astype(object), got.astype(str).astype(object)
    rtol = atol = 0.0
    if "float" in want.dtype.name:
        rtol, share = TOLERANCES.get(want.dtype.name, (1e-3, 1e-5))
        sizes = np.abs(want.astype(float))
        # Larger numbers stand for "masked" or "no bound", and say nothing of the others.
        atol = 1e-7 + share * sizes[sizes < 1e30].max(initial=0)
    return batch.difference(want, got, rtol, atol)

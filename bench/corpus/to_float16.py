#!/usr/bin/env python3
"""Run `default,to-float16` on each float32 model, and compare it in a default runtime session.

The error is the largest, over the outputs and the stored inputs, of the difference's Euclidean norm
over the original's. Exits with 1 unless each is within 2%, with 90% of its weights in float16.
"""

import math
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto

import judge
from corpus import argument_parser, models, optimize, print_header, print_row

MOST_ERROR = 0.02
LEAST_SHARE = 0.9
QUANTIZED = ("Quantize", "Dequantize", "QLinear", "Integer", "NBits")


def weights(graph: onnx.GraphProto) -> Iterator[TensorProto]:
    yield from graph.initializer
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.type == onnx.AttributeProto.GRAPH:
                yield from weights(attribute.g)
            elif attribute.type == onnx.AttributeProto.TENSOR:
                yield attribute.t


def share_in_float16(graph: onnx.GraphProto) -> float:
    elements = Counter[int]()
    for tensor in weights(graph):
        elements[tensor.data_type] += math.prod(tensor.dims)
    return elements[TensorProto.FLOAT16] / (
        elements[TensorProto.FLOAT16] + elements[TensorProto.FLOAT]
    )


def error(original: Path, result: Path) -> float:
    before, after = judge.session(original), judge.session(result, optimize=True)
    errors = [0.0]
    for feed in judge.stored_feeds(original):
        if judge.failure(before.run, None, feed):
            continue
        for want, got in zip(before.run(None, feed), after.run(None, feed), strict=True):
            difference = np.linalg.norm((got.astype(float) - want).ravel())
            errors.append(float(difference / np.linalg.norm(want.ravel())) if difference else 0)
    return float(np.max(errors))


def main() -> int:
    arguments = argument_parser(__doc__).parse_args()
    print_header("Model", "Weights in float16", "Casts", "Error")
    misses = 0
    for model, result in models(arguments):
        graph = onnx.load(model, load_external_data=False).graph
        operators = {node.op_type for node in judge.nodes(graph)}
        if share_in_float16(graph) > 0 or any(q in op for q in QUANTIZED for op in operators):
            continue
        optimize(arguments.tenon, model, result, "--passes", "default,to-float16")
        graph = onnx.load(result, load_external_data=False).graph
        share = share_in_float16(graph)
        casts = sum(node.op_type == "Cast" for node in judge.nodes(graph))
        problem = judge.failure(judge.session, result, True)
        worst = math.nan if problem else error(model, result)
        print_row(model.stem, f"{share:.1%}", casts, problem or f"{worst:.2%}")
        misses += not (share > LEAST_SHARE and worst <= MOST_ERROR)
    return int(misses > 0)


if __name__ == "__main__":
    sys.exit(main())

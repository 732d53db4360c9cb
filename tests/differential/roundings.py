"""Copies of a model that round in other ways, to learn how far rounding moves its results."""

from collections.abc import Iterator

import onnx
from onnx import helper, numpy_helper

from builder import F16, F32, F64, FLOATS, element_type

# What one rounding may change, as a part of the value. ONNX Runtime approximates some functions
# no better for float64 than for float32.
ROUNDING = {F16: 2.0**-10, F32: 2.0**-22, F64: 2.0**-22}

# Sums in which each term is rounded, so the error is a part of the terms, not the result.
PRODUCTS = {"Conv", "ConvTranspose", "Gemm", "MatMul"}
# Operators whose error is a part of their result, and those whose error is a part of 1 as well.
ROUNDED = {"Add", "Sub", "Mul", "Div", "Pow", "Sqrt", "Reciprocal", "Exp", "ReduceProd", "Cast"}
APPROXIMATED = {
    *PRODUCTS,
    *("AveragePool", "ReduceSum", "ReduceMean"),
    *("BatchNormalization", "InstanceNormalization", "LayerNormalization", "Softmax", "LogSoftmax"),
    *("Erf", "Tanh", "Sigmoid", "Softplus", "HardSigmoid", "Log"),
}


def all_graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.type == onnx.AttributeProto.GRAPH:
                yield from all_graphs(attribute.g)
    yield graph


def set_nodes(graph: onnx.GraphProto, nodes: list[onnx.NodeProto]) -> None:
    copies = [onnx.NodeProto.FromString(node.SerializeToString()) for node in nodes]
    del graph.node[:]
    graph.node.extend(copies)


def with_noise(model: onnx.ModelProto, dtypes: dict[str, str]) -> onnx.ModelProto:
    """A copy in which each inexact result is off by a random rounding, anew in every run."""
    noisy = onnx.ModelProto()
    noisy.CopyFrom(model)
    # ONNX Runtime lacks the newest RandomUniformLike, and the motifs use no newer operator.
    noisy.opset_import[0].version = min(model.opset_import[0].version, 21)
    seeds = iter(range(1, 1 << 20))

    def disturb(source: str, result: str, dtype: str, also_adds: bool) -> list[onnx.NodeProto]:
        # In float64, where ONNX Runtime cannot skip the casts and keep more digits than asked.
        last, width = result + "_wide", ROUNDING[dtype] * 2
        nodes = [helper.make_node("Cast", [source], [last], to=element_type(F64))]
        for op_type, middle in (("Mul", 1.0), ("Add", 0.0))[: 1 + also_adds]:
            noise, step = f"{result}_{op_type}_noise", f"{result}_{op_type}"
            seed = float(next(seeds) * 7919 % 1000003)
            low, high = middle - width, middle + width
            nodes += [
                helper.make_node(
                    "RandomUniformLike", [last], [noise], low=low, high=high, seed=seed
                ),
                helper.make_node(op_type, [last, noise], [step]),
            ]
            last = step
        return [*nodes, helper.make_node("Cast", [last], [result], to=element_type(dtype))]

    for graph in list(all_graphs(noisy.graph)):
        nodes = []
        for node in graph.node:
            name = node.output[0]
            dtype = dtypes.get(name, "")
            if dtype not in FLOATS or node.op_type not in ROUNDED | APPROXIMATED:
                nodes.append(node)
                continue
            if node.op_type in PRODUCTS:
                nodes += disturb(node.input[1], name + "_weight", dtype, also_adds=False)
                node.input[1] = name + "_weight"
            node.output[0] = name + "_exact"
            nodes += [node, *disturb(node.output[0], name, dtype, node.op_type in APPROXIMATED)]
        set_nodes(graph, nodes)
    return noisy


def widened(model: onnx.ModelProto) -> onnx.ModelProto:
    """A copy with float32 for float16, as ONNX Runtime computes between some operators."""
    half, single = element_type(F16), element_type(F32)
    wide = onnx.ModelProto()
    wide.CopyFrom(model)
    for graph in all_graphs(wide.graph):
        attributes = [attribute for node in graph.node for attribute in node.attribute]
        for tensor in (*graph.initializer, *(a.t for a in attributes if a.HasField("t"))):
            if tensor.data_type == half:
                data = numpy_helper.to_array(tensor).astype(F32)
                tensor.CopyFrom(numpy_helper.from_array(data, tensor.name))
        for attribute in attributes:
            if attribute.name == "to" and attribute.i == half:
                attribute.i = single
        for value in (*graph.input, *graph.output):
            if value.type.tensor_type.elem_type == half:
                value.type.tensor_type.elem_type = single
    return wide


def rounded_at_every_node(model: onnx.ModelProto) -> onnx.ModelProto:
    """A copy on which ONNX Runtime rounds each float16 result, as the standard has it.

    It computes neighbouring nodes in float32, so removing even a Reshape between two can change the
    last bit. Two Identities in a row keep them apart.
    """
    apart = onnx.ModelProto()
    apart.CopyFrom(model)
    for graph in list(all_graphs(apart.graph)):
        nodes = []
        for node in graph.node:
            nodes.append(node)
            for index, name in enumerate(node.output):
                if name and not any(word in node.op_type for word in ("Sequence", "Optional")):
                    node.output[index] = name + "_made"
                    nodes.append(helper.make_node("Identity", [name + "_made"], [name + "_kept"]))
                    nodes.append(helper.make_node("Identity", [name + "_kept"], [name]))
        set_nodes(graph, nodes)
    return apart

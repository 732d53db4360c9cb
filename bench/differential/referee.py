"""Runs a graph under ONNX Runtime, with its optimizer off, and judges another against it."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import onnx
import onnxruntime as ort
from onnx import helper, numpy_helper

from builder import F16, F32, F64, FLOATS, Array, Builder, Value, element_type

ort.set_default_logger_severity(4)

Feed = dict[str, Array]

# What one rounding may change, as a part of the value. ONNX Runtime approximates some functions
# no better for float64 than for float32.
ROUNDING = {F16: 2.0**-10, F32: 2.0**-22, F64: 2.0**-22}
# A difference of this many roundings needs no explanation.
SLACK = {F16: 8, F32: 64, F64: 64}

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


def make_model(graph: onnx.GraphProto, opset: int) -> onnx.ModelProto:
    imports = [helper.make_opsetid("", opset)]
    version = max(4, helper.find_min_ir_version_for(imports))
    return helper.make_model(graph, opset_imports=imports, ir_version=version)


def session(model: onnx.ModelProto) -> ort.InferenceSession:
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.enable_cpu_mem_arena = False
    return ort.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])


def draw(g: Builder, value: Value, shape: list[int], special: bool) -> Array:
    if value.name in g.choices:
        return np.asarray(g.numbers.choice(g.choices[value.name], shape), value.dtype)
    if value.dtype == "bool":
        return np.asarray(g.numbers.random(shape) < 0.5)
    data = np.asarray(g.numbers.normal(0, 2, shape))
    if value.dtype in FLOATS:
        large = 300 if value.dtype == F16 else 1e4
        odd = np.array([0.0, -0.0, 1, -1, 100, -100, large, np.inf, -np.inf, np.nan], value.dtype)
    else:
        data = np.round(data * 3).astype(np.int64)
        odd = np.array([0, 1, np.iinfo(value.dtype).min, np.iinfo(value.dtype).max], value.dtype)
    data = np.asarray(data).astype(value.dtype)
    if special:
        data = np.where(g.numbers.random(shape) < 0.15, g.numbers.choice(odd, shape), data)
    return np.asarray(data)


def make_feeds(g: Builder) -> list[Feed]:
    """Ordinary inputs, some with special values, and some with empty and unit sizes."""
    feeds = []
    for sizes, special in (((2, 3, 5), False), ((1, 2, 4), True), ((0, 0, 1), False)):
        symbols = {g.prefix + name: g.one_of(*sizes) for name in "nm"}
        feed = {}
        for value in g.inputs:
            shape = [symbols[size] if isinstance(size, str) else size for size in value.dims]
            feed[value.name] = draw(g, value, shape, special)
        feeds.append(feed)
    return feeds


def all_graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.type == onnx.AttributeProto.GRAPH:
                yield from all_graphs(attribute.g)
    yield graph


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
        copies = [onnx.NodeProto.FromString(node.SerializeToString()) for node in nodes]
        del graph.node[:]
        graph.node.extend(copies)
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


def distance(a: Array, b: Array) -> Array:
    """Elementwise: 0 for the same NaN or infinity, and infinite where only one is such."""
    with np.errstate(all="ignore"):
        gap = np.abs(a.astype(np.float64) - b.astype(np.float64))
    gap = np.where(np.isnan(gap), np.inf, np.maximum(gap, 0 if a.dtype.kind == "f" else 1))
    return np.where((a == b) | ((a != a) & (b != b)), 0, gap)


@dataclass
class Verdict:
    problem: str = ""
    # Some element differed by more than the slack, but no more than rounding moves it.
    ill_conditioned: bool = False


class Referee:
    """Holds what the original gives. Feeds on which it fails are dropped."""

    NOISY_RUNS = 24

    def __init__(self, model: onnx.ModelProto, g: Builder) -> None:
        self.model = model
        self.dtypes = g.dtypes
        self.coarsest = F16 if F16 in g.dtypes.values() else F32
        self.cases: list[tuple[Feed, list[Array]]] = []
        onnx.checker.check_model(model, full_check=True)
        original = session(model)
        for feed in make_feeds(g):
            try:
                self.cases.append((feed, original.run(None, feed)))
            except Exception:  # its errors share no base class
                continue

    def judge(self, optimized: onnx.ModelProto) -> Verdict:
        try:
            onnx.checker.check_model(optimized, full_check=True)
            after = session(optimized)
            results = [after.run(None, feed) for feed, _ in self.cases]
        except Exception as error:
            return Verdict("invalid: " + " ".join(str(error).split())[:300])
        verdict = Verdict()
        for (feed, wanted), gotten in zip(self.cases, results, strict=True):
            for index, (want, got) in enumerate(zip(wanted, gotten, strict=True)):
                name = self.model.graph.output[index].name
                if (want.dtype, want.shape) != (got.dtype, got.shape):
                    return Verdict(
                        f"{name}: {want.dtype}{want.shape} became {got.dtype}{got.shape}"
                    )
                excess = distance(want, got) - self.slack(want)
                if not (excess > 0).any():
                    continue
                wrong = excess > 4 * self.sensitivity(feed, index, want)
                if wrong.any():
                    return Verdict(f"{name}: {want[wrong][:4]} became {got[wrong][:4]}")
                verdict.ill_conditioned = True
        return verdict

    def slack(self, want: Array) -> Array:
        if want.dtype.kind != "f":
            return np.zeros(want.shape)
        size = np.where(np.isfinite(want), np.abs(want), 0).astype(np.float64)
        floor = min(1.0, size.max(initial=0))
        return np.asarray(SLACK[self.coarsest] * ROUNDING[self.coarsest] * (size + floor))

    def sensitivity(self, feed: Feed, index: int, want: Array) -> Array:
        """How far each element of an output of the original moves under other roundings."""
        noisy = session(with_noise(self.model, self.dtypes))
        runs = [noisy.run(None, feed)[index] for _ in range(self.NOISY_RUNS)]
        if self.coarsest == F16:
            wide = {name: a.astype(F32) if a.dtype == F16 else a for name, a in feed.items()}
            with np.errstate(over="ignore"):
                runs.append(session(widened(self.model)).run(None, wide)[index].astype(want.dtype))
        return np.asarray(np.max([distance(want, run) for run in runs], axis=0))

"""Builds one random ONNX graph out of motifs: short runs of operators that some rule looks for.

A motif is a function of a Builder, marked with @motif. It takes its operands with `pick`, adds
nodes with `op`, and returns its result. It should go wrong on purpose now and then (`miss`), so
that the rule's guards are tested too.
"""

import math
import random
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import onnx
from numpy.typing import ArrayLike, NDArray
from onnx import helper, numpy_helper

T = TypeVar("T")
Array = NDArray[Any]
# A number, or a symbol. Symbols that start with "?" are no input's, so nothing else has that size.
Dim = int | str

F16, F32, F64 = "float16", "float32", "float64"
I32, I64, BOOL = "int32", "int64", "bool"
SINGLE = (F32, F32, F32, F16)
FLOATS = (*SINGLE, F64)
NUMBERS = (*FLOATS, I32, I64)
END = 2**63 - 1

_REDUCTIONS = ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "SumSquare")
# The opset from which these arguments are operands, in this order, and no longer attributes.
_OPERANDS_SINCE = {
    "Squeeze": (13, ["axes"]),
    "Unsqueeze": (13, ["axes"]),
    "Reshape": (5, ["shape"]),
    "Expand": (8, ["shape"]),
    "Split": (13, ["split"]),
    "Slice": (10, ["starts", "ends", "axes", "steps"]),
    "Pad": (11, ["pads", "value"]),
    "Clip": (11, ["min", "max"]),
    "ReduceSum": (13, ["axes"]),
    **{f"Reduce{name}": (18, ["axes"]) for name in _REDUCTIONS},
}


@dataclass(frozen=True)
class Value:
    name: str
    dtype: str
    dims: tuple[Dim, ...]

    @property
    def rank(self) -> int:
        return len(self.dims)

    def size(self, axis: int) -> int:
        """The size of an axis that `pick` was asked to keep static."""
        size = self.dims[axis]
        assert isinstance(size, int)
        return size


@dataclass(frozen=True)
class Motif:
    build: Callable[["Builder"], Value]
    opset: int
    weight: float


MOTIFS: list[Motif] = []


def motif(
    opset: int = 7, weight: float = 1
) -> Callable[[Callable[["Builder"], Value]], Callable[["Builder"], Value]]:
    """Registers a motif for graphs of at least this opset."""

    def register(build: Callable[["Builder"], Value]) -> Callable[["Builder"], Value]:
        MOTIFS.append(Motif(build, opset, weight))
        return build

    return register


def element_type(dtype: str) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def describe(value: Value, with_sizes: bool = False) -> onnx.ValueInfoProto:
    dims = [size if with_sizes else None for size in value.dims]
    return helper.make_tensor_value_info(value.name, element_type(value.dtype), dims)


def broadcast(*values: Value) -> tuple[Dim, ...]:
    rank = max(value.rank for value in values)
    padded = [(1,) * (rank - value.rank) + value.dims for value in values]
    return tuple(next((d for d in sizes if d != 1), 1) for sizes in zip(*padded, strict=True))


def replaced(dims: Sequence[Dim], axis: int, *sizes: Dim) -> tuple[Dim, ...]:
    axis %= len(dims)
    return (*dims[:axis], *sizes, *dims[axis + 1 :])


class Builder:
    """All names and symbols start with the seed, so that graphs can share a model."""

    def __init__(self, seed: int, opset: int) -> None:
        self.opset = opset
        self.random = random.Random(seed)
        self.numbers = np.random.default_rng(seed)
        self.prefix = f"g{seed}_"
        self.inputs: list[Value] = []
        self.outputs: list[Value] = []
        self.nodes: list[onnx.NodeProto] = []
        self.initializers: list[onnx.TensorProto] = []
        # Inputs that must hold these values and no others, such as a loop's count.
        self.choices: dict[str, Sequence[int]] = {}
        self.dtypes: dict[str, str] = {}
        # Its weights are whole numbers, so that no layer is noisy, and its results end in steps.
        self.counts = self.chance(0.2)
        # Outputs behind a step, which no rounding excuses.
        self.strict: set[str] = set()
        # Inputs that must hold what another value comes to, so that a step sees its last bit.
        self.ties: dict[str, Value] = {}
        # What the file declares of values inside the graph, rightly or not.
        self.declared: list[onnx.ValueInfoProto] = []
        self.depth = 0
        self._pool: list[Value] = []
        self._count = 0

    # Chance.

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def one_of(self, *options: T) -> T:
        return self.random.choice(options)

    def between(self, low: int, high: int) -> int:
        return self.random.randint(low, high)

    def miss(self, right: T, *wrong: T) -> T:
        """Mostly what a rule wants, and sometimes not."""
        return self.one_of(*wrong) if self.chance(0.08) else right

    def axis(self, axis: int, rank: int) -> int:
        """The axis, sometimes counted from the back."""
        return axis - rank if self.opset >= 11 and self.chance(0.4) else axis

    # Values.

    def name(self) -> str:
        self._count += 1
        return f"{self.prefix}{self._count}"

    def unknown(self) -> str:
        return "?" + self.name()

    def value(self, dtype: str, dims: Iterable[Dim]) -> Value:
        value = Value(self.name(), dtype, tuple(dims))
        self.dtypes[value.name] = dtype
        return value

    def input(self, dtype: str, dims: Iterable[Dim], choices: Sequence[int] = ()) -> Value:
        value = self.value(dtype, (1 if str(size)[0] == "?" else size for size in dims))
        self.inputs.append(value)
        if choices:
            self.choices[value.name] = choices
        return value

    def pick(
        self,
        dtypes: Sequence[str] = NUMBERS,
        ranks: Sequence[int] = (1, 2, 3, 4),
        static: Sequence[int] | None = (),
    ) -> Value:
        """An earlier value or a new input. The axes in `static`, or all for None, are numbers."""
        if self.opset < 9:
            dtypes = [dtype for dtype in dtypes if dtype not in (I32, I64)]

        def fixed(rank: int) -> set[int]:
            return set(range(rank)) if static is None else {axis % rank for axis in static}

        def fits(value: Value) -> bool:
            sizes = [size for size in value.dims if isinstance(size, int)]
            return (
                value.dtype in dtypes
                and value.rank in ranks
                and math.prod(sizes) <= 600
                and all(value.dims[axis] in range(1, 64) for axis in fixed(value.rank))
            )

        if self._pool and self.chance(0.75):
            earlier = self._pool[-1] if self.chance(0.75) else self.one_of(*self._pool)
            if fits(earlier):
                return earlier
        rank = self.one_of(*ranks)
        dims: list[Dim] = [self.one_of(1, 2, 2, 3, 3, 4, 4, 6) for _ in range(rank)]
        for axis in sorted(set(range(rank)) - fixed(rank)):
            if self.chance(0.3):
                dims[axis] = self.prefix + self.one_of("n", "m") if self.chance(0.95) else 0
        return self.input(self.one_of(*dtypes), dims)

    def like(self, value: Value) -> Value:
        """Another value of the same type and shape."""
        if any(str(size)[0] == "?" for size in value.dims):
            return self.op("Not", value) if value.dtype == BOOL else self.op("Mul", value, value)
        return self.input(value.dtype, value.dims)

    def constant(self, data: ArrayLike, dtype: str = I64) -> Value:
        with np.errstate(all="ignore"):
            array = np.asarray(data).astype(dtype)
        value = self.value(dtype, array.shape)
        if self.chance(0.15) and (self.opset >= 9 or dtype in FLOATS):
            tensor = numpy_helper.from_array(array)
            self.nodes.append(helper.make_node("Constant", [], [value.name], value=tensor))
        else:
            self.initializers.append(numpy_helper.from_array(array, value.name))
        return value

    def scalar(self, number: float, beside: Value) -> Value:
        """A constant of one element, whose rank now and then exceeds that of `beside`."""
        rank = self.one_of(0, 0, min(1, beside.rank)) if self.chance(0.97) else beside.rank + 1
        return self.constant(np.full((1,) * rank, number), beside.dtype)

    def weights(self, dtype: str, *shape: int, low: float = -2) -> Value:
        data = self.numbers.uniform(low, 2, shape)
        return self.constant(
            data if dtype in FLOATS and not self.counts else np.round(data * 3), dtype
        )

    def operand_shape(self, beside: Value) -> list[int]:
        """A shape that broadcasts with `beside`, and now and then widens it."""
        shape = [size if isinstance(size, int) and self.chance(0.5) else 1 for size in beside.dims]
        shape = shape[self.between(0, beside.rank) :]
        if self.chance(0.08):
            shape = [self.one_of(1, 2)] + [1] * (beside.rank - len(shape)) + shape
        return shape

    # Nodes.

    def op(
        self,
        op_type: str,
        *inputs: Value | None,
        dims: Iterable[Dim] | None = None,
        dtype: str | None = None,
        **arguments: Any,
    ) -> Value:
        """Adds a node. By default its operands broadcast, and the last one gives the type."""
        given = [value for value in inputs if value is not None]
        result = self.value(
            dtype or given[-1 if dims is None else 0].dtype,
            broadcast(*given) if dims is None else dims,
        )
        self.node(op_type, inputs, [result], **arguments)
        return self.offer(result)

    def either_way(self, op_type: str, a: Value, b: Value) -> Value:
        return self.op(op_type, *self.one_of((a, b), (b, a)))

    def node(
        self,
        op_type: str,
        inputs: Sequence[Value | None],
        outputs: Sequence[Value],
        **arguments: Any,
    ) -> None:
        """Arguments that this opset wants as operands become constants."""
        names = [value.name if value else "" for value in inputs]
        since, moved = _OPERANDS_SINCE.get(op_type, (0, []))
        for name in moved if self.opset >= since else []:
            data = arguments.pop(name, None)
            dtype = outputs[0].dtype if name in ("value", "min", "max") else I64
            names.append("" if data is None else self.constant(data, dtype).name)
        while names and not names[-1]:
            names.pop()
        self.nodes.append(helper.make_node(op_type, names, [v.name for v in outputs], **arguments))

    def offer(self, value: Value) -> Value:
        """Lets later motifs use the value, and now and then makes it an output too."""
        self._pool.append(value)
        if self.chance(0.04):
            self.keep(value)
        return value

    def keep(self, value: Value) -> None:
        if self.depth == 0 and value not in self.outputs and value not in self.inputs:
            self.outputs.append(value)

    def block(
        self, arguments: Sequence[Value], build: Callable[[], Sequence[Value]]
    ) -> tuple[onnx.GraphProto, list[Value]]:
        """A nested graph of what `build` adds, and the values that it yields."""
        outer = self.nodes, list(self._pool)
        self.nodes = []
        self.depth += 1
        results = [self.op("Identity", value) for value in build()]
        graph = helper.make_graph(
            self.nodes, self.name(), list(map(describe, arguments)), list(map(describe, results))
        )
        self.depth -= 1
        self.nodes, self._pool = outer
        return graph, results

    def any_motif(self) -> Value:
        allowed = [entry for entry in MOTIFS if entry.opset <= self.opset]
        return self.random.choices(allowed, [entry.weight for entry in allowed])[0].build(self)

    def add_motifs(self) -> None:
        """Whatever one gives and no other reads is an output."""
        results = [self.any_motif() for _ in range(self.between(2, 5))]
        used = {name for node in self.nodes for name in node.input}
        for value in results:
            if value.name not in used:
                self.keep(value)

    def finish(self) -> onnx.GraphProto:
        inputs = [describe(value, with_sizes=value.name not in self.ties) for value in self.inputs]
        # Exporters give one name to sizes that differ.
        if self.chance(0.4):
            for size in (d for value in inputs for d in value.type.tensor_type.shape.dim):
                if size.dim_param:
                    size.dim_param = self.prefix + "n"
        outputs = [describe(value) for value in self.outputs]
        names = {value.name for value in self.outputs}
        declared = [info for info in self.declared if info.name not in names]
        return helper.make_graph(
            self.nodes, self.prefix, inputs, outputs, self.initializers, value_info=declared
        )

"""Numbers the values of graphs so that what is computed alike has one number, in any of them."""

import hashlib
import operator
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

import torch

from ..script_types import Value
from ..symbolic_call import SymbolicCall
from ..tensors import is_dense
from . import formula as f
from .formula import Formula

Node: TypeAlias = Any  # torch._C.Node

# Of the operand at this position, these read no element.
READS_SIZES_OF = {
    **dict.fromkeys(["size", "numel", "_shape_as_tensor"], 0),
    **dict.fromkeys(
        ["zeros_like", "ones_like", "full_like", "new_zeros", "new_ones", "new_full"], 0
    ),
    **dict.fromkeys(["expand_as", "view_as", "reshape_as", "type_as"], 1),
}
# A runtime gives the very bits that PyTorch does.
EXACT = {
    *("Constant", "GetAttr", "ListConstruct", "ListUnpack", "NumToTensor", "Int", "input"),
    *("size", "numel", "clone", "detach", "contiguous", "to", "select", "slice", "index"),
    *("view", "reshape", "flatten", "squeeze", "unsqueeze", "unbind", "transpose", "t", "permute"),
    *("cat", "stack", "max", "min", "amax", "amin", "abs", "neg", "relu", "clamp"),
}
INTEGER_RULES: dict[str, Callable[..., Formula]] = {
    **dict.fromkeys(("NumToTensor", "Int", "clone", "detach"), lambda a, *_: a),
    "add": lambda a, b, alpha=1: a + b * alpha,
    "sub": lambda a, b, alpha=1: a - b * alpha,
    "rsub": lambda a, b, alpha=1: b - a * alpha,
    "mul": operator.mul,
    "neg": operator.neg,
    "floor_divide": f.floordiv,
    "remainder": f.mod,
    "minimum": f.minimum,
    "maximum": f.maximum,
}
TRUTH_RULES: dict[str, Callable[..., Formula]] = {
    **dict.fromkeys(("clone", "detach"), lambda a, *_: a),
    "eq": lambda a, b: f.is_zero(a - b),
    "ne": lambda a, b: f.negation(f.is_zero(a - b)),
    "gt": lambda a, b: f.is_positive(a - b),
    "lt": lambda a, b: f.is_positive(b - a),
    "ge": lambda a, b: f.is_positive(a - b + 1),
    "le": lambda a, b: f.is_positive(b - a + 1),
    **dict.fromkeys(("__and__", "bitwise_and"), operator.mul),
    **dict.fromkeys(("__or__", "bitwise_or"), f.maximum),
    **dict.fromkeys(("bitwise_not", "logical_not"), f.is_zero),
}
# A longer formula, as a loop can build, is taken as a symbol.
MAX_PARTS = 32


@dataclass(frozen=True)
class Step:
    name: str
    operands: tuple[int, ...] = ()
    detail: object = None
    scalar: type | None = None
    """int or bool, if the result is one such number."""


def scalar_kind(value: Value) -> type | None:
    type_ = value.type()
    if type_.kind() == "TensorType":
        return {"Long": int, "Bool": bool}.get(type_.scalarType()) if type_.dim() == 0 else None
    return {"IntType": int, "BoolType": bool}.get(type_.kind())


def fingerprint(value: object) -> object:
    if not isinstance(value, torch.Tensor):
        return value if isinstance(value, int) else repr(value)
    if not is_dense(value) or value.is_meta or value.is_quantized:
        return object()
    if value.dim() == 0:
        return fingerprint(value.item())
    plain = value.detach().cpu().resolve_conj().resolve_neg().contiguous()
    memory = plain.as_strided([plain.numel()], [1]).view(torch.uint8).clone()
    return value.dtype, value.shape, hashlib.blake2b(bytes(memory.untyped_storage())).digest()


def detail_of(node: Node) -> object:
    if node.kind() == "prim::Constant" and node.output().type().kind() != "FunctionType":
        value = node.output().toIValue()
        return fingerprint(value), getattr(value, "dtype", type(value))
    kinds = {name: node.kindOf(name) for name in node.attributeNames()}
    attributes = [fingerprint(getattr(node, kind)(name)) for name, kind in kinds.items()]
    if node.kind() == "prim::PythonOp":
        attributes.append(node.pyname())
        attributes += [
            x.key if isinstance(x, SymbolicCall) else repr(x) for x in node.scalar_args()
        ]
    return tuple(attributes)


class Steps:
    """What is known of each number. An operand's number is lower than its user's."""

    def __init__(self) -> None:
        self._numbers: dict[Step, int] = {}
        self._steps: list[Step] = []
        self._reads_data: list[bool] = []
        self._formulas: dict[int, Formula] = {}
        self._is_fixed: dict[int, bool] = {}
        self.shapes: dict[int, list[Formula] | None] = {}
        """For the caller to fill, for the tensors that `measured` names. None is unknown."""

    def add(self, step: Step, is_data: bool = False) -> int:
        if step not in self._numbers:
            self._numbers[step] = len(self._steps)
            self._steps.append(step)
            is_data = is_data or any(self._reads_data[each] for each in self._read_by(step))
            self._reads_data.append(is_data)
        return self._numbers[step]

    def reads_data(self, number: int) -> bool:
        """Whether it depends on the elements of an input, or on chance."""
        return self._reads_data[number]

    def after_python(self) -> set[int]:
        """Those whose elements or sizes come from a prim::PythonOp."""
        tainted: set[int] = set()
        for each, step in enumerate(self._steps):
            if step.name == "PythonOp" or not tainted.isdisjoint(step.operands):
                tainted.add(each)
        return tainted

    def is_exact(self, number: int) -> bool:
        return all(self._steps[each].name in EXACT for each in self._ancestry([number]))

    def measured(self, numbers: Iterable[int]) -> set[int]:
        """The tensors whose sizes these are computed from."""
        steps = (self._steps[each] for each in self._ancestry(numbers))
        return {s.operands[READS_SIZES_OF[s.name]] for s in steps if s.name in READS_SIZES_OF}

    def formula(self, number: int) -> Formula | None:
        """Of one that reads no data. None if it is the same in every run."""
        for each in sorted(self._ancestry([number], known=self._formulas)):
            self._evaluate(each)
        return None if self._is_fixed[number] else self._formulas[number]

    def _read_by(self, step: Step) -> list[int]:
        spared = READS_SIZES_OF.get(step.name)
        return [operand for i, operand in enumerate(step.operands) if i != spared]

    def _ancestry(self, numbers: Iterable[int], known: Any = ()) -> Iterator[int]:
        pending, seen = list(numbers), set()
        while pending:
            if (number := pending.pop()) not in seen and number not in known:
                seen.add(number)
                yield number
                pending += self._read_by(self._steps[number])

    def _evaluate(self, number: int) -> None:
        step = self._steps[number]
        result = self._follow(step)
        if result is not None and len(result.terms) + len([*result.parts()]) > MAX_PARTS:
            result = None
        is_fixed = all(self._is_fixed[each] for each in self._read_by(step))
        if step.name in READS_SIZES_OF:
            shape = self.shapes[step.operands[READS_SIZES_OF[step.name]]]
            is_fixed &= shape is not None and all(size.is_number for size in shape)
        limits = (0, 1) if step.scalar is bool else f.ANY_INTEGER
        self._formulas[number] = f.symbol(f"#{number}", limits) if result is None else result
        self._is_fixed[number] = is_fixed or self._formulas[number].is_number

    def _follow(self, step: Step) -> Formula | None:
        """The result in terms of the sizes, if it is a number that a formula can express."""
        if step.scalar is None:
            return None
        if step.name == "Constant":
            return f.formula(step.detail[0]) if isinstance(step.detail, tuple) else None
        operands = [self._steps[each] for each in self._read_by(step)]
        formulas = [self._formulas[each] for each in self._read_by(step)]
        if step.name in ("size", "numel"):
            shape = self.shapes[step.operands[0]]
            if shape is None or not all(axis.is_number for axis in formulas):
                return None
            size = f.formula(1)
            for factor in [shape[formulas[0].offset]] if formulas else shape:
                size *= factor
            return size
        name = step.name
        if name == "div" and operands[-1].detail == (repr("floor"), str):
            name, operands, formulas = "floor_divide", operands[:2], formulas[:2]
        rule = (TRUTH_RULES if step.scalar is bool else INTEGER_RULES).get(name)
        used = operands[:1] if name == "clone" else operands
        return rule(*formulas) if rule and all(each.scalar for each in used) else None


class Numbering:
    """The numbers of one graph's values, as they are where each is computed."""

    def __init__(self, graph: Any, steps: Steps, first_input: int) -> None:
        self._steps = steps
        self._aliases = graph.alias_db()
        self._numbers: dict[int, int] = {}
        self._tuples: dict[int, list[Value]] = {}
        self._writes: list[tuple[Value, int]] = []
        self._draws = 0
        self.measurers: dict[int, tuple[Node, Value]] = {}
        """The first node that reads the sizes of each tensor, and the operand."""
        for i, value in enumerate(graph.inputs()):
            self._numbers[value.unique()] = steps.add(Step("input", (), i), i >= first_input)
        for node in graph.nodes():
            self._visit(node, depth=0)

    def __getitem__(self, value: Value) -> int:
        return self._numbers[value.unique()]

    def latest(self, value: Value) -> int:
        """With the writes so far that may have changed it."""
        if not self._aliases.has_writers(value):
            return self[value]
        writes = [n for to, n in self._writes if self._aliases.may_contain_alias(to, value)]
        return self._steps.add(Step("written", (self[value], *writes))) if writes else self[value]

    def _visit(self, node: Node, depth: int) -> int:
        inputs, outputs = list(node.inputs()), list(node.outputs())
        name = node.kind().removeprefix("aten::").removeprefix("prim::")
        operands = [self.latest(value) for value in inputs]
        if name in READS_SIZES_OF and depth == 0:
            measured = inputs[READS_SIZES_OF[name]]
            operands[READS_SIZES_OF[name]] = self[measured]
            self.measurers.setdefault(self[measured], (node, measured))
        elif name in READS_SIZES_OF:
            name = f"nested {name}"
        earlier_writes = len(self._writes)
        for block in node.blocks():
            for i, value in enumerate(block.inputs()):
                self._numbers[value.unique()] = self._steps.add(Step("argument", (), (depth, i)))
            operands += [self._visit(inner, depth + 1) for inner in block.nodes()]
            operands += map(self.latest, block.outputs())
        is_random = bool(node.isNondeterministic())
        self._draws += is_random
        detail = (self._draws, detail_of(node)) if is_random else detail_of(node)
        scalar = scalar_kind(outputs[0]) if len(outputs) == 1 else None
        number = self._steps.add(Step(name, tuple(operands), detail, scalar), is_random)
        for i, value in enumerate(outputs):
            part = Step("ListUnpack", (number,), i, scalar_kind(value))
            self._numbers[value.unique()] = number if len(outputs) == 1 else self._steps.add(part)
        self._see_through_tuples(name, inputs, outputs)
        if name == "contiguous" and not any(
            map(self._aliases.has_writers, (inputs[0], outputs[0]))
        ):
            # Only a write could show whether it made a copy.
            self._numbers[outputs[0].unique()] = self[inputs[0]]
        written = [value for value in inputs if self._aliases.has_writers(value)]
        if written and (name == "PythonOp" or "!" in node.schema()):
            self._writes += [(value, number) for value in written]
        # Whether a block runs depends on all that the node reads.
        self._writes[earlier_writes:] = [(v, number) for v, _ in self._writes[earlier_writes:]]
        return number

    def _see_through_tuples(self, name: str, inputs: list[Value], outputs: list[Value]) -> None:
        """A traced submodule returns all that is needed after it in one."""
        if name == "TupleConstruct":
            self._tuples[outputs[0].unique()] = inputs
        elif name == "TupleUnpack" and inputs[0].unique() in self._tuples:
            for value, item in zip(outputs, self._tuples[inputs[0].unique()], strict=True):
                self._numbers[value.unique()] = self[item]

"""Making nodes."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping, MutableMapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

from ._arrays import array_of_literal
from ._loader import native
from ._types import ElementType, ElementTypeLike, Size, TypeLike

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from ._native import Block, Graph, Node, PassContext, Value

Operand: TypeAlias = "Value | ArrayLike | None"

type_variable = functools.lru_cache(maxsize=1024)(native.type_variable)
takes_float64 = functools.lru_cache(maxsize=1024)(native.takes_float64)


def has_float(literal: object) -> bool:
    if isinstance(literal, list | tuple):
        return any(map(has_float, literal))
    return isinstance(literal, float)


class Emitter(Protocol):
    def __call__(self, *inputs: Operand, **attributes: Any) -> Value: ...


class Builder:
    """Makes nodes at one place, in the order asked, and infers their types.

        op = Builder.before(node)
        y = op.Unsqueeze(op.Mul(x, 2), axes=[0])
        z = op["com.microsoft::Gelu"](y)

    An array among the operands becomes a constant. So do Python's numbers, with the element type
    that the operator's other operands ask for. An argument such as `axes` becomes an attribute or
    an operand, as the graph's opset has it. An attribute that is None is left out.
    """

    __slots__ = ("_cursor",)

    def __init__(self, cursor: native.Cursor) -> None:
        if not isinstance(cursor, native.Cursor):
            raise TypeError("make a Builder with Builder.before, after, at_start or at_end")
        self._cursor = cursor

    @staticmethod
    def before(node: Node) -> Builder:
        """New nodes inherit the name and source of `node`."""
        return Builder(native.Cursor.before(node))

    @staticmethod
    def after(node: Node) -> Builder:
        """New nodes inherit the name and source of `node`."""
        return Builder(native.Cursor.after(node))

    @staticmethod
    def at_start(block: Block) -> Builder:
        """Before the nodes that the block has now."""
        return Builder(native.Cursor.at_start(block))

    @staticmethod
    def at_end(block: Block) -> Builder:
        """After all of the block's nodes."""
        return Builder(native.Cursor.at_end(block))

    @property
    def block(self) -> Block:
        """Where the nodes go."""
        return self._cursor.block

    @property
    def graph(self) -> Graph:
        """The outermost block around that."""
        return self._cursor.block.graph

    def create(
        self,
        op: str,
        inputs: Iterable[Operand] = (),
        attributes: Mapping[str, Any] | None = None,
        *,
        outputs: int | Sequence[TypeLike | None] = 1,
        blocks: Sequence[str] = (),
        name: str | None = None,
    ) -> Node:
        """Makes any node.

        Args:
            op: Such as "Relu" or "aten::add".
            inputs: None is an absent one.
            attributes: By name.
            outputs: How many, or their types. Where inference rejects the node, they stay untyped,
                and the verifier says why.
            blocks: The labels of empty blocks for it. Fill them, and then call its `infer_types`.
            name: The node's name.
        """
        if isinstance(outputs, str) or isinstance(blocks, str):
            raise TypeError("outputs and blocks take lists of strings, not one string")
        operands = self._operands(op, tuple(inputs))
        node = self._cursor.create(op, operands, dict(attributes or {}), outputs)
        for label in blocks:
            node.append_block(label)
        if name is not None:
            node.name = name
        return node

    def emit(self, op: str, /, *inputs: Operand, **attributes: Any) -> Value:
        """Makes a node with one output, and returns that."""
        return self._cursor.create(op, self._operands(op, inputs), attributes, 1).output()

    def __getitem__(self, op: str) -> Emitter:
        return functools.partial(self.emit, op)

    # Or else Python would iterate by asking for op[0], op[1] and so on.
    __iter__ = None

    def __getattr__(self, op: str) -> Emitter:
        if not op[:1].isupper():
            raise AttributeError(f"a {type(self).__name__} has no attribute {op!r}")
        return functools.partial(self.emit, op)

    def constant(self, value: ArrayLike, dtype: ElementTypeLike | None = None) -> Value:
        """A constant tensor. Python's floats have 32 bits by default, and its integers 64."""
        if dtype is not None or not hasattr(value, "__array__"):
            value = array_of_literal(value, None if dtype is None else ElementType.of(dtype))
        import numpy

        return self._cursor.constant(numpy.asarray(value))

    def clone(self, node: Node, values: MutableMapping[Value, Value] | None = None) -> Node:
        """Copies a node with its blocks. `values` gives other operands, and gets the outputs."""
        values = {} if values is None else values
        # A whole mapping for each node would take quadratic time.
        readers = [node]
        for block in node.blocks:
            for inner in (block.boundary, *block.walk()):
                readers += [inner, *(each.boundary for each in inner.blocks)]
        read = {v: values[v] for each in readers for v in each.inputs if v and v in values}
        copy = self._cursor.clone(node, tuple(read), tuple(read.values()))
        values.update(zip(node.outputs, copy.outputs, strict=True))
        return copy

    def _operands(self, op: str, inputs: tuple[Operand, ...]) -> tuple[Any, ...]:
        if all(type(each) is native.Value for each in inputs):
            return inputs
        values = [self.constant(x) if hasattr(x, "__array__") else x for x in inputs]  # type: ignore[arg-type]
        # Floats come first, since an integer can take their type and not they its.
        for index, literal in sorted(enumerate(values), key=lambda each: not has_float(each[1])):
            if literal is None or isinstance(literal, native.Value):
                continue
            if not isinstance(literal, int | float | list | tuple):
                raise TypeError(f"an operand cannot be a {type(literal).__name__}")
            values[index] = self.constant(literal, self._element_type_for(op, index, values))
        return tuple(values)

    def _element_type_for(self, op: str, index: int, values: list[Operand]) -> ElementType | None:
        opset = self.graph.opsets.get(op.rpartition("::")[0], 0)
        variable = type_variable(op, opset, index)
        peers = [
            value.dtype
            for place, value in enumerate(values)
            if isinstance(value, native.Value) and type_variable(op, opset, place) == variable
        ]
        if variable is None or not peers:
            # Such as Pow's exponent, which would round a double's result to 32 bits.
            is_wide = has_float(values[index]) and any(
                isinstance(value, native.Value) and value.dtype is ElementType.FLOAT64
                for value in values
            )
            return ElementType.FLOAT64 if is_wide and takes_float64(op, opset, index) else None
        if not any(peers):
            raise TypeError(f"the element type of input {index} of {op} is unknown: give an array")
        return next(filter(None, peers))


@dataclass(frozen=True)
class Verdict:
    """What `Match.decline` and `Match.in_place` give."""

    outcome: str | bool


class Match(Builder):
    """What a rule gets as `op`: a builder before the root. It ends when the rule returns."""

    __slots__ = ("_context", "_roots")

    def __init__(self, cursor: native.Cursor, context: PassContext, roots: tuple[Node, ...]):
        self._cursor = cursor
        self._context = context
        self._roots = roots

    @property
    def roots(self) -> tuple[Node, ...]:
        """The nodes that the pattern's outermost operators matched."""
        self._cursor.require_open()
        return self._roots

    @property
    def root(self) -> Node:
        """The first of those."""
        return self.roots[0]

    @property
    def context(self) -> PassContext:
        """The pass that applies the rule."""
        self._cursor.require_open()
        return self._context

    def contents(self, value: Value) -> list[Size] | None:
        """The elements of a small integer tensor, such as a computed shape, as far as known."""
        return self._cursor.contents(value)

    def decline(self, reason: str) -> Verdict:
        """To return in the place of None, with a reason that `explain` shows."""
        return Verdict(str(reason))

    def in_place(self) -> Verdict:
        """To return after making the edits by hand."""
        return Verdict(True)

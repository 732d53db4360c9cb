"""Describing what a rule matches. The matching itself is the rewriter's."""

from __future__ import annotations

import functools
import struct
from collections.abc import Callable, Iterator, Sequence
from types import EllipsisType
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

from ._loader import native

if TYPE_CHECKING:
    from ._native import Value

PatternLike: TypeAlias = "Pattern | float | Sequence[float] | EllipsisType"

# Matching recurses once for each part.
MAX_PARTS = 1000


class Pattern:
    """A value, and the nodes that compute it. Each method returns a narrower pattern."""

    __slots__ = ("_detail", "_kind", "_parts", "_size")

    def __init__(self, kind: str, *parts: Pattern, detail: Any = None) -> None:
        self._kind, self._parts, self._detail = kind, parts, detail
        self._size: int = 1 + sum(part._size for part in parts)
        if self._size > MAX_PARTS:
            raise ValueError(f"a pattern has at most {MAX_PARTS} parts")
        may_end_list = parts[-1:] if kind == "op" else ()
        if any(part._kind == "rest" for part in parts[: len(parts) - len(may_end_list)]):
            raise ValueError("`...` can only be an operator's last operand")

    def named(self, name: str) -> Pattern:
        """Also gives the value to the rule's parameter of that name."""
        return Pattern("named", self, detail=str(name))

    def constant(self) -> Pattern:
        """Only a constant."""
        return Pattern("constant", self)

    def one_use(self) -> Pattern:
        """Only if nothing else uses the value."""
        return Pattern("one_use", self)

    def where(self, guard: Callable[[Value], object]) -> Pattern:
        """Only if `guard` accepts the value. It may read the graph, and not edit it."""
        return Pattern("where", self, detail=lambda value: bool(guard(value)))

    def maybe(self) -> Pattern:
        """An operand that may be absent. Its variables are then None."""
        return Pattern("maybe", self)

    def output(self, index: int | None) -> Pattern:
        """That output of the operator, or any for None, and not the first."""
        if index is not None and index < 0:
            raise ValueError("an output's index cannot be negative in a pattern")
        return Pattern("any_output" if index is None else "output", self, detail=index)

    def with_attribute(self, name: str, value: Any, default: Any = None) -> Pattern:
        """Only if the attribute equals `value`; or binds it, if that is a variable.

        One that the node lacks counts as `default`, or for a `value` as the standard's default.
        `op.Concat(..., axis=0)` is short for this.
        """
        op = next((part._detail for part in walk_pattern(self) if part._kind == "op"), "")
        default = as_stored(op, default)
        if not isinstance(value, Pattern):
            return Pattern("equals", self, detail=(name, as_stored(op, value), default, op))
        if value._kind != "variable":
            raise TypeError(f"the attribute {name!r} takes a value or a bare variable")
        return Pattern("binds", self, detail=(name, value._detail, default, op))

    def used_by(self, user: Pattern) -> Pattern:
        """Only if a node that reads the value matches `user`. Each call asks for another node."""
        return Pattern("used_by", self, user)

    def only_used_by(self, user: Pattern) -> Pattern:
        """Only if every node that reads the value matches `user`."""
        return Pattern("only_used_by", self, user)

    def __or__(self, other: PatternLike) -> Pattern:
        return Pattern("any_of", self, pattern_of(other))


def as_stored(op: str, value: Any) -> Any:
    """A file of ONNX holds 0.1 with 32 bits."""
    if isinstance(value, list | tuple):
        return [as_stored(op, each) for each in value]
    if isinstance(value, float) and not op.startswith(("aten::", "prim::")):
        return struct.unpack("f", struct.pack("f", value))[0]
    return value


def walk_pattern(pattern: Pattern) -> Iterator[Pattern]:
    pending = [pattern]
    while pending:
        yield (part := pending.pop())
        pending += reversed(part._parts)


def has_operator_at_root(pattern: Pattern) -> bool:
    roots = pattern._parts if pattern._kind in ("any_of", "all_of") else pattern._parts[:1]
    return pattern._kind == "op" or (bool(roots) and all(map(has_operator_at_root, roots)))


def variables_of(pattern: Pattern) -> dict[str, bool]:
    """For each, whether it stands for an attribute."""
    found: dict[str, bool] = {}
    for part in walk_pattern(pattern):
        if part._kind in ("variable", "named", "binds"):
            is_attribute = part._kind == "binds"
            name = part._detail[1] if is_attribute else part._detail
            if found.setdefault(name, is_attribute) != is_attribute:
                raise TypeError(f"the variable {name!r} stands for a value and for an attribute")
    return found


def pattern_of(what: object) -> Pattern:
    if isinstance(what, Pattern):
        return what
    if what is ...:
        return Pattern("rest")
    numbers, shape = ([*what], [len(what)]) if isinstance(what, list | tuple) else ([what], [])
    if not all(isinstance(number, int | float) for number in numbers):
        raise TypeError(f"expected a pattern, a number, a list of numbers or `...`, not {what!r}")
    if any(isinstance(number, int) and not -(2**63) <= number < 2**63 for number in numbers):
        raise ValueError(f"an integer in a pattern has 64 bits and a sign, unlike {what!r}")
    return Pattern("literal", detail=(shape, [number * 1 for number in numbers]))


class PatternMaker(Protocol):
    def __call__(self, *operands: PatternLike, **attributes: Any) -> Pattern: ...


def operator_pattern(op: str, /, *operands: PatternLike, **attributes: Any) -> Pattern:
    pattern = Pattern("op", *map(pattern_of, operands), detail=op)
    for name, value in attributes.items():
        pattern = pattern.with_attribute(name, value)
    return pattern


class PatternBuilder:
    """What a pattern's function gets as `op`: `op.Neg(x)`, or `op["aten::neg"](x)`.

    An operator matches a node with exactly these operands, in either order if it is commutative,
    and with any other attributes than those named. A last `...` stands for any further operands.
    A number stands for a constant of rank 0, and a list for one of rank 1. `a | b` is either.
    """

    __iter__ = None

    def __getitem__(self, op: str) -> PatternMaker:
        return functools.partial(operator_pattern, str(op))

    def __getattr__(self, op: str) -> PatternMaker:
        if not op[:1].isupper():
            raise AttributeError(f"a PatternBuilder has no attribute {op!r}")
        if not native.is_in_standard(op):
            raise AttributeError(f"ONNX has no operator {op!r}; for another's, write op[{op!r}]")
        return self[op]

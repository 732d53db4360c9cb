"""The small values that describe parts of a graph."""

from __future__ import annotations

import enum
from collections.abc import Iterator, MutableMapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from ._loader import native
from ._types import Type

MISSING = object()


@dataclass(frozen=True)
class Attribute:
    """Any attribute, by its spelling in `.tir`.

    It stands for those that Python has no value for, such as `$alpha`, which refers to a function's
    parameter, and `floats[]`.
    """

    text: str


class Attributes(MutableMapping[str, Any]):
    """A live view of attributes or annotations. Setting or deleting an entry is an edit.

    A value is a bool, int, float, str, array, Type, list, dict, None or Attribute. A list or dict
    is a copy: set it again after changing it.
    """

    __slots__ = ("_table",)

    def __init__(self, table: native.Table) -> None:
        self._table = table

    def __getitem__(self, name: str) -> Any:
        value = self._table.get(name, MISSING)
        if value is MISSING:
            raise KeyError(name)
        return value

    def get(self, name: str, default: Any = None, /) -> Any:
        return self._table.get(name, default)

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and self._table.has(name)

    def __setitem__(self, name: str, value: Any) -> None:
        self._table.set(name, value)

    def __delitem__(self, name: str) -> None:
        if name not in self:
            raise KeyError(name)
        self._table.remove(name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._table.names())

    def __len__(self) -> int:
        return len(self._table.names())

    def __repr__(self) -> str:
        return repr(dict(self))


class Trait(enum.Flag):
    """What kind of computation an operator is. A finer trait includes the one that it refines."""

    NONE = 0
    KEEPS_POSITIONS = 1
    """Each element of its output is one function of its data inputs' elements there."""
    ELEMENTWISE = 3
    """The same, for any shapes that broadcast."""
    MOVES_DATA = 4
    """Each element of an output is a copy of one of a data input, whatever their values."""
    RESHAPES = 12
    """Its output has all elements of its data input, in their order."""
    REDUCTION = 16
    """Its output is its data input with some axes removed, or cut to size 1."""
    REDUCES_NAMED_AXES = 48
    """The same, steered by `axes` and `keepdims`."""


class Use(NamedTuple):
    """One operand slot: `user.inputs[index]`."""

    user: native.Node
    index: int  # type: ignore[assignment]


class Port(NamedTuple):
    """An input or output of a graph. Change one with `_replace`."""

    name: str
    type: Type = Type()
    """As declared; untyped if it was not."""
    default: Any = None
    """What an input is when the caller leaves it out."""


class Lane(NamedTuple):
    """The slots that one value takes on its way through a node's blocks; None where it has none."""

    kind: Literal["carried", "passed", "yielded"]
    input: int | None
    argument: int | None
    result: int | None
    output: int | None

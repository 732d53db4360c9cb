"""Lowerings of PyTorch's operators. python/src/lowerings.cc reads their specs."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any

from ._builder import Builder
from ._definitions import Function, line_of
from ._diagnostics import Refusal
from ._loader import native
from ._rules import parameters_after_op


def spellings_of(operator: Any) -> list[str]:
    """As C++ takes them: names, or one signature each."""
    if isinstance(operator, str):
        return [operator]
    operator = getattr(operator, "_opoverload", operator)  # from torch.library.custom_op
    if hasattr(operator, "overloads"):
        return [str(getattr(operator, name)._schema) for name in operator.overloads()]
    if hasattr(operator, "_schema"):
        return [str(operator._schema)]
    raise TypeError(f"a lowering is for a name, a signature or one of torch.ops, not {operator!r}")


def results_of(result: object) -> tuple[object, ...] | list[object]:
    """A list stays one, since it may be the only result."""
    if isinstance(result, native.Value):
        return (result,)
    if isinstance(result, native.Node):
        return list(result.outputs)
    if isinstance(result, list | tuple):
        return list(result)
    raise TypeError(f"a lowering returns a Value or several, not {result!r}")


class Lowering:
    """How operators of PyTorch become ONNX. See `lowering`."""

    def __init__(
        self,
        operator: object,
        function: Function,
        *,
        opsets: Mapping[str, int] | None = None,
        random: bool = False,
    ) -> None:
        def lower(cursor: native.Cursor, *arguments: object) -> object:
            try:
                return results_of(function(Builder(cursor), *arguments))
            except Refusal as refusal:
                return str(refusal)

        self.function = function
        self._spec = SimpleNamespace(
            operators=spellings_of(operator),
            where=line_of(function),
            parameters=parameters_after_op(function),
            lower=lower,
            opsets=[(str(domain), int(version)) for domain, version in (opsets or {}).items()],
            random=bool(random),
        )


def lowering(
    operator: object, /, *, opsets: Mapping[str, int] | None = None, random: bool = False
) -> Callable[[Function], Lowering]:
    """Makes a plugin of a function that builds an operator of PyTorch out of ONNX's.

        @tenon.lowering("acme::soft_cap(Tensor x, float cap=30.) -> Tensor")
        def soft_cap(op, x, cap):
            return op.Mul(op.Tanh(op.Div(x, cap)), cap)

    The function takes a Builder, and the arguments that it names. The first may have any name.
    Tensors, and numbers that are known only at run time, are Values. A dtype is an ElementType,
    and the rest are Python's own. It returns a Value or several, or raises Refusal.

    Args:
        operator: One of `torch.ops` or a `torch.library.custom_op`, a signature, or names such as
            "aten::gelu" and "aten::add.Scalar". Tenon's own lowering for it is replaced.
        opsets: The version of each other domain whose operators the function builds.
        random: Two calls may give different results.
    """
    return functools.partial(Lowering, operator, opsets=opsets, random=random)

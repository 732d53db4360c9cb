"""Makes a size, which is a tensor while it is traced, compute as a Python number does.

A float such as `n * 0.29` has the default type, as which it meets other tensors. The recorder also
keeps it as a double, for further arithmetic and for what Python reads.
"""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import torch

from .reads import Recorder, active_recorder, paused
from .source import call_from, callers

ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow")
COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
# What a tensor lacks. All but divmod read the number.
NUMBER_METHODS: dict[str, Callable[..., Any]] = {
    "__divmod__": lambda a, b: (a // b, a % b),
    "__rdivmod__": lambda b, a: (a // b, a % b),
    "__round__": lambda x, *digits: round(x.item(), *digits),
    "__trunc__": lambda x: math.trunc(x.item()),
    "bit_length": lambda x: x.item().bit_length(),
    "is_integer": lambda x: float(x).is_integer(),
}


def is_number(x: object) -> bool:
    """Whether it is a tensor only because the module is traced."""
    recorder = active_recorder()
    return recorder is not None and isinstance(x, torch.Tensor) and recorder.is_number(x)


def exact(x: Any) -> Any:
    recorder = active_recorder()
    return recorder.exact(x) if recorder and isinstance(x, torch.Tensor) else x


def as_double(x: torch.Tensor | float) -> torch.Tensor:
    if isinstance(x, torch.Tensor):
        return x if x.dtype is torch.float64 else x.double()
    with paused():
        return torch.tensor(x, dtype=torch.float64)


def is_float(x: torch.Tensor | float) -> bool:
    return x.is_floating_point() if isinstance(x, torch.Tensor) else isinstance(x, float)


class Operator:
    """Stands for a method such as `__rmul__`. Most tensors get the plain one, and so their line."""

    def __init__(self, name: str, is_reflected: bool = False) -> None:
        self._name, self._order = name, -1 if is_reflected else 1
        self.method = f"__{'r' * is_reflected}{name}__"
        self._plain = getattr(torch.Tensor, self.method)
        self._forward = getattr(torch.Tensor, f"__{name}__")

    def __get__(self, x: Any, owner: type | None = None) -> Any:
        recorder = active_recorder() if type(x) in (torch.Tensor, torch.nn.Parameter) else None
        if recorder and (not x.dim() or x.dtype is torch.float64):
            return functools.partial(self._apply, recorder, x)
        return self._plain.__get__(x, owner)

    def _apply(self, recorder: Recorder, *operands: Any) -> Any:
        at_line = functools.partial(call_from, next(callers()), kwargs={})
        traced = [*map(is_number, operands)]
        if not any(traced):
            return at_line(self._plain, operands)
        if all(is_number(each) or isinstance(each, int | float) for each in operands):
            return self._among_numbers(recorder, [*map(exact, operands)], at_line)
        if self._name in COMPARISONS or not isinstance(operands[-1], torch.Tensor):
            return at_line(self._plain, operands)
        # A number has less say in the result's type than a tensor of rank 0.
        number, tensor = operands if traced[0] else operands[::-1]
        if tensor.dtype is torch.float64:
            return at_line(self._plain, [*map(exact, operands)])
        result = at_line(self._plain, operands)
        with paused():
            dtype = torch.result_type(tensor, 1.0 if self._name == "truediv" else number.item())
        return result if result.dtype is dtype else result.to(dtype)

    def _among_numbers(self, recorder: Recorder, operands: list[Any], at_line: Any) -> Any:
        if self._name not in COMPARISONS:
            operands = [x.long() if getattr(x, "dtype", 0) is torch.bool else x for x in operands]
        if (
            any(map(is_float, operands))
            or self._name == "truediv"
            or (self._name == "pow" and operands[:: self._order][1] < 0)
        ):
            result = at_line(self._forward, [*map(as_double, operands[:: self._order])])
        else:
            result = at_line(self._plain, operands)
        rounded = result.to(torch.get_default_dtype()) if is_float(result) else result
        recorder.note_number(rounded, result)
        return rounded


def never_in_place(name: str) -> property:
    """`n += 1` must not change another name for the size `n`.

    It is a property so that the operator's line in the trace stays the caller's.
    """
    plain = getattr(torch.Tensor, f"__i{name}__")
    return property(lambda x: getattr(x, f"__{name}__") if is_number(x) else plain.__get__(x))


def of_numbers_only(name: str, method: Callable[..., Any]) -> property:
    def bound(x: torch.Tensor) -> Any:
        if not is_number(x):
            raise AttributeError(f"{type(x).__name__!r} object has no attribute {name!r}")
        return functools.partial(method, x)

    return property(bound)


def number_methods() -> Iterator[tuple[str, Any]]:
    """To be set on Tensor."""
    operators = [Operator(name) for name in (*ARITHMETIC, *COMPARISONS, "neg", "abs")]
    for each in operators + [Operator(name, is_reflected=True) for name in ARITHMETIC]:
        yield each.method, each
    for name in (*ARITHMETIC, "lshift", "rshift", "and", "or", "xor"):
        yield f"__i{name}__", never_in_place(name)
    for name, method in NUMBER_METHODS.items():
        yield name, of_numbers_only(name, method)
    # A size must find its entry in a dict or a set.
    yield "__hash__", lambda x: hash(x.item()) if is_number(x) else id(x)

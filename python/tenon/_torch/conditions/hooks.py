"""Wraps the methods by which Python gets at a tensor. Outside a recorded trace they do as ever."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import torch
import torch.utils.dlpack
from torch.jit._builtins import _get_builtin_table
from torch.utils._device import _device_constructors

from ..nesting import map_leaves
from ..script_types import Value
from .interpolation import float_outside_interpolate
from .layouts import is_contiguous, read_layout
from .numbers import exact, is_number, number_methods
from .reads import Recorder, active_recorder, paused, traced_value
from .source import call_from, callers

Hook: TypeAlias = Callable[[Recorder, torch.Tensor, Any], Any]
"""Takes what the plain method gave, and returns what Python is to get."""

LOCK = threading.RLock()
ABSENT = object()


def decision(recorder: Recorder, x: torch.Tensor, result: Any) -> Any:
    return recorder.decide(x, result)


def contents(recorder: Recorder, x: torch.Tensor, result: Any) -> Any:
    if isinstance(result, bool):
        return recorder.decide(x, result)
    recorder.read(x)
    return result


def whole_number(recorder: Recorder, x: torch.Tensor, result: Any) -> Any:
    recorder.read(x, torch.int64)
    return result


def index(recorder: Recorder, x: torch.Tensor, result: Any) -> Any:
    # PyTorch shuts the dispatch mode out while it makes a constant of a list.
    fills_a_constant = torch._C._dispatch_tls_is_dispatch_key_excluded(torch._C.DispatchKey.Python)
    recorder.read(x, may_be_argument=not fills_a_constant)
    return result


def memory(recorder: Recorder, x: torch.Tensor, result: Any) -> Any:
    recorder.lend(x)
    return result


def text(recorder: Recorder, x: torch.Tensor, result: Any) -> Any:
    recorder.read(x)
    return repr(x.item()) if recorder.is_number(x) else result


METHODS: dict[Hook, str] = {
    decision: "__bool__ is_nonzero",
    contents: "item tolist __float__ __complex__",
    whole_number: "__int__",
    index: "__index__",
    memory: "numpy __dlpack__ data_ptr untyped_storage apply_",
    read_layout: "stride storage_offset",
    text: "__repr__",
}


def observed(plain: Callable[..., Any], hook: Hook) -> Callable[..., Any]:
    @functools.wraps(plain)
    def method(x: Any, *args: Any, **kwargs: Any) -> Any:
        if (recorder := active_recorder()) is None:
            return plain(x, *args, **kwargs)
        x = recorder.exact(x)
        with paused():
            result = plain(x, *args, **kwargs)
        return hook(recorder, x, result)

    return method


def replaced(plain: Callable[..., Any], traced: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(plain)
    def method(*args: Any, **kwargs: Any) -> Any:
        return (traced if active_recorder() else plain)(*args, **kwargs)

    return method


def with_arguments(plain: Callable[..., Any], convert: Callable[[Any], Any]) -> Callable[..., Any]:
    def traced(*args: Any, **kwargs: Any) -> Any:
        kwargs = {name: convert(each) for name, each in kwargs.items()}
        return call_from(next(callers()), plain, [*map(convert, args)], kwargs)

    return replaced(plain, traced)


def plain_floats(argument: Any) -> Any:
    """PyTorch takes no tensors for scale factors."""
    is_scales = isinstance(argument, list | tuple) and any(
        is_number(each) and each.is_floating_point() for each in argument
    )
    return [*map(float, argument)] if is_scales else argument


def plain_truth(argument: Any) -> Any:
    return bool(argument) if is_number(argument) else argument


def alias_of(tensor: torch.Tensor, value: Value | None) -> torch.Tensor:
    if value is None:
        return tensor
    with paused():
        alias = tensor.detach()
    torch._C._set_value_trace(alias, value)
    return alias


def aliases(argument: Any) -> Any:
    """The tracer takes an argument that a call hands back for its result, at all sizes."""
    return map_leaves(
        argument, lambda x: alias_of(x, traced_value(x)) if isinstance(x, torch.Tensor) else x
    )


def with_distinct_results(plain: Callable[..., Any]) -> Callable[..., Any]:
    """The same goes for one tensor that is returned twice."""

    def traced(*args: Any, **kwargs: Any) -> Any:
        results = with_arguments(plain, aliases)(*args, **kwargs)
        if type(results) not in (list, tuple) or len({*map(id, results)}) == len(results):
            return results
        last = traced_value(results[-1]) if isinstance(results[-1], torch.Tensor) else None
        if last is None or last.node().outputsSize() != len(results):
            return results
        pairs = zip(results, last.node().outputs(), strict=True)
        return type(results)(alias_of(x, v) if isinstance(x, torch.Tensor) else x for x, v in pairs)

    return replaced(plain, traced)


def traced_data() -> property:
    """`x.data` would escape the trace and become a constant."""
    plain: Any = torch.Tensor.data

    def assign(x: torch.Tensor, new: torch.Tensor) -> None:
        plain.__set__(x, new)
        if active_recorder() and (value := traced_value(new)) is not None:
            torch._C._set_value_trace(x, value)

    return property(lambda x: x.detach() if active_recorder() else plain.__get__(x), assign)


def traced_is_contiguous(plain: Callable[..., bool]) -> Callable[..., bool]:
    @functools.wraps(plain)
    def method(self: torch.Tensor, *form: Any, **options: Any) -> bool:
        answer, recorder = plain(self, *form, **options), active_recorder()
        return is_contiguous(recorder, self, answer, *form, **options) if recorder else answer

    return method


def is_same_size(input: torch.Tensor, other: torch.Tensor) -> bool:
    return input.dim() == other.dim() and bool(input.shape == other.shape)


def equal(input: torch.Tensor, other: torch.Tensor) -> bool:
    return is_same_size(input, other) and bool((input == other).all())


def allclose(
    input: torch.Tensor,
    other: torch.Tensor,
    rtol: float = 1e-5,
    atol: float = 1e-8,
    equal_nan: bool = False,
) -> bool:
    is_close = other.isfinite() & ((input - other).abs() <= atol + rtol * other.abs())
    if equal_nan:
        is_close = is_close | (input.isnan() & other.isnan())
    return bool((is_close | (input == other)).all())


def raw_operators(names: str) -> Iterator[Any]:
    """Those of `torch.ops.aten` that this PyTorch has, and their overloads."""
    for name in names.split():
        if packet := getattr(torch.ops.aten, name, None):
            yield packet
            yield from (getattr(packet, overload) for overload in packet.overloads())


def replacements() -> Iterator[tuple[Any, str, Any]]:
    tensor: Any = torch.Tensor
    for hook, names in METHODS.items():
        for name in names.split():
            yield tensor, name, observed(getattr(tensor, name), hook)
    for owner in (torch, torch.utils.dlpack):
        yield owner, "to_dlpack", observed(owner.to_dlpack, memory)
    for owner in (torch, tensor):
        # Spelled out, these need only their answer checked, and not each element.
        for traced in (is_same_size, equal, allclose):
            yield owner, traced.__name__, replaced(getattr(owner, traced.__name__), traced)
    yield tensor, "float", replaced(tensor.float, float_outside_interpolate(tensor.float))
    yield torch, "numel", replaced(torch.numel, lambda input: input.numel())
    yield tensor, "nbytes", property(lambda x: x.numel() * x.element_size())
    yield tensor, "data", traced_data()
    yield tensor, "is_contiguous", traced_is_contiguous(tensor.is_contiguous)
    for operator in raw_operators("is_contiguous sym_is_contiguous"):
        yield operator, "_op", traced_is_contiguous(operator._op)
    for operator in raw_operators("is_strides_like_format is_non_overlapping_and_dense"):
        yield operator, "_op", observed(operator._op, read_layout)
    for name, method in number_methods():
        yield tensor, name, method
    yield torch, "arange", with_arguments(torch.arange, exact)
    yield torch, "_check_with", with_arguments(torch._check_with, plain_truth)
    for name, function in vars(torch._C._nn).items():
        if "upsample" in name:
            yield torch._C._nn, name, with_arguments(function, plain_floats)
    yield torch, "broadcast_tensors", with_distinct_results(torch.broadcast_tensors)
    for script in (torch.jit.ScriptFunction, torch.ScriptMethod):
        yield script, "__call__", with_distinct_results(script.__call__)


@contextlib.contextmanager
def hooked() -> Iterator[None]:
    with LOCK, contextlib.ExitStack() as undo:
        if "data" not in vars(torch.Tensor):  # or else a conversion around this one has seen to it
            # PyTorch fills these tables once, and must not find our wrappers then.
            operators = _get_builtin_table()
            _device_constructors()
            for owner, name, new in list(replacements()):
                if (old := vars(owner).get(name, ABSENT)) is ABSENT:
                    undo.callback(delattr, owner, name)
                else:
                    undo.callback(setattr, owner, name, old)
                setattr(owner, name, new)
                if id(old) in operators:  # a function may be scripted during the trace
                    operators[id(new)] = operators[id(old)]
                    undo.callback(operators.pop, id(new))
        yield

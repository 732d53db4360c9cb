"""Pauses PyTorch's tracer, and asks what it knows of a tensor."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch


@contextlib.contextmanager
def tracer_set_to(state: Any) -> Iterator[None]:
    """None pauses it."""
    before = torch._C._get_tracing_state()
    torch._C._set_tracing_state(state)
    try:
        yield
    finally:
        torch._C._set_tracing_state(before)


def trace_as(tensor: torch.Tensor, source: torch.Tensor) -> None:
    """From now on the trace takes `tensor` for `source`."""
    torch._C._set_value_trace(tensor, torch._C._get_value_trace(source))


def is_computed(tensor: torch.Tensor) -> bool:
    """Whether the trace has it as an input or a result, and not as a weight or a constant."""
    if isinstance(tensor, torch.nn.Parameter):
        return False
    kind = torch._C._get_value_trace(tensor).node().kind()
    return kind not in ("prim::Constant", "prim::TracedAttr")

"""Makes torch.export keep the formulas of sizes right for 0 and 1, which it otherwise rules out."""

import contextlib
import sys
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch
from torch._subclasses import fake_impls
from torch.fx.experimental import _config, symbolic_shapes
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.utils._sympy.symbol import make_symbol

SLICE = torch.ops.aten.slice.Tensor


def symbol_from_zero(*args: Any, positive: bool | None = None, **kwargs: Any) -> Any:
    """SymPy itself would answer `size > 0` of a positive symbol."""
    return make_symbol(*args, **kwargs, **{"nonnegative" if positive else "positive": positive})


def position_in(size: Any, index: Any) -> Any:
    """Where a slice starts or ends. None if data decide the sign of the index."""
    if statically_known_true(index == sys.maxsize):
        return size
    if not symbolic_shapes.has_hint(index):
        return None
    if index < 0:
        return torch.sym_max(index + size, 0)
    return index if statically_known_true(index <= size) else torch.sym_min(index, size)


def sliced(
    mode: Any, op: Any, x: Any, dim: int = 0, start: Any = None, end: Any = None, step: Any = 1
) -> Any:
    """PyTorch would take the length of `x[:2]` to depend on data, and then refuse to compare it."""
    if not -x.dim() <= dim < x.dim() or not statically_known_true(step > 0):
        return fake_impls.slice_forward(mode, op, x, dim, start, end, step)
    sizes, strides = list(x.shape), list(x.stride())
    first = 0 if start is None else position_in(sizes[dim], start)
    last = sizes[dim] if end is None else position_in(sizes[dim], end)
    if first is None or last is None:
        return fake_impls.slice_forward(mode, op, x, dim, start, end, step)
    offset = x.storage_offset() + first * strides[dim]
    length = (
        last - first if statically_known_true(last >= first) else torch.sym_max(last - first, 0)
    )
    sizes[dim], strides[dim] = (length + step - 1) // step, strides[dim] * step
    return x.as_strided(sizes, strides, offset)


@contextlib.contextmanager
def admitting_small_sizes() -> Iterator[None]:
    with (
        _config.patch(backed_size_oblivious=True),
        mock.patch.object(symbolic_shapes, "make_symbol", symbol_from_zero),
        mock.patch.dict(fake_impls.op_implementations_dict, {SLICE: sliced}),
    ):
        yield

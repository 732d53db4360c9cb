"""Inputs on which to compare two traces, so that they do not agree by luck."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import torch

# An example of ones or of small numbers could hide a difference, so others are drawn too.
SCALES = (1.0, 1000.0)
# Each costs two runs of both traces.
MOST_THRESHOLDS = 4
# A larger constant stands for infinity, as in a mask or at the end of a slice.
LARGEST_THRESHOLD = 1e8
# By how much another axis grows: at least, and at most to pass the end of a slice.
LEAST_GROWTH, MOST_GROWTH = 16, 4096


def drawn_like(tensor: torch.Tensor, scale: float, generator: torch.Generator) -> torch.Tensor:
    if tensor.is_floating_point():
        drawn = torch.randn(tensor.shape, generator=generator) * scale
    else:  # indices must stay in range
        top = max(int(tensor.max()), 1) if tensor.numel() else 1
        drawn = torch.randint(min(top, 2**31) + 1, tensor.shape, generator=generator)
    return drawn.to(tensor)


def sprinkled(tensor: torch.Tensor, value: float) -> torch.Tensor:
    """With `value` for every other element, if the type has it."""
    if tensor.dtype is torch.bool or (math.isnan(value) and not tensor.is_floating_point()):
        return tensor
    is_even = torch.arange(tensor.numel(), device=tensor.device).view(tensor.shape) % 2 == 0
    return torch.where(is_even, torch.tensor(value, dtype=torch.float64).to(tensor), tensor)


def constants_of(graph: Any) -> Counter[tuple[str, float]]:
    """The numbers that operators take, with the operator."""
    found: Counter[tuple[str, float]] = Counter()
    for node in graph.findAllNodes("prim::Constant"):
        kind = node.output().type().kind()
        value = node.output().toIValue() if kind in ("IntType", "FloatType", "TensorType") else None
        if isinstance(value, torch.Tensor):
            value = None if value.dim() or value.is_meta else value.item()
        if isinstance(value, int | float) and abs(value) < LARGEST_THRESHOLD:
            users = (use.user.kind() for use in node.output().uses())
            found.update((user, value) for user in users if user.startswith("aten::"))
    return found


class Differences:
    """The numbers that only one of two graphs has. That is where their results may part."""

    def __init__(self, first: Any, other: Any) -> None:
        a, b = constants_of(first), constants_of(other)
        self._constants = [*(a - b), *(b - a)]

    def growth(self) -> int:
        ends = [abs(n) for kind, n in self._constants if kind in ("aten::slice", "aten::narrow")]
        return int(max([LEAST_GROWTH, *(n for n in ends if n <= MOST_GROWTH)]))

    def samples(self, inputs: Sequence[torch.Tensor]) -> Iterator[list[torch.Tensor]]:
        generator = torch.Generator().manual_seed(0)
        for scale in SCALES:
            yield [drawn_like(each, scale, generator) for each in inputs]
        numbers = sorted({n for _, n in self._constants} - {0, 1, -1}, key=lambda n: (-abs(n), n))
        beyond = (n * factor for n in numbers[:MOST_THRESHOLDS] for factor in (1, 2))
        for value in (0, -1, math.nan, *beyond):
            yield [sprinkled(each, value) for each in inputs]

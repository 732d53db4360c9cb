"""Decisions such as `length > 1`, whose other side is a single size that can be tried out."""

import itertools
import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import TypeAlias

import torch

from ..isolation import shielding_constants
from . import formula as f
from .formula import Formula
from .samples import LEAST_GROWTH, Differences
from .traces import Condition, Trace

Sizes: TypeAlias = Mapping[str, int]
Trial: TypeAlias = Callable[[Sizes, Mapping[str, Formula]], bool | None]

# How much larger than its result the terms of a sum are taken to be, at most.
SPREAD = 1000


def edges_of(truth: Formula, outcome: bool) -> list[Sizes] | None:
    """If the outcome is another only where a size is 0, or one size has one value: those cases."""
    names = sorted(truth.symbols())
    positive = {name: f.symbol(name, (1, math.inf)) for name in names}
    expected = f.formula(outcome)
    zeros: list[Sizes] = [{n: 0} for n in names if truth.given({n: f.formula(0)}) != expected]
    if truth.given(positive) == expected:
        return zeros
    for name in names:
        for size in sorted({1, *(abs(part.offset) for part in truth.parts())} - {0}):
            around = [(1, size - 1)] * (size > 1) + [(size + 1, math.inf)]
            if all(truth.given({**positive, name: f.symbol(name, r)}) == expected for r in around):
                there = truth.given({name: f.formula(size)})
                if there.given(positive).is_number:
                    return [{name: size}, *zeros]
                # As for `numel == 1`, other sizes must be on an edge too.
                rest = edges_of(there, outcome)
                return rest and [*({name: size, **each} for each in rest), *zeros]
    return None


def are_close(a: torch.Tensor, b: torch.Tensor) -> bool:
    """But for the rounding in which two kernels for one formula differ."""
    if (a.shape, a.dtype) != (b.shape, b.dtype):
        return False
    if not a.is_floating_point() or not a.numel():
        return bool(torch.equal(a, b))
    # A huge element that both have, such as a mask's, must not hide the others.
    tolerance = min(rounding_tolerance(b), SPREAD * rounding_tolerance(b.masked_fill(a == b, 0)))
    return bool(torch.allclose(a.double(), b.double(), 0, tolerance, equal_nan=True))


def rounding_tolerance(tensor: torch.Tensor) -> float:
    """The last quarter of the digits of its largest element."""
    largest = tensor.double().nan_to_num(0, 0, 0).abs().max()
    return float(largest) * float(torch.finfo(tensor.dtype).eps ** 0.75)


class Edges:
    """`axes` names the dynamic axes of each input. `isolation` guards the module during a run."""

    def __init__(
        self,
        example: Sequence[torch.Tensor],
        axes: Sequence[Mapping[int, str]],
        isolation: Callable[[], AbstractContextManager[None]],
    ) -> None:
        self.example, self._axes, self._isolation = example, axes, isolation
        self._sizes = {
            name: tensor.size(axis)
            for tensor, names in zip(example, axes, strict=True)
            for axis, name in names.items()
        }
        self._cleared: list[Sizes] = [{}]

    def cover(self, decision: Condition, trial: Trial) -> bool:
        """Whether the results agree wherever the decision goes the other way."""
        truth = decision.key
        if not isinstance(truth, Formula) or not truth.symbols() <= self._sizes.keys():
            return False
        cleared = []
        for edge in edges_of(truth, bool(decision.outcome)) or ():
            # It may coincide with an edge of another decision.
            for other in self._cleared:
                both = {**other, **edge}
                verdict = True if both in self._cleared else self._try(both, trial)
                if verdict is False or (verdict is None and 0 not in both.values()):
                    return False
                cleared += [both] if verdict else []
        # Many a module takes no empty input. That alone does not clear a decision.
        if not cleared:
            return False
        self._cleared += [each for each in cleared if each not in self._cleared]
        return True

    def _try(self, edge: Sizes, trial: Trial) -> bool | None:
        formulas = {name: f.formula(size) for name, size in edge.items()}
        verdicts = (trial(sizes, formulas) for sizes in self._ways_to(edge))
        return next((verdict for verdict in verdicts if verdict is not None), None)

    def _ways_to(self, edge: Sizes) -> Iterator[Sizes]:
        """Other sizes may have to follow: equal ones, or a sum such as a mask's length."""
        yield edge
        old = self._sizes
        twins = {n: size for name, size in edge.items() for n in old if old[n] == old[name]}
        if twins.keys() != edge.keys():
            yield {**twins, **edge}
        before = sum(old[name] for name in edge)
        for name in old:
            if name not in twins and old[name] > before:
                yield {**twins, **edge, name: old[name] - before + sum(edge.values())}

    def resized(self, sizes: Sizes) -> list[torch.Tensor]:
        """Made of the example's own elements, so that indices stay in range."""
        inputs = []
        for original, names in zip(self.example, self._axes, strict=True):
            tensor = original
            for axis in (axis for axis, name in names.items() if name in sizes):
                old, new = tensor.size(axis), sizes[names[axis]]
                if old:
                    tensor = tensor.index_select(
                        axis, torch.arange(new, device=tensor.device) % old
                    )
                else:
                    tensor = tensor.new_zeros(*tensor.shape[:axis], new, *tensor.shape[axis + 1 :])
            inputs.append(tensor)
        return inputs

    def grown(self, sizes: Sizes, growth: int, held: Collection[str] = ()) -> Sizes:
        return {n: s + growth * (n not in held) for n, s in {**self._sizes, **sizes}.items()}

    def give_the_same(
        self, first: Trace, other: Trace, sizes: Sizes, edge: Collection[str]
    ) -> bool:
        """At these sizes, and with the axes longer that are not on the edge."""
        inputs = self.resized(sizes)
        if first.output_names != other.output_names or not self._agree(first, other, inputs):
            return False
        differences = Differences(first.script.inlined_graph, other.script.inlined_graph)
        free = {name: size for name, size in self._sizes.items() if name not in edge}
        larger = [self.grown(sizes, LEAST_GROWTH, edge)] if free else []
        for size in set(free.values()):
            held = {*edge, *(name for name in free if free[name] != size)}
            if (each := self.grown(sizes, differences.growth(), held)) not in larger:
                larger.append(each)
        samples = itertools.chain(
            differences.samples(inputs),
            (next(differences.samples(self.resized(each))) for each in larger),
        )
        return all(self._agree(first, other, each) is not False for each in samples)

    def _agree(self, first: Trace, other: Trace, inputs: list[torch.Tensor]) -> bool | None:
        """None if the other one does not take these inputs."""
        if (expected := self.run(other, inputs)) is None:
            return None
        actual = self.run(first, inputs)
        return actual is not None and all(map(are_close, actual, expected))

    def run(self, trace: Trace, inputs: list[torch.Tensor]) -> list[torch.Tensor] | None:
        try:
            with (
                self._isolation(),
                shielding_constants(trace.script.inlined_graph),
                torch.jit.optimized_execution(False),
            ):
                results = trace.script(*(each.clone() for each in inputs))
                return [each.clone() for each in results[: len(trace.results)]]
        except (RuntimeError, IndexError, torch.jit.Error):
            return None

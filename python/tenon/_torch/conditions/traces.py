"""A trace, and those of its reads that the shapes do not prove: its conditions."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import torch

from ..script_types import Value
from . import formula as f
from .formula import Formula
from .reads import Read
from .shown import shown_reads
from .source import Site, only_makes_a_message, tensors_sized_by, traced_line
from .steps import Node, Numbering, Steps

Question: TypeAlias = tuple[Node, Value, int]
Oracle: TypeAlias = Callable[["Trace", Sequence[Question]], Mapping[int, str]]
"""Gives the sizes that follow for each value where the node reads it, by the question's number."""


@dataclass
class Trace:
    script: Any
    graph: Any
    """A copy of the script's inlined graph."""
    reads: list[Read] = field(default_factory=list)
    output_names: list[str] | None = None
    """None for a script that the user made."""
    has_raised: bool = False

    @property
    def results(self) -> list[Value]:
        """Of a trace of our own."""
        return list(self.graph.return_node().input().node().inputs()) if self.output_names else []


@dataclass(eq=False)
class Condition:
    """A read that the shapes do not prove."""

    read: Read
    key: Formula | int
    """What was read: a formula of sizes, or else the number of a value that depends on data."""
    outcome: bool | None = None
    """For a decision on sizes, whether the formula was true in this trace."""
    is_negated: bool = False
    """Whether Python saw the opposite of the formula."""
    is_exact: bool = True
    about: Node | None = None
    """The node that shows it."""

    @property
    def identity(self) -> object:
        """Equal for two that say the same of the example."""
        return self.key, self.outcome, self.read.result.dtype


class Analyst:
    """Serves all traces of one module, so that their conditions and results compare."""

    def __init__(self, oracle: Oracle) -> None:
        self._oracle = oracle
        self._steps = Steps()
        self.knows_sizes = True
        """False once the conversion has failed to give any, as it will fail in the end."""

    def study(self, trace: Trace) -> tuple[list[Condition], object]:
        """The conditions in order, and what is equal for traces that compute the same."""
        shown = {read: node for node, read in shown_reads(trace.graph)}
        if not shown and not trace.reads:
            return [], None
        steps = self._steps
        numbering = Numbering(trace.graph, steps, isinstance(trace.script, torch.ScriptMethod))
        places = {
            node: i for i, node in enumerate([trace.graph.param_node(), *trace.graph.nodes()])
        }
        reads = sorted([*trace.reads, *shown], key=lambda read: places[maker_of(read.value)])
        numbers = [numbering[read.value] for read in reads]
        self._learn_shapes(trace, numbering, [n for n in numbers if not steps.reads_data(n)])
        conditions = []
        for read, number in zip(reads, numbers, strict=True):
            if condition := self._condition(trace, read, number):
                condition.about = shown.get(read)
                conditions.append(condition)
        return conditions, (trace.output_names, [numbering.latest(v) for v in trace.results])

    def _condition(self, trace: Trace, read: Read, number: int) -> Condition | None:
        if self._steps.reads_data(number):
            is_exact = not read.result.is_floating_point() or self._steps.is_exact(number)
            return Condition(read, number, is_exact=is_exact)
        size = self._steps.formula(number)
        if size is None:
            return None
        if read.place is None:
            if read.site and (only_makes_a_message(read.site) or is_wasted(read.site, trace.graph)):
                return None
            return Condition(read, size, is_exact=self._steps.is_exact(number))
        truth = f.negation(f.is_zero(size))
        if truth.is_number:
            return None
        is_negated = f.starts_negative(truth)
        outcome = bool(read.result) ^ read.was_forced ^ is_negated
        return Condition(read, f.negation(truth) if is_negated else truth, outcome, is_negated)

    def _learn_shapes(self, trace: Trace, numbering: Numbering, numbers: list[int]) -> None:
        shapes = self._steps.shapes
        measured = self._steps.measured(numbers)
        if measured <= shapes.keys():
            return
        questions = [(*where, n) for n, where in numbering.measurers.items() if n in measured]
        answers = self._oracle(trace, questions)
        self.knows_sizes &= bool(answers) or bool(shapes)
        # The conversion makes up other names each time for the sizes that it does not know.
        made_up: dict[str, Formula] = {}

        def size_of(text: str, own_name: str) -> Formula:
            fresh = (f.symbol(f"{own_name}_{i}") for i in itertools.count())

            def named(name: str) -> Formula:
                return made_up.setdefault(name, next(fresh)) if name[0] == "#" else f.symbol(name)

            return next(fresh) if text == "?" else f.parse(text, named)

        for _, _, number in questions:
            texts = filter(None, answers.get(number, "").split(";"))
            shape = [size_of(text, f"#{number}_{axis}") for axis, text in enumerate(texts)]
            shapes.setdefault(number, shape if number in answers else None)


def is_wasted(site: Site, graph: Any) -> bool:
    """Whether a length only went into tensors that nothing needs, and that the tracer dropped."""
    lines = tensors_sized_by(site)
    return lines is not None and lines.isdisjoint(
        traced_line(node.sourceRange()) for node in graph.nodes()
    )


def maker_of(value: Value) -> Node:
    """The node that computes it, whatever tuples it was handed on in."""
    node = value.node()
    while (
        node.kind() == "prim::TupleUnpack" and node.input().node().kind() == "prim::TupleConstruct"
    ):
        value = node.input().node().inputsAt(value.offset())
        node = value.node()
    return node

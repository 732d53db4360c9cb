"""Drops the decisions on sizes whose other side makes no difference.

The module is traced again on the example, and told the opposite. On that side it may decide more,
so each way through those decisions is traced too.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import torch

from .edges import Edges
from .formula import Formula
from .reads import Place, TooManyReads
from .source import makes_text
from .traces import Analyst, Condition, Trace

Outcomes: TypeAlias = Mapping[Formula | int, bool | None]
Tracer: TypeAlias = Callable[[Sequence[torch.Tensor], Mapping[Place, bool], float], Trace]
"""Takes the inputs, the decisions to force, and the most reads to allow."""

# Each costs a run of the module. What they have not cleared by then is checked.
MAX_TRACES = 64


class EdgeTrace(NamedTuple):
    sizes: Mapping[str, int]
    edge: Mapping[str, Formula]
    conditions: list[Condition]
    meaning: object


class Sifter:
    def __init__(self, tracer: Tracer, analyst: Analyst, edges: Edges, first: Trace) -> None:
        self._tracer, self._analyst, self._edges, self._first = tracer, analyst, edges, first
        self.conditions, self._meaning = analyst.study(first)
        self._places = {c.read.place: c for c in self.conditions if c.read.place}
        self._traces_left = MAX_TRACES if analyst.knows_sizes else 0
        # What may be taken to be as in the first trace, because a check or an edge sees to it.
        self._settled = {c.key for c in self.conditions if c.outcome is None}
        self._returns = 0
        """How many trials the module did not cut short."""
        self._edge_traces: list[EdgeTrace] = []
        self._fixed_values = {c.identity for c in self.conditions if c.outcome is None}

    def kept(self) -> list[Condition]:
        decisions = self._decisions(self.conditions, {})
        kept_sites, dropped, alike = set(), set(), []
        # Last first, so that it is known which of the later ones can go either way.
        for i, decision in reversed(list(enumerate(decisions))):
            is_hopeless = decision.read.site in kept_sites  # as in a loop
            returns = self._returns
            if not is_hopeless and self._is_harmless(opposite({}, decisions[: i + 1])):
                dropped.add(decision.key)
                alike += [decision.key] * (self._returns > returns)
                continue
            self._settled.add(decision.key)
            if not is_hopeless and self._edges.cover(decision, self._agrees_at):
                dropped.add(decision.key)
            else:
                kept_sites.add(decision.read.site)
        for edge in self._edge_traces:
            dropped -= {key for key in alike if key in dropped and self._matters_at(edge, key)}
        kept: dict[object, Condition] = {}
        for each in self.conditions:
            if each.outcome is None or each.key not in dropped:
                kept.setdefault(each.identity, each)
        return list(kept.values())

    def _decisions(self, conditions: list[Condition], given: Outcomes) -> list[Condition]:
        """The first of each kind that can go either way."""
        first: dict[Formula | int, Condition] = {}
        for each in conditions:
            if each.outcome is not None and each.key not in given and each.key not in self._settled:
                first.setdefault(each.key, each)
        return list(first.values())

    def _trace(
        self, inputs: Sequence[torch.Tensor], forced: Mapping[Place, bool]
    ) -> tuple[Trace, list[Condition], object] | None:
        self._traces_left -= 1
        try:
            trace = self._tracer(inputs, forced, 4 * len(self._first.reads) + 256)
        except (Exception, TooManyReads):  # the module may fail in any way, which proves nothing
            return None
        return trace, *self._analyst.study(trace)

    def _trace_with(
        self, given: Outcomes, inputs: Sequence[torch.Tensor]
    ) -> tuple[Trace, list[Condition], object] | None:
        """A trace in which each decision of these kinds has that outcome."""
        while self._traces_left > 0:
            forced = {
                place: given[each.key] != each.is_negated
                for place, each in self._places.items()
                if each.key in given
            }
            if (found := self._trace(inputs, forced)) is None:
                return None
            trace, conditions, _ = found
            lies = {read.place for read in trace.reads if read.was_forced}
            decided = {
                c.read.place: c for c in conditions if c.read.place and c.outcome is not None
            }
            self._places = {p: c for p, c in self._places.items() if p not in lies} | decided
            # On another way through the module, a place may hold another decision.
            if lies <= {place for place, c in decided.items() if c.key in given} and all(
                given.get(c.key, c.outcome) == c.outcome for c in decided.values()
            ):
                return found
        return None

    def _is_harmless(self, given: Outcomes) -> bool:
        """Whether the module computes the same or raises, in every run with these outcomes."""
        if (found := self._trace_with(given, self._edges.example)) is None:
            return False
        trace, conditions, meaning = found
        if list(given)[-1] not in {c.key for c in conditions}:
            return False  # the module has kept what it decided in an earlier run
        self._returns += not trace.has_raised
        if not trace.has_raised and meaning != self._meaning:
            return False
        for each in conditions:
            is_new = each.outcome is None and each.identity not in self._fixed_values
            if is_new and not (trace.has_raised and each.read.site and makes_text(each.read.site)):
                return False
        later = self._decisions(conditions, given)
        return all(self._is_harmless(opposite(given, later[: i + 1])) for i in range(len(later)))

    def _agrees_at(self, sizes: Mapping[str, int], edge: Mapping[str, Formula]) -> bool | None:
        """Whether the first trace gives the module's results at these sizes. None if it fails."""
        if self._traces_left <= 0:
            return False
        inputs = self._edges.resized(sizes)
        if (found := self._trace(inputs, {})) is None or found[0].has_raised:
            return None
        trace, conditions, meaning = found
        # A condition that only this trace has could go the other way at another of the sizes.
        known = {c.key.given(edge) for c in self.conditions if isinstance(c.key, Formula)}
        for each in conditions:
            if isinstance(each.key, Formula):
                rest = each.key.given(edge)
                if not (rest.is_number or rest in known or -rest + 1 in known):
                    return False
            elif each.identity not in self._fixed_values:
                return False
        self._edge_traces.append(EdgeTrace(sizes, edge, conditions, meaning))
        return self._edges.give_the_same(self._first, trace, sizes, edge.keys())

    def _matters_at(self, there: EdgeTrace, key: Formula | int) -> bool:
        """A decision that makes no difference beside an edge may make one on it."""
        if not isinstance(key, Formula) or (rest := key.given(there.edge)).is_number:
            return False
        given: Outcomes = {
            each.key: not each.outcome
            for each in there.conditions
            if each.outcome is not None and isinstance(each.key, Formula)
            if each.key.given(there.edge) in (rest, -rest + 1)
        }
        if not given:
            return False
        found = self._trace_with(given, self._edges.resized(there.sizes))
        return found is None or not (found[0].has_raised or found[2] == there.meaning)


def opposite(given: Outcomes, decisions: list[Condition]) -> Outcomes:
    """The way that goes as these decisions did, up to the last one."""
    *before, last = decisions
    return {**given, **{each.key: each.outcome for each in before}, last.key: not last.outcome}

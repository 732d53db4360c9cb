"""Rewrite rules. python/src/rules.cc reads their specs."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable, Mapping
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypedDict, Unpack

from ._builder import Match, Verdict
from ._definitions import POSITIONAL, Contract, Function, Step, line_of, name_of, summary_of
from ._loader import native
from ._patterns import Pattern, PatternBuilder, has_operator_at_root, pattern_of, variables_of

if TYPE_CHECKING:
    from ._native import Node, PassContext

PatternFunction: TypeAlias = Callable[..., Pattern | tuple[Pattern, ...]]

DEVIATIONS: dict[object, int] = {False: 0, "last-bits": 1, "near-zero": 2, True: 3}


class RuleOptions(TypedDict, total=False):
    """What a rule declares."""

    name: str
    """In pipelines, `skip` and diagnostics; by default the function's."""
    inexact: bool | Literal["last-bits", "near-zero"]
    """It may change a float's bits, and so is applied only where that cannot matter."""
    changes_types: bool
    """The replacement's type may contradict the old value's."""
    handles_encodings: bool
    """It also applies to tensors that have an encoding."""
    group: str
    """As a plugin, it joins this stock group of rules. `default` applies "peephole"."""


def parameters_after_op(function: Function) -> list[str]:
    parameters = inspect.signature(function).parameters.values()
    return [each.name for each in parameters if each.kind in POSITIONAL][1:]


def replacement_of(result: object) -> object:
    """In the forms that the extension module tells apart."""
    if isinstance(result, native.Value):
        return (result,)
    if result is None:
        return None
    if isinstance(result, Verdict):
        return result.outcome
    if isinstance(result, native.Node):
        return result.outputs
    if isinstance(result, Mapping):
        return list(result.items())
    if isinstance(result, list | tuple):
        return tuple(result)
    raise TypeError(f"a rule returns a Value, several, a dict of them or None, not {result!r}")


class Rule(Step):
    """A pattern and its replacement. See `rule`."""

    def __init__(
        self, pattern: PatternFunction, function: Function, **options: Unpack[RuleOptions]
    ) -> None:
        if unknown := options.keys() - RuleOptions.__annotations__.keys():
            raise TypeError(f"a rule declares no {min(unknown)!r}")
        if (inexact := options.get("inexact", False)) not in DEVIATIONS:
            raise ValueError(f"inexact is a bool, 'last-bits' or 'near-zero', not {inexact!r}")
        name = options.get("name") or name_of(function)
        super().__init__(name, summary_of(function), line_of(function), {})
        self.function = function
        self.group = options.get("group")

        declared = parameters_after_op(pattern)
        made = pattern(PatternBuilder(), *(Pattern("variable", detail=each) for each in declared))
        whole = Pattern("all_of", *map(pattern_of, made)) if isinstance(made, tuple) else made
        if not isinstance(whole, Pattern):
            raise TypeError(f"the pattern of the rule {name!r} is {made!r}")
        if not has_operator_at_root(whole):
            raise ValueError(f"the pattern of the rule {name!r} has no operator at its root")
        variables = variables_of(whole)
        parameters = []
        taken = parameters_after_op(function)
        moved = [
            each for i, each in enumerate(taken) if each in declared and declared.index(each) != i
        ]
        for place, parameter in enumerate(taken):
            is_renamed = parameter not in variables and place < len(declared)
            if is_renamed and moved:
                raise TypeError(
                    f"the rule {name!r} takes {moved[0]!r} by name and {parameter!r} by position; "
                    f"its pattern has {', '.join(declared)}"
                )
            variable = declared[place] if is_renamed else parameter
            if variable not in variables:
                raise TypeError(f"the pattern of the rule {name!r} has no variable {parameter!r}")
            parameters.append((variable, variables[variable]))

        def rewrite(
            cursor: native.Cursor, context: PassContext, roots: tuple[Node, ...], *bound: Any
        ) -> object:
            return replacement_of(function(Match(cursor, context, roots), *bound))

        self._spec.rules = (
            SimpleNamespace(
                name=str(name),
                where=self._spec.where,
                pattern=whole,
                parameters=tuple(parameters),
                rewrite=rewrite,
                deviation=DEVIATIONS[inexact],
                changes_types=bool(options.get("changes_types")),
                handles_encodings=bool(options.get("handles_encodings")),
            ),
        )


def rule(pattern: PatternFunction, /, **options: Unpack[RuleOptions]) -> Callable[[Function], Rule]:
    """Makes a Rule of a function that runs for each match of `pattern`.

        @tenon.rule(lambda op, x: op.Neg(op.Neg(x)))
        def double_neg(op, x):
            return x

    `pattern` takes a PatternBuilder and a Pattern for each variable. It returns a pattern, or a
    tuple of several roots that share variables.

    The function takes a Match, and the variables that it names. It returns the root's replacement,
    one for each output, or a dict from matched values to theirs. If it returns None, what it built
    is undone. Nodes that a rewrite leaves unused are erased.
    """
    return functools.partial(Rule, pattern, **options)


class RuleSet(Step):
    """One pass that applies several rules, in this order, until none applies."""

    def __init__(self, rules: Iterable[Rule], **contract: Unpack[Contract]) -> None:
        self.rules = tuple(rules)
        if not all(isinstance(each, Rule) for each in self.rules):
            raise TypeError("a RuleSet takes what `tenon.rule` has made")
        where = self.rules[0]._spec.where if self.rules else line_of(None)
        names = ", ".join(each.name for each in self.rules)
        super().__init__("rules", f"Applies {names or 'nothing'}", where, contract)
        self._spec.rules = tuple(each._spec.rules[0] for each in self.rules)

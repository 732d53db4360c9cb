"""Passes, operators and invariants. python/src/definitions.cc reads each one's `_spec`."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypedDict, Unpack, overload

from ._diagnostics import Refusal, ShapeError
from ._loader import native
from ._parts import Attribute, Trait
from ._types import Type, TypeLike

if TYPE_CHECKING:
    from ._native import Module, Node, PassContext

Function: TypeAlias = Callable[..., object]
Invariants: TypeAlias = "str | Invariant | Sequence[str | Invariant]"
Faults: TypeAlias = "str | Iterable[str | tuple[Node, str]] | None"
Arity: TypeAlias = int | tuple[int, int | None]

POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
NEVER_RUNS = "the pass {!r} would never run: it yields, or is async"


def innermost(function: Any) -> Any:
    while isinstance(function := inspect.unwrap(function), functools.partial):
        function = function.func
    return function


def name_of(function: object) -> str:
    function = innermost(function)
    return str(getattr(function, "__name__", type(function).__name__))


def summary_of(function: object) -> str:
    return (inspect.getdoc(innermost(function)) or "").partition("\n")[0].removesuffix(".")


def line_of(function: object) -> tuple[str, int]:
    function = innermost(function)
    for each in (function, inspect.getattr_static(function, "__call__", None)):
        if code := getattr(each, "__code__", None):
            return code.co_filename, code.co_firstlineno
    return "<unknown>", 0


def required_parameters(function: Function) -> list[str]:
    parameters = inspect.signature(function).parameters.values()
    return [p.name for p in parameters if p.kind in POSITIONAL and p.default is p.empty]


def faults_in(result: Any) -> list[tuple[Node | None, str]]:
    is_one = isinstance(result, str) or (
        isinstance(result, tuple) and result and isinstance(result[0], native.Node)
    )
    faults: list[tuple[Node | None, str]] = []
    found = [result] if is_one or not isinstance(result, Iterable | None) else result or ()
    for fault in found:
        match fault:
            case str():
                faults.append((None, fault))
            case (native.Node() as node, str() as message):
                faults.append((node, message))
            case _:
                raise TypeError(f"a check gives None, messages, or (node, message), not {fault!r}")
    return faults


class Invariant:
    """A named property of graphs, which a pass can need, promise or repair. See `invariant`."""

    def __init__(
        self, check: Callable[[Any], Faults], *, name: str | None = None, always: bool = False
    ) -> None:
        self.name = name or name_of(check)
        self._meaning = (check, bool(always))
        is_of_graphs = required_parameters(check)[:1] == ["graph"]

        def hook(subject: object) -> object:
            return faults_in(check(subject))

        self._spec = SimpleNamespace(
            name=str(self.name),
            summary=summary_of(check),
            where=line_of(check),
            always=bool(always),
            check_node=None if is_of_graphs else hook,
            check_graph=hook if is_of_graphs else None,
        )

    def __repr__(self) -> str:
        return f"<Invariant {self.name}>"


@overload
def invariant(check: Callable[[Any], Faults], /) -> Invariant: ...
@overload
def invariant(
    *, name: str | None = None, always: bool = False
) -> Callable[[Callable[[Any], Faults]], Invariant]: ...
def invariant(check: Callable[[Any], Faults] | None = None, /, **options: Any) -> Any:
    """Makes an Invariant of a function that says what is wrong, or returns None.

    It takes a node; or a whole graph, if its parameter is named `graph`. It may yield several
    messages, each alone or as `(node, message)`. With `always`, one among a model's `plugins`
    must hold for the input and after every pass.
    """
    return Invariant(check) if check else functools.partial(Invariant, **options)


def bounds_of(arity: Arity) -> tuple[int, int | None]:
    least, most = (arity, arity) if isinstance(arity, int) else arity
    if not 0 <= least <= (least if most is None else most) < 2**31:
        raise ValueError(f"{arity!r} is no number of inputs or outputs")
    return least, most


class Operator:
    """An operator's definition, for a model's `plugins`. Its hooks may read the graph only.

    Args:
        name: Such as "npu::Scale".
        inputs: How many it takes, or the least and the most, which may be None.
        outputs: The same for its results.
        infer: Gives a node's type, or one for each output. It raises ShapeError if the operands
            do not fit. It runs only on a node that `verify` accepts.
        verify: Says what is wrong with a node's attributes or element types, or returns None.
        effects: With "none", an unused node is removed and equal ones are merged; with "random",
            only removed.
        commutative: Whether its two operands can be swapped.
        traits: What lets stock rules treat it as they do others of its kind.
        since: The first version of its domain that this definition is for.
    """

    def __init__(
        self,
        name: str,
        *,
        inputs: Arity = (0, None),
        outputs: Arity = 1,
        infer: Callable[[Node], TypeLike | Sequence[TypeLike | None] | None] | None = None,
        verify: Callable[[Node], Faults] | None = None,
        effects: Literal["none", "random", "observable"] = "none",
        commutative: bool = False,
        traits: Trait = Trait.NONE,
        since: int = 0,
    ) -> None:
        levels = ("none", "random", "observable")
        if effects not in levels:
            raise ValueError(f"effects is one of {levels}, not {effects!r}")

        def infer_hook(node: Node) -> object:
            try:
                types = infer(node) if infer else None
            except ShapeError as misfit:
                return str(misfit)
            given = (types,) if isinstance(types, Type | str | None) else tuple(types)
            most = bounds_of(outputs)[1]
            if types is not None and most is not None and len(given) > most:
                raise TypeError(f"infer gave {len(given)} types, but {name} has at most {most}")
            return given

        self.name = name
        self._spec = SimpleNamespace(
            name=str(name),
            where=line_of(infer or verify),
            inputs=bounds_of(inputs),
            outputs=bounds_of(outputs),
            infer=None if infer is None else infer_hook,
            verify=None if verify is None else lambda node: faults_in(verify(node)),
            effects=levels.index(effects),
            commutative=bool(commutative),
            traits=Trait(traits).value,
            since=int(since),
        )

    def __repr__(self) -> str:
        return f"<Operator {self.name}>"


class Contract(TypedDict, total=False):
    """What a pass declares."""

    name: str | None
    """In pipelines and diagnostics; by default the function's."""
    needs: Invariants
    """Checked before the pass."""
    promises: Invariants
    """Checked after the pass."""
    repairs: Invariants
    """At the head of a pipeline, the pass accepts an input that breaks these."""
    changes_interface: bool
    """It may add, remove, rename or retype the model's inputs and outputs."""
    min_snr_db: float | None
    """It loses accuracy, and `check` holds each output to this ratio of signal to error."""
    max_cosine_distance: float | None
    """The same, for the cosine between the old and the new output."""


class Step:
    """What has a name and a contract in a pipeline: a Pass, a Rule or a RuleSet."""

    def __init__(self, name: str, summary: str, where: tuple[str, int], contract: Contract) -> None:
        if unknown := contract.keys() - Contract.__annotations__.keys():
            raise TypeError(f"a pass declares no {min(unknown)!r}")
        self.name = contract.get("name") or name
        self._invariants: list[Invariant] = []
        bounds = {"min_snr_db": contract.get("min_snr_db")}
        bounds["max_cosine_distance"] = contract.get("max_cosine_distance")
        self._spec = SimpleNamespace(
            summary=summary,
            where=where,
            needs=self._names_of(contract.get("needs", ())),
            promises=self._names_of(contract.get("promises", ())),
            repairs=self._names_of(contract.get("repairs", ())),
            changes_interface=bool(contract.get("changes_interface")),
            options={},
            run=None,
            rules=(),
            **{key: None if bound is None else float(bound) for key, bound in bounds.items()},
        )

    def _names_of(self, invariants: Invariants) -> list[str]:
        given = [invariants] if isinstance(invariants, str | Invariant) else list(invariants)
        self._invariants += [each for each in given if isinstance(each, Invariant)]
        if not all(isinstance(each, str | Invariant) for each in given):
            raise TypeError("a contract takes invariants, or their names")
        return [each if isinstance(each, str) else each.name for each in given]

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}>"


def option_default(parameter: inspect.Parameter) -> object:
    """As the pass manager holds it; None unless the parameter can be an option."""
    default = parameter.default
    if parameter.kind is not parameter.KEYWORD_ONLY:
        return None
    if not isinstance(default, list | tuple):
        return default if type(default) in (bool, int, float, str) else None
    if not default and "str" in str(parameter.annotation):
        return Attribute("strings[]")
    return list(default) if {type(item) for item in default} in ({int}, {str}, set()) else None


def require_done(result: object, name: str) -> None:
    """Only its result shows that an object or a wrapper yields."""
    if inspect.iscoroutine(result):
        result.close()
    if inspect.isgenerator(result) or inspect.iscoroutine(result) or inspect.isasyncgen(result):
        raise TypeError(NEVER_RUNS.format(name))


class Pass(Step):
    """A function with its contract. See `graph_pass`."""

    def __init__(
        self, function: Function, *, on_module: bool | None = None, **contract: Unpack[Contract]
    ) -> None:
        super().__init__(name_of(function), summary_of(function), line_of(function), contract)
        if inspect.isgeneratorfunction(function) or inspect.iscoroutinefunction(function):
            raise TypeError(NEVER_RUNS.format(self.name))
        self.function = function
        required = required_parameters(function)
        if on_module is None:
            on_module = required[:1] in (["module"], ["model"])
        options = {
            name: default
            for name, parameter in inspect.signature(function).parameters.items()
            if (default := option_default(parameter)) is not None
        }

        name = self.name

        def run(module: Module, context: PassContext) -> str | None:
            more = (context,) if len(required) > 1 else ()
            given = {n: value for n in options if (value := context.option(n)) != options[n]}
            try:
                for unit in (module,) if on_module else module.graphs:
                    if not (isinstance(unit, native.Graph) and unit.is_erased):
                        require_done(function(unit, *more, **given), name)
            except Refusal as refusal:
                return str(refusal)
            return None

        self._spec.run, self._spec.options = run, options

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        """Calls the function, as from another pass."""
        return self.function(*arguments, **options)

    def with_options(self, **options: object) -> Configured:
        """The step that runs it with these values for its options."""
        return Configured(self, options)


@dataclass(frozen=True)
class Configured:
    """A pass with values for its options."""

    step: Pass
    options: Mapping[str, object] = field(hash=False)


@overload
def graph_pass(function: Function, /) -> Pass: ...
@overload
def graph_pass(**contract: Unpack[Contract]) -> Callable[[Function], Pass]: ...
def graph_pass(function: Function | None = None, /, **contract: Unpack[Contract]) -> Any:
    """Gives a pass a name or a Contract. A plain function serves where it needs neither.

    The function takes a Graph, and runs on the main graph and on each function. A second parameter
    gets the PassContext. Each keyword-only parameter whose default is a bool, int, float, str, or
    list of ints or strs is an option. Raising Refusal blames the model, and not the pass.
    """
    make = functools.partial(Pass, on_module=False, **contract)
    return make(function) if function else make


@overload
def module_pass(function: Function, /) -> Pass: ...
@overload
def module_pass(**contract: Unpack[Contract]) -> Callable[[Function], Pass]: ...
def module_pass(function: Function | None = None, /, **contract: Unpack[Contract]) -> Any:
    """As `graph_pass`, for a function that takes the Module.

    A plain function does if its first parameter is named `module` or `model`.
    """
    make = functools.partial(Pass, on_module=True, **contract)
    return make(function) if function else make

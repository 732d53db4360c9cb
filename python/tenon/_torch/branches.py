"""Exports a module so that what its Python code asks of a size is known, for 0 and 1 too.

By default torch.export takes each size to be at least 2, and answers `size > 1` without a trace.
"""

import contextlib
import functools
import io
import itertools
import sys
import threading
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from types import FrameType
from typing import Any
from unittest import mock

import sympy
import torch
from torch.fx.experimental import symbolic_shapes
from torch.fx.experimental.sym_node import SymNode

from .conditions.hooks import LOCK
from .conditions.layouts import CHANNELS_LAST
from .small_sizes import admitting_small_sizes

TORCH = Path(torch.__file__).parent
# What PyTorch has here runs inside an operator that stays in the graph.
OPERATORS = ("_ops.py", "_subclasses/")
# What it has here is, or evaluates, code like the module's own.
MODULES = ("nn/", "functional.py", "distributions/", "_dynamo/variables/")
SYM_NODE = "fx/experimental/sym_node.py"
COMPARISONS = ("__eq__", "__ne__", "__lt__", "__le__", "__gt__", "__ge__")
MOST_TRIALS = 7


def frames_from(frame: FrameType | None) -> Iterator[tuple[str, str]]:
    """The function of each, and its file in PyTorch, up to the first that lies outside."""
    while frame is not None and (file := Path(frame.f_code.co_filename)).is_relative_to(TORCH):
        yield frame.f_code.co_name, file.relative_to(TORCH).as_posix()
        frame = frame.f_back


def is_module_code(frames: list[tuple[str, str]]) -> bool:
    for function, file in frames:
        if file.startswith(OPERATORS) or function == "__torch_function__":
            return False
        if file.startswith(MODULES):
            return True
    return True


def is_asked_by_module(frames: list[tuple[str, str]]) -> bool:
    """Python asks through SymBool or a helper of PyTorch's. An operator in C++ asks the node."""
    asker = next((file for _, file in frames if file != SYM_NODE), None)
    return asker is not None and not asker.startswith(MODULES) and is_module_code(frames)


@functools.lru_cache(maxsize=4096)
def holds_from(least: int, fact: Any) -> bool:
    if not all(symbol.is_nonnegative for symbol in fact.free_symbols):
        return False
    sizes = {s: sympy.Dummy(integer=True, nonnegative=True) + least for s in fact.free_symbols}
    return fact.xreplace(sizes) is sympy.true


def fact_of(node: Any) -> str | None:
    """What the example makes of the expression, as a guard. None if it says nothing."""
    sources, question = node.shape_env.var_to_sources, node.expr
    if node.hint is None or not question.free_symbols:
        return None
    if not all(sources.get(symbol) for symbol in question.free_symbols):
        return None
    if node.is_bool():
        fact = question if node.hint else sympy.Not(question)
    else:
        fact = sympy.Eq(question, node.hint)
    printer = symbolic_shapes.ShapeGuardPythonPrinter(sources, lambda each: each.name, sources)
    text: str = printer.doprint(fact)
    return None if "L['self']" in text or holds_from(0, fact) else text


def ask_contiguity(x: Any, memory_format: Any = torch.contiguous_format) -> bool:
    """PyTorch's own test takes no size to be 0 or 1, and asks nothing."""
    axes = CHANNELS_LAST.get(memory_format, range(x.dim())[::-1])
    if len(axes) != x.dim():
        return False
    takes_empty = memory_format not in CHANNELS_LAST
    expected = padded = 1
    for axis in axes:
        size, stride = x.size(axis), x.stride(axis)
        is_sure = takes_empty and symbolic_shapes.statically_known_true(stride == padded)
        if not (is_sure or stride == expected or size == 1):
            return takes_empty and any(each == 0 for each in x.shape)
        expected, padded = expected * size, padded * torch.sym_max(size, 1)
    return True


class Questions:
    """Listens during one export. The module is told the opposite of the facts in `denied`."""

    def __init__(self, denied: Collection[str] = ()) -> None:
        self._denied, self._thread = denied, threading.get_ident()
        self.facts: dict[str, None] = {}
        """What the module asked, spelt as a program's guards are."""
        self.edges: dict[str, None] = {}
        """Those of them that only a size of 0 or 1 makes false."""

    def _evaluating(self, evaluate: Callable[..., Any]) -> Callable[..., Any]:
        def wrapper(node: Any, *args: Any, **kwargs: Any) -> Any:
            if threading.get_ident() != self._thread or node.hint is None:
                return evaluate(node, *args, **kwargs)
            frames = list(frames_from(sys._getframe(1)))
            # A pool asks if its stride divides a size, and then does the same either way.
            if ("div_rtn", "_meta_registrations.py") in frames:
                return node.hint
            is_own = not node.is_bool() or is_asked_by_module(frames)
            found = fact_of(node) if is_own else None
            if found is not None:
                self.facts[found] = None
            # PyTorch does not learn that a size is at least 2, or it would simplify with that.
            if node.is_bool() and holds_from(2, node.expr if node.hint else sympy.Not(node.expr)):
                if found is not None:
                    self.edges[found] = None
                return bool(node.hint) != (found in self._denied)
            return evaluate(node, *args, **kwargs)

        return wrapper

    def _comparing(self, compare: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
        """`size > 1 and flag` would pass the comparison itself on, where it is false."""

        def wrapper(size: Any, other: Any) -> Any:
            result = compare(size, other)
            if (
                isinstance(result, torch.SymBool)
                and threading.get_ident() == self._thread
                and is_module_code(list(frames_from(sys._getframe(1))))
                and fact_of(result.node) in self._denied
            ):
                return not result.node.hint
            return result

        return wrapper

    def _testing_layout(self, test: Callable[..., bool]) -> Callable[..., bool]:
        def wrapper(x: Any, **options: Any) -> bool:
            caller = next(frames_from(sys._getframe(1)), None)
            is_own = caller is None or caller[1].startswith(MODULES)
            if is_own and threading.get_ident() == self._thread and x.layout is torch.strided:
                return ask_contiguity(x, **options)
            return test(x, **options)

        return wrapper

    def export(self, export: Callable[[], Any]) -> Any:
        with LOCK, admitting_small_sizes(), contextlib.ExitStack() as undo:
            replacements = [
                (SymNode, "evaluate", self._evaluating(SymNode.evaluate)),
                (torch.Tensor, "is_contiguous", self._testing_layout(torch.Tensor.is_contiguous)),
                *(
                    (torch.SymInt, name, self._comparing(getattr(torch.SymInt, name)))
                    for name in COMPARISONS
                    if self._denied
                ),
            ]
            for owner, name, new in replacements:
                undo.enter_context(mock.patch.object(owner, name, new))
            return export()


def are_the_same(first: Any, second: Any) -> bool:
    def code(program: Any) -> list[str]:
        graphs = (m for m in program.graph_module.modules() if isinstance(m, torch.fx.GraphModule))
        return [graph.code for graph in graphs]

    def are_equal(a: Any, b: Any) -> bool:
        return isinstance(a, torch.Tensor) and a.dtype == b.dtype and torch.equal(a, b)

    return (
        code(first) == code(second)
        and first.constants.keys() == second.constants.keys()
        and all(are_equal(each, second.constants[name]) for name, each in first.constants.items())
    )


def export_with_branches(export: Callable[[], Any]) -> tuple[Any, list[str]]:
    """The program, and the facts on which the module's own code made it depend."""
    asked = Questions()
    # An export that fails prints its graph, and these failures are not the user's.
    with contextlib.redirect_stderr(io.StringIO()) as printed:
        program = asked.export(export)
    sys.stderr.write(printed.getvalue())

    def makes_no_difference(denied: Collection[str]) -> bool:
        trial = Questions(denied)
        try:
            with contextlib.redirect_stderr(io.StringIO()):
                other = trial.export(export)
        except Exception:  # the module may raise anything for a size that it does not take
            return False
        return trial.facts.keys() <= asked.facts.keys() and are_the_same(program, other)

    # A fact such as that in `is_causal = length > 1 and mask is None` may change nothing, whichever
    # of the others hold.
    idle: list[str] = []
    trials = 0
    for fact in asked.edges:
        others = [each for n in range(len(idle) + 1) for each in itertools.combinations(idle, n)]
        trials += len(others)
        if trials <= MOST_TRIALS and all(makes_no_difference((fact, *each)) for each in others):
            idle.append(fact)
    return program, [fact for fact in asked.facts if fact not in idle]

"""Puts conditions into a graph, as a node that all its results pass through."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch

from ..._diagnostics import Diagnostic, ModelError
from .edges import Edges, rounding_tolerance
from .formula import Formula
from .shown import Writer, fix_squeezed_axes
from .sifting import Sifter, Tracer
from .steps import Node
from .traces import Analyst, Condition, Question, Trace

# PyTorch's analyses take no operator that has no schema. passes/torch/lowering/checks.h has these.
LIBRARY = torch.library.Library("tenon", "FRAGMENT")
LIBRARY.define("ask_sizes(Tensor x) -> Tensor")
LIBRARY.define(
    "check(Tensor[] results, Tensor[] values, Tensor[] expected, float[] tolerances, "
    "str[] messages) -> Tensor[]"
)
CONTAINERS = ("prim::TupleConstruct", "prim::ListConstruct", "prim::DictConstruct")


def with_questions(graph: Any, questions: Sequence[Question]) -> Any:
    """A copy of the graph that asks them."""
    nodes = []
    for before, value, number in questions:
        nodes.append(graph.create("tenon::ask_sizes", [value]).insertBefore(before))
        nodes[-1].i_("id", number).output().setType(value.type())
    # They stay in the graph only if something needs them.
    outputs = [graph.registerOutput(node.output()) for node in nodes]
    copy = graph.copy()
    for index, node in reversed(list(zip(outputs, nodes, strict=True))):
        graph.eraseOutput(index)
        node.destroy()
    return copy


def result_slots(user: Node) -> Iterator[tuple[Node, int]]:
    """Where the tensors are that a node takes, in containers that nothing else uses."""
    for i, value in enumerate(user.inputs()):
        if value.type().kind() == "TensorType":
            yield user, i
        elif value.node().kind() in CONTAINERS and len(value.uses()) == 1:
            yield from result_slots(value.node())


def subject_of(condition: Condition) -> str:
    if condition.about is None:
        source = "a size" if isinstance(condition.key, Formula) else "a tensor"
        return f"what Python read from {source}"
    is_squeeze = "squeeze" in condition.about.kind()
    return "the rank after squeeze" if is_squeeze else "the number of pieces"


def add_checks(graph: Any, conditions: Sequence[Condition]) -> None:
    end = graph.return_node()
    slots = list(result_slots(end))
    write = Writer(graph, end)

    def listed(values: list[Any], item: Any) -> Any:
        items = [each if isinstance(each, torch.Value) else write.constant(each) for each in values]
        return write.add("prim::ListConstruct", items, torch.ListType(item))

    def tolerance(condition: Condition) -> float:
        """A runtime rounds otherwise than PyTorch, and the example itself has to pass."""
        result = condition.read.result
        is_rounded = result.is_floating_point() and not condition.is_exact
        return rounding_tolerance(result) if is_rounded else 0.0

    def message(condition: Condition) -> str:
        line = os.path.basename(condition.read.line).encode("ascii", "replace").decode()
        return f"{line}: {subject_of(condition)} is not as it was in the trace"

    tensor = torch.TensorType.get()
    operands = [
        listed([user.inputsAt(i) for user, i in slots], tensor),
        listed([each.read.value for each in conditions], tensor),
        listed([each.read.result for each in conditions], tensor),
        listed([tolerance(each) for each in conditions], torch.FloatType.get()),
        listed([message(each) for each in conditions], torch.StringType.get()),
    ]
    checked = write.add("tenon::check", operands, torch.ListType(tensor))
    unpack = graph.create("prim::ListUnpack", [checked], len(slots)).insertBefore(end)
    for (user, i), result in zip(slots, unpack.outputs(), strict=True):
        user.replaceInput(i, result.setType(user.inputsAt(i).type()))
    move_containers_to(end)


def move_containers_to(user: Node) -> None:
    for value in user.inputs():
        if value.node().kind() in CONTAINERS and len(value.uses()) == 1:
            value.node().moveBefore(user)
            move_containers_to(value.node())


def warnings_for(conditions: Sequence[Condition]) -> list[Diagnostic]:
    """One for each line."""
    title, code = "the trace holds only under a condition", "torch-trace-condition"
    notes = (
        "to take other inputs, compute with tensors and x.size() there, or script that part",
        'if the results do not depend on it, assume="trace" leaves the checks out',
    )
    found: dict[str, Diagnostic] = {}
    for each in conditions:
        line = each.read.line
        message = f"a run fails unless {subject_of(each)} is as it was for the example"
        lines = [f"warning: {title} [{code}]", message, *([f"--> {line}"] if line else [])]
        found[line] = found.get(line) or Diagnostic(
            severity="warning",
            title=title,
            code=code,
            message=message,
            location=line,
            notes=notes,
            _text="\n  ".join([*lines, *(f"note: {note}" for note in notes)]),
        )
    return list(found.values())


def check_conditions(
    trace: Trace, tracer: Tracer, edges: Edges, sizes: Callable[[Any, Any], Mapping[int, str]]
) -> list[Diagnostic]:
    """Edits the trace's graph. `sizes` converts a script's graph that asks for some."""
    if not any(result_slots(trace.graph.return_node())):
        if trace.reads:
            raise ModelError(
                f"{trace.reads[0].line} reads a tensor, and no result can carry a check"
            )
        return []  # a script's, whose operators the conversion checks one by one
    analyst = Analyst(lambda each, asked: sizes(each.script, with_questions(each.graph, asked)))
    sifter = Sifter(tracer, analyst, edges, trace)
    kept = sifter.kept()
    for node in dict.fromkeys(each.about for each in sifter.conditions if each.about):
        fix_squeezed_axes(trace.graph, node)
    if kept:
        add_checks(trace.graph, kept)
    found = warnings_for(kept)  # of nodes that may be dead
    torch._C._jit_pass_dce(trace.graph)
    return found


def assume_conditions(trace: Trace) -> None:
    for node in list(trace.graph.nodes()):
        fix_squeezed_axes(trace.graph, node)
    torch._C._jit_pass_dce(trace.graph)

"""Tells the results that `check` can trust from those that depend on a `symbolic`.

For those PyTorch ran a `forward`, which may be a placeholder.
"""

from typing import Any

import torch

from .conditions.checks import result_slots
from .conditions.shown import Writer
from .conditions.steps import Numbering, Steps
from .functions import symbolic_call_of


def trusted_results(graph: Any) -> list[bool] | None:
    """For each tensor that is returned. None if there is no `symbolic`."""
    if not any(map(symbolic_call_of, graph.findAllNodes("prim::PythonOp"))):
        return None
    steps = Steps()
    numbering = Numbering(graph, steps, first_input=0)
    numbers = [numbering.latest(user.inputsAt(i)) for user, i in result_slots(graph.return_node())]
    doubtful = steps.after_python()
    return [number not in doubtful for number in numbers]


def with_only(graph: Any, is_kept: list[bool]) -> Any:
    """A copy of the graph that returns only these tensors."""
    copy = graph.copy()
    slots = zip(result_slots(copy.return_node()), is_kept, strict=True)
    values = [user.inputsAt(i) for (user, i), keeps in slots if keeps]
    type_ = torch.TupleType([each.type() for each in values])
    copy.registerOutput(Writer(copy, copy.return_node()).add("prim::TupleConstruct", values, type_))
    copy.eraseOutput(0)
    return copy

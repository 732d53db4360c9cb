"""Catches what no hook can see, by running the module once more without the tracer."""

import contextlib
import traceback
from collections.abc import Callable, Sequence

import torch

from .edges import Edges, are_close
from .samples import drawn_like
from .source import LIBRARIES
from .traces import Trace

Untraced = Callable[[Sequence[torch.Tensor]], dict[str, torch.Tensor]]


def difference_from_untraced(
    trace: Trace, untraced: Untraced, edges: Edges, takes_any_values: bool
) -> str | None:
    """Other sizes and values than the example's also show what the trace took for a constant."""
    if trace.script.inlined_graph.findAllNodes("prim::PythonOp"):
        return None  # a `symbolic` gives the meaning, and its `forward` may be a placeholder
    inputs, expected = list(edges.example), None
    if takes_any_values:
        generator = torch.Generator().manual_seed(0)
        for sample in (edges.resized(edges.grown({}, 1)), inputs):
            drawn = [drawn_like(x, 1.0, generator) if x.is_floating_point() else x for x in sample]
            with contextlib.suppress(Exception):  # the module may take only some sizes and values
                inputs, expected = drawn, untraced(drawn)
                break
    expected = expected or untraced(inputs)
    actual = edges.run(trace, inputs)
    if actual is None and takes_any_values:
        return difference_from_untraced(trace, untraced, edges, takes_any_values=False)
    if actual is None:
        return None
    if list(expected) != trace.output_names:
        return "the trace's number or naming of outputs"
    pairs = zip(expected.items(), actual, strict=True)
    differing = (name for (name, want), got in pairs if not are_close(got, want))
    return next((f"the trace's output {name!r}" for name in differing), None)


def refusal_of(difference: str) -> str:
    return (
        f"{difference} differs from PyTorch's. The module may test torch.jit.is_tracing() or the "
        "type of a size, which is a tensor while tracing, or compute in another thread or outside "
        'PyTorch. If the trace is what you want, pass assume="trace".'
    )


def refusal_of_failure(error: Exception) -> str:
    """For a module that runs, but not under the tracer."""
    frames = traceback.extract_tb(error.__traceback__)
    places = [
        f" at {f.filename}:{f.lineno}" for f in frames if not f.filename.startswith(LIBRARIES)
    ]
    first_line = str(error).strip().partition("\n")[0]
    return (
        f"the module raises {type(error).__name__}{''.join(places[-1:])} only while it is traced: "
        f"{first_line}\nIf a size is the cause, which is a tensor then, int() makes it a number."
    )

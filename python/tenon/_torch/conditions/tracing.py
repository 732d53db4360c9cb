"""Makes a trace together with the record of its reads."""

import contextlib
import io
import math
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import torch

from ..._diagnostics import ModelError
from ..tensors import is_dense
from .assignments import free_assignments
from .hooks import hooked
from .reads import Place, Recorder, handle_of, memory_of, paused
from .shown import empty_unbinds, showing_values
from .source import is_deliberate, traced_line
from .traces import Trace

Outputs: TypeAlias = dict[str, torch.Tensor]

# Under this name the module is an attribute of what is traced.
ROOT = "tenon_root"


class Flat(torch.nn.Module):
    """Takes and returns plain tensors, since tracing refuses most containers."""

    def __init__(self, owner: torch.nn.Module, run: Callable[..., tuple[Any, ...]]) -> None:
        super().__init__()
        self.add_module(ROOT, owner)
        self.run = run

    def forward(self, *tensors: torch.Tensor) -> tuple[Any, ...]:
        return self.run(*tensors)


@contextlib.contextmanager
def silence(is_trial: bool) -> Iterator[None]:
    """The tracer warns of what is now recorded, and a trial goes ways that the example does not."""
    with warnings.catch_warnings(), contextlib.ExitStack() as stack:
        warnings.simplefilter("ignore", Warning if is_trial else torch.jit.TracerWarning)
        if is_trial:
            stack.enter_context(contextlib.redirect_stdout(io.StringIO()))
        yield


def record_trace(
    owner: torch.nn.Module,
    call: Callable[..., Outputs],
    inputs: Sequence[torch.Tensor],
    forced: Mapping[Place, bool] | None = None,
    limit: float = math.inf,
) -> Trace:
    """With `forced` it is a trial, which a `raise` of the module's own only cuts short."""
    recorder = Recorder(forced or {}, limit)
    names: list[str] = []

    def run(*tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        outputs = {}
        try:
            with recorder.recording(tensors):
                outputs = {name: recorder.exact(each) for name, each in call(*tensors).items()}
        except Exception as error:
            if forced is None or not is_deliberate(error) or isinstance(error, ModelError):
                raise
        names.extend(outputs)
        handles = recorder.handles()
        graph = torch._C._get_tracing_state().graph()
        free_assignments(graph)
        graph.setInsertPoint(graph.return_node())
        with paused():
            empty = list(empty_unbinds(graph))
        for read in empty:
            recorder.reads.append(read)
            handles.append(handle_of(read.value))
        return (*outputs.values(), *handles, *map(handle_of, showing_values(graph)))

    with hooked(), silence(is_trial=forced is not None):
        script = torch.jit.trace(Flat(owner, run), tuple(inputs), check_trace=False).forward
    graph = script.inlined_graph
    refuse_escapes(graph, recorder)
    returned = graph.return_node().input().node()
    values = list(returned.inputs())
    for read, value in zip(recorder.reads, values[len(names) :], strict=False):
        read.value = value
    for _ in values[len(names) :]:
        returned.removeInput(len(names))
    returned.output().setType(torch.TupleType([each.type() for each in returned.inputs()]))
    return Trace(script, graph, recorder.reads, names, has_raised=not names)


def refuse_escapes(graph: Any, recorder: Recorder) -> None:
    """The tracer takes a tensor that it has lost sight of for a constant."""
    for node in graph.findAllNodes("prim::Constant"):
        if node.hasAttribute("value") and node.kindOf("value") == "t":
            tensor = node.t("value")
            if is_dense(tensor) and memory_of(tensor) in recorder.derived and node.output().uses():
                raise ModelError(
                    f"{traced_line(node.sourceRange())} uses a tensor that depends on the inputs, "
                    "but was made in a way that a trace cannot follow, such as resize_"
                )

"""Finds where a trace holds for the example's sizes only, by tracing again on others.

Python takes a traced size for a plain number without a word, as in `range(x.size(0))`.
"""

import itertools
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias

import torch

from .._diagnostics import Diagnostic
from .interface import Input
from .tensors import is_dense

Node: TypeAlias = Any  # torch._C.Node
Example: TypeAlias = dict[Input, torch.Tensor]
Axes: TypeAlias = Mapping[Input, list[int]]

# Smaller is cheaper, but a size of 1 is a case of its own, and a window may no longer fit.
RESIZINGS: tuple[Callable[[int], int], ...] = (
    lambda n: n // 2 if n >= 4 else 2 * n,
    lambda n: 2 * n,
)


def resized(example: Example, axes: Axes, new_size: Callable[[int], int]) -> Example:
    """Made of the example's own elements, so that indices stay in range."""
    result = {}
    for each, tensor in example.items():
        result[each] = tensor.clone()
        for axis in axes.get(each, ()):
            if size := tensor.size(axis):
                picks = torch.arange(new_size(size), device=tensor.device) % size
                result[each] = result[each].index_select(axis, picks)
    return result


def same_constant(one: Node, other: Node) -> bool:
    a, b = one.output().toIValue(), other.output().toIValue()
    if not (isinstance(a, torch.Tensor) and isinstance(b, torch.Tensor)):
        return repr(a) == repr(b)
    if (a.shape, a.dtype) != (b.shape, b.dtype):
        return False
    return not is_dense(a) or bool(((a == b) | ((a != a) & (b != b))).all())


def outline(node: Node) -> tuple[object, ...]:
    types = [output.type() for output in node.outputs()]
    ranks = [each.dim() if each.kind() == "TensorType" else None for each in types]
    return node.kind(), [value.node().kind() for value in node.inputs()], ranks


def same_step(one: Node, other: Node) -> bool:
    return outline(one) == outline(other) and all(
        same_constant(a.node(), b.node())
        for a, b in zip(one.inputs(), other.inputs(), strict=True)
        if a.node().kind() == "prim::Constant"
    )


def steps(graph: Any) -> Iterator[Node]:
    yield from (n for n in graph.nodes() if n.kind() not in ("prim::Constant", "prim::GetAttr"))
    yield graph.return_node()


def location_of(nodes: Iterator[Node]) -> str:
    """The first line outside PyTorch. The nodes that tracing adds itself have none."""
    for node in nodes:
        for path, line in re.findall(r"^(.+?)\((\d+)\): ", node.sourceRange(), re.MULTILINE):
            if not path.startswith((*torch.__path__, __file__.rpartition("/")[0])):
                return f"{path}:{line}"
    return ""


def size_dependence(
    graph: Any, trace: Callable[[Example], Any], example: Example, axes: Axes
) -> Diagnostic | None:
    """A warning if `trace` gives another graph for other sizes on `axes`."""
    for new_size in RESIZINGS:
        try:
            other_example = resized(example, axes, new_size)
            shapes = [f"{each.path} of shape {list(other_example[each].shape)}" for each in axes]
            other = trace(other_example).inlined_graph
        except Exception:  # the module need not take these sizes, and may raise anything
            continue
        pairs = zip(steps(graph), steps(other), strict=False)
        rest = itertools.dropwhile(lambda pair: same_step(*pair), pairs)
        if (first := next(rest, None)) is None:
            return None
        return warning(location_of(itertools.chain(first, (n for n, _ in rest))), shapes)
    return None


def warning(location: str, shapes: list[str]) -> Diagnostic:
    title = "the trace may hold only for the example's sizes"
    code = "torch-trace-depends-on-size"
    message = f"with {', '.join(shapes)}, the module takes other steps"
    note = (
        "compute with x.size() as with a tensor, script that part, or do not make the axis dynamic"
    )
    place = f"  --> {location}\n" if location else ""
    return Diagnostic(
        severity="warning",
        title=title,
        code=code,
        message=message,
        location=location,
        notes=(note,),
        _text=f"warning: {title} [{code}]\n  {message}\n{place}  note: {note}",
    )

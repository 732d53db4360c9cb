"""`y[i] = v` fits `v` to its place by a `view` and an `expand` that have the example's sizes."""

from typing import Any

from ..script_types import Value
from .failures import all_nodes
from .shown import Writer, traced_shape
from .steps import Node


def is_fitting(node: Node, kind: str, write: Node) -> bool:
    """Whether the tracer could have made the node for that write."""
    if node.kind() != kind or len(node.output().uses()) != 1:
        return False
    sizes = node.inputsAt(1).node()
    return (
        node.sourceRange() == write.sourceRange()
        and sizes.kind() == "prim::ListConstruct"
        and [each.toIValue() for each in sizes.inputs()] == traced_shape(node.output())
    )


def rank_written(write: Node) -> int | None:
    """That of `y[i]`."""
    rank: int | None = write.inputsAt(0).type().dim()
    if rank is None or write.kind() == "aten::copy_":
        return rank
    types = [each.type() for each in write.inputsAt(1).node().inputs()]
    indices = [each for each in types if each.kind() == "TensorType"]
    if not indices or any(each.dim() is None for each in indices):
        return None
    # The axes that each takes, and those that it gives.
    axes = [(t.dim(), 1) if t.scalarType() in ("Bool", "Byte") else (1, t.dim()) for t in indices]
    return int(rank - sum(taken for taken, _ in axes) + max(given for _, given in axes))


def free_assignments(graph: Any) -> None:
    """The write itself broadcasts, so `v` only has to lose the axes that it has too many."""
    for write in list(all_nodes(graph)):
        slot = {"aten::copy_": 1, "aten::index_put_": 2}.get(write.kind())
        if slot is None or (rank := rank_written(write)) is None:
            continue
        view, fittings = write.inputsAt(slot).node(), []
        if is_fitting(view, "aten::expand", write):
            view, fittings = view.inputsAt(0).node(), [view]
        if not is_fitting(view, "aten::view", write):
            continue
        value: Value = view.inputsAt(0)
        shape, kept = traced_shape(value), traced_shape(view.output())
        if shape is None or kept is None or shape != [1] * (len(shape) - len(kept)) + kept:
            continue
        writer = Writer(graph, write)
        for axis in range(len(shape) - max(rank, len(kept))):
            type_ = value.type().with_sizes(shape[axis + 1 :])
            value = writer.add("aten::squeeze", [value, writer.constant(0)], type_)
            value.node().copyMetadata(write)
        write.replaceInput(slot, value)
        for node in (*fittings, view):
            node.destroy()

"""The conditions that a traced graph itself shows: a rank after `squeeze`, a number of pieces."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch

from ..script_types import Value
from .failures import all_nodes
from .reads import Read
from .source import traced_line
from .steps import Node


@dataclass
class Writer:
    """Puts arithmetic on sizes before a node, as the tracer would write it."""

    graph: Any
    before: Node

    def constant(self, value: object) -> Value:
        self.graph.setInsertPoint(self.before)
        return self.graph.insertConstant(value)

    def add(self, kind: str, operands: list[Value], type_: Any) -> Value:
        return self.graph.create(kind, operands).insertBefore(self.before).output().setType(type_)

    def compute(self, name: str, *operands: Value | int, like: int = 0) -> Value:
        values = [self.constant(torch.tensor(x)) if isinstance(x, int) else x for x in operands]
        values += [self.constant(1)] if name == "add" else []
        return self.add(
            f"aten::{name}", values, torch.TensorType.create_from_tensor(torch.tensor(like))
        )

    def number(self, value: Value) -> Value:
        type_ = torch.TensorType.create_from_tensor(torch.tensor(0))
        return self.add("prim::NumToTensor", [value], type_)

    def size(self, tensor: Value, axis: Value) -> Value:
        return self.number(self.add("aten::size", [tensor, axis], torch.IntType.get()))

    def pieces(self, length: Value, size: Value) -> Value:
        rounded_up = self.compute("add", self.compute("add", length, size), -1)
        return self.compute("floor_divide", rounded_up, self.compute("maximum", size, 1))


def traced_shape(value: Value) -> list[int] | None:
    """A script has none, and follows its inputs."""
    return value.type().sizes() if value.type().kind() == "TensorType" else None


def squeezed_axes(node: Node) -> dict[int, bool] | None:
    """For each axis that a traced `squeeze` looked at, whether it went."""
    if node.kind() not in ("aten::squeeze", "aten::squeeze_"):
        return None
    tensor, *rest = node.inputs()
    shape = traced_shape(tensor)
    if not shape or traced_shape(node.output()) is None:
        return None
    if rest and rest[0].node().kind() == "prim::ListConstruct":
        rest = list(rest[0].node().inputs())
    elif not rest:
        return {axis: size == 1 for axis, size in enumerate(shape)}
    axes = [each.toIValue() for each in rest]
    if not all(isinstance(axis, int) for axis in axes):
        return None
    return {axis % len(shape): shape[axis] == 1 for axis in axes}


def piece_count(write: Writer, maker: Node) -> Value | None:
    name = maker.kind().removeprefix("aten::").removeprefix("unsafe_")
    if name == "unbind":
        return write.size(*maker.inputs())
    if name in ("tensor_split", "hsplit", "vsplit", "dsplit"):
        sections = maker.inputsAt(1)
        if sections.type().kind() == "IntType":
            return write.number(sections)
        if traced_shape(sections):
            return write.compute("add", write.size(sections, write.constant(0)), 1)
        return sections if sections.type().kind() == "TensorType" else None
    if name not in ("split", "chunk") or maker.inputsAt(1).type().kind() != "IntType":
        return None
    tensor, argument, axis = maker.inputs()
    length, number = write.size(tensor, axis), write.number(argument)
    if name == "split":
        return write.compute("maximum", write.pieces(length, number), 1)
    # An empty axis gives as many pieces as were asked for.
    of_empty = write.compute("mul", write.compute("eq", length, 0, like=True), number)
    return write.compute("add", write.pieces(length, write.pieces(length, number)), of_empty)


def showing_values(graph: Any) -> list[Value]:
    """The tracer would drop one of which Python took only the rank, or that it only counted."""
    nodes = (node for node in all_nodes(graph) if node.outputsSize())
    return [n.outputsAt(0) for n in nodes if squeezed_axes(n) or n.kind() == "prim::ListUnpack"]


def empty_unbinds(graph: Any) -> Iterator[Read]:
    """These have no piece by which to keep them."""
    for node in list(all_nodes(graph)):
        if node.kind() == "aten::unbind" and not node.output().uses()[0].user.outputsSize():
            length = Writer(graph, graph.return_node()).size(*node.inputs())
            yield Read(length, torch.tensor(0), traced_line(node.sourceRange()))


def shown_reads(graph: Any) -> Iterator[tuple[Node, Read]]:
    """Adds the nodes that compute them. Each comes with the node that it is about."""
    for node in list(graph.nodes()):
        if axes := squeezed_axes(node):
            write, line = Writer(graph, node), traced_line(node.sourceRange())
            for axis, is_one in axes.items():
                size = write.size(node.inputsAt(0), write.constant(axis))
                yield (
                    node,
                    Read(write.compute("eq", size, 1, like=True), torch.tensor(is_one), line),
                )
        elif node.kind() == "prim::ListUnpack" and node.input().node().kind().startswith("aten::"):
            maker = node.input().node()
            is_traced = maker.inputsSize() > 0 and traced_shape(maker.inputsAt(0)) is not None
            if is_traced and (count := piece_count(Writer(graph, maker), maker)) is not None:
                line = traced_line(maker.sourceRange())
                yield maker, Read(count, torch.tensor(node.outputsSize()), line)


def fix_squeezed_axes(graph: Any, node: Node) -> None:
    """Names the axes that went, since a check or the user now answers for the others."""
    if axes := squeezed_axes(node):
        write, tensor = Writer(graph, node), node.inputsAt(0)
        gone = [write.constant(axis) for axis, is_one in axes.items() if is_one]
        node.removeAllInputs()
        node.addInput(tensor)
        node.addInput(write.add("prim::ListConstruct", gone, torch.ListType.ofInts()))

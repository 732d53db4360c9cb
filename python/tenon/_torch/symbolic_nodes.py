"""Writes what a `symbolic` method builds as the nodes of passes/torch/lowering/symbolic.cc.

A method may ask for its inputs' sizes, and must be told only those that cannot change. Which those
are comes out only in the conversion. So the method runs with and without each size that matters to
it, and a prim::If on torch::IsKnown picks among the outcomes.
"""

import copy
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import torch

from .script_types import Type, Value
from .symbolic_call import SymbolicCall

if TYPE_CHECKING:
    from .symbolic import Recipe, Step

# Each size that matters doubles the outcomes. Later ones than these are taken as unknown.
MOST_CHOICES = 8
COPIES = ("aten::to", "aten::detach", "aten::lift_fresh", "aten::clone")


class Fact(NamedTuple):
    """A size of an input, or without an axis the value of an integer such as `x.size(1)`."""

    input: int
    axis: int | None
    value: int

    def __str__(self) -> str:
        what = "the value" if self.axis is None else f"the size of axis {self.axis}"
        return f"{what} of its tensor {self.input}"


class NodeWriter:
    """Adds nodes in the place of a call, and notes the tensor constants in `tensors`."""

    def __init__(self, graph: Any, call: Any, method: str, tensors: list[Value]) -> None:
        self.call = self._anchor = call
        self._graph, self._method, self._tensors = graph, method, tensors

    def inside(self, block: Any) -> "NodeWriter":
        writer = copy.copy(self)
        writer._anchor = block.returnNode()
        return writer

    def node(self, kind: str, inputs: Sequence[Value], outputs: int = 1) -> Any:
        node = self._graph.create(kind, inputs, outputs).insertBefore(self._anchor)
        node.copyMetadata(self.call)
        for value in node.outputs():
            value.setType(torch.AnyType.get())
        return node.s_("method", self._method) if "Symbolic" in kind else node

    def constant(self, value: torch.Tensor | int | None) -> Value:
        self._graph.setInsertPoint(self._anchor)
        constant = self._graph.insertConstant(value)
        if isinstance(value, torch.Tensor):
            self._tensors.append(constant)
        return constant

    def list_of(self, items: Sequence[Value]) -> Value:
        type_ = torch.ListType(torch.AnyType.get())
        return self.node("prim::ListConstruct", items).output().setType(type_)

    def failure(self, reason: str) -> Value:
        return self.node("torch::SymbolicFailure", []).s_("reason", reason).output()

    def is_known(self, fact: Fact) -> Value:
        number = self.call.inputsAt(fact.input)
        if fact.axis is not None:
            size = self.node("aten::size", [number, self.constant(fact.axis)])
            number = size.output().setType(torch.IntType.get())
        test = self.node("torch::IsKnown", [number]).i_("value", fact.value)
        return test.output().setType(torch.BoolType.get())

    def step(self, step: "Step", values: Sequence[Value], opsets: Mapping[str, int]) -> list[Value]:
        inputs = [self.constant(None) if n is None else values[n] for n in step.inputs]
        tensors = [self.constant(value) for kind, value in step.attributes.values() if kind == "t"]
        if step.op == "Constant" and tensors:
            return tensors
        operands = [self.list_of(inputs), self.list_of(tensors)]
        node = self.node("torch::Symbolic", operands, len(step.output_types)).s_("op", step.op)
        node.i_("version", opsets.get(step.op.rpartition("::")[0], 1))
        if step.attributes:
            node.ss_("names", list(step.attributes))
            node.ss_("kinds", [kind for kind, _ in step.attributes.values()])
        for position, (kind, value) in enumerate(step.attributes.values()):
            if kind != "t":
                getattr(node, f"{kind}_")(f"value{position}", value)
        for position, (dtype, sizes) in enumerate(step.output_types):
            node.i_(f"dtype{position}", dtype)
            if sizes is not None:
                node.is_(f"sizes{position}", sizes)
        return list(node.outputs())


def is_constant(value: Value) -> bool:
    """The trace of `torch.tensor(2)` is a constant that is copied."""
    node = value.node()
    if node.kind() in COPIES:
        return len(value.uses()) == 1 and all(map(is_constant, node.inputs()))
    return bool(node.kind() == "prim::Constant")


class Outcomes:
    def __init__(self, node: Any, call: SymbolicCall, opsets: Mapping[str, int]) -> None:
        self._call, self._opsets = call, opsets
        self._constants = {
            position: tensor
            for position, tensor in call.small_inputs.items()
            if is_constant(node.inputsAt(position))
        }
        self.facts: list[Fact] = []
        for position, type_ in enumerate(call.input_types):
            if position not in self._constants:
                self.facts += [Fact(position, *each) for each in enumerate(type_.sizes())]
                if type_.dim() == 0 and type_.dtype() == torch.int64:
                    self.facts.append(Fact(position, None, int(call.small_inputs[position])))
        self._recipes: dict[frozenset[Fact], Recipe] = {}

    def _input(self, position: int, known: frozenset[Fact]) -> Type | torch.Tensor:
        told = {fact.axis: fact.value for fact in known if fact.input == position}
        if position in self._constants or None in told:
            return self._call.small_inputs[position]
        type_ = self._call.input_types[position]
        return type_.with_sizes([told.get(axis) for axis in range(type_.dim())])

    def _given(self, facts: Sequence[Fact]) -> "Recipe":
        # Only this needs the inside of torch.onnx, which moves between PyTorch's versions.
        from .symbolic import run_symbolic

        known = frozenset(facts)
        if known not in self._recipes:
            inputs = [self._input(i, known) for i in range(len(self._call.inputs))]
            recipe = self._recipes[known] = run_symbolic(self._call, inputs, self._opsets[""])
            # g.op would silently leave out an attribute that is an unknown size.
            if lost := recipe.omitted - self._given(self.facts).omitted:
                recipe.failure = f"gives None for {min(lost)}"
        return self._recipes[known]

    def write(
        self, writer: NodeWriter, known: list[Fact], open_: list[Fact], unknown: list[Fact]
    ) -> list[Value]:
        """The results, for the facts that the enclosing branches have settled."""
        best = self._given(known + open_)
        if best.failure or best.key() == self._given(known).key():
            return self._write_recipe(writer, best, unknown)
        fact, *rest = open_
        if self._given(known + rest).key() == best.key():
            return self.write(writer, known, rest, unknown)
        if len(known) + len(unknown) >= MOST_CHOICES and not self._given(known + rest).failure:
            return self.write(writer, known, rest, unknown)
        branch = writer.node("prim::If", [writer.is_known(fact)], sum(self._call.is_tensor))
        for now_known, now_unknown in ([*known, fact], unknown), (known, [*unknown, fact]):
            block = branch.addBlock()
            for result in self.write(writer.inside(block), now_known, rest, now_unknown):
                block.registerOutput(result)
        return list(branch.outputs())

    def _write_recipe(
        self, writer: NodeWriter, recipe: "Recipe", unknown: list[Fact]
    ) -> list[Value]:
        if reason := recipe.failure:
            if unknown:
                reason = f"needs {unknown[-1]}, which is not known before run time: it {reason}"
            return [writer.failure(reason)] * sum(self._call.is_tensor)
        values = list(writer.call.inputs())
        for step in recipe.steps:
            values += writer.step(step, values, self._opsets)
        return [
            writer.failure("returns None for a tensor") if number is None else values[number]
            for number in recipe.results
        ]


def write_symbolic_call(
    writer: NodeWriter, call: SymbolicCall, opsets: Mapping[str, int]
) -> list[Value]:
    """A value for each output of the call's node."""
    outcomes = Outcomes(writer.call, call, opsets)
    built = outcomes.write(writer, [], outcomes.facts, [])
    reason = "does not give a tensor that forward changes or stores in an argument"
    built += [writer.failure(reason) for _ in range(call.side_effects)]
    types = writer.call.output().type().elements()
    return [
        writer.node("torch::SymbolicResult", [value]).output().setType(type_)
        for value, type_ in zip(built, types, strict=True)
    ]

"""Puts the call of a Function that has a `symbolic` method into the trace, as one node.

Its `forward` runs unseen by the tracer, and only gives samples for the code after it.
"""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from .._diagnostics import ModelError
from .nesting import held_tensors, is_object, leaves
from .script_types import Type
from .tracer import is_computed, tracer_set_to

# A method may read the value of a constant such as a threshold or a list of sizes.
MOST_READABLE_ELEMENTS = 1024


def as_tuple(result: Any) -> tuple[Any, ...]:
    return result if isinstance(result, tuple) else (result,)


def substituted(value: Any, olds: Sequence[torch.Tensor], news: Sequence[Any]) -> Any:
    """`value`, or a copy of it with other things in the place of tensors, however deep."""
    replacements = {id(old): new for old, new in zip(olds, news, strict=True)}
    held = {id(tensor): tensor for tensor in held_tensors(value)}
    return copy.deepcopy(value, held | replacements) if held.keys() & replacements else value


@dataclass(eq=False, repr=False)
class SymbolicCall:
    function: Any
    args: list[Any]
    inputs: list[torch.Tensor]
    """The tensors in `args` that the method gets as values of a graph."""
    input_types: list[Type]
    small_inputs: dict[int, torch.Tensor]
    """By position, what they held at the call."""
    is_tensor: list[bool]
    """For each result of `forward`."""
    side_effects: int = 0
    """How many more outputs the node has, for tensors that `forward` changed or left behind."""

    @property
    def name(self) -> str:
        return f"{self.function.__name__}.symbolic"

    @property
    def key(self) -> object:
        """Equal for calls that build the same from their inputs."""
        positions = {id(tensor): i for i, tensor in enumerate(self.inputs)}

        def of(leaf: object) -> object:
            is_known_by_id = isinstance(leaf, torch.Tensor) or is_object(leaf)
            return positions.get(id(leaf), id(leaf)) if is_known_by_id else repr(leaf)

        return self.function, tuple((path, of(leaf)) for path, leaf in leaves(self.args, ""))

    def __repr__(self) -> str:
        return self.name

    def arguments(self, values: Sequence[Any]) -> list[Any]:
        return [substituted(each, self.inputs, values) for each in self.args]


class Recorder(torch.autograd.Function):  # type: ignore[misc, unused-ignore]
    """The tracer makes a prim::PythonOp of it, which its passes know to keep."""

    @staticmethod
    def forward(_: Any, __: SymbolicCall, results: list[torch.Tensor], *___: Any) -> Any:
        outputs = tuple(results)
        results.clear()  # the node holds on to its arguments
        return outputs


def at_line_of(method: Any, apply: Callable[..., Any]) -> Callable[..., Any]:
    """The tracer locates a node at the innermost Python frame, which should be the user's."""
    while hasattr(method, "__wrapped__"):
        method = method.__wrapped__
    call: Any = lambda *args: apply(*args)  # noqa: E731
    if code := getattr(method, "__code__", None):
        place = {"co_filename": code.co_filename, "co_firstlineno": code.co_firstlineno}
        call.__code__ = call.__code__.replace(**place)
    return call  # type: ignore[no-any-return]


class WriteDetector:
    def __init__(self, tensor: torch.Tensor) -> None:
        self.tensor = tensor
        # A tensor that was made in inference mode does not count its writes.
        self._before = tensor.clone() if tensor.is_inference() else tensor._version

    def saw_write(self) -> bool:
        if isinstance(self._before, int):
            return bool(self._before != self.tensor._version)
        old, new = self._before, self.tensor
        return old.shape != new.shape or not ((old == new) | ((old != old) & (new != new))).all()


def trace_symbolic_call(
    function: Any, args: tuple[Any, ...], run: Callable[[], Any], apply: Callable[..., Any]
) -> Any:
    """`run` calls the Function behind the tracer's back, and `apply` calls one in its sight."""
    # The copy of a torch.Size would have numbers for its traced sizes.
    args = tuple(tuple(each) if isinstance(each, torch.Size) else each for each in args)
    held = {id(tensor): tensor for tensor in held_tensors(args)}
    # As in torch.onnx, a weight inside another argument stays a tensor.
    inputs = [t for t in held.values() if any(t is each for each in args) or is_computed(t)]
    with tracer_set_to(None):
        call = SymbolicCall(
            function,
            [substituted(each, inputs, inputs) for each in args],
            inputs,
            [torch.TensorType.create_from_tensor(tensor) for tensor in inputs],
            {
                position: tensor.detach().clone()
                for position, tensor in enumerate(inputs)
                if tensor.numel() <= MOST_READABLE_ELEMENTS
            },
            [],
        )
        detectors = [WriteDetector(tensor) for tensor in inputs]
        result = run()
        for each in as_tuple(result):
            if each is not None and not isinstance(each, torch.Tensor):
                raise ModelError(
                    f"{function.__name__}.forward returns a {type(each).__name__}, which "
                    f"{call.name} cannot stand for: return tensors or None"
                )
        call.is_tensor = [each is not None for each in as_tuple(result)]
        tensors = [each for each in as_tuple(result) if each is not None]
        written = [each.tensor for each in detectors if each.saw_write()]
        lost = [t for t in written if not any(t is each for each in tensors)]
        left_behind = [tensor for tensor in held_tensors(args) if id(tensor) not in held]
        call.side_effects = len(lost) + len(left_behind)
        samples = [tensor.detach().clone() for tensor in tensors + lost] + left_behind
    outputs = list(at_line_of(function.symbolic, apply)(Recorder, call, samples, *inputs))
    for position, tensor in enumerate(tensors + lost):
        if any(tensor is each for each in written):
            with torch.no_grad():
                outputs[position] = tensor.copy_(outputs[position])
    given = iter(outputs)
    results = tuple(next(given) if is_tensor else None for is_tensor in call.is_tensor)
    return results if isinstance(result, tuple) else results[0]

"""Runs a module as after `eval()`, and leaves no mark on it."""

import contextlib
import copy
from collections.abc import Iterator
from typing import Any

import torch

from .._diagnostics import ModelError
from .tensors import is_dense


@contextlib.contextmanager
def isolated(root: object) -> Iterator[None]:
    """Afterwards the modes, attributes, tensors and the CPU's random numbers are as before.

    The module itself runs, not a copy: many cannot be copied, and hooks would see the original.
    """
    with contextlib.ExitStack() as undo, torch.no_grad(), torch.random.fork_rng(devices=[]):
        tensors: dict[int, torch.Tensor] = {}
        for module in root.modules() if isinstance(root, torch.nn.Module) else ():
            tensors |= {id(tensor): tensor for tensor in tensors_of(module)}
            shield_attributes(module, undo)
        for tensor in tensors.values():
            # A write then lands in the copy, and whoever holds the tensor sees the original again.
            undo.callback(setattr, tensor, "data", tensor.data)
            with torch.inference_mode(tensor.is_inference()):
                tensor.data = tensor.data.clone()
        yield


def tensors_of(module: torch.nn.Module) -> Iterator[torch.Tensor]:
    for value in [*module._parameters.values(), *module._buffers.values(), *attributes_of(module)]:
        if torch.nn.parameter.is_lazy(value):
            raise ModelError(f"a {type(module).__name__} has no weights yet: run the module once")
        if isinstance(value, torch.Tensor) and is_dense(value) and not value.is_quantized:
            yield value


def attributes_of(module: torch.nn.Module) -> Iterator[object]:
    """With the items of containers. Anything deeper may be cyclic."""
    for value in vars(module).values():
        if isinstance(value, dict):
            yield from value.values()
        else:
            yield from value if isinstance(value, list | tuple) else [value]


def shield_attributes(module: torch.nn.Module, undo: contextlib.ExitStack) -> None:
    if isinstance(module, torch.jit.ScriptModule):
        # Its attributes live in C++, and a frozen one has none.
        if module._c.hasattr("training"):
            undo.callback(module._c.setattr, "training", module._c.getattr("training"))
            module._c.setattr("training", False)
        return
    attributes = vars(module)
    for value in [attributes, *attributes.values()]:
        if isinstance(value, dict | list | set):
            undo.callback(refill, value, copy.copy(value))
    # Not by eval(), which a class may override to merge its weights.
    module.training = False


def refill(container: Any, old: Any) -> None:
    """Touches only one that changed, since it may be a kind that cannot."""

    def identities(each: Any) -> list[int]:
        return [*map(id, each), *map(id, each.values() if isinstance(each, dict) else ())]

    if identities(container) != identities(old):
        container.clear()
        container.extend(old) if isinstance(container, list) else container.update(old)

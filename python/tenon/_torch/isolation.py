"""Runs a module as after `eval()`, and leaves no mark on it."""

import contextlib
import copy
import threading
from collections.abc import Iterable, Iterator
from typing import Any

import torch

from .._diagnostics import ModelError
from .nesting import leaves
from .tensors import is_dense
from .tracer import trace_as, tracer_set_to


@contextlib.contextmanager
def isolated(root: torch.nn.Module) -> Iterator[None]:
    """Afterwards the modes, attributes, tensors and the CPU's random numbers are as before.

    The module itself runs, not a copy: many cannot be copied, and hooks would see the original.
    """
    with contextlib.ExitStack() as undo, torch.no_grad(), torch.random.fork_rng(devices=[]):
        tensors: dict[int, torch.Tensor] = {}
        own_modes = modules_with_their_own_modes(root)
        for module in root.modules():
            tensors |= {id(tensor): tensor for tensor in tensors_of(module)}
            shield_attributes(module, undo)
            if module not in own_modes and not isinstance(module, torch.jit.ScriptModule):
                module.training = False
        shield_tensors(tensors.values(), {}, undo)
        yield


@contextlib.contextmanager
def shielding_constants(graph: Any) -> Iterator[None]:
    """A trace holds the tensors of other modules as constants, and a run may write to them."""
    nodes = [each for each in graph.findAllNodes("prim::Constant") if each.hasAttribute("value")]
    # Only those: one that stands for a Python number would lose that, and promote as a double.
    aliases = graph.alias_db()
    written = (node for node in nodes if aliases.has_writers(node.output()))
    held = [node.t("value") for node in written if node.kindOf("value") == "t"]
    with contextlib.ExitStack() as undo:
        shield_tensors({id(each): each for each in held if is_dense(each)}.values(), {}, undo)
        yield


def shield_tensors(
    tensors: Iterable[torch.Tensor],
    storages: dict[int, torch.UntypedStorage],
    undo: contextlib.ExitStack,
) -> None:
    for tensor in tensors:
        # A write then lands in the copy, and whoever holds the tensor sees the original again.
        undo.callback(setattr, tensor, "data", tensor.data)
        with torch.inference_mode(tensor.is_inference()):
            tensor.data = twin_of(tensor.data, storages)


def modules_with_their_own_modes(root: torch.nn.Module) -> set[torch.nn.Module]:
    """What an overridden train() or eval() does can be neither guessed nor undone."""
    found = set()
    for module in root.modules():
        kind, base = type(module), torch.nn.Module
        if module not in found and (kind.train is not base.train or kind.eval is not base.eval):
            if module.training:
                raise ModelError(f"{kind.__name__} overrides train() or eval(): call eval() first")
            found.update(module.modules())
    return found


class Strangers:
    """Modules that `root` uses, but that are no submodules of it.

    `root.eval()` does not reach them, so they keep their modes. A trace has no names for their
    parameters, and takes them as constants.
    """

    def __init__(self, root: torch.nn.Module, undo: contextlib.ExitStack) -> None:
        self._undo, self._thread = undo, threading.get_ident()
        self._modules = set(root.modules())
        self._storages: dict[int, torch.UntypedStorage] = {}
        held = [tensor for module in root.modules() for tensor in tensors_of(module)]
        plain = [tensor for tensor in held if not isinstance(tensor, torch.nn.Parameter)]
        self._tensors = {id(t): t for t in [*root.parameters(), *root.buffers(), *plain]}
        self._admit_tensors(held)
        # Those in a plain list may be used without a call, as in `self.layers[0].weight`.
        for value in [each for module in root.modules() for each in attributes_of(module)]:
            is_stranger = isinstance(value, torch.nn.Module) and value not in self._modules
            if is_stranger and not any(map(torch.nn.parameter.is_lazy, value.parameters())):
                self._admit(value)

    def before_call(self, module: torch.nn.Module, _: object) -> None:
        if module in self._modules or threading.get_ident() != self._thread:
            return
        if isinstance(module, torch.jit.ScriptModule) and torch.jit.is_tracing():
            raise ModelError(
                f"a compiled {module.original_name} is called that is no submodule of what is "
                "converted: convert a module that has it as an attribute"
            )
        self._admit(module)

    def _admit(self, stranger: torch.nn.Module) -> None:
        for module in stranger.modules():
            if module in self._modules or isinstance(module, torch.jit.ScriptModule):
                continue
            self._modules.add(module)
            self._admit_tensors(tensors_of(module))
            shield_attributes(module, self._undo)

    def _admit_tensors(self, tensors: Iterable[torch.Tensor]) -> None:
        with tracer_set_to(None):
            new = {id(tensor): tensor for tensor in tensors if id(tensor) not in self._tensors}
            values = [(tensor, tensor.detach()) for tensor in new.values()]
            shield_tensors(new.values(), self._storages, self._undo)
        self._tensors |= new
        for tensor, value in values:
            # The tracer refuses a constant that requires a gradient.
            if isinstance(tensor, torch.nn.Parameter) and torch.jit.is_tracing():
                trace_as(tensor, value)


@contextlib.contextmanager
def admitting_strangers(root: torch.nn.Module) -> Iterator[None]:
    """Goes inside `isolated` and inside the trace. Leaves no mark on other modules either."""
    with contextlib.ExitStack() as undo:
        hook = Strangers(root, undo).before_call
        with torch.nn.modules.module.register_module_forward_pre_hook(hook):
            yield


def twin_of(tensor: torch.Tensor, storages: dict[int, torch.UntypedStorage]) -> torch.Tensor:
    """A copy. Those of tensors that share memory do too, through the copies in `storages`."""
    if type(tensor) is not torch.Tensor or tensor.is_meta or tensor.is_conj() or tensor.is_neg():
        return tensor.clone()
    storage = tensor.untyped_storage()
    if storage.data_ptr() not in storages:
        storages[storage.data_ptr()] = storage.clone()
    layout = tensor.storage_offset(), tensor.shape, tensor.stride()
    return tensor.new_empty(0).set_(storages[storage.data_ptr()], *layout)


def tensors_of(module: torch.nn.Module) -> Iterator[torch.Tensor]:
    for value in [*module._parameters.values(), *module._buffers.values(), *attributes_of(module)]:
        if torch.nn.parameter.is_lazy(value):
            raise ModelError(f"a {type(module).__name__} has no weights yet: run the module once")
        if isinstance(value, torch.Tensor) and is_dense(value) and not value.is_quantized:
            yield value


def attributes_of(module: torch.nn.Module) -> Iterator[Any]:
    """With the items of containers. Anything deeper may be cyclic."""
    is_script = isinstance(module, torch.jit.ScriptModule)
    for value in (script_attributes(module) if is_script else vars(module)).values():
        if isinstance(value, dict):
            yield from value.values()
        else:
            yield from value if isinstance(value, list | tuple) else [value]


def shield_attributes(module: torch.nn.Module, undo: contextlib.ExitStack) -> None:
    if isinstance(module, torch.jit.ScriptModule):
        undo.callback(restore_script, module, script_attributes(module))
        if module._c.hasattr("training"):  # a frozen one has none
            module._c.setattr("training", False)
        return
    attributes = vars(module)
    for value in [attributes, *attributes.values()]:
        if isinstance(value, dict | list | set):
            undo.callback(refill, value, copy.copy(value))


def refill(container: Any, old: Any) -> None:
    """Touches only one that changed, since it may be a kind that cannot."""

    def identities(each: Any) -> list[int]:
        return [*map(id, each), *map(id, each.values() if isinstance(each, dict) else ())]

    if identities(container) != identities(old):
        container.clear()
        container.extend(old) if isinstance(container, list) else container.update(old)


def script_attributes(module: torch.jit.ScriptModule) -> dict[str, Any]:
    """They live in C++, so the containers are copies."""
    return dict(torch._C._jit_debug_module_iterators(module._c)["named_attributes"])


def restore_script(module: torch.jit.ScriptModule, old: dict[str, Any]) -> None:
    def summary(value: object) -> list[tuple[str, object]]:
        return [
            (path, id(leaf) if isinstance(leaf, torch.Tensor) else repr(leaf))
            for path, leaf in leaves(value, "")
            if isinstance(leaf, torch.Tensor | int | float | str | None)
        ]

    for name, value in script_attributes(module).items():
        if summary(value) != summary(old[name]):
            module._c.setattr(name, old[name])

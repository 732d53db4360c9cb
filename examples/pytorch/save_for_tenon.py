"""Writes a PyTorch module as the two files that `tenon opt` reads. See docs/use/pytorch.md."""

from enum import Enum
from pathlib import Path

import torch
from safetensors.torch import save_file

INTERNAL = set(vars(torch.nn.Module())) - {"training"}


def is_plain(value: object) -> bool:
    if isinstance(value, dict):
        return type(value) is dict and is_plain(list(value.items()))
    if isinstance(value, list | tuple):
        return all(map(is_plain, value))
    return isinstance(value, bool | int | float | str | Enum | None)


def plain(value: object) -> object:
    """With Python's own floats, whose repr has every digit and nothing else, unlike NumPy's."""
    if isinstance(value, dict):
        return {plain(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(plain, value))
    if isinstance(value, Enum):
        return value.name
    return float(value) if isinstance(value, float) else value


def state(model: torch.nn.Module) -> tuple[dict[str, torch.Tensor], dict[str, str]]:
    """All tensors by dotted name, and the plain attributes that a scripted graph reads."""
    tensors, metadata = {}, {}
    for path, module in model.named_modules(remove_duplicate=False):
        for name, value in (vars(module) | module._parameters | module._buffers).items():
            key = f"{path}.{name}".lstrip(".")
            if torch.is_tensor(value):
                tensors[key] = value
            elif name not in INTERNAL and is_plain(value):
                metadata[key] = repr(plain(value))
    return tensors, metadata


def save(model: torch.nn.Module, compiled: torch.jit.ScriptModule, stem: str) -> None:
    """`compiled` is `model`, traced or scripted. Writes STEM.ir and STEM.safetensors."""
    graph = compiled.inlined_graph
    for node in graph.findAllNodes("prim::PythonOp"):
        if hasattr(getattr(node.pyobj(), "__self__", None), "symbolic"):
            raise ValueError(f"the text cannot hold {node.pyname()}.symbolic: use tenon.from_torch")
    # Turns the traced body of each autograd.Function into a block, which the text shows.
    torch._C._jit_pass_onnx_autograd_function_process(graph)
    tensors, metadata = state(model)
    # The text rounds tensor constants, and leaves out those of more than ten elements.
    for node in graph.findAllNodes("prim::Constant"):
        if node.hasAttribute("value") and node.kindOf("value") == "t":
            tensors["%" + node.output().debugName()] = node.t("value")
            node.output().inferTypeFrom(node.t("value"))  # loading and freezing forget it
    Path(f"{stem}.ir").write_text(str(graph), encoding="utf-8")
    copies = {name: t.detach().cpu().contiguous().clone() for name, t in tensors.items()}
    save_file(copies, f"{stem}.safetensors", metadata)

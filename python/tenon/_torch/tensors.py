"""PyTorch's tensors as the extension module takes them."""

from collections.abc import Mapping
from typing import TypeAlias

import torch

from .._diagnostics import ModelError

Buffer: TypeAlias = tuple[str, tuple[int, ...], torch.Tensor]

ELEMENT_TYPES = {
    "torch.bool": "bool",
    "torch.float16": "f16",
    "torch.bfloat16": "bf16",
    "torch.float32": "f32",
    "torch.float64": "f64",
    "torch.int8": "i8",
    "torch.int16": "i16",
    "torch.int32": "i32",
    "torch.int64": "i64",
    "torch.uint8": "u8",
    "torch.uint16": "u16",
    "torch.uint32": "u32",
    "torch.uint64": "u64",
    "torch.complex64": "c64",
    "torch.complex128": "c128",
    "torch.float8_e4m3fn": "f8e4m3fn",
    "torch.float8_e4m3fnuz": "f8e4m3fnuz",
    "torch.float8_e5m2": "f8e5m2",
    "torch.float8_e5m2fnuz": "f8e5m2fnuz",
}


def is_dense(tensor: torch.Tensor) -> bool:
    return bool(tensor.layout == torch.strided and not tensor.is_nested)


def element_type(name: str, tensor: torch.Tensor) -> str:
    """As `.tir` spells it. Refuses a tensor that Tenon cannot hold."""
    if not is_dense(tensor):
        raise ModelError(f"the tensor {name!r} is sparse or nested; only dense ones are supported")
    if str(tensor.dtype) not in ELEMENT_TYPES:
        raise ModelError(f"the tensor {name!r} has the dtype {tensor.dtype}, which is unsupported")
    return ELEMENT_TYPES[str(tensor.dtype)]


def to_buffer(name: str, tensor: torch.Tensor) -> Buffer:
    """Copies only a tensor that is not contiguous, or not on the CPU."""
    spelling = element_type(name, tensor)
    if tensor.is_meta:
        raise ModelError(f"the tensor {name!r} is on the meta device, so it has no values")
    plain = tensor.detach().cpu().resolve_conj().resolve_neg().contiguous()
    return spelling, tuple(plain.shape), plain.as_strided([plain.numel()], [1]).view(torch.uint8)


def port_buffer(name: str, tensor: torch.Tensor) -> Buffer:
    """As an input or an output of the model, where a complex tensor is pairs of floats."""
    is_complex = is_dense(tensor) and tensor.is_complex()
    return to_buffer(name, torch.view_as_real(tensor.resolve_conj()) if is_complex else tensor)


def identity(tensor: torch.Tensor) -> object:
    """Equal for tied weights, which need not be one Python object."""
    if not is_dense(tensor) or not tensor.data_ptr():
        return id(tensor)
    place = tensor.device, tensor.data_ptr(), tensor.shape, tensor.stride()
    return place, tensor.dtype, tensor.is_conj(), tensor.is_neg()


def overlapping(tensors: Mapping[str, torch.Tensor]) -> list[tuple[str, str]]:
    """Pairs of names whose tensors span some of the same memory. Each such name is in one."""
    spans = []
    for name, tensor in tensors.items():
        if tensor.numel():
            steps = zip(tensor.shape, tensor.stride(), strict=True)
            size = (1 + sum((n - 1) * stride for n, stride in steps)) * tensor.element_size()
            spans.append((tensor.data_ptr(), tensor.data_ptr() + size, name))
    pairs, reach, furthest = [], 0, ""
    for start, end, name in sorted(spans):
        if start < reach:
            pairs.append((furthest, name))
        if end > reach:
            reach, furthest = end, name
    return pairs

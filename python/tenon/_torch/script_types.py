"""TorchScript's types, and whether the values of an example fit them."""

from typing import Any, TypeAlias

import torch

from .._diagnostics import UsageError

Value: TypeAlias = Any  # torch._C.Value, and so on
Type: TypeAlias = Any

NUMBER_KINDS = {"IntType": (int, bool), "FloatType": (float, int), "BoolType": (bool,)}
CHECKED_KINDS = {*NUMBER_KINDS, "TensorType", "StringType", "ListType", "TupleType", "DictType"}


def fitted(name: str, value: Any, type_: Type) -> Any:
    """A leaf of the example, as a script would take it."""
    kind = type_.kind()
    if type(value) in NUMBER_KINDS.get(kind, ()):
        return NUMBER_KINDS[kind][0](value)
    if kind == "IntType" and isinstance(value, torch.dtype | torch.layout | torch.memory_format):
        return value
    if kind in CHECKED_KINDS and kind_of(value) != kind:
        raise mismatch(name, value, type_)
    if kind == "TensorType":
        require_as_traced(name, value, type_)
    return value


def type_of(value: object) -> Type:
    """Of a tensor, a number or a string; otherwise None."""
    if isinstance(value, torch.Tensor):
        return torch.TensorType.get()
    types = {
        bool: torch.BoolType,
        int: torch.IntType,
        float: torch.FloatType,
        str: torch.StringType,
    }
    return types[type(value)].get() if type(value) in types else None


def kind_of(value: object) -> str | None:
    type_ = type_of(value)
    return None if type_ is None else str(type_.kind())


def without_sizes(type_: Type) -> Type:
    """A trace's types have the sizes that it saw, which the example need not have."""
    kind, contained = type_.kind(), type_.containedTypes()
    if kind == "TensorType":
        return torch.TensorType.get()
    if kind == "TupleType":
        return torch.TupleType([without_sizes(each) for each in contained])
    if kind in ("ListType", "DictType"):
        return getattr(torch, kind)(*map(without_sizes, contained))
    return type_


def mismatch(name: str, value: object, type_: Type) -> UsageError:
    length = f" of {len(value)}" if isinstance(value, list | tuple) else ""
    return UsageError(
        f"in the example, {name!r} is a {type(value).__name__}{length}, "
        f"but the module takes {type_.annotation_str}"
    )


def require_as_traced(name: str, tensor: torch.Tensor, type_: Type) -> None:
    if type_.dtype() not in (None, tensor.dtype) or type_.dim() not in (None, tensor.dim()):
        raise UsageError(
            f"in the example, {name!r} is {tensor.dtype} of rank {tensor.dim()}, "
            f"but it was traced as {type_.dtype()} of rank {type_.dim()}"
        )


def require_length(argument: Value, name: str, value: object) -> None:
    """A traced list has one length."""
    for use in argument.uses():
        node = use.user
        is_unpacked = node.kind() == "prim::ListUnpack" and node.owningBlock().owningNode() is None
        if is_unpacked and isinstance(value, list | tuple) and len(value) != node.outputsSize():
            raise UsageError(
                f"in the example, {name!r} has {len(value)} items, "
                f"but the module takes {node.outputsSize()}"
            )

"""Walks tuples, lists, dicts, dataclasses, and the classes that are registered as pytrees.

A leaf is named by its path, such as "x.0.mask". Importing this does not import PyTorch.
"""

import collections
import copy
import dataclasses
import enum
import inspect
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import torch

BUILT_IN = (tuple, list, dict, collections.OrderedDict, collections.defaultdict)


def plain_parts(value: Any) -> list[tuple[Any, Any]] | None:
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, list | tuple):
        return list(enumerate(value))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return [(field.name, getattr(value, field.name)) for field in dataclasses.fields(value)]
    return None


def pytree_of(value: Any) -> Any:
    """How its class is registered with PyTorch to be taken apart, if it is."""
    registry = sys.modules.get("torch.utils._pytree")
    if registry is None or type(value) in BUILT_IN:
        return None
    return registry.SUPPORTED_NODES.get(type(value))


def parts(value: Any) -> list[tuple[Any, Any]] | None:
    """The keys and items of a container. None for a leaf."""
    if (pytree := pytree_of(value)) is None:
        return plain_parts(value)
    items = list(pytree.flatten_fn(value)[0])
    if pytree.flatten_with_keys_fn is not None:
        keys = [key for key, _ in pytree.flatten_with_keys_fn(value)[0]]
        names = [getattr(k, "key", getattr(k, "name", i)) for i, k in enumerate(keys)]
        return list(zip(names, items, strict=True))
    # A registered dataclass or mapping still has names for its items.
    unused, named = plain_parts(value) or [], []
    for position, item in enumerate(items):
        found = next((i for i, (_, each) in enumerate(unused) if each is item), None)
        named.append((position, item) if found is None else unused.pop(found))
    return named


def has_names(value: Any) -> bool:
    """Whether its parts have names of their own, and not only positions."""
    keys = [key for key, _ in parts(value) or ()]
    return isinstance(value, Mapping) or any(isinstance(key, str) for key in keys)


def leaves(value: Any, name: str) -> Iterator[tuple[str, Any]]:
    items = parts(value)
    if items is None:
        yield name, value
    for key, item in items or ():
        yield from leaves(item, f"{name}.{key}" if name else str(key))


def map_leaves(value: Any, function: Callable[[Any], Any]) -> Any:
    """A copy of the containers, of the same classes. Leaves come in the order of `leaves`."""
    items = parts(value)
    if items is None:
        return function(value)
    if (pytree := pytree_of(value)) is not None:
        children = [map_leaves(item, function) for _, item in items]
        return pytree.unflatten_fn(children, pytree.flatten_fn(value)[1])
    mapped = {key: map_leaves(item, function) for key, item in items}
    if isinstance(value, tuple):
        return getattr(type(value), "_make", type(value))(mapped.values())
    if isinstance(value, Mapping) and not isinstance(value, MutableMapping):
        return mapped
    result = copy.copy(value)
    for key, item in mapped.items():
        if isinstance(value, list | MutableMapping):
            result[key] = item
        else:
            object.__setattr__(result, key, item)  # the dataclass may be frozen
    return result


def is_object(leaf: object) -> bool:
    """Whether it has state that the walk through containers does not see."""
    import torch

    has_state = hasattr(leaf, "__dict__") or bool(getattr(leaf, "__slots__", ()))
    is_code = inspect.isroutine(leaf) or inspect.isclass(leaf) or inspect.ismodule(leaf)
    return has_state and not is_code and not isinstance(leaf, torch.Tensor | enum.Enum)


def held_tensors(root: object) -> Iterator["torch.Tensor"]:
    """Each tensor that containers and objects hold, once."""
    import torch

    pending, seen = [root], {}
    while pending:
        value = pending.pop()
        if id(value) in seen:
            continue
        seen[id(value)] = value
        if isinstance(value, torch.Tensor):
            yield value
        elif (items := plain_parts(value)) is not None:
            pending += [item for _, item in reversed(items)]
        elif isinstance(value, set | frozenset | collections.deque):
            pending += value
        if is_object(value):
            pending.append(object.__getstate__(value))


def distinct(names: Iterable[str]) -> list[str]:
    """The same names, with underscores after those that are empty or taken."""
    taken: dict[str, None] = {}
    for name in names:
        while not name or name in taken:
            name += "_"
        taken[name] = None
    return list(taken)

"""Walks tuples, lists, dicts and dataclasses. A leaf is named by its path, such as "x.0.mask"."""

import copy
import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping
from typing import Any


def parts(value: Any) -> list[tuple[Any, Any]] | None:
    """The keys and items of a container. None for a leaf."""
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, list | tuple):
        return list(enumerate(value))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return [(field.name, getattr(value, field.name)) for field in dataclasses.fields(value)]
    return None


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


def distinct(names: Iterable[str]) -> list[str]:
    """The same names, with underscores after those that are empty or taken."""
    taken: dict[str, None] = {}
    for name in names:
        while not name or name in taken:
            name += "_"
        taken[name] = None
    return list(taken)

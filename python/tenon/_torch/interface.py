"""The converted model's inputs and outputs: which there are, their names, and their sizes."""

import operator
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from .. import _command
from .._command import Flags, Names
from .._diagnostics import UsageError
from .._registry import Plugins
from .nesting import distinct

DynamicAxes: TypeAlias = Mapping[str, Mapping[int, str] | Sequence[int]]


@dataclass(eq=False)
class Input:
    """A tensor of the example, or a number that a script takes."""

    path: str
    value: object
    element_type: str | None = None
    """As `.tir` spells it. None for a number."""
    shape: tuple[int, ...] = ()


def identifier(name: str) -> str:
    """A name that TorchScript's text and the command's flags can hold."""
    return re.sub(r"\W|^(?=\d)", "_", name, flags=re.ASCII)


def lies_in(path: str, name: str) -> bool:
    return path == name or path.startswith(f"{name}.")


class Interface:
    def __init__(
        self,
        example: Sequence[Input],
        input_names: Names | None,
        output_names: Names | None,
        dynamic_axes: DynamicAxes,
        constant_inputs: Names,
        plugins: Plugins = (),
    ) -> None:
        self.plugins = plugins
        self.inputs = list(example)
        self.input_names = distinct(each.path for each in example)
        constants = {
            each
            for name in _command.names(constant_inputs)
            for each in self._find("constant_inputs", name)
        }
        self.inputs = [each for each in example if each not in constants]
        self.input_names = distinct(each.path for each in self.inputs)
        self._output_names = None if output_names is None else _command.names(output_names)
        if input_names is not None:
            self._rename_inputs(_command.names(input_names))
        for name, count in Counter(self.input_names + (self._output_names or [])).items():
            if count > 1 or not name:
                raise UsageError(f"each input and output needs a name of its own, not {name!r}")
        # What each is called until the conversion is done.
        self.labels = dict(
            zip(self.inputs, distinct(map(identifier, self.input_names)), strict=True)
        )
        self._shapes: dict[Input, list[int | str]] = {e: list(e.shape) for e in self.inputs}
        for name, axes in dynamic_axes.items():
            # torch.onnx.export wants to be told of outputs too. Here their sizes are inferred.
            if name not in (self._output_names or ()):
                for each in self._find("dynamic_axes", name):
                    self._free_axes(each, axes)
        self._require_equal_sizes()

    def _find(self, keyword: str, name: str) -> list[Input]:
        named = zip(self.inputs, self.input_names, strict=True)
        found = [each for each, its_name in named if its_name == name]
        found = found or [each for each in self.inputs if lies_in(each.path, name)]
        if not found:
            raise UsageError(
                f"{keyword}: no input is named {name!r}; "
                f"the inputs are {', '.join(self.input_names) or 'none'}"
            )
        return found

    def _rename_inputs(self, names: list[str]) -> None:
        if len(names) != len(self.inputs):
            raise UsageError(
                f"input_names needs one name for each of the inputs "
                f"{', '.join(self.input_names)}, and has {len(names)}"
            )
        self.input_names = names

    def _free_axes(self, each: Input, axes: Mapping[int, str] | Sequence[int]) -> None:
        rank = len(each.shape)
        for axis in axes:
            if not -rank <= operator.index(axis) < rank:
                raise UsageError(f"dynamic_axes: {each.path!r} has rank {rank}, so no axis {axis}")
            name = axes[axis] if isinstance(axes, Mapping) else f"{self.labels[each]}_{axis % rank}"
            if not isinstance(name, str) or not name or name != identifier(name):
                raise UsageError(f"dynamic_axes: a size is named by an identifier, not {name!r}")
            self._shapes[each][axis] = name

    def _require_equal_sizes(self) -> None:
        """The optimizer relies on it, so a name that the example belies must not pass."""
        seen: dict[int | str, int] = {}
        for each, shape in self._shapes.items():
            for name, size in zip(shape, each.shape, strict=True):
                if seen.setdefault(name, size) != size:
                    raise UsageError(
                        f"dynamic_axes: equal names promise equal sizes, but in the example "
                        f"{name!r} is both {seen[name]} and {size}"
                    )

    def dynamic_axes(self, each: Input) -> dict[int, str]:
        sizes = enumerate(self._shapes.get(each, ()))
        return {axis: size for axis, size in sizes if isinstance(size, str)}

    def output_names(self, default: list[str] | None) -> list[str] | None:
        return default if self._output_names is None else self._output_names

    def number_names(self) -> list[str]:
        return [each.path for each in self.inputs if not each.element_type]

    def flags(self) -> Flags:
        tensors = [each for each in self.inputs if each.element_type]
        return {
            "input-type": [f"{self.labels[each]}={each.element_type}" for each in tensors],
            "input-shape": [
                f"{self.labels[each]}={_command.sizes(self._shapes[each])}" for each in tensors
            ],
        }

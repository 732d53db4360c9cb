"""A TorchScript graph as text, with all that the text loses: weights, constants and attributes."""

import enum
import re
from collections.abc import Callable, Mapping
from typing import Any

import torch

from .. import _command
from .._diagnostics import ModelError
from .functions import Functions
from .interface import Input, Interface, identifier
from .nesting import leaves
from .script_types import (
    CHECKED_KINDS,
    Type,
    Value,
    fitted,
    kind_of,
    mismatch,
    require_length,
    type_of,
    without_sizes,
)
from .tensors import Buffer, identity, overlapping, to_buffer


def literal(value: object) -> str | None:
    """As Tenon reads it back, with every digit. None if it has no such spelling."""
    if isinstance(value, enum.Enum):
        return repr(value.name)
    if isinstance(value, torch.device):
        return repr(str(value))
    if isinstance(value, bool | int | float | str | None):
        return repr(value)
    if isinstance(value, dict):
        items = [f"{literal(key)}: {literal(item)}" for key, item in value.items()]
        return None if literal([*value, *value.values()]) is None else f"{{{', '.join(items)}}}"
    if isinstance(value, list | tuple):
        texts = [text for item in value if (text := literal(item)) is not None]
        return f"[{', '.join(texts)}]" if len(texts) == len(value) else None
    return None


def holds_tensors(value: object) -> bool:
    return any(isinstance(leaf, torch.Tensor) for _, leaf in leaves(value, ""))


class Graph:
    """Edits `graph`, a copy of the script's, so that it takes plain inputs and names each tensor.

    `arguments` has the script's arguments in order, with an Input for each leaf that may be one.
    `labels` names those that are. `root` is an attribute to leave out of all names.
    """

    def __init__(
        self,
        script: Any,
        graph: Any,
        arguments: Mapping[str, Any],
        labels: Mapping[Input, str],
        functions: Functions,
        root: str,
    ) -> None:
        self.weights: dict[str, Buffer] = {}
        self.attributes: dict[str, str] = {}
        self._labels = labels
        self._root = root
        self._graph = graph
        self._tensors: dict[str, torch.Tensor] = {}
        self._values: dict[str, Value] = {}
        self._weight_values: dict[object, Value] = {}
        self._inputs: dict[str, Value] = {}
        self._start = self._graph.prependNode(self._graph.create("prim::Constant"))
        self._self: Value = (
            next(self._graph.inputs()) if isinstance(script, torch.ScriptMethod) else None
        )

        self._expand_constants()
        if self._self is not None:
            self._bind_attributes(script.owner)
        self._flatten_inputs(arguments)
        self._start.destroy()
        for node in self._graph.findAllNodes("prim::Constant"):
            if node.hasAttribute("value") and node.kindOf("value") == "t":
                self._lend(f"%{node.output().debugName()}", node.t("value"), node.output())
                node.output().inferTypeFrom(node.t("value"))  # loading and freezing forget it
        self._refuse_writes_to_shared_memory()
        for value in functions.build_symbolics(self._graph):
            self._lend(f"%{value.debugName()}", value.node().t("value"), value)
        self.text = self._print().encode()

    def keywords(self) -> dict[str, Any]:
        """For `_command.run`."""
        return {"model": self.text, "weights": self.weights, "attributes": self.attributes}

    def sizes(self, interface: Interface) -> dict[int, str]:
        """What the conversion answers to `tenon::ask_sizes`, by id, where it then stops."""
        try:
            _command.run(
                "opt",
                _command.IN_MEMORY,
                {"output": _command.IN_MEMORY, "plugins": interface.plugins, **interface.flags()},
                **self.keywords(),
            )
        except ModelError as stop:
            titles = "\n".join(d.title for d in stop.diagnostics if d.code == "torch-sizes")
            return {int(id_): sizes for id_, sizes in re.findall(r"(\d+) \[(.*)\]", titles)}
        return {}

    def _lend(self, name: str, tensor: torch.Tensor, value: Value) -> None:
        self.weights[name] = to_buffer(name, tensor)
        self._tensors[name], self._values[name] = tensor, value

    def _refuse_writes_to_shared_memory(self) -> None:
        """In the model each weight has memory of its own, so the other would not see the write."""
        pairs = overlapping(self._tensors)
        aliases: Any = self._graph.alias_db() if pairs else None
        for pair in pairs:
            if any(aliases.has_writers(self._values[name]) for name in pair):
                raise ModelError(
                    f"the tensors {pair[0]!r} and {pair[1]!r} overlap in memory, and the module "
                    "may write to one: keep one tensor, and take the view in forward"
                )

    def _print(self) -> str:
        """Classes and submodules may have names that would not read back."""
        values = [node.output() for node in self._graph.findAllNodes("prim::GetAttr")]
        classes = set()
        for value in [*values, *self._graph.inputs()]:
            if not re.fullmatch(r"[\w.]+", value.debugName()):
                value.setDebugName(identifier(value.debugName()))
            if value.type().kind() == "ClassType":
                classes.add(value.type().qualified_name())
        text = str(self._graph)
        for name in classes:
            if not re.fullmatch(r"[\w.]+", name, flags=re.ASCII):
                text = text.replace(name, identifier(name))
        return re.sub(rf"(?<=__module)\.{self._root}\b", "", text) if self._root else text

    def _add(self, kind: str, inputs: list[Value], type_: Type) -> Value:
        """Puts a node before all of the script's own."""
        node = self._graph.create(kind, inputs).insertBefore(self._start)
        return node.output().setType(type_)

    def _constant(self, value: Any, name: str) -> Value:
        self._graph.setInsertPoint(self._start)
        try:
            return self._graph.insertConstant(value.detach() if torch.is_tensor(value) else value)
        except RuntimeError:
            raise ModelError(
                f"{name!r} is a {type(value).__name__}, which is unsupported"
            ) from None

    def _build(
        self, value: Any, type_: Type, name: str, leaf: Callable[[Any, Type, str], Value]
    ) -> Value:
        """Nodes that put a container together from what `leaf` gives."""
        if type_.kind() == "OptionalType" and value is not None:
            type_ = type_.getElementType()
        kind = type_.kind()
        if kind == "DictType" and isinstance(value, Mapping):
            items = []
            for key, item in value.items():
                if kind_of(key) != type_.getKeyType().kind():
                    raise mismatch(f"a key of {name}", key, type_.getKeyType())
                items.append(self._constant(key, name))
                items.append(self._build(item, type_.getValueType(), f"{name}.{key}", leaf))
            return self._add("prim::DictConstruct", items, without_sizes(type_))
        if kind in ("ListType", "TupleType") and isinstance(value, list | tuple):
            types = (
                [type_.getElementType()] * len(value) if kind == "ListType" else type_.elements()
            )
            if len(types) != len(value):
                raise mismatch(name, value, type_)
            items = [
                self._build(item, types[i], f"{name}.{i}", leaf) for i, item in enumerate(value)
            ]
            return self._add(f"prim::{kind[:-4]}Construct", items, without_sizes(type_))
        return leaf(value, type_, name)

    def _expand_constants(self) -> None:
        """Freezing makes constants of whole containers of tensors, which the text leaves out."""
        for node in self._graph.findAllNodes("prim::Constant"):
            if node.hasAttribute("value") and node.kindOf("value") in ("ival", "ts"):
                old = node.output()
                if holds_tensors(value := old.toIValue()):
                    new = self._build(
                        value, old.type(), old.debugName(), lambda v, _, n: self._constant(v, n)
                    )
                    old.replaceAllUsesWith(new)
                    node.destroy()

    def _bind_attributes(self, owner: Any) -> None:
        objects = {self._self.unique(): (owner, "")}
        for node in self._graph.findAllNodes("prim::GetAttr"):
            if node.input().unique() not in objects:
                continue  # the conversion refuses it, if it is needed
            parent, prefix = objects[node.input().unique()]
            name, old = node.s("name"), node.output()
            is_native = isinstance(parent, torch._C.ScriptObject)
            value = parent.getattr(name) if is_native else getattr(parent, name)
            path = prefix + name
            if old.type().kind() in ("ClassType", "InterfaceType"):
                objects[old.unique()] = value, f"{path}."
            elif holds_tensors(value):
                old.replaceAllUsesWith(self._build(value, old.type(), path, self._weight))
                node.destroy()
            elif name == "training":
                self.attributes[path] = "False"
            elif (text := literal(value)) is not None:
                self.attributes[path] = text

    def _weight(self, value: object, type_: Type, path: str) -> Value:
        """Tied weights become one value, so that a write through one name is seen by the other."""
        if not isinstance(value, torch.Tensor):
            return self._constant(value, path)
        key = identity(value)
        if key not in self._weight_values:
            name = path.removeprefix(f"{self._root}.")
            read = self._weight_values[key] = self._add("prim::GetAttr", [self._self], type_)
            read.setType(torch.TensorType.get()).node().s_("name", name)
            self._lend(name, value, read)
        return self._weight_values[key]

    def _flatten_inputs(self, arguments: Mapping[str, Any]) -> None:
        first = 0 if self._self is None else 1
        olds = list(self._graph.inputs())[first:]
        for old, (name, value) in zip(olds, arguments.items(), strict=True):
            require_length(old, name, value)
            old.replaceAllUsesWith(self._build(value, old.type(), name, self._input))
        for _ in olds:
            self._graph.eraseInput(first)
        for label, value in self._inputs.items():
            value.setDebugName(label)

    def _input(self, leaf: Any, type_: Type, name: str) -> Value:
        value = leaf.value if isinstance(leaf, Input) else leaf
        value = fitted(name, value, type_)
        if not isinstance(leaf, Input):
            return self._constant(value, name)
        leaf.value = value
        if leaf not in self._labels:
            return self._constant(value, name)
        if type_.kind() not in CHECKED_KINDS:  # such as a Union
            type_ = type_of(value)
        self._inputs[self._labels[leaf]] = self._graph.addInput().setType(type_)
        return self._inputs[self._labels[leaf]]

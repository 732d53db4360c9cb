"""The interface of an ExportedProgram, and how a module becomes one."""

import contextlib
import json
import re
from collections import defaultdict, namedtuple
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree

from .._diagnostics import Error, ModelError, UsageError
from .branches import export_with_branches
from .capture import Capture, as_tensor, copy_of
from .interface import Input, Interface
from .nesting import distinct
from .program import Json, has_writes, weight_of, write_program
from .tensors import Buffer, element_type, port_buffer

LEAF: Json = {"type": None}
ROOT = "tenon_root"


def node(children: Sequence[Json], keys: Sequence[str | int] = ()) -> Json:
    return {"type": "container", "context": list(keys), "children_spec": list(children)}


def keys_of(spec: Any) -> Sequence[str | int]:
    """Empty if its parts have only positions."""
    keys = spec.context
    if spec.type is namedtuple:
        return keys._fields if keys in pytree.SUPPORTED_NODES else ()
    if spec.type is defaultdict:
        keys = keys[1]
    elif isinstance(keys, list) and keys and isinstance(keys[0], list):  # a dataclass
        keys = keys[0]
    is_named = isinstance(keys, list | tuple) and len(keys) == spec.num_children
    return [key if type(key) is int else str(key) for key in keys] if is_named else ()


def tree_of(spec: Any) -> Json:
    return LEAF if spec.is_leaf() else node([*map(tree_of, spec.children())], keys_of(spec))


def leaf_names(tree: Json, name: str) -> Iterator[str]:
    if tree is LEAF:
        yield name
        return
    for i, child in enumerate(tree["children_spec"]):
        yield from leaf_names(child, f"{name}.{tree['context'][i] if tree['context'] else i}")


def with_positions(guard: str, spec: Any) -> str:
    """For the fields of named tuples, where `keys_of` leaves those out."""
    if spec.type is namedtuple and not keys_of(spec):
        for i, field in enumerate(spec.context._fields):
            guard = re.sub(rf"(?<=\])\.{field}\b(?!\()", f"[{i}]", guard)
    for child in spec.children():
        guard = with_positions(guard, child)
    return guard


def with_labels(guard: str, labels: Sequence[str]) -> str:
    return re.sub(r"L\['args'\]\[(\d+)\]", lambda match: f"L['{labels[int(match[1])]}']", guard)


def arguments_of(program: Any) -> dict[str, Json]:
    """By name. The program lists `*args` as args_0, args_1..."""
    positional, keywords = program.call_spec.in_spec.children()
    names = program.module_call_graph[0].signature.forward_arg_names
    names = names or [f"args_{i}" for i in range(positional.num_children)]
    arguments = dict(zip(names, map(tree_of, positional.children()), strict=False))
    name, _, last = next(reversed(arguments), "").rpartition("_")
    is_variadic = name == "args" or any(f"L['{name}'][" in each for each in program._guards_code)
    if is_variadic and last.isdecimal():
        items = [f"{name}_{i}" for i in range(int(last) + 1)]
        if items == list(arguments)[-len(items) :]:
            arguments[name] = node([arguments.pop(item) for item in items])
    return arguments | dict(zip(keywords.context, map(tree_of, keywords.children()), strict=True))


def example_size(size: Any) -> int:
    return size if isinstance(size, int) else int(size.node.hint or 0)


class Exported:
    """`labels` and `branches` are for a program that `export_module` made: other names for its
    arguments, and the guards that the module's own code needs."""

    def __init__(
        self, program: Any, labels: Sequence[str] | None = None, branches: Sequence[str] = ()
    ) -> None:
        self._program, self._root = program, "" if labels is None else f"{ROOT}."
        self._guards = [with_positions(g, program.call_spec.in_spec) for g in program._guards_code]
        self._arguments = arguments_of(program)
        self._branches: list[str] | None = None
        if labels is not None:
            self._arguments = dict.fromkeys(labels, LEAF)
            self._branches = [with_labels(each, labels) for each in branches]
            self._guards = [with_labels(g, labels) for g in self._guards if g not in branches]
        placeholders = program.graph.find_nodes(op="placeholder")
        self._leaves = [
            placeholder.meta.get("val")
            for placeholder, spec in zip(
                placeholders, program.graph_signature.input_specs, strict=True
            )
            if spec.kind.name == "USER_INPUT"
        ]
        paths = (path for key, tree in self._arguments.items() for path in leaf_names(tree, key))
        self.inputs = [
            Input(path, leaf, element_type(path, leaf), tuple(map(example_size, leaf.shape)))
            if isinstance(leaf, torch.Tensor)
            else Input(path, leaf)
            for path, leaf in zip(paths, self._leaves, strict=True)
            if isinstance(leaf, torch.Tensor | torch.SymInt)
        ]

    def keywords(self, interface: Interface) -> dict[str, Any]:
        """For `_command.run`."""
        call = node([node([]), node(list(self._arguments.values()), list(self._arguments))])
        signature = {
            "in_spec": json.dumps([1, call]),
            "out_spec": json.dumps([1, tree_of(self._program.call_spec.out_spec)]),
        }
        text, weights = write_program(
            self._program, signature, self._guards, self._branches, self._root
        )
        ports = distinct(each.path for each in self.inputs)
        # This gives axes their names. The others stay as the program has them.
        shapes = [
            f"{port}={','.join(axes.get(axis, '?') for axis in range(len(each.shape)))}"
            for port, each in zip(ports, interface.inputs, strict=True)
            if (axes := interface.dynamic_axes(each))
        ]
        return {
            "program": text,
            "weights": weights,
            "input-shape": shapes,
            "input_names": interface.input_names,
        }

    def flatten(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> list[Any] | None:
        """The leaves of that example, or else of the program's own if it has one."""
        if not args and not kwargs and self._leaves:
            if self._program.example_inputs is None:
                return None
            args, kwargs = self._program.example_inputs
        order = self._program.call_spec.in_spec.child(1).context
        leaves = pytree.tree_leaves((args, [kwargs[key] for key in order if key in kwargs]))
        if len(leaves) != len(self._leaves) or set(kwargs) != set(order):
            raise UsageError(
                f"the example does not fit the program's arguments ({', '.join(self._arguments)}); "
                "several arguments go in a tuple"
            )
        return list(leaves)

    def example(self, leaves: list[Any] | None) -> tuple[list[Buffer], list[Buffer]]:
        """The model's inputs, and what PyTorch makes of them."""
        if leaves is None:
            raise UsageError("check needs example_inputs, since the program has none")
        program, given = self._program, iter(leaves)
        signature = program.graph_signature
        operands = [
            next(given)
            if spec.kind.name == "USER_INPUT"
            else spec.target and weight_of(program, spec.target)
            for spec in signature.input_specs
        ]
        if has_writes(program):
            copies = {id(x): copy_of(x) for x in operands if isinstance(x, torch.Tensor)}
            operands = [copies.get(id(x), x) for x in operands]
        with torch.no_grad(), torch.random.fork_rng(devices=[]):
            results = program.graph_module(*operands)
        inputs = [
            port_buffer("example", as_tensor(leaf))
            for leaf, kind in zip(leaves, self._leaves, strict=True)
            if isinstance(kind, torch.Tensor | torch.SymInt)
        ]
        return inputs, [
            port_buffer("output", as_tensor(result))
            for result, spec in zip(results, signature.output_specs, strict=True)
            if spec.kind.name == "USER_OUTPUT" and result is not None
        ]


def export_module(capture: Capture, interface: Interface) -> tuple[Exported, list[str]]:
    """The program, which takes the interface's inputs, and the names of its outputs."""
    names: list[str] = []

    class Flat(torch.nn.Module):
        def forward(self, *args: torch.Tensor) -> tuple[torch.Tensor, ...]:
            outputs = capture.call_flat(dict(zip(interface.inputs, args, strict=True)))
            if names and names != list(outputs):
                raise ModelError("the module's outputs differ from one run to the next")
            names[:] = outputs
            return tuple(outputs.values())

    dynamic = torch.export.Dim.DYNAMIC
    shapes = tuple(dict.fromkeys(interface.dynamic_axes(e), dynamic) for e in interface.inputs)

    def export() -> Any:
        flat, example = Flat(), tuple(copy_of(as_tensor(each.value)) for each in interface.inputs)
        with capture.isolated() as owner:
            flat.add_module(ROOT, owner)
            return torch.export.export(
                flat, example, dynamic_shapes=(shapes,) if any(shapes) else None
            )

    labels = list(interface.labels.values())
    if any(shapes):
        # What cannot be exported for all sizes may yet be for those from 2 on.
        with contextlib.suppress(Exception):
            program, branches = export_with_branches(export)
            return Exported(program, labels, branches), names
    try:
        program = export()
    except Exception as error:
        if isinstance(error, Error) or not capture.runs_as_it_is():
            raise
        reason = str(error).strip().partition("\n\n")[0]
        raise ModelError(
            f"torch.export cannot capture the module: {type(error).__name__}: {reason}"
        ) from error
    limits = [
        f"L['args'][{i}].size()[{axis}] >= 2" for i, axes in enumerate(shapes) for axis in axes
    ]
    return Exported(program, labels, [*limits, *program._guards_code]), names

"""An ExportedProgram in the JSON that a `.pt2` archive has, with only what Tenon reads of it.

PyTorch's own serializer takes longer than the whole conversion, and refuses much that converts.
"""

import json
import math
import operator
from collections.abc import Callable, Iterator
from typing import Any

import sympy
import torch
from torch._export.serde import serialize as serde
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from .._diagnostics import ModelError
from .tensors import Buffer, element_type, to_buffer

Json = dict[str, Any]
SCHEMA_VERSION = {"major": 8, "minor": 15}
NUMBER_KINDS = (
    ("bool", (bool, torch.SymBool)),
    ("int", (int, torch.SymInt)),
    ("float", (float, torch.SymFloat)),
)
WEIGHT_KINDS = {"PARAMETER": "parameter", "BUFFER": "buffer", "CONSTANT_TENSOR": "tensor_constant"}


def real(value: float) -> float | str:
    return value if math.isfinite(value) else json.dumps(value)


def code_of(table: dict[Any, Any], value: object) -> int:
    if value not in table:
        raise ModelError(f"the program uses {value}, which is unsupported")
    return int(table[value])


def constant(value: Any) -> Json:
    if value is None:
        return {"as_none": True}
    if isinstance(value, bool):
        return {"as_bool": value}
    if isinstance(value, int):
        return {"as_int": int(value)}
    if isinstance(value, float):
        return {"as_float": real(value)}
    if isinstance(value, complex):
        return {"as_complex": {"real": real(value.real), "imag": real(value.imag)}}
    if isinstance(value, str):
        return {"as_string": value}
    if isinstance(value, torch.dtype):
        return {"as_scalar_type": code_of(serde._TORCH_TO_SERIALIZE_DTYPE, value)}
    if isinstance(value, torch.layout):
        return {"as_layout": code_of(serde._TORCH_TO_SERIALIZE_LAYOUT, value)}
    if isinstance(value, torch.memory_format):
        return {"as_memory_format": code_of(serde._TORCH_TO_SERIALIZE_MEMORY_FORMAT, value)}
    if isinstance(value, torch.device):
        return {"as_device": {"type": value.type}}
    if isinstance(value, torch._ops.OperatorBase):
        return {"as_operator": target_of(value)}
    if isinstance(value, dict):
        return {"as_string_to_argument": {}}
    raise ModelError(f"an operator takes a {type(value).__name__}, which is unsupported")


def target_of(function: Callable[..., Any]) -> str:
    return f"{function.__module__.replace('torch._ops', 'torch.ops')}.{function.__name__}"


def all_nodes(program: Any) -> Iterator[Any]:
    for module in program.graph_module.modules():
        if isinstance(module, torch.fx.GraphModule):
            yield from module.graph.nodes


def has_writes(program: Any) -> bool:
    schemas = (getattr(node.target, "_schema", None) for node in all_nodes(program))
    return any(schema is not None and schema.is_mutable for schema in schemas)


def weight_of(program: Any, name: str) -> Any:
    return program.state_dict[name] if name in program.state_dict else program.constants[name]


class Sizes:
    """Writes the metadata of tensors. Strides matter only to what a write reaches."""

    def __init__(self, with_strides: bool) -> None:
        self._with_strides = with_strides
        self._known: dict[object, Json] = {}

    def size(self, size: Any) -> Json:
        if isinstance(size, int):
            return {"as_int": size}
        node = size.node
        if node._expr not in self._known:
            hint = None if node.hint is None else {"as_int": int(node.hint)}
            self._known[node._expr] = (
                {"as_int": int(node.expr)}
                if node.expr.is_Integer
                else {"as_expr": {"expr_str": sympy.srepr(node.expr), "hint": hint}}
            )
        return self._known[node._expr]

    def meta(self, name: str, tensor: torch.Tensor, with_strides: bool = False) -> Json:
        element_type(name, tensor)
        meta: Json = {
            "dtype": code_of(serde._TORCH_TO_SERIALIZE_DTYPE, tensor.dtype),
            "sizes": [*map(self.size, tensor.shape)],
        }
        if with_strides or self._with_strides:
            meta["strides"] = [*map(self.size, tensor.stride())]
        return meta


class GraphWriter:
    def __init__(self, module: Any, sizes: Sizes, root: str) -> None:
        self._module, self._sizes, self._root = module, sizes, root
        self._names: dict[Any, str] = {}
        self._tensors: dict[str, Json] = {}
        self._ints: dict[str, Json] = {}

    def write(self) -> Json:
        inputs, nodes, outputs = [], [], []
        for node in self._module.graph.nodes:
            self._names[node] = node.name
            if node.op == "placeholder":
                defined = self._value(node.name, node.meta.get("val"))
                inputs.append({"as_name": node.name} if "as_none" in defined else defined)
                if isinstance(node.meta.get("val"), torch.SymInt):
                    self._ints[node.name] = self._sizes.size(node.meta["val"])
            elif node.op == "output":
                results = node.args[0] if isinstance(node.args[0], list | tuple) else node.args[:1]
                outputs = [*map(self._argument, results)]
            elif node.target is operator.getitem:
                self._names[node] = f"{self._names[node.args[0]]}.{node.args[1]}"
            elif node.op == "call_function":
                nodes.append(self._node(node))
            elif node.op != "get_attr":
                raise ModelError(f"the program calls {node.target!r}, which it has not traced")
        return {
            "inputs": inputs,
            "nodes": nodes,
            "outputs": outputs,
            "tensor_values": self._tensors,
            "sym_int_values": self._ints,
        }

    def _value(self, name: str, example: Any) -> Json:
        """Defines the name."""
        if isinstance(example, torch.Tensor):
            self._tensors[name] = self._sizes.meta(name, example)
            return {"as_tensor": {"name": name}}
        if isinstance(example, list | tuple):
            items = [self._value(f"{name}.{i}", item) for i, item in enumerate(example)]
            if not all("as_tensor" in item for item in items):
                raise ModelError(f"{name!r} is a list of other things than tensors")
            return {"as_tensors": [item["as_tensor"] for item in items]}
        kinds = (kind for kind, classes in NUMBER_KINDS if isinstance(example, classes))
        kind = next(kinds, None)
        return {f"as_sym_{kind}": {"as_name": name}} if kind else {"as_none": True}

    def _argument(self, value: Any, type_: object = "") -> Json:
        if isinstance(value, list | tuple):
            # The reader goes by the items, and by the list's own kind only if there is none.
            kind = "as_optional_tensors" if "Tensor" in str(type_) else "as_sym_ints"
            return {kind: [*map(self._argument, value)]}
        if not isinstance(value, torch.fx.Node):
            return constant(value)
        if value.op != "get_attr":
            is_none = value.meta.get("val", True) is None
            return constant(None) if is_none else {"as_name": self._names[value]}
        held = operator.attrgetter(str(value.target))(self._module)
        if not isinstance(held, torch.fx.GraphModule):
            raise ModelError(f"the program holds a {type(held).__name__}, which is unsupported")
        return {"as_graph": {"graph": GraphWriter(held, self._sizes, self._root).write()}}

    def _node(self, node: Any) -> Json:
        example = node.meta.get("val")
        if isinstance(node.target, torch._ops.OpOverload):
            schema = node.target._schema
            parameters = {each.name: each for each in schema.arguments}
            given = {**dict(zip(parameters, node.args, strict=False)), **node.kwargs}
            inputs = [
                (name, self._argument(value, parameters[name].type if value in ([], ()) else ""))
                for name, value in given.items()
            ]
            count = len(schema.returns)
        else:
            inputs = [("", self._argument(value)) for value in node.args]
            count = len(example) if isinstance(example, list | tuple) else 1
        is_whole = not isinstance(example, list | tuple) or hasattr(node.target, "_schema")
        outputs = (
            [self._value(node.name, example)]
            if count == 1 and is_whole
            else [self._value(f"{node.name}.{i}", example[i]) for i in range(count)]
        )
        return {
            "target": target_of(node.target),
            "inputs": [{"name": name, "arg": argument} for name, argument in inputs],
            "outputs": outputs,
            "metadata": self._metadata(node),
        }

    def _metadata(self, node: Any) -> Json:
        paths = [path for path, _ in (node.meta.get("nn_module_stack") or {}).values()]
        path = f"{paths[-1]}.".removeprefix(self._root)[:-1] if paths else ""
        return {"stack_trace": node.meta.get("stack_trace"), "nn_module_stack": f",{path},"}


def lend(name: str, tensor: Any) -> tuple[torch.Tensor, Buffer]:
    """The tensor as it is on the CPU, and its memory from the first element to the last."""
    element_type(name, tensor)
    if is_traceable_wrapper_subclass(tensor):
        raise ModelError(f"the tensor {name!r} is a {type(tensor).__name__}, which is unsupported")
    plain = tensor if tensor.is_meta else tensor.detach().cpu().resolve_conj().resolve_neg()
    steps = zip(plain.shape, plain.stride(), strict=True)
    reach = 1 + sum((size - 1) * stride for size, stride in steps) if plain.numel() else 0
    return plain, to_buffer(name, plain.as_strided([reach], [1]))


def output_spec(spec: Any, root: str) -> Json:
    kind = spec.kind.name.lower()
    written = kind.removesuffix("_mutation")
    return {kind: {f"{written}_name": spec.target.removeprefix(root)} if kind != written else {}}


def write_program(
    program: Any, signature: Json, guards: list[str], branches: list[str] | None, root: str
) -> tuple[bytes, dict[str, Buffer]]:
    """The JSON, and the weights. `root` is a prefix to leave out of all names."""
    sizes = Sizes(has_writes(program))
    graph = GraphWriter(program.graph_module, sizes, root).write()
    weights: dict[str, Buffer] = {}
    input_specs: list[Json] = []
    for spec, argument in zip(program.graph_signature.input_specs, graph["inputs"], strict=True):
        if kind := WEIGHT_KINDS.get(spec.kind.name):
            name = spec.target.removeprefix(root)
            tensor, weights[name] = lend(name, weight_of(program, spec.target))
            place = argument["as_tensor"]
            graph["tensor_values"][place["name"]] = sizes.meta(name, tensor, with_strides=True)
            input_specs.append({kind: {"arg": place, f"{kind}_name": name}})
        elif spec.kind.name == "CUSTOM_OBJ":
            raise ModelError(f"the program holds the object {spec.target!r}, which is unsupported")
        elif isinstance(spec.arg, torch.export.graph_signature.ConstantArgument):
            input_specs.append({"constant_input": {}})
        else:
            input_specs.append({spec.kind.name.lower(): {"arg": argument}})

    def bound(value: Any) -> int | None:
        return int(value) if isinstance(value, int | sympy.Integer) else None

    document = {
        "schema_version": SCHEMA_VERSION,
        "graph_module": {
            "graph": graph,
            "signature": {
                "input_specs": input_specs,
                "output_specs": [
                    output_spec(s, root) for s in program.graph_signature.output_specs
                ],
            },
            "module_call_graph": [{"signature": signature}],
        },
        "range_constraints": {
            str(size): {"min_val": bound(limits.lower), "max_val": bound(limits.upper)}
            for size, limits in program.range_constraints.items()
        },
        "guards_code": guards,
        "tenon_branches": branches,
    }
    return json.dumps(document, check_circular=False, separators=(",", ":")).encode(), weights

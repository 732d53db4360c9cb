"""One node with its operands, and the small changes that take it to the edges."""

import functools
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper, numpy_helper

from kernel_cases import Draw

from .makers import MAKERS, Wrapped

OLDEST_OPSET = 7
# Element types and the links of trees.
KEPT_ATTRIBUTES = (
    "to",
    "dtype",
    "output_datatype",
    "nodes_",
    "class_",
    "target_",
    "leaf_",
    "tree_",
)
# A step below 1 means nothing, though a few kernels do not check it.
STEPS = ("dilations", "strides")


@dataclass
class Case:
    schema: tuple[str, str, int]  # domain, operator, version
    seed: int
    inputs: list
    attributes: dict
    outputs: int
    is_bent: bool

    def opsets(self):
        domain, _, version = self.schema
        return (("", 17), (domain, version)) if domain else (("", max(version, OLDEST_OPSET)),)

    def node(self, prefix=""):
        domain, op, _ = self.schema
        inputs = ["" if x is None else f"{prefix}x{i}" for i, x in enumerate(self.inputs)]
        outputs = [f"{prefix}y{i}" for i in range(self.outputs)]
        attributes = {
            name: numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value
            for name, value in self.attributes.items()
        }
        return helper.make_node(op, inputs, outputs, f"{prefix}node", domain=domain, **attributes)

    def __str__(self):
        def show(x):
            if isinstance(x, np.ndarray):
                return f"{x.dtype}{list(x.shape)}" + (f"={x.tolist()}" if is_argument(x) else "")
            if isinstance(x, list):
                return f"({', '.join(map(show, x))})"
            return f"optional {show(x.value)}" if isinstance(x, Wrapped) else "_"

        _, op, version = self.schema
        return f"{op}-{version} #{self.seed} {show(self.inputs)} {self.attributes}"


def is_argument(operand):
    """Whether the operand may give sizes, axes or scales."""
    return isinstance(operand, np.ndarray) and operand.ndim <= 1 and operand.dtype.kind in "if"


def type_of(operand, dims=None):
    if isinstance(operand, Wrapped):
        return helper.make_optional_type_proto(type_of(operand.value))
    if isinstance(operand, list):
        return helper.make_sequence_type_proto(type_of(operand[0]))
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(operand.dtype), dims)


def model_of(graph, opsets):
    imports = [helper.make_opsetid(*opset) for opset in opsets]
    return helper.make_model(graph, ir_version=10, opset_imports=imports)


@functools.cache
def versions():
    """Each version of each operator that a model which Tenon understands can hold."""
    return sorted(
        (s.domain, s.name, s.since_version)
        for s in onnx.defs.get_all_schemas_with_history()
        if not s.deprecated
        and (
            s.domain
            or s.since_version >= OLDEST_OPSET
            or onnx.defs.get_schema(s.name, OLDEST_OPSET).since_version == s.since_version
        )
    )


def resized(tensor, shape):
    return np.resize(tensor if tensor.size else np.zeros(1, tensor.dtype), shape)


def near(d, number):
    return d.choice([0, 1, 1, -1, number + 1, number - 1] if abs(number) < 99 else [0, 1])


def bend(d, case):
    """Runtimes take much that the standard does not, and then they alone decide the shape."""
    tensors = {i: x for i, x in enumerate(case.inputs) if isinstance(x, np.ndarray)}
    index, x = d.choice(list(tensors.items())) if tensors else (0, None)
    names = [n for n in case.attributes if not n.startswith(KEPT_ATTRIBUTES)]
    kind = d.choice(["size", "size", "equal sizes", "equal sizes", "rank", "element", "attribute"])
    if kind == "attribute" and names:
        name = d.choice(names)
        value = case.attributes.pop(name)
        if isinstance(value, int) and d.chance(0.8):
            case.attributes[name] = near(d, value)
        elif isinstance(value, list) and isinstance(value[0], int) and d.chance(0.8):
            at = d.randrange(len(value))
            least = 1 if name in STEPS else -1
            case.attributes[name] = [*value[:at], max(near(d, value[at]), least), *value[at + 1 :]]
    elif x is None:
        return
    elif kind == "element" and x.size and x.dtype in (np.int32, np.int64):
        case.inputs[index], at = x.copy(), d.randrange(x.size)
        case.inputs[index].flat[at] = near(d, int(x.flat[at]))
    elif kind == "rank" or not x.ndim:
        case.inputs[index] = resized(x, d.choice([(1, *x.shape), (*x.shape, 1), x.shape[1:]]))
    elif kind == "size":
        shape, axis = list(x.shape), d.randrange(x.ndim)
        shape[axis] = abs(near(d, shape[axis]))
        case.inputs[index] = resized(x, shape)
    else:
        old, new = d.choice(x.shape), d.randint(0, 1)
        for i, tensor in tensors.items():
            if i == index or not is_argument(tensor) or tensor.dtype.kind == "f":
                case.inputs[i] = resized(tensor, [new if n == old else n for n in tensor.shape])


def draw_case(schema, seed, maker=None):
    domain, op, version = schema
    d = Draw(f"{op} {version} {seed}")
    d.op, d.opset = op, version if domain else max(version, OLDEST_OPSET)
    inputs, attributes = (maker or MAKERS[op])(d)
    while inputs and inputs[-1] is None:
        inputs.pop()
    attributes = {name: value for name, value in attributes.items() if value is not None}
    bends = seed % 3
    case = Case(schema, seed, inputs, attributes, d.outputs, is_bent=bends > 0)
    for _ in range(bends):
        bend(d, case)
    return case

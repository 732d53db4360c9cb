"""Runs a `symbolic` method on a graph of its own, and reads off what it built.

The graph context and the values are torch.onnx's, so that all of its helpers work on them.
"""

import contextlib
import threading
import traceback
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.onnx._internal.torchscript_exporter._globals import GLOBALS
from torch.onnx._internal.torchscript_exporter._type_utils import JitScalarType
from torch.onnx._internal.torchscript_exporter.jit_utils import GraphContext

from .script_types import Type, Value
from .symbolic_call import SymbolicCall
from .tensors import to_buffer

EXPORTER_LOCK = threading.RLock()
ATTRIBUTE_KINDS = ("i", "f", "s", "t", "is", "fs", "ss")


class UnusableError(Exception):
    """What the method does cannot be honoured. The text follows the method's name."""


@dataclass
class Step:
    """An operator. Values are numbered: the call's inputs, then the outputs of each step."""

    op: str
    inputs: list[int | None]
    attributes: dict[str, tuple[str, Any]]
    """The kind and the value of each."""
    output_types: list[tuple[int, list[int] | None]]
    """What `setType` said: ONNX's element type or 0, and sizes, of which -1 is unknown."""

    def key(self) -> object:
        def exactly(value: Any) -> object:
            if not isinstance(value, torch.Tensor):
                return repr(value)
            spelling, shape, data = to_buffer(self.op, value)
            return spelling, shape, data.numpy().tobytes()

        attributes = [(name, k, exactly(value)) for name, (k, value) in self.attributes.items()]
        return self.op, self.inputs, attributes, self.output_types


@dataclass
class Recipe:
    steps: list[Step] = field(default_factory=list)
    results: list[int | None] = field(default_factory=list)
    """One for each tensor that `forward` returns."""
    omitted: set[str] = field(default_factory=set)
    """The attributes that were given as None."""
    failure: str = ""

    def key(self) -> object:
        return None if self.failure else ([step.key() for step in self.steps], self.results)


class Context(GraphContext):  # type: ignore[misc, unused-ignore]
    """Also takes None, numbers, lists and tensors of any rank as operands."""

    omitted: set[str]

    def op(self, opname: str, *raw_args: Any, outputs: int = 1, **kwargs: Any) -> Any:
        self.omitted |= {f"{opname}'s {name}" for name, value in kwargs.items() if value is None}
        is_constant = opname.removeprefix("onnx::") == "Constant"
        if is_constant and isinstance(kwargs.get("value_t"), torch.Value):
            return kwargs["value_t"]  # what torch.onnx would have left a tensor
        for name, value in kwargs.items():
            if isinstance(value, torch.Tensor):
                kwargs[name] = value.detach()
        operands = [self._as_one_value(self._operand(each)) for each in raw_args]
        return super().op(opname, *operands, outputs=outputs, **kwargs)

    def _as_one_value(self, value: Value) -> Value:
        """As in torch.onnx, a list of numbers is a vector, and one of tensors is a sequence."""
        if value.node().kind() != "prim::ListConstruct":
            return value
        is_ints = value.type().isSubtypeOf(torch.ListType.ofInts())
        return self._joined(list(value.node().inputs()), is_ints)

    def _joined(self, items: Sequence[Value], is_ints: bool = False) -> Value:
        if is_ints or all(e.type().kind() == "TensorType" and e.type().dim() == 0 for e in items):
            return self.op("Concat", *(self.op("Reshape", e, [-1]) for e in items), axis_i=0)
        return self.op("SequenceConstruct", *items)

    def _operand(self, given: Any) -> Value:
        if given is None:
            return self.op("prim::Constant").setType(torch.OptionalType.ofTensor())
        if isinstance(given, torch.Value):
            return given
        if isinstance(given, list | tuple) and any(isinstance(e, torch.Value) for e in given):
            return self._joined([self._operand(each) for each in given])
        return self.op("Constant", value_t=torch.as_tensor(given))


@contextlib.contextmanager
def exporting(opset: int) -> Iterator[None]:
    """The helpers read the opset from a global, and shape inference keeps tables by value name."""

    def clear_tables() -> None:
        torch._C._jit_pass_onnx_graph_shape_type_inference(torch.Graph(), {}, opset)

    with EXPORTER_LOCK:
        before, GLOBALS.export_onnx_opset_version = GLOBALS.export_onnx_opset_version, opset
        clear_tables()
        try:
            yield
        finally:
            clear_tables()
            GLOBALS.export_onnx_opset_version = before


def stated_type(value: Value) -> tuple[int, list[int] | None]:
    type_ = value.type()
    if value.node().kind().startswith("onnx::") or type_.kind() != "TensorType":
        return 0, None  # Tenon infers that itself
    dtype, sizes = type_.dtype(), type_.varyingSizes()
    number = 0 if dtype is None else int(JitScalarType.from_dtype(dtype).onnx_type())
    return number, None if sizes is None else [-1 if size is None else size for size in sizes]


def read_step(node: Any, numbers: Mapping[int, int]) -> Step:
    op = node.kind().removeprefix("onnx::")
    if op.partition("::")[0] in ("aten", "prim", "torch"):
        raise UnusableError(f"builds {op}, which is PyTorch's operator and not ONNX's")
    if list(node.blocks()):
        raise UnusableError(f"builds {op} with a subgraph, which is not supported")
    attributes = {}
    for name in node.attributeNames():
        kind = "fs" if node.kindOf(name) == "c" else node.kindOf(name)  # PyTorch misnames it
        if kind not in ATTRIBUTE_KINDS:
            raise UnusableError(f"gives {op} the attribute {name!r} of the unsupported kind {kind}")
        attributes[name] = kind, getattr(node, kind)(name)
    inputs = [numbers.get(value.unique()) for value in node.inputs()]
    return Step(op, inputs, attributes, [stated_type(value) for value in node.outputs()])


def read_recipe(graph: Any, inputs: Mapping[int, int], count: int) -> Recipe:
    """`inputs` has the number of each value that stands for one of the call's `count` inputs."""
    needed, nodes = {value.unique() for value in graph.outputs()}, []
    for node in reversed(list(graph.nodes())):
        outputs = {value.unique() for value in node.outputs()}
        is_none = node.kind() == "prim::Constant" and not node.hasAttributes()
        if outputs & needed and not outputs & inputs.keys() and not is_none:
            needed.update(value.unique() for value in node.inputs())
            nodes.append(node)
    recipe, numbers = Recipe(), dict(inputs)
    for node in reversed(nodes):
        recipe.steps.append(read_step(node, numbers))
        for value in node.outputs():
            numbers[value.unique()], count = count, count + 1
    recipe.results = [numbers.get(value.unique()) for value in graph.outputs()]
    return recipe


def tensor_results(built: Any, is_tensor: Sequence[bool]) -> list[Value | None]:
    results = list(built) if isinstance(built, list | tuple) else [built]
    if len(results) == len(is_tensor):
        results = [each for each, counts in zip(results, is_tensor, strict=True) if counts]
    if len(results) != sum(is_tensor):
        raise UnusableError(f"has {len(results)} results, but forward has {len(is_tensor)}")
    for each in results:
        if each is not None and not isinstance(each, torch.Value):
            raise UnusableError(f"returns a {type(each).__name__}, and not a result of g.op")
    return results


def describe(error: Exception) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    ours = (*torch.__path__, __file__.rpartition("/")[0])
    places = [f" at {f.filename}:{f.lineno}" for f in frames if not f.filename.startswith(ours)]
    first_line = str(error).strip().partition("\n")[0]
    return f"raises {type(error).__name__}{''.join(places[-1:])}: {first_line}"


def run_symbolic(call: SymbolicCall, inputs: Sequence[Type | torch.Tensor], opset: int) -> Recipe:
    """Each of the call's inputs is given as its type, or as its value if that is known."""
    graph = torch.Graph()
    context = Context(graph, graph.block(), opset, None, {}, {}, set())
    context.omitted = set()
    try:
        with exporting(opset):
            values = [
                context._operand(each) if torch.is_tensor(each) else graph.addInput().setType(each)
                for each in inputs
            ]
            numbers = {value.unique(): number for number, value in enumerate(values)}
            built = call.function.symbolic(context, *call.arguments(values))
            for result in tensor_results(built, call.is_tensor):
                graph.registerOutput(context._operand(result))
            # Methods count on the casts that torch.onnx adds, as in Mul(x, Constant(2)).
            torch._C._jit_pass_onnx_scalar_type_analysis(graph, False, opset)
        recipe = read_recipe(graph, numbers, len(inputs))
    except UnusableError as error:
        return Recipe(failure=str(error))
    except Exception as error:  # the method is the user's, and may raise anything
        return Recipe(failure=describe(error))
    recipe.omitted = context.omitted
    return recipe

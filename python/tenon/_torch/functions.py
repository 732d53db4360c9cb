"""Traces `autograd.Function`s: through `forward`, or as one step if there is a `symbolic`.

PyTorch's own record of a call is of no use. It fails on a tensor that is no direct argument, and
does not say which result is which.
"""

import contextlib
import contextvars
import math
import threading
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import torch

from .._diagnostics import Diagnostic, ModelError, PassError, UsageError
from .conditions.hooks import hooked
from .conditions.reads import Read, Recorder
from .conditions.tracing import silence
from .script_types import Value
from .symbolic_call import SymbolicCall, as_tuple, trace_symbolic_call
from .symbolic_nodes import NodeWriter, write_symbolic_call
from .tracer import trace_as, tracer_set_to

Node: TypeAlias = Any  # torch._C.Node
Function: TypeAlias = Any  # a subclass of autograd.Function

DEFAULT_OPSET = 20  # that of torch-to-onnx, which refuses what was built for another
# Function.apply ends in this class's, so patching it also reaches an `apply` that is already bound.
BASE: Any = torch.autograd.function._SingleLevelFunction
plain_apply = vars(torch._C._FunctionBase)["apply"]
WATCHER: "contextvars.ContextVar[Functions | None]" = contextvars.ContextVar("tenon", default=None)
PATCH_LOCK = threading.Lock()
PATCH_USERS: list["Functions"] = []


@contextlib.contextmanager
def watched_by(watcher: "Functions | None") -> Iterator[None]:
    token = WATCHER.set(watcher)
    try:
        yield
    finally:
        WATCHER.reset(token)


def patched_apply(function: Function, *args: Any, **kwargs: Any) -> Any:
    watcher = WATCHER.get()
    if watcher is None or kwargs:
        return plain_apply(function, *args, **kwargs)
    if torch._C._get_tracing_state() is None:
        return watcher.run_for_script(function, args)
    return trace_call(function, args)


def trace_call(function: Function, args: tuple[Any, ...]) -> Any:
    if not callable(getattr(function, "symbolic", None)):
        return trace_forward(function, args)

    def run() -> Any:
        with watched_by(None), tracer_set_to(None):
            return plain_apply(function, *args)

    return trace_symbolic_call(function, args, run, plain_apply)


def trace_forward(function: Function, args: tuple[Any, ...]) -> Any:
    """Autograd handles the call as ever, and the tracer sees only what `forward` does."""
    state = torch._C._get_tracing_state()
    returned: list[Any] = []

    def traced(method: Callable[..., Any]) -> Any:
        def run(*args: Any) -> Any:
            with tracer_set_to(state):
                returned.append(method(*args))
            return returned[-1]

        return staticmethod(run)

    methods = {"forward": traced(function.forward)}
    if function.setup_context != BASE.setup_context:
        methods["setup_context"] = traced(function.setup_context)
    stand_in: Any = type(BASE)(function.__name__, (BASE,), methods)
    stand_in._backward_cls = function._backward_cls
    with tracer_set_to(None):
        result = plain_apply(stand_in, *args)
    for own, wrapped in zip(as_tuple(returned[0]), as_tuple(result), strict=True):
        # Autograd makes a new view of, say, an input that is handed back.
        if isinstance(own, torch.Tensor) and wrapped is not own:
            trace_as(wrapped, own.detach())
    returned.clear()  # a class lives until the next garbage collection
    return result


def function_of(node: Node) -> Function | None:
    """None for a prim::PythonOp that calls other Python code."""
    owner = getattr(node.pyobj(), "__self__", None)
    return owner if isinstance(owner, type) and issubclass(owner, BASE) else None


def symbolic_call_of(node: Node) -> SymbolicCall | None:
    first = next(iter(node.scalar_args()), None)
    return first if isinstance(first, SymbolicCall) else None


def calls_functions(script: Any) -> bool:
    graph = script.inlined_graph  # its nodes do not keep it alive
    return any(map(function_of, graph.findAllNodes("prim::PythonOp")))


def take_results(node: Node) -> list[Value]:
    """A prim::PythonOp gives several results as a tuple, which is unpacked at once."""
    if node.output().type().kind() != "TupleType":
        return [node.output()]
    return [value for use in node.output().uses() for value in use.user.outputs()]


def replace_call(node: Node, results: Mapping[int, Value]) -> None:
    olds = take_results(node)
    for position, value in results.items() if olds else ():
        olds[position].replaceAllUsesWith(value)
    for use in node.output().uses():
        use.user.destroy()
    node.destroy()


@dataclass(eq=False)
class ScriptCall:
    """A call that a module made which the user traced."""

    function: Function
    args: list[Any]
    tensor_positions: list[int]
    """Among the results."""
    graph: Any = None
    reads: list[Read] = field(default_factory=list)
    """The graph returns their values after the results."""

    def tensors(self) -> list[torch.Tensor]:
        return [each for each in self.args if isinstance(each, torch.Tensor)]

    def trace(self) -> None:
        def run(*tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
            given = iter(tensors)
            args = [next(given) if isinstance(e, torch.Tensor) else e for e in self.args]
            with recorder.recording(tensors):
                results = as_tuple(trace_call(self.function, tuple(args)))
            return (*(results[position] for position in self.tensor_positions), *recorder.handles())

        recorder = Recorder({}, math.inf)
        with hooked(), silence(is_trial=False):
            self.graph = torch.jit.trace(run, tuple(self.tensors()), check_trace=False).graph
        self.reads = recorder.reads

    def fits(self, node: Node) -> bool:
        others = [id(each) for each in self.args if not isinstance(each, torch.Tensor)]
        if function_of(node) is not self.function or others != [*map(id, node.scalar_args())]:
            return False
        types = [value.type() for value in node.inputs()]
        return len(types) == len(self.tensors()) and all(
            type_.dtype() in (None, tensor.dtype) and type_.dim() in (None, tensor.dim())
            for type_, tensor in zip(types, self.tensors(), strict=True)
        )


class Functions:
    """The Functions of one conversion."""

    def __init__(self, opset: int | None, custom_opsets: Mapping[str, int]) -> None:
        for domain, version in custom_opsets.items():
            if not domain or type(version) is not int or not 0 < version < 2**31:
                raise UsageError(
                    f"custom_opsets gives domains a version from 1 on, not {domain!r}: {version!r}"
                )
        self._opsets = {**custom_opsets, "": DEFAULT_OPSET if opset is None else int(opset)}
        self._script_calls: list[ScriptCall] = []
        self._methods: set[str] = set()

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """To be put around a trace, or around a run of a script."""
        with PATCH_LOCK:
            PATCH_USERS.append(self)
            BASE.apply = classmethod(patched_apply)
        try:
            with watched_by(self):
                yield
                for call in self._script_calls:
                    if call.graph is None:
                        call.trace()
        finally:
            with PATCH_LOCK:
                PATCH_USERS.remove(self)
                if not PATCH_USERS:
                    del BASE.apply

    def run_for_script(self, function: Function, args: tuple[Any, ...]) -> Any:
        copies = [e.detach().clone() if isinstance(e, torch.Tensor) else e for e in args]
        with watched_by(None):
            result = plain_apply(function, *args)
        positions = [i for i, e in enumerate(as_tuple(result)) if isinstance(e, torch.Tensor)]
        self._script_calls.append(ScriptCall(function, copies, positions))
        if not isinstance(result, tuple):
            return result
        # The script takes each result for a tensor, and reads only those that are.
        return tuple(e if isinstance(e, torch.Tensor) else torch.empty(0) for e in result)

    def inline(self, graph: Any) -> list[Read]:
        """Replaces the calls in the user's own traces with what we traced, and gives its reads."""
        reads: list[Read] = []
        unused = list(self._script_calls)
        for node in graph.findAllNodes("prim::PythonOp"):
            if function_of(node) is None or symbolic_call_of(node) is not None:
                continue
            call = next((c for c in [*unused, *self._script_calls] if c.fits(node)), None)
            if call is None:
                continue
            if call in unused:
                unused.remove(call)
            graph.setInsertPoint(node)
            (results,) = graph.insertGraph(call.graph, list(node.inputs()))
            values, count = list(results.node().inputs()), len(call.tensor_positions)
            if call.reads and node.owningBlock().owningNode() is not None:
                raise ModelError(
                    f"{call.reads[0].line} reads a tensor in Python, which cannot be checked "
                    "inside a script's branch or loop"
                )
            # A script cannot be told the opposite, so these are no decisions to try out.
            pairs = zip(call.reads, values[count:], strict=True)
            reads += [replace(read, value=value, place=None) for read, value in pairs]
            replace_call(node, dict(zip(call.tensor_positions, values[:count], strict=True)))
        return reads

    def build_symbolics(self, graph: Any) -> list[Value]:
        """Replaces the remaining calls with nodes that only Tenon knows. Returns new tensors."""
        tensors: list[Value] = []
        for node in graph.findAllNodes("prim::PythonOp"):
            if (call := symbolic_call_of(node)) is not None:
                self._methods.add(call.name)
                writer = NodeWriter(graph, node, call.name, tensors)
                results = write_symbolic_call(writer, call, self._opsets)
            elif (function := function_of(node)) is not None:
                writer = NodeWriter(graph, node, function.__name__, tensors)
                reason = "is a Function that the example does not reach, so it cannot be traced"
                results = [writer.failure(reason).setType(e.type()) for e in take_results(node)]
            else:
                continue
            replace_call(node, dict(enumerate(results)))
        return tensors

    def placeholder_warning(self, error: PassError) -> Diagnostic | None:
        """For a failed check. PyTorch ran `forward`, which need not agree with `symbolic`."""
        found = error.diagnostic
        if not self._methods or found.code != "numeric-mismatch" or "differs" not in found.title:
            return None
        title = (
            f"{found.title}, which is right only if a forward is a placeholder for "
            f"{', '.join(sorted(self._methods))}"
        )
        text = f"warning: {title} [{found.code}]\n  {found.message}"
        return Diagnostic(
            severity="warning", title=title, code=found.code, message=found.message, _text=text
        )

"""Gets the TorchScript graph of a module on an example: the one that it has, or a new trace."""

import contextlib
import copy
import functools
import inspect
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch

from .._diagnostics import Diagnostic, Error, ModelError, UsageError
from .conditions.assignments import free_assignments
from .conditions.checks import assume_conditions, check_conditions
from .conditions.edges import Edges
from .conditions.traces import Trace
from .conditions.tracing import ROOT, record_trace, silence
from .conditions.untraced import difference_from_untraced, refusal_of, refusal_of_failure
from .functions import Functions, calls_functions
from .graph import Graph
from .interface import Input, Interface
from .isolation import admitting_strangers, isolated
from .nesting import distinct, has_names, held_tensors, is_object, leaves, map_leaves
from .placeholders import trusted_results, with_only
from .tensors import Buffer, element_type, port_buffer

Parameter = inspect.Parameter
NUMBER_DTYPES = {bool: torch.bool, int: torch.int64, float: torch.float64}


def unwrapped(module: Any) -> Any:
    """Without what torch.compile and data parallelism put around it, which cannot be traced."""
    while True:
        if isinstance(module, torch.nn.DataParallel | torch.nn.parallel.DistributedDataParallel):
            module = module.module
        elif "_orig_mod" in getattr(module, "_modules", ()):
            module = module._orig_mod
        else:
            return module


def is_exported(module: Any) -> bool:
    return isinstance(module, torch.export.ExportedProgram)


def script_of(module: Any) -> Any:
    """The compiled function or method, if it is one."""
    if isinstance(module, torch.jit.ScriptModule):
        if not module._c._has_method("forward"):
            raise UsageError("the module has no forward; pass one of its methods instead")
        return module._c._get_method("forward")
    return module if isinstance(module, torch.jit.ScriptFunction | torch.ScriptMethod) else None


def has_hooks(module: Any) -> bool:
    return bool(getattr(module, "_forward_hooks", ()) or getattr(module, "_forward_pre_hooks", ()))


def owner_of(function: Any) -> Any:
    """The module whose weights a call reads. For a function, a holder of those that it names."""
    owner = getattr(function, "__self__", function)
    if isinstance(owner, torch.nn.Module):
        return owner
    if isinstance(function, functools.partial):
        return owner_of(function.func)
    holder = torch.nn.Module()
    if inspect.isfunction(function):
        seen = inspect.getclosurevars(function)
        for name, value in {**seen.globals, **seen.nonlocals}.items():
            if isinstance(value, torch.nn.Module):
                holder.add_module(f"{name}_" if hasattr(holder, name) else name, value)
    return holder


def signature_of(module: Any, script: Any) -> inspect.Signature:
    if script is None:
        try:
            return inspect.signature(module.forward if hasattr(module, "_modules") else module)
        except ValueError:  # a built-in function
            return inspect.Signature([Parameter("input", Parameter.VAR_POSITIONAL)])
    arguments = script.schema.arguments[1 if isinstance(script, torch.ScriptMethod) else 0 :]
    return inspect.Signature(
        [
            Parameter(
                name,
                Parameter.KEYWORD_ONLY if each.kwarg_only else Parameter.POSITIONAL_OR_KEYWORD,
                default=each.default_value if each.has_default_value() else Parameter.empty,
                annotation=each.type,
            )
            for name, each in zip(
                distinct(re.sub(r"\.\d+$|\W", "", each.name) for each in arguments),
                arguments,
                strict=True,
            )
        ]
    )


def as_tensor(value: Any) -> Any:
    dtype = NUMBER_DTYPES.get(type(value))
    return value if dtype is None else torch.full((), value, dtype=dtype)


def flat_outputs(result: Any) -> list[tuple[str, torch.Tensor]]:
    """Named as the command names those of a graph."""
    outputs = []
    for name, leaf in leaves(result, "" if has_names(result) else "output"):
        if isinstance(tensor := as_tensor(leaf), torch.Tensor):
            outputs.append((name, tensor))
        elif leaf is not None:
            raise ModelError(
                f"the output {name!r} is a {type(leaf).__name__}; a model can return only tensors "
                "and numbers, in tuples, lists, dicts, dataclasses and registered pytrees"
            )
    if not outputs:
        raise ModelError("the module returns no tensor")
    return outputs


def copy_of(tensor: torch.Tensor) -> torch.Tensor:
    """The module may write to its input, and a trace would take one tensor given twice for one."""
    return tensor.detach().clone(memory_format=torch.contiguous_format)


class Capture:
    def __init__(self, module: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> None:
        if not callable(module) or isinstance(module, type):
            raise TypeError(f"expected a PyTorch module or a function, not {type(module).__name__}")
        self._module = module = unwrapped(module)
        self._owner = owner_of(module)
        script = script_of(module)
        self._signature = signature_of(module, script)
        # A script's own hooks are not in its graph, but a trace of its call has them.
        self._script = None if has_hooks(module) else script
        try:
            self._bound = self._signature.bind(*args, **kwargs)
        except TypeError as error:
            raise UsageError(
                f"the example does not fit the module's arguments "
                f"({', '.join(self._signature.parameters)}): {error}; "
                "several arguments go in a tuple"
            ) from None
        self.inputs = list(self._find_inputs())
        self.output_names: list[str] | None = None
        """Known after tracing. Those of a compiled module follow from its graph."""
        self.warnings: list[Diagnostic] = []
        self.trusted: list[bool] | None = None
        """With a `symbolic`, for each tensor that is returned, whether it is free of that."""
        self.trusted_graph: Callable[[], Graph] | None = None
        """Returns only those, if there are some of each kind."""
        self.mismatch = ""
        """How the trace differs from the module."""

    def _is_input(self, leaf: object) -> bool:
        # Tracing cannot follow a Python number.
        return isinstance(leaf, torch.Tensor) or (
            self._script is not None and type(leaf) in NUMBER_DTYPES
        )

    def _find_inputs(self) -> Iterator[Input]:
        for name, value in self._bound.arguments.items():
            is_keywords = self._signature.parameters[name].kind is Parameter.VAR_KEYWORD
            for path, leaf in leaves(value, "" if is_keywords else name):
                if isinstance(leaf, torch.Tensor):
                    yield Input(path, leaf, element_type(path, leaf), tuple(leaf.shape))
                elif self._is_input(leaf):
                    yield Input(path, leaf)
                elif list(held_tensors(leaf)):
                    raise UsageError(
                        f"the example's {path!r} is a {type(leaf).__name__} that holds tensors; "
                        "pass them in tuples, lists, dicts or dataclasses, "
                        "or register the class as a pytree"
                    )
                elif hasattr(leaf, "__array__") and getattr(leaf, "ndim", 0) > 0:
                    raise UsageError(
                        f"the example's {path!r} is a {type(leaf).__name__}, no tensor"
                    )

    def _arguments(self, replace: Callable[[Input], Any]) -> inspect.BoundArguments:
        inputs = iter(self.inputs)

        def stand_in(leaf: object) -> object:
            if self._is_input(leaf):
                return replace(next(inputs))
            return copy.deepcopy(leaf) if is_object(leaf) else leaf  # the module may fill it

        bound = self._signature.bind_partial()
        bound.arguments.update(map_leaves(self._bound.arguments, stand_in))
        return bound

    def _call(self, given: Mapping[Input, torch.Tensor]) -> Any:
        bound = self._arguments(lambda each: given.get(each, each.value))
        with admitting_strangers(self._owner):
            return self._module(*bound.args, **bound.kwargs)

    def _copies(self) -> dict[Input, torch.Tensor]:
        return {each: copy_of(each.value) for each in self.inputs if each.element_type}

    def _outputs(self, *tensors: torch.Tensor) -> dict[str, torch.Tensor]:
        outputs = flat_outputs(self._call(dict(zip(self.inputs, tensors, strict=True))))
        names = distinct(name for name, _ in outputs)
        return dict(zip(names, (tensor for _, tensor in outputs), strict=True))

    def _untraced(self, inputs: Sequence[torch.Tensor]) -> dict[str, torch.Tensor]:
        with isolated(self._owner), silence(is_trial=True):
            outputs = self._outputs(*map(copy_of, inputs))
            return {name: copy_of(tensor) for name, tensor in outputs.items()}

    def _runs_untraced(self, inputs: Sequence[torch.Tensor]) -> bool:
        with contextlib.suppress(Exception):
            return bool(self._untraced(inputs))
        return False

    @property
    def is_compiled(self) -> bool:
        return script_of(self._module) is not None

    @contextlib.contextmanager
    def isolated(self) -> Iterator[torch.nn.Module]:
        """Gives the module whose weights a call reads."""
        with isolated(self._owner):
            yield self._owner

    def call_flat(self, given: Mapping[Input, torch.Tensor]) -> dict[str, torch.Tensor]:
        """The outputs by name. An input that is not given has the example's value."""
        bound = self._arguments(lambda each: given[each] if each in given else copy_of(each.value))
        outputs = flat_outputs(self._module(*bound.args, **bound.kwargs))
        return dict(zip(distinct(n for n, _ in outputs), (t for _, t in outputs), strict=True))

    def runs_as_it_is(self) -> bool:
        return self._runs_untraced([each.value for each in self.inputs])

    def _trace(self, functions: Functions, inputs: Sequence[torch.Tensor], *trial: Any) -> Trace:
        with isolated(self._owner), functions.watching():
            trace = record_trace(
                self._owner, self._outputs, [copy_of(each) for each in inputs], *trial
            )
        trace.reads += functions.inline(trace.graph)
        return trace

    def graph(self, interface: Interface, functions: Functions, assumes_trace: bool) -> Graph:
        tensors = {each: each.value for each in self.inputs if isinstance(each.value, torch.Tensor)}
        example = [tensor.detach() for tensor in tensors.values()]
        tracer = functools.partial(self._trace, functions)
        if self._script is None:
            try:
                trace, root = tracer(example), ROOT
            except (TypeError, ValueError, RuntimeError, AttributeError, AssertionError) as error:
                if isinstance(error, Error) or not self._runs_untraced(example):
                    raise
                raise ModelError(refusal_of_failure(error)) from error
            arguments = dict(zip(distinct(e.path for e in self.inputs), self.inputs, strict=True))
        else:
            if calls_functions(self._script):
                with isolated(self._owner), functions.watching():
                    self._call(self._copies())
            graph = self._script.inlined_graph
            free_assignments(graph)
            trace, root = Trace(self._script, graph, functions.inline(graph)), ""
            bound = self._arguments(lambda each: each)
            bound.apply_defaults()
            arguments = bound.arguments
        self.output_names = trace.output_names

        def printed(script: Any, graph: Any) -> Graph:
            return Graph(script, graph, arguments, interface.labels, functions, root)

        self.trusted = trusted_results(trace.graph)
        if self.trusted and any(self.trusted) and not all(self.trusted):
            part = Trace(trace.script, with_only(trace.graph, self.trusted))
            assume_conditions(part)
            self.trusted_graph = lambda: printed(part.script, part.graph)
        if assumes_trace:
            assume_conditions(trace)
        else:
            axes = [interface.dynamic_axes(each) for each in tensors]
            edges = Edges(example, axes, lambda: isolated(self._owner))
            self.warnings = check_conditions(
                trace, tracer, edges, lambda *graph: printed(*graph).sizes(interface)
            )
            if self._script is None and (
                found := difference_from_untraced(trace, self._untraced, edges, not self.warnings)
            ):
                self.mismatch = refusal_of(found)
        return printed(trace.script, trace.graph)

    def example(self, interface: Interface) -> tuple[list[Buffer], list[Buffer]]:
        """The model's inputs, and what PyTorch makes of them."""
        with isolated(self._owner):
            outputs = [(n, copy_of(t)) for n, t in flat_outputs(self._call(self._copies()))]
        inputs = [(each.path, as_tensor(each.value)) for each in interface.inputs]
        return [port_buffer(*each) for each in inputs], [port_buffer(*each) for each in outputs]

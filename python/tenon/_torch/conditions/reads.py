"""Records what Python learns from tensors while a module is traced.

A dispatch mode sees each operator that gives a Python value, even where PyTorch's C++ calls it to
read an argument. The ways that pass the dispatcher by are methods of Tensor, which are wrapped.
"""

import contextlib
import contextvars
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from types import FrameType
from typing import Any, TypeAlias

import torch
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._python_dispatch import TorchDispatchMode

from ..._diagnostics import ModelError
from ..script_types import Value
from ..tensors import is_dense
from ..tracer import tracer_set_to
from .failures import Failures
from .source import Site, call_from, callers, current_line

Place: TypeAlias = tuple[Site, int]
"""The nth decision at a site."""

# What the tracer makes of a tensor that is given for a number, if it can follow that argument.
ARGUMENT_KINDS = ("aten::Int", "aten::ScalarImplicit")
ARITHMETIC_KINDS = {
    f"aten::{name}"
    for name in [
        "add",
        "sub",
        "rsub",
        "mul",
        "div",
        "floor_divide",
        "remainder",
        "neg",
        "abs",
        "pow",
    ]
}
ATEN = torch.ops.aten
TRACER_KEY = torch._C._dispatch_key_parse("Tracer")

RECORDER: contextvars.ContextVar["Recorder | None"] = contextvars.ContextVar("reads", default=None)


@dataclass(eq=False)
class Read:
    """`value`, as the type of `result`, was `result`."""

    value: Value
    result: torch.Tensor
    line: str
    site: Site | None = None
    """None for what the graph itself shows."""
    place: Place | None = None
    """Set for a decision: a truth value that a later trace can be told the opposite of."""
    was_forced: bool = False


class TooManyReads(BaseException):
    """A loop that was told a lie may never end. The module must not catch this."""


@contextlib.contextmanager
def paused() -> Iterator[None]:
    # PyTorch refuses to switch the tracer while its dispatch key is shut out.
    with torch._C._SetExcludeDispatchKeyGuard(TRACER_KEY, False), tracer_set_to(None):
        yield


def traced_value(tensor: torch.Tensor) -> Value | None:
    try:
        return torch._C._get_value_trace(tensor)
    except RuntimeError:  # a stranger's parameter, of which the tracer will make no constant
        return None


def handle_of(value: Value) -> torch.Tensor:
    with paused():
        tensor = torch.empty(())
    torch._C._set_value_trace(tensor, value)
    return tensor


def tensors_in(values: Iterable[object]) -> Iterator[torch.Tensor]:
    for value in values:
        if isinstance(value, list | tuple):
            yield from tensors_in(value)
        elif isinstance(value, torch.Tensor) and is_dense(value):
            yield value


def memory_of(tensor: torch.Tensor) -> StorageWeakRef:
    return StorageWeakRef(torch._C.TensorBase.untyped_storage(tensor))


def uses_as_argument(value: Value) -> int:
    users = (use.user for use in value.uses())
    return sum(bool(user.output().uses()) for user in users if user.kind() in ARGUMENT_KINDS)


def are_same(a: torch.Tensor, b: torch.Tensor) -> bool:
    return a.shape == b.shape and bool(((a == b) | ((a != a) & (b != b))).all())


class Recorder(TorchDispatchMode):
    """Of one trace. `forced` has the decisions that are to come out as it says."""

    def __init__(self, forced: Mapping[Place, bool], limit: float) -> None:
        super().__init__()
        self.reads: list[Read] = []
        self.derived: set[StorageWeakRef] = set()
        """The memory of the inputs, and of what was computed from them."""
        self._forced, self._limit = forced, limit
        self._decisions: Counter[Site] = Counter()
        self._is_number: dict[int, bool] = {}
        self._doubles: dict[int, torch.Tensor] = {}
        self._failures = Failures()
        self._lent: list[tuple[torch.Tensor, torch.Tensor, int, str]] = []
        # The reads of the running instruction that may turn out to be arguments, by value.
        self._instruction: tuple[FrameType, int] | None = None
        self._pending: dict[int, tuple[Read, Value, int]] = {}

    @contextlib.contextmanager
    def recording(self, inputs: Iterable[torch.Tensor]) -> Iterator[None]:
        self.derived.update(map(memory_of, inputs))
        token = RECORDER.set(self)
        try:
            with self, self._failures.watching():
                yield
                self._read_lent_again()
        finally:
            RECORDER.reset(token)
            self._settle_arguments()

    def handles(self) -> list[torch.Tensor]:
        """A tensor for each read, to return from the trace so that its value stays in the graph."""
        self._failures.refuse_caught()
        return [handle_of(read.value) for read in self.reads]

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # The tracer is off inside each operator that it records.
        state, kwargs = torch._C._get_tracing_state(), kwargs or {}
        if state and func is not ATEN.copy_.default:  # which it records, and yet stays on
            # It passes some by, such as a convolution, to record those that they call in turn.
            with torch.overrides.enable_reentrant_dispatch():
                was_shut_out = torch._C._dispatch_tls_is_dispatch_key_excluded(TRACER_KEY)
            with torch._C._SetExcludeDispatchKeyGuard(TRACER_KEY, was_shut_out):
                result = call_from(next(callers()), func._op, args, kwargs)
        else:
            result = func(*args, **kwargs)
        operands = list(tensors_in([*args, *kwargs.values()]))
        if state and isinstance(result, int | float | complex):
            for operand in operands:
                self.read(operand, may_be_argument=func is ATEN._local_scalar_dense.default)
        elif state and func.overloadpacket is ATEN.set_:
            # A copy is made so, of memory that was read. The trace would keep the old tensor.
            torch._C._set_value_trace(result, state.graph().insertConstant(result))
        elif not self.derived.isdisjoint(old := set(map(memory_of, operands))):
            self.derived |= set(map(memory_of, tensors_in([result]))) - old
        return result

    def read(
        self, tensor: torch.Tensor, dtype: torch.dtype | None = None, may_be_argument: bool = False
    ) -> Read | None:
        frame = next(callers())
        if self._instruction != (frame, frame.f_lasti):
            self._settle_arguments()
            self._instruction = frame, frame.f_lasti
        value = traced_value(tensor) if is_dense(tensor) and not tensor.is_meta else None
        if value is None or (may_be_argument and value.unique() in self._pending):
            return None
        for axis in range(tensor.dim()):
            self.read_size(tensor, axis)
        with paused():
            result = tensor.detach().to("cpu", dtype, copy=True)
        # The module may write to the tensor later on.
        graph = torch._C._get_tracing_state().graph()
        copy = graph.insertNode(graph.create("aten::clone", [value, graph.insertConstant(None)]))
        copy.output().setType(value.type())
        read = Read(copy.output(), result, current_line(), Site(frame.f_code, frame.f_lasti))
        self.reads.append(read)
        if may_be_argument:
            self._pending[value.unique()] = read, value, uses_as_argument(value)
        return read

    def read_size(self, tensor: torch.Tensor, axis: int) -> None:
        self.read(tensor.size(axis))  # type: ignore[arg-type, unused-ignore]

    def decide(self, tensor: torch.Tensor, outcome: bool) -> bool:
        if len(self.reads) >= self._limit:
            raise TooManyReads
        read = self.read(tensor, torch.bool)
        if read is None or read.site is None:
            return outcome
        read.place = read.site, self._decisions[read.site]
        self._decisions[read.site] += 1
        read.was_forced = self._forced.get(read.place, outcome) != outcome
        return outcome != read.was_forced

    def lend(self, tensor: torch.Tensor) -> None:
        """Python gets at the tensor's memory, and so can read it later, or write to it."""
        if (read := self.read(tensor)) and not tensor.is_inference():
            self._lent.append((tensor, read.result, tensor._version, read.line))

    def is_number(self, tensor: torch.Tensor) -> bool:
        """Whether it would be a Python number if the module were not traced."""
        value = traced_value(tensor) if type(tensor) is torch.Tensor and not tensor.dim() else None
        return value is not None and self._follows_from_sizes(value)

    def note_number(self, tensor: torch.Tensor, exact: torch.Tensor) -> None:
        rounded, precise = (torch._C._get_value_trace(each).unique() for each in (tensor, exact))
        self._is_number[rounded] = self._is_number[precise] = True
        if exact is not tensor:
            self._doubles[rounded] = exact

    def exact(self, tensor: torch.Tensor) -> torch.Tensor:
        """A float with all the digits that Python would have. Any other tensor as it is."""
        if not self.is_number(tensor):
            return tensor
        return self._doubles.get(torch._C._get_value_trace(tensor).unique(), tensor)

    def _follows_from_sizes(self, value: Value) -> bool:
        if (known := self._is_number.get(value.unique())) is None:
            node = value.node()
            operands = (each for each in node.inputs() if each.node().kind() != "prim::Constant")
            known = self._is_number[value.unique()] = node.kind() == "prim::NumToTensor" or (
                node.kind() in ARITHMETIC_KINDS
                and {self._follows_from_sizes(each) for each in operands} == {True}
            )
        return known

    def _settle_arguments(self) -> None:
        """`x.view(n)` reads `n` too, but there the trace has `n` itself and not its value."""
        followed = {
            r for r, value, uses in self._pending.values() if uses_as_argument(value) > uses
        }
        while followed:
            index = next(i for i in reversed(range(len(self.reads))) if self.reads[i] in followed)
            followed.remove(self.reads.pop(index))
        self._pending.clear()
        self._instruction = None

    def _read_lent_again(self) -> None:
        for tensor, old, version, line in self._lent:
            with paused():
                is_unchanged = are_same(tensor.cpu(), old)
            if tensor._version != version:
                if read := self.read(tensor):
                    read.line = line
            elif not is_unchanged:
                raise ModelError(
                    f"{line} takes the memory of a tensor, and it is then written to outside "
                    "PyTorch, which a trace cannot follow"
                )


def active_recorder() -> Recorder | None:
    return RECORDER.get() if torch._C._get_tracing_state() else None

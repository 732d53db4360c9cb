"""What Python learns from a tensor's layout, as a read of the sizes that decide it.

The layout follows from the tensor's history: `x.t()` is contiguous where `x` has one row, and
`x[:, :3]` where it has three columns.
"""

import enum
import functools
import operator
import sys
import weakref
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import torch

from ..script_types import Value
from .reads import Recorder, paused, traced_value
from .shown import traced_shape
from .steps import Node

Size: TypeAlias = Any
"""An int, or a traced one."""


class Layout(enum.IntEnum):
    """What is proved of a tensor at every size."""

    UNKNOWN = 0
    CONTIGUOUS = 1
    """An axis of size 1 may have any stride."""
    PLAIN = 2
    """It has the strides and the offset of a new tensor."""


MAKE_PLAIN = {
    *("linear", "mm", "bmm", "addmm", "matmul", "embedding", "layer_norm", "softmax"),
    *("log_softmax", "arange", "empty", "full", "ones", "zeros", "new_empty", "new_full"),
    *("new_ones", "new_zeros", "repeat"),
}
# Of plain operands these make a plain result, as elementwise operators do.
KEEP_PLAIN = {
    *("_convolution", "batch_norm", "group_norm", "instance_norm", "cat", "stack", "pad"),
    *("sum", "mean", "amax", "amin", "cumsum", "index_select", "gather", "gelu", "hardswish"),
    *("to", "type_as", "clone", "dropout", "empty_like", "full_like", "ones_like", "zeros_like"),
    *(f"{kind}_pool{n}d" for kind in ("max", "avg", "adaptive_avg") for n in (1, 2, 3)),
    *("upsample_nearest2d", "upsample_bilinear2d", "ListConstruct"),
}
KEEP_ORDER = {
    *("view", "view_as", "reshape", "reshape_as", "flatten", "unflatten", "squeeze", "unsqueeze"),
    *("detach", "alias"),
}
PERMUTE = {"t", "transpose", "swapaxes", "permute", "movedim", "numpy_T", "mT"}
KEEP_STRIDES = {"narrow", "chunk", "split", "split_with_sizes", "tensor_split", "detach", "alias"}
# From the innermost axis to the outermost.
CHANNELS_LAST = {torch.channels_last: (1, 3, 2, 0), torch.channels_last_3d: (1, 4, 3, 2, 0)}
# As a graph numbers contiguous_format and preserve_format.
PLAIN_FORMATS = (None, 0, 1)


def name_of(node: Node) -> str:
    return str(node.kind()).removeprefix("aten::").removeprefix("prim::")


def overload_of(node: Node) -> Any:
    if not node.kind().startswith("aten::") or "(" not in node.schema()[1:]:
        return None
    name, _, overload = node.schema().partition("(")[0].removeprefix("aten::").partition(".")
    return getattr(getattr(torch.ops.aten, name), overload or "default", None)


def has_tag(node: Node, tag: Any) -> bool:
    return tag in getattr(overload_of(node), "tags", ())


def holds_tensors(value: Value) -> bool:
    return "Tensor" in value.type().annotation_str


def constant_of(value: Value) -> Any:
    """None if it is computed."""
    if value.node().kind() == "prim::ListConstruct":
        items = [constant_of(each) for each in value.node().inputs()]
        return None if None in items else items
    return value.toIValue() if value.node().kind() == "prim::Constant" else None


def latest(value: Value) -> Value:
    """What `t_()` and the like have made of the tensor since."""
    for use in value.uses():
        if use.offset == 0 and has_tag(use.user, torch.Tag.inplace_view):
            return latest(use.user.output())
    return value


def sizes_of(value: Value) -> list[Size]:
    with paused():
        stand_in = torch.empty(()).expand(traced_shape(value) or [])
    torch._C._set_value_trace(stand_in, value)
    return [stand_in.size(axis) for axis in range(stand_in.dim())]


def plain_strides(sizes: list[Size]) -> list[Size]:
    strides: list[Size] = [1] * len(sizes)
    for axis in reversed(range(len(sizes) - 1)):
        strides[axis] = strides[axis + 1] * sizes[axis + 1]
    return strides


def ancestry(value: Value, ends: Callable[[Value], bool]) -> Iterator[Value]:
    """Each once, and after its operands."""
    pending, seen = [(value, False)], set()
    while pending:
        each, is_ready = pending.pop()
        if is_ready:
            yield each
        elif each.unique() not in seen:
            seen.add(each.unique())
            pending.append((each, True))
            if not ends(each):
                pending += [(operand, False) for operand in each.node().inputs()]


class Layouts:
    """Of the values of a trace that is being made."""

    def __init__(self) -> None:
        self._known: dict[int, Layout] = {}

    def __getitem__(self, value: Value) -> Layout:
        def ends(each: Value) -> bool:
            return each.unique() in self._known or name_of(each.node()) in MAKE_PLAIN

        for each in ancestry(value, ends):
            if each.unique() not in self._known:
                self._known[each.unique()] = self._follow(each)
        return self._known[value.unique()]

    def _follow(self, value: Value) -> Layout:
        if not holds_tensors(value):
            return Layout.PLAIN
        node, shape = value.node(), traced_shape(value)
        name, overload = name_of(node), overload_of(node)
        arguments = overload._schema.arguments if overload else []
        for argument, operand in zip(arguments, node.inputs(), strict=False):
            if argument.name == "memory_format" and constant_of(operand) not in PLAIN_FORMATS:
                return Layout.UNKNOWN
        operands = [self._known.get(each.unique(), Layout.UNKNOWN) for each in node.inputs()]
        if name == "contiguous":
            # If it made no copy, the tracer has given its result to the operand as well.
            made_copy = node.inputsAt(0).type().strides() != value.type().strides()
            return max(operands[0], Layout.CONTIGUOUS) if made_copy else operands[0]
        if has_tag(node, torch.Tag.inplace_view):
            return Layout.UNKNOWN
        is_whole = name == "slice" and [*map(constant_of, node.inputs())][2:] == [0, sys.maxsize, 1]
        if name in KEEP_ORDER or is_whole or (arguments and arguments[0].is_write):
            return operands[0]
        follows = name in KEEP_PLAIN or has_tag(node, torch.Tag.pointwise)
        is_source = name in ("Param", "TracedAttr", "Constant", "NumToTensor", *MAKE_PLAIN)
        if not is_source and not (follows and all(each is Layout.PLAIN for each in operands)):
            return Layout.UNKNOWN
        was_plain = not shape or value.type().strides() == plain_strides([n or 1 for n in shape])
        return Layout.PLAIN if was_plain else Layout.UNKNOWN

    def strides(self, value: Value, also_if_empty: bool) -> list[Size] | None:
        """Of a view of a contiguous tensor. Those of axes of size 1 mean nothing."""
        if traced_shape(value) is None or latest(value) is not value:
            return None
        if self[value] >= (Layout.PLAIN if also_if_empty else Layout.CONTIGUOUS):
            sizes = sizes_of(value)
            return plain_strides([n + (n == 0) for n in sizes] if also_if_empty else sizes)
        node = value.node()
        node = node.input().node() if name_of(node) == "ListUnpack" else node
        if not node.inputsSize() or overload_of(node) is None:
            return None
        base, *rest = node.inputs()
        strides = self.strides(base, also_if_empty)
        return strides and strides_of_view(name_of(node), strides, [*map(constant_of, rest)])

    def deciding_sizes(self, x: torch.Tensor) -> list[Size]:
        """All that can bear on its strides and its offset."""
        value = torch._C._get_value_trace(x)
        *bases, _ = ancestry(
            value, lambda each: bool(traced_shape(each)) and self[each] is Layout.PLAIN
        )
        sizes = [size for each in bases if traced_shape(each) for size in sizes_of(latest(each))]
        return [*sizes, *(x.size(axis) for axis in range(x.dim()))]


LAYOUTS: weakref.WeakKeyDictionary[Recorder, Layouts] = weakref.WeakKeyDictionary()


def layouts_of(recorder: Recorder) -> Layouts:
    return LAYOUTS.setdefault(recorder, Layouts())


def strides_of_view(name: str, strides: list[Size], arguments: list[Any]) -> list[Size] | None:
    if name in KEEP_STRIDES:
        return strides
    if name in PERMUTE and None not in arguments:
        with paused():
            probe = torch.empty(()).expand([*range(len(strides))])
            return [
                strides[axis] for axis in getattr(torch.ops.aten, name)(probe, *arguments).shape
            ]
    if not arguments or not isinstance(axis := arguments[0], int):
        return None
    if name == "slice" and arguments[-1] is not None:
        strides[axis] = strides[axis] * arguments[-1]
    elif name in ("select", "unbind"):
        del strides[axis]
    elif name == "unsqueeze":
        strides.insert(axis % (len(strides) + 1), 1)
    else:
        return None
    return strides


def contiguity(sizes: list[Size], strides: list[Size], memory_format: Any) -> torch.Tensor:
    """PyTorch's test, on traced sizes."""
    terms, expected = [], sizes[0] * 0 + 1
    for axis in CHANNELS_LAST.get(memory_format, range(len(sizes))[::-1]):
        terms.append((sizes[axis] == 1) | (expected == strides[axis]))
        expected = expected * sizes[axis]
    truth: torch.Tensor = functools.reduce(operator.and_, terms)
    return truth if memory_format in CHANNELS_LAST else truth | (expected == 0)


def is_contiguous(
    recorder: Recorder, x: torch.Tensor, answer: bool, memory_format: Any = torch.contiguous_format
) -> bool:
    is_last = memory_format in CHANNELS_LAST
    has_wrong_rank = is_last and x.dim() != len(CHANNELS_LAST[memory_format])
    if not x.dim() or has_wrong_rank or (value := traced_value(x)) is None:
        return answer
    layouts = layouts_of(recorder)
    if answer and not is_last and layouts[value] >= Layout.CONTIGUOUS:
        return answer
    if strides := layouts.strides(value, also_if_empty=is_last):
        truth = contiguity(sizes_of(value), strides, memory_format)
        with paused():
            is_confirmed = bool(truth) == answer
        if is_confirmed:
            return recorder.decide(truth, answer)
    # At any other sizes the answer may be the other one. Each format is a decision of its own.
    sizes, tag = layouts.deciding_sizes(x), int(is_last)
    with paused():
        example = torch.tensor([int(size) for size in sizes])
    are_same = (torch.stack(sizes) - example).abs().sum() + tag == tag
    return answer == recorder.decide(are_same, True)


def read_layout(recorder: Recorder, x: torch.Tensor, result: Any) -> Any:
    if traced_value(x) is not None:
        for size in layouts_of(recorder).deciding_sizes(x):
            recorder.read(size)
    return result

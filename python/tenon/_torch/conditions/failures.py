"""Refuses a module that catches the failure of an operator.

It learns from that which inputs the operator takes, and no check can say so.
"""

import contextlib
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

import torch

from ..._diagnostics import ModelError
from .source import LIBRARIES, traced_line


def all_nodes(block: Any) -> Iterator[Any]:
    for node in block.nodes():
        yield node
        for inner in node.blocks():
            yield from all_nodes(inner)


class Failures:
    def __init__(self) -> None:
        self._lines: list[str] = []
        self._graph: Any = None

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """An index out of range fails before any operator is called, so only Python sees it."""
        self._graph = torch._C._get_tracing_state().graph()
        before = sys.gettrace()
        sys.settrace(self._on_call)
        try:
            yield
        finally:
            sys.settrace(before)

    def _on_call(self, frame: FrameType, *_: object) -> Any:
        if not frame.f_code.co_exceptiontable or frame.f_code.co_filename.startswith(LIBRARIES):
            return None
        frame.f_trace_lines = False
        return self._on_event

    def _on_event(self, frame: FrameType, event: str, details: Any) -> Any:
        is_index = event == "exception" and details[0] is IndexError
        if is_index and "for dimension" in str(details[1]) and torch.jit.is_tracing():
            self._lines.append(f"{frame.f_code.co_filename}:{frame.f_lineno}")
        return self._on_event

    def refuse_caught(self) -> None:
        """An operator that fails leaves a node without results, on which the tracer would crash."""
        nodes = (node for node in all_nodes(self._graph) if not node.outputsSize())
        broken = [traced_line(n.sourceRange()) for n in nodes if not n.kind().startswith("prim::")]
        for line in broken + self._lines:
            raise ModelError(
                f"{line} fails for the example, and the module catches that, which a trace cannot "
                "follow: test the size with an `if` instead"
            )

"""What Tenon says: diagnostics, and the exceptions and warnings that carry them."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class Diagnostic:
    """One message. `str()` gives it as the command prints it. A field may be empty."""

    severity: Literal["error", "warning", "note"] = "error"
    title: str
    """The first line, such as "pass 'dce' (2 of 5) left the graph invalid"."""
    code: str = ""
    """The stable name of the invariant, or of the kind of message."""
    message: str = ""
    """What is wrong, in the graph's terms."""
    location: str = ""
    """Where in the model: a node's name, or a line of its source."""
    snippet: str = ""
    """The node or line concerned, as text."""
    notes: tuple[str, ...] = ()
    pass_name: str = ""
    """The pass at fault."""
    rule: str = ""
    """The rewrite rule at fault."""
    cpp_file: str = ""
    """With `cpp_line`, the line that made the faulty edit, in C++ or in Python."""
    cpp_line: int = 0
    _text: str = field(default="", repr=False, compare=False)

    def __str__(self) -> str:
        return self._text.rstrip("\n") or f"{self.severity}: {self.title}"


class Error(Exception):
    """The base of Tenon's exceptions."""

    diagnostics: tuple[Diagnostic, ...]
    """All that the call had to say, in order: errors, warnings and notes."""

    def __init__(self, diagnostics: str | Iterable[Diagnostic]) -> None:
        if isinstance(diagnostics, str):
            diagnostics = [Diagnostic(title=diagnostics)]
        self.diagnostics = tuple(diagnostics)
        super().__init__(self.diagnostics)

    @property
    def diagnostic(self) -> Diagnostic:
        """The first error."""
        return next((d for d in self.diagnostics if d.severity == "error"), self.diagnostics[0])

    def __str__(self) -> str:
        return "\n".join(map(str, self.diagnostics)).removeprefix("error: ")


class ModelError(Error):
    """The model is invalid or unsupported, or cannot be read or written."""


class UsageError(Error, ValueError):
    """An argument is wrong, such as the name of a pass or of an input."""


class PassError(Error):
    """A pass failed, broke the graph, or changed the results."""


class IrError(Error):
    """The IR was misused: an erased node, a value of another module, an edit inside a hook."""


class Refusal(Error):
    """For a pass or a lowering to raise: the model asks for something that it does not support."""


class ShapeError(Error):
    """For an operator's `infer` to raise: the operands do not fit."""


class TenonWarning(UserWarning):
    """A warning of a call that succeeded."""

    diagnostic: Diagnostic

    def __init__(self, diagnostic: str | Diagnostic) -> None:
        if isinstance(diagnostic, str):
            diagnostic = Diagnostic(severity="warning", title=diagnostic)
        self.diagnostic = diagnostic
        super().__init__(diagnostic)

    def __str__(self) -> str:
        return str(self.diagnostic).removeprefix("warning: ")

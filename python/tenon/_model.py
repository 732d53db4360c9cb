"""A model that stays in memory between calls."""

from __future__ import annotations

import re
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Unpack

from . import _command
from ._command import ExternalData, Paths, Source, StrPath
from ._diagnostics import Diagnostic, IrError
from ._keywords import RunOptions, run_flags
from ._loader import native
from ._registry import Passes, Plugins, Registry

if TYPE_CHECKING:
    import onnx


@dataclass(frozen=True)
class PassStatistics:
    """What one step of a pipeline did, summed over its runs."""

    name: str
    runs: int
    edits: int
    seconds: float
    rules: Mapping[str, int]
    """How often each rule fired."""
    counters: Mapping[str, int]
    """What the pass gave to `PassContext.count`."""


@dataclass(frozen=True)
class RunResult:
    """What `Model.run` gives."""

    statistics: tuple[PassStatistics, ...]
    """In the order of the pipeline."""
    diagnostics: tuple[Diagnostic, ...]
    """The warnings and notes."""

    @property
    def changed(self) -> bool:
        """Whether any pass made an edit."""
        return any(each.edits for each in self.statistics)


class Model(native.Module):
    """A module that passes can run on, and that can be saved. `load` reads one.

    Edits made outside a pass are verified before the next `run`, `save` or `verify`, which names
    the line at fault. One thread at a time may use a model; another gets an IrError.

    Args:
        opset: The version of ONNX's operators in the new, empty graph; or one for each domain.
        plugins: Operators, invariants, passes and rules; or Python modules, Python files and shared
            libraries that have some.
        declare_operators: Files that give the shapes, element types and purity of custom operators.
    """

    def __init__(
        self,
        opset: int | Mapping[str, int] = 20,
        *,
        plugins: Plugins = (),
        declare_operators: Paths = (),
    ) -> None:
        self._prepare(plugins, declare_operators)
        with _command.Job(self._registry, {}) as job:
            job.call.create(self)
        for domain, version in opset.items() if isinstance(opset, Mapping) else [("", opset)]:
            self.main.set_opset(domain, version)

    def _prepare(self, plugins: Plugins, declare_operators: Paths) -> None:
        if hasattr(self, "_registry"):
            raise TypeError("the model is made already")
        self._registry: Registry = _command.registry_with(plugins, declare_operators)
        self._running = threading.RLock()
        super().__init__(self._registry.workspace)

    def run(self, passes: Passes = "default", **options: Unpack[RunOptions]) -> RunResult:
        """Runs passes on the model, and verifies it after each.

        A pass that fails, or that Ctrl-C stops, is rolled back; those before it stay done. Inside
        `with model.savepoint():` all are undone. TorchScript is converted by "torch", or by
        "default" alone.

        Args:
            passes: Names or pipelines of stock passes, functions, rules and `repeat`s.
            options: As for `optimize`.

        Raises:
            ModelError: The model is invalid, or a pass refused it.
            UsageError: An argument is wrong.
            PassError: A pass broke the graph or changed the results, or it raised the exception
                that is this one's `__cause__`.
        """
        flags = {**run_flags(options, passes), "keeps-dialect": True}
        # Another thread could give a name of this pipeline to its own function before this runs.
        if not self._running.acquire(blocking=False):
            raise IrError("another thread is using this model")
        try:
            with _command.Job(
                self._registry, flags, {"passes", *RunOptions.__annotations__}
            ) as job:
                job.call.optimize(self)
        finally:
            self._running.release()
        statistics = tuple(PassStatistics(*fields) for fields in job.call.statistics())
        return RunResult(statistics, job.diagnostics)

    def save(self, path: StrPath, *, external_data: ExternalData = "auto") -> None:
        """Writes a file that appears whole or not at all. The extension picks the format.

        With "auto", weights go to a data file beside it if they came from one, or pass 2 GB.
        """
        flags = _command.output_flags(path, external_data)
        with _command.Job(self._registry, flags, {"external_data"}) as job:
            job.call.write(self, False)

    def to_bytes(self) -> bytes:
        """The bytes of an ONNX file that holds the weights too."""
        with _command.Job(self._registry, {}) as job:
            return job.call.write(self, False)

    def to_proto(self) -> onnx.ModelProto:
        """A new ModelProto."""
        proto: onnx.ModelProto = _command.model_proto_class().FromString(self.to_bytes())
        return proto


def load(model: Source, *, plugins: Plugins = (), declare_operators: Paths = ()) -> Model:
    """Reads a model and infers its types. It is verified when it is first run or saved.

    Args:
        model: A path, a file's bytes, or a ModelProto. From a path, weights stay in the file.
        plugins: As for Model.
        declare_operators: As for Model.

    Raises:
        ModelError: It cannot be read.
    """
    source, data = _command.source_of(model)
    loaded = Model.__new__(Model)
    loaded._prepare(plugins, declare_operators)
    with _command.Job(loaded._registry, {}, {"plugins"}) as job:
        job.load(loaded, source, data)
    return loaded


def parse(text: str, *, plugins: Plugins = (), declare_operators: Paths = ()) -> Model:
    """As `load`, from `.tir`, ONNX's text syntax or a TorchScript graph."""
    if re.match(r"\s*(//.*+\s*+)*+(graph |module )", text):
        text = f"tir 1 {text}"  # a file without it is known by its extension
    return load(
        text.encode(errors="surrogateescape"), plugins=plugins, declare_operators=declare_operators
    )

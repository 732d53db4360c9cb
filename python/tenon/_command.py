"""Has the library load, optimize and save a model, and turns its report into Python's."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import logging
import operator
import os
import sys
import warnings
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, Self, TypeAlias, cast

from . import _hints
from ._bridge import PACKAGE_FOLDER
from ._diagnostics import Diagnostic, ModelError, PassError, TenonWarning, UsageError
from ._loader import native
from ._registry import Passes, Plugins, Registry, each_plugin

if TYPE_CHECKING:
    import onnx

StrPath: TypeAlias = str | os.PathLike[str]
Bytes: TypeAlias = bytes | bytearray | memoryview
Source: TypeAlias = "StrPath | Bytes | onnx.ModelProto"
Paths: TypeAlias = StrPath | Sequence[StrPath]
Names: TypeAlias = str | Sequence[str]
ExternalData: TypeAlias = Literal["auto", "always", "never"]
Flags: TypeAlias = Mapping[str, object]
"""Values for the attributes of `_native.Options`, where "-" is "_". None leaves one as it is."""

IN_MEMORY = "-"
ERRORS = {"WRONG_USAGE": UsageError, "BAD_MODEL": ModelError}


def word(keyword: str, value: str) -> str:
    if not value:
        raise UsageError(f"{keyword} cannot be an empty string")
    if "\0" in value:
        raise UsageError(f"{keyword} holds a null character")
    return value


def path_argument(keyword: str, path: StrPath) -> bytes:
    name = word(keyword, os.fsdecode(path))
    return os.fsencode(f"./{name}" if name == IN_MEMORY else name)


def text(name: object) -> str:
    if isinstance(name, bytes):  # as protobuf gives one that is not UTF-8
        return name.decode(errors="surrogateescape")
    if not isinstance(name, str):
        raise TypeError(f"a name is a string, not {name!r}")
    return name


def names(value: Names) -> list[str]:
    return [value] if isinstance(value, str) else [*map(text, value)]


def split_names(keyword: str, value: Names) -> list[str]:
    return [name for each in names(value) for name in word(keyword, each).split(",") if name]


def sizes(shape: Iterable[int | str]) -> str:
    return ",".join(map(str, shape))


def integer(keyword: str, value: int, bits: int = 64) -> int:
    number = operator.index(value)
    if abs(number) >= 2 ** (bits - 1):
        raise UsageError(f"{keyword} cannot take a number as large as {number}")
    return number


def choice(keyword: str, value: str, *allowed: str) -> str:
    if value not in allowed:
        raise UsageError(f"{keyword} is one of {', '.join(map(repr, allowed))}, not {value!r}")
    return value


def source_of(model: Source) -> tuple[bytes | str, bytes | None]:
    """A path; or IN_MEMORY, and the bytes that it stands for."""
    if isinstance(model, str | os.PathLike):
        os.stat(model)  # raises what Python code expects of a missing file
        return path_argument("model", model), None
    if isinstance(model, Bytes):
        return IN_MEMORY, bytes(model)
    # Nobody has a ModelProto without having imported onnx.
    if "onnx" not in sys.modules or not isinstance(model, model_proto_class()):
        raise TypeError(f"expected a path, bytes or an onnx.ModelProto, not {type(model).__name__}")
    from google.protobuf.message import EncodeError

    # Older versions of protobuf write what none can read.
    with contextlib.suppress(ValueError, EncodeError):
        if len(serialized := model.SerializeToString()) < 2**31:
            return IN_MEMORY, serialized
    raise ModelError(
        "the ModelProto cannot be serialized; if it is over 2 GB, save it with external data "
        "and pass its path"
    )


def output_flags(output: StrPath | None, external_data: ExternalData) -> Flags:
    choice("external_data", external_data, "auto", "always", "never")
    if external_data == "always" and output is None:
        raise UsageError("external_data='always' needs an output path")
    return {
        "output": IN_MEMORY if output is None else path_argument("output", output),
        "external-data": native.ExternalData[external_data],
    }


def pipeline_flags(skip: Names, opset: int | None, threads: int) -> Flags:
    return {
        "skip": split_names("skip", skip),
        "opset": None if opset is None else integer("opset", opset),
        "threads": integer("threads", threads, bits=32),
    }


def registry_with(plugins: Plugins, declare_operators: Paths) -> Registry:
    registry = Registry(native.Workspace())
    for plugin in each_plugin(plugins):
        registry.plug(plugin)
    is_one = isinstance(declare_operators, str | bytes | os.PathLike)
    for path in cast(Sequence[StrPath], [declare_operators] if is_one else declare_operators):
        registry.declare(path_argument("declare_operators", path))
    return registry


def warn(diagnostic: Diagnostic) -> None:
    """At the line that called the package."""
    level, frame = 1, sys._getframe()
    while frame.f_code.co_filename.startswith(PACKAGE_FOLDER) and frame.f_back:
        level, frame = level + 1, frame.f_back
    warnings.warn(TenonWarning(diagnostic), stacklevel=level)


class Job:
    """The steps of one public function. Leaving `with` raises, warns and logs what they said.

    Advice names no option outside `keywords`.
    """

    def __init__(self, registry: Registry, flags: Flags, keywords: Collection[str] = ()) -> None:
        self._registry, self._keywords = registry, keywords
        self._defined: list[str] = []
        self.diagnostics: tuple[Diagnostic, ...] = ()
        settings = {**flags, "plugins": registry.paths}
        if "passes" in flags:
            passes = word("passes", registry.pipeline(cast(Passes, flags["passes"]), self._defined))
            advises = "freeze_initializers" in keywords
            # The library gives more advice when the choice is left to it.
            settings["passes"] = None if passes == "default" and advises else passes
        for key in ("skip", "explain"):
            settings[key] = [*map(registry.rule_path, cast(Sequence[str], flags.get(key, ())))]
        options = native.Options()
        for name, value in settings.items():
            if value is not None:
                setattr(options, name.replace("-", "_"), value)
        self.call = native.Call(options)

    def load(self, module: native.Module, source: bytes | str, model: bytes | None) -> bool:
        """`source` is a path, or IN_MEMORY for `model`."""
        if model is None:
            return self.call.load(module, source)
        return self.call.load_bytes(module, model)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._registry.retire(self._defined)
        cause, message, file, line = self._registry.workspace.take_raised() or (None, "", "", 0)
        if kind is not None:
            return
        report = self.call.diagnostics(functools.partial(_hints.spell, self._keywords))
        # For a hook's exception, the library gives the line of the edit that it was checking.
        raised_at = f"raised at {file}:{line},"
        self.diagnostics = tuple(
            dataclasses.replace(each, cpp_file=file, cpp_line=line)
            if any(note.startswith(raised_at) for note in each.notes)
            else each
            for each in (Diagnostic(**fields) for fields in report)
        )
        if self.call.outcome != native.Outcome.DONE:
            error = ERRORS.get(self.call.outcome.name, PassError)(self.diagnostics)
            start = message.partition("\n")[0]
            if cause and any(
                d.severity == "error" and start in d.message for d in error.diagnostics
            ):
                error.__cause__ = cause
            try:
                raise error
            finally:
                del error, cause  # or this frame would keep the model alive in a cycle
        for diagnostic in self.diagnostics:
            if diagnostic.severity == "note":
                logging.getLogger("tenon").info("%s", diagnostic)
            else:
                warn(diagnostic)


def run(
    job: Literal["opt", "verify"],
    source: bytes | str,
    flags: Flags,
    *,
    keywords: Collection[str] = (),
    model: bytes | None = None,
    program: bytes | None = None,
    example: tuple[Sequence[Any], Sequence[Any]] | None = None,
    writes: bool = True,
    declare_operators: Paths = (),
    **more_flags: object,
) -> bytes:
    """Loads a model, works on it and lets go of it. Returns what was written to IN_MEMORY."""
    flags = {**flags, **more_flags}
    registry = registry_with(cast(Plugins, flags.get("plugins", ())), declare_operators)
    module = native.Module(registry.workspace)
    with Job(registry, flags, {"output", *keywords}) as steps:
        call = steps.call
        try:
            if not (
                call.load_program(module, program) if program else steps.load(module, source, model)
            ):
                return b""
            if job == "verify":
                call.verify(module)
            elif call.optimize(module) and (example is None or call.compare(module, *example)):
                return call.write(module, True) if writes else b""
        finally:
            call.release(module)
    return b""


def model_proto_class() -> type[onnx.ModelProto]:
    try:
        import onnx
    except ModuleNotFoundError as error:
        error.add_note("Tenon needs it to return a ModelProto. With output=PATH it does not.")
        raise
    return onnx.ModelProto

"""Has the library load, optimize and save a model, and turns its report into Python's."""

from __future__ import annotations

import functools
import logging
import operator
import os
import warnings
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from . import _hints
from ._diagnostics import Diagnostic, ModelError, PassError, TenonWarning, UsageError
from ._loader import native

if TYPE_CHECKING:
    import onnx

StrPath: TypeAlias = str | os.PathLike[str]
Names: TypeAlias = str | Sequence[str]
ExternalData: TypeAlias = Literal["auto", "always", "never"]
Flags: TypeAlias = Mapping[str, object]
"""Values for the attributes of `_native.Options`, where "-" is "_". None leaves one as it is."""

IN_MEMORY = "-"
ERRORS = {"WRONG_USAGE": UsageError, "BAD_MODEL": ModelError, "PASS_FAILED": PassError}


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


def plugin_flags(plugins: StrPath | Sequence[StrPath]) -> Flags:
    paths = [plugins] if isinstance(plugins, str | os.PathLike) else plugins
    return {"plugins": [path_argument("plugins", path) for path in paths]}


def pipeline_flags(
    output: StrPath | None,
    passes: Names,
    skip: Names,
    opset: int | None,
    threads: int,
    external_data: ExternalData,
    plugins: StrPath | Sequence[StrPath],
) -> Flags:
    """What `optimize` and `from_torch` have in common."""
    choice("external_data", external_data, "auto", "always", "never")
    if external_data == "always" and output is None:
        raise UsageError("external_data='always' needs an output path")
    return {
        "output": IN_MEMORY if output is None else path_argument("output", output),
        "passes": word("passes", ",".join(names(passes)) or "none"),
        "skip": split_names("skip", skip),
        "opset": None if opset is None else integer("opset", opset),
        "threads": integer("threads", threads, bits=32),
        "external-data": native.ExternalData[external_data],
        **plugin_flags(plugins),
    }


def run(
    job: Literal["opt", "verify"],
    source: bytes | str,
    flags: Flags,
    *,
    keywords: Collection[str] = (),
    model: bytes | None = None,
    example: tuple[Sequence[Any], Sequence[Any]] | None = None,
    writes: bool = True,
    **more_flags: object,
) -> bytes:
    """Returns what was written to IN_MEMORY. For a public function to call: warnings skip that.

    `source` is a path, or IN_MEMORY for `model`. Advice names no option outside `keywords`.
    """
    options = native.Options()
    for name, value in {**flags, **more_flags}.items():
        if value is not None:
            setattr(options, name.replace("-", "_"), value)
    call = native.Call(options)
    result = b""
    try:
        is_going = call.load(source) if model is None else call.load_bytes(model)
        if is_going and job == "verify":
            call.verify()
        elif is_going and call.optimize() and (example is None or call.compare(*example)):
            result = call.write() if writes else b""
    finally:
        call.close()

    report = call.diagnostics(functools.partial(_hints.spell, {"output", *keywords}))
    diagnostics = [Diagnostic(**fields) for fields in report]
    if call.outcome != native.Outcome.DONE:
        raise ERRORS[call.outcome.name](diagnostics)
    for diagnostic in diagnostics:
        if diagnostic.severity == "note":
            logging.getLogger("tenon").info("%s", diagnostic)
        else:
            warnings.warn(TenonWarning(diagnostic), stacklevel=3)
    return result


def model_proto_class() -> type[onnx.ModelProto]:
    try:
        import onnx
    except ModuleNotFoundError as error:
        error.add_note("Tenon needs it to return a ModelProto. With output=PATH it does not.")
        raise
    return onnx.ModelProto

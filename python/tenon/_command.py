"""Runs the command inside this process: keywords become flags, and its report becomes Python's."""

from __future__ import annotations

import logging
import operator
import os
import re
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from ._diagnostics import Diagnostic, ModelError, PassError, TenonWarning, UsageError
from ._loader import native

if TYPE_CHECKING:
    import onnx

StrPath: TypeAlias = str | os.PathLike[str]
Names: TypeAlias = str | Sequence[str]
ExternalData: TypeAlias = Literal["auto", "always", "never"]
Flags: TypeAlias = Mapping[str, object]

IN_MEMORY = "-"
ERRORS = {1: ModelError, 2: UsageError, 3: PassError}

# How advice that names a flag reads in Python.
KEYWORDS = {
    r"--input-value (\S+)=VALUE": r"constant_inputs=['\1']",
    r"--passes ([\w-]+)(?= *$)": r"passes='\1'",
    r"--assume ([\w,-]+)(?= *$)": r"assume='\1'",
    r"--input-shape\b": "input_shapes",
    r"--freeze-initializers\b": "freeze_initializers",
    r"--keep-outputs\b": "keep_outputs",
    r"--check-timeout\b": "check_timeout",
    r"--fold-budget\b": "fold_budget",
    r"--(assume|opset|rtol|atol|threads|report|output)(?![\w-])": r"\1",
    r"--load-plugin(?=,)": "plugins",
}


def path_argument(path: StrPath) -> str:
    name = os.fsdecode(path)
    return os.path.join(".", name) if name.startswith("-") else name


def names(value: Names) -> list[str]:
    return [value] if isinstance(value, str) else list(value)


def sizes(shape: Iterable[int | str | None]) -> str:
    return ",".join(
        "?" if size is None else size if isinstance(size, str) else str(operator.index(size))
        for size in shape
    )


def choice(keyword: str, value: str, *allowed: str) -> str:
    if value not in allowed:
        raise UsageError(f"{keyword} is one of {', '.join(map(repr, allowed))}, not {value!r}")
    return value


def plugin_flags(plugins: StrPath | Sequence[StrPath]) -> Flags:
    paths = [plugins] if isinstance(plugins, str | os.PathLike) else plugins
    return {"load-plugin": [os.fsdecode(path) for path in paths]}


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
        "quiet": True,
        "output": IN_MEMORY if output is None else path_argument(output),
        "passes": ",".join(names(passes)) or "none",
        "skip": names(skip),
        "opset": None if opset is None else operator.index(opset),
        "threads": operator.index(threads),
        "external-data": external_data,
        **plugin_flags(plugins),
    }


def command_line(subcommand: str, source: str, flags: Flags) -> list[bytes]:
    """None and False leave a flag out, and a list repeats it."""
    words = [subcommand, source]
    for name, values in flags.items():
        for value in values if isinstance(values, list) else [values]:
            if value == "":
                raise UsageError(f"{name.replace('-', '_')} cannot be an empty string")
            if value is not None and value is not False:
                words.append(f"--{name}" if value is True else f"--{name}={value}")
    if any("\0" in word for word in words):
        raise UsageError("an argument holds a null character")
    return [os.fsencode(word) for word in words]


def with_keywords(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(with_keywords, value))
    if isinstance(value, str) and "--" in value:
        for flag, keyword in KEYWORDS.items():
            value = re.sub(rf"(?<![\w/-]){flag}", keyword, value, flags=re.MULTILINE)
    return value


def run(subcommand: str, source: str, flags: Flags, **in_memory: Any) -> bytes:
    """Returns what was written to IN_MEMORY. For a public function to call: warnings skip that."""
    status, report, output = native.call(command_line(subcommand, source, flags), **in_memory)
    diagnostics = [Diagnostic(**{k: with_keywords(v) for k, v in d.items()}) for d in report]
    if status != 0:
        raise ERRORS[status](diagnostics)
    for diagnostic in diagnostics:
        if diagnostic.severity == "note":
            logging.getLogger("tenon").info("%s", diagnostic)
        else:
            warnings.warn(TenonWarning(diagnostic), stacklevel=3)
    return output


def model_proto_class() -> type[onnx.ModelProto]:
    try:
        import onnx
    except ModuleNotFoundError as error:
        error.add_note("Tenon needs it to return a ModelProto. With output=PATH it does not.")
        raise
    return onnx.ModelProto

"""`optimize` and `verify`."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypedDict, Unpack, overload

from . import _command
from ._command import ExternalData, Names, StrPath
from ._diagnostics import ModelError, UsageError
from ._loader import load_onnx_runtime, native

if TYPE_CHECKING:
    import onnx

Bytes: TypeAlias = bytes | bytearray | memoryview
Shapes: TypeAlias = Mapping[str, Sequence[int | str | None]]
Runs: TypeAlias = Mapping[str, Any] | Sequence[Mapping[str, Any]]


class Options(TypedDict, total=False):
    passes: Names
    skip: Names
    exact: bool
    assume: Names
    input_shapes: Shapes | None
    keep_outputs: Names
    opset: int | None
    freeze_initializers: bool
    fold_budget: int | str | None
    check: bool
    check_inputs: Runs
    check_timeout: float | None
    rtol: float | None
    atol: float | None
    on_failure: Literal["stop", "skip"]
    report: StrPath | None
    threads: int
    external_data: ExternalData
    plugins: StrPath | Sequence[StrPath]


def source_of(model: StrPath | Bytes | onnx.ModelProto) -> tuple[bytes | str, bytes | None]:
    """A path; or IN_MEMORY, and the bytes that it stands for."""
    if isinstance(model, str | os.PathLike):
        os.stat(model)  # raises what Python code expects of a missing file
        return _command.path_argument("model", model), None
    if isinstance(model, Bytes):
        return _command.IN_MEMORY, bytes(model)
    # Nobody has a ModelProto without having imported onnx.
    if "onnx" not in sys.modules or not isinstance(model, _command.model_proto_class()):
        raise TypeError(f"expected a path, bytes or an onnx.ModelProto, not {type(model).__name__}")
    from google.protobuf.message import EncodeError

    # Older versions of protobuf write what none can read.
    with contextlib.suppress(ValueError, EncodeError):
        if len(serialized := model.SerializeToString()) < 2**31:
            return _command.IN_MEMORY, serialized
    raise ModelError(
        "the ModelProto cannot be serialized; if it is over 2 GB, save it with external data "
        "and pass its path"
    )


def size_of(size: int | str | None) -> int | str | None:
    return size if isinstance(size, str | None) else _command.integer("input_shapes", size)


def outputs_of(keep_outputs: Names) -> list[str]:
    if not isinstance(keep_outputs, str):
        return _command.names(keep_outputs)
    if found := _command.split_names("keep_outputs", keep_outputs):
        return found
    raise UsageError("keep_outputs: a model needs at least one output")


def runs_of(check_inputs: Runs | None) -> list[Mapping[str, Any]]:
    is_several = isinstance(check_inputs, Iterable) and not isinstance(check_inputs, Mapping)
    given: Any = () if check_inputs is None else check_inputs if is_several else [check_inputs]
    runs = list(given)
    if not all(isinstance(run, Mapping) for run in runs):
        raise TypeError("check_inputs maps names to arrays, or is a list of such mappings")
    return [run for run in runs if run]


def claims_of(assume: Names) -> dict[str, bool]:
    return {
        _command.choice("assume", claim, "axis-names", "declared-shapes"): True
        for claim in _command.split_names("assume", assume)
    }


def byte_count(fold_budget: int | str) -> int:
    count = native.parse_byte_count(str(fold_budget))
    if count is None:
        raise UsageError(
            f"fold_budget takes a size such as 4096, '10M' or 'unlimited', not {fold_budget!r}"
        )
    return count


def buffer_of(name: str, value: Any) -> tuple[str, tuple[int, ...], Any]:
    """The array as the extension module takes it."""
    import numpy

    array = numpy.asarray(value)
    if array.dtype.kind not in "biufc" or array.dtype.char in "gG":
        raise ModelError(f"check_inputs: {name!r} holds {array.dtype}, and no numbers or bools")
    array = numpy.asarray(array, array.dtype.newbyteorder("="), order="C")
    spelling = "bool" if array.dtype.kind == "b" else f"{array.dtype.kind}{8 * array.itemsize}"
    return spelling, array.shape, array.reshape(-1).view(numpy.uint8)


@overload
def optimize(
    model: StrPath | Bytes | onnx.ModelProto, *, output: StrPath, **options: Unpack[Options]
) -> None: ...
@overload
def optimize(
    model: StrPath | onnx.ModelProto, *, output: None = None, **options: Unpack[Options]
) -> onnx.ModelProto: ...
@overload
def optimize(model: Bytes, *, output: None = None, **options: Unpack[Options]) -> bytes: ...
def optimize(
    model: StrPath | Bytes | onnx.ModelProto,
    *,
    output: StrPath | None = None,
    passes: Names = "default",
    skip: Names = (),
    exact: bool = False,
    assume: Names = (),
    input_shapes: Shapes | None = None,
    keep_outputs: Names = (),
    opset: int | None = None,
    freeze_initializers: bool = False,
    fold_budget: int | str | None = None,
    check: bool = False,
    check_inputs: Runs = (),
    check_timeout: float | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    on_failure: Literal["stop", "skip"] = "stop",
    report: StrPath | None = None,
    threads: int = 1,
    external_data: ExternalData = "auto",
    plugins: StrPath | Sequence[StrPath] = (),
) -> onnx.ModelProto | bytes | None:
    """Runs passes on a model, verifying it after each, as `tenon opt` does.

    Args:
        model: A path, a file's bytes, or a ModelProto, which is left as it is. A model of over
            2 GB needs a path here and in `output`.
        output: Where to write the result. The extension picks the format.
        passes: A pipeline such as "dce,repeat(fold,cse)", or a list of its steps.
        skip: Passes and rules to leave out.
        exact: Makes no rewrite that could change the last bits of a float.
        assume: What to rely on though the model only claims it: "axis-names", that input axes of
            one name have one size, and "declared-shapes", those after unknown operators.
        input_shapes: Such as {"x": [1, 3, "height", None]}; a name or None may be any size.
        keep_outputs: Keeps only these outputs. Any value outside a branch or loop can be one.
            One string is split at its commas, and the names in a list are not.
        opset: Converts the model to this version of ONNX's operators first.
        freeze_initializers: Makes constants of the initializers that a caller could override.
        fold_budget: How many bytes folding may add to the constants, or "10M", or "unlimited".
        check: Compares the results before and after under ONNX Runtime, and traces a mismatch to
            its rewrite.
        check_inputs: Arrays by name to check on, instead of made-up ones; or a list of such runs.
        check_timeout: The seconds after which a run counts as hung, and the check gives up; 45 by
            default.
        rtol: The check's relative tolerance.
        atol: The check's absolute tolerance.
        on_failure: With "skip", a faulty rule or pass is undone and left out, with a warning.
        report: Where to write an HTML page on what each pass and rule did.
        threads: For work on large weights; 0 is one for each core. The result is the same.
        external_data: Whether the weights go to a data file beside `output`. With "auto" they do
            if they came from one, or pass 2 GB.
        plugins: Shared libraries with further passes, rules and operators.

    Returns:
        None if there is an `output`; otherwise bytes for bytes, and else a new ModelProto.

    Raises:
        ModelError: The model is invalid, or cannot be read or written.
        UsageError: An argument is wrong.
        PassError: A pass failed, broke the graph, or changed the results.
    """
    source, data = source_of(model)
    runs = runs_of(check_inputs)
    if not check and (runs or (check_timeout, rtol, atol) != (None, None, None)):
        raise UsageError("check_inputs, check_timeout, rtol and atol need check=True")
    if not isinstance(input_shapes, Mapping | None):
        raise TypeError("input_shapes maps names to shapes, such as {'x': [1, 3, 224, 224]}")
    flags = {
        **_command.pipeline_flags(output, passes, skip, opset, threads, external_data, plugins),
        **claims_of(assume),
        "input-shape": [
            f"{name}={shape}"
            if isinstance(shape, str)
            else (_command.text(name), [*map(size_of, shape)])
            for name, shape in (input_shapes or {}).items()
        ],
        "keep-outputs": outputs_of(keep_outputs),
        "freeze-initializers": bool(freeze_initializers),
        "exact": bool(exact),
        "fold-budget": None if fold_budget is None else byte_count(fold_budget),
        "check": bool(check),
        "inputs": [
            [(name, buffer_of(name, run[name])) for name in _command.names([*run])] for run in runs
        ],
        "runtime": load_onnx_runtime() if check else None,
        "timeout": None if check_timeout is None else float(check_timeout),
        "rtol": None if rtol is None else float(rtol),
        "atol": None if atol is None else float(atol),
        "on-failure": native.OnFailure[_command.choice("on_failure", on_failure, "stop", "skip")],
        "report": None if report is None else _command.path_argument("report", report),
    }
    if flags["passes"] == "default":
        del flags["passes"]  # the library gives more advice when the choice is left to it
    proto = None if output is not None or isinstance(model, Bytes) else _command.model_proto_class()
    result = _command.run("opt", source, flags, keywords=Options.__annotations__, model=data)
    if output is not None:
        return None
    return proto.FromString(result) if proto else result


def verify(
    model: StrPath | Bytes | onnx.ModelProto, *, plugins: StrPath | Sequence[StrPath] = ()
) -> None:
    """Checks a model's structure, operators, types and shapes, as `tenon verify` does.

    Args:
        model: A path, a file's bytes, or a ModelProto.
        plugins: Shared libraries with further operators and invariants.

    Raises:
        ModelError: With a diagnostic for each thing that is wrong.
    """
    source, data = source_of(model)
    _command.run("verify", source, _command.plugin_flags(plugins), keywords=["plugins"], model=data)

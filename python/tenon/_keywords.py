"""The keywords that `optimize` and `Model.run` share, as the library's options."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, TypeAlias, TypedDict

from . import _command
from ._command import Flags, Names, StrPath
from ._diagnostics import ModelError, UsageError
from ._loader import find_onnx_runtime, load_onnx_runtime, native
from ._registry import Passes

Shapes: TypeAlias = Mapping[str, Sequence[int | str | None]]
Runs: TypeAlias = Mapping[str, Any] | Sequence[Mapping[str, Any]]


class RunOptions(TypedDict, total=False):
    """The keywords of `Model.run`. `optimize` has them too, and explains them."""

    skip: Names
    exact: bool
    assume: Names
    input_shapes: Shapes | None
    keep_outputs: Names
    cut_inputs: Names
    drop_unused_inputs: bool
    dims: Mapping[str, int | str] | None
    batch: int | str | None
    batch_axes: Mapping[str, int | None] | None
    rename: Mapping[str, str] | None
    dtype: Literal["float16", "bfloat16"] | None
    opset: int | None
    freeze_initializers: bool
    fold_budget: int | str | None
    check: bool
    check_inputs: Runs
    check_timeout: float | None
    rtol: float | None
    atol: float | None
    on_failure: Literal["stop", "skip"]
    pass_timeout: float | None
    report: StrPath | None
    reproducer: StrPath | None
    explain: Names
    threads: int


def size_of(size: int | str | None, keyword: str = "input_shapes") -> int | str | None:
    return size if isinstance(size, str | None) else _command.integer(keyword, size)


def pairs_of(keyword: str, mapping: Mapping[str, Any] | None) -> list[tuple[str, Any]]:
    if not isinstance(mapping, Mapping | None):
        raise TypeError(f"{keyword} is a mapping from names, not {mapping!r}")
    return [(_command.text(name), value) for name, value in (mapping or {}).items()]


def deployment_flags(options: RunOptions) -> Flags:
    cut, dtype = options.get("cut_inputs", ()), options.get("dtype")
    if dtype is not None:
        _command.choice("dtype", dtype, "float16", "bfloat16")
    return {
        "cut-inputs": _command.split_names("cut_inputs", cut)
        if isinstance(cut, str)
        else _command.names(cut),
        "drop-unused-inputs": bool(options.get("drop_unused_inputs")),
        "dim": [(n, size_of(size, "dims")) for n, size in pairs_of("dims", options.get("dims"))],
        "batch": size_of(options.get("batch"), "batch"),
        "batch-axis": [
            (name, None if axis is None else _command.integer("batch_axes", axis))
            for name, axis in pairs_of("batch_axes", options.get("batch_axes"))
        ],
        "rename": [(n, _command.text(new)) for n, new in pairs_of("rename", options.get("rename"))],
        "bfloat16": None if dtype is None else dtype == "bfloat16",
    }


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


def path_or_none(keyword: str, path: StrPath | None) -> bytes | None:
    return None if path is None else _command.path_argument(keyword, path)


def interface_flags(options: RunOptions) -> Flags:
    input_shapes = options.get("input_shapes")
    if not isinstance(input_shapes, Mapping | None):
        raise TypeError("input_shapes maps names to shapes, such as {'x': [1, 3, 224, 224]}")
    return {
        **claims_of(options.get("assume", ())),
        "input-shape": [
            f"{name}={shape}"
            if isinstance(shape, str)
            else (_command.text(name), [*map(size_of, shape)])
            for name, shape in (input_shapes or {}).items()
        ],
        "keep-outputs": outputs_of(options.get("keep_outputs", ())),
        "freeze-initializers": bool(options.get("freeze_initializers")),
    }


def check_flags(options: RunOptions, passes: Passes) -> Flags:
    runs = runs_of(options.get("check_inputs"))
    numbers = {
        "timeout": options.get("check_timeout"),
        "rtol": options.get("rtol"),
        "atol": options.get("atol"),
    }
    given = {name: float(number) for name, number in numbers.items() if number is not None}
    check = bool(options.get("check"))
    if not check and given.keys() - {"timeout"}:
        raise UsageError("rtol and atol need check=True")
    if not check and options.get("dtype") is None and "to-float16" not in repr(passes):
        if runs or given:
            raise UsageError("check_inputs and check_timeout need check=True, or to-float16")
        return {}
    return {
        "check": check,
        "inputs": [
            [(name, buffer_of(name, run[name])) for name in _command.names([*run])] for run in runs
        ],
        "runtime": load_onnx_runtime() if check else find_onnx_runtime(),
        **given,
    }


def run_flags(options: RunOptions, passes: Passes) -> Flags:
    if unknown := options.keys() - RunOptions.__annotations__.keys():
        raise TypeError(f"got an unexpected keyword argument {min(unknown)!r}")
    fold_budget, pass_timeout = options.get("fold_budget"), options.get("pass_timeout")
    on_failure = _command.choice("on_failure", options.get("on_failure", "stop"), "stop", "skip")
    return {
        **_command.pipeline_flags(
            options.get("skip", ()), options.get("opset"), options.get("threads", 1)
        ),
        **interface_flags(options),
        **deployment_flags(options),
        **check_flags(options, passes),
        "passes": passes,
        "exact": bool(options.get("exact")),
        "fold-budget": None if fold_budget is None else byte_count(fold_budget),
        "on-failure": native.OnFailure[on_failure],
        "pass-timeout": None if pass_timeout is None else float(pass_timeout),
        "report": path_or_none("report", options.get("report")),
        "reproducer": path_or_none("reproducer", options.get("reproducer")),
        "explain": _command.split_names("explain", options.get("explain", ())),
    }

"""`optimize`, `verify` and `inspect`."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal, Unpack, cast, overload

from . import _command
from ._command import Bytes, ExternalData, Names, Paths, Source, StrPath
from ._diagnostics import IrError, UsageError
from ._keywords import RunOptions, Runs, Shapes, run_flags
from ._loader import native
from ._model import Model
from ._registry import Passes, Plugins

if TYPE_CHECKING:
    import onnx


class Options(RunOptions, total=False):
    passes: Passes
    external_data: ExternalData
    plugins: Plugins
    declare_operators: Paths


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
    passes: Passes = "default",
    skip: Names = (),
    exact: bool = False,
    assume: Names = (),
    input_shapes: Shapes | None = None,
    keep_outputs: Names = (),
    cut_inputs: Names = (),
    drop_unused_inputs: bool = False,
    dims: Mapping[str, int | str] | None = None,
    batch: int | str | None = None,
    batch_axes: Mapping[str, int | None] | None = None,
    rename: Mapping[str, str] | None = None,
    dtype: Literal["float16", "bfloat16"] | None = None,
    opset: int | None = None,
    freeze_initializers: bool = False,
    fold_budget: int | str | None = None,
    check: bool = False,
    check_inputs: Runs = (),
    check_timeout: float | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    on_failure: Literal["stop", "skip"] = "stop",
    pass_timeout: float | None = None,
    report: StrPath | None = None,
    reproducer: StrPath | None = None,
    explain: Names = (),
    threads: int = 1,
    external_data: ExternalData = "auto",
    plugins: Plugins = (),
    declare_operators: Paths = (),
) -> onnx.ModelProto | bytes | None:
    """Runs passes on a model, verifying it after each, as `tenon opt` does.

    Args:
        model: A path, a file's bytes, or a ModelProto, which is left as it is. A model of over
            2 GB needs a path here and in `output`.
        output: Where to write the result. The extension picks the format.
        passes: A pipeline such as "dce,repeat(fold,cse)", or a list of its steps, which may be
            functions and rules.
        skip: Passes and rules to leave out.
        exact: Makes no rewrite that could change the last bits of a float.
        assume: What to rely on though the model only claims it: "axis-names", that input axes of
            one name have one size, and "declared-shapes", those after unknown operators.
        input_shapes: Such as {"x": [1, 3, "height", None]}; a name or None may be any size.
        keep_outputs: Keeps only these outputs. Any value outside a branch or loop can be one.
            One string is split at its commas, and the names in a list are not.
        cut_inputs: Makes further inputs of these inner values.
        drop_unused_inputs: Removes the inputs that no output needs.
        dims: Sets named sizes in every input, such as {"batch": 1}.
        batch: Changes a fixed batch to a number, or to a name for any.
        batch_axes: For inputs whose batch is not their first axis; None if one has no batch.
        rename: New names for inputs and outputs of the result, by their old ones.
        dtype: Runs `to-float16` after the passes.
        opset: Converts the model to this version of ONNX's operators first.
        freeze_initializers: Makes constants of the initializers that a caller could override.
        fold_budget: How many bytes folding may add to the constants, or "10M", or "unlimited".
        check: Compares the results before and after under ONNX Runtime, and traces a mismatch to
            its rewrite.
        check_inputs: Arrays by name to check on, instead of made-up ones; or a list of such runs.
            `to-float16` learns from them how large values get, also without `check`.
        check_timeout: The seconds after which a run counts as hung, and the check gives up; 45 by
            default.
        rtol: The check's relative tolerance.
        atol: The check's absolute tolerance.
        on_failure: With "skip", a faulty rule or pass is undone and left out, with a warning.
        pass_timeout: The seconds after which a pass fails, at its next edit or walk.
        report: Where to write an HTML page on what each pass and rule did.
        reproducer: Where to write a `.tir` file that replays the failure of a pass.
        explain: Rules for which notes say why they did not fire.
        threads: For work on large weights; 0 is one for each core. The result is the same.
        external_data: Whether the weights go to a data file beside `output`. With "auto" they do
            if they came from one, or pass 2 GB.
        plugins: Operators, invariants, passes and rules; or Python modules, Python files and shared
            libraries that have some.
        declare_operators: Files that give the shapes, element types and purity of custom operators.

    Returns:
        None if there is an `output`; otherwise bytes for bytes, and else a new ModelProto.

    Raises:
        ModelError: The model is invalid, or cannot be read or written.
        UsageError: An argument is wrong.
        PassError: A pass failed, broke the graph, or changed the results.
    """
    shared = {key: value for key, value in locals().items() if key in RunOptions.__annotations__}
    source, data = _command.source_of(model)
    flags = {
        **run_flags(cast(RunOptions, shared), passes),
        **_command.output_flags(output, external_data),
        "plugins": plugins,
    }
    proto = None if output is not None or isinstance(model, Bytes) else _command.model_proto_class()
    result = _command.run(
        "opt",
        source,
        flags,
        keywords=Options.__annotations__,
        model=data,
        declare_operators=declare_operators,
    )
    if output is not None:
        return None
    return proto.FromString(result) if proto else result


def verify(model: Source | Model, *, plugins: Plugins = (), declare_operators: Paths = ()) -> None:
    """Checks a model's structure, operators, types and shapes, as `tenon verify` does.

    Args:
        model: A Model, a path, a file's bytes, or a ModelProto.
        plugins: Further operators and invariants, as for `optimize`. A Model has its own.
        declare_operators: The same for files of declarations.

    Raises:
        ModelError: With a diagnostic for each thing that is wrong.
    """
    if isinstance(model, Model):
        if plugins or declare_operators:
            raise UsageError("a Model gets its plugins when it is loaded")
        with _command.Job(model._registry, {}) as job:
            job.call.verify(model)
    elif isinstance(model, native.Module):
        raise IrError("a model cannot be run, verified or saved from inside its own pass")
    else:
        source, data = _command.source_of(model)
        _command.run(
            "verify",
            source,
            {"plugins": plugins},
            keywords=["plugins"],
            model=data,
            declare_operators=declare_operators,
        )


def inspect(
    model: Source | Model, *, plugins: Plugins = (), declare_operators: Paths = ()
) -> dict[str, Any]:
    """Summarizes a model, even an invalid one, as `tenon inspect --json` does.

    Args:
        model: A Model, a path, a file's bytes, or a ModelProto.
        plugins: Further operators, as for `optimize`. A Model has its own.
        declare_operators: The same for files of declarations.

    Returns:
        Its "inputs", "outputs", "opsets", "operators", "parameters", "parameter_bytes",
        "multiply_adds", "num_uncounted", "largest_weights" and "obstacles".

    Raises:
        ModelError: The model cannot be read.
    """
    if isinstance(model, Model):
        if plugins or declare_operators:
            raise UsageError("a Model gets its plugins when it is loaded")
        with _command.Job(model._registry, {}) as job:
            text = job.call.inspect(model)
    else:
        source, data = _command.source_of(model)
        registry = _command.registry_with(plugins, declare_operators)
        module = native.Module(registry.workspace)
        with _command.Job(registry, {}) as job:
            try:
                if data is None:
                    text = job.call.inspect_file(module, source)
                elif job.load(module, source, data):
                    text = job.call.inspect(module)
            finally:
                job.call.release(module)
    summary: dict[str, Any] = json.loads(text)
    return summary

"""`from_torch`. What imports PyTorch is in _torch/."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Literal, TypedDict, Unpack, overload

from . import _command
from ._command import ExternalData, Names, StrPath
from ._diagnostics import ModelError, PassError, UsageError
from ._loader import load_onnx_runtime
from ._registry import Passes, Plugins
from ._torch.interface import DynamicAxes, Interface

if TYPE_CHECKING:
    import onnx

    from ._torch.capture import Capture
    from ._torch.functions import Functions

Convert = Callable[..., bytes]


class Options(TypedDict, total=False):
    example_kwargs: Mapping[str, Any] | None
    capture: Literal["trace", "export"] | None
    input_names: Names | None
    output_names: Names | None
    dynamic_axes: DynamicAxes | None
    constant_inputs: Names
    assume: Names
    opset: int | None
    custom_opsets: Mapping[str, int] | None
    passes: Passes
    skip: Names
    exact: bool
    check: bool
    check_timeout: float | None
    threads: int
    external_data: ExternalData
    plugins: Plugins
    declare_operators: _command.Paths


@overload
def from_torch(
    module: Any,
    example_inputs: Any = (),
    *,
    output: StrPath,
    **options: Unpack[Options],
) -> None: ...
@overload
def from_torch(
    module: Any,
    example_inputs: Any = (),
    *,
    output: None = None,
    **options: Unpack[Options],
) -> onnx.ModelProto: ...
def from_torch(
    module: Any,
    example_inputs: Any = (),
    *,
    output: StrPath | None = None,
    example_kwargs: Mapping[str, Any] | None = None,
    capture: Literal["trace", "export"] | None = None,
    input_names: Names | None = None,
    output_names: Names | None = None,
    dynamic_axes: DynamicAxes | None = None,
    constant_inputs: Names = (),
    assume: Names = (),
    opset: int | None = None,
    custom_opsets: Mapping[str, int] | None = None,
    passes: Passes = "default",
    skip: Names = (),
    exact: bool = False,
    check: bool = False,
    check_timeout: float | None = None,
    threads: int = 1,
    external_data: ExternalData = "auto",
    plugins: Plugins = (),
    declare_operators: _command.Paths = (),
) -> onnx.ModelProto | None:
    """Converts a PyTorch module to ONNX, as it computes after `eval()`, and optimizes that.

    The module and the example are left as they are.

    Args:
        module: An ExportedProgram, or a traced or scripted module or function. Any other is
            captured on the example.
        example_inputs: A tuple of the positional arguments, or else the only one. Each tensor in
            them, however deep in tuples, lists and dicts, is an input of the model.
        output: Where to write the result. A model of over 2 GB needs it.
        example_kwargs: The keyword arguments.
        capture: "export" captures a plain module with torch.export. By default it is traced.
        input_names: Names for all inputs, in order, instead of those like "x" and "pairs.0.1".
        output_names: Names for all outputs, in order, instead of "output.0" or a dict's keys.
        dynamic_axes: The axes of inputs whose sizes may change: {"x": {0: "batch"}} or
            {"x": [0]}. An argument's name stands for all its tensors. Other sizes are fixed.
        constant_inputs: Inputs that keep the example's value, and that the model does not have.
        assume: With "trace", what Python read from tensors and sizes while the module was traced
            is taken to hold for all inputs. By default the model checks it, and fails otherwise.
            "declared-shapes" does the same, for an exported program's conditions too.
        opset: The version of ONNX's operators; 20 by default.
        custom_opsets: The version of each domain that a `symbolic` method uses; 1 by default.
        passes: What runs after the conversion; "none" only converts.
        skip: Passes and rules to leave out.
        exact: Makes no rewrite that could change the last bits of a float.
        check: Compares the model under ONNX Runtime with the module, on the example.
        check_timeout: The seconds after which a run counts as hung, and the check gives up; 45 by
            default.
        threads: For work on large weights; 0 is one for each core. The result is the same.
        external_data: Whether the weights go to a data file beside `output`. With "auto" they do
            if they pass 2 GB.
        plugins: Further passes, rules and operators, as for `optimize`.
        declare_operators: Files that declare custom ONNX operators, as for `optimize`.

    Returns:
        None if there is an `output`, and otherwise a ModelProto.

    Raises:
        ModelError: The module does something that Tenon cannot convert.
        UsageError: An argument is wrong.
        PassError: A pass failed, or the check found a difference.
    """
    flags = {
        **_command.pipeline_flags(skip, opset, threads),
        **_command.output_flags(output, external_data),
        "passes": passes,
        "plugins": plugins,
        "exact": bool(exact),
    }
    claims = [
        _command.choice("assume", each, "trace", "declared-shapes")
        for each in _command.names(assume)
    ]
    way = None if capture is None else _command.choice("capture", capture, "trace", "export")
    proto = None if output is not None else _command.model_proto_class()
    convert = functools.partial(
        _command.run,
        "opt",
        _command.IN_MEMORY,
        flags,
        keywords=Options.__annotations__,
        declare_operators=declare_operators,
        runtime=load_onnx_runtime() if check else "",
        timeout=None if check_timeout is None else float(check_timeout),
    )
    from ._torch.capture import Capture, is_exported
    from ._torch.functions import Functions

    positional = example_inputs if type(example_inputs) is tuple else (example_inputs,)
    describe = functools.partial(
        Interface,
        input_names=input_names,
        output_names=output_names,
        dynamic_axes=dynamic_axes or {},
        constant_inputs=constant_inputs,
        plugins=plugins,
    )
    if is_exported(module):
        from ._torch.exported import Exported

        if way == "trace":
            raise UsageError("an ExportedProgram cannot be traced; pass the module itself")
        if constant_inputs:
            raise UsageError("constant_inputs cannot fix the inputs of an ExportedProgram")
        program = Exported(module)
        interface = describe(program.inputs)
        leaves = program.flatten(positional, example_kwargs or {})
        result = convert(
            **program.keywords(interface),
            output_names=interface.output_names(None),
            declared_shapes=bool(claims),
            example=program.example(leaves) if check else None,
        )
    else:
        captured = Capture(module, positional, example_kwargs or {})
        interface = describe(captured.inputs)
        with suggesting_another_way(captured, way):
            if way == "export":
                result = by_export(captured, interface, convert, bool(claims), check)
            else:
                functions = Functions(opset, custom_opsets or {})
                result = by_trace(captured, interface, convert, functions, bool(claims), check)
    return proto.FromString(result) if proto else None


@contextlib.contextmanager
def suggesting_another_way(capture: Capture, way: str | None) -> Iterator[None]:
    try:
        yield
    except ModelError as error:
        if not capture.is_compiled:
            other = "trace" if way == "export" else "export"
            error.add_note(f'The module may convert with capture="{other}".')
        raise


def by_export(
    capture: Capture, interface: Interface, convert: Convert, assumes: bool, check: bool
) -> bytes:
    from ._torch.exported import export_module

    if capture.is_compiled:
        raise UsageError("torch.export cannot capture a traced or scripted module")
    program, names = export_module(capture, interface)
    return convert(
        **program.keywords(interface),
        output_names=interface.output_names(names),
        declared_shapes=assumes,
        example=capture.example(interface) if check else None,
    )


def by_trace(
    capture: Capture,
    interface: Interface,
    convert: Convert,
    functions: Functions,
    assumes: bool,
    check: bool,
) -> bytes:
    graph = capture.graph(interface, functions, assumes_trace=assumes)
    if capture.mismatch:
        raise (PassError if check else ModelError)(capture.mismatch)
    for condition in capture.warnings:
        _command.warn(condition)
    convert = functools.partial(convert, **interface.flags(), input_names=interface.input_names)
    example = capture.example(interface) if check else None
    names, trusted = interface.output_names(capture.output_names), capture.trusted or []
    if example and capture.trusted_graph and len(trusted) == len(example[1]):
        convert(
            **capture.trusted_graph().keywords(),
            output_names=names and [*itertools.compress(names, trusted)],
            example=(example[0], [*itertools.compress(example[1], trusted)]),
            writes=False,
        )
    while True:
        try:
            return convert(**graph.keywords(), output_names=names, example=example)
        except PassError as error:
            is_all_trusted = example is None or trusted == [True] * len(example[1])
            if is_all_trusted or (warning := functions.placeholder_warning(error)) is None:
                raise
            _command.warn(warning)
            example = None
        except ModelError as error:
            if numbers := interface.number_names():
                error.add_note(f"These inputs are numbers; constant_inputs can fix them: {numbers}")
            raise

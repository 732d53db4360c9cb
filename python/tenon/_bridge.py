"""What the extension module asks of Python, by these names."""

import atexit
import os
import sys
import traceback
from collections.abc import Iterable, Mapping
from typing import Any

from ._arrays import array_of, tensor_of
from ._diagnostics import IrError, ModelError
from ._loader import load_onnx_runtime, native
from ._parts import Attribute, Attributes, Lane, Port, Trait, Use
from ._types import ELEMENT_TYPES, Size, Type, size_of_text, type_of_text, type_text

__all__ = [
    "ELEMENT_TYPES",
    "Attribute",
    "Attributes",
    "Cancelled",
    "IrError",
    "ModelError",
    "Port",
    "Use",
    "array_if_scalar",
    "array_of",
    "arrays_of_runs",
    "describe_error",
    "lane_of",
    "load_onnx_runtime",
    "plain_attribute",
    "shape_of",
    "size_of_text",
    "trait_bits",
    "type_of_text",
    "type_text",
]

PACKAGE_FOLDER = os.path.join(os.path.dirname(__file__), "")


class Cancelled(BaseException):
    """An edit or a walk raises it in a pass that has to stop."""


def shape_of(type: Type) -> tuple[Size, ...] | None:
    return type.shape


def trait_bits(trait: Trait) -> int:
    return Trait(trait).value


def lane_of(kind: int, *slots: int | None) -> Lane:
    return Lane._make((("carried", "passed", "yielded")[kind], *slots))


def arrays_of_runs(runs: Mapping[str, Any] | Iterable[Mapping[str, Any]]) -> list[dict[str, Any]]:
    import numpy

    return [
        {name: numpy.asarray(run[name]) for name in run}
        for run in ([runs] if isinstance(runs, Mapping) else runs)
    ]


def array_if_scalar(value: object) -> object:
    """Arithmetic on an array of rank 0 gives one of NumPy's scalars."""
    import numpy

    return numpy.asarray(value) if isinstance(value, numpy.generic) else value


def plain_attribute(value: Any) -> object:
    """What is none of Python's own values, as one that the extension module takes."""
    if isinstance(value, Attribute):
        return native.Spelling(value.text)
    if isinstance(value, Type):
        return native.Spelling(f"type<{value}>")
    if isinstance(value, range):
        return list(value)
    if isinstance(value, Attributes):
        return dict(value)
    if not hasattr(value, "__array__"):
        raise TypeError(f"an attribute cannot be a {type(value).__name__}")
    import numpy

    return value.item() if isinstance(value, numpy.generic) else tensor_of(numpy.asarray(value))


def describe_error(error: BaseException, file: str, line: int) -> tuple[str, str, int, bool]:
    """The message, the line to blame and whether it is an IrError, for a function at that line.

    A library that the function called is not to blame.
    """
    places = [
        (frame.f_code.co_filename, number or 0)
        for frame, number in traceback.walk_tb(error.__traceback__)
        if not frame.f_code.co_filename.startswith((PACKAGE_FOLDER, "<frozen "))
    ]
    own = [place for place in places if place[0] == file]
    file, line = (own or places or [(file, line)])[-1]
    if isinstance(error, IrError):
        return str(error), file, line, True
    return "".join(traceback.format_exception_only(error)).strip(), file, line, False


native.connect(sys.modules[__name__], PACKAGE_FOLDER)
atexit.register(native.stop_other_threads)

"""Tensors as NumPy arrays, and back. NumPy is imported on first use."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from ._loader import native
from ._types import ELEMENT_TYPES, ElementType

if TYPE_CHECKING:
    from numpy.typing import NDArray

# Tenon packs these from the low bits up, and NumPy gives each element a byte.
PACKED_BITS = {
    ElementType.UINT4: 4,
    ElementType.INT4: 4,
    ElementType.FLOAT4_E2M1FN: 4,
    ElementType.UINT2: 2,
    ElementType.INT2: 2,
}


def array_of(data: native.TensorData) -> NDArray[Any]:
    """Read-only. Only strings and elements narrower than a byte are copied."""
    import numpy

    element_type, shape = ELEMENT_TYPES[data.element_type], data.shape
    buffer: Any = data
    if element_type is ElementType.STRING:
        array = numpy.array(data.strings(), object).reshape(shape)
    elif bits := PACKED_BITS.get(element_type):
        shifts = numpy.arange(0, 8, bits, dtype=numpy.uint8)
        codes = (numpy.frombuffer(buffer, numpy.uint8)[:, None] >> shifts) & (2**bits - 1)
        array = codes.ravel()[: math.prod(shape)].view(element_type.numpy).reshape(shape)
    else:
        array = numpy.ndarray(shape, element_type.numpy, buffer)
    array.flags.writeable = False
    return array


def tensor_of(array: NDArray[Any]) -> native.TensorData:
    """A copy, unless the array is a whole tensor already, which nothing can change."""
    import numpy

    element_type, base = ElementType.of(array.dtype), array.base
    if (
        isinstance(base, native.TensorData)
        and (base.element_type, tuple(base.shape)) == (element_type, array.shape)
        and array.flags.c_contiguous
        and array.dtype.isnative
    ):
        return base
    if element_type is ElementType.STRING:
        strings = array.ravel().tolist()
        if not all(isinstance(each, str | bytes) for each in strings):
            raise TypeError("an array of objects must hold strings")
        return native.TensorData.of_strings(array.shape, strings)
    dtype = array.dtype if array.dtype.isnative else array.dtype.newbyteorder()
    codes = numpy.ascontiguousarray(array, dtype).reshape(-1).view(numpy.uint8)
    if bits := PACKED_BITS.get(element_type):
        shifts = numpy.arange(0, 8, bits, dtype=numpy.uint8)
        groups = numpy.pad(codes & (2**bits - 1), (0, -codes.size % shifts.size))
        codes = numpy.bitwise_or.reduce(groups.reshape(-1, shifts.size) << shifts, axis=1)
    return native.TensorData.of_bytes(element_type, array.shape, codes)


def array_of_literal(literal: object, element_type: ElementType | None) -> NDArray[Any]:
    """Python's numbers as a tensor. Without a type, floats have 32 bits and integers 64."""
    import numpy

    given = numpy.asarray(literal)
    if element_type is None:
        if given.size == 0:
            return given.astype(numpy.int64)
        return given.astype(numpy.float32) if given.dtype == numpy.float64 else given
    with numpy.errstate(all="ignore"):
        array = given.astype(element_type.numpy)
    if element_type.is_float:
        fits = numpy.array_equal(numpy.isfinite(array), numpy.isfinite(given))
    else:
        fits = numpy.array_equal(array, given)
    if not fits:
        raise ValueError(f"{literal!r} has no value as {element_type}")
    return array

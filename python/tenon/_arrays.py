"""Tensors as NumPy arrays, and back. NumPy is imported on first use."""

from __future__ import annotations

import functools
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


@functools.cache
def constant_array_class() -> type[NDArray[Any]]:
    import numpy

    def plain(operand: Any) -> Any:
        return numpy.asarray(operand) if isinstance(operand, ConstantArray) else operand

    class ConstantArray(numpy.ndarray[Any, Any]):
        """NumPy's `ufunc.at` ignores that an array is read-only."""

        def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
            if method == "at" and not numpy.asarray(inputs[0]).flags.writeable:
                raise ValueError("a constant is read-only: change a copy, and set `constant`")
            options = {name: plain(value) for name, value in options.items()}
            if "out" in options:
                options["out"] = tuple(map(plain, options["out"]))
            return getattr(ufunc, method)(*map(plain, inputs), **options)

        def __repr__(self) -> str:
            return repr(plain(self))

        def __reduce_ex__(self, protocol: Any) -> Any:
            return plain(self).__reduce_ex__(protocol)

    return ConstantArray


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
        array = constant_array_class()(shape, element_type.numpy, buffer)
    array.flags.writeable = False
    return array


def viewed_tensor(array: object) -> native.TensorData | None:
    import numpy

    while isinstance(array, numpy.ndarray):
        array = array.base
    return array if isinstance(array, native.TensorData) else None


def tensor_of(array: NDArray[Any]) -> native.TensorData:
    """A copy, unless the array is a whole tensor already, which nothing can change."""
    base = viewed_tensor(array)
    if base is None:
        return copy_of(array)
    if (
        (base.element_type, tuple(base.shape)) == (ElementType.of(array.dtype), array.shape)
        and array.flags.c_contiguous
        and array.dtype.isnative
    ):
        return base
    copy = copy_of(array)
    base.require_unchanged_file()
    return copy


def copy_of(array: NDArray[Any]) -> native.TensorData:
    import numpy

    element_type = ElementType.of(array.dtype)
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
    is_array = hasattr(literal, "__array__")
    if not is_array and given.size and given.dtype.kind in "fO":
        # NumPy makes floats of integers that no one type holds.
        exact = numpy.array(literal, object)
        if element_type is None and all(isinstance(each, int) for each in exact.flat):
            element_type = ElementType.INT64
        if element_type is not None and element_type.numpy.kind in "iu":
            given = exact
    if element_type is None:
        if given.size == 0:
            return given.astype(numpy.int64)
        if given.dtype != numpy.float64:
            return given
        element_type = ElementType.of(numpy.dtype(numpy.float32))
    array = cast_of(given, element_type, may_underflow=is_array)
    if array is None:
        raise ValueError(f"{literal!r} has no value as {element_type}")
    if base := viewed_tensor(given):
        base.require_unchanged_file()
    return array


def cast_of(
    given: NDArray[Any], element_type: ElementType, *, may_underflow: bool
) -> NDArray[Any] | None:
    """None if more than rounding would change an element."""
    import numpy

    if given.dtype.kind == "c" and element_type.numpy.kind != "c":
        return None
    with numpy.errstate(all="ignore"):
        try:
            if element_type.is_float and given.dtype == object:
                given = given.astype(numpy.float64)
            array = given.astype(element_type.numpy)
        except OverflowError:
            return None
        if not element_type.is_float:
            return array if numpy.array_equal(array, given) else None
        lost = numpy.isfinite(array) != numpy.isfinite(given)
        if not may_underflow:
            lost |= (array == 0) & (given != 0)
        if array.itemsize == 1:
            # Those without an infinity saturate.
            wide, rounded = given.astype(numpy.float64), array.astype(numpy.float64)
            is_largest = (2 * wide).astype(array.dtype).astype(numpy.float64) == rounded
            lost |= is_largest & (rounded != 0) & (abs(wide) > abs(rounded))
    return None if lost.any() else array

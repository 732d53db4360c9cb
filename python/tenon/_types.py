"""Element types, sizes and types. They are plain values, and belong to no model."""

from __future__ import annotations

import enum
import functools
import operator
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, get_args

from ._loader import native

if TYPE_CHECKING:
    import numpy
    from numpy.typing import DTypeLike

Size: TypeAlias = "int | Dim"
SizeLike: TypeAlias = "int | str | Dim | None"
TypeLike: TypeAlias = "Type | str"
ElementTypeLike: TypeAlias = "ElementType | int | str | DTypeLike"
TypeKind: TypeAlias = Literal[
    "unknown", "tensor", "sparse_tensor", "bool", "int", "float", "number", "string", "none",
    "tuple", "list", "dict", "optional", "opaque", "absent",
]  # fmt: skip


class ElementType(enum.IntEnum):
    """What a tensor holds. The numbers are ONNX's, so one serves as the `to` of a Cast."""

    UNKNOWN = 0
    FLOAT32 = 1
    UINT8 = 2
    INT8 = 3
    UINT16 = 4
    INT16 = 5
    INT32 = 6
    INT64 = 7
    STRING = 8
    BOOL = 9
    FLOAT16 = 10
    FLOAT64 = 11
    UINT32 = 12
    UINT64 = 13
    COMPLEX64 = 14
    COMPLEX128 = 15
    BFLOAT16 = 16
    FLOAT8_E4M3FN = 17
    FLOAT8_E4M3FNUZ = 18
    FLOAT8_E5M2 = 19
    FLOAT8_E5M2FNUZ = 20
    UINT4 = 21
    INT4 = 22
    FLOAT4_E2M1FN = 23
    FLOAT8_E8M0FNU = 24
    UINT2 = 25
    INT2 = 26

    @staticmethod
    def of(what: ElementTypeLike) -> ElementType:
        """From ONNX's number, a spelling such as "f32" or "float32", or a NumPy dtype."""
        if isinstance(what, int):
            return ElementType(what)
        if isinstance(what, str) and what in ELEMENT_TYPES_BY_NAME:
            return ELEMENT_TYPES_BY_NAME[what]
        import numpy

        dtype = numpy.dtype(what)
        name = "string" if dtype.kind in "OSTU" else dtype.name
        if name not in ELEMENT_TYPES_BY_NAME:
            raise TypeError(f"no tensor holds {dtype}")
        return ELEMENT_TYPES_BY_NAME[name]

    @property
    def numpy(self) -> numpy.dtype[Any]:
        """Its dtype. Those that NumPy lacks need the package ml_dtypes."""
        import numpy

        if self >= ElementType.BFLOAT16:
            import ml_dtypes

            scalar: type[numpy.generic] = getattr(ml_dtypes, self.name.lower())
            return numpy.dtype(scalar)
        return numpy.dtype(object if self is ElementType.STRING else self.name.lower())

    @property
    def is_float(self) -> bool:
        """Of any width; not complex."""
        return "FLOAT" in self.name

    @property
    def is_integer(self) -> bool:
        """Signed or unsigned; not bool."""
        return "INT" in self.name

    def __str__(self) -> str:
        return native.spell_element_type(self)

    def __format__(self, specification: str) -> str:
        return format(str(self), specification)


ELEMENT_TYPES = tuple(ElementType)
ELEMENT_TYPES_BY_NAME = {
    name: each for each in ElementType for name in (str(each), each.name.lower())
}


def spell_size(size: SizeLike) -> str:
    if isinstance(size, str):
        return native.spell_symbol(size)
    return str(size if isinstance(size, Dim) else "?" if size is None else operator.index(size))


class Dim:
    """A size that is no number: `Dim("batch")`, an expression such as `2 * Dim("seq")`, or `Dim()`.

    `==` means provably equal, so an unknown size equals no other, and `!=` proves nothing.
    """

    __slots__ = ("_symbol", "_text")

    def __init__(self, symbol: str = "") -> None:
        self._symbol = symbol
        self._text = native.spell_symbol(symbol) if symbol else "?"

    @property
    def symbol(self) -> str:
        """Its name if it is one bare symbol, otherwise empty."""
        return self._symbol

    @property
    def is_unknown(self) -> bool:
        """Whether nothing is known of it."""
        return self._text == "?"

    def is_at_most(self, other: Size) -> bool:
        """Whether it is no larger than `other` for all values of the symbols."""
        return bool(native.combine_sizes("<=", self._text, spell_size(other)))

    def __eq__(self, other: object) -> bool:
        if isinstance(other, str):
            return bool(other) and self._symbol == other
        return isinstance(other, Dim) and self._text == other._text != "?"

    def __hash__(self) -> int:
        return hash(self._symbol or self._text)

    def __add__(self, other: Size) -> Size:
        return combine("+", self, other)

    def __sub__(self, other: Size) -> Size:
        return combine("-", self, other)

    def __mul__(self, other: Size) -> Size:
        return combine("*", self, other)

    def __floordiv__(self, other: Size) -> Size:
        return combine("//", self, other)

    def __mod__(self, other: Size) -> Size:
        return combine("%", self, other)

    def __radd__(self, other: int) -> Size:
        return combine("+", other, self)

    def __rsub__(self, other: int) -> Size:
        return combine("-", other, self)

    def __rmul__(self, other: int) -> Size:
        return combine("*", other, self)

    def __rfloordiv__(self, other: int) -> Size:
        return combine("//", other, self)

    def __rmod__(self, other: int) -> Size:
        return combine("%", other, self)

    def __neg__(self) -> Size:
        return combine("-", 0, self)

    def __repr__(self) -> str:
        return self._text


def combine(operation: str, a: Size, b: Size) -> Size:
    return native.combine_sizes(operation, spell_size(a), spell_size(b))


def size_of_text(text: str, symbol: str) -> Dim:
    size = Dim.__new__(Dim)
    size._text, size._symbol = text, symbol
    return size


class Type:
    """A type, from its spelling in `.tir`: `Type("f32[batch,3]")`, `Type("list<i64[*]>")`.

    Wherever a Type is taken, so is its spelling.
    """

    __slots__ = ("_element_type", "_kind", "_parts", "_sizes", "_text")

    def __init__(self, text: str = "?") -> None:
        self._text, self._kind, self._element_type, self._sizes, self._parts = native.describe_type(
            text
        )

    @staticmethod
    def tensor(element_type: ElementTypeLike, shape: Iterable[SizeLike] | None = None) -> Type:
        """A size is a number, a name, a Dim, or None for any. Without a shape, any rank."""
        sizes = "*" if shape is None else ",".join(map(spell_size, shape))
        return type_of_text(f"{ElementType.of(element_type)}[{sizes}]")

    @property
    def kind(self) -> TypeKind:
        """Such as "tensor" or "list"; "unknown" if it is untyped."""
        kind: TypeKind = get_args(TypeKind)[self._kind]
        return kind

    @property
    def is_tensor(self) -> bool:
        """Whether it is a dense tensor."""
        return self.kind == "tensor"

    @property
    def element_type(self) -> ElementType:
        """UNKNOWN for anything but a tensor."""
        return ELEMENT_TYPES[self._element_type]

    @property
    def shape(self) -> tuple[Size, ...] | None:
        """None unless it is a tensor of known rank. To compare two, use `same_shape`."""
        if self._sizes is None or "?" not in self._text:
            return self._sizes
        # Tuples take an item to equal itself.
        return tuple([Dim() if type(s) is Dim and s._text == "?" else s for s in self._sizes])

    @property
    def rank(self) -> int | None:
        """None unless it is a tensor of known rank."""
        return None if self._sizes is None else len(self._sizes)

    @property
    def static_shape(self) -> tuple[int, ...] | None:
        """The shape, if each size is a number."""
        numbers = tuple(size for size in self._sizes or () if isinstance(size, int))
        return numbers if len(numbers) == self.rank else None

    @property
    def parts(self) -> tuple[Type, ...]:
        """A tuple's fields, a list's or optional's element, a dict's key and value."""
        return self._parts

    def with_shape(self, shape: Iterable[SizeLike] | None) -> Type:
        """A tensor type with another shape."""
        return Type(f"{Type.tensor(self.element_type, shape)}{self._encoding()}")

    def with_element_type(self, element_type: ElementTypeLike) -> Type:
        """A tensor type with another element type."""
        return Type(f"{Type.tensor(element_type, self._sizes)}{self._encoding()}")

    def _encoding(self) -> str:
        if not self.is_tensor:
            raise TypeError(f"{self} is no tensor type")
        return self._text.removeprefix(str(Type.tensor(self.element_type, self._sizes)))

    def same_shape(self, other: Type) -> bool:
        """Whether both are tensors whose shapes are provably equal."""
        return self._sizes is not None and self.shape == other.shape

    def is_subtype_of(self, other: TypeLike) -> bool:
        """Whether each of its values is one of `other`."""
        return bool(native.relate_types("subtype", self._text, type_text(other)))

    def join(self, other: TypeLike) -> Type:
        """The narrowest type that covers both."""
        joined: Type = native.relate_types("join", self._text, type_text(other))
        return joined

    def meet(self, other: TypeLike) -> Type | None:
        """What is known of a value that has both types; None if no value has."""
        both: Type | None = native.relate_types("meet", self._text, type_text(other))
        return both

    def __eq__(self, other: object) -> bool:
        return self._text == (other._text if isinstance(other, Type) else other)

    def __hash__(self) -> int:
        return hash(self._text)

    def __str__(self) -> str:
        return self._text

    def __repr__(self) -> str:
        return f"Type({self._text!r})"


@functools.lru_cache(maxsize=4096)
def type_of_text(text: str) -> Type:
    return Type(text)


def type_text(what: object) -> str:
    if not isinstance(what, Type | str):
        raise TypeError(f"expected a Type or its spelling, not {type(what).__name__}")
    return str(what)

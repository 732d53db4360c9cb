from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

# An element type as `.tir` spells it, a shape, and the bytes: any uint8 vector on the CPU.
_Buffer: TypeAlias = tuple[str, Sequence[int], Any]

version: str

def main(arguments: Sequence[bytes]) -> int: ...
def call(
    arguments: Sequence[bytes],
    *,
    model: bytes | None = None,
    weights: Mapping[str, _Buffer] = ...,
    attributes: Mapping[str, str] = ...,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
    example: tuple[Sequence[_Buffer], Sequence[_Buffer]] | None = None,
    runtime: str = "",
    timeout: float | None = None,
) -> tuple[int, list[dict[str, Any]], bytes]: ...

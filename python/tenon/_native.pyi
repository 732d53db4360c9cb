import enum
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

# An element type as `.tir` spells it, a shape, and the bytes: any uint8 vector on the CPU.
_Buffer: TypeAlias = tuple[str, Sequence[int], Any]
_Text: TypeAlias = str | bytes

version: str

def main(arguments: Sequence[bytes]) -> int: ...
def parse_byte_count(text: _Text, /) -> int | None: ...

class Outcome(enum.Enum):
    DONE = 0
    WRONG_USAGE = 1
    BAD_MODEL = 2
    PASS_FAILED = 3

class OnFailure(enum.Enum):
    stop = 0
    skip = 1

class ExternalData(enum.Enum):
    auto = 0
    always = 1
    never = 2

# The library's options. Each can be set once, and not read.
class Options:
    axis_names: bool
    declared_shapes: bool
    input_shape: Sequence[_Text | tuple[_Text, Sequence[int | _Text | None]]]
    input_type: Sequence[_Text]
    freeze_initializers: bool
    keep_outputs: Sequence[_Text]
    input_names: Sequence[_Text]
    output_names: Sequence[_Text]
    opset: int
    weights: Mapping[str, _Buffer]
    attributes: Mapping[str, str]
    plugins: Sequence[_Text]
    passes: _Text
    skip: Sequence[_Text]
    exact: bool
    threads: int
    fold_budget: int
    on_failure: OnFailure
    report: _Text
    output: _Text
    external_data: ExternalData
    check: bool
    inputs: Sequence[Sequence[tuple[_Text, _Buffer]]]
    runtime: _Text
    timeout: float
    rtol: float
    atol: float

# Each step returns whether it succeeded.
class Call:
    def __init__(self, options: Options, /) -> None: ...
    def load(self, path: _Text, /) -> bool: ...
    def load_bytes(self, model: bytes, /) -> bool: ...
    def verify(self) -> bool: ...
    def optimize(self) -> bool: ...
    def compare(self, inputs: Sequence[_Buffer], outputs: Sequence[_Buffer], /) -> bool: ...
    def write(self) -> bytes: ...
    def close(self) -> None: ...
    @property
    def outcome(self) -> Outcome: ...
    def diagnostics(self, spell: Callable[[str, str], str | None], /) -> list[dict[str, Any]]: ...

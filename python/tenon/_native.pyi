import enum
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from types import ModuleType, SimpleNamespace
from typing import Any, Self, TypeAlias, final

from numpy.typing import NDArray

from ._parts import Attributes, Lane, Port, Trait, Use
from ._types import ElementType, Size, Type, TypeLike

# An element type as `.tir` spells it, a shape, and the bytes: any uint8 vector on the CPU.
_Buffer: TypeAlias = tuple[str, Sequence[int], Any]
_Text: TypeAlias = str | bytes

version: str

@final
class Value:
    """A node's output or a block's argument."""

    @property
    def is_erased(self) -> bool:
        """Whether it was erased or rolled back. Most other uses then raise IrError."""
    @property
    def module(self) -> Module:
        """The module that it is in."""
    @property
    def annotations(self) -> Attributes:
        """Data that does not decide what is computed. ONNX files keep it as metadata."""
    @property
    def name(self) -> str:
        """A label, which need not be unique. A graph's inputs and outputs are named by its ports."""
    @name.setter
    def name(self, value: str) -> None: ...
    @property
    def id(self) -> int:
        """A small number that no other value of the module ever has."""
    @property
    def index(self) -> int:
        """Its position among its node's outputs or its block's arguments."""
    @property
    def producer(self) -> Node | None:
        """The node that gives it; None for a block's argument."""
    def produced_by(self, op: str) -> Node | None:
        """The producer if it is of that operator, otherwise None."""
    @property
    def block(self) -> Block:
        """The block that defines it."""
    @property
    def type(self) -> Type:
        """What is known of it now."""
    @type.setter
    def type(self, value: TypeLike | None) -> None: ...
    @property
    def declared_type(self) -> Type:
        """What the file said of it, which is what is saved. No rewrite should rely on it."""
    @declared_type.setter
    def declared_type(self, value: TypeLike | None) -> None: ...
    @property
    def shape(self) -> tuple[Size, ...] | None:
        """Its type's sizes; None unless it is a tensor of known rank."""
    @property
    def dtype(self) -> ElementType:
        """Its type's element type."""
    @property
    def is_absent(self) -> bool:
        """Whether it is an optional output that its node leaves out."""
    @property
    def is_constant(self) -> bool:
        """Whether a constant operator gives it. An input with a default is no constant."""
    @property
    def constant(self) -> Any:
        """Its value if it is a constant, or None. Setting it changes the constant for all users."""
    @constant.setter
    def constant(self, value: Any) -> None: ...
    @property
    def constant_tensor(self) -> NDArray[Any] | None:
        """A read-only view of it if it is a constant tensor, or None. It outlives the model."""
    @property
    def uses(self) -> tuple[Use, ...]:
        """The operand slots that read it now. A block's result is a use by its boundary."""
    @property
    def users(self) -> tuple[Node, ...]:
        """The nodes of `uses`, each once."""
    @property
    def has_uses(self) -> bool:
        """Whether a node reads it, or a block returns it."""
    @property
    def has_one_use(self) -> bool:
        """Whether `uses` has exactly one entry."""
    def replace_all_uses_with(self, replacement: Value) -> None:
        """Redirects every use. An output of the graph keeps its name."""
    def replace_all_uses_except(self, replacement: Value, keeper: Node) -> None:
        """Redirects every use but those of `keeper`: for inserting a node after it."""

@final
class Node:
    """One operation. A Builder makes one."""

    @property
    def is_erased(self) -> bool:
        """Whether it was erased or rolled back. Most other uses then raise IrError."""
    @property
    def module(self) -> Module:
        """The module that it is in."""
    @property
    def annotations(self) -> Attributes:
        """Data that does not decide what is computed. ONNX files keep it as metadata."""
    @property
    def op(self) -> str:
        """Its operator: "Relu", or "aten::add" in another domain. Setting it keeps all else."""
    @op.setter
    def op(self, value: str) -> None: ...
    @property
    def op_type(self) -> str:
        """The operator without its domain."""
    @property
    def domain(self) -> str:
        """The operator's domain; empty for the default one."""
    @property
    def name(self) -> str:
        """Its name in the file: a label, which may be empty."""
    @name.setter
    def name(self, value: str) -> None: ...
    @property
    def source(self) -> tuple[str, int]:
        """The file and line that it came from, for diagnostics; ("", 0) if it has none."""
    @source.setter
    def source(self, value: tuple[str, int]) -> None: ...
    @property
    def id(self) -> int:
        """A small number that no other node of the module ever has."""
    @property
    def is_known(self) -> bool:
        """Whether its operator has a definition at the graph's opset."""
    @property
    def is_boundary(self) -> bool:
        """Whether it is the node that stands for its block's end, and uses the block's results."""
    @property
    def has_effects(self) -> bool:
        """Whether it is random, writes, may raise or is unknown; also in its blocks or callee."""
    @property
    def block(self) -> Block:
        """The block that it is in."""
    @property
    def graph(self) -> Graph:
        """The outermost block around it."""
    @property
    def next(self) -> Node | None:
        """The node after it in its block, or None."""
    @property
    def previous(self) -> Node | None:
        """The node before it, or None."""
    @property
    def callee(self) -> Graph | None:
        """The function that it calls, or None."""
    def has_trait(self, trait: Trait) -> bool:
        """Whether it is of a kind such as Trait.ELEMENTWISE, whatever its operator."""
    def is_before(self, other: Node) -> bool:
        """Whether it comes before another node of its block."""
    def can_see(self, value: Value) -> bool:
        """Whether it may read the value: one that is in scope, and defined earlier."""
    def move_before(self, anchor: Node) -> None:
        """Moves it before a node of any block."""
    def move_after(self, anchor: Node) -> None:
        """Moves it after a node of any block."""
    def erase(self) -> None:
        """Erases it with its blocks. Its outputs must be unused by the end of the pass."""
    def replace_with(self, values: Value | Iterable[Value | None] | None) -> None:
        """Redirects the uses of each output to a value, and erases it. None is for an unused one."""
    @property
    def inputs(self) -> tuple[Value | None, ...]:
        """Its operands as they are now, with None for an absent one. Set it to replace them all."""
    @inputs.setter
    def inputs(self, value: Iterable[Value | None]) -> None: ...
    def input(self, index: int = 0) -> Value:
        """One operand. Raises IrError if it is absent."""
    def set_input(self, index: int, value: Value | None) -> None:
        """Replaces one operand."""
    def insert_input(self, index: int, value: Value | None) -> None:
        """Inserts an operand, and shifts the later ones."""
    def append_input(self, value: Value | None) -> None:
        """Adds a last operand."""
    def erase_input(self, index: int) -> None:
        """Removes an operand, and shifts the later ones."""
    @property
    def outputs(self) -> tuple[Value, ...]:
        """Its results as they are now."""
    def output(self, index: int = 0) -> Value:
        """One result."""
    @property
    def has_uses(self) -> bool:
        """Whether any output is used."""
    def insert_output(self, index: int, type: TypeLike | None = None) -> Value:
        """Inserts a result, and returns it."""
    def append_output(self, type: TypeLike | None = None) -> Value:
        """Adds a last result, and returns it."""
    def erase_output(self, index: int) -> None:
        """Removes a result, which must be unused by the end of the pass."""
    def infer_types(self) -> None:
        """Renews the types of its outputs and blocks, after its operands or attributes changed."""
    @property
    def attributes(self) -> Attributes:
        """What decides its computation besides its operands, as a mapping that can be edited."""
    def get_ints(self, name: str, default: list[int] | None = None) -> list[int] | None:
        """An argument such as `axes`, be it an attribute or an operand. None if it is dynamic."""
    def get_float(self, name: str, default: float | None = None) -> float | None:
        """An argument such as `min`, be it an attribute or an operand. None if it is dynamic."""
    @property
    def blocks(self) -> tuple[Block, ...]:
        """The blocks that it owns, such as the branches of an If."""
    def append_block(self, label: str = "") -> Block:
        """Adds an empty block, such as "then_branch", and returns it."""
    def erase_block(self, index: int) -> None:
        """Erases a block with all that is in it."""
    @property
    def lanes(self) -> tuple[Lane, ...]:
        """How values flow through its blocks: the carried ones, then passed, then yielded."""
    def erase_lane(self, index: int) -> None:
        """Erases the slots of one of `lanes` from it and from all its blocks."""
    def splice_block(self, index: int, arguments: Iterable[Value | None] = ()) -> tuple[Value, ...]:
        """Moves a block's nodes to just before it, and returns the block's results."""

class Block:
    """A list of nodes, with arguments and results."""

    @property
    def is_erased(self) -> bool:
        """Whether it was erased or rolled back. Most other uses then raise IrError."""
    @property
    def module(self) -> Module:
        """The module that it is in."""
    @property
    def annotations(self) -> Attributes:
        """Data that does not decide what is computed. ONNX files keep it as metadata."""
    def walk(self, *ops: str) -> Iterator[Node]:
        """Visits the nodes at every depth, or those of some operators. The loop may edit anything:
        erased nodes are skipped, and new ones are not visited.
        """
    def __iter__(self) -> Iterator[Node]: ...
    def __reversed__(self) -> Iterator[Node]: ...
    def __len__(self) -> int: ...
    @property
    def nodes(self) -> tuple[Node, ...]:
        """Its own nodes as they are now. Iterating over the block gives the same."""
    @property
    def boundary(self) -> Node:
        """The node that uses its results, and stands for its end."""
    @property
    def owner(self) -> Node | None:
        """The node that it belongs to; None for a Graph."""
    @property
    def graph(self) -> Graph:
        """The outermost block around it."""
    @property
    def label(self) -> str:
        """What it is for, such as "then_branch"."""
    @property
    def arguments(self) -> tuple[Value, ...]:
        """The values that it is given."""
    @property
    def results(self) -> tuple[Value, ...]:
        """The values that it returns."""
    def insert_argument(self, index: int, type: TypeLike | None = None) -> Value:
        """Inserts an argument, and returns it."""
    def append_argument(self, type: TypeLike | None = None) -> Value:
        """Adds a last argument, and returns it."""
    def erase_argument(self, index: int) -> None:
        """Removes an argument, which must be unused by the end of the pass."""
    def set_result(self, index: int, value: Value) -> None:
        """Replaces one result."""
    def insert_result(self, index: int, value: Value) -> None:
        """Inserts a result, and shifts the later ones."""
    def append_result(self, value: Value) -> None:
        """Adds a last result."""
    def erase_result(self, index: int) -> None:
        """Removes a result, and shifts the later ones."""

@final
class Graph(Block):
    """An outermost block, with named inputs and outputs: the main one, or a function."""

    @property
    def name(self) -> str:
        """A function's name, which is the operator that calls it. Empty for the main graph."""
    @property
    def is_main(self) -> bool:
        """False for a function."""
    @property
    def inputs(self) -> tuple[Value, ...]:
        """Its arguments."""
    @property
    def outputs(self) -> tuple[Value, ...]:
        """Its results."""
    @property
    def input_ports(self) -> tuple[Port, ...]:
        """The name, declared type and default of each input."""
    @property
    def output_ports(self) -> tuple[Port, ...]:
        """The name and declared type of each output, whatever value fills it."""
    def set_input_port(self, index: int, port: Port) -> None:
        """Renames or redeclares an input. A new type renews those of the model's values."""
    def set_output_port(self, index: int, port: Port) -> None:
        """Renames or redeclares an output."""
    def add_input(self, name: str, type: TypeLike | None) -> Value:
        """Adds an input of a type such as "f32[batch,3]"."""
    def add_output(self, name: str, value: Value) -> None:
        """Adds an output."""
    def find_value(self, name: str) -> Value | None:
        """The input, the output or else the first value of that name, or None. It searches."""
    @property
    def opsets(self) -> Mapping[str, int]:
        """The version of each domain that it imports. The default domain is ""."""
    def set_opset(self, domain: str, version: int) -> None:
        """Imports a domain for nodes made from now on; 0 removes it. It converts nothing."""
    @property
    def parameters(self) -> dict[str, Any]:
        """A copy of the attributes that a function takes, each with its default or None."""
    @parameters.setter
    def parameters(self, value: dict[str, Any]) -> None: ...
    def infer_types(self) -> None:
        """Renews all types from those of the inputs."""

@final
class Savepoint:
    """A point that the module can return to. Leaving `with` by an exception returns to it."""

    def rollback(self) -> None:
        """Undoes all edits since it was made. It stays open."""
    def close(self) -> None:
        """Keeps the edits. Savepoints close in the reverse order of their making."""
    @property
    def changed(self) -> bool:
        """Whether there is anything to undo."""
    def __enter__(self) -> Self: ...
    def __exit__(self, *exception: object) -> None: ...

class Module:
    """The main graph, functions and metadata. `str()` gives its .tir."""

    def __init__(self, workspace: Workspace, /) -> None: ...
    @property
    def main(self) -> Graph:
        """The graph that runs when the model does."""
    @property
    def graph(self) -> Graph:
        """The same as `main`."""
    @property
    def functions(self) -> tuple[Graph, ...]:
        """Its functions, oldest first."""
    @property
    def graphs(self) -> tuple[Graph, ...]:
        """The main graph, then the functions."""
    def find_function(self, name: str) -> Graph | None:
        """The function of a name such as "local::Block", or None."""
    def add_function(self, name: str) -> Graph:
        """Adds an empty function with the main graph's opsets, and returns it."""
    def erase_function(self, function: Graph) -> None:
        """Erases a function, whose calls must be gone by the end of the pass."""
    @property
    def annotations(self) -> Attributes:
        """The model's metadata, such as "onnx.producer_name"."""
    def savepoint(self) -> Savepoint:
        """Marks the present state. It copies nothing."""
    def observe(
        self,
        inputs: Mapping[str, Any] | Sequence[Mapping[str, Any]],
        values: Iterable[Value],
        show: Callable[[Value, Any], object],
    ) -> None:
        """Runs it under ONNX Runtime on arrays by name, or on a list of such runs. Calls
        `show(value, array)` each time that one of `values` is computed, also in a loop.
        """
    def to_text(self, *, elide: bool = False) -> str:
        """Its .tir. With `elide`, large tensors are shortened, and the text does not parse."""

@final
class PassContext:
    """What a running pass can ask of the pass manager."""

    def option(self, name: str) -> Any:
        """The value of one of the pass's options."""
    def warn(self, node: Node, code: str, message: str) -> None:
        """Warns the user about a node. `code` is a stable name for this kind of message."""
    def remark(self, node: Node, code: str, message: str) -> None:
        """The same as a note."""
    def count(self, counter: str, amount: int = 1) -> None:
        """Adds to a counter that the statistics show."""
    def may_rewrite(self, rule: str) -> bool:
        """Whether a rewrite of that name may be made now. Asking lets a check bisect."""
    def did_rewrite(self, rule: str) -> None:
        """Counts one such rewrite."""

# The rest is for the package itself.

def main(arguments: Sequence[bytes], load: Callable[[Workspace, str], str], /) -> int: ...
def connect(bridge: ModuleType, folder: str, /) -> None: ...
def stop_other_threads() -> None: ...
def parse_byte_count(text: _Text, /) -> int | None: ...
def describe_type(
    text: str, /
) -> tuple[str, int, int, tuple[Size, ...] | None, tuple[Type, ...]]: ...
def relate_types(relation: str, a: str, b: str, /) -> Any: ...
def combine_sizes(operation: str, a: str, b: str, /) -> Size: ...
def spell_element_type(number: int, /) -> str: ...
def spell_symbol(name: str, /) -> str: ...
def type_variable(op: str, opset: int, input: int, /) -> int | None: ...
def takes_float64(op: str, opset: int, input: int, /) -> bool: ...
def is_in_standard(op: str, /) -> bool: ...

class Workspace:
    def load_library(self, path: bytes, /) -> str: ...
    def declare_operators(self, path: bytes, /) -> str: ...
    def define_pass(self, name: str, spec: SimpleNamespace, /) -> None: ...
    def retire_pass(self, name: str, /) -> None: ...
    def join_rule_group(self, group: str, specs: Sequence[SimpleNamespace], /) -> None: ...
    def define_operator(self, spec: SimpleNamespace, /) -> None: ...
    def define_lowering(self, spec: SimpleNamespace, /) -> None: ...
    def define_invariant(self, spec: SimpleNamespace, /) -> None: ...
    def is_name_of_others(self, name: str, /) -> bool: ...
    def take_raised(self) -> tuple[BaseException, str, str, int] | None: ...

class TensorData:
    def require_unchanged_file(self) -> None: ...
    @staticmethod
    def of_bytes(element_type: int, shape: Sequence[int], data: Any, /) -> TensorData: ...
    @staticmethod
    def of_strings(shape: Sequence[int], strings: Sequence[_Text], /) -> TensorData: ...
    @property
    def element_type(self) -> int: ...
    @property
    def shape(self) -> list[int]: ...
    def strings(self) -> list[str]: ...

class Spelling:
    def __init__(self, text: str, /) -> None: ...

class Table:
    def names(self) -> list[str]: ...
    def has(self, name: str, /) -> bool: ...
    def get(self, name: str, default: Any, /) -> Any: ...
    def set(self, name: str, value: Any, /) -> None: ...
    def remove(self, name: str, /) -> None: ...

class Cursor:
    @staticmethod
    def before(node: Node, /) -> Cursor: ...
    @staticmethod
    def after(node: Node, /) -> Cursor: ...
    @staticmethod
    def at_start(block: Block, /) -> Cursor: ...
    @staticmethod
    def at_end(block: Block, /) -> Cursor: ...
    @property
    def block(self) -> Block: ...
    def require_open(self) -> None: ...
    def create(
        self,
        op: str,
        inputs: tuple[Value | None, ...],
        attributes: dict[str, Any],
        outputs: int | Sequence[TypeLike | None],
        /,
    ) -> Node: ...
    def constant(self, value: Any, /) -> Value: ...
    def clone(self, node: Node, old: tuple[Value, ...], new: tuple[Value, ...], /) -> Node: ...
    def contents(self, value: Value, /) -> list[Size] | None: ...

class Outcome(enum.Enum):
    DONE = 0
    WRONG_USAGE = 1
    BAD_MODEL = 2
    PASS_FAILED = 3
    CANCELLED = 4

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
    cut_inputs: Sequence[_Text]
    drop_unused_inputs: bool
    dim: Sequence[tuple[_Text, int | _Text | None]]
    batch: int | _Text
    batch_axis: Sequence[tuple[_Text, int | None]]
    rename: Sequence[tuple[_Text, _Text]]
    bfloat16: bool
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
    pass_timeout: float
    reproducer: _Text
    explain: Sequence[_Text]
    keeps_dialect: bool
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
    def create(self, module: Module, /) -> bool: ...
    def load(self, module: Module, path: _Text, /) -> bool: ...
    def load_bytes(self, module: Module, model: bytes, /) -> bool: ...
    def load_program(self, module: Module, program: bytes, /) -> bool: ...
    def verify(self, module: Module, /) -> bool: ...
    def inspect(self, module: Module, /) -> str: ...
    def inspect_file(self, module: Module, path: _Text, /) -> str: ...
    def optimize(self, module: Module, /) -> bool: ...
    def compare(
        self, module: Module, inputs: Sequence[_Buffer], outputs: Sequence[_Buffer], /
    ) -> bool: ...
    def write(self, module: Module, is_last_use: bool, /) -> bytes: ...
    @staticmethod
    def release(module: Module, /) -> None: ...
    @property
    def outcome(self) -> Outcome: ...
    def diagnostics(self, spell: Callable[[str, str], str | None], /) -> list[dict[str, Any]]: ...
    def statistics(self) -> list[tuple[Any, ...]]: ...

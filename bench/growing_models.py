"""Models in which one node grows wide, or one chain of large tensors grows long.

Each is a function of its size, and scaling.py measures `tenon opt` on it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

Names = Sequence[str]


class Maker:
    def __init__(self) -> None:
        self.graph = helper.make_graph([], "growing", [], [])
        self.nodes = self.graph.node
        self.count = 0

    def name(self) -> str:
        self.count += 1
        return f"v{self.count}"

    def input(self, *shape: int | str, element: int = TensorProto.FLOAT) -> str:
        name = self.name()
        self.graph.input.append(helper.make_tensor_value_info(name, element, shape))
        return name

    def constant(self, value: Any) -> str:
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        name = self.name()
        self.graph.initializer.append(numpy_helper.from_array(array, name))
        return name

    def weight(self, *shape: int) -> str:
        return self.constant(np.random.default_rng(self.count).uniform(0.9, 1.1, shape))

    def ops(self, count: int, op: str, *inputs: str, **attributes: Any) -> list[str]:
        outputs = [self.name() for _ in range(count)]
        self.nodes.append(helper.make_node(op, inputs, outputs, **attributes))
        return outputs

    def op(self, op: str, *inputs: str, **attributes: Any) -> str:
        return self.ops(1, op, *inputs, **attributes)[0]

    def split(self, x: str, count: int) -> list[str]:
        return self.ops(count, "Split", x, axis=1)

    def concat(self, parts: Names) -> str:
        return self.op("Concat", *parts, axis=1)

    def slice(self, x: str, start: int, end: int) -> str:
        return self.op("Slice", x, *(self.constant([bound]) for bound in (start, end, 1)))

    def sines(self, parts: Names) -> str:
        """Joins the parts so that no rule sees through."""
        return self.concat([self.op("Sin", part) for part in parts])

    def block(self, arguments: Sequence[onnx.ValueInfoProto], body: Callable[[], Names]) -> Any:
        graph = helper.make_graph([], self.name(), arguments, [])
        outer, self.nodes = self.nodes, graph.node
        graph.output.extend(onnx.ValueInfoProto(name=name) for name in body())
        self.nodes = outer
        return graph


@dataclass
class Case:
    make: Callable[[Maker, int], str]
    # The rule or pass that must have work to do.
    rule: str
    # The larger of the two sizes.
    size: int

    def model(self, size: int) -> onnx.ModelProto:
        g = Maker()
        result = self.make(g, size)
        g.graph.output.append(helper.make_tensor_value_info(result, TensorProto.FLOAT, None))
        opsets = [helper.make_opsetid("", 17)]
        return helper.make_model(g.graph, opset_imports=opsets, ir_version=8)


CASES: dict[str, Case] = {}


def case(rule: str, size: int = 10_000) -> Callable[[Callable[[Maker, int], str]], None]:
    def add(make: Callable[[Maker, int], str]) -> None:
        CASES[make.__name__.replace("_", " ")] = Case(make, rule, size)

    return add


# Wide nodes.


@case("split-chain", 3000)
def pieces_split_again(g: Maker, n: int) -> str:
    return g.concat([g.op("Mul", *g.split(piece, 2)) for piece in g.split(g.input(2, 4 * n), n)])


@case("split-chain")
def one_piece_split_off_at_a_time(g: Maker, n: int) -> str:
    rest, pieces = g.input(2, n + 1), []
    for left in range(n, 0, -1):
        piece, rest = g.ops(2, "Split", rest, g.constant([1, left]), axis=1)
        pieces.append(piece)
    return g.sines([*pieces, rest])


@case("split-chain")
def pieces_split_behind_identities(g: Maker, n: int) -> str:
    pieces = g.split(g.input(2, 4 * n), n)
    return g.concat([g.op("Mul", *g.split(g.op("Identity", piece), 2)) for piece in pieces])


def scaled_pieces(g: Maker, x: str, n: int) -> str:
    scaled = g.split(x, n)
    for i in range(1, n):
        scaled[i] = g.op("Mul" if i % 3 else "Div", scaled[i], g.weight())
    return g.sines(scaled)


@case("scale-into-weights")
def pieces_of_a_layer_scaled(g: Maker, n: int) -> str:
    return scaled_pieces(g, g.op("MatMul", g.input(2, 16), g.weight(16, 4 * n)), n)


@case("")
def pieces_of_an_input_scaled(g: Maker, n: int) -> str:
    return scaled_pieces(g, g.input(2, 4 * n), n)


@case("concat-of-neighbours")
def neighbours_joined(g: Maker, n: int) -> str:
    pieces = g.split(g.input(2, 2 * n), n)
    return g.sines([g.concat(pieces[i : i + 2]) for i in range(0, n - 1, 2)])


@case("concat-to-gather")
def neighbours_swapped(g: Maker, n: int) -> str:
    pieces = g.split(g.input(2, 2 * n, 32), n)
    return g.sines([g.concat([pieces[i + 1], pieces[i]]) for i in range(0, n - 1, 2)])


def distinct(g: Maker, n: int, *shape: int) -> list[str]:
    values = [g.input(*(shape or (2, 3)))]
    for _ in range(n):
        values.append(g.op("Softmax", values[-1]))
    return values[1:]


@case("piece-of-concat", 1000)
def slices_of_a_concat(g: Maker, n: int) -> str:
    whole = g.concat(distinct(g, n))
    return g.sines([g.slice(whole, 3 * i, 3 * i + 2) for i in range(n)])


@case("")
def slices_of_an_input(g: Maker, n: int) -> str:
    whole = g.input(2, n)
    return g.sines([g.slice(whole, i, i + 1) for i in range(n)])


@case("split-of-concat")
def concat_split_again(g: Maker, n: int) -> str:
    return g.sines(g.split(g.concat(distinct(g, n)), n))


@case("split-before-layout")
def split_between_reshapes(g: Maker, n: int) -> str:
    whole = g.op("Reshape", g.input(2, 6 * n), g.constant([2, n, 6]))
    return g.sines([g.op("Reshape", p, g.constant([2, 3, 2])) for p in g.split(whole, n)])


@case("concat-chain")
def one_piece_joined_at_a_time(g: Maker, n: int) -> str:
    whole, *parts = distinct(g, n)
    for part in parts:
        whole = g.op("Identity", g.concat([whole, part]))
    return whole


@case("concat-empty")
def empty_operands(g: Maker, n: int) -> str:
    return g.concat(
        [p for pair in zip(distinct(g, n), distinct(g, n, 2, 0), strict=True) for p in pair]
    )


@case("concat-of-split")
def splits_joined_again(g: Maker, n: int) -> str:
    return g.concat([piece for part in distinct(g, n) for piece in g.split(part, 3)])


@case("")
def first_piece_repeated(g: Maker, n: int) -> str:
    pieces = g.split(g.input(2, n), n)
    return g.concat(pieces[:-1] * 3)


@case("concat-of-transposes")
def transposes_joined(g: Maker, n: int) -> str:
    return g.concat([g.op("Transpose", part) for part in distinct(g, n)])


@case("")
def transposes_summed(g: Maker, n: int) -> str:
    return g.op("Transpose", g.op("Sum", *(g.op("Transpose", part) for part in distinct(g, n))))


@case("transpose-through-elementwise")
def pieces_transposed_and_back(g: Maker, n: int) -> str:
    pieces = g.split(g.input(2, 3 * n), n)
    return g.concat([g.op("Transpose", g.op("Sin", g.op("Transpose", p))) for p in pieces])


@case("fold")
def pieces_of_a_constant(g: Maker, n: int) -> str:
    pieces = g.split(g.weight(2, 3 * n), n)
    return g.op("Add", g.input(2, 3 * n), g.concat([g.op("Neg", piece) for piece in pieces]))


@case("")
def sizes_joined(g: Maker, n: int) -> str:
    sizes = [g.op("Shape", part) for part in distinct(g, n)]
    return g.op("Cast", g.op("Concat", *sizes, axis=0), to=TensorProto.FLOAT)


@case("where-decided")
def pieces_dropped_in_turn(g: Maker, n: int) -> str:
    never = g.constant(False)
    pairs = zip(g.split(g.input(2, 3 * n), n), distinct(g, n), strict=True)
    return g.concat([g.op("Where", never, piece, other) for piece, other in pairs])


@case("")
def equal_splits(g: Maker, n: int) -> str:
    x = g.input(2, n)
    return g.concat([g.op("Add", a, b) for a, b in zip(g.split(x, n), g.split(x, n), strict=True)])


@case("sequence-edit")
def sequence_appended_to(g: Maker, n: int) -> str:
    sequence = g.op("SequenceEmpty")
    for part in distinct(g, n):
        sequence = g.op("SequenceInsert", sequence, part)
    return g.op("ConcatFromSequence", sequence, axis=1)


@case("sequence-at")
def sequence_read(g: Maker, n: int) -> str:
    sequence = g.op("SplitToSequence", g.input(2, n), g.constant([1] * n), axis=1)
    return g.sines([g.op("SequenceAt", sequence, g.constant(i)) for i in range(n)])


def wide_loop(g: Maker, n: int, trips: str, step: Callable[[int, str], str]) -> str:
    scalars = [helper.make_tensor_value_info(g.name(), t, []) for t in (7, TensorProto.BOOL)]
    carried = [helper.make_tensor_value_info(g.name(), 1, [2, 3]) for _ in range(n)]
    body = g.block(
        scalars + carried,
        lambda: [
            g.op("Identity", scalars[1].name),
            *(step(i, v.name) for i, v in enumerate(carried)),
        ],
    )
    return g.sines(g.ops(n, "Loop", trips, g.constant(True), *distinct(g, n), body=body))


@case("loop-invariant")
def loop_with_unchanged_values(g: Maker, n: int) -> str:
    trips = g.input(element=TensorProto.INT64)
    return wide_loop(g, n, trips, lambda i, value: g.op("Identity" if i % 2 else "Sin", value))


@case("loop-one-trip")
def loop_of_one_trip(g: Maker, n: int) -> str:
    return wide_loop(g, n, g.constant(1), lambda _, value: g.op("Sin", value))


@case("loop-no-trip")
def loop_of_no_trip(g: Maker, n: int) -> str:
    return wide_loop(g, n, g.constant(0), lambda _, value: g.op("Sin", value))


def wide_if(g: Maker, n: int, condition: str, *ops_of_branches: Names) -> str:
    parts = distinct(g, n)

    def branch(ops: Names) -> Any:
        return g.block([], lambda: [g.op(ops[i % len(ops)], p) for i, p in enumerate(parts)])

    yes, no = map(branch, ops_of_branches)
    return g.sines(g.ops(n, "If", condition, then_branch=yes, else_branch=no))


@case("if-passthrough")
def branches_that_share_results(g: Maker, n: int) -> str:
    condition = g.op("Not", g.input(element=TensorProto.BOOL))
    return wide_if(g, n, condition, ["Identity", "Sin"], ["Identity", "Tan"])


@case("if-equal-branches")
def equal_branches(g: Maker, n: int) -> str:
    return wide_if(g, n, g.input(element=TensorProto.BOOL), ["Sin"], ["Sin"])


@case("fold-branch")
def decided_branch(g: Maker, n: int) -> str:
    return wide_if(g, n, g.constant(True), ["Sin"], ["Tan"])


# Chains of large tensors. The first three grow their table too.

ROW = 1024


def table_by_rows(g: Maker, n: int, write: Callable[[str, int], str]) -> str:
    table = g.constant(np.zeros((n, ROW)))
    for row in range(n):
        table = write(table, row)
    return g.op("Add", g.input(n, ROW), table)


@case("fold", 600)
def table_scattered_into(g: Maker, n: int) -> str:
    return table_by_rows(
        g, n, lambda table, row: g.op("ScatterND", table, g.constant([[row]]), g.weight(1, ROW))
    )


@case("fold", 600)
def table_scattered_into_by_elements(g: Maker, n: int) -> str:
    def write(table: str, row: int) -> str:
        return g.op("ScatterElements", table, g.constant([[row] * 8]), g.weight(1, 8))

    return table_by_rows(g, n, write)


@case("fold", 600)
def table_appended_to(g: Maker, n: int) -> str:
    table = g.weight(ROW, 1)
    for _ in range(n - 1):
        table = g.concat([table, g.weight(ROW, 1)])
    return g.op("Add", g.input(ROW, n), table)


def repeated(value: str, n: int, step: Callable[[str], str]) -> str:
    for _ in range(n):
        value = step(value)
    return value


@case("fold", 600)
def weight_scaled_and_shifted(g: Maker, n: int) -> str:
    def step(weight: str) -> str:
        return g.op("Sub", g.op("Mul", weight, g.weight(512)), g.weight(512))

    return g.op("MatMul", g.input(2, 512), repeated(g.weight(512, 512), n // 2, step))


@case("fold", 600)
def weight_transposed_and_rolled(g: Maker, n: int) -> str:
    def step(weight: str) -> str:
        first, rest = g.ops(2, "Split", weight, g.constant([1, 511]), axis=1)
        return g.op("Transpose", g.concat([rest, first]))

    return g.op("MatMul", g.input(2, 512), repeated(g.weight(512, 512), n // 2, step))


@case("scale-into-weights", 600)
def layer_scaled(g: Maker, n: int) -> str:
    layer = g.op("MatMul", g.input(2, 512), g.weight(512, 512))
    return repeated(layer, n, lambda y: g.op("Mul", y, g.weight(512)))


@case("batch-normalization-into-weights", 600)
def layer_normalized(g: Maker, n: int) -> str:
    layer = g.op("Conv", g.input(1, 128, 4, 4), g.weight(128, 128, 4, 4))
    return repeated(
        layer, n, lambda y: g.op("BatchNormalization", y, *(g.weight(128) for _ in range(4)))
    )


@case("input-scale-into-weights", 600)
def input_of_a_layer_scaled(g: Maker, n: int) -> str:
    x = repeated(g.input(2, 512), n, lambda y: g.op("Mul", y, g.weight(512)))
    return g.op("MatMul", x, g.weight(512, 512))


@case("mul-chain", 600)
def large_factor_scaled(g: Maker, n: int) -> str:
    product = g.op("Mul", g.input(64, 512), g.weight(64, 512))
    return repeated(product, n, lambda y: g.op("Mul", y, g.weight()))


@case("add-chain", 600)
def large_term_shifted(g: Maker, n: int) -> str:
    total = g.op("Add", g.input(64, 512), g.weight(64, 512))
    return repeated(total, n, lambda y: g.op("Add", y, g.weight()))


@case("gather-chain", 600)
def gathered_again(g: Maker, n: int) -> str:
    order = g.constant(np.random.default_rng(0).permutation(1 << 14))
    return repeated(g.input(1 << 14), n, lambda y: g.op("Gather", y, order))

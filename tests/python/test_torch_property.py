"""Random nested containers, through branches and loops, lowered with the passes in random order."""

import random
import re
from dataclasses import dataclass, field

import numpy as np
import pytest

import judge
from command import tenon

# A type is TENSOR, or a kind and the types of its items. Lists and dicts have items of one type.
TENSOR = ("tensor", ())
ORDERED = ["torch-remove-mutation", "torch-lower-containers"]
ANYWHERE = ["torch-bind-weights", "torch-drop-sizes", "dce", "cse", "fold"]


def spell(type_):
    kind, items = type_
    if kind == "tuple":
        return f"({', '.join(map(spell, items))})"
    if kind == "tensor":
        return "Tensor"
    return f"{spell(items[0])}[]" if kind == "list" else f"Dict(str, {spell(items[0])})"


@dataclass
class Block:
    """The text of a block, and the same program as steps on a dict of Python values."""

    scope: list
    lines: list = field(default_factory=list)
    steps: list = field(default_factory=list)

    def run(self, values):
        for name, step in self.steps:
            values[name] = step(values)

    def text(self, arguments, results):
        return [f"block({arguments}):", *self.lines, f"-> ({results})"]


class Generator:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.count = 0

    def type(self, depth):
        kind = self.random.choice(["tuple", "list", "dict"])
        if depth == 0:
            return TENSOR
        items = [self.type(self.random.randrange(depth)) for _ in range(self.random.randint(1, 3))]
        return kind, tuple(items if kind == "tuple" else items[:1] * len(items))

    def name(self):
        self.count += 1
        return f"%v{self.count}"

    def emit(self, block, spelling, operation, step, blocks=()):
        name = self.name()
        block.lines += [f"{name} : {spelling} = {operation}", *blocks]
        block.steps.append((name, step))
        return name

    def constant(self, block, value):
        text = f'"{value}"' if isinstance(value, str) else int(value)
        return self.emit(
            block, type(value).__name__, f"prim::Constant[value={text}]()", lambda _: value
        )

    def item(self, block, name, kind, type_, key):
        operation = "prim::TupleIndex" if kind == "tuple" else "aten::__getitem__"
        operation += f"({name}, {self.constant(block, key)})"
        return self.emit(block, spell(type_), operation, lambda v: v[name][key])

    def reveal(self, block, name, type_):
        """Brings a value and all its parts into scope."""
        block.scope.append((name, type_))
        for i, item in enumerate(type_[1]):
            key = f"k{i}" if type_[0] == "dict" else i
            self.reveal(block, self.item(block, name, type_[0], item, key), item)

    def value(self, block, type_, depth):
        known = [name for name, its_type in block.scope if its_type == type_]
        if depth > 0 and self.random.random() < 0.6:
            name = self.random.choice([self.branch, self.loop, self.grown])(block, type_, depth - 1)
        elif known and self.random.random() < 0.5:
            return self.random.choice(known)
        elif type_ == TENSOR:
            a, b = self.random.choice(known), self.random.choice(known)
            operation = f"aten::sub({a}, {b}, {self.constant(block, 2)})"
            name = self.emit(block, "Tensor", operation, lambda v: v[a] - 2 * v[b])
        else:
            name = self.construct(block, type_, [self.value(block, t, 0) for t in type_[1]])
        self.reveal(block, name, type_)
        return name

    def construct(self, block, type_, items):
        keys = [f"k{i}" for i in range(len(items))]
        operands = items
        if type_[0] == "dict":
            operands = [f"{self.constant(block, k)}, {i}" for k, i in zip(keys, items, strict=True)]

        def step(values):
            parts = [values[item] for item in items]
            return dict(zip(keys, parts, strict=True)) if type_[0] == "dict" else parts

        operation = f"prim::{type_[0].title()}Construct({', '.join(operands)})"
        return self.emit(block, spell(type_), operation, step)

    def branch(self, block, type_, depth):
        sides = [Block(list(block.scope)) for _ in range(2)]
        results = [self.value(side, type_, depth) for side in sides]

        def step(values):
            taken = 0 if values["%c"] else 1
            sides[taken].run(values)
            return values[results[taken]]

        text = sides[0].text("", results[0]) + sides[1].text("", results[1])
        return self.emit(block, spell(type_), "prim::If(%c)", step, text)

    def loop(self, block, type_, depth):
        initial, carried = self.value(block, type_, 0), self.name()
        go, body = self.constant(block, True), Block(list(block.scope))
        self.reveal(body, carried, type_)
        result = self.value(body, type_, depth)

        def step(values):
            values[carried] = values[initial]
            for _ in range(values["%n"]):
                body.run(values)
                values[carried] = values[result]
            return values[carried]

        text = body.text(f"{self.name()} : int, {carried} : {spell(type_)}", f"{go}, {result}")
        return self.emit(block, spell(type_), f"prim::Loop(%n, {go}, {initial})", step, text)

    def grown(self, block, type_, depth):
        """The last item of a list that a loop appends to."""
        list_type = ("list", (type_,))
        items = self.construct(block, list_type, [self.value(block, type_, 0)])
        go, body = self.constant(block, True), Block(list(block.scope))
        self.reveal(body, self.item(body, items, "list", type_, -1), type_)
        new = self.value(body, type_, depth)
        append = f"aten::append({items}, {new})"
        self.emit(body, spell(list_type), append, lambda v: v[items].append(v[new]))
        block.lines += [f"= prim::Loop(%n, {go})", *body.text(f"{self.name()} : int", go)]
        block.steps.append((None, lambda v: [body.run(v) for _ in range(v["%n"])]))
        return self.item(block, items, "list", type_, -1)

    def passes(self):
        order = list(ORDERED)
        for name in ANYWHERE:
            order.insert(self.random.randint(0, len(order)), name)
        return order


def leaves(value):
    if isinstance(value, np.ndarray):
        return [value]
    return [
        x for item in (value.values() if isinstance(value, dict) else value) for x in leaves(item)
    ]


@pytest.mark.parametrize("seed", range(25))
def test_containers_go_and_results_stay(seed, tmp_path):
    generator = Generator(seed)
    graph = Block([])
    pair = ("tuple", (TENSOR, TENSOR))
    generator.reveal(graph, "%x", pair)
    first = generator.loop(graph, (type_ := generator.type(3)), 2)
    generator.reveal(graph, first, type_)
    result = generator.branch(graph, type_, 2)
    header = "graph(%x : (Long(2), Long(2)), %n : int, %c : bool):"
    (tmp_path / "model.ir").write_text("\n".join([header, *graph.lines, f"return ({result})"]))

    passes = ",".join(generator.passes())
    tenon("opt", "model.ir", "--passes", passes, "--verify", "full", "-o", "flat.tir", cwd=tmp_path)
    assert not re.search("Tuple|Dict|dict<|list<list|append", (tmp_path / "flat.tir").read_text())

    tenon("opt", "flat.tir", "--verify", "full", "-o", "model.onnx", cwd=tmp_path)
    run = judge.Runner(tmp_path / "model.onnx")
    x = [np.array([1, 2]), np.array([-3, 5])]
    for n, c in [(0, True), (1, False), (3, True), (2, False)]:
        values = {"%x": x, "%n": n, "%c": c}
        graph.run(values)
        got = run({"x.0": x[0], "x.1": x[1], "n": np.array(n), "c": np.array(c)})
        np.testing.assert_array_equal(got, leaves(values[result]))

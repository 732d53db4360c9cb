"""Random calls through the whole API, legal and not, with references dropped at random.

TENON_RANDOM_CALLS sets how many, and TENON_RANDOM_SEED which.
"""

import collections
import contextlib
import gc
import itertools
import os
import random
import warnings

import numpy as np
from ir_support import ENCODER

import tenon

CALLS = int(os.environ.get("TENON_RANDOM_CALLS", "5000"))
SEED = int(os.environ.get("TENON_RANDOM_SEED", "0"))
# A fresh start now and then, or soon no model would be valid enough to run.
CALLS_IN_A_WORLD = 250

LOOP = """tir 1
graph opsets {"" = 17, demo = 1} (%x: f32[n,4], %trips: i64[]) {
  %w = Constant() {value = f32[4,4]{1, 2, ...}}
  %y = Loop(%trips, _, %x) body (%i: i64[], %c: bool[], %a) {
    %m = MatMul(%a, %w)
    %n = demo::Hooked(%m)
    %o = demo::F(%n)
    yield %c, %o
  }
  return %y
}
function demo::F (%p) {
  %q = Neg(%p)
  %r = Neg(%q)
  return %r
}"""
OPS = ["Neg", "Add", "Concat", "If", "Loop", "Scan", "Split", "Constant", "Reshape", "Unsqueeze",
       "demo::Hooked", "demo::F", "tenon::Initializer", "tenon::boundary", "prim::TupleConstruct",
       ""]  # fmt: skip
NAMES = ["axis", "axes", "value", "perm", "body", "then_branch", "num_scan_inputs", "x", "", "\0é"]
TYPES = ["f32[n,4]", "i64[]", "bool[]", "f32[*]", "f32[-1]", "list<f32[2]>", "absent", "(int, ?)"]
STOCK = ["dce", "cse", "fold", "simplify", "inline-functions", "repair", "default"]
KINDS = {
    "model": tenon.Module, "graph": tenon.Graph, "block": tenon.Block, "node": tenon.Node,
    "value": tenon.Value, "builder": tenon.Builder, "match": tenon.Match, "type": tenon.Type,
    "savepoint": tenon.Savepoint, "context": tenon.PassContext, "mapping": tenon.Attributes,
    "array": np.ndarray, "port": tenon.Port, "walk": collections.abc.Iterator,
}  # fmt: skip
# What each method and setter is meant to take. Properties that are only read need no entry.
TAKES = {
    "node": "=op op, =name name, =inputs values, =source source, is_before node, can_see value, "
    "move_before node, move_after node, erase, replace_with value, replace_with values, input int, "
    "set_input int value, insert_input int value, append_input value, erase_input int, output int, "
    "insert_output int type, append_output type, erase_output int, infer_types, get_ints name, "
    "get_float name, append_block name, erase_block int, erase_lane int, splice_block int values",
    "value": "=name name, =type type, =declared_type type, =constant attribute, produced_by op, "
    "replace_all_uses_with value, replace_all_uses_except value node",
    "block": "walk, walk op, __iter__, __reversed__, __len__, insert_argument int type, "
    "append_argument type, erase_argument int, set_result int value, insert_result int value, "
    "append_result value, erase_result int",
    "graph": "set_input_port int port, set_output_port int port, add_input name type, "
    "add_output name value, find_value name, set_opset domain opset, =parameters attributes, "
    "infer_types, walk",
    "model": "find_function op, add_function op, erase_function graph, savepoint, savepoint, "
    "to_text, to_bytes, run passes, run passes, run passes",
    "builder": "create op values attributes, emit op value attribute, constant attribute, "
    "clone node",
    "match": "contents value, emit op value, decline name, in_place",
    "savepoint": "rollback, close",
    "context": "option name, warn node name name, remark node name name, count name int, "
    "may_rewrite name, did_rewrite name",
    "mapping": "__setitem__ name attribute, pop name, clear, __repr__",
    "type": "join type, meet type, with_shape ints, is_subtype_of type",
    "array": "tobytes",
    "walk": "__next__",
}
ACTIONS = [(kind, *call.split()) for kind, calls in TAKES.items() for call in calls.split(", ")]
PROPERTIES = [
    (kind, name)
    for kind, of in KINDS.items()
    if kind != "array"
    for name, member in vars(of).items()
    if isinstance(member, property)
]
EXPECTED = (tenon.Error, TypeError, ValueError, LookupError, AttributeError, OverflowError)


class World:
    def __init__(self, dice, counts):
        self.dice, self.counts, self.depth = dice, counts, 0
        self.pools = {kind: [] for kind in KINDS}
        self.load()

    def keep(self, result):
        if isinstance(result, tuple | list) and not isinstance(result, tenon.Port):
            for item in result:
                self.keep(item)
        for kind, of in KINDS.items():
            if isinstance(result, of):
                self.pools[kind].append(result)
                del self.pools[kind][:-60]

    def load(self):
        hooked = tenon.Operator("demo::Hooked", inputs=1, infer=self.infer, verify=self.meddle)
        always = tenon.Invariant(lambda graph: self.meddle(graph), always=True)
        source = self.dice.choice([LOOP.encode(), LOOP.encode(), ENCODER])
        model = tenon.load(source, plugins=[hooked, always])
        self.keep([model, model.graphs, [(node, node.outputs) for node in model.main.walk()]])

    def meddle(self, *given, most=1):
        """As a callback: keeps what it is given, and goes on calling."""
        self.keep(given)
        self.depth += 1
        try:
            for _ in range(self.dice.randint(0, most) if self.depth < 3 else 0):
                self.step()
        finally:
            self.depth -= 1
        if self.dice.random() < 0.02:
            raise self.dice.choice([ValueError, tenon.Refusal, KeyboardInterrupt])("planned")

    def infer(self, node):
        self.meddle(node)
        return node.input().type

    def guard(self, value):
        self.meddle(value)
        return self.dice.random() < 0.9

    def rewrite(self, op, x):
        self.meddle(op, op.context, x, most=5)
        choices = [None, x, self.draw("value"), self.draw("values"), op.in_place(), {x: x}]
        return self.dice.choice(choices)

    def one_pass(self):
        dice = self.dice
        name = dice.choice(["Neg", "MatMul", "Add", "Loop", "If", "Erf"])
        return dice.choice([
            dice.choice(STOCK),
            lambda graph, context: self.meddle(graph, context, graph.nodes, most=8),
            tenon.Rule(lambda op, x: op[name](x.where(self.guard), ...), self.rewrite),
        ])  # fmt: skip

    def draw(self, kind):
        dice = self.dice
        if dice.random() < 0.03:
            kind = dice.choice([*KINDS, "int", "name", "attribute", "none"])
        if kind == "type" and dice.random() < 0.7:
            return dice.choice(TYPES)
        if kind in KINDS:
            return dice.choice(self.pools[kind] or [None])
        several = range(dice.randint(0, 3))
        return {
            "none": lambda: None,
            "int": lambda: dice.choice([0, 0, 0, 1, 1, 2, -1, 9, -9, 2**31, 2**70]),
            "ints": lambda: [self.draw("int") for _ in several],
            "op": lambda: dice.choice(OPS),
            "name": lambda: dice.choice(NAMES),
            "domain": lambda: dice.choice(["", "demo"]),
            "opset": lambda: dice.choice([0, 1, 11, 17, 99, -1]),
            "source": lambda: (self.draw("name"), self.draw("int")),
            "values": lambda: [self.draw("value") for _ in several],
            "attributes": lambda: {dice.choice(NAMES): self.draw("attribute") for _ in several},
            "attribute": lambda: dice.choice(
                [0, 1, -1, 0.5, "a", [0], [1, 0], {"k": [None]}, tenon.Attribute("$a"),
                 tenon.Type("f32[m]"), np.arange(4.0), np.array([2, -1]), np.array(True),
                 *self.pools["array"][-2:]]
            ),
            "passes": lambda: [self.one_pass() for _ in several],
        }[kind]()  # fmt: skip

    def call(self):
        dice, chance = self.dice, self.dice.random()
        if chance < 0.01 and self.depth == 0:
            return self.load()
        if chance < 0.02:
            return tenon.verify(dice.choice(self.pools["model"]))
        if chance < 0.06:
            place = dice.choice(["before", "after", "at_start", "at_end"])
            return getattr(tenon.Builder, place)(self.draw("block" if "_" in place else "node"))
        if chance < 0.09:
            return repr(self.draw(dice.choice(["node", "value", "block", "model"])))
        # What a callback edits, C++ goes on with.
        is_property = chance < (0.2 if self.depth else 0.6)
        kind, name, *takes = dice.choice(PROPERTIES if is_property else ACTIONS)
        if not self.pools[kind]:
            return self.call()
        subject, arguments = dice.choice(self.pools[kind]), [*map(self.draw, takes)]
        if is_property:
            return getattr(subject, name)
        if name.startswith("="):
            return setattr(subject, name[1:], *arguments)
        if name == "run":
            subject.run(*arguments, on_failure=dice.choice(["stop", "skip"]))
            self.counts["runs"] += 1
        else:
            return getattr(subject, name)(*arguments)
        return None

    def step(self):
        self.counts["calls"] += 1
        self.counts["in callbacks"] += self.depth > 0
        if self.dice.random() < 0.2 and (pool := self.dice.choice([*self.pools.values()])):
            del pool[self.dice.randrange(len(pool))]
        try:
            self.keep(self.call())
            self.counts["legal"] += 1
        except (*EXPECTED, StopIteration, KeyboardInterrupt) as error:
            assert "internal error" not in str(error)


def live_modules():
    gc.collect()
    return sum(isinstance(each, tenon.Module) for each in gc.get_objects())


def make_calls(counts):
    for number in itertools.count():
        if counts["calls"] >= CALLS:
            return
        dice, end = random.Random(f"{SEED} {number}"), counts["calls"] + CALLS_IN_A_WORLD
        try:
            world = World(dice, counts)
        except KeyboardInterrupt:
            continue
        while counts["calls"] < end:
            # Most edits break the model, so most stretches of them are undone.
            models = [m for m in world.pools["model"] if isinstance(m, tenon.Model)]
            marks = []
            with contextlib.suppress(KeyboardInterrupt):
                marks += (model.savepoint() for model in models if dice.random() < 0.9)
            for _ in range(dice.randint(1, 12)):
                world.step()
            for mark in marks:
                with contextlib.suppress(tenon.IrError):
                    mark.rollback()


def test_random_calls_neither_crash_nor_leak():
    counts, before = collections.Counter(), live_modules()
    with warnings.catch_warnings(action="ignore"):
        make_calls(counts)
    print(dict(counts))
    assert 0.3 < counts["legal"] / counts["calls"] < 0.9
    assert counts["runs"] > CALLS / 1000 and counts["in callbacks"] > CALLS / 100
    assert live_modules() == before

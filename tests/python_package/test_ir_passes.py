"""Passes, rules, operators and invariants that are written in Python."""

import functools
import json

import pytest
from ir_support import ENCODER, EXAMPLES, blamed_text, chain, graph_of, ops_of

import tenon

FAULTY = EXAMPLES / "faulty_passes.py"


@tenon.rule(lambda op, x: op.Neg(op.Neg(x)))
def double_neg(op, x):
    return x


@tenon.rule(lambda op, x: op.Abs(op.Neg(x)))
def abs_of_neg(op, x):
    return op.Abs(x)


def failure_of(model, passes, error=tenon.PassError, **options):
    with pytest.raises(error) as caught:
        model.run(passes, **options)
    return caught.value


@pytest.mark.parametrize(
    ("name", "code", "line"),
    [
        ("drop_block_result", "block-result-count", "erase_result(-1)"),
        ("index_past_end", "ir-error", "node.input(len(node.inputs))"),
        ("negative_dimension", "negative-dimension", "node.output().type = "),
        ("extra_unsqueeze", "shape", "concat.set_input(0, unsqueezed)"),
        ("use_before_definition", "dominance", "node.move_before(producer)"),
    ],
)
def test_a_faulty_pass_is_blamed_and_undone(name, code, line):
    model = tenon.load(ENCODER, plugins=FAULTY)
    before = str(model)
    diagnostic = failure_of(model, ["dce", name, "cse"]).diagnostic
    assert (diagnostic.pass_name, diagnostic.code) == (name, code)
    assert diagnostic.cpp_file == str(FAULTY) and line in blamed_text(diagnostic)
    assert str(model) == before


def test_an_exception_undoes_the_pass_and_is_the_cause():
    def careless(graph):
        graph.nodes[0].erase()
        json.loads("{")

    model = chain("Neg")
    error = failure_of(model, careless)
    assert isinstance(error.__cause__, json.JSONDecodeError)
    assert (error.diagnostic.code, blamed_text(error.diagnostic)) == (
        "exception",
        'json.loads("{")',
    )
    assert ops_of(model) == ["Neg"]
    with pytest.warns(tenon.TenonWarning, match="'careless' is undone") as warned:
        model.run([careless, "dce"], on_failure="skip")
    assert warned[0].filename == __file__


def test_a_refusal_blames_the_model():
    def choosy(graph):
        raise tenon.Refusal("Neg is not supported")

    diagnostic = failure_of(chain("Neg"), choosy, tenon.ModelError).diagnostic
    assert (diagnostic.title, diagnostic.code) == ("Neg is not supported", "unsupported")


def test_options_counters_and_kinds_of_functions():
    seen = []

    @tenon.graph_pass(name="tile")
    def tiling(graph, context, *, size=8, labels: tuple[str, ...] = (), fast=False):
        seen.append((size, list(labels), fast))
        context.count("tiles", size)

    def whole(module, extra=None):
        seen.append((module, extra))

    model = chain("Neg", plugins=tiling)
    steps = [tiling, tiling.with_options(labels=['a",\\'], fast=True), "tile{size=2}"]
    result = model.run([*steps, functools.partial(whole, extra=1)])
    assert seen == [(8, [], False), (8, ['a",\\'], True), (2, [], False), (model, 1)]
    assert [each.counters for each in result.statistics[1:]] == [{"tiles": 8}, {"tiles": 2}, {}]
    assert not result.changed
    assert "no option 'sise'" in str(failure_of(model, tiling.with_options(sise=1), ValueError))


def test_functions_may_share_a_name_with_each_other_and_with_stock_passes():
    def dce(graph):
        seen.append("mine")

    model, seen = chain("Neg"), []
    result = model.run([dce, "dce", lambda graph: seen.append(1), lambda graph: seen.append(2)])
    model.run(lambda graph: seen.append(3))
    assert [each.name for each in result.statistics] == ["dce#2", "dce", "<lambda>", "<lambda>#2"]
    assert seen == ["mine", 1, 2, 3]
    with pytest.raises(tenon.UsageError, match="registered twice"):
        tenon.Model(plugins=dce)


def test_repeat_runs_until_nothing_changes():
    def drop_one(graph):
        if len(graph) > 1:
            graph.nodes[0].replace_with(graph.inputs[0])

    assert chain(*["Relu"] * 4).run(tenon.repeat(drop_one)).statistics[0].runs == 4


def test_contracts():
    @tenon.invariant
    def no_neg(node):
        return "it is a Neg" if node.op == "Neg" else None

    def rename(graph):
        graph.set_output_port(0, tenon.Port("z"))

    error = failure_of(chain("Neg"), tenon.Pass(len, name="idle", promises=no_neg))
    assert (error.diagnostic.code, error.diagnostic.message) == ("no_neg", "it is a Neg")
    assert "needs" in str(failure_of(chain("Neg"), tenon.Pass(len, needs=[no_neg])))
    assert failure_of(chain("Neg"), rename).diagnostic.code == "interface"
    assert chain("Neg").run(tenon.Pass(rename, changes_interface=True)).changed


def test_an_invariant_that_always_holds_blames_the_edit():
    @tenon.invariant(always=True, name="no-exp")
    def check(graph):
        for node in graph.walk("Exp"):
            yield node, "Exp is not allowed"

    def exponentiate(graph):
        graph.nodes[0].op = "Exp"

    diagnostic = failure_of(chain("Neg", plugins=check), exponentiate).diagnostic
    assert (diagnostic.code, blamed_text(diagnostic)) == ("no-exp", 'graph.nodes[0].op = "Exp"')


def test_an_operator_infers_and_verifies():
    def infer(node):
        if node.input().type.rank != 2:
            raise tenon.ShapeError("Flat takes a matrix")
        rows, columns = node.input().shape
        return node.input().type.with_shape([rows * columns])

    def verify(node):
        return f"Flat has no {min(node.attributes)}" if node.attributes else None

    flat = tenon.Operator("demo::Flat", inputs=1, infer=infer, verify=verify)
    model = graph_of("%y = demo::Flat(%x)\n%dead = demo::Flat(%x)", plugins=flat)
    model.run()
    assert (model.main.outputs[0].type, len(model.main)) == ("f32[3*n]", 1)
    for body, code, message in [
        ("%v = demo::Flat(%x)\n%y = demo::Flat(%v)", "shape", "Flat takes a matrix"),
        ("%y = demo::Flat(%x) {axis = 1}", "operator", "Flat has no axis"),
        ("%y = demo::Flat(%x, %x)", "arity", "takes 1"),
    ]:
        diagnostic = failure_of(graph_of(body, plugins=flat), "dce", tenon.ModelError).diagnostic
        assert diagnostic.code == code and message in diagnostic.message
    buggy = tenon.Operator("demo::Flat", infer=lambda node: 1 / 0)
    error = failure_of(chain("demo::Flat", plugins=buggy), "dce", tenon.ModelError)
    assert isinstance(error.__cause__, ZeroDivisionError)


def test_traits():
    own = tenon.Operator("demo::Op", inputs=1, traits=tenon.Trait.ELEMENTWISE)
    nodes = chain("demo::Op", "Relu", "Flatten", "ReduceSum", plugins=own).main.nodes
    assert [
        [t.name for t in tenon.Trait.__members__.values() if t and n.has_trait(t)] for n in nodes
    ] == [
        ["KEEPS_POSITIONS", "ELEMENTWISE"],
        ["KEEPS_POSITIONS", "ELEMENTWISE"],
        ["MOVES_DATA", "RESHAPES"],
        ["REDUCTION", "REDUCES_NAMED_AXES"],
    ]


def test_a_pass_that_never_ends_times_out():
    def endless(graph):
        while True:
            graph.nodes[0].op = "Abs"

    model = chain("Neg")
    diagnostic = failure_of(model, endless, pass_timeout=0.05).diagnostic
    assert (diagnostic.code, diagnostic.pass_name, ops_of(model)) == ("timeout", "endless", ["Neg"])


def test_a_rule_set_settles_and_a_rule_of_it_can_be_skipped():
    rules = tenon.RuleSet([double_neg, abs_of_neg], name="signs")
    model = chain("Neg", "Neg", "Neg", "Abs")
    assert model.run(rules).statistics[0].rules == {"double_neg": 1, "abs_of_neg": 1}
    assert ops_of(model) == ["Abs"]
    model = chain("Neg", "Abs")
    assert not model.run(rules, skip="abs_of_neg").changed


def test_a_rule_can_join_the_stock_ones():
    rule = tenon.Rule(lambda op, x: op["demo::Id"](x), lambda op, x: x, name="id", group="peephole")
    model = chain("Relu", "demo::Id", "Relu", plugins=rule)
    model.run()
    assert ops_of(model) == ["Relu"]


BODY = """
%one = Constant() {value = f32[]{1}}
%tenth = Constant() {value = f32[1]{0.1}}
%zero = Constant() {value = f32[]{-0.0}}
%mul = Mul(%one, %x)
%add = Add(%mul, %tenth)
%sub = Sub(%add, %zero)
%leaky = LeakyRelu(%sub) {alpha = 0.2f}
%soft = Softmax(%leaky)
%clip = Clip(%soft, _, %one)
%a, %b, %c = Split(%clip) {axis = 1}
%y = Concat(%b, %a, %c) {axis = 1}
"""


@pytest.mark.parametrize(
    ("pattern", "root", "bound"),
    [
        (lambda op, v: op.Mul(v, 1), "mul", "x"),
        (lambda op, v: op.Mul(v, [1]), None, None),
        (lambda op, v: op.Add(v, [0.1]), "add", "mul"),
        (lambda op, v: op.Sub(v, 0), None, None),
        (lambda op, v: op.Sub(v, -0.0), "sub", "add"),
        (lambda op, v, w: op.Add(v.constant(), w), "add", "tenth"),
        (lambda op, v: op.Mul(v.one_use(), ...), "mul", "x"),
        (lambda op, v: op.Mul(v.where(lambda each: each.shape == ()), ...), "mul", "one"),
        (lambda op, v: op.LeakyRelu(v, alpha=0.2), "leaky", "sub"),
        (lambda op, v: op.LeakyRelu(v, alpha=0.3), None, None),
        (lambda op, v: op.Concat(..., axis=v), "y", 1),
        (lambda op, v: op.Softmax(...).with_attribute("axis", v, default=-1), "soft", -1),
        (lambda op, v, w: op.Clip(w, v.maybe(), ...), "clip", None),
        (lambda op: op.Softmax((op.Relu(...) | op.LeakyRelu(...)).named("v")), "soft", "leaky"),
        (lambda op, v: op.Concat(op.Split(v).output(1), ...), "y", "clip"),
        (lambda op, v: op.Concat(op.Split(v), ...), None, None),
        (lambda op, v: op.Softmax(v).only_used_by(op.Clip(...)), "soft", "leaky"),
        (lambda op, v: op.Softmax(v).used_by(op.Relu(...)), None, None),
    ],
)
def test_python_runs_only_where_the_pattern_matches(pattern, root, bound):
    calls = set()

    def record(op, v):
        calls.add((op.root.output().name, getattr(v, "name", v)))

    assert not graph_of(BODY).run(tenon.Rule(pattern, record)).changed
    assert calls == ({(root, bound)} if root else set())


def test_several_roots_and_edits_in_place():
    @tenon.rule(lambda op, x: (op.Sin(x).named("sin"), op.Cos(x).named("cos")))
    def sincos(op, x, sin, cos):
        both = op.create("demo::SinCos", [x], outputs=[x.type, x.type])
        return {sin: both.output(0), cos: both.output(1)}

    @tenon.rule(lambda op: op.Add(...))
    def add_to_sum(op):
        op.root.op = "Sum"
        return op.in_place()

    model = graph_of("%s = Sin(%x)\n%c = Cos(%x)\n%y = Add(%s, %c)")
    model.run([sincos, add_to_sum])
    assert ops_of(model) == ["demo::SinCos", "Sum"]


def test_a_rule_sees_computed_shapes():
    seen = []
    rule = tenon.Rule(lambda op, x, s: op.Reshape(x, s), lambda op, s: seen.append(op.contents(s)))
    graph_of("%s = Shape(%x)\n%y = Reshape(%x, %s)").run(rule)
    assert seen[0] == ["n", 3]


def test_a_rule_that_declines_leaves_nothing_and_can_say_why():
    @tenon.rule(lambda op, x: op.Neg(x))
    def hesitant(op, x):
        op.Abs(x)
        return op.decline("it is Tuesday")

    model = chain("Neg")
    result = model.run(hesitant, explain="hesitant")
    assert ops_of(model) == ["Neg"] and "it is Tuesday" in "".join(map(str, result.diagnostics))


def test_an_inexact_rule_stays_away_from_a_step():
    rule = tenon.Rule(lambda op, x: op.Exp(op.Log(x)), lambda op, x: x, inexact=True)
    assert chain("Log", "Exp", "Relu").run(rule).changed
    assert not chain("Log", "Exp", "Floor").run(rule).changed
    assert not chain("Log", "Exp", "Relu").run(rule, exact=True).changed


def test_a_faulty_rule_is_named_and_can_be_skipped():
    @tenon.rule(lambda op, x: op.Relu(x))
    def malformed(op, x):
        return op.Concat(x, x)

    rules = tenon.RuleSet([malformed, double_neg])
    model = chain("Relu", "Neg", "Neg")
    diagnostic = failure_of(model, rules).diagnostic
    assert (diagnostic.rule, blamed_text(diagnostic)) == ("malformed", "return op.Concat(x, x)")
    with pytest.warns(tenon.TenonWarning, match="rule 'malformed' is undone"):
        model.run(rules, on_failure="skip")
    assert ops_of(model) == ["Relu"]


@pytest.mark.parametrize(
    ("define", "message"),
    [
        (lambda: tenon.Rule(lambda op, x: op.Neg(x), lambda op, x, y: x), "no variable 'y'"),
        (lambda: tenon.Rule(lambda op, x: op.Add(..., x), lambda op: None), "last operand"),
        (lambda: tenon.Rule(lambda op, x: op.Cast(x, to=x), lambda op: None), "for an attribute"),
        (lambda: tenon.Rule(lambda op: op.Neg("x"), lambda op: None), "expected a pattern"),
        (lambda: tenon.Rule(lambda op: op.Neg(...), len, exact=True), "declares no 'exact'"),
        (lambda: tenon.Pass(lambda graph: (yield)), "would never run"),
        (lambda: tenon.Operator("demo::X", inputs=(2, 1)), "no number of inputs"),
        (lambda: chain("Neg").run([3]), "a pass is a name"),
        (lambda: chain("Neg").run(chek=True), "unexpected keyword argument 'chek'"),
        (lambda: tenon.Rule(lambda op, x: x, lambda op: None), "at its root"),
    ],
)
def test_a_wrong_definition_is_explained(define, message):
    with pytest.raises((TypeError, ValueError), match=message):
        define()

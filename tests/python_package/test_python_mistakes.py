"""Mistakes in Python's passes, rules and edits that must not end in a wrong model."""

import pickle
import re
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from ir_support import blamed_text, chain, graph_of, ops_of, script
from support import parse, run

import tenon
from tenon import Builder

SIZE = 100_000


def failure_of(action, *arguments, error=tenon.PassError, **options):
    with pytest.raises(error) as caught:
        action(*arguments, **options)
    return caught.value


def with_dead_node():
    return graph_of("%dead = Sin(%x)\n%v = Neg(%x)\n%y = Relu(%v)")


def scaling(factor, size=SIZE):
    model = tenon.Model()
    x = model.graph.add_input("x", f"f32[{size}]")
    model.graph.add_output("y", Builder.at_end(model.graph).Mul(x, np.full(size, factor, "f4")))
    return model


def test_a_pass_that_cannot_be_replayed_is_named_and_undone():
    def enclosed(graph):
        next(model.graph.walk("Neg")).op = "Abs"

    model = with_dead_node()
    diagnostic = failure_of(model.run, ["dce", enclosed], check=True).diagnostic
    assert diagnostic.pass_name == "enclosed" and "fails when it is run again" in diagnostic.title
    assert ops_of(model) == ["Sin", "Neg", "Relu"]
    with pytest.warns(tenon.TenonWarning, match="'enclosed' is undone"):
        model.run(["dce", enclosed], check=True, on_failure="skip")
    assert ops_of(model) == ["Neg", "Relu"]


def test_a_pass_with_state_is_named_and_undone():
    def once(graph):
        next(graph.walk("Neg")).op = operators.pop() if operators else "Neg"

    for passes in ([once], ["dce", once, "simplify"]):
        model, operators = with_dead_node(), ["Abs"]
        diagnostic = failure_of(model.run, passes, check=True).diagnostic
        assert diagnostic.pass_name == "once" and "makes other edits" in diagnostic.title
        assert ops_of(model) == ["Sin", "Neg", "Relu"]


def test_a_result_is_wrong_though_no_pass_can_be_named():
    def scale(graph):
        graph.nodes[0].output().constant = np.full(SIZE, factors.pop(), "f4")

    model, factors = scaling(1), [1 + 2**-23, 2]
    error = failure_of(model.run, scale, check=True, on_failure="skip")
    assert "do not when they are run again" in error.diagnostic.title
    assert model.graph.nodes[0].output().constant[0] == 1


def test_a_harmless_pass_that_cannot_be_replayed_hides_no_fault():
    def harmless(graph):
        model.graph.nodes[0].name = "first"

    def wrong(graph):
        graph.nodes[0].op = "Abs"

    model = chain("Neg")
    assert failure_of(model.run, [harmless, wrong], check=True).diagnostic.pass_name == "wrong"


@pytest.mark.parametrize("size", [1, 2, 3])
def test_the_check_sees_signs_in_a_tiny_input(size):
    for right, wrong in ("Relu", "Abs"), ("Abs", "Neg"), ("Round", "Floor"):
        model = chain(right, inputs=f"%x: f32[{size}]")
        failure_of(model.run, lambda g, op=wrong: setattr(g.nodes[0], "op", op), check=True)


def test_ufunc_at_cannot_change_a_constant(tmp_path):
    scaling(1).save(path := tmp_path / "model.onnx")
    weight = tenon.load(path).graph.nodes[0].output().constant
    for view in weight, weight[1:]:
        with pytest.raises(ValueError, match="read-only"):
            np.add.at(view, [0], 5)
    np.add.at(copy := weight.copy(), [0], 5)
    assert (weight[0], copy[0], type(weight + 1)) == (1, 6, np.ndarray)
    assert np.array_equal(pickle.loads(pickle.dumps(weight)), weight)
    script(f"""
        import contextlib, numpy, tenon
        weight = tenon.load({str(path)!r}).graph.nodes[0].output().constant
        with contextlib.suppress(ValueError):
            numpy.add.at(numpy.asarray(weight), [0], 5)
    """)
    assert tenon.load(path).graph.nodes[0].output().constant[0] == 1


@pytest.mark.parametrize("keeps_array", [False, True])
def test_a_write_through_a_plain_view_is_caught(keeps_array):
    kept = []

    def nudge(graph):
        weight = np.asarray(graph.nodes[0].output().constant)
        np.add.at(weight, [0], 5)
        kept.extend([weight] * keeps_array)

    model = scaling(1)
    assert "pass 'nudge'" in str(failure_of(model.run, nudge))
    nudge((edited := scaling(1)).graph)
    for spoilt in (model, edited):
        with pytest.raises(tenon.IrError, match="written to through its read-only array"):
            spoilt.to_bytes()


LARGE = 1 << 21


def with_a_large_weight(path, is_mapped):
    (model := scaling(1, LARGE)).save(path)
    return tenon.load(path) if is_mapped else model


@pytest.mark.parametrize("is_mapped", [False, True])
@pytest.mark.parametrize("keeps_array", [False, True])
@pytest.mark.parametrize("place", [0, LARGE // 2, -1])
def test_a_write_to_a_large_weight_is_caught(tmp_path, is_mapped, keeps_array, place):
    model = with_a_large_weight(tmp_path / "model.onnx", is_mapped)
    weight = np.asarray(model.graph.nodes[0].output().constant)
    assert weight.sum() == LARGE
    assert model.to_bytes() == (tmp_path / "model.onnx").read_bytes()
    np.add.at(weight, [place], 5)
    if not keeps_array:
        del weight
    with pytest.raises(tenon.IrError, match="written to through its read-only array"):
        model.to_bytes()


@pytest.mark.skipif(not Path("/proc/self/pagemap").exists(), reason="the system does not tell")
def test_a_large_weight_is_watched_without_being_read(tmp_path):
    model = with_a_large_weight(path := tmp_path / "model.onnx", is_mapped=True)
    weight = model.graph.nodes[0].output().constant
    pattern = rf"(?s){re.escape(str(path))}\n.*?Rss: +(\d+) kB"
    resident = re.findall(pattern, Path("/proc/self/smaps").read_text())
    assert 1024 * sum(map(int, resident)) < weight.nbytes / 2


def test_a_view_of_a_rewritten_file_is_refused(tmp_path):
    scaling(1).save(path := tmp_path / "model.onnx")
    weight = tenon.load(path).graph.nodes[0].output().constant
    op = Builder.at_end(tenon.Model().graph)
    assert op.constant(weight).constant[0] == 1
    path.write_bytes(scaling(2).to_bytes() + b"\0")
    for view, dtype in (weight, None), (weight[:3], None), (weight, "f64"):
        with pytest.raises(tenon.IrError, match="view of a model's file"):
            op.constant(view, dtype)


@pytest.mark.parametrize("first", ["Neg", "Gather"])
def test_a_node_that_may_fail_stays_in_its_branch(first):
    def roots(op, x, i):
        both = (op.Neg(x).named("neg"), op.Gather(x, i).named("row"))
        return both if first == "Neg" else both[::-1]

    def replacing(make):
        return tenon.Rule(
            roots, lambda op, x, i, neg, row: {neg: op.Mul(x, -1), row: make(op, x, i)}
        )

    text = """g (float[n] x, bool c) => (float[n] a, float[?] y) { a = Neg(x) y = If(c) <
        then_branch = t () => (float[?] r) { i = Constant<value = int64[1]{5}>() r = Gather(x, i) },
        else_branch = e () => (float[?] s) { s = Identity(x) }> }"""
    model = tenon.load(parse(text))
    model.run(replacing(lambda op, x, i: op.GatherElements(x, i)))
    assert run(model.to_bytes(), {"x": np.ones(2, "f4"), "c": np.array(False)})["y"].size == 2
    assert ("GatherElements" in ops_of(model)) == (first == "Gather")
    assert tenon.load(parse(text)).run(replacing(lambda op, x, i: op.Abs(x))).changed


def test_an_edit_outside_a_pass_makes_no_unknown_operator():
    for name, hint in ("ReLU", "did you mean 'Relu'"), ("Gelu", "opset 20"):
        model = chain("Neg")
        model.graph.nodes[0].op = name
        diagnostic = failure_of(model.to_bytes, error=tenon.ModelError).diagnostic
        assert hint in diagnostic.message
        assert blamed_text(diagnostic) == "model.graph.nodes[0].op = name"


def test_set_opset_outside_a_pass_changes_no_meaning(tmp_path):
    model = tenon.load(parse("g (float[2,2,2] x) => (float[2,2,2] y) { y = Softmax(x) }", 11))
    model.graph.set_opset("", 13)
    for _ in range(2):
        diagnostic = failure_of(model.save, tmp_path / "a.tir", error=tenon.ModelError).diagnostic
        assert diagnostic.code == "opset" and "set_opset" in blamed_text(diagnostic)
    model.graph.set_opset("", 12)
    assert model.to_proto().opset_import[0].version == 12


def test_a_new_function_means_the_same_at_the_models_opset():
    def adding(operator):
        def add(module):
            function = module.add_function("demo::F")
            function.set_opset("", 11)
            x = function.add_input("x", None)
            function.add_output("y", Builder.at_end(function)[operator](x))

        return add

    diagnostic = failure_of(chain("Neg").run, adding("Softmax")).diagnostic
    assert diagnostic.code == "opset" and "[operator](x)" in blamed_text(diagnostic)
    assert chain("Neg").run(adding("Relu")).changed


def test_parameters_go_by_name_or_by_position():
    with pytest.raises(TypeError, match="'y' by name and 'z' by position"):
        tenon.Rule(lambda op, x, y: op.Sub(x, y), lambda op, y, z: y)


def test_two_invariants_cannot_share_a_name():
    first, second = (tenon.invariant(lambda node: None) for _ in range(2))
    steps = [tenon.Pass(len, promises=each) for each in (first, second)]
    model = chain("Neg")
    assert "two invariants" in str(failure_of(model.run, steps, error=tenon.UsageError))
    assert not any(model.run([step, step]).changed for step in steps)
    failure_of(chain("Neg", plugins=first).run, steps[1], error=tenon.UsageError)


def test_literals_keep_their_values():
    graph = chain("Neg", inputs="%x: f64[1]").graph
    op = Builder.at_end(graph)
    assert op.Pow(graph.inputs[0], 1 / 3).producer.input(1).constant == 1 / 3
    assert op.constant([2**63 + 1, 1], "u64").constant.tolist() == [2**63 + 1, 1]
    assert op.Range(0, 1.5, 0.5).dtype is tenon.ElementType.FLOAT32
    assert op.constant(np.array([1e-12]), "f16").constant == 0
    narrow = tenon.ElementType.FLOAT4_E2M1FN
    assert op.constant([6, 5.5, 0], narrow).constant.astype("f4").tolist() == [6, 6, 0]
    for literal, dtype in [
        (1e-12, "f16"),
        (1000.0, narrow),
        (1e40, None),
        ([2**63, -1], None),
        ([2**63, -1], "u64"),
        (1 + 2j, "f32"),
    ]:
        with pytest.raises(ValueError, match="has no value as"):
            op.constant(literal, dtype)


@pytest.mark.parametrize(
    ("node", "opset", "pattern", "matches"),
    [
        ("Add(x, zero)", 17, lambda op, x: op.Add(x, 1e-9), False),
        ("Add(x, zero)", 17, lambda op, x: op.Add(x, 0), True),
        ("LeakyRelu<alpha = 1.0>(x)", 17, lambda op, x: op.LeakyRelu(x, alpha=1), True),
        ("LeakyRelu(x)", 17, lambda op, x: op.LeakyRelu(x, alpha=0.01), True),
        ("LeakyRelu(x)", 17, lambda op, x: op.LeakyRelu(x, alpha=1), False),
        ("ReduceSum<keepdims = 1>(x)", 17, lambda op, x: op.ReduceSum(x, keepdims=True), True),
        ("Softmax(x)", 17, lambda op, x: op.Softmax(x, axis=-1), True),
        ("Softmax(x)", 11, lambda op, x: op.Softmax(x, axis=-1), False),
    ],
)
def test_a_pattern_matches_what_its_numbers_mean(node, opset, pattern, matches):
    text = f"g (float16[2,2] x) => (float16[?,?] y) <float16 zero = {{0}}> {{ y = {node} }}"
    seen = []
    tenon.load(parse(text, opset)).run(tenon.Rule(pattern, lambda op: seen.append(op.root)))
    assert bool(seen) == matches


@pytest.mark.parametrize(("wider", "shape"), [("f32[n]", [3]), ("f32[n,k]", [3, 4])])
def test_a_wider_input_forgets_its_old_shape(wider, shape):
    model = graph_of("%v = Relu(%x)\n%y = Shape(%v)", inputs="%x: f32[2]")
    model.graph.set_input_port(0, tenon.Port("x", tenon.Type(wider)))
    model.run()
    (result,) = run(model.to_bytes(), {"x": np.ones(shape, "f4")}).values()
    assert result.tolist() == shape


def test_an_input_that_does_not_fit_is_blamed():
    model = graph_of("%c = Constant() {value = f32[2]{1, 2}}\n%y = Add(%x, %c)", "%x: f32[2]")
    model.graph.set_input_port(0, tenon.Port("x", tenon.Type("f32[3]")))
    diagnostic = failure_of(tenon.verify, model, error=tenon.ModelError).diagnostic
    assert "set_input_port" in blamed_text(diagnostic)


def test_no_error_hides_behind_an_untyped_output():
    def mix(graph):
        op, x = Builder.before(node := graph.nodes[0]), graph.inputs[0]
        cast = op.create("Cast", [x], {"to": 7}, outputs=[None]).output()
        node.replace_with(op.Add(op.Abs(cast), x))

    model = chain("Neg")
    diagnostic = failure_of(model.run, mix).diagnostic
    assert (diagnostic.code, diagnostic.cpp_file) == ("operand-type", __file__)
    mix(model.graph)
    assert failure_of(tenon.verify, model, error=tenon.ModelError).diagnostic.cpp_file == __file__


def test_a_hooks_exception_has_its_own_line():
    def broken(node):
        return node.attributes["missing"]

    def use(graph):
        graph.nodes[0].op = "demo::X"

    for plugin, step in [
        (tenon.Operator("demo::X", infer=broken), use),
        (tenon.Operator("demo::X", verify=broken), use),
        ((), tenon.Pass(use, promises=tenon.invariant(broken))),
    ]:
        error = failure_of(chain("Neg", plugins=plugin).run, step)
        assert error.diagnostic.title.startswith("a hook failed")
        assert blamed_text(error.diagnostic) == 'return node.attributes["missing"]'
        assert isinstance(error.__cause__, KeyError)
    generous = tenon.Operator("demo::X", infer=lambda node: ["f32[n,3]"] * 2)
    assert "infer gave 2 types" in str(failure_of(chain("Neg", plugins=generous).run, use))


def test_annotations_are_saved():
    model = chain("Neg")
    model.annotations["author"] = "me"
    model.graph.nodes[0].annotations["tag"] = "first"
    proto = model.to_proto()
    entries = [*proto.metadata_props, *proto.graph.node[0].metadata_props]
    assert [(each.key, each.value) for each in entries] == [("author", "me"), ("tag", "first")]
    onnx.checker.check_model(proto)


def test_numbers_take_the_kind_that_is_needed():
    model = chain("LeakyRelu")
    op = Builder.at_end(model.graph)
    model.graph.nodes[0].attributes["alpha"] = 2
    model.graph.add_output("z", op.LeakyRelu(model.graph.inputs[0], alpha=1))
    scalar = op.constant(2.0)
    scalar.constant = scalar.constant * 2
    assert (scalar.type, scalar.constant) == ("f32[]", 4)
    assert [node.attribute[0].f for node in model.to_proto().graph.node] == [2, 1]


def test_what_would_never_run_is_refused():
    class Yielding:
        def __call__(self, graph):
            yield

    assert "would never run" in str(failure_of(chain("Neg").run, Yielding()))
    with pytest.raises(AttributeError, match="no operator 'ReLU'"):
        tenon.Rule(lambda op, x: op.ReLU(x), lambda op: None)
    with pytest.raises(ValueError, match="64 bits"):
        tenon.Rule(lambda op, x: op.Add(x, 2**63), lambda op: None)
    stray = tenon.Rule(lambda op, x: op.Neg(x), lambda op: None, group="peephol")
    assert "peephole" in str(failure_of(tenon.Model, plugins=stray, error=tenon.UsageError))


def test_a_rule_that_erases_its_root_is_blamed():
    @tenon.rule(lambda op, x: op.Neg(x))
    def eager(op, x):
        op.root.replace_with(x)
        return x

    diagnostic = failure_of(chain("Neg").run, eager).diagnostic
    assert "erases its root" in diagnostic.message and diagnostic.cpp_file == __file__


def test_a_plugin_imports_a_neighbour_late(tmp_path, monkeypatch):
    monkeypatch.setattr("sys.path", [*sys.path])
    (tmp_path / "late_neighbour.py").write_text("OP = 'Abs'")
    (plugin := tmp_path / "late.py").write_text(
        "def late(graph):\n    import late_neighbour\n    graph.nodes[0].op = late_neighbour.OP"
    )
    model = chain("Neg", plugins=plugin)
    model.run("late")
    assert ops_of(model) == ["Abs"]


def test_an_input_without_a_type_is_not_written_as_onnx(tmp_path):
    model = tenon.Model()
    x = model.graph.add_input("x", None)
    model.graph.add_output("y", Builder.at_end(model.graph).Relu(x))
    assert "'x' has no type" in str(failure_of(model.to_bytes, error=tenon.ModelError))
    model.save(tmp_path / "model.tir")

"""Reading, editing and building graphs."""

import ast
import pickle
from pathlib import Path

import numpy as np
import pytest
from ir_support import ENCODER, blamed_text, chain, graph_of, ops_of

import tenon
from tenon import Builder, Dim, ElementType, Type


def test_a_graph_reads_as_python():
    model = tenon.load(ENCODER)
    graph = model.main
    (erf,) = graph.walk("Erf")
    assert (erf.op, erf.domain, erf.name, erf.module) == ("Erf", "", "gelu_erf", model)
    assert erf.input() is erf.previous.output() is graph.find_value("scaled")
    assert {erf: 1}[erf.output().producer] == 1
    assert erf.output().uses == (tenon.Use(erf.next, 0),)
    assert graph.outputs[0].users == (graph.boundary,)
    assert (erf.output().shape, erf.output().dtype) == (("batch", "seq", 4), ElementType.FLOAT32)
    assert list(graph) == list(graph.nodes) == list(reversed(graph))[::-1]
    assert len(graph) == len(list(graph.walk())) - 2
    assert [block.label for block in graph.nodes[-1].blocks] == ["then_branch", "else_branch"]
    assert graph.input_ports[0] == tenon.Port("x", Type("f32[batch,seq,4]"))
    assert graph.opsets == {"": 17}
    assert repr(erf.output()) == "<Value %curve: f32[batch,seq,4]>"
    assert "Erf(%scaled)" in repr(erf)
    assert repr(graph) == f"<Graph main of {len(graph)} nodes>"
    assert str(tenon.parse(str(model))) == str(model)


def test_a_walk_skips_what_is_erased_and_what_is_new():
    model, seen = chain("Neg", "Abs", "Relu"), []
    for node in model.main.walk():
        seen.append(node.op)
        if node.op == "Neg":
            node.next.replace_with(Builder.after(node).Exp(node.output()))
    assert (seen, ops_of(model)) == (["Neg", "Relu"], ["Neg", "Exp", "Relu"])


def test_sizes_are_equal_only_if_that_is_proved():
    n = Dim("n")
    assert (2 * n + 4) // 2 == n + 2 and n - n == 0 and n.is_at_most(n + 1)
    unknown = Type("f32[?,n]")
    assert unknown.shape != unknown.shape and not unknown.same_shape(unknown)
    assert Type("f32[n]").same_shape(Type("i64[n]"))
    assert Type.tensor(np.float16, ["a b", n * n, None, 3]) == 'f16["a b",n*n,?,3]'


def test_types_are_plain_values():
    encoded = Type('f32[2,3]<"NHWC">')
    assert encoded.with_element_type("int8").with_shape([6]) == 'i8[6]<"NHWC">'
    assert (encoded.rank, encoded.static_shape, Type("f32[n]").static_shape) == (2, (2, 3), None)
    assert Type("f32[2]").join("f32[3]") == "f32[?]" and Type("f32[2]").meet("f32[3]") is None
    assert (Type("list<f32[*]>").kind, Type("list<f32[*]>").parts) == ("list", ("f32[*]",))
    assert pickle.loads(pickle.dumps(Type("f32[2*n]"))).shape == (2 * Dim("n"),)
    carried = tenon.load(ENCODER).main.inputs[0].type
    assert tenon.Model().main.add_input("x", carried).type == "f32[batch,seq,4]"
    with pytest.raises(ValueError, match="is no type"):
        Type("f33[2]")


@pytest.mark.parametrize(
    "value",
    [True, 3, 0.5, "é\udcff", [1, 2], [0.5], ["a"], [1, "a"], {"a": {"b": None}}, Type("f32[n]"),
     tenon.Attribute("$alpha")],
    ids=ascii,
)  # fmt: skip
def test_an_attribute_comes_back_as_it_was(value):
    (node,) = chain("demo::Op").main
    node.attributes["a"] = node.output().annotations["b"] = value
    assert node.attributes == {"a": value} and type(node.output().annotations["b"]) is type(value)
    del node.attributes["a"]
    assert "a" not in node.attributes and node.attributes.get("a", 7) == 7


@pytest.mark.parametrize("element_type", list(ElementType)[1:], ids=str)
def test_an_array_becomes_a_constant_and_comes_back(element_type):
    if element_type >= ElementType.BFLOAT16:
        pytest.importorskip("ml_dtypes")
    is_text = element_type is ElementType.STRING
    array = np.array([["a", "", "é"]] if is_text else [[1, 1, 0], [1, 0, 1], [0, 1, 1]])
    array = array.astype(element_type.numpy).T
    value = Builder.at_end(tenon.Model().main).constant(array)
    assert (value.dtype, value.shape) == (element_type, array.shape)
    assert value.constant.dtype == array.dtype and not value.constant.flags.writeable
    assert repr(value.constant) == repr(array)


def test_a_constant_is_a_view_that_nothing_can_change():
    model = tenon.load(ENCODER)
    weight = model.main.find_value("weight_t")
    view = weight.constant_tensor
    assert np.shares_memory(view, weight.constant)
    assert np.shares_memory(view, Builder.at_end(model.main).constant(view).constant)
    with pytest.raises(ValueError, match="WRITEABLE"):
        view.flags.writeable = True
    mine = np.ones((4, 4), ">f4")
    weight.constant = mine
    mine[:] = 2
    assert (weight.constant == 1).all() and view[0, 1] == -1


@pytest.mark.parametrize(("opset", "inputs"), [(11, 1), (13, 2)])
def test_the_builder_follows_the_opset(opset, inputs):
    model = tenon.Model(opset)
    x = model.main.add_input("x", "f32[n]")
    node = Builder.at_end(model.main).Unsqueeze(x, axes=[0]).producer
    assert len(node.inputs) == inputs and node.output().type == "f32[1,n]"
    assert (node.get_ints("axes"), node.get_ints("split", [])) == ([0], [])


def test_a_number_gets_the_element_type_that_the_operator_asks_for():
    model = tenon.Model()
    op = Builder.at_end(model.main)
    half, count = model.main.add_input("h", "f16[4]"), model.main.add_input("c", "i32[4]")
    assert op.Sub(1, half).producer.input(0).type == "f16[]"
    assert op.Gather(half, [0]).producer.input(1).type == "i64[1]"
    for value, number in ((count, 0.5), (count, 2**40), (half, 1e9)):
        with pytest.raises(ValueError, match="has no value as"):
            op.Add(value, number)
    with pytest.raises(TypeError, match="unknown"):
        op.Add(model.main.add_input("u", None), 1)


def test_control_flow_by_lanes():
    model = graph_of(
        """%y, %z = Loop(%trips, _, %x, %x) body (%i: i64[], %c: bool[], %a, %b) {
          %next = Neg(%a)
          yield %c, %next, %x
        }""",
        "%x: f32[3], %trips: i64[]",
    )
    (loop,) = model.main
    assert loop.lanes[1] == tenon.Lane("carried", input=3, argument=3, result=2, output=1)
    loop.erase_lane(1)
    tenon.verify(model)
    assert len(loop.blocks[0].arguments) == 3

    model = tenon.load(ENCODER)
    (branch,) = model.main.walk("If")
    copy = Builder.after(branch).clone(branch, {model.main.inputs[1]: model.main.inputs[1]})
    branch.replace_with(copy.outputs)
    copy.replace_with(copy.splice_block(1))
    tenon.verify(model)
    assert model.main.outputs[0].producer.op == "Relu"


def test_functions_and_ports():
    model = chain("demo::Twice")
    function = model.add_function("demo::Twice")
    x = function.add_input("x", None)
    function.add_output("y", Builder.at_end(function).Add(x, x))
    assert model.main.nodes[0].callee is function is model.find_function("demo::Twice")
    model.main.set_output_port(0, model.main.output_ports[0]._replace(name="out"))
    model.run("inline-functions")
    again = tenon.load(model.to_bytes())
    assert (ops_of(again), again.main.output_ports[0].name) == (["Add"], "out")


def test_savepoints_undo_edits_and_runs():
    model = tenon.load(ENCODER)
    before = str(model)
    with model.savepoint() as trial:
        assert model.run().changed and trial.changed
        trial.rollback()
    with pytest.raises(ZeroDivisionError), model.savepoint():
        model.main.nodes[-1].erase()
        raise ZeroDivisionError
    assert str(model) == before


@pytest.mark.parametrize("finish", [tenon.verify, tenon.Model.run, tenon.Model.to_bytes])
def test_an_edit_outside_a_pass_is_blamed(finish):
    model = tenon.load(ENCODER)
    (branch,) = model.main.walk("If")
    result = branch.blocks[0].results[0]
    branch.blocks[0].erase_result(0)
    model.main.nodes[0].name = "harmless"
    with pytest.raises(tenon.ModelError, match="an edit outside a pass") as caught:
        finish(model)
    assert blamed_text(caught.value.diagnostic) == "branch.blocks[0].erase_result(0)"
    branch.blocks[0].append_result(result)
    finish(model)


def test_an_edit_is_not_blamed_for_what_was_wrong_before():
    model = graph_of("%y = Concat(%x, %x)")
    model.main.nodes[0].name = "renamed"
    with pytest.raises(tenon.ModelError, match="the model is invalid"):
        model.run()


def test_the_stubs_have_every_member_and_its_docstring():
    stub = ast.parse(Path(tenon.__file__).with_name("_native.pyi").read_text())
    classes = [c for c in stub.body if isinstance(c, ast.ClassDef) and c.name in tenon.__all__]
    assert len(classes) == 7
    for declared in classes:
        members = vars(getattr(tenon, declared.name))
        real = {n: m.__doc__.split("\n\n")[-1].split() for n, m in members.items() if n[0] != "_"}
        functions = [f for f in declared.body if isinstance(f, ast.FunctionDef)]
        assert real == {f.name: doc.split() for f in functions if (doc := ast.get_docstring(f))}

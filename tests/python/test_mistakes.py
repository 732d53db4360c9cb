"""Edits that leave no crash behind are blamed on their pass and line."""

import onnx
import pytest

from command import tenon
from mistakes import PLUGIN, line, model, run

SKIP = ["--on-failure", "skip"]


def assert_blamed(said, step, code, place=None):
    name = step.partition("{")[0]
    first = said[said.index("error: ") :].splitlines()[0]
    assert f"pass '{name}' (2 of 3)" in first
    assert first.endswith(f"[{code}]")
    assert f" at {line(place or name)}" in said


@pytest.mark.parametrize("name", ["make", "set-operator", "make-in-rule"])
@pytest.mark.parametrize(
    ("op", "advice"),
    [
        ("ReLU", "opset 17 has no operator 'ReLU'; did you mean 'Relu'?"),
        ("Sigmod", "did you mean 'Sigmoid'?"),
        pytest.param("Gelu", "it needs opset 20", marks=pytest.mark.needs_opset(20)),
        ("Upsample", "it was removed in opset 10"),
        ("Binarizer", "did you mean 'ai.onnx.ml::Binarizer'?"),
        ("ai.onnx.ml::Binariser", "did you mean 'Binarizer'?"),
        ("ai.onnx::Relu", "the default domain has the empty name"),
    ],
)
def test_an_operator_that_onnx_lacks(tmp_path, name, op, advice):
    said = run(model(tmp_path), f'{name}{{op="{op}"}}')
    assert_blamed(said, name, "unknown-operator")
    assert advice in said
    assert ("by the rule 'misspelt'" in said) == (name == "make-in-rule")


def test_unknown_operators_that_are_fine(tmp_path):
    run(model(tmp_path), 'make{op="vendor::Anything"}', status=0)
    assert "vendor" in [opset.domain for opset in onnx.load(tmp_path / "out.onnx").opset_import]
    run(model(tmp_path), "call-function", status=0)
    run(model(tmp_path, "%z = ReLU(%x)"), "clone-each", status=0)
    run(model(tmp_path, opset=99), "make", status=0)
    run(model(tmp_path, opset=6), "make{op=Relu}", status=0)


@pytest.mark.parametrize(
    ("node", "old", "new", "code"),
    [
        ("ReduceSum(%x) {axes = [1]}", 11, 13, "attribute"),
        ("HardSwish(%x)", 14, 13, "unknown-operator"),
        ("Softmax(%x) {axis = 0}", 11, 13, "opset"),
        ("Softmax(%x) {axis = 0}", 13, 11, "opset"),
        ("Softmax(%x) {axis = 0}", 11, 0, "opset"),
    ],
)
def test_old_nodes_that_a_new_opset_changes(tmp_path, node, old, new, code):
    said = run(model(tmp_path, f"%z = {node}", old), f"set-opset{{to={new}}}")
    assert_blamed(said, "set-opset", code)
    assert f"the node was made for opset {old}" in said


@pytest.mark.parametrize(
    ("node", "old", "new"),
    [
        ("Relu(%x)", 7, 17),
        ("Add(%x, %y)", 17, 13),
        ("ReduceSum(%x)", 11, 13),
        ("Softmax(%x)", 11, 13),
        ("Softmax(%x) {axis = 1}", 13, 11),
        ("Softmax(%x) {axis = 0}", 17, 99),
        ("Unheard(%x)", 13, 17),
    ],
)
def test_old_nodes_that_mean_the_same(tmp_path, node, old, new):
    run(model(tmp_path, f"%z = {node}", old), f"set-opset{{to={new}}}", status=0)
    assert onnx.load(tmp_path / "out.onnx").opset_import[0].version == new
    tenon("verify", tmp_path / "out.onnx")


def test_an_own_operator_that_was_defined_anew(tmp_path):
    path = model(tmp_path, "%z = acme::Versioned(%x)")
    path.write_text(path.read_text().replace("acme = 1", "acme = 2"))
    said = run(path, "set-opset{to=17}")
    assert "acme::Versioned would compute something else with opset 1" in said


UNWRITABLE = [
    ("hide-type", "Tanh's input 0 (input) is i64"),
    ("same-names", "two inputs are named 'x'"),
    ("no-ir-version", "there is no IR version 0"),
]


@pytest.mark.parametrize(("name", "why"), UNWRITABLE)
def test_a_graph_that_verifies_and_would_be_refused_as_a_file(tmp_path, name, why):
    path, bug = model(tmp_path), tmp_path / "bug.tir"
    said = run(path, name, "--reproducer", bug)
    assert_blamed(said, name, "unwritable")
    assert why in said
    assert why in tenon("opt", bug, *PLUGIN, status=3).stderr
    assert "skipped from here on" in run(path, name, *SKIP, status=0)
    assert "4 operators" in tenon("verify", tmp_path / "out.onnx").stdout


def test_an_operator_that_no_onnx_file_takes(tmp_path):
    said = run(model(tmp_path), 'set-operator{op="aten::squash"}')
    assert_blamed(said, "set-operator", "unwritable")


def test_a_walk_of_uses_visits_every_user_or_fails(tmp_path):
    path = model(tmp_path, "%a = Add(%x, %x) %b = Mul(%x, %x) %c = Neg(%x) %z = Sum(%a, %b, %c)")
    run(path, "redirect-all", status=0)
    assert not [node for node in onnx.load(tmp_path / "out.onnx").graph.node if "x" in node.input]
    assert_blamed(run(path, "redirect-others"), "redirect-others", "ir-error")


@pytest.mark.parametrize("name", ["read-erased", "erased-axes", "count-symbol", "clip-nothing"])
def test_an_accessor_names_its_caller(tmp_path, name):
    said = run(model(tmp_path), name)
    assert_blamed(said, name, "ir-error")
    assert f"thrown at {line(name)}\n" in said


def region(op):
    return f"%z = acme::{op}(%x) (%p) {{ %r = Relu(%y) %s = Neg(%r) %q = Add(%p, %s) yield %q }}"


@pytest.mark.parametrize("name", ["swap-relu", "drop-relu", "hoist-relu"])
def test_a_hook_that_reads_its_blocks(tmp_path, name):
    said = run(model(tmp_path, region("Picky")), name)
    assert f"pass '{name}' (2 of 3) left the graph invalid" in said
    assert "last edited at tests/plugin/own_operators.cc" in said
    assert "would have missed" not in run(tmp_path / "model.tir", name, "--verify", "full")


def test_a_hook_that_reads_its_blocks_without_saying_so(tmp_path):
    said = run(model(tmp_path, region("Nosy")), "swap-relu", "--verify", "full")
    assert_blamed(said, "swap-relu", "operator")
    assert "verifying only what changed would have missed this" in said
    assert "hooks_read_blocks" in said


TWICE = "acme::ScaleTwice(%x) {factor = 3.0}"
PLACES = {
    "graph": (f"%z = {TWICE}", ""),
    "own block": (
        "%z = acme::Fused(%y) body(%p) { %s = " + TWICE + " %q = Add(%s, %p) yield %q }",
        "",
    ),
    "branch": (
        "%c = Constant() {value = bool[]{true}}\n"
        f"%z = If(%c) then_branch() {{ %s = {TWICE} yield %s }} else_branch() {{ yield %y }}",
        "",
    ),
    "function": (
        "%z = acme::F(%x)",
        f'function acme::F opsets {{"" = 17, acme = 1}} (%x) {{ %s = {TWICE} return %s }}',
    ),
}


@pytest.mark.needs_runtime
@pytest.mark.parametrize("place", PLACES)
def test_the_check_runs_own_operators_by_their_definitions(tmp_path, place):
    body, functions = PLACES[place]
    path = model(tmp_path, body, functions=functions)
    assert_blamed(run(path, "merge-scales", "--check"), "merge-scales", "numeric-mismatch")
    assert "checked: 1 output agrees" in run(path, "merge-scales{right=true}", "--check", status=0)


@pytest.mark.needs_runtime
def test_a_wrong_edit_inside_an_own_operator(tmp_path):
    said = run(model(tmp_path, region("Fused")), "swap-relu", "--check")
    assert_blamed(said, "swap-relu", "numeric-mismatch")


@pytest.mark.needs_runtime
def test_a_definition_that_does_not_end(tmp_path):
    said = run(model(tmp_path, "%z = acme::Endless(%x)"), "dce", "--check", status=0)
    assert "the definition of acme::Endless does not end" in said


@pytest.mark.needs_runtime
def test_exploring_runs_own_operators(tmp_path):
    path = tmp_path / "cases.tir"
    graph = model(tmp_path, f"%z = {TWICE}").read_text().removeprefix("tir 1\n")
    path.write_text(f"passes: merge-scales\n=== twice\n{graph}")
    said = tenon("test", path, *PLUGIN, "--explore", "--variants", "3", status=1).stdout
    assert "differs" in said

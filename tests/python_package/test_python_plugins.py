"""Python's passes under the numeric check and in the command, and the examples."""

import runpy

import numpy as np
import onnx
import pytest
from ir_support import EXAMPLES, blamed_text, chain, ops_of
from support import BUILD, ENCODER, operators, parse, python, run

import tenon

FAULTY = EXAMPLES / "faulty_passes.py"
ERF_CASE = """passes: erf_to_tanh

=== erf
graph opsets {"" = 17} (%x: f32[2]) {
  %y = Erf(%x)
  return %y
}
"""


def command(*arguments, **options):
    done = python("-m", "tenon", *arguments, "--load-plugin", FAULTY, **options)
    return (done.stdout + done.stderr).decode()


def test_the_check_names_the_rule_and_its_line(tmp_path):
    model = tenon.load(ENCODER, plugins=FAULTY)
    before, page, replay = str(model), tmp_path / "report.html", tmp_path / "replay.tir"
    with pytest.raises(tenon.PassError, match="changed the results") as caught:
        model.run("dce,erf_to_tanh,cse", check=True, report=page, reproducer=replay)
    diagnostic = caught.value.diagnostic
    assert diagnostic.rule == "erf_to_tanh" and "op.Erf(x)" in blamed_text(diagnostic)
    assert str(model) == before and "erf_to_tanh" in page.read_text()
    assert "the rule 'erf_to_tanh'" in command("opt", replay, "-o", tmp_path / "o.onnx", status=3)
    with pytest.warns(tenon.TenonWarning, match="erf_to_tanh"):
        model.run("erf_to_tanh,cse", check=True, on_failure="skip")
    assert "Erf" in ops_of(model)


def test_the_check_names_the_edit_of_a_pass():
    def swap(graph):
        seen.append(graph)
        for node in graph.walk("Exp", "Neg"):
            if node.op == "Neg":
                node.name = "harmless"
            else:
                node.op = "Sin"

    model, seen = chain("Neg", "Exp", "Neg"), []
    with pytest.raises(tenon.PassError) as caught:
        model.run(swap, check=True)
    assert blamed_text(caught.value.diagnostic) == 'node.op = "Sin"'
    assert seen[0] is model.main
    with pytest.raises(tenon.IrError, match="only lent"):
        len(seen[-1])


def test_a_pass_observes_values_and_is_held_to_its_declared_loss():
    def rescale(module):
        (node,) = module.main
        module.observe([{"x": x}, {"x": 2 * x}], node.outputs, lambda v, a: seen.append(a.min()))
        scaled = tenon.Builder.after(node).Mul(node.output(), 1.01)
        node.output().replace_all_uses_except(scaled, scaled.producer)

    x, seen = np.ones((2, 3), np.float32), []
    chain("Neg").run(tenon.Pass(rescale, min_snr_db=30), check=True)
    assert seen[:2] == [-1, -2]
    with pytest.raises(tenon.PassError, match="rescale"):
        chain("Neg").run(tenon.Pass(rescale, min_snr_db=50), check=True)
    model = chain("Neg")
    with pytest.raises(ZeroDivisionError):
        model.observe({"x": x}, model.main.outputs, lambda value, array: 1 / 0)
    with pytest.raises(tenon.ModelError, match="invalid model cannot be run"):
        chain("Add").observe({"x": x}, [], print)


def test_optimize_takes_functions_and_their_handles_stay_valid():
    seen = []
    model = parse("g (float[2] x) => (float[2] y) { y = Neg(x) }")
    assert operators(tenon.optimize(model, passes=[seen.extend, "default"])) == ["Neg"]
    assert seen[0].op == "Neg"


def test_the_command_blames_lists_and_reduces(tmp_path):
    out = tmp_path / "out.onnx"
    said = command("opt", ENCODER, "-o", out, "--passes", "dce,extra_unsqueeze", status=3)
    assert "pass 'extra_unsqueeze' (2 of 2)" in said and f"last edited at {FAULTY}:" in said
    assert "Faulty: drops a block's last result" in command("passes")
    command("reduce", ENCODER, "-o", out, "--passes", "erf_to_tanh", "--check")
    assert operators(onnx.load(out)) == ["Erf"]


def test_the_command_tests_and_explores(tmp_path):
    cases = tmp_path / "cases.tir"
    cases.write_text(ERF_CASE)
    command("test", "--update", cases)
    assert "Tanh" in cases.read_text() and "1 case passed" in command("test", cases)
    assert "erf_to_tanh" in command("test", "--explore", "--variants", 2, cases, status=1)


def test_a_plugin_that_does_not_load(tmp_path):
    plugin = tmp_path / "plugin.py"
    plugin.write_text("import tenon\n1 / 0\n")
    assert f"{plugin}:2: ZeroDivisionError" in command("passes", "--load-plugin", plugin, status=2)
    compiled = (
        f"import os; os.execv({str(BUILD / 'bin/tenon')!r}, 't passes --load-plugin a.py'.split())"
    )
    assert b"python -m tenon" in python("-c", compiled, status=2).stderr


def test_the_first_example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    chain("Neg", "Neg", "Relu").save("model.onnx")
    runpy.run_path(EXAMPLES / "rewrite_model.py")
    assert operators(onnx.load("small.onnx")) == ["Relu"]
    chain("Neg", "demo::Op").save("marked.tir")
    marked = (tmp_path / "marked.tir").read_text().replace("demo::Op", "profiler::Marker")
    tenon.parse(marked.replace("demo", "profiler")).save("model.onnx")
    with pytest.warns(tenon.TenonWarning, match="not checked"):
        runpy.run_path(EXAMPLES / "rewrite_model.py")
    assert operators(onnx.load("small.onnx")) == ["Neg"]


def test_the_front_end_builds_a_model_from_nothing():
    compile_expression = runpy.run_path(EXAMPLES / "front_end.py")["compile_expression"]
    model = compile_expression("relu(x @ w + 1) if gate else -x").to_proto()
    onnx.checker.check_model(model, full_check=True)
    x, w = np.float32([[1, -2, 0, 0]]), np.arange(16).reshape(4, 4)
    for gate, expected in ((True, np.maximum(x @ w + 1, 0)), (False, -x)):
        np.testing.assert_array_equal(run(model, {"x": x, "gate": np.array(gate)})["y"], expected)


def test_the_examples_own_tests():
    python("-m", "pytest", "-q", "-p", "no:cacheprovider", EXAMPLES)

"""The passes and the rule of examples/custom_pass work."""

import pytest

from command import BUILD, ROOT, tenon

PLUGIN = ("--load-plugin", BUILD / "examples" / "custom_pass.so")


@pytest.fixture
def marked(tmp_path):
    path = tmp_path / "marked.onnxtxt"
    path.write_text(
        """<ir_version: 8, opset_import: ["": 17, "profiler": 1]>
        g (float[2] x) => (float[2] y) { s = Sigmoid(x)  m = profiler.Marker(s)  y = Abs(m) }"""
    )
    return path


def test_the_pass_makes_way_for_the_rule(marked, tmp_path):
    out = tmp_path / "out.onnxtxt"
    tenon("opt", marked, "-o", out, *PLUGIN)
    assert "Abs" in out.read_text()
    tenon("opt", marked, "-o", out, *PLUGIN, "--passes", "strip-markers,default")
    assert "Abs" not in out.read_text()
    assert "Marker" not in out.read_text()


def test_the_option_and_the_precondition(marked, tmp_path):
    run = ("opt", marked, "-o", tmp_path / "out.onnx", *PLUGIN, "--passes")
    assert "[no-markers]" in tenon(*run, "budget", status=3).stderr
    assert "[too-large]" in tenon(*run, "strip-markers,budget{nodes=1}").stderr
    assert "[too-large]" not in tenon(*run, "strip-markers,budget").stderr


def test_explain_says_why_a_rule_did_not_fire(marked, tmp_path):
    run = ("opt", marked, "-o", tmp_path / "out.onnx", *PLUGIN, "--explain")
    said = tenon(*run, "abs-of-sigmoid").stderr
    assert "expects Sigmoid(...), but %m is the output of profiler::Marker" in said
    assert "its root, MatMul, never occurs" in tenon(*run, "merge-qkv").stderr
    assert "did you mean 'merge-qkv'?" in tenon(*run, "merge-kqv", status=2).stderr


def test_explain_leaves_the_cases_passing():
    run = ("test", *PLUGIN, ROOT / "examples" / "custom_pass" / "tests", "--explain", "merge-qkv")
    said = tenon(*run).stdout
    assert "expects Const(wv), but %wv is an input" in said
    assert "would see the rounding" in said
    assert ", 0 failed" in said
    assert "does not go with --explore" in tenon(*run, "--explore", status=2).stderr

"""The passes and the rule of examples/custom_pass work."""

import pytest

from command import BUILD, tenon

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

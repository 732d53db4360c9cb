"""Tests of my_passes.py. Run them with `pytest`."""

import pytest

import my_passes
import tenon

SCALED = """
graph opsets {"" = 17, demo = 1} (%x: f32[n,3]) {
  %y = demo::Scale(%x) {by = 0.5}
  return %y
}"""


def test_a_scale_becomes_a_mul() -> None:
    model = tenon.parse(SCALED, plugins=my_passes)
    result = model.run(my_passes.expand_scales)
    (mul,) = model.main.walk("Mul")
    assert mul.input(1).constant == 0.5
    assert result.statistics[0].counters == {"scales": 1}


def test_a_large_factor_gets_a_warning() -> None:
    model = tenon.parse(SCALED, plugins=my_passes)
    with pytest.warns(tenon.TenonWarning, match="may overflow"):
        model.run(my_passes.expand_scales.with_options(limit=0.1))


def test_joined_transposes_give_the_same_results() -> None:
    model = tenon.Model()
    op = tenon.Builder.at_end(model.main)
    x = model.main.add_input("x", "f32[2,3,4]")
    model.main.add_output("y", op.Transpose(op.Transpose(x, perm=[1, 0, 2]), perm=[0, 2, 1]))
    model.run(my_passes.join_transposes, check=True)
    assert [node.attributes["perm"] for node in model.main] == [[1, 2, 0]]

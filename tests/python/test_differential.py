"""Generated graphs give the same results before and after, and the referee sees if they do not."""

import numpy as np
import onnx
import pytest

import differential
from builder import Builder
from command import TENON
from referee import Referee, make_model


def test_default_pipeline_keeps_results():
    report = differential.run(TENON, range(500))
    assert report.mismatches == {}
    assert report.compared >= 490
    assert report.ill_conditioned <= 10
    # Rare patterns need the long run.
    assert len(report.idle_rules) <= len(report.rules) // 8, report.idle_rules


def test_peephole_alone_keeps_results():
    report = differential.run(TENON, range(500, 600), passes="peephole")
    assert report.mismatches == {}
    assert report.rewrites["reshape-chain"] > 0


def small_graph(*steps):
    """A model that applies (operator, constant or None) steps to one long vector."""
    g = Builder(0, 17)
    x = g.input("float32", [500])
    for op_type, number in steps:
        x = g.op(op_type, x, None if number is None else g.constant(number, "float32"))
    g.outputs = [x]
    outputs = [onnx.helper.make_tensor_value_info(x.name, onnx.TensorProto.FLOAT, [None])]
    inputs = [onnx.helper.make_tensor_value_info(g.inputs[0].name, onnx.TensorProto.FLOAT, [500])]
    return make_model(onnx.helper.make_graph(g.nodes, "g", inputs, outputs, g.initializers), 17), g


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ([("Mul", 2)], [("Mul", 2.001)]),
        ([("Add", 0), ("Reciprocal", None)], [("Reciprocal", None)]),
        ([("Mul", 0), ("Abs", None)], [("Pow", 0), ("Sub", 1)]),
    ],
    ids=["small error", "sign of zero", "NaN and infinity"],
)
def test_referee_rejects(before, after):
    assert Referee(*small_graph(*before)).judge(small_graph(*after)[0]).problem


def test_referee_excuses_what_rounding_explains():
    referee = Referee(*small_graph(("Add", 1e4), ("Sub", 1e4)))
    verdict = referee.judge(small_graph(("Mul", np.float32(1)))[0])
    assert not verdict.problem
    assert verdict.ill_conditioned

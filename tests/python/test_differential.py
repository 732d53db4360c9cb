"""Generated graphs give the same results before and after, and the referee sees if they do not."""

import numpy as np
import onnx
import pytest

import differential
from builder import Builder
from command import TENON
from parts import make_model
from referee import Referee
from steps import end_in_steps


def test_default_pipeline_keeps_results():
    report = differential.run(TENON, range(500))
    assert report.mismatches == {}
    assert report.compared >= 490
    assert len(report.ill_conditioned) <= 10
    assert len(report.runtime_alone) <= 15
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


def test_referee_holds_an_exact_result_to_its_last_bit():
    referee = Referee(*small_graph(("Div", 7), ("Div", 3)))
    merged = small_graph(("Div", 21))[0]
    assert not referee.judge(merged).problem
    assert referee.judge(merged, exact=True).problem


def test_referee_excuses_nothing_behind_a_step():
    def ending_in_steps(*steps):
        _, g = small_graph(*steps)
        # Each graph then draws the same step, with the same names.
        g.random.seed(1)
        g._count = 100
        end_in_steps(g)
        return make_model(g.finish(), 17), g

    referee = Referee(*ending_in_steps(("Div", 7), ("Div", 3)))
    assert not referee.judge(referee.model).problem
    assert "became" in referee.judge(ending_in_steps(("Div", 21))[0]).problem


def test_referee_runs_the_runtimes_optimizer():
    def normalization(last):
        text = f"""<ir_version: 8, opset_import: ["": 17]>
            g (float[3,2] g0_1) => (float[3,2] y)
            <float four = {{4}}, float small = {{0.00001}}, float[2] w = {{0.5, 3}}> {{
            p = Pow(g0_1, four)  m = ReduceMean<axes=[-1]>(p)  a = Add(m, small)  s = Sqrt(a)
            {last}  y = Mul(w, n) }}"""
        return onnx.parser.parse_model(text)

    g = Builder(0, 17)
    g.input("float32", [3, 2])
    referee = Referee(normalization("r = Reciprocal(s)  n = Mul(g0_1, r)"), g)
    assert "the runtime's optimizer" in referee.judge(normalization("n = Div(g0_1, s)")).problem

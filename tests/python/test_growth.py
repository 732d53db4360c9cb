"""The models of the growth benchmark: their results stay, and their work is counted, not timed."""

import re

import numpy as np
import onnx
import pytest
from growing_models import CASES

import judge
import limits
from command import BUILD, tenon

# Past the width at which rules change their way, and the size at which a fold is deferred.
SIZE = 150


def write(name, size, path):
    onnx.save(CASES[name].model(size), path)
    return path


def results(path):
    run = judge.Runner(path)
    rng = np.random.default_rng(0)
    scalars = {"tensor(bool)": np.array(True), "tensor(int64)": np.array(2)}
    feed = {
        each.name: scalars.get(each.type, rng.random(each.shape, np.float32))
        for each in run.plain.get_inputs()
    }
    return run(feed)[0]


@pytest.mark.parametrize("name", CASES)
def test_the_rule_fires_and_the_result_stays(name, tmp_path):
    source = write(name, SIZE, tmp_path / "in.onnx")
    run = tenon("opt", source, "-o", tmp_path / "out.onnx", "--stats", "--verify", "full")
    assert not run.stderr
    if rule := CASES[name].rule:
        assert re.search(rf"(?m)^{rule} +[1-9]", run.stdout)
    expected = results(source)
    # Each step of a chain may round otherwise.
    rtol = SIZE * np.finfo(np.float32).eps
    atol = rtol * np.abs(expected).max()
    np.testing.assert_allclose(results(tmp_path / "out.onnx"), expected, rtol, atol)


@pytest.mark.parametrize(
    ("name", "operator", "left"),
    [
        ("pieces split again", "Split", 1),
        ("one piece split off at a time", "Split", 1),
        ("pieces split behind identities", "Split", 1),
        ("pieces of a layer scaled", "Mul", 0),
        ("one piece joined at a time", "Concat", 1),
        ("sequence appended to", "SequenceInsert", 0),
    ],
)
def test_a_wide_node_is_not_built_for_each_piece(name, operator, left, tmp_path):
    source = write(name, 2000, tmp_path / "in.onnx")
    run = tenon("opt", source, "-o", tmp_path / "out.onnx", "--stats", "--passes", "simplify")
    rewrites = re.search(rf"(?m)^{CASES[name].rule} +([\d,]+)", run.stdout)[1]
    assert int(rewrites.replace(",", "")) < 500
    nodes = onnx.load(tmp_path / "out.onnx").graph.node
    assert sum(node.op_type == operator for node in nodes) == left


@pytest.mark.parametrize(
    ("name", "flags"),
    [("pieces of an input scaled", []), ("pieces of a layer scaled", ["--exact"])],
)
def test_factors_stay_with_their_pieces_unless_weights_take_them(name, flags, tmp_path):
    tenon("opt", write(name, SIZE, tmp_path / "in.onnx"), "-o", tmp_path / "out.onnx", *flags)
    nodes = onnx.load(tmp_path / "out.onnx").graph.node
    assert sum(node.op_type in ("Mul", "Div") for node in nodes) == SIZE - 1


@pytest.mark.parametrize("name", [name for name in CASES if name.startswith("table")])
def test_a_table_is_not_copied_for_each_row(name, tmp_path):
    source = write(name, 600, tmp_path / "in.onnx")
    tenon("opt", source, "-o", tmp_path / "out.onnx", "--fold-work", 10 * 600 * 1024)
    assert len(onnx.load(tmp_path / "out.onnx").graph.node) == 1
    np.testing.assert_array_equal(results(tmp_path / "out.onnx"), results(source))


@pytest.mark.skipif(BUILD.name == "asan", reason="the sanitizer takes memory")
@pytest.mark.parametrize(
    "name", ["pieces split again", "table scattered into", "weight scaled and shifted"]
)
def test_what_was_made_on_the_way_does_not_stay(name, tmp_path):
    source = write(name, CASES[name].size, tmp_path / "in.onnx")
    assert limits.peak_memory("opt", source, "-o", tmp_path / "out.onnx") < 100 * 10**6

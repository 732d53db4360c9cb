"""--check holds a pass to the loss that it declares, and the others to the tolerance."""

import numpy as np
import pytest

from command import tenon
from mistakes import PLUGIN, line, model, run

pytestmark = pytest.mark.needs_runtime
# 1% is within this bound, and past the tolerance.
LOSSY = "amplify{db=35}"


@pytest.fixture
def path(tmp_path):
    return model(tmp_path)


@pytest.mark.parametrize(
    "steps", [LOSSY, "offset", "halves", f"{LOSSY},{LOSSY}", f"halves,{LOSSY}"]
)
def test_a_loss_within_its_bound(path, steps):
    said = run(path, steps, "--check", status=0)
    assert said.startswith("note: checked: up to the next loss, 1 output agrees")
    assert said.count("within the loss that pass") == len(steps.split(","))


@pytest.mark.parametrize(
    ("step", "why"),
    [
        ("amplify{db=45}", "the signal-to-noise ratio is 40.0 dB, and must be at least 45 dB"),
        ("offset{by=-1.1}", "and may be at most 0.001"),
        ("amplify{db=1,gain=1e39}", "became inf"),
    ],
)
def test_a_loss_past_its_bound(path, step, why):
    bug = path.with_name("bug.tir")
    said = run(path, step, "--check", "--reproducer", bug)
    assert f"pass '{step.partition('{')[0]}' (2 of 3) lost more accuracy than it declares" in said
    assert why in said
    assert why in tenon("opt", bug, *PLUGIN, status=3).stderr
    assert "skipped from here on" in run(path, step, "--check", "--on-failure", "skip", status=0)


@pytest.mark.parametrize(
    ("steps", "culprit"),
    [
        (f"amplify,{LOSSY}", "(2 of 4) changed the results"),
        (f"{LOSSY},amplify", "(3 of 4) changed the results"),
        (f"{LOSSY},amplify,{LOSSY}", "(3 of 5) changed the results"),
        ("amplify{db=10},amplify{db=45}", "(3 of 4) lost more accuracy"),
    ],
)
def test_a_loss_covers_for_no_other_pass(path, steps, culprit):
    said = run(path, steps, "--check")
    assert f"pass 'amplify' {culprit}" in said
    assert ("changed" in culprit) == ("edit " in said)
    assert "changed" not in culprit or line("move-output") in said


def test_given_inputs_follow_a_change_of_type(path, tmp_path):
    inputs = tmp_path / "small.npz"
    np.savez(inputs, x=np.ones((2, 8), np.float32), y=np.ones((2, 8), np.float32))
    assert "after that, 1 output agrees in 1 run" in run(
        path, "halves", "--check", "--inputs", inputs, status=0
    )


def test_a_file_is_checked_when_a_loss_comes_first(path):
    source, out = path.with_suffix(".onnx"), path.with_name("out.onnx")
    tenon("opt", path, "-o", source, "--passes", "none")
    said = tenon("opt", source, "-o", out, *PLUGIN, "--passes", "halves", "--check").stderr
    assert "checked: within the loss that pass 'halves' (1 of 1) declares" in said


def test_reduce_does_not_take_the_loss_for_the_fault(path):
    small = path.with_name("small.tir")
    passes = f"{LOSSY},set-operator{{op=Sin}}"
    tenon("reduce", path, "-o", small, *PLUGIN, "--passes", passes, "--check")
    assert "Tanh" in small.read_text()


@pytest.mark.parametrize(("step", "status"), [(LOSSY, 0), ("amplify{gain=2,db=35}", 1)])
def test_exploring_holds_a_pass_to_its_bound(path, step, status):
    graph = path.read_text().removeprefix("tir 1\n")
    path.write_text(f"passes: {step}\n=== squash\n{graph}")
    said = tenon("test", path, *PLUGIN, "--explore", "--variants", "20", status=status).stdout
    assert ("signal-to-noise" in said) == (status == 1)

"""A pass that crashes or never ends is named, and can be replayed and reduced."""

import signal
import subprocess

import pytest

from command import BUILD, TENON, tenon
from mistakes import PLUGIN, line, model, run

CAUSES = {
    "null-producer": "followed a null pointer",
    "crash-on-thread": "followed a null pointer",
    "abort": "SIGABRT",
    "terminate": "SIGABRT",
    "recurse": "overflowed the stack",
    "divide": "SIGFPE",
    "trap": "SIGILL",
    "bus-error": "SIGBUS",
    "overrun": "SIGSEGV",
}
TIMEOUT = ["--pass-timeout", "0.2"]


@pytest.fixture
def path(tmp_path):
    return model(tmp_path)


@pytest.fixture
def bug(tmp_path):
    return tmp_path / "bug.tir"


def replay(bug):
    return tenon("opt", bug, *PLUGIN, status=3).stderr


def reduce(path, *flags):
    small = path.with_name("small.tir")
    said = tenon("reduce", path, "-o", small, *PLUGIN, *flags)
    return small, said.stderr + said.stdout


@pytest.mark.parametrize("name", CAUSES)
def test_a_crash_is_named_and_replayed(path, bug, name):
    said = run(path, name, "--reproducer", bug)
    assert f"error: pass '{name}' (2 of 3) crashed [crash]" in said
    assert CAUSES[name] in said
    assert f"last edit was at {line('last-edit')}\n" in said
    assert "replays this" in said
    assert "Neg" not in bug.read_text()
    assert "seen" not in bug.read_text()
    assert f"pass '{name}' (1 of 1) crashed" in replay(bug)


@pytest.mark.parametrize(
    ("name", "rule"), [("crash-in-rule", "careless-rewrite"), ("crash-in-guard", "careless-guard")]
)
def test_a_crash_names_the_rule(path, name, rule):
    said = run(path, name)
    assert f"pass '{name}' (2 of 3) crashed" in said
    assert f"in the rule '{rule}' of {line(rule)}\n" in said


def test_a_hook_crashes_on_what_a_pass_made(path, bug):
    said = run(path, "upset-hook", "--reproducer", bug)
    assert "verifying the result of pass 'upset-hook' (2 of 3) crashed" in said
    assert "on a node of 'acme::Fragile'" in said
    assert line("upset-hook") in said
    assert "crashed" in replay(bug)
    at_end = run(path, "upset-hook", "--verify", "end", "--reproducer", bug)
    assert "verifying the model crashed" in at_end
    assert "no pass was running" in at_end
    assert "no reproducer was written" in at_end


def test_a_crash_outside_the_passes_blames_none(tmp_path):
    said = run(model(tmp_path, "%z = acme::Brittle(%x)"), "dce", status=-signal.SIGABRT)
    assert "crashed outside any pass" in said
    assert "pass '" not in said


def test_a_model_from_a_pipe_gets_its_reproducer(path, bug):
    flags = ["-o", path.with_name("out.onnx"), "--passes", "dce,abort", "--reproducer", bug]
    tenon("opt", "-", *PLUGIN, *flags, input=path.read_text(), status=3)
    assert "pass 'abort' (1 of 1) crashed" in replay(bug)


def test_a_command_of_ones_own_names_a_crash(path):
    command = [BUILD / "examples" / "my_opt", "opt", path, "-o", "-", *PLUGIN]
    done = subprocess.run([*command, "--passes", "dce,recurse,cse"], capture_output=True, text=True)
    assert done.returncode == 3
    assert "pass 'recurse' (2 of 3) crashed" in done.stderr


def test_no_crash_leaves_no_reproducer(path, bug):
    assert run(path, "dce", "--reproducer", bug, "--pass-timeout", "100", status=0) == ""
    assert not bug.exists()


@pytest.mark.parametrize("name", ["spin", "walk-forever"])
def test_a_pass_that_never_ends(path, bug, name):
    said = run(path, name, *TIMEOUT, "--reproducer", bug)
    assert f"error: pass '{name}' (2 of 3) did not end within 0.2 s [timeout]" in said
    assert line("last-edit") in said
    assert f"pass '{name}' (1 of 1) did not end" in replay(bug)


def test_a_pass_that_can_be_stopped_can_be_skipped(path):
    said = run(path, "walk-forever", *TIMEOUT, "--on-failure", "skip", status=0)
    assert "the pass 'walk-forever' is undone, and skipped" in said


def test_a_timeout_is_above_zero(path):
    assert "above 0" in run(path, "dce", "--pass-timeout", "0", status=2)
    assert "above 0" in tenon("test", path, "--pass-timeout", "-1", status=2).stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_names_the_pass(path, number):
    with subprocess.Popen(
        [TENON, "opt", path, "-o", path.with_name("out.onnx"), *PLUGIN, "--passes", "dce,spin,cse"],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        assert process.stderr.readline() == "spinning\n"
        process.send_signal(number)
        assert "pass 'spin' (2 of 3) was interrupted" in process.communicate(timeout=60)[1]
    assert process.returncode == -number
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("name", ["null-producer", "recurse", "spin", "walk-forever"])
def test_reduce_takes_crashes_and_hangs(path, name):
    small, said = reduce(path, "--passes", f"dce,{name},cse", *TIMEOUT)
    assert f"keeping this failure: pass '{name}' (2 of 3)" in said
    assert "has 1 operator" in said
    assert "Tanh" in small.read_text()


def test_reduce_keeps_the_same_crash(path):
    small, said = reduce(path, "--passes", "two-aborts")
    assert "has 2 operators" in said
    assert "Sigmoid" in small.read_text()


@pytest.mark.parametrize(("name", "verb"), [("abort", "crashed"), ("spin", "did not end")])
def test_a_pass_test_names_the_pass_and_the_case(path, name, verb):
    graph = path.read_text().removeprefix("tir 1\n")
    path.write_text(f"passes: dce,{name},cse\n=== squash\n{graph}---\nunchanged\n")
    said = tenon("test", path, *PLUGIN, *TIMEOUT, status=3).stderr
    assert f"pass '{name}' (2 of 3) {verb}" in said
    assert f"in the case 'squash' of {path}:2" in said

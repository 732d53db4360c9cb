"""What `--check` runs a model on, and how it ends when ONNX Runtime crashes or hangs."""

import contextlib
import subprocess
import time
from pathlib import Path

import onnx
import pytest

from command import TENON, tenon
from runtime_faults import CRASHES, FUSED_BADLY, HANGS

pytestmark = pytest.mark.needs_runtime


def save(path, graph):
    onnx.save(onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> {graph}'), path)
    return path


def check(folder, graph, *flags, status=0):
    source = save(folder / "in.onnx", graph)
    return tenon("opt", source, "-o", folder / "out.onnx", "--check", *flags, status=status).stderr


def test_a_crash_ends_as_not_checked(tmp_path):
    log = check(tmp_path, CRASHES)
    assert "[not-checked]" in log and "ONNX Runtime crashed (Floating point exception)" in log
    assert (tmp_path / "out.onnx").exists()
    assert "crashed" in tenon("diff", tmp_path / "in.onnx", tmp_path / "in.onnx").stdout


def test_a_hang_ends_as_not_checked(tmp_path):
    log = check(tmp_path, HANGS, "--check-timeout", 1)
    assert "[not-checked]" in log and "seems to hang, and was stopped after 1 s" in log
    assert (tmp_path / "out.onnx").exists()
    assert "must be above 0" in check(tmp_path, HANGS, "--check-timeout", 0, status=2)


def test_a_result_that_crashes_is_a_difference(tmp_path):
    sound = save(tmp_path / "sound.onnx", CRASHES.replace("Div", "Mul"))
    run = tenon("diff", sound, save(tmp_path / "crashes.onnx", CRASHES), status=1)
    assert "the model no longer runs: ONNX Runtime crashed" in run.stdout


def living_processes():
    """The parent of each."""
    parents = {}
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            state, parent = (folder / "stat").read_text().rpartition(")")[2].split()[:2]
            if state != "Z":
                parents[int(folder.name)] = int(parent)
    return parents


def wait_for(condition):
    for _ in range(3000):
        if result := condition():
            return result
        time.sleep(0.02)
    pytest.fail("it never happened")


def test_a_killed_command_leaves_no_process(tmp_path):
    source = save(tmp_path / "in.onnx", HANGS)
    with subprocess.Popen([TENON, "opt", source, "-o", tmp_path / "o.onnx", "--check"]) as command:
        workers = wait_for(lambda: {p for p, up in living_processes().items() if up == command.pid})
        command.kill()
    wait_for(lambda: workers.isdisjoint(living_processes()))


def test_a_pinned_axis_is_a_warning(tmp_path):
    graph = """g (float[n,4] x) => (float[7,2,2] y) <int64[3] to = {7,2,2}> {
        [traced] y = Reshape(x, to) }"""
    log = check(tmp_path, graph)
    assert "[pinned-size]" in log and "pinned by Reshape 'traced'" in log and "checked: " in log


def differ(folder, inputs, first, second, *flags):
    paths = [
        save(folder / f"{index}.onnx", f"g ({inputs}) => (int64[1] y) {{ {body} }}")
        for index, body in enumerate([first, second])
    ]
    run = tenon("diff", *paths, "--results-only", *flags, status=None)
    assert "not checked" not in run.stdout
    return run.returncode == 1


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("y = Shape(a)", "y = Shape(b)"),
        ("m = Shape(a) n = Shape(b) y = Min(m, n)", "y = Shape(a)"),
        ("m = Shape(a) n = Shape(b) y = Min(m, n)", "y = Shape(b)"),
        ("s = Add(a, b) y = Shape(s)", "y = Shape(a)"),
        ("s = Add(a, b) y = Shape(s)", "y = Shape(b)"),
    ],
)
def test_axes_of_one_name_get_different_sizes(first, second, tmp_path):
    arguments = (tmp_path, "float[n] a, float[n] b", first, second)
    assert differ(*arguments)
    assert not differ(*arguments, "--assume", "axis-names")


def test_a_promise_is_kept(tmp_path):
    graph = "g (float[n] a, float[n] b) => (int64[1] y) { m = Shape(a) k = Shape(b) y = Sub(m, k) }"
    assert "agrees in 7 runs" in check(tmp_path, graph)
    for promise in (["--assume=axis-names"], ["--input-shape=a=k", "--input-shape=b=k"]):
        assert "agrees in 3 runs" in check(tmp_path, graph, *promise)
        assert not onnx.load(tmp_path / "out.onnx").graph.node[1:]


def test_the_runtimes_optimizer_counts_unless_the_original_shows_it_too(tmp_path):
    fused = save(tmp_path / "fused.onnx", FUSED_BADLY)
    apart = save(
        tmp_path / "apart.onnx",
        FUSED_BADLY.replace("Div(centred,", "Div(same,").replace(
            "unit =", "minus = Neg(centred) same = Neg(minus) unit ="
        ),
    )
    found = tenon("diff", apart, fused, "--results-only", status=1).stdout
    assert "with the runtime's optimizer on, output 'y'" in found
    assert "on the original too" in tenon("diff", fused, fused).stdout


def test_one_run_has_negative_floats_unless_they_give_nan(tmp_path):
    def model(name):
        return save(
            tmp_path / f"{name}.onnx", f"g (float[9] x) => (float[9] y) {{ y = {name}(x) }}"
        )

    found = tenon("diff", model("Abs"), model("Identity"), "--results-only", status=1).stdout
    assert "output 'y'" in found
    assert "agrees in 2 runs" in tenon("diff", model("Sqrt"), model("Sqrt")).stdout

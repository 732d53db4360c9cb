"""What a host gets: plugins of the right version only, and the command with its own passes."""

import subprocess
from pathlib import Path

import pytest

from command import BUILD, ROOT, tenon

EXAMPLES = BUILD / "examples"


def run(program: Path, *arguments: object) -> subprocess.CompletedProcess[str]:
    return subprocess.run([program, *map(str, arguments)], capture_output=True, text=True)


@pytest.mark.parametrize(("digit", "status"), [(0, 2), (2, 2), (4, 0)])
def test_only_the_patch_version_of_a_plugin_may_differ(
    tmp_path: Path, digit: int, status: int
) -> None:
    version = tenon("--version").stdout.split()[1]
    other = version[:digit] + "9" + version[digit + 1 :]
    ours, theirs = (f"Tenon plugin for version {number}".encode() for number in (version, other))
    original = (EXAMPLES / "custom_pass.so").read_bytes()
    assert ours in original
    plugin = tmp_path / "other.so"
    plugin.write_bytes(original.replace(ours, theirs))
    errors = tenon("passes", "--load-plugin", plugin, status=status).stderr
    refusal = f"it was built for Tenon {other}, and this is Tenon {version}; build it again"
    assert (refusal in errors) == (status != 0)


def test_a_host_replays_a_reproducer_with_its_own_passes(tmp_path: Path) -> None:
    marked, saved = tmp_path / "marked.onnxtxt", tmp_path / "failure.tir"
    marked.write_text(
        """<ir_version: 8, opset_import: ["": 17, "profiler": 1]>
        g (float[2] x) => (float[2] y) { m = profiler.Marker(x)  y = Abs(m) }"""
    )
    flags = ("-o", tmp_path / "out.onnx", "--passes", "budget", "--reproducer", saved)
    first = run(EXAMPLES / "my_opt", "opt", marked, *flags)
    assert first.returncode == 3
    assert f"`my_opt opt {saved}` replays this" in first.stderr
    again = run(EXAMPLES / "my_opt", "opt", saved)
    assert again.returncode == 3
    assert "[no-markers]" in again.stderr
    assert "budget" in tenon("opt", saved, status=2).stderr


def test_a_model_in_memory_becomes_what_the_command_makes_of_it(tmp_path: Path) -> None:
    model, ours, theirs = (tmp_path / f"{name}.onnx" for name in ("model", "ours", "theirs"))
    tenon("opt", ROOT / "examples/models/encoder.onnxtxt", "-o", model, "--passes", "none")
    tenon("opt", model, "-o", theirs)
    assert run(EXAMPLES / "optimize_proto", model, ours).returncode == 0
    assert tenon("print", ours).stdout == tenon("print", theirs).stdout
    assert tenon("print", ours).stdout != tenon("print", model).stdout


@pytest.mark.parametrize("suffix", [".onnx", ".onnxtxt", ".tir"])
def test_a_host_gets_what_the_command_does_from_any_format(tmp_path: Path, suffix: str) -> None:
    pytest.importorskip("onnxruntime")
    model, ours, theirs = (tmp_path / name for name in (f"in{suffix}", "ours.onnx", "theirs.onnx"))
    tenon("opt", ROOT / "examples/models/encoder.onnxtxt", "-o", model, "--passes", "none")
    tenon("opt", model, "-o", theirs, "--input-shape", "x=1,3,4", "--opset", 18)
    assert run(EXAMPLES / "deploy", model, ours).returncode == 0
    assert ours.read_bytes() == theirs.read_bytes()
    assert "missing" in run(EXAMPLES / "deploy", tmp_path / "missing", ours).stderr

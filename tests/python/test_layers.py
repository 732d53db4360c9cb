"""The lint's check that includes run one way."""

import shutil
import subprocess
import sys

import pytest

import layers
from command import ROOT

ABOVE = "which is in a layer above it"
PRIVATE = "which is private"


def plant(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return list(layers.faults([root / name for name in files], root))


def including(root, file, header):
    path = f"include/{header}" if header.startswith("tenon/") else header
    return plant(root, {file: f'#include <vector>\n#include "{header}"\n', path: ""})


def test_the_project_keeps_to_its_layers():
    folders = ("include", "lib", "passes", "tools", "python", "examples")
    files = [f for name in folders for f in (ROOT / name).rglob("*") if f.suffix in (".h", ".cc")]
    assert files
    assert list(layers.faults(files, ROOT)) == []


@pytest.mark.parametrize(
    ("file", "header", "reason"),
    [
        ("lib/core/support/a.cc", "tenon/ir/b.h", ABOVE),
        ("lib/core/ir/a.cc", "lib/core/pass/b.h", ABOVE),
        ("lib/core/rewrite/a.cc", "tenon/core.h", ABOVE),
        ("include/tenon/pass/a.h", "tenon/rewrite/b.h", ABOVE),
        ("lib/onnx/a.cc", "passes/onnx/b.h", ABOVE),
        ("lib/torch/script/a.cc", "passes/torch/b.h", ABOVE),
        ("passes/generic/a.cc", "tenon/onnx/b.h", ABOVE),
        ("lib/debug/a.cc", "tenon/torch/b.h", "which is in a library that it does not link"),
        ("include/tenon/pass/a.h", "lib/core/ir/b.h", PRIVATE),
        ("passes/onnx/opsets/a.cc", "lib/onnx/io/b.h", PRIVATE),
        ("tools/a.cc", "lib/core/support/b.h", PRIVATE),
        ("python/src/a.cc", "lib/driver/b.h", PRIVATE),
        ("examples/one/a.cc", "passes/generic/b.h", PRIVATE),
    ],
)
def test_a_planted_include_is_refused(tmp_path, file, header, reason):
    assert including(tmp_path, file, header) == [f"{file}:2: includes {header}, {reason}"]


@pytest.mark.parametrize(
    ("file", "header"),
    [
        ("lib/core/pass/a.cc", "lib/core/ir/b.h"),
        ("include/tenon/shape/a.h", "tenon/verify/b.h"),
        ("passes/torch/lowering/a.cc", "passes/generic/b.h"),
        ("tests/core/a.cc", "lib/debug/b.h"),
    ],
)
def test_an_include_that_runs_down_is_allowed(tmp_path, file, header):
    assert including(tmp_path, file, header) == []


def test_a_relative_path_is_followed(tmp_path):
    files = {"lib/core/ir/a.cc": '#include "../pass/b.h"\n', "lib/core/pass/b.h": ""}
    assert plant(tmp_path, files) == [f"lib/core/ir/a.cc:1: includes ../pass/b.h, {ABOVE}"]


@pytest.mark.parametrize("file", ["lib/core/new/a.cc", "include/tenon/a.h", "passes/a.cc"])
def test_a_folder_needs_a_layer(tmp_path, file):
    assert plant(tmp_path, {file: ""}) == [f"{file}: its folder has no layer in .ci/layers.py"]


@pytest.mark.skipif(not shutil.which("clang-format"), reason="the lint needs clang-format")
def test_the_lint_fails_on_an_upward_include(tmp_path):
    shutil.copytree(ROOT / ".ci", tmp_path / ".ci")
    including(tmp_path, "lib/core/ir/a.h", "tenon/pass/b.h")
    command = [sys.executable, tmp_path / ".ci" / "lint.py", tmp_path / "lib"]
    run = subprocess.run(command, capture_output=True, text=True, check=False)
    assert run.returncode == 1
    assert f"lib/core/ir/a.h:2: includes tenon/pass/b.h, {ABOVE}" in run.stdout
    assert "layers" in run.stdout.splitlines()[-1]

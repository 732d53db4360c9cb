"""The scaling benchmark has a graph with real work for every stock pass."""

import re
import subprocess
import sys

import pytest

from command import BUILD, ROOT, tenon


@pytest.mark.skipif(
    not (BUILD / "bin" / "tenon_scaling_probe").exists(), reason="the benchmarks are not built"
)
@pytest.mark.needs_opset(23)
def test_every_stock_pass_has_a_row() -> None:
    script = [sys.executable, ROOT / "bench" / "scaling.py", "--build", BUILD]
    run = subprocess.run(
        [*script, "--nodes=6000", "--runs=1", "--topology=nested", "--filter=^(?!edits|model:)"],
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stderr
    passes = re.findall(r"^  (\S+)", tenon("passes").stdout.split("\n\n")[0], re.MULTILINE)
    assert set(re.findall(r"^\| `([^`]+)` \|", run.stdout, re.MULTILINE)) == {"tenon opt", *passes}

"""Runs the built `tenon` command."""

import os
import re
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("TENON_BUILD_DIR", ROOT / "build" / "release"))
TENON = BUILD / "bin" / "tenon"
FAULTY_PASSES = BUILD / "examples" / "faulty_passes.so"
MISTAKES = BUILD / "tests" / "mistakes.so"


def tenon(*arguments, status=0, **options):
    """Returns the finished process, after checking its exit status unless `status` is None."""
    run = subprocess.run(
        [TENON, *map(str, arguments)], capture_output=True, text=True, timeout=300, **options
    )
    assert status is None or run.returncode == status, f"exit {run.returncode}\n{run.stderr}"
    return run


def subcommand_flags():
    """The long flags of each subcommand, from its help."""
    names = re.findall(r"(?m)^  ([a-z]+)  ", tenon("--help").stdout)
    flag = re.compile(r"(?m)^ +(?:-\w, *)?(--[a-z-]+)")
    return {name: set(flag.findall(tenon(name, "--help").stdout)) for name in names}


def rule_and_pass_names():
    """The names of passes, pipelines and rules."""
    passes, _, rules = tenon("passes").stdout.partition("\nRules in ")
    rule_lines = " ".join(re.findall(r"(?m)^  (.*)", rules))
    return {*re.findall(r"(?m)^  ([a-z][\w-]*)", passes), *rule_lines.split()}

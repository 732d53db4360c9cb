"""What a script written against release 1 may count on. Never edit the files that this reads."""

import pytest

from command import FAULTY_PASSES, ROOT, rule_and_pass_names, subcommand_flags, tenon

RELEASE = ROOT / "tests" / "compatibility" / "release1"


def test_every_flag_remains():
    present = {f"{name} {flag}" for name, flags in subcommand_flags().items() for flag in flags}
    assert set((RELEASE / "flags.txt").read_text().splitlines()) - present == set()


def test_every_pass_pipeline_and_rule_remains():
    assert set((RELEASE / "names.txt").read_text().split()) - rule_and_pass_names() == set()


@pytest.mark.needs_runtime
def test_the_reproducer_replays():
    run = tenon("opt", RELEASE / "reproducer.tir", "--load-plugin", FAULTY_PASSES, status=3)
    assert "pass 'erf-to-tanh' (1 of 1) changed the results" in run.stderr

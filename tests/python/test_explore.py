"""`tenon test --explore`, and a short exploration of stock rules."""

import re

import pytest

from command import BUILD, FAULTY_PASSES, ROOT, tenon

RULES = ROOT / "tests" / "tir" / "rules"


@pytest.mark.needs_runtime
@pytest.mark.parametrize("name", ["identities", "layout_chains", "gathers"])
def test_stock_rules_hold_on_variants_of_their_cases(name):
    said = tenon("test", "--explore", "--variants", 15, RULES / f"{name}.tir").stdout
    cases, compared = re.search(
        r"(\d+) cases, \d+ variants, (\d+) compared, 0 faults", said
    ).groups()
    assert int(compared) > 2 * int(cases)


@pytest.mark.needs_runtime
def test_the_rule_of_the_example_holds():
    plugin = ("--load-plugin", BUILD / "examples" / "custom_pass.so")
    tests = ROOT / "examples" / "custom_pass" / "tests"
    said = tenon("test", "--explore", "--variants", 50, *plugin, tests).stdout
    assert "abs-of-sigmoid fired on" in said
    assert "merge-qkv fired on" in said
    assert "not explored: a marker goes" in said


@pytest.mark.needs_runtime
def test_a_fault_is_printed_as_a_case_that_fails(tmp_path):
    file = tmp_path / "erf.tir"
    graph = 'graph opsets {"" = 17} (%x: f32[5]) {\n%n = Neg(%x)\n%y = Erf(%n)\nreturn %y }'
    file.write_text(f"=== a\npasses: erf-to-tanh\n{graph}\n")
    command = ("test", "--load-plugin", FAULTY_PASSES, file)
    said = tenon(*command, "--explore", "--variants", 0, status=1).stdout
    assert "erf.tir:1: FAILED: erf-to-tanh: a wrong result" in said
    case = re.search(r"(?s)===.*unchanged\n", said).group()
    assert "Neg" not in case
    file.write_text(case)
    assert "--- actual" in tenon(*command, status=1).stdout


@pytest.mark.needs_runtime
def test_the_time_limit_ends_it():
    said = tenon("test", "--explore", "--seconds", 0, RULES / "gathers.tir").stdout
    assert " 0 variants" in said


def test_flags_that_do_not_go_together():
    assert "need --explore" in tenon("test", "--seed", 1, RULES, status=2).stderr
    assert "does not go with" in tenon("test", "--explore", "--update", RULES, status=2).stderr
    assert (
        "cannot be loaded"
        in tenon("test", "--explore", "--runtime", "no.so", RULES, status=1).stderr
    )

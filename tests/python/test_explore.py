"""`tenon test --explore`, and a short exploration of all stock rules."""

import re

import pytest

from command import BUILD, FAULTY_PASSES, ROOT, tenon
from opset_cases.exploring import write_cases

RULES = ROOT / "tests" / "tir" / "rules"


def rules_that_do_not_fire(groups, path, variants):
    said = tenon("test", "--explore", "--variants", variants, path, status=None).stdout
    assert said.endswith(" 0 faults\n"), said
    listed = re.findall(r"(?m)^Rules in .*?'(\w+)'.*\n((?:  .*\n)+)", tenon("passes").stdout)
    assert {group for group, _ in listed} == {"peephole", "simplify", "composites", "opsets"}
    rules = {rule for group, names in listed if group in groups for rule in names.split()}
    return rules - set(re.findall(r"(?m)^(\S+) fired on", said))


@pytest.mark.needs_runtime
@pytest.mark.needs_opset(25)
def test_every_stock_rule_fires_and_holds_on_variants():
    groups = ("peephole", "simplify", "composites")
    assert rules_that_do_not_fire(groups, RULES.parent, 10) == set()


@pytest.mark.needs_runtime
@pytest.mark.needs_opset(27)
def test_every_rule_of_conversion_fires_and_holds_on_variants(tmp_path):
    write_cases(tmp_path / "opsets.tir", [7, 24])
    assert rules_that_do_not_fire(["opsets"], tmp_path / "opsets.tir", 2) == {
        # It only refuses.
        "if-same-shapes",
        # Its results are random.
        "bernoulli-parts",
        # Neither the runtime nor Tenon's kernels run the original.
        "deform-conv-parts",
        "early-attributes",
        "early-broadcast",
    }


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

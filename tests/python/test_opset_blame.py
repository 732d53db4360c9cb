"""`--opset --check` blames a wrong result on the rule that made it."""

import re

import conversion
import onnx
import pytest

from command import FAULTY_PASSES, tenon
from opset_cases import CASES
from opset_cases.case import Case, floats

pytestmark = pytest.mark.needs_opset(23)


FAULTS = {
    "softmax-last-axis": (Case(13, "float[2,4,3] x", "[culprit] y = Softmax<axis=1>(x)"), 12),
    "resize-name-coordinates": (
        Case(
            10,
            "float[1,1,1,8] x",
            '[culprit] y = Resize<mode="linear">(x, s)',
            [floats("s", 1, 1, 1, 2)],
        ),
        13,
    ),
}


def blame(rule, model, opset, tmp_path, *, piped=False):
    onnx.save(model, tmp_path / "in.onnx")
    flags = ["-o", tmp_path / "out.onnx", "--opset", opset, "--check"]
    with (tmp_path / "in.onnx").open("rb") as file:
        source = "-" if piped else file.name
        run = tenon("opt", source, *flags, "--load-plugin", FAULTY_PASSES, stdin=file, status=3)
    assert "pass 'convert-opset'" in run.stderr
    assert f"is at fault: the rule '{rule}'" in run.stderr
    return run.stderr


@pytest.mark.needs_runtime
@pytest.mark.parametrize("piped", [False, True])
@pytest.mark.parametrize("rule", FAULTS)
def test_a_planted_fault_is_blamed_on_its_rule(rule, piped, tmp_path):
    case, opset = FAULTS[rule]
    assert "'culprit'" in blame(rule, case.model, opset, tmp_path, piped=piped)


@pytest.mark.needs_runtime
@pytest.mark.parametrize("source", [7, 9, 10, 13, 18, 20, 23])
def test_right_rules_around_a_fault_are_not_blamed(source, tmp_path):
    """Nodes are converted last to first, so bisection must carry all other rewrites back."""
    rule = "softmax-last-axis" if source >= 13 else "resize-name-coordinates"
    culprit = FAULTS[rule][0]
    nodes = culprit.nodes if source > 9 else culprit.nodes.replace("Resize", "Upsample")
    if source == 7:
        nodes = nodes.replace(">(x, s)", ", scales=[1.0, 1.0, 1.0, 2.0]>(x)")
    first = Case(source, culprit.inputs, nodes, culprit.constants)
    opset = 11 if source >= 13 else 21
    others = [
        case.model
        for case in CASES
        if case.opset == source
        and case.lowest <= opset
        and "int" not in case.inputs
        and not re.search("Softmax|Attention|Resize|Upsample|microsoft", case.nodes)
    ]
    assert others
    blame(rule, conversion.merge([first.model, *others]), opset, tmp_path)

"""ONNX's definitions of operators, which `legalize` and folding use, against the runtime."""

import conversion
import onnx
import operator_sweep
import pytest

from command import TENON, tenon
from opset_cases.case import ODD, Case

pytestmark = pytest.mark.needs_opset(27)

WITH_BODIES = sorted(
    {
        schema.name
        for schema in onnx.defs.get_all_schemas_with_history()
        if schema.domain == "" and (schema.has_function or schema.has_context_dependent_function)
    }
    - {"ReduceLogSumExp", "SequenceMap"}
)


@pytest.fixture(scope="module")
def first_tests():
    found = {}
    for folder in sorted(operator_sweep.DATA.glob("node/*")):
        if "expanded" not in folder.name and "float16" not in folder.name.lower():
            nodes = onnx.load(folder / "model.onnx").graph.node
            if len(nodes) == 1:
                found.setdefault(nodes[0].op_type, folder)
    return found


@pytest.mark.parametrize("operator", WITH_BODIES)
def test_a_body_gives_the_expected_outputs(operator, first_tests):
    case = operator_sweep.load(first_tests[operator])
    # Some bodies are written for a later opset than their operator's.
    # That of Range is a Loop, which only the runtime runs.
    opset = 21 if operator == "Range" else max(case.model.opset_import[0].version, 21)
    (result,) = conversion.convert(TENON, [case.model], opset, f"legalize{{illegal=[{operator}]}}")
    assert operator_sweep.judge(case, result, opset)[0] in ("right", "random")
    assert operator not in {node.op_type for node in result.graph.node}


@pytest.mark.parametrize("node", ["Softplus(x)", 'Clip(x, "", c)', "Clip(x, c)"])
def test_a_body_holds_at_the_ends_of_the_range(node):
    case = Case(18, "float[9] x", f"y = {node}", ["float c = {1}"], feeds=[{"x": [*ODD, 200]}])
    passes = f"legalize{{illegal=[{node.partition('(')[0]}]}}"
    (result,) = conversion.convert(TENON, [case.model], 18, passes)
    assert conversion.difference(case.outputs, conversion.run(result, case.runs)) is None


@pytest.mark.parametrize(
    "node",
    [
        "Attention<softcap=1.0, is_causal=1>(x, x, x)",
        "Attention(x, x, x, mask)",
        "Celu<alpha=-1.0>(x)",
        "ReduceLogSumExp(x)",
    ],
)
def test_a_body_that_the_runtime_disagrees_with_is_not_used(node, tmp_path):
    onnx.save(
        Case(23, "float[1,1,2,2] x, bool[2,2] mask", f"y = {node}").model, tmp_path / "in.onnx"
    )
    operator = node.replace("<", "(").partition("(")[0]
    passes = f"legalize{{illegal=[{operator}]}}"
    run = tenon(
        "opt", tmp_path / "in.onnx", "-o", tmp_path / "out.onnx", "--passes", passes, status=1
    )
    assert f"{operator} is illegal" in run.stderr

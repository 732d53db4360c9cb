"""The rules of opset conversion, judged by ONNX's checker and by ONNX Runtime."""

import re

import conversion
import onnx
import operator_sweep
import pytest
from onnx import TensorProto, helper

from command import TENON, tenon
from opset_cases import CASES, OPERATOR_TESTS

pytestmark = pytest.mark.needs_opset(25)


# The last opset at which the runtime runs each of these.
LAST_KERNELS = {"Bernoulli": 21, "Random": 21, "Roi": 21, "Swish": 24}


def problem_with(case, result, opset, *, optimize=False):
    if isinstance(result, str):
        return result
    if isinstance(result, conversion.Refusal) or not case.lowest <= opset <= case.highest:
        is_expected = isinstance(result, conversion.Refusal) != (
            case.lowest <= opset <= case.highest
        )
        return (
            None
            if is_expected
            else f"{result if isinstance(result, conversion.Refusal) else 'not refused'}"
        )
    if result.opset_import[0].version != opset:
        return f"written at opset {result.opset_import[0].version}"
    if (problem := operator_sweep.is_invalid(result)) and not operator_sweep.is_invalid(case.model):
        return problem
    if any(op in case.nodes and opset > last for op, last in LAST_KERNELS.items()):
        return None
    return operator_sweep.problem_of(
        lambda: conversion.difference(
            case.outputs, conversion.run(result, case.runs, optimize=optimize)
        )
    )


def check(cases, models, opset, passes="none", *, optimize=False):
    results = conversion.convert(TENON, models, opset, passes)
    problems = [
        f"{case}\n    to {opset}: {problem}"
        for case, result in zip(cases, results, strict=True)
        if (problem := problem_with(case, result, opset, optimize=optimize))
    ]
    assert not problems, "\n".join(problems)


@pytest.mark.parametrize("opset", [7, 8, 9, 11, 17, 25])
def test_each_case_computes_the_same_or_is_refused(opset):
    cases = [case for case in CASES if case.opset != opset]
    check(cases, [case.model for case in cases], opset)


@pytest.mark.parametrize("opset", [13, 21])
def test_the_default_pipeline_and_the_runtimes_optimizer_take_the_result(opset):
    check(CASES, [case.model for case in CASES], opset, "default", optimize=True)


def inner_graph(model):
    """The model's graph as a block."""
    block = onnx.GraphProto()
    block.CopyFrom(model.graph)
    own = {value.name for value in block.output}
    for node in block.node:
        for names in (node.input, node.output):
            names[:] = [f"inner_{name}" if name in own else name for name in names]
    results = [helper.make_value_info(f"inner_{value.name}", value.type) for value in block.output]
    return helper.make_graph(block.node, "block", [], results, block.initializer)


def with_nodes(model, nodes, functions=()):
    graph = helper.make_graph(nodes, "outer", model.graph.input, model.graph.output)
    imports = [*model.opset_import, *(helper.make_opsetid(f.domain, 1) for f in functions)]
    return helper.make_model(graph, opset_imports=imports, ir_version=10, functions=functions)


def constant(name, element, value):
    return helper.make_node(
        "Constant", [], [name], value=helper.make_tensor("", element, [], [value])
    )


def in_branches_of_a_loop(model):
    """Runs the graph once, and takes the results off the stack that the Loop makes."""
    names = [value.name for value in model.graph.output]
    scalar = lambda name, element: helper.make_tensor_value_info(name, element, [])  # noqa: E731
    branch = inner_graph(model)
    chosen = [helper.make_value_info(f"chosen_{v.name}", v.type) for v in model.graph.output]
    body = helper.make_graph(
        [
            helper.make_node(
                "If", ["go"], [v.name for v in chosen], then_branch=branch, else_branch=branch
            ),
            helper.make_node("Identity", ["go"], ["go_on"]),
            helper.make_node("Identity", ["trip"], ["next"]),
        ],
        "body",
        [
            scalar("trip", TensorProto.INT64),
            scalar("go", TensorProto.BOOL),
            scalar("last", TensorProto.INT64),
        ],
        [scalar("go_on", TensorProto.BOOL), scalar("next", TensorProto.INT64), *chosen],
    )
    nodes = [
        constant("once", TensorProto.INT64, 1),
        constant("first", TensorProto.INT64, 0),
        constant("yes", TensorProto.BOOL, True),
        helper.make_node(
            "Loop", ["once", "yes", "first"], ["end", *(f"all_{name}" for name in names)], body=body
        ),
        *(helper.make_node("Gather", [f"all_{name}", "first"], [name]) for name in names),
    ]
    return with_nodes(model, nodes)


def in_a_function(model):
    graph = model.graph
    inputs, outputs = ([value.name for value in side] for side in (graph.input, graph.output))
    constants = [helper.make_node("Constant", [], [t.name], value=t) for t in graph.initializer]
    function = helper.make_function(
        "local", "f", inputs, outputs, [*constants, *graph.node], model.opset_import
    )
    return with_nodes(model, [helper.make_node("f", inputs, outputs, domain="local")], [function])


@pytest.mark.parametrize(("opset", "share"), [(11, 0), (21, 1)])
def test_inside_blocks(opset, share):
    cases = [case for case in CASES if case.opset >= 9 and case.opset != opset][share::3]
    check(cases, [in_branches_of_a_loop(case.model) for case in cases], opset)


@pytest.mark.parametrize(("opset", "share"), [(11, 0), (21, 1)])
def test_inside_functions(opset, share):
    # The runtime crashes on its own operators of the default domain inside a function, and types
    # that stay unknown at the call cannot be checked.
    unfit = re.compile(r"Simplified|Add\(u, u\)")
    cases = [c for c in CASES if c.opset >= 9 and c.opset != opset and not unfit.search(c.nodes)]
    # Each model with a function takes a run of its own.
    cases = cases[share::6]
    check(cases, [in_a_function(case.model) for case in cases], opset)


def fired_rules(models, opset, tmp_path):
    fired = set()
    for source in {model.opset_import[0].version for model in models}:
        merged = conversion.merge([m for m in models if m.opset_import[0].version == source])
        del merged.opset_import[1:]
        merged.opset_import.add(domain="com.microsoft", version=1)
        onnx.save(merged, tmp_path / "in.onnx")
        flags = ["--opset", opset, "--passes", "none", "--stats"]
        run = tenon("opt", tmp_path / "in.onnx", "-o", tmp_path / "out.onnx", *flags)
        fired.update(re.findall(r"(?m)^([a-z0-9-]+) +[1-9]", run.stdout))
    return fired


@pytest.mark.needs_opset(27)
@pytest.mark.parametrize("opset", [11, 21, 27])
def test_operator_tests_give_their_expected_outputs(opset):
    cases = [operator_sweep.load(operator_sweep.DATA / name) for name in OPERATOR_TESTS]
    verdicts = operator_sweep.sweep(TENON, cases, opset)
    assert verdicts == {"right": [(case.name, "") for case in cases]}


@pytest.mark.needs_opset(27)
def test_every_rule_fires_in_some_case(tmp_path):
    fired = set()
    for opset in (7, 8, 9, 11, 13, 25):
        models = [case.model for case in CASES if case.lowest <= opset <= case.highest]
        fired |= fired_rules(models, opset, tmp_path)
    models = [operator_sweep.load(operator_sweep.DATA / name).model for name in OPERATOR_TESTS]
    for model in models:
        fired |= fired_rules([model], 11, tmp_path)
    listed = tenon("passes").stdout.partition("'opsets'")[2].split("\n\n")[0].partition("\n")[2]
    assert len(listed.split()) > 80
    # These only refuse, or are not counted; or the tests of the command have their cases.
    others = {
        "if-same-shapes",
        "early-attributes",
        "early-broadcast",
        "bernoulli-parts",
        "constant-as-weight",
    }
    assert set(listed.split()) - fired == others


@pytest.mark.parametrize("source", [7, 9, 10])
def test_older_versions_of_each_changed_operator_go_up(source):
    """The operator tests as of that opset, and the cases above, judged by the runtime."""
    older = operator_sweep.as_of(source, most_for_each_operator=1)
    assert set(operator_sweep.sweep(TENON, older, 21)) == {"right"}
    models = [
        case.model for case in (*older, *CASES) if case.model.opset_import[0].version <= source
    ]
    tried = {node.op_type for model in models for node in conversion.all_nodes(model.graph)}
    schemas = [s for s in onnx.defs.get_all_schemas_with_history() if s.domain == ""]
    changed = {s.name for s in schemas if s.since_version > source} & {
        s.name for s in schemas if s.since_version <= source
    }
    assert changed - tried == set()

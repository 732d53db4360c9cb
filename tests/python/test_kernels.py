"""Folded results against ONNX's operator tests, and against ONNX Runtime on drawn nodes.

TENON_KERNEL_DRAWS sets how many nodes are drawn for each operator.
"""

import os

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

import batch
import operator_tests
from command import TENON
from kernel_cases import MAKERS, Draw
from referee import differing_bits

DRAWS = int(os.environ.get("TENON_KERNEL_DRAWS", "16"))
OPSETS = [7, 9, 10, 11, 12, 13, 16, 18, 19, 21, 24, 26]
TOLERANCES = {np.dtype(np.float16): 2e-3}
NEWER_THAN_THE_RUNTIME = {"BitCast", "CumProd", "TensorScatter"}

ort.set_default_logger_severity(4)


def test_operator_tests_fold_to_the_expected_outputs():
    tally = operator_tests.run(TENON)
    assert tally.wrong == []
    assert len(tally.right) >= 1550


def draw_model(op, seed):
    draw = Draw(f"{op} {seed}")
    usable = [
        v for v in OPSETS if onnx.defs.has(op, v) and not onnx.defs.get_schema(op, v).deprecated
    ]
    draw.op, draw.opset = op, draw.choice(usable)
    inputs, attributes = MAKERS[op](draw)
    while inputs[-1] is None:
        inputs.pop()
    names = ["" if value is None else f"x{i}" for i, value in enumerate(inputs)]
    outputs = [f"y{i}" for i in range(draw.outputs)]
    for name, value in attributes.items():
        if isinstance(value, np.ndarray):
            attributes[name] = numpy_helper.from_array(value)
    graph = helper.make_graph(
        [helper.make_node(op, names, outputs, name=f"{op}_{seed}", **attributes)],
        "drawn",
        [],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
        [
            numpy_helper.from_array(value, name)
            for name, value in zip(names, inputs, strict=True)
            if name
        ],
    )
    return helper.make_model(
        graph, ir_version=10, opset_imports=[helper.make_opsetid("", draw.opset)]
    )


def run_in_runtime(model):
    """None if the runtime refuses the node."""
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.enable_cpu_mem_arena = False
    try:
        session = ort.InferenceSession(
            model.SerializeToString(), options, ["CPUExecutionProvider"], enable_fallback=False
        )
        return session.run(None, {})
    except Exception:  # Its errors share no base class.
        return None


def referee(op, model):
    if op not in NEWER_THAN_THE_RUNTIME:
        return run_in_runtime(model)
    settings = {a.name: helper.get_attribute_value(a) for a in model.graph.node[0].attribute}
    if settings.get("mode") == b"circular":
        # The reference wraps the axes before the sequence's too.
        sizes, axis = model.graph.initializer[0].dims, settings.get("axis", -2)
        if max(sizes[:axis]) > sizes[axis]:
            return None
    try:
        return ReferenceEvaluator(model).run(None, {})
    except Exception:  # It refuses invalid nodes in many ways.
        return None


@pytest.fixture(scope="module")
def ran():
    drawn = [(op, draw_model(op, seed)) for op in MAKERS for seed in range(DRAWS)]
    return [(op, model, want) for op, model in drawn if (want := referee(op, model))]


@pytest.fixture(scope="module")
def outcomes(ran):
    """For each operator: the models that the runtime ran, with its outputs and the folded ones."""
    folded = batch.fold(TENON, [model for _, model, _ in ran])
    by_operator = {op: [] for op in MAKERS}
    for (op, model, want), got in zip(ran, folded, strict=True):
        by_operator[op].append((model, want, got))
    return by_operator


@pytest.mark.parametrize("op", MAKERS)
def test_kernel_agrees_with_the_runtime(op, outcomes):
    folded = [(model, want, got) for model, want, got in outcomes[op] if got is not None]
    assert len(folded) > len(outcomes[op]) / 3
    for model, wants, gots in folded:
        assert not isinstance(gots, str), f"{gots}\n{onnx.printer.to_text(model)}"
        for want, got in zip(wants, gots, strict=True):
            tolerance = TOLERANCES.get(want.dtype, 5e-5)
            if problem := batch.difference(want, got, rtol=tolerance, atol=tolerance):
                pytest.fail(f"{problem}\n{onnx.printer.to_text(model)}")


def test_exact_folds_give_the_runtimes_bits(ran):
    folded = batch.fold(TENON, [model for _, model, _ in ran], exact=True)
    cases = [
        (*case, gots) for case, gots in zip(ran, folded, strict=True) if isinstance(gots, list)
    ]
    assert len(ran) / 2 < len(cases) < len(ran)
    wrong = {
        op: onnx.printer.to_text(model)
        for op, model, wants, gots in cases
        if any(
            differing_bits(want, got).any()
            for want, got in zip(wants, gots, strict=True)
            if want.dtype.kind == "f"
        )
    }
    assert wrong == {}

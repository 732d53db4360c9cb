"""Inferred shapes against the real outputs of ONNX's operator tests.

All tests of one opset are joined into one model, so that the command runs only a few times.
"""

import functools
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import onnx
import pytest
from onnx import TensorProto, helper

from check_shapes import Tally
from command import tenon

NODE_TESTS = Path(onnx.__file__).parent / "backend/test/data/node"
FIRST_OPSET = 7


@dataclass
class Case:
    graph: onnx.GraphProto
    inputs: list[TensorProto]
    outputs: list[TensorProto]


def is_plain(model):
    graph = model.graph
    return (
        [opset.domain for opset in model.opset_import] == [""]
        and model.opset_import[0].version >= FIRST_OPSET
        and all(value.type.HasField("tensor_type") for value in (*graph.input, *graph.output))
        and not any(a.HasField("g") for node in graph.node for a in node.attribute)
        and not graph.initializer
    )


def prefix_names(graph, prefix):
    for value in (*graph.input, *graph.output):
        value.name = prefix + value.name
    for node in graph.node:
        for names in (node.input, node.output):
            names[:] = [name and prefix + name for name in names]


@functools.cache
def cases_by_opset():
    found = defaultdict(list)
    for folder in sorted(NODE_TESTS.iterdir()):
        model = onnx.load(folder / "model.onnx")
        # Attention's expansions are most of all nodes, and one in eight of them is variety enough.
        is_repeat = (
            "attention" in folder.name and "expanded" in folder.name and len(folder.name) % 8
        )
        if is_repeat or not is_plain(model):
            continue
        graph = model.graph
        prefix_names(graph, folder.name + "/")
        inputs, outputs = (
            [
                onnx.load_tensor(folder / f"test_data_set_0/{kind}_{i}.pb")
                for i in range(len(values))
            ]
            for kind, values in (("input", graph.input), ("output", graph.output))
        )
        found[model.opset_import[0].version].append(Case(graph, inputs, outputs))
    return found


def joined_model(opset, cases, symbolic):
    """Small arguments become constants. With `symbolic`, the others' sizes become names."""
    graph, symbols = helper.make_graph([], "all", [], []), {}
    for case in cases:
        graph.node.extend(case.graph.node)
        for index, (value, tensor) in enumerate(zip(case.graph.input, case.inputs, strict=True)):
            is_argument = index > 0 or case.graph.node[0].op_type in ("ConstantOfShape", "Range")
            if is_argument and len(tensor.dims) <= 1:
                graph.initializer.append(tensor)
                graph.initializer[-1].name = value.name
                continue
            # StringNormalizer demands a literal 1.
            is_named = symbolic and tensor.data_type != TensorProto.STRING
            dims = [f"n{size}" if is_named else size for size in tensor.dims]
            symbols.update({f"n{size}": size for size in tensor.dims})
            graph.input.append(helper.make_tensor_value_info(value.name, tensor.data_type, dims))
    graph.input.append(helper.make_tensor_value_info("x", TensorProto.FLOAT, []))
    graph.output.append(graph.input[-1])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)]), symbols


@pytest.mark.parametrize(("symbolic", "least_known"), [(False, 0.97), (True, 0.9)])
def test_operator_tests_have_the_inferred_shapes(symbolic, least_known, tmp_path):
    tally = Tally()
    for opset, cases in cases_by_opset().items():
        model, symbols = joined_model(opset, cases, symbolic)
        onnx.save(model, tmp_path / "in.onnx")
        flags = ["--passes=infer-shapes", "--assume=axis-names"]
        run = tenon("opt", tmp_path / "in.onnx", "-o", tmp_path / "out.onnx", *flags)
        assert "warning" not in run.stderr
        inferred = {v.name: v for v in onnx.load(tmp_path / "out.onnx").graph.value_info}
        for case in cases:
            for output, actual in zip(case.graph.output, case.outputs, strict=True):
                value = inferred.get(output.name, onnx.ValueInfoProto())
                element = value.type.tensor_type.elem_type
                assert element in (0, output.type.tensor_type.elem_type), output.name
                tally.add(value, actual.dims, symbols)
    assert tally.mismatches == []
    known = tally.numbers + tally.symbolic
    assert known > 3000
    assert known / (known + tally.unknown) >= least_known

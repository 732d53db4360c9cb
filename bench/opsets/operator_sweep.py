"""Converts each of the installed onnx package's operator tests to other opsets, and runs it.

ONNX Runtime runs the result with its optimizer off and on, and must give the test's expected
outputs. ONNX's reference evaluator runs what the runtime cannot.
"""

import argparse
import contextlib
import sys
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

sys.path.append(str(Path(__file__).resolve().parents[1] / "folding"))

import conversion
import onnx
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator

DATA = Path(onnx.__file__).parent / "backend" / "test" / "data"
NEWEST = onnx.defs.onnx_opset_version()
TARGETS = [11, 13, 17, 21, NEWEST]
# ONNX Runtime loads nothing later than the first, and lacks some kernels after the second.
RUNTIME_NEWEST, RUNTIME_COMPLETE = 25, 21


@dataclass
class Case:
    name: str
    model: onnx.ModelProto
    inputs: list[Any]
    outputs: list[Any]


def read_value(path: Path, kind: onnx.TypeProto) -> Any:
    if kind.HasField("sequence_type"):
        return numpy_helper.to_list(onnx.SequenceProto.FromString(path.read_bytes()))
    if kind.HasField("optional_type"):
        return numpy_helper.to_optional(onnx.OptionalProto.FromString(path.read_bytes()))
    return numpy_helper.to_array(onnx.load_tensor(path))


def load(folder: Path) -> Case:
    model = onnx.load(folder / "model.onnx")

    def values(side: str, infos: Sequence[onnx.ValueInfoProto]) -> list[Any]:
        data = folder / "test_data_set_0"
        return [read_value(data / f"{side}_{i}.pb", info.type) for i, info in enumerate(infos)]

    inputs = values("input", conversion.inputs_of(model))
    return Case(folder.name, model, inputs, values("output", model.graph.output))


def with_free_sizes(case: Case) -> Case:
    """Its first input loses its sizes."""
    for value in conversion.inputs_of(case.model)[:1]:
        for dim in value.type.tensor_type.shape.dim:
            dim.Clear()
    return case


def with_constants(case: Case) -> Case:
    """Its tensors after the first become weights."""
    graph = case.model.graph
    if not graph.initializer and all(value.type.HasField("tensor_type") for value in graph.input):
        for value, data in zip(graph.input[1:], case.inputs[1:], strict=True):
            graph.initializer.append(numpy_helper.from_array(data, value.name))
        del graph.input[1:], case.inputs[1:]
        case.model.ir_version = max(case.model.ir_version, 4)
    return case


def problem_of(attempt: Callable[[], str | None]) -> str | None:
    try:
        return attempt()
    except Exception as error:  # the checker and the evaluators raise unrelated types
        return " ".join(f"{type(error).__name__}: {error}".split())[:300]


def is_invalid(model: onnx.ModelProto) -> str | None:
    return problem_of(lambda: onnx.checker.check_model(model, full_check=True))


def under_runtime(case: Case, model: onnx.ModelProto, *, optimize: bool = False) -> str | None:
    return problem_of(
        lambda: conversion.difference(
            case.outputs, conversion.run(model, [case.inputs], optimize=optimize)
        )
    )


def under_reference(case: Case, model: onnx.ModelProto) -> str | None:
    feed = conversion.feed_for(model, case.inputs)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return problem_of(
            lambda: conversion.difference(case.outputs, ReferenceEvaluator(model).run(None, feed))
        )


def as_of(opset: int, most_for_each_operator: int = sys.maxsize) -> list[Case]:
    """The tests of one node that are valid at an older opset too, with the runtime's outputs."""
    cases = []
    counts: Counter[str] = Counter()
    for folder in sorted(DATA.glob("node/*")):
        model = onnx.load(folder / "model.onnx")
        if (
            len(model.graph.node) > 1
            or model.graph.node[0].domain
            or is_random(model.graph.node[0])
        ):
            continue
        operator = model.graph.node[0].op_type
        model.opset_import[0].version, model.ir_version = opset, 5
        if counts[operator] >= most_for_each_operator or is_invalid(model):
            continue
        inputs = load(folder).inputs
        with contextlib.suppress(Exception):  # the runtime has no kernel for the types
            cases.append(Case(folder.name, model, inputs, conversion.run(model, [inputs])))
            counts[operator] += 1
    return cases


def judge(case: Case, result: conversion.Converted, opset: int) -> tuple[str, str]:
    """A verdict, and its reason. ONNX's reference evaluator judges what the runtime cannot run."""
    if isinstance(result, conversion.Refusal):
        return "refused", f"{result.operator}: {result.reason}"
    if isinstance(result, str):
        return "wrong", result
    if (problem := is_invalid(result)) and not is_invalid(case.model):
        return "wrong", problem
    problem = "the runtime lacks the opset"
    if opset <= RUNTIME_NEWEST:
        problem = under_runtime(case, result) or ""
        if not problem:
            problem = under_runtime(case, result, optimize=True) or ""
            if not problem or under_runtime(case, case.model, optimize=True):
                return "right", ""
        lacks_kernel = opset > RUNTIME_COMPLETE and "NOT_IMPLEMENTED" in problem
        if not lacks_kernel and not under_runtime(case, case.model):
            return "wrong", problem
    if not (second := under_reference(case, result)):
        return "right", ""
    if any(is_random(node) for node in conversion.all_nodes(result.graph)):
        return "random", ""
    with contextlib.suppress(Exception):  # the runtime cannot run the original
        if not under_runtime(
            replace(case, outputs=conversion.run(case.model, [case.inputs])), result
        ):
            return "as the runtime", ""
    if under_reference(case, case.model):
        return "unjudged", "nothing gives the expected outputs for the original either"
    return "wrong", f"{problem}; {second}"


def is_random(node: onnx.NodeProto) -> bool:
    return node.op_type.startswith(("Random", "Bernoulli")) or (
        node.op_type == "Dropout" and len(node.input) > 2
    )


def sweep(
    tenon: Path, cases: Sequence[Case], opset: int, passes: str = "none"
) -> dict[str, list[tuple[str, str]]]:
    """For each verdict, the names of its cases and the reasons."""
    verdicts = defaultdict(list)
    results = conversion.convert(tenon, [case.model for case in cases], opset, passes)
    for case, result in zip(cases, results, strict=True):
        verdict, reason = judge(case, result, opset)
        verdicts[verdict].append((case.name, reason))
    return verdicts


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tenon", type=Path, help="the command, such as build/release/bin/tenon")
    parser.add_argument("--opsets", type=int, nargs="+", default=TARGETS)
    parser.add_argument("--passes", default="none", help="what runs after the conversion")
    parser.add_argument("--only", default="node/*", help="the cases, as a pattern of their folders")
    parser.add_argument("--as-of", type=int, metavar="OPSET", help=as_of.__doc__)
    parser.add_argument("--free-sizes", action="store_true", help=with_free_sizes.__doc__)
    parser.add_argument("--constants", action="store_true", help=with_constants.__doc__)
    parser.add_argument("--reasons", action="store_true", help="count the reasons for refusals")
    arguments = parser.parse_args()
    if arguments.as_of:
        cases = as_of(arguments.as_of)
    else:
        cases = [load(folder) for folder in sorted(DATA.glob(arguments.only))]
    cases = [with_free_sizes(case) if arguments.free_sizes else case for case in cases]
    cases = [with_constants(case) if arguments.constants else case for case in cases]
    any_wrong = False
    for opset in arguments.opsets:
        verdicts = sweep(arguments.tenon, cases, opset, arguments.passes)
        counts = ", ".join(f"{len(names)} {verdict}" for verdict, names in sorted(verdicts.items()))
        print(f"onnx {onnx.__version__} to opset {opset}: {counts}", flush=True)
        for verdict in ("wrong", "unjudged"):
            for name, reason in verdicts[verdict]:
                print(f"  {verdict}: {name}: {reason}")
        refusals = Counter(reason for _, reason in verdicts["refused"] if arguments.reasons)
        for reason, count in sorted(refusals.items()):
            print(f"  {count} refused: {reason}")
        any_wrong |= bool(verdicts["wrong"])
    return int(any_wrong)


if __name__ == "__main__":
    sys.exit(main())

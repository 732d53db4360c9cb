"""Counts how many of the installed onnx package's operator tests fold, with constant inputs."""

import argparse
import sys
from dataclasses import dataclass, field
from pathlib import Path

import onnx
from onnx import numpy_helper

import batch

CASES = Path(onnx.__file__).parent / "backend" / "test" / "data" / "node"
# What ONNX's own test runner allows.
RTOL, ATOL = 1e-3, 1e-7


@dataclass
class Tally:
    right: list[str] = field(default_factory=list)
    left: list[str] = field(default_factory=list)
    wrong: list[str] = field(default_factory=list)


def with_constant_inputs(case: Path) -> onnx.ModelProto | None:
    """Nothing if an input or output is a sequence or an optional, which no constant can hold."""
    model = onnx.load(case / "model.onnx")
    graph = model.graph
    if not all(value.type.HasField("tensor_type") for value in [*graph.input, *graph.output]):
        return None
    for index, value in enumerate(graph.input):
        graph.initializer.append(onnx.load_tensor(case / "test_data_set_0" / f"input_{index}.pb"))
        graph.initializer[-1].name = value.name
    del graph.input[:]
    return model


def first_difference(case: Path, outputs: list[batch.Array]) -> str | None:
    for index, got in enumerate(outputs):
        want = onnx.load_tensor(case / "test_data_set_0" / f"output_{index}.pb")
        if problem := batch.difference(numpy_helper.to_array(want), got, RTOL, ATOL):
            return f"{case.name}, output {index}: {problem}"
    return None


def run(tenon: Path, *, alone: bool = False) -> Tally:
    cases = {case: with_constant_inputs(case) for case in sorted(CASES.iterdir())}
    models = {case: model for case, model in cases.items() if model is not None}
    folded = dict(zip(models, batch.fold(tenon, list(models.values()), alone=alone), strict=True))
    tally = Tally()
    for case in cases:
        outputs = folded.get(case)
        if outputs is None:
            tally.left.append(case.name)
        elif isinstance(outputs, str):
            tally.wrong.append(f"{case.name}: {outputs}")
        elif problem := first_difference(case, outputs):
            tally.wrong.append(problem)
        else:
            tally.right.append(case.name)
    return tally


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tenon", type=Path, help="the command, such as build/release/bin/tenon")
    parser.add_argument(
        "--alone", action="store_true", help="one process for each case, with the default budget"
    )
    parser.add_argument("--list", action="store_true", help="name the cases that do not fold")
    arguments = parser.parse_args()
    tally = run(arguments.tenon, alone=arguments.alone)
    for name in tally.left if arguments.list else []:
        print("left:", name)
    for problem in tally.wrong:
        print("wrong:", problem)
    print(
        f"onnx {onnx.__version__}: {len(tally.right)} fold to the expected outputs, "
        f"{len(tally.wrong)} fold wrong, {len(tally.left)} are left"
    )
    return 1 if tally.wrong else 0


if __name__ == "__main__":
    sys.exit(main())

#!/usr/bin/env python3
"""Convert each architecture of the corpus with tenon.from_torch, and compare it with PyTorch.

    convert_modules.py [NAME ...]

Each is converted as a plain module, which is traced, and again scripted. ONNX Runtime then runs it
on inputs that the conversion did not see, with other sizes on the dynamic axes, 1 among them. Exits
with 1 if a result is wrong or a run fails; a refusal is no failure. Runs in the environment that
environment.yml describes, with Tenon's wheel installed.
"""

import sys
import warnings
from collections.abc import Iterable
from typing import Any

import onnx
import torch

import tenon
from corpus import chosen_architectures, print_header, print_row
from judge import difference, nodes, sessions
from make_corpus import CASES, Case, as_if_trained


def shortest(tensor: torch.Tensor, axes: Iterable[int]) -> torch.Tensor:
    for axis in axes:
        tensor = tensor.narrow(axis, 0, 1)
    return tensor


def first_fault(
    model: onnx.ModelProto, module: Any, feeds: list[dict[str, torch.Tensor]]
) -> str | None:
    runtimes = sessions(model.SerializeToString())
    for inputs in feeds:
        result = module(*inputs.values())
        expected = result if isinstance(result, tuple) else [result]
        if not all(want.isfinite().any() for want in expected):
            raise SystemExit("an output has no finite element, so it would prove nothing")
        for runtime in runtimes:
            try:
                actual = runtime.run(None, {name: x.numpy() for name, x in inputs.items()})
            except Exception as error:  # the runtime raises unrelated types
                return f"WRONG: {' '.join(str(error).split())}"
            for want, got in zip(expected, actual, strict=True):
                if problem := difference(want.numpy(), got):
                    return f"WRONG: {problem}"
    return None


def judge(module: Any, converted: Any, case: Case) -> str:
    example = case.inputs(0)
    try:
        model = tenon.from_torch(
            converted, tuple(example.values()), input_names=list(example), dynamic_axes=case.axes
        )
    except tenon.ModelError as error:
        return f"refused: {error.diagnostic.title}"
    onnx.checker.check_model(model, full_check=True)
    feeds = [case.inputs(variant) for variant in ((0, 1) if case.axes else (0,))]
    if case.axes:
        feeds.append({name: shortest(x, case.axes[name]) for name, x in case.inputs(1).items()})
    if fault := first_fault(model, module, feeds):
        return fault
    return f"right, {sum(n.op_type != 'Constant' for n in nodes(model.graph))} operators"


def judge_scripted(module: Any, case: Case) -> str:
    try:
        scripted = torch.jit.script(module)
    except Exception:  # the compiler raises unrelated types
        return "PyTorch cannot script it"
    return judge(module, scripted, case)


def main() -> int:
    names = chosen_architectures(__doc__, CASES)
    warnings.simplefilter("ignore")
    torch.set_grad_enabled(False)
    print_header("Architecture", "Traced", "Scripted")
    verdicts = []
    for name in names:
        torch.manual_seed(0)
        case = CASES[name]
        module = as_if_trained(case)
        # A trace would fix the loop and the branch that such a case is there for.
        traced = "needs scripting" if case.script else judge(module, module, case)
        verdicts += [traced, judge_scripted(module, case)]
        print_row(name, *verdicts[-2:])
    return int(any(verdict.startswith("WRONG") for verdict in verdicts))


if __name__ == "__main__":
    sys.exit(main())

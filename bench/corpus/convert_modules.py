#!/usr/bin/env python3
"""Convert each architecture of the corpus with tenon.from_torch, and compare it with PyTorch.

    convert_modules.py [NAME ...]

Each is converted as a plain module, which is traced, and again scripted. ONNX Runtime then runs it
on inputs that the conversion did not see, with other sizes on the dynamic axes. Exits with 1 if a
result is wrong; a refusal is no failure. Runs in the environment that environment.yml describes,
with Tenon's wheel installed.
"""

import argparse
import itertools
import sys
import warnings
from typing import Any

import onnx
import torch

import tenon
from corpus import print_header, print_row
from judge import difference, nodes, sessions
from make_corpus import CASES, Case, as_if_trained


def judge(module: Any, converted: Any, case: Case) -> str:
    example = case.inputs(0)
    try:
        model = tenon.from_torch(
            converted, tuple(example.values()), input_names=list(example), dynamic_axes=case.axes
        )
    except tenon.ModelError as error:
        return f"refused: {error.diagnostic.title}"
    onnx.checker.check_model(model, full_check=True)
    variants = (0, 1) if case.axes else (0,)
    for runtime, variant in itertools.product(sessions(model.SerializeToString()), variants):
        inputs = case.inputs(variant)
        result = module(*inputs.values())
        actual = runtime.run(None, {name: tensor.numpy() for name, tensor in inputs.items()})
        for want, got in zip(
            result if isinstance(result, tuple) else [result], actual, strict=True
        ):
            if not want.isfinite().any():
                raise SystemExit("an output has no finite element, so it would prove nothing")
            if problem := difference(want.numpy(), got):
                return f"WRONG: {problem}"
    return f"right, {sum(n.op_type != 'Constant' for n in nodes(model.graph))} operators"


def judge_scripted(module: Any, case: Case) -> str:
    try:
        scripted = torch.jit.script(module)
    except Exception:  # the compiler raises unrelated types
        return "PyTorch cannot script it"
    return judge(module, scripted, case)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of: {', '.join(CASES)}")
    names = parser.parse_args().names or list(CASES)
    if unknown := set(names) - set(CASES):
        parser.error(f"no such architecture: {', '.join(unknown)}")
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

#!/usr/bin/env python3
"""Convert each architecture of the deployed set with tenon.from_torch, and compare it with PyTorch.

    convert_deployed.py [NAME ...]

ONNX Runtime runs each on the set's inputs, which have other sizes and an empty cache, and on
sequences of length 1. Exits with 1 unless all are right: to stop at a check is a failure too. Runs
in the environment that environment.yml describes, with Tenon's wheel installed.
"""

import sys
import warnings

import onnx
import torch
from torch import Tensor

import tenon
from convert_modules import first_fault
from corpus import chosen_architectures, print_header, print_row
from deployed_models import ARCHITECTURES, Case, build
from judge import nodes


def one_token(case: Case, feed: dict[str, Tensor]) -> dict[str, Tensor]:
    """With sequences of length 1, and a mask that is shorter by as much."""
    places = [(name, axis, size) for name in feed for axis, size in case.axes[name].items()]
    surplus = max((feed[n].size(axis) - 1 for n, axis, size in places if size == "seq"), default=0)
    return feed | {
        name: feed[name].narrow(axis, 0, feed[name].size(axis) - surplus)
        for name, axis, size in places
        if size in ("seq", "total")
    }


def judge(case: Case) -> tuple[str, int, int]:
    """The verdict, and the numbers of operators and of lines whose conditions are checked."""
    example = case.feeds[0]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", tenon.TenonWarning)
        model = tenon.from_torch(
            case.module, tuple(example.values()), input_names=list(example), dynamic_axes=case.axes
        )
    onnx.checker.check_model(model, full_check=True)
    feeds = [*case.feeds, *(one_token(case, feed) for feed in case.feeds)]
    return (
        first_fault(model, case.module, feeds) or "right",
        sum(node.op_type != "Constant" for node in nodes(model.graph)),
        sum("torch-trace-condition" in str(each.message) for each in caught),
    )


def main() -> int:
    names = chosen_architectures(__doc__, ARCHITECTURES)
    warnings.simplefilter("ignore")
    torch.set_grad_enabled(False)
    print_header("Architecture", "Result", "Operators", "Checked lines")
    verdicts = []
    for name in names:
        verdict, operators, checks = judge(build(name))
        verdicts.append(verdict)
        print_row(name, verdict, str(operators), str(checks))
    return int(any(verdict != "right" for verdict in verdicts))


if __name__ == "__main__":
    sys.exit(main())

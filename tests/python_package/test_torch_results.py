"""Modules on which `from_torch` gives PyTorch's answer, or says that it cannot."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pytest
from torch_support import MARKS, Tensor, nn, results, torch

import tenon

pytestmark = MARKS
F = nn.functional


@dataclass
class Case:
    function: Callable[[Tensor], Tensor]
    example: Tensor
    other: Tensor | None = None
    """What the model runs on. The axes on which it differs from the example are dynamic."""
    stops: bool = False
    """Whether the model warns of a condition, and stops at its check."""


class TwoResults(torch.autograd.Function):
    @staticmethod
    def forward(_, x):
        return x.exp(), x.sin()


class WithTables(torch.autograd.Function):
    @staticmethod
    def forward(_, x, tables):
        return x * tables[0]


class HandsBack(torch.autograd.Function):
    """Returns what was computed outside it: PyTorch's exporter asserts in its DCE."""

    @staticmethod
    def forward(_ctx, _x, held):
        return held[0]


class Placeholder(torch.autograd.Function):
    """Its `symbolic` is its meaning in ONNX; `forward` only gives a shape while tracing."""

    @staticmethod
    def forward(_, x):
        return torch.zeros(3) if torch.jit.is_tracing() else x.sin()

    @staticmethod
    def symbolic(g, x):
        return g.op("Sin", x)


def ramp(*shape):
    return torch.arange(float(np.prod(shape))).view(shape)


def pad_to_eight(x):
    return F.pad(x, (0, 8 - x.shape[1] % 8)) if x.shape[1] % 8 else x


CASES = {
    "half times a large number": Case(lambda x: x * 70000.0, torch.tensor([0.01]).half()),
    "half over a large number": Case(lambda x: x / 100000, torch.tensor([50000.0]).half()),
    "half log_sigmoid": Case(F.logsigmoid, torch.tensor([-12.0, 3.0]).half()),
    "shift by all bits": Case(lambda x: x >> 31, torch.tensor([-5, 5], dtype=torch.int32)),
    "atan2 of minus zero": Case(lambda x: torch.atan2(x + 1, -x), torch.tensor([0.0])),
    "log1p of a small number": Case(torch.log1p, torch.tensor([1e-8, 3e-7])),
    "expm1 of a small number": Case(torch.expm1, torch.tensor([1e-8, 3e-7])),
    "erfc of a large number": Case(torch.erfc, torch.tensor([4.0])),
    "bilinear size": Case(
        lambda x: F.interpolate(x, scale_factor=0.58, mode="bilinear"), ramp(1, 1, 50, 50)
    ),
    "nearest, same length": Case(lambda x: F.interpolate(x, scale_factor=1.1), ramp(1, 1, 4, 1)),
    "nearest, twice the length": Case(
        lambda x: F.interpolate(x, scale_factor=2.1), ramp(1, 1, 4, 1)
    ),
    "celu, negative alpha": Case(lambda x: F.celu(x, -1.0), torch.tensor([1.0, -1.0])),
    "affine_grid of one row": Case(
        lambda x: F.affine_grid(x, [1, 1, 1, 2], True), torch.eye(2, 3)[None]
    ),
    "einsum, upper case": Case(lambda x: torch.einsum("aB", x), ramp(2, 3)),
    "einsum, summed ellipsis": Case(lambda x: torch.einsum("...j->j", x), ramp(2, 3)),
    "aliases": Case(lambda x: torch.greater(torch.divide(x, 2), torch.negative(x)), ramp(3) - 1),
    "function with two results": Case(lambda x: torch.sub(*TwoResults.apply(x)), ramp(3)),
    "function with a list": Case(lambda x: WithTables.apply(x, [ramp(2, 4)]), ramp(4)),
    "function that hands back": Case(
        lambda x: HandsBack.apply(x, [x.relu()]) + 1, ramp(3), ramp(3) - 1
    ),
    "function with a symbolic": Case(Placeholder.apply, ramp(3)),
    "branch on a size": Case(
        lambda x: x[:, :512] if x.shape[1] > 512 else x + 0, ramp(1, 16), ramp(1, 600), stops=True
    ),
    "branch that agrees at its edge": Case(
        lambda x: x[:, :512] if x.shape[1] >= 512 else x + 0, ramp(1, 16), ramp(1, 600), stops=True
    ),
    "padding to a multiple": Case(pad_to_eight, ramp(1, 32), ramp(1, 13), stops=True),
    "squeeze at batch 1": Case(
        lambda x: x.mean(1, keepdim=True).squeeze(), ramp(4, 3), ramp(1, 3), stops=True
    ),
    "len of a tensor": Case(lambda x: x.sum(0) / len(x), ramp(2, 3), ramp(5, 3), stops=True),
    "branch on data": Case(
        lambda x: x / x.max() if x.max() > 1 else x + 0, ramp(3) / 4, ramp(3) * 100, stops=True
    ),
    "number read from data": Case(
        lambda x: x / x.abs().max().item(), ramp(3), ramp(3) * 9, stops=True
    ),
}


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_the_answer_is_pytorchs_or_there_is_none(case):
    x = case.example if case.other is None else case.other
    axes = [i for i, size in enumerate(x.shape) if size != case.example.size(i)]

    def convert():
        return tenon.from_torch(lambda x: case.function(x), case.example, dynamic_axes={"x": axes})

    if case.stops:
        with pytest.warns(tenon.TenonWarning, match="torch-trace-condition"):
            model = convert()
        with pytest.raises(Exception, match=r"tenon\.check: test_torch_results\.py:\d+"):
            results(model, x)
        x = case.example
    else:
        model = convert()
    got, want = results(model, x)["output"], case.function(x.clone()).numpy()
    tolerance = 1e-2 if want.dtype == np.float16 else 1e-4
    np.testing.assert_allclose(got, want, rtol=tolerance, atol=0, strict=True)

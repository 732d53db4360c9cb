"""What the tests of `from_torch` share. Importing it skips a file if PyTorch is missing."""

import io

import numpy as np
import onnx
import pytest
from support import names, run

torch = pytest.importorskip("torch", reason="PyTorch is not installed")
nn, Tensor = torch.nn, torch.Tensor
MARKS = [
    pytest.mark.filterwarnings("error::tenon.TenonWarning", "ignore::DeprecationWarning"),
    pytest.mark.usefixtures("torch_seed"),
]


def reloaded(module):
    return torch.jit.load(io.BytesIO(module.save_to_buffer()))


def traced(module, example):
    return torch.jit.trace(module.eval(), example, strict=False, check_trace=False)


FORMS = {
    "plain": lambda module, _: module,
    "traced": traced,
    "scripted": lambda module, _: torch.jit.script(module),
    "loaded": lambda module, _: reloaded(torch.jit.script(module)),
    "loaded trace": lambda module, example: reloaded(traced(module, example)),
    "frozen": lambda module, _: torch.jit.freeze(torch.jit.script(module.eval())),
}
every_form = pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)


def results(model, *inputs):
    onnx.checker.check_model(model, full_check=True)
    return run(model, dict(zip(names(model.graph.input), map(np.asarray, inputs), strict=True)))


def assert_close(actual, expected):
    torch.testing.assert_close(torch.from_numpy(actual), expected.detach())


def assert_exact(actual, expected):
    torch.testing.assert_close(torch.from_numpy(actual), expected.detach(), rtol=0, atol=0)


class Holder(nn.Module):
    def __init__(self, weight):
        super().__init__()
        self.register_buffer("weight", weight)

    def forward(self, index):
        return self.weight.index_select(0, index)

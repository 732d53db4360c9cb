"""What a trace would miss is kept by `from_torch`, or reported."""

import numpy as np
import pytest
from torch_support import MARKS, Tensor, assert_close, nn, results, torch

import tenon

pytestmark = MARKS


def test_an_autograd_function_is_inlined():
    class Cube(torch.autograd.Function):
        @staticmethod
        def forward(_, x):
            return x * x * x * 1.23456789

    x = torch.randn(3)
    assert_close(results(tenon.from_torch(lambda x: Cube.apply(x), x), x)["output"], Cube.apply(x))


def test_the_check_finds_what_a_trace_missed(tmp_path):
    def function(x):
        return x + (1 if torch.jit.is_tracing() else 2)

    with pytest.raises(tenon.PassError, match="differs from PyTorch's"):
        tenon.from_torch(function, torch.ones(2), output=tmp_path / "m.onnx", check=True)
    assert not (tmp_path / "m.onnx").exists()


def test_data_stays_in_the_trace():
    class Old(nn.Linear):
        def forward(self, x):
            return super().forward(x.data) + (2 * x).data.sum() + self.bias.data

    module, x = Old(3, 2), torch.randn(2, 3)
    model = tenon.from_torch(module, torch.zeros(2, 3))
    assert_close(results(model, x)["output"], module(x))
    assert "data" not in vars(Tensor)


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize("batch", [1, 6])
@pytest.mark.parametrize(
    "function",
    [
        lambda x: x / x.shape.numel(),
        lambda x: x / len(x),
        lambda x: sum(x[i] for i in range(x.size(0))),
        lambda x: torch.cat(x.split(1)[::-1]),
        lambda x: x + torch.from_numpy(np.arange(int(x.size(0)))[:, None]),
        lambda x: x[:, 0] if x.size(0) in (1, 6) else x[:, 1],
    ],
)
def test_a_trace_that_fixes_a_dynamic_size_gets_a_warning(function, batch):
    x = torch.randn(batch, 3)
    with pytest.warns(tenon.TenonWarning, match="only for the example's sizes") as caught:
        tenon.from_torch(function, x, dynamic_axes={"x": [0]})
    (found,) = [w.message.diagnostic for w in caught if w.category is tenon.TenonWarning]
    assert found.code == "torch-trace-depends-on-size"
    assert f"x of shape [{2 if batch == 1 else 3}, 3]" in found.message
    assert found.location == f"{__file__}:{function.__code__.co_firstlineno}"
    assert_close(results(tenon.from_torch(function, x), x)["output"], function(x))


def test_squeezing_a_dynamic_axis_gets_a_warning():
    with pytest.warns(tenon.TenonWarning, match="torch-trace-depends-on-size"):
        tenon.from_torch(lambda x: x.squeeze(), torch.ones(1, 3), dynamic_axes={"x": [0]})


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.reshape(x.size(0) * 3) / x.numel(),
        lambda x: sum(x[:, i] for i in range(x.size(1))),
        lambda x: x.masked_fill(x > 0, float("nan")).isnan() + x,
        lambda x: x[5],  # only a larger size will do
        lambda x: x + torch.ones(7, 3)[: x.size(0)] + x[5],  # neither will
    ],
)
def test_a_trace_that_follows_a_dynamic_size_gets_no_warning(function):
    model = tenon.from_torch(function, torch.randn(6, 3), dynamic_axes={"x": [0]})
    x = torch.randn(7, 3)
    assert_close(results(model, x)["output"], function(x))

"""What a trace would miss is kept by `from_torch`, or reported."""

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

"""What a trace would miss is kept by `from_torch`, or reported."""

from concurrent.futures import ThreadPoolExecutor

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


def in_another_thread(x):
    with ThreadPoolExecutor(1) as pool:
        return x + pool.submit(torch.sin, x).result()


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * 2 if isinstance(x.size(0), int) else x * 3,
        lambda x: x.sin() if torch.jit.is_tracing() else x.cos(),
        lambda x: x.sin() if torch.jit.is_tracing() else (x.sin(), x),
        in_another_thread,
    ],
)
def test_a_module_that_differs_from_its_trace_is_refused(function):
    x = torch.zeros(2, 3)
    with pytest.raises(tenon.ModelError, match=r'differs from PyTorch.*assume="trace"'):
        tenon.from_torch(function, x)
    assert len(tenon.from_torch(function, x, assume="trace").graph.output) == 1


def test_a_module_may_take_another_way_to_the_same_results():
    def square(x):
        return x * x if torch.jit.is_tracing() else x**2

    def bounded(x):
        return nn.functional.one_hot(x.long(), 3) if not torch.jit.is_tracing() else eye[x.long()]

    x, eye = torch.ones(50), torch.eye(3, dtype=torch.int64)
    for function in (square, bounded):
        assert_close(results(tenon.from_torch(function, x), x * 2)["output"], function(x * 2))


def test_a_view_is_trusted_only_if_it_is_one_at_every_size():
    def by_luck(x):
        y = x * 2
        y.t().reshape(-1).add_(1)
        return y

    def always(x):
        y = x * 2
        y.unsqueeze(0).reshape(-1).add_(1)
        return y

    row, rows = torch.ones(1, 3), torch.randn(2, 3)
    assert_close(results(tenon.from_torch(by_luck, row), row)["output"], by_luck(row))
    with pytest.raises(tenon.ModelError, match="aten::reshape"):
        tenon.from_torch(by_luck, row, dynamic_axes={"x": [0]})
    model = tenon.from_torch(always, row, dynamic_axes={"x": [0]})
    assert_close(results(model, rows)["output"], always(rows))

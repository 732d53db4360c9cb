"""Where PyTorch's tracer departs from Python, the model follows Python or is refused."""

import math

import pytest
from torch_support import MARKS, assert_close, nn, results, torch

import tenon

pytestmark = MARKS
ROWS = {"x": [0]}


def ramp(rows):
    return torch.arange(1.0, rows * 3 + 1).view(rows, 3)


def assert_right(function, rows, others, **options):
    model = tenon.from_torch(function, ramp(rows), **options)
    assert not any("tenon.check" in node.name for node in model.graph.node)
    for x in map(ramp, (rows, *others)):
        assert_close(results(model, x)["output"], function(x))


def shifts_in_place(x):
    a = b = x.size(0)
    b <<= 1
    return x * a + b


NUMBERS = {
    "floor of a float": lambda x: x * (x.size(0) * 1.16 // 1),
    "steps": lambda x: torch.arange(0, 1, 1 / x.size(0)) + x.sum(),
    "negative power": lambda x: x * x.size(0) ** -1,
    "sum of truths": lambda x: x * ((x.size(0) > 1) + (x.size(0) > 2)),
    "divmod": lambda x: x * divmod(x.size(0), 3)[1] + divmod(70, x.size(0))[0],
    "beside a double": lambda x: (x.double() * (x.size(0) / 7) - x.size(0) * x.double() / 7) * 1e6,
    "beside a half": lambda x: x.half().min() * (x.size(0) / 2),
    "beside an int32": lambda x: x.int().max() * x.size(0),
    "beside a range": lambda x: (torch.arange(x.size(0)) + 0.5) * x.sum(),
    "in place": shifts_in_place,
    "torch._check": lambda x: torch._check(x.size(0) > 0) or x + 1,
}


@pytest.mark.parametrize("function", NUMBERS.values(), ids=NUMBERS)
def test_a_size_computes_as_a_python_number(function):
    assert_right(function, 4, [1, 25], dynamic_axes=ROWS)


def test_python_reads_a_float_with_all_its_digits():
    assert_right(lambda x: x[: int(x.size(0) * 0.29), : math.ceil(x.size(0) * 0.07) - 6], 100, [])


def assigning(index, value):
    def function(x):
        y = x.clone()
        y[index] = value(x)
        return y

    return function


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize("rows", [1, 4])
@pytest.mark.parametrize(
    "function",
    [
        assigning(slice(None), lambda x: x[0]),
        assigning((slice(None), slice(2)), lambda x: x[:, 2:]),
        assigning((slice(None), 0), lambda x: x[None, :, 1]),
        assigning((slice(None), [0, 1]), lambda x: x[:, 1:]),
    ],
)
def test_an_assignment_broadcasts_at_any_size(function, rows):
    assert_right(function, rows, [1, 5], dynamic_axes=ROWS)
    model = tenon.from_torch(torch.jit.trace(function, ramp(rows)), ramp(rows), dynamic_axes=ROWS)
    assert_close(results(model, ramp(5))["output"], function(ramp(5)))


def test_a_tensor_that_a_call_hands_back_for_the_example_is_still_itself():
    @torch.jit.script
    def once(x):
        return x if x.size(0) > 3 else x * 2

    @torch.jit.script
    def twice(x):
        y = x + 1
        return y, (y if x.size(0) > 3 else y * 2)

    def broadcasts(x):
        row = x[:1]
        return torch.broadcast_tensors(row, x)[0].sum() + row.sum()

    assert_right(lambda x: once(x) + x, 4, [2], dynamic_axes=ROWS)
    assert_right(lambda x: torch.sub(*twice(x)), 4, [2], dynamic_axes=ROWS)
    assert_right(broadcasts, 1, [2], dynamic_axes=ROWS)


def test_a_function_can_be_scripted_during_the_trace():
    @torch.jit.script_if_tracing
    def count(x):
        return torch.arange(torch.numel(x)).sum() + x

    assert_right(lambda x: count(x), 4, [2], dynamic_axes=ROWS)


@pytest.mark.parametrize("attempt", [lambda x: x.view(-1, 9), lambda x: x[5]])
def test_a_failure_that_the_module_catches_is_refused(attempt):
    def function(x):
        try:
            return attempt(x)
        except (RuntimeError, IndexError):
            return x * 2

    with pytest.raises(tenon.ModelError, match=r"gaps\.py:\d+ fails for the example, and the"):
        tenon.from_torch(function, ramp(4))


def test_a_failure_under_the_tracer_alone_is_explained():
    with pytest.raises(tenon.ModelError, match=r"TypeError at .*gaps\.py:\d+ only while it is"):
        tenon.from_torch(lambda x: nn.AvgPool1d(x.size(1))(x), ramp(4))


def test_a_size_that_is_read_unseen_is_refused():
    with pytest.raises(tenon.ModelError, match="differs from PyTorch's"):
        tenon.from_torch(lambda x: x * torch.ops.aten.size(x, 0), ramp(4), dynamic_axes=ROWS)

"""A trace holds only under what Python read while it was made: that is proved, or checked."""

import copy
import math
import sys

import numpy as np
import onnx
import pytest
from conditions_support import ROWS, assert_checked, assert_free, assert_stops, convert, ramp
from support import operators
from torch_support import MARKS, Tensor, assert_close, nn, results, torch, traced

import tenon
from tenon._torch.conditions.tracing import record_trace

pytestmark = MARKS
F = nn.functional

SIZE_READS = {
    "if": lambda x: x * 2 if x.size(0) > 3 else x + 1,
    "len": lambda x: x / len(x),
    "int": lambda x: x / int(x.size(0)),
    "float": lambda x: x / float(x.size(0)),
    "complex": lambda x: x / complex(x.size(0)).real,
    "range": lambda x: sum(x[i] for i in range(x.size(0))),
    "index of a list": lambda x: x * [1, 2, 3, 4, 5][x.size(0)],
    "repeated list": lambda x: torch.cat([x] * x.size(0)),
    "numel of a shape": lambda x: x / x.shape.numel(),
    "numel as a function": lambda x: x / int(torch.numel(x)),
    "equal shapes": lambda x: x * 2 if x.shape == (4, 3) else x + 1,
    "same size": lambda x: x * 2 if x.is_same_size(torch.ones(4, 3)) else x + 1,
    "in a tuple": lambda x: x * 2 if x.size(0) in (4, 6) else x + 1,
    "in a set": lambda x: x * 2 if x.size(0) in {4, 6} else x + 1,
    "key": lambda x: x * {4: 2.0}.get(x.size(0), 5.0),
    "str": lambda x: x * {"4": 2.0}.get(str(x.size(0)), 5.0),
    "format": lambda x: x * 2 if f"{x.size(0)}" != "2" else x + 1,
    "text of a shape": lambda x: x * 2 if "4" in repr(x.shape) else x + 1,
    "math": lambda x: x / math.sqrt(x.size(0)),
    "ceil": lambda x: x * math.ceil(x.size(0) / 3),
    "min": lambda x: x * min(x.size(0), 3),
    "tensor of sizes": lambda x: x.sum() * torch.tensor([x.size(0), 1]),
    "numpy of a size": lambda x: x + torch.from_numpy(np.arange(int(x.size(0)))[:, None]),
    "float argument": lambda x: F.layer_norm(x, [3], eps=x.size(0)),
    "argument and number": lambda x: x.view(x.size(0), -1) * int(x.size(0)),
    "stride": lambda x: x * x.t().contiguous().stride(0),
    "iteration": lambda x: sum(row for row in x),
    "unbind": lambda x: x.unbind()[-1],
    "split": lambda x: x.split(2)[-1],
    "chunk": lambda x: x.chunk(4)[-1],
    "count of pieces": lambda x: x * len(x.split(2)),
    "count of rows": lambda x: x * sum(1 for _ in x),
    "count of sections": lambda x: x * len(x.tensor_split(x.size(0))),
    "round": lambda x: x * round(x.size(0) / 2),
    "bit_length": lambda x: x * x.size(0).bit_length(),
    "scale factor": lambda x: F.interpolate(x[None], scale_factor=x.size(0) / 2),
    "baked reshape": lambda x: x.reshape(len(x) * 3) + 1,
}


@pytest.mark.parametrize("function", SIZE_READS.values(), ids=SIZE_READS)
def test_a_read_of_a_dynamic_size_is_checked_and_of_a_fixed_one_is_not(function):
    assert_checked(function, ramp(4), ramp(2), dynamic_axes=ROWS)
    assert_free(function, ramp(4), [-ramp(4)])


DATA_READS = {
    "if": lambda x: x / x.max() if x.max() > 20 else x + 0,
    "item": lambda x: x / x.abs().max().item(),
    "rounded item": lambda x: x / x.exp().std().item(),
    "int": lambda x: x * int(x[0, 0]),
    "float": lambda x: x * float(x.data[0, 0]),
    "tolist": lambda x: x * x.tolist()[1][1],
    "numpy": lambda x: torch.from_numpy(np.sort(x.numpy())) + x,
    "array": lambda x: x * float(np.asarray(x).sum()),
    "dlpack": lambda x: x * float(np.from_dlpack(x).sum()),
    "deep copy": lambda x: copy.deepcopy(x[0]) + 1,
    "in": lambda x: x * 2 if 1.0 in x else x + 1,
    "is_nonzero": lambda x: x * 2 if torch.is_nonzero(x[0, 0] - 1) else x + 1,
    "equal": lambda x: x * 2 if torch.equal(x, ramp(2)) else x + 1,
    "allclose": lambda x: x * 2 if torch.allclose(x, ramp(2)) else x + 1,
    "format": lambda x: x * len(f"{x.max():.0f}"),
    "repr": lambda x: x * len(repr(x)),
    "tensor of elements": lambda x: x[0, :2] * torch.tensor([x[0, 0], x[1, 1]]),
    "len of a selection": lambda x: x * len(x[x > 4]),
    "size of nonzero": lambda x: x * 2 if (x > 4).nonzero().size(0) > 3 else x + 1,
    "pieces of a selection": lambda x: sum(x.masked_select(x > 4)),
}


@pytest.mark.parametrize("function", DATA_READS.values(), ids=DATA_READS)
def test_a_read_of_data_is_checked(function):
    assert_checked(function, ramp(2), ramp(2) * 9)


def test_a_check_lets_every_input_pass_that_goes_the_same_way():
    for function in (DATA_READS["if"], SIZE_READS["if"], lambda x: x * int(x[0, 0])):
        model, _ = convert(function, ramp(4), dynamic_axes=ROWS)
        assert_close(results(model, ramp(5) + 0.5)["output"], function(ramp(5) + 0.5))


def test_a_loop_on_data_checks_each_trip():
    def halve(x):
        while x.max() > 1:
            x = x / 2
        return x

    model = assert_checked(halve, ramp(2), ramp(2) * 2, line=1)
    assert_stops(model, halve, 1, ramp(2) / 2)


def test_a_read_sees_the_tensor_as_it_was_then():
    def function(x):
        y = x.max()
        factor = y.item()
        return y.zero_() + x * factor

    assert_checked(function, ramp(2), ramp(2) * 2, line=2)


def test_a_write_through_a_view_makes_a_constant_depend_on_data():
    def function(x):
        y = torch.zeros(2)
        y[:1].add_(x.max())
        return x * y.sum().item()

    assert_checked(function, ramp(2), ramp(2) * 2, line=3)


def test_nan_and_infinity_are_values_like_others():
    x = torch.tensor([math.nan, math.inf, 1])
    assert_checked(lambda x: x[2:] * len(x.tolist()), x, x.flip(0))


@pytest.mark.parametrize(("rows", "other"), [(4, 1), (1, 4)])
@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.mean(1, keepdim=True).squeeze(),
        lambda x: x.squeeze(0),
        lambda x: x[:, :1].squeeze((0, 1)),
        lambda x: x.relu().squeeze_(),
        lambda x: x * x.squeeze().dim(),
    ],
)
def test_the_rank_after_squeeze_is_checked(function, rows, other):
    assert_checked(function, ramp(rows), ramp(other), dynamic_axes=ROWS)


@pytest.mark.parametrize("function", [lambda x: x.squeeze(), lambda x: sum(x.unbind())])
def test_a_trace_that_the_user_made_is_checked_for_what_it_shows(function):
    script = torch.jit.trace(function, ramp(4))
    model, (found,) = convert(script, ramp(4), dynamic_axes=ROWS)
    assert found.location == f"{__file__}:{function.__code__.co_firstlineno}"
    assert_stops(model, function, 0, ramp(1))
    assert_free(script, ramp(4), [])


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
def test_a_read_in_an_autograd_function_is_checked():
    class Mean(torch.autograd.Function):
        @staticmethod
        def forward(_, x):
            return x.sum(0) / len(x)

    def function(x):
        return Mean.apply(x)

    for form in (function, torch.jit.trace(function, ramp(4))):
        model, _ = convert(form, ramp(4), dynamic_axes=ROWS)
        assert_stops(model, Mean.forward, 2, ramp(2))


def test_every_result_of_a_container_passes_through_the_checks():
    class Pieces(nn.Module):
        def forward(self, x):
            return {"first": x.unbind()[0], "sum": x.sum()}

    model, _ = convert(traced(Pieces(), ramp(2)), ramp(2), dynamic_axes=ROWS)
    assert results(model, ramp(2))["sum"] == 21
    assert_stops(tenon.optimize(model, keep_outputs="sum"), Pieces.forward, 1, ramp(3))


def test_the_length_of_a_list_from_a_script_is_checked():
    @torch.jit.script
    def rows(x: Tensor) -> list[Tensor]:
        return [x[i] for i in range(x.size(0))]

    model = tenon.from_torch(lambda x: rows(x)[-1], ramp(2), dynamic_axes=ROWS)
    assert_close(results(model, ramp(2))["output"], ramp(2)[-1])
    with pytest.raises(Exception, match="another length"):
        results(model, ramp(3))


def test_no_later_operator_proves_a_condition():
    def function(x, y):
        return y.view(x.size(0), 3) + 1 if x.size(0) == y.size(0) else y

    model, _ = convert(function, (ramp(2), ramp(2)), dynamic_axes={"x": [0], "y": [0]})
    for each in (model, tenon.optimize(model)):
        assert_stops(each, function, 1, ramp(2), ramp(3))


@pytest.mark.parametrize("opset", [11, 12, 13, 17, 18, 23])
def test_checks_survive_later_passes_and_other_opsets(opset, tmp_path):
    def function(x):
        return x[:0] * x.max().item() if x.size(0) > 3 else x

    model = assert_checked(function, ramp(4), ramp(0), 1, dynamic_axes=ROWS, opset=opset)
    path = tmp_path / "model.onnx"
    onnx.save(model, path)
    tenon.optimize(path, output=path, opset=34 - opset)
    for other in (ramp(0), ramp(2), ramp(5)):
        assert_stops(onnx.load(path), function, 1, other)


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.int32, torch.half, torch.double])
def test_values_and_results_of_any_type_are_checked(dtype):
    x = torch.tensor([1, 0]).to(dtype)
    assert_checked(lambda x: x[: len(x.tolist())], x, x.flip(0), opset=11)


def test_weights_are_constants():
    class Scaled(nn.Linear):
        def forward(self, x):
            return super().forward(x) * self.bias[0].item() if self.weight.any() else x

    assert_free(nn.Sequential(Scaled(3, 2)), ramp(2), [ramp(5)], dynamic_axes={"input": [0]})


def test_a_convolution_keeps_its_line():
    def function(x):
        return F.conv1d(x[None], torch.ones(1, 2, 1))

    script = record_trace(nn.Module(), lambda x: {"y": function(x)}, [ramp(2)])
    source = script.graph.findNode("aten::_convolution").sourceRange()
    assert source.startswith(f"{__file__}({function.__code__.co_firstlineno + 1})")


def test_the_warning_says_what_to_do_and_assume_leaves_the_check_out():
    function = SIZE_READS["len"]
    _, (found,) = convert(function, ramp(4), dynamic_axes=ROWS)
    assert str(found).startswith("warning: the trace holds only under a condition")
    assert 'assume="trace"' in str(found)
    model = tenon.from_torch(function, ramp(4), dynamic_axes=ROWS, assume="trace")
    assert len(operators(model)) == 1
    assert_close(results(model, ramp(2))["output"], ramp(2) / 4)
    model = tenon.from_torch(lambda x: x.squeeze() + 1, ramp(4), dynamic_axes=ROWS, assume="trace")
    assert operators(model) == ["Add"]
    with pytest.raises(tenon.UsageError, match="assume is one of 'trace', 'declared-shapes', not"):
        tenon.from_torch(function, ramp(4), assume="all")


def test_a_write_through_numpy_is_refused():
    def function(x):
        y = torch.zeros(3)
        y.numpy()[0] = 5
        return x + y

    with pytest.raises(tenon.ModelError, match="written to outside PyTorch"):
        tenon.from_torch(function, ramp(2))


def test_a_tensor_that_escapes_the_trace_is_refused():
    with pytest.raises(tenon.ModelError, match="a trace cannot follow"):
        tenon.from_torch(lambda x: x + x.clone().resize_(3), ramp(2))


def test_an_assignment_to_data_stays_in_the_trace():
    def function(x):
        y = x + 1
        y.data = x * 2
        return y

    assert_free(function, ramp(2), [-ramp(2)])


def test_pytorch_is_left_as_it_was():
    def state():
        return dict(vars(Tensor)), torch.equal, torch.numel, torch.arange, sys.gettrace()

    before = state()
    convert(SIZE_READS["if"], ramp(4), dynamic_axes=ROWS)
    with pytest.raises(ZeroDivisionError):
        tenon.from_torch(lambda x: x * (len(x) // 0), ramp(4))
    assert state() == before


def test_an_input_that_counts_the_pieces_is_refused_by_name():
    with pytest.raises(tenon.ModelError, match="aten::tensor_split cannot be converted"):
        convert(lambda x, n: torch.tensor_split(x, n), (ramp(4), torch.tensor(2)))

"""`from_torch` of an ExportedProgram, and the archives that PyTorch saves of the same programs."""

from collections import namedtuple

import numpy as np
import pytest
from support import names
from torch_support import MARKS, assert_close, nn, results, torch

import tenon

pytestmark = MARKS
DYNAMIC = torch.export.Dim.DYNAMIC


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *args):
        return self.function(*args)


def exported(function, *example, dynamic=True):
    shapes = (tuple({0: DYNAMIC} for _ in example),) if dynamic else None
    return torch.export.export(Function(function), example, dynamic_shapes=shapes)


@pytest.fixture(params=["program", "archive", "decomposed"])
def convert(request, tmp_path):
    def run(program):
        if request.param == "program":
            return tenon.from_torch(program, check=True)
        if request.param == "decomposed":
            program = program.run_decompositions()
        torch.export.save(program, tmp_path / "model.pt2")
        return tenon.optimize(tmp_path / "model.pt2")

    return run


def assert_same(model, function, *inputs):
    expected = torch.utils._pytree.tree_leaves(function(*(x.clone() for x in inputs)))
    for actual, wanted in zip(results(model, *inputs).values(), expected, strict=True):
        assert_close(actual, torch.as_tensor(wanted))


def test_layers(convert):
    net = nn.Sequential(
        *(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.GroupNorm(2, 4), nn.MaxPool2d(2), nn.GELU()),
        *(nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.LayerNorm(16), nn.Dropout(), nn.Linear(16, 5)),
        nn.LogSoftmax(1),
    ).eval()
    nn.init.normal_(net[1].running_mean)
    net[0].to(memory_format=torch.channels_last)
    model = convert(exported(net, torch.randn(2, 3, 10, 10)))
    for batch in (1, 3):
        assert_same(model, net, torch.randn(batch, 3, 10, 10))


def sizes(x):
    n = x.size(0)
    ramp = torch.arange(torch.sym_max(n // 2, 1) + n % 3 + n**2)
    return ramp * (n / 4), x.new_ones(torch.sym_int(n * 1.5) + 2), n - 1


def writes(x):
    y = x * 2
    y[:, 1] += 1
    y.reshape(-1).mul_(3)
    return y.to(torch.float64), y.softmax(1)


def without_gradients(x):
    with torch.no_grad():
        y = x.sin()
    with torch.autocast("cpu", enabled=False):
        return y @ y.T


def branch(x):
    return torch.cond(x.sum() > 0, lambda x: x.sin() * x.size(0), lambda x: x.cos(), (x,))


def loop(x):
    def body(count, y):
        return count + 1, y * 2

    return torch.while_loop(lambda _, y: y.abs().sum() < 50, body, (torch.tensor(0), x))


def scanned(x):
    from torch._higher_order_ops import scan

    return scan(lambda total, row: (total + row, total * row), torch.ones(3), x)


def mapped(x):
    from torch._higher_order_ops import map

    return map(lambda row, scale: row.cumsum(0) * scale, x.T, x.sum())


@pytest.mark.parametrize(
    "function", [sizes, writes, without_gradients, branch, loop, scanned, mapped]
)
def test_programs(convert, function):
    model = convert(exported(function, torch.randn(4, 3)))
    for x in (torch.rand(5, 3), -torch.rand(1, 3)):
        assert_same(model, function, x)


def test_sizes_that_depend_on_data_need_no_check(convert):
    def select(x):
        return x[x > 0], x.nonzero(), x[x[:, 0] > 0]

    model = convert(exported(select, torch.randn(4, 3), dynamic=False))
    for x in (torch.randn(4, 3), torch.zeros(4, 3)):
        assert_same(model, select, x)


def test_autocast_rounds_the_operands(convert):
    def product(x):
        with torch.autocast("cpu", torch.float16):
            return x @ x.T

    assert_same(convert(exported(product, torch.randn(4, 1))), product, torch.randn(3, 1))


def test_a_branch_on_a_size_is_checked(convert):
    def windowed(x):
        return x[3:] if x.size(0) > 3 else x

    program = exported(windowed, torch.randn(8))
    with pytest.warns(tenon.TenonWarning, match="torch-export-condition"):
        model = convert(program)
    assert_same(model, windowed, torch.randn(6))
    with pytest.raises(Exception, match=r"tenon\.check"):
        results(model, torch.randn(2))
    assert len(tenon.from_torch(program, assume="trace").graph.node) == 1


def test_a_buffer_and_an_input_that_are_written(convert):
    class Counter(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("count", torch.ones(2))

        def forward(self, x):
            self.count.add_(1)
            return x.mul_(2) + self.count

    net = Counter()
    with pytest.warns(tenon.TenonWarning, match="torch-write-outside"):
        model = convert(torch.export.export(net, (torch.ones(2),)))
    assert results(model, torch.ones(2))["output"].tolist() == [4, 4]
    assert net.count.tolist() == [1, 1]


def test_names_are_those_of_a_trace(convert):
    class Nested(nn.Module):
        def forward(self, pairs, scale, *args, extra):
            return {"sum": pairs[0][1] * scale + args[0], "rest": [extra["a"] + 1, None]}

    x = [torch.randn(2) for _ in range(4)]
    args, kwargs = ([(x[0], x[1])], 2, x[2]), {"extra": {"a": x[3]}}
    traced = tenon.from_torch(Nested(), args, example_kwargs=kwargs)
    model = convert(torch.export.export(Nested(), args, kwargs))
    assert names(model.graph.input) == names(traced.graph.input)
    assert names(model.graph.output) == names(traced.graph.output) == ["sum", "rest.0"]


def test_guards_on_a_named_tuple_and_an_int():
    Pair = namedtuple("Pair", ["left", "right"])

    class Net(nn.Module):
        def forward(self, pair, n):
            return pair.right + n if pair.right.size(0) % 2 == 0 else pair.left

    example = Pair(torch.ones(3), torch.ones(4)), 5
    program = torch.export.export(Net(), example, dynamic_shapes=(Pair({}, {0: DYNAMIC}), DYNAMIC))
    with pytest.warns(tenon.TenonWarning, match="% 2"):
        model = tenon.from_torch(program, example, check=True)
    assert names(model.graph.input) == ["pair.0", "pair.1", "n"]
    assert results(model, torch.ones(3), torch.ones(2), np.array(-3))["output"].tolist() == [-2, -2]


def test_keywords_name_a_programs_ports_and_axes():
    program = exported(torch.add, torch.ones(4, 3), torch.ones(4, 3))
    model = tenon.from_torch(
        program, input_names=["a", "b"], output_names=["y"], dynamic_axes={"a": {0: "batch"}}
    )
    ports = [*model.graph.input, *model.graph.output]
    assert names(ports) == ["a", "b", "y"]
    assert {port.type.tensor_type.shape.dim[0].dim_param for port in ports} == {"batch"}
    with pytest.raises(tenon.ModelError, match="exported with the size 3"):
        tenon.from_torch(program, dynamic_axes={"args.0": [1]})
    with pytest.raises(tenon.UsageError, match="does not fit the program's arguments"):
        tenon.from_torch(program, torch.ones(4, 3))
    with pytest.raises(tenon.UsageError, match="constant_inputs"):
        tenon.from_torch(program, constant_inputs=["args.0"])
    with pytest.raises(tenon.UsageError, match="cannot be traced"):
        tenon.from_torch(program, capture="trace")


def test_a_module_is_captured_by_export_as_in_eval_mode():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.fc, self.drop = nn.Linear(3, 2), nn.Dropout()

        def forward(self, batch, gain):
            return {"y": branch(self.drop(self.fc(batch["x"]))) * gain}

    net, example = Net(), ({"x": torch.randn(4, 3)}, torch.tensor(2.0))
    options = {"dynamic_axes": {"batch": {0: "n"}}, "constant_inputs": "gain", "check": True}
    model = tenon.from_torch(net, example, capture="export", **options)
    assert net.training
    assert (names(model.graph.input), names(model.graph.output)) == (["batch.x"], ["y"])
    assert model.graph.input[0].type.tensor_type.shape.dim[0].dim_param == "n"
    assert "fc.bias" in names(model.graph.initializer)
    assert_same(model, lambda x: net.eval()({"x": x}, 2.0), torch.randn(1, 3))


def test_a_way_of_capturing_that_fails_suggests_the_other():
    with pytest.raises(tenon.ModelError, match="cannot capture") as refusal:
        tenon.from_torch(lambda x: x if x.sum() > 0 else -x, torch.ones(2), capture="export")
    assert 'capture="trace"' in refusal.value.__notes__[-1]
    with pytest.raises(tenon.ModelError) as refusal:
        tenon.from_torch(lambda x: x + torch.jit.is_tracing(), torch.ones(2))
    assert 'capture="export"' in refusal.value.__notes__[-1]


def captured(function, *example, axes=(0,)):
    module, names = Function(function), {"args": list(axes)}
    return tenon.from_torch(module, example, capture="export", dynamic_axes=names)


def needs_both(x):
    is_tall, is_wide = bool(x.size(0) > 1), bool(x.size(1) > 1)
    return x + 1 if is_tall or is_wide else x * 5


def after_a_convolution(x):
    y = nn.functional.conv1d(x[None, None, :, 0], torch.ones(1, 1, 1), stride=2)
    return y * 5 if y.size(2) == 1 else y + 1


def in_a_branch(x):
    return torch.cond(x.sum() > 0, lambda x: x * 5 if x.size(0) == 1 else x + 1, torch.neg, (x,))


@pytest.mark.parametrize(
    ("function", "other"),
    [
        (lambda x: x * 5 if x.size(0) == 1 else x + 1, (1, 3)),
        (lambda x: x + 1 if x.size(1) > 1 else x * 5, (3, 1)),
        (lambda x: x.sum(0) if x.size(0) else torch.ones(x.size(1)), (0, 3)),
        (lambda x: x.sum(0) if x.numel() > 0 else torch.ones(x.size(1)), (0, 3)),
        (lambda x: x * int(min(x.size(0), 2)), (1, 3)),
        (lambda x: x * torch.tensor(2.0 if x.size(0) > 1 else 3.0), (1, 3)),
        (lambda x: x * 5 if x.squeeze().dim() == 1 else x + 1, (1, 3)),
        (lambda x: x * 5 if x.T.is_contiguous() else x + 1, (1, 3)),
        (needs_both, (1, 1)),
        (after_a_convolution, (2, 3)),
        (in_a_branch, (1, 3)),
    ],
)
def test_a_branch_on_a_size_of_0_or_1_is_checked(function, other):
    with pytest.warns(tenon.TenonWarning, match="torch-export-condition"):
        model = captured(function, torch.rand(6, 4), axes=(0, 1))
    assert_same(model, function, torch.rand(5, 3))
    with pytest.raises(Exception, match=r"tenon\.check"):
        results(model, torch.rand(other))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x + 1 if x.size(0) > 1 and x.dim() == 7 else x * max(x.size(0), 2),
        lambda x: (x @ x.T).T.contiguous().view(-1),
        lambda x: x[1:] * 2 + x[:-1] + x[-1:].sum(),
        lambda x: x.sum() / max(x.size(0), 1),
        lambda x: x * 2 if (x @ x.T).is_contiguous() else x + 1,
        lambda x: x.sum(0, keepdim=x.size(0) > 1 and x.dim() == 7),
    ],
)
def test_a_captured_module_runs_at_0_and_1(function):
    model = captured(function, torch.rand(4, 3))
    for other in (0, 1, 5):
        assert_same(model, function, torch.rand(other, 3))


def test_a_captured_pool_takes_odd_and_even_sizes():
    pool = nn.MaxPool2d(3, 2, 1)
    assert_same(captured(pool, torch.rand(1, 8, 9), axes=(1, 2)), pool, torch.rand(1, 5, 6))


def test_the_length_of_a_slice_follows_a_short_input():
    def mean_of_two(x):
        return x[:2].sum(0) / x[:2].size(0)

    assert_same(captured(mean_of_two, torch.rand(4, 3)), mean_of_two, torch.rand(1, 3))


def test_a_module_that_exports_only_for_sizes_from_2_on_checks_that():
    def pair(x):
        assert not torch.fx.experimental._config.backed_size_oblivious
        return x / x[:2].size(0)

    with pytest.warns(tenon.TenonWarning, match=">= 2"):
        model = captured(pair, torch.rand(4, 3))
    assert_same(model, pair, torch.rand(2, 3))
    with pytest.raises(Exception, match=r"tenon\.check"):
        results(model, torch.rand(1, 3))

"""`from_torch` against PyTorch itself."""

import collections
import copy
import dataclasses
import enum
import io
import runpy
import types

import numpy as np
import onnx
import pytest
from support import ROOT, names, operators, python, run, sizes

import tenon

torch = pytest.importorskip("torch", reason="PyTorch is not installed")
nn, Tensor = torch.nn, torch.Tensor
pytestmark = pytest.mark.filterwarnings("error::tenon.TenonWarning", "ignore::DeprecationWarning")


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


@pytest.fixture(params=FORMS)
def form(request):
    return FORMS[request.param]


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def results(model, *inputs):
    onnx.checker.check_model(model, full_check=True)
    return run(model, dict(zip(names(model.graph.input), map(np.asarray, inputs), strict=True)))


def assert_close(actual, expected):
    torch.testing.assert_close(torch.from_numpy(actual), expected.detach())


def assert_exact(actual, expected):
    torch.testing.assert_close(torch.from_numpy(actual), expected.detach(), rtol=0, atol=0)


class Pairs(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(4, 3)

    def forward(self, pairs: list[tuple[Tensor, Tensor]]) -> dict[str, Tensor]:
        parts = [self.fc(features) * weight.unsqueeze(1) for features, weight in pairs]
        return {"sum": torch.stack(parts).sum(0), "first part": parts[0]}


def pairs(batch, count=2):
    return [(torch.randn(batch, 4), torch.randint(1, 9, [batch])) for _ in range(count)]


def test_a_list_of_tuples_in_and_a_dict_out(form):
    module, example = Pairs(), pairs(2)
    model = tenon.from_torch(
        form(module, (example,)), example, dynamic_axes={"pairs": {0: "batch"}}, check=True
    )
    assert names(model.graph.input) == ["pairs.0.0", "pairs.0.1", "pairs.1.0", "pairs.1.1"]
    assert sizes(model.graph.output[0]) == ["batch", 3]
    other = pairs(5)
    actual = results(model, *other[0], *other[1])
    assert list(actual) == ["sum", "first part"]
    for name, expected in module(other).items():
        assert_close(actual[name], expected)


class Constants(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = torch.randn(20, dtype=torch.float64)
        self.few = [torch.randn(3, dtype=torch.float64), torch.tensor(1 / 3, dtype=torch.float64)]
        self.by_name = {"é\n": torch.tensor([2**53 + 1, -7])}
        self.gain = 0.1234567890123456
        self.limits = (-float("inf"), 1.0000000000000002e-300)
        self.register_buffer("hidden", torch.randn(20, dtype=torch.float64), persistent=False)

    def forward(self, x, i):
        return (
            x * self.table,
            x[:3] * self.few[0],
            x * self.few[1],
            i + self.by_name["é\n"],
            x * self.gain,
            x * 0.3183098861837,  # prints like 1/pi
            x.clamp(self.limits[0], self.limits[1]),
            x - self.hidden,
            x + torch.full([1], 0.12345678901234, dtype=torch.float64),
        )


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
def test_constants_and_attributes_keep_every_bit(form):
    module, example = Constants(), (torch.randn(20, dtype=torch.float64), torch.tensor([1, 2]))
    actual = results(tenon.from_torch(form(module, example), example), *example)
    for got, expected in zip(actual.values(), module(*example), strict=True):
        assert_exact(got, expected)


class Holder(nn.Module):
    def __init__(self, weight):
        super().__init__()
        self.register_buffer("weight", weight)

    def forward(self, index):
        return self.weight.index_select(0, index)


@pytest.mark.parametrize(
    "name",
    [
        *("bool", "uint8", "int8", "int16", "int32", "int64", "uint16", "uint32", "uint64"),
        *("float16", "bfloat16", "float32", "float64"),
    ],
)
def test_weights_of_every_dtype(name):
    weight = torch.arange(6).reshape(2, 3).to(getattr(torch, name)).t()
    model = tenon.from_torch(torch.jit.script(Holder(weight)), torch.tensor([1]))
    (stored,) = model.graph.initializer
    assert onnx.helper.tensor_dtype_to_np_dtype(stored.data_type).name == name
    assert stored.raw_data == weight.contiguous().view(torch.uint8).numpy().tobytes()


@pytest.mark.parametrize("name", ["e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz"])
def test_weights_of_eight_bit_floats(name):
    class Widen(Holder):
        def forward(self, x):
            return self.weight.float() * x

    module, x = Widen(torch.randn(2, 3).to(getattr(torch, f"float8_{name}")).t()), torch.ones(2)
    assert_exact(results(tenon.from_torch(module, x), x)["output"], module(x))


@pytest.mark.parametrize(
    "weight",
    [
        torch.arange(24.0).reshape(4, 6)[1:, ::2],
        torch.arange(3.0).expand(2, 3),
        torch.arange(24.0).reshape(2, 3, 2, 2).contiguous(memory_format=torch.channels_last),
        torch.arange(8.0)[3::5],
        torch.ones(2, 0),
        torch.tensor([1 + 2j, 3 - 4j]).conj().imag,
    ],
    ids=["sliced", "expanded", "channels last", "one element", "empty", "negated view"],
)
def test_weights_that_are_not_contiguous(weight):
    index = torch.arange(len(weight))
    strides = weight.stride(), weight.data_ptr()
    assert_exact(results(tenon.from_torch(Holder(weight), index), index)["output"], weight.clone())
    assert (weight.stride(), weight.data_ptr()) == strides


def test_tied_weights_are_stored_once(form):
    module = nn.Sequential(nn.Embedding(7, 4), nn.Linear(4, 7, bias=False))
    module[1].weight = module[0].weight
    ids = torch.tensor([[1, 6]])
    model = tenon.from_torch(form(module, ids), ids, passes="none")
    assert [each.dims for each in model.graph.initializer].count([7, 4]) == 1
    assert_close(results(model, ids)["output"], module(ids))


@pytest.mark.parametrize("name", ["conv", "0", "é (a, b): #1"])
@pytest.mark.parametrize("compile_it", [lambda module: module, torch.jit.script])
def test_weights_keep_their_names(name, compile_it):
    module = compile_it(nn.Sequential(collections.OrderedDict({name: nn.Conv1d(2, 3, 1)})))
    model = tenon.from_torch(module, torch.ones(1, 2, 2))
    assert sorted(names(model.graph.initializer)) == [f"{name}.bias", f"{name}.weight"]


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
def test_recurrent_layers(form):
    class Recurrent(nn.Module):
        def __init__(self):
            super().__init__()
            self.lstm = nn.LSTM(3, 4, 2, bidirectional=True, dropout=0.5)

        def forward(self, x):
            return self.lstm(x)

    module, x = Recurrent(), torch.randn(5, 2, 3)
    model = tenon.from_torch(form(module, x), x, dynamic_axes={"x": {0: "time"}}, check=True)
    assert names(model.graph.output) == ["output.0", "output.1.0", "output.1.1"]
    longer = torch.randn(9, 2, 3)
    assert_close(results(model, longer)["output.0"], module.eval()(longer)[0])


@pytest.mark.parametrize("compile_it", [lambda module: module, torch.jit.script])
def test_a_module_in_training_converts_as_in_eval_and_stays_in_training(compile_it):
    plain = nn.Sequential(nn.BatchNorm1d(3), nn.Dropout(), nn.ReLU().eval())
    module, x = compile_it(plain), torch.randn(4, 3) + 5
    before = copy.deepcopy(module.state_dict())
    graph = str(getattr(module, "graph", ""))
    model = tenon.from_torch(module, x, check=True)
    assert [each.training for each in module.modules()] == [True, True, True, False]
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)
    assert str(getattr(module, "graph", "")) == graph
    assert_close(results(model, x)["output"], plain.eval()(x))


@pytest.mark.parametrize("layer", [nn.Dropout(), nn.BatchNorm1d(3)])
def test_a_trace_made_in_training_is_refused(layer):
    x = torch.randn(4, 3)
    with pytest.raises(tenon.ModelError, match="training"):
        tenon.from_torch(torch.jit.trace(layer, x, check_trace=False), x)


@pytest.mark.parametrize("fails", [False, True])
def test_a_module_that_changes_itself_is_left_untouched(fails):
    class Restless(nn.Module):
        def __init__(self):
            super().__init__()
            self.scale = nn.Parameter(torch.ones(2))
            self.register_buffer("steps", torch.ones(2))
            self.calls, self.history = 0, []

        def forward(self, x):
            self.calls += 1
            self.history.append(x)
            self.cache = torch.rand(1)
            self.steps += 1
            self.scale.mul_(2)
            if fails:
                raise KeyError("the module's own")
            return x.add_(self.steps) * self.scale

    module, x = Restless(), torch.zeros(2)
    view, random = module.steps.numpy(), torch.get_rng_state()
    if fails:
        with pytest.raises(KeyError, match="the module's own"):
            tenon.from_torch(module, x)
    else:
        with pytest.warns(tenon.TenonWarning):
            model = tenon.from_torch(module, x, check=True)
        assert results(model, x)["output"].tolist() == [4, 4]
    assert (module.calls, module.history, hasattr(module, "cache")) == (0, [], False)
    assert (module.steps.tolist(), module.scale.tolist(), x.tolist()) == ([1, 1], [1, 1], [0, 0])
    assert module.training and module.scale.requires_grad and torch.is_grad_enabled()
    assert np.shares_memory(view, module.steps.numpy())
    assert torch.equal(random, torch.get_rng_state())


def test_a_scripted_part_that_keeps_state_is_refused_and_left_untouched():
    class Counter(nn.Module):
        def __init__(self):
            super().__init__()
            self.calls, self.seen, self.last = 0, [1.5], torch.zeros(2)

        def forward(self, x):
            self.calls += 1
            self.seen.append(2.5)
            self.last = x + self.last
            return self.last * self.calls

    part = torch.jit.script(Counter())
    with pytest.raises(tenon.ModelError, match="assigns to its attribute 'calls'"):
        tenon.from_torch(nn.Sequential(part), torch.ones(2))
    assert (part.calls, list(part.seen), part.last.tolist()) == (0, [1.5], [0, 0])


def test_a_module_made_in_inference_mode():
    with torch.inference_mode():
        module, x = nn.Linear(2, 2), torch.ones(1, 2)
        inside = tenon.from_torch(module, x, check=True)
    assert tenon.from_torch(module, x, check=True).graph.initializer == inside.graph.initializer


@dataclasses.dataclass
class Result:
    logits: Tensor
    loss: None
    extras: dict


def test_tracing_takes_any_nesting_keywords_and_plain_values():
    point = collections.namedtuple("Point", "x y")

    def function(batch, *rest, mode, mask=None, **more):
        assert mode == "sum" and mask is None
        total = batch["a b"].x - batch["a b"].y * batch["gain"] + rest[0] + more["bias"]
        return Result(total, None, {"n": total.size(0), "bias": [more["bias"], 2.5]})

    x = torch.randn(3)  # given four times, and still four inputs
    model = tenon.from_torch(
        function,
        ({"a b": point(x, x), "gain": 3}, x),
        example_kwargs={"mode": "sum", "mask": None, "bias": x},
        check=True,
    )
    assert names(model.graph.input) == ["batch.a b.0", "batch.a b.1", "rest.0", "bias"]
    a, b, c, d = torch.randn(4, 3)
    actual = results(model, a, b, c, d)
    assert list(actual) == ["logits", "extras.n", "extras.bias.0", "extras.bias.1"]
    assert_close(actual["logits"], a - b * 3 + c + d)
    assert (actual["extras.n"], actual["extras.bias.1"]) == (3, 2.5)


class Mode(enum.Enum):
    ADD = 1
    SUBTRACT = 2


class Steps(nn.Module):
    def __init__(self):
        super().__init__()
        self.mode = Mode.SUBTRACT

    def forward(
        self,
        x: dict[str, Tensor],
        steps: int,
        gain: float,
        mask: Tensor | None = None,
        how: str = "tanh",
        bias: float = 0.25,
    ):
        y = x["a"]
        for _ in range(steps):
            y = y * gain + (x["b"] if self.mode == Mode.ADD else -x["b"])
        if mask is not None:
            y = y * mask
        return (y.tanh() if how == "tanh" else y) + bias

    @torch.jit.export
    def rows(self, x):
        return [x[i] * 2 for i in range(x.size(0))]


def test_a_script_takes_numbers_as_inputs_and_keeps_its_defaults():
    module = torch.jit.script(Steps())
    a, b, mask = torch.randn(3, 2)
    x = {"a": a, "b": b}
    model = tenon.from_torch(module, (x, 2, 1), check=True)
    assert names(model.graph.input) == ["x.a", "x.b", "steps", "gain"]
    assert_close(results(model, a, b, 5, 0.5)["output"], module(x, 5, 0.5))
    model = tenon.from_torch(
        module,
        (x, 3, 0.5, mask),
        example_kwargs={"how": "none"},
        constant_inputs=["steps", "gain", "x.b"],
        input_names=["first", "0/mask"],
        output_names="y",
        opset=13,
        check=True,
    )
    assert (names(model.graph.input), model.opset_import[0].version) == (["first", "0/mask"], 13)
    assert_close(results(model, b, a)["y"], module({"a": b, "b": b}, 3, 0.5, a, "none"))


def test_methods_and_functions():
    x = torch.randn(3, 2)
    rows = tenon.from_torch(torch.jit.script(Steps()).rows, x, dynamic_axes={"x": [0]}, check=True)
    assert len(results(rows, torch.ones(5, 2))["output"]) == 5
    layer = nn.Linear(2, 2)
    assert_close(results(tenon.from_torch(layer.forward, x), x)["output"], layer(x))
    for function in (torch.sigmoid, torch.jit.trace(torch.sigmoid, x)):
        assert operators(tenon.from_torch(function, x, check=True)) == ["Sigmoid"]


def test_a_function_may_call_modules_that_it_names():
    net, x = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2)), torch.randn(3, 2)
    model = tenon.from_torch(lambda x: net(x) + 1, x)
    assert net.training and net[1].num_batches_tracked == 0
    assert "net.0.weight" in names(model.graph.initializer)
    assert_close(results(model, x)["output"], net.eval()(x) + 1)


@pytest.mark.parametrize("wrap", [nn.DataParallel, lambda m: torch.compile(m, backend="eager")])
def test_a_wrapped_module(wrap):
    layer, x = nn.Linear(2, 2), torch.randn(3, 2)
    assert tenon.from_torch(wrap(layer), x) == tenon.from_torch(layer, x)


def test_an_unknown_object_may_hold_no_tensor_and_is_left_untouched():
    def function(x, cache):
        cache.seen.append(x)
        return x * cache.gain

    x, cache = torch.ones(2), types.SimpleNamespace(gain=3, seen=[])
    assert_exact(results(tenon.from_torch(function, (x, cache)), x)["output"], x * 3)
    assert cache.seen == []
    cache.seen += [cache, types.SimpleNamespace(key=x)]
    with pytest.raises(tenon.UsageError, match="'cache' is a SimpleNamespace that holds tensors"):
        tenon.from_torch(function, (x, cache))


class Moody(nn.Module):
    def forward(self, x):
        return x + (1 if self.training else 2)


def test_an_overridden_train_has_the_last_word():
    class Stubborn(nn.Sequential):
        def train(self, mode=True):
            self.training = mode
            return self

    module, x = Stubborn(Moody()), torch.ones(2)
    with pytest.raises(tenon.ModelError, match=r"Stubborn overrides .* call eval\(\) first"):
        tenon.from_torch(module, x)
    assert_exact(results(tenon.from_torch(module.eval(), x), x)["output"], module(x))


@pytest.mark.parametrize("net", [Moody(), nn.Linear(2, 2).eval(), nn.BatchNorm1d(2, affine=False)])
def test_a_module_that_is_reached_indirectly_is_refused(net):
    nets, x = [net], torch.ones(3, 2)
    with pytest.raises(tenon.ModelError, match="no submodule"):
        tenon.from_torch(lambda x: nets[0](x), x)
    assert operators(tenon.from_torch(lambda x: nn.ReLU()(x), x)) == ["Relu"]


def triple(module, inputs: tuple[Tensor], output: Tensor):
    return output * 3


@pytest.mark.parametrize("compile_it", [lambda module: module, torch.jit.script])
def test_hooks_are_part_of_the_model(compile_it):
    layer, x = nn.Linear(2, 2), torch.randn(3, 2)
    layer.register_forward_hook(triple)
    assert_close(results(tenon.from_torch(compile_it(layer), x), x)["output"], layer(x))


def test_a_number_that_must_be_constant_gets_a_hint():
    def function(x, dim: int, dtype: torch.dtype, device: torch.device):
        return x.softmax(dim).to(device, dtype)

    script, example = (
        torch.jit.script(function),
        (torch.ones(2), 0, torch.float64, torch.device("cpu")),
    )
    with pytest.raises(tenon.ModelError, match=r"constant_inputs can fix them: \['dim'\]"):
        tenon.from_torch(script, example)
    model = tenon.from_torch(script, example, constant_inputs="dim")
    assert_exact(results(model, example[0])["output"], function(*example))


class Shared(nn.Module):
    __constants__ = ("writes",)

    def __init__(self, view, writes):
        super().__init__()
        self.register_buffer("whole", torch.ones(2, 2))
        self.register_buffer("view", view(self.whole))
        self.plain = torch.ones(2)
        self.writes = writes

    def forward(self, x):
        if self.writes:
            self.view.add_(x)
            self.plain.mul_(x)
        return self.whole * self.view + self.plain


@pytest.mark.parametrize("compile_it", [lambda module: module, torch.jit.script])
def test_a_write_is_seen_through_a_tied_weight_and_refused_through_an_overlapping_one(compile_it):
    x = torch.tensor([2.0, 3.0])
    tied = Shared(torch.detach, writes=True)
    with pytest.warns(tenon.TenonWarning, match="torch-write-outside"):
        model = tenon.from_torch(compile_it(tied), x, check=True)
    assert_exact(results(model, x)["output"], tied(x))
    with pytest.raises(tenon.ModelError, match="'whole' and 'view' overlap in memory"):
        tenon.from_torch(compile_it(Shared(lambda whole: whole[1], writes=True)), x)
    only_read = Shared(lambda whole: whole[1], writes=False)
    assert_exact(results(tenon.from_torch(compile_it(only_read), x), x)["output"], only_read(x))


def test_an_unused_input_stays_and_an_input_may_be_an_output():
    x = torch.ones(2)
    model = tenon.from_torch(lambda x, unused: {"x": x, "again": x}, (x, x), check=True)
    assert (names(model.graph.input), names(model.graph.output)) == (
        ["x", "unused"],
        ["x_", "again"],
    )


def test_an_autograd_function_is_inlined():
    class Cube(torch.autograd.Function):
        @staticmethod
        def forward(_, x):
            return x * x * x * 1.23456789

    x = torch.randn(3)
    assert_close(results(tenon.from_torch(lambda x: Cube.apply(x), x), x)["output"], Cube.apply(x))


def test_output_with_external_data(tmp_path):
    module, x = nn.Linear(64, 64), torch.randn(1, 64)
    assert tenon.from_torch(module, x, output=tmp_path / "m.onnx", external_data="always") is None
    assert (tmp_path / "m.onnx.data").stat().st_size >= 64 * 64 * 4
    assert_close(run(tmp_path / "m.onnx", {"input": x.numpy()})["output"], module(x))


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


def test_the_check_says_when_it_cannot_compare():
    def function(x) -> list[tuple[Tensor, Tensor]]:
        return [(x[i], -x[i]) for i in range(x.size(0))]

    with pytest.warns(tenon.TenonWarning, match="several outputs are sequences"):
        tenon.from_torch(
            torch.jit.script(function), torch.ones(2, 2), dynamic_axes={"x": [0]}, check=True
        )


def test_an_unsupported_operator_is_named_with_its_module_and_line():
    class Head(nn.Module):
        def forward(self, x):
            return x.digamma()

    with pytest.raises(tenon.ModelError, match="aten::digamma") as caught:
        tenon.from_torch(nn.Sequential(collections.OrderedDict(head=Head())), torch.ones(2))
    assert caught.value.diagnostic.code == "torch-unsupported"
    assert caught.value.diagnostic.location.startswith("'head' at ")
    assert "test_from_torch.py:" in caught.value.diagnostic.location


def test_what_cannot_be_converted():
    x, index = torch.ones(2), torch.tensor([0])
    quantized = torch.quantize_per_tensor(x, 1, 0, torch.qint8)
    for module, example, message in [
        (torch.jit.script(Holder(x.to_sparse())), index, "'weight' is sparse"),
        (torch.jit.script(Holder(quantized)), index, "'weight' has the dtype torch.qint8"),
        (torch.jit.script(Holder(x.to("meta"))), index, "'weight' is on the meta device"),
        (Holder(x.to(torch.complex64)), index, "type c64 are not supported"),
        (nn.LazyLinear(2), x, "LazyLinear has no weights yet"),
        (lambda x: (x, "text"), x, "'output.1' is a str"),
        (lambda x: None, x, "returns no tensor"),
    ]:
        with pytest.raises(tenon.ModelError, match=message):
            tenon.from_torch(module, example)


def test_an_example_that_does_not_fit():
    x = torch.ones(2)
    steps, trace = torch.jit.script(Steps()), traced(Pairs(), (pairs(2),))
    for module, example, message in [
        (steps, [{"a": x}, 1, 1.0], "missing a required argument: 'steps'; several .* in a tuple"),
        (steps, ({"a": x}, x, 1.0), "'steps' is a Tensor, but the module takes int"),
        (steps, ({1: x}, 1, 1.0), "a key of x"),
        (steps, (x, 1, 1.0), "'x' is a Tensor, but the module takes Dict"),
        (trace, pairs(2, count=3), "'pairs' has 3 items, but the module takes 2"),
        (trace, [(x,), (x,)], "'pairs.0' is a tuple of 1"),
        (traced(nn.ReLU(), x), x.double(), "'input' .* traced"),
        (traced(nn.ReLU(), x), x[None], "'input' .* traced"),
        (nn.ReLU(), x.numpy(), "'input' is a ndarray, no tensor"),
        (torch.jit.script(nn.ModuleList()), x, "no forward"),
    ]:
        with pytest.raises(tenon.UsageError, match=message):
            tenon.from_torch(module, example)
    with pytest.raises(TypeError, match="not str"):
        tenon.from_torch("model.pt", x)


def test_the_files_of_save_for_tenon_hold_a_loaded_traces_constants(tmp_path):
    pytest.importorskip("safetensors")
    save = runpy.run_path(ROOT / "examples/pytorch/save_for_tenon.py")["save"]
    x = torch.randn(3, dtype=torch.float64)
    module = reloaded(torch.jit.trace(lambda x: x * 0.1234567890123, x))
    save(nn.Module(), module, str(tmp_path / "m"))
    flags = ["--weights", "m.safetensors", "--input-type", "x=float64", "--input-shape", "x=3"]
    python("-m", "tenon", "opt", "m.ir", *flags, "-o", "m.onnx", cwd=tmp_path)
    assert_exact(results(onnx.load(tmp_path / "m.onnx"), x)["output"], module(x))


def test_the_example_of_the_manual(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(ROOT / "examples/pytorch/convert.py")
    assert sizes(onnx.load("model.onnx").graph.input[0]) == ["batch", 3, 32, 32]

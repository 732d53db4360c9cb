"""What `from_torch` takes, returns and refuses, against PyTorch itself."""

import collections
import dataclasses
import enum
import runpy

import onnx
import pytest
from support import ROOT, names, operators, run, sizes
from torch_support import (
    MARKS,
    Holder,
    Tensor,
    assert_close,
    assert_exact,
    every_form,
    nn,
    results,
    torch,
    traced,
)

import tenon

pytestmark = MARKS


class Pairs(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(4, 3)

    def forward(self, pairs: list[tuple[Tensor, Tensor]]) -> dict[str, Tensor]:
        parts = [self.fc(features) * weight.unsqueeze(1) for features, weight in pairs]
        return {"sum": torch.stack(parts).sum(0), "first part": parts[0]}


def pairs(batch, count=2):
    return [(torch.randn(batch, 4), torch.randint(1, 9, [batch])) for _ in range(count)]


@every_form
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


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
@every_form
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


@pytest.mark.parametrize("wrap", [nn.DataParallel, lambda m: torch.compile(m, backend="eager")])
def test_a_wrapped_module(wrap):
    layer, x = nn.Linear(2, 2), torch.randn(3, 2)
    assert tenon.from_torch(wrap(layer), x) == tenon.from_torch(layer, x)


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


def test_an_unused_input_stays_and_an_input_may_be_an_output():
    x = torch.ones(2)
    model = tenon.from_torch(lambda x, unused: {"x": x, "again": x}, (x, x), check=True)
    assert (names(model.graph.input), names(model.graph.output)) == (
        ["x", "unused"],
        ["x_", "again"],
    )


def test_output_with_external_data(tmp_path):
    module, x = nn.Linear(64, 64), torch.randn(1, 64)
    assert tenon.from_torch(module, x, output=tmp_path / "m.onnx", external_data="always") is None
    assert (tmp_path / "m.onnx.data").stat().st_size >= 64 * 64 * 4
    assert_close(run(tmp_path / "m.onnx", {"input": x.numpy()})["output"], module(x))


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
            return torch.special.airy_ai(x)

    with pytest.raises(tenon.ModelError, match="aten::special_airy_ai") as caught:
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
        (lambda x: x.tanh(), x.to(torch.complex64), "not supported for complex numbers"),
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


def test_the_example_of_the_manual(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(ROOT / "examples/pytorch/convert.py")
    assert sizes(onnx.load("model.onnx").graph.input[0]) == ["batch", 3, 32, 32]


def test_a_tir_output_is_converted_too(tmp_path):
    tenon.from_torch(nn.Linear(4, 2), torch.ones(2, 4), output=tmp_path / "m.tir", check=True)
    assert "Gemm" in (tmp_path / "m.tir").read_text()


class RotaryAttention(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv = nn.Linear(16, 48)
        angles = torch.outer(torch.arange(5.0), 0.1 ** torch.arange(4.0)).repeat(1, 2)
        self.register_buffer("cos", angles.cos())
        self.register_buffer("sin", angles.sin())

    def rotated(self, x):
        return x * self.cos + torch.cat([-x[..., 4:], x[..., :4]], -1) * self.sin

    def forward(self, x):
        q, k, v = (part.reshape(2, 5, 2, 8).transpose(1, 2) for part in self.qkv(x).chunk(3, -1))
        attend = nn.functional.scaled_dot_product_attention
        return attend(self.rotated(q), self.rotated(k), v, is_causal=True)


def test_opset_23_gives_attention_and_rotary_embedding():
    module, x = RotaryAttention(), torch.randn(2, 5, 16)
    model = tenon.from_torch(module, torch.randn_like(x), opset=23)
    made = collections.Counter(node.op_type for node in model.graph.node)
    assert (made["Attention"], made["RotaryEmbedding"], made["Softmax"]) == (1, 2, 0)
    (actual,) = results(model, x).values()
    assert_close(actual, module(x))

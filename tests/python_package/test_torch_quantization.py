"""Quantization gives PyTorch's levels, ties included."""

import importlib
import warnings

import onnxruntime as ort
import pytest
from torch_routes import assert_computes, converted, every_route, operators
from torch_support import MARKS, nn, torch

import judge
import tenon

pytestmark = MARKS
importlib.import_module("torch.ao.quantization.fx._decomposed")
ao, pt2e = torch.ao.quantization, torch.ops.quantized_decomposed
EXACT = {"rtol": 0, "atol": 0}
SCALE = 0.0371


def near_ties():
    ties = (torch.arange(-300, 300) + 0.5) * SCALE
    return torch.stack([ties, ties.nextafter(ties + 1), ties.nextafter(ties - 1)])


class Grids(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("scales", torch.tensor([SCALE, SCALE / 3, SCALE / 5]))
        self.register_buffer("zeros", torch.tensor([3, 0, 7], dtype=torch.int32))


class Fake(Grids):
    def forward(self, x):
        s, z = self.scales, self.zeros
        return (
            torch.fake_quantize_per_tensor_affine(x, 0.0371, 3, 0, 255),
            torch.fake_quantize_per_tensor_affine(x, 0.0371, 0, -127, 127),
            torch.fake_quantize_per_tensor_affine(x, 0.125, -2, -8, 7),
            torch.fake_quantize_per_tensor_affine(x, 0.0371, 100, 0, 1023),
            torch.fake_quantize_per_tensor_affine(x.half(), 0.0371, 5, 0, 127),
            torch.fake_quantize_per_tensor_affine(x, s[:1], z[:1], 0, 127),
            torch.fake_quantize_per_tensor_affine(x, x.abs().max() / 300, z[0] - 9, 0, 255),
            torch.fake_quantize_per_channel_affine(x, s, z, 0, 0, 15),
            torch.fake_quantize_per_channel_affine(x.t(), s, z, 1, -128, 127),
            torch.fake_quantize_per_channel_affine(x, s, z + 0.25, 0, 0, 255),
            torch._fake_quantize_learnable_per_tensor_affine(x, s[:1], z[:1] - 9.5, 0, 255),
            torch._fake_quantize_learnable_per_channel_affine(x, s, z + 0.6, 0, 0, 255),
            torch.ops.aten.fake_quantize_per_tensor_affine_cachemask(x, 0.0371, 3, 0, 15),
        )


class Quantized(Grids):
    def forward(self, x):
        each = torch.quantize_per_channel(x, self.scales, self.zeros, 0, torch.qint8)
        return (
            torch.quantize_per_tensor(x, 0.0371, 3, torch.quint8).dequantize(),
            torch.quantize_per_tensor(x, 0.0371, 0, torch.qint32).dequantize(),
            each.dequantize(),
            each.int_repr(),
        )


class Decomposed(Grids):
    def forward(self, x):
        def both(kind, *arguments):
            levels = getattr(pt2e, f"quantize_per_{kind}")(x, *arguments)
            more = {"token": [torch.float32], "channel_group": [torch.float32]}.get(kind, [])
            return levels, getattr(pt2e, f"dequantize_per_{kind}")(levels, *arguments, *more)

        s, z, signed = self.scales, self.zeros, (-127, 127, torch.int8)
        chosen = pt2e.choose_qparams.tensor(x + 1, 0, 255, 1e-7, torch.uint8)
        centred = pt2e.choose_qparams_symmetric.tensor(x, -127, 127, 1e-7, torch.int8)
        tokens = pt2e.choose_qparams_per_token_asymmetric(x + 1, torch.int8)
        return (
            both("tensor", SCALE, 3, *signed),
            both("tensor", SCALE, 0, -(2**31), 2**31 - 1, torch.int32),
            both("tensor", *chosen, 0, 255, torch.uint8),
            both("tensor", *centred, *signed),
            both("channel", s, z.long(), 0, *signed),
            both("channel", s, z.to(torch.int8), 0, *signed),
            both("channel", s.double(), z, 0, 0, 15, torch.uint8)[0],
            both("token", *tokens, *signed),
            both("channel_group", s[:, None].repeat(1, 2), z[:, None].repeat(1, 2), *signed, 300),
        )


@pytest.mark.parametrize(
    ("kind", "route", "opset"),
    [
        (Fake, "traced", 11),
        (Fake, "scripted", 21),
        (Fake, "exported", 20),
        (Quantized, "traced", 20),
        (Quantized, "scripted", 20),
        (Decomposed, "exported", 20),
    ],
)
def test_levels_are_exact(kind, route, opset, tmp_path):
    model = converted(route, kind(), near_ties(), tmp_path, opset=opset)
    assert {"QuantizeLinear", "DequantizeLinear"} <= set(operators(model))
    assert_computes(model, kind(), near_ties(), **EXACT)


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(80, 3, 3, 3))
        self.of_weight = ao.default_fused_per_channel_wt_fake_quant()
        self.of_input = ao.default_fused_act_fake_quant()
        self.of_output = ao.default_fused_act_fake_quant()

    def forward(self, x):
        y = self.of_output(torch.conv2d(self.of_input(x), self.of_weight(self.weight)).relu())
        return self.of_output(torch.max_pool2d(y, 2))


@every_route
def test_a_layer_between_observers(route, tmp_path):
    warnings.filterwarnings("ignore", "the program writes to")
    net, x = Layer().eval(), torch.randn(1, 3, 4, 4)
    with torch.no_grad():
        net(x)
    model = converted(route, net.apply(ao.disable_observer), x, tmp_path)
    # On x86 without VNNI, the runtime's fused int8 layers otherwise saturate their sums.
    options = ort.SessionOptions()
    options.add_session_config_entry("session.x64quantprecision", "1")
    fusing = ort.InferenceSession(model.SerializeToString(), options)
    for session in (judge.session(model.SerializeToString()), fusing):
        (y,) = session.run(None, {model.graph.input[0].name: x.numpy()})
        torch.testing.assert_close(torch.from_numpy(y), net(x), **EXACT)
    pair = ["QuantizeLinear", "DequantizeLinear"]
    assert operators(model).count("Round") == 1
    assert operators(model)[-7:] == ["Conv", "Relu", *pair, "MaxPool", *pair]


def test_an_observer_writes_its_scale():
    class Reader(Layer):
        def forward(self, x):
            return self.of_input(x) * self.of_input.scale

    net, x = Reader().eval(), torch.randn(9)
    net(x)
    net.apply(ao.disable_observer).of_input.scale.fill_(5)
    with pytest.warns(tenon.TenonWarning, match="may write to 'of_input.scale'"):
        model = tenon.from_torch(net, x)
    assert_computes(model, net, x, **EXACT)


def test_what_is_refused():
    def quantized(x):
        return torch.quantize_per_tensor(x, 0.1, 3, torch.quint8)

    def asks(x):
        return x + 1 if torch.quantize_per_tensor(x, 0.1, 3, torch.quint8).is_quantized else x

    for function, message in [
        (ao.default_fused_act_fake_quant().eval(), "its observer is on"),
        (lambda x: quantized(x).relu().dequantize(), "aten::relu .* must be dequantized first"),
        (torch.jit.script(asks), "prim::is_quantized cannot be converted"),
    ]:
        with pytest.raises(tenon.ModelError, match=message):
            tenon.from_torch(function, torch.ones(2))

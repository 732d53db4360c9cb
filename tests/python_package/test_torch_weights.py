"""Weights and constants come through PyTorch conversion exactly."""

import collections
import runpy
import warnings

import numpy as np
import onnx
import pytest
from support import ROOT, names, python
from torch_support import (
    MARKS,
    Holder,
    assert_close,
    assert_exact,
    every_form,
    nn,
    reloaded,
    results,
    torch,
)

import tenon

pytestmark = MARKS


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
@every_form
def test_constants_and_attributes_keep_every_bit(form):
    module, example = Constants(), (torch.randn(20, dtype=torch.float64), torch.tensor([1, 2]))
    actual = results(tenon.from_torch(form(module, example), example), *example)
    for got, expected in zip(actual.values(), module(*example), strict=True):
        assert_exact(got, expected)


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


@every_form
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


def test_the_files_of_save_for_tenon_hold_a_loaded_traces_constants(tmp_path):
    pytest.importorskip("safetensors")
    save = runpy.run_path(ROOT / "examples/pytorch/save_for_tenon.py")["save"]
    x = torch.randn(3, dtype=torch.float64)
    module = reloaded(torch.jit.trace(lambda x: x * 0.1234567890123, x))
    save(nn.Module(), module, str(tmp_path / "m"))
    flags = ["--weights", "m.safetensors", "--input-type", "x=float64", "--input-shape", "x=3"]
    python("-m", "tenon", "opt", "m.ir", *flags, "-o", "m.onnx", cwd=tmp_path)
    assert_exact(results(onnx.load(tmp_path / "m.onnx"), x)["output"], module(x))


class Scalars(nn.Module):
    def __init__(self):
        super().__init__()
        self.gains = [0.1234567890123456, 1 / 3e300, -1e17]
        self.offset = np.float64(2.718281828459)

    def forward(self, x, i):
        y = (x * 0.5000000001 + 1e-9 / 3).clamp(-1.2345678901234, 1e22 / 7) + self.offset
        table = torch.tensor([[0.12345678, 2.0], [-0.0, 1e-40]])
        return y, x * self.gains[0] * self.gains[1] * self.gains[2], table[i]


@every_form
def test_every_scalar_keeps_every_bit(form, tmp_path):
    pytest.importorskip("safetensors")
    module, example = Scalars(), (torch.randn(3, dtype=torch.float64), torch.tensor([1, 0]))
    with warnings.catch_warnings(action="ignore"):
        compiled = form(module, example)
    warnings.simplefilter("ignore", torch.jit.TracerWarning)
    models = [tenon.from_torch(compiled, example, exact=True)]
    if compiled is not module:
        save = runpy.run_path(ROOT / "examples/pytorch/save_for_tenon.py")["save"]
        save(module, compiled, str(tmp_path / "m"))
        flags = ["--input-type", "x=float64", "--input-type", "i=int64", "--exact"]
        flags += ["--input-shape", "x=3", "--input-shape", "i=2", "--weights", "m.safetensors"]
        log = python("-m", "tenon", "opt", "m.ir", *flags, "-o", "m.onnx", cwd=tmp_path).stderr
        assert b"rounded" not in log
        models.append(onnx.load(tmp_path / "m.onnx"))
    for model in models:
        for got, expected in zip(results(model, *example).values(), module(*example), strict=True):
            assert got.tobytes() == expected.numpy().tobytes()

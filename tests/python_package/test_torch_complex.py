"""Complex values, Fourier transforms and spectrograms."""

import warnings

import pytest
from torch_routes import assert_computes, converted, every_route, operators
from torch_support import MARKS, nn, torch

import tenon

pytestmark = MARKS
fft = torch.fft
CLOSE = {"rtol": 1e-4, "atol": 1e-4}
scripted_or_traced = pytest.mark.parametrize("route", ["traced", "scripted"])


def arithmetic(x):
    z, w = torch.complex(x, x.flip(0)), torch.polar(x[0].abs() + 1, x[1])
    return (
        (z * w + 2 - x, 1 - z, x - z, torch.add(z, w, alpha=2), z * 2.5e-7j + 0.5j, -z),
        (z / w, x / w, z / 3, z.reciprocal(), z**2, w**-3, w**0.5, w**1.5, w**z, z.square()),
        (z.exp(), w.log(), z.sqrt(), z.sin(), z.cos(), z.sgn(), torch.exp(2j * x)),
        (z.abs(), z.angle(), x.angle(), z.conj(), z.real, z.imag, x.real, z == z.conj()),
        (z.isnan(), z.isfinite(), torch.linalg.vector_norm(z, 2, 1), z.var(1), z.std(1)),
        (z * x.double(), z.to(torch.complex128), x.to(torch.complex64), z.to(torch.bool)),
    )


def movement(x):
    z = torch.complex(x, x.flip(1))
    a, b = z.chunk(2, 1)
    return (
        (z[1:, ::2], z[0], z.t(), z.mH, z.H, z.reshape(-1, 2), z[None].expand(2, -1, -1), a * b),
        (torch.cat([z, x]), torch.stack([z, z], -1), z.roll(1, 1), z[:, torch.tensor([2, 0])]),
        (z.sum(0), z.mean(), z.cumsum(1), torch.where(x > 0, z, x), z.masked_fill(x > 0, 2.0)),
        (nn.functional.pad(z, (1, 2), value=3.0), torch.ones_like(z), torch.full_like(z, 2j)),
        (z @ z.mT, torch.vdot(z[0], z[1]), torch.einsum("ab,cb,ce->ae", z, z, z)),
        (nn.functional.linear(z, z[:2], z[0, :2]), torch.addmm(z[:, :2], z, z[:2].t(), beta=2)),
    )


def writes(x):
    z = torch.zeros(x.size(0), 4, dtype=torch.complex64)
    z[:, :2] = torch.complex(x[:, :2], x[:, 2:])
    z[:, 2] = x[:, 0]
    z[0] *= 2j
    z.real.add_(x)
    z.imag[1] = 7.0
    torch.view_as_real(z)[:, 3].mul_(3)
    pairs = x.clone()
    torch.view_as_complex(pairs.view(-1, 2)).mul_(1j)
    return z, pairs


def transforms(x):
    z = fft.fft(x)
    return (
        (z, fft.ifft(z, 5, 0), fft.rfft(x, 9, norm="ortho"), fft.irfft(z), fft.irfft(z, 7, 1)),
        (fft.hfft(z, norm="forward"), fft.ihfft(x), fft.fft2(z), fft.ifftn(x), fft.ihfft2(x)),
        (fft.rfftn(x, [3, -1], [2, 0]), fft.irfft2(fft.rfft2(x), x.shape[-2:]), fft.hfftn(z)),
        (fft.fftshift(z), fft.ifftshift(x, 1), fft.rfft(x[0, 0]).angle()),
    )


def spectrograms(x):
    window = torch.hann_window(12)
    z = torch.stft(x, 16, 4, 12, window, return_complex=True)
    full = torch.stft(
        x[0], 7, 3, None, torch.hamming_window(7), False, "reflect", True, False, True
    )
    return (
        (z.abs() ** 2, full, torch.istft(z * 2j, 16, 4, 12, window)),
        torch.istft(full, 7, 3, None, torch.hamming_window(7), False, True, False, 99, True),
        torch.stft(x * 1j, 6, 4, None, torch.kaiser_window(6), return_complex=True),
    )


def windows(x):
    n = x.size(0)
    return (
        (torch.hann_window(n), torch.hamming_window(n, False, 0.6, 0.4), torch.kaiser_window(n)),
        (torch.blackman_window(n, periodic=False), torch.bartlett_window(n, dtype=torch.float64)),
        (fft.fftfreq(n), fft.rfftfreq(n, 0.1)),
    )


class RotaryAndSpectral(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("turns", torch.polar(torch.ones(16, 4), torch.randn(16, 4)))
        self.weight = nn.Parameter(torch.randn(3, 3, 2, dtype=torch.complex64))

    def forward(self, x):
        pairs = torch.view_as_complex(x.reshape(x.size(0), 3, -1, 2))
        x = torch.view_as_real(pairs * self.turns[: x.size(0), None]).flatten(2)
        modes = torch.zeros(x.size(0), 3, 5, dtype=torch.complex64)
        modes[:, :, :2] = torch.einsum("bix,iox->box", fft.rfft(x)[:, :, :2], self.weight)
        return fft.irfft(modes, n=x.size(-1))


@scripted_or_traced
@pytest.mark.parametrize("function", [arithmetic, movement, writes])
def test_complex_values(route, function, tmp_path):
    model = converted(route, function, torch.randn(3, 4), tmp_path, free=[0])
    assert_computes(model, function, torch.randn(5, 4), **CLOSE)


@every_route
def test_complex_weights(route, tmp_path):
    warnings.filterwarnings("ignore", "the program holds only under a condition")
    net = RotaryAndSpectral()
    model = converted(route, net, torch.randn(2, 3, 8), tmp_path, free=[0])
    assert_computes(model, net, torch.randn(5, 3, 8), **CLOSE)


@pytest.mark.parametrize(("free", "opset"), [([], 11), ([0, 1, 2], 17), ([0, 1, 2], 20)])
def test_transforms(free, opset, tmp_path):
    model = converted("scripted", transforms, torch.randn(2, 3, 6), tmp_path, free, opset=opset)
    assert ("DFT" in operators(model)) == bool(free)
    for shape in [(4, 8, 5), (1, 2, 4)] if free else [(2, 3, 6)]:
        assert_computes(model, transforms, torch.randn(shape), **CLOSE)


@pytest.mark.parametrize("length", [1024, 3000])
def test_long_transforms_keep_their_digits(length):
    def both_ways(x):
        return fft.rfft(x, norm="ortho"), fft.irfft(fft.rfft(x) * 1j)

    x = torch.randn(2, length)
    assert_computes(tenon.from_torch(both_ways, x), both_ways, x, rtol=0, atol=1e-5)


@scripted_or_traced
@pytest.mark.filterwarnings("ignore:The length of signal is shorter")
def test_spectrograms(route, tmp_path):
    model = converted(route, spectrograms, torch.randn(2, 40), tmp_path, free=[0, 1])
    assert_computes(model, spectrograms, torch.randn(3, 61), **CLOSE)


def test_windows(tmp_path):
    model = converted("scripted", windows, torch.ones(4), tmp_path, free=[0])
    for length in (1, 2, 7, 100):
        assert_computes(model, windows, torch.ones(length))


def test_complex_inputs_branches_and_loops():
    def iterate(z):
        total = torch.zeros_like(z)
        for i in range(z.size(0)):
            total = total * z + complex(1.0, i) if bool(z[i].real > 0) else total.conj()
        return total

    z = torch.randn(3, dtype=torch.complex64)
    model = tenon.from_torch(torch.jit.script(iterate), z, dynamic_axes={"z": [0]}, check=True)
    assert_computes(model, iterate, torch.randn(6, dtype=torch.complex64))


def test_what_is_refused():
    def collected(x):
        return [fft.fft(x[i]) for i in range(x.size(0))]

    for function, message in [
        (lambda x: fft.fft(x).tanh(), "aten::tanh cannot be converted: .* for complex numbers"),
        (lambda x: fft.fft(x).prod(), "aten::prod cannot be converted: .* for complex numbers"),
        (lambda x: torch.randn(3, dtype=torch.complex64).abs(), "aten::randn .* complex numbers"),
        (lambda x: torch.addmm(x * 1j, x * 1j, x * 1j, beta=1j), "'beta' must not be complex"),
        (torch.jit.script(collected), "the length of a complex list"),
    ]:
        with pytest.raises(tenon.ModelError, match=message):
            tenon.from_torch(function, torch.ones(2, 2), dynamic_axes={"x": [0]}, assume="trace")
    with pytest.raises(tenon.ModelError, match="DFT, which opset 16 lacks"):
        tenon.from_torch(lambda x: fft.fft(x), torch.ones(2), dynamic_axes={"x": [0]}, opset=16)

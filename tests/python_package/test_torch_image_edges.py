"""Resizing, padding and sampling against PyTorch, where a formula tends to break."""

import pytest
from edges_support import (
    DOUBLE,
    FLOAT,
    INF,
    MARKS,
    NAN,
    F,
    check,
    each,
    noise,
)
from torch_support import torch

import tenon

pytestmark = MARKS
FACTORS = "0.58 0.5 0.3 0.75 1.1 1.5 2.1 3 41"


@pytest.mark.parametrize("dtype", [FLOAT, DOUBLE], ids=str)
@pytest.mark.parametrize("mode", ["nearest", "nearest-exact"])
def test_nearest_pixels(mode, dtype):
    texts = each(f"F.interpolate(x, None, @, '{mode}')", FACTORS)
    texts += ";" + each(f"F.interpolate(x, @, None, '{mode}')", "1 6 33 82")
    for shapes in [[4], [50], [14]], [[4, 4], [50, 50], [4, 130], [14, 22]], [[4, 5, 4]]:
        runs = noise(*[[1, 1, *shape] for shape in shapes], dtype=dtype)
        some = texts if len(shapes) > 1 else texts.replace("41", "4").replace("82", "8")
        check(some, *runs)
        check(some, runs[1 % len(runs)])


@pytest.mark.parametrize(
    ("mode", "shapes"),
    [
        ("'linear'", [[4], [50], [9]]),
        ("'bilinear'", [[4, 7], [50, 50], [5, 4]]),
        ("'bilinear', True", [[4, 7], [50, 50]]),
        ("'bicubic'", [[4, 7], [50, 50], [5, 4]]),
        ("'bicubic', True", [[4, 7], [50, 50]]),
        ("'trilinear'", [[4, 7, 5], [4, 4, 50]]),
        ("'bilinear', antialias=True", [[7, 8], [50, 50]]),
        ("'bicubic', True, antialias=True", [[7, 8], [50, 50]]),
    ],
)
def test_blended_pixels(mode, shapes):
    texts = each(f"F.interpolate(x, None, @, {mode})", FACTORS.removesuffix(" 41"))
    texts += ";" + each(f"F.interpolate(x, @, None, {mode})", "2 4 33")
    runs = noise(*[[1, 2, *shape] for shape in shapes])
    check(texts, *runs, near=5e-5)
    for x in runs[:2]:
        check(texts, x, near=5e-5)
    check(texts, runs[0].double(), near=1e-6)


@pytest.mark.parametrize("mode", ["nearest", "bilinear", "area"])
def test_sizes_that_python_computes_from_a_factor(mode):
    recompute = "" if mode == "area" else ", recompute_scale_factor=True"
    texts = each(f"F.interpolate(x, None, @, '{mode}'{recompute})", "0.58 (2,0.7)")
    runs = noise([1, 1, 8, 10], [1, 1, 50, 90])
    check(texts, *runs, near=5e-5, is_traced=False)
    check(texts, runs[1], near=5e-5, is_traced=False)


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
def test_images_of_one_pixel(mode):
    sizes = "1,None (1,3),None None,1.5 None,2"
    texts = ";".join(each(f"F.interpolate(x, @, '{mode}', {a})", sizes) for a in (False, True))
    check(texts, *noise([1, 1, 3, 4], [1, 1, 1, 1], [1, 1, 1, 5]), near=1e-5)


def test_a_nan_reaches_only_its_neighbours():
    x = torch.randn(1, 1, 12, 9)
    x[0, 0, 7, 4] = NAN
    texts = each("F.interpolate(x, @, mode='bilinear', antialias=True)", "5 (12,4) 20")
    check(texts + "; torch.cdist(x, x, 0.)", x, near=1e-5)


def test_affine_grids():
    for rows, sizes in (2, "1,2 3,1 1,1 4,5"), (3, "1,2,3 2,1,1"):
        texts = ";".join(each(f"F.affine_grid(x, [2, 1, @], {a})", sizes) for a in (False, True))
        check(texts, *noise([2, rows, rows + 1]), near=1e-6, opset=11)


def test_padding_at_its_limits():
    texts = each("F.pad(x, (@), 'reflect')", "-2,3,0,0 3,-1,-1,2")
    texts += ";" + each("F.pad(x, (@), 'replicate')", "-4,5,0,0 2,-3,1,-1")
    texts += ";" + each("F.conv_transpose2d(x, y, y[0, :, 0, 0], 2, @, 1, 4)", "0,3 2,(1,3) 4,2")
    check(texts, tuple(noise([1, 2, 4, 4], [2, 3, 2, 3])), near=1e-5)


def test_a_deformed_kernel_reads_nothing_far_outside():
    pytest.importorskip("torchvision")
    offsets = torch.zeros(1, 2, 2, 2)
    offsets[0, 0, 0, 0] = 1e30
    text = "__import__('torchvision').ops.deform_conv2d(x, y, z)"
    check(text, (torch.ones(1, 1, 2, 2), offsets, torch.ones(1, 1, 1, 1)))


def grid_of(coordinates, axes):
    """Each coordinate along each axis, beside ones inside the image."""
    values = torch.tensor(coordinates)[:, None, None]
    grid = torch.where(torch.eye(axes, dtype=torch.bool), values, 0.3)
    return grid.view(*[1] * (axes - 1), -1, axes, axes)


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize(
    ("axes", "modes"), [(2, "bilinear nearest bicubic"), (3, "bilinear nearest")], ids=["2d", "3d"]
)
def test_sampling_far_outside(axes, modes, padding):
    # So far out, the pixel that PyTorch's reflection picks is a matter of rounding.
    huge = [] if padding == "reflection" else [1e8, -3e9, 1e19, 1e30, -1e30]
    grid = grid_of([0.1, -1.2, 4.1, -7.9, 9.3, *huge, INF, -INF, NAN], axes)
    texts = ";".join(
        each(f"F.grid_sample(x, y, '@', '{padding}', {a})", modes) for a in (False, True)
    )
    images = noise([1, 2, *[3, 4, 5][:axes]], [1, 2, *[2] * axes], [1, 2, *[1] * axes])
    for some in images, images[:1]:
        check(texts, *((image, grid) for image in some), near=1e-4, opset=20)


@pytest.mark.parametrize(
    ("grid", "padding", "added"),
    [
        (lambda y: y.tanh() * 3, "zeros", ["Tanh", "Mul"]),
        (lambda y: y.clamp(-100, 100), "reflection", ["Clip"]),
        (lambda y: y, "border", ["Clip"]),
    ],
)
def test_sampling_needs_no_more_operators(grid, padding, added):
    def sample(x, y):
        return F.grid_sample(x, grid(y), padding_mode=padding, align_corners=False)

    model = tenon.from_torch(sample, tuple(noise([1, 2, 3, 4], [1, 2, 2, 2])))
    assert [node.op_type for node in model.graph.node] == [*added, "GridSample"]

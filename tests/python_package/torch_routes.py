"""Converts one module by each of PyTorch's ways of capturing it."""

import pytest
from torch_support import nn, results, torch

import tenon

ROUTES = ["traced", "scripted", "exported", "decomposed archive"]
every_route = pytest.mark.parametrize("route", ROUTES)


class OneInput(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def converted(route, function, x, folder, free=(), **options):
    """`free` are the axes of `x` that are dynamic."""
    is_module = isinstance(function, nn.Module)
    if route in ("traced", "scripted"):
        source = torch.jit.script(function) if route == "scripted" else function
        return tenon.from_torch(
            source, x, input_names=["x"], dynamic_axes={"x": list(free)}, **options
        )
    shapes = (dict.fromkeys(free, torch.export.Dim.DYNAMIC),)
    module = function if is_module else OneInput(function)
    program = torch.export.export(module, (x,), dynamic_shapes=shapes)
    if route == "exported":
        return tenon.from_torch(program, **options)
    torch.export.save(program.run_decompositions(), folder / "model.pt2")
    return tenon.optimize(folder / "model.pt2", **options)


def as_port(tensor):
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def assert_computes(model, function, x, **tolerances):
    expected = torch.utils._pytree.tree_leaves(function(x.clone()))
    actual = results(model, as_port(x)).values()
    torch.testing.assert_close(
        [torch.from_numpy(y) for y in actual], [as_port(y.detach()) for y in expected], **tolerances
    )


def operators(model):
    return [node.op_type for node in model.graph.node]

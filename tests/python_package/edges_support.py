"""Compares expressions, converted, with what PyTorch gives for them."""

import itertools
import math

import numpy as np
import onnx
import pytest
from torch_support import torch

import judge
import tenon

F, nn = torch.nn.functional, torch.nn
MARKS = [
    pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning"),
    pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning"),
    pytest.mark.usefixtures("torch_seed"),
]
NAN, INF = math.nan, math.inf
HALF, FLOAT, DOUBLE = torch.float16, torch.float32, torch.float64
RELATIVE = {HALF: 2e-3, FLOAT: 2e-5, DOUBLE: 1e-12}


class Expressions(nn.Module):
    def __init__(self, texts):
        super().__init__()
        self.texts = texts

    def forward(self, *tensors):
        scope = {"torch": torch, "F": F, "inf": INF, "nan": NAN, **dict(zip("xyz", tensors))}  # noqa: B905
        return tuple(eval(text, scope) for text in self.texts)


def check(texts, *runs, near=0.0, is_traced=True, **options):
    """Converts on the first run's inputs, with the axes dynamic on which a later run differs.

    `texts` are expressions on x, y and z, between semicolons. `near` is an absolute tolerance.
    """
    module = Expressions([text.strip() for text in texts.split(";")])
    runs = [run if isinstance(run, tuple) else (run,) for run in runs]
    names = list("xyz"[: len(runs[0])])
    axes = {
        name: [i for i in range(x.dim()) if any(run[k].shape[i] != x.shape[i] for run in runs)]
        for k, (name, x) in enumerate(zip(names, runs[0], strict=True))
    }
    axes = {name: dynamic for name, dynamic in axes.items() if dynamic}
    source = torch.jit.trace(module, runs[0], check_trace=False) if is_traced else module
    model = tenon.from_torch(source, runs[0], input_names=names, dynamic_axes=axes, **options)
    onnx.checker.check_model(model, full_check=True)
    faults = {}
    for session, run in itertools.product(judge.sessions(model.SerializeToString()), runs):
        feed = {x.name: run[names.index(x.name)].numpy() for x in session.get_inputs()}
        for text, got, want in zip(
            module.texts, session.run(None, feed), module(*run), strict=True
        ):
            got, rtol = torch.from_numpy(np.asarray(got)), RELATIVE.get(want.dtype, 0)
            shapes = [list(x.shape) for x in run]
            if (got.dtype, got.shape) != (want.dtype, want.shape):
                faults[text] = f"{shapes}: {got.dtype} {got.shape}, not {want.dtype} {want.shape}"
                continue
            # Runtimes flush or coarsen subnormal numbers.
            atol = max(near, 1e-7 if want.dtype == HALF else 1e-37) if rtol else 0
            same = torch.isclose(got, want, rtol, atol, equal_nan=True) if rtol else got == want
            if not same.all():
                faults[text] = (
                    f"{shapes} at {(~same).nonzero()[:3].tolist()}: "
                    f"{got[~same][:3].tolist()}, not {want[~same][:3].tolist()}"
                )
    assert not faults, "\n".join(f"{text}: {fault}" for text, fault in faults.items())


def each(template, values):
    return ";".join(template.replace("@", value) for value in values.split())


def noise(*shapes, dtype=FLOAT):
    return [torch.randn(shape).to(dtype) for shape in shapes]

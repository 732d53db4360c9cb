"""Makes F.interpolate find the same sizes in a trace as outside one.

With `recompute_scale_factor`, or for "area", it floors `size * factor`. While it is traced it
multiplies in float32, where 50 * 0.58 is 29, and otherwise in float64, where that is below 29.
"""

from collections.abc import Callable
from typing import Any

import torch

from .source import call_from, callers


def float_outside_interpolate(plain: Callable[..., Any]) -> Callable[..., Any]:
    """Stands for `Tensor.float`, its last step before the floor.

    A wrapper of F.interpolate itself would miss a module that has imported it by name.
    """

    def traced(*args: Any, **kwargs: Any) -> Any:
        frame = next(callers())
        names = frame.f_locals if frame.f_globals is vars(torch.nn.functional) else {}
        if "scale_factors" in names and args[0].is_floating_point():
            size, factor = names["input"].size(names["i"] + 2), names["scale_factors"][names["i"]]
            if not isinstance(factor, torch.Tensor):
                return size * int(factor) if factor == int(factor) else size.double() * factor
        return call_from(frame, plain, args, kwargs)

    return traced

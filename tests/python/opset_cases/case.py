import re
from dataclasses import dataclass, field
from functools import cached_property

import conversion
import numpy as np
import onnx
from onnx import helper

ODD = [-np.inf, -3e38, -2.5, -0.5, 0.5, 1.5, np.inf, np.nan]


def weights(name, *shape, low=-1, element="float"):
    values = np.random.default_rng(sum(name.encode())).uniform(low, 1, shape).ravel()
    listed = ",".join(f"{v:.3f}" for v in values)
    return f"{element}[{','.join(map(str, shape))}] {name} = {{{listed}}}"


def ints(name, *values):
    return f"int64[{len(values)}] {name} = {{{','.join(map(str, values))}}}"


def floats(name, *values):
    return f"float[{len(values)}] {name} = {{{','.join(map(str, values))}}}"


@dataclass(eq=False)
class Case:
    """The values named y, y1, y2 and so on are its outputs."""

    opset: int
    inputs: str
    nodes: str
    constants: list[str] = field(default_factory=list)
    # It converts to these opsets and those between, and is refused for all others.
    lowest: int = 7
    highest: int = 99
    # One run for each. An entry gives an input or a named size; the rest is drawn at random.
    feeds: list[dict] = field(default_factory=lambda: [{"n": 2, "m": 5}, {"n": 3, "m": 4}])

    def __str__(self):
        return f"opset {self.opset}: ({self.inputs}) {' '.join(self.nodes.split())}"

    @cached_property
    def _untyped(self):
        domains = ', "com.microsoft": 1' if "com.microsoft." in self.nodes else ""
        constants = f"<{', '.join(self.constants)}>" if self.constants else ""
        model = onnx.parser.parse_model(
            f'<ir_version: 10, opset_import: ["": {self.opset}{domains}]>'
            f"g ({self.inputs}) => () {constants} {{ {self.nodes} }}"
        )
        for node in model.graph.node:
            for name in node.output:
                if re.fullmatch(r"y\d?", name):
                    model.graph.output.add(name=name)
        return model

    @cached_property
    def runs(self):
        rng = np.random.default_rng(0)

        def draw(value, feed):
            tensor = value.type.tensor_type
            dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type)
            if value.name in feed:
                return np.asarray(feed[value.name], dtype)
            shape = [feed[d.dim_param] if d.dim_param else d.dim_value for d in tensor.shape.dim]
            if dtype.kind in "iu":
                return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype)
            return np.asarray(
                rng.random(shape) < 0.6 if dtype.kind == "b" else rng.normal(size=shape), dtype
            )

        return [[draw(value, feed) for value in self._untyped.graph.input] for feed in self.feeds]

    @cached_property
    def outputs(self):
        return conversion.run(self._untyped, self.runs)

    @cached_property
    def model(self):
        model = onnx.ModelProto()
        model.CopyFrom(self._untyped)
        for value, data in zip(model.graph.output, self.outputs, strict=False):
            element = helper.np_dtype_to_tensor_dtype(data.dtype)
            value.type.CopyFrom(helper.make_tensor_type_proto(element, [None] * data.ndim))
        return model


# Sizes that make tensors empty, too.
EMPTY = [{"n": 2, "m": 5}, {"n": 0, "m": 3}, {"n": 3, "m": 0}, {"n": 0, "m": 0}]
# Hides the rank of `x`, as an operator that Tenon does not know would.
UNRANKED = "u = com.microsoft.SampleOp(x)  r = Cast<to=1>(u)"

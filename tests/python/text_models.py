"""Optimizes models that are written in ONNX's text syntax."""

import onnx

from command import tenon


def optimized(folder, text, *flags, opset=18, status=0):
    """The model as it was, the result or None after a failure, and the messages."""
    header = f'<ir_version: 10, opset_import: ["": {opset}, "acme": 1]>'
    source, result = folder / "in.onnx", folder / "out.onnx"
    onnx.save(onnx.parser.parse_model(header + text), source)
    messages = tenon("opt", source, "-o", result, *flags, status=status).stderr
    if status:
        return source, None, messages
    onnx.checker.check_model(result, full_check=True)
    return source, result, messages


def shape(value):
    dims = value.type.tensor_type.shape.dim
    return [d.dim_value if d.HasField("dim_value") else d.dim_param or None for d in dims]


def ports(values):
    return {value.name: shape(value) for value in values}

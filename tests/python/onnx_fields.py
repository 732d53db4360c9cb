"""Compares ONNX models field by field, leaving out only what cannot change their meaning."""

import onnx
from onnx import numpy_helper

# These are looked up by name, so their order says nothing.
UNORDERED = {"attribute", "initializer", "value_info"}
DATA = {"raw_data", "float_data", "int32_data", "int64_data", "double_data", "uint64_data"}


def fields(message):
    """Nested dicts and lists. A field at its default value is the same as one that is left out."""
    result = {}
    for field, value in message.ListFields():
        if isinstance(message, onnx.TensorProto) and field.name in DATA:
            continue
        if field.message_type is None:
            value = value if isinstance(value, (str, bytes, int, float)) else list(value)
            if value != field.default_value or field.containing_oneof is not None:
                result[field.name] = repr(value)
        elif hasattr(value, "ListFields"):
            result[field.name] = fields(value)
        else:
            items = sorted(value, key=lambda item: item.name) if field.name in UNORDERED else value
            result[field.name] = [fields(item) for item in items]
    if isinstance(message, onnx.TensorProto) and message.data_type != onnx.TensorProto.STRING:
        raw = (
            message if message.raw_data else numpy_helper.from_array(numpy_helper.to_array(message))
        )
        result["data"] = raw.raw_data
    return result


def first_difference(a, b, path="model"):
    if isinstance(a, dict) and isinstance(b, dict):
        pairs = [(a.get(key), b.get(key), f"{path}.{key}") for key in sorted(a.keys() | b.keys())]
    elif isinstance(a, list) and isinstance(b, list) and len(a) == len(b):
        pairs = [(x, y, f"{path}[{i}]") for i, (x, y) in enumerate(zip(a, b, strict=True))]
    else:
        return None if a == b else f"{path}: {str(a)[:300]} became {str(b)[:300]}"
    return next(filter(None, (first_difference(*pair) for pair in pairs)), None)


def assert_same(before, after):
    difference = first_difference(fields(before), fields(after))
    assert difference is None, difference

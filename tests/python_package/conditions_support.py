"""What the tests of a trace's conditions share."""

import re
import warnings
from pathlib import Path

import onnxruntime as ort
import pytest
from torch_support import assert_close, results, torch

import tenon

ROWS = {"x": [0]}
LEVELS = ort.GraphOptimizationLevel.__members__.values()


def ramp(rows, columns=3):
    return torch.arange(1.0, rows * columns + 1).view(rows, columns)


def convert(function, example, **options):
    """The model, and the warnings about its conditions."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", tenon.TenonWarning)
        warnings.simplefilter("error", torch.jit.TracerWarning)
        model = tenon.from_torch(function, example, **options)
    found = [w.message.diagnostic for w in caught if w.category is tenon.TenonWarning]
    assert {each.code for each in found} <= {"torch-trace-condition"}
    return model, found


def assert_stops(model, function, line, *inputs):
    """`line` counts from the first of `function`."""
    code = function.__code__
    place = re.escape(f"{Path(code.co_filename).name}:{code.co_firstlineno + line}")
    feed = {x.name: value.numpy() for x, value in zip(model.graph.input, inputs, strict=True)}
    for level in LEVELS:
        options = ort.SessionOptions()
        options.graph_optimization_level, options.log_severity_level = level, 4
        session = ort.InferenceSession(model.SerializeToString(), options)
        with pytest.raises(Exception, match=rf"tenon\.check: {place}: "):
            session.run(None, feed)


def assert_checked(function, example, other, line=0, **options):
    code = function.__code__
    model, found = convert(function, example, **options)
    assert found[0].location == f"{code.co_filename}:{code.co_firstlineno + line}"
    assert_close(results(model, example)["output"], function(example.clone()))
    assert_stops(model, function, line, other)
    return model


def assert_free(function, example, others, **options):
    model, found = convert(function, example, **options)
    assert not found
    assert not any("tenon.check" in node.name for node in model.graph.node)
    for x in (example, *others):
        assert_close(results(model, x)["output"], function(x.clone()))

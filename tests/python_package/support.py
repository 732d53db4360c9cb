"""What the package's tests share. They import whichever `tenon` is on the path."""

import os
import subprocess
import sys
from pathlib import Path

import onnx
import onnxruntime

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("TENON_BUILD_DIR", ROOT / "build" / "release"))
FAULTY_PASSES = BUILD / "examples" / "faulty_passes.so"
ENCODER = ROOT / "examples/models/encoder.onnxtxt"
INVALID = ROOT / "tests/cases/onnx/concat_rank_mismatch.onnxtxt"


def parse(graph, opset=17):
    return onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : {opset}]> {graph}')


def operators(model):
    return [node.op_type for node in model.graph.node]


def names(values):
    return [value.name for value in values]


def sizes(value):
    return [d.dim_param or d.dim_value or None for d in value.type.tensor_type.shape.dim]


def run(model, feed):
    """The outputs under ONNX Runtime, by name."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    session = onnxruntime.InferenceSession(source, options)
    return dict(zip(names(session.get_outputs()), session.run(None, feed), strict=True))


def python(*arguments, status=0, **options):
    """Runs a new interpreter."""
    done = subprocess.run(
        [sys.executable, *map(str, arguments)], capture_output=True, timeout=120, **options
    )
    assert done.returncode == status, done.stderr.decode(errors="replace")
    return done

"""What the package's tests share. They import whichever `tenon` is on the path."""

import os
import subprocess
import sys
from pathlib import Path

import onnx

import judge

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
    """The outputs under ONNX Runtime, with its optimizer off and on, by name."""
    runner = judge.Runner(
        model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    )
    return dict(zip(names(runner.plain.get_outputs()), runner(feed), strict=True))


def python(*arguments, status=0, **options):
    """Runs a new interpreter."""
    done = subprocess.run(
        [sys.executable, *map(str, arguments)], capture_output=True, timeout=120, **options
    )
    assert done.returncode == status, done.stderr.decode(errors="replace")
    return done

"""For the tests named test_ir_*. They do not import onnx, so they can run under a sanitizer."""

import subprocess
import sys
from pathlib import Path

import tenon

ROOT = Path(__file__).resolve().parents[2]
ENCODER = ROOT / "examples/models/encoder.onnxtxt"
EXAMPLES = ROOT / "examples/python"


def graph_of(body, inputs="%x: f32[n,3]", **options):
    """A model of these lines of `.tir`, which returns %y."""
    header = f'graph opsets {{"" = 17, demo = 1}} ({inputs})'
    return tenon.parse(f"{header} {{\n{body}\nreturn %y\n}}", **options)


def chain(*ops, **options):
    names = ["x", *(f"v{i}" for i in range(1, len(ops))), "y"]
    lines = [f"%{names[i + 1]} = {op}(%{names[i]})" for i, op in enumerate(ops)]
    return graph_of("\n".join(lines), **options)


def ops_of(model):
    return [node.op for node in model.main.walk() if not node.outputs[0].is_constant]


def blamed_text(diagnostic):
    return Path(diagnostic.cpp_file).read_text().splitlines()[diagnostic.cpp_line - 1].strip()


def script(code, **options):
    """What a new interpreter prints. It must end well, and in silence."""
    done = subprocess.run(
        [sys.executable, "-c", f"if True:\n{code}"], capture_output=True, timeout=120, **options
    )
    assert (done.returncode, done.stderr) == (0, b""), done.stderr.decode()
    return done.stdout.decode()
